//! A queue that keeps only the latest message of each routing key, as a watcher's queue does.

use foldhash::HashMap;

use super::schedule::Slot;
use super::{Identity, Phase, QueueGuard, Removed, Stamp};
use crate::message::Envelope;

/// Where the waiting message of each key is, by the hash of the key.
pub(super) type SlotsByKey = HashMap<Identity, Slot>;

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// For a current value that no publisher brings.
    pub fn push_if_open(&mut self, body: &mut Option<T>, envelope: &Envelope, stamp: &Stamp) {
        if self.state.phase == Phase::Open {
            self.now();
            self.push(body, envelope, stamp);
        }
    }

    /// Drops the waiting message with this envelope's key, and counts that message as missed.
    pub fn miss_key(&mut self, envelope: &Envelope) {
        if let Some(removed) = self.remove_waiting(self.queue.identity_of(envelope), envelope) {
            self.state.missed += 1;
            self.count_dropped();
            self.dispose(removed);
        }
    }

    /// Makes the message in `slot` the one message of its key.
    pub(super) fn supersede(&mut self, identity: Identity, slot: Slot, envelope: &Envelope) {
        // The key's earlier message may be out for delivery, and have left this very slot free.
        let has_same_slot = self.state.identities().slots.get(&identity) == Some(&slot);
        if !has_same_slot && let Some(removed) = self.remove_waiting(Some(identity), envelope) {
            self.state.books.superseded += 1;
            self.dispose(removed);
        }
        self.state.identities().slots.insert(identity, slot);
    }

    /// Two keys may share a hash, and a message may have left and come back to another slot. In both
    /// cases the message stays, and is delivered although it is not the latest.
    fn remove_waiting(&mut self, identity: Option<Identity>, envelope: &Envelope) -> Option<Removed<T>> {
        let slot = self.state.identities().slots.remove(&identity?)?;
        let schedule = self.schedule();
        let has_key = schedule.find_message(slot)?.envelope.has_key(envelope.key_bytes());
        has_key.then(|| schedule.remove(slot))
    }
}
