//! When a closed queue's consumers end, and when a shutdown need wait for the queue no longer.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::schedule::Schedule;
use super::{Phase, QueueGuard, Taker};
use crate::error::RecvError;
use crate::options::Overflow;
use crate::timer::Time;

/// How long, in real time, a consumer of a closed queue waits for a delivery to be settled.
pub(super) const UNSETTLED_LIMIT: Duration = Duration::from_secs(30);

/// What somebody waits for a queue to be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    /// The queue has no work left.
    Idle,
    /// The queue has no work left that a shutdown which ends at this time should wait for.
    Drained { by: Time },
}

/// A stretch in which a closed queue holds only unsettled messages, and none is settled.
pub(super) struct Standstill {
    unsettled: usize,
    /// On the system clock. `None` once the time has passed.
    pub limit: Option<Time>,
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    pub(super) fn advance_to(&mut self, phase: Phase) {
        if phase > self.state.phase {
            self.state.phase = phase;
            self.state.is_paused &= self.options().durable;
            if phase == Phase::Closed {
                // A consumer that lingers for a fuller batch must hear that no more is coming.
                self.alert_consumers();
            }
        }
    }

    /// Takes note of whether a shutdown is in its second half.
    pub(super) fn follow_shutdown(&mut self) {
        self.state.is_winding_down =
            self.options().durable && self.queue.services.winding_down.load(Relaxed) > 0;
    }

    /// A shutdown closes the store. What a durable queue holds then stays there, for the next run.
    #[inline]
    pub(super) fn is_sealed(&self) -> bool {
        self.state.phase == Phase::Stopped && self.options().durable
    }

    #[inline]
    pub(super) fn hands_out_nothing(&self) -> bool {
        let state = &*self.state;
        state.is_paused || state.is_winding_down || state.phase == Phase::Deleted || self.is_sealed()
    }

    /// Whether every consumer should stop.
    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        match self.state.phase {
            Phase::Open => false,
            Phase::Closed => self.awaits_only_deliveries() && self.unsettled() == 0,
            Phase::Stopped => self.state.committing + self.available() == 0,
            Phase::Deleted => true,
        }
    }

    /// A durable queue keeps its delayed messages for the next run, and all its messages if it is paused.
    fn awaits_only_deliveries(&self) -> bool {
        let (state, counts) = (&*self.state, self.state.counts());
        let ready = if state.is_paused { 0 } else { state.buffers.len() + counts.available };
        let delayed = if self.options().durable { 0 } else { counts.all_scheduled() + counts.retrying };
        state.committing + ready + delayed == 0
    }

    /// Why a consumer that has found nothing should stop, if it should.
    #[inline]
    pub(super) fn ending_for(&mut self, taker: &Taker) -> Option<RecvError> {
        match self.state.phase {
            Phase::Open => return None,
            Phase::Deleted => return Some(RecvError::QueueDeleted(self.queue.spec.name.clone())),
            Phase::Closed | Phase::Stopped => self.watch_acks(),
        }
        let has_stood_still =
            self.state.standstill.as_ref().is_some_and(|standstill| standstill.limit.is_none());
        let gives_up = has_stood_still && !taker.is_patient;
        if gives_up {
            let unsettled = self.unsettled();
            self.defer(move |queue, _| queue.warn_of_standstill(unsettled));
        }
        (gives_up || self.has_ended()).then_some(RecvError::Closed)
    }

    /// An ack takes no lock, unless the ack could be what somebody waits for.
    #[inline]
    pub(super) fn watch_acks(&mut self) {
        let watches_acks = self.state.phase == Phase::Closed || self.state.idle_waiters.sleeping() > 0;
        if watches_acks != self.state.watches_acks {
            self.state.watches_acks = watches_acks;
            self.queue.acks.set_watched(watches_acks);
        }
        if self.state.phase != Phase::Open {
            self.watch_standstill();
        }
    }

    fn watch_standstill(&mut self) {
        let unsettled = self.unsettled();
        let is_closed = self.state.phase == Phase::Closed;
        if !is_closed || unsettled == 0 || !self.awaits_only_deliveries() {
            return self.state.standstill = None;
        }
        let now = self.queue.services.clocks.system().now();
        let limit = match &self.state.standstill {
            Some(standstill) if standstill.unsettled == unsettled => standstill.limit,
            _ => Some(now.after(UNSETTLED_LIMIT)),
        };
        if limit.is_some_and(|limit| limit <= now) {
            self.alert_consumers();
        }
        self.state.standstill =
            Some(Box::new(Standstill { unsettled, limit: limit.filter(|limit| *limit > now) }));
    }

    /// Messages on their way to the disk are work, and so are dead letters that wait only for room.
    pub(super) fn is_at(&self, goal: Goal) -> bool {
        let (state, counts, is_durable) = (&*self.state, self.state.counts(), self.options().durable);
        if state.phase >= Phase::Stopped {
            return true;
        }
        let is_quiet = || state.committing == 0 && !self.has_blocked_dead_letters();
        self.unsettled() == 0
            && match goal {
                Goal::Idle => is_quiet() && state.len() == counts.parked,
                Goal::Drained { .. } if state.is_winding_down || is_durable && state.books.consumers == 0 => {
                    true
                }
                Goal::Drained { by } => {
                    let first_delay_end =
                        state.schedule.as_deref().map_or(Time::NEVER, Schedule::first_delay_end);
                    let is_due_in_time = first_delay_end != Time::NEVER && first_delay_end <= by;
                    is_quiet() && self.available() == 0 && (is_durable || !is_due_in_time)
                }
            }
    }

    /// For a shutdown that would otherwise leave behind a due message, whose room parked messages have taken.
    pub(super) fn admit_due_past_parked(&mut self) {
        let options = self.options();
        let would_be_lost =
            !options.durable && self.state.books.consumers > 0 && self.state.phase == Phase::Open;
        if would_be_lost && options.overflow != Overflow::DropOldest {
            self.state.scheduled(Schedule::first_due).into_iter().for_each(|slot| self.make_ready(slot));
        }
    }

    #[inline]
    pub(super) fn wake_idle_waiters(&mut self) {
        // Every other goal implies this one.
        if self.state.watches_acks && self.is_at(Goal::Drained { by: Time(0) }) {
            let (mut waiters, mut deferred) =
                (std::mem::take(&mut self.state.idle_waiters), std::mem::take(&mut self.deferred));
            waiters.wake_where(|goal| self.is_at(goal), &mut deferred);
            (self.state.idle_waiters, self.deferred) = (waiters, deferred);
        }
    }
}
