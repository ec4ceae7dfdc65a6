//! A reader as the rest of the broker sees it: a temporary queue with one listener.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::Reader;
use super::reader::{Cursor, End};
use crate::error::{Error, FullDetails, Result};
use crate::options::DeleteIf;
use crate::queue::{AnyQueue, Concern, Goal, Need, Phase, Queue, QueueGuard, QueueSpec};
use crate::stats::QueueStats;
use crate::sync::{Deferred, Ticket};

impl<T: Send + 'static> Reader<T> {
    /// How many messages the listener has missed for want of room.
    pub fn missed(&self) -> u64 {
        self.own_queue().map_or_else(|| self.stats().dropped, |queue| queue.missed())
    }

    /// `ready` includes a chunk that is being cloned, though the reader may be about to skip it.
    fn stats_of(&self, guard: &mut QueueGuard<'_, T>, cursor: &mut Cursor<T>) -> QueueStats {
        if cursor.end.is_some() {
            return QueueStats::empty(&self.spec.options);
        }
        guard.skip_missed(self, cursor);
        let copying = cursor.copying.as_ref().map_or(0, |chunk| chunk.len());
        let in_log = (guard.state.next_seq - cursor.next) as usize;
        let (ready, accepted) =
            (cursor.copies.len() + copying + in_log, guard.state.next_seq - self.joined_at);
        let is_slowest = guard.state.log().chunks.front().is_none_or(|chunk| chunk.end > cursor.next);
        QueueStats {
            ready,
            accepted,
            acked: accepted - ready as u64 - cursor.dropped,
            dropped: cursor.dropped,
            consumers: cursor.is_listening.into(),
            blocked_publishers: if is_slowest { guard.state.publishers[0].sleeping() } else { 0 },
            ..QueueStats::empty(&self.spec.options)
        }
    }

    /// Returns how many messages there were.
    fn drop_unread(&self, guard: &mut QueueGuard<'_, T>, cursor: &mut Cursor<T>) -> usize {
        let copying = cursor.copying.take().map_or(0, |chunk| (chunk.len(), guard.drop_later(chunk)).0);
        let count = copying + guard.skip_to(self, cursor, guard.state.next_seq) as usize;
        cursor.wake_idle_waiters(&mut guard.deferred);
        count
    }
}

impl<T: Send + 'static> Queue<T> {
    /// A reader that has yet to pass the oldest chunk, if this queue is a log.
    pub(in crate::queue) fn slowest_reader(&self) -> Option<Arc<dyn AnyQueue>> {
        let state = self.state.lock();
        let log = state.log.as_ref()?;
        let holds_first_chunk =
            |reader: &&Arc<Reader<T>>| log.chunks.front().is_none_or(|chunk| reader.position() < chunk.end);
        log.readers
            .iter()
            .map(|(_, reader)| reader)
            .find(holds_first_chunk)
            .map(|reader| Arc::clone(reader) as _)
    }
}

impl<T: Send + 'static> AnyQueue for Reader<T> {
    fn spec(&self) -> &QueueSpec {
        &self.spec
    }

    fn stats(&self) -> QueueStats {
        let stats = self.log.update(|guard| self.stats_of(guard, &mut self.cursor.lock()));
        self.own_queue().map_or(stats, |queue| queue.stats())
    }

    fn advance_to(&self, phase: Phase, deferred: &mut Deferred) {
        self.log.advance_to(phase, deferred);
        self.cursor.lock().wake_idle_waiters(deferred);
    }

    fn delete(&self, condition: Option<DeleteIf>, deferred: &mut Deferred) -> Result<usize> {
        self.log.update_deferring(deferred, |guard| {
            let cursor = &mut *self.cursor.lock();
            guard.skip_missed(self, cursor);
            condition
                .map(|condition| condition.check(&self.spec.name, &self.stats_of(guard, cursor)))
                .transpose()?;
            let count = self.drop_unread(guard, cursor);
            cursor.end = Some(End::Deleted);
            let log = guard.state.log();
            log.readers.remove(self.key);
            log.shrinker.after_removal(&mut log.readers);
            guard.state.receivers -= 1;
            if guard.state.receivers == 0 {
                guard.advance_to(Phase::Deleted);
            } else if cursor.is_listening {
                guard.alert_consumers();
            }
            Ok(count)
        })
    }

    fn poll_idle(&self, _: Goal, ticket: &mut Option<Ticket>, waker: Option<&Waker>) -> Poll<u64> {
        let waker = waker.cloned();
        self.log.update(|guard| {
            let cursor = &mut *self.cursor.lock();
            let QueueStats { ready, accepted, .. } = self.stats_of(guard, cursor);
            // Messages on their way to the disk are no work for a reader that has left.
            let coming = if cursor.end.is_none() { guard.state.committing } else { 0 };
            let is_idle = ready + coming == 0 || guard.phase() >= Phase::Stopped;
            let unused = match waker {
                Some(waker) if !is_idle => {
                    cursor.idle_waiters.get_or_insert_default().sleep(ticket, waker, ())
                }
                waker => waker,
            };
            guard.deferred.discard(unused);
            match cursor.end {
                // No queue gives this count, so the caller looks again and finds the listener's own queue.
                Some(End::Moved(_)) => Poll::Ready(u64::MAX),
                _ if is_idle => Poll::Ready(accepted),
                _ => Poll::Pending,
            }
        })
    }

    fn stop_waiting_for_idle(&self, ticket: Ticket) {
        let mut cursor = self.cursor.lock();
        let unused = cursor.idle_waiters.as_mut().and_then(|waiters| waiters.leave(ticket));
        cursor.idle_waiters.take_if(|waiters| waiters.sleeping() + waiters.expected() == 0);
        drop(cursor);
        drop(unused);
    }

    fn full_error(&self, _: Need, waited: Duration, details: FullDetails) -> Error {
        let (stats, details) = (Box::new(self.stats()), Box::new(details));
        Error::Full { queue: self.spec.name.to_string(), stats, waited, details }
    }

    fn warn_of_blocked_publisher(&self, error: &Error) {
        self.log.warn(Concern::Blocked, |_, suppressed| {
            crate::queue::report::warn_of_blocked_publisher(&self.spec.name, suppressed, error);
        });
    }

    fn split(&self, deferred: &mut Deferred) -> Vec<Arc<dyn AnyQueue>> {
        self.log.split(deferred)
    }
}
