//! Sorting lapin's errors by what the user can do about them.

use std::fmt;

use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};

use crate::error::{BridgeError, BridgeErrorKind};

/// A [`BridgeError`] that does not yet know which link it is about.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub kind: BridgeErrorKind,
    pub cause: String,
}

impl Fault {
    pub fn new(kind: BridgeErrorKind, cause: impl fmt::Display) -> Self {
        Self { kind, cause: cause.to_string() }
    }

    pub fn unsendable(cause: impl fmt::Display) -> Self {
        Self::new(BridgeErrorKind::Unsendable, cause)
    }

    pub fn about(self, subject: impl fmt::Display) -> BridgeError {
        BridgeError::new(self.kind, subject.to_string(), self.cause)
    }

    /// Whether one published message can cause it: too large a body or header, or a bad `CC`.
    pub fn may_be_one_message(&self) -> bool {
        matches!(self.kind, BridgeErrorKind::Conflict | BridgeErrorKind::Unsendable)
    }
}

impl From<lapin::Error> for Fault {
    fn from(error: lapin::Error) -> Self {
        let refusal = match error.kind() {
            lapin::ErrorKind::ProtocolError(refusal) => refusal,
            lapin::ErrorKind::SerialisationError(_) => {
                return Self::unsendable(format_args!("it does not fit in an AMQP frame ({error})"));
            }
            _ => return Self::new(BridgeErrorKind::Unreachable, error),
        };
        let kind = match refusal.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => BridgeErrorKind::AccessRefused,
            AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) => BridgeErrorKind::NotFound,
            AMQPErrorKind::Soft(_) => BridgeErrorKind::Conflict,
            AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => BridgeErrorKind::VirtualHost,
            AMQPErrorKind::Hard(AMQPHardError::FRAMEERROR) => BridgeErrorKind::Unsendable,
            AMQPErrorKind::Hard(_) => BridgeErrorKind::Unreachable,
        };
        Self::new(kind, format_args!("the server said {:?}", refusal.get_message().as_str()))
    }
}
