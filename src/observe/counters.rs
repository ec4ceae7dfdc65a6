//! Which counters the snapshot's tables show, and under which headings.
//!
//! The patterns here name every field, so a new counter does not compile until it has its place. A new
//! counter also needs a series in `metrics`, and a column in the dashboard.

use super::table::Counter;
use super::table::Shown::{Always, UnlessZero};
use crate::stats::{ExchangeStats, QueueStats};

pub(super) fn exchange_counters(stats: &ExchangeStats) -> Vec<Counter> {
    let ExchangeStats { published, forwarded, routed, unroutable, retained, forgotten } = *stats;
    vec![
        ("published", Always, published),
        ("forwarded", UnlessZero, forwarded),
        ("routed", Always, routed),
        ("unroutable", Always, unroutable),
        ("retained", UnlessZero, retained as u64),
        ("forgotten", UnlessZero, forgotten),
    ]
}

/// What a queue holds and who uses the queue, with the counters that are no term of its books.
pub(super) fn queue_state(stats: &QueueStats) -> Vec<Counter> {
    #[rustfmt::skip]
    let QueueStats {
        ready, delayed, parked, unsettled, capacity, consumers, blocked_publishers, scheduled, retrying,
        retried, weight,
        // These are in the books.
        accepted: _, acked: _, discarded: _, expired: _, dropped: _, purged: _, dead_lettered: _, taken: _,
        cancelled: _, redriven: _, superseded: _, duplicates: _, withdrawn: _,
        // These are shown with the options.
        paused: _, unreadable: _, max_delayed: _, max_weight: _,
    } = *stats;
    vec![
        ("ready", Always, ready as u64),
        ("delayed", Always, delayed as u64),
        ("parked", Always, parked as u64),
        ("unsettled", Always, unsettled as u64),
        ("capacity", Always, capacity as u64),
        ("consumers", Always, consumers as u64),
        ("blocked", Always, blocked_publishers as u64),
        ("scheduled", UnlessZero, scheduled as u64),
        ("retrying", UnlessZero, retrying as u64),
        ("retried", UnlessZero, retried),
        ("weight", UnlessZero, weight as u64),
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
        ("superseded", UnlessZero, stats.superseded),
        ("duplicates", UnlessZero, stats.duplicates),
        ("withdrawn", UnlessZero, stats.withdrawn),
        ("held", Always, stats.held() as u64),
    ]
}
