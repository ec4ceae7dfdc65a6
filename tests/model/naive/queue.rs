//! One queue, as a list. Time is a whole number of seconds.

use std::collections::HashMap;

use leveret::{DeathReason, Obstacle, Overflow, QueueStats};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: usize,
    /// Its ordering key.
    pub group: u8,
    pub weight: usize,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub capacity: usize,
    pub max_delayed: Option<usize>,
    pub overflow: Overflow,
    pub temporary: bool,
    pub durable: bool,
    pub ttl: Option<u64>,
    pub max_priority: Option<u8>,
    pub max_attempts: u32,
    /// The first wait, which doubles up to [`Options::MAX_BACKOFF`].
    pub backoff: u64,
    pub dead_letter: Option<(&'static str, Option<&'static str>)>,
    pub max_weight: Option<usize>,
    pub ordered: bool,
    pub deduplicate: Option<u64>,
}

impl Options {
    pub const MAX_BACKOFF: u64 = 3;

    fn max_scheduled(&self) -> usize {
        self.max_delayed.unwrap_or(self.capacity.saturating_mul(10))
    }
}

/// All that a receiver can learn from a message.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    pub job: Job,
    pub id: Option<String>,
    pub exchange: String,
    pub key: String,
    pub priority: u8,
    pub ttl: Option<u64>,
    pub delay: Option<u64>,
    pub deaths: Vec<(String, DeathReason, u64)>,
    pub parking: Option<(DeathReason, Obstacle, u32)>,
    pub earlier_address: EarlierAddress,
}

/// The exchange and the key until the last death. No receiver sees them before a redrive, so all are equal.
#[derive(Clone, Debug, Default)]
pub struct EarlierAddress(pub Option<(String, String)>);

impl PartialEq for EarlierAddress {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Ack,
    Requeue,
    Retry,
    RetryAfter(u64),
    Postpone(u64),
    Reject,
    Discard,
    Drop,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Delayed(u64),
    /// Its delay ended at this time, and it waits for room.
    Overdue(u64),
    Retrying(u64),
    Postponed(u64),
    /// Its postponement ended at this time, and it waits for room.
    OverdueAgain(u64),
    Lent,
    Parked(DeathReason, Obstacle),
    /// A dead letter on its way. One that was parked keeps its room.
    Leaving {
        keeps_room: bool,
    },
}

struct Item {
    message: Seen,
    /// Its place in the order, which also names it.
    place: u64,
    state: State,
    expires: Option<u64>,
    attempts: u32,
    was_dropped: bool,
}

impl Item {
    fn is_waiting(&self) -> bool {
        matches!(self.state, State::Ready | State::Retrying(_)) || self.is_scheduled()
    }

    fn is_scheduled(&self) -> bool {
        matches!(
            self.state,
            State::Delayed(_) | State::Overdue(_) | State::Postponed(_) | State::OverdueAgain(_)
        )
    }

    fn is_parked(&self) -> bool {
        matches!(self.state, State::Parked(..))
    }

    fn is_stored(&self) -> bool {
        self.is_waiting() || self.is_parked()
    }

    fn takes_room(&self) -> bool {
        self.is_stored() || self.state == State::Leaving { keeps_room: true }
    }
}

/// A message that its queue has given up on, and still lists until told how the move went.
pub struct Letter {
    pub place: u64,
    pub message: Seen,
    pub reason: DeathReason,
}

pub struct Queue {
    pub name: String,
    pub options: Options,
    pub deleted: bool,
    pub closed: bool,
    paused: bool,
    is_redriving: bool,
    /// Whether it took messages over from an earlier broker.
    pub is_restored: bool,
    pub now: u64,
    /// For the broker to carry away.
    pub letters: Vec<Letter>,
    /// In order of place.
    items: Vec<Item>,
    places: u64,
    /// When the window of each accepted id ends.
    windows: HashMap<String, u64>,
    books: QueueStats,
}

impl Queue {
    pub fn new(name: String, options: Options, now: u64) -> Self {
        let mut books = QueueStats::default();
        (books.capacity, books.max_weight) = (options.capacity, options.max_weight);
        books.max_delayed = options.max_scheduled();
        Self {
            name,
            options,
            deleted: false,
            closed: false,
            paused: false,
            is_redriving: false,
            windows: HashMap::new(),
            is_restored: false,
            now,
            letters: Vec::new(),
            items: Vec::new(),
            places: 0,
            books,
        }
    }

    /// It keeps its messages and starts new books.
    #[cfg(feature = "durable")]
    pub fn restart(&mut self) {
        self.books = Self::new(String::new(), self.options.clone(), 0).books;
        self.books.accepted = self.items.len() as u64;
        self.is_restored = !self.items.is_empty();
        (self.closed, self.paused) = (false, false);
    }

    /// Whether it may have restored dead letters with no route, which each change of topology tries again.
    pub fn may_reroute(&self) -> bool {
        self.is_restored
            && self.items.iter().any(|item| matches!(item.state, State::Parked(_, Obstacle::NoRoute)))
    }

    pub fn stats(&self) -> QueueStats {
        let count = |is: fn(State) -> bool| self.items.iter().filter(|item| is(item.state)).count();
        let mut stats = self.books;
        stats.paused = self.paused;
        stats.ready = count(|state| state == State::Ready);
        stats.scheduled = self.load(Item::is_scheduled).0;
        stats.retrying = count(|state| matches!(state, State::Retrying(_)));
        stats.delayed = stats.scheduled + stats.retrying;
        stats.parked = count(|state| matches!(state, State::Parked(..)));
        stats.unsettled = count(|state| state == State::Lent);
        stats.weight = self.options.max_weight.map_or(0, |_| self.load(Item::is_stored).1);
        stats
    }

    fn load(&self, counts: fn(&Item) -> bool) -> (usize, usize) {
        let items = self.items.iter().filter(|item| counts(item));
        items.fold((0, 0), |(count, weight), item| (count + 1, weight + item.message.job.weight))
    }

    pub fn bears(&self, weight: usize) -> bool {
        self.options.max_weight.is_none_or(|max| weight <= max)
    }

    fn postponed(&self) -> usize {
        self.load(|item| matches!(item.state, State::Postponed(_))).0
    }

    fn excess_postponed(&self) -> usize {
        self.postponed().min(self.load(Item::is_scheduled).0.saturating_sub(self.options.max_scheduled()))
    }

    fn has_room(&self) -> bool {
        self.load(|item| item.takes_room() && !item.is_scheduled()).0 + self.excess_postponed()
            < self.options.capacity
    }

    /// Only a durable queue stays paused once it has ended.
    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused && (self.options.durable || !(self.closed || self.deleted));
    }

    pub fn end(&mut self) {
        self.set_paused(self.paused);
        self.admit_overdue();
    }

    pub fn is_duplicate(&self, message: &Seen) -> bool {
        self.options.deduplicate.and(message.id.as_ref()).is_some_and(|id| {
            self.windows.get(id).is_some_and(|until| *until > self.now)
                || self.items.iter().any(|item| item.message.id == message.id)
        })
    }

    pub fn count_duplicate(&mut self) {
        self.books.accepted += 1;
        self.books.duplicates += 1;
    }

    pub fn would_take(&self, message: &Seen) -> bool {
        let has_room = match message.delay {
            Some(1..) => self.load(Item::is_scheduled).0 < self.options.max_scheduled(),
            _ => self.has_room(),
        };
        self.options.overflow == Overflow::DropOldest
            || has_room && self.bears(self.load(Item::takes_room).1 + message.job.weight)
    }

    /// Takes the message, or drops it if there is no room.
    pub fn accept(&mut self, message: Seen) {
        self.books.accepted += 1;
        if !self.would_take(&message) {
            return self.books.dropped += 1;
        }
        self.windows.extend(message.id.clone().zip(self.options.deduplicate.map(|window| self.now + window)));
        let delay = message.delay.filter(|delay| *delay > 0);
        self.join(message, delay.map_or(State::Ready, |delay| State::Delayed(self.now + delay)));
        let is_over_bound = self.load(Item::is_scheduled).0 > self.options.max_scheduled();
        if delay.is_some() && is_over_bound && !self.closed {
            self.evict(Item::is_scheduled);
        }
        self.tidy();
    }

    fn join(&mut self, message: Seen, state: State) {
        let start = if let State::Delayed(due) = state { due } else { self.now };
        let expires = self.options.ttl.into_iter().chain(message.ttl).min().map(|ttl| start + ttl);
        self.push(Item { message, place: 0, state, expires, attempts: 0, was_dropped: false });
    }

    fn push(&mut self, item: Item) {
        self.places += 1;
        self.items.push(Item { place: self.places, ..item });
    }

    fn index(&self, place: u64) -> usize {
        self.items.iter().position(|item| item.place == place).unwrap()
    }

    fn level(&self, item: &Item) -> u8 {
        self.options.max_priority.map_or(0, |max| item.message.priority.min(max.max(1)))
    }

    fn can_lend(&self, index: usize) -> bool {
        let is_behind = self.items[..index].iter().any(|earlier| {
            earlier.message.job.group == self.items[index].message.job.group
                && matches!(
                    earlier.state,
                    State::Ready | State::Retrying(_) | State::Postponed(_) | State::Lent
                )
        });
        self.items[index].state == State::Ready && !self.paused && !(self.options.ordered && is_behind)
    }

    /// Returns the message with its place and attempt.
    pub fn lend(&mut self) -> Option<(Seen, u64, u32)> {
        let index = (0..self.items.len())
            .filter(|&index| self.can_lend(index))
            .min_by_key(|&index| u8::MAX - self.level(&self.items[index]))?;
        let item = &mut self.items[index];
        item.state = State::Lent;
        item.attempts += 1;
        Some((item.message.clone(), item.place, item.attempts))
    }

    /// Whether it has dead letters that wait for room elsewhere.
    pub fn has_stuck(&self) -> bool {
        let is_stuck = |state| {
            matches!(state, State::Parked(_, Obstacle::TargetFull) | State::Leaving { keeps_room: true })
        };
        self.items.iter().any(|item| is_stuck(item.state))
    }

    pub fn is_idle(&self) -> bool {
        self.items.iter().all(Item::is_parked) && !self.has_stuck()
    }

    /// Whether its consumers are told that it is closed: nothing can come to them in this run.
    pub fn has_ended(&self) -> bool {
        let holds_up_consumers = |(index, item): (usize, &Item)| match item.state {
            State::Lent => true,
            _ if self.options.durable => self.can_lend(index),
            _ => item.is_waiting(),
        };
        self.closed && !self.items.iter().enumerate().any(holds_up_consumers)
    }

    /// The caller tidies up once it has settled a whole batch.
    pub fn settle(&mut self, place: u64, outcome: Outcome) {
        let index = self.index(place);
        let item = &mut self.items[index];
        let term = match outcome {
            Outcome::Ack => &mut self.books.acked,
            Outcome::Discard => &mut self.books.discarded,
            _ if self.deleted => &mut self.books.purged,
            Outcome::Postpone(wait) => {
                item.attempts -= 1;
                return item.state = if wait == 0 { State::Ready } else { State::Postponed(self.now + wait) };
            }
            Outcome::Reject => return self.give_up(index, DeathReason::Rejected),
            _ if item.attempts >= self.options.max_attempts => {
                return self.give_up(index, DeathReason::MaxAttempts);
            }
            _ => {
                let wait = match outcome {
                    Outcome::Requeue => 0,
                    Outcome::Drop if !std::mem::replace(&mut item.was_dropped, true) => 0,
                    Outcome::RetryAfter(wait) => wait,
                    _ => (self.options.backoff << (item.attempts - 1)).min(Options::MAX_BACKOFF),
                };
                item.state = if wait == 0 { State::Ready } else { State::Retrying(self.now + wait) };
                return self.books.retried += 1;
            }
        };
        *term += 1;
        self.items.remove(index);
    }

    /// Which messages an eviction must choose from, if the queue holds too much.
    fn excess(&self) -> Option<fn(&Item) -> bool> {
        let is_unscheduled = |item: &Item| item.is_stored() && !item.is_scheduled();
        if self.options.overflow != Overflow::DropOldest || self.closed {
            None
        } else if self.load(Item::is_scheduled).0 - self.postponed() > self.options.max_scheduled() {
            Some(Item::is_scheduled)
        } else if self.load(is_unscheduled).0 + self.excess_postponed() > self.options.capacity {
            Some(if self.load(is_unscheduled).0 > 0 { is_unscheduled } else { Item::is_scheduled })
        } else if !self.bears(self.load(Item::is_stored).1) {
            Some(Item::is_stored)
        } else {
            None
        }
    }

    #[cfg(feature = "durable")]
    pub fn has_excess(&self) -> bool {
        self.excess().is_some()
    }

    fn evict_excess(&mut self) {
        while let Some(may_go) = self.excess() {
            self.evict(may_go);
        }
    }

    fn evict(&mut self, may_go: fn(&Item) -> bool) {
        let rank = |item: &Item| item.is_waiting().then(|| self.level(item));
        let candidates = (0..self.items.len()).filter(|&index| may_go(&self.items[index]));
        let first = candidates.min_by_key(|&index| rank(&self.items[index]));
        self.give_up(first.unwrap(), DeathReason::Evicted);
    }

    /// Evicts what is too much, then does what is due. Returns whether anything was due.
    pub fn tidy(&mut self) -> bool {
        self.evict_excess();
        let now = self.now;
        let mut was_due = false;
        while let Some(index) =
            self.items.iter().position(|item| item.is_waiting() && item.expires.is_some_and(|at| at <= now))
        {
            // Of two that are overdue, the one with the earlier deadline goes first.
            let overdue = (index..self.items.len()).filter(|&index| self.items[index].is_waiting());
            let first = overdue.min_by_key(|&index| self.items[index].expires.unwrap_or(u64::MAX));
            self.give_up(first.unwrap(), DeathReason::Expired);
            was_due = true;
        }
        let falls_due = |item: &Item| matches!(item.state, State::Delayed(due) | State::Retrying(due) | State::Postponed(due) if due == now);
        while let Some(index) = self.items.iter().position(falls_due) {
            // The messages behind its key might fill the queue, so a postponed message with a key never waits.
            let may_wait = !self.options.ordered && self.excess_postponed() == 0;
            self.items[index].state = match self.items[index].state {
                State::Delayed(_) => State::Overdue(now),
                State::Postponed(_) if may_wait => State::OverdueAgain(now),
                _ => State::Ready,
            };
            self.admit_overdue();
            was_due = true;
        }
        self.evict_excess();
        self.admit_overdue();
        was_due
    }

    /// Those that fell due first come in first, as far as there is room. A closed queue has room for all.
    pub fn admit_overdue(&mut self) {
        let due = |(index, item): (usize, &Item)| match item.state {
            State::Overdue(due) | State::OverdueAgain(due) => Some((due, index)),
            _ => None,
        };
        while let Some((_, index)) = self.items.iter().enumerate().filter_map(due).min()
            && !self.is_redriving
            && (self.closed || self.has_room())
        {
            if matches!(std::mem::replace(&mut self.items[index].state, State::Ready), State::Overdue(_)) {
                let item = self.items.remove(index);
                self.push(item);
            }
        }
    }

    fn give_up(&mut self, index: usize, reason: DeathReason) {
        if self.options.dead_letter.is_some() {
            self.post(index, reason, false);
        } else if reason == DeathReason::Expired {
            self.books.expired += 1;
            self.items.remove(index);
        } else {
            self.keep_or_lose(index, reason, Obstacle::NoDeadLetterExchange);
        }
    }

    fn post(&mut self, index: usize, reason: DeathReason, keeps_room: bool) {
        let item = &mut self.items[index];
        item.state = State::Leaving { keeps_room };
        self.letters.push(Letter { place: item.place, message: item.message.clone(), reason });
    }

    fn keep_or_lose(&mut self, index: usize, reason: DeathReason, obstacle: Obstacle) {
        match reason {
            DeathReason::Evicted => self.books.dropped += 1,
            _ if self.options.temporary => self.books.discarded += 1,
            _ => return self.items[index].state = State::Parked(reason, obstacle),
        }
        self.items.remove(index);
    }

    pub fn conclude(&mut self, letter: &Letter, outcome: Result<(), Obstacle>) {
        let index = self.index(letter.place);
        match outcome {
            Ok(()) => {
                self.books.dead_lettered += 1;
                self.items.remove(index);
            }
            Err(obstacle) => self.keep_or_lose(index, letter.reason, obstacle),
        }
        self.tidy();
    }

    pub fn retry_parked(&mut self) {
        for index in 0..self.items.len() {
            if let State::Parked(reason, Obstacle::TargetFull) = self.items[index].state {
                self.post(index, reason, true);
            }
        }
    }

    fn extract(&mut self, chosen: impl Fn(&Item) -> bool) -> Vec<Seen> {
        let with_parking = |Item { message, state, attempts, .. }| match state {
            State::Parked(reason, obstacle) => {
                Seen { parking: Some((reason, obstacle, attempts)), ..message }
            }
            _ => message,
        };
        self.items.extract_if(.., |item| chosen(item)).map(with_parking).collect()
    }

    pub fn purge(&mut self) -> usize {
        let purged = self.extract(Item::is_stored);
        self.books.purged += purged.len() as u64;
        self.forget_ids(&purged);
        purged.len()
    }

    pub fn cancel(&mut self, id: &str) -> Vec<Seen> {
        let cancelled = self.extract(|item| item.is_stored() && item.message.id.as_deref() == Some(id));
        self.books.cancelled += cancelled.len() as u64;
        self.forget_ids(&cancelled);
        self.admit_overdue();
        cancelled
    }

    fn forget_ids(&mut self, removed: &[Seen]) {
        removed.iter().flat_map(|message| &message.id).for_each(|id| _ = self.windows.remove(id));
    }

    /// Whether it has this job, waiting or lent.
    pub fn has(&self, job: usize) -> bool {
        self.items.iter().any(|item| item.message.job.id == job)
    }

    /// Removes a request that waits.
    pub fn withdraw(&mut self, job: usize) {
        self.books.withdrawn +=
            self.extract(|item| item.is_waiting() && item.message.job.id == job).len() as u64;
        self.admit_overdue();
    }

    /// Sets the ready messages that are `chosen` on their way, and returns each with its place.
    pub fn start_redrive(&mut self, chosen: impl Fn(&Seen) -> bool) -> Vec<(u64, Seen)> {
        let ready = self.items.iter_mut().filter(|item| item.state == State::Ready && chosen(&item.message));
        let leave = |item: &mut Item| {
            item.state = State::Leaving { keeps_room: false };
            (item.place, item.message.clone())
        };
        self.is_redriving = true;
        ready.map(leave).collect()
    }

    pub fn finish_redrive(&mut self) {
        self.is_redriving = false;
        self.admit_overdue();
    }

    pub fn end_redrive(&mut self, place: u64, has_gone: bool) {
        let index = self.index(place);
        if has_gone {
            self.books.redriven += 1;
            self.items.remove(index);
        } else {
            self.items[index].state = State::Ready;
        }
        self.tidy();
    }

    /// Takes the parked messages, and the rest too if `all`.
    pub fn take(&mut self, all: bool) -> Vec<Seen> {
        let mut taken = self.extract(Item::is_parked);
        if all {
            taken.extend(self.extract(Item::is_waiting));
        }
        self.books.taken += taken.len() as u64;
        self.admit_overdue();
        taken
    }

    pub fn replay_parked(&mut self) -> usize {
        let parked = self.extract(Item::is_parked);
        let count = parked.len();
        parked.into_iter().for_each(|message| self.join(Seen { parking: None, ..message }, State::Ready));
        self.tidy();
        count
    }
}
