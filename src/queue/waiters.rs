//! Consumers that sleep until there is a message, or a place in their prefetch window.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::task::Waker;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Miss, Queue, QueueGuard, SLICE};
use crate::sync::{AtomicUsize, Lock, Ticket, WaitList};
use crate::timer::Time;

/// How long, in real time, a ready message waits for the woken streams before more streams are woken.
const STREAM_PATIENCE: Duration = Duration::from_millis(5);

/// What a woken consumer can be counted on for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interest {
    /// A `recv` call, which takes a message or passes the wake-up on.
    Receive,
    /// A stream or a `ready()` channel, whose user may have stopped looking without a word.
    Stream,
}

/// The line of consumers at their prefetch limit, after the line for each [`Interest`].
const STALLED: usize = 2;

#[derive(Default)]
pub(super) struct Consumers {
    /// Whether either line for a message has a sleeper.
    are_sleeping: bool,
    lines: Box<[WaitList; 3]>,
    /// When to stop counting on the woken streams, and how many messages had been taken before.
    pub stream_check: Option<(Time, u64)>,
}

impl Consumers {
    #[inline]
    pub fn are_sleeping(&self) -> bool {
        self.are_sleeping
    }

    pub fn lines_for_messages(&mut self) -> &mut [WaitList] {
        &mut self.lines[..STALLED]
    }

    /// Follows the waking of consumers.
    pub fn note_sleepers(&mut self) {
        self.are_sleeping = self.lines_for_messages().iter().any(|line| line.sleeping() > 0);
    }

    pub fn is_any_waiting(&self) -> bool {
        self.lines.iter().any(|line| line.sleeping() > 0)
    }
}

/// Where a consumer sleeps: a line, and a ticket for that line.
#[derive(Default)]
pub(crate) struct Place(Option<(usize, Ticket)>);

impl Place {
    #[inline]
    pub fn is_taken(&self) -> bool {
        self.0.is_some()
    }
}

/// One consumer's prefetch limit.
pub(crate) struct Window {
    pub limit: usize,
    /// The number of unsettled deliveries, and in the top bit whether the consumer waits for a place.
    /// With both in one word, a settler that takes no lock still cannot miss the waiter.
    out: AtomicUsize,
    /// Where the consumer and its `ready()` channel sleep. This lock is a leaf.
    tickets: Lock<SmallVec<[Ticket; 2]>>,
}

impl Window {
    const AWAITED: usize = 1 << (usize::BITS - 1);

    pub fn new(limit: usize) -> Self {
        Self { limit, out: AtomicUsize::new(0), tickets: Lock::default() }
    }

    #[inline]
    pub fn free(&self) -> usize {
        self.limit - (self.out.load(Acquire) & !Self::AWAITED)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.free() == 0
    }

    /// Only the consumer calls this, and for no more than [`Self::free`].
    #[inline]
    pub(super) fn occupy(&self, count: usize) {
        self.out.fetch_add(count, AcqRel);
    }
}

impl<T: Send + 'static> Queue<T> {
    /// If the consumer had been woken for a message that is still there, the next consumer is woken.
    #[cold]
    pub fn leave(&self, place: &mut Place) {
        self.update(|guard| guard.leave(place));
    }

    /// Gives `count` places back to a consumer's window.
    #[inline]
    pub fn reopen(&self, window: &Window, count: usize) {
        if window.out.fetch_sub(count, AcqRel) & Window::AWAITED != 0 {
            self.update(|guard| {
                window.out.fetch_and(!Window::AWAITED, AcqRel);
                let line = &mut guard.state.consumers.lines[STALLED];
                window.tickets.lock().drain(..).for_each(|ticket| line.alert(ticket, &mut guard.deferred));
            });
        }
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// For a consumer that has just taken nothing. Returns `Unfinished` if its window has opened since.
    pub(super) fn sleep(
        &mut self,
        place: &mut Place,
        window: Option<&Window>,
        waker: Waker,
        interest: Interest,
    ) -> Miss {
        let is_still_full = |window: &&Window| {
            window.out.fetch_or(Window::AWAITED, AcqRel) & !Window::AWAITED == window.limit
        };
        let full_window = window.filter(|window| window.is_full()).filter(is_still_full);
        if full_window.is_none() && self.available() > 0 {
            self.deferred.discard(Some(waker));
            return Miss::Unfinished;
        }
        let line = full_window.map_or(interest as usize, |_| STALLED);
        if place.0.is_some_and(|(other, _)| other != line) {
            self.leave(place);
        }
        let mut ticket = place.0.map(|(_, ticket)| ticket);
        self.deferred.discard(self.state.consumers.lines[line].sleep(&mut ticket, waker, ()));
        self.state.consumers.are_sleeping |= line != STALLED;
        place.0 = ticket.map(|ticket| (line, ticket));
        if let Some((mut tickets, ticket)) = full_window.map(|window| window.tickets.lock()).zip(ticket)
            && !tickets.contains(&ticket)
        {
            tickets.push(ticket);
        }
        Miss::Empty
    }

    #[inline]
    pub(super) fn leave(&mut self, place: &mut Place) {
        if let Some((line, ticket)) = place.0.take() {
            self.deferred.discard(self.state.consumers.lines[line].leave(ticket));
        }
    }

    /// At least as many messages as consumers could take now.
    #[inline]
    pub(super) fn available(&self) -> usize {
        if self.hands_out_nothing() { 0 } else { self.state.buffers.len() + self.state.counts().available }
    }

    /// Wakes one consumer for each ready message, and all of them at the end. Returns whether one slice
    /// was enough.
    #[inline]
    pub(super) fn wake_consumers(&mut self) -> bool {
        let has_ended = self.has_ended();
        let is_done = !(has_ended || self.state.consumers.are_sleeping) || self.wake_sleepers(has_ended);
        let maybe_ready = has_ended || self.available() > 0;
        if self.queue.hints.maybe_ready.load(Relaxed) != maybe_ready {
            self.queue.hints.maybe_ready.store(maybe_ready, Relaxed);
        }
        is_done
    }

    /// A stream may never come for its message, so a message wakes a `recv` call as well as a stream.
    fn wake_sleepers(&mut self, has_ended: bool) -> bool {
        if self.state.log.is_some() && !has_ended {
            return self.wake_readers();
        }
        if let Some(schedule) = &mut self.state.schedule {
            // A message that is behind its key should wake nobody.
            _ = schedule.next(SLICE);
        }
        let wanted = if has_ended { usize::MAX } else { self.available() };
        let extra_streams = self.check_on_streams(wanted);
        let (consumers, mut is_done) = (&mut self.state.consumers, true);
        for (line, wanted) in consumers.lines.iter_mut().zip([
            wanted,
            wanted.max(extra_streams),
            if has_ended { wanted } else { 0 },
        ]) {
            is_done &= (0..SLICE).any(|_| line.expected() >= wanted || !line.wake_first(&mut self.deferred));
        }
        consumers.note_sleepers();
        self.plan_stream_check(wanted);
        is_done
    }

    /// If the woken streams have taken nothing in their time, returns how many to wake in their place.
    fn check_on_streams(&mut self, available: usize) -> usize {
        let taken = self.state.handed_out + self.state.books.acked;
        let consumers = &mut self.state.consumers;
        let check = consumers.stream_check.take_if(|(at, before)| {
            available == 0 || *before != taken || *at <= self.queue.services.clocks.system().now()
        });
        let is_overdue = available > 0 && check.is_some_and(|(_, before)| before == taken);
        if is_overdue { 2 * consumers.lines[Interest::Stream as usize].stop_expecting() } else { 0 }
    }

    fn plan_stream_check(&mut self, available: usize) {
        let taken = self.state.handed_out + self.state.books.acked;
        let consumers = &mut self.state.consumers;
        if available > 0 && consumers.lines[Interest::Stream as usize].sleeping() > 0 {
            let at = || (self.queue.services.clocks.system().now().after(STREAM_PATIENCE), taken);
            consumers.stream_check.get_or_insert_with(at);
        } else {
            consumers.stream_check = None;
        }
    }

    /// Has every waiter of some lines look again, a slice at a time, after unlocking.
    pub(super) fn alert_consumers(&mut self) {
        (0..=STALLED).for_each(|line| self.alert_all(move |state| &mut state.consumers.lines[line]));
    }

    pub(super) fn alert_all<N: Copy>(
        &mut self,
        line: impl Fn(&mut super::State<T>) -> &mut WaitList<N> + Send + 'static,
    ) {
        if line(&mut self.state).sleeping() > 0 {
            self.defer(move |queue, _| {
                let alert = |start| {
                    queue.update_slice(|guard| {
                        line(&mut guard.state).alert_some(start, SLICE, &mut guard.deferred)
                    })
                };
                _ = (0..).step_by(SLICE).all(alert);
            });
        }
    }
}
