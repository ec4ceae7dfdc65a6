//! Naming an exchange or a queue.

use std::fmt;

/// What the broker starts the name of a temporary queue with.
pub(crate) const TEMPORARY_PREFIX: &str = "amq.gen-";

/// An exchange or a queue, by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Resource {
    /// The exchange of this name.
    Exchange(String),
    /// The queue of this name.
    Queue(String),
}

impl Resource {
    pub(crate) fn exchange(name: &str) -> Self {
        Self::Exchange(name.into())
    }

    pub(crate) fn queue(name: &str) -> Self {
        Self::Queue(name.into())
    }

    /// The name, whichever kind of thing it names.
    pub fn name(&self) -> &str {
        let (Self::Exchange(name) | Self::Queue(name)) = self;
        name
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(name) => write!(f, "exchange {name:?}"),
            Self::Queue(name) => write!(f, "queue {name:?}"),
        }
    }
}
