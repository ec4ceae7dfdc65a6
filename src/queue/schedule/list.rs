//! Slots in order of arrival, as doubly linked lists.

use super::slots::{NO_SLOT, Slot, Slots};

#[derive(Clone, Copy)]
pub(super) struct List {
    first: Slot,
    last: Slot,
}

impl Default for List {
    fn default() -> Self {
        Self { first: NO_SLOT, last: NO_SLOT }
    }
}

impl List {
    #[inline]
    pub fn first(&self) -> Option<Slot> {
        (self.first != NO_SLOT).then_some(self.first)
    }

    #[cfg(feature = "durable")]
    pub fn iter<T>(self, slots: &Slots<T>) -> impl Iterator<Item = Slot> {
        let later = |slot: &Slot| Some(slots.page(*slot).node(*slot).later).filter(|later| *later != NO_SLOT);
        std::iter::successors(self.first(), later)
    }

    #[inline]
    pub fn push<T>(&mut self, slots: &mut Slots<T>, slot: Slot) {
        let node = slots.page_mut(slot).node_mut(slot);
        (node.earlier, node.later) = (self.last, NO_SLOT);
        match std::mem::replace(&mut self.last, slot) {
            NO_SLOT => self.first = slot,
            earlier => slots.page_mut(earlier).node_mut(earlier).later = slot,
        }
    }

    #[inline]
    pub fn remove<T>(&mut self, slots: &mut Slots<T>, slot: Slot) {
        let node = *slots.page(slot).node(slot);
        match node.earlier {
            NO_SLOT => self.first = node.later,
            earlier => slots.page_mut(earlier).node_mut(earlier).later = node.later,
        }
        match node.later {
            NO_SLOT => self.last = node.earlier,
            later => slots.page_mut(later).node_mut(later).earlier = node.earlier,
        }
    }
}

/// One list for each priority.
#[derive(Default)]
pub(super) struct PriorityLists {
    /// By level, up to the highest level that has been used.
    lists: Vec<List>,
    /// A bit for each list that is not empty.
    occupied: [u64; 4],
}

impl PriorityLists {
    #[inline]
    pub fn push<T>(&mut self, slots: &mut Slots<T>, level: u8, slot: Slot) {
        let level = usize::from(level);
        if level >= self.lists.len() {
            self.lists.resize(level + 1, List::default());
        }
        self.lists[level].push(slots, slot);
        self.occupied[level / 64] |= 1 << (level % 64);
    }

    #[inline]
    pub fn remove<T>(&mut self, slots: &mut Slots<T>, level: u8, slot: Slot) {
        let (level, list) = (usize::from(level), &mut self.lists[usize::from(level)]);
        list.remove(slots, slot);
        self.occupied[level / 64] ^= u64::from(list.first().is_none()) << (level % 64);
    }

    /// From the highest level to the lowest, each oldest first.
    #[cfg(feature = "durable")]
    pub fn iter<T>(&self, slots: &Slots<T>) -> impl Iterator<Item = Slot> {
        self.lists.iter().rev().flat_map(|list| list.iter(slots))
    }

    /// The oldest slot of the highest level.
    #[inline]
    pub fn highest(&self) -> Option<Slot> {
        let word = self.occupied.iter().rposition(|bits| *bits != 0)?;
        self.lists[word * 64 + self.occupied[word].ilog2() as usize].first()
    }

    /// The oldest slot of the lowest level.
    pub fn lowest(&self) -> Option<Slot> {
        let word = self.occupied.iter().position(|bits| *bits != 0)?;
        self.lists[word * 64 + self.occupied[word].trailing_zeros() as usize].first()
    }
}

#[cfg(test)]
mod tests {
    use super::super::slots::Node;
    use super::*;
    use crate::queue::Entry;

    #[test]
    fn the_highest_and_the_lowest_are_the_oldest_of_their_levels_whatever_has_left() {
        let (mut slots, mut lists) = (Slots::<()>::default(), PriorityLists::default());
        let (mut random, mut listed) = (fastrand::Rng::with_seed(1), Vec::<(u8, Slot)>::new());
        for _ in 0..3000 {
            if listed.is_empty() || random.bool() {
                let (level, (slot, _)) = (random.u8(..4) * 85, slots.insert(Node::FREE, &Entry::plain(0)));
                lists.push(&mut slots, level, slot);
                listed.push((level, slot));
            } else {
                let (level, slot) = listed.remove(random.usize(..listed.len()));
                lists.remove(&mut slots, level, slot);
                slots.remove(slot);
            }
            assert_eq!(lists.highest(), listed.iter().min_by_key(|(level, _)| !level).map(|(_, slot)| *slot));
            assert_eq!(lists.lowest(), listed.iter().min_by_key(|(level, _)| level).map(|(_, slot)| *slot));
        }
    }
}
