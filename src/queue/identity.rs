//! Telling like messages apart from others: by id in a queue that [deduplicates](super::dedup), and by
//! routing key in a queue that keeps the [latest](super::latest) of each key.

use std::hash::BuildHasher;
use std::num::NonZero;

use super::dedup::WaitingIds;
use super::dedup_table::{IdHash, IdTable};
use super::latest::SlotsByKey;
use super::schedule::Slot;
use super::state::State;
use super::{Entry, Queue, QueueGuard};
use crate::message::Envelope;

/// The hash of a message's id, or of its routing key.
pub(crate) type Identity = NonZero<u64>;

/// A queue uses either `slots`, or the two tables for ids.
#[derive(Default)]
pub(super) struct Identities {
    pub ids: Option<IdTable>,
    pub waiting_ids: WaitingIds,
    pub slots: SlotsByKey,
}

impl<T> State<T> {
    pub fn identities(&mut self) -> &mut Identities {
        self.identities.get_or_insert_default()
    }
}

impl<T> Queue<T> {
    #[inline]
    pub fn identity_of(&self, envelope: &Envelope) -> Option<Identity> {
        let options = &self.spec.options;
        if options.latest_per_key {
            let hasher = foldhash::quality::FixedState::with_seed(self.spec.serial);
            return NonZero::new(hasher.hash_one(envelope.key_bytes()) | 1);
        }
        options
            .deduplicate
            .and_then(|_| envelope.properties().id.as_deref())
            .map(|id| IdHash::of(id).identity)
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// For a message that has just come into `slot`.
    pub(super) fn hold_identity(&mut self, identity: Identity, slot: Slot, envelope: &Envelope) {
        match self.options().latest_per_key {
            true => self.supersede(identity, slot, envelope),
            false => {
                let record = self.schedule().entry(slot).record;
                self.hold_id(envelope, false, record);
            }
        }
    }

    /// For a message that has left the queue for good. `cancel` and `purge` also end the window of its id.
    #[inline]
    pub(super) fn release_identity(&mut self, entry: &Entry, keeps_window: bool) {
        match entry.identity {
            None => {}
            Some(identity) if self.options().latest_per_key => {
                _ = self.state.identities().slots.remove(&identity)
            }
            Some(identity) => self.release_id(identity, keeps_window),
        }
    }
}
