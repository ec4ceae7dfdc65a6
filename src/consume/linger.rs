//! Receiving a batch that waits a while to fill.

use std::mem;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::batch::{Batch, DeliveriesUpTo};
use super::consumer::Consumer;
use super::shared::Waiting;
use super::subscription::{Subscription, Take};
use crate::error::RecvError;
use crate::queue::{Interest, Outcome, Phase, UnackedBatch};
use crate::sync::run_blocking;
use crate::timer::{Caller, Deadline};

impl<T: Send + 'static> Consumer<T> {
    /// Waits for one message, and then up to `linger` for the batch to fill to `max`. A `max` of 0
    /// acts as 1.
    ///
    /// The call returns early at the [prefetch](Self::prefetch) limit, and once the broker is closed and no
    /// message is ready. While the call lingers, the gathered messages count as unsettled.
    ///
    /// # Errors
    ///
    /// Those of [`recv`](Self::recv), if there is no first message.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// let rows = leveret::Broker::new().queue::<u32>("rows").declare()?;
    /// rows.send_batch([1, 2, 3])?;
    ///
    /// let batch = rows.subscribe()?.recv_batch_within(500, Duration::from_millis(5))?;
    /// assert_eq!(batch.len(), 3);
    /// batch.ack();
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn recv_batch_within(&mut self, max: usize, linger: Duration) -> Result<Batch<T>, RecvError> {
        let first = self.recv_batch(max)?;
        Ok(run_blocking(Filling::new(&mut self.subscription, first, max).linger(linger, Caller::Thread)))
    }

    /// Like [`recv_batch_within`](Self::recv_batch_within), on any executor.
    ///
    /// # Errors
    ///
    /// Those of [`recv_batch_within`](Self::recv_batch_within).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future puts the gathered messages back in their places, with no attempt spent.
    pub async fn recv_batch_within_async(
        &mut self,
        max: usize,
        linger: Duration,
    ) -> Result<Batch<T>, RecvError> {
        let first = self.recv_batch_async(max).await?;
        Ok(Filling::new(&mut self.subscription, first, max).linger(linger, Caller::Task).await)
    }
}

/// A batch that its consumer has not seen yet. Dropping it undoes the deliveries.
struct Filling<'a, T: Send + 'static> {
    subscription: &'a mut Subscription<T>,
    messages: UnackedBatch<T>,
    max: usize,
}

impl<'a, T: Send + 'static> Filling<'a, T> {
    fn new(subscription: &'a mut Subscription<T>, mut first: Batch<T>, max: usize) -> Self {
        Self { subscription, messages: mem::take(&mut first.messages), max }
    }

    async fn linger(mut self, linger: Duration, caller: Caller) -> Batch<T> {
        if !self.is_full() {
            let services = self.subscription.shared.hub.services.clone();
            Deadline::new(&services.clocks, linger).wait(caller, |waker| self.poll_fill(waker, caller)).await;
        }
        DeliveriesUpTo(self.max).finish(&self.subscription.shared, &mut self.messages)
    }

    fn is_full(&self) -> bool {
        let window = self.subscription.shared.taker.window.as_ref();
        self.messages.len() >= self.max || window.is_some_and(|window| window.is_full())
    }

    fn poll_fill(&mut self, waker: &Waker, caller: Caller) -> Poll<()> {
        let waiting = match caller {
            Caller::Thread => Waiting::Thread(waker),
            Caller::Task => Waiting::Task(waker, Interest::Receive),
        };
        while !self.is_full() {
            let missing = self.max - self.messages.len();
            match self.subscription.poll_take(&mut self.messages, missing, waiting) {
                Poll::Ready(Ok(())) => {}
                // The phase is read after going to sleep, since a later close alerts the sleepers.
                Poll::Pending if self.is_open() => return Poll::Pending,
                Poll::Pending | Poll::Ready(Err(_)) => break,
            }
        }
        Poll::Ready(())
    }

    fn is_open(&self) -> bool {
        self.subscription.shared.hub.read(|topology| topology.phase() == Phase::Open)
    }
}

impl<T: Send + 'static> Drop for Filling<'_, T> {
    fn drop(&mut self) {
        self.subscription.leave();
        if self.messages.len() > 0 {
            let undo = Outcome::Postpone(Duration::ZERO);
            self.subscription.shared.settle(self.messages.len(), &mut self.messages, undo);
        }
    }
}
