//! Entries that are out of the ordinary line: delayed, come back, or behind their key.
//!
//! Each sits in one slot and is listed in the indexes that apply to it, so that any of them can
//! leave from anywhere without a scan.

use std::collections::BTreeMap;
use std::hint::black_box;

use super::levels::Levels;
use super::line::{Line, Slot};
use super::sleepers::Sleepers;
use super::{Among, Expiry, NO_EXPIRY, Rank};
use crate::queue::entry::{Entry, fill};
use crate::queue::lane::is_oversized;
use crate::timer::Time;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spot {
    Ready,
    /// Waiting for its key.
    Behind,
    /// Published with a delay. It joins the back of the queue, and of its key, when that ends.
    Delayed,
    /// It returns to its old place when its backoff ends.
    Retrying,
    /// Its delay has ended, and it waits for room.
    Overdue,
}

impl Spot {
    fn is_scheduled(self) -> bool {
        matches!(self, Self::Delayed | Self::Overdue)
    }
}

/// With a small body it fills two cache lines, and `level` and the entry's tag are one in each.
#[repr(C, align(64))]
struct Held<T> {
    spot: Spot,
    level: u8,
    entry: Option<Entry<T>>,
}

pub(super) struct Aside<T> {
    /// Not a `Slab`, which copies an entry in and out by way of the stack, and stalls in each copy.
    slots: Vec<Held<T>>,
    free: Vec<Slot>,
    len: usize,
    ready: Levels<Line<u64>>,
    /// Every entry, kept only if the queue evicts. The second index has the scheduled entries.
    by_age: Option<[Levels<Line<u64>>; 2]>,
    /// By their turn, which `turns` gives for each slot.
    overdue: BTreeMap<u64, Slot>,
    turns: BTreeMap<Slot, u64>,
    expiring: Line<Expiry>,
    /// One that leaves in its sleep stays listed, with its slot empty, until such are the majority.
    sleepers: Sleepers<Slot>,
    asleep: usize,
    /// How many of those are `Retrying`.
    retrying: usize,
}

impl<T> Aside<T> {
    pub fn new(evicts: bool) -> Self {
        let (slots, free, ready, expiring, sleepers) = Default::default();
        Self {
            slots,
            free,
            len: 0,
            ready,
            by_age: evicts.then(Default::default),
            overdue: BTreeMap::new(),
            turns: BTreeMap::new(),
            expiring,
            sleepers,
            asleep: 0,
            retrying: 0,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn ready_len(&self) -> usize {
        self.ready.len()
    }

    pub fn delayed_len(&self) -> usize {
        self.asleep + self.overdue.len()
    }

    pub fn scheduled_len(&self) -> usize {
        self.delayed_len() - self.retrying
    }

    #[inline]
    pub fn has_overdue(&self) -> bool {
        !self.overdue.is_empty()
    }

    pub fn first_overdue(&self) -> Option<Slot> {
        self.overdue.values().next().copied()
    }

    /// For the `Delayed` entry that [`Self::first_due`] gave.
    pub fn make_overdue(&mut self, slot: Slot) {
        let turn = self.overdue.last_key_value().map_or(0, |(turn, _)| turn + 1);
        self.overdue.insert(turn, slot);
        self.turns.insert(slot, turn);
        self.slots[slot].spot = Spot::Overdue;
        self.sleepers.pop();
        self.count_woken(Spot::Delayed);
    }

    #[inline]
    pub fn has_retrying(&self) -> bool {
        self.retrying > 0
    }

    /// The slot must not be empty.
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> (&Entry<T>, Spot) {
        let Held { entry, spot, .. } = &self.slots[slot];
        (entry.as_ref().expect("a listed slot has an entry"), *spot)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.slots.len()).filter(|slot| self.slots[*slot].entry.is_some())
    }

    /// The oldest that is ready, of the highest priority.
    #[inline]
    pub fn highest(&self) -> Option<(u8, Slot)> {
        let (level, line) = self.ready.highest()?;
        Some((level, line.first()?.1))
    }

    /// The oldest of the lowest priority, if the queue evicts.
    pub fn lowest(&self, among: Among) -> Option<(Rank, Slot)> {
        let [unscheduled, scheduled] = self.by_age.as_ref()?.each_ref().map(|by_age| {
            let (level, line) = by_age.lowest()?;
            line.first().map(|(seq, slot)| ((level, seq), slot))
        });
        match among {
            Among::Unscheduled => unscheduled,
            Among::Scheduled => scheduled,
            Among::All => unscheduled.into_iter().chain(scheduled).min(),
        }
    }

    #[inline]
    pub fn first_expiry(&self) -> (Expiry, Slot) {
        self.expiring.first().unwrap_or((NO_EXPIRY, 0))
    }

    /// No delay or backoff ends before this.
    #[inline]
    pub fn next_waking(&self) -> Time {
        self.sleepers.first_time()
    }

    /// Takes in an entry and gives it `seq`. One that sleeps needs a time to `wake`.
    #[inline(always)]
    pub fn insert(
        &mut self,
        source: &mut Option<Entry<T>>,
        (level, seq): Rank,
        spot: Spot,
        wake: Option<Time>,
    ) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| self.add_slot());
        self.len += 1;
        if let Some(wake) = wake {
            self.asleep += 1;
            self.retrying += usize::from(spot == Spot::Retrying);
            self.sleepers.insert(wake, slot);
        } else if spot == Spot::Ready {
            self.ready.adding(level).insert(seq, slot);
        }
        if let Some(expires) = source.as_ref().map(|entry| entry.meta.expires).filter(|at| *at != Time::NEVER)
        {
            self.expiring.insert((expires, seq), slot);
        }
        if let Some(by_age) = &mut self.by_age {
            by_age[usize::from(spot.is_scheduled())].adding(level).insert(seq, slot);
        }
        let held = &mut self.slots[slot];
        (held.spot, held.level) = (spot, level);
        // Numbered after the move, since a copy just after a write would stall.
        fill(&mut held.entry, source.take());
        held.entry.iter_mut().for_each(|entry| entry.seq = seq);
        slot
    }

    #[inline(never)]
    fn add_slot(&mut self) -> Slot {
        self.slots.push(Held { spot: Spot::Ready, level: 0, entry: None });
        self.slots.len() - 1
    }

    /// For one that is `Behind`, or `Retrying` and the first to wake.
    pub fn make_ready(&mut self, slot: Slot) {
        let (entry, spot) = self.get(slot);
        let (seq, held) = (entry.seq, &mut self.slots[slot]);
        held.spot = Spot::Ready;
        self.ready.adding(held.level).insert(seq, slot);
        if spot == Spot::Retrying {
            self.sleepers.pop();
            self.count_woken(spot);
        }
    }

    /// The first sleeper, if its time has come by `now`.
    #[inline(always)]
    pub fn first_due(&mut self, now: Time) -> Option<(Time, Slot)> {
        if self.sleepers.advance(now) {
            self.warm(self.sleepers.all_due());
        }
        loop {
            let (at, slot) = self.sleepers.first_due()?;
            if self.slots[slot].entry.is_some() {
                return Some((at, slot));
            }
            self.sleepers.pop();
            self.free.push(slot);
        }
    }

    /// Reads slots that will soon be needed. In a tight loop they reach the cache together, where each
    /// by itself would take longer than all else that is done with it.
    #[inline(never)]
    pub fn warm(&self, slots: impl Iterator<Item = Slot>) {
        let both_lines = |held: &Held<T>| usize::from(held.level) + usize::from(held.entry.is_some());
        black_box(slots.map(|slot| both_lines(&self.slots[slot])).sum::<usize>());
    }

    /// Lets `take` have the `Delayed` entry that [`Self::first_due`] gave, with its level.
    #[inline(always)]
    pub fn wake(&mut self, slot: Slot, take: impl FnOnce(&mut Option<Entry<T>>, u8)) {
        self.unlist(slot);
        self.sleepers.pop();
        self.free.push(slot);
        let Held { entry, level, .. } = &mut self.slots[slot];
        take(entry, *level);
        self.count_woken(Spot::Delayed);
        self.release_burst();
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) -> Entry<T> {
        self.unlist(slot);
        let Held { entry, spot, level } = &mut self.slots[slot];
        let entry = entry.take().expect("a listed slot has an entry");
        match *spot {
            Spot::Ready => {
                self.ready.removing(*level).remove(entry.seq);
                self.free.push(slot);
            }
            Spot::Behind => self.free.push(slot),
            Spot::Overdue => {
                self.turns.remove(&slot).and_then(|turn| self.overdue.remove(&turn));
                self.free.push(slot);
            }
            spot @ (Spot::Delayed | Spot::Retrying) => self.count_woken(spot),
        }
        self.release_burst();
        entry
    }

    /// Takes it out of the indexes that do not depend on its spot.
    #[inline(always)]
    fn unlist(&mut self, slot: Slot) {
        let (expiry @ (expires, seq), level) = (self.get(slot).0.expiry(), self.slots[slot].level);
        self.len -= 1;
        if expires != Time::NEVER {
            self.expiring.remove(expiry);
        }
        if let Some(by_age) = &mut self.by_age {
            by_age[usize::from(self.slots[slot].spot.is_scheduled())].removing(level).remove(seq);
        }
    }

    #[inline(always)]
    fn count_woken(&mut self, spot: Spot) {
        self.asleep -= 1;
        self.retrying -= usize::from(spot == Spot::Retrying);
        if self.sleepers.len() > 2 * self.asleep {
            self.sweep_sleepers();
        }
    }

    #[cold]
    fn sweep_sleepers(&mut self) {
        self.sleepers.retain(|slot| {
            let is_here = self.slots[slot].entry.is_some();
            self.free.extend((!is_here).then_some(slot));
            is_here
        });
    }

    #[inline(always)]
    fn release_burst(&mut self) {
        if self.len == 0 && is_oversized::<Held<T>>(self.slots.capacity()) {
            (self.slots, self.free, self.sleepers) = Default::default();
        }
    }
}
