//! Receipts, counters and listings.

use std::fmt;
use std::ops::AddAssign;

use crate::options::{ExchangeOptions, QueueOptions};

/// What became of a published message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// How many queues took it.
    pub queued: usize,
    /// How many queues matched but were full, and dropped it under [`DropNewest`](crate::Overflow::DropNewest).
    pub dropped: usize,
}

impl Receipt {
    /// Whether no queue matched.
    pub fn is_unroutable(&self) -> bool {
        self.queued == 0 && self.dropped == 0
    }
}

/// What became of a published batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchReceipt {
    /// How many messages the batch had.
    pub published: usize,
    /// How many of them matched no queue.
    pub unroutable: usize,
    /// How many copies queues took.
    pub queued: usize,
    /// How many copies full queues dropped.
    pub dropped: usize,
}

impl BatchReceipt {
    /// The sum of `count` messages that each got `receipt`.
    #[inline]
    pub(crate) fn of(count: usize, receipt: Receipt) -> Self {
        Self {
            published: count,
            unroutable: if receipt.is_unroutable() { count } else { 0 },
            queued: count * receipt.queued,
            dropped: count * receipt.dropped,
        }
    }
}

impl AddAssign for BatchReceipt {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.published += other.published;
        self.unroutable += other.unroutable;
        self.queued += other.queued;
        self.dropped += other.dropped;
    }
}

/// One queue's books, read at one moment.
///
/// Every accepted message stands under exactly one term:
///
/// ```text
/// accepted = acked + discarded + expired + dropped + purged + dead_lettered + taken + held()
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Waiting for a consumer, including those behind an earlier message with their ordering key.
    pub ready: usize,
    /// Waiting for their delay or their retry backoff to pass.
    pub delayed: usize,
    /// Given up on, and kept until someone replays or takes them.
    pub parked: usize,
    /// Delivered and not yet settled, or on their way to a dead-letter exchange.
    pub unsettled: usize,

    /// Every message that has ever been routed here and not handed back to its publisher.
    pub accepted: u64,
    /// Acknowledged by a consumer, or received by a listener.
    pub acked: u64,
    /// Discarded by a consumer, or by a temporary queue in place of parking.
    pub discarded: u64,
    /// Out of time, in a queue with no dead-letter exchange.
    pub expired: u64,
    /// Lost to the overflow policy.
    pub dropped: u64,
    /// Removed by a purge, or by deleting the queue.
    pub purged: u64,
    /// Moved to another queue through the dead-letter exchange.
    pub dead_lettered: u64,
    /// Removed by `take_parked` or `take_all`.
    pub taken: u64,

    /// How many times a message has been requeued or set to retry. This is no term of the books.
    pub retried: u64,
    /// Consumers, listeners and callback workers.
    pub consumers: usize,
    /// Publishers waiting for room.
    pub blocked_publishers: usize,
    /// The limit on [`depth`](Self::depth).
    pub capacity: usize,
    /// What the ready, delayed and parked messages weigh; 0 without a weigher.
    pub weight: usize,
    /// The limit on `weight`.
    pub max_weight: Option<usize>,
}

impl QueueStats {
    pub(crate) fn empty(options: &QueueOptions) -> Self {
        Self { capacity: options.capacity, max_weight: options.max_weight, ..Self::default() }
    }

    /// The messages that count against the capacity: ready, delayed and parked.
    pub fn depth(&self) -> usize {
        self.ready + self.delayed + self.parked
    }

    /// The messages that the queue still answers for: its depth, and the unsettled.
    pub fn held(&self) -> usize {
        self.depth() + self.unsettled
    }

    /// Whether no work is left. Parked messages are not work.
    pub fn is_idle(&self) -> bool {
        self.held() == self.parked
    }
}

/// What has been published to one exchange. Messages that reach it from another exchange count there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeStats {
    /// Messages published or dead-lettered to it, unroutable ones included.
    pub published: u64,
    /// Copies that it has handed to queues.
    pub routed: u64,
    /// Messages that matched no queue.
    pub unroutable: u64,
}

/// A queue, as listed by [`Broker::queues`](crate::Broker::queues).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its name.
    pub name: String,
    /// The Rust type of its messages, once a typed call has fixed one.
    pub type_name: Option<&'static str>,
    /// How it was declared.
    pub options: QueueOptions,
    /// Its counters.
    pub stats: QueueStats,
}

/// An exchange, as listed by [`Broker::exchanges`](crate::Broker::exchanges).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeInfo {
    /// Its name.
    pub name: String,
    /// The Rust type of its messages, once a typed call has fixed one. Built-in exchanges have none.
    pub type_name: Option<&'static str>,
    /// How it was declared.
    pub options: ExchangeOptions,
    /// Its counters.
    pub stats: ExchangeStats,
}

/// What [`Broker::shutdown`](crate::Broker::shutdown) left undone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Each queue that still holds a message, parked ones included, in order of name.
    pub left: Vec<QueueInfo>,
}

impl ShutdownReport {
    /// Whether every queue is empty.
    pub fn is_clean(&self) -> bool {
        self.left.is_empty()
    }

    /// How many messages are left in all.
    pub fn total(&self) -> usize {
        self.left.iter().map(|queue| queue.stats.held()).sum()
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_clean() {
            return f.write_str("nothing left");
        }
        write!(f, "{} left", self.total())?;
        self.left.iter().try_for_each(|QueueInfo { name, stats, .. }| {
            let QueueStats { ready, delayed, parked, unsettled, .. } = stats;
            write!(
                f,
                "; queue {name:?}: {ready} ready, {delayed} delayed, {parked} parked, {unsettled} unsettled"
            )
        })
    }
}
