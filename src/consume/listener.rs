use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::inlet::Inlet;
use super::receiver::receiver;
use super::take::{MessagesUpTo, OneMessage};
use crate::error::{RecvError, Result};
use crate::message::Message;
use crate::queue::{Queue, Watcher};
use crate::topology::Hub;

/// Receives from one queue with no acknowledgements, as from a channel: a message that has been
/// received counts as done.
///
/// On a plain temporary queue with a capacity of 64 or more, it takes all that is ready in one go
/// and serves that with no lock. What it has taken no longer counts against the capacity, and is
/// still received after a purge or a delete.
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
    inlet: Inlet<T>,
}

impl<T: Send + 'static> Listener<T> {
    pub(crate) fn new(hub: &Arc<Hub>, queue: &Arc<Queue<T>>) -> Result<Self> {
        Ok(Self { inlet: Inlet::new(hub, queue)? })
    }
}

receiver!(Listener gives Message by OneMessage, Vec<Message<T>>, by MessagesUpTo, iterates as Messages);
