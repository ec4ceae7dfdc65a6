//! What a user says about each export, import and shared exchange.

use std::fmt;
use std::time::Duration;

use crate::broker::{Broker, Exchange, MessageBuilder, Queue};
use crate::codec::Json;
use crate::error::Resource;
use crate::options::Overflow;

/// A local queue that feeds an exchange on the server, for [`BridgeBuilder::export`](super::BridgeBuilder::export).
///
/// The export is one of the queue's consumers. It acknowledges a message once RabbitMQ has confirmed
/// that message. Up to 1,024 messages may await a confirm at one time.
///
/// - A message that the server cannot route, or refuses, is retried under the queue's `backoff` and
///   `max_attempts`.
/// - A message that can never be sent is rejected.
/// - An outage costs no attempt and keeps the order. So an exported durable queue works as an outbox.
///
/// # Examples
///
/// ```no_run
/// # use leveret::{Broker, amqp::Export, codec::Raw};
/// let broker = Broker::new();
/// let scans = broker.queue::<Vec<u8>>("scans").declare()?;
/// let export = Export::new(&scans, "amq.topic").key("scans.raw").codec(Raw);
/// let _bridge = broker.bridge("amqp://localhost").export(export).connect()?;
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "pass it to `BridgeBuilder::export`"]
pub struct Export<T, C = Json> {
    pub(super) queue: Queue<T>,
    pub(super) exchange: String,
    pub(super) key: Option<String>,
    pub(super) codec: C,
}

impl<T> Export<T> {
    /// From `queue` to the server's `exchange`, as JSON. The exchange `""` reaches the server's
    /// queue that a message's key names.
    pub fn new(queue: &Queue<T>, exchange: impl Into<String>) -> Self {
        Self { queue: queue.clone(), exchange: exchange.into(), key: None, codec: Json }
    }
}

impl<T, C> Export<T, C> {
    /// Sends every message with this routing key, in place of the message's own key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Writes bodies with this codec, and labels them with its content type.
    pub fn codec<D>(self, codec: D) -> Export<T, D> {
        Export { queue: self.queue, exchange: self.exchange, key: self.key, codec }
    }
}

/// A queue on the server that feeds a local queue or exchange, for [`BridgeBuilder::import`](super::BridgeBuilder::import).
///
/// RabbitMQ gets its acknowledgement once every local copy is on disk or settled, so killing the
/// process loses nothing. Processes that import one queue share its work.
///
/// A message is [set aside](Self::set_aside_in) on the server if it cannot be decoded, matches none of
/// the exchange's bindings, or can never enter a local queue. So is a message that a queue in memory
/// parks or dead-letters.
///
/// A quorum queue drops a message after 20 redeliveries. So the import replaces a message that has
/// had 10 redeliveries with a fresh copy, at the back of the same queue. A stream cannot be imported from.
///
/// # Examples
///
/// ```no_run
/// # use leveret::{Broker, amqp::Import};
/// let broker = Broker::new();
/// let jobs = broker.queue::<String>("jobs").declare()?;
/// let import = Import::to_queue("thumbnails", &jobs).prefetch(8);
/// let _bridge = broker.bridge("amqp://localhost").declare_queue("thumbnails").import(import).connect()?;
///
/// for job in jobs.subscribe()? {
///     println!("resizing {}", job.body());
///     job.ack();
/// }
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "pass it to `BridgeBuilder::import`"]
pub struct Import<T, C = Json> {
    pub(super) options: ImportOptions,
    pub(super) destination: Box<dyn Destination<T>>,
    pub(super) codec: C,
}

#[derive(Debug)]
pub(super) struct ImportOptions {
    pub queue: String,
    pub prefetch: u16,
    pub ack_on_arrival: bool,
    pub set_aside_in: String,
}

impl ImportOptions {
    pub fn new(queue: String) -> Self {
        let set_aside_in = format!("{}.parked", &queue[..queue.floor_char_boundary(248)]);
        Self { queue, prefetch: 256, ack_on_arrival: false, set_aside_in }
    }
}

impl<T: Send + 'static> Import<T> {
    /// From the server's queue `from` into a local queue, as JSON. Messages keep their routing keys.
    pub fn to_queue(from: impl Into<String>, queue: &Queue<T>) -> Self {
        Self { options: ImportOptions::new(from.into()), destination: Box::new(queue.clone()), codec: Json }
    }

    /// From the server's queue `from` to a local exchange, as JSON. The exchange routes each message
    /// by its key and headers. While nothing at all is bound to the exchange, messages wait on the server.
    pub fn to_exchange(from: impl Into<String>, exchange: &Exchange<T>) -> Self
    where
        T: Clone,
    {
        Self {
            options: ImportOptions::new(from.into()),
            destination: Box::new(exchange.clone()),
            codec: Json,
        }
    }
}

impl<T, C> Import<T, C> {
    /// How many unacknowledged messages the server may send to this process: 256 by default, and at
    /// least 1. A low limit shares slow jobs more evenly. A high limit moves quick jobs faster.
    pub fn prefetch(mut self, limit: u16) -> Self {
        self.options.prefetch = limit;
        self
    }

    /// Acknowledges each message as soon as the local queues have it. Messages that are still in
    /// memory are then lost if the process dies.
    pub fn ack_on_arrival(mut self) -> Self {
        self.options.ack_on_arrival = true;
        self
    }

    /// Names the queue on the server that keeps failed messages, in place of `FROM.parked`. The import
    /// declares that queue on first need, unless the queue exists. Each message's header
    /// `x-leveret-error` says why the message failed.
    pub fn set_aside_in(mut self, queue: impl Into<String>) -> Self {
        self.options.set_aside_in = queue.into();
        self
    }

    /// Reads bodies with this codec, whatever their content type.
    pub fn codec<D>(self, codec: D) -> Import<T, D> {
        Import { options: self.options, destination: self.destination, codec }
    }
}

/// A local exchange that spans processes, for [`BridgeBuilder::share`](super::BridgeBuilder::share),
/// which also takes a plain `&Exchange<T>`.
///
/// A published message reaches the local queues at once. The message also goes to an exchange of the
/// same name and kind on the server, and from there to every other process that shares the exchange.
/// A process receives only the messages that its own bindings match.
///
/// Outgoing messages wait in the local queue `amq.share.EXCHANGE`, which receipts count like any other
/// queue. A message that cannot be sent is parked there. An incoming message that cannot be decoded is
/// set aside in the server's queue `EXCHANGE.parked`.
///
/// # Examples
///
/// Prices are soon stale, so in an outage this example drops the oldest prices and blocks no publisher:
///
/// ```no_run
/// # use leveret::{Broker, ExchangeKind, Overflow, amqp::Share};
/// let broker = Broker::new();
/// let prices = broker.exchange::<f64>("prices").declare(ExchangeKind::Direct)?;
/// let share = Share::new(&prices).backlog(1000, Overflow::DropOldest);
/// let _bridge = broker.bridge("amqp://localhost").share(share).connect()?;
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "pass it to `BridgeBuilder::share`"]
pub struct Share<T, C = Json> {
    pub(super) exchange: Exchange<T>,
    pub(super) backlog: Option<(usize, Overflow)>,
    pub(super) linger: Duration,
    pub(super) codec: C,
}

impl<T> Share<T> {
    /// Shares `exchange`, as JSON.
    pub fn new(exchange: &Exchange<T>) -> Self {
        Self { exchange: exchange.clone(), backlog: None, linger: Duration::from_secs(300), codec: Json }
    }
}

impl<T> From<&Exchange<T>> for Share<T> {
    fn from(exchange: &Exchange<T>) -> Self {
        Self::new(exchange)
    }
}

impl<T, C> Share<T, C> {
    /// How many outgoing messages may wait for the server, and what happens beyond that. The
    /// broker's defaults for a queue apply otherwise: at 10,000 messages, publishers wait.
    pub fn backlog(self, capacity: usize, overflow: Overflow) -> Self {
        Self { backlog: Some((capacity, overflow)), ..self }
    }

    /// How long the server goes on collecting messages for this process after the connection is lost:
    /// five minutes by default, and at least a second. In a longer outage the process misses messages.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// Writes and reads bodies with this codec.
    pub fn codec<D>(self, codec: D) -> Share<T, D> {
        Share { exchange: self.exchange, backlog: self.backlog, linger: self.linger, codec }
    }
}

/// The local exchange or queue that an import publishes to.
pub(super) trait Destination<T>: Send {
    fn broker(&self) -> &Broker;
    fn resource(&self) -> Resource;
    fn start<'a>(&'a self, key: &'a str, body: T) -> MessageBuilder<'a, T>;
}

impl<T: Send + 'static> Destination<T> for Queue<T> {
    fn broker(&self) -> &Broker {
        self.broker()
    }

    fn resource(&self) -> Resource {
        Resource::queue(self.name())
    }

    fn start<'a>(&'a self, _: &'a str, body: T) -> MessageBuilder<'a, T> {
        self.message(body)
    }
}

impl<T: Clone + Send + 'static> Destination<T> for Exchange<T> {
    fn broker(&self) -> &Broker {
        self.broker()
    }

    fn resource(&self) -> Resource {
        Resource::exchange(self.name())
    }

    fn start<'a>(&'a self, key: &'a str, body: T) -> MessageBuilder<'a, T> {
        self.message(key, body)
    }
}

impl<T, C> fmt::Debug for Export<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export")
            .field("queue", &self.queue)
            .field("exchange", &self.exchange)
            .finish_non_exhaustive()
    }
}

impl<T, C> fmt::Debug for Import<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Import")
            .field("from", &self.options.queue)
            .field("to", &self.destination.resource())
            .finish_non_exhaustive()
    }
}

impl<T, C> fmt::Debug for Share<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Share").field("exchange", &self.exchange).finish_non_exhaustive()
    }
}
