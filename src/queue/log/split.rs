//! Giving each listener of a log an ordinary queue, with the listener's name, books and unread messages.
//!
//! The queues are made under the topology's lock, and take new messages at once. Cloning the unread
//! messages is user code and so comes later. Until then each queue is *filling*, and hands out nothing.

use std::mem;
use std::sync::Arc;

use super::Reader;
use super::chunk::Uncopied;
use super::reader::End;
use crate::message::Obstacle;
use crate::queue::{AnyQueue, DeadLetterSink, MessageBuffer, Parts, Phase, Queue, QueueGuard};
use crate::sync::Deferred;

impl<T: Send + 'static> Queue<T> {
    /// Returns the new queues, of which there are none unless this queue is a log. The caller holds the
    /// topology's lock, so no reader joins or leaves.
    pub(in crate::queue) fn split_log(&self, deferred: &mut Deferred) -> Vec<Arc<dyn AnyQueue>> {
        let (phase, readers) = self.update_deferring(deferred, |guard| {
            (guard.phase(), guard.state.log.as_ref().map(|log| log.readers.clone()).unwrap_or_default())
        });
        if phase == Phase::Deleted || readers.is_empty() {
            return Vec::new();
        }
        let queues = Vec::from_iter(readers.iter().map(|(_, reader)| self.new_queue_for(reader, phase)));
        // From here on, publishers find the log stale, and wait at the topology's lock for the new routes.
        let end = self.update_deferring(deferred, |guard| {
            guard.advance_to(Phase::Deleted);
            for ((_, reader), queue) in readers.iter().zip(&queues) {
                let mut cursor = reader.cursor.lock();
                cursor.end = Some(End::Moved(Arc::clone(queue)));
                cursor.wake_idle_waiters(&mut guard.deferred);
            }
            guard.fill_split_queues();
            guard.state.next_seq + guard.state.committing as u64
        });
        for queue in &queues {
            let mut state = queue.state.lock();
            (state.next_seq, state.renumbered) = (end, end);
        }
        queues.into_iter().map(|queue| queue as _).collect()
    }

    fn new_queue_for(&self, reader: &Reader<T>, phase: Phase) -> Arc<Self> {
        let no_dead_letters: DeadLetterSink<T> = Box::new(|letter, message, deferred| {
            letter.stays(message, Obstacle::NoDeadLetterExchange.into(), deferred);
        });
        let (spec, services) = (Arc::clone(&reader.spec), Arc::clone(&self.services));
        let queue = Self::new(spec, phase, Parts::default(), services, no_dead_letters);
        let mut state = queue.state.lock();
        (state.is_filling, state.committing, state.books.consumers) = (true, 1, 1);
        drop(state);
        queue
    }

    fn fill_queues(&self) {
        let (readers, end, mut chunks) = self.update(|guard| {
            self.seal(&mut guard.state);
            let log = guard.state.log();
            let chunks = log.chunks.drain(..);
            let chunks = Vec::from_iter(chunks.map(|chunk| Uncopied {
                from: chunk.start,
                end: chunk.end,
                messages: chunk.messages,
            }));
            (mem::take(&mut log.readers), guard.state.next_seq, chunks)
        });
        let count = readers.len();
        for (position, (_, reader)) in readers.into_iter().enumerate() {
            let is_last = position + 1 == count;
            reader.fill_queue(
                end,
                if is_last { mem::take(&mut chunks) } else { chunks.iter().map(Uncopied::share).collect() },
            );
        }
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// For a log that has been split. Messages that have room in the log and wait for the disk come first.
    pub(in crate::queue) fn fill_split_queues(&mut self) {
        if self.state.committing == 0 {
            self.defer(|log, _| log.fill_queues());
        }
    }
}

impl<T: Send + 'static> Reader<T> {
    /// `chunks` are all that the log had, and `end` is the sequence number after them.
    fn fill_queue(&self, end: u64, chunks: Vec<Uncopied<T>>) {
        let Some(queue) = self.own_queue() else { return };
        let mut cursor = self.cursor.lock();
        let (mut unread, copying, next) = (mem::take(&mut cursor.copies), cursor.copying.take(), cursor.next);
        drop(cursor);
        let mut missed = chunks.first().map_or(end, |first| first.from).saturating_sub(next);
        let ahead = chunks.into_iter().filter(|chunk| chunk.end > next);
        for chunk in
            copying.into_iter().chain(ahead.map(|chunk| Uncopied { from: chunk.from.max(next), ..chunk }))
        {
            missed += chunk.copy_to(&mut unread);
        }
        let mut cursor = self.cursor.lock();
        self.count_dropped(&mut cursor, missed);
        let dropped = cursor.dropped;
        drop(cursor);
        queue.update(|guard| guard.finish_filling(unread, end - self.joined_at, dropped));
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    fn finish_filling(&mut self, unread: MessageBuffer<T>, accepted: u64, dropped: u64) {
        let state = &mut *self.state;
        state.books.accepted += accepted;
        state.books.acked += accepted - dropped - unread.len() as u64;
        state.books.dropped += dropped;
        state.missed += dropped;
        (state.is_filling, state.committing) = (false, state.committing - 1);
        if state.was_purged {
            state.books.purged += unread.len() as u64;
            self.drop_later(unread);
        } else {
            state.buffers.front = unread;
        }
        if self.state.phase == Phase::Deleted {
            self.defer(|queue, _| queue.drop_all());
        }
    }
}
