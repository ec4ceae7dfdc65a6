//! When a closed queue's consumers end, and when a shutdown need wait for the queue no longer.

use std::time::Duration;

use super::Phase;
use super::schedule::Schedule;
use super::update::Locked;
use crate::timer::{Alarm, Time};

/// How long, in real time, a consumer of a closed queue waits for a delivery to be settled.
pub(super) const UNSETTLED_LIMIT: Duration = Duration::from_secs(30);

/// What somebody waits for a queue to be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    /// It has no work left.
    Idle,
    /// It has no work left that a shutdown which ends at this time should wait for.
    Drained { by: Time },
}

/// A stretch in which a closed queue holds only unsettled messages, and none is settled.
pub(super) struct Standstill {
    unsettled: usize,
    /// On the system clock, as is `alarm`.
    limit: Time,
    alarm: Time,
    is_over: bool,
}

impl<T: Send + 'static> Locked<'_, T> {
    /// Whether every consumer should stop.
    pub fn has_ended(&self) -> bool {
        match self.inbox.phase {
            Phase::Open => false,
            Phase::Closed | Phase::Stopped if self.inbox.reserved.0 > 0 => false,
            Phase::Closed => self.awaits_only_deliveries() && self.unsettled() == 0,
            Phase::Stopped | Phase::Deleted => self.available() == 0,
        }
    }

    fn awaits_only_deliveries(&self) -> bool {
        self.deliverable() == 0
            && (self.queue.spec.options.durable || self.scheduled(Schedule::delayed_len) == 0)
    }

    /// Whether consumers that are not patient should stop.
    pub fn has_stood_still(&self) -> bool {
        self.outbox.standstill.as_ref().is_some_and(|standstill| standstill.is_over)
    }

    /// In a closed queue every ack makes an update, since it may be the last.
    pub fn watch_deliveries(&mut self) {
        if self.inbox.phase != Phase::Closed {
            self.outbox.standstill = None;
            return;
        }
        if !std::mem::replace(&mut self.outbox.acks_watched, true) {
            self.queue.tally.set_watched(true);
        }
        let (unsettled, ready) = (self.unsettled(), self.stats().ready);
        if unsettled == 0 || ready > 0 || self.inbox.reserved.0 > 0 || !self.awaits_only_deliveries() {
            self.outbox.standstill = None;
            return;
        }
        let timer = self.queue.services.clocks.system();
        let (now, outbox) = (timer.now(), &mut *self.outbox);
        let new = |alarm| Standstill { unsettled, limit: now.after(UNSETTLED_LIMIT), alarm, is_over: false };
        let standstill = outbox.standstill.get_or_insert_with(|| Box::new(new(Time(0))));
        if standstill.unsettled != unsettled {
            **standstill = new(standstill.alarm);
        }
        if now < standstill.limit {
            let is_awaited = !(self.inbox.consumers.is_empty() && outbox.stalled.is_empty());
            if is_awaited && standstill.alarm <= now && !cfg!(leveret_loom) {
                standstill.alarm = timer.set(standstill.limit, Alarm::Ring(self.queue.this.clone())).at;
            }
        } else if !std::mem::replace(&mut standstill.is_over, true) {
            self.inbox.consumers.wake_all(&mut self.after.wakeups);
            outbox.stalled.wake_all(&mut self.after.wakeups);
        }
    }

    pub fn is_at(&self, goal: Goal) -> bool {
        let Goal::Drained { by } = goal else { return self.is_idle() };
        if self.inbox.phase >= Phase::Stopped {
            return true;
        }
        if self.unsettled() > 0 {
            return false;
        }
        let is_durable = self.queue.spec.options.durable;
        if self.inbox.winding_down || is_durable && self.outbox.books.consumers == 0 {
            return true;
        }
        let is_due_in_time =
            self.scheduled(Schedule::delayed_len) > 0 && self.scheduled(Schedule::next_waking) <= by;
        self.inbox.reserved.0 + self.available() + self.taken_ahead() == 0
            && !self.has_stuck()
            && (is_durable || !is_due_in_time)
    }
}
