//! The one way out of a queue: take the next messages or, if there is none, go to sleep.

use std::task::Waker;

use smallvec::SmallVec;

use super::schedule::{Slot, Unfinished};
use super::state::State;
use super::{
    Change, Entry, Interest, MessageBuffer, Place, Queue, QueueGuard, SLICE, Unacked, UnackedBatch, Window,
};
use crate::error::RecvError;
use crate::sync::{Guard, pause, yield_now};

/// Who takes messages.
#[derive(Default)]
pub(crate) struct Taker {
    /// The prefetch limit.
    pub window: Option<Window>,
    /// Whether a message counts as done once it is taken, as for a listener.
    pub acks_at_once: bool,
    /// Whether, after a close, the taker waits for unsettled deliveries however long they take.
    pub is_patient: bool,
}

/// Why a take gave nothing.
pub(crate) enum Miss {
    /// Nothing is ready, or the prefetch window is full. A taker that gave a waker is now asleep.
    Empty,
    /// The queue has used up one slice of work in looking, or is still filling. The taker should try again.
    Unfinished,
    /// The next message needs the disk first. See [`QueueStore::prepare`](super::QueueStore::prepare).
    Unprepared,
    Ended(RecvError),
}

/// Where taken messages go. Returning them would copy each of them twice more.
pub(crate) trait Sink<T> {
    fn add(&mut self, unacked: Unacked<T>);

    /// Moves up to `max` messages from the front of `buffer`.
    fn add_from(&mut self, buffer: &mut MessageBuffer<T>, max: usize);
}

impl<T> Sink<T> for Option<Unacked<T>> {
    #[inline]
    fn add(&mut self, unacked: Unacked<T>) {
        *self = Some(unacked);
    }

    #[inline]
    fn add_from(&mut self, buffer: &mut MessageBuffer<T>, _: usize) {
        *self = buffer.pop();
    }
}

impl<T> Sink<T> for UnackedBatch<T> {
    fn add(&mut self, unacked: Unacked<T>) {
        // One batch may find a scheduled message after a stretch of a buffer.
        self.singles.extend(std::iter::from_fn(|| self.buffer.pop()));
        self.singles.push_back(unacked);
    }

    fn add_from(&mut self, buffer: &mut MessageBuffer<T>, max: usize) {
        buffer.move_to(&mut self.buffer, max);
    }
}

/// The entries of messages that count as acknowledged.
type Done = SmallVec<[Entry; 1]>;

/// Where the next message is.
enum Next {
    Schedule(Slot),
    /// In the buffers, with messages in the schedule that are ready too.
    Buffer,
    /// In the buffers, as are all the other ready messages.
    OnlyBuffer,
}

impl<T: Send + 'static> Queue<T> {
    /// A take of this many messages may have stopped only because its slice of work was over.
    pub const FULL_SLICE: usize = SLICE;

    /// Takes up to `max` messages, and returns how many. A `max` of 0 only looks whether there is any.
    ///
    /// If there is none and `sleeper` is given, the taker goes to sleep at `place`. Otherwise the taker
    /// gives up `place`.
    #[inline]
    pub fn take(
        &self,
        taker: &Taker,
        sink: &mut impl Sink<T>,
        max: usize,
        place: &mut Place,
        sleeper: Option<(&Waker, Interest)>,
    ) -> Result<usize, Miss> {
        self.take_with(taker, place, sleeper, self.is_plain, |guard| match &taker.window {
            Some(window) if window.is_full() => Err(Miss::Empty),
            Some(window) => {
                guard.take(taker, sink, max.min(window.free())).inspect(|count| window.occupy(*count))
            }
            None => {
                guard.fills_outbox = max == 1;
                guard.take(taker, sink, max)
            }
        })
    }

    /// All that surrounds a `take` from the locked queue: ending, going to sleep, and waking others.
    #[inline]
    pub(super) fn take_with(
        &self,
        taker: &Taker,
        place: &mut Place,
        sleeper: Option<(&Waker, Interest)>,
        may_gather: bool,
        take: impl FnOnce(&mut QueueGuard<'_, T>) -> Result<usize, Miss>,
    ) -> Result<usize, Miss> {
        let sleeper = sleeper.map(|(waker, interest)| (waker.clone(), interest));
        let mut state = self.state.lock();
        if may_gather && !cfg!(leveret_loom) {
            state = self.let_buffer_fill(state);
        }
        let mut guard = QueueGuard::of(self, state, None);
        guard.run_due();
        let mut outcome = take(&mut guard);
        if matches!(outcome, Err(Miss::Empty)) {
            outcome = Err(guard.ending_for(taker).map_or(Miss::Empty, Miss::Ended));
        }
        match (sleeper, &outcome) {
            (Some((waker, interest)), Err(Miss::Empty)) => {
                outcome = Err(guard.sleep(place, taker.window.as_ref(), waker, interest));
            }
            (None, Err(Miss::Empty)) => {}
            (sleeper, _) => {
                guard.deferred.discard(sleeper.map(|(waker, _)| waker));
                guard.leave(place);
            }
        }
        guard.maintain();
        if guard.fills_outbox && self.is_plain {
            guard.fill_outbox();
        }
        let is_filling = guard.state.is_filling;
        drop(guard.state);
        guard.deferred.run();
        if matches!(outcome, Err(Miss::Unfinished)) {
            // Another thread fills the queue. All the listeners of its log wait too, and would starve that thread.
            if is_filling { yield_now() } else { self.state.give_way() }
        }
        outcome
    }

    /// A consumer that keeps up with a busy publisher would take a few messages at a time, and each
    /// visit costs both of them several cache misses. So a short buffer gets about two microseconds to
    /// fill, for as long as that gathers more. A queue with little room gets less, or its publisher
    /// would stall.
    #[inline]
    fn let_buffer_fill<'a>(&'a self, mut state: Guard<'a, State<T>>) -> Guard<'a, State<T>> {
        let (waiting, capacity) = (state.back_len(), self.spec.options.capacity);
        let is_short = (1..(capacity / 2).min(512)).contains(&waiting);
        if is_short
            && state.publishers[0].sleeping() == 0
            && state.buffers.front.is_empty()
            && state.gathering.is_on()
        {
            drop(state);
            pause((capacity / 4).min(96) as u32);
            state = self.state.lock();
            let has_paid = state.back_len() >= waiting + 4;
            state.gathering.record(has_paid);
        }
        state
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// Takes one slice at most.
    #[inline(always)]
    fn take(&mut self, taker: &Taker, sink: &mut impl Sink<T>, max: usize) -> Result<usize, Miss> {
        let (mut next, mut count, mut done) = (self.find_next()?, 0, Done::new());
        while count < max {
            count += self.hand_out(next, taker.acks_at_once.then_some(&mut done), sink, max - count);
            match (count < max.min(SLICE)).then(|| self.find_next()) {
                Some(Ok(another)) => next = another,
                _ => break,
            }
        }
        // Only now, so that a batch has one message for each ordering key, whoever takes the batch.
        done.iter().for_each(|entry| self.finish(entry));
        let total = if taker.acks_at_once { &mut self.state.books.acked } else { &mut self.state.handed_out };
        *total += count as u64;
        Ok(count)
    }

    #[inline(always)]
    fn find_next(&mut self) -> Result<Next, Miss> {
        if self.hands_out_nothing() {
            return Err(Miss::Empty);
        } else if self.state.is_filling {
            return Err(Miss::Unfinished);
        }
        let state = &mut *self.state;
        let scheduled = match &mut state.schedule {
            Some(schedule) => {
                schedule.next(SLICE).map_err(|Unfinished| Miss::Unfinished)?.map(|slot| (slot, &**schedule))
            }
            None => None,
        };
        match (scheduled, state.buffers.oldest().first_seq()) {
            (None, None) => Err(Miss::Empty),
            (None, Some(_)) => Ok(Next::OnlyBuffer),
            (Some((slot, schedule)), Some(seq)) if seq < schedule.seq(slot) => Ok(Next::Buffer),
            (Some((slot, _)), _) if self.is_behind || self.queue.parts.store.is_some() => self.vet(slot),
            (Some((slot, _)), _) => Ok(Next::Schedule(slot)),
        }
    }

    /// A message may have expired while its queue is behind with what is due, or may need the disk.
    fn vet(&mut self, slot: Slot) -> Result<Next, Miss> {
        let (entry, is_loaded) = (self.schedule().entry(slot), self.schedule().message(slot).is_some());
        if self.is_behind && entry.expires <= self.now() {
            return Err(Miss::Unfinished);
        }
        let store = self.queue.parts.store.as_ref().zip(entry.record);
        let is_prepared = is_loaded && store.is_none_or(|(store, record)| store.may_deliver(record));
        if is_prepared { Ok(Next::Schedule(slot)) } else { Err(Miss::Unprepared) }
    }

    /// Returns how many messages went to `sink`. A taker that acknowledges at once gives `done`.
    #[inline(always)]
    fn hand_out(
        &mut self,
        next: Next,
        done: Option<&mut Done>,
        sink: &mut impl Sink<T>,
        max: usize,
    ) -> usize {
        let buffer = self.state.buffers.oldest();
        match next {
            Next::OnlyBuffer => {
                let count = buffer.len().min(max);
                sink.add_from(buffer, count);
                return count;
            }
            Next::Buffer => sink.add_from(buffer, 1),
            Next::Schedule(slot) => {
                let schedule = self.state.schedule.as_mut().expect("`find_next` has seen the schedule");
                let entry = schedule.entry(slot);
                match done {
                    Some(done) => done.extend(self.queue.tracks_acks().then_some(entry)),
                    None => self.queue.record(&entry, || {
                        Change::Delivered(schedule.message(slot).expect("it is in memory").envelope.history())
                    }),
                }
                schedule.hand_out(slot, |entry, message| sink.add(Unacked { message, entry }));
            }
        }
        1
    }
}
