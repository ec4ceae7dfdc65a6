//! Where the core meets a store on disk. The feature `durable` implements these traits.
//!
//! A durable queue keeps every message in its schedule like any other queue, though perhaps without
//! the body. It tells its [`QueueStore`] of each change before the message can change again, so the
//! store hears of one message's changes in the order in which they happened.
#![cfg_attr(not(feature = "durable"), allow(dead_code))]

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::{Entry, Queue, QueueGuard, RecordId, Removed, Stamp};
use crate::error::{Error, Result};
use crate::message::{DeathReason, Envelope, History, Message, Obstacle};
use crate::routing::Binding;
use crate::sync::{Deferred, ThreadGroup};
use crate::timer::{Caller, Time};

/// One queue's copy of a message, encoded for the store, which has yet to give the copy an id.
pub(crate) struct Record {
    /// The store's number for the queue.
    pub queue_id: u64,
    pub bytes: Vec<u8>,
    /// The record of the message's id, if its entry has an identity. It gets the number after the message's.
    pub id_bytes: Option<Vec<u8>>,
}

/// The ids of records that were handed over together, in their order.
#[derive(Clone, Copy)]
pub(crate) struct RecordIds(pub u64);

impl RecordIds {
    /// Gives `entry` the id of the next record, which has `size` bytes.
    pub fn assign(&mut self, entry: &mut Entry, size: usize) {
        entry.record = Some(RecordId::new(self.0, size));
        self.0 += 1 + u64::from(entry.identity.is_some());
    }
}

/// What has become of a stored message.
pub(crate) enum Change<'a> {
    /// If the process ends before the delivery is settled, the delivery was an attempt.
    Delivered(&'a History),
    /// The message is back in its place, at once or from `due`.
    CameBack {
        history: &'a History,
        due: Option<Time>,
        is_postponed: bool,
    },
    Parked {
        history: &'a History,
        reason: DeathReason,
        obstacle: Obstacle,
    },
    /// The message has a new place at the back. Either its delay has ended, or it has been replayed and
    /// starts again with the entry's new expiry.
    JoinedBack {
        is_replay: bool,
    },
    Removed,
}

/// One queue's part of the store. The methods that may run under the queue's lock say so.
pub(crate) trait QueueStore<T>: Any + Send + Sync {
    /// The store's number for the queue.
    fn queue_id(&self) -> u64;

    /// Runs the user's codec.
    fn encode(&self, body: &T, envelope: &Envelope, stamp: &Stamp) -> Result<Record>;

    /// Written behind. It may run under the lock.
    fn record(&self, id: RecordId, entry: &Entry, change: Change<'_>);

    /// Removes the record of an id that deduplication no longer needs. It runs under the lock.
    fn forget_id(&self, number: u64);

    /// Reads and decodes the first of `ids`, and as many more as it can. An error says why that message
    /// is unreadable.
    fn read(&self, ids: &[RecordId]) -> Vec<Result<Message<T>, String>>;

    /// Reads the envelope of each message, if the envelope is readable. It runs no user code.
    fn read_envelopes(&self, ids: &[RecordId]) -> Vec<Option<Envelope>>;

    /// Lists a message that has left the queue because it could not be read.
    fn list_unreadable(&self, id: RecordId, cause: String);

    /// Whether a message that is in memory may be delivered without [`Self::prepare`]. It runs under the lock.
    fn may_deliver(&self, id: RecordId) -> bool;

    /// Does what the disk must do before the next `max` messages can be delivered. A thread, which
    /// gives no waker, waits here. A task is woken when taking is worth another try.
    fn prepare(&self, queue: &Queue<T>, max: usize, waker: Option<&Waker>) -> Poll<()>;

    /// A dead letter found no route in the topology of this generation, and has been parked.
    fn on_unroutable(&self, id: RecordId, generation: u64);

    fn unreadable_count(&self) -> usize;
}

/// Messages that have room set aside in their queues, and wait for the disk.
pub(crate) trait Reservation: Any + Send {
    /// Puts the messages in their queues. Reservations must be completed in the order of their records.
    /// This runs no user code.
    fn complete(&mut self, ids: RecordIds, deferred: &mut Deferred);
}

/// Why records were not written, and the reservation that waited for them.
pub(crate) type NotCommitted = (Error, Box<dyn Reservation>);

/// A broker's store. Its own lock is a leaf, and the calls that may wait for the disk say so.
pub(crate) trait Storage: Any + Send + Sync {
    /// Writes `records` in one transaction, after all changes so far, and then completes `reservation`.
    /// A thread waits here. Dropping the future calls nothing back.
    fn commit(
        &self,
        records: Vec<Record>,
        reservation: Box<dyn Reservation>,
        caller: Caller,
    ) -> Pin<Box<dyn Future<Output = Result<(), NotCommitted>> + Send>>;

    /// Adds a dead letter's copies and removes its `source`, written behind in one transaction. The
    /// source is a queue's number and a record of that queue. With no copies, the source goes only
    /// once all earlier copies are written. It runs under the targets' locks.
    fn transfer(&self, copies: Vec<Record>, source: Option<(u64, RecordId)>) -> Result<RecordIds>;

    /// Runs a job that reads the disk on a thread of the store, after the jobs before it.
    fn run_in_background(&self, job: Box<dyn FnOnce() + Send>);

    /// Waits until all changes so far are on disk, or have failed to get there.
    fn flush(&self);

    /// Why the latest commit left changes unwritten, if it did.
    fn failure(&self) -> Option<String>;

    /// How many stored messages of a queue are undeclared or unreadable, or `None` if the
    /// store has no such queue.
    fn count_unclaimed(&self, queue: &str) -> Option<usize>;

    /// Written behind.
    fn delete(&self, queue: &str, deferred: &mut Deferred);

    /// A durable queue that has its codec has gained a binding. It runs under the topology's lock.
    fn note_bound(&self, queue: &str, exchange: &Arc<str>, binding: &Binding, deferred: &mut Deferred);

    /// The opposite of [`Self::note_bound`].
    fn note_unbound(&self, queue: &str, exchange: &Arc<str>, binding: &Binding);

    /// Stopping these threads flushes the store and lets go of its folder.
    fn thread_group(&self) -> &Arc<ThreadGroup>;
}

/// A stored queue that is being declared. Both methods run under the topology's lock.
pub(crate) trait Backlog<T> {
    /// Takes the stored queue for the queue that is about to be made.
    fn claim(&mut self) -> Box<dyn QueueStore<T>>;

    /// Fills the new queue.
    fn restore(&mut self, queue: &Arc<Queue<T>>, deferred: &mut Deferred);
}

impl<T: Send + 'static> Queue<T> {
    /// Tells the store of a change, if the store has this message.
    #[inline]
    pub fn record<'a>(&self, entry: &Entry, change: impl FnOnce() -> Change<'a>) {
        if let Some((id, store)) = entry.record.zip(self.parts.store.as_ref()) {
            store.record(id, entry, change());
        }
    }

    /// Names a message for [`Storage::transfer`], if the store has the message.
    pub fn stored_as(&self, entry: &Entry) -> Option<(u64, RecordId)> {
        Some((self.parts.store.as_ref()?.queue_id(), entry.record?))
    }

    /// The message, from the disk if need be. `None` means that the store has listed the message as
    /// unreadable. The caller holds no lock.
    pub(super) fn load(&self, Removed { entry, message }: Removed<T>) -> Option<Message<T>> {
        message.or_else(|| {
            let (store, id) = self.parts.store.as_ref().zip(entry.record)?;
            store.read(&[id]).pop()?.map_err(|cause| store.list_unreadable(id, cause)).ok()
        })
    }

    /// The envelopes of messages that are only on disk. The caller holds no lock.
    pub(super) fn stored_envelopes<'a>(
        &self,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Vec<Option<Envelope>> {
        let ids = Vec::from_iter(entries.into_iter().filter_map(|entry| entry.record));
        self.parts.store.as_ref().map(|store| store.read_envelopes(&ids)).unwrap_or_default()
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// A message that has left the schedule has turned out to be unreadable, and so was never accepted.
    pub(super) fn forget_unreadable(&mut self) {
        self.state.renumbered += 1;
    }
}
