use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::batch::{Batch, DeliveriesUpTo};
use super::delivery::{Delivery, OneDelivery};
use super::receiver::receiver;
use super::subscription::Subscription;
use crate::error::{RecvError, Result};
use crate::queue::{Interest, Queue, Taker, Window};
use crate::topology::Hub;

/// Receives from one queue. Your code settles each [`Delivery`].
///
/// Consumers of one queue compete: each message goes to the consumer that asks first. Dropping a consumer
/// ends its subscription. Its deliveries can still be settled.
///
/// # Examples
///
/// ```
/// # use leveret::Broker;
/// let broker = Broker::new();
/// let jobs = broker.queue::<u32>("jobs").declare()?;
/// let consumer = jobs.subscribe()?;
/// let worker = std::thread::spawn(move || consumer.into_iter().map(|job| job.ack_into_body()).sum::<u32>());
///
/// jobs.send(20)?;
/// jobs.send(22)?;
/// broker.close();
/// assert_eq!(worker.join().unwrap(), 42);
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "dropping a consumer ends its subscription"]
pub struct Consumer<T: Send + 'static> {
    pub(super) subscription: Subscription<T>,
}

impl<T: Send + 'static> Consumer<T> {
    pub(crate) fn new(hub: &Arc<Hub>, queue: &Arc<Queue<T>>) -> Result<Self> {
        Ok(Self { subscription: Subscription::new(hub, queue, false)? })
    }

    /// After a close, it waits for unsettled deliveries however long they take, in place of 30 s.
    /// For the crate's own consumers, which settle all that they take. Call it before `prefetch`.
    pub(crate) fn without_unsettled_limit(mut self) -> Self {
        self.subscription.set_taker(Taker { is_patient: true, ..Taker::default() });
        self
    }

    /// Limits how many unsettled deliveries the consumer may have. At the limit, a receive waits for a
    /// delivery to be settled. By default there is no limit. As in RabbitMQ, 0 means no limit.
    ///
    /// Nothing is fetched ahead, so this matters only if deliveries are handed on to other threads or
    /// tasks. Deliveries that are out already do not count against a new limit.
    #[doc(alias = "basic_qos")]
    pub fn prefetch(mut self, limit: usize) -> Self {
        let (window, is_patient) =
            ((limit > 0).then(|| Window::new(limit)), self.subscription.shared.taker.is_patient);
        self.subscription.set_taker(Taker { window, is_patient, ..Taker::default() });
        self
    }
}

receiver!(Consumer gives Delivery by OneDelivery, Batch<T>, by DeliveriesUpTo, iterates as Deliveries);
