use std::fmt;
use std::sync::Arc;

use super::{Broker, Exchange, MessageBuilder};
use crate::consume::{Consumer, ConsumerShared, Delivery, Failure, Handlers, Listener, Workers};
use crate::error::{BatchError, Error, PublishError, RecvError, Resource, Result};
use crate::message::Message;
use crate::publish::{Address, DirectRoute, PublishOptions, Publisher, publish_batch, redrive};
use crate::queue::{self, AnyQueue, Taker};
use crate::routing::Binding;
use crate::stats::{BatchReceipt, QueueStats, Receipt};
use crate::sync::run_blocking;
use crate::timer::Caller;

/// A handle to a bounded queue of messages of type `T`, which need not be `Clone`.
///
/// Handles are cheap to clone. Dropping the last handle deletes nothing, unless the queue is
/// [temporary](Broker::temporary_queue) and has never had a consumer.
///
/// # Examples
///
/// A job can carry the channel for its own reply:
///
/// ```
/// # use std::sync::mpsc;
/// # use leveret::Broker;
/// let squares = Broker::new().queue::<(u32, mpsc::Sender<u32>)>("squares").declare()?;
/// let _workers = squares.handle(2, |job| {
///     let (number, reply) = job.body();
///     reply.send(number * number)
/// })?;
///
/// let (reply, answer) = mpsc::channel();
/// squares.send((12, reply))?;
/// assert_eq!(answer.recv(), Ok(144));
/// # Ok::<(), leveret::Error>(())
/// ```
///
/// A body of another type does not compile:
///
/// ```compile_fail,E0308
/// let counts = leveret::Broker::new().queue::<u32>("counts").declare().unwrap();
/// counts.send("seven");
/// ```
pub struct Queue<T>(Arc<Handle<T>>);

/// What the clones of one handle share.
struct Handle<T> {
    /// For `try_recv`, which delivers with no consumer.
    shared: Arc<ConsumerShared<T>>,
    route: DirectRoute<T>,
    broker: Broker,
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        let queue = &self.shared.queue;
        if queue.remove_handle() && queue.spec.options.temporary {
            // Another thread may open the queue by name before the topology is locked.
            self.broker.hub().delete_if_unused(&queue.spec, || queue.has_handles());
        }
    }
}

impl<T> Queue<T> {
    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.core().spec.name
    }

    pub(crate) fn broker(&self) -> &Broker {
        &self.0.broker
    }

    #[inline]
    pub(crate) fn core(&self) -> &Arc<queue::Queue<T>> {
        &self.0.shared.queue
    }
}

impl<T: Send + 'static> Queue<T> {
    /// The caller has counted this handle with the queue.
    pub(super) fn new(broker: Broker, queue: Arc<queue::Queue<T>>) -> Self {
        let shared = ConsumerShared::new(broker.hub(), &queue, Taker::default());
        let route = DirectRoute::new(queue, &shared.queue.spec.name);
        Self(Arc::new(Handle { shared, route, broker }))
    }

    /// Starts a consumer. Your code settles each delivery that the consumer receives.
    ///
    /// # Errors
    ///
    /// [`Error::Deleted`], or [`Error::Exclusive`] if the queue is exclusive and has a consumer already.
    #[doc(alias = "basic_consume")]
    pub fn subscribe(&self) -> Result<Consumer<T>> {
        Consumer::new(self.0.broker.hub(), self.core())
    }

    /// Starts a listener, whose messages are acknowledged as they are received.
    ///
    /// # Errors
    ///
    /// Those of [`subscribe`](Self::subscribe).
    pub fn listen(&self) -> Result<Listener<T>> {
        Listener::new(self.0.broker.hub(), self.core())
    }

    /// Starts `workers` threads, named after the queue, that run `callback` for each message.
    ///
    /// `Ok` acknowledges the message. `Err` or a panic retries the message after the queue's backoff, and
    /// the worker goes on. The error's text is logged, and is kept as the message's
    /// [`last_error`](Message::last_error). To do anything but retry, return a [`Failure`].
    ///
    /// Keep the returned guard, since dropping the guard stops the workers. A callback may call anything on
    /// the broker.
    ///
    /// # Errors
    ///
    /// Those of [`subscribe`](Self::subscribe); [`Error::InvalidOption`] unless `workers` is from 1
    /// to 4,096; [`Error::Spawn`]; and [`Error::Closed`] after a shutdown.
    ///
    /// # Examples
    ///
    /// A closure must name its error type, which may be anything that displays, or `Failure`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let broker = leveret::Broker::new();
    /// let ports = broker.queue::<String>("ports").max_attempts(1).declare()?;
    /// let _workers = ports.handle(4, |port| -> anyhow::Result<()> {
    ///     println!("opening {}", port.body().parse::<u16>()?);
    ///     Ok(())
    /// })?;
    /// ports.send("eighty".into())?;
    ///
    /// broker.wait_idle(Duration::from_secs(60))?;
    /// assert_eq!(ports.take_parked()[0].last_error(), Some("invalid digit found in string"));
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn handle<E: Into<Failure>>(
        &self,
        workers: usize,
        callback: impl Fn(&Message<T>) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<Workers> {
        Workers::start(self.0.broker.hub(), self.core(), workers, callback)
    }

    /// Subscribes an async `handler`, which runs for up to `concurrency` messages at once. Spawn or await
    /// [`run`](Handlers::run) or [`run_until`](Handlers::run_until) on the result.
    ///
    /// The handler's result settles the message, as with [`handle`](Self::handle). A panic or a
    /// [`timeout`](Handlers::timeout) is a failed attempt, and the other messages go on.
    ///
    /// # Errors
    ///
    /// Those of [`subscribe`](Self::subscribe); [`Error::InvalidOption`] if `concurrency` is 0; and
    /// [`Error::Closed`] after a shutdown.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use leveret::{Broker, Failure};
    /// # async fn fetch(_: u32) -> std::io::Result<()> { Ok(()) }
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let broker = Broker::new();
    /// let pages = broker.queue::<u32>("pages").declare()?;
    /// let fetchers = pages.handle_async(8, async |page| {
    ///     fetch(*page.body()).await?;
    ///     Ok::<_, Failure>(())
    /// })?;
    /// let task = tokio::spawn(fetchers.timeout(Duration::from_secs(30)).run());
    ///
    /// pages.send_batch_async(1..=20).await?;
    /// broker.close();
    /// task.await?;
    /// assert_eq!(pages.stats().acked, 20);
    /// # Ok(()) }
    /// ```
    pub fn handle_async<F, E>(&self, concurrency: usize, handler: F) -> Result<Handlers<T, F>>
    where
        F: AsyncFn(&Message<T>) -> Result<(), E>,
        E: Into<Failure>,
    {
        Handlers::new(self.0.broker.hub(), self.core(), concurrency, handler)
    }

    /// Takes one delivery, if one is ready, without becoming a consumer.
    ///
    /// # Errors
    ///
    /// Those of [`Consumer::try_recv`].
    #[doc(alias = "basic_get")]
    pub fn try_recv(&self) -> Result<Delivery<T>, RecvError> {
        Delivery::try_recv(&self.0.shared)
    }

    /// Puts a message straight into this queue, as the exchange `""` would. If the queue is full, its
    /// overflow policy applies, and by default this waits for room.
    ///
    /// # Errors
    ///
    /// Those of [`Exchange::publish`].
    #[inline]
    pub fn send(&self, body: T) -> Result<Receipt, PublishError<T>> {
        self.publisher().publish(body, (), self.publisher().clone_by_address())
    }

    /// Like [`send`](Self::send), but fails at once in place of waiting for room.
    ///
    /// # Errors
    ///
    /// Those of [`Exchange::publish`].
    #[inline]
    pub fn try_send(&self, body: T) -> Result<Receipt, PublishError<T>> {
        self.publisher().publish(body, PublishOptions::NO_WAIT, self.publisher().clone_by_address())
    }

    /// Like [`send`](Self::send), on any executor.
    ///
    /// # Errors
    ///
    /// Those of [`Exchange::publish`].
    ///
    /// # Cancel safety
    ///
    /// As for [`Exchange::publish_async`].
    #[inline]
    pub fn send_async(&self, body: T) -> impl Future<Output = Result<Receipt, PublishError<T>>> + Send {
        self.publisher().publish_async(body, (), self.publisher().clone_by_address())
    }

    /// Sends each body in order, as [`Exchange::publish_batch`] does. `T` need not be `Clone`.
    ///
    /// # Errors
    ///
    /// The batch stops at the first error of [`send`](Self::send). [`BatchError::into_bodies`] hands back
    /// that body and all the rest.
    pub fn send_batch(&self, bodies: impl IntoIterator<Item = T>) -> Result<BatchReceipt, BatchError<T>> {
        run_blocking(self.send_all(bodies.into_iter(), Caller::Thread))
    }

    /// Like [`send_batch`](Self::send_batch), on any executor.
    ///
    /// # Errors
    ///
    /// Those of [`send_batch`](Self::send_batch).
    ///
    /// # Cancel safety
    ///
    /// As for [`Exchange::publish_batch_async`].
    pub fn send_batch_async(
        &self,
        bodies: impl IntoIterator<Item = T>,
    ) -> impl Future<Output = Result<BatchReceipt, BatchError<T>>> {
        self.send_all(bodies.into_iter(), Caller::Task)
    }

    fn send_all(
        &self,
        bodies: impl Iterator<Item = T>,
        caller: Caller,
    ) -> impl Future<Output = Result<BatchReceipt, BatchError<T>>> {
        let publisher @ Publisher { hub, address, key } = self.publisher();
        let messages = std::iter::repeat(key).zip(bodies);
        publish_batch(hub, address, messages, publisher.clone_by_address(), caller)
    }

    /// Starts a message for this queue. Use it to set headers, a priority, a delay or another property.
    #[inline]
    pub fn message(&self, body: T) -> MessageBuilder<'_, T> {
        MessageBuilder::new(self.publisher(), body)
    }

    /// Binds the queue to `exchange`. Once this returns, the binding holds for every later publish on any
    /// thread. Binding twice makes one binding.
    ///
    /// # Errors
    ///
    /// [`Error::Deleted`] for either end, [`Error::DefaultExchange`], [`Error::OtherBroker`],
    /// [`Error::TooLong`] for the key, or [`Error::Closed`].
    pub fn bind(&self, exchange: &Exchange<T>, binding: impl Into<Binding>) -> Result<()> {
        let binding = binding.into();
        self.0.broker.hub().change(|editor| {
            exchange.check(&self.0.broker, editor).and_then(|()| editor.check_queue(&self.core().spec))?;
            editor.bind(exchange.name(), &Resource::queue(self.name()), binding)
        })
    }

    /// Undoes [`bind`](Self::bind) or [`bind_map`](Self::bind_map). It is no error if the binding, the
    /// queue or the exchange has gone.
    ///
    /// # Errors
    ///
    /// [`Error::DefaultExchange`], [`Error::OtherBroker`], or [`Error::TooLong`] for the key.
    pub fn unbind<S>(&self, exchange: &Exchange<S>, binding: impl Into<Binding>) -> Result<()> {
        let binding = binding.into();
        self.0.broker.hub().change(|editor| {
            match exchange.check(&self.0.broker, editor).and_then(|()| editor.check_queue(&self.core().spec))
            {
                Err(Error::Deleted(_)) => Ok(()),
                live => live
                    .and_then(|()| editor.unbind(exchange.name(), &Resource::queue(self.name()), &binding)),
            }
        })
    }

    /// Drops every ready, delayed and parked message, and returns how many there were. Unsettled
    /// deliveries are left alone.
    ///
    /// # Errors
    ///
    /// [`Error::Deleted`], or [`Error::Closed`] for a durable queue after a shutdown.
    pub fn purge(&self) -> Result<usize> {
        self.core().purge()
    }

    /// The queue's counters. They can still be read after the queue is deleted.
    pub fn stats(&self) -> QueueStats {
        self.core().stats()
    }

    /// Sends every parked message to the back of the queue, and returns how many there were. Each message
    /// starts again, with no attempts spent and a fresh time to live.
    pub fn replay_parked(&self) -> usize {
        self.core().replay_parked()
    }

    /// Takes every parked message out, oldest first. [`Message::parking`] says why each was parked.
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::{Broker, DeathReason};
    /// let jobs = Broker::new().queue("jobs").max_attempts(1).declare()?;
    /// jobs.send("doomed")?;
    /// jobs.try_recv()?.retry();
    ///
    /// let parked = jobs.take_parked();
    /// assert_eq!(parked[0].parking().map(|parking| parking.reason), Some(DeathReason::MaxAttempts));
    /// # Ok::<(), leveret::Error>(())
    /// ```
    #[must_use = "these messages are no longer in the queue"]
    pub fn take_parked(&self) -> Vec<Message<T>> {
        self.core().take_parked()
    }

    /// Takes out the parked messages, and then the ready and delayed messages, oldest first.
    ///
    /// Use this to save what a [`shutdown`](Broker::shutdown) has left. After a shutdown, a durable queue
    /// returns nothing and keeps its messages on disk.
    #[must_use = "these messages are no longer in the queue"]
    pub fn take_all(&self) -> Vec<Message<T>> {
        self.core().take_all()
    }

    /// Copies of the oldest parked messages, up to `max`, without their bodies. The messages stay parked.
    pub fn peek_parked(&self, max: usize) -> Vec<Message<()>> {
        self.core().peek_parked(max)
    }

    /// Takes out the ready, delayed and parked messages that have this [id](MessageBuilder::id). Unsettled
    /// deliveries are left alone. This searches the whole queue, and lets other callers in as it goes.
    ///
    /// # Errors
    ///
    /// Those of [`purge`](Self::purge).
    pub fn cancel(&self, id: &str) -> Result<Vec<Message<T>>> {
        self.core().cancel(id)
    }

    /// Sends each ready dead letter back to the queue where it last died, and returns how many went. A
    /// letter gets back the exchange and routing key that it had there, and has no attempts spent. A letter
    /// stays if that queue has gone, has another type, or is full.
    ///
    /// If this queue has [`ordered_by`](crate::QueueBuilder::ordered_by), a letter that stays for want of
    /// room may then come after a later message with its key.
    pub fn redrive(&self) -> usize {
        redrive(self.0.broker.hub(), self.core())
    }

    /// Stops handing messages out. Publishes go on, and deliveries that are out can still be settled.
    ///
    /// [`close`](Broker::close) and [`shutdown`](Broker::shutdown) resume a queue in memory, so that its
    /// messages are not lost. A durable queue stays paused, and keeps its messages for the next run.
    pub fn pause(&self) {
        self.core().set_paused(true);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.core().set_paused(false);
    }

    #[inline]
    pub(super) fn publisher(&self) -> Publisher<'_, T> {
        Publisher { hub: self.0.broker.hub(), address: Address::Queue(&self.0.route), key: self.name() }
    }
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name()).finish_non_exhaustive()
    }
}
