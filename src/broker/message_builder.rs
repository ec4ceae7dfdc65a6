use std::fmt;
use std::time::{Duration, SystemTime};

use crate::error::{PublishError, Result};
use crate::message::{HeaderValue, Properties};
use crate::publish::{PublishOptions, Publisher};
use crate::stats::Receipt;
use crate::timer::Date;

/// A message that is being given its properties. Nothing is sent until the message is published.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use leveret::Broker;
/// let alerts = Broker::new().queue("alerts").max_priority(9).declare()?;
/// alerts.send("disk at 80%")?;
/// alerts.message("disk full").priority(9).ttl(Duration::from_secs(60)).header("host", "db1").publish()?;
///
/// assert_eq!(alerts.try_recv()?.ack_into_body(), "disk full");
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "a message is not sent until `publish`, `try_publish` or `publish_async` is called"]
pub struct MessageBuilder<'a, T> {
    publisher: Publisher<'a, T>,
    body: T,
    options: PublishOptions,
}

impl<'a, T: Send + 'static> MessageBuilder<'a, T> {
    #[inline]
    pub(super) fn new(publisher: Publisher<'a, T>, body: T) -> Self {
        Self { publisher, body, options: PublishOptions::default() }
    }

    #[inline]
    fn with(mut self, set: impl FnOnce(&mut Properties)) -> Self {
        set(self.options.draft.properties_mut());
        self
    }

    /// Sets one header.
    #[inline]
    pub fn header(self, name: impl Into<String>, value: impl Into<HeaderValue>) -> Self {
        self.with(|properties| properties.headers.set(name.into().into(), value.into()))
    }

    /// Sets several headers, such as those of a message that is being passed on.
    pub fn headers(
        self,
        headers: impl IntoIterator<Item = (impl Into<String>, impl Into<HeaderValue>)>,
    ) -> Self {
        headers.into_iter().fold(self, |message, (name, value)| message.header(name, value))
    }

    /// A higher priority goes first, in queues that have a
    /// [`max_priority`](crate::QueueBuilder::max_priority). The default is 0.
    #[inline]
    pub fn priority(mut self, priority: u8) -> Self {
        self.options.draft.priority = priority;
        self
    }

    /// Expires the message this long after it is published, or sooner if the queue's own
    /// [`ttl`](crate::QueueBuilder::ttl) is shorter. With a delay, the time starts when the delay ends.
    #[inline]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.draft.spans.ttl = Some(ttl);
        self
    }

    /// Holds the message back for this long. The message is routed now, and joins the back of its queues
    /// when the delay ends. Meanwhile it counts against [`max_delayed`](crate::QueueBuilder::max_delayed),
    /// not the capacity.
    #[inline]
    pub fn delay(mut self, delay: Duration) -> Self {
        self.options.draft.spans.delay = Some(delay);
        if self.options.draft.properties().due_date.is_some() {
            return self.with(|properties| properties.due_date = None);
        }
        self
    }

    /// Like [`delay`](Self::delay), until a date. A date in the past means no delay.
    ///
    /// If the system's clock is corrected, the delay follows within a minute. With a
    /// [`ManualClock`](crate::ManualClock), the date is that clock's [`date`](crate::ManualClock::date).
    pub fn at(self, date: SystemTime) -> Self {
        let timer = self.publisher.hub.services.clocks.timer();
        let delay = Date::from(date).time_from(timer.origin()).since(timer.now());
        self.delay(delay).with(|properties| properties.due_date = Some(date.into()))
    }

    /// Gives the message an id, which [`deduplicate`](crate::QueueBuilder::deduplicate) and
    /// [`cancel`](crate::Queue::cancel) go by.
    #[inline]
    pub fn id(self, id: impl Into<String>) -> Self {
        self.with(|properties| properties.id = Some(id.into().into()))
    }

    /// Ties a reply to its request. The broker carries this id and does not act on it.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        self.with(|properties| properties.correlation_id = Some(id.into().into()))
    }

    /// Names the queue for a reply. The broker carries this name and does not act on it.
    pub fn reply_to(self, queue: impl Into<String>) -> Self {
        self.with(|properties| properties.reply_to = Some(queue.into().into()))
    }

    /// Makes the publish fail with [`Unroutable`](crate::Error::Unroutable) if no queue matches.
    #[inline]
    pub fn mandatory(mut self) -> Self {
        self.options.mandatory = true;
        self
    }

    /// How long to wait for room, in place of the broker's default. `Duration::MAX` means for ever.
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Publishes the message, and waits for room if a blocking queue is full.
    ///
    /// # Errors
    ///
    /// Those of [`Exchange::publish`](crate::Exchange::publish).
    #[inline(always)]
    pub fn publish(self) -> Result<Receipt, PublishError<T>> {
        self.publisher.publish(self.body, self.options, self.publisher.clone_by_address())
    }

    /// Publishes the message if there is room now.
    ///
    /// # Errors
    ///
    /// Those of [`Exchange::publish`](crate::Exchange::publish).
    pub fn try_publish(self) -> Result<Receipt, PublishError<T>> {
        self.timeout(Duration::ZERO).publish()
    }

    /// Like [`publish`](Self::publish), on any executor.
    ///
    /// # Errors
    ///
    /// Those of [`Exchange::publish`](crate::Exchange::publish).
    ///
    /// # Cancel safety
    ///
    /// As for [`Exchange::publish_async`](crate::Exchange::publish_async).
    #[inline]
    pub fn publish_async(self) -> impl Future<Output = Result<Receipt, PublishError<T>>> + Send {
        self.publisher.publish_async(self.body, self.options, self.publisher.clone_by_address())
    }
}

#[cfg(feature = "amqp")]
impl<'a, T: Send + 'static> MessageBuilder<'a, T> {
    /// [`Publisher::admit`] for a message from outside, which keeps its own key even when sent straight
    /// to a queue.
    pub(crate) async fn admit(
        self,
        key: &'a str,
        mut options: PublishOptions,
        reserved: &'a mut crate::publish::Reserved<T>,
    ) -> Result<Receipt, PublishError<T>> {
        use crate::publish::{Address, Outgoing};
        let mut message = Outgoing::new(self.body);
        let rekeyed = match self.publisher.address {
            Address::Queue(direct) => Some(direct.with_key(key)),
            _ => None,
        };
        let publisher = Publisher {
            address: rekeyed.as_ref().map_or(self.publisher.address, Address::Queue),
            key,
            ..self.publisher
        };
        let outcome = publisher.admit(&mut message, &mut options, reserved, crate::timer::Caller::Task).await;
        outcome.map_err(|error| PublishError::new(*error, message.take_back()))
    }
}

impl<T> fmt::Debug for MessageBuilder<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageBuilder")
            .field("exchange", &self.publisher.address.exchange())
            .field("routing_key", &self.publisher.key)
            .finish_non_exhaustive()
    }
}
