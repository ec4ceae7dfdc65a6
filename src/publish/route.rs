//! Where a message goes.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::offer::ForeignCopy;
use crate::error::Error;
use crate::message::Envelope;
use crate::queue::{Queue, QueueSpec};
use crate::topology::ExchangeSpec;

/// A destination other than a queue of the message's own type.
pub(crate) trait Foreign<T>: Any + Send + Sync {
    /// Tells this destination from every other, past and present.
    fn serial(&self) -> u64;

    /// The queue that gets the copy, if a queue does.
    fn queue(&self) -> Option<&QueueSpec>;

    /// Whether reaching the destination is a match, for a publish that needs only a match.
    fn is_a_match(&self) -> bool {
        true
    }

    /// Makes the destination's copy, or `None` to leave the destination out. This runs user code.
    fn copy(&self, body: &T, envelope: &Envelope) -> Result<Option<Box<dyn ForeignCopy>>, Box<Error>>;

    /// Takes over a copy that was made for this destination in an earlier attempt, perhaps on an older route.
    fn adopt(&self, _copy: &mut dyn ForeignCopy) {}
}

pub(crate) enum Destination<T> {
    Queue(Arc<Queue<T>>),
    Foreign(Arc<dyn Foreign<T>>),
}

impl<T: 'static> Destination<T> {
    pub fn queue_spec(&self) -> Option<&QueueSpec> {
        match self {
            Self::Queue(queue) => Some(&queue.spec),
            Self::Foreign(foreign) => foreign.queue(),
        }
    }
}

pub(crate) struct Route<T> {
    /// In the order in which they are locked.
    pub destinations: SmallVec<[Destination<T>; 1]>,
    /// The position of the destination that is there as an exchange's tap, and not by a binding.
    pub tap: Option<usize>,
    /// The exchanges that the message passes after the first.
    pub via: Box<[Arc<ExchangeSpec>]>,
    /// Whether there are destinations, and all of them are plain queues.
    pub is_plain: bool,
}

impl<T: Send + 'static> Route<T> {
    pub fn new(
        destinations: SmallVec<[Destination<T>; 1]>,
        tap: Option<usize>,
        via: Box<[Arc<ExchangeSpec>]>,
    ) -> Arc<Self> {
        let is_plain = |destination: &_| matches!(destination, Destination::Queue(queue) if queue.is_plain());
        let is_plain = !destinations.is_empty() && destinations.iter().all(is_plain);
        Arc::new(Self { destinations, tap, via, is_plain })
    }

    pub fn to(queue: Arc<Queue<T>>) -> Arc<Self> {
        Self::new([Destination::Queue(queue)].into(), None, Box::default())
    }

    /// The route's one destination, if that is a bound queue which needs only room.
    #[inline]
    pub fn single_queue(&self) -> Option<&Queue<T>> {
        match &self.destinations[..] {
            [Destination::Queue(queue)] if queue.needs_only_room() && self.tap.is_none() => Some(queue),
            _ => None,
        }
    }

    pub fn has_foreign(&self) -> bool {
        self.destinations.iter().any(|to| matches!(to, Destination::Foreign(foreign) if foreign.is_a_match()))
    }

    #[inline]
    pub fn count_forwarded(&self, messages: usize) {
        self.via.iter().for_each(|exchange| _ = exchange.forwarded.fetch_add(messages as u64, Relaxed));
    }

    /// The destinations that are queues of the message's own type.
    #[inline]
    pub fn queues(&self) -> impl Iterator<Item = &Queue<T>> {
        self.destinations.iter().filter_map(|destination| match destination {
            Destination::Queue(queue) => Some(&**queue),
            Destination::Foreign(_) => None,
        })
    }
}
