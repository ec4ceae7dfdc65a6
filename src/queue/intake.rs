//! How messages pass from the inbox and the lanes into the schedule.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::entry::{Arrival, Entry, Meta};
use super::lane::is_oversized;
use super::schedule::Schedule;
use super::update::Locked;
use super::{Inbox, Outbox, Queue};
use crate::options::QueueOptions;

impl<T> Outbox<T> {
    #[inline]
    pub(super) fn schedule(&mut self, options: &QueueOptions) -> &mut Schedule<T> {
        self.schedule.get_or_insert_with(|| Schedule::new(options))
    }

    #[inline]
    pub(super) fn take_seq(&mut self) -> u64 {
        self.next_seq += 1;
        self.next_seq - 1
    }

    /// Takes the oldest message that is in a lane.
    pub(super) fn pop_lanes(&mut self, inbox: &mut Inbox<T>) -> Option<Entry<T>> {
        if self.lane.is_empty() {
            mem::swap(&mut self.lane, &mut inbox.lane);
        }
        let message = self.lane.pop()?;
        Some(Entry { message, seq: self.take_seq(), meta: Meta::PLAIN })
    }
}

impl<T: Send + 'static> Queue<T> {
    /// The schedule is older than the lanes, so what they hold has to go in before anything newer.
    #[inline]
    pub(super) fn schedule_lanes(&self, outbox: &mut Outbox<T>, inbox: &mut Inbox<T>) {
        #[inline(never)]
        fn move_all<T>(outbox: &mut Outbox<T>, inbox: &mut Inbox<T>, options: &QueueOptions) {
            while let Some(entry) = outbox.pop_lanes(inbox) {
                outbox.schedule(options).join(entry, None);
            }
        }
        if !(outbox.lane.is_empty() && inbox.lane.is_empty()) {
            move_all(outbox, inbox, &self.spec.options);
        }
    }

    /// [`Self::schedule_arrivals`] must follow before the outbox is unlocked. That needs no inbox.
    #[inline]
    pub(super) fn collect_arrivals(&self, outbox: &mut Outbox<T>, inbox: &mut Inbox<T>) {
        self.schedule_lanes(outbox, inbox);
        mem::swap(&mut outbox.arrivals, &mut inbox.arrivals);
        if self.signals.top_level.load(Relaxed) > 0 {
            self.signals.top_level.store(0, Relaxed);
        }
    }

    #[inline(never)]
    pub(super) fn schedule_arrivals(&self, outbox: &mut Outbox<T>) {
        let Outbox { schedule, arrivals, next_seq, .. } = outbox;
        let schedule = schedule.get_or_insert_with(|| Schedule::new(&self.spec.options));
        let first_seq = mem::replace(next_seq, *next_seq + arrivals.len() as u64);
        schedule.join_all(arrivals, first_seq);
        outbox.had_burst |= is_oversized::<Arrival<T>>(schedule.len());
    }
}

impl<T: Send + 'static> Locked<'_, T> {
    #[inline]
    pub fn take_arrivals(&mut self) {
        if !self.inbox.arrivals.is_empty() {
            self.queue.collect_arrivals(self.outbox, self.inbox);
            self.queue.schedule_arrivals(self.outbox);
        }
    }

    #[inline]
    pub fn release_burst(&mut self) {
        if self.outbox.had_burst && self.stored() == self.scheduled(Schedule::parked_len) {
            (self.inbox.arrivals, self.outbox.arrivals, self.outbox.had_burst) = Default::default();
        }
    }
}
