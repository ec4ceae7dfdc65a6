//! Giving a new durable queue the messages of earlier runs.
//!
//! The schedule is built before the queue exists, so no lock is held for the length of the backlog.

use std::sync::Arc;

use super::admin::Selection;
use super::dedup_table::{IdHash, IdTable, StoredId, Window};
use super::schedule::{Placement, Schedule, Status};
use super::{Entry, Phase, Queue, QueueGuard, RecordId, Removed, SLICE};
use crate::message::{DeathReason, Message, Obstacle};
use crate::options::QueueOptions;
use crate::sync::Deferred;
use crate::timer::{Date, Time};

/// The contents of a queue that is about to be made.
pub(crate) struct Restored<T> {
    options: QueueOptions,
    schedule: Box<Schedule<T>>,
    count: u64,
    /// Messages that have no attempt left.
    exhausted: Vec<Entry>,
    last_error: Option<Box<str>>,
    /// `None` unless the queue deduplicates.
    ids: Option<IdTable>,
    /// The end of a window that starts now.
    window_end: Time,
    has_dates: bool,
}

impl<T> Restored<T> {
    pub fn new(options: &QueueOptions, now: Time) -> Self {
        Self {
            options: options.clone(),
            schedule: Schedule::new(options),
            count: 0,
            exhausted: Vec::new(),
            last_error: None,
            ids: options.deduplicate.map(|_| IdTable::default()),
            window_end: now.after(options.deduplicate.unwrap_or_default()),
            has_dates: false,
        }
    }

    /// Adds an id whose window ends at `until`. Ids come before messages, oldest first. Returns the number
    /// of a record that is not needed: this one, or an earlier one of the same id.
    pub fn push_id(&mut self, id: IdHash, until: Time, number: u64) -> Option<u64> {
        let Some(ids) = &mut self.ids else { return Some(number) };
        ids.remember(id, Window::Open, until.min(self.window_end), 0, StoredId::new(number))
            .map(StoredId::get)
    }

    /// Adds a message behind those added before. This fills in the entry's `seq` and `identity`, limits the
    /// level to the queue's maximum, and drops a message that is to wait on disk. `due_date` is the
    /// placement's `due` as a date.
    pub fn push(
        &mut self,
        mut entry: Entry,
        message: Message<T>,
        mut placement: Placement,
        due_date: Option<Date>,
    ) {
        entry.seq = self.count;
        self.count += 1;
        if let Some((ids, id)) = self.ids.as_mut().zip(message.id()) {
            let id = IdHash::of(id);
            ids.add_holder(id, self.window_end);
            entry.identity = Some(id.identity);
        }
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
        if let Some(date) = due_date {
            self.schedule.set_date(slot, date);
            self.has_dates = true;
        }
        if self.schedule.keeps_body(entry.record, placement.status) {
            *self.schedule.message_place(slot) = Some(message);
        }
    }
}

impl<T: Send + 'static> Queue<T> {
    /// Fills a queue that has had no message yet.
    pub fn restore(self: &Arc<Self>, restored: Restored<T>, deferred: &mut Deferred) {
        let Restored { schedule, count, exhausted, last_error, ids, has_dates, .. } = restored;
        self.update_deferring(deferred, |guard| {
            guard.follow_shutdown();
            // With the clock read, unlocking does what has fallen due since the last run.
            guard.now();
            let state = &mut *guard.state;
            (state.schedule, state.next_seq, state.last_error) = (Some(schedule), count, last_error);
            state.moves.fresh += exhausted.len();
            ids.into_iter().for_each(|ids| state.identities().ids = Some(ids));
            if has_dates {
                guard.watch_dates();
            }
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
