//! Telling the operator: `tracing` warnings, at a bounded rate, and events. All of it runs unlocked.

use std::time::Duration;

use parking_lot::Mutex;

use super::Queue;
use super::ending::UNSETTLED_LIMIT;
use crate::events::Event;
use crate::message::{DeathReason, Parking};
use crate::sync::contain;
use crate::timer::Time;

/// The least time between two warnings of one concern from one queue.
const QUIET: Duration = Duration::from_secs(10);

/// Something that happened under the locks.
pub(super) enum Notice {
    Abandoned { attempt: u32 },
    StoodStill { unsettled: usize },
    Parked { parking: Parking, detail: Option<String>, error: Option<Box<str>> },
    DeadLettered(DeathReason),
}

#[derive(Clone, Copy)]
pub(crate) enum Concern {
    Abandoned,
    Parked,
    Blocked,
    Failed,
    Panicked,
    StoodStill,
}

/// Allocated by the first warning.
#[derive(Default)]
pub(super) struct Throttle(Mutex<Option<Box<[Quiet; 6]>>>);

/// When a concern may next be raised, and how often it has been held back.
type Quiet = (Time, u64);

impl<T: Send + 'static> Queue<T> {
    /// Calls `warn` with the queue's name and the number of like warnings left out, or leaves it out.
    pub fn warn(&self, concern: Concern, warn: impl FnOnce(&str, u64)) {
        let now = self.services.clocks.timer().now();
        let mut concerns = self.throttle.0.lock();
        let (next, suppressed) = &mut concerns.get_or_insert_default()[concern as usize];
        if now < *next {
            *suppressed += 1;
            return;
        }
        *next = now.after(QUIET);
        let suppressed = std::mem::take(suppressed);
        drop(concerns);
        contain(|| warn(&self.spec.name, suppressed));
    }

    pub fn report_dropped(&self, count: u64) {
        self.services.feeds.emit(|| Event::Dropped { queue: self.spec.name.to_string(), count });
    }

    pub(super) fn report(&self, notice: Notice) {
        let (feeds, name) = (&self.services.feeds, || self.spec.name.to_string());
        match notice {
            Notice::StoodStill { unsettled } => self.warn(Concern::StoodStill, |queue, suppressed| {
                tracing::warn!(
                    target: "leveret", queue, unsettled, suppressed,
                    "a consumer of a closed queue has ended because no delivery was settled for {UNSETTLED_LIMIT:?}, \
                     and it will miss any retry; to hold many deliveries use `recv_batch`, and for long jobs use `handle`"
                );
            }),
            Notice::Abandoned { attempt } if std::thread::panicking() => self.warn(Concern::Panicked, |queue, suppressed| {
                tracing::warn!(
                    target: "leveret", queue, attempt, suppressed,
                    "a panic dropped a delivery, which counts as a failed attempt; see the panic's own message"
                );
            }),
            Notice::Abandoned { attempt } => self.warn(Concern::Abandoned, |queue, suppressed| {
                tracing::warn!(
                    target: "leveret", queue, attempt, suppressed,
                    "a delivery was dropped unsettled and counts as a failed attempt; call `ack` when its work is done"
                );
            }),
            Notice::Parked { parking, detail, error } => {
                feeds.emit(|| Event::Parked { queue: name(), parking });
                self.warn(Concern::Parked, |queue, suppressed| {
                    let obstacle = detail.unwrap_or_else(|| parking.obstacle.to_string());
                    tracing::warn!(
                        target: "leveret", queue, error = error.as_deref(), suppressed,
                        "a message was parked: {}, and {obstacle}; see `take_parked` and `replay_parked`", parking.failure()
                    );
                });
            }
            Notice::DeadLettered(reason) => feeds.emit(|| Event::DeadLettered { queue: name(), reason }),
        }
    }
}

pub(super) fn warn_of_loss(queue: &str, messages: usize) {
    contain(|| {
        tracing::warn!(
            target: "leveret", queue, messages,
            "the broker was dropped with messages still in a queue; call `shutdown` first to drain them"
        );
    });
}
