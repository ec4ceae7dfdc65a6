//! A queue's count of acknowledgements, which is all that an ordinary delivery needs to hold.
//!
//! Taking and dropping a reference costs two atomic instructions, twice what the ack itself costs.
//! So an ack leaves its reference with the thread, for the next delivery from that queue. A counter
//! keeps no queue or message alive, which makes those spare references harmless.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use super::{AnyQueue, Queue, report};
use crate::sync::AtomicU64;

/// The top bit of the count. An ack learns of a waiter from the very addition that the waiter needs to
/// see, so neither can miss the other.
const WATCHED: u64 = 1 << 63;

const SPARES: usize = 64;

thread_local! {
    static SPARE: [Cell<Option<Arc<AckCounter>>>; SPARES] = const { [const { Cell::new(None) }; SPARES] };
}

#[repr(align(64))]
pub(crate) struct AckCounter {
    acked: AtomicU64,
    /// Where a thread keeps its spare reference.
    slot: usize,
    queue: Weak<dyn AnyQueue>,
    pub name: Arc<str>,
    /// Whether the queue went with its broker, and no shutdown has reported the queue's deliveries.
    reports_losses: AtomicBool,
}

impl AckCounter {
    pub(super) fn new(queue: Weak<dyn AnyQueue>, name: &Arc<str>) -> Arc<Self> {
        static MADE: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let (acked, slot) = (AtomicU64::new(0), MADE.fetch_add(1, Relaxed));
        Arc::new(Self { acked, slot, queue, name: Arc::clone(name), reports_losses: false.into() })
    }

    /// Like `Arc::clone`, using this thread's spare reference if there is one.
    #[inline]
    pub fn share(self: &Arc<Self>) -> Arc<Self> {
        let spare = SPARE.try_with(|spare| spare[self.slot % SPARES].take()).ok().flatten();
        spare.filter(|spare| Arc::ptr_eq(spare, self)).unwrap_or_else(|| Arc::clone(self))
    }

    /// Counts one ack, and keeps the reference as this thread's spare.
    #[inline]
    pub fn ack(self: Arc<Self>) {
        self.add(1);
        if !cfg!(leveret_loom) {
            _ = SPARE.try_with(|spare| spare[self.slot % SPARES].set(Some(self)));
        }
    }

    #[inline]
    pub(super) fn add(&self, acks: usize) {
        if self.acked.fetch_add(acks as u64, AcqRel) & WATCHED != 0 {
            self.tell_queue();
        }
    }

    #[cold]
    fn tell_queue(&self) {
        self.queue.upgrade().inspect(|queue| queue.refresh());
    }

    #[inline]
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

    /// `None` once nothing is left that could receive from the queue.
    pub fn queue<T: Send + 'static>(&self) -> Option<Arc<Queue<T>>> {
        (self.queue.upgrade()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    pub(super) fn report_later_losses(&self) {
        self.reports_losses.store(true, Release);
    }

    /// A delivery has been handed back to a queue that no longer exists.
    pub fn report_lost(&self) {
        if self.reports_losses.load(Acquire) {
            report::warn_of_loss(&self.name, 1);
        }
    }
}
