//! The messages that need more than their turn. This is a plain data structure: it has no lock and
//! reads no clock.
//!
//! Most entries are [`Fresh`] until they are lent out. The rest, those that are delayed, have come back
//! or wait for a key, each sit once in a slab and are listed in the indexes that apply to them. So any
//! entry can leave from anywhere without a scan.
//!
//! Within a priority, an entry that is ready in the slab is older than every fresh one.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry as MapEntry;
use std::mem::ManuallyDrop;
use std::num::NonZero;

use foldhash::HashMap;
use slab::Slab;

use super::entry::{Arrival, Entry, Loan, Meta, Slip, fill};
use super::fresh::{Expiry, Fresh, NO_EXPIRY};
use super::lane::is_oversized;
use super::levels::Levels;
use super::line::{Line, Slot};
use super::sleepers::Sleepers;
use crate::message::Parking;
use crate::options::{Overflow, QueueOptions};
use crate::timer::Time;

/// An ordering key is held by one message at a time: one that is `Ready`, `Retrying` or lent out. A
/// fresh entry asks for its key only when its turn comes.
///
/// It takes a whole word for the slab to put its own tag in. A smaller one would split each copy unevenly.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
enum Spot {
    Ready,
    /// Waiting for its key.
    Behind,
    /// Published with a delay. It joins the back of the queue, and of its key, when that ends.
    Delayed,
    /// It returns to its old place when its backoff ends.
    Retrying,
}

struct Held<T> {
    entry: Entry<T>,
    spot: Spot,
}

/// A slot, and the `seq` of the entry that went to sleep in it.
type Sleeper = (Slot, u64);

/// Something whose time has come.
pub(super) enum Due<T> {
    Expired(Entry<T>),
    /// [`Schedule::end_delays`] must follow.
    DelayOver,
    /// A retry is ready again, or the time was that of an entry which has left.
    Done,
    /// Those parked for want of room should be tried again.
    Parked,
}

pub(super) struct Schedule<T> {
    fresh: Fresh<T>,
    /// Whether each entry must ask for its key as it joins, since a priority could get it its turn first.
    seeks_keys_early: bool,
    slots: Slab<Held<T>>,
    ready: Levels<Line<u64>>,
    /// Every slot, kept only if the queue evicts.
    by_age: Option<Levels<Line<u64>>>,
    expiring: Line<Expiry>,
    /// It may list entries that have left, but no more than are asleep.
    sleepers: Sleepers<Sleeper>,
    asleep: usize,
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
    #[cold]
    pub fn new(options: &QueueOptions) -> Box<Self> {
        Box::new(Self {
            fresh: Fresh::new(),
            seeks_keys_early: options.ordered_by && options.max_priority.is_some(),
            slots: Slab::new(),
            ready: Levels::default(),
            by_age: (options.overflow == Overflow::DropOldest).then(Levels::default),
            expiring: Line::default(),
            sleepers: Sleepers::default(),
            asleep: 0,
            keys: HashMap::default(),
            parked: BTreeMap::new(),
            retry_parked_at: Time::NEVER,
            has_unparked: false,
            max_level: options.max_level(),
            weight: 0,
        })
    }

    /// Everything, parked entries included.
    pub fn len(&self) -> usize {
        self.fresh.len() + self.slots.len() + self.parked.len()
    }

    /// Those that a consumer could take now, and fresh ones that may yet find their key held. After
    /// [`Self::sift`] it is 0 if there is none to take.
    #[inline]
    pub fn ready_len(&self) -> usize {
        self.ready.len() + self.fresh.len()
    }

    pub fn sleeping_len(&self) -> usize {
        self.asleep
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

    /// The entry is numbered after it has moved, since a copy would stall just after a write.
    #[inline(always)]
    fn join_from(&mut self, source: &mut Option<Entry<T>>, seq: u64, due: Option<Time>) {
        let Some(entry) = source else { return };
        let (level, expires) = (self.level(entry), entry.meta.expires);
        self.weight += entry.meta.weight as u128;
        if let Some(due) = due {
            let slot = self.list(level, (expires, seq));
            self.put_to_sleep(due, (slot, seq));
            if let Some(entry) = source.take() {
                self.slots.vacant_entry().insert(Held { entry, spot: Spot::Delayed }).entry.seq = seq;
            }
        } else if self.seeks_keys_early {
            source.take().into_iter().for_each(|entry| self.insert_by_key(Entry { seq, ..entry }, None));
        } else {
            let place = self.fresh.place(level, (expires, seq));
            fill(place, source.take());
            place.iter_mut().for_each(|entry| entry.seq = seq);
        }
    }

    /// Like [`Self::join`], for an entry that an earlier run left waiting to retry.
    pub fn join_retrying(&mut self, entry: Entry<T>, due: Time) {
        while let Some(older) = self.pop_fresh() {
            self.insert_by_key(older, None);
        }
        self.weight += entry.meta.weight as u128;
        self.insert_by_key(entry, Some(due));
    }

    /// Takes back an entry that was lent out, and so still holds its key.
    pub fn put_back(&mut self, entry: Entry<T>, due: Option<Time>) {
        self.weight += entry.meta.weight as u128;
        self.insert_holder(entry, due);
    }

    /// Puts fresh entries behind the holders of their keys, until some entry can be lent.
    #[inline(always)]
    pub fn sift(&mut self) {
        if !self.keys.is_empty() && self.ready.len() == 0 {
            self.sift_fresh();
        }
    }

    #[inline(never)]
    fn sift_fresh(&mut self) {
        while let Some((_, first)) = self.fresh.highest()
            && first.meta.key.is_some_and(|key| self.keys.contains_key(&key))
            && let Some(entry) = self.pop_fresh()
        {
            self.insert_by_key(entry, None);
        }
    }

    /// Lends the entry whose turn it is, if `is_wanted` says so of its level and its expiry. It holds its
    /// key until it is put back, or [`Self::release_key`] is called.
    #[inline(always)]
    pub fn lend_if(&mut self, slot: &mut Option<Loan<T>>, is_wanted: impl FnOnce(u8, Time) -> bool) {
        self.sift();
        let fresh = self.fresh.highest();
        if self.ready.len() > 0
            && let Some((level, line)) = self.ready.highest()
            && fresh.is_none_or(|(fresh, _)| fresh <= level)
            && let Some((_, first)) = line.first()
        {
            if is_wanted(level, self.slots[first].entry.meta.expires) {
                self.lend_held(first, slot);
            }
        } else if let Some((level, Entry { meta, .. })) = fresh
            && is_wanted(level, meta.expires)
        {
            meta.key.inspect(|key| _ = self.keys.insert(*key, None));
            self.weight -= meta.weight as u128;
            let slip = ManuallyDrop::new(Slip::new(meta));
            self.fresh.pop_with(
                level,
                #[inline(always)]
                |entry| {
                    let loan = |Entry { message, seq, .. }| Loan {
                        message,
                        seq,
                        slip: ManuallyDrop::into_inner(slip),
                    };
                    fill(slot, entry.map(loan));
                },
            );
        }
    }

    #[inline(never)]
    fn lend_held(&mut self, held: Slot, slot: &mut Option<Loan<T>>) {
        let entry = self.unlink(held).entry;
        *slot = Some(self.count_out(entry).into());
    }

    #[inline]
    pub fn lend(&mut self) -> Option<Loan<T>> {
        let mut slot = None;
        self.lend_if(&mut slot, |_, _| true);
        slot
    }

    /// Returns whether that has made another entry ready.
    #[inline]
    pub fn release_key(&mut self, key: Option<NonZero<u64>>) -> bool {
        let Some(MapEntry::Occupied(mut held)) = key.map(|key| self.keys.entry(key)) else { return false };
        if let Some(behind) = held.get_mut()
            && let Some((seq, slot)) = behind.first()
        {
            behind.remove(seq);
            self.make_ready(slot);
            return true;
        }
        held.remove();
        if self.keys.is_empty() && is_oversized::<u128>(self.keys.capacity()) {
            self.keys = HashMap::default();
        }
        false
    }

    /// Nothing is due before this, but for the end of a delay or a backoff.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.first_expiry().min(self.retry_parked_at)
    }

    /// No delay or backoff ends before this.
    #[inline]
    pub fn next_waking(&self) -> Time {
        self.sleepers.first_time()
    }

    /// Takes the first thing that is due, which there must be by `now`.
    pub fn take_due(&mut self, now: Time) -> Due<T> {
        let next = self.next_deadline().min(self.next_waking());
        let ((held, slot), fresh) = (self.first_held_expiry(), self.fresh.first_expiry());
        if held.0 == next && held < fresh {
            Due::Expired(self.remove(slot))
        } else if fresh.0 == next {
            self.fresh.expire().map_or(Due::Done, |entry| Due::Expired(self.count_out(entry)))
        } else if let Some((_, sleeper)) = self.sleepers.first_due(now).filter(|(at, _)| *at == next) {
            self.wake(sleeper)
        } else {
            self.retry_parked_at = Time::NEVER;
            Due::Parked
        }
    }

    #[inline]
    fn first_held_expiry(&self) -> (Expiry, Slot) {
        self.expiring.first().unwrap_or((NO_EXPIRY, 0))
    }

    #[inline]
    fn first_expiry(&self) -> Time {
        self.first_held_expiry().0.min(self.fresh.first_expiry()).0
    }

    fn wake(&mut self, sleeper @ (slot, _): Sleeper) -> Due<T> {
        match find(&self.slots, sleeper).map(|held| held.spot) {
            Some(Spot::Delayed) => return Due::DelayOver,
            Some(_) => {
                self.sleepers.pop();
                self.make_ready(slot);
                self.count_woken();
            }
            None => self.sleepers.pop(),
        }
        Due::Done
    }

    /// Sends delayed entries to the back, numbered from `next_seq`, for as long as they are the first
    /// thing that is due by `now`.
    #[inline(never)]
    pub fn end_delays(&mut self, now: Time, next_seq: &mut u64, tell: impl Fn(&Meta)) {
        let (expiry, parked) = (self.first_expiry(), self.retry_parked_at);
        while let Some((at, sleeper @ (slot, _))) = self.sleepers.first_due(now)
            && at < expiry
            && at <= parked
            && let Some(Held { entry, spot: Spot::Delayed }) = find(&self.slots, sleeper)
        {
            tell(&entry.meta);
            let (level, expires, seq) = (self.level(entry), entry.meta.expires, *next_seq);
            self.unlist(level, (expires, entry.seq));
            self.sleepers.pop();
            *next_seq += 1;
            if self.seeks_keys_early {
                let entry = self.slots.remove(slot).entry;
                self.insert_by_key(Entry { seq, ..entry }, None);
            } else {
                let place = self.fresh.place(level, (expires, seq));
                fill(place, self.slots.try_remove(slot).map(|held| held.entry));
                place.iter_mut().for_each(|entry| entry.seq = seq);
            }
            self.count_woken();
        }
        self.release_burst();
    }

    /// The oldest parked entry, or else the oldest of the lowest priority.
    pub fn evict(&mut self) -> Option<Entry<T>> {
        if let Some((_, (entry, _))) = self.parked.pop_first() {
            self.forget_retry_if_none_parked();
            return Some(self.count_out(entry));
        }
        let held = self.by_age.as_ref()?.lowest().and_then(|(level, line)| Some((level, line.first()?)));
        match (self.fresh.lowest(), held) {
            (Some((level, entry)), _)
                if held.is_none_or(|(its, (seq, _))| (level, entry.seq) < (its, seq)) =>
            {
                self.fresh.pop(level).map(|entry| self.count_out(entry))
            }
            _ => held.map(|(_, (_, slot))| self.remove(slot)),
        }
    }

    /// Takes out all but the parked, oldest first. Keys that are lent out stay held.
    pub fn take_waiting(&mut self) -> Vec<Entry<T>> {
        let mut order: Vec<_> = self.slots.iter().map(|(slot, held)| (held.entry.seq, slot)).collect();
        order.sort_unstable();
        let mut entries: Vec<_> = order.into_iter().map(|(_, slot)| self.remove(slot)).collect();
        while let Some(entry) = self.pop_fresh() {
            entries.push(self.count_out(entry));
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

    #[inline(always)]
    fn level(&self, entry: &Entry<T>) -> u8 {
        entry.message.priority().min(self.max_level)
    }

    #[inline(always)]
    fn count_out(&mut self, entry: Entry<T>) -> Entry<T> {
        self.weight -= entry.meta.weight as u128;
        entry
    }

    fn pop_fresh(&mut self) -> Option<Entry<T>> {
        self.fresh.pop(self.fresh.highest()?.0)
    }

    /// Gives an entry its key, or a place behind the holder.
    fn insert_by_key(&mut self, entry: Entry<T>, retry_at: Option<Time>) {
        match entry.meta.key.map(|key| self.keys.entry(key)) {
            Some(MapEntry::Occupied(mut behind)) => {
                behind.get_mut().get_or_insert_default().insert(entry.seq, self.slots.vacant_key());
                self.list(self.level(&entry), entry.expiry());
                self.slots.insert(Held { entry, spot: Spot::Behind });
                return;
            }
            Some(MapEntry::Vacant(free)) => _ = free.insert(None),
            None => {}
        }
        self.insert_holder(entry, retry_at);
    }

    fn insert_holder(&mut self, entry: Entry<T>, retry_at: Option<Time>) {
        let level = self.level(&entry);
        let slot = self.list(level, entry.expiry());
        match retry_at {
            Some(at) => self.put_to_sleep(at, (slot, entry.seq)),
            None => self.ready.adding(level).insert(entry.seq, slot),
        }
        self.slots.insert(Held { entry, spot: retry_at.map_or(Spot::Ready, |_| Spot::Retrying) });
    }

    /// Lists the slab's next slot in the indexes that do not depend on its spot.
    #[inline(always)]
    fn list(&mut self, level: u8, expiry @ (expires, seq): Expiry) -> Slot {
        let slot = self.slots.vacant_key();
        if expires != Time::NEVER {
            self.expiring.insert(expiry, slot);
        }
        if let Some(by_age) = &mut self.by_age {
            by_age.adding(level).insert(seq, slot);
        }
        slot
    }

    #[inline(always)]
    fn unlist(&mut self, level: u8, expiry @ (expires, seq): Expiry) {
        if expires != Time::NEVER {
            self.expiring.remove(expiry);
        }
        if let Some(by_age) = &mut self.by_age {
            by_age.removing(level).remove(seq);
        }
    }

    fn make_ready(&mut self, slot: Slot) {
        self.slots[slot].spot = Spot::Ready;
        let entry = &self.slots[slot].entry;
        self.ready.adding(self.level(entry)).insert(entry.seq, slot);
    }

    #[inline(always)]
    fn put_to_sleep(&mut self, until: Time, sleeper: Sleeper) {
        self.asleep += 1;
        self.sleepers.insert(until, sleeper);
    }

    #[inline(always)]
    fn count_woken(&mut self) {
        self.asleep -= 1;
        if self.sleepers.len() > 2 * self.asleep {
            self.sleepers.retain(|sleeper| find(&self.slots, sleeper).is_some());
        }
    }

    /// Takes an entry out for good, passing on its key if it held one.
    fn remove(&mut self, slot: Slot) -> Entry<T> {
        let Held { entry, spot } = self.unlink(slot);
        if matches!(spot, Spot::Ready | Spot::Retrying) {
            self.release_key(entry.meta.key);
        }
        self.count_out(entry)
    }

    #[inline(always)]
    fn unlink(&mut self, slot: Slot) -> Held<T> {
        let held = self.slots.remove(slot);
        let (level, entry) = (self.level(&held.entry), &held.entry);
        match held.spot {
            Spot::Ready => self.ready.removing(level).remove(entry.seq),
            Spot::Delayed | Spot::Retrying => self.count_woken(),
            Spot::Behind => {
                if let Some(Some(behind)) = entry.meta.key.and_then(|key| self.keys.get_mut(&key)) {
                    behind.remove(entry.seq);
                }
            }
        }
        self.unlist(level, entry.expiry());
        self.release_burst();
        held
    }

    #[inline(always)]
    fn release_burst(&mut self) {
        if self.slots.is_empty() && is_oversized::<Held<T>>(self.slots.capacity()) {
            self.slots = Slab::new();
        }
    }
}

/// An entry that leaves in its sleep never comes back with the same `seq`.
#[inline(always)]
fn find<T>(slots: &Slab<Held<T>>, (slot, seq): Sleeper) -> Option<&Held<T>> {
    slots.get(slot).filter(|held| held.entry.seq == seq)
}
