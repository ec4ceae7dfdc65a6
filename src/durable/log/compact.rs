//! Giving disk space back.
//!
//! A segment with no live record is deleted. A run of neighbouring segments that are small, or at
//! least half garbage, is replaced by one file with only their live records. The copy is made with
//! nothing locked, so commits and reads go on meanwhile.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::Log;
use super::disk::{damaged, is_damage};
use super::frame::{Commit, CommitBuffer, Kind};
use super::index::Index;
use super::segment::{Segment, file_name};
use super::writer::{SegmentSizes, Writer};
use crate::sync::contain;

/// A segment that consumers are draining will soon be empty, so copying it would be wasted. It is
/// copied only once it has not changed for this long, or when garbage has piled up.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// How commits wake the thread that compacts.
#[derive(Default)]
pub(super) struct CompactionSignal {
    thread: OnceLock<Thread>,
    has_changed: AtomicBool,
}

impl CompactionSignal {
    pub fn after_commit(&self, may_have_garbage: bool, has_files_to_delete: bool) {
        let is_news = may_have_garbage && !self.has_changed.swap(true, SeqCst);
        if is_news || has_files_to_delete {
            self.thread.get().into_iter().for_each(Thread::unpark);
        }
    }
}

#[derive(Default)]
pub(super) struct Compactor {
    /// The live bytes and the length of each segment when they were last noted, by file number.
    noted: HashMap<u64, (u64, u64)>,
    /// The segments that had not changed between the last two notes.
    settled: HashSet<u64>,
    /// Segments in which a copy has found damage, or nothing to copy. They go once nothing in them is live.
    passed_over: HashSet<u64>,
    /// The last copy failed, so the next copies are as small as they can be.
    is_short_of_space: bool,
}

/// A segment to copy from.
struct Source {
    number: u64,
    salt: u32,
    length: u64,
}

impl Compactor {
    /// Returns whether every segment has settled.
    fn note(&mut self, index: &Index) -> bool {
        let sizes = index.segments.iter().map(|segment| (segment.number, (segment.live(), segment.length())));
        let now = HashMap::from_iter(sizes);
        let is_same = |number: &u64| self.noted.get(number) == now.get(number);
        self.settled = now.keys().copied().filter(is_same).collect();
        self.noted = now;
        self.settled.len() == self.noted.len()
    }

    /// The run of segments that is cheapest to copy, among the runs that are worth copying.
    fn choose(&self, sealed: &[Segment], sizes: SegmentSizes) -> Option<Vec<Source>> {
        let sum = |run: &[Segment], of: fn(&Segment) -> u64| run.iter().map(of).sum::<u64>();
        let is_urgent = sum(sealed, Segment::garbage) > sum(sealed, Segment::live) + 2 * sizes.largest;
        // Having one file fewer is worth copying this many bytes.
        let file_cost = sizes.smallest / 2;
        let qualifies = |segment: &Segment| {
            segment.garbage() + file_cost >= segment.live()
                && (is_urgent || self.settled.contains(&segment.number))
                && !self.passed_over.contains(&segment.number)
        };
        let max_live = if self.is_short_of_space { 0 } else { sizes.largest / 2 };
        let (mut runs, mut rest) = (Vec::new(), sealed);
        while let Some(start) = rest.iter().position(qualifies) {
            let mut live = rest[start].live();
            let more = rest[start + 1..].iter().take_while(|segment| {
                live += segment.live();
                qualifies(segment) && live <= max_live
            });
            let run;
            (run, rest) = rest[start..].split_at(1 + more.count());
            let gain = sum(run, Segment::garbage) + file_cost * (run.len() as u64 - 1);
            if gain >= sum(run, Segment::live).max(file_cost / 8) {
                runs.push(run);
            }
        }
        let source = |from: &Segment| Source { number: from.number, salt: from.salt, length: from.length() };
        Some(runs.into_iter().min_by_key(|run| sum(run, Segment::live))?.iter().map(source).collect())
    }
}

impl Log {
    /// The work of the thread that compacts. Whoever sets `is_stopping` must unpark the thread.
    pub fn run_compaction(&self, is_stopping: impl Fn() -> bool) {
        _ = self.compaction_signal.thread.set(thread::current());
        let mut next_note = Some(Instant::now());
        while !is_stopping() {
            let is_due = next_note.is_some_and(|next| next <= Instant::now());
            let has_settled =
                is_due && !self.compaction_signal.has_changed.swap(false, SeqCst) & self.note_segments();
            let mut outcome = self.compact();
            let is_done = has_settled && matches!(outcome, Ok(false));
            while matches!(outcome, Ok(true)) && !is_stopping() {
                outcome = self.compact();
            }
            if is_due || next_note.is_none() {
                let is_idle = is_done && !self.compaction_signal.has_changed.load(SeqCst);
                next_note = (!is_idle).then(|| Instant::now() + SETTLING_TIME);
            }
            match next_note {
                Some(next) => thread::park_timeout(next.saturating_duration_since(Instant::now())),
                None => thread::park(),
            }
        }
    }

    /// Returns whether no segment has changed since the last call.
    pub(super) fn note_segments(&self) -> bool {
        self.compactor.lock().note(&self.index.lock())
    }

    /// Takes one step, and returns whether there was a step to take.
    pub(super) fn compact(&self) -> io::Result<bool> {
        let mut compactor = self.compactor.lock();
        let plan = self.with_writer(|writer| self.plan(writer, &compactor));
        let Some(sources) = plan.transpose()?.flatten() else { return Ok(false) };
        match self.copy(&sources, &mut compactor) {
            Err(_) if !compactor.is_short_of_space => compactor.is_short_of_space = true,
            Err(error) => {
                self.with_writer(Writer::release_reserve);
                self.copy(&sources, &mut compactor).map_err(|_| error)?;
            }
            Ok(()) => compactor.is_short_of_space = false,
        }
        Ok(true)
    }

    /// Deletes the files that the call has left obsolete, after unlocking the writer.
    fn with_writer<R>(&self, call: impl FnOnce(&mut Writer) -> R) -> Option<R> {
        let (result, obsolete) =
            self.writer.lock().as_mut().map(|(writer, _)| (call(writer), writer.take_obsolete()))?;
        obsolete.delete();
        Some(result)
    }

    /// Drops the segments with no live record, and chooses the segments to copy. The active segment is
    /// sealed first if it is large, idle and mostly garbage.
    fn plan(&self, writer: &mut Writer, compactor: &Compactor) -> io::Result<Option<Vec<Source>>> {
        let is_wasteful = |active: &Segment| {
            compactor.settled.contains(&active.number) && active.garbage() >= active.live()
        };
        if writer.active_size().is_some_and(|size| size > self.sizes.largest / 8)
            && self.index.lock().segments.last().is_some_and(is_wasteful)
        {
            writer.seal_and_start_small();
        }
        let active = usize::from(writer.active_size().is_some());
        if self.index.lock().segments.iter().rev().skip(active).any(|segment| segment.live() == 0) {
            writer.write_manifest()?;
        }
        writer.write_manifest_if_needed()?;
        let index = self.index.lock();
        Ok(compactor.choose(&index.segments[..index.segments.len() - active], self.sizes))
    }

    fn copy(&self, sources: &[Source], compactor: &mut Compactor) -> io::Result<()> {
        let (mut buffer, mut queues) = (CommitBuffer::default(), Vec::new());
        for source in sources {
            if let Err(error) = self.read_live(source, &mut buffer, &mut queues) {
                if is_damage(&error) {
                    compactor.passed_over.insert(source.number);
                    contain(|| tracing::error!(target: "leveret", "the store is damaged: {error}"));
                }
                return Err(error);
            }
        }
        if buffer.is_empty() {
            compactor.passed_over.extend(sources.iter().map(|source| source.number));
            return Ok(());
        }
        let Some(mut copy) = self.with_writer(Writer::new_segment) else { return Ok(()) };
        let (name, commit) = (file_name(copy.number), buffer.finish(copy.salt, 0));
        let write = || {
            let file = self.disk.create(&name)?;
            file.write_at(0, commit.bytes).and_then(|()| file.sync()).and_then(|()| self.disk.sync_names())
        };
        write().inspect_err(|_| _ = self.disk.delete(&name))?;
        commit.records().for_each(|(record, extent)| _ = copy.push(record.id, extent));
        let sources = Vec::from_iter(sources.iter().map(|source| source.number));
        self.with_writer(|writer| writer.replace(&sources, copy, &queues)).unwrap_or(Ok(()))
    }

    /// Adds the live records of `source` to `buffer`, and the queue of each to `queues`.
    fn read_live(&self, source: &Source, buffer: &mut CommitBuffer, queues: &mut Vec<u64>) -> io::Result<()> {
        let (name, mut bytes) = (file_name(source.number), Vec::new());
        let file = match self.disk.open(&name) {
            // Its last record has been removed since it was chosen.
            Err(_) if self.index.lock().segments.iter().all(|segment| segment.number != source.number) => {
                return Ok(());
            }
            file => file?,
        };
        file.read_onto(0, source.length, &mut bytes)?;
        let (mut end, mut live) = (0, Vec::new());
        for commit in Commit::read_all(&bytes, source.salt) {
            end = commit.end();
            live.extend(
                commit.records().map(|(record, _)| record).filter(|record| record.kind != Kind::Removal),
            );
            let index = self.index.lock();
            live.retain(|record| index.queues.contains(&record.queue) && index.find(record.id).is_some());
            drop(index);
            for record in live.drain(..) {
                buffer.push(record);
                queues.push(record.queue);
            }
        }
        if end == source.length {
            Ok(())
        } else {
            Err(damaged(&name, format_args!("fails its checksum at byte {end}")))
        }
    }
}
