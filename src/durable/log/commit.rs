//! Group commit: changes gather in memory, and each round writes all of them with one sync.
//!
//! One caller at a time has the turn to commit. A thread that needs its round takes the turn itself
//! if the turn is free, which saves two thread switches. The log's own thread commits for tasks, and
//! for changes that nobody waits on. No user code runs during a turn, so any caller may wait for a turn.

use std::io;
use std::mem;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::Log;
use super::batch::{Batch, Move, NewRecord, RecordKey, Update, Updates};
use super::frame::{CommitBuffer, Kind};
use super::wire::SmallBytes;
use super::writer::Writer;
use crate::sync::contain;

/// How long a change that nobody waits on may wait for others before its commit starts.
const WRITE_BEHIND: Duration = Duration::from_millis(20);
/// How long after a failed commit the changes are tried again, unless a publish comes first.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(crate) enum CommitError {
    Closed,
    Io(Arc<io::Error>),
}

impl From<CommitError> for io::Error {
    fn from(error: CommitError) -> Self {
        match error {
            CommitError::Closed => Self::other("the log is closed"),
            CommitError::Io(cause) => Self::new(cause.kind(), cause),
        }
    }
}

/// Told when the records of one [`Log::submit`] are on disk.
pub(crate) trait CommitWaiter: Send {
    /// Gets the id of the first record, and the other ids follow on. Waiters are called in the order
    /// of submission, and must run no user code.
    fn committed(&mut self, outcome: Result<u64, CommitError>);

    /// Called after `committed`, with nothing locked.
    fn finish(self: Box<Self>);
}

struct Waiting {
    /// `None` for a flush.
    first_id: Option<u64>,
    waiter: Box<dyn CommitWaiter>,
}

/// The changes that are not on disk yet, and whose turn it is.
#[derive(Default)]
pub(super) struct Pending {
    pub gathering: Batch,
    /// The batch of the round before, while that round is being written.
    pub writing: Option<Arc<Batch>>,
    waiting: Vec<Waiting>,
    next_id: u64,
    /// The number of the round that is gathering.
    round: u64,
    is_committing: bool,
    is_closed: bool,
    /// Why the last round left changes unwritten.
    failure: Option<CommitError>,
    /// The last round failed, if only for its publishers.
    is_failing: bool,
    /// When the thread must start this round.
    due: Option<Instant>,
    /// When the thread will next wake by itself.
    next_wake: Option<Instant>,
    thread: Option<Thread>,
}

impl Pending {
    pub fn new(next_id: u64) -> Self {
        Self { next_id, ..Self::default() }
    }

    fn take_ids(&mut self, count: usize) -> u64 {
        self.next_id += count as u64;
        self.next_id - count as u64
    }

    fn commit_within(&mut self, wait: Duration) {
        let due = Instant::now() + wait;
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
        if self.next_wake.is_none_or(|wake| due < wake) {
            self.next_wake = Some(due);
            self.thread.iter().for_each(Thread::unpark);
        }
    }
}

/// How one round went.
struct Outcome {
    publishes: Result<(), CommitError>,
    changes: Result<(), CommitError>,
    /// The changes to try again.
    unwritten: Batch,
}

/// The changes that are written behind. Each takes one short lock, and none waits for the disk. Those
/// that return an id return `None` once the log is closed.
impl Log {
    /// Returns the queue's number.
    pub fn add_queue(&self, name: &str) -> Option<u64> {
        self.change(|pending| {
            let queue = pending.take_ids(1);
            pending
                .gathering
                .behind
                .push((queue, NewRecord { queue, kind: Kind::Queue, payload: name.into() }));
            queue
        })
    }

    /// Removes a queue and all of its records.
    pub fn remove_queue(&self, queue: u64) {
        self.remove(queue, [queue]);
    }

    /// Adds `records` and removes `source` in one commit. Returns the id of the first record.
    ///
    /// With no records, `source` is removed no sooner than the messages of earlier calls are written.
    pub fn add(&self, records: Vec<NewRecord>, source: Option<RecordKey>) -> Option<u64> {
        self.change(|pending| {
            let first = pending.take_ids(records.len());
            let batches = pending.writing.as_deref().into_iter().chain([&pending.gathering]);
            let earlier = batches.filter_map(|batch| Some(batch.behind.first()?.0)).next();
            let copies = earlier.filter(|_| records.is_empty()).unwrap_or(first)..pending.next_id;
            pending.gathering.behind.extend((first..).zip(records));
            pending.gathering.moves.extend(source.map(|source| Move { source, copies }));
            first
        })
    }

    pub fn remove(&self, queue: u64, ids: impl IntoIterator<Item = u64>) {
        self.change(|pending| {
            for id in ids {
                pending.gathering.forget_updates(id);
                pending.gathering.removals.push((queue, id));
            }
        });
    }

    /// Replaces the state of a message, or of a queue if the id is the queue's number.
    pub fn set_state(&self, key: RecordKey, state: &[u8]) {
        self.update(key, state, |batch| &mut batch.states);
    }

    /// Gives a message a place after every id so far. `note` is kept with the place.
    pub fn move_to_back(&self, key: RecordKey, note: &[u8]) {
        self.update(key, note, |batch| &mut batch.places);
    }

    fn update(
        &self,
        (queue, subject): RecordKey,
        bytes: &[u8],
        updates: impl FnOnce(&mut Batch) -> &mut Updates,
    ) {
        let bytes = SmallBytes::from_slice(bytes);
        self.change(|pending| {
            let id = pending.take_ids(1);
            updates(&mut pending.gathering).insert(subject, Update { id, queue, bytes });
        });
    }

    fn change<R>(&self, change: impl FnOnce(&mut Pending) -> R) -> Option<R> {
        let mut pending = self.pending.lock();
        if pending.is_closed {
            return None;
        }
        if pending.due.is_none() {
            pending.commit_within(WRITE_BEHIND);
        }
        Some(change(&mut pending))
    }
}

impl Log {
    /// Writes `records` in one commit, with all earlier changes. If `may_block`, this returns once the
    /// commit has ended. With no records, the waiter hears whether the earlier changes are on disk.
    pub fn submit(&self, records: Vec<NewRecord>, mut waiter: Box<dyn CommitWaiter>, may_block: bool) {
        let mut pending = self.pending.lock();
        if pending.is_closed {
            drop(pending);
            waiter.committed(Err(CommitError::Closed));
            return waiter.finish();
        }
        let first = pending.take_ids(records.len());
        pending.waiting.push(Waiting { first_id: (!records.is_empty()).then_some(first), waiter });
        pending.gathering.publishes.extend((first..).zip(records));
        if may_block { self.finish_round(pending) } else { pending.commit_within(Duration::ZERO) }
    }

    /// Waits until all changes so far are on disk, or have failed to get there.
    pub fn flush(&self) -> Result<(), CommitError> {
        self.finish_round(self.pending.lock());
        self.failure().map_or(Ok(()), Err)
    }

    /// Why some changes are still unwritten, if the last round failed to write them.
    pub fn failure(&self) -> Option<CommitError> {
        self.pending.lock().failure.clone()
    }

    /// Ends the log, and lets another broker have the folder.
    pub fn close(&self) {
        self.end();
        self.disk.unlock();
    }

    /// Commits what is left, and marks the end as clean if that worked. The folder stays locked.
    pub fn end(&self) {
        self.pending.lock().is_closed = true;
        // A second round starts a new segment, which may succeed where the first round failed.
        let is_written = self.flush().or_else(|_| self.flush()).is_ok();
        let _no_compaction = self.compactor.lock();
        let mut slot = self.writer.lock();
        let Some((mut writer, _)) = slot.take() else { return };
        writer.is_running = !is_written;
        writer.seal_and_start_small();
        if let Err(error) = writer.write_manifest() {
            self.pending.lock().failure = Some(CommitError::Io(Arc::new(error)));
        }
        writer.take_obsolete().delete();
    }

    /// The work of the thread that commits. Whoever sets `is_stopping` must unpark the thread.
    pub fn run_commits(&self, is_stopping: impl Fn() -> bool) {
        self.pending.lock().thread = Some(thread::current());
        while !is_stopping() {
            let mut pending = self.pending.lock();
            pending.next_wake = pending.due;
            let wait = pending.due.map(|due| due.saturating_duration_since(Instant::now()));
            if wait == Some(Duration::ZERO) {
                self.finish_round(pending);
            } else {
                drop(pending);
                wait.map_or_else(thread::park, thread::park_timeout);
            }
        }
    }

    /// Returns once the round that is gathering has been committed, by this caller or another.
    fn finish_round(&self, mut pending: MutexGuard<'_, Pending>) {
        let round = pending.round;
        while pending.is_committing && pending.round <= round + 1 {
            self.rounds[round as usize % 2].wait(&mut pending);
        }
        if pending.round == round {
            self.take_turn(pending);
        }
    }

    fn take_turn(&self, mut pending: MutexGuard<'_, Pending>) {
        let round = pending.round as usize;
        (pending.round, pending.is_committing, pending.due) = (pending.round + 1, true, None);
        let (batch, mut waiting) =
            (Arc::new(mem::take(&mut pending.gathering)), mem::take(&mut pending.waiting));
        // Ids for one removal in each queue. Unused ids cost nothing.
        let removal_ids = pending.take_ids(batch.removal_count())..pending.next_id;
        pending.writing = Some(Arc::clone(&batch));
        drop(pending);

        let outcome = self.writer.lock().as_mut().map(|(writer, buffer)| {
            writer.next_id = removal_ids.end;
            batch.encode(removal_ids.start, buffer);
            let outcome = write(writer, buffer, &batch);
            buffer.clear();
            self.compaction_signal.after_commit(batch.has_changes(), writer.has_obsolete());
            outcome
        });
        for Waiting { first_id, waiter } in &mut waiting {
            waiter.committed(match (&outcome, *first_id) {
                (None, _) => Err(CommitError::Closed),
                (Some(outcome), Some(id)) => outcome.publishes.clone().map(|()| id),
                (Some(outcome), None) => outcome.changes.clone().map(|()| 0),
            });
        }

        let mut pending = self.pending.lock();
        let news = outcome.and_then(|outcome| pending.record(outcome));
        (pending.writing, pending.is_committing) = (None, false);
        drop(pending);
        self.rounds[(round + 1) % 2].notify_one();
        self.rounds[round % 2].notify_all();

        if let Some(CommitError::Io(error)) = news {
            contain(|| {
                tracing::error!(
                    target: "leveret",
                    "durable queues cannot be written: {error}; check the disk's free space and the permissions"
                );
            });
        }
        waiting.into_iter().for_each(|waiting| contain(|| waiting.waiter.finish()));
    }
}

impl Pending {
    /// Returns the error if the round before had none.
    fn record(&mut self, Outcome { publishes, changes, mut unwritten }: Outcome) -> Option<CommitError> {
        if changes.is_err() {
            unwritten.append(mem::take(&mut self.gathering));
            self.gathering = unwritten;
            if !self.is_closed {
                self.commit_within(RETRY);
            }
        }
        self.failure = changes.err();
        let was_failing = mem::replace(&mut self.is_failing, publishes.is_err());
        publishes.err().filter(|_| !was_failing)
    }
}

fn write(writer: &mut Writer, buffer: &mut CommitBuffer, batch: &Batch) -> Outcome {
    let written = if buffer.is_empty() { writer.write_manifest_if_needed() } else { writer.append(buffer) };
    let Err(error) = written.map_err(|error| CommitError::Io(Arc::new(error))) else {
        return Outcome { publishes: Ok(()), changes: Ok(()), unwritten: Batch::default() };
    };
    // This manifest shuts out the failed commit before its publishers hear of the failure. It needs no
    // free space, so it also carries the removals that let a full disk be drained.
    let (removals, unwritten) = batch.split_after_failure();
    writer.remove_by_manifest(removals);
    let is_settled = writer.write_manifest().is_ok() && !unwritten.has_changes();
    writer.take_obsolete().delete();
    Outcome {
        changes: if is_settled { Ok(()) } else { Err(error.clone()) },
        publishes: Err(error),
        unwritten,
    }
}
