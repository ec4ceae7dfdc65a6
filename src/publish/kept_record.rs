//! Keeping a letter on disk after it has left its durable queue for queues in memory.
//!
//! Each copy in memory owes the record an ack, wherever the copy goes next. The record is removed
//! once the last copy is settled, or has been stored by another durable queue.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::message::{CopyFailure, Envelope, Upstream, UpstreamAck};
use crate::queue::{Entry, Queue, RecordId, Storage};
use crate::topology::Hub;

pub(super) struct KeptRecord {
    hub: Weak<Hub>,
    storage: Weak<dyn Storage>,
    /// The source queue's number, and the record.
    stored_as: (u64, RecordId),
    has_moved: AtomicBool,
}

impl KeptRecord {
    /// `None` unless `source` is durable.
    pub fn of<T: Send + 'static>(hub: &Arc<Hub>, source: &Queue<T>, entry: &Entry) -> Option<Arc<Self>> {
        let (stored_as, storage) = (source.stored_as(entry)?, Arc::downgrade(hub.services.storage.as_ref()?));
        Some(Arc::new(Self { hub: Arc::downgrade(hub), storage, stored_as, has_moved: false.into() }))
    }

    /// A copy of `envelope` that owes the record an ack.
    pub fn attach_to(self: &Arc<Self>, envelope: &Envelope) -> Envelope {
        let mut envelope = envelope.clone();
        envelope.properties_mut().upstream = Some(UpstreamAck::new(Arc::clone(self) as _));
        envelope
    }

    /// Until this is called, the record belongs to the source queue.
    pub fn note_moved(&self) {
        self.has_moved.store(true, Relaxed);
    }

    pub fn has_moved(&self) -> bool {
        self.has_moved.load(Relaxed)
    }
}

impl Upstream for KeptRecord {
    fn note(&self, _: CopyFailure) {}

    fn outlasts_failure(&self) -> bool {
        true
    }
}

impl Drop for KeptRecord {
    fn drop(&mut self) {
        // A copy that is dropped with its broker has not been settled.
        let is_settled = self.has_moved() && self.hub.strong_count() > 0;
        if let Some(storage) = self.storage.upgrade().filter(|_| is_settled) {
            _ = storage.transfer(Vec::new(), Some(self.stored_as));
        }
    }
}
