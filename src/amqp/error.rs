//! Sorts lapin's errors by what the user can do about them.

use std::fmt;
use std::time::Duration;

use lapin::protocol::{AMQPError, AMQPErrorKind, AMQPHardError, AMQPSoftError};

use crate::error::{BridgeError, BridgeErrorKind};

/// A [`BridgeError`] that does not name its link yet.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub kind: BridgeErrorKind,
    pub cause: String,
    pub scope: Scope,
}

/// What a fault is about, if the fault followed a request such as a publish or a bind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    /// Any other request would have failed too.
    Link,
    /// The request itself was refused, for its size, its properties or its key.
    Request,
    /// The server crashed the connection without saying why.
    Unknown,
}

impl Fault {
    pub fn new(kind: BridgeErrorKind, cause: impl fmt::Display) -> Self {
        Self { kind, cause: cause.to_string(), scope: Scope::Link }
    }

    pub fn unsendable(cause: impl fmt::Display) -> Self {
        Self { scope: Scope::Request, ..Self::new(BridgeErrorKind::Unsendable, cause) }
    }

    pub fn does_not_fit(cause: impl fmt::Display) -> Self {
        Self::unsendable(format_args!("the message does not fit in an AMQP frame ({cause})"))
    }

    pub fn no_answer(limit: Duration) -> Self {
        Self::new(BridgeErrorKind::Unreachable, format_args!("no answer within {limit:?}"))
    }

    pub fn connection_ended() -> Self {
        Self::new(BridgeErrorKind::Unreachable, "the connection has ended")
    }

    pub fn about(self, subject: impl fmt::Display) -> BridgeError {
        BridgeError::new(self.kind, subject.to_string(), self.cause)
    }

    fn unreadable(cause: impl fmt::Display) -> Self {
        let likely =
            "its key, a property or a header name is not UTF-8, or its headers are too large or deep";
        Self::new(BridgeErrorKind::Unreadable, format_args!("a message cannot be parsed: {likely} ({cause})"))
    }

    /// One reply code stands for several causes, so the server's words have to tell them apart.
    fn refused(refusal: &AMQPError) -> Self {
        use AMQPErrorKind::{Hard, Soft};
        use BridgeErrorKind as Kind;

        let words = refusal.get_message().as_str();
        let (kind, scope) = match refusal.kind() {
            Soft(AMQPSoftError::ACCESSREFUSED) if words.contains("access to topic '") => {
                (Kind::AccessRefused, Scope::Request)
            }
            _ if words.ends_with(" is reached") || words.contains(" has reached the ") => {
                (Kind::LimitReached, Scope::Link)
            }
            Soft(AMQPSoftError::ACCESSREFUSED) => (Kind::AccessRefused, Scope::Link),
            Soft(AMQPSoftError::NOTFOUND) => (Kind::NotFound, Scope::Link),
            Soft(_) if words.contains("invalid arg 'x-priority'") => {
                return Self::new(
                    Kind::Stream,
                    "the queue is a stream, which keeps no record of what has been read",
                );
            }
            Soft(_) if words.contains("delivery acknowledgement on channel") => {
                (Kind::ConsumerTimeout, Scope::Link)
            }
            Soft(_) => (Kind::Conflict, Scope::Request),
            Hard(AMQPHardError::NOTALLOWED) if words.contains("vhost") => (Kind::VirtualHost, Scope::Link),
            Hard(AMQPHardError::NOTALLOWED) => (Kind::Conflict, Scope::Link),
            // These are lapin's own words, about a frame that the server has sent.
            Hard(AMQPHardError::FRAMEERROR) if words.starts_with("frame too large") => {
                return Self::unreadable(words);
            }
            Hard(AMQPHardError::FRAMEERROR) => (Kind::Unsendable, Scope::Request),
            Hard(AMQPHardError::INTERNALERROR) => (Kind::Unreachable, Scope::Unknown),
            Hard(_) => (Kind::Unreachable, Scope::Link),
        };
        Self { kind, cause: format!("the server said {words:?}"), scope }
    }
}

impl From<lapin::Error> for Fault {
    fn from(error: lapin::Error) -> Self {
        match error.kind() {
            lapin::ErrorKind::ProtocolError(refusal) => Self::refused(refusal),
            lapin::ErrorKind::SerialisationError(_) => Self::does_not_fit(error),
            lapin::ErrorKind::ParsingError(_) => Self::unreadable(error),
            _ => Self::new(BridgeErrorKind::Unreachable, error),
        }
    }
}
