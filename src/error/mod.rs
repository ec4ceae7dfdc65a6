//! What can go wrong. Each error names the thing, the cause and the cure, on one line.

#[cfg(feature = "amqp")]
mod bridge;
mod diagnosis;
mod publish;
mod request;
mod storage;

use std::io;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "amqp")]
pub use bridge::{BridgeError, BridgeErrorKind};
pub use diagnosis::FullDetails;
pub use publish::{BatchError, PublishError};
pub use request::RequestError;
pub use storage::StorageError;

use crate::message::MAX_NAME;
pub use crate::resource::Resource;
use crate::resource::TEMPORARY_PREFIX;
use crate::stats::QueueStats;

/// A result whose error is [`Error`] unless stated.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. `?` converts every other error of this crate into it.
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, Error};
/// let broker = Broker::new();
/// broker.queue::<u32>("jobs").declare()?;
///
/// let error = broker.queue::<String>("jobs").open().unwrap_err();
/// assert!(matches!(error, Error::TypeMismatch { carries: "u32", .. }));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing has that name.
    #[error("{0} does not exist; {cure}", cure = cure_for_missing(.0, "declare it first, or check the name"))]
    NotFound(Resource),

    /// The handle's exchange or queue has been deleted.
    #[error("{0} has been deleted; {cure}", cure = cure_for_missing(.0, "declare it again and use the new handle"))]
    Deleted(Resource),

    /// Two handles in one call come from different brokers.
    #[error("{0} belongs to another broker; declare both ends of a binding on the same broker")]
    OtherBroker(Resource),

    /// The message type is not the one that the exchange or queue carries.
    #[error(
        "{resource} carries `{carries}`, not `{given}`; use the type that it carries, or choose another name"
    )]
    #[non_exhaustive]
    TypeMismatch {
        /// What refused the type.
        resource: Resource,
        /// The type that the exchange or queue carries.
        carries: &'static str,
        /// The type that the call used.
        given: &'static str,
    },

    /// The name was already declared with other options.
    #[error(
        "{resource} exists with {option} = {existing}, not {requested}; declare it the same way, \
         call `open` to take it as it is, or delete it first"
    )]
    #[non_exhaustive]
    Conflict {
        /// What was declared again.
        resource: Resource,
        /// The first option that differs.
        option: &'static str,
        /// The option's value in force.
        existing: String,
        /// The option's value in the refused declaration.
        requested: String,
    },

    /// An option has a value that cannot work.
    #[error("{subject}: {option} {problem}")]
    #[non_exhaustive]
    InvalidOption {
        /// What the option was given for.
        subject: String,
        /// The option.
        option: &'static str,
        /// What is wrong, and what to do instead.
        problem: &'static str,
    },

    /// The name is the broker's own, so it cannot be declared or deleted.
    #[error(
        "{0} has a reserved name: \"\" and names starting with \"amq.\" are the broker's; choose another"
    )]
    Reserved(Resource),

    /// The default exchange cannot be bound or unbound.
    #[error(
        "the default exchange \"\" reaches every queue by name and takes no bindings; bind another exchange"
    )]
    DefaultExchange,

    /// The exchange takes messages only from other exchanges.
    #[error("{0} is internal; publish to an exchange that is bound to it")]
    Internal(Resource),

    /// A name or key has more than 255 bytes.
    #[error("the {what} starting {start:?} has {length} bytes; shorten it to {MAX_NAME} or fewer")]
    #[non_exhaustive]
    TooLong {
        /// What kind of name or key is too long.
        what: &'static str,
        /// The first few characters.
        start: String,
        /// The length in bytes.
        length: usize,
    },

    /// An exchange or queue was to be deleted only if unused, and is in use.
    #[error("{0} is in use; remove its consumers or bindings first, or delete it without the condition")]
    InUse(Resource),

    /// The queue was to be deleted only if empty, and holds messages.
    #[error(
        "queue {queue:?} still holds messages ({held}); drain it first, or delete it without the condition"
    )]
    #[non_exhaustive]
    NotEmpty {
        /// The queue.
        queue: String,
        /// How many messages are ready, delayed or parked.
        held: usize,
    },

    /// The queue allows one consumer at a time, and has a consumer already.
    #[error("{0} is exclusive and already has a consumer; drop that consumer first")]
    Exclusive(Resource),

    /// A queue had no room, and no queue took the message.
    #[error(fmt = diagnosis::full)]
    #[non_exhaustive]
    Full {
        /// The queue with no room.
        queue: String,
        /// What the queue held at that moment.
        stats: Box<QueueStats>,
        /// How long the publish waited for room.
        waited: Duration,
        /// What else explains the lack of room.
        details: Box<FullDetails>,
    },

    /// The message alone weighs more than the queue may hold.
    #[error(
        "queue {queue:?} has max_weight {max_weight} and this message weighs {weight}; split it or raise the limit"
    )]
    #[non_exhaustive]
    TooHeavy {
        /// The queue.
        queue: String,
        /// What the queue's weigher said.
        weight: usize,
        /// The queue's limit.
        max_weight: usize,
    },

    /// One of the program's functions panicked while the message was being published. No queue has changed.
    #[error("{resource} cannot take this message: its {function} {text}; mend that function")]
    #[non_exhaustive]
    Panicked {
        /// What the function was given to.
        resource: Resource,
        /// What kind of function panicked.
        function: &'static str,
        /// What the panic said.
        text: String,
    },

    /// A `mandatory` message matched no queue.
    #[error(
        "exchange {exchange:?} routes key {key:?} to no queue, and the message is mandatory; bind a queue first"
    )]
    #[non_exhaustive]
    Unroutable {
        /// The exchange that the message was published to.
        exchange: String,
        /// The message's routing key.
        key: String,
    },

    /// Every copy of a request has gone without a reply.
    #[error(
        "{resource} did not answer the request, and no consumer can any more{}",
        last_failure(last_error, "have its consumer call `reply` before it settles")
    )]
    #[non_exhaustive]
    Unanswered {
        /// What was asked.
        resource: Resource,
        /// The text with which a consumer last failed the request.
        last_error: Option<String>,
    },

    /// A request got no reply in time.
    #[error(
        "{resource} did not answer the request within {waited:?}{}",
        last_failure(last_error, "check that a consumer is running, or allow more time")
    )]
    #[non_exhaustive]
    RequestTimeout {
        /// What was asked.
        resource: Resource,
        /// The request's timeout.
        waited: Duration,
        /// The text with which a consumer last failed the request.
        last_error: Option<String>,
    },

    /// The broker was still busy when the time ran out.
    #[error(fmt = diagnosis::busy)]
    #[non_exhaustive]
    Busy {
        /// One of the busy queues.
        queue: String,
        /// What the queue held at that moment.
        stats: Box<QueueStats>,
        /// How long until the queue's next delayed message is due, if there is one.
        next_due: Option<Duration>,
    },

    /// The broker has been closed.
    #[error("the broker is closed; finish this work before `close` or `shutdown`")]
    Closed,

    /// The system would not start a thread.
    #[error(
        "cannot start a thread for {resource}: {cause}; ask for fewer workers, or raise the system's limit"
    )]
    #[non_exhaustive]
    Spawn {
        /// What the thread was for.
        resource: Resource,
        /// The system's answer.
        cause: Arc<io::Error>,
    },

    /// A definitions file cannot be imported, and nothing of it has been applied.
    #[cfg(feature = "definitions")]
    #[error("cannot import the definitions: {place}: {problem}")]
    #[non_exhaustive]
    Definitions {
        /// Where in the file, such as `queues[3].arguments`.
        place: String,
        /// What is wrong there, and what to do instead.
        problem: String,
    },

    /// The system refused the dashboard's port, or a thread for the dashboard or the metrics reporter.
    #[cfg(any(feature = "dashboard", feature = "metrics"))]
    #[error("cannot start {what}: {cause}; {cure}")]
    #[non_exhaustive]
    Start {
        /// What was to start.
        what: String,
        /// The system's answer.
        cause: Arc<io::Error>,
        /// What to try.
        cure: &'static str,
    },

    /// The name belongs to a durable queue in the broker's storage.
    #[error("{0} is stored as durable; declare it with `durable`, or delete it first")]
    StoredAsDurable(Resource),

    /// The queue is durable, and nothing has said yet how to store its bodies.
    #[error("{0} is durable and has no codec yet; open it with `.durable().open()` before using it")]
    NeedsCodec(Resource),

    /// A durable queue could not encode the message so that it would be read back the same.
    #[error("queue {queue:?} cannot store this message: {cause}")]
    #[non_exhaustive]
    Unstorable {
        /// The queue.
        queue: String,
        /// What the queue's codec said, or which limit the message is over.
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },

    /// The store of durable queues could not be opened or written.
    #[error(transparent)]
    Storage(#[from] StorageError),

    /// A bridge to RabbitMQ could not connect, or could not set up a link.
    #[cfg(feature = "amqp")]
    #[error(transparent)]
    Bridge(#[from] BridgeError),

    /// A receive failed.
    #[error(transparent)]
    Recv(#[from] RecvError),
}

impl Error {
    #[inline]
    pub(crate) fn check_length(what: &'static str, text: &str) -> Result<()> {
        if text.len() <= MAX_NAME { Ok(()) } else { Err(Self::too_long(what, text)) }
    }

    pub(crate) fn no_storage(queue: &str) -> Self {
        let problem = "needs a folder; give the broker one with `Broker::builder().storage(..)`";
        Self::InvalidOption { subject: Resource::queue(queue).to_string(), option: "durable", problem }
    }

    #[cold]
    fn too_long(what: &'static str, text: &str) -> Self {
        Self::TooLong { what, start: text.chars().take(24).collect(), length: text.len() }
    }
}

fn last_failure(last_error: &Option<String>, otherwise: &str) -> String {
    last_error
        .as_ref()
        .map_or_else(|| format!("; {otherwise}"), |error| format!("; it last failed with: {error}"))
}

/// A temporary queue cannot be declared again under its name.
fn cure_for_missing(resource: &Resource, otherwise: &'static str) -> &'static str {
    match resource {
        Resource::Queue(name) if name.starts_with(TEMPORARY_PREFIX) => {
            "it went with its consumer, so nobody awaits this"
        }
        _ => otherwise,
    }
}

/// Why a receive returned no message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecvError {
    /// Only from `try_recv`: nothing is ready, or the consumer is at its prefetch limit.
    #[error("no message is ready, or the consumer is at its prefetch limit; try later, or wait with `recv`")]
    Empty,

    /// Only from a receive with a timeout: nothing came in time.
    #[error("no message came in time; receive again, and settle a delivery first if at the prefetch limit")]
    Timeout,

    /// The broker is closed and the queue has nothing more to give.
    #[error("the broker is closed and the queue has drained; stop receiving")]
    Closed,

    /// The queue of this name was deleted before or during the wait.
    #[error("queue {0:?} has been deleted; declare it and subscribe again")]
    QueueDeleted(Arc<str>),
}
