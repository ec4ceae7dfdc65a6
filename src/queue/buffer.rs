//! Plain messages in order, stored compactly: bare bodies, and one envelope for each run of like messages.

use std::collections::VecDeque;
use std::{iter, mem};

use super::{Entry, Unacked};
use crate::message::{Envelope, Message};
use crate::sync::{catch_panic, drop_each};

/// Neighbouring messages that share an envelope and have the sequence numbers `next..end`.
struct Run {
    envelope: Envelope,
    next: u64,
    end: u64,
}

impl Run {
    fn len(&self) -> usize {
        (self.end - self.next) as usize
    }
}

/// No run is empty, and the lengths of the runs add up to the number of bodies.
pub(crate) struct MessageBuffer<T> {
    pub(super) bodies: VecDeque<T>,
    runs: VecDeque<Run>,
}

impl<T> Default for MessageBuffer<T> {
    fn default() -> Self {
        Self { bodies: VecDeque::new(), runs: VecDeque::new() }
    }
}

/// One panic in a body's `Drop` would stop the broker's work in hand, and a second would abort the process.
impl<T> Drop for MessageBuffer<T> {
    #[inline]
    fn drop(&mut self) {
        if mem::needs_drop::<T>() && !self.bodies.is_empty() {
            drop_each(self.bodies.drain(..));
        }
    }
}

impl<T> MessageBuffer<T> {
    /// A queue starts another buffer after this many messages, so that growing a buffer is always quick.
    pub const MAX_LEN: usize = 2 * Self::KEPT;

    /// An empty buffer keeps memory for up to this many messages.
    const KEPT: usize = match 256 * 1024 / size_of::<(T, u8)>() {
        ..4 => 4,
        2048.. => 2048,
        slots => slots,
    };

    /// An empty buffer with memory for as much as this buffer has now.
    pub fn with_same_room(&self) -> Self {
        Self { bodies: VecDeque::with_capacity(self.len()), runs: VecDeque::with_capacity(self.runs.len()) }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bodies.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bodies.is_empty()
    }

    #[inline]
    pub fn first_seq(&self) -> Option<u64> {
        self.runs.front().map(|run| run.next)
    }

    pub fn bodies(&self) -> impl Iterator<Item = &T> {
        self.bodies.iter()
    }

    /// Each run's envelope and length.
    pub fn runs(&self) -> impl Iterator<Item = (&Envelope, usize)> {
        self.runs.iter().map(|run| (&run.envelope, run.len()))
    }

    /// Takes the body only when its place is ready, so that a large body is not copied on the way here.
    #[inline(always)]
    pub fn push(&mut self, take_body: impl FnOnce() -> Option<T>, envelope: &Envelope, seq: u64) {
        self.add_run(envelope, seq, 1);
        push_body(&mut self.bodies, take_body);
    }

    /// `bodies` must not be empty.
    #[inline]
    pub fn extend(&mut self, bodies: impl ExactSizeIterator<Item = T>, envelope: &Envelope, first_seq: u64) {
        self.add_run(envelope, first_seq, bodies.len());
        reserve(&mut self.bodies, bodies.len());
        self.bodies.extend(bodies);
    }

    /// The caller adds `len` bodies.
    #[inline(always)]
    pub(super) fn add_run(&mut self, envelope: &Envelope, first_seq: u64, len: usize) {
        match self.runs.back_mut() {
            Some(run) if run.end == first_seq && run.envelope.is_same(envelope) => run.end += len as u64,
            _ => self.start_run(envelope, first_seq, len),
        }
    }

    fn start_run(&mut self, envelope: &Envelope, first_seq: u64, len: usize) {
        reserve(&mut self.runs, 1);
        write_ahead(&mut self.runs);
        // Filled in place, since a run that is built first and then moved stalls in the copy.
        let run = self.runs.push_back_mut(const { Run { envelope: Envelope::BLANK, next: 0, end: 0 } });
        run.envelope.clone_from(envelope);
        (run.next, run.end) = (first_seq, first_seq + len as u64);
    }

    /// Once it has begun on the message, this calls nothing that could unwind. Otherwise the message
    /// would be built on the stack in pieces and then copied whole, which stalls the processor.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Unacked<T>> {
        if self.bodies.len() == 1 && self.is_oversized() {
            self.shrink();
        }
        let run = self.runs.front_mut()?;
        let entry = Entry::plain(run.next);
        let body = self.bodies.pop_front()?;
        run.next += 1;
        let envelope = run.envelope.share(run.next == run.end);
        if run.next == run.end {
            // The run owns nothing now, and dropping it would be a call that could unwind.
            mem::forget(self.runs.pop_front());
        }
        Some(Unacked { message: Message { body, envelope }, entry })
    }

    /// Moves up to `max` messages from the front of this buffer to the back of `other`.
    pub fn move_to(&mut self, other: &mut Self, max: usize) {
        if max >= self.len() {
            other.bodies.append(&mut self.bodies);
            other.runs.append(&mut self.runs);
            return if self.is_oversized() {
                self.shrink()
            };
        }
        other.bodies.extend(self.bodies.drain(..max));
        let mut left = max;
        while let Some(run) = self.runs.pop_front_if(|run| run.len() <= left) {
            left -= run.len();
            other.runs.push_back(run);
        }
        if let Some(run) = self.runs.front_mut().filter(|_| left > 0) {
            other.runs.push_back(Run {
                envelope: run.envelope.clone(),
                next: run.next,
                end: run.next + left as u64,
            });
            run.next += left as u64;
        }
    }

    /// Moves the messages whose envelope is `chosen` to the back of `other`.
    pub fn extract_to(&mut self, other: &mut Self, chosen: impl Fn(&Envelope) -> bool) {
        if self.runs.iter().any(|run| chosen(&run.envelope)) {
            let mut all = mem::take(self);
            while let Some(run) = all.runs.front() {
                all.move_to(if chosen(&run.envelope) { other } else { self }, run.len());
            }
        }
    }

    /// Takes out the messages whose sequence numbers are below `seq`.
    #[inline]
    pub fn split_before(&mut self, seq: u64) -> Self {
        let earlier = self.runs.iter().take_while(|run| run.next < seq);
        let (count, mut before) =
            (earlier.map(|run| (run.end.min(seq) - run.next) as usize).sum(), Self::default());
        if count > 0 {
            self.move_to(&mut before, count);
        }
        before
    }

    /// Whether dropping the messages runs no user code.
    pub fn is_plain_data(&self) -> bool {
        self.is_empty() || !mem::needs_drop::<T>() && self.runs.iter().all(|run| run.envelope.is_bare())
    }

    /// Also rewinds the buffer to the start of its memory.
    pub fn clear(&mut self) {
        self.bodies.clear();
        self.runs.clear();
    }

    #[inline]
    fn is_oversized(&self) -> bool {
        size_of::<T>() > 0 && self.bodies.capacity() > Self::KEPT || self.runs.capacity() > Self::KEPT
    }

    #[cold]
    fn shrink(&mut self) {
        self.bodies.shrink_to_fit();
        self.runs.shrink_to_fit();
    }
}

impl<T: Clone> MessageBuffer<T> {
    /// Adds clones of the messages of `source` from the sequence number `from`. Returns how many are left
    /// out because their `Clone` panicked. `source` has consecutive sequence numbers.
    pub fn extend_with_clones(&mut self, source: &Self, mut from: u64) -> u64 {
        let (Some(first), mut failures) = (source.first_seq(), 0) else { return 0 };
        while from < first + source.len() as u64 {
            let (before, bodies) = (self.len(), source.bodies.range((from - first) as usize..));
            reserve(&mut self.bodies, bodies.len());
            let outcome = catch_panic(|| self.bodies.extend(bodies.cloned()));
            let end = from + (self.len() - before) as u64;
            for run in source.runs.iter().filter(|run| run.next.max(from) < run.end.min(end)) {
                let start = run.next.max(from);
                self.add_run(&run.envelope, start, (run.end.min(end) - start) as usize);
            }
            (from, failures) = (end + 1, failures + u64::from(outcome.is_err()));
        }
        failures
    }
}

#[inline]
pub(super) fn push_body<T>(bodies: &mut VecDeque<T>, take_body: impl FnOnce() -> Option<T>) {
    reserve(bodies, 1);
    write_ahead(bodies);
    if let Some(body) = take_body() {
        bodies.push_back(body);
    }
}

/// Now and then, writes over the next few kilobytes of unused slots.
///
/// A consumer's core last read that memory, and a publisher's next lock waits for each cache line that
/// the publisher has written. Fetched together, many lines take little longer than one.
#[inline]
fn write_ahead<V>(list: &mut VecDeque<V>) {
    #[cold]
    fn write<V>(list: &mut VecDeque<V>, slots: usize) {
        // Both conversions are free for a list that has only been pushed to since it was cleared.
        let mut vec = Vec::from(mem::take(list));
        vec.spare_capacity_mut().iter_mut().take(slots).for_each(|slot| *slot = mem::MaybeUninit::zeroed());
        *list = vec.into();
    }
    let slots = const { (4096 / size_of::<V>().next_power_of_two()).next_power_of_two() };
    if size_of::<V>() > 0 && slots > 4 && list.len() % slots == 4 {
        write(list, slots);
    }
}

/// Grows by half where `VecDeque` would double, which bounds the waste at a third.
#[inline]
fn reserve<V>(list: &mut VecDeque<V>, more: usize) {
    #[cold]
    fn grow<V>(list: &mut VecDeque<V>, more: usize) {
        list.reserve_exact(more.max(list.len() / 2).max(4));
    }
    if list.capacity() - list.len() < more {
        grow(list, more);
    }
}

/// A queue's plain messages, oldest first: `front`, then each of `middle`, then `back`.
#[repr(C)]
pub(super) struct Buffers<T> {
    /// Where publishers push. It comes first, to be beside the other fields that they write.
    pub back: MessageBuffer<T>,
    /// What came back from the outbox.
    pub front: MessageBuffer<T>,
    /// Buffers that reached their greatest length. None of them is empty.
    middle: VecDeque<MessageBuffer<T>>,
    middle_len: usize,
}

impl<T> Default for Buffers<T> {
    fn default() -> Self {
        let (front, middle, back) = Default::default();
        Self { front, middle, middle_len: 0, back }
    }
}

impl<T> Buffers<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.front.len() + self.middle_len + self.back.len()
    }

    /// How many more messages `back` takes, which is at least one.
    #[inline]
    pub fn make_back_room(&mut self) -> usize {
        if self.back.len() >= MessageBuffer::<T>::MAX_LEN {
            self.middle_len += self.back.len();
            let next = self.back.with_same_room();
            self.middle.push_back(mem::replace(&mut self.back, next));
        }
        MessageBuffer::<T>::MAX_LEN - self.back.len()
    }

    /// The buffer that has the oldest message. It is empty only if all are.
    #[inline]
    pub fn oldest(&mut self) -> &mut MessageBuffer<T> {
        if self.front.is_empty() && self.middle_len > 0 {
            self.advance();
        }
        if self.front.is_empty() { &mut self.back } else { &mut self.front }
    }

    #[cold]
    fn advance(&mut self) {
        self.front = self.middle.pop_front().unwrap_or_default();
        self.middle_len -= self.front.len();
        if self.middle.is_empty() {
            self.middle = VecDeque::new();
        }
    }

    /// Searches the first buffer that has a message numbered `from` or higher, and moves its `chosen` messages to
    /// `found`. Returns where to search next.
    pub fn extract_to(
        &mut self,
        from: u64,
        found: &mut MessageBuffer<T>,
        chosen: impl Fn(&Envelope) -> bool,
    ) -> Option<u64> {
        let end_of = |buffer: &MessageBuffer<T>| buffer.runs.back().map_or(0, |run| run.end);
        let buffer = iter::once(&mut self.front)
            .chain(&mut self.middle)
            .chain([&mut self.back])
            .find(|buffer| end_of(buffer) > from)?;
        let end = end_of(buffer);
        buffer.extract_to(found, chosen);
        self.middle.retain(|buffer| !buffer.is_empty());
        self.middle_len = self.middle.iter().map(MessageBuffer::len).sum();
        Some(end)
    }

    pub fn into_unacked(self) -> impl Iterator<Item = Unacked<T>> {
        let all = iter::once(self.front).chain(self.middle).chain([self.back]);
        all.flat_map(|mut buffer| iter::from_fn(move || buffer.pop()))
    }
}
