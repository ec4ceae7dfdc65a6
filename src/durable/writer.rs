//! Group commit: changes gather in memory, and each round writes all of them with one sync.
//!
//! One caller at a time has the turn to commit. A thread that needs its round takes the turn itself
//! if that is free, which saves two thread switches. The writer's own thread commits for tasks, and
//! for changes that nobody waits on. No user code runs during a turn, so any caller may wait for one.

use std::mem;
use std::num::NonZero;
use std::sync::OnceLock;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::commit::OnCommit;
use super::disk::{Changes, Disk, Messages};
use super::record::Calendar;
use super::record::{Edit, RecordKey};
use crate::error::{Error, Result};
use crate::queue::{Record, RecordIds};
use crate::sync::{ThreadGroup, contain};
use crate::timer::Caller;

/// How long a change that nobody waits on may gather company before its commit starts.
const WRITE_BEHIND: Duration = Duration::from_millis(20);
/// How long after a failed commit it is tried again, unless a publish comes first.
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    log: Mutex<Log>,
    /// Callers wait on the one for their round's parity, so a round wakes only its own.
    rounds: [Condvar; 2],
    /// Locked only during a turn. `None` once closed.
    disk: Mutex<Option<Disk>>,
    thread: OnceLock<Thread>,
    pub calendar: Calendar,
    /// Why the latest commit left changes unwritten, if it did.
    pub failure: Mutex<Option<String>>,
}

struct Log {
    /// Written behind, and tried again until it succeeds.
    changes: Changes,
    /// The messages of `landings`, which get one try.
    publishes: Messages,
    landings: Vec<(RecordIds, Box<dyn OnCommit>)>,
    next_id: NonZero<u64>,
    /// The round that is gathering. While `committing`, the one before it is being written.
    round: u64,
    committing: bool,
    closed: bool,
    is_failing: bool,
    /// When the thread must start this round, if it has anything.
    due: Option<Instant>,
    /// When the thread will next look by itself.
    next_look: Option<Instant>,
}

impl Log {
    fn take_id(&mut self) -> NonZero<u64> {
        let id = self.next_id;
        self.next_id = id.saturating_add(1);
        id
    }

    fn number(&mut self, records: Vec<Record>, into: fn(&mut Self) -> &mut Messages) -> RecordIds {
        let ids = RecordIds(self.next_id);
        for Record { queue_id: shelf, bytes } in records {
            let id = self.take_id();
            into(self).push((RecordKey { shelf, id }, bytes));
        }
        ids
    }
}

impl Writer {
    pub fn new(disk: Disk, highest_id: u64, calendar: Calendar) -> Self {
        let log = Log {
            changes: Changes::default(),
            publishes: Vec::new(),
            landings: Vec::new(),
            next_id: NonZero::<u64>::MIN.saturating_add(highest_id),
            round: 0,
            committing: false,
            closed: false,
            is_failing: false,
            due: None,
            next_look: None,
        };
        let (rounds, thread, failure) = Default::default();
        Self { log: Mutex::new(log), rounds, disk: Mutex::new(Some(disk)), thread, calendar, failure }
    }

    /// Returns the queue's number.
    pub fn add_queue(&self, name: &str) -> u64 {
        let add = |log: &mut Log| {
            let shelf = log.take_id().get();
            log.changes.new_queues.push((shelf, name.into()));
            shelf
        };
        // A closed store writes nothing more, so any number will do.
        self.behind(add).unwrap_or_default()
    }

    pub fn delete_queue(&self, shelf: u64) {
        self.behind(|log| log.changes.deleted_queues.push(shelf));
    }

    pub fn note(&self, key: RecordKey, change: Edit) {
        self.behind(|log| match change {
            Edit::Stands(standing) => _ = log.changes.standings.insert(key, standing),
            Edit::JoinsBack => {
                let place = log.take_id().get();
                log.changes.places.insert(key, place);
            }
            Edit::Gone => log.changes.remove(key),
        });
    }

    pub fn transfer(&self, copies: Vec<Record>, source: Option<RecordKey>) -> Result<RecordIds> {
        let transfer = |log: &mut Log| {
            source.into_iter().for_each(|source| log.changes.remove(source));
            log.number(copies, |log| &mut log.changes.messages)
        };
        self.behind(transfer).ok_or(Error::Closed)
    }

    /// Makes a change that nobody waits on, unless the store is closed.
    fn behind<R>(&self, change: impl FnOnce(&mut Log) -> R) -> Option<R> {
        let mut log = self.log.lock();
        if log.closed {
            return None;
        }
        if log.due.is_none() {
            self.commit_within(&mut log, WRITE_BEHIND);
        }
        Some(change(&mut log))
    }

    fn commit_within(&self, log: &mut Log, wait: Duration) {
        let due = Instant::now() + wait;
        log.due = Some(log.due.map_or(due, |earlier| earlier.min(due)));
        if log.next_look.is_none_or(|look| due < look) {
            log.next_look = Some(due);
            self.thread.get().into_iter().for_each(Thread::unpark);
        }
    }

    pub fn submit(&self, records: Vec<Record>, mut landing: Box<dyn OnCommit>, caller: Caller) {
        let mut log = self.log.lock();
        if log.closed {
            drop(log);
            landing.committed(Err(Error::Closed));
            return landing.finish();
        }
        let ids = log.number(records, |log| &mut log.publishes);
        log.landings.push((ids, landing));
        match caller {
            Caller::Thread => self.see_through(log),
            Caller::Task => self.commit_within(&mut log, Duration::ZERO),
        }
    }

    pub fn flush(&self) {
        self.see_through(self.log.lock());
    }

    /// Commits what is left, and lets go of the folder.
    pub fn close(&self) {
        let mut log = self.log.lock();
        log.closed = true;
        self.see_through(log);
    }

    /// The work of the writer's thread.
    pub fn run(&self, threads: &ThreadGroup) {
        _ = self.thread.set(thread::current());
        while !threads.is_stopping() {
            let mut log = self.log.lock();
            log.next_look = log.due;
            let Some(wait) = log.due.map(|due| due.saturating_duration_since(Instant::now())) else {
                drop(log);
                thread::park();
                continue;
            };
            if wait.is_zero() {
                self.see_through(log);
            } else {
                drop(log);
                thread::park_timeout(wait);
            }
        }
        self.close();
    }

    /// Returns once the round that is gathering has been committed, by this caller or another.
    fn see_through(&self, mut log: MutexGuard<'_, Log>) {
        let round = log.round;
        while log.committing && log.round <= round + 1 {
            self.rounds[round as usize % 2].wait(&mut log);
        }
        if log.round == round {
            self.take_turn(log);
        }
    }

    fn take_turn(&self, mut log: MutexGuard<'_, Log>) {
        let (round, is_last) = (log.round as usize, log.closed);
        (log.round, log.committing, log.due) = (log.round + 1, true, None);
        let mut changes = mem::take(&mut log.changes);
        let (publishes, landings) = (mem::take(&mut log.publishes), mem::take(&mut log.landings));
        drop(log);

        let outcome = self.commit(&mut changes, publishes, is_last);
        let land = |(ids, mut landing): (_, Box<dyn OnCommit>)| {
            landing.committed(outcome.clone().map(|()| ids));
            landing
        };
        let landed: Vec<_> = landings.into_iter().map(land).collect();

        let mut log = self.log.lock();
        if !changes.is_empty() && !is_last {
            changes.append(mem::take(&mut log.changes));
            log.changes = changes;
            self.commit_within(&mut log, RETRY);
        }
        let is_news = !mem::replace(&mut log.is_failing, outcome.is_err()) || is_last;
        log.committing = false;
        drop(log);
        self.rounds[(round + 1) % 2].notify_one();
        self.rounds[round % 2].notify_all();

        if let (Err(error), true) = (outcome, is_news) {
            contain(|| tracing::error!(target: "leveret", "durable queues cannot be written: {error}"));
        }
        landed.into_iter().for_each(|landing| contain(|| landing.finish()));
    }

    /// Leaves in `changes` what must be tried again.
    fn commit(&self, changes: &mut Changes, publishes: Messages, is_last: bool) -> Result<()> {
        let mut slot = self.disk.lock();
        let has_work = is_last || !changes.is_empty() || !publishes.is_empty();
        let Some(disk) = slot.as_mut().filter(|_| has_work) else { return Ok(()) };
        let behind = changes.messages.len();
        changes.messages.extend(publishes);
        let outcome = disk.commit(changes, &self.calendar, is_last);
        // The publishers will hear that it failed, yet it may have taken effect. Make sure it has not.
        let is_written = outcome.is_ok() || {
            changes.gone.extend(changes.messages.drain(behind..).map(|(key, _)| key));
            disk.commit(changes, &self.calendar, is_last).is_ok()
        };
        *self.failure.lock() = outcome.as_ref().err().filter(|_| !is_written).map(ToString::to_string);
        if is_written {
            *changes = Changes::default();
        }
        if is_last {
            *slot = None;
        }
        Ok(outcome?)
    }
}
