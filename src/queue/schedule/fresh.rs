//! Messages that have only their turn to wait for, side by side in the order in which they will go.
//!
//! Most deadlines never come, so none is indexed by itself. Each block of messages has its earliest
//! one noted, and is searched only when that time comes. By then the message may have left.

use std::collections::VecDeque;
use std::convert::identity;
use std::{iter, mem};

use super::levels::Levels;
use super::line::Line;
use super::{Expiry, NO_EXPIRY, Rank};
use crate::queue::entry::Entry;
use crate::queue::lane::{is_oversized, make_room};

const BLOCK: usize = 32;

pub(super) struct Fresh<T> {
    lists: Levels<List<T>>,
    /// No later than any entry's.
    first_expiry: Expiry,
}

/// The entries of one priority, oldest first.
struct List<T> {
    /// One that has expired leaves a hole. The first is never a hole.
    entries: VecDeque<Option<Entry<T>>>,
    holes: usize,
    /// The position of the first. A block starts at each multiple of `BLOCK`, and positions wrap.
    front: usize,
    /// For each full block, an expiry no later than any of its entries'.
    full: VecDeque<Expiry>,
    /// The same for the entries after those blocks.
    open: Expiry,
    /// Where each full block starts, unless it has no deadline.
    by_expiry: Line<Expiry>,
}

impl<T> Fresh<T> {
    pub fn new() -> Self {
        Self { lists: Levels::default(), first_expiry: NO_EXPIRY }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.lists.len()
    }

    /// Takes in an entry and gives it `seq`, which must be above every other.
    #[inline(always)]
    pub fn push(&mut self, source: &mut Option<Entry<T>>, (level, seq): Rank) {
        let Some(entry) = source else { return };
        let expiry = (entry.meta.expires, seq);
        lower(&mut self.first_expiry, expiry);
        self.lists.adding(level).push(source, expiry).iter_mut().for_each(|entry| entry.seq = seq);
    }

    /// The oldest of the highest priority.
    #[inline(always)]
    pub fn highest(&self) -> Option<(u8, &Entry<T>)> {
        self.lists.highest().and_then(|(level, list)| Some((level, list.first()?)))
    }

    /// The oldest of the lowest priority.
    pub fn lowest(&self) -> Option<(u8, &Entry<T>)> {
        self.lists.lowest().and_then(|(level, list)| Some((level, list.first()?)))
    }

    /// Takes the oldest of a priority that has any.
    pub fn pop(&mut self, level: u8) -> Option<Entry<T>> {
        self.pop_with(level, identity)
    }

    /// Like [`Self::pop`], handing the entry straight to `keep` so that it is not copied on the way.
    #[inline(always)]
    pub fn pop_with<R>(&mut self, level: u8, keep: impl FnOnce(Option<Entry<T>>) -> R) -> R {
        if self.lists.len() == 1 {
            self.first_expiry = NO_EXPIRY;
        }
        let lists = self.lists.width();
        let list = self.lists.removing(level);
        let kept = keep(list.pop_front());
        list.tidy(lists);
        kept
    }

    /// No entry expires before this.
    #[inline]
    pub fn first_expiry(&self) -> Expiry {
        self.first_expiry
    }

    /// Takes the entry that [`Self::first_expiry`] names, if it is still here, and finds the next.
    pub fn expire(&mut self) -> Option<Entry<T>> {
        let first = self.first_expiry;
        let found = self.lists.iter_mut().find_map(|(level, list)| Some((level, list.pass(first)?)));
        let entry = found.and_then(|(level, index)| {
            let lists = self.lists.width();
            let list = self.lists.removing(level);
            let entry = list.make_hole(index);
            list.tidy(lists);
            entry
        });
        self.first_expiry =
            self.lists.iter_mut().map(|(_, list)| list.first_expiry().0).fold(NO_EXPIRY, Ord::min);
        entry
    }
}

/// Makes `noted` no later than the expiry of a newer entry.
#[inline(always)]
fn lower(noted: &mut Expiry, newer: Expiry) {
    if newer.0 < noted.0 {
        *noted = newer;
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        let (entries, full, by_expiry) = Default::default();
        Self { entries, holes: 0, front: 0, full, open: NO_EXPIRY, by_expiry }
    }
}

impl<T> List<T> {
    #[inline(always)]
    fn first(&self) -> Option<&Entry<T>> {
        self.entries.front()?.as_ref()
    }

    #[inline(always)]
    fn end(&self) -> usize {
        self.front.wrapping_add(self.entries.len())
    }

    #[inline(always)]
    fn push(&mut self, source: &mut Option<Entry<T>>, expiry: Expiry) -> &mut Option<Entry<T>> {
        lower(&mut self.open, expiry);
        if self.end() % BLOCK == BLOCK - 1 {
            self.close_block();
        }
        make_room(&mut self.entries, 1);
        self.entries.push_back_mut(source.take())
    }

    #[inline(never)]
    fn close_block(&mut self) {
        let expiry = mem::replace(&mut self.open, NO_EXPIRY);
        self.full.push_back(expiry);
        self.index(expiry, self.end() / BLOCK * BLOCK);
    }

    fn index(&mut self, expiry: Expiry, start: usize) {
        if expiry != NO_EXPIRY {
            self.by_expiry.insert(expiry, start);
        }
    }

    fn unindex(&mut self, expiry: Expiry) {
        if expiry != NO_EXPIRY {
            self.by_expiry.remove(expiry);
        }
    }

    /// Follows each removal. Once empty it rewinds, and keeps only its share of what so many `lists`
    /// may keep between them.
    #[inline(always)]
    fn tidy(&mut self, lists: usize) {
        if self.holes > 0 {
            self.sweep();
        }
        if self.entries.is_empty() {
            (self.front, self.open) = (0, NO_EXPIRY);
            self.entries.clear();
            if is_oversized::<Entry<T>>(self.entries.capacity() * lists) {
                self.release_burst();
            }
        }
    }

    #[inline(always)]
    fn pop_front(&mut self) -> Option<Entry<T>> {
        self.front = self.front.wrapping_add(1);
        if self.front.is_multiple_of(BLOCK) {
            self.drop_block();
        }
        self.entries.pop_front().flatten()
    }

    #[inline(never)]
    fn drop_block(&mut self) {
        self.full.pop_front().into_iter().for_each(|expiry| self.unindex(expiry));
    }

    fn make_hole(&mut self, index: usize) -> Option<Entry<T>> {
        self.holes += 1;
        self.entries[index].take()
    }

    #[inline(never)]
    fn sweep(&mut self) {
        while self.entries.front().is_some_and(Option::is_none) {
            self.pop_front();
            self.holes -= 1;
        }
        if self.holes > BLOCK.max(self.entries.len() / 2) {
            for entry in mem::take(self).entries.into_iter().flatten() {
                let expiry = entry.expiry();
                self.push(&mut Some(entry), expiry);
            }
        }
    }

    #[cold]
    fn release_burst(&mut self) {
        *self = Self::default();
    }

    /// The earliest that is noted, and where its block starts.
    fn first_expiry(&self) -> (Expiry, usize) {
        let open = (self.open, self.end() / BLOCK * BLOCK);
        self.by_expiry.first().map_or(open, |full| full.min(open))
    }

    /// If `expiry` is the earliest noted, notes the next of its block in its place. Returns the index
    /// of its entry, if that is still here, for the caller to take.
    fn pass(&mut self, expiry: Expiry) -> Option<usize> {
        let (_, start) = Some(self.first_expiry()).filter(|(first, _)| *first == expiry)?;
        let passed = self.front % BLOCK;
        let block = start.wrapping_sub(self.front - passed) / BLOCK;
        let range =
            (block * BLOCK).saturating_sub(passed)..self.entries.len().min((block + 1) * BLOCK - passed);
        let (mut found, mut next) = (None, NO_EXPIRY);
        for (index, entry) in iter::zip(range.clone(), self.entries.range(range)) {
            match entry {
                Some(entry) if entry.seq == expiry.1 => found = Some(index),
                Some(entry) => lower(&mut next, entry.expiry()),
                None => {}
            }
        }
        if let Some(noted) = self.full.get_mut(block) {
            *noted = next;
            self.unindex(expiry);
            self.index(next, start);
        } else {
            self.open = next;
        }
        found
    }
}
