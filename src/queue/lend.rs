//! The consumers' side: taking messages out.

use std::mem;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::entry::{Loan, Loans, Slip, fill};
use super::schedule::Schedule;
use super::update::Locked;
use super::{Lane, Outbox, Queue};
use crate::sync::pause;
use crate::timer::Time;

/// Where a message was looked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// So the next is likely to be found by [`Queue::lend_quickly`].
    Lane,
    Other,
}

impl<T: Send + 'static> Queue<T> {
    /// Puts the next message, if one is ready, in the empty `slot`. Returning it would copy it twice more.
    #[inline]
    pub fn lend(&self, slot: &mut Option<Loan<T>>) -> Source {
        let mut outbox = self.outbox.lock();
        if self.is_quick(&mut outbox) {
            fill(slot, self.lend_from_lane(&mut outbox));
            return Source::Lane;
        }
        if outbox.brisk {
            self.lend_from_schedule(&mut outbox, slot);
        }
        drop(outbox);
        if slot.is_none() {
            self.lend_slowly(slot);
        }
        Source::Other
    }

    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.plain
    }

    /// Like [`Self::lend`], but it also finds nothing if the next message takes more than one lock.
    #[inline(always)]
    pub fn lend_quickly(&self) -> Option<Loan<T>> {
        let mut outbox = self.outbox.lock();
        if self.is_quick(&mut outbox) { self.lend_from_lane(&mut outbox) } else { None }
    }

    #[inline(always)]
    fn lend_from_lane(&self, outbox: &mut Outbox<T>) -> Option<Loan<T>> {
        let message = outbox.lane.pop()?;
        let seq = outbox.take_seq();
        self.count_out(outbox, 1);
        Some(Loan { message, seq, slip: Slip::Plain })
    }

    /// Finds nothing if something is due that could change which message is next, and leaves that to
    /// an update. Whatever else is due can wait for the timer.
    #[inline(always)]
    fn lend_from_schedule(&self, outbox: &mut Outbox<T>, slot: &mut Option<Loan<T>>) {
        let mut outranked_below = self.signals.top_level.load(Relaxed);
        let mut may_refill = !self.plain;
        loop {
            let schedule = outbox.schedule.get_or_insert_with(|| Schedule::new(&self.spec.options));
            schedule.lend_if(
                slot,
                #[inline(always)]
                |level, until| {
                    usize::from(level) >= outranked_below
                        && (until == Time::NEVER
                            || self.services.clocks.timer().is_before(until, &mut outbox.glance))
                },
            );
            if slot.is_some() {
                outbox.quick = self.plain && schedule.ready_len() == 0;
                return self.count_out(outbox, 1);
            }
            if !mem::take(&mut may_refill) {
                return;
            }
            self.refill(outbox);
            outranked_below = 0;
        }
    }

    #[inline(never)]
    fn lend_slowly(&self, slot: &mut Option<Loan<T>>) {
        self.update(|locked| {
            locked.lend_scheduled(slot);
            if slot.is_none() {
                *slot = locked.pop_lanes().map(Loan::from);
            }
            locked.outbox.lent += u64::from(slot.is_some());
        });
        self.store_attempts(&*slot);
    }

    /// Up to `max` messages, if any is ready.
    pub fn lend_batch(&self, max: usize) -> Option<Loans<T>> {
        let mut outbox = self.outbox.lock();
        // Otherwise the inbox may have more, and an update takes from both.
        if (outbox.lane.is_empty() || outbox.lane.len() >= max) && self.is_quick(&mut outbox) {
            let mut loans = Loans { next_seq: outbox.next_seq, ..Loans::default() };
            outbox.lane.move_to(&mut loans.lane, max);
            outbox.next_seq += loans.len() as u64;
            self.count_out(&mut outbox, loans.len());
            return (loans.len() > 0).then_some(loans);
        }
        drop(outbox);
        let loans = self.update(|locked| {
            let scheduled = locked.lend_many_scheduled(max).into();
            let mut loans = Loans { scheduled, lane: Lane::default(), next_seq: locked.outbox.next_seq };
            let (older, newer) = (&mut locked.outbox.lane, &mut locked.inbox.lane);
            for _ in 0..2 {
                if older.is_empty() {
                    mem::swap(older, newer);
                }
                let wanted = max - loans.len();
                older.move_to(&mut loans.lane, wanted);
            }
            locked.outbox.next_seq += loans.lane.len() as u64;
            locked.outbox.lent += loans.len() as u64;
            loans
        });
        self.store_attempts(loans.scheduled());
        (loans.len() > 0).then_some(loans)
    }

    /// Swaps the private listener's empty lane for a full one, if the next messages are in a lane.
    /// Returns whether it now has any.
    #[inline(never)]
    pub fn hand_over(&self, empty: &mut Lane<T>) -> bool {
        let mut outbox = self.outbox.lock();
        if self.is_quick(&mut outbox) {
            mem::swap(empty, &mut outbox.lane);
            outbox.handed_over += empty.len() as u64;
            self.make_room(empty.len());
        }
        !empty.is_empty()
    }

    /// Whether the outbox's lane, refilled if need be, has the next message or else nothing is ready.
    #[inline(always)]
    fn is_quick(&self, outbox: &mut Outbox<T>) -> bool {
        outbox.quick && (!outbox.lane.is_empty() || self.refill(outbox))
    }

    /// A consumer that keeps up with a busy publisher would take a few messages at a time, and each
    /// swap costs both of them several cache misses. So a short lane gets about two microseconds to
    /// fill, for as long as that gathers more. One with little room gets less, or its publisher would stall.
    #[inline(never)]
    fn refill(&self, outbox: &mut Outbox<T>) -> bool {
        let mut inbox = self.inbox.lock();
        let (waiting, capacity) = (inbox.waiting(), self.spec.options.capacity);
        if (1..(capacity / 2).min(512)).contains(&waiting) && outbox.gathering.is_on() && !cfg!(leveret_loom)
        {
            let room = self.room_hint() - inbox.pushed;
            drop(inbox);
            pause((capacity / 4).min(room.clamp(0, 96) as usize) as u32);
            inbox = self.inbox.lock();
            outbox.gathering.settle(inbox.waiting() >= waiting + 4);
        }
        inbox.unhitch();
        if !inbox.arrivals.is_empty() {
            self.collect_arrivals(outbox, &mut inbox);
            inbox.quick = self.plain;
            drop(inbox);
            self.schedule_arrivals(outbox);
            outbox.quick &= outbox.schedule(&self.spec.options).ready_len() == 0;
            return false;
        }
        outbox.lane.clear();
        mem::swap(&mut outbox.lane, &mut inbox.lane);
        self.signals.stirred.store(false, Relaxed);
        true
    }

    #[inline(always)]
    fn count_out(&self, outbox: &mut Outbox<T>, count: usize) {
        outbox.lent += count as u64;
        self.make_room(count);
    }

    /// The caller holds the outbox's lock, so a load and a store do for an addition.
    #[inline]
    fn make_room(&self, count: usize) {
        let ceiling = &self.progress.ceiling;
        ceiling.store(ceiling.load(Relaxed) + count as i64, Release);
    }

    /// Whether a consumer that has found nothing might find something now.
    #[inline]
    pub fn is_stirred(&self) -> bool {
        self.signals.stirred.load(Relaxed)
    }
}

impl<T: Send + 'static> Locked<'_, T> {
    fn lend_many_scheduled(&mut self, max: usize) -> Vec<Option<Loan<T>>> {
        let mut loans = Vec::new();
        loans.resize_with(self.scheduled(Schedule::ready_len).min(max), || None);
        let lent = loans.iter_mut().position(|slot| {
            self.lend_scheduled(slot);
            slot.is_none()
        });
        loans.truncate(lent.unwrap_or(max));
        loans
    }

    #[inline(always)]
    fn lend_scheduled(&mut self, slot: &mut Option<Loan<T>>) {
        if !self.hands_out_nothing()
            && let Some(schedule) = &mut self.outbox.schedule
        {
            schedule.lend_if(slot, |_, _| true);
            if let Some((loan, _)) = slot.as_ref().zip(self.queue.journal()) {
                self.queue.note_attempt(&loan.message, &loan.slip.meta());
            }
        }
    }
}
