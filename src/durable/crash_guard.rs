//! Counting the attempts of a message that crashes the process.
//!
//! Such a message kills the process before its attempt is written behind. So after a crash, the first
//! receives of stored messages wait until their attempts are on disk. Later receives need not: each run
//! gets that much further, until the culprit is among the first.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::log::wire::SmallBytes;
use super::log::{CommitError, CommitWaiter, Log};
use crate::queue::RecordId;

/// How many receives of each queue wait for the disk after a crash.
const GUARDED_RECEIVES: usize = 1000;

pub(super) struct CrashLoopGuard {
    /// Only records with a lower id are guarded. It is 0 if no message of the queue outlived a crash.
    below: u64,
    waits_left: AtomicUsize,
    counted: Mutex<HashMap<RecordId, Counted>>,
}

/// A message whose stored state counts an attempt that has not been made yet.
struct Counted {
    is_written: bool,
    queue: u64,
    /// The state without that attempt.
    true_state: SmallBytes,
}

/// The guards of one store.
#[derive(Default)]
pub(super) struct CrashLoopGuards(Mutex<Vec<Arc<CrashLoopGuard>>>);

impl CrashLoopGuards {
    pub fn add(&self, below: u64) -> Arc<CrashLoopGuard> {
        let guard = Arc::new(CrashLoopGuard {
            below,
            waits_left: GUARDED_RECEIVES.into(),
            counted: Mutex::default(),
        });
        self.0.lock().extend(guard.is_active().then(|| Arc::clone(&guard)));
        guard
    }

    /// For a clean stop: takes back the attempts that were counted for receives that gave up.
    pub fn end(&self, log: &Log) {
        for guard in self.0.lock().drain(..) {
            for (id, Counted { queue, true_state, .. }) in guard.counted.lock().drain() {
                log.set_state((queue, id.number()), &true_state);
            }
        }
    }
}

impl CrashLoopGuard {
    pub fn is_active(&self) -> bool {
        self.below > 0 && self.waits_left.load(Relaxed) > 0
    }

    pub fn may_deliver(&self, id: RecordId) -> bool {
        id.number() >= self.below
            || !self.is_active()
            || self.counted.lock().get(&id).is_some_and(|counted| counted.is_written)
    }

    /// Whether the message's stored state counts an attempt that has not been made yet.
    pub fn has_counted(&self, id: RecordId) -> bool {
        id.number() < self.below && self.counted.lock().contains_key(&id)
    }

    pub fn count(&self, id: RecordId, queue: u64, true_state: SmallBytes) {
        self.counted.lock().insert(id, Counted { is_written: false, queue, true_state });
    }

    /// For a message whose state is about to be replaced.
    pub fn forget(&self, id: RecordId) {
        if id.number() < self.below {
            self.counted.lock().remove(&id);
        }
    }
}

/// Lets messages be delivered after the next commit. If that commit fails, they are delivered all the same.
pub(super) struct AttemptsWritten {
    pub guard: Arc<CrashLoopGuard>,
    pub ids: Vec<RecordId>,
    pub waker: Option<Waker>,
}

impl CommitWaiter for AttemptsWritten {
    fn committed(&mut self, _: Result<u64, CommitError>) {
        let mut counted = self.guard.counted.lock();
        self.ids.iter().for_each(|id| _ = counted.entry(*id).and_modify(|counted| counted.is_written = true));
        _ = self.guard.waits_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1));
    }

    fn finish(self: Box<Self>) {
        self.waker.into_iter().for_each(Waker::wake);
    }
}
