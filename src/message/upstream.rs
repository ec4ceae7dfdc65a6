//! The acknowledgement that is owed to where a message came from, while that place keeps a copy: a
//! RabbitMQ server, or the store of a queue that has dead-lettered the message.
//!
//! Each queue's copy holds an [`UpstreamAck`], and the [`Upstream`] is dropped when the last copy lets go.
//! Settling a message drops the message, so an ack costs nothing more. Whatever keeps a message past that
//! point, or drops it unsettled, calls [`Message::acked_upstream`] or [`Message::tell_upstream`] first.
#![cfg_attr(not(feature = "amqp"), allow(dead_code))]

use std::sync::Arc;

use super::{DeathReason, Envelope, Message};

/// How a copy ended, if not as its consumer or its queue's policy meant it to.
pub(crate) enum CopyFailure {
    /// It was parked or dead-lettered, for this reason.
    GivenUp(String),
    /// Its queue was deleted.
    QueueDeleted,
}

impl CopyFailure {
    pub fn given_up(queue: &str, reason: DeathReason, error: Option<&str>) -> Self {
        let error = error.map(|error| format!(": {error}")).unwrap_or_default();
        Self::GivenUp(format!("queue {queue:?} gave up on it ({reason}){error}"))
    }
}

/// `note` and `Drop` may run under a queue's locks, so they must run no user code.
pub(crate) trait Upstream: Send + Sync {
    fn note(&self, failure: CopyFailure);

    /// An exchange has kept the message as a current value.
    fn note_retained(&self) {}

    /// Whether a copy that is parked or dead-lettered still owes its ack. Such an upstream hears of no failure.
    fn outlasts_failure(&self) -> bool {
        false
    }
}

#[derive(Clone)]
pub(crate) struct UpstreamAck(Arc<dyn Upstream>);

impl UpstreamAck {
    pub fn new(upstream: Arc<dyn Upstream>) -> Self {
        Self(upstream)
    }
}

impl PartialEq for UpstreamAck {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Envelope {
    pub fn tell_upstream_of_retaining(&self) {
        self.properties().upstream.iter().for_each(|upstream| upstream.0.note_retained());
    }

    #[inline]
    pub fn has_upstream(&self) -> bool {
        cfg!(any(feature = "amqp", feature = "durable")) && self.properties().upstream.is_some()
    }
}

impl<T> Message<T> {
    /// For a copy that is as good as settled, and may be kept for any length of time.
    #[inline]
    pub(crate) fn acked_upstream(mut self) -> Self {
        self.ack_upstream();
        self
    }

    #[inline]
    pub(crate) fn ack_upstream(&mut self) {
        if self.envelope.has_upstream() {
            self.envelope.properties_mut().upstream = None;
        }
    }

    /// Tells the upstream, if there is one, why this copy will not be acknowledged.
    pub(crate) fn tell_upstream(&mut self, failure: impl FnOnce(&Self) -> CopyFailure) {
        if self.envelope.has_upstream()
            && self
                .envelope
                .properties()
                .upstream
                .as_ref()
                .is_some_and(|upstream| !upstream.0.outlasts_failure())
            && let Some(UpstreamAck(upstream)) = self.envelope.properties_mut().upstream.take()
        {
            upstream.note(failure(self));
        }
    }
}
