//! The ordering keys that are held, each with the entries that wait behind its holder.
//!
//! A key is held by one entry at a time: one that is lent out, or aside and ready or retrying.

use std::collections::hash_map::Entry;
use std::num::NonZero;

use foldhash::HashMap;

use super::line::{Line, Slot};
use crate::queue::lane::is_oversized;

type Key = NonZero<u64>;

#[derive(Default)]
pub(super) struct Keys(HashMap<Key, Option<Box<Line<u64>>>>);

impl Keys {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn is_held(&self, key: Key) -> bool {
        self.0.contains_key(&key)
    }

    /// Takes a key that is free, or else gives the line in which to wait for it.
    #[inline]
    pub fn seek(&mut self, key: Key) -> Option<&mut Line<u64>> {
        match self.0.entry(key) {
            Entry::Occupied(held) => Some(held.into_mut().get_or_insert_default()),
            Entry::Vacant(free) => {
                free.insert(None);
                None
            }
        }
    }

    pub fn stop_waiting(&mut self, key: Key, seq: u64) {
        if let Some(Some(behind)) = self.0.get_mut(&key) {
            behind.remove(seq);
        }
    }

    /// Tells `pass` of the key's next holder and those behind that one. Returns whether there is any.
    #[inline]
    pub fn release(&mut self, key: Key, pass: impl FnOnce(Slot, &Line<u64>)) -> bool {
        let Entry::Occupied(mut held) = self.0.entry(key) else { return false };
        if let Some(behind) = held.get_mut()
            && let Some((seq, slot)) = behind.first()
        {
            behind.remove(seq);
            pass(slot, behind);
            return true;
        }
        held.remove();
        if self.0.is_empty() && is_oversized::<u128>(self.0.capacity()) {
            *self = Self::default();
        }
        false
    }
}
