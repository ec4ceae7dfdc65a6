//! Consumers waiting for a message, or for a place in their prefetch window.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Poll, Waker};

use super::report::Notice;
use super::update::Locked;
use super::{Inbox, Phase, Queue};
use crate::error::RecvError;
use crate::sync::{AtomicUsize, Ticket, Wakeups};

/// What a woken consumer can be counted on for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Watcher {
    /// It takes a message, or passes the wake-up on.
    Committed,
    /// A stream or a `ready()` channel. It may have lost interest unnoticed, so the next is woken too.
    Casual,
}

/// Where a consumer waits.
#[derive(Default)]
pub(crate) struct Place {
    for_message: Option<Ticket>,
    for_window: Option<Ticket>,
}

impl Place {
    #[inline]
    pub fn is_taken(&self) -> bool {
        self.for_message.is_some() || self.for_window.is_some()
    }
}

/// One consumer's prefetch limit.
pub(crate) struct Window {
    pub limit: usize,
    /// Unsettled deliveries, and in the top bit whether the consumer waits for one to be settled.
    /// With both in one word, a settler that takes no lock still cannot miss the waiter.
    out: AtomicUsize,
}

impl Window {
    const STALLED: usize = 1 << (usize::BITS - 1);

    pub fn new(limit: usize) -> Self {
        Self { limit, out: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn free(&self) -> usize {
        self.limit - (self.out.load(Acquire) & !Self::STALLED)
    }

    /// Only the consumer calls this, and for no more than [`Self::free`].
    #[inline]
    pub fn occupy(&self, count: usize) {
        self.out.fetch_add(count, AcqRel);
    }

    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl<T> Inbox<T> {
    #[inline(never)]
    pub(super) fn wake_consumers(&mut self, mut messages: usize, wakeups: &mut Wakeups) {
        while messages > 0
            && let Some(watcher) = self.consumers.wake_first(wakeups)
        {
            messages -= usize::from(watcher == Watcher::Committed);
        }
    }
}

impl<T: Send + 'static> Queue<T> {
    /// Ready when a receive is worth trying, or never will be again. With no waker, it only looks.
    pub fn poll_ready(
        &self,
        place: &mut Place,
        window: Option<&Window>,
        is_patient: bool,
        waiter: Option<(&Waker, Watcher)>,
    ) -> Poll<Result<(), RecvError>> {
        let mut waiter = waiter.map(|(waker, watcher)| (waker.clone(), watcher));
        self.update(|locked| {
            locked.watch_deliveries();
            let gives_up = !is_patient && locked.has_stood_still();
            if gives_up {
                locked.after.notices.push(Notice::StoodStill { unsettled: locked.unsettled() });
            }
            if gives_up || locked.has_ended() {
                locked.leave(place);
                return Poll::Ready(Err(self.ending(locked.inbox.phase)));
            }
            let full_window = window.filter(|window| {
                window.free() == 0
                    && window.out.fetch_or(Window::STALLED, AcqRel) & !Window::STALLED == window.limit
            });
            if full_window.is_none() && locked.available() > 0 {
                locked.leave(place);
                return Poll::Ready(Ok(()));
            }
            let Some((waker, watcher)) = waiter.take() else { return Poll::Pending };
            if let Some(window) = full_window {
                locked.leave(&mut Place { for_message: place.for_message.take(), for_window: None });
                locked.outbox.stalled.join(
                    &mut place.for_window,
                    waker,
                    window.id(),
                    &mut locked.after.wakeups,
                );
            } else {
                locked.leave(&mut Place { for_message: None, for_window: place.for_window.take() });
                locked.inbox.consumers.join(
                    &mut place.for_message,
                    waker,
                    watcher,
                    &mut locked.after.wakeups,
                );
            }
            Poll::Pending
        })
    }

    /// If the consumer had been woken for a message that is still there, the update wakes the next.
    #[cold]
    pub fn leave(&self, place: &mut Place) {
        self.update(|locked| locked.leave(place));
    }

    /// Gives `count` places back to a consumer's window.
    #[inline]
    pub fn reopen(&self, window: &Window, count: usize) {
        if window.out.fetch_sub(count, AcqRel) & Window::STALLED != 0 {
            self.wake_stalled(window);
        }
    }

    #[cold]
    fn wake_stalled(&self, window: &Window) {
        self.update(|locked| {
            window.out.fetch_and(!Window::STALLED, AcqRel);
            locked.outbox.stalled.wake_where(|id| id == window.id(), &mut locked.after.wakeups);
        });
    }

    fn ending(&self, phase: Phase) -> RecvError {
        if phase == Phase::Deleted {
            RecvError::QueueDeleted(self.spec.name.clone())
        } else {
            RecvError::Closed
        }
    }
}

impl<T: Send + 'static> Locked<'_, T> {
    fn leave(&mut self, place: &mut Place) {
        if let Some(ticket) = place.for_message.take() {
            self.inbox.consumers.leave(ticket, &mut self.after.wakeups);
        }
        if let Some(ticket) = place.for_window.take() {
            self.outbox.stalled.leave(ticket, &mut self.after.wakeups);
        }
    }
}
