//! A sealed stretch of a log, which several readers copy at once.

use std::mem::{self, needs_drop};
use std::sync::Arc;

use crate::options::QueueOptions;
use crate::queue::MessageBuffer;

/// A reader copies a whole chunk before it gives the first message, so a chunk is short.
const MAX_LEN: usize = 128;
const MAX_BYTES: usize = 16 * 1024;

pub(super) struct Chunk<T> {
    /// The chunk has the sequence numbers `start..end`.
    pub start: u64,
    pub end: u64,
    /// How many readers have yet to pass `end`.
    pub unread_by: usize,
    pub messages: Arc<dyn SharedMessages<T>>,
}

/// A buffer whose bodies are `Clone` and `Sync`. A queue's type in general is neither.
pub(super) trait SharedMessages<T>: Send + Sync {
    fn buffer_mut(&mut self) -> &mut MessageBuffer<T>;

    /// Adds clones of the messages from the sequence number `from` to the back of `copies`. Returns how
    /// many messages are left out because their `Clone` panicked.
    fn clone_to(&self, from: u64, copies: &mut MessageBuffer<T>) -> u64;
}

impl<T: Clone + Send + Sync> SharedMessages<T> for MessageBuffer<T> {
    fn buffer_mut(&mut self) -> &mut Self {
        self
    }

    fn clone_to(&self, from: u64, copies: &mut Self) -> u64 {
        copies.extend_with_clones(self, from)
    }
}

pub(super) fn empty<T: Clone + Send + Sync + 'static>() -> Arc<dyn SharedMessages<T>> {
    Arc::new(MessageBuffer::default())
}

/// Bodies are dropped a chunk at a time. A body that owns memory may be large, so a log of such bodies
/// has no chunk that is longer than its capacity.
pub(super) fn max_len<T>(options: &QueueOptions) -> usize {
    let len = (MAX_BYTES / size_of::<T>().max(1)).clamp(1, MAX_LEN);
    if needs_drop::<T>() { len.min(options.capacity) } else { len }
}

/// The part of a chunk that one reader has yet to copy.
pub(super) struct Uncopied<T> {
    pub from: u64,
    pub end: u64,
    pub messages: Arc<dyn SharedMessages<T>>,
}

impl<T> Uncopied<T> {
    pub fn len(&self) -> usize {
        (self.end - self.from) as usize
    }

    pub fn share(&self) -> Self {
        Self { messages: Arc::clone(&self.messages), ..*self }
    }

    /// Like [`SharedMessages::clone_to`], but moves the messages if no one else has the chunk. This runs user code.
    pub fn copy_to(mut self, copies: &mut MessageBuffer<T>) -> u64 {
        let Some(only) = Arc::get_mut(&mut self.messages) else {
            return self.messages.clone_to(self.from, copies);
        };
        let mut messages = mem::take(only.buffer_mut());
        drop(messages.split_before(self.from));
        messages.move_to(copies, usize::MAX);
        0
    }
}
