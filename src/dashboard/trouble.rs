//! What can be wrong with a queue, and the sentence that says why.

use super::sampler::QueueRow;
use crate::options::Overflow;
use crate::stats::{QueueInfo, QueueStats};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trouble {
    Full,
    Failing,
    Stuck,
    Stalled,
    Paused,
    Unreadable,
    Parked,
}

impl Trouble {
    /// Worst first.
    pub const ALL: [Self; 7] =
        [Self::Full, Self::Failing, Self::Stuck, Self::Stalled, Self::Paused, Self::Unreadable, Self::Parked];

    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Failing => "failing",
            Self::Stuck => "stuck",
            Self::Stalled => "stalled",
            Self::Paused => "paused",
            Self::Unreadable => "unreadable",
            Self::Parked => "parked",
        }
    }

    /// The troubles of one queue, worst first.
    pub fn of(row: &QueueRow) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|trouble| trouble.affects(row))
    }

    pub fn affects(self, row: &QueueRow) -> bool {
        let (QueueInfo { options, stats, .. }, progress) = (&row.info, &row.progress);
        match self {
            Self::Full => has_no_room(row) || is_at_max_delayed(stats),
            Self::Failing => {
                progress.failure_share() > 0.5 && (progress.has_just_failed() || stats.retrying > 0)
            }
            Self::Stuck => progress.stuck_for().is_some(),
            Self::Paused => stats.paused,
            Self::Stalled if stats.paused => false,
            // With a time to live, a queue that nobody reads may well be meant as a delay.
            Self::Stalled if stats.consumers == 0 => {
                stats.ready > 0 && !progress.is_moving && options.ttl.is_none()
            }
            Self::Stalled => progress.stalled_for().is_some(),
            Self::Unreadable => stats.unreadable > 0,
            Self::Parked => stats.parked > 0,
        }
    }

    /// For a queue that this trouble [affects](Self::affects).
    pub fn why(self, row: &QueueRow) -> String {
        let (stats, progress) = (&row.info.stats, &row.progress);
        match self {
            Self::Full if !has_no_room(row) => format!(
                "The queue holds {} of {}. That limit, max_delayed, binds only messages with a delay. {}.",
                grouped(stats.scheduled),
                count(stats.max_delayed, "scheduled message", "scheduled messages"),
                effect_of_limit(row),
            ),
            Self::Full => format!("{}, and {}. {}.", limit(row), cause_of_backlog(row), effect_of_limit(row)),
            Self::Failing => {
                format!("{:.0}% of recent deliveries failed.", progress.failure_share() * 100.0)
            }
            Self::Stuck => format!(
                "{} unsettled, and none has been settled for {} s. A consumer may be hanging.",
                count(stats.unsettled, "delivery is", "deliveries are"),
                progress.stuck_for().unwrap_or_default().as_secs(),
            ),
            Self::Stalled => {
                format!("{} ready, and {}.", count(stats.ready, "message is", "messages are"), pace(row))
            }
            Self::Paused => format!(
                "The queue hands nothing out until it is resumed. {} ready.",
                count(stats.ready, "message is", "messages are"),
            ),
            Self::Unreadable => format!(
                "{} cannot be decoded. Declare the queue with the earlier type or codec, or call discard_unreadable.",
                count(stats.unreadable, "stored message", "stored messages"),
            ),
            Self::Parked => {
                format!("The queue has given up on {}.", count(stats.parked, "message", "messages"))
            }
        }
    }
}

/// Whether the overflow policy would decide about one more message that has no delay.
pub(super) fn has_no_room(row: &QueueRow) -> bool {
    let stats = &row.info.stats;
    // A busy queue dips below its limit between two publishes, and is full all the same.
    let is_overflowing = stats.blocked_publishers > 0 || row.drop_rate > 0.0;
    stats.depth() >= stats.capacity
        || stats.max_weight.is_some_and(|limit| stats.weight >= limit)
        || (is_overflowing && !is_at_max_delayed(stats))
}

fn is_at_max_delayed(stats: &QueueStats) -> bool {
    stats.scheduled >= stats.max_delayed.max(1)
}

/// The limit that the queue is nearest to.
fn limit(row: &QueueRow) -> String {
    let QueueStats { weight, max_weight, capacity, .. } = row.info.stats;
    let depth = row.info.stats.depth();
    match max_weight {
        Some(limit) if weight as f64 / limit as f64 > depth as f64 / capacity as f64 => {
            format!("The messages weigh {} of the {} allowed", grouped(weight), grouped(limit))
        }
        _ => format!("The queue holds {} of {}", grouped(depth), count(capacity, "message", "messages")),
    }
}

/// Why messages do not leave fast enough.
fn cause_of_backlog(row: &QueueRow) -> String {
    let QueueStats { ready, retrying, scheduled, parked, max_weight, .. } = row.info.stats;
    if parked > ready + retrying {
        format!("{} parked", count(parked, "is", "are"))
    } else if retrying > ready {
        format!("{} for a retry", count(retrying, "waits", "wait"))
    } else if max_weight.is_some() && scheduled > ready {
        format!("{} not due yet", count(scheduled, "is", "are"))
    } else {
        pace(row)
    }
}

/// What the queue's consumers are doing.
fn pace(row: &QueueRow) -> String {
    let consumers = |one, many| count(row.info.stats.consumers, one, many);
    if row.info.stats.paused {
        "it is paused".into()
    } else if row.info.stats.consumers == 0 {
        "it has no consumer".into()
    } else if let Some(span) = row.progress.stalled_for() {
        format!(
            "its {} settled nothing for {} s",
            consumers("consumer has", "consumers have"),
            span.as_secs()
        )
    } else if Trouble::Failing.affects(row) {
        format!("its {} failing", consumers("consumer keeps", "consumers keep"))
    } else {
        format!("its {} only {:.0} a second", consumers("consumer acks", "consumers ack"), row.ack_rate)
    }
}

fn effect_of_limit(row: &QueueRow) -> String {
    match (row.info.options.overflow, row.info.stats.blocked_publishers) {
        (Overflow::Block, 0) => "The next publisher will have to wait".into(),
        (Overflow::Block, blocked) => format!("{} blocked", count(blocked, "publisher is", "publishers are")),
        (Overflow::DropOldest, _) => "Each new message evicts the oldest".into(),
        (Overflow::DropNewest, _) => "New messages are dropped".into(),
    }
}

fn count(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", grouped(number), if number == 1 { one } else { many })
}

/// With commas, as the page writes every other number.
fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
