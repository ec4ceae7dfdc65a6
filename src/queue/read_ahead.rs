//! Bringing a durable queue's next messages from the disk into memory.

use std::iter;

use super::{Entry, Queue, QueueGuard, SLICE};
use crate::message::Message;

impl<T: Send + 'static> Queue<T> {
    /// Whether the message whose turn it is has to be read from the disk.
    pub fn is_next_on_disk(&self) -> bool {
        self.update(|guard| {
            let schedule = guard.schedule();
            schedule.next(SLICE).ok().flatten().is_some_and(|slot| schedule.record_on_disk(slot).is_some())
        })
    }

    /// Reads a stretch of messages if the next message is on disk, and returns whether it was. The caller
    /// wants `needed` messages, and holds no lock.
    pub fn read_ahead(&self, needed: usize) -> bool {
        let Some(store) = &self.parts.store else { return false };
        let Some(read) = self.update(|guard| guard.schedule().begin_read(needed, SLICE)) else {
            return false;
        };
        let (outcomes, mut unused, mut unreadable) = (store.read(&read.records), Vec::new(), Vec::new());
        self.update(|guard| {
            unused = guard.schedule().take_excess(SLICE);
            guard.schedule().end_read(&read);
            for ((&slot, &record), outcome) in iter::zip(&read.slots, &*read.records).zip(outcomes) {
                let is_wanted = guard.schedule().record_on_disk(slot) == Some(record) && !guard.is_sealed();
                match outcome {
                    Ok(message) if is_wanted => *guard.schedule().message_place(slot) = Some(message),
                    Err(cause) if is_wanted => {
                        let entry = guard.schedule().remove(slot).entry;
                        guard.release_identity(&entry, true);
                        guard.forget_unreadable();
                        unreadable.push((record, cause));
                    }
                    outcome => unused.extend(outcome),
                }
            }
        });
        unreadable.into_iter().for_each(|(record, cause)| store.list_unreadable(record, cause));
        crate::sync::drop_each(unused);
        true
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    /// Shows `visit` up to `max` messages, in the order in which they would now be delivered.
    pub fn visit_upcoming(&mut self, max: usize, mut visit: impl FnMut(&Entry, Option<&Message<T>>)) {
        let schedule = self.schedule();
        for slot in schedule.upcoming(max, SLICE) {
            visit(&schedule.entry(slot), schedule.message(slot));
        }
    }
}
