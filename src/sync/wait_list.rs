//! The one way to wait: a waker in a removable first-in, first-out list.
//!
//! Cloning, waking and dropping a waker are user code. So wakers come in already cloned, and leave
//! through [`Wakeups`], which the caller empties after unlocking.

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use super::contain;

/// Names a place in one [`WaitList`]. A ticket that the list no longer holds has been woken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

struct Waiter<N> {
    ticket: Ticket,
    waker: Waker,
    need: N,
}

/// Waiters in order of arrival, each with a note `N` of what it needs.
pub(crate) struct WaitList<N = ()> {
    /// Sorted by ticket.
    waiters: VecDeque<Waiter<N>>,
    issued: u64,
}

impl<N> Default for WaitList<N> {
    fn default() -> Self {
        Self { waiters: VecDeque::new(), issued: 0 }
    }
}

impl<N: Copy> WaitList<N> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn holds(&self, ticket: Ticket) -> bool {
        self.position(ticket).is_some()
    }

    pub fn first_need(&self) -> Option<N> {
        self.waiters.front().map(|waiter| waiter.need)
    }

    /// Joins at the back or, if `ticket` still has a place, keeps that place with the new waker.
    pub fn join(&mut self, ticket: &mut Option<Ticket>, waker: Waker, need: N, wakeups: &mut Wakeups) {
        if let Some(index) = ticket.and_then(|ticket| self.position(ticket)) {
            self.waiters[index].need = need;
            return wakeups.discard(mem::replace(&mut self.waiters[index].waker, waker));
        }
        self.issued += 1;
        self.waiters.push_back(Waiter { ticket: *ticket.insert(Ticket(self.issued)), waker, need });
    }

    /// Returns whether the waiter was still there, and so had not been woken.
    pub fn leave(&mut self, ticket: Ticket, wakeups: &mut Wakeups) -> bool {
        let waiter = self.position(ticket).and_then(|index| self.waiters.remove(index));
        waiter.map(|waiter| wakeups.discard(waiter.waker)).is_some()
    }

    pub fn wake_first(&mut self, wakeups: &mut Wakeups) -> Option<N> {
        let waiter = self.waiters.pop_front()?;
        wakeups.push(waiter.waker);
        Some(waiter.need)
    }

    pub fn wake_all(&mut self, wakeups: &mut Wakeups) {
        while self.wake_first(wakeups).is_some() {}
    }

    pub fn wake_where(&mut self, chosen: impl Fn(N) -> bool, wakeups: &mut Wakeups) {
        while let Some(index) = self.waiters.iter().position(|waiter| chosen(waiter.need)) {
            self.waiters.remove(index).into_iter().for_each(|waiter| wakeups.push(waiter.waker));
        }
    }

    fn position(&self, ticket: Ticket) -> Option<usize> {
        self.waiters.binary_search_by_key(&ticket, |waiter| waiter.ticket).ok()
    }
}

/// Wakers taken out under a lock, each with whether to wake it or only drop it.
#[derive(Default)]
pub(crate) struct Wakeups {
    /// Kept apart, so that waking one costs no allocation and waking none costs one test.
    first: Option<(Waker, bool)>,
    rest: Vec<(Waker, bool)>,
}

impl Wakeups {
    pub fn push(&mut self, waker: Waker) {
        self.add(waker, true);
    }

    pub fn discard(&mut self, waker: Waker) {
        self.add(waker, false);
    }

    fn add(&mut self, waker: Waker, wake: bool) {
        match &self.first {
            None => self.first = Some((waker, wake)),
            Some(_) => self.rest.push((waker, wake)),
        }
    }

    /// Call this with no lock held.
    #[inline]
    pub fn run(&mut self) {
        if self.first.is_some() {
            self.run_each();
        }
    }

    fn run_each(&mut self) {
        for (waker, wake) in self.first.take().into_iter().chain(self.rest.drain(..)) {
            contain(|| if wake { waker.wake() } else { drop(waker) });
        }
    }
}
