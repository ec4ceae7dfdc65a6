//! Why a bridge could not connect, in terms of what to do about it.

/// A bridge could not connect, or could not set up one of its links. The error never holds a password.
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, Error, amqp::BridgeErrorKind};
/// let error = Broker::new().bridge("http://rabbit").connect().unwrap_err();
/// assert!(matches!(error, Error::Bridge(error) if error.kind() == BridgeErrorKind::InvalidUrl));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{subject}: {cause}; {}", kind.cure())]
pub struct BridgeError {
    kind: BridgeErrorKind,
    subject: String,
    cause: String,
}

/// The kinds of [`BridgeError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BridgeErrorKind {
    /// The URL cannot be read.
    InvalidUrl,
    /// The server did not answer, its certificate is not trusted, or the connection broke.
    Unreachable,
    /// The user or password is wrong, or the user lacks a permission.
    AccessRefused,
    /// The virtual host does not exist, or the user has no access to that host.
    VirtualHost,
    /// An exchange or queue exists on the server with other options, or an option is invalid.
    Conflict,
    /// An exchange or queue does not exist on the server.
    NotFound,
    /// A name, key or argument cannot be written in AMQP.
    Unsendable,
    /// This process could not start a thread for the bridge.
    Local,
    /// The server allows no more connections, channels or queues, or a queue there is full.
    LimitReached,
    /// The queue to import from is a stream.
    Stream,
    /// A queue on the server holds a message that the AMQP client cannot parse.
    Unreadable,
    /// An imported message stayed unsettled for longer than the server's `consumer_timeout`.
    ConsumerTimeout,
}

impl BridgeErrorKind {
    fn cure(self) -> &'static str {
        match self {
            Self::InvalidUrl => "write amqp://USER:PASSWORD@HOST:PORT/VHOST, with each part percent-encoded",
            Self::Unreachable => "check the host, the port and any certificate, and that RabbitMQ is running",
            Self::AccessRefused => "check the user, the password and the user's permissions",
            Self::VirtualHost => "create the virtual host and let the user in, or name another in the URL",
            Self::Conflict => {
                "declare the exchange or queue with the options that the server has, or delete it there first"
            }
            Self::NotFound => "check the name, or add `declare_exchange` or `declare_queue` to the bridge",
            Self::Unsendable => "keep names and keys to 255 bytes with no NUL, and numbers to 64 bits",
            Self::Local => "the server is not at fault, and keeps its messages meanwhile",
            Self::LimitReached => {
                "raise that limit on the server, or use fewer links; each link has one connection"
            }
            Self::Stream => "import from a classic or quorum queue that has the same bindings as the stream",
            Self::ConsumerTimeout => {
                "lower the import's `prefetch`, settle messages sooner, or raise the server's `consumer_timeout`"
            }
            Self::Unreadable => "remove that message with another client, and fix its publisher",
        }
    }
}

impl BridgeError {
    pub(crate) fn new(kind: BridgeErrorKind, subject: String, cause: String) -> Self {
        Self { kind, subject, cause }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> BridgeErrorKind {
        self.kind
    }
}
