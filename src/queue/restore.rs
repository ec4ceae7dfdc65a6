//! Giving a new durable queue the messages of earlier runs.
//!
//! The schedule is built before the queue exists, so no lock is held for the length of the backlog.

use std::sync::Arc;

use super::admin::Selection;
use super::schedule::{Placement, Schedule, Status};
use super::{Entry, Phase, Queue, QueueGuard, RecordId, Removed, SLICE};
use crate::message::{DeathReason, Message, Obstacle};
use crate::options::QueueOptions;
use crate::sync::Deferred;

/// The contents of a queue that is about to be made.
pub(crate) struct Restored<T> {
    options: QueueOptions,
    schedule: Box<Schedule<T>>,
    count: u64,
    /// Messages that have no attempt left.
    exhausted: Vec<Entry>,
    last_error: Option<Box<str>>,
}

impl<T> Restored<T> {
    pub fn new(options: &QueueOptions) -> Self {
        let (options, schedule) = (options.clone(), Schedule::new(options));
        Self { options, schedule, count: 0, exhausted: Vec::new(), last_error: None }
    }

    /// Adds a message behind those added before. This fills in `entry.seq`, limits the level to the
    /// queue's maximum, and drops a message that is to wait on disk.
    pub fn push(&mut self, entry: Entry, message: Message<T>, mut placement: Placement) {
        let entry = Entry { seq: self.count, ..entry };
        self.count += 1;
        placement.level = placement.level.min(self.options.max_level());
        match &mut placement.status {
            // Otherwise the letter would be tried again, though this run has no exchange to try.
            Status::Parked(_, obstacle) if self.options.dead_letter.is_none() => {
                *obstacle = Obstacle::NoDeadLetterExchange;
            }
            Status::Parked(..) => {}
            _ if message.envelope.history().failures >= self.options.max_attempts => {
                return self.exhausted.push(entry);
            }
            Status::Retrying => self.last_error = message.last_error().map(Into::into),
            _ => {}
        }
        let slot = match placement.status.holds_key() {
            true => self.schedule.insert_without_key(&entry, placement),
            false => self.schedule.insert(&entry, placement),
        };
        if self.schedule.keeps_body(entry.record, placement.status) {
            *self.schedule.message_place(slot) = Some(message);
        }
    }
}

impl<T: Send + 'static> Queue<T> {
    /// Fills a queue that has had no message yet.
    pub fn restore(self: &Arc<Self>, restored: Restored<T>, deferred: &mut Deferred) {
        let Restored { schedule, count, exhausted, last_error, .. } = restored;
        self.update_deferring(deferred, |guard| {
            guard.follow_shutdown();
            // With the clock read, unlocking does what has fallen due since the last run.
            guard.now();
            let state = &mut *guard.state;
            (state.schedule, state.next_seq, state.last_error) = (Some(schedule), count, last_error);
            state.moves.fresh += exhausted.len();
        });
        let queue = Arc::clone(self);
        deferred.push(move |_| {
            for slice in exhausted.chunks(SLICE) {
                queue.update_slice(|guard| {
                    guard.state.moves.fresh -= slice.len();
                    let removed = slice.iter().map(|&entry| Removed { entry, message: None });
                    removed.for_each(|removed| guard.give_up(removed, DeathReason::MaxAttempts));
                });
            }
        });
    }

    /// Tries again to dead-letter the `chosen` messages that found no route.
    pub fn retry_unroutable(&self, chosen: impl Fn(RecordId) -> bool) {
        if self.update(|guard| guard.state.counts().parked == 0) {
            return;
        }
        let status = |status| matches!(status, Status::Parked(_, Obstacle::NoRoute));
        let retry = |guard: &mut QueueGuard<'_, T>, slot, (): &mut ()| {
            if guard.state.phase < Phase::Stopped && guard.schedule().entry(slot).record.is_some_and(&chosen)
            {
                guard.retry_parked(slot);
            }
        };
        self.sweep(Selection { status, envelope: None }, retry, drop);
    }
}
