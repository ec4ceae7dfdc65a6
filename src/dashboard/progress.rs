//! How a queue's consumers are getting on, worked out from one reading of its counters to the next.

use std::time::Duration;

use crate::options::Overflow;
use crate::stats::QueueInfo;
use crate::timer::Time;

/// How long consumers may settle nothing before that is trouble, and how long a failure is recent.
const TROUBLE_AFTER: Duration = Duration::from_secs(10);

/// What the readings so far say of one queue's consumers.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    read_at: Time,
    outcomes: Outcomes,
    /// Whether any message was settled or dead-lettered between the last two readings.
    pub is_moving: bool,
    /// Since when every reading has found ready messages and a consumer, with nothing settled.
    ready_since: Option<Time>,
    /// Since when every reading has found unsettled deliveries, with nothing settled.
    unsettled_since: Option<Time>,
    /// The last reading to find that a delivery had been settled.
    settled_at: Time,
    /// The last reading to find that a delivery had failed.
    failed_at: Option<Time>,
    /// Counts of deliveries, in which an older delivery weighs less.
    recent_failures: f64,
    recent_successes: f64,
}

/// What has become of a queue's messages so far.
#[derive(Clone, Copy, Default, PartialEq)]
struct Outcomes {
    succeeded: u64,
    retried: u64,
    given_up: u64,
}

impl Outcomes {
    fn of(QueueInfo { stats, .. }: &QueueInfo) -> Self {
        Self {
            succeeded: stats.acked + stats.discarded,
            retried: stats.retried,
            given_up: stats.dead_lettered + stats.parked as u64,
        }
    }
}

impl Progress {
    /// At a queue's first reading, its whole past weighs as much as one delivery.
    pub fn first(queue: &QueueInfo, now: Time) -> Self {
        let outcomes = Outcomes::of(queue);
        let deliveries = (outcomes.succeeded + outcomes.retried).max(1) as f64;
        let recent_failures = outcomes.retried as f64 / deliveries;
        let recent_successes = outcomes.succeeded as f64 / deliveries;
        Self { read_at: now, outcomes, recent_failures, recent_successes, ..Self::default() }.next(queue, now)
    }

    pub fn next(self, queue: &QueueInfo, now: Time) -> Self {
        let (before, outcomes, stats) = (self.outcomes, Outcomes::of(queue), &queue.stats);
        let successes = outcomes.succeeded.saturating_sub(before.succeeded);
        let mut failures = outcomes.retried.saturating_sub(before.retried);
        if !may_give_up_by_itself(queue) {
            failures += outcomes.given_up.saturating_sub(before.given_up);
        }
        let is_quiet = successes + failures == 0;
        let since =
            |earlier: Option<Time>, holds: bool| holds.then(|| earlier.filter(|_| is_quiet).unwrap_or(now));
        let weight = (-now.since(self.settled_at).div_duration_f64(TROUBLE_AFTER)).exp();
        // A quiet spell changes nothing, so the share of failures lasts through a backoff of any length.
        let (settled_at, weight) = if is_quiet { (self.settled_at, 1.0) } else { (now, weight) };
        Self {
            read_at: now,
            outcomes,
            is_moving: outcomes != before,
            ready_since: since(self.ready_since, stats.ready > 0 && stats.consumers > 0 && !stats.paused),
            unsettled_since: since(self.unsettled_since, stats.unsettled > 0),
            settled_at,
            failed_at: if failures > 0 { Some(now) } else { self.failed_at },
            recent_failures: self.recent_failures * weight + failures as f64,
            recent_successes: self.recent_successes * weight + successes as f64,
        }
    }

    /// How long ready messages have waited beside a consumer, if that is too long.
    pub fn stalled_for(&self) -> Option<Duration> {
        self.too_long(self.ready_since)
    }

    /// How long deliveries have been out with none settled, if that is too long.
    pub fn stuck_for(&self) -> Option<Duration> {
        self.too_long(self.unsettled_since)
    }

    pub fn has_just_failed(&self) -> bool {
        self.failed_at.is_some_and(|at| self.read_at.since(at) < TROUBLE_AFTER)
    }

    /// The share of recent deliveries that failed, from 0 to 1.
    pub fn failure_share(&self) -> f64 {
        self.recent_failures / (self.recent_failures + self.recent_successes).max(f64::MIN_POSITIVE)
    }

    fn too_long(&self, since: Option<Time>) -> Option<Duration> {
        since.map(|since| self.read_at.since(since)).filter(|span| *span >= TROUBLE_AFTER)
    }
}

/// The counters do not tell a rejected dead letter from one that expired or was evicted. Where the
/// queue may be the cause, a dead letter is not put down to a consumer.
fn may_give_up_by_itself(QueueInfo { options, stats, .. }: &QueueInfo) -> bool {
    let may_expire = options.ttl.is_some() && stats.ready > 0;
    let may_evict = options.overflow == Overflow::DropOldest && stats.ready > 0;
    options.dead_letter.is_some() && (stats.consumers == 0 || may_expire || may_evict)
}
