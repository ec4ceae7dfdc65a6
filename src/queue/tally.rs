//! A queue's count of acknowledgements, which is all that an ordinary delivery needs to hold.
//!
//! Taking and dropping a reference costs two atomic instructions, twice what the ack itself does.
//! So an ack leaves its reference with the thread, for the next delivery from that queue. A tally
//! keeps no queue or message alive, which makes those spares harmless.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Weak};

use super::{AnyQueue, Queue};
use crate::sync::AtomicU64;

/// The top bit of the count. An ack learns of a waiter from the very addition that the waiter
/// needs to see, so neither can miss the other.
const WATCHED: u64 = 1 << 63;

const SPARES: usize = 64;

thread_local! {
    static SPARE: [Cell<Option<Arc<Tally>>>; SPARES] = const { [const { Cell::new(None) }; SPARES] };
}

#[repr(align(64))]
pub(crate) struct Tally {
    acked: AtomicU64,
    /// Where a thread keeps its spare.
    slot: usize,
    queue: Weak<dyn AnyQueue>,
    pub name: Arc<str>,
    /// Whether the queue went with its broker, and no shutdown has reported its deliveries.
    pub(super) is_unreported: std::sync::atomic::AtomicBool,
}

impl Tally {
    pub(super) fn new(queue: Weak<dyn AnyQueue>, name: &Arc<str>) -> Arc<Self> {
        static MADE: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        Arc::new(Self {
            acked: AtomicU64::new(0),
            slot: MADE.fetch_add(1, AcqRel),
            queue,
            name: Arc::clone(name),
            is_unreported: false.into(),
        })
    }

    /// Like `Arc::clone`, using this thread's spare if it has one.
    #[inline(always)]
    pub fn share(self: &Arc<Self>) -> Arc<Self> {
        let spare = SPARE.try_with(|spare| spare[self.slot % SPARES].take()).ok().flatten();
        spare.filter(|spare| Arc::ptr_eq(spare, self)).unwrap_or_else(|| Arc::clone(self))
    }

    /// Counts one ack, and keeps the reference as this thread's spare.
    #[inline(always)]
    pub fn ack(self: Arc<Self>) {
        self.add(1);
        if !cfg!(leveret_loom) {
            _ = SPARE.try_with(|spare| spare[self.slot % SPARES].set(Some(self)));
        }
    }

    #[inline(always)]
    pub(super) fn add(&self, acks: usize) {
        if self.acked.fetch_add(acks as u64, AcqRel) & WATCHED != 0 {
            self.tell_watchers();
        }
    }

    #[cold]
    fn tell_watchers(&self) {
        // Any update wakes those who wait for the queue to be idle, if it is.
        self.queue.upgrade().inspect(|queue| queue.refresh());
    }

    pub(super) fn count(&self) -> u64 {
        self.acked.load(Acquire) & !WATCHED
    }

    pub(super) fn set_watched(&self, watched: bool) {
        if watched {
            self.acked.fetch_or(WATCHED, AcqRel)
        } else {
            self.acked.fetch_and(!WATCHED, AcqRel)
        };
    }

    /// A delivery has been handed back to a queue that no longer exists.
    pub fn report_lost(&self) {
        if self.is_unreported.load(Acquire) {
            super::report::warn_of_loss(&self.name, 1);
        }
    }

    /// `None` once nothing is left that could receive from the queue.
    pub fn queue<T: Send + 'static>(&self) -> Option<Arc<Queue<T>>> {
        (self.queue.upgrade()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }
}
