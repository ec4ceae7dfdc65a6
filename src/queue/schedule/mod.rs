//! The messages that need more than their turn. This is a plain data structure: it has no lock and
//! reads no clock.
//!
//! Most entries are [`Fresh`] until they are lent out, and the rest are [`Aside`] or parked. Within a
//! priority, an entry that is aside and ready is older than every fresh one.
//!
//! A fresh entry asks for its ordering key only when its turn comes. So the [`Keys`] are as many as
//! the deliveries that are out, however long the queue.

mod aside;
mod due;
mod fresh;
mod keys;
mod levels;
mod line;
mod sleepers;

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::num::NonZero;

pub(super) use due::Due;

use super::entry::{Arrival, Entry, Loan, Meta, Slip, fill};
use crate::message::Parking;
use crate::options::{Overflow, QueueOptions};
use crate::timer::Time;
use aside::{Aside, Spot};
use fresh::Fresh;
use keys::Keys;
use line::Slot;

/// An entry's level, which is its priority as far as the queue cares, and its `seq`.
type Rank = (u8, u64);

/// When an entry expires, and its `seq` to break ties.
type Expiry = (Time, u64);

const NO_EXPIRY: Expiry = (Time::NEVER, 0);

impl<T> Entry<T> {
    #[inline(always)]
    fn expiry(&self) -> Expiry {
        (self.meta.expires, self.seq)
    }

    #[inline(always)]
    fn level(&self, max: u8) -> u8 {
        self.message.priority().min(max)
    }
}

/// Which entries an eviction chooses from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Among {
    Unscheduled,
    Scheduled,
    All,
}

pub(super) struct Schedule<T> {
    fresh: Fresh<T>,
    aside: Aside<T>,
    keys: Keys,
    /// Whether each entry must ask for its key as it joins, since a priority could bring its turn first.
    seeks_keys_early: bool,
    parked: BTreeMap<u64, (Entry<T>, Parking)>,
    pub retry_parked_at: Time,
    /// Whether a parked entry has got away since that was last set.
    pub has_unparked: bool,
    max_level: u8,
    weight: u128,
}

impl<T> Schedule<T> {
    #[cold]
    pub fn new(options: &QueueOptions) -> Box<Self> {
        Box::new(Self {
            fresh: Fresh::new(),
            aside: Aside::new(options.overflow == Overflow::DropOldest),
            keys: Keys::default(),
            seeks_keys_early: options.ordered_by && options.max_priority.is_some(),
            parked: BTreeMap::new(),
            retry_parked_at: Time::NEVER,
            has_unparked: false,
            max_level: options.max_level(),
            weight: 0,
        })
    }

    /// Everything, parked entries included.
    pub fn len(&self) -> usize {
        self.fresh.len() + self.aside.len() + self.parked.len()
    }

    /// Those that a consumer could take now, and fresh ones that may yet find their key held. After
    /// [`Self::sift`] it is 0 if there is none to take.
    #[inline]
    pub fn ready_len(&self) -> usize {
        self.fresh.len() + self.aside.ready_len()
    }

    pub fn delayed_len(&self) -> usize {
        self.aside.delayed_len()
    }

    pub fn scheduled_len(&self) -> usize {
        self.aside.scheduled_len()
    }

    pub fn parked_len(&self) -> usize {
        self.parked.len()
    }

    pub fn weight(&self) -> u128 {
        self.weight
    }

    /// Takes in an entry that holds no key, and is newer than every other.
    pub fn join(&mut self, entry: Entry<T>, due: Option<Time>) {
        let seq = entry.seq;
        self.join_from(&mut Some(entry), seq, due);
    }

    /// Joins each of `arrivals`, numbering them from `first_seq`.
    #[inline]
    pub fn join_all(&mut self, arrivals: &mut Vec<Arrival<T>>, first_seq: u64) {
        for (Arrival { entry, due }, seq) in arrivals.iter_mut().zip(first_seq..) {
            self.join_from(entry, seq, *due);
        }
        arrivals.clear();
    }

    #[inline(always)]
    fn join_from(&mut self, source: &mut Option<Entry<T>>, seq: u64, due: Option<Time>) {
        let Some(entry) = source else { return };
        let rank = (entry.level(self.max_level), seq);
        self.weight += entry.meta.weight as u128;
        match due {
            Some(_) => _ = self.aside.insert(source, rank, Spot::Delayed, due),
            None if self.seeks_keys_early => self.set_aside(source, seq, None),
            None => self.fresh.push(source, rank),
        }
    }

    /// Like [`Self::join`], for an entry that an earlier run left waiting to retry.
    pub fn join_retrying(&mut self, entry: Entry<T>, due: Time) {
        while self.fresh.len() > 0 {
            self.set_first_fresh_aside();
        }
        self.weight += entry.meta.weight as u128;
        let seq = entry.seq;
        self.set_aside(&mut Some(entry), seq, Some(due));
    }

    /// Takes back an entry that was lent out, and so still holds its key.
    pub fn put_back(&mut self, entry: Entry<T>, due: Option<Time>) {
        self.weight += entry.meta.weight as u128;
        let rank = (entry.level(self.max_level), entry.seq);
        self.aside.insert(&mut Some(entry), rank, due.map_or(Spot::Ready, |_| Spot::Retrying), due);
    }

    /// Gives an entry its key, or else a place behind the holder.
    #[inline(never)]
    fn set_aside(&mut self, source: &mut Option<Entry<T>>, seq: u64, retry_at: Option<Time>) {
        let Some(entry) = source else { return };
        let rank = (entry.level(self.max_level), seq);
        let behind = entry.meta.key.and_then(|key| self.keys.seek(key));
        let (spot, wake) = match (&behind, retry_at) {
            (Some(_), _) => (Spot::Behind, None),
            (None, Some(_)) => (Spot::Retrying, retry_at),
            (None, None) => (Spot::Ready, None),
        };
        let slot = self.aside.insert(source, rank, spot, wake);
        behind.into_iter().for_each(|line| line.insert(seq, slot));
    }

    #[inline(never)]
    fn set_first_fresh_aside(&mut self) {
        if let Some((level, &Entry { seq, .. })) = self.fresh.highest() {
            let mut entry = self.fresh.pop(level);
            self.set_aside(&mut entry, seq, None);
        }
    }

    /// Puts fresh entries behind the holders of their keys, until some entry can be lent.
    #[inline(always)]
    pub fn sift(&mut self) {
        while !self.keys.is_empty()
            && self.aside.ready_len() == 0
            && let Some((_, first)) = self.fresh.highest()
            && first.meta.key.is_some_and(|key| self.keys.is_held(key))
        {
            self.set_first_fresh_aside();
        }
    }

    /// Lends the entry whose turn it is, if `is_wanted` says so of its level and of the time when that
    /// turn may end. It holds its key until it is put back, or [`Self::release_key`] is called.
    #[inline(always)]
    pub fn lend_if(&mut self, loan: &mut Option<Loan<T>>, is_wanted: impl FnOnce(u8, Time) -> bool) {
        self.sift();
        let may_be_overtaken = self.max_level > 0 || self.aside.has_retrying();
        let overtaken = if may_be_overtaken { self.aside.next_waking() } else { Time::NEVER };
        let is_wanted = |level, expires| is_wanted(level, overtaken.min(expires));
        let fresh = self.fresh.highest();
        if self.aside.ready_len() > 0
            && let Some((level, slot)) = self.aside.highest()
            && fresh.is_none_or(|(fresh, _)| fresh <= level)
        {
            if is_wanted(level, self.aside.get(slot).0.meta.expires) {
                self.lend_from_aside(slot, loan);
            }
        } else if let Some((level, Entry { meta, .. })) = fresh
            && is_wanted(level, meta.expires)
        {
            meta.key.and_then(|key| self.keys.seek(key));
            self.weight -= meta.weight as u128;
            // With nothing to drop if the pop panics, it can stay in registers.
            let slip = ManuallyDrop::new(Slip::new(meta));
            let lend =
                |Entry { message, seq, .. }| Loan { message, seq, slip: ManuallyDrop::into_inner(slip) };
            self.fresh.pop_with(
                level,
                #[inline(always)]
                |entry| fill(loan, entry.map(lend)),
            );
        }
    }

    #[inline(never)]
    fn lend_from_aside(&mut self, slot: Slot, loan: &mut Option<Loan<T>>) {
        let entry = self.aside.remove(slot);
        fill(loan, Some(self.count_out(entry).into()));
    }

    pub fn lend(&mut self) -> Option<Loan<T>> {
        let mut loan = None;
        self.lend_if(&mut loan, |_, _| true);
        loan
    }

    /// Returns whether that has made another entry ready.
    #[inline]
    pub fn release_key(&mut self, key: Option<NonZero<u64>>) -> bool {
        let Some(key) = key else { return false };
        self.keys.release(key, |next, behind| {
            self.aside.make_ready(next);
            // Now and then is enough, since it reads well ahead.
            if self.aside.get(next).0.seq.is_multiple_of(8) {
                self.aside.warm(behind.upcoming().take(24));
            }
        })
    }

    /// The oldest parked entry, or else the oldest of the lowest priority.
    pub fn evict(&mut self, among: Among) -> Option<Entry<T>> {
        if among == Among::Scheduled {
            return self.aside.lowest(among).map(|(_, slot)| self.remove(slot));
        }
        if let Some((_, (entry, _))) = self.parked.pop_first() {
            self.forget_retry_if_none_parked();
            return Some(self.count_out(entry));
        }
        match (self.fresh.lowest(), self.aside.lowest(among)) {
            (Some((level, entry)), aside) if aside.is_none_or(|(rank, _)| (level, entry.seq) < rank) => {
                self.fresh.pop(level).map(|entry| self.count_out(entry))
            }
            (_, aside) => aside.map(|(_, slot)| self.remove(slot)),
        }
    }

    /// Takes out all but the parked, oldest first. Keys that are lent out stay held.
    pub fn take_waiting(&mut self) -> Vec<Entry<T>> {
        let slots: Vec<_> = self.aside.slots().collect();
        let mut entries: Vec<_> = slots.into_iter().map(|slot| self.remove(slot)).collect();
        while let Some((level, _)) = self.fresh.highest() {
            entries.extend(self.fresh.pop(level).map(|entry| self.count_out(entry)));
        }
        entries.sort_by_key(|entry| entry.seq);
        entries
    }

    pub fn park(&mut self, entry: Entry<T>, parking: Parking) {
        self.weight += entry.meta.weight as u128;
        self.parked.insert(entry.seq, (entry, parking));
    }

    /// Takes out, oldest first, the parked entries that are `wanted`.
    pub fn take_parked(&mut self, wanted: impl Fn(&Meta, &Parking) -> bool) -> Vec<(Entry<T>, Parking)> {
        let chosen = |_: &_, (entry, parking): &mut (Entry<T>, _)| wanted(&entry.meta, parking);
        let taken: Vec<_> = self.parked.extract_if(.., chosen).map(|(_, parked)| parked).collect();
        self.weight -= taken.iter().map(|(entry, _)| entry.meta.weight as u128).sum::<u128>();
        self.forget_retry_if_none_parked();
        taken
    }

    fn forget_retry_if_none_parked(&mut self) {
        if self.parked.is_empty() {
            self.retry_parked_at = Time::NEVER;
        }
    }

    /// Takes out for good an entry that is aside, passing on its key if it held one.
    fn remove(&mut self, slot: Slot) -> Entry<T> {
        let (_, spot) = self.aside.get(slot);
        let entry = self.aside.remove(slot);
        match (spot, entry.meta.key) {
            (Spot::Ready | Spot::Retrying, key) => _ = self.release_key(key),
            (Spot::Behind, Some(key)) => self.keys.stop_waiting(key, entry.seq),
            _ => {}
        }
        self.count_out(entry)
    }

    #[inline(always)]
    fn count_out(&mut self, entry: Entry<T>) -> Entry<T> {
        self.weight -= entry.meta.weight as u128;
        entry
    }
}
