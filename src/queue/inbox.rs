//! The publishers' side of a queue: stamping a message, and putting the message in.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::schedule::{Placement, Status};
use super::state::State;
use super::{AnyQueue, Entry, OrderingKey, Phase, Queue, QueueGuard, Stamp};
use crate::error::{Error, Resource, Result};
use crate::message::{Envelope, Message};
use crate::sync::{Deferred, Guard, catch_panic};
use crate::timer::Time;

impl<T: Send + 'static> Queue<T> {
    /// Runs the user's weigher and key function. `now` is shared by all the queues of one publish.
    #[inline(always)]
    pub fn stamp(&self, body: &T, envelope: &Envelope, now: &mut Option<Time>) -> Result<Stamp, Box<Error>> {
        let (weight, key) = if self.parts.measures.is_empty() { (0, None) } else { self.measure(body)? };
        let entry = Entry { weight, key, identity: self.identity_of(envelope), ..Entry::plain(0) };
        Ok(Stamp::timed(entry, envelope, self.ttl, self.services.clocks.timer(), now))
    }

    #[inline]
    fn measure(&self, body: &T) -> Result<(usize, Option<OrderingKey>), Box<Error>> {
        let Entry { weight, key, .. } =
            catch_panic(|| self.parts.measures.of(body)).map_err(|text| self.panicked(text))?;
        if self.bears(weight as u128) { Ok((weight, key)) } else { Err(self.too_heavy(weight)) }
    }

    /// Whether room is all that admitting a message takes: the queue has no store, no ids and no readers.
    #[inline]
    pub fn needs_only_room(&self) -> bool {
        !self.spec.is_log && self.parts.store.is_none() && self.spec.options.deduplicate.is_none()
    }

    #[cold]
    fn panicked(&self, text: String) -> Box<Error> {
        let (resource, function) = (Resource::queue(&self.spec.name), "weigher or key function");
        Error::Panicked { resource, function, text }.into()
    }

    #[cold]
    fn too_heavy(&self, weight: usize) -> Box<Error> {
        let max_weight = self.spec.options.max_weight.unwrap_or(usize::MAX);
        Error::TooHeavy { queue: self.spec.name.to_string(), weight, max_weight }.into()
    }

    /// Whether the queue's options let a message be plain.
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Whether this is a log, and the message is more than a log can hold.
    #[inline]
    pub fn must_split_for(&self, stamp: &Stamp, envelope: &Envelope) -> bool {
        self.spec.is_log
            && (*stamp != Stamp::PLAIN || envelope.has_upstream() || envelope.request::<T>().is_some())
    }

    pub fn erased(&self) -> Arc<dyn AnyQueue> {
        self.this.upgrade().expect("the caller holds the queue")
    }

    /// Whether [`Self::lock_inbox`] is worth a try.
    #[inline]
    pub fn takes_plain(&self) -> bool {
        self.takes_plain.load(Relaxed)
    }

    /// For a plain message, which is one with no TTL or delay.
    #[inline]
    pub fn lock_inbox(&self) -> InboxGuard<'_, T> {
        let mut state = self.state.lock();
        state.stop_fanout();
        InboxGuard { queue: self, state }
    }

    /// How many plain messages the queue would take now, with nothing to do but store them and wake
    /// consumers. Any other lock of the queue sets the allowance back to 0.
    #[cold]
    fn allow_plain(&self, state: &mut State<T>) {
        if self.is_plain && state.phase == Phase::Open && state.publishers[0].sleeping() == 0 {
            self.count_outbox(state);
            state.plain_room = match state.log {
                Some(_) => self.log_room(state),
                None => self.room(state).min(state.buffers.make_back_room()),
            };
        }
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// Takes the message, room or no room. A body that is to wait on disk stays with the caller.
    #[inline]
    pub fn push(&mut self, body: &mut Option<T>, envelope: &Envelope, stamp: &Stamp) {
        let (seq, is_request) = (self.state.take_seq(), envelope.request::<T>().is_some());
        if self.queue.is_plain && *stamp == Stamp::PLAIN && !is_request {
            self.state.buffers.make_back_room();
            return self.state.buffers.back.push(|| body.take(), envelope, seq);
        }
        let placement = Placement {
            level: envelope.priority().min(self.queue.max_level),
            status: if stamp.due.is_some() { Status::Scheduled } else { Status::Ready },
            due: stamp.due.unwrap_or_default(),
        };
        self.has_new_scheduled |= stamp.due.is_some();
        let schedule = self.schedule();
        let slot = schedule.insert(&Entry { seq, ..stamp.entry }, placement);
        if schedule.keeps_body(stamp.entry.record, placement.status) {
            let place = schedule.message_place(slot);
            *place = body.take().map(|body| Message { body, envelope: envelope.clone() });
            // A copy that is on disk is as safe as one that is settled.
            place.iter_mut().filter(|_| stamp.entry.record.is_some()).for_each(Message::ack_upstream);
        }
        if let Some(date) = stamp.due.and_then(|_| envelope.due_date()) {
            self.schedule().set_date(slot, date);
            self.watch_dates();
        }
        if let Some(identity) = stamp.entry.identity {
            self.hold_identity(identity, slot, envelope);
        }
        if is_request {
            self.track_request(slot);
        }
    }

    pub fn receivers(&self) -> usize {
        self.state.receivers as usize
    }

    pub fn queue(&self) -> &Queue<T> {
        self.queue
    }

    /// Counts a message that got [`Verdict::Drop`](super::Verdict::Drop).
    pub fn count_drop(&mut self) {
        self.state.missed += 1;
        self.state.books.accepted += 1;
        self.count_dropped();
    }

    /// Sets room aside for a message that must reach the disk before it comes in.
    pub fn reserve(&mut self, stamp: &Stamp, envelope: &Envelope) {
        self.hold_id(envelope, true, None);
        self.state.reserved.add(stamp.need());
        self.state.committing += 1;
    }

    /// Undoes [`Self::reserve`]. A push may follow, although the queue may have ended since.
    pub fn unreserve(&mut self, stamp: &Stamp) {
        if self.options().deduplicate.is_some() {
            self.release_identity(&stamp.entry, true);
        }
        self.state.reserved.remove(stamp.need());
        self.state.committing -= 1;
        match self.state.phase {
            Phase::Deleted if self.state.log.is_some() => self.fill_split_queues(),
            Phase::Deleted => self.defer(|queue, _| queue.drop_all()),
            _ => {}
        }
    }
}

/// A queue that is locked only to push plain messages, within the allowance that its rules have given.
pub(crate) struct InboxGuard<'a, T> {
    queue: &'a Queue<T>,
    pub(super) state: Guard<'a, State<T>>,
}

impl<T: Send + 'static> InboxGuard<'_, T> {
    /// How many of `wanted` messages may be pushed.
    #[inline]
    pub fn room(&mut self, wanted: usize) -> usize {
        if self.state.plain_room < wanted {
            self.queue.allow_plain(&mut self.state);
        }
        self.state.plain_room.min(wanted)
    }

    #[inline(always)]
    pub fn push(&mut self, take_body: impl FnOnce() -> Option<T>, envelope: &Envelope) {
        let seq = self.use_room(1);
        self.state.buffers.back.push(take_body, envelope, seq);
    }

    #[inline]
    pub fn push_all(&mut self, bodies: impl ExactSizeIterator<Item = T>, envelope: &Envelope) {
        let seq = self.use_room(bodies.len());
        self.state.buffers.back.extend(bodies, envelope, seq);
    }

    /// Returns the first sequence number.
    #[inline]
    fn use_room(&mut self, count: usize) -> u64 {
        if self.state.buffers.back.is_empty() {
            self.queue.hints.maybe_ready.store(true, Relaxed);
        }
        self.state.plain_room -= count;
        self.state.next_seq += count as u64;
        self.state.next_seq - count as u64
    }

    /// For how many queues this queue stands in a receipt.
    #[inline]
    pub fn receivers(&self) -> usize {
        self.state.receivers as usize
    }

    #[inline]
    pub fn has_sleepers(&self) -> bool {
        self.state.consumers.are_sleeping()
    }

    /// Follows the pushes if [`Self::has_sleepers`].
    #[inline(never)]
    pub fn unlock_and_wake(self) -> Deferred {
        QueueGuard::of(self.queue, self.state, None).unlock()
    }
}
