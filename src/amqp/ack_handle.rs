//! How local queues tell an import what became of a message.
//!
//! An [`AckHandle`] stands for one delivery from the server. Each local copy of the message that lives
//! only in memory holds the handle. Dropping the last copy puts a [`Verdict`] in the [`VerdictBuffer`], on
//! whichever thread that happens.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::message::{CopyFailure, Upstream};

/// What to tell the server about one delivery.
#[derive(Clone)]
pub(super) enum Verdict {
    /// Acknowledge: the message is stored here, or its consumers have settled it.
    Transferred,
    /// Acknowledge without counting: the server has a copy, or this process sent the message.
    Ignored,
    /// No consumer here has dealt with the message, so another process may.
    Requeue,
    /// The message has failed here for this reason, and the server must keep a copy.
    SetAside(String),
}

/// Verdicts on their way to the server, each with its delivery tag.
///
/// Waking the bridge and the server for each verdict would cost more than the message did. So
/// verdicts are collected until they cover a quarter of the prefetch, or for a millisecond.
pub(super) struct VerdictBuffer {
    verdicts: Mutex<Vec<(u64, Verdict)>>,
    full_size: usize,
    grown: Notify,
}

impl VerdictBuffer {
    const MAX_WAIT: Duration = Duration::from_millis(1);

    pub fn new(prefetch: u16) -> Self {
        Self { verdicts: Mutex::default(), full_size: (prefetch / 4).into(), grown: Notify::new() }
    }

    pub fn put(&self, tag: u64, verdict: Verdict) {
        let mut verdicts = self.verdicts.lock();
        verdicts.push((tag, verdict));
        let should_wake = verdicts.len() == 1 || verdicts.len() == self.full_size;
        drop(verdicts);
        if should_wake {
            self.grown.notify_one();
        }
    }

    pub async fn take(&self) -> Vec<(u64, Verdict)> {
        self.until_it_holds(1).await;
        _ = timeout(Self::MAX_WAIT, self.until_it_holds(self.full_size)).await;
        std::mem::take(&mut self.verdicts.lock())
    }

    async fn until_it_holds(&self, count: usize) {
        while self.verdicts.lock().len() < count {
            self.grown.notified().await;
        }
    }
}

pub(super) struct AckHandle {
    pub tag: u64,
    buffer: Arc<VerdictBuffer>,
    copies: Mutex<Copies>,
}

/// What has become of the local copies of one message.
#[derive(Default)]
struct Copies {
    /// How many queues took a copy. `None` until the publish has succeeded.
    made: Option<usize>,
    /// How many copies were in a queue that was deleted.
    orphaned: usize,
    /// Whether the message has become a current value. Delivered again, it could replace a newer value.
    is_retained: bool,
    /// Why a copy was parked or dead-lettered.
    failure: Option<String>,
}

impl AckHandle {
    pub fn new(tag: u64, buffer: &Arc<VerdictBuffer>) -> Arc<Self> {
        Arc::new(Self { tag, buffer: Arc::clone(buffer), copies: Mutex::default() })
    }

    pub fn set_copies(&self, count: usize) {
        self.copies.lock().made = Some(count);
    }
}

impl Upstream for AckHandle {
    fn note(&self, failure: CopyFailure) {
        let mut copies = self.copies.lock();
        match failure {
            CopyFailure::GivenUp(reason) => copies.failure = Some(reason),
            CopyFailure::QueueDeleted => copies.orphaned += 1,
        }
    }

    fn note_retained(&self) {
        self.copies.lock().is_retained = true;
    }
}

impl Drop for AckHandle {
    fn drop(&mut self) {
        let verdict = match std::mem::take(self.copies.get_mut()) {
            // The publish failed or was cancelled, so the delivery is still the import's to deal with.
            Copies { made: None, .. } => return,
            Copies { failure: Some(reason), .. } => Verdict::SetAside(reason),
            // While any queue kept its copy, a requeue would send that queue a duplicate.
            Copies { made: Some(made), orphaned, is_retained, .. }
                if is_retained || orphaned == 0 || orphaned < made =>
            {
                Verdict::Transferred
            }
            Copies { .. } => Verdict::Requeue,
        };
        // If the connection has gone, so has the tag, and the server delivers the message again.
        self.buffer.put(self.tag, verdict);
    }
}
