//! The errors whose cause and cure depend on what a queue holds.

use std::fmt;
use std::time::Duration;

use crate::resource::TEMPORARY_PREFIX;
use crate::routing::BindingInfo;
use crate::stats::QueueStats;

/// What explains an [`Error::Full`](crate::Error::Full), beyond the queue's counters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FullDetails {
    /// Whether the refused message has a delay, and so needed room under `max_delayed`.
    pub is_scheduled: bool,
    /// Whether the publisher blocked its thread while it waited.
    pub blocked_thread: bool,
    /// The error of the queue's latest retry, if that retry gave one.
    pub last_error: Option<String>,
    /// The bindings of a temporary queue, whose name tells nothing. Empty for a named queue.
    pub bindings: Vec<BindingInfo>,
}

pub(super) fn full(
    queue: &String,
    stats: &QueueStats,
    waited: &Duration,
    details: &FullDetails,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    write!(f, "queue {queue:?}")?;
    for (index, BindingInfo { source, binding, .. }) in details.bindings.iter().enumerate() {
        let lead = if index == 0 { ", which listens to" } else { " and" };
        write!(f, "{lead} {:?} on exchange {source:?}", binding.to_string())?;
    }
    f.write_str(if details.bindings.is_empty() { " is " } else { ", is " })?;
    if waited.is_zero() { write!(f, "full") } else { write!(f, "still full after {waited:?}") }?;

    let is_too_heavy = stats.max_weight.is_some() && stats.scheduled < stats.max_delayed;
    if details.is_scheduled && !is_too_heavy {
        let QueueStats { max_delayed, scheduled, .. } = stats;
        return write!(
            f,
            " (max_delayed {max_delayed}: {scheduled} scheduled); wait until some are due, or raise `max_delayed`"
        );
    }
    write!(f, " (capacity {}", stats.capacity)?;
    if let Some(max_weight) = stats.max_weight {
        write!(f, ", weight {} of {max_weight}", stats.weight)?;
    }
    write!(f, ": {} ready, ", stats.ready)?;
    // Scheduled messages take no capacity, so they can be the cause only by their weight.
    let is_short_of_weight =
        stats.max_weight.is_some() && (details.is_scheduled || stats.depth() < stats.capacity);
    let scheduled = if is_short_of_weight { stats.scheduled } else { 0 };
    for (count, state) in [(stats.retrying, "retrying"), (scheduled, "scheduled"), (stats.parked, "parked")] {
        if count > 0 {
            write!(f, "{count} {state}, ")?;
        }
    }
    write!(f, "{}); ", consumers(stats))?;

    let raise = if is_short_of_weight { "or raise `max_weight`" } else { "or raise the capacity" };
    if stats.parked > stats.ready.max(stats.retrying).max(scheduled) {
        write!(f, "replay or take the parked messages, {raise}")
    } else if stats.retrying > stats.ready.max(scheduled) {
        f.write_str("its messages keep failing")?;
        details.last_error.iter().try_for_each(|error| write!(f, ", last with {error:?}"))?;
        write!(f, ": fix that failure, lower `max_attempts`, {raise}")
    } else if scheduled > stats.ready {
        write!(f, "wait for the scheduled messages, {raise}")
    } else if stats.paused {
        write!(f, "the queue is paused: call `resume`, {raise}")
    } else {
        write!(f, "{}, {raise}", cure_for_backlog(queue, stats))?;
        if details.blocked_thread {
            f.write_str("; in async code use `send_async` or `publish_async`, since a blocking call stops the tasks on its thread")?;
        }
        Ok(())
    }
}

fn cure_for_backlog(queue: &str, stats: &QueueStats) -> &'static str {
    match stats.consumers {
        0 => "start a consumer",
        1 if queue.starts_with(TEMPORARY_PREFIX) => {
            "a listener has fallen behind: receive from it, drop it, use `listen_latest`"
        }
        _ => "add consumers, publish more slowly",
    }
}

pub(super) fn busy(
    queue: &String,
    stats: &QueueStats,
    next_due: &Option<Duration>,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let QueueStats { ready, delayed, unsettled, .. } = *stats;
    write!(
        f,
        "queue {queue:?} is still busy ({ready} ready, {delayed} delayed, {unsettled} unsettled, {}); ",
        consumers(stats)
    )?;
    if let Some(next_due) = next_due {
        write!(f, "its next delayed message is due in {next_due:.1?}; ")?;
    }
    f.write_str(if stats.is_idle() {
        "its parked messages wait for room in a dead-letter queue; wait longer, or consume that queue"
    } else if stats.paused && ready > 0 {
        "the queue is paused: call `resume`"
    } else if ready + unsettled == 0 && next_due.is_some() {
        "wait longer, or in a test advance the `ManualClock`"
    } else {
        "wait longer, or check that its consumers run and settle"
    })
}

fn consumers(stats: &QueueStats) -> String {
    format!("{} consumer{}", stats.consumers, if stats.consumers == 1 { "" } else { "s" })
}
