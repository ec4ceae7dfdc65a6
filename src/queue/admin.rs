//! What is done to many messages at once: purging, taking, replaying and searching.
//!
//! Each call works a slice at a time, on the messages that were there when the call began.

use std::mem;

use super::schedule::{Slot, Status};
use super::{Change, Entry, MessageBuffer, Phase, Queue, QueueGuard, Removed, SLICE, Unacked};
use crate::error::{Error, Resource, Result};
use crate::message::{CopyFailure, DeathReason, Envelope, Message, Obstacle, Parking};
use crate::stats::QueueStats;
use crate::sync::drop_each;
use crate::timer::{Nanos, Time};

/// Which messages a sweep is for.
#[derive(Clone, Copy)]
pub(super) struct Selection<'a> {
    pub status: fn(Status) -> bool,
    /// It runs under the lock, so it must be one of this crate's own functions.
    pub envelope: Option<&'a dyn Fn(&Envelope) -> bool>,
}

impl Selection<'_> {
    pub const ALL: Self = Self { status: |_| true, envelope: None };
    pub const PARKED: Self = Self { status: |status| matches!(status, Status::Parked(..)), envelope: None };
}

impl<T: Send + 'static> Queue<T> {
    /// Calls `each`, under the lock, for the selected slots of the schedule, and `between` after each
    /// unlocking. `S` carries what `each` finds to `between`.
    pub(super) fn sweep<S: Default>(
        &self,
        selection: Selection<'_>,
        each: impl FnMut(&mut QueueGuard<'_, T>, Slot, &mut S),
        between: impl FnMut(S),
    ) {
        let is_for_blocked = (selection.status)(Status::Parked(DeathReason::Rejected, Obstacle::TargetFull));
        let sweep = || self.sweep_slices(selection, each, between);
        if is_for_blocked && self.spec.options.dead_letter.is_some() {
            self.without_retries(sweep)
        } else {
            sweep()
        }
    }

    fn sweep_slices<S: Default>(
        &self,
        selection: Selection<'_>,
        mut each: impl FnMut(&mut QueueGuard<'_, T>, Slot, &mut S),
        mut between: impl FnMut(S),
    ) {
        let Some(mut sweep) = self.update(|guard| Some(guard.state.schedule.as_mut()?.begin_sweep())) else {
            return;
        };
        loop {
            let (mut found, mut on_disk) = (S::default(), Vec::new());
            let went_on = self.update_slice(|guard| {
                let slots = guard.schedule().sweep(&mut sweep, SLICE).filter(|_| !guard.is_sealed())?;
                for slot in slots {
                    let schedule = guard.schedule();
                    match (selection.envelope, schedule.message(slot)) {
                        _ if !(selection.status)(schedule.status(slot)) => {}
                        (Some(_), None) => on_disk.push((slot, schedule.entry(slot))),
                        (Some(chosen), Some(message)) if !chosen(&message.envelope) => {}
                        _ => each(guard, slot, &mut found),
                    }
                }
                Some(())
            });
            let envelopes = self.stored_envelopes(on_disk.iter().map(|(_, entry)| entry));
            for ((slot, entry), envelope) in on_disk.into_iter().zip(envelopes) {
                if envelope.zip(selection.envelope).is_some_and(|(envelope, chosen)| chosen(&envelope)) {
                    self.update(|guard| {
                        if guard.schedule().still_has(slot, &entry)
                            && (selection.status)(guard.schedule().status(slot))
                        {
                            each(guard, slot, &mut found);
                        }
                    });
                }
            }
            between(found);
            if went_on.is_none() {
                return;
            }
        }
    }

    /// Takes the selected messages out of the buffers and the schedule, and hands each to `take`
    /// with the status that the message had. `count` tells the state how many have gone, with the entry
    /// of a message that was in the schedule.
    pub(super) fn extract(
        &self,
        selection: Selection<'_>,
        count: impl Fn(&mut QueueGuard<'_, T>, usize, Option<&Entry>),
        mut take: impl FnMut(Removed<T>, Status),
    ) {
        let mut take_buffered = |unacked: Unacked<T>| take(unacked.into(), Status::Ready);
        match selection.envelope {
            _ if !(selection.status)(Status::Ready) => {}
            None => {
                let all = self.update(|guard| {
                    count(guard, guard.state.buffers.len(), None);
                    mem::take(&mut guard.state.buffers)
                });
                all.into_unacked().for_each(take_buffered);
            }
            Some(chosen) => {
                let (mut from, end) = (Some(0), self.update(|guard| guard.state.next_seq));
                while let Some(start) = from.filter(|start| *start < end) {
                    let mut found = MessageBuffer::default();
                    self.update_slice(|guard| {
                        from = guard.state.buffers.extract_to(start, &mut found, chosen);
                        count(guard, found.len(), None);
                    });
                    std::iter::from_fn(|| found.pop()).for_each(&mut take_buffered);
                }
            }
        }
        let remove = |guard: &mut QueueGuard<'_, T>, slot, found: &mut Vec<_>| {
            let status = guard.schedule().status(slot);
            let removed = guard.schedule().remove(slot);
            count(guard, 1, Some(&removed.entry));
            found.push((removed, status));
        };
        self.sweep(selection, remove, |found| {
            found.into_iter().for_each(|(removed, status)| take(removed, status))
        });
    }

    pub fn purge(&self) -> Result<usize> {
        self.update(|guard| {
            guard.check_changeable().map(|()| guard.state.was_purged = guard.state.is_filling)
        })?;
        let mut count = 0;
        self.extract(Selection::ALL, count_as(Removal::Purged), |Removed { entry, message }, _| {
            self.record(&entry, || Change::Removed);
            count += 1;
            drop_each(message);
        });
        Ok(count)
    }

    /// Empties a deleted queue.
    pub(super) fn drop_all(&self) {
        self.extract(Selection::ALL, count_as(Removal::Purged), |Removed { entry, mut message }, _| {
            self.record(&entry, || Change::Removed);
            message.iter_mut().for_each(|message| message.tell_upstream(|_| CopyFailure::QueueDeleted));
            drop_each(message);
        });
    }

    /// Runs `empty`, while messages that are due leave alone the room that it frees.
    pub(super) fn while_emptying<R>(&self, empty: impl FnOnce() -> R) -> R {
        self.update(|guard| guard.state.emptying += 1);
        let result = empty();
        self.update(|guard| guard.state.emptying -= 1);
        result
    }

    pub fn take_all(&self) -> Vec<Message<T>> {
        self.while_emptying(|| self.take_selected(Selection::ALL, Removal::Taken))
    }

    pub fn take_parked(&self) -> Vec<Message<T>> {
        self.take_selected(Selection::PARKED, Removal::Taken)
    }

    pub fn cancel(&self, id: &str) -> Result<Vec<Message<T>>> {
        self.update(|guard| guard.check_changeable())?;
        let has_id = |envelope: &Envelope| envelope.properties().id.as_deref() == Some(id);
        Ok(self.take_selected(Selection { envelope: Some(&has_id), ..Selection::ALL }, Removal::Cancelled))
    }

    /// The parked messages and then the others, each oldest first.
    fn take_selected(&self, selection: Selection<'_>, removal: Removal) -> Vec<Message<T>> {
        let mut taken = Vec::new();
        self.extract(selection, count_as(removal), |removed, status| {
            let entry = removed.entry;
            let Some(mut message) = self.load(removed) else {
                return self.update(|guard| {
                    *removal.term(&mut guard.state.books) -= 1;
                    guard.forget_unreadable();
                });
            };
            self.record(&entry, || Change::Removed);
            message.ack_upstream();
            show_parking(&mut message.envelope, status);
            taken.push((message.parking().is_none(), entry.seq, message));
        });
        taken.sort_by_key(|(is_waiting, seq, _)| (*is_waiting, *seq));
        taken.into_iter().map(|(.., message)| message).collect()
    }

    /// Copies of the oldest parked messages, without their bodies.
    pub fn peek_parked(&self, max: usize) -> Vec<Message<()>> {
        let mut oldest = Vec::new();
        let note = |guard: &mut QueueGuard<'_, T>, slot, found: &mut Vec<_>| {
            let schedule = guard.schedule();
            let envelope = schedule.message(slot).map(|message| message.envelope.clone());
            found.push((schedule.entry(slot), schedule.status(slot), envelope));
        };
        let keep_oldest = |oldest: &mut Vec<(Entry, _, _)>| {
            oldest.sort_by_key(|(entry, ..)| entry.seq);
            oldest.truncate(max);
        };
        self.sweep(Selection::PARKED, note, |found| {
            oldest.extend(found);
            if oldest.len() / 2 > max {
                keep_oldest(&mut oldest);
            }
        });
        keep_oldest(&mut oldest);
        let copy = |(entry, status, envelope): (_, _, Option<Envelope>)| {
            let mut envelope = envelope.or_else(|| self.stored_envelopes([&entry]).pop().flatten())?;
            show_parking(&mut envelope, status);
            Some(Message { body: (), envelope }.acked_upstream())
        };
        oldest.into_iter().filter_map(copy).collect()
    }

    /// Parked messages join the back as if new: with no attempts spent, and a fresh time to live.
    pub fn replay_parked(&self) -> usize {
        let (total, mut count) = (self.update(|guard| guard.state.counts().parked), 0);
        loop {
            let slice = SLICE.min(total - count);
            let replayed =
                self.update_slice(|guard| (0..slice).take_while(|_| guard.replay_oldest()).count());
            count += replayed;
            if replayed < SLICE {
                return count;
            }
        }
    }
}

impl<T: Send + 'static> QueueGuard<'_, T> {
    pub(super) fn check_exists(&self) -> Result<()> {
        match self.state.phase {
            Phase::Deleted => Err(Error::Deleted(Resource::queue(&self.queue.spec.name))),
            _ => Ok(()),
        }
    }

    fn check_changeable(&self) -> Result<()> {
        self.check_exists()?;
        if self.is_sealed() { Err(Error::Closed) } else { Ok(()) }
    }

    /// Returns whether there was a message to replay.
    fn replay_oldest(&mut self) -> bool {
        let Some(slot) = self.schedule().oldest_parked().filter(|_| self.check_changeable().is_ok()) else {
            return false;
        };
        let ttl = Nanos(self.schedule().entry(slot).expires.0).min(self.queue.ttl.unwrap_or(Nanos::FOREVER));
        if let Some(message) = self.schedule().message_mut(slot) {
            message.envelope.history_mut().start_again();
        }
        let expires = self.now().after(ttl);
        self.send_to_back(slot, expires);
        true
    }

    /// How long until a delay or a backoff next ends.
    pub(super) fn time_to_next_due(&mut self) -> Option<std::time::Duration> {
        let due = self.state.schedule.as_ref()?.first_delay_end();
        (due != Time::NEVER).then(|| due.since(self.now()))
    }
}

/// Which call takes messages out.
#[derive(Clone, Copy, PartialEq)]
enum Removal {
    Purged,
    Cancelled,
    Taken,
}

impl Removal {
    fn term(self, books: &mut QueueStats) -> &mut u64 {
        match self {
            Self::Purged => &mut books.purged,
            Self::Cancelled => &mut books.cancelled,
            Self::Taken => &mut books.taken,
        }
    }
}

fn count_as<T: Send + 'static>(removal: Removal) -> impl Fn(&mut QueueGuard<'_, T>, usize, Option<&Entry>) {
    move |guard, count, entry| {
        *removal.term(&mut guard.state.books) += count as u64;
        entry.into_iter().for_each(|entry| guard.release_identity(entry, removal == Removal::Taken));
    }
}

/// Makes [`Message::parking`] say why a message that is leaving its queue was parked.
fn show_parking(envelope: &mut Envelope, status: Status) {
    if let Status::Parked(reason, obstacle) = status {
        let history = envelope.history_mut();
        history.parking = Some(Parking { reason, obstacle, attempts: history.failures });
    }
}
