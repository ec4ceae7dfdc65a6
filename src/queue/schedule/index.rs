//! The schedule's indexes. Each answers one question of the form "which message is first?".

use super::Status;
use super::slots::{Page, Slot, Slots};
use crate::min_tree::{Key, MinTree, NO_KEY};
use crate::timer::Time;

#[derive(Clone, Copy)]
pub(super) enum Index {
    /// By time of expiry. Most messages leave before they expire, so a removal leaves this index
    /// alone, and its answer is only a lower bound.
    Expiring,
    /// By the end of the delay.
    Delayed,
    /// In the order of delivery: highest level first, then oldest.
    Returned,
    /// Oldest first.
    Parked,
    /// In the order of eviction: lowest level first, then oldest. Ready messages are in that order
    /// in their lists already.
    Evictable,
    /// The same order, among scheduled messages.
    EvictableScheduled,
}

impl Index {
    /// The key of a slot, which is `NO_KEY` unless the slot belongs in this index.
    #[inline]
    pub fn key<T>(self, page: &Page<T>, slot: Slot) -> Key {
        use Status::{Behind, Due, DueAgain, Free, Parked, Postponed, Retrying, Returned, Scheduled};
        let node = page.node(slot);
        let first = match (self, node.status) {
            (Self::Expiring, Free | Parked(..)) => return NO_KEY,
            // The message joins this index when its delay ends, which comes first.
            (Self::Expiring, Scheduled) if page.expires(slot) > page.due(slot) => return NO_KEY,
            (Self::Expiring, _) if page.expires(slot) != Time::NEVER => page.expires(slot).0,
            (Self::Delayed, Scheduled | Retrying | Postponed) => page.due(slot).0,
            (Self::Returned, Returned) => (!node.level).into(),
            (Self::Parked, Parked(..)) => 0,
            (Self::Evictable, Returned | Behind | Retrying) => node.level.into(),
            (Self::EvictableScheduled, Scheduled | Due | Postponed | DueAgain) => node.level.into(),
            _ => return NO_KEY,
        };
        (first, node.seq)
    }
}

#[derive(Default)]
pub(super) struct Indexes([MinTree; 6]);

impl Indexes {
    #[inline]
    pub fn first(&self, index: Index) -> Option<(Key, Slot)> {
        self.0[index as usize].first()
    }

    /// The first number of the first key, as a time.
    #[inline]
    pub fn first_time(&self, index: Index) -> Time {
        Time(self.0[index as usize].first_key().0)
    }

    /// Adds the slot, if the slot belongs in the index.
    #[inline]
    pub fn add<T>(&mut self, index: Index, page: &Page<T>, slot: Slot) {
        let key = index.key(page, slot);
        if key != NO_KEY {
            self.0[index as usize].insert(slot, key);
        }
    }

    /// Follows a change by which the slot no longer belongs in the index.
    #[inline]
    pub fn remove<T>(&mut self, index: Index, slots: &Slots<T>, slot: Slot) {
        let page = slots.find_page(slot);
        self.0[index as usize].update(slot, |slot| page.map_or(NO_KEY, |page| index.key(page, slot)));
    }
}
