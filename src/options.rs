//! What a declaration says about an exchange or a queue.

use std::fmt;
use std::time::Duration;

/// How an exchange chooses among its bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExchangeKind {
    /// Every binding matches.
    Fanout,
    /// A binding matches if its key equals the message's.
    Direct,
    /// Keys are words between dots. In a binding, `*` stands for one word and `#` for any number.
    Topic,
    /// A binding matches by its [`HeaderMatch`](crate::HeaderMatch); keys are ignored.
    Headers,
}

impl fmt::Display for ExchangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fanout => "fanout",
            Self::Direct => "direct",
            Self::Topic => "topic",
            Self::Headers => "headers",
        })
    }
}

/// What a full queue does with one more message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// The publisher waits for room, and gets its message back if none comes in time.
    #[default]
    Block,
    /// The queue takes the new message, and evicts a parked message or else the oldest message of the
    /// lowest priority.
    DropOldest,
    /// The queue drops the new message. Other queues keep their copies, and the receipt tells of the drop.
    DropNewest,
}

/// How long a queue holds a message back before each retry.
///
/// The default doubles from 100 ms to 30 s, with jitter.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use leveret::{Backoff, Broker};
/// let patient = Backoff::exponential(Duration::from_secs(1), Duration::from_secs(600));
/// let webhooks = Broker::new().queue::<String>("webhooks").backoff(patient).declare()?;
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    jitter: bool,
}

impl Backoff {
    /// Starts at `first` and doubles up to `max`, with jitter.
    pub const fn exponential(first: Duration, max: Duration) -> Self {
        Self { first, max, jitter: true }
    }

    /// The same wait every time, with no jitter.
    pub const fn fixed(wait: Duration) -> Self {
        Self { first: wait, max: wait, jitter: false }
    }

    /// Jitter shortens each wait by up to half, at random, so that messages which failed together do not
    /// all return together. Jitter never lengthens a wait.
    #[must_use]
    pub const fn jitter(self, jitter: bool) -> Self {
        Self { jitter, ..self }
    }

    pub(crate) fn starts_above_max(&self) -> bool {
        self.first > self.max
    }

    /// The wait once `attempt`, counted from 1, has failed. `luck` is any random number.
    pub(crate) fn wait(&self, attempt: u32, luck: u64) -> Duration {
        let doublings = attempt.saturating_sub(1).min(96);
        let full = (0..doublings).fold(self.first, |wait, _| wait.saturating_mul(2)).min(self.max);
        if self.jitter { full - full / 2048 * (luck % 1024) as u32 } else { full }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::exponential(Duration::from_millis(100), Duration::from_secs(30))
    }
}

/// When [`Broker::delete_queue_if`](crate::Broker::delete_queue_if) may go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeleteIf {
    /// The queue has no consumer.
    Unused,
    /// The queue has no ready, delayed or parked message. Unsettled deliveries do not count.
    Empty,
    /// The queue is both unused and empty.
    UnusedAndEmpty,
}

/// An exchange's options. [`ExchangeBuilder`](crate::ExchangeBuilder) explains each option.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeOptions {
    /// How the exchange matches bindings.
    pub kind: ExchangeKind,
    /// Where messages go that match no binding.
    pub alternate: Option<String>,
    /// Whether the exchange is deleted with its last binding.
    pub auto_delete: bool,
    /// Whether the exchange refuses publishers.
    pub internal: bool,
    /// For how many keys the exchange keeps the last message.
    pub retain: Option<usize>,
}

/// A queue's options, with the defaults filled in. [`QueueBuilder`](crate::QueueBuilder) explains each
/// option.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueOptions {
    /// How many ready, retrying and parked messages the queue may hold.
    pub capacity: usize,
    /// How many scheduled messages the queue may hold. `None` stands for ten times the capacity.
    pub max_delayed: Option<usize>,
    /// What the queue does when it is full.
    pub overflow: Overflow,
    /// Whether the queue is deleted with its last consumer.
    pub auto_delete: bool,
    /// Whether the queue allows only one consumer at a time.
    pub exclusive: bool,
    /// Whether the broker named the queue.
    pub temporary: bool,
    /// How long a message may stay once its delay has ended.
    pub ttl: Option<Duration>,
    /// The highest priority that the queue tells apart.
    pub max_priority: Option<u8>,
    /// How many times the queue delivers one message.
    pub max_attempts: u32,
    /// How long a message waits before a retry.
    pub backoff: Backoff,
    /// The exchange that gets the queue's dead letters.
    pub dead_letter: Option<String>,
    /// The key that replaces a dead letter's own.
    pub dead_letter_key: Option<String>,
    /// How much the queue's messages may weigh together.
    pub max_weight: Option<usize>,
    /// Whether the queue keeps order per key.
    pub ordered_by: bool,
    /// Whether the queue's messages are kept on disk, which takes the feature `durable`.
    pub durable: bool,
    /// For how long the queue remembers the id of a message that it has accepted.
    pub deduplicate: Option<Duration>,
    /// Whether the queue keeps only the latest message of each routing key, as the queue of a watcher does.
    pub latest_per_key: bool,
}

impl ExchangeOptions {
    pub(crate) fn new(kind: ExchangeKind) -> Self {
        Self { kind, alternate: None, auto_delete: false, internal: false, retain: None }
    }
}

impl QueueOptions {
    /// The highest priority that counts. RabbitMQ takes a maximum of 0 as 1.
    #[inline]
    pub(crate) fn max_level(&self) -> u8 {
        self.max_priority.map_or(0, |max| max.max(1))
    }

    /// The bound on scheduled messages that is in force.
    pub(crate) fn max_scheduled(&self) -> usize {
        self.max_delayed.unwrap_or(self.capacity.saturating_mul(10))
    }

    /// Whether the queue goes with its consumer, so that nobody could come for a parked message. The
    /// outgoing queue of a shared exchange is temporary too, but lasts as long as its bridge.
    pub(crate) fn has_no_parking(&self) -> bool {
        self.temporary && self.auto_delete
    }

    /// These defaults, for a queue that the broker names.
    pub(crate) fn for_temporary_queue(&self) -> Self {
        Self { temporary: true, exclusive: true, auto_delete: true, ..self.clone() }
    }

    /// Whether it is the queue of a `listen_latest`, or one like it, whose messages are there to be lost.
    pub(crate) fn keeps_only_the_latest(&self) -> bool {
        self.temporary && self.auto_delete && self.overflow == Overflow::DropOldest
    }

    /// The options of a queue that sets none, on a broker that sets no defaults.
    pub(crate) fn standard() -> Self {
        Self {
            capacity: 10_000,
            max_delayed: None,
            overflow: Overflow::Block,
            auto_delete: false,
            exclusive: false,
            temporary: false,
            ttl: None,
            max_priority: None,
            max_attempts: 20,
            backoff: Backoff::default(),
            dead_letter: None,
            dead_letter_key: None,
            max_weight: None,
            ordered_by: false,
            durable: false,
            deduplicate: None,
            latest_per_key: false,
        }
    }
}
