//! The messages that need more than their turn. This is a plain data structure: it has no lock and
//! reads no clock.
//!
//! Each entry sits once in a slab and is listed in the lines that apply to it, so that any entry can
//! leave from anywhere without a scan.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry as MapEntry;
use std::num::NonZero;

use foldhash::HashMap;
use slab::Slab;

use super::entry::{Entry, Meta};
use super::lane::is_oversized;
use super::line::{Levels, Line, Slot};
use crate::message::Parking;
use crate::options::{Overflow, QueueOptions};
use crate::timer::Time;

/// An ordering key is held by one message at a time: one that is `Ready`, `Retrying` or lent out.
#[derive(Clone, Copy, PartialEq)]
enum Spot {
    Ready,
    /// Waiting for its key.
    Behind,
    /// Published with a delay. It joins the back of the queue, and of its key, when that ends.
    Delayed(Time),
    /// It returns to its old place when its backoff ends.
    Retrying(Time),
}

struct Held<T> {
    entry: Entry<T>,
    level: u8,
    spot: Spot,
}

/// Something whose time has come.
pub(super) enum Due<T> {
    Expired(Entry<T>),
    DelayOver(Entry<T>),
    /// A retry is ready again; the schedule has seen to it.
    BackoffOver,
    /// Those parked for want of room should be tried again.
    Parked,
}

pub(super) struct Schedule<T> {
    slots: Slab<Held<T>>,
    ready: Levels,
    /// Every slot, kept only if the queue evicts.
    by_age: Option<Levels>,
    expiring: Line<(Time, u64)>,
    sleeping: Line<(Time, u64)>,
    /// The keys that are held, each with the messages behind it.
    keys: HashMap<NonZero<u64>, Option<Box<Line<u64>>>>,
    parked: BTreeMap<u64, (Entry<T>, Parking)>,
    pub retry_parked_at: Time,
    /// Whether a parked entry has got away since that was last set.
    pub has_unparked: bool,
    max_level: u8,
    weight: u128,
}

impl<T> Schedule<T> {
    pub fn new(options: &QueueOptions) -> Self {
        Self {
            slots: Slab::new(),
            ready: Levels::default(),
            by_age: (options.overflow == Overflow::DropOldest).then(Levels::default),
            expiring: Line::default(),
            sleeping: Line::default(),
            keys: HashMap::default(),
            parked: BTreeMap::new(),
            retry_parked_at: Time::NEVER,
            has_unparked: false,
            // RabbitMQ takes a maximum of 0 as 1.
            max_level: options.max_priority.map_or(0, |max| max.max(1)),
            weight: 0,
        }
    }

    /// Everything, parked entries included.
    pub fn len(&self) -> usize {
        self.slots.len() + self.parked.len()
    }

    /// Those that a consumer could take now.
    pub fn ready_len(&self) -> usize {
        self.ready.len()
    }

    pub fn sleeping_len(&self) -> usize {
        self.sleeping.len()
    }

    pub fn parked_len(&self) -> usize {
        self.parked.len()
    }

    pub fn weight(&self) -> u128 {
        self.weight
    }

    /// Takes in an entry that holds no key, and is newer than every other.
    #[inline(always)]
    pub fn join(&mut self, entry: Entry<T>, due: Option<Time>) {
        let spot = due.map_or_else(|| self.seek_key(&entry, Spot::Ready), Spot::Delayed);
        self.insert(entry, spot);
    }

    /// Like [`Self::join`], for an entry that an earlier run left waiting to retry.
    pub fn join_retrying(&mut self, entry: Entry<T>, due: Time) {
        let spot = self.seek_key(&entry, Spot::Retrying(due));
        self.insert(entry, spot);
    }

    /// Gives the next entry to be inserted its key and the `wanted` spot, or a place behind the holder.
    #[inline(always)]
    fn seek_key(&mut self, entry: &Entry<T>, wanted: Spot) -> Spot {
        match entry.meta.key.map(|key| self.keys.entry(key)) {
            Some(MapEntry::Occupied(mut behind)) => {
                behind.get_mut().get_or_insert_default().insert(entry.seq, self.slots.vacant_key());
                Spot::Behind
            }
            Some(MapEntry::Vacant(free)) => {
                free.insert(None);
                wanted
            }
            None => wanted,
        }
    }

    /// Takes back an entry that was lent out, and so still holds its key.
    pub fn put_back(&mut self, entry: Entry<T>, due: Option<Time>) {
        self.insert(entry, due.map_or(Spot::Ready, Spot::Retrying));
    }

    /// The entry keeps its key until it is put back, or [`Self::release_key`] is called.
    #[inline(always)]
    pub fn lend(&mut self) -> Option<Entry<T>> {
        let slot = self.ready.oldest_of_highest()?;
        Some(self.unlink(slot).entry)
    }

    pub fn release_key(&mut self, key: Option<NonZero<u64>>) {
        let Some(MapEntry::Occupied(mut held)) = key.map(|key| self.keys.entry(key)) else { return };
        match held.get_mut().as_mut().and_then(|behind| Some((behind.first()?, behind))) {
            Some(((seq, slot), behind)) => {
                behind.remove(seq);
                self.make_ready(slot);
            }
            None => _ = held.remove(),
        }
        if self.keys.is_empty() && is_oversized::<u128>(self.keys.capacity()) {
            self.keys = HashMap::default();
        }
    }

    #[inline]
    pub fn next_due(&self) -> Time {
        first_time(&self.expiring).min(first_time(&self.sleeping)).min(self.retry_parked_at)
    }

    /// Takes the thing that [`Self::next_due`] tells the time of.
    pub fn take_due(&mut self) -> Due<T> {
        let next = self.next_due();
        if let Some((_, slot)) = self.expiring.first().filter(|((at, _), _)| *at == next) {
            return Due::Expired(self.remove(slot));
        }
        match self.sleeping.first().filter(|((at, _), _)| *at == next) {
            Some((key, slot)) if self.slots[slot].spot == Spot::Retrying(next) => {
                self.sleeping.remove(key);
                self.make_ready(slot);
                Due::BackoffOver
            }
            Some((_, slot)) => Due::DelayOver(self.remove(slot)),
            None => {
                self.retry_parked_at = Time::NEVER;
                Due::Parked
            }
        }
    }

    /// The oldest parked entry, or else the oldest of the lowest priority.
    pub fn evict(&mut self) -> Option<Entry<T>> {
        if let Some((_, (entry, _))) = self.parked.pop_first() {
            self.weight -= entry.meta.weight as u128;
            self.forget_retry_if_none_parked();
            return Some(entry);
        }
        let slot = self.by_age.as_ref()?.oldest_of_lowest()?;
        Some(self.remove(slot))
    }

    /// Takes out all but the parked, oldest first. Keys that are lent out stay held.
    pub fn take_waiting(&mut self) -> Vec<Entry<T>> {
        let mut order: Vec<_> = self.slots.iter().map(|(slot, held)| (held.entry.seq, slot)).collect();
        order.sort_unstable();
        order.into_iter().map(|(_, slot)| self.remove(slot)).collect()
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

    #[inline(always)]
    fn insert(&mut self, entry: Entry<T>, spot: Spot) {
        let (slot, seq) = (self.slots.vacant_key(), entry.seq);
        let level = entry.message.priority().min(self.max_level);
        match spot {
            Spot::Ready => self.ready.insert(level, seq, slot),
            Spot::Delayed(due) | Spot::Retrying(due) => self.sleeping.insert((due, seq), slot),
            Spot::Behind => {}
        }
        if entry.meta.expires != Time::NEVER {
            self.expiring.insert((entry.meta.expires, seq), slot);
        }
        if let Some(by_age) = &mut self.by_age {
            by_age.insert(level, seq, slot);
        }
        self.weight += entry.meta.weight as u128;
        self.slots.insert(Held { entry, level, spot });
    }

    fn make_ready(&mut self, slot: Slot) {
        let held = &mut self.slots[slot];
        held.spot = Spot::Ready;
        self.ready.insert(held.level, held.entry.seq, slot);
    }

    /// Takes an entry out for good, passing on its key if it held one.
    fn remove(&mut self, slot: Slot) -> Entry<T> {
        let Held { entry, spot, .. } = self.unlink(slot);
        if matches!(spot, Spot::Ready | Spot::Retrying(_)) {
            self.release_key(entry.meta.key);
        }
        entry
    }

    #[inline(always)]
    fn unlink(&mut self, slot: Slot) -> Held<T> {
        let held = self.slots.remove(slot);
        let Entry { seq, meta, .. } = held.entry;
        match held.spot {
            Spot::Ready => self.ready.remove(held.level, seq),
            Spot::Delayed(due) | Spot::Retrying(due) => self.sleeping.remove((due, seq)),
            Spot::Behind => {
                if let Some(Some(behind)) = meta.key.and_then(|key| self.keys.get_mut(&key)) {
                    behind.remove(seq);
                }
            }
        }
        if meta.expires != Time::NEVER {
            self.expiring.remove((meta.expires, seq));
        }
        if let Some(by_age) = &mut self.by_age {
            by_age.remove(held.level, seq);
        }
        self.weight -= meta.weight as u128;
        if self.slots.is_empty() && is_oversized::<Held<T>>(self.slots.capacity()) {
            self.slots = Slab::new();
        }
        held
    }
}

fn first_time(line: &Line<(Time, u64)>) -> Time {
    line.first().map_or(Time::NEVER, |((at, _), _)| at)
}
