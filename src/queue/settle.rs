//! How a delivery ends.

use std::hash::BuildHasher;
use std::mem;
use std::time::Duration;

use super::schedule::{Placement, Slot, Status};
use super::{Change, Entry, Phase, Queue, QueueGuard, SLICE, Unacked};
use crate::message::{CopyFailure, DeathReason, Message};
use crate::timer::Time;

/// Every end of a delivery but an ack.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Requeue,
    Retry,
    RetryAfter(Duration),
    /// A retry that spends no attempt. With no wait, the message is as if it had never been delivered.
    Postpone(Duration),
    Reject,
    Discard,
    /// Dropped unsettled.
    Abandon,
}

impl<T: Send + 'static> Queue<T> {
    /// Whether an ack has more to do than be counted: a key or an identity to release, or a record to remove.
    #[inline]
    pub fn tracks_acks(&self) -> bool {
        self.locks_for_acks() || self.spec.options.durable
    }

    #[inline]
    fn locks_for_acks(&self) -> bool {
        let options = &self.spec.options;
        options.ordered_by || options.latest_per_key || options.deduplicate.is_some()
    }

    /// Acknowledges `count` deliveries. `entries` may leave out the plain ones.
    pub fn ack<'a>(&self, count: usize, entries: impl Iterator<Item = &'a Entry>) {
        if !self.locks_for_acks() {
            entries.for_each(|entry| self.record(entry, || Change::Removed));
            return self.acks.add(count);
        }
        self.in_slices(entries, |guard, entry| {
            guard.state.handed_out -= 1;
            guard.state.books.acked += 1;
            guard.finish(entry);
        });
    }

    /// `messages` runs under the lock, so it must be one of this crate's own iterators.
    pub fn settle(&self, messages: impl Iterator<Item = Unacked<T>>, outcome: Outcome) {
        self.in_slices(messages, |guard, unacked| guard.settle(unacked, outcome));
    }

    fn in_slices<I: Iterator>(&self, mut items: I, each: impl Fn(&mut QueueGuard<'_, T>, I::Item)) {
        while self.update(|guard| (0..SLICE).all(|_| items.next().map(|item| each(guard, item)).is_some())) {
            self.state.give_way();
        }
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// For a delivered message that is done with.
    #[inline]
    pub(super) fn finish(&mut self, entry: &Entry) {
        self.release_key(entry);
        self.release_identity(entry, true);
        self.queue.record(entry, || Change::Removed);
    }

    #[inline]
    fn release_key(&mut self, entry: &Entry) {
        self.state.schedule.iter_mut().for_each(|schedule| schedule.release_key(entry.key));
    }

    fn settle(&mut self, mut unacked: Unacked<T>, outcome: Outcome) {
        self.state.handed_out -= 1;
        if outcome == Outcome::Discard || self.state.phase == Phase::Deleted {
            self.release_key(&unacked.entry);
            if outcome == Outcome::Discard {
                self.state.books.discarded += 1;
            } else {
                self.state.books.purged += 1;
                unacked.message.tell_upstream(|_| CopyFailure::QueueDeleted);
            }
            return self.dispose(unacked.into());
        }
        let (wait, delayed) = match outcome {
            Outcome::Postpone(wait) => (wait, Status::Postponed),
            _ => match self.count_failure(&mut unacked, outcome) {
                Ok(wait) => (wait, Status::Retrying),
                Err(reason) => {
                    self.release_key(&unacked.entry);
                    return self.give_up(unacked.into(), reason);
                }
            },
        };
        let (status, due) = self.record_return(&unacked, wait, delayed);
        self.insert(&unacked.entry, unacked.message, status, due);
    }

    /// Returns how long the message waits for its next attempt, or why the message gets none.
    fn count_failure(&mut self, unacked: &mut Unacked<T>, outcome: Outcome) -> Result<Duration, DeathReason> {
        let history = unacked.message.envelope.history_mut();
        history.failures = history.failures.saturating_add(1);
        let (failures, was_abandoned) = (history.failures, history.was_abandoned);
        if outcome == Outcome::Abandon {
            history.was_abandoned = true;
            self.defer(move |queue, _| queue.warn_of_abandoned(failures));
        }
        if outcome == Outcome::Reject {
            return Err(DeathReason::Rejected);
        } else if failures >= self.options().max_attempts {
            return Err(DeathReason::MaxAttempts);
        }
        let wait = match outcome {
            Outcome::Requeue => Duration::ZERO,
            Outcome::Abandon if !was_abandoned => Duration::ZERO,
            Outcome::RetryAfter(wait) => wait,
            _ => {
                let luck = foldhash::quality::RandomState::default().hash_one(unacked.entry.seq);
                self.options().backoff.wait(failures, luck)
            }
        };
        self.state.books.retried += 1;
        self.state.last_error = unacked.message.last_error().map(Into::into);
        Ok(wait)
    }

    /// Tells the store that a message has come back, and returns the message's status and due time. The
    /// status is `delayed` until `wait` has passed.
    fn record_return(&mut self, unacked: &Unacked<T>, wait: Duration, delayed: Status) -> (Status, Time) {
        let entry = unacked.entry;
        let due = (!wait.is_zero()).then(|| self.now().after(wait));
        if entry.expires != Time::NEVER {
            // With the clock read, unlocking expires a message that has come back late.
            self.now();
        }
        let status = due.map_or(Status::Returned, |_| delayed);
        self.queue.record(&entry, || Change::CameBack {
            history: unacked.message.envelope.history(),
            due,
            is_postponed: status == Status::Postponed,
        });
        (status, due.unwrap_or_default())
    }

    pub(super) fn placement(&self, message: &Message<T>, status: Status, due: Time) -> Placement {
        Placement { level: message.priority().min(self.queue.max_level), status, due }
    }

    pub(super) fn insert(&mut self, entry: &Entry, message: Message<T>, status: Status, due: Time) {
        let (placement, schedule) = (self.placement(&message, status, due), self.schedule());
        let slot = schedule.insert(entry, placement);
        let is_request = message.envelope.request::<T>().is_some();
        self.keep_body(slot, entry, &mut Some(message), status);
        if is_request {
            self.track_request(slot);
        }
    }

    /// Gives a slot its message, or drops the message if it is to wait on disk.
    ///
    /// The message comes by reference, because each call by value puts a large body on the stack once more.
    pub(super) fn keep_body(
        &mut self,
        slot: Slot,
        entry: &Entry,
        message: &mut Option<Message<T>>,
        status: Status,
    ) {
        if self.schedule().keeps_body(entry.record, status) {
            mem::swap(self.schedule().message_place(slot), message);
        } else {
            self.drop_body(message);
        }
    }

    #[inline(never)]
    fn drop_body(&mut self, message: &mut Option<Message<T>>) {
        self.drop_later(message.take());
    }
}
