//! Opening a log: checking every segment that the manifest lists, and building the index from them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::Log;
use super::commit::Pending;
use super::disk::{Disk, damaged};
use super::frame::{Commit, CommitBuffer, Kind, Record, has_commit_after};
use super::index::Index;
use super::manifest::{self, Listed, ManifestFiles};
use super::rising::RisingList;
use super::segment::{Segment, file_name, file_number};
use super::writer::{SegmentSizes, Start, Writer};

/// A queue that the log held when it was opened, and the ids of its live records.
#[derive(Default)]
pub(crate) struct FoundQueue {
    pub number: u64,
    pub name: String,
    pub messages: RisingList,
    pub deduplication: RisingList,
    pub bindings: RisingList,
}

#[derive(Default)]
struct Scan {
    index: Index,
    queues: BTreeMap<u64, FoundQueue>,
    last_id: u64,
    /// The contents of the segment that is being read.
    bytes: Vec<u8>,
}

impl Log {
    /// Whether any of these files may hold records.
    pub fn has_records(names: &[String]) -> bool {
        names.iter().any(|name| file_number(name).is_some())
    }

    /// Starts an empty log, in place of any log that the folder has.
    pub fn create(disk: &dyn Disk) -> io::Result<()> {
        ManifestFiles::create(disk)
    }

    /// Deletes the files of a log that is not open.
    pub fn delete(disk: &dyn Disk) -> io::Result<()> {
        let is_ours =
            |name: &&String| file_number(name).is_some() || manifest::FILES.contains(&name.as_str());
        disk.names()?.iter().filter(is_ours).try_for_each(|name| disk.delete(name))
    }

    /// Changes nothing on disk unless the whole log is sound. It needs no free space.
    pub fn open(disk: Arc<dyn Disk>, sizes: SegmentSizes) -> io::Result<(Self, Vec<FoundQueue>)> {
        let (manifest_files, manifest) = ManifestFiles::open(&*disk)?;
        let (mut scan, mut to_cut, count) = (Scan::default(), Vec::new(), manifest.segments.len());
        for (position, listed) in manifest.segments.into_iter().enumerate() {
            let active_size =
                (position + 1 == count && manifest.active_size > 0).then_some(manifest.active_size);
            to_cut.extend(scan.read_segment(&*disk, listed, active_size)?);
        }
        let Scan { index, queues, last_id, .. } = scan;
        let live = |ids: RisingList| ids.iter().filter(|id| index.find(*id).is_some()).collect();
        let is_live =
            |queue: &FoundQueue| index.queues.contains(&queue.number) && index.find(queue.number).is_some();
        let queues = (queues.into_values().filter(is_live))
            .map(|queue| FoundQueue {
                messages: live(queue.messages),
                deduplication: live(queue.deduplication),
                bindings: live(queue.bindings),
                ..queue
            })
            .collect();

        let files = Vec::from_iter(disk.names()?.iter().filter_map(|name| file_number(name)));
        let listed = HashSet::from_iter(index.segments.iter().map(|segment| segment.number));
        let next_id = manifest.next_id.max(last_id + 1);
        let crashed_below = if manifest.is_running { next_id } else { manifest.crashed_below };
        let start = Start {
            manifest_files,
            next_file: files.iter().max().map_or(1, |last| last.saturating_add(1)),
            next_id,
            crashed_below,
            to_cut,
            unlisted: files.into_iter().filter(|number| !listed.contains(number)).collect(),
        };
        let index = Arc::new(Mutex::new(index));
        let mut writer = Writer::new(Arc::clone(&disk), Arc::clone(&index), sizes, start);
        match writer.write_manifest() {
            // A file system that copies on write may refuse even this. The first commit tries again.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {}
            outcome => outcome?,
        }
        writer.take_obsolete().delete();
        let log = Self {
            disk,
            sizes,
            crashed_below,
            first_new_id: next_id,
            compactor: Mutex::default(),
            writer: Mutex::new(Some((writer, CommitBuffer::default()))),
            index,
            pending: Mutex::new(Pending::new(next_id)),
            rounds: Default::default(),
            compaction_signal: Default::default(),
        };
        Ok((log, queues))
    }
}

impl Scan {
    /// Returns the file's number and length if the file runs on past its last commit.
    fn read_segment(
        &mut self,
        disk: &dyn Disk,
        Listed { number, salt, length, removed }: Listed,
        active_size: Option<u64>,
    ) -> io::Result<Option<(u64, u64)>> {
        let name = file_name(number);
        let (file, to_read) = (disk.open_required(&name)?, active_size.unwrap_or(length));
        let size = file.size()?;
        if size < to_read {
            return Err(damaged(&name, format_args!("has been cut from {to_read} bytes to {size}")));
        }
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        file.read_onto(0, to_read, &mut bytes)?;

        let (mut segment, mut end) = (Segment::new(number, salt), 0);
        segment.removed = removed;
        self.index.segments.push(segment);
        for commit in Commit::read_all(&bytes, salt) {
            end = commit.end();
            for (record, extent) in commit.records() {
                self.list(record).ok_or_else(|| damaged(&name, "has a record that is out of order"))?;
                self.index.add(record, extent);
            }
        }
        if end < length || has_commit_after(&bytes, salt, end as usize) {
            return Err(damaged(&name, format_args!("fails its checksum after byte {end}")));
        }
        if active_size.is_some() {
            // A process that was killed may have left its last commit in the system's cache alone.
            file.sync()?;
        }
        self.index.segments.pop_if(|segment| segment.length() == 0);
        self.index.segments.last_mut().into_iter().for_each(Segment::shrink_to_fit);
        self.bytes = bytes;
        Ok((size > end).then_some((number, end)))
    }

    /// Adds a record to the lists of its queue. Returns `None` if its id cannot be right.
    fn list(&mut self, record: Record<'_>) -> Option<()> {
        let Record { kind, id, queue, payload } = record;
        if id <= self.last_id || id >= 1 << 58 || (kind == Kind::Queue) != (id == queue) {
            return None;
        }
        self.last_id = id;
        match (kind, self.queues.get_mut(&queue)) {
            (Kind::Queue, _) => {
                let name = String::from_utf8_lossy(payload).into();
                self.queues.insert(id, FoundQueue { number: id, name, ..FoundQueue::default() });
            }
            (Kind::Message, Some(queue)) => queue.messages.push(id),
            (Kind::Deduplication, Some(queue)) => queue.deduplication.push(id),
            (Kind::Binding, Some(queue)) => queue.bindings.push(id),
            _ => {}
        }
        Some(())
    }
}
