//! All that a queue's lock guards, and the one way to change it: lock, catch up, act, restore the
//! invariants, unlock, and only then run whatever may call user code.

use std::sync::Arc;

use super::alarm::Alarms;
use super::buffer::Buffers;
use super::capacity::Load;
use super::dates::DateWatch;
use super::dead_letter::Moves;
use super::ending::Standstill;
use super::fanout::FanoutLink;
use super::identity::Identities;
use super::log::Log;
use super::schedule::{Counts, Schedule};
use super::waiters::Consumers;
use super::{Goal, Phase, Queue};
use crate::options::QueueOptions;
use crate::stats::QueueStats;
use crate::sync::{AdaptiveSkip, Deferred, Guard, WaitList};
use crate::timer::Time;

/// More readers, blocked publishers and messages in the schedule than this make the queue's lock [crowded](crate::sync::Lock::set_crowded).
const CROWD: usize = 16;

/// The fields that a plain publish or take writes come first, so that they share two cache lines with the lock.
#[repr(C)]
pub(super) struct State<T> {
    /// How many more plain messages may be pushed with no other check.
    pub plain_room: usize,
    pub next_seq: u64,
    /// For how many queues this queue stands in a receipt: one, or the readers of a log.
    pub receivers: u32,
    /// Whether to let a short buffer fill before taking from it.
    pub gathering: AdaptiveSkip,
    /// Deliveries made, less those settled other than through the ack counter.
    pub handed_out: u64,
    pub fanout: Option<FanoutLink<T>>,
    pub buffers: Buffers<T>,
    pub consumers: Consumers,
    /// Made on first need.
    pub schedule: Option<Box<Schedule<T>>>,
    pub log: Option<Box<Log<T>>>,
    /// Whether the queue comes from a log that was split, and has yet to get its listener's unread messages.
    pub is_filling: bool,
    /// Whether a purge came while the queue was filling. The unread messages then count as purged when they arrive.
    pub was_purged: bool,
    /// How many messages the outbox had when it was last counted.
    pub in_outbox: usize,
    pub is_outbox_open: bool,
    pub phase: Phase,
    pub is_paused: bool,
    /// The queue is durable and a shutdown is in its second half, so it admits all and hands out nothing.
    pub is_winding_down: bool,
    /// Whether some caller has taken it on to finish work that one slice could not.
    is_continuing: bool,
    /// How many calls are taking out all ready messages. Meanwhile, messages that are due keep their places.
    pub emptying: u32,
    /// Whether every ack makes an update.
    pub watches_acks: bool,
    /// Publishers that wait for room, each with its message's weight. See [`Need::line`](super::Need).
    pub publishers: [WaitList<usize>; 2],
    /// Room set aside for woken publishers, messages on their way to the disk, parked dead letters
    /// that are being tried again, and the chunks of a log.
    pub reserved: Load,
    /// How many messages are on their way to the disk. A queue that `is_filling` counts one more, so
    /// that the queue neither ends nor seems idle.
    pub committing: usize,
    /// Sequence numbers that were given to messages that had one already.
    pub renumbered: u64,
    /// Messages that the overflow policy has dropped or evicted, wherever they went.
    pub missed: u64,
    /// Both are made on first need.
    pub identities: Option<Box<Identities>>,
    pub dates: Option<Box<DateWatch>>,
    pub moves: Moves,
    pub alarms: Alarms,
    pub idle_waiters: WaitList<Goal>,
    pub standstill: Option<Box<Standstill>>,
    /// The error of the latest retry.
    pub last_error: Option<Box<str>>,
    /// Only the terms that the fields above do not already give.
    pub books: QueueStats,
}

impl<T> State<T> {
    pub fn new(options: &QueueOptions, phase: Phase) -> Self {
        Self {
            plain_room: 0,
            next_seq: 0,
            receivers: 1,
            log: None,
            is_filling: false,
            was_purged: false,
            fanout: None,
            consumers: Consumers::default(),
            buffers: Buffers::default(),
            schedule: None,
            in_outbox: 0,
            is_outbox_open: false,
            phase,
            is_paused: false,
            is_winding_down: false,
            is_continuing: false,
            emptying: 0,
            watches_acks: false,
            gathering: AdaptiveSkip::default(),
            publishers: Default::default(),
            reserved: Load::default(),
            committing: 0,
            handed_out: 0,
            renumbered: 0,
            missed: 0,
            identities: None,
            dates: None,
            moves: Moves::default(),
            alarms: Alarms::default(),
            idle_waiters: WaitList::default(),
            standstill: None,
            last_error: None,
            books: QueueStats::empty(options),
        }
    }

    /// Reads from the schedule without making one.
    #[inline]
    pub fn scheduled<N: Default>(&self, read: impl FnOnce(&Schedule<T>) -> N) -> N {
        self.schedule.as_deref().map(read).unwrap_or_default()
    }

    #[inline]
    pub fn counts(&self) -> Counts {
        self.scheduled(|schedule| schedule.counts)
    }

    /// How many messages are in the buffers and the schedule.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffers.len() + self.counts().total
    }

    #[inline]
    pub fn take_seq(&mut self) -> u64 {
        self.next_seq += 1;
        self.next_seq - 1
    }
}

/// A locked queue, with both of its shortcuts called in. End it with [`Self::unlock`].
pub(crate) struct QueueGuard<'a, T> {
    pub(super) queue: &'a Queue<T>,
    pub(super) state: Guard<'a, State<T>>,
    pub(super) deferred: Deferred,
    /// Read on first need, then fixed.
    pub(super) now: Option<Time>,
    /// Whether more was due than one slice could do. The queue's alarm sees to the rest.
    pub(super) is_behind: bool,
    /// How many messages the overflow policy has lost, for one event on unlocking.
    pub(super) dropped: u32,
    /// Whether a message with a delay has come in, for which another may have to be evicted.
    pub(super) has_new_scheduled: bool,
    /// Whether the caller takes one message at a time, so that the outbox would serve it.
    pub(super) fills_outbox: bool,
}

impl<T: Send + 'static> Queue<T> {
    /// `now` is the time, if the caller has just read the clock.
    pub fn lock(&self, now: Option<Time>) -> QueueGuard<'_, T> {
        let mut guard = QueueGuard::of(self, self.state.lock(), now);
        guard.run_due();
        guard
    }

    /// The caller must hold no lock.
    #[inline]
    pub fn update<R>(&self, operation: impl FnOnce(&mut QueueGuard<'_, T>) -> R) -> R {
        self.update_at(None, operation)
    }

    /// Like [`Self::lock`] and then unlocking, but the guard is never moved, which would stall the processor.
    #[inline(always)]
    pub fn update_at<R>(&self, now: Option<Time>, operation: impl FnOnce(&mut QueueGuard<'_, T>) -> R) -> R {
        let mut guard = QueueGuard::of(self, self.state.lock(), now);
        guard.run_due();
        let result = operation(&mut guard);
        guard.maintain();
        drop(guard.state);
        guard.deferred.run();
        result
    }

    /// For a caller that holds the topology's lock, or is itself running `deferred`.
    pub fn update_deferring<R>(
        &self,
        deferred: &mut Deferred,
        operation: impl FnOnce(&mut QueueGuard<'_, T>) -> R,
    ) -> R {
        let mut guard = self.lock(None);
        let result = operation(&mut guard);
        deferred.append(guard.unlock());
        result
    }

    /// One step of a long job. Other callers get the lock first.
    pub(super) fn update_slice<R>(&self, operation: impl FnOnce(&mut QueueGuard<'_, T>) -> R) -> R {
        self.state.give_way();
        self.update(operation)
    }
}

impl<'a, T: Send + 'static> QueueGuard<'a, T> {
    #[inline(always)]
    pub(super) fn of(queue: &'a Queue<T>, mut state: Guard<'a, State<T>>, now: Option<Time>) -> Self {
        state.stop_fanout();
        state.plain_room = 0;
        queue.recall_outbox(&mut state);
        Self {
            queue,
            state,
            deferred: Deferred::default(),
            now,
            is_behind: false,
            dropped: 0,
            has_new_scheduled: false,
            fills_outbox: false,
        }
    }

    /// The caller must run the result once it holds no lock.
    #[must_use]
    #[inline]
    pub fn unlock(mut self) -> Deferred {
        self.maintain();
        self.deferred
    }

    /// Restores the queue's invariants.
    ///
    /// Eviction comes first: of a message that is both overdue and one too many, RabbitMQ says that it
    /// was one too many.
    pub(super) fn maintain(&mut self) {
        let mut is_done = true;
        match self.state.log {
            Some(_) => self.maintain_log(),
            None => is_done = self.evict_excess(),
        }
        // Only a change that has read the clock can have added something that is due.
        if self.now.is_some() && !self.is_behind {
            self.run_due();
        }
        is_done &= self.admit_due();
        is_done &= self.share_room();
        self.watch_acks();
        is_done &= self.wake_consumers();
        self.wake_idle_waiters();
        self.plan_alarms();
        let state = &*self.state;
        let crowd = state.receivers as usize + state.publishers[0].sleeping() + state.counts().total;
        self.queue.state.set_crowded(crowd > CROWD);
        if self.dropped > 0 {
            self.report_drops();
        }
        if !is_done && !self.state.is_continuing {
            self.continue_later();
        }
    }

    #[cold]
    fn continue_later(&mut self) {
        self.state.is_continuing = true;
        self.defer(|queue, deferred| {
            queue.state.give_way();
            queue.update_deferring(deferred, |guard| guard.state.is_continuing = false);
        });
    }

    /// Runs `task` after unlocking.
    pub(super) fn defer(&mut self, task: impl FnOnce(&Arc<Queue<T>>, &mut Deferred) + Send + 'static) {
        let queue = self.queue.this.upgrade().expect("whoever locks a queue holds the queue");
        self.deferred.push(move |deferred| task(&queue, deferred));
    }

    pub fn drop_later(&mut self, value: impl Send + 'static) {
        self.deferred.drop_later(value);
    }

    #[inline]
    pub(super) fn now(&mut self) -> Time {
        *self.now.get_or_insert_with(|| self.queue.services.clocks.timer().now())
    }

    #[inline]
    pub(super) fn options(&self) -> &QueueOptions {
        &self.queue.spec.options
    }

    #[inline]
    pub(super) fn schedule(&mut self) -> &mut Schedule<T> {
        self.state.schedule.get_or_insert_with(|| Schedule::new(&self.queue.spec.options))
    }

    pub fn phase(&self) -> Phase {
        self.state.phase
    }

    /// Deliveries that are out, and dead letters on their way.
    pub(super) fn unsettled(&self) -> usize {
        (self.state.handed_out - self.queue.acks.count()) as usize + self.state.moves.fresh
    }

    pub(super) fn stats(&self) -> QueueStats {
        let (state, counts, acked) = (&*self.state, self.state.counts(), self.queue.acks.count());
        let weight = state.scheduled(|schedule| schedule.weight) + state.moves.parked_weight;
        QueueStats {
            ready: state.buffers.len() + counts.available + counts.behind,
            delayed: counts.all_scheduled() + counts.retrying,
            scheduled: counts.all_scheduled(),
            retrying: counts.retrying,
            parked: counts.parked + state.moves.parked,
            unsettled: (state.handed_out - acked) as usize + state.moves.fresh,
            accepted: state.books.accepted + state.next_seq - state.renumbered,
            acked: state.books.acked + acked,
            blocked_publishers: state.publishers.iter().map(WaitList::sleeping).sum(),
            weight: usize::try_from(weight).unwrap_or(usize::MAX),
            paused: state.is_paused,
            ..state.books
        }
    }
}
