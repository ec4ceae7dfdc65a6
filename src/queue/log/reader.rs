//! One listener's place in a log.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::chunk::Uncopied;
use crate::error::RecvError;
use crate::events::Event;
use crate::queue::{
    Interest, MessageBuffer, Miss, Place, Queue, QueueGuard, QueueSpec, Sink, Taker, Unacked,
};
use crate::sync::{AtomicU64, Deferred, Lock, WaitList, contain};

/// To the rest of the broker, a reader is a temporary queue with one listener.
pub(crate) struct Reader<T> {
    pub(super) cursor: Lock<Cursor<T>>,
    /// A copy of `cursor.next`, for reading without the lock.
    next: AtomicU64,
    pub spec: Arc<QueueSpec>,
    pub log: Arc<Queue<T>>,
    /// The reader's key among the log's readers.
    pub(super) key: usize,
    /// The sequence number of the reader's first message.
    pub(super) joined_at: u64,
}

/// A reader's unread messages, oldest first: `copies`, then `copying`, then the log from `next`.
pub(super) struct Cursor<T> {
    pub copies: MessageBuffer<T>,
    /// The chunk that the listener is cloning from.
    pub copying: Option<Uncopied<T>>,
    pub next: u64,
    pub dropped: u64,
    pub is_listening: bool,
    pub end: Option<End<T>>,
    /// Made on first need.
    pub idle_waiters: Option<Box<WaitList>>,
}

pub(super) enum End<T> {
    Deleted,
    /// The log has been split, and the listener goes on in this queue.
    Moved(Arc<Queue<T>>),
}

impl<T> Cursor<T> {
    /// Has those who wait for the reader to be idle look again.
    pub fn wake_idle_waiters(&mut self, deferred: &mut Deferred) {
        self.idle_waiters.iter_mut().for_each(|waiters| waiters.wake_where(|()| true, deferred));
    }

    /// Returns how many messages went to `sink`.
    fn hand_out(&mut self, sink: &mut impl Sink<T>, max: usize, deferred: &mut Deferred) -> usize {
        let count = self.copies.len().min(max);
        if count > 0 {
            sink.add_from(&mut self.copies, count);
        }
        if self.copies.is_empty() {
            self.wake_idle_waiters(deferred);
        }
        count
    }
}

impl<T: Send + 'static> Reader<T> {
    /// Adds a reader that gets every message from now on.
    pub fn join(log: &Arc<Queue<T>>, spec: Arc<QueueSpec>, deferred: &mut Deferred) -> Arc<Self> {
        log.update_deferring(deferred, |guard| {
            log.seal(&mut guard.state);
            guard.state.receivers += 1;
            let (next, (copies, copying, end, idle_waiters)) = (guard.state.next_seq, Default::default());
            let cursor = Cursor { copies, copying, next, dropped: 0, is_listening: true, end, idle_waiters };
            let place = guard.state.log().readers.vacant_entry();
            let (cursor, log, key) = (Lock::new(cursor), Arc::clone(log), place.key());
            let reader = Self { cursor, next: AtomicU64::new(next), spec, log, key, joined_at: next };
            Arc::clone(place.insert(Arc::new(reader)))
        })
    }

    /// The next message, if the reader has copied that message and no rule concerns it.
    #[inline(always)]
    pub fn take_copy(&self) -> Option<Unacked<T>> {
        let mut cursor = self.cursor.lock();
        let behind = self.log.hints.log.horizon.load(Relaxed).saturating_sub(cursor.copies.first_seq()?);
        if behind > self.spec.options.capacity as u64 || cursor.idle_waiters.is_some() {
            return None;
        }
        cursor.copies.pop()
    }

    /// Whether a reader whose copies have run out might find something in the log.
    #[inline]
    pub fn is_maybe_ready(&self) -> bool {
        self.has_sealed_chunk() || self.log.is_maybe_ready()
    }

    fn has_sealed_chunk(&self) -> bool {
        self.log.hints.log.sealed_to.load(Relaxed) > self.position()
    }

    /// The sequence number of the reader's next message in the log.
    pub(super) fn position(&self) -> u64 {
        self.next.load(Relaxed)
    }

    pub fn has_copies(&self) -> bool {
        !self.cursor.lock().copies.is_empty()
    }

    /// What [`Queue::take`] is for an ordinary queue.
    pub fn take(
        &self,
        sink: &mut impl Sink<T>,
        max: usize,
        place: &mut Place,
        sleeper: Option<(&Waker, Interest)>,
    ) -> Result<usize, Miss> {
        let (taker, mut taken) = (Taker { acks_at_once: true, ..Taker::default() }, 0);
        loop {
            let (mut uncopied, sleeper) = (None, sleeper.filter(|_| taken == 0));
            let read = |guard: &mut QueueGuard<'_, T>| guard.read(self, sink, max - taken, &mut uncopied);
            match self.log.take_with(&taker, place, sleeper, taken == 0 && !self.has_sealed_chunk(), read) {
                Ok(count) => taken += count,
                Err(_) if taken > 0 => return Ok(taken),
                Err(miss) => return Err(miss),
            }
            taken += uncopied.map_or(0, |(uncopied, memory)| self.copy(uncopied, memory, sink, max - taken));
            if taken == max {
                return Ok(taken);
            }
        }
    }

    /// Clones a chunk with no lock held, and then hands out up to `max` of the copies.
    fn copy(
        &self,
        uncopied: Uncopied<T>,
        mut copies: MessageBuffer<T>,
        sink: &mut impl Sink<T>,
        max: usize,
    ) -> usize {
        let failures = uncopied.messages.clone_to(uncopied.from, &mut copies);
        let (mut cursor, mut deferred) = (self.cursor.lock(), Deferred::default());
        // Deleting the listener's queue or splitting the log may have taken the chunk away meanwhile.
        let copied = cursor.copying.take();
        if copied.is_some() {
            mem::swap(&mut cursor.copies, &mut copies);
            self.count_dropped(&mut cursor, failures);
        }
        let count = cursor.hand_out(sink, max, &mut deferred);
        drop(cursor);
        deferred.run();
        contain(|| drop((copied, uncopied, copies)));
        count
    }

    pub(super) fn count_dropped(&self, cursor: &mut Cursor<T>, count: u64) {
        if count > 0 {
            cursor.dropped += count;
            self.log
                .services
                .feeds
                .emit(|| Event::Dropped { queue: self.spec.name.to_string(), count: count as _ });
        }
    }

    /// The queue that the listener has had since its log was split.
    pub fn own_queue(&self) -> Option<Arc<Queue<T>>> {
        match &self.cursor.lock().end {
            Some(End::Moved(queue)) => Some(Arc::clone(queue)),
            _ => None,
        }
    }

    /// The listener has gone. Returns whether its place is still in the log, and so must be deleted.
    pub fn stop_listening(&self) -> bool {
        let mut cursor = self.cursor.lock();
        cursor.is_listening = false;
        cursor.end.is_none()
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// Hands out the reader's next copies. If the reader has none and shares its next chunk with others,
    /// this sets `uncopied` to that chunk and to an empty buffer for the copies.
    fn read(
        &mut self,
        reader: &Reader<T>,
        sink: &mut impl Sink<T>,
        max: usize,
        uncopied: &mut Option<(Uncopied<T>, MessageBuffer<T>)>,
    ) -> Result<usize, Miss> {
        let cursor = &mut *reader.cursor.lock();
        if cursor.end.is_some() {
            return Err(Miss::Ended(RecvError::QueueDeleted(reader.spec.name.clone())));
        }
        self.skip_missed(reader, cursor);
        if cursor.copies.is_empty() && cursor.next == self.state.next_seq {
            if !self.state.consumers.are_sleeping() {
                self.state.log().slept_at = cursor.next;
            }
            return Err(Miss::Empty);
        }
        let is_sole_reader = self.state.receivers == 1 && self.state.log().chunks.is_empty();
        if cursor.copies.is_empty() && is_sole_reader {
            cursor.copies.clear();
            mem::swap(&mut cursor.copies, &mut self.state.buffers.back);
            cursor.next = self.state.next_seq;
            reader.next.store(cursor.next, Relaxed);
        } else if cursor.copies.is_empty() && max > 0 {
            let mut chunk = self.pass_next_chunk(reader, cursor);
            // Reading the count first spares all but the last reader a write to the chunk.
            let is_last = Arc::strong_count(&chunk.messages) == 1;
            let Some(only) = is_last.then(|| Arc::get_mut(&mut chunk.messages)).flatten() else {
                cursor.copying = Some(chunk.share());
                *uncopied = Some((chunk, mem::take(&mut cursor.copies)));
                return Ok(0);
            };
            cursor.copies.clear();
            mem::swap(&mut cursor.copies, only.buffer_mut());
            self.drop_messages(cursor.copies.split_before(chunk.from));
            self.keep_spare(chunk.messages);
        }
        Ok(cursor.hand_out(sink, max, &mut self.deferred))
    }

    /// Moves the reader past its next chunk. The last reader to pass takes the chunk out of the log.
    fn pass_next_chunk(&mut self, reader: &Reader<T>, cursor: &mut Cursor<T>) -> Uncopied<T> {
        if self.state.log().chunks.back().is_none_or(|chunk| chunk.end <= cursor.next) {
            self.queue.seal(&mut self.state);
        }
        let (chunks, from) = (&mut self.state.log().chunks, cursor.next);
        let position = chunks.partition_point(|chunk| chunk.end <= from);
        let chunk = &mut chunks[position];
        (chunk.unread_by, cursor.next) = (chunk.unread_by - 1, chunk.end);
        reader.next.store(chunk.end, Relaxed);
        let messages =
            if chunk.unread_by == 0 { self.take_first_chunk() } else { Arc::clone(&chunk.messages) };
        Uncopied { from, end: cursor.next, messages }
    }

    /// Drops what a reader has fallen too far behind to get.
    pub(super) fn skip_missed(&mut self, reader: &Reader<T>, cursor: &mut Cursor<T>) {
        let oldest = self.queue.oldest_kept(&self.state);
        if cursor.copies.first_seq().unwrap_or(cursor.next) < oldest {
            let count = self.skip_to(reader, cursor, oldest);
            reader.count_dropped(cursor, count);
        }
    }

    /// Drops the reader's messages before the sequence number `end`, and returns how many they are.
    /// A chunk that the listener is cloning from is left alone.
    pub(super) fn skip_to(&mut self, reader: &Reader<T>, cursor: &mut Cursor<T>, end: u64) -> u64 {
        let skipped = cursor.copies.split_before(end);
        let count = skipped.len() as u64 + end.saturating_sub(cursor.next);
        self.drop_messages(skipped);
        if self.state.buffers.back.first_seq().is_some_and(|first| first < end) {
            self.queue.seal(&mut self.state);
        }
        let chunks = &mut self.state.log().chunks;
        let first = chunks.partition_point(|chunk| chunk.end <= cursor.next);
        chunks.range_mut(first..).take_while(|chunk| chunk.end <= end).for_each(|chunk| chunk.unread_by -= 1);
        while self.state.log().chunks.front().is_some_and(|chunk| chunk.unread_by == 0) {
            self.drop_first_chunk();
        }
        cursor.next = cursor.next.max(end);
        reader.next.store(cursor.next, Relaxed);
        count
    }
}
