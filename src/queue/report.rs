//! Telling the operator, with `tracing` warnings at a bounded rate. All of this runs unlocked.

use std::time::Duration;

use parking_lot::Mutex;

use super::Queue;
use super::ending::UNSETTLED_LIMIT;
use crate::error::Error;
use crate::events::Event;
use crate::message::{Obstacle, Parking};
use crate::sync::contain;
use crate::timer::Time;

/// The least time between two warnings of one concern from one queue.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) enum Concern {
    Abandoned,
    Parked,
    Blocked,
    Failed,
    Panicked,
    StoodStill,
    #[cfg(feature = "durable")]
    Unreadable,
}

/// For each concern, when it may next be raised and how often it has been held back. The first warning
/// allocates the table.
#[derive(Default)]
pub(super) struct Throttle(Mutex<Option<Box<[Quiet; 7]>>>);

type Quiet = (Time, u64);

impl<T: Send + 'static> Queue<T> {
    /// Calls `warn` with the queue's name and the number of like warnings left out, or leaves `warn` out.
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

    pub(super) fn warn_of_abandoned(&self, attempt: u32) {
        let (concern, text) = match std::thread::panicking() {
            true => (
                Concern::Panicked,
                "a panic dropped a delivery, which counts as a failed attempt; see the panic's own message",
            ),
            false => (
                Concern::Abandoned,
                "a delivery was dropped unsettled and counts as a failed attempt; call `ack` when its work is done",
            ),
        };
        self.warn(
            concern,
            |queue, suppressed| tracing::warn!(target: "leveret", queue, attempt, suppressed, "{text}"),
        );
    }

    pub(super) fn warn_of_standstill(&self, unsettled: usize) {
        self.warn(Concern::StoodStill, |queue, suppressed| {
            tracing::warn!(
                target: "leveret", queue, unsettled, suppressed,
                "a consumer of a closed queue has ended because no delivery was settled for {UNSETTLED_LIMIT:?}, \
                 and it will miss any retry; to hold many deliveries use `recv_batch`, and for long jobs use `handle`"
            );
        });
    }

    pub(super) fn report_parked(&self, parking: Parking, detail: Option<String>, error: Option<Box<str>>) {
        self.services.feeds.emit(|| Event::Parked { queue: self.spec.name.to_string(), parking });
        self.warn(Concern::Parked, |queue, suppressed| {
            let obstacle = detail.unwrap_or_else(|| Obstacle::to_string(&parking.obstacle));
            tracing::warn!(
                target: "leveret", queue, error = error.as_deref(), suppressed,
                "a message was parked: {}, and {obstacle}; see `take_parked` and `replay_parked`", parking.failure()
            );
        });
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

pub(super) fn warn_of_blocked_publisher(queue: &str, suppressed: u64, error: &Error) {
    tracing::warn!(target: "leveret", queue, suppressed, "a publisher is blocked: {error}");
}
