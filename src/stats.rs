//! Receipts, counters and listings.

use std::fmt;
use std::ops::AddAssign;

use crate::options::{ExchangeOptions, QueueOptions};
use crate::resource::Resource;

/// What became of a published message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// How many queues took the message.
    pub queued: usize,
    /// How many queues matched but were full, and dropped the message under
    /// [`DropNewest`](crate::Overflow::DropNewest).
    pub dropped: usize,
    /// How many queues matched but had the message's id already. See
    /// [`deduplicate`](crate::QueueBuilder::deduplicate).
    pub duplicates: usize,
    /// How many queues matched but were left out by their [mapping](crate::QueueBuilder::bind_map).
    pub filtered: usize,
}

impl Receipt {
    /// Of a message that every one of its `queues` took.
    #[inline]
    pub(crate) fn taken_by(queues: usize) -> Self {
        Self { queued: queues, ..Self::default() }
    }

    /// Whether no queue matched.
    pub fn is_unroutable(&self) -> bool {
        !self.has_reached_a_queue() && self.filtered == 0
    }

    /// What `mandatory` asks for.
    #[inline]
    pub(crate) fn has_reached_a_queue(&self) -> bool {
        self.queued + self.dropped + self.duplicates > 0
    }
}

/// What became of a published batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchReceipt {
    /// How many messages the batch had.
    pub published: usize,
    /// How many messages matched no queue.
    pub unroutable: usize,
    /// How many copies queues took.
    pub queued: usize,
    /// How many copies full queues dropped.
    pub dropped: usize,
    /// How many copies queues left out as duplicates.
    pub duplicates: usize,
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
            duplicates: count * receipt.duplicates,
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
        self.duplicates += other.duplicates;
    }
}

/// One queue's books, read at one moment.
///
/// Every accepted message stands under exactly one term:
///
/// ```text
/// accepted = acked + discarded + expired + dropped + purged + dead_lettered + taken
///          + cancelled + redriven + superseded + duplicates + withdrawn + held()
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Waiting for a consumer, including those behind an earlier message with their ordering key.
    pub ready: usize,
    /// Not yet due: the sum of `scheduled` and `retrying`.
    pub delayed: usize,
    /// Published with a delay, or postponed, and not yet due. A message that falls due in a full queue
    /// stays scheduled until there is room.
    pub scheduled: usize,
    /// Failed, and waiting for the backoff to pass.
    pub retrying: usize,
    /// Given up on, and kept until the program replays or takes the messages.
    pub parked: usize,
    /// Delivered and not yet settled, or on their way to a dead-letter exchange.
    pub unsettled: usize,

    /// Every message that has ever been routed here and not handed back to its publisher.
    pub accepted: u64,
    /// Acknowledged by a consumer, or received by a listener.
    pub acked: u64,
    /// Discarded by a consumer. A request or a temporary queue's message is also discarded in place of
    /// parking.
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
    /// Removed by `cancel`.
    pub cancelled: u64,
    /// Sent back by `redrive` to the queue where they died.
    pub redriven: u64,
    /// Replaced in a watcher's queue by a later message with the same key.
    pub superseded: u64,
    /// Left out because the queue had the id already.
    pub duplicates: u64,
    /// Requests that were removed because their caller had an answer, or had stopped waiting.
    pub withdrawn: u64,

    /// How many times a message has been requeued or set to retry. This is no term of the books.
    pub retried: u64,
    /// Stored messages that this run cannot decode. They stay on disk, and are no term of the books.
    pub unreadable: usize,
    /// Consumers, listeners and callback workers.
    pub consumers: usize,
    /// Publishers waiting for room.
    pub blocked_publishers: usize,
    /// Whether the queue is paused, and so hands nothing out.
    pub paused: bool,
    /// The limit on [`depth`](Self::depth).
    pub capacity: usize,
    /// The limit on `scheduled`.
    pub max_delayed: usize,
    /// What the ready, delayed and parked messages weigh; 0 without a weigher.
    pub weight: usize,
    /// The limit on `weight`.
    pub max_weight: Option<usize>,
}

impl QueueStats {
    pub(crate) fn empty(options: &QueueOptions) -> Self {
        Self {
            capacity: options.capacity,
            max_delayed: options.max_scheduled(),
            max_weight: options.max_weight,
            ..Self::default()
        }
    }

    /// The messages that count against the capacity: ready, retrying and parked.
    pub fn depth(&self) -> usize {
        self.ready + self.retrying + self.parked
    }

    /// Every message that is still in the queue's care: ready, delayed, parked or unsettled.
    pub fn held(&self) -> usize {
        self.depth() + self.scheduled + self.unsettled
    }

    /// Whether no work is left. Parked messages are not work.
    pub fn is_idle(&self) -> bool {
        self.held() == self.parked
    }
}

/// One exchange's counters. A message from another exchange counts here only as `forwarded`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeStats {
    /// Messages published or dead-lettered to the exchange, including unroutable messages.
    pub published: u64,
    /// Messages that have reached the exchange from another exchange, by a binding or as an alternate.
    pub forwarded: u64,
    /// Copies of the `published` messages that queues have taken.
    pub routed: u64,
    /// Messages that matched no queue.
    pub unroutable: u64,
    /// For how many keys the exchange has a current value. See [`retain`](crate::ExchangeBuilder::retain).
    pub retained: usize,
    /// Keys whose value the exchange has forgotten to make room for another key.
    pub forgotten: u64,
}

/// A queue, as listed by [`Broker::queues`](crate::Broker::queues).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The name that it was declared with.
    pub name: String,
    /// The Rust type of its messages, once a typed call has fixed one.
    pub type_name: Option<&'static str>,
    /// The options that it was declared with.
    pub options: QueueOptions,
    /// Its counters.
    pub stats: QueueStats,
}

/// An exchange, as listed by [`Broker::exchanges`](crate::Broker::exchanges).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeInfo {
    /// The name that it was declared with.
    pub name: String,
    /// The Rust type of its messages, once a typed call has fixed one. Built-in exchanges have none.
    pub type_name: Option<&'static str>,
    /// The options that it was declared with.
    pub options: ExchangeOptions,
    /// Its counters.
    pub stats: ExchangeStats,
}

/// One direction of a bridge to RabbitMQ, as listed by [`Broker::links`](crate::Broker::links).
///
/// An export or an import is one link, and a shared exchange is two. Each link has its own connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkInfo {
    /// The server's URL, without the user or the password.
    pub server: String,
    /// Which way messages go.
    pub direction: Direction,
    /// The link's end in this broker.
    pub local: Resource,
    /// The link's end on the server.
    pub remote: Resource,
    /// Whether messages can cross now.
    pub state: LinkState,
    /// What last went wrong, with the connection or with a message. The text stays after the link recovers.
    pub last_error: Option<String>,
    /// Its counters.
    pub stats: LinkStats,
}

/// Names the link, as in `export of queue "outbox" to exchange "orders" at amqp://rabbit:5672/%2F`.
impl fmt::Display for LinkInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, local, remote, .. } = self;
        match self.direction {
            Direction::Export => write!(f, "export of {local} to {remote} at {server}"),
            Direction::Import => write!(f, "import into {local} from {remote} at {server}"),
        }
    }
}

/// Which way a link carries messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// From this broker to RabbitMQ.
    Export,
    /// From RabbitMQ to this broker.
    Import,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Export => "export",
            Self::Import => "import",
        })
    }
}

/// How a link stands with its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LinkState {
    /// The link has no connection, and keeps trying to connect.
    Connecting,
    /// Messages can cross.
    Connected,
    /// The server is short of memory or disk, and has stopped reading from publishers. An import is also
    /// blocked while the local store cannot be written.
    Blocked,
    /// The link has ended for good. The bridge or the broker was closed, or the link's local end was
    /// deleted.
    Stopped,
}

impl fmt::Display for LinkState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Connecting => "connecting",
            Self::Connected => "connected",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
        })
    }
}

/// What has crossed one link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkStats {
    /// Exported and confirmed by the server, or imported and acknowledged to it.
    pub transferred: u64,
    /// Exports that wait for the server's confirm, and imports that are not yet settled or stored here.
    pub in_flight: usize,
    /// Exports that were returned, refused or could not be encoded, and imports that were set aside.
    pub failed: u64,
    /// Exports sent again after a lost connection, and imports that the server marked as redelivered. Each
    /// of these messages may be a duplicate.
    pub repeated: u64,
    /// How many times the link has connected.
    pub connections: u64,
}
