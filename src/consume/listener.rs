use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::receiver::receiver;
use super::shared::ConsumerShared;
use super::subscription::{Subscription, Take};
use crate::error::{RecvError, Result};
use crate::message::Message;
use crate::queue::{Interest, Queue, Reader, Unacked, UnackedBatch};
use crate::topology::Hub;

/// Receives from one queue with no acknowledgements, as from a channel: a message that has been
/// received counts as done.
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, ExchangeKind};
/// # futures_lite::future::block_on(async {
/// let logs = Broker::new().exchange::<&str>("logs").declare(ExchangeKind::Topic)?;
/// let mut errors = logs.listen("*.error")?;
/// logs.publish_async("db.info", "connected").await?;
/// logs.publish_async("db.error", "disk full").await?;
///
/// assert_eq!(errors.recv_async().await?.into_body(), "disk full");
/// # Ok::<(), leveret::Error>(())
/// # }).unwrap();
/// ```
#[must_use = "dropping a listener ends its subscription"]
pub struct Listener<T: Send + 'static> {
    subscription: Subscription<T>,
}

impl<T: Send + 'static> Listener<T> {
    pub(crate) fn new(hub: &Arc<Hub>, queue: &Arc<Queue<T>>) -> Result<Self> {
        Ok(Self { subscription: Subscription::new(hub, queue, true)? })
    }

    pub(crate) fn of_log(hub: &Arc<Hub>, reader: Arc<Reader<T>>) -> Self {
        Self { subscription: Subscription::of_log(hub, reader) }
    }
}

receiver!(Listener gives Message by OneMessage, Vec<Message<T>>, by MessagesUpTo, iterates as Messages);

#[derive(Clone, Copy)]
struct OneMessage;

impl<T: Send + 'static> Take<T> for OneMessage {
    type Sink = Option<Unacked<T>>;
    type Taken = Message<T>;

    fn max(self) -> usize {
        1
    }

    #[inline(always)]
    fn take_from_outbox(self, shared: &Arc<ConsumerShared<T>>) -> Option<Message<T>> {
        match &shared.reader {
            Some(reader) => reader.take_copy().map(|unacked| unacked.message),
            None => shared.queue.take_from_outbox(true).map(|unacked| unacked.message.acked_upstream()),
        }
    }

    #[inline]
    fn finish(self, _: &Arc<ConsumerShared<T>>, sink: &mut Self::Sink) -> Message<T> {
        sink.take().expect("the sink has a message").message.acked_upstream()
    }
}

#[derive(Clone, Copy)]
struct MessagesUpTo(usize);

impl<T: Send + 'static> Take<T> for MessagesUpTo {
    type Sink = UnackedBatch<T>;
    type Taken = Vec<Message<T>>;

    fn max(self) -> usize {
        self.0.max(1)
    }

    fn finish(self, _: &Arc<ConsumerShared<T>>, sink: &mut Self::Sink) -> Vec<Message<T>> {
        sink.map(|unacked| unacked.message.acked_upstream()).collect()
    }
}
