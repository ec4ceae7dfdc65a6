//! How a delivery ends, and what becomes of a message that the queue gives up on.

use std::hash::BuildHasher;
use std::mem;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::entry::{Entry, Letter, Loan, Meta, Slip};
use super::journal::{Change, Standing};
use super::report::Notice;
use super::update::Locked;
use super::{Phase, Queue};
use crate::message::{DeathReason, Fate, Obstacle, Parking};
use crate::sync::Wakeups;
use crate::timer::Time;

/// Every end of a delivery but an ack.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Requeue,
    Retry,
    RetryAfter(Duration),
    Reject,
    Discard,
    /// Dropped unsettled.
    Abandon,
    /// Handed back by a consumer that never got to try, so it costs no attempt.
    #[cfg_attr(not(feature = "amqp"), allow(dead_code))]
    Untried,
}

impl<T: Send + 'static> Queue<T> {
    /// Acknowledges `count` deliveries. `slips` may leave out those that are plain.
    #[inline]
    pub fn ack<'a>(&self, count: usize, slips: impl IntoIterator<Item = &'a Slip>) {
        if self.tracks_acks { self.track_acks(count, slips.into_iter()) } else { self.tally.add(count) }
    }

    #[inline(always)]
    pub fn tracks_acks(&self) -> bool {
        self.tracks_acks
    }

    #[inline(never)]
    fn track_acks<'a>(&self, count: usize, slips: impl Iterator<Item = &'a Slip>) {
        let metas = slips.map(Slip::meta).inspect(|meta| self.note(meta, || Change::Gone));
        if self.measures.key.is_none() {
            metas.for_each(drop);
            return self.tally.add(count);
        }
        // With the lock in hand, counting here saves the tally's atomic instruction.
        let mut outbox = self.outbox.lock();
        outbox.lent -= count as u64;
        outbox.books.acked += count as u64;
        let schedule = outbox.schedule(&self.spec.options);
        let freed = metas.filter(|meta| schedule.release_key(meta.key)).count();
        if outbox.acks_watched {
            drop(outbox);
            self.catch_up();
        } else if freed > 0 {
            let mut wakeups = Wakeups::default();
            self.signals.stirred.store(true, Relaxed);
            self.door().wake(freed, &mut wakeups);
            drop(outbox);
            wakeups.run();
        }
    }

    /// The private listener has received one more, which may be the last of its lane.
    #[inline(always)]
    pub fn count_served(&self, drained: bool) {
        let served = &self.progress.served;
        served.store(served.load(Relaxed) + 1, Release);
        if drained {
            self.tally.add(0);
        }
    }

    /// The private listener has left with `count` messages still in its lane.
    pub fn count_unserved(&self, count: usize) {
        self.update(|locked| {
            locked.outbox.handed_over -= count as u64;
            locked.outbox.books.purged += count as u64;
        });
    }

    /// `loans` runs under the locks, so it must be one of this crate's own iterators.
    pub fn settle(&self, loans: impl Iterator<Item = Loan<T>>, outcome: Outcome) {
        self.update(|locked| loans.for_each(|loan| locked.settle(loan.into(), outcome)));
    }

    /// Tells the source of a dead letter that it has reached another queue.
    pub fn conclude_moved(
        &self,
        reason: DeathReason,
        parked_weight: Option<usize>,
        more: &mut Vec<Letter<T>>,
    ) {
        self.update_collecting(more, |locked| {
            locked.stop_moving(parked_weight);
            locked.outbox.books.dead_lettered += 1;
            if parked_weight.is_some() {
                locked.schedule().has_unparked = true;
            }
            locked.after.notices.push(Notice::DeadLettered(reason));
        });
    }

    /// Gives a dead letter back to its source. `detail` says more exactly what `obstacle` does.
    pub fn conclude_failed(
        letter: Letter<T>,
        obstacle: Obstacle,
        detail: Option<String>,
        more: &mut Vec<Letter<T>>,
    ) {
        let parked_weight = letter.parked_weight();
        letter.source.update_collecting(more, |locked| {
            locked.stop_moving(parked_weight);
            let is_news = letter.parked_behind != Some(obstacle);
            let earlier = locked.after.notices.len();
            locked.keep_or_lose(letter.entry, letter.reason, obstacle, is_news);
            if let Some(Notice::Parked { detail: slot, .. }) = locked.after.notices.get_mut(earlier) {
                *slot = detail;
            }
        });
    }
}

impl<T> Letter<T> {
    pub fn parked_weight(&self) -> Option<usize> {
        self.parked_behind.map(|_| self.entry.meta.weight)
    }
}

impl<T: Send + 'static> Locked<'_, T> {
    fn settle(&mut self, mut entry: Entry<T>, outcome: Outcome) {
        self.outbox.lent -= 1;
        entry.meta.attempt_stored = false;
        let deleted = self.inbox.phase == Phase::Deleted;
        if outcome == Outcome::Untried && !deleted {
            self.queue.note(&entry.meta, || Change::Stands(entry.standing()));
            return self.schedule().put_back(entry, None);
        }
        entry.meta.failures = entry.meta.failures.saturating_add(1);
        if outcome == Outcome::Abandon && !deleted {
            self.after.notices.push(Notice::Abandoned { attempt: entry.meta.failures });
        }
        let spent = entry.meta.failures >= self.queue.spec.options.max_attempts;
        if !(deleted || spent || matches!(outcome, Outcome::Reject | Outcome::Discard)) {
            return self.try_again(entry, outcome);
        }
        self.schedule().release_key(entry.meta.key);
        match outcome {
            Outcome::Discard => self.outbox.books.discarded += 1,
            _ if deleted => {
                entry.message.tell_claimant(|_| Fate::Orphaned);
                self.outbox.books.purged += 1;
            }
            Outcome::Reject => return self.give_up(entry, DeathReason::Rejected),
            _ => return self.give_up(entry, DeathReason::MaxAttempts),
        }
        self.bury(entry);
    }

    fn bury(&mut self, entry: Entry<T>) {
        self.queue.note(&entry.meta, || Change::Gone);
        self.after.garbage.push(entry.message);
    }

    fn try_again(&mut self, mut entry: Entry<T>, outcome: Outcome) {
        let wait = match outcome {
            Outcome::Requeue => Duration::ZERO,
            Outcome::Abandon if !entry.meta.abandoned => Duration::ZERO,
            Outcome::RetryAfter(wait) => wait,
            _ => {
                let luck = foldhash::quality::RandomState::default().hash_one(entry.seq);
                self.queue.spec.options.backoff.wait(entry.meta.failures, luck)
            }
        };
        entry.meta.abandoned |= outcome == Outcome::Abandon;
        let due = (!wait.is_zero()).then(|| self.now().after(wait));
        self.outbox.books.retried += 1;
        self.outbox.last_error = entry.message.last_error().map(Into::into);
        self.queue.note(&entry.meta, || Change::Stands(Standing { retry_at: due, ..entry.standing() }));
        self.schedule().put_back(entry, due);
    }

    /// `entry` has already left the queue and released its key.
    pub fn give_up(&mut self, mut entry: Entry<T>, reason: DeathReason) {
        let spec = &self.queue.spec;
        // It may now lie in memory for ever, which is neither safe nor worth waiting for.
        if spec.options.dead_letter.is_some()
            || !matches!(reason, DeathReason::Expired | DeathReason::Evicted)
        {
            entry.message.tell_claimant(|message| Fate::failed(&spec.name, reason, message.last_error()));
        }
        if spec.options.dead_letter.is_some() {
            self.outbox.moving += 1;
            self.post(entry, reason, None);
        } else if reason == DeathReason::Expired {
            self.outbox.books.expired += 1;
            self.bury(entry);
        } else {
            self.keep_or_lose(entry, reason, Obstacle::NoDeadLetterExchange, true);
        }
    }

    pub fn retry_parked(&mut self, wanted: impl Fn(&Meta, &Parking) -> bool) {
        for (entry, parking) in self.schedule().take_parked(wanted) {
            let (count, weight) = self.outbox.moving_parked;
            self.outbox.moving_parked = (count + 1, weight + entry.meta.weight as u128);
            self.post(entry, parking.reason, Some(parking.obstacle));
        }
    }

    fn post(&mut self, entry: Entry<T>, reason: DeathReason, parked_behind: Option<Obstacle>) {
        let source = self.queue.this.upgrade().expect("whoever updates a queue holds it");
        self.after.letters.push(Letter { source, entry, reason, parked_behind });
    }

    fn stop_moving(&mut self, parked_weight: Option<usize>) {
        let (count, total) = self.outbox.moving_parked;
        match parked_weight {
            Some(weight) => self.outbox.moving_parked = (count - 1, total - weight as u128),
            None => self.outbox.moving -= 1,
        }
    }

    /// Parks a message that has nowhere to go, unless it is one that the queue may lose.
    fn keep_or_lose(&mut self, entry: Entry<T>, reason: DeathReason, obstacle: Obstacle, is_news: bool) {
        let books = &mut self.outbox.books;
        if reason == DeathReason::Evicted {
            books.dropped += 1;
            self.after.dropped += 1;
        } else if self.inbox.phase == Phase::Deleted {
            books.purged += 1;
        } else if self.queue.spec.options.temporary {
            books.discarded += 1;
        } else {
            return self.park(Parking { reason, obstacle, attempts: entry.meta.failures }, entry, is_news);
        }
        self.bury(entry);
    }

    /// The next round comes soon if this one has moved any. Each tries them all, so many of them
    /// mean rarer rounds.
    fn plan_retry_of_parked(&mut self) {
        if self.schedule().retry_parked_at == Time::NEVER {
            let wait = if mem::take(&mut self.schedule().has_unparked) { 1_000 } else { 100_000 };
            let stuck = self.outbox.moving_parked.0 + self.schedule().parked_len();
            let at = self.now().after(Duration::from_micros(wait + 10 * stuck as u64));
            self.schedule().retry_parked_at = at.max(self.queue.services.clocks.timer().horizon());
        }
    }

    pub fn park(&mut self, parking: Parking, entry: Entry<T>, is_news: bool) {
        if is_news {
            let parked = Some((parking.reason, parking.obstacle));
            self.queue.note(&entry.meta, || Change::Stands(Standing { parked, ..entry.standing() }));
            self.after.notices.push(Notice::Parked {
                parking,
                detail: None,
                error: entry.message.last_error().map(Into::into),
            });
        }
        if parking.obstacle == Obstacle::TargetFull {
            self.plan_retry_of_parked();
        }
        self.schedule().park(entry, parking);
    }
}
