//! The public handles and their builders.

mod builder;
mod by_name;
mod current_values;
mod ending;
mod exchange;
mod exchange_builder;
mod idle;
mod listening;
mod mapped;
mod message_builder;
mod queue;
mod queue_builder;
mod request;
mod shutdown_report;

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

pub use builder::BrokerBuilder;
pub use exchange::Exchange;
pub use exchange_builder::ExchangeBuilder;
pub use message_builder::MessageBuilder;
pub use queue::Queue;
pub use queue_builder::QueueBuilder;
pub use shutdown_report::ShutdownReport;

use crate::error::Result;
use crate::events::Events;
use crate::message::Headers;
use crate::observe::Snapshot;
use crate::publish::Directory;
use crate::queue::Phase;
use crate::routing::BindingInfo;
use crate::stats::{ExchangeInfo, LinkInfo, QueueInfo};
use crate::topology::{Explanation, Hub};

/// Owns a set of exchanges and queues. Clones are cheap, and all stand for the same broker.
///
/// A broker starts no thread until something needs a timer. The broker closes at [`close`](Self::close) or
/// [`shutdown`](Self::shutdown). Like a channel, it also closes when the last `Broker`, [`Exchange`] and
/// [`Queue`] handle is dropped.
///
/// # Examples
///
/// ```
/// use leveret::{Broker, ExchangeKind};
///
/// let broker = Broker::new();
/// let orders = broker.exchange::<u64>("orders").declare(ExchangeKind::Topic)?;
/// let billing = broker.queue("billing").bind(&orders, "*.paid").declare()?;
/// orders.publish("eu.paid", 1042)?;
///
/// let delivery = billing.subscribe()?.recv()?;
/// assert_eq!(*delivery.body(), 1042);
/// delivery.ack();
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Clone)]
pub struct Broker(Arc<Owner>);

/// Held by everything that can publish. Consumers and deliveries hold only the hub.
struct Owner {
    hub: Arc<Hub>,
    directory: Directory,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.hub.change(|editor| editor.advance_to(Phase::Closed));
        // Consumers may keep the store open, and the process may end without dropping them.
        self.hub.services.storage.iter().for_each(|storage| storage.flush());
        if std::thread::panicking() {
            ending::warn_of_panic(&self.hub);
        }
    }
}

impl Broker {
    /// Makes a broker with the standard defaults, holding only the built-in exchanges: `""`,
    /// `amq.direct`, `amq.fanout`, `amq.topic`, `amq.headers` and `amq.match`.
    pub fn new() -> Self {
        Self::builder().build().expect("the standard defaults are valid, and there is no storage to open")
    }

    /// Starts a broker with other defaults, or another clock.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    #[inline]
    pub(crate) fn hub(&self) -> &Arc<Hub> {
        &self.0.hub
    }

    /// Starts to declare or open the exchange `name`, for messages of type `T`.
    pub fn exchange<T: Clone + Send + 'static>(&self, name: impl Into<String>) -> ExchangeBuilder<T> {
        ExchangeBuilder::new(self.clone(), name.into())
    }

    /// Starts to declare or open the queue `name`, for messages of type `T`.
    pub fn queue<T: Send + 'static>(&self, name: impl Into<String>) -> QueueBuilder<T> {
        QueueBuilder::new(self.clone(), Some(name.into()))
    }

    /// Starts to declare a queue that the broker names (`amq.gen-…`).
    ///
    /// The queue is exclusive. When its consumer leaves, the queue is deleted with its messages. If the
    /// queue never had a consumer, it is deleted with its last handle.
    ///
    /// A temporary queue parks nothing. A message that would be parked is discarded and counted.
    pub fn temporary_queue<T: Send + 'static>(&self) -> QueueBuilder<T> {
        QueueBuilder::new(self.clone(), None)
    }

    /// Every exchange with its counters, in order of name.
    pub fn exchanges(&self) -> Vec<ExchangeInfo> {
        self.hub().exchanges()
    }

    /// Every queue with its counters, in order of name.
    pub fn queues(&self) -> Vec<QueueInfo> {
        self.hub().queues()
    }

    /// Every binding, in order of source, destination and key. The default exchange lists none.
    pub fn bindings(&self) -> Vec<BindingInfo> {
        self.hub().bindings()
    }

    /// Every link of every live bridge to RabbitMQ, oldest first. Without the feature `amqp` there are none.
    pub fn links(&self) -> Vec<LinkInfo> {
        self.hub().links()
    }

    /// Every exchange, queue and binding, with their counters. The snapshot prints as tables.
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::Broker;
    /// let broker = Broker::new();
    /// broker.queue("jobs").declare()?.send("sweep")?;
    ///
    /// let snapshot = broker.snapshot();
    /// assert_eq!(snapshot.queue("jobs").map(|queue| queue.stats.ready), Some(1));
    /// println!("{snapshot}\n{}", snapshot.mermaid());
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(self.hub())
    }

    /// Says which queues would get a message, and through which bindings. Nothing is published, and no
    /// counter changes.
    ///
    /// # Errors
    ///
    /// The errors that a publish would meet before routing: [`NotFound`](crate::Error::NotFound),
    /// [`Internal`](crate::Error::Internal) and [`TooLong`](crate::Error::TooLong).
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::{Broker, ExchangeKind, Headers};
    /// let broker = Broker::new();
    /// let orders = broker.exchange::<u64>("orders").declare(ExchangeKind::Topic)?;
    /// broker.queue("billing").bind(&orders, "*.paid").declare()?;
    ///
    /// assert_eq!(broker.explain("orders", "eu.paid", &Headers::new())?.queues, ["billing"]);
    ///
    /// let lost = broker.explain("orders", "eu.fr.paid", &Headers::new())?;
    /// assert!(lost.queues.is_empty());
    /// assert_eq!(lost.hops[0].missed[0].binding.key(), "*.paid");
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn explain(&self, exchange: &str, key: &str, headers: &Headers) -> Result<Explanation> {
        self.hub().read(|topology| topology.explain(exchange, key, headers))
    }

    /// Opens a feed of what the broker does from now on. A slow reader never slows the broker.
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::{Broker, Event};
    /// let broker = Broker::new();
    /// let events = broker.events();
    /// broker.publish("amq.topic", "nobody.listens", 7)?;
    /// assert!(matches!(events.try_recv(), Ok(Event::Unroutable { key, .. }) if key == "nobody.listens"));
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn events(&self) -> Events {
        self.hub().services.feeds.open()
    }
}

// User code never runs under a lock, so its panics leave nothing half done.
impl UnwindSafe for Broker {}
impl RefUnwindSafe for Broker {}
impl<T> UnwindSafe for Exchange<T> {}
impl<T> RefUnwindSafe for Exchange<T> {}
impl<T> UnwindSafe for Queue<T> {}
impl<T> RefUnwindSafe for Queue<T> {}

impl Default for Broker {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("closed", &self.is_closed()).finish_non_exhaustive()
    }
}
