//! Which counters the snapshot's tables show, and under which headings.

use super::table::{Counter, Shown::*};
use crate::stats::{ExchangeStats, QueueStats};

pub(super) fn exchange_counters(stats: &ExchangeStats) -> Vec<Counter> {
    vec![
        ("published", Always, stats.published),
        ("forwarded", UnlessZero, stats.forwarded),
        ("routed", Always, stats.routed),
        ("unroutable", Always, stats.unroutable),
    ]
}

/// What a queue holds and who uses the queue, with the counters that are no term of its books.
pub(super) fn queue_state(stats: &QueueStats) -> Vec<Counter> {
    vec![
        ("ready", Always, stats.ready as u64),
        ("delayed", Always, stats.delayed as u64),
        ("parked", Always, stats.parked as u64),
        ("unsettled", Always, stats.unsettled as u64),
        ("capacity", Always, stats.capacity as u64),
        ("consumers", Always, stats.consumers as u64),
        ("blocked", Always, stats.blocked_publishers as u64),
        ("scheduled", UnlessZero, stats.scheduled as u64),
        ("retrying", UnlessZero, stats.retrying as u64),
        ("retried", UnlessZero, stats.retried),
        ("weight", UnlessZero, stats.weight as u64),
    ]
}

/// The first counter is the sum of the others.
pub(super) fn queue_books(stats: &QueueStats) -> Vec<Counter> {
    vec![
        ("accepted", Always, stats.accepted),
        ("acked", Always, stats.acked),
        ("discarded", Always, stats.discarded),
        ("expired", Always, stats.expired),
        ("dropped", Always, stats.dropped),
        ("purged", Always, stats.purged),
        ("dead-lettered", Always, stats.dead_lettered),
        ("taken", Always, stats.taken),
        ("cancelled", UnlessZero, stats.cancelled),
        ("redriven", UnlessZero, stats.redriven),
        ("withdrawn", UnlessZero, stats.withdrawn),
        ("held", Always, stats.held() as u64),
    ]
}
