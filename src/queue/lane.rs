//! Messages in order, stored compactly: bare bodies, and one envelope per run of like messages.

use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};

use crate::message::{Envelope, Message};

struct Run {
    envelope: Envelope,
    /// Never 0.
    len: usize,
}

/// The lengths of the runs add up to the number of bodies.
pub(crate) struct Lane<T> {
    bodies: VecDeque<T>,
    runs: VecDeque<Run>,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self { bodies: VecDeque::new(), runs: VecDeque::new() }
    }
}

impl<T> Lane<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.bodies.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bodies.is_empty()
    }

    pub fn bodies(&self) -> impl Iterator<Item = &T> {
        self.bodies.iter()
    }

    /// The lane must not be used until [`Self::take_back`].
    pub fn lend_bodies(&mut self) -> VecDeque<T> {
        mem::take(&mut self.bodies)
    }

    /// `bodies` are those that were lent, and then one for each of `added`.
    pub fn take_back(&mut self, bodies: VecDeque<T>, added: &Lane<()>) {
        self.bodies = bodies;
        added.runs.iter().for_each(|run| self.add_run(&run.envelope, run.len));
    }

    /// This also rewinds it to the start of its memory.
    pub fn clear(&mut self) {
        self.bodies.clear();
        self.runs.clear();
    }

    #[inline(always)]
    pub fn push(&mut self, body: T, envelope: &Envelope) {
        push_back(&mut self.bodies, body);
        self.add_run(envelope, 1);
    }

    /// `bodies` must not be empty.
    #[inline]
    pub fn extend(&mut self, bodies: impl ExactSizeIterator<Item = T>, envelope: &Envelope) {
        make_room(&mut self.bodies, bodies.len());
        self.add_run(envelope, bodies.len());
        self.bodies.extend(bodies);
    }

    #[inline(always)]
    fn add_run(&mut self, envelope: &Envelope, len: usize) {
        match self.runs.back_mut() {
            Some(run) if run.envelope.is_same(envelope) => run.len += len,
            _ => {
                make_room(&mut self.runs, 1);
                claim_ahead(&mut self.runs);
                // Filled in place, since a run that is built first and then moved stalls in the copy.
                let run = self.runs.push_back_mut(const { Run { envelope: Envelope::BLANK, len: 0 } });
                run.envelope.clone_from(envelope);
                run.len = len;
            }
        }
    }

    /// Once it has begun on the message, this calls nothing that could unwind. If it did, the message
    /// would be built on the stack in pieces and then copied whole, which stalls the processor for
    /// longer than all the rest takes.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Message<T>> {
        if self.bodies.len() == 1 && is_oversized::<T>(self.bodies.capacity()) {
            self.release_burst();
        }
        let body = self.bodies.pop_front()?;
        let run = self.runs.front_mut()?;
        run.len -= 1;
        let envelope = run.envelope.share(run.len == 0);
        if run.len == 0 {
            // It owns nothing now, and dropping it would be a call that could unwind.
            mem::forget(self.runs.pop_front());
        }
        Some(Message { body, envelope })
    }

    /// Moves up to `max` messages from the front of this lane to the back of `other`.
    pub fn move_to(&mut self, other: &mut Self, max: usize) {
        if max >= self.len() {
            other.bodies.append(&mut self.bodies);
            other.runs.append(&mut self.runs);
            if is_oversized::<T>(self.bodies.capacity()) {
                self.release_burst();
            }
            return;
        }
        other.bodies.extend(self.bodies.drain(..max));
        let mut left = max;
        while let Some(run) = self.runs.pop_front_if(|run| run.len <= left) {
            left -= run.len;
            other.runs.push_back(run);
        }
        if let Some(run) = self.runs.front_mut().filter(|_| left > 0) {
            run.len -= left;
            other.runs.push_back(Run { envelope: run.envelope.clone(), len: left });
        }
    }

    /// A lane that empties keeps the memory that steady traffic needs, and returns what a burst took.
    #[cold]
    fn release_burst(&mut self) {
        self.bodies.shrink_to_fit();
        self.runs.shrink_to_fit();
    }
}

/// Whether an empty buffer with this many slots of `T` is too large to keep.
#[inline]
pub(super) fn is_oversized<T>(slots: usize) -> bool {
    size_of::<T>() > 0 && slots > (256 * 1024 / size_of::<T>()).clamp(4, 2048)
}

#[inline(always)]
pub(super) fn push_back<T>(bodies: &mut VecDeque<T>, body: T) {
    make_room(bodies, 1);
    claim_ahead(bodies);
    bodies.push_back(body);
}

/// Grows by half where `VecDeque` would double, which bounds the waste at a third.
#[inline(always)]
pub(super) fn make_room<T>(bodies: &mut VecDeque<T>, more: usize) {
    #[cold]
    fn grow<T>(bodies: &mut VecDeque<T>, more: usize) {
        bodies.reserve_exact(more.max(bodies.len() / 2).max(4));
    }
    if bodies.capacity() - bodies.len() < more {
        grow(bodies, more);
    }
}

/// Now and then, writes over the next few kilobytes of unused slots.
///
/// The consumer's core last read that memory, and a publisher's next lock waits for each cache line
/// that it has written to come back. Claimed together, many lines take little longer than one.
#[inline(always)]
fn claim_ahead<V>(list: &mut VecDeque<V>) {
    #[inline(never)]
    fn claim<V>(list: &mut VecDeque<V>, slots: usize) {
        // Both conversions are free for a list that has only been pushed to since it was rewound.
        let mut vec = Vec::from(mem::take(list));
        vec.spare_capacity_mut().iter_mut().take(slots).for_each(|slot| *slot = MaybeUninit::zeroed());
        *list = vec.into();
    }
    let slots = const { (4096 / size_of::<V>().next_power_of_two()).next_power_of_two() };
    if size_of::<V>() > 0 && slots > 4 && list.len() % slots == 4 {
        claim(list, slots);
    }
}
