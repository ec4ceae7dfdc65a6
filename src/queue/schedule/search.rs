//! Finding messages in the schedule: the next to deliver, to expire or to evict, and all of some kind.

use std::iter;
use std::num::NonZero;

use super::slots::PAGE;
use super::{Index, Schedule, Slot, Status};
use crate::message::Message;
use crate::queue::Entry;
use crate::timer::{Date, Time};

/// A search has used up its slice of work, and must be repeated.
pub(crate) struct Unfinished;

/// A pass over the messages that were in the schedule when the pass began.
pub(crate) struct Sweep {
    number: u32,
    next: Slot,
}

impl<T> Schedule<T> {
    #[inline]
    pub fn entry(&self, slot: Slot) -> Entry {
        self.slots.page(slot).entry(slot)
    }

    #[inline]
    pub fn seq(&self, slot: Slot) -> u64 {
        self.slots.page(slot).node(slot).seq
    }

    /// The message's level and sequence number.
    pub fn rank(&self, slot: Slot) -> (u8, u64) {
        (self.slots.page(slot).node(slot).level, self.seq(slot))
    }

    pub fn status(&self, slot: Slot) -> Status {
        self.slots.page(slot).node(slot).status
    }

    /// `None` if the message is only on disk.
    #[inline]
    pub fn message(&self, slot: Slot) -> Option<&Message<T>> {
        self.slots.page(slot).message(slot)
    }

    /// Like [`Self::message`], for a slot that may be out of use.
    pub fn find_message(&self, slot: Slot) -> Option<&Message<T>> {
        self.slots.find_page(slot)?.message(slot)
    }

    /// The date at which the message's delay ends, if the delay was given as a date.
    pub fn date(&self, slot: Slot) -> Option<Date> {
        NonZero::new(self.slots.page(slot).dates.get(slot)).map(Date)
    }

    pub fn message_mut(&mut self, slot: Slot) -> Option<&mut Message<T>> {
        self.slots.page_mut(slot).message_mut(slot)
    }

    /// The message whose turn it is. On the way, up to `slice` messages are put behind their keys.
    #[inline]
    pub fn next(&mut self, slice: usize) -> Result<Option<Slot>, Unfinished> {
        for _ in 0..slice {
            let returned = self.indexes.first(Index::Returned);
            let Some(ready) = self.ready.highest() else { return Ok(returned.map(|(_, slot)| slot)) };
            let (page, node) = (self.slots.page(ready), self.slots.page(ready).node(ready));
            if let Some((_, slot)) = returned.filter(|(key, _)| *key < ((!node.level).into(), node.seq)) {
                return Ok(Some(slot));
            }
            if page.key(ready).is_none_or(|key| !self.keys.is_held(key)) {
                return Ok(Some(ready));
            }
            self.detach(ready);
            self.attach(ready, Status::Behind);
        }
        Err(Unfinished)
    }

    /// Up to `max` messages in the order in which they would now be delivered.
    #[cfg(feature = "durable")]
    pub fn upcoming(&mut self, max: usize, slice: usize) -> Vec<Slot> {
        let mut slots = Vec::new();
        while slots.len() < max.min(slice)
            && let Ok(Some(slot)) = self.next(slice)
        {
            self.detach_with_key(slot);
            slots.push(slot);
        }
        slots.iter().for_each(|slot| self.attach(*slot, Status::Returned));
        slots
    }

    /// No message expires before this time.
    #[inline]
    pub fn first_expiry(&self) -> Time {
        self.indexes.first_time(Index::Expiring)
    }

    /// The message that [`Self::first_expiry`] is about, or `None` if that message has left.
    pub fn first_expiring(&mut self) -> Option<Slot> {
        let (key, slot) = self.indexes.first(Index::Expiring)?;
        let is_here = self.slots.find_page(slot).is_some_and(|page| Index::Expiring.key(page, slot) == key);
        if !is_here {
            self.indexes.remove(Index::Expiring, &self.slots, slot);
        }
        is_here.then_some(slot)
    }

    /// When the first delay, backoff or postponement ends.
    #[inline]
    pub fn first_delay_end(&self) -> Time {
        self.indexes.first_time(Index::Delayed)
    }

    pub fn first_delayed(&self) -> Option<Slot> {
        self.indexes.first(Index::Delayed).map(|(_, slot)| slot)
    }

    /// The message that has waited longest for room since its delay ended.
    #[inline]
    pub fn first_due(&self) -> Option<Slot> {
        self.due.first()
    }

    pub fn oldest_parked(&self) -> Option<Slot> {
        self.indexes.first(Index::Parked).map(|(_, slot)| slot)
    }

    /// The oldest ready or retrying message of the lowest priority, in a queue that evicts.
    pub fn first_evictable(&self) -> Option<Slot> {
        let elsewhere = self.indexes.first(Index::Evictable).map(|(_, slot)| slot);
        self.ready.lowest().into_iter().chain(elsewhere).min_by_key(|slot| self.rank(*slot))
    }

    /// The oldest scheduled message of the lowest priority, in a queue that evicts.
    pub fn first_evictable_scheduled(&self) -> Option<Slot> {
        self.indexes.first(Index::EvictableScheduled).map(|(_, slot)| slot)
    }

    #[inline]
    pub fn has_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// For each queue that dead letters wait for, the oldest `max` of those letters. All oldest first.
    pub fn oldest_blocked(&self, max: usize) -> Vec<Slot> {
        let next_target = |from: u64| self.blocked.range((from, 0)..).next().map(|((target, _), _)| *target);
        let targets = iter::successors(next_target(0), |target| next_target(target.checked_add(1)?));
        let oldest = |target| self.blocked.range((target, 0)..=(target, u64::MAX)).take(max);
        let mut slots: Vec<_> = targets.flat_map(oldest).map(|(_, slot)| *slot).collect();
        slots.sort_unstable_by_key(|slot| self.seq(*slot));
        slots
    }

    /// Whether `slot` still has the message that it had with this entry.
    pub fn still_has(&self, slot: Slot, entry: &Entry) -> bool {
        let page = self.slots.find_page(slot).filter(|page| page.node(slot).status != Status::Free);
        page.is_some_and(|page| page.entry(slot).record == entry.record)
    }

    pub fn begin_sweep(&mut self) -> Sweep {
        self.sweeps = self.sweeps.wrapping_add(1);
        Sweep { number: self.sweeps, next: 0 }
    }

    /// The sweep's next slots, out of about `slice` slot numbers. `None` once the sweep has ended.
    pub fn sweep(&self, sweep: &mut Sweep, slice: usize) -> Option<Vec<Slot>> {
        let pages = (sweep.next..self.slots.end()).step_by(PAGE).take(slice.div_ceil(PAGE));
        sweep.next = pages.clone().next_back()? + PAGE as Slot;
        let pages = pages.filter_map(|first| Some((first, self.slots.find_page(first)?)));
        let nodes =
            pages.flat_map(|(first, page)| (first..first + PAGE as Slot).map(|slot| (slot, page.node(slot))));
        let was_there = |node: &super::Node| (node.sweep.wrapping_sub(sweep.number) as i32) < 0;
        Some(
            nodes
                .filter(|(_, node)| node.status != Status::Free && was_there(node))
                .map(|(slot, _)| slot)
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::Placement;
    use super::*;
    use crate::options::QueueOptions;

    fn insert(schedule: &mut Schedule<()>, seq: u64, key: u64) -> Slot {
        let entry = Entry { key: NonZero::new(key), ..Entry::plain(seq) };
        schedule.insert(&entry, Placement { level: 0, status: Status::Ready, due: Time(0) })
    }

    #[test]
    fn a_backlog_goes_behind_a_held_key_one_slice_at_a_time() {
        let mut schedule = Schedule::new(&QueueOptions::standard());
        let slots: Vec<_> = (0..26).map(|seq| insert(&mut schedule, seq, 1 + seq / 25)).collect();
        let holder = schedule.entry(slots[0]);
        schedule.hand_out(slots[0], |_, _| {});

        for behind in [10, 20] {
            assert!(schedule.next(10).is_err());
            assert_eq!(schedule.counts.behind, behind);
        }
        assert_eq!(schedule.next(10).ok(), Some(Some(slots[25])));
        schedule.release_key(holder.key);
        assert_eq!(schedule.next(10).ok(), Some(Some(slots[1])));
    }

    #[test]
    fn a_sweep_finds_what_was_there_when_it_began() {
        let mut schedule = Schedule::new(&QueueOptions::standard());
        let before: Vec<_> = (0..200).map(|seq| insert(&mut schedule, seq, 0)).collect();
        let mut sweep = schedule.begin_sweep();
        schedule.remove(before[150]);
        (200..300).for_each(|seq| _ = insert(&mut schedule, seq, 0));
        schedule.send_to_back(before[199], 300, Time::NEVER);

        let found: Vec<_> = iter::from_fn(|| schedule.sweep(&mut sweep, 64)).flatten().collect();
        assert_eq!(found, [&before[..150], &before[151..]].concat());
    }
}
