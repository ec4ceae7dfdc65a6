use std::fmt;
use std::sync::Arc;

use super::{Broker, MessageBuilder};
use crate::error::{BatchError, Error, PublishError, Resource, Result};
use crate::publish::{Address, PublishOptions, Publisher, Router, publish_batch};
use crate::routing::Binding;
use crate::stats::{BatchReceipt, Receipt};
use crate::sync::run_blocking;
use crate::timer::Caller;
use crate::topology::{ExchangeSpec, Topology};

/// A handle to an exchange that routes messages of type `T` to queues.
///
/// A body moves into one matching queue and is cloned for every other queue, so put a large body in an
/// [`Arc`]. Handles are cheap to clone, and dropping a handle deletes nothing.
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, ExchangeKind};
/// let broker = Broker::new();
/// let logs = broker.exchange::<String>("logs").declare(ExchangeKind::Direct)?;
/// broker.queue("pager").bind(&logs, "error").declare()?;
/// broker.queue("archive").bind(&logs, "error").bind(&logs, "info").declare()?;
///
/// assert_eq!(logs.publish("error", "disk full".into())?.queued, 2);
/// assert!(logs.publish("debug", "tick".into())?.is_unroutable());
/// # Ok::<(), leveret::Error>(())
/// ```
///
/// A body of another type does not compile, nor does binding a queue of another type:
///
/// ```compile_fail,E0308
/// # use leveret::{Broker, ExchangeKind};
/// let counts = Broker::new().exchange::<u32>("counts").declare(ExchangeKind::Fanout).unwrap();
/// counts.publish("", "seven");
/// ```
///
/// ```compile_fail,E0308
/// # use leveret::{Broker, ExchangeKind};
/// let broker = Broker::new();
/// let counts = broker.exchange::<u32>("counts").declare(ExchangeKind::Fanout).unwrap();
/// broker.queue::<String>("names").bind(&counts, "").declare();
/// ```
pub struct Exchange<T> {
    pub(super) broker: Broker,
    pub(super) router: Arc<Router<T>>,
}

impl<T> Exchange<T> {
    /// The exchange's name.
    pub fn name(&self) -> &str {
        &self.router.exchange.name
    }

    #[cfg(feature = "amqp")]
    pub(crate) fn broker(&self) -> &Broker {
        &self.broker
    }

    #[cfg(feature = "amqp")]
    pub(crate) fn spec(&self) -> &Arc<ExchangeSpec> {
        &self.router.exchange
    }

    /// Fails unless this is a live exchange of `broker`, whose topology is given.
    pub(super) fn check(&self, broker: &Broker, topology: &Topology) -> Result<()> {
        check_exchange(&self.broker, &self.router.exchange, broker, topology)
    }
}

/// Fails unless `exchange`, which belongs to `owner`, is a live exchange of `broker`.
pub(super) fn check_exchange(
    owner: &Broker,
    exchange: &ExchangeSpec,
    broker: &Broker,
    topology: &Topology,
) -> Result<()> {
    if !Arc::ptr_eq(owner.hub(), broker.hub()) {
        return Err(Error::OtherBroker(Resource::exchange(&exchange.name)));
    }
    topology.check_exchange(exchange)
}

impl<T: Clone + Send + 'static> Exchange<T> {
    /// Gives a message to every queue that `key` matches, or to none.
    ///
    /// If a blocking queue is full, this waits for room, for 30 s unless the broker has another default. A
    /// message that matches no queue is counted and dropped, and the receipt says so. A message that
    /// matches a durable queue is on disk when this returns.
    ///
    /// # Errors
    ///
    /// Each error hands the body back, and leaves no copy in any queue.
    ///
    /// - [`Error::Full`] if no room came in time, or [`Error::TooHeavy`] if the message could never fit.
    /// - [`Error::Closed`], [`Error::Deleted`], [`Error::Internal`], or [`Error::TooLong`] for the key.
    /// - [`Error::TypeMismatch`] if a built-in exchange routes the message to a queue of another type.
    /// - [`Error::NotFound`] if this is the exchange `""` and `key` names no queue.
    /// - [`Error::Panicked`] if a weigher, key function, mapping or hook panics.
    /// - [`Error::Storage`], [`Error::Unstorable`] or [`Error::NeedsCodec`] from a durable queue.
    #[inline]
    pub fn publish(&self, key: &str, body: T) -> Result<Receipt, PublishError<T>> {
        self.publisher(key).publish(body, (), T::clone)
    }

    /// Like [`publish`](Self::publish), but fails at once in place of waiting for room. The call still
    /// waits for the disk if the message reaches a durable queue.
    ///
    /// # Errors
    ///
    /// Those of [`publish`](Self::publish).
    #[inline]
    pub fn try_publish(&self, key: &str, body: T) -> Result<Receipt, PublishError<T>> {
        self.publisher(key).publish(body, PublishOptions::NO_WAIT, T::clone)
    }

    /// Like [`publish`](Self::publish), on any executor.
    ///
    /// # Errors
    ///
    /// Those of [`publish`](Self::publish).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future while it waits for room publishes nothing, and drops the body. To get the
    /// body back instead, set a [`timeout`](MessageBuilder::timeout).
    ///
    /// A message for a durable queue then waits for the disk. Dropping the future at that point does not
    /// stop the publish. The message is published, unless the disk fails.
    #[inline]
    pub fn publish_async<'a>(
        &'a self,
        key: &'a str,
        body: T,
    ) -> impl Future<Output = Result<Receipt, PublishError<T>>> + Send {
        self.publisher(key).publish_async(body, (), T::clone)
    }

    /// Publishes each key and body in order, more cheaply than one call each. Messages for durable queues
    /// share a sync.
    ///
    /// Each message is all or nothing by itself, and may wait for room as [`publish`](Self::publish) does.
    /// Up to 256 messages are read ahead, or up to 4,096 for a durable queue. So pass messages that are at
    /// hand, and not an iterator that blocks.
    ///
    /// # Errors
    ///
    /// The batch stops at the first error of [`publish`](Self::publish). The error hands back that message
    /// and all the rest, so the iterator is read to its end.
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::{Broker, ExchangeKind};
    /// let ticks = Broker::new().exchange::<u32>("ticks").declare(ExchangeKind::Direct)?;
    /// let mut even = ticks.listen("even")?;
    ///
    /// let receipt = ticks.publish_batch((0..10).map(|n| (if n % 2 == 0 { "even" } else { "odd" }, n)))?;
    /// assert_eq!((receipt.published, receipt.unroutable), (10, 5));
    /// assert_eq!(even.recv_batch(100)?.len(), 5);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn publish_batch<K: AsRef<str>>(
        &self,
        messages: impl IntoIterator<Item = (K, T)>,
    ) -> Result<BatchReceipt, BatchError<T>> {
        run_blocking(publish_batch(
            self.broker.hub(),
            self.address(),
            messages.into_iter(),
            T::clone,
            Caller::Thread,
        ))
    }

    /// Like [`publish_batch`](Self::publish_batch), on any executor.
    ///
    /// # Errors
    ///
    /// Those of [`publish_batch`](Self::publish_batch).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves some prefix of the batch published, and drops the rest.
    pub fn publish_batch_async<K: AsRef<str>>(
        &self,
        messages: impl IntoIterator<Item = (K, T)>,
    ) -> impl Future<Output = Result<BatchReceipt, BatchError<T>>> {
        publish_batch(self.broker.hub(), self.address(), messages.into_iter(), T::clone, Caller::Task)
    }

    /// Starts a message. Use it to set headers, a priority, a delay or another property.
    #[inline]
    pub fn message<'a>(&'a self, key: &'a str, body: T) -> MessageBuilder<'a, T> {
        MessageBuilder::new(self.publisher(key), body)
    }

    /// Passes the matching messages of `source` to this exchange, which routes them again. Diamonds and
    /// cycles are fine: a queue still gets one copy.
    ///
    /// # Errors
    ///
    /// Those of [`Queue::bind`](crate::Queue::bind).
    pub fn bind(&self, source: &Exchange<T>, binding: impl Into<Binding>) -> Result<()> {
        let binding = binding.into();
        self.broker.hub().change(|editor| {
            [self, source].iter().try_for_each(|exchange| exchange.check(&self.broker, editor))?;
            editor.bind(source.name(), &Resource::exchange(self.name()), binding)
        })
    }

    /// Undoes [`bind`](Self::bind). It is no error if the binding or either exchange has gone.
    ///
    /// # Errors
    ///
    /// Those of [`Queue::unbind`](crate::Queue::unbind).
    pub fn unbind(&self, source: &Exchange<T>, binding: impl Into<Binding>) -> Result<()> {
        let binding = binding.into();
        self.broker.hub().change(|editor| {
            match [source, self].iter().try_for_each(|exchange| exchange.check(&self.broker, editor)) {
                Err(Error::Deleted(_)) => Ok(()),
                live => live
                    .and_then(|()| editor.unbind(source.name(), &Resource::exchange(self.name()), &binding)),
            }
        })
    }

    #[inline]
    pub(super) fn publisher<'a>(&'a self, key: &'a str) -> Publisher<'a, T> {
        Publisher { hub: self.broker.hub(), address: self.address(), key }
    }

    #[inline]
    fn address(&self) -> Address<'_, T> {
        Address::Exchange(&self.router, T::clone)
    }
}

impl<T> Clone for Exchange<T> {
    fn clone(&self) -> Self {
        Self { broker: self.broker.clone(), router: Arc::clone(&self.router) }
    }
}

impl<T> fmt::Debug for Exchange<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.router.exchange.options.kind;
        f.debug_struct("Exchange").field("name", &self.name()).field("kind", &kind).finish_non_exhaustive()
    }
}
