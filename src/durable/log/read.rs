//! Reading records by id. Neighbours on disk are read with one call, and no lock is held meanwhile.

use std::io;
use std::ops::Range;

use super::Log;
use super::disk::{DiskFile, damaged};
use super::frame::Record;
use super::index::Location;
use super::segment::file_name;
use super::wire::Cursor;

/// Reading across a gap of this size costs less than another call.
const LARGEST_GAP: u64 = 2048;

/// How many bytes are worth reading at a time.
pub(crate) const READ_BYTES: u64 = 2 << 20;
/// How many records [`Log::read_each`] asks for at a time.
const STRETCH: usize = 1024;

/// A live record, with its latest state and place.
pub(crate) struct Found<'a> {
    pub payload: &'a [u8],
    /// The id of the state's record, and the state.
    pub state: Option<(u64, &'a [u8])>,
    /// The place, and the note that came with it.
    pub place: Option<(u64, &'a [u8])>,
}

/// Where the bytes of one record are.
enum Source {
    /// The record was not on disk yet. The payload of a state or a place lacks its subject.
    Memory {
        id: u64,
        payload: Vec<u8>,
    },
    Disk {
        id: u64,
        location: Location,
        in_buffer: Range<usize>,
    },
}

#[derive(Default)]
struct Entry {
    record: Option<Source>,
    state: Option<Source>,
    place: Option<Source>,
}

/// The answer to one [`Log::read`].
pub(crate) struct Records {
    buffer: Vec<u8>,
    entries: Vec<Entry>,
}

impl Records {
    /// How many of the ids were read.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// For each id in turn: the record, or `None` if it has been removed, or an error if it is damaged.
    pub fn iter(&self) -> impl Iterator<Item = io::Result<Option<Found<'_>>>> {
        self.entries.iter().map(|entry| {
            let Some(record) = &entry.record else { return Ok(None) };
            let state = entry.state.as_ref().map(|state| self.update(state)).transpose()?;
            let place = entry.place.as_ref().map(|place| self.update(place)).transpose()?;
            Ok(Some(Found { payload: self.payload(record)?, state, place }))
        })
    }

    /// The id of a state or a place, and what follows the subject in its payload.
    fn update<'a>(&'a self, source: &'a Source) -> io::Result<(u64, &'a [u8])> {
        let (Source::Memory { id, .. } | Source::Disk { id, .. }) = source;
        let mut payload = Cursor(self.payload(source)?);
        if matches!(source, Source::Disk { .. }) {
            let _subject = payload.number();
        }
        Ok((*id, payload.0))
    }

    fn payload<'a>(&'a self, source: &'a Source) -> io::Result<&'a [u8]> {
        match source {
            Source::Memory { payload, .. } => Ok(payload),
            Source::Disk { id, location, in_buffer } => {
                let record = Record::read_checked(&self.buffer[in_buffer.clone()]);
                record.filter(|record| record.id == *id).map(|record| record.payload).ok_or_else(|| {
                    damaged(
                        &file_name(location.file),
                        format_args!("fails its checksum at byte {}", location.start),
                    )
                })
            }
        }
    }
}

impl Log {
    /// The place that a message has on disk, if the message has been moved to the back.
    pub fn place_of(&self, id: u64) -> Option<u64> {
        let index = self.index.lock();
        let (position, slot) = index.find(id)?;
        index.segments[position].places.get(slot, id)
    }

    /// Reads the first of `ids`, and as many more as come to about `max_bytes`. The answer includes
    /// the changes that are not on disk yet, but for removals.
    pub fn read(&self, ids: &[u64], max_bytes: u64) -> io::Result<Records> {
        let mut missing = None;
        loop {
            let mut entries = self.locate(ids, max_bytes);
            match self.load(&mut entries) {
                Ok(buffer) => return Ok(Records { buffer, entries }),
                // Compaction has deleted the file since, so the records are in another file.
                Err((file, error)) if error.kind() == io::ErrorKind::NotFound && missing != Some(file) => {
                    missing = Some(file);
                }
                Err((_, error)) => return Err(error),
            }
        }
    }

    /// Shows `visit` each of the records that is still live, or the damage to that record.
    pub fn read_each(
        &self,
        mut ids: impl Iterator<Item = u64>,
        mut visit: impl FnMut(u64, io::Result<Found<'_>>),
    ) -> io::Result<()> {
        let mut stretch = Vec::new();
        loop {
            stretch.extend(ids.by_ref().take(STRETCH - stretch.len()));
            if stretch.is_empty() {
                return Ok(());
            }
            let records = self.read(&stretch, READ_BYTES)?;
            for (id, found) in stretch.drain(..records.len()).zip(records.iter()) {
                found.transpose().into_iter().for_each(|found| visit(id, found));
            }
        }
    }

    /// A commit reaches the index before it leaves `pending`, so looking in this order misses nothing.
    fn locate(&self, ids: &[u64], max_bytes: u64) -> Vec<Entry> {
        let mut entries = Vec::from_iter(ids.iter().map(|_| Entry::default()));
        let pending = self.pending.lock();
        let batches = pending.writing.as_deref().into_iter().chain([&pending.gathering]);
        for batch in batches.filter(|batch| batch.has_changes()) {
            for (&id, entry) in ids.iter().zip(&mut entries) {
                if let Some(record) = batch.find_behind(id) {
                    entry.record = Some(Source::Memory { id, payload: record.payload.clone() });
                }
                for (updates, source) in
                    [(&batch.states, &mut entry.state), (&batch.places, &mut entry.place)]
                {
                    if let Some(update) = updates.get(&id) {
                        *source = Some(Source::Memory { id: update.id, payload: update.bytes.to_vec() });
                    }
                }
            }
        }
        drop(pending);

        let (index, mut bytes) = (self.index.lock(), 0);
        let on_disk = |id, location| Source::Disk { id, location, in_buffer: 0..0 };
        for (position, (&id, entry)) in ids.iter().zip(&mut entries).enumerate() {
            let Some(located) = index.locate(id) else { continue };
            bytes += located.location.end - located.location.start;
            if bytes > max_bytes && position > 0 {
                entries.truncate(position);
                break;
            }
            entry.record.get_or_insert(on_disk(id, located.location));
            for (update, source) in [(located.state, &mut entry.state), (located.place, &mut entry.place)] {
                if source.is_none() {
                    *source = update.and_then(|id| Some(on_disk(id, index.locate(id)?.location)));
                }
            }
        }
        entries
    }

    /// An error comes with the number of its file.
    fn load(&self, entries: &mut [Entry]) -> Result<Vec<u8>, (u64, io::Error)> {
        let sources = entries
            .iter_mut()
            .flat_map(|entry| [&mut entry.record, &mut entry.state, &mut entry.place])
            .flatten();
        let mut wanted = Vec::from_iter(sources.filter_map(|source| match source {
            Source::Memory { .. } => None,
            Source::Disk { location, in_buffer, .. } => Some((*location, in_buffer)),
        }));
        wanted.sort_unstable_by_key(|(location, _)| *location);
        let mut buffer = Vec::new();
        for in_file in wanted.chunk_by_mut(|(a, _), (b, _)| a.file == b.file) {
            let number = in_file[0].0.file;
            (self.disk.open(&file_name(number)))
                .and_then(|file| load_from(&*file, in_file, &mut buffer))
                .map_err(|error| (number, error))?;
        }
        Ok(buffer)
    }
}

fn load_from(
    file: &dyn DiskFile,
    wanted: &mut [(Location, &mut Range<usize>)],
    buffer: &mut Vec<u8>,
) -> io::Result<()> {
    for run in wanted.chunk_by_mut(|(a, _), (b, _)| b.start <= a.end + LARGEST_GAP) {
        let (start, end, base) = (run[0].0.start, run[run.len() - 1].0.end, buffer.len());
        file.read_onto(start, end - start, buffer)?;
        for (location, in_buffer) in run {
            **in_buffer = base + (location.start - start) as usize..base + (location.end - start) as usize;
        }
    }
    Ok(())
}
