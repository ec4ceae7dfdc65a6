//! What falls due in a schedule, and in what order: at any one time, expiries by age, then delays and
//! backoffs as they began, then the parked.

use super::Schedule;
use super::aside::Spot;
use crate::queue::entry::{Entry, Meta};
use crate::timer::Time;

/// Something whose time has come.
pub(in crate::queue) enum Due<T> {
    Expired(Entry<T>),
    /// [`Schedule::end_delays`] must follow.
    DelayOver,
    /// A retry is ready again, or the time was that of an entry which has left.
    Done,
    /// Those parked for want of room should be tried again.
    Parked,
}

impl<T> Schedule<T> {
    /// Nothing is due before this, but for the end of a delay or a backoff.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.first_expiry().min(self.retry_parked_at)
    }

    /// No delay or backoff ends before this.
    #[inline]
    pub fn next_waking(&self) -> Time {
        self.aside.next_waking()
    }

    /// Takes the first thing that is due, which there must be by `now`.
    pub fn take_due(&mut self, now: Time) -> Due<T> {
        let next = self.next_deadline().min(self.next_waking());
        let ((aside, slot), fresh) = (self.aside.first_expiry(), self.fresh.first_expiry());
        if aside.0 == next && aside < fresh {
            Due::Expired(self.remove(slot))
        } else if fresh.0 == next {
            self.fresh.expire().map_or(Due::Done, |entry| Due::Expired(self.count_out(entry)))
        } else if self.next_waking() == next {
            match self.aside.first_due(now).filter(|(at, _)| *at == next) {
                Some((_, slot)) if self.aside.get(slot).1 == Spot::Delayed => return Due::DelayOver,
                Some((_, slot)) => self.aside.make_ready(slot),
                None => {}
            }
            Due::Done
        } else {
            self.retry_parked_at = Time::NEVER;
            Due::Parked
        }
    }

    /// Sends delayed entries to the back, numbered from `next_seq`, for as long as one of them is the
    /// first thing due by `now`. Those beyond `room` become overdue.
    #[inline(never)]
    pub fn end_delays(&mut self, now: Time, mut room: usize, next_seq: &mut u64, tell: impl Fn(&Meta)) {
        let (expiry, parked) = (self.first_expiry(), self.retry_parked_at);
        while let Some((at, slot)) = self.aside.first_due(now)
            && at < expiry
            && at <= parked
            && let (entry, Spot::Delayed) = self.aside.get(slot)
        {
            if room == 0 || self.aside.has_overdue() {
                self.aside.make_overdue(slot);
                continue;
            }
            room -= 1;
            tell(&entry.meta);
            let (seq, mut seeker) = (*next_seq, None);
            *next_seq += 1;
            if self.seeks_keys_early {
                self.aside.wake(slot, |entry, _| seeker = entry.take());
                self.set_aside(&mut seeker, seq, None);
            } else {
                self.aside.wake(
                    slot,
                    #[inline(always)]
                    |entry, level| self.fresh.push(entry, (level, seq)),
                );
            }
        }
    }

    /// Whether a delay has ended while the queue had no room.
    #[inline]
    pub fn has_overdue(&self) -> bool {
        self.aside.has_overdue()
    }

    /// Takes out the overdue entry that fell due first.
    pub fn take_overdue(&mut self) -> Option<Entry<T>> {
        self.aside.first_overdue().map(|slot| self.remove(slot))
    }

    #[inline]
    fn first_expiry(&self) -> Time {
        self.aside.first_expiry().0.min(self.fresh.first_expiry()).0
    }
}
