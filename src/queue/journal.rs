//! The seam between queues and a store on disk, which the feature `durable` supplies.
//!
//! A durable queue works from memory like any other, and tells its [`Journal`] of each change while
//! still locked, so that the store hears of one message's changes in the order in which they happened.
#![cfg_attr(not(feature = "durable"), allow(dead_code))]

use std::any::Any;
use std::num::NonZero;
use std::sync::Arc;

use super::caution::Caution;
use super::entry::{Entry, Meta, Stamp};
use super::update::Locked;
use super::{Cleanup, Measures, Phase, Queue, Services};
use crate::error::{Error, Resource, Result};
use crate::message::{DeathReason, Envelope, Message, Obstacle, Parking};
use crate::options::{DeleteIf, QueueOptions};
use crate::sync::Crew;
use crate::timer::{Caller, Time};

/// Names one queue's copy of a message in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RecordKey {
    /// The queue's number. A queue that is deleted and declared again gets another.
    pub shelf: u64,
    pub id: NonZero<u64>,
}

/// A copy of a message, encoded for the store, which has yet to give it an id.
pub(crate) struct Record {
    pub shelf: u64,
    pub bytes: Vec<u8>,
}

/// The ids of records that were handed over together, in their order.
pub(crate) struct RecordIds(pub NonZero<u64>);

impl RecordIds {
    pub fn take(&mut self) -> NonZero<u64> {
        let id = self.0;
        self.0 = id.saturating_add(1);
        id
    }
}

/// What has become of a message since it came in.
pub(crate) struct Standing {
    pub attempts: u32,
    pub abandoned: bool,
    pub expires: Time,
    pub retry_at: Option<Time>,
    pub parked: Option<(DeathReason, Obstacle)>,
    pub last_error: Option<Box<str>>,
}

pub(crate) enum Change {
    Stands(Standing),
    /// Its delay has ended, or it has been replayed.
    JoinsBack,
    Gone,
}

/// The run of the program in which a message came to its queue or, if it is a dead letter, to its first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Run {
    This,
    Earlier,
    /// It was stored when a run crashed, so it may have been delivered with no trace left on disk.
    Crashed,
}

/// Publishes that wait for their records to be on disk.
pub(crate) trait Landing: Send {
    /// Called in the order in which records were submitted. It must run no user code.
    fn land(&mut self, outcome: Result<RecordIds>);

    /// Called after `land`, with nothing locked.
    fn finish(self: Box<Self>);
}

/// A store on disk. Its own lock is a leaf, and the calls that may wait for the disk say so.
pub(crate) trait Storage: Any + Send + Sync {
    /// Written behind.
    fn note(&self, key: RecordKey, change: Change);

    /// Adds a dead letter's copies and removes its `source`, written behind in one transaction.
    fn transfer(&self, copies: Vec<Record>, source: Option<RecordKey>) -> Result<RecordIds>;

    /// Writes `records` in one transaction, after all that was noted so far. A thread waits here.
    fn submit(&self, records: Vec<Record>, landing: Box<dyn Landing>, caller: Caller);

    /// Waits until all that was noted so far is on disk, or has failed to get there.
    fn flush(&self);

    /// Why the latest commit left changes unwritten, if it did.
    fn failure(&self) -> Option<String>;

    /// How many messages it has for a queue that are not in memory, or `None` if it has no such queue.
    fn dormant(&self, queue: &str) -> Option<usize>;

    /// Written behind.
    fn delete(&self, queue: &str);

    /// Stopping this crew flushes the store and lets go of its folder.
    fn crew(&self) -> &Arc<Crew>;
}

pub(crate) type Encode<T> = Box<dyn Fn(&T, &Envelope, &Stamp) -> Result<Vec<u8>> + Send + Sync>;

/// One queue's link to the store.
pub(crate) struct Journal<T> {
    pub storage: Arc<dyn Storage>,
    pub shelf: u64,
    encode: Encode<T>,
    pub(super) caution: Caution,
}

impl<T> Journal<T> {
    pub fn new(storage: Arc<dyn Storage>, shelf: u64, encode: Encode<T>) -> Self {
        Self { storage, shelf, encode, caution: Caution::default() }
    }

    /// Runs the user's codec.
    pub fn record(&self, body: &T, envelope: &Envelope, stamp: &Stamp) -> Result<Record> {
        Ok(Record { shelf: self.shelf, bytes: (self.encode)(body, envelope, stamp)? })
    }
}

/// A message read back from the store.
pub(crate) struct Recovered<T> {
    pub message: Message<T>,
    pub meta: Meta,
    pub position: Position,
}

#[derive(Clone, Copy)]
pub(crate) enum Position {
    InLine,
    Delayed(Time),
    Retrying(Time),
    Parked(DeathReason, Obstacle),
}

/// Reads and decodes what is stored under a queue's name. It runs user code, so it comes before the
/// declaration, which may yet fail.
pub(crate) type Recovery<T> =
    Box<dyn FnOnce(&Services, &str, &Measures<T>) -> Result<Box<dyn Backlog<T>>> + Send + Sync>;

pub(crate) trait Backlog<T> {
    /// Hands the stored queue to the one being declared, oldest message first. It runs no user code.
    fn claim(&mut self) -> (Journal<T>, Vec<Recovered<T>>);
}

impl Services {
    /// Fails unless a new queue with these options agrees with the store, or with there being none.
    pub fn vet_storage(&self, name: &str, options: &QueueOptions) -> Result<()> {
        match &self.storage {
            None if options.durable => Err(Error::no_storage(name)),
            Some(storage) if !options.durable && storage.dormant(name).is_some() => {
                Err(Error::StoredAsDurable(Resource::queue(name)))
            }
            _ => Ok(()),
        }
    }

    /// How many stored messages would go with a queue besides those in memory, or why it must stay.
    pub fn vet_deletion(&self, name: &str, condition: Option<DeleteIf>, phase: Phase) -> Result<usize> {
        let Some(held) = self.storage.as_ref().and_then(|storage| storage.dormant(name)) else {
            return Ok(0);
        };
        if phase >= Phase::Stopped {
            return Err(Error::Closed);
        }
        if held > 0 && matches!(condition, Some(DeleteIf::Empty | DeleteIf::UnusedAndEmpty)) {
            return Err(Error::NotEmpty { queue: name.into(), held });
        }
        Ok(held)
    }
}

impl<T: Send + 'static> Queue<T> {
    #[inline]
    pub fn journal(&self) -> Option<&Journal<T>> {
        self.measures.journal.as_deref()
    }

    #[inline]
    pub fn record_key(&self, meta: &Meta) -> Option<RecordKey> {
        Some(RecordKey { id: meta.record?, shelf: self.journal()?.shelf })
    }

    /// Tells the store of a change, if it has this message.
    #[inline]
    pub(super) fn note(&self, meta: &Meta, change: impl FnOnce() -> Change) {
        if let Some((journal, key)) = self.journal().zip(self.record_key(meta)) {
            journal.storage.note(key, change());
        }
    }

    /// Fills a new queue. It runs no user code, so that it may be called under the topology's lock.
    pub fn restore(self: Arc<Self>, backlog: Vec<Recovered<T>>) -> Cleanup {
        if let Some(journal) = self.journal()
            && backlog.iter().any(|recovered| recovered.meta.run == Run::Crashed)
        {
            journal.caution.begin();
        }
        self.deferring(|locked| backlog.into_iter().for_each(|recovered| locked.take_back(recovered))).1
    }

    /// Tries again to dead-letter the messages of earlier runs that found no route.
    pub fn reroute_restored(&self) {
        self.update(|locked| {
            if locked.inbox.phase < Phase::Stopped {
                locked.retry_parked(|meta, parking| {
                    parking.obstacle == Obstacle::NoRoute && meta.run != Run::This
                });
            }
        });
    }
}

impl Standing {
    pub(super) fn of<T>(message: &Message<T>, meta: &Meta) -> Self {
        Self {
            attempts: meta.failures,
            abandoned: meta.abandoned,
            expires: meta.expires,
            retry_at: None,
            parked: None,
            last_error: message.last_error().map(Into::into),
        }
    }
}

impl<T> Entry<T> {
    pub(super) fn standing(&self) -> Standing {
        Standing::of(&self.message, &self.meta)
    }
}

impl<T: Send + 'static> Locked<'_, T> {
    /// A shutdown closes the store. What a durable queue holds then stays there, for the next run.
    #[inline]
    pub fn is_sealed(&self) -> bool {
        self.inbox.phase == Phase::Stopped && self.queue.journal().is_some()
    }

    /// Whether a shutdown keeps consumers from taking messages.
    #[inline]
    pub fn hands_out_nothing(&self) -> bool {
        self.inbox.winding_down || self.is_sealed()
    }

    fn take_back(&mut self, Recovered { message, meta, position }: Recovered<T>) {
        if matches!(position, Position::Retrying(_)) {
            self.outbox.last_error = message.last_error().map(Into::into);
        }
        self.inbox.pushed += 1;
        let entry = Entry { message, seq: self.outbox.take_seq(), meta };
        match position {
            Position::Parked(reason, mut obstacle) => {
                // Otherwise it would be tried again, though this run has no exchange to try.
                if self.queue.spec.options.dead_letter.is_none() {
                    obstacle = Obstacle::NoDeadLetterExchange;
                }
                self.park(Parking { reason, obstacle, attempts: meta.failures }, entry, false);
            }
            _ if meta.failures >= self.queue.spec.options.max_attempts => {
                self.give_up(entry, DeathReason::MaxAttempts);
            }
            Position::InLine => self.schedule().join(entry, None),
            Position::Delayed(due) => self.schedule().join(entry, Some(due)),
            Position::Retrying(due) => self.schedule().join_retrying(entry, due),
        }
    }
}
