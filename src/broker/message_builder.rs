//! A message with properties, and the two ways into a [`Publication`]: from a thread, from a task.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use crate::error::{PublishError, Result};
use crate::message::{HeaderValue, Properties};
use crate::publish::{Address, Publication, Terms};
use crate::stats::Receipt;
use crate::sync::{poll_yield, run_blocking};
use crate::timer::Caller;
use crate::topology::Hub;

#[inline(never)]
pub(super) fn publish<T: Send + 'static>(
    hub: &Arc<Hub>,
    address: Address<'_, T>,
    key: &str,
    body: T,
    terms: Terms,
) -> Result<Receipt, PublishError<T>> {
    run_blocking(Publication::run(hub, address, key, body, terms, Caller::Thread))
}

/// Written by hand so that a publish which goes the quick way copies no state. The slow half is boxed.
///
/// `terms` is whatever both halves need to know of the message, if anything.
#[inline(always)]
pub(super) fn publish_async<'a, T: Send + 'static, S>(
    body: T,
    terms: S,
    quick: impl Fn(T, &mut S) -> Result<Receipt, T>,
    whereto: impl Fn(S) -> (&'a Arc<Hub>, Address<'a, T>, &'a str, Terms),
) -> impl Future<Output = Result<Receipt, PublishError<T>>> {
    let (mut body, mut terms, mut slow) = (Some(body), Some(terms), None);
    poll_fn(
        #[inline(always)]
        move |context| {
            if let Some(lent) = &mut terms {
                ready!(poll_yield(context, 1));
                let body = match quick(body.take().expect("a future is not polled once it is ready"), lent) {
                    Ok(receipt) => return Poll::Ready(Ok(receipt)),
                    Err(body) => body,
                };
                slow = terms.take().map(&whereto).map(|(hub, address, key, terms)| {
                    Box::pin(Publication::run(hub, address, key, body, terms, Caller::Task))
                });
            }
            slow.as_mut().map_or(Poll::Pending, |slow| slow.as_mut().poll(context))
        },
    )
}

/// A message that is being given its properties. Nothing is sent until it is published.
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
    hub: &'a Arc<Hub>,
    address: Address<'a, T>,
    key: &'a str,
    body: T,
    terms: Terms,
}

impl<'a, T: Send + 'static> MessageBuilder<'a, T> {
    #[inline]
    pub(super) fn new(hub: &'a Arc<Hub>, address: Address<'a, T>, key: &'a str, body: T) -> Self {
        Self { hub, address, key, body, terms: Terms::default() }
    }

    #[inline]
    fn with(mut self, set: impl FnOnce(&mut Properties)) -> Self {
        set(self.terms.draft.properties_mut());
        self
    }

    /// Sets one header.
    #[inline]
    pub fn header(self, name: impl Into<String>, value: impl Into<HeaderValue>) -> Self {
        self.with(|properties| _ = properties.headers.insert(name, value))
    }

    /// Sets several headers, such as those of a message that is being passed on.
    pub fn headers(
        self,
        headers: impl IntoIterator<Item = (impl Into<String>, impl Into<HeaderValue>)>,
    ) -> Self {
        self.with(|properties| properties.headers.extend(headers))
    }

    /// Higher goes first, in queues that have a [`max_priority`](crate::QueueBuilder::max_priority).
    /// The default is 0.
    #[inline]
    pub fn priority(mut self, priority: u8) -> Self {
        self.terms.draft.priority = priority;
        self
    }

    /// Expires it this long after it is published, or sooner if the queue's own
    /// [`ttl`](crate::QueueBuilder::ttl) is shorter. With a delay, the time starts when the delay ends.
    #[inline]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.terms.draft.spans.ttl = Some(ttl);
        self
    }

    /// Holds it back for this long, after which it joins the back of its queues. It is routed now,
    /// and meanwhile counts against [`max_delayed`](crate::QueueBuilder::max_delayed), not the capacity.
    #[inline]
    pub fn delay(mut self, delay: Duration) -> Self {
        self.terms.draft.spans.delay = Some(delay);
        self
    }

    /// Gives it an id. The broker only carries it.
    pub fn id(self, id: impl Into<String>) -> Self {
        self.with(|properties| properties.id = Some(id.into().into()))
    }

    /// Ties a reply to its request. The broker only carries it.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        self.with(|properties| properties.correlation_id = Some(id.into().into()))
    }

    /// Names the queue for a reply. The broker only carries it.
    pub fn reply_to(self, queue: impl Into<String>) -> Self {
        self.with(|properties| properties.reply_to = Some(queue.into().into()))
    }

    /// Makes it an error, [`Unroutable`](crate::Error::Unroutable), if no queue matches.
    #[inline]
    pub fn mandatory(mut self) -> Self {
        self.terms.mandatory = true;
        self
    }

    /// How long to wait for room, in place of the broker's default. `Duration::MAX` means for ever.
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = Some(timeout);
        self
    }

    /// Publishes it, waiting for room if need be.
    ///
    /// # Errors
    ///
    /// Those of [`Exchange::publish`](crate::Exchange::publish).
    #[inline(always)]
    pub fn publish(mut self) -> Result<Receipt, PublishError<T>> {
        match self.address.put_quickly(self.hub, self.key, &mut self.terms.draft, self.body) {
            Ok(receipt) => Ok(receipt),
            Err(body) => publish(self.hub, self.address, self.key, body, self.terms),
        }
    }

    /// Publishes it if there is room now.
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
    #[inline(always)]
    pub fn publish_async(self) -> impl Future<Output = Result<Receipt, PublishError<T>>> + Send {
        let Self { hub, address, key, body, terms } = self;
        publish_async(
            body,
            terms,
            #[inline(always)]
            move |body, terms| address.put_quickly(hub, key, &mut terms.draft, body),
            move |terms| (hub, address, key, terms),
        )
    }
}

#[cfg(feature = "amqp")]
impl<'a, T: Send + 'static> MessageBuilder<'a, T> {
    /// [`Publication::admit`] for a message from outside, which keeps its own key even when sent
    /// straight to a queue.
    pub(crate) async fn admit(
        self,
        key: &'a str,
        terms: Terms,
        flight: &'a mut crate::publish::Flight<T>,
    ) -> Result<Receipt, PublishError<T>> {
        Publication::admit(self.hub, self.address, key, self.body, terms, Caller::Task, flight).await
    }
}

impl<T> fmt::Debug for MessageBuilder<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageBuilder")
            .field("exchange", &self.address.exchange())
            .field("routing_key", &self.key)
            .finish_non_exhaustive()
    }
}
