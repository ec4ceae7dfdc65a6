use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use super::Lease;
use super::delivery::Delivery;
use crate::queue::{Loans, Outcome};

/// One or more deliveries, to settle all at once or, by iterating, one by one.
///
/// Each way of settling does to every message what [`Delivery`]'s method of that name does, and so
/// does dropping it.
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
    loans: Loans<T>,
    lease: Arc<Lease<T>>,
}

impl<T: Send + 'static> Batch<T> {
    pub(super) fn take(lease: &Arc<Lease<T>>, max: usize) -> Option<Self> {
        let max = lease.window.as_ref().map_or(max, |window| max.min(window.free()));
        let loans = lease.queue.lend_batch(max)?;
        lease.occupy(loans.len());
        Some(Self { loans, lease: Arc::clone(lease) })
    }

    /// How many messages it has.
    pub fn len(&self) -> usize {
        self.loans.len()
    }

    /// Always false: a receive waits for at least one message.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bodies, in order.
    pub fn bodies(&self) -> impl Iterator<Item = &T> {
        self.loans.bodies()
    }

    /// Acknowledges them all.
    pub fn ack(self) {
        self.ack_into_loans();
    }

    pub(super) fn ack_into_loans(mut self) -> Loans<T> {
        let loans = mem::take(&mut self.loans);
        self.lease.ack(loans.len(), loans.scheduled().map(|loan| &loan.slip));
        loans
    }

    /// Puts them all back, ready at once.
    pub fn requeue(mut self) {
        self.settle(Outcome::Requeue);
    }

    /// Puts them all back, each after its backoff.
    pub fn retry(mut self) {
        self.settle(Outcome::Retry);
    }

    /// Puts them all back after this wait.
    pub fn retry_after(mut self, wait: Duration) {
        self.settle(Outcome::RetryAfter(wait));
    }

    /// Dead-letters or parks them all.
    pub fn reject(mut self) {
        self.settle(Outcome::Reject);
    }

    /// Throws them all away.
    pub fn discard(mut self) {
        self.settle(Outcome::Discard);
    }

    fn settle(&mut self, outcome: Outcome) {
        if !self.is_empty() {
            self.lease.settle(self.len(), &mut self.loans, outcome);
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
        f.debug_struct("Batch").field("queue", &self.lease.queue.spec.name).field("len", &self.len()).finish()
    }
}

impl<T: Send + 'static> IntoIterator for Batch<T> {
    type Item = Delivery<T>;
    type IntoIter = BatchIter<T>;

    fn into_iter(self) -> BatchIter<T> {
        BatchIter(self)
    }
}

/// The deliveries of a [`Batch`]. Those that it has not yielded go back when it is dropped.
#[must_use = "deliveries that are dropped unsettled go back to their queue"]
pub struct BatchIter<T: Send + 'static>(Batch<T>);

impl<T: Send + 'static> Iterator for BatchIter<T> {
    type Item = Delivery<T>;

    fn next(&mut self) -> Option<Delivery<T>> {
        Some(Delivery::new(self.0.loans.next()?, self.0.lease.origin()))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.loans.size_hint()
    }
}

impl<T: Send + 'static> ExactSizeIterator for BatchIter<T> {}

impl<T: Send + 'static> std::iter::FusedIterator for BatchIter<T> {}

impl<T: Send + 'static> fmt::Debug for BatchIter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BatchIter").field(&self.0).finish()
    }
}
