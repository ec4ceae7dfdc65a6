//! What a queue knows about its copy of a message, and the forms in which a message leaves the queue.

use std::collections::VecDeque;
use std::num::NonZero;

use super::MessageBuffer;
use crate::message::Message;
use crate::timer::Time;

/// The hash of an ordering key. A collision only makes two keys take turns.
pub(crate) type OrderingKey = NonZero<u64>;

/// Names a message in a durable queue's store.
pub(crate) type RecordId = NonZero<u64>;

/// One queue's bookkeeping for one message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Entry {
    /// The message's place in the queue's order.
    pub seq: u64,
    pub expires: Time,
    pub weight: usize,
    pub key: Option<OrderingKey>,
    pub record: Option<RecordId>,
}

impl Entry {
    #[inline]
    pub const fn plain(seq: u64) -> Self {
        Self { seq, expires: Time::NEVER, weight: 0, key: None, record: None }
    }
}

/// What a publisher works out for one queue before locking the queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    /// The queue fills in `seq`.
    pub entry: Entry,
    /// When the message's delay ends.
    pub due: Option<Time>,
}

impl Stamp {
    pub const PLAIN: Self = Self { entry: Entry::plain(0), due: None };
}

/// A message that has just been taken out of the schedule or the buffers.
pub(crate) struct Removed<T> {
    pub entry: Entry,
    /// `None` if the message is only on disk.
    pub message: Option<Message<T>>,
}

/// A message that has left the queue and has yet to be settled.
pub(crate) struct Unacked<T> {
    pub message: Message<T>,
    pub entry: Entry,
}

impl<T> From<Unacked<T>> for Removed<T> {
    fn from(Unacked { message, entry }: Unacked<T>) -> Self {
        Self { entry, message: Some(message) }
    }
}

/// Several unsettled messages: first those that were taken one by one, then a stretch of a buffer.
pub(crate) struct UnackedBatch<T> {
    pub singles: VecDeque<Unacked<T>>,
    pub buffer: MessageBuffer<T>,
}

impl<T> Default for UnackedBatch<T> {
    fn default() -> Self {
        Self { singles: VecDeque::new(), buffer: MessageBuffer::default() }
    }
}

impl<T> UnackedBatch<T> {
    pub fn len(&self) -> usize {
        self.singles.len() + self.buffer.len()
    }

    pub fn bodies(&self) -> impl Iterator<Item = &T> {
        self.singles.iter().map(|unacked| &unacked.message.body).chain(self.buffer.bodies())
    }
}

impl<T> Iterator for UnackedBatch<T> {
    type Item = Unacked<T>;

    fn next(&mut self) -> Option<Unacked<T>> {
        self.singles.pop_front().or_else(|| self.buffer.pop())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}
