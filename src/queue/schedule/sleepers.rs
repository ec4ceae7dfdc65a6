//! An index of things by the time at which they wake: a radix heap.
//!
//! Time only moves forward, so each is filed by the highest bit in which its time differs from the
//! present. As time passes, buckets fall due whole or are shared out among those below. That reads
//! and writes memory in order, where a tree of a million would miss the cache at each step.

use std::collections::VecDeque;
use std::mem;

use crate::timer::Time;

/// How many a list keeps room for once it is empty.
const KEPT: usize = 1024;

/// Those that are found due together are put in order to within this many nanoseconds. Any finer
/// would cost more than all the rest, and be finer than the system's timers.
const GRAIN: u64 = 1 << 14;

pub(super) struct Sleepers<V> {
    present: Time,
    /// Those whose time is not after `present`, earliest first.
    due: VecDeque<(Time, V)>,
    buckets: Vec<Bucket<V>>,
    /// A bit for each bucket that is not empty.
    occupied: u64,
    len: usize,
}

struct Bucket<V> {
    earliest: Time,
    sleepers: Vec<(Time, V)>,
}

impl<V> Default for Sleepers<V> {
    fn default() -> Self {
        Self { present: Time(0), due: VecDeque::new(), buckets: Vec::new(), occupied: 0, len: 0 }
    }
}

impl<V: Copy> Sleepers<V> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn insert(&mut self, at: Time, value: V) {
        self.len += 1;
        self.file(at.max(self.present), value);
    }

    #[inline]
    pub fn first_time(&self) -> Time {
        let lowest = self.buckets.get(self.occupied.trailing_zeros() as usize);
        self.due.front().map_or(lowest.map_or(Time::NEVER, |bucket| bucket.earliest), |(at, _)| *at)
    }

    /// The first whose time had come by the last [`Self::advance`]. Those of one time go in the order
    /// of their insertion.
    #[inline(always)]
    pub fn first_due(&self) -> Option<(Time, V)> {
        self.due.front().copied()
    }

    pub fn all_due(&self) -> impl Iterator<Item = V> {
        self.due.iter().map(|(_, value)| *value)
    }

    /// Takes out what [`Self::first_due`] gave.
    #[inline(always)]
    pub fn pop(&mut self) {
        self.len -= usize::from(self.due.pop_front().is_some());
        if self.due.is_empty() && self.due.capacity() > KEPT {
            self.due = VecDeque::new();
        }
    }

    #[cold]
    pub fn retain(&mut self, mut wanted: impl FnMut(V) -> bool) {
        let buckets = mem::take(&mut self.buckets);
        self.due.retain(|(_, value)| wanted(*value));
        self.due.shrink_to_fit();
        (self.len, self.occupied) = (self.due.len(), 0);
        let later = buckets.into_iter().flat_map(|bucket| bucket.sleepers);
        later.filter(|(_, value)| wanted(*value)).for_each(|(at, value)| self.insert(at, value));
    }

    /// Moves on to `now`, unless some are still due from before. Returns whether it did.
    #[inline(always)]
    pub fn advance(&mut self, now: Time) -> bool {
        (self.due.is_empty() && now > self.present).then(|| self.gather_due(now)).is_some()
    }

    #[inline(never)]
    fn gather_due(&mut self, now: Time) {
        let mut reached = self.occupied & u64::MAX >> (now.0 ^ self.present.0).leading_zeros();
        self.occupied ^= reached;
        self.present = now;
        self.due.clear();
        while reached != 0 {
            let (bit, start) = (reached.trailing_zeros() as usize, self.due.len());
            reached ^= 1 << bit;
            self.buckets[bit].earliest = Time::NEVER;
            let mut sleepers = mem::take(&mut self.buckets[bit].sleepers);
            sleepers.drain(..).for_each(|(at, value)| self.file(at, value));
            if sleepers.capacity() <= KEPT {
                self.buckets[bit].sleepers = sleepers;
            }
            self.due.make_contiguous()[start..].sort_by_key(|(at, _)| at.0 / GRAIN);
        }
    }

    #[inline(always)]
    fn file(&mut self, at: Time, value: V) {
        if at <= self.present {
            return self.due.push_back((at, value));
        }
        let bit = (at.0 ^ self.present.0).ilog2() as usize;
        if bit >= self.buckets.len() {
            self.buckets.resize_with(bit + 1, || Bucket { earliest: Time::NEVER, sleepers: Vec::new() });
        }
        self.occupied |= 1 << bit;
        let bucket = &mut self.buckets[bit];
        bucket.earliest = bucket.earliest.min(at);
        bucket.sleepers.push((at, value));
    }
}
