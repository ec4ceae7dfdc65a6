//! One lock over the lanes of several inboxes, so that a stream of fanout publishes takes one lock
//! each instead of one per queue.
//!
//! A publisher that holds the doors of all its queues moves their lanes' bodies onto a convoy. Later
//! messages join them there until its room runs out or anyone locks one of those inboxes. That stops
//! the convoy for good and brings that queue's bodies back. So no operation ever sees an inbox with
//! messages still on a convoy, and every promise holds as if they had been pushed one by one:
//!
//! - *Order*: whatever enters one of the queues by another way stops the convoy first, and so comes
//!   after all its messages in every queue.
//! - *Capacity*: its room is the least of its queues', and whatever takes room locks the inbox.
//! - *Waking*: it is hitched only where no consumer waits, and starting to wait locks the inbox.
//!
//! Its lock is a leaf.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::lane::push_back;
use super::{Door, Inbox, Lane};
use crate::message::Envelope;
use crate::sync::Lock;

pub(crate) struct Convoy<T>(Lock<Cargo<T>>);

struct Cargo<T> {
    /// How many more messages it takes. Stopping sets it to 0.
    room: usize,
    /// For each queue, the bodies that its lane had and those loaded since.
    wagons: Vec<VecDeque<T>>,
    /// Of the messages loaded since.
    envelopes: Lane<()>,
}

/// An inbox's hold on a convoy.
pub(super) struct Hitch<T> {
    convoy: Arc<Convoy<T>>,
    wagon: usize,
}

impl<T: Send + 'static> Convoy<T> {
    /// Starts one for `room` more messages, in the memory of `old` if that is free. Each door must
    /// have just been pushed to, and have no waiters.
    pub fn start(old: Option<Arc<Self>>, doors: &mut [Door<'_, T>], room: usize) -> Arc<Self> {
        let fresh =
            || Arc::new(Self(Lock::new(Cargo { room, wagons: Vec::new(), envelopes: Lane::default() })));
        let convoy = old.filter(|old| Arc::strong_count(old) == 1).unwrap_or_else(fresh);
        let mut cargo = convoy.0.lock();
        cargo.room = room;
        cargo.envelopes.clear();
        cargo.wagons.clear();
        cargo.wagons.extend(doors.iter_mut().enumerate().map(|(wagon, door)| {
            door.inbox.hitch = Some(Hitch { convoy: Arc::clone(&convoy), wagon });
            door.inbox.lane.lend_bodies()
        }));
        drop(cargo);
        convoy
    }

    /// Takes all of `copies`, which has one per queue, or returns `false` and takes none.
    #[inline]
    pub fn load(&self, copies: &mut Vec<T>, envelope: &Envelope) -> bool {
        let mut cargo = self.0.lock();
        if cargo.room == 0 {
            return false;
        }
        cargo.room -= 1;
        cargo.envelopes.push((), envelope);
        cargo.wagons.iter_mut().zip(copies.drain(..)).for_each(|(wagon, body)| push_back(wagon, body));
        true
    }

    /// How many messages it has been loaded with.
    pub fn len(&self) -> usize {
        self.0.lock().envelopes.len()
    }
}

impl<T> Inbox<T> {
    /// How many messages it has, without stopping its convoy.
    pub(super) fn waiting(&self) -> usize {
        match &self.hitch {
            Some(Hitch { convoy, wagon }) => convoy.0.lock().wagons[*wagon].len(),
            None => self.lane.len() + self.arrivals.len(),
        }
    }

    /// Must follow each locking of an inbox.
    #[inline(always)]
    pub(super) fn unhitch(&mut self) {
        if self.hitch.is_some() {
            self.unload();
        }
    }

    #[inline(never)]
    fn unload(&mut self) {
        let Some(Hitch { convoy, wagon }) = self.hitch.take() else { return };
        let mut cargo = convoy.0.lock();
        cargo.room = 0;
        self.pushed += cargo.envelopes.len() as i64;
        self.lane.take_back(mem::take(&mut cargo.wagons[wagon]), &cargo.envelopes);
    }
}
