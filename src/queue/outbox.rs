//! The oldest plain messages, behind a lock and on cache lines of their own, so that consumers and
//! publishers meet once for each buffer and not once for each message.
//!
//! A queue fills its outbox only while taking a message needs no rule and concerns no one else.
//! Locking the queue recalls what is left.

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::state::State;
use super::{MessageBuffer, Phase, Queue, QueueGuard, Unacked};
use crate::sync::{AtomicU64, AtomicUsize, Lock};

/// Its lock is a leaf. The counters are written only under that lock, so a store does for an addition.
pub(super) struct Outbox<T> {
    buffer: Lock<MessageBuffer<T>>,
    len: AtomicUsize,
    /// How many messages listeners have taken since the last recall. It is written before `len`.
    acked: AtomicU64,
}

impl<T> Default for Outbox<T> {
    fn default() -> Self {
        Self { buffer: Lock::default(), len: AtomicUsize::new(0), acked: AtomicU64::new(0) }
    }
}

impl<T> Outbox<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len.load(Acquire)
    }
}

impl<T: Send + 'static> Queue<T> {
    /// Beside moving a large body, a lock costs little, and the outbox would add copies to the receiver's stack.
    const USES_OUTBOX: bool = size_of::<T>() <= 4096;

    /// Whether the outbox seems to have a message.
    #[inline]
    pub fn has_outbox(&self) -> bool {
        Self::USES_OUTBOX && self.outbox.len.load(Relaxed) > 0
    }

    /// The next message, if the outbox has it. `acks` says that the message counts as done at once.
    #[inline(always)]
    pub fn take_from_outbox(&self, acks: bool) -> Option<Unacked<T>> {
        let outbox = &*self.outbox;
        if !self.has_outbox() {
            return None;
        }
        let mut buffer = outbox.buffer.lock();
        let len = buffer.len().checked_sub(1)?;
        if acks {
            outbox.acked.store(outbox.acked.load(Relaxed) + 1, Relaxed);
        }
        outbox.len.store(len, Release);
        buffer.pop()
    }

    /// Whether a consumer that has found nothing might find something now.
    #[inline]
    pub fn is_maybe_ready(&self) -> bool {
        self.hints.maybe_ready.load(Relaxed) || self.has_outbox()
    }

    /// Brings the state's count of the outbox up to date.
    #[inline]
    pub(super) fn count_outbox(&self, state: &mut State<T>) {
        if state.in_outbox > 0 {
            let len = self.outbox.len();
            state.handed_out += (mem::replace(&mut state.in_outbox, len) - len) as u64;
        }
    }

    #[inline]
    pub(super) fn recall_outbox(&self, state: &mut State<T>) {
        if state.is_outbox_open {
            self.empty_outbox(state);
        }
    }

    fn empty_outbox(&self, state: &mut State<T>) {
        let buffer = (self.outbox.len() > 0).then(|| self.outbox.buffer.lock());
        self.count_outbox(state);
        if let Some(mut buffer) = buffer.filter(|_| state.in_outbox > 0) {
            // Nothing has touched `front` since the outbox was filled from the oldest buffer.
            mem::swap(&mut *buffer, &mut state.buffers.front);
            self.outbox.len.store(0, Relaxed);
        }
        let acked = self.outbox.acked.load(Relaxed);
        if acked > 0 {
            self.outbox.acked.store(0, Relaxed);
            state.handed_out -= acked;
            state.books.acked += acked;
        }
        (state.in_outbox, state.is_outbox_open) = (0, false);
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// The last step before unlocking, once the invariants hold.
    pub(super) fn fill_outbox(&mut self) {
        let hands_out = !self.hands_out_nothing();
        let state = &mut *self.state;
        let counts = state.counts();
        let is_simple = Queue::<T>::USES_OUTBOX
            && hands_out
            && state.buffers.len() > 0
            && state.phase == Phase::Open
            && !(state.is_filling || state.watches_acks)
            && counts.available + counts.due + state.publishers[0].sleeping() == 0;
        if is_simple {
            let mut buffer = self.queue.outbox.buffer.lock();
            buffer.clear();
            mem::swap(&mut *buffer, state.buffers.oldest());
            (state.in_outbox, state.is_outbox_open) = (buffer.len(), true);
            self.queue.outbox.len.store(buffer.len(), Relaxed);
            self.queue.hints.maybe_ready.store(state.buffers.len() > 0, Relaxed);
        }
    }
}
