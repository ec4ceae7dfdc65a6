//! Every operation but the quick ones: lock both halves, catch up, act, restore the
//! invariants, unlock, and only then run whatever may call user code.

use std::mem;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::entry::{Entry, Letter};
use super::journal::Change;
use super::report::Notice;
use super::schedule::{Among, Schedule};
use super::{Inbox, Outbox, Phase, Queue, room};
use crate::message::{DeathReason, Message};
use crate::options::Overflow;
use crate::sync::{Wakeups, drop_each};
use crate::timer::Time;

/// What an update leaves to be done once the locks are released.
pub(super) struct Aftermath<T> {
    pub wakeups: Wakeups,
    pub garbage: Vec<Message<T>>,
    pub letters: Vec<Letter<T>>,
    pub notices: Vec<Notice>,
    pub dropped: u64,
}

impl<T> Default for Aftermath<T> {
    fn default() -> Self {
        let (wakeups, garbage, letters, notices) = Default::default();
        Self { wakeups, garbage, letters, notices, dropped: 0 }
    }
}

pub(super) struct Locked<'a, T> {
    pub queue: &'a Queue<T>,
    pub inbox: &'a mut Inbox<T>,
    pub outbox: &'a mut Outbox<T>,
    pub after: &'a mut Aftermath<T>,
    /// Read on first need, then fixed.
    pub now: Option<Time>,
}

impl<T: Send + 'static> Queue<T> {
    /// Sends any dead letters to the outlet.
    #[inline(always)]
    pub(super) fn update<R>(&self, operation: impl FnOnce(&mut Locked<'_, T>) -> R) -> R {
        let mut after = Aftermath::default();
        let result = self.update_only(&mut after, operation);
        self.finish(&mut after);
        self.post(after.letters);
        result
    }

    /// For those who move dead letters themselves, so that moves never recurse.
    pub(super) fn update_collecting(
        &self,
        letters: &mut Vec<Letter<T>>,
        operation: impl FnOnce(&mut Locked<'_, T>),
    ) {
        let mut after = Aftermath::default();
        self.update_only(&mut after, operation);
        self.finish(&mut after);
        letters.append(&mut after.letters);
    }

    /// Runs no user code. The caller must go on to `finish` and `post`.
    #[inline(always)]
    pub(super) fn update_only<R>(
        &self,
        after: &mut Aftermath<T>,
        operation: impl FnOnce(&mut Locked<'_, T>) -> R,
    ) -> R {
        let mut outbox = self.outbox.lock();
        let mut inbox = self.inbox.lock();
        inbox.unhitch();
        let mut locked = Locked { queue: self, inbox: &mut inbox, outbox: &mut outbox, after, now: None };
        locked.catch_up();
        let result = operation(&mut locked);
        locked.restore();
        result
    }

    #[inline]
    pub(super) fn finish(&self, after: &mut Aftermath<T>) {
        after.wakeups.run();
        if !after.garbage.is_empty() {
            drop_each(after.garbage.drain(..));
        }
        if after.dropped > 0 {
            self.report_dropped(after.dropped);
        }
        if !after.notices.is_empty() {
            after.notices.drain(..).for_each(|notice| self.report(notice));
        }
    }

    #[inline]
    pub(super) fn post(&self, letters: Vec<Letter<T>>) {
        if !letters.is_empty() {
            (self.outlet)(letters);
        }
    }

    /// Does what [`Door::put`](super::Door::put) said was left to do.
    pub fn catch_up(&self) {
        self.update(|_| {});
    }

    /// No dead letter moves until all have caught up, since that may make the room that it needs.
    #[inline]
    pub fn catch_up_all(queues: &[&Self]) {
        let Some(first) = queues.first() else { return };
        let mut letters = Vec::new();
        queues.iter().for_each(|queue| queue.tend(&mut letters));
        first.post(letters);
    }

    /// Like [`Self::catch_up`], for a caller that moves the dead letters itself, or that has landed
    /// a message from the disk in a queue that may have been deleted meanwhile.
    pub fn tend(&self, letters: &mut Vec<Letter<T>>) {
        self.update_collecting(letters, |locked| {
            if locked.inbox.phase == Phase::Deleted {
                let latecomers = locked.purge();
                locked.after.garbage.extend(latecomers.into_messages());
            }
        });
    }
}

impl<T: Send + 'static> Locked<'_, T> {
    pub fn now(&mut self) -> Time {
        *self.now.get_or_insert_with(|| self.queue.services.clocks.timer().now())
    }

    pub fn schedule(&mut self) -> &mut Schedule<T> {
        self.outbox.schedule(&self.queue.spec.options)
    }

    /// Reads from the schedule without making one.
    pub fn scheduled<N: Default>(&self, read: impl FnOnce(&Schedule<T>) -> N) -> N {
        self.outbox.schedule.as_deref().map(read).unwrap_or_default()
    }

    fn in_lanes(&self) -> usize {
        self.outbox.lane.len() + self.inbox.lane.len()
    }

    /// At least as many messages as consumers could take now, and 0 if there is none.
    pub fn available(&self) -> usize {
        if self.hands_out_nothing() { 0 } else { self.deliverable() }
    }

    /// Like [`Self::available`], were there no shutdown.
    pub fn deliverable(&self) -> usize {
        self.in_lanes() + self.scheduled(Schedule::ready_len)
    }

    /// How many messages in the lanes and the schedule count against the capacity.
    fn depth(&self) -> usize {
        self.stored() - self.scheduled(Schedule::scheduled_len)
    }

    /// What is left of the capacity, after the room that is set aside.
    pub fn room_left(&self) -> i64 {
        let reserved = self.inbox.reserved.0 - self.inbox.reserved_scheduled;
        let set_aside = self.outbox.granted[0].0 + self.outbox.moving_parked.0 + reserved;
        room(self.queue.spec.options.capacity, self.depth() + set_aside)
    }

    /// How many messages are in the lanes and the schedule.
    pub fn stored(&self) -> usize {
        self.in_lanes() + self.scheduled(Schedule::len)
    }

    /// Takes the oldest message that is not in the schedule.
    pub fn pop_lanes(&mut self) -> Option<Entry<T>> {
        self.outbox.pop_lanes(self.inbox)
    }

    /// Sends an entry that has left its place to the back of the queue.
    pub fn rejoin(&mut self, Entry { message, meta, .. }: Entry<T>) {
        self.queue.note(&meta, || Change::JoinsBack);
        self.queue.schedule_lanes(self.outbox, self.inbox);
        let seq = self.outbox.take_seq();
        self.schedule().join(Entry { message, seq, meta }, None);
    }

    /// Expiry comes first so that it frees room. Of a new arrival that is both overdue and too
    /// many, RabbitMQ says that it was too many.
    #[inline(never)]
    fn catch_up(&mut self) {
        self.inbox.winding_down =
            self.queue.spec.options.durable && self.queue.services.winding_down.load(Relaxed) > 0;
        if !self.inbox.arrivals.is_empty() {
            self.run_due();
            self.take_arrivals();
        }
        self.trim();
        self.run_due();
        self.outbox.schedule.iter_mut().for_each(|schedule| schedule.sift());
    }

    #[inline]
    fn trim(&mut self) {
        let options = &self.queue.spec.options;
        // A queue that is ending lets messages in beyond its bounds, which must cost it no others.
        if options.overflow != Overflow::DropOldest
            || self.inbox.phase != Phase::Open
            || self.inbox.winding_down
        {
            return;
        }
        loop {
            let among = if self.depth() > options.capacity {
                Among::Unscheduled
            } else if self.scheduled(Schedule::scheduled_len) > options.max_scheduled() {
                Among::Scheduled
            } else if !self.queue.bears(self.scheduled(Schedule::weight)) {
                Among::All
            } else {
                return;
            };
            let scheduled = self.outbox.schedule.as_mut().and_then(|schedule| schedule.evict(among));
            let Some(entry) = scheduled.or_else(|| self.pop_lanes()) else { return };
            self.outbox.evicted += 1;
            self.give_up(entry, DeathReason::Evicted);
        }
    }

    #[inline(never)]
    fn restore(&mut self) {
        self.trim();
        self.run_due();
        self.outbox.schedule.iter_mut().for_each(|schedule| schedule.sift());
        self.share_room();
        self.plan_next_look();
        self.watch_deliveries();
        self.wake_consumers();
        self.wake_idlers();
        self.release_burst();
        let is_calm = self.inbox.phase == Phase::Open
            && self.inbox.publishers_wait == [false; 2]
            && !self.scheduled(Schedule::has_overdue);
        self.inbox.quick = is_calm && self.queue.plain;
        self.outbox.quick = self.inbox.quick && self.scheduled(Schedule::ready_len) == 0;
        let options = &self.queue.spec.options;
        self.outbox.brisk = is_calm && options.max_weight.is_none() && !options.durable && !self.has_stuck();
    }

    /// Sets room aside for waiting publishers, first come first served, and publishes what is left.
    fn share_room(&mut self) {
        let (granted, reserved) = (self.outbox.granted, self.inbox.reserved);
        let scheduled =
            self.scheduled(Schedule::scheduled_len) + granted[1].0 + self.inbox.reserved_scheduled;
        let mut rooms = [self.room_left(), room(self.queue.spec.options.max_scheduled(), scheduled)];
        let mut weight = self.scheduled(Schedule::weight)
            + granted[0].1
            + granted[1].1
            + self.outbox.moving_parked.1
            + reserved.1;
        let wakes_all = self.inbox.phase != Phase::Open || self.inbox.winding_down;
        for (line, room) in rooms.iter_mut().enumerate() {
            while let Some(need) = self.outbox.publishers[line].first_need().map(|need| need as u128)
                && (wakes_all || *room > 0 && self.queue.bears(weight + need))
            {
                self.outbox.publishers[line].wake_first(&mut self.after.wakeups);
                let granted = &mut self.outbox.granted[line];
                *granted = (granted.0 + 1, granted.1 + need);
                *room -= 1;
                weight += need;
            }
        }
        let [room, scheduled_room] = rooms;
        self.inbox.scheduled_room = scheduled_room;
        self.inbox.weight = weight;
        // A push to a lane leaves this flag alone, so it is not set while there can be one.
        let takes_pushes = self.queue.plain && room > 0;
        self.inbox.jammed =
            !takes_pushes && self.has_stuck() && self.depth() == self.scheduled(Schedule::parked_len);
        self.inbox.publishers_wait = self.outbox.publishers.each_ref().map(|line| !line.is_empty());
        self.inbox.limit = self.inbox.pushed + room;
        self.queue.progress.ceiling.store(self.inbox.limit, Release);
    }

    fn wake_consumers(&mut self) {
        let (available, ended) = (self.available(), self.has_ended());
        self.queue.signals.stirred.store(available > 0 || ended, Relaxed);
        if !self.inbox.consumers.is_empty() {
            self.inbox.wake_consumers(if ended { usize::MAX } else { available }, &mut self.after.wakeups);
        }
        if ended {
            self.outbox.stalled.wake_all(&mut self.after.wakeups);
        }
    }

    fn wake_idlers(&mut self) {
        if !self.outbox.acks_watched {
            return;
        }
        let (mut idlers, mut wakeups) =
            (mem::take(&mut self.outbox.idlers), mem::take(&mut self.after.wakeups));
        idlers.wake_where(|goal| self.is_at(goal), &mut wakeups);
        (self.outbox.idlers, self.after.wakeups) = (idlers, wakeups);
        if self.outbox.idlers.is_empty() && self.inbox.phase != Phase::Closed {
            self.outbox.acks_watched = false;
            self.queue.tally.set_watched(false);
        }
    }
}
