//! Finds the numbered slot with the smallest key: a tournament tree with eight children to a node.
//!
//! The keys stay with their owner, so the tree costs under four bytes a slot. Every call takes
//! logarithmic time, and none has to move or sort the rest.
//!
//! An owner may leave out [`MinTree::update`] when a key grows or goes. The tree then gives a lower
//! bound, until the owner notices the stale answer and updates its slot.

use std::array;
use std::hint::select_unpredictable;

/// Compared as a pair. The second number breaks ties.
pub(crate) type Key = (u64, u64);

/// The key of a slot that is not in the tree.
pub(crate) const NO_KEY: Key = (u64::MAX, u64::MAX);

const WIDTH: usize = 8;

/// The smallest key below a node, and its slot.
#[derive(Clone, Copy, PartialEq)]
struct Winner {
    key: Key,
    slot: u32,
}

const NO_WINNER: Winner = Winner { key: NO_KEY, slot: u32::MAX };

pub(crate) struct MinTree {
    root: Winner,
    /// The first level has a node for every eight slots. The last level has eight nodes.
    levels: Vec<Vec<Winner>>,
}

impl Default for MinTree {
    fn default() -> Self {
        Self { root: NO_WINNER, levels: Vec::new() }
    }
}

impl MinTree {
    /// The smallest key and its slot.
    #[inline]
    pub fn first(&self) -> Option<(Key, u32)> {
        (self.root.slot != NO_WINNER.slot).then_some((self.root.key, self.root.slot))
    }

    /// The smallest key, or [`NO_KEY`].
    #[inline]
    pub fn first_key(&self) -> Key {
        self.root.key
    }

    #[inline]
    pub fn insert(&mut self, slot: u32, key: Key) {
        let mut index = slot as usize;
        if self.levels.first().is_none_or(|level| index / WIDTH >= level.len()) {
            self.grow(index);
        }
        for level in &mut self.levels {
            index /= WIDTH;
            if !is_less(key, level[index].key) {
                return;
            }
            level[index] = Winner { key, slot };
        }
        if is_less(key, self.root.key) {
            self.root = Winner { key, slot };
        }
    }

    /// Follows the removal of `slot`, or a rise of its key. `key_of` is asked about nearby slots only.
    #[inline]
    pub fn update(&mut self, slot: u32, key_of: impl Fn(u32) -> Key) {
        let Some(group) = self.levels.first().and_then(|level| level.get(slot as usize / WIDTH)) else {
            return;
        };
        if group.slot == slot {
            let first = slot - slot % WIDTH as u32;
            let mut keys = [NO_KEY; WIDTH];
            for (key, slot) in keys.iter_mut().zip(first..) {
                *key = key_of(slot);
            }
            let best = smallest(keys) % WIDTH;
            let winner = if keys[best] == NO_KEY {
                NO_WINNER
            } else {
                Winner { key: keys[best], slot: first + best as u32 }
            };
            self.replace(slot, winner);
        }
    }

    /// Replaces `slot` at each node that it has won, from the bottom up.
    fn replace(&mut self, slot: u32, mut winner: Winner) {
        let mut index = slot as usize;
        for level in &mut self.levels {
            index /= WIDTH;
            if level[index].slot != slot {
                return;
            }
            level[index] = winner;
            let group = &level.as_chunks::<WIDTH>().0[index / WIDTH];
            let best = &group[smallest(array::from_fn(|offset| group[offset].key)) % WIDTH];
            winner = Winner { key: (best.key.0, best.key.1), slot: best.slot };
        }
        self.root = winner;
    }

    #[cold]
    fn grow(&mut self, slot: usize) {
        let mut nodes = slot + 1;
        for depth in 0.. {
            if depth == self.levels.len() {
                self.levels.push(vec![self.root]);
            }
            nodes = nodes.div_ceil(WIDTH);
            let (level, len) = (&mut self.levels[depth], nodes.next_multiple_of(WIDTH));
            if len > level.capacity() {
                level.reserve_exact(len + len / 8 - level.len());
            }
            level.resize(len.max(level.len()), NO_WINNER);
            if nodes <= WIDTH {
                return;
            }
        }
    }
}

/// One comparison of 128 bits, where comparing the pairs would branch.
#[inline]
fn is_less(a: Key, b: Key) -> bool {
    let wide = |(high, low): Key| u128::from(high) << 64 | u128::from(low);
    wide(a) < wide(b)
}

/// Compares in pairs and with no branch, since which key is smaller is a matter of chance.
#[inline]
fn smallest(keys: [Key; WIDTH]) -> usize {
    let lesser = |a: (Key, usize), b: (Key, usize)| {
        let is_b = is_less(b.0, a.0);
        let pick = |of_a: u64, of_b: u64| select_unpredictable(is_b, of_b, of_a);
        ((pick(a.0.0, b.0.0), pick(a.0.1, b.0.1)), select_unpredictable(is_b, b.1, a.1))
    };
    let pair = |first: usize| lesser((keys[first], first), (keys[first + 1], first + 1));
    lesser(lesser(pair(0), pair(2)), lesser(pair(4), pair(6))).1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn smallest_of(keys: &[Key]) -> Option<(Key, u32)> {
        keys.iter().copied().zip(0..).filter(|(key, _)| *key != NO_KEY).min()
    }

    #[test]
    fn the_first_is_the_smallest_after_any_insertions_and_removals() {
        for slots in [1, 9, 70, 600, 5000] {
            let mut random = fastrand::Rng::with_seed(slots as u64);
            let (mut tree, mut keys) = (MinTree::default(), vec![NO_KEY; slots + WIDTH]);
            for step in 0..3000 {
                let first = tree.first().filter(|_| random.u8(..4) == 0);
                let slot = first.map_or(random.u32(..slots as u32), |(_, slot)| slot);
                if keys[slot as usize] == NO_KEY {
                    keys[slot as usize] = (random.u64(..50), step);
                    tree.insert(slot, keys[slot as usize]);
                } else {
                    keys[slot as usize] = NO_KEY;
                    tree.update(slot, |slot| keys[slot as usize]);
                }
                assert_eq!(tree.first(), smallest_of(&keys));
            }
        }
    }

    #[test]
    fn a_tree_that_missed_removals_gives_a_lower_bound_and_catches_up() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut tree, mut keys) = (MinTree::default(), vec![NO_KEY; 1000]);
        for step in 0..5000 {
            let slot = random.u32(..1000);
            keys[slot as usize] = if random.bool() { (random.u64(..500), step) } else { NO_KEY };
            tree.insert(slot, keys[slot as usize]);
            assert!(tree.first_key() <= smallest_of(&keys).map_or(NO_KEY, |(key, _)| key));
            if step % 50 == 0 {
                while let Some((_, slot)) = tree.first().filter(|(key, slot)| keys[*slot as usize] != *key) {
                    tree.update(slot, |slot| keys[slot as usize]);
                }
                assert_eq!(tree.first(), smallest_of(&keys));
            }
        }
    }
}
