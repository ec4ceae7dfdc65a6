use std::sync::Arc;
use std::time::Duration;
use std::{fmt, iter, mem};

use super::delivery::{Delivery, Owner};
use super::shared::ConsumerShared;
use super::subscription::Take;
use crate::message::{Envelope, Message};
use crate::queue::{Outcome, UnackedBatch};
use crate::sync::drop_each;

/// One or more deliveries, to settle all at once or, by iterating, one by one.
///
/// Each way of settling does to every message what [`Delivery`]'s method of that name does. Dropping a
/// batch is like dropping each of its deliveries.
///
/// # Examples
///
/// ```
/// # use leveret::Broker;
/// let rows = Broker::new().queue::<u32>("rows").declare()?;
/// for row in 1..=3 {
///     rows.send(row)?;
/// }
/// let batch = rows.subscribe()?.recv_batch(100)?;
/// assert_eq!(batch.bodies().sum::<u32>(), 6);
/// batch.ack();
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "a batch that is dropped unsettled goes back to its queue; call `ack` when done"]
pub struct Batch<T: Send + 'static> {
    pub(super) messages: UnackedBatch<T>,
    shared: Arc<ConsumerShared<T>>,
}

impl<T: Send + 'static> Batch<T> {
    /// How many messages the batch has.
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// Always false: a receive waits for at least one message.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bodies, in order.
    pub fn bodies(&self) -> impl Iterator<Item = &T> {
        self.messages.bodies()
    }

    /// The messages, in order, each with its key, headers and other properties, and a borrowed body.
    ///
    /// ```
    /// # let rows = leveret::Broker::new().queue::<u32>("rows").declare()?;
    /// rows.message(7).header("table", "orders").publish()?;
    /// let batch = rows.subscribe()?.recv_batch(100)?;
    /// for row in batch.messages() {
    ///     assert_eq!((**row.body(), row.header("table")), (7, Some(&"orders".into())));
    /// }
    /// batch.ack();
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn messages(&self) -> impl Iterator<Item = Message<&T>> {
        iter::zip(self.bodies(), self.envelopes())
            .map(|(body, envelope)| Message { body, envelope: envelope.clone() }.acked_upstream())
    }

    /// The keys that the messages were routed by, in order.
    pub fn routing_keys(&self) -> impl Iterator<Item = &str> {
        self.envelopes().map(Envelope::key)
    }

    fn envelopes(&self) -> impl Iterator<Item = &Envelope> {
        let UnackedBatch { singles, buffer } = &self.messages;
        let buffered = buffer.runs().flat_map(|(envelope, len)| iter::repeat_n(envelope, len));
        singles.iter().map(|unacked| &unacked.message.envelope).chain(buffered)
    }

    /// Notes on every message why the work failed, as [`Delivery::with_error`] does.
    pub fn with_error(mut self, error: impl fmt::Display) -> Self {
        let (error, UnackedBatch { singles, buffer }) = (error.to_string(), &mut self.messages);
        singles.extend(iter::from_fn(|| buffer.pop()));
        singles.iter_mut().for_each(|unacked| unacked.message.set_error(&error));
        self
    }

    /// Acknowledges every message.
    pub fn ack(mut self) {
        let done = mem::take(&mut self.messages);
        self.shared.ack(done.len(), done.singles.iter().map(|unacked| &unacked.entry));
        drop_each(done.singles);
    }

    /// Puts every message back, ready at once.
    pub fn requeue(mut self) {
        self.settle(Outcome::Requeue);
    }

    /// Puts every message back after its backoff.
    pub fn retry(mut self) {
        self.settle(Outcome::Retry);
    }

    /// Puts every message back after this wait.
    pub fn retry_after(mut self, wait: Duration) {
        self.settle(Outcome::RetryAfter(wait));
    }

    /// Puts every message back after this wait, with no attempt spent.
    pub fn postpone(mut self, wait: Duration) {
        self.settle(Outcome::Postpone(wait));
    }

    /// Dead-letters or parks every message.
    pub fn reject(mut self) {
        self.settle(Outcome::Reject);
    }

    /// Throws every message away.
    pub fn discard(mut self) {
        self.settle(Outcome::Discard);
    }

    fn settle(&mut self, outcome: Outcome) {
        if !self.is_empty() {
            self.shared.settle(self.len(), &mut self.messages, outcome);
        }
    }
}

impl<T: Send + 'static> Drop for Batch<T> {
    fn drop(&mut self) {
        self.settle(Outcome::Abandon);
    }
}

impl<T: Send + 'static> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("queue", &self.shared.queue.spec.name)
            .field("len", &self.len())
            .finish()
    }
}

impl<T: Send + 'static> IntoIterator for Batch<T> {
    type Item = Delivery<T>;
    type IntoIter = BatchIter<T>;

    fn into_iter(self) -> BatchIter<T> {
        BatchIter(self)
    }
}

/// The deliveries of a [`Batch`]. If the iterator is dropped early, the remaining deliveries go back to the
/// queue.
#[must_use = "deliveries that are dropped unsettled go back to their queue"]
pub struct BatchIter<T: Send + 'static>(Batch<T>);

impl<T: Send + 'static> Iterator for BatchIter<T> {
    type Item = Delivery<T>;

    fn next(&mut self) -> Option<Delivery<T>> {
        Some(Delivery::new(self.0.messages.next()?, Owner::of(&self.0.shared)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.messages.size_hint()
    }
}

impl<T: Send + 'static> ExactSizeIterator for BatchIter<T> {}

impl<T: Send + 'static> std::iter::FusedIterator for BatchIter<T> {}

impl<T: Send + 'static> fmt::Debug for BatchIter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BatchIter").field(&self.0).finish()
    }
}

#[derive(Clone, Copy)]
pub(super) struct DeliveriesUpTo(pub usize);

impl<T: Send + 'static> Take<T> for DeliveriesUpTo {
    type Sink = UnackedBatch<T>;
    type Taken = Batch<T>;

    fn max(self) -> usize {
        self.0.max(1)
    }

    fn finish(self, shared: &Arc<ConsumerShared<T>>, sink: &mut Self::Sink) -> Batch<T> {
        Batch { messages: mem::take(sink), shared: Arc::clone(shared) }
    }
}
