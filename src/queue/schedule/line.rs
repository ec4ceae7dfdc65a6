//! A sorted index that costs constant time while keys come and go in order, as they mostly do.

use std::collections::{BTreeMap, VecDeque};

use crate::queue::lane::is_oversized;

/// Where the thing that a key stands for sits.
pub(super) type Slot = usize;

const GONE: Slot = Slot::MAX;
/// In a shorter run, making a gap costs less than keeping a stray.
const SHORT: usize = 256;

/// Slots by distinct keys.
pub(super) struct Line<K> {
    /// Sorted. A slot removed from the middle is marked `GONE`; neither end ever is.
    run: VecDeque<(K, Slot)>,
    gone: usize,
    /// Those whose key fell inside `run`.
    strays: BTreeMap<K, Slot>,
}

impl<K> Default for Line<K> {
    fn default() -> Self {
        Self { run: VecDeque::new(), gone: 0, strays: BTreeMap::new() }
    }
}

impl<K: Ord + Copy> Line<K> {
    #[inline]
    pub fn first(&self) -> Option<(K, Slot)> {
        let in_run = self.run.front().copied();
        match self.strays.first_key_value() {
            Some((&key, &slot)) if in_run.is_none_or(|(other, _)| key < other) => Some((key, slot)),
            _ => in_run,
        }
    }

    /// The slots in order, but for any strays.
    pub fn upcoming(&self) -> impl Iterator<Item = Slot> {
        self.run.iter().map(|(_, slot)| *slot).filter(|slot| *slot != GONE)
    }

    #[inline]
    pub fn insert(&mut self, key: K, slot: Slot) {
        if self.run.back().is_none_or(|(last, _)| *last < key) {
            self.run.push_back((key, slot));
        } else if self.run.front().is_some_and(|(first, _)| key < *first) {
            self.run.push_front((key, slot));
        } else if self.run.len() < SHORT && self.gone == 0 {
            self.run.insert(self.run.partition_point(|(other, _)| *other < key), (key, slot));
        } else {
            self.strays.insert(key, slot);
        }
    }

    #[inline]
    pub fn remove(&mut self, key: K) {
        if self.run.pop_front_if(|(first, _)| *first == key).is_none() {
            self.remove_from_within(key);
        }
        if self.gone > 0 {
            self.sweep();
        }
        if self.run.is_empty() && is_oversized::<(K, Slot)>(self.run.capacity()) {
            self.run = VecDeque::new();
        }
    }

    fn remove_from_within(&mut self, key: K) {
        if self.strays.remove(&key).is_none()
            && let Ok(index) = self.run.binary_search_by_key(&key, |(key, _)| *key)
        {
            self.run[index].1 = GONE;
            self.gone += 1;
        }
    }

    fn sweep(&mut self) {
        let is_gone = |(_, slot): &mut (K, Slot)| *slot == GONE;
        while self.run.pop_front_if(is_gone).or_else(|| self.run.pop_back_if(is_gone)).is_some() {
            self.gone -= 1;
        }
        if self.gone > self.run.len() / 2 {
            self.run.retain(|(_, slot)| *slot != GONE);
            self.gone = 0;
        }
    }
}
