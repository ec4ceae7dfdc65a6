//! A message: its body, and all that travels with the body.

mod address;
mod envelope;
mod header_list;
mod headers;
mod history;
mod hooks;
mod request;
mod text;
mod trace;
mod upstream;

use std::fmt;
use std::time::Duration;

pub(crate) use address::Spans;
pub(crate) use envelope::{Draft, Envelope, Properties, same_bytes};
pub(crate) use header_list::HeaderList;
pub use headers::{HeaderValue, Headers};
pub(crate) use history::History;
pub use history::{Death, DeathReason, Obstacle, Parking};
pub(crate) use hooks::PublishHooks;
pub(crate) use request::{RequestMark, Withdraw};
pub(crate) use trace::{Trace, run_in};
pub(crate) use upstream::{CopyFailure, Upstream, UpstreamAck};

/// The most bytes that a name or a key may have.
pub(crate) const MAX_NAME: usize = 255;

/// A body with its address and properties. A `Message` needs no acknowledgement.
///
/// A [`Listener`](crate::Listener) yields messages, and a [`Delivery`](crate::Delivery) dereferences to a
/// message.
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, ExchangeKind};
/// let broker = Broker::new();
/// let readings = broker.exchange::<f32>("readings").declare(ExchangeKind::Topic)?;
/// let mut roof = readings.listen("roof.*")?;
/// readings.message("roof.wind", 7.5).header("unit", "m/s").publish()?;
///
/// let message = roof.recv()?;
/// assert_eq!((message.routing_key(), *message.body()), ("roof.wind", 7.5));
/// assert_eq!(message.header("unit").and_then(|unit| unit.as_str()), Some("m/s"));
/// # Ok::<(), leveret::Error>(())
/// ```
pub struct Message<T> {
    pub(crate) body: T,
    pub(crate) envelope: Envelope,
}

impl<T> Message<T> {
    /// The value that was published.
    #[inline]
    pub fn body(&self) -> &T {
        &self.body
    }

    /// Returns the body, and drops the rest of the message.
    #[inline]
    pub fn into_body(self) -> T {
        self.body
    }

    /// The exchange that the message was published or dead-lettered to, or `""` if the message was sent
    /// straight to a queue.
    pub fn exchange(&self) -> &str {
        self.envelope.exchange()
    }

    /// The key that the message was routed by, or the queue's name if the message was sent straight to a
    /// queue.
    pub fn routing_key(&self) -> &str {
        self.envelope.key()
    }

    /// All of the message's headers.
    pub fn headers(&self) -> &Headers {
        &self.envelope.properties().headers
    }

    /// The header with this name.
    pub fn header(&self, name: &str) -> Option<&HeaderValue> {
        self.envelope.properties().headers.get(name)
    }

    /// The priority that the publisher gave, or 0. A queue's lower maximum does not change this value.
    pub fn priority(&self) -> u8 {
        self.envelope.priority()
    }

    /// The time to live that the publisher gave. A dead letter has none.
    pub fn ttl(&self) -> Option<Duration> {
        self.envelope.spans().ttl
    }

    /// The delay that the publisher gave. A dead letter has none.
    pub fn delay(&self) -> Option<Duration> {
        self.envelope.spans().delay
    }

    /// The id that the publisher gave.
    pub fn id(&self) -> Option<&str> {
        self.envelope.properties().id.as_deref()
    }

    /// What ties a reply to its request.
    pub fn correlation_id(&self) -> Option<&str> {
        self.envelope.properties().correlation_id.as_deref()
    }

    /// The queue in which the publisher awaits a reply.
    pub fn reply_to(&self) -> Option<&str> {
        self.envelope.properties().reply_to.as_deref()
    }

    /// The `tracing` span that the message was published in, on a broker with
    /// [`trace`](crate::BrokerBuilder::trace). Otherwise, and once the message has been read from disk or
    /// from RabbitMQ, this is [`Span::none`](tracing::Span::none).
    pub fn span(&self) -> &tracing::Span {
        static NO_SPAN: tracing::Span = tracing::Span::none();
        self.envelope.trace().map_or(&NO_SPAN, |trace| &trace.span)
    }

    /// The number of this attempt at the message in its queue, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.envelope.history().failures.saturating_add(1)
    }

    /// Where and why the message has been dead-lettered. There is one entry for each queue and reason,
    /// latest first.
    pub fn deaths(&self) -> &[Death] {
        &self.envelope.history().deaths
    }

    /// The text of the error or panic with which a consumer last failed the message.
    pub fn last_error(&self) -> Option<&str> {
        self.envelope.history().last_error.as_deref()
    }

    /// Why the message was parked. This is `Some` for a parked message that was taken out of its queue or
    /// peeked at.
    pub fn parking(&self) -> Option<&Parking> {
        self.envelope.history().parking.as_ref()
    }
}

impl<T: 'static> Message<T> {
    /// Notes why a consumer failed the message. The caller of a request hears of it too.
    pub(crate) fn set_error(&mut self, error: &str) {
        self.envelope.history_mut().last_error = Some(error.into());
        self.envelope.request::<T>().inspect(|request| request.note_error(error));
    }
}

impl<T: Clone> Clone for Message<T> {
    fn clone(&self) -> Self {
        Self { body: self.body.clone(), envelope: self.envelope.clone() }.acked_upstream()
    }
}

/// Leaves the body out, so that it works for every `T` and puts no payload in a log.
impl<T> fmt::Debug for Message<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Message");
        fields.field("exchange", &self.exchange()).field("routing_key", &self.routing_key());
        self.id().inspect(|id| _ = fields.field("id", id));
        self.deaths().first().inspect(|_| _ = fields.field("deaths", &self.deaths()));
        self.last_error().inspect(|error| _ = fields.field("last_error", error));
        self.parking().inspect(|parking| _ = fields.field("parking", parking));
        fields.finish_non_exhaustive()
    }
}
