//! What is done to a queue as a whole: counting, emptying, subscribing and ending.

use std::any::Any;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::entry::{Entry, Meta};
use super::journal::Change;
use super::schedule::Schedule;
use super::update::{Aftermath, Locked};
use super::{Goal, Lane, Phase, Queue};
use crate::error::{Error, Resource, Result};
use crate::message::{Fate, Message, Parking};
use crate::options::DeleteIf;
use crate::stats::QueueStats;
use crate::sync::{Ticket, drop_each};
use crate::timer::Time;

/// Work that runs user code, for a caller that still holds a lock of its own.
pub(crate) type Cleanup = Box<dyn FnOnce()>;

/// A queue of any type.
pub(crate) trait AnyQueue: Any + Send + Sync {
    fn stats(&self) -> QueueStats;

    /// Takes note of what has changed outside the queue's locks, and wakes whom that concerns.
    fn refresh(&self);

    /// How long until a delay or a backoff next ends.
    fn next_due(&self) -> Option<Duration>;

    #[cfg(feature = "dashboard")]
    fn purge(&self) -> Result<usize>;

    #[cfg(feature = "dashboard")]
    fn replay_parked(&self) -> usize;

    /// Runs no user code, so that it may be called under the topology's lock.
    fn advance_to(self: Arc<Self>, phase: Phase) -> Cleanup;

    /// Returns how many messages went with it. Like `advance_to`, it runs no user code.
    fn delete(self: Arc<Self>, condition: Option<DeleteIf>) -> (Result<usize>, Cleanup);

    /// Ready once the queue is at `goal`, with a count that rises whenever work comes.
    fn poll_idle(&self, goal: Goal, ticket: &mut Option<Ticket>, waker: Option<&Waker>) -> Poll<u64>;

    fn stop_waiting_for_idle(&self, ticket: Ticket);
}

/// All that a queue held, in order.
pub(super) struct Contents<T> {
    parked: Vec<(Entry<T>, Parking)>,
    scheduled: Vec<Entry<T>>,
    lanes: [Lane<T>; 2],
}

impl<T> Contents<T> {
    fn len(&self) -> usize {
        self.parked.len() + self.scheduled.len() + self.lanes.iter().map(Lane::len).sum::<usize>()
    }

    pub fn into_messages(self) -> impl Iterator<Item = Message<T>> {
        let lanes = self.lanes.into_iter().flat_map(|mut lane| std::iter::from_fn(move || lane.pop()));
        let scheduled = self.scheduled.into_iter().map(|entry| entry.message);
        self.parked.into_iter().map(with_parking).chain(scheduled).chain(lanes)
    }

    fn discard(self) {
        drop_each(self.into_messages());
    }

    fn orphan(self) {
        drop_each(self.into_messages().map(|mut message| {
            message.tell_claimant(|_| Fate::Orphaned);
            message
        }));
    }
}

fn with_parking<T>((mut entry, parking): (Entry<T>, Parking)) -> Message<T> {
    entry.message.envelope.history_mut().parking = Some(parking);
    entry.message
}

impl<T: Send + 'static> Queue<T> {
    pub fn add_consumer(&self) -> Result<()> {
        self.update(|locked| {
            locked.check_exists()?;
            if self.spec.options.exclusive && locked.outbox.books.consumers > 0 {
                return Err(Error::Exclusive(Resource::queue(&self.spec.name)));
            }
            locked.outbox.books.consumers += 1;
            Ok(())
        })
    }

    /// Returns whether that was the last.
    pub fn remove_consumer(&self) -> bool {
        self.update(|locked| {
            locked.outbox.books.consumers -= 1;
            locked.outbox.books.consumers == 0
        })
    }

    /// How many messages the overflow policy has kept from consumers.
    pub fn missed(&self) -> u64 {
        self.update(|locked| locked.outbox.evicted + locked.inbox.refused)
    }

    pub fn purge(&self) -> Result<usize> {
        let contents = self.update(|locked| {
            locked.check_exists()?;
            if locked.is_sealed() { Err(Error::Closed) } else { Ok(locked.purge()) }
        })?;
        let count = contents.len();
        contents.discard();
        Ok(count)
    }

    pub fn take_all(&self) -> Vec<Message<T>> {
        let contents = self.update(|locked| {
            let contents = locked.take_contents();
            locked.outbox.books.taken += contents.len() as u64;
            contents
        });
        contents.into_messages().map(Message::disclaimed).collect()
    }

    pub fn take_parked(&self) -> Vec<Message<T>> {
        let parked = self.update(|locked| {
            let parked = locked.take_parked();
            locked.outbox.books.taken += parked.len() as u64;
            parked.iter().for_each(|(entry, _)| self.note(&entry.meta, || Change::Gone));
            parked
        });
        parked.into_iter().map(with_parking).collect()
    }

    /// Parked messages join the back as if new: with no attempts spent, and a fresh time to live.
    pub fn replay_parked(&self) -> usize {
        self.update(|locked| {
            let parked = locked.take_parked();
            let count = parked.len();
            for (mut entry, _) in parked {
                let (ttl, _) = entry.message.envelope.timing();
                let expires = locked.now().after(ttl.min(self.ttl));
                entry.meta = Meta { expires, failures: 0, abandoned: false, ..entry.meta };
                self.note(&entry.meta, || Change::Stands(entry.standing()));
                locked.rejoin(entry);
            }
            count
        })
    }

    pub(super) fn deferring<R>(
        self: Arc<Self>,
        operation: impl FnOnce(&mut Locked<'_, T>) -> R,
    ) -> (R, Cleanup) {
        let mut after = Aftermath::default();
        let result = self.update_only(&mut after, operation);
        let cleanup = move || {
            self.finish(&mut after);
            self.post(after.letters);
        };
        (result, Box::new(cleanup))
    }
}

impl<T: Send + 'static> AnyQueue for Queue<T> {
    fn stats(&self) -> QueueStats {
        let (stats, phase) = self.update(|locked| (locked.stats(), locked.inbox.phase));
        let journal = self.journal().filter(|_| phase != Phase::Deleted);
        let unreadable = journal.and_then(|journal| journal.storage.dormant(&self.spec.name));
        QueueStats { unreadable: unreadable.unwrap_or(0), ..stats }
    }

    fn refresh(&self) {
        self.catch_up();
    }

    fn next_due(&self) -> Option<Duration> {
        self.update(|locked| {
            let due = locked.outbox.schedule.as_ref()?.next_waking();
            (due != Time::NEVER).then(|| due.since(locked.now()))
        })
    }

    #[cfg(feature = "dashboard")]
    fn purge(&self) -> Result<usize> {
        Queue::purge(self)
    }

    #[cfg(feature = "dashboard")]
    fn replay_parked(&self) -> usize {
        Queue::replay_parked(self)
    }

    fn advance_to(self: Arc<Self>, phase: Phase) -> Cleanup {
        let ((), cleanup) = self.deferring(|locked| {
            if phase > locked.inbox.phase {
                locked.inbox.phase = phase;
            }
        });
        cleanup
    }

    fn delete(self: Arc<Self>, condition: Option<DeleteIf>) -> (Result<usize>, Cleanup) {
        let (contents, cleanup) = self.deferring(|locked| {
            let (name, stats) = (&locked.queue.spec.name, locked.stats());
            if stats.consumers > 0 && matches!(condition, Some(DeleteIf::Unused | DeleteIf::UnusedAndEmpty)) {
                return Err(Error::InUse(Resource::queue(name)));
            }
            let held = stats.held() - stats.unsettled;
            if held > 0 && matches!(condition, Some(DeleteIf::Empty | DeleteIf::UnusedAndEmpty)) {
                return Err(Error::NotEmpty { queue: name.to_string(), held });
            }
            locked.inbox.phase = Phase::Deleted;
            Ok(locked.purge())
        });
        let count = contents.as_ref().map(Contents::len).map_err(Error::clone);
        let cleanup = move || {
            cleanup();
            contents.into_iter().for_each(Contents::orphan);
        };
        (count, Box::new(cleanup))
    }

    fn poll_idle(&self, goal: Goal, ticket: &mut Option<Ticket>, waker: Option<&Waker>) -> Poll<u64> {
        let mut waker = waker.cloned();
        self.update(|locked| {
            if locked.is_at(goal) {
                // What comes to a queue that is winding down is no work for this run.
                let inbox = &locked.inbox;
                let is_work = goal == Goal::Idle || !inbox.winding_down;
                let traffic = inbox.pushed as u64 + inbox.pushed_scheduled + locked.outbox.next_seq;
                return Poll::Ready(if is_work { traffic } else { 0 });
            }
            if let Some(waker) = waker.take() {
                // The update looks at the count again before it ends, so an ack just now is seen.
                self.tally.set_watched(true);
                locked.outbox.acks_watched = true;
                locked.outbox.idlers.join(ticket, waker, goal, &mut locked.after.wakeups);
            }
            Poll::Pending
        })
    }

    fn stop_waiting_for_idle(&self, ticket: Ticket) {
        self.update(|locked| locked.outbox.idlers.leave(ticket, &mut locked.after.wakeups));
    }
}

impl<T: Send + 'static> Locked<'_, T> {
    pub fn stats(&self) -> QueueStats {
        let (inbox, outbox) = (&*self.inbox, &*self.outbox);
        let acked = self.queue.tally.count();
        let served = self.queue.progress.served.load(Acquire);
        let (delayed, parked) = (self.scheduled(Schedule::delayed_len), self.scheduled(Schedule::parked_len));
        let scheduled = self.scheduled(Schedule::scheduled_len);
        QueueStats {
            ready: self.stored() - delayed - parked + (outbox.handed_over - served) as usize,
            delayed,
            scheduled,
            retrying: delayed - scheduled,
            parked: parked + outbox.moving_parked.0,
            unsettled: (outbox.lent - acked) as usize + outbox.moving,
            accepted: inbox.pushed as u64 + inbox.pushed_scheduled - inbox.reserved.0 as u64 + inbox.refused,
            acked: acked + served + outbox.books.acked,
            dropped: outbox.books.dropped + inbox.refused,
            blocked_publishers: outbox.publishers.iter().map(|line| line.len()).sum(),
            weight: usize::try_from(self.scheduled(Schedule::weight) + outbox.moving_parked.1)
                .unwrap_or(usize::MAX),
            ..outbox.books
        }
    }

    pub fn unsettled(&self) -> usize {
        (self.outbox.lent - self.queue.tally.count()) as usize + self.outbox.moving
    }

    /// How many messages the private listener has taken and not yet received.
    pub fn taken_ahead(&self) -> usize {
        (self.outbox.handed_over - self.queue.progress.served.load(Acquire)) as usize
    }

    /// Whether no work is left, or none can be done. Messages on their way to the disk are work, and
    /// so are dead letters that wait only for room.
    pub fn is_idle(&self) -> bool {
        self.inbox.phase >= Phase::Stopped
            || self.inbox.reserved.0 == 0 && !self.has_stuck() && self.stats().is_idle()
    }

    /// Whether it has dead letters that wait for room elsewhere.
    pub fn has_stuck(&self) -> bool {
        self.outbox.moving_parked.0 > 0 || self.scheduled(|schedule| schedule.retry_parked_at != Time::NEVER)
    }

    fn check_exists(&self) -> Result<()> {
        match self.inbox.phase {
            Phase::Deleted => Err(Error::Deleted(Resource::queue(&self.queue.spec.name))),
            _ => Ok(()),
        }
    }

    fn take_parked(&mut self) -> Vec<(Entry<T>, Parking)> {
        self.take_scheduled(|schedule| schedule.take_parked(|_, _| true))
    }

    fn take_scheduled<E>(&mut self, take: impl FnOnce(&mut Schedule<T>) -> Vec<E>) -> Vec<E> {
        let is_sealed = self.is_sealed();
        self.outbox.schedule.as_deref_mut().filter(|_| !is_sealed).map(take).unwrap_or_default()
    }

    fn take_contents(&mut self) -> Contents<T> {
        let (parked, scheduled) = (self.take_parked(), self.take_scheduled(Schedule::take_waiting));
        for entry in parked.iter().map(|(entry, _)| entry).chain(&scheduled) {
            self.queue.note(&entry.meta, || Change::Gone);
        }
        Contents {
            parked,
            scheduled,
            lanes: [mem::take(&mut self.outbox.lane), mem::take(&mut self.inbox.lane)],
        }
    }

    pub fn purge(&mut self) -> Contents<T> {
        let contents = self.take_contents();
        self.outbox.books.purged += contents.len() as u64;
        contents
    }
}
