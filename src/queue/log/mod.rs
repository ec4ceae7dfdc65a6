//! A log that the listeners of one binding share: one write for each publish, however many listen.
//!
//! To publishers, a log is a plain queue that stands for several. They push to its back buffer, and
//! wait for its room, as anywhere else. The difference is in the way out. The back buffer is sealed into
//! a [chunk](chunk), and each [`Reader`] copies that chunk with no lock held. The last reader takes the
//! chunk itself, so a sole listener clones nothing.
//!
//! A log holds plain messages only. For anything more, such as a delay or a use of one listener's queue
//! by name, the log is [split](split): each of its listeners gets an ordinary queue.
//!
//! # Invariants
//!
//! - The chunks and then the back buffer hold consecutive sequence numbers.
//! - A chunk counts the readers that have yet to pass its end, and leaves the log when that count is 0.
//! - In a log that blocks, the chunks take room. So the slowest reader holds publishers up.
//! - In a log that evicts, no publisher looks at a reader. A reader skips what it has missed when it next
//!   reads, and a chunk leaves the log once every reader would skip all of the chunk.
//!
//! # Lock order
//!
//! The log's queue, then one reader's cursor.

mod as_queue;
mod chunk;
mod reader;
mod split;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use slab::Slab;

pub(crate) use reader::Reader;

use super::state::State;
use super::{MessageBuffer, Queue, QueueGuard, SLICE};
use crate::options::{Overflow, QueueOptions};
use crate::shrink::SlabShrinker;
use crate::sync::AtomicU64;
use chunk::{Chunk, SharedMessages};

/// A listener that blocks makes room a chunk at a time, which would be too coarse for a smaller capacity.
const MIN_BLOCKING_CAPACITY: usize = 64;

/// How many emptied chunks are kept for their memory.
const SPARES: usize = 16;

/// Whether listeners with these options can share a log.
pub(crate) fn can_share_log(options: &QueueOptions) -> bool {
    match options.overflow {
        Overflow::Block => options.capacity >= MIN_BLOCKING_CAPACITY,
        Overflow::DropOldest => options.capacity > 0,
        Overflow::DropNewest => false,
    }
}

/// What a log has under its queue's lock.
pub(super) struct Log<T> {
    chunks: VecDeque<Chunk<T>>,
    chunk_len: usize,
    spares: Vec<Arc<dyn SharedMessages<T>>>,
    /// Only this function knows that `T` is `Clone` and `Sync`.
    new_chunk: fn() -> Arc<dyn SharedMessages<T>>,
    readers: Slab<Arc<Reader<T>>>,
    shrinker: SlabShrinker,
    /// Every reader that sleeps has read up to here, but for those that are still `to_wake` in each line.
    slept_at: u64,
    to_wake: [usize; 2],
}

/// What readers look at without the lock.
#[derive(Default)]
pub(super) struct LogMarks {
    /// The sequence number at which the chunks end.
    sealed_to: AtomicU64,
    /// In a log that evicts, no message has this sequence number or a higher one.
    horizon: AtomicU64,
}

impl<T: Clone + Send + Sync + 'static> Queue<T> {
    /// Makes a log of a queue that is new, and whose spec says that it is a log.
    pub fn start_log(&self) {
        self.update(|guard| {
            let (chunks, spares, readers, shrinker) = Default::default();
            let (chunk_len, new_chunk) = (chunk::max_len::<T>(&self.spec.options), chunk::empty::<T>);
            let log =
                Log { chunks, chunk_len, spares, new_chunk, readers, shrinker, slept_at: 0, to_wake: [0; 2] };
            (guard.state.log, guard.state.receivers) = (Some(Box::new(log)), 0);
        });
    }
}

impl<T> State<T> {
    fn log(&mut self) -> &mut Log<T> {
        self.log.as_mut().expect("only a log has readers")
    }
}

impl<T> Queue<T> {
    #[inline]
    fn evicts(&self) -> bool {
        self.spec.options.overflow == Overflow::DropOldest
    }

    /// The oldest sequence number that a reader may still get.
    fn oldest_kept(&self, state: &State<T>) -> u64 {
        if self.evicts() { state.next_seq.saturating_sub(self.spec.options.capacity as u64) } else { 0 }
    }

    /// A log's allowance for plain messages: up to the end of a chunk, while no chunk has to be dropped.
    pub(super) fn log_room(&self, state: &mut State<T>) -> usize {
        self.seal_if_full(state);
        let chunk_room = state.log().chunk_len - state.buffers.back.len();
        if !self.evicts() {
            return self.room(state).min(chunk_room);
        } else if self.has_overtaken_chunk(state) {
            return 0;
        }
        // A reader that is within half of the capacity can then tell by the horizon that it has missed nothing.
        let room = chunk_room.min(self.spec.options.capacity.div_ceil(2));
        self.hints.log.horizon.store(state.next_seq + room as u64, Relaxed);
        room
    }

    fn has_overtaken_chunk(&self, state: &mut State<T>) -> bool {
        let oldest = self.oldest_kept(state);
        state.log().chunks.front().is_some_and(|chunk| chunk.end <= oldest)
    }

    fn seal_if_full(&self, state: &mut State<T>) {
        if state.buffers.back.len() >= state.log().chunk_len {
            self.seal(state);
        }
    }

    /// Makes a chunk of the back buffer, if that has any message.
    fn seal(&self, state: &mut State<T>) {
        let State { log: Some(log), buffers, next_seq, reserved, .. } = state else { return };
        let len = buffers.back.len();
        if len == 0 {
            return;
        }
        let spare = log.spares.pop();
        let is_new = spare.is_none();
        let mut messages = spare.unwrap_or_else(log.new_chunk);
        let buffer = Arc::get_mut(&mut messages).expect("no reader has a spare").buffer_mut();
        if is_new {
            *buffer = buffers.back.with_same_room();
        }
        mem::swap(buffer, &mut buffers.back);
        let (start, end, unread_by) = (*next_seq - len as u64, *next_seq, log.readers.len());
        log.chunks.push_back(Chunk { start, end, unread_by, messages });
        reserved.add_plain(len);
        self.hints.log.sealed_to.store(end, Relaxed);
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// Restores a log's own invariants.
    pub(super) fn maintain_log(&mut self) {
        let queue = self.queue;
        queue.seal_if_full(&mut self.state);
        if queue.evicts() {
            while queue.has_overtaken_chunk(&mut self.state) {
                self.drop_first_chunk();
            }
            if queue.hints.log.horizon.load(Relaxed) != self.state.next_seq {
                queue.hints.log.horizon.store(self.state.next_seq, Relaxed);
            }
        }
    }

    /// For when messages that readers counted on will not come after all.
    pub fn wake_idle_readers(&mut self) {
        let readers = self.state.log.iter().flat_map(|log| &log.readers);
        readers.for_each(|(_, reader)| reader.cursor.lock().wake_idle_waiters(&mut self.deferred));
    }

    fn take_first_chunk(&mut self) -> Arc<dyn SharedMessages<T>> {
        let chunk = self.state.log().chunks.pop_front().expect("the caller has seen the chunk");
        self.state.reserved.remove_plain((chunk.end - chunk.start) as usize);
        chunk.messages
    }

    fn drop_first_chunk(&mut self) {
        let mut messages = self.take_first_chunk();
        match Arc::get_mut(&mut messages)
            .map(SharedMessages::buffer_mut)
            .filter(|buffer| buffer.is_plain_data())
        {
            Some(buffer) => (buffer.clear(), self.keep_spare(messages)).1,
            None => self.drop_later(messages),
        }
    }

    /// `messages` is empty, and no reader has it.
    fn keep_spare(&mut self, messages: Arc<dyn SharedMessages<T>>) {
        let spares = &mut self.state.log().spares;
        if spares.len() < SPARES {
            spares.push(messages);
        }
    }

    fn drop_messages(&mut self, messages: MessageBuffer<T>) {
        if !messages.is_plain_data() {
            self.drop_later(messages);
        }
    }

    /// Wakes the readers that have slept since before the last message came. Returns whether one slice
    /// was enough.
    pub(super) fn wake_readers(&mut self) -> bool {
        let State { log: Some(log), consumers, next_seq, .. } = &mut *self.state else { return true };
        let has_news = mem::replace(&mut log.slept_at, *next_seq) != *next_seq;
        for (line, to_wake) in consumers.lines_for_messages().iter_mut().zip(&mut log.to_wake) {
            // A reader that has left may be among these, so that a later one is woken for nothing.
            *to_wake = if has_news { line.sleeping() } else { line.sleeping().min(*to_wake) };
            let count = SLICE.min(*to_wake);
            (0..count).for_each(|_| _ = line.wake_first(&mut self.deferred));
            *to_wake -= count;
        }
        consumers.note_sleepers();
        log.to_wake == [0; 2]
    }
}
