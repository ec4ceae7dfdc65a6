//! Doing what falls due, and keeping the queue's alarms set for what comes next.
//!
//! A queue has one alarm on the broker's clock, for its messages, and one on the system's clock, for
//! those who wait. An alarm that is too early rings once for nothing, since moving an alarm for each
//! message would cost more.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::schedule::{Schedule, Slot, Status};
use super::{Change, Phase, Queue, QueueGuard, SLICE};
use crate::message::DeathReason;
use crate::sync::Deferred;
use crate::timer::{Alarm, AlarmId, Clocks, CoarseClock, Ring, Time};

/// When the queue wants its alarms to ring: on the broker's clock, then on the system's.
pub(super) struct Alarms {
    at: [Time; 2],
    /// When to alert the publishers that wait with no alarm of their own, on the system's clock.
    publisher_check: Time,
    coarse: CoarseClock,
}

impl Default for Alarms {
    fn default() -> Self {
        Self { at: [Time::NEVER; 2], publisher_check: Time::NEVER, coarse: CoarseClock::default() }
    }
}

/// The alarms as the timers have them. This lock comes before the queue's.
#[derive(Default)]
pub(super) struct AlarmIds(Mutex<[Option<AlarmId>; 2]>);

impl AlarmIds {
    pub fn cancel(&mut self, clocks: &Clocks) {
        for (id, timer) in self.0.get_mut().iter().zip([clocks.timer(), clocks.system()]) {
            id.map(|id| timer.cancel(id));
        }
    }
}

impl<T: Send + 'static> Ring for Queue<T> {
    fn ring(&self) {
        let now = self.services.clocks.system().now();
        self.update_slice(|guard| {
            guard.state.alarms.at = [Time::NEVER; 2];
            if guard.state.alarms.publisher_check <= now {
                guard.state.alarms.publisher_check = Time::NEVER;
                guard.alert_publishers();
            }
        });
    }
}

impl<T: Send + 'static> Queue<T> {
    /// Like [`Self::update_deferring`], but leaves what is due to the alarm. Otherwise each dead letter of a
    /// mass expiry would start the next slice, and whoever began the first slice would do them all.
    pub(super) fn update_after_move(
        &self,
        deferred: &mut Deferred,
        operation: impl FnOnce(&mut QueueGuard<'_, T>),
    ) {
        let mut guard = QueueGuard::of(self, self.state.lock(), None);
        let first = guard.next_due().into_iter().min().filter(|first| *first != Time::NEVER);
        guard.is_behind = first.is_some_and(|first| first <= guard.now());
        operation(&mut guard);
        deferred.append(guard.unlock());
    }

    /// Tells the timers. That may start a thread, so it is done with the queue unlocked.
    fn set_alarms(self: &Arc<Self>, deferred: &mut Deferred) {
        let clocks = &self.services.clocks;
        let mut ids = self.alarms.0.lock();
        let times = self.state.lock().alarms.at;
        for ((id, timer), at) in ids.iter_mut().zip([clocks.timer(), clocks.system()]).zip(times) {
            id.take().map(|id| timer.cancel(id));
            *id = (at != Time::NEVER).then(|| timer.set(at, Alarm::Ring(self.this.clone())));
        }
        drop(ids);
        // No thread watches a manual clock.
        if clocks.is_manual() && times[0] <= clocks.timer().now() {
            self.update_deferring(deferred, |guard| guard.state.alarms.at[0] = Time::NEVER);
        }
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// When a message next expires, a delay next ends, and a chore is next due.
    #[inline]
    fn next_due(&self) -> [Time; 3] {
        match self.state.schedule.as_deref().filter(|_| self.state.phase < Phase::Stopped) {
            Some(schedule) => [schedule.first_expiry(), schedule.first_delay_end(), self.next_chore()],
            None => [Time::NEVER; 3],
        }
    }

    /// The chores are trying dead letters again, forgetting ids, and looking at the system's date.
    #[inline]
    fn next_chore(&self) -> Time {
        let next_look = self.state.dates.as_ref().map_or(Time::NEVER, |watch| watch.next_look);
        self.state.moves.next_round().min(self.next_id_due()).min(next_look)
    }

    /// Returns whether a whole slice of work went into the chore.
    fn do_chore(&mut self, now: Time) -> bool {
        if self.state.moves.next_round() <= now {
            self.retry_blocked();
        } else if self.next_id_due() <= now {
            self.forget_ids(SLICE);
            return self.next_id_due() <= now;
        } else {
            self.look_at_date();
        }
        false
    }

    #[inline]
    pub(super) fn run_due(&mut self) {
        let [expiry, delay_end, chore] = self.next_due();
        let first = expiry.min(delay_end).min(chore);
        if first != Time::NEVER {
            let timer = self.queue.services.clocks.timer();
            let is_far = self.now.is_none() && timer.is_far(first, &mut self.state.alarms.coarse);
            if !is_far && first <= self.now() {
                self.run_slice();
            }
        }
    }

    /// At any one time, messages expire first, then delays end, and then chores are done.
    #[inline(never)]
    fn run_slice(&mut self) {
        let now = self.now();
        for _ in 0..SLICE {
            let [expiry, delay_end, chore] = self.next_due();
            if expiry.min(delay_end).min(chore) > now {
                return;
            } else if self.awaits_moves() {
                break;
            } else if expiry <= delay_end.min(chore) {
                self.schedule().first_expiring().into_iter().for_each(|slot| self.expire(slot));
            } else if delay_end <= chore {
                self.schedule().first_delayed().into_iter().for_each(|slot| self.end_delay(slot));
            } else if self.do_chore(now) {
                break;
            }
        }
        self.is_behind = true;
    }

    fn expire(&mut self, slot: Slot) {
        let removed = self.schedule().remove(slot);
        self.give_up(removed, DeathReason::Expired);
    }

    fn end_delay(&mut self, slot: Slot) {
        let due = match self.schedule().status(slot) {
            Status::Scheduled => Status::Due,
            // The messages that wait for its key may fill the queue, and an excess has its room already.
            Status::Postponed
                if !self.options().ordered_by && self.queue.excess_postponed(&self.state) == 0 =>
            {
                Status::DueAgain
            }
            _ => return self.schedule().set_status(slot, Status::Returned),
        };
        if self.state.counts().due == 0 && self.has_room_for_due() {
            self.make_ready(slot);
        } else {
            self.schedule().set_status(slot, due);
        }
    }

    /// For a scheduled message that is due and has room. One that was postponed returns to its old place.
    pub(super) fn make_ready(&mut self, slot: Slot) {
        if matches!(self.schedule().status(slot), Status::Postponed | Status::DueAgain) {
            return self.schedule().set_status(slot, Status::Returned);
        }
        let expires = self.schedule().entry(slot).expires;
        self.send_to_back(slot, expires);
    }

    /// Makes a scheduled or parked message ready, behind all that are ready now.
    pub(super) fn send_to_back(&mut self, slot: Slot, expires: Time) {
        let (seq, is_replay) =
            (self.state.take_seq(), matches!(self.schedule().status(slot), Status::Parked(..)));
        self.state.renumbered += 1;
        self.schedule().send_to_back(slot, seq, expires);
        if self.queue.parts.store.is_some() {
            self.queue.record(&self.schedule().entry(slot), || Change::JoinedBack { is_replay });
        }
    }

    pub(super) fn alert_publishers_by(&mut self, time: Time) {
        self.state.alarms.publisher_check = self.state.alarms.publisher_check.min(time);
    }

    #[inline]
    pub(super) fn plan_alarms(&mut self) {
        let (state, [expiry, delay_end, chore]) = (&*self.state, self.next_due());
        let is_early_enough = expiry.min(delay_end).min(chore) >= state.alarms.at[0]
            && state.alarms.publisher_check >= state.alarms.at[1];
        let has_more_to_plan = self.is_behind
            || state.scheduled(Schedule::has_blocked)
            || state.consumers.stream_check.is_some()
            || state.standstill.is_some();
        if !is_early_enough || has_more_to_plan {
            self.lower_alarms();
        }
    }

    /// To go to sleep, a consumer locks the queue, which takes away the slack.
    #[inline(never)]
    fn lower_alarms(&mut self) {
        self.plan_retry_of_blocked();
        let ([expiry, delay_end, chore], consumers) = (self.next_due(), &self.state.consumers);
        let slack = if consumers.are_sleeping() {
            Duration::ZERO
        } else {
            self.queue.services.clocks.timer().slack()
        };
        // A queue that is behind goes to the back of the timer's line, so that other queues are on time.
        let for_messages =
            self.now.filter(|_| self.is_behind).unwrap_or(expiry.min(delay_end.after(slack)).min(chore));
        // The end of each move plans the alarms again.
        let for_messages = if self.awaits_moves() { Time::NEVER } else { for_messages };
        let standstill = self
            .state
            .standstill
            .as_ref()
            .filter(|_| consumers.is_any_waiting())
            .and_then(|standstill| standstill.limit);
        let for_consumers = standstill.or(consumers.stream_check.map(|(at, _)| at)).unwrap_or(Time::NEVER);
        let for_waiters = if cfg!(leveret_loom) {
            Time::NEVER
        } else {
            for_consumers.min(self.state.alarms.publisher_check)
        };
        let (at, wanted) = (&mut self.state.alarms.at, [for_messages, for_waiters]);
        if wanted[0] < at[0] || wanted[1] < at[1] {
            *at = [at[0].min(wanted[0]), at[1].min(wanted[1])];
            self.defer(Queue::set_alarms);
        }
    }
}
