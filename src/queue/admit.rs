//! The publishers' side: whether a message fits, putting it in, and waiting for room.

use std::iter;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::entry::{Arrival, Entry, Meta, Stamp};
use super::{Inbox, Phase, Queue};
use crate::error::{Error, FullDetails, Result};
use crate::message::{Envelope, Message};
use crate::options::Overflow;
use crate::sync::{Guard, Ticket, Wakeups};
use crate::timer::{Nanos, Time};

/// A publisher moves this many to the schedule itself, so that no backlog is ever moved all at once.
const MAX_ARRIVALS: usize = 512;

/// A locked inbox. A publish holds one per queue at once, which makes it all or nothing.
pub(crate) struct Door<'a, T> {
    queue: &'a Queue<T>,
    pub(super) inbox: Guard<'a, Inbox<T>>,
}

/// What a queue would do with a message now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Take,
    Drop,
    Wait,
}

/// The room that one message takes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Need {
    weight: usize,
    is_scheduled: bool,
}

impl Need {
    /// Scheduled messages have a bound of their own, so their publishers wait in a line of their own.
    #[inline(always)]
    pub fn line(self) -> usize {
        self.is_scheduled.into()
    }
}

impl Stamp {
    #[inline(always)]
    pub fn need(&self) -> Need {
        Need { weight: self.meta.weight, is_scheduled: self.due.is_some() }
    }
}

impl<T: Send + 'static> Queue<T> {
    #[inline(always)]
    pub fn door(&self) -> Door<'_, T> {
        let mut inbox = self.inbox.lock();
        inbox.unhitch();
        Door { queue: self, inbox }
    }

    /// Runs the user's weigher and key function. `now` is shared by all the queues of one publish.
    /// The error is the weight of a message that could never fit.
    #[inline(always)]
    pub fn stamp(&self, body: &T, envelope: &Envelope, now: &mut Option<Time>) -> Result<Stamp, usize> {
        let meta = self.measures.of(body);
        if !self.bears(meta.weight as u128) {
            return Err(meta.weight);
        }
        let (ttl, delay) = envelope.timing();
        let ttl = ttl.min(self.ttl);
        if (ttl, delay) == (Nanos::FOREVER, Nanos::ZERO) {
            return Ok(Stamp { meta, due: None });
        }
        let now = *now.get_or_insert_with(|| self.services.clocks.timer().now());
        let due = (delay != Nanos::ZERO).then(|| now.after(delay));
        Ok(Stamp { meta: Meta { expires: due.unwrap_or(now).after(ttl), ..meta }, due })
    }

    #[cold]
    pub fn too_heavy_error(&self, weight: usize) -> Error {
        let max_weight = self.spec.options.max_weight.unwrap_or(usize::MAX);
        Error::TooHeavy { queue: self.spec.name.to_string(), weight, max_weight }
    }

    #[inline]
    pub(super) fn bears(&self, weight: u128) -> bool {
        self.spec.options.max_weight.is_none_or(|max| weight <= max as u128)
    }

    /// Changes when room is made. A hint for spinning publishers.
    pub fn room_hint(&self) -> i64 {
        self.progress.ceiling.load(Relaxed)
    }

    /// Ready once room has been set aside for this publisher, or the queue has stopped taking messages.
    ///
    /// Whatever the outcome, the publisher must then call [`Self::stop_waiting_for_room`].
    pub fn poll_room(&self, ticket: &mut Option<Ticket>, need: Need, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        self.update(|locked| {
            if ticket.is_some_and(|ticket| !locked.outbox.publishers[need.line()].holds(ticket)) {
                locked.after.wakeups.discard(waker);
                return Poll::Ready(());
            }
            locked.outbox.publishers[need.line()].join(ticket, waker, need.weight, &mut locked.after.wakeups);
            Poll::Pending
        })
    }

    /// Room that was set aside and not used goes to the next in line.
    pub fn stop_waiting_for_room(&self, ticket: Ticket, need: Need) {
        self.update(|locked| {
            if !locked.outbox.publishers[need.line()].leave(ticket, &mut locked.after.wakeups) {
                let (count, total) = locked.outbox.granted[need.line()];
                locked.outbox.granted[need.line()] = (count - 1, total - need.weight as u128);
            }
        });
    }

    /// Undoes [`Door::reserve`].
    pub fn cancel_reservation(&self, stamp: &Stamp) {
        self.update(|locked| locked.inbox.unreserve(stamp));
    }

    #[cold]
    pub fn full_error(&self, need: Need, waited: Duration, details: FullDetails) -> Error {
        let (stats, last_error) =
            self.update(|locked| (locked.stats(), locked.outbox.last_error.as_deref().map(Into::into)));
        let details = Box::new(FullDetails { is_scheduled: need.is_scheduled, last_error, ..details });
        Error::Full { queue: self.spec.name.to_string(), stats: Box::new(stats), waited, details }
    }
}

impl<T> Inbox<T> {
    #[inline(always)]
    fn take_room(&mut self, stamp: &Stamp) {
        if stamp.due.is_some() {
            self.pushed_scheduled += 1;
            self.scheduled_room -= 1;
        } else {
            self.pushed += 1;
        }
    }

    fn unreserve(&mut self, stamp: &Stamp) {
        let weight = stamp.meta.weight as u128;
        if stamp.due.is_some() {
            self.pushed_scheduled -= 1;
            self.scheduled_room += 1;
            self.reserved_scheduled -= 1;
        } else {
            self.pushed -= 1;
        }
        self.weight -= weight;
        self.reserved = (self.reserved.0 - 1, self.reserved.1 - weight);
    }
}

impl<T: Send + 'static> Door<'_, T> {
    pub fn phase(&self) -> Phase {
        self.inbox.phase
    }

    /// How many of `wanted` messages fit. It reads the consumers' counter only if its copy falls short.
    #[inline]
    fn room(&mut self, wanted: usize) -> usize {
        let inbox = &mut *self.inbox;
        if inbox.limit - inbox.pushed >= wanted as i64 {
            return wanted;
        }
        inbox.limit = self.queue.progress.ceiling.load(Acquire);
        (inbox.limit - inbox.pushed).clamp(0, wanted as i64) as usize
    }

    /// How many of `wanted` messages with no deadline or delay may be pushed with no more ado.
    #[inline]
    pub fn quick_room(&mut self, wanted: usize) -> usize {
        if self.inbox.quick { self.room(wanted) } else { 0 }
    }

    /// [`Self::wake`] must follow.
    #[inline(always)]
    pub fn push(&mut self, body: T, envelope: &Envelope) {
        self.count_in(1);
        self.inbox.lane.push(body, envelope);
    }

    /// [`Self::wake`] must follow.
    #[inline]
    pub fn push_run(&mut self, bodies: impl ExactSizeIterator<Item = T>, envelope: &Envelope) {
        self.count_in(bodies.len());
        self.inbox.lane.extend(bodies, envelope);
    }

    #[inline(always)]
    fn count_in(&mut self, count: usize) {
        self.inbox.pushed += count as i64;
        if self.inbox.lane.is_empty() {
            self.queue.signals.stirred.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub fn has_waiters(&self) -> bool {
        !self.inbox.consumers.is_empty()
    }

    /// Takes out the consumers that `count` new messages should wake.
    #[inline(always)]
    pub fn wake(&mut self, count: usize, wakeups: &mut Wakeups) {
        if self.has_waiters() {
            self.inbox.wake_consumers(count, wakeups);
        }
    }

    #[inline(always)]
    fn fits(&mut self, stamp: &Stamp) -> bool {
        let has_room = if stamp.due.is_some() { self.inbox.scheduled_room > 0 } else { self.room(1) > 0 };
        has_room
            && !self.inbox.publishers_wait[stamp.need().line()]
            && self.queue.bears(self.inbox.weight + stamp.meta.weight as u128)
            || self.inbox.winding_down
    }

    #[inline(always)]
    pub fn verdict(&mut self, stamp: &Stamp) -> Verdict {
        match self.queue.spec.options.overflow {
            Overflow::DropOldest => Verdict::Take,
            _ if self.fits(stamp) => Verdict::Take,
            Overflow::DropNewest => Verdict::Drop,
            Overflow::Block => Verdict::Wait,
        }
    }

    #[inline(always)]
    pub fn takes_now(&mut self, stamp: &Stamp) -> bool {
        self.phase() == Phase::Open && self.verdict(stamp) == Verdict::Take
    }

    /// Whether a dead letter that does not fit must come in all the same, because it has been here
    /// before and the queue is jammed. A cycle of full queues would otherwise wait on itself for ever.
    pub fn must_take_back(&self, envelope: &Envelope) -> bool {
        let name = &self.queue.spec.name;
        self.inbox.jammed && envelope.history().deaths.iter().any(|death| death.queue == *name)
    }

    /// Takes any message, room or no room. Returns whether to call [`Queue::tend`] after unlocking.
    #[must_use]
    #[inline(always)]
    pub fn put(&mut self, body: T, envelope: &Envelope, stamp: Stamp, wakeups: &mut Wakeups) -> bool {
        let must_evict = self.queue.spec.options.overflow == Overflow::DropOldest && !self.fits(&stamp);
        self.inbox.jammed = false;
        self.wake(1, wakeups);
        // A listener may take a lane whole, and would then hand a claim on to its user.
        if self.queue.plain
            && stamp == Stamp::PLAIN
            && self.inbox.arrivals.is_empty()
            && !envelope.is_claimed()
        {
            self.push(body, envelope);
            return must_evict;
        }
        let (queue, inbox) = (self.queue, &mut *self.inbox);
        if inbox.arrivals.is_empty() {
            queue.signals.stirred.store(true, Relaxed);
        }
        let level = usize::from(envelope.priority().min(queue.spec.options.max_level()));
        if level > 0 && level > queue.signals.top_level.load(Relaxed) {
            queue.signals.top_level.store(level, Relaxed);
        }
        inbox.take_room(&stamp);
        inbox.quick = false;
        inbox.weight += stamp.meta.weight as u128;
        // Made once there is room for it, it is written in place. Otherwise the copy would stall.
        inbox.arrivals.extend(iter::once_with(|| {
            let message = Message { body, envelope: envelope.clone() };
            Arrival { entry: Some(Entry { message, seq: 0, meta: stamp.meta }), due: stamp.due }
        }));
        // A copy that is on disk is as safe as one that is settled.
        if queue.spec.options.durable
            && let Some(Arrival { entry: Some(entry), .. }) = inbox.arrivals.last_mut()
        {
            entry.message.disclaim();
        }
        must_evict
            || inbox.arrivals.len() >= MAX_ARRIVALS
            || stamp.meta.expires < inbox.next_look
            || stamp.due.is_some_and(|due| due < inbox.next_waking)
    }

    /// Sets room aside for a message that must reach the disk before it comes in.
    pub fn reserve(&mut self, stamp: &Stamp) {
        let (inbox, weight) = (&mut *self.inbox, stamp.meta.weight as u128);
        inbox.take_room(stamp);
        inbox.reserved_scheduled += usize::from(stamp.due.is_some());
        inbox.weight += weight;
        inbox.reserved = (inbox.reserved.0 + 1, inbox.reserved.1 + weight);
    }

    /// Like [`Self::put`], into the room set aside. The queue may have ended since.
    #[must_use]
    pub fn put_reserved(
        &mut self,
        body: T,
        envelope: &Envelope,
        stamp: Stamp,
        wakeups: &mut Wakeups,
    ) -> bool {
        self.inbox.unreserve(&stamp);
        self.put(body, envelope, stamp, wakeups) || self.inbox.phase != Phase::Open
    }

    /// Counts a message that got [`Verdict::Drop`].
    pub fn count_drop(&mut self) {
        self.inbox.refused += 1;
    }
}
