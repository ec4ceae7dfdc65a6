//! What a queue knows about its copy of a message, and the forms in which a message leaves the queue.

use std::collections::VecDeque;
use std::num::NonZero;

use super::{Identity, MessageBuffer};
use crate::message::{Envelope, Message};
use crate::timer::{Nanos, Time, Timer};

/// The hash of an ordering key. A collision only makes two keys take turns.
pub(crate) type OrderingKey = NonZero<u64>;

/// Names a message in a durable queue's store, and says roughly how large the message is. So a queue can
/// budget its memory with no column for sizes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RecordId(pub(super) NonZero<u64>);

impl RecordId {
    /// The low bits hold the logarithm of the size.
    const SIZE_BITS: u32 = 5;

    pub fn new(number: u64, size: usize) -> Self {
        let logarithm = size.clamp(2, 1 << 30).next_power_of_two().ilog2();
        Self(NonZero::new(number << Self::SIZE_BITS | u64::from(logarithm)).expect("the size is not 0"))
    }

    /// The store's number for the record.
    pub fn number(self) -> u64 {
        self.0.get() >> Self::SIZE_BITS
    }

    /// The record's bytes, rounded up to a power of two.
    pub fn size(self) -> usize {
        1 << (self.0.get() % (1 << Self::SIZE_BITS))
    }
}

/// One queue's bookkeeping for one message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Entry {
    /// The message's place in the queue's order.
    pub seq: u64,
    /// A parked message does not expire, so its entry holds the publisher's time to live here instead.
    pub expires: Time,
    pub weight: usize,
    pub key: Option<OrderingKey>,
    pub record: Option<RecordId>,
    pub identity: Option<Identity>,
}

impl Entry {
    #[inline]
    pub const fn plain(seq: u64) -> Self {
        Self { seq, expires: Time::NEVER, weight: 0, key: None, record: None, identity: None }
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

    /// Adds the message's delay and time to live to `entry`. `now` is shared by all the queues of one publish.
    #[inline]
    pub fn timed(
        entry: Entry,
        envelope: &Envelope,
        queue_ttl: Option<Nanos>,
        timer: &Timer,
        now: &mut Option<Time>,
    ) -> Self {
        let (ttl, delay) = envelope.timing();
        let ttl = ttl.min(queue_ttl.unwrap_or(Nanos::FOREVER));
        if (ttl, delay) == (Nanos::FOREVER, Nanos::ZERO) {
            return Self { entry, due: None };
        }
        let now = *now.get_or_insert_with(|| timer.now());
        let start = match envelope.due_date() {
            Some(date) => date.time_from(timer.origin()).max(now),
            None => now.after(delay),
        };
        Self { entry: Entry { expires: start.after(ttl), ..entry }, due: (start > now).then_some(start) }
    }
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
