//! Room: whether a message fits, who gets the room that comes free, and what is evicted.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::schedule::Schedule;
use super::state::State;
use super::{Identity, Phase, Queue, QueueGuard, Removed, SLICE, Stamp};
use crate::message::{DeathReason, Envelope};
use crate::options::Overflow;
use crate::sync::Ticket;

/// The room that one message takes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Need {
    pub weight: usize,
    pub is_scheduled: bool,
    /// The hash of the message's id. The message needs no room once another with that id has come in.
    pub identity: Option<Identity>,
}

impl Need {
    /// Scheduled messages have a bound of their own, so their publishers wait in a line of their own.
    #[inline]
    pub(super) fn line(self) -> usize {
        self.is_scheduled.into()
    }
}

impl Stamp {
    #[inline]
    pub fn need(&self) -> Need {
        Need { weight: self.entry.weight, is_scheduled: self.due.is_some(), identity: self.entry.identity }
    }
}

/// The room that several messages take.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// By [`Need::line`].
    counts: [usize; 2],
    weight: u128,
}

impl Load {
    pub fn add(&mut self, need: Need) {
        self.counts[need.line()] += 1;
        self.weight += need.weight as u128;
    }

    pub fn remove(&mut self, need: Need) {
        self.counts[need.line()] -= 1;
        self.weight -= need.weight as u128;
    }

    pub fn add_plain(&mut self, count: usize) {
        self.counts[0] += count;
    }

    pub fn remove_plain(&mut self, count: usize) {
        self.counts[0] -= count;
    }
}

/// What a queue does with a message that is offered to it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Take,
    Drop,
    /// The queue has the message's id already.
    Duplicate,
    Wait,
}

impl<T> Queue<T> {
    #[inline]
    pub(super) fn bears(&self, weight: u128) -> bool {
        self.spec.options.max_weight.is_none_or(|max| weight <= max as u128)
    }

    /// The postponed messages beyond the bound on scheduled messages. They count against the capacity.
    #[inline]
    pub(super) fn excess_postponed(&self, state: &State<T>) -> usize {
        let counts = state.counts();
        counts.all_scheduled().saturating_sub(self.max_scheduled).min(counts.postponed)
    }

    /// The messages that count against the capacity.
    #[inline]
    pub(super) fn depth(&self, state: &State<T>) -> usize {
        state.len() + state.in_outbox - state.counts().all_scheduled() + self.excess_postponed(state)
    }

    /// What is left of the capacity, after the room that is set aside.
    #[inline]
    pub(super) fn room(&self, state: &State<T>) -> usize {
        self.spec.options.capacity.saturating_sub(self.depth(state) + state.reserved.counts[0])
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    #[inline]
    fn has_room_for(&self, need: Need) -> bool {
        let (queue, state) = (self.queue, &*self.state);
        let has_place = match need.is_scheduled {
            true => state.counts().all_scheduled() + state.reserved.counts[1] < queue.max_scheduled,
            false => queue.room(state) > 0,
        };
        let weight =
            || state.scheduled(|schedule| schedule.weight) + state.reserved.weight + need.weight as u128;
        has_place && (self.options().max_weight.is_none() || queue.bears(weight())) || state.is_winding_down
    }

    /// A light message that would fit must still not overtake a heavy one whose publisher waits.
    #[inline]
    pub fn verdict(&self, need: Need) -> Verdict {
        match self.options().overflow {
            Overflow::DropOldest => Verdict::Take,
            _ if self.state.publishers[need.line()].sleeping() == 0 && self.has_room_for(need) => {
                Verdict::Take
            }
            Overflow::DropNewest => Verdict::Drop,
            Overflow::Block => Verdict::Wait,
        }
    }

    /// Whether a publisher that has not waited may push now.
    #[inline]
    pub fn takes_now(&self, need: Need) -> bool {
        self.state.phase == Phase::Open && self.verdict(need) == Verdict::Take
    }

    /// How many messages with no delay would be taken now, as far as can be told without their weights.
    pub fn likely_room(&self) -> usize {
        match self.verdict(Need::default()) {
            // With a time to live, whether a message expires or is evicted depends on the messages after it.
            Verdict::Take if self.options().overflow == Overflow::DropOldest && self.queue.ttl.is_none() => {
                usize::MAX
            }
            Verdict::Take if self.options().max_weight.is_none() => self.queue.room(&self.state),
            _ => 0,
        }
    }

    pub fn would_block(&self, need: Need) -> bool {
        self.state.phase == Phase::Open && self.verdict(need) == Verdict::Wait
    }

    /// Whether a dead letter must come in although it does not fit. That is so if the letter has been
    /// here before, and this queue holds nothing but parked messages, some of them waiting for room
    /// elsewhere. A cycle of full queues would otherwise wait on itself for ever.
    pub fn must_take_back(&self, envelope: &Envelope) -> bool {
        self.has_blocked_dead_letters()
            && self.queue.depth(&self.state) == self.state.counts().parked
            && envelope.history().has_left(&self.queue.spec.name)
    }

    /// Joins the line for room or, if `ticket` is still in that line, renews its waker.
    pub fn wait_for_room(&mut self, ticket: &mut Option<Ticket>, need: Need, waker: Waker) {
        let earlier = *ticket;
        self.deferred.discard(self.state.publishers[need.line()].sleep(ticket, waker, need.weight));
        self.note_waiting_id(need, earlier, *ticket);
    }

    /// Has every publisher that waits for room look again, without losing its place.
    pub(super) fn alert_publishers(&mut self) {
        [0, 1].into_iter().for_each(|line| self.alert_all(move |state| &mut state.publishers[line]));
    }

    /// Whether room has been set aside for the holder of `ticket`.
    pub fn has_granted_room(&self, ticket: Ticket, need: Need) -> bool {
        self.state.publishers[need.line()].is_woken(ticket)
    }

    /// Room that was set aside and is not used before unlocking goes to the next in line.
    pub fn stop_waiting_for_room(&mut self, ticket: Ticket, need: Need) {
        if self.has_granted_room(ticket, need) {
            self.state.reserved.remove(need);
        }
        self.deferred.discard(self.state.publishers[need.line()].leave(ticket));
        self.note_waiting_id(need, Some(ticket), None);
    }

    /// Wakes waiting publishers, first come first served, and sets room aside for each. Returns
    /// whether one slice was enough.
    #[inline]
    pub(super) fn share_room(&mut self) -> bool {
        let is_awaited = |state: &State<T>| state.publishers.iter().any(|line| line.sleeping() > 0);
        let is_done = !is_awaited(&self.state) || self.grant_room(false) & self.grant_room(true);
        let takes_plain = self.queue.is_plain && self.state.publishers[0].sleeping() == 0;
        if self.queue.takes_plain.load(Relaxed) != takes_plain {
            self.queue.takes_plain.store(takes_plain, Relaxed);
        }
        is_done
    }

    fn grant_room(&mut self, is_scheduled: bool) -> bool {
        let line = usize::from(is_scheduled);
        for _ in 0..SLICE {
            let Some(weight) = self.state.publishers[line].first_need() else { return true };
            let need = Need { weight, is_scheduled, identity: None };
            if self.state.phase == Phase::Open && !self.has_room_for(need) {
                return true;
            }
            self.state.publishers[line].wake_first(&mut self.deferred);
            self.state.reserved.add(need);
        }
        false
    }

    /// Lets scheduled messages that are due become ready while there is room. A closed queue has room
    /// for all, since parked messages could otherwise keep its consumers waiting for ever. Returns
    /// whether one slice was enough.
    #[inline]
    pub(super) fn admit_due(&mut self) -> bool {
        for _ in 0..SLICE {
            match self.state.scheduled(Schedule::first_due) {
                Some(slot) if self.has_room_for_due() => self.make_ready(slot),
                _ => return true,
            }
        }
        false
    }

    pub(super) fn has_room_for_due(&self) -> bool {
        match self.state.phase {
            _ if self.state.emptying > 0 => false,
            Phase::Open => self.queue.room(&self.state) > 0,
            phase => phase == Phase::Closed,
        }
    }

    /// Applies `DropOldest`. Returns whether one slice was enough.
    ///
    /// A queue that is ending lets messages in beyond its bounds, which must cost it no others.
    #[inline]
    pub(super) fn evict_excess(&mut self) -> bool {
        self.options().overflow != Overflow::DropOldest
            || self.state.phase != Phase::Open
            || self.state.is_winding_down
            || self.state.is_filling
            || (0..SLICE).any(|_| self.awaits_moves() || !self.evict_one())
    }

    /// Returns whether a message had to go. Out of line, so that only an eviction has a body on the stack.
    #[inline(never)]
    fn evict_one(&mut self) -> bool {
        let (queue, counts) = (self.queue, self.state.counts());
        // A postponement may exceed the bound on scheduled messages, and a publish may not.
        let allowed = if mem::take(&mut self.has_new_scheduled) { 0 } else { counts.postponed };
        let victim = if counts.all_scheduled() - allowed > queue.max_scheduled {
            self.take_victim(false, true)
        } else if queue.depth(&self.state) > queue.spec.options.capacity {
            self.take_victim(true, false).or_else(|| self.take_victim(false, true))
        } else if !queue.bears(self.state.scheduled(|schedule| schedule.weight)) {
            self.take_victim(true, true)
        } else {
            None
        };
        let Some(victim) = victim else { return false };
        self.state.missed += 1;
        self.give_up(victim, DeathReason::Evicted);
        true
    }

    /// The oldest parked message, or else the oldest message of the lowest priority.
    fn take_victim(&mut self, unscheduled: bool, scheduled: bool) -> Option<Removed<T>> {
        let State { schedule, buffers, .. } = &mut *self.state;
        let buffered = buffers.oldest().first_seq().filter(|_| unscheduled);
        if let Some(schedule) = schedule {
            let candidates = [
                schedule.first_evictable().filter(|_| unscheduled),
                schedule.first_evictable_scheduled().filter(|_| scheduled),
            ];
            let oldest = candidates.into_iter().flatten().min_by_key(|slot| schedule.rank(*slot));
            let oldest = oldest.filter(|slot| buffered.is_none_or(|seq| schedule.seq(*slot) < seq));
            if let Some(slot) = schedule.oldest_parked().filter(|_| unscheduled).or(oldest) {
                return Some(schedule.remove(slot));
            }
        }
        buffered.and_then(|_| buffers.oldest().pop()).map(Removed::from)
    }
}
