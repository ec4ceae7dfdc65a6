//! What a queue does for requests. A request always waits in the schedule, where its caller can find it.

use std::sync::Arc;

use super::schedule::Slot;
use super::{Entry, Queue, QueueGuard, Removed};
use crate::message::{DeathReason, RequestMark, Withdraw};

impl<T: Send + 'static> Withdraw for Queue<T> {
    fn withdraw(&self, request: &Arc<RequestMark>, slot: Slot) {
        self.update(|guard| {
            // A request has no record, like any plain entry.
            if guard.schedule().still_has(slot, &Entry::plain(0))
                && guard.request_at(slot).is_some_and(|other| Arc::ptr_eq(other, request))
            {
                guard.withdraw(slot);
            }
        });
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    fn request_at(&mut self, slot: Slot) -> Option<&Arc<RequestMark>> {
        self.schedule().message(slot)?.envelope.request::<T>()
    }

    /// For a request that has just been put in `slot`. It is withdrawn at once if its caller has left.
    pub(super) fn track_request(&mut self, slot: Slot) {
        let queue = &self.queue.this;
        if self.request_at(slot).is_some_and(|request| !request.note_copy(queue.clone(), slot)) {
            self.withdraw(slot);
        }
    }

    fn withdraw(&mut self, slot: Slot) {
        let removed = self.schedule().remove(slot);
        self.state.books.withdrawn += 1;
        self.dispose(removed);
    }

    /// Drops a request that the queue gives up on. Parked or dead-lettered, it would keep its caller waiting.
    pub(super) fn drop_request(&mut self, removed: Removed<T>, reason: DeathReason) {
        match reason {
            DeathReason::Expired => self.state.books.expired += 1,
            DeathReason::Evicted => self.count_dropped(),
            DeathReason::Rejected | DeathReason::MaxAttempts => self.state.books.discarded += 1,
        }
        self.dispose(removed);
    }
}
