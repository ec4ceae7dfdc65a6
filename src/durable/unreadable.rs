//! Stored messages that cannot be decoded.

use std::fmt;
use std::sync::Arc;

/// A stored message that could not be decoded, from [`Queue::unreadable`](crate::Queue::unreadable).
#[derive(Clone)]
pub struct Unreadable {
    pub(super) cause: Arc<str>,
    pub(super) bytes: Vec<u8>,
}

impl Unreadable {
    /// Why it could not be decoded.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The body as its codec wrote it, for another type or codec to read. It is empty if the disk cannot
    /// give the body back.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Leaves the bytes out, as a [`Message`](crate::Message) does its body.
impl fmt::Debug for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unreadable").field("cause", &self.cause).finish_non_exhaustive()
    }
}

/// The id of each unreadable message of one queue, and the cause. The bodies stay on disk.
#[derive(Clone, Default)]
pub(super) struct UnreadableList(pub Vec<(u64, Arc<str>)>);

impl UnreadableList {
    /// A run of messages with one cause shares the text.
    pub fn push(&mut self, id: u64, cause: &str) {
        let same = self.0.last().map(|(_, last)| last).filter(|last| ***last == *cause);
        self.0.push((id, same.map_or_else(|| cause.into(), Arc::clone)));
    }
}
