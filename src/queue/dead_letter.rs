//! What becomes of a message that its queue gives up on: it is dead-lettered, parked or dropped.

use std::mem::{self, needs_drop};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::schedule::{Schedule, Slot, Status};
use super::{Change, Entry, Need, Phase, Queue, QueueGuard, Removed, SLICE};
use crate::events::Event;
use crate::message::{CopyFailure, DeathReason, Message, Obstacle, Parking};
use crate::sync::{Deferred, yield_now};
use crate::timer::Time;

/// How many of the letters that wait for one full queue are tried in each round.
const ROUND: usize = 128;

/// How long a sweep waits for a round to end. The sweep's caller may be user code that the round runs.
const ROUND_PATIENCE: Duration = Duration::from_millis(250);

/// Moves a dead letter, and then calls [`DeadLetter::moved`] or [`DeadLetter::stays`].
pub(crate) type DeadLetterSink<T> = Box<dyn Fn(DeadLetter<T>, Message<T>, &mut Deferred) + Send + Sync>;

/// A message on its way out of a queue. The queue answers for it until told how the move went.
pub(crate) struct DeadLetter<T> {
    pub source: Arc<Queue<T>>,
    pub entry: Entry,
    pub reason: DeathReason,
    /// What the letter was parked behind, if this is another try. Such a letter keeps its room.
    parked_behind: Option<Obstacle>,
    /// The store's thread moves the letter, since the letter or one before it must be read from the disk.
    is_in_background: bool,
}

/// Why a dead letter could not move.
pub(crate) struct Undelivered {
    pub obstacle: Obstacle,
    /// Says more exactly what `obstacle` says.
    pub detail: Option<String>,
    /// Letters that wait for room with the same number are tried again in order, a round at a time.
    pub target: u64,
}

impl From<Obstacle> for Undelivered {
    fn from(obstacle: Obstacle) -> Self {
        Self { obstacle, detail: None, target: 0 }
    }
}

/// One queue's dead letters on their way.
pub(super) struct Moves {
    /// Letters on their first try.
    pub fresh: usize,
    pub parked: usize,
    pub parked_weight: u128,
    in_background: usize,
    /// When the letters that wait for room are next tried.
    pub retry_at: Time,
    /// How many sweeps look at those letters. No round starts meanwhile, since a sweep would miss its letters.
    pub sweeps: u32,
    /// Whether, in the latest round, any letter moved and any letter stayed.
    any_moved: bool,
    any_stayed: bool,
}

impl Default for Moves {
    fn default() -> Self {
        Self {
            fresh: 0,
            parked: 0,
            parked_weight: 0,
            in_background: 0,
            retry_at: Time::NEVER,
            sweeps: 0,
            any_moved: false,
            any_stayed: false,
        }
    }
}

impl Moves {
    /// When the next round may start.
    #[inline]
    pub fn next_round(&self) -> Time {
        if self.sweeps == 0 { self.retry_at } else { Time::NEVER }
    }
}

impl<T: Send + 'static> Queue<T> {
    /// Runs `sweep` while the letters that wait for room stay in the schedule.
    pub(super) fn without_retries(&self, sweep: impl FnOnce()) {
        self.update(|guard| guard.state.moves.sweeps += 1);
        let (is_trying, start) = (
            |guard: &mut QueueGuard<'_, T>| guard.state.moves.parked > 0 && guard.phase() != Phase::Deleted,
            Instant::now(),
        );
        while self.update_slice(is_trying) && start.elapsed() < ROUND_PATIENCE {
            yield_now();
        }
        sweep();
        self.update(|guard| guard.state.moves.sweeps -= 1);
    }
}

impl<T: Send + 'static> DeadLetter<T> {
    /// Reads the message if it is on disk, and hands it to the queue's sink.
    fn send(self, removed: Removed<T>, deferred: &mut Deferred) {
        let queue = Arc::clone(&self.source);
        match queue.load(removed) {
            Some(message) if queue.spec.options.dead_letter.is_none() => {
                self.stays(message, Obstacle::NoDeadLetterExchange.into(), deferred);
            }
            Some(message) => (queue.dead_letters)(self, message, deferred),
            None => queue.update_deferring(deferred, |guard| {
                guard.end_move(&self);
                guard.release_identity(&self.entry, true);
                guard.forget_unreadable();
            }),
        }
    }

    pub fn moved(self, deferred: &mut Deferred) {
        self.source.update_after_move(deferred, |guard| {
            guard.end_move(&self);
            guard.state.moves.any_moved |= self.parked_behind.is_some();
            guard.state.books.dead_lettered += 1;
            guard.release_identity(&self.entry, true);
        });
        let Queue { services, spec, .. } = &*self.source;
        services.feeds.emit(|| Event::DeadLettered { queue: spec.name.to_string(), reason: self.reason });
    }

    pub fn stays(self, message: Message<T>, why: Undelivered, deferred: &mut Deferred) {
        self.source.update_after_move(deferred, |guard| {
            guard.end_move(&self);
            guard.state.moves.any_stayed = true;
            let is_news = self.parked_behind != Some(why.obstacle);
            guard.park_or_drop(self.entry, message, self.reason, why, is_news);
        });
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// For a message that has left its place and released its key.
    pub(super) fn give_up(&mut self, mut removed: Removed<T>, reason: DeathReason) {
        if removed.message.as_ref().is_some_and(|message| message.envelope.request::<T>().is_some()) {
            return self.drop_request(removed, reason);
        }
        let spec = &self.queue.spec;
        let is_dropped = spec.options.dead_letter.is_none()
            && matches!(reason, DeathReason::Expired | DeathReason::Evicted);
        if is_dropped {
            if reason == DeathReason::Expired {
                self.state.books.expired += 1
            } else {
                self.count_dropped()
            }
            return self.dispose(removed);
        }
        // The message may now lie in memory for ever, which is neither safe nor worth waiting for.
        if let Some(message) = &mut removed.message {
            message.tell_upstream(|message| CopyFailure::given_up(&spec.name, reason, message.last_error()));
        }
        match removed {
            Removed { entry, message: Some(message) } if spec.options.dead_letter.is_none() => {
                self.park_or_drop(entry, message, reason, Obstacle::NoDeadLetterExchange.into(), true);
            }
            removed => self.start_move(removed, reason, None),
        }
    }

    /// For a message that is counted and gone.
    pub(super) fn dispose(&mut self, Removed { entry, message }: Removed<T>) {
        self.release_identity(&entry, true);
        self.queue.record(&entry, || Change::Removed);
        if let Some(message) = message.filter(|message| needs_drop::<T>() || !message.envelope.is_bare()) {
            self.deferred.drop_later(message);
        }
    }

    /// Counts a message that is lost to the overflow policy.
    pub(super) fn count_dropped(&mut self) {
        self.state.books.dropped += 1;
        self.dropped += 1;
    }

    #[cold]
    pub(super) fn report_drops(&mut self) {
        let (Queue { services, spec, .. }, count) = (self.queue, mem::take(&mut self.dropped));
        services.feeds.emit(|| Event::Dropped { queue: spec.name.to_string(), count: count as _ });
    }

    fn start_move(&mut self, removed: Removed<T>, reason: DeathReason, parked_behind: Option<Obstacle>) {
        let (state, entry) = (&mut *self.state, removed.entry);
        if parked_behind.is_some() {
            state.moves.parked += 1;
            state.moves.parked_weight += entry.weight as u128;
            state.reserved.add(Need { weight: entry.weight, ..Need::default() });
        } else {
            state.moves.fresh += 1;
        }
        // Any call may set off these moves, an async call too. A manual clock's must be done on return.
        let is_automatic = parked_behind
            .map_or(matches!(reason, DeathReason::Expired | DeathReason::Evicted), |obstacle| {
                obstacle == Obstacle::TargetFull
            });
        let is_in_background = is_automatic
            && (removed.message.is_none() || state.moves.in_background > 0)
            && !self.queue.services.clocks.is_manual();
        state.moves.in_background += usize::from(is_in_background);
        self.defer(move |queue, deferred| {
            let letter =
                DeadLetter { source: Arc::clone(queue), entry, reason, parked_behind, is_in_background };
            match queue.services.storage.as_ref().filter(|_| is_in_background) {
                None => letter.send(removed, deferred),
                Some(storage) => storage.run_in_background(Box::new(|| {
                    let mut deferred = Deferred::default();
                    letter.send(removed, &mut deferred);
                    deferred.run();
                })),
            }
        });
    }

    /// Whether expiry and eviction must wait until the store's thread has moved some dead letters.
    #[inline]
    pub(super) fn awaits_moves(&self) -> bool {
        self.state.moves.in_background >= SLICE
    }

    fn end_move(&mut self, letter: &DeadLetter<T>) {
        let state = &mut *self.state;
        state.moves.in_background -= usize::from(letter.is_in_background);
        if letter.parked_behind.is_some() {
            state.moves.parked -= 1;
            state.moves.parked_weight -= letter.entry.weight as u128;
            state.reserved.remove(Need { weight: letter.entry.weight, ..Need::default() });
        } else {
            state.moves.fresh -= 1;
        }
    }

    /// Parks a message that has nowhere to go, unless the queue may lose that message.
    fn park_or_drop(
        &mut self,
        entry: Entry,
        mut message: Message<T>,
        reason: DeathReason,
        why: Undelivered,
        is_news: bool,
    ) {
        if reason == DeathReason::Evicted {
            self.count_dropped();
        } else if self.state.phase == Phase::Deleted {
            self.state.books.purged += 1;
        } else if self.options().has_no_parking() {
            self.state.books.discarded += 1;
        } else {
            let Undelivered { obstacle, detail, target } = why;
            if is_news {
                let (now, history) = (self.now(), message.envelope.history_mut());
                history.parked_at.get_or_insert(now);
                self.queue.record(&entry, || Change::Parked { history, reason, obstacle });
                let (parking, error) =
                    (Parking { reason, obstacle, attempts: history.failures }, history.last_error.clone());
                self.defer(move |queue, _| queue.report_parked(parking, detail, error));
            }
            let entry = Entry { expires: Time(0).after(message.envelope.timing().0), ..entry };
            return self.insert(&entry, message, Status::Parked(reason, obstacle), Time(target));
        }
        self.dispose(Removed { entry, message: Some(message) });
    }

    /// Whether the queue has dead letters that wait for room elsewhere.
    pub(super) fn has_blocked_dead_letters(&self) -> bool {
        self.state.moves.parked > 0 || self.state.scheduled(Schedule::has_blocked)
    }

    /// The next round comes at once if every letter of the last round moved, and soon if any did.
    #[inline]
    pub(super) fn plan_retry_of_blocked(&mut self) {
        if self.state.scheduled(Schedule::has_blocked)
            && self.state.moves.retry_at == Time::NEVER
            && self.state.moves.parked == 0
        {
            let (now, horizon) = (self.now(), self.queue.services.clocks.timer().horizon());
            let moves = &mut self.state.moves;
            moves.retry_at = match (mem::take(&mut moves.any_moved), mem::take(&mut moves.any_stayed)) {
                (true, false) => now,
                (true, true) => now.after(Duration::from_millis(1)).max(horizon),
                (false, _) => now.after(Duration::from_millis(100)).max(horizon),
            };
        }
    }

    pub(super) fn retry_blocked(&mut self) {
        self.state.moves.retry_at = Time::NEVER;
        self.schedule().oldest_blocked(ROUND).into_iter().for_each(|slot| self.retry_parked(slot));
    }

    pub(super) fn retry_parked(&mut self, slot: Slot) {
        if let Status::Parked(reason, obstacle) = self.schedule().status(slot) {
            let removed = self.schedule().remove(slot);
            self.start_move(removed, reason, Some(obstacle));
        }
    }
}
