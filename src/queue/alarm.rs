//! Doing what falls due, and keeping the queue's one alarm set for what comes next.

use std::time::Duration;

use super::journal::Change;
use super::schedule::{Due, Schedule};
use super::update::Locked;
use super::{Phase, Queue};
use crate::message::{DeathReason, Obstacle};
use crate::timer::{Alarm, Ring, Time};

impl<T: Send + 'static> Ring for Queue<T> {
    fn ring(&self) {
        self.update(|locked| locked.set_alarm(Time::NEVER));
    }
}

impl<T: Send + 'static> Locked<'_, T> {
    /// When the schedule has its next deadline, and its next waking.
    #[inline]
    fn next_due(&self) -> (Time, Time) {
        let schedule = self.outbox.schedule.as_deref().filter(|_| self.inbox.phase < Phase::Stopped);
        schedule
            .map_or((Time::NEVER, Time::NEVER), |schedule| (schedule.next_deadline(), schedule.next_waking()))
    }

    #[inline]
    pub fn run_due(&mut self) {
        while let (deadline, waking) = self.next_due()
            && let next = deadline.min(waking)
            && next != Time::NEVER
            && next <= self.now()
        {
            self.run_next();
        }
        if self.scheduled(Schedule::has_overdue) && self.inbox.phase < Phase::Stopped {
            self.admit_overdue();
        }
    }

    /// A closed queue has room for all. Parked messages could otherwise keep its consumers waiting for ever.
    fn room_for_due(&self) -> usize {
        if self.inbox.phase == Phase::Open { self.room_left().max(0) as usize } else { usize::MAX }
    }

    #[cold]
    fn admit_overdue(&mut self) {
        for _ in 0..self.room_for_due() {
            let Some(entry) = self.schedule().take_overdue() else { return };
            self.rejoin(entry);
        }
    }

    #[inline(never)]
    fn run_next(&mut self) {
        let (queue, now) = (self.queue, self.now());
        // Their delays may have ended first, and those with none are ahead of one whose delay ends now.
        if let (deadline, waking) = self.next_due()
            && waking <= deadline
        {
            self.take_arrivals();
        }
        match self.schedule().take_due(now) {
            Due::Expired(entry) => self.give_up(entry, DeathReason::Expired),
            Due::DelayOver => {
                queue.schedule_lanes(self.outbox, self.inbox);
                let room = self.room_for_due();
                if let Some(schedule) = &mut self.outbox.schedule {
                    schedule.end_delays(now, room, &mut self.outbox.next_seq, |meta| {
                        queue.note(meta, || Change::JoinsBack)
                    });
                }
            }
            Due::Done => {}
            Due::Parked => self.retry_parked(|_, parking| parking.obstacle == Obstacle::TargetFull),
        }
    }

    /// An alarm that is too early rings once for nothing. Moving it for each message would cost more.
    ///
    /// To start waiting, a consumer makes an update, which takes away the slack.
    pub fn plan_next_look(&mut self) {
        let (deadline, waking) = self.next_due();
        let is_awaited = !self.inbox.consumers.is_empty();
        let slack = if is_awaited { Duration::ZERO } else { self.queue.services.clocks.timer().slack() };
        let next = deadline.min(waking.after(slack));
        // Where traffic does the timer's work, its thread would only pull the queue to another core.
        let is_imminent = self.now.is_some_and(|now| self.inbox.next_look < now.after(slack / 2));
        if next < self.inbox.next_look
            || is_imminent && next > self.inbox.next_look
            || self.inbox.phase >= Phase::Stopped
        {
            self.set_alarm(next);
        }
        self.inbox.next_waking = self.inbox.next_look.before(slack);
    }

    fn set_alarm(&mut self, at: Time) {
        let timer = self.queue.services.clocks.timer();
        if let Some(alarm) = self.outbox.alarm.take() {
            timer.cancel(alarm);
        }
        self.outbox.alarm = (at != Time::NEVER).then(|| timer.set(at, Alarm::Ring(self.queue.this.clone())));
        self.inbox.next_look = at;
    }
}
