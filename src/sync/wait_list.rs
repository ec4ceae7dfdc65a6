//! The one way to wait: a waker in a first-in, first-out list. Every call takes constant time.
//!
//! Cloning, waking and dropping a waker are user code. So a waker comes in already cloned, and
//! leaves as a return value or through a [`Deferred`].

use std::task::Waker;

use slab::Slab;

use super::Deferred;

/// A waiter's place in one [`WaitList`]. The place is kept, even once woken, until the waiter leaves.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ticket(u32);

/// An empty list keeps memory for this many waiters.
const KEPT: usize = 1024;

struct Waiter<N> {
    waker: Option<Waker>,
    need: N,
    /// `None` while the waiter sleeps, and otherwise the round in which the waiter was woken.
    woken_in: Option<u32>,
    earlier: Option<Ticket>,
    later: Option<Ticket>,
}

/// Waiters in order of arrival, each with a note `N` of what the waiter needs.
pub(crate) struct WaitList<N = ()> {
    waiters: Slab<Waiter<N>>,
    /// The ends of the linked list of sleeping waiters.
    first: Option<Ticket>,
    last: Option<Ticket>,
    sleeping: u32,
    /// How many waiters were woken in this round, and have neither left nor gone back to sleep.
    expected: u32,
    round: u32,
}

impl<N> Default for WaitList<N> {
    fn default() -> Self {
        Self { waiters: Slab::new(), first: None, last: None, sleeping: 0, expected: 0, round: 0 }
    }
}

impl<N: Copy> WaitList<N> {
    #[inline]
    pub fn sleeping(&self) -> usize {
        self.sleeping as usize
    }

    /// How many waiters have been woken, and have yet to come back.
    #[inline]
    pub fn expected(&self) -> usize {
        self.expected as usize
    }

    /// Stops counting on the waiters that have been woken, and returns how many they are.
    pub fn stop_expecting(&mut self) -> usize {
        self.round = self.round.wrapping_add(1);
        std::mem::take(&mut self.expected) as usize
    }

    pub fn is_woken(&self, ticket: Ticket) -> bool {
        self.waiters[ticket.0 as usize].woken_in.is_some()
    }

    /// Whether the waiter has been neither woken nor alerted, and its waker wakes the same task as `waker`.
    pub fn will_wake(&self, ticket: Ticket, waker: &Waker) -> bool {
        self.waiters[ticket.0 as usize].waker.as_ref().is_some_and(|own| own.will_wake(waker))
    }

    #[inline]
    pub fn first_need(&self) -> Option<N> {
        self.first.map(|first| self.waiters[first.0 as usize].need)
    }

    /// Joins at the back. A waiter that is still asleep keeps its place, and its old waker is returned.
    #[must_use]
    pub fn sleep(&mut self, ticket: &mut Option<Ticket>, waker: Waker, need: N) -> Option<Waker> {
        match *ticket {
            Some(ticket) if !self.is_woken(ticket) => {
                return self.waiters[ticket.0 as usize].waker.replace(waker);
            }
            Some(ticket) => _ = self.leave(ticket),
            None => {}
        }
        let waiter = Waiter { waker: Some(waker), need, woken_in: None, earlier: self.last, later: None };
        *ticket = Some(Ticket(self.waiters.insert(waiter) as u32));
        *self.link_after(self.last) = *ticket;
        (self.last, self.sleeping) = (*ticket, self.sleeping + 1);
        None
    }

    /// Gives up a place, and returns the waker that was not used.
    #[must_use]
    pub fn leave(&mut self, ticket: Ticket) -> Option<Waker> {
        if !self.is_woken(ticket) {
            self.unlink(ticket);
        }
        let Waiter { waker, woken_in, .. } = self.waiters.remove(ticket.0 as usize);
        self.expected -= u32::from(woken_in == Some(self.round));
        if self.waiters.is_empty() && self.waiters.capacity() > KEPT {
            self.waiters = Slab::new();
        }
        waker
    }

    /// Wakes the waiter that has slept longest. Returns whether there was any.
    #[inline]
    pub fn wake_first(&mut self, deferred: &mut Deferred) -> bool {
        self.first.map(|first| self.wake(first, deferred)).is_some()
    }

    /// Unlike the other calls, this one visits every sleeping waiter.
    pub fn wake_where(&mut self, chosen: impl Fn(N) -> bool, deferred: &mut Deferred) {
        let mut next = self.first;
        while let Some(ticket) = next {
            let Waiter { need, later, .. } = self.waiters[ticket.0 as usize];
            next = later;
            if chosen(need) {
                self.wake(ticket, deferred);
            }
        }
    }

    fn wake(&mut self, ticket: Ticket, deferred: &mut Deferred) {
        self.unlink(ticket);
        self.waiters[ticket.0 as usize].woken_in = Some(self.round);
        self.expected += 1;
        self.alert(ticket, deferred);
    }

    /// Has a waiter look again without losing its place. The ticket may be out of date.
    pub fn alert(&mut self, ticket: Ticket, deferred: &mut Deferred) {
        let waker = self.waiters.get_mut(ticket.0 as usize).and_then(|waiter| waiter.waker.take());
        waker.into_iter().for_each(|waker| deferred.wake(waker));
    }

    /// Alerts up to `count` waiters, numbered from `start`. Returns whether more are left.
    pub fn alert_some(&mut self, start: usize, count: usize, deferred: &mut Deferred) -> bool {
        let end = if self.sleeping == 0 { 0 } else { self.waiters.capacity() };
        (start..end.min(start + count)).for_each(|index| self.alert(Ticket(index as u32), deferred));
        start + count < end
    }

    fn unlink(&mut self, ticket: Ticket) {
        let Waiter { earlier, later, .. } = self.waiters[ticket.0 as usize];
        *self.link_after(earlier) = later;
        *later.map_or(&mut self.last, |later| &mut self.waiters[later.0 as usize].earlier) = earlier;
        self.sleeping -= 1;
    }

    fn link_after(&mut self, earlier: Option<Ticket>) -> &mut Option<Ticket> {
        earlier.map_or(&mut self.first, |earlier| &mut self.waiters[earlier.0 as usize].later)
    }
}
