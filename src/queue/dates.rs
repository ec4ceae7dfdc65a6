//! Delays that end at a date. The queue's clock is monotonic, so when the system's date is corrected, the
//! queue works out those delays again.

use std::time::Duration;

use super::admin::Selection;
use super::schedule::Status;
use super::{Queue, QueueGuard};
use crate::timer::{Date, Time};

/// How often a queue with such delays looks at the system's date.
const LOOK_EVERY: Duration = Duration::from_secs(30);

/// A smaller difference between the two clocks is left alone.
const TOLERANCE: Duration = Duration::from_secs(1);

pub(super) struct DateWatch {
    /// The date at which the queue's clock read zero, as of the last look.
    origin: Date,
    pub next_look: Time,
    /// Whether a message has come while the origin was another. The date may be changed back before the next look.
    has_moved_meanwhile: bool,
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// Follows the arrival of a message whose delay ends at a date.
    pub(super) fn watch_dates(&mut self) {
        let origin = self.queue.services.clocks.timer().origin();
        if let Some(watch) = &mut self.state.dates {
            watch.has_moved_meanwhile |= watch.origin.distance_to(origin) > TOLERANCE;
        } else {
            let next_look = self.next_look();
            self.state.dates = Some(Box::new(DateWatch { origin, next_look, has_moved_meanwhile: false }));
        }
    }

    fn next_look(&mut self) -> Time {
        self.now().after(LOOK_EVERY).max(self.queue.services.clocks.timer().horizon())
    }

    pub(super) fn look_at_date(&mut self) {
        let (origin, next_look, counts) =
            (self.queue.services.clocks.timer().origin(), self.next_look(), self.state.counts());
        let Some(mut watch) = self.state.dates.take() else { return };
        if counts.scheduled + counts.retrying + counts.postponed == 0 {
            return;
        }
        if watch.has_moved_meanwhile || watch.origin.distance_to(origin) > TOLERANCE {
            (watch.origin, watch.has_moved_meanwhile) = (origin, false);
            self.defer(move |queue, _| queue.follow_date(origin));
        }
        watch.next_look = next_look;
        self.state.dates = Some(watch);
    }
}

impl<T: Send + 'static> Queue<T> {
    fn follow_date(&self, origin: Date) {
        let status = |status| matches!(status, Status::Scheduled | Status::Retrying | Status::Postponed);
        let correct = |guard: &mut QueueGuard<'_, T>, slot, (): &mut ()| {
            if let Some(date) = guard.schedule().date(slot) {
                let due = date.time_from(origin).max(guard.now());
                guard.schedule().move_due(slot, due);
            }
        };
        self.sweep(Selection { status, envelope: None }, correct, drop);
    }
}
