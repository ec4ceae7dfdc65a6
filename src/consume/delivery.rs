use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{fmt, iter};

use super::shared::{ConsumerShared, Waiting};
use super::subscription::Take;
use crate::error::RecvError;
use crate::message::Message;
use crate::queue::{AckCounter, Entry, Outcome, Place, Unacked};

/// A message that a consumer must settle. A delivery dereferences to [`Message`]. To own the body, call
/// [`ack_into_body`](Self::ack_into_body).
///
/// Each way of settling consumes the delivery, so a delivery is settled exactly once. A delivery may move
/// to any thread, and outlive its consumer.
///
/// An early return, a panic or a cancelled task may drop a delivery unsettled. The message then goes back
/// to its queue, with a warning. The first time, the message is ready again at once. After that, it waits
/// for the queue's backoff.
///
/// Every delivery counts as an attempt, unless it is postponed. Once the queue's `max_attempts` are spent,
/// a message that would go back is dead-lettered or parked instead.
///
/// # Examples
///
/// ```
/// # use leveret::Broker;
/// let jobs = Broker::new().queue("jobs").declare()?;
/// let mut worker = jobs.subscribe()?;
/// jobs.send("resize")?;
///
/// worker.recv()?.requeue();
/// let again = worker.recv()?;
/// assert_eq!((*again.body(), again.attempt()), ("resize", 2));
/// again.ack();
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "a delivery that is dropped unsettled goes back to its queue; call `ack` when done"]
pub struct Delivery<T: Send + 'static>(
    /// `None` only once settled, for `Drop` to see.
    Option<(Unacked<T>, Owner<T>)>,
);

/// Whom a delivery tells when it is settled.
pub(super) enum Owner<T> {
    /// Enough where an ack has only to be counted.
    Counter(Arc<AckCounter>),
    Consumer(Arc<ConsumerShared<T>>),
}

impl<T> Clone for Owner<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Counter(counter) => Self::Counter(Arc::clone(counter)),
            Self::Consumer(shared) => Self::Consumer(Arc::clone(shared)),
        }
    }
}

impl<T: Send + 'static> Owner<T> {
    #[inline]
    pub fn of(shared: &Arc<ConsumerShared<T>>) -> Self {
        match shared.taker.window.is_some() || shared.queue.tracks_acks() {
            true => Self::Consumer(Arc::clone(shared)),
            false => Self::Counter(shared.queue.acks.share()),
        }
    }
}

impl<T: Send + 'static> Delivery<T> {
    #[inline]
    pub(super) fn new(unacked: Unacked<T>, owner: Owner<T>) -> Self {
        Self(Some((unacked, owner)))
    }

    /// Takes a delivery for a caller that is no consumer.
    pub(crate) fn try_recv(shared: &Arc<ConsumerShared<T>>) -> Result<Self, RecvError> {
        if let Some(delivery) = OneDelivery.take_from_outbox(shared) {
            return Ok(delivery);
        }
        let mut sink = None;
        match shared.poll_take(&mut sink, 1, &mut Place::default(), Waiting::No) {
            Poll::Ready(outcome) => outcome.map(|()| OneDelivery.finish(shared, &mut sink)),
            Poll::Pending => Err(RecvError::Empty),
        }
    }

    #[inline]
    fn parts(&self) -> &(Unacked<T>, Owner<T>) {
        self.0.as_ref().expect("settling consumes the delivery")
    }

    /// The name of the queue that the message came from.
    pub fn queue(&self) -> &str {
        match &self.parts().1 {
            Owner::Counter(counter) => &counter.name,
            Owner::Consumer(shared) => &shared.queue.spec.name,
        }
    }

    /// The number of this attempt at the message in this queue, counted from 1.
    pub fn attempt(&self) -> u32 {
        Message::attempt(self)
    }

    /// Whether this queue has delivered the message before, so that its work may be partly done. After a
    /// crash, this is true of every message that a durable queue held.
    pub fn redelivered(&self) -> bool {
        self.attempt() > 1 || self.envelope.history().outlived_a_crash
    }

    /// Says that the work is done, and drops the message.
    #[inline]
    pub fn ack(self) {
        self.ack_into_body();
    }

    /// Acknowledges the message, and returns its body.
    #[doc(alias = "into_body")]
    #[inline(always)]
    pub fn ack_into_body(self) -> T {
        let Some((Unacked { message: Message { body, envelope }, entry }, owner)) =
            ManuallyDrop::new(self).0.take()
        else {
            unreachable!("settling consumes the delivery")
        };
        envelope.release();
        match owner {
            Owner::Counter(counter) => counter.ack(),
            Owner::Consumer(shared) => Self::ack_through(shared, entry),
        }
        body
    }

    /// Out of line and by value, so that an ack which is only counted keeps no entry in memory.
    #[inline(never)]
    fn ack_through(shared: Arc<ConsumerShared<T>>, entry: Entry) {
        shared.ack(1, iter::once(&entry));
    }

    /// Puts the message back in its old place, ready at once.
    #[doc(alias = "nack")]
    pub fn requeue(mut self) {
        self.settle(Outcome::Requeue);
    }

    /// Puts the message back in its old place once the queue's backoff has passed. Other messages go ahead
    /// meanwhile.
    pub fn retry(mut self) {
        self.settle(Outcome::Retry);
    }

    /// Like [`retry`](Self::retry), with this wait in place of the backoff.
    pub fn retry_after(mut self, wait: Duration) {
        self.settle(Outcome::RetryAfter(wait));
    }

    /// Puts the message back in its old place after `wait`, and spends no attempt. Use this when nothing
    /// has failed and only the time is wrong, as under a rate limit. Postponing does not lengthen later
    /// backoffs.
    ///
    /// Meanwhile the message counts as [scheduled](crate::QueueStats::scheduled). Its time to live runs on.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let clock = leveret::ManualClock::new();
    /// # let broker = leveret::Broker::builder().clock(clock.clone()).build()?;
    /// let calls = broker.queue("calls").max_attempts(1).declare()?;
    /// calls.send("ring the office")?;
    /// calls.try_recv()?.postpone(Duration::from_secs(60));
    ///
    /// clock.advance(Duration::from_secs(60));
    /// assert_eq!(calls.try_recv()?.attempt(), 1);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn postpone(mut self, wait: Duration) {
        self.settle(Outcome::Postpone(wait));
    }

    /// Gives up on the message. The message goes to the queue's dead-letter exchange, or else is parked.
    #[doc(alias = "nack")]
    pub fn reject(mut self) {
        self.settle(Outcome::Reject);
    }

    /// Throws the message away, and counts it as discarded.
    pub fn discard(mut self) {
        self.settle(Outcome::Discard);
    }

    /// Puts it back as if it had never been delivered.
    #[cfg(feature = "amqp")]
    pub(crate) fn give_back(mut self) {
        self.settle(Outcome::Postpone(Duration::ZERO));
    }

    /// Notes why the work failed. [`Message::last_error`] returns the text, wherever the message ends up.
    ///
    /// ```
    /// # let jobs = leveret::Broker::new().queue("jobs").declare()?;
    /// # jobs.send("resize")?;
    /// jobs.try_recv()?.with_error("no such image").reject();
    /// assert_eq!(jobs.take_parked()[0].last_error(), Some("no such image"));
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn with_error(mut self, error: impl fmt::Display) -> Self {
        if let Some((unacked, _)) = &mut self.0 {
            unacked.message.set_error(&error.to_string());
        }
        self
    }

    #[inline(never)]
    pub(super) fn settle(&mut self, outcome: Outcome) {
        let Some((_, owner)) = &self.0 else { return };
        let owner = owner.clone();
        // The message moves only when the queue asks for it, so a large body is on the stack less often.
        let message = iter::from_fn(|| self.0.take().map(|(unacked, _)| unacked));
        match owner {
            Owner::Consumer(shared) => shared.settle(1, message, outcome),
            Owner::Counter(counter) => match counter.queue() {
                Some(queue) => queue.settle(message, outcome),
                None => {
                    if outcome != Outcome::Discard {
                        counter.report_lost();
                    }
                    self.0 = None;
                }
            },
        }
    }
}

impl<T: Send + 'static> Deref for Delivery<T> {
    type Target = Message<T>;

    #[inline]
    fn deref(&self) -> &Message<T> {
        &self.parts().0.message
    }
}

impl<T: Send + 'static> Drop for Delivery<T> {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.settle(Outcome::Abandon);
        }
    }
}

impl<T: Send + 'static> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("queue", &self.queue())
            .field("attempt", &self.attempt())
            .field("message", &**self)
            .finish()
    }
}

#[derive(Clone, Copy)]
pub(super) struct OneDelivery;

impl<T: Send + 'static> Take<T> for OneDelivery {
    type Sink = Option<Unacked<T>>;
    type Taken = Delivery<T>;

    fn max(self) -> usize {
        1
    }

    #[inline(always)]
    fn take_from_outbox(self, shared: &Arc<ConsumerShared<T>>) -> Option<Delivery<T>> {
        if shared.taker.window.is_some() || !shared.queue.has_outbox() {
            return None;
        }
        // The counter comes first, since a call that could unwind would make the message pass through the stack.
        let counter = shared.queue.acks.share();
        Some(Delivery::new(shared.queue.take_from_outbox(false)?, Owner::Counter(counter)))
    }

    #[inline]
    fn finish(self, shared: &Arc<ConsumerShared<T>>, sink: &mut Self::Sink) -> Delivery<T> {
        let owner = Owner::of(shared);
        Delivery(sink.take().map(|unacked| (unacked, owner)))
    }
}
