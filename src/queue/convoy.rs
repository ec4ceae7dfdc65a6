//! A tail that several inboxes share, so that a stream of fanout publishes takes one lock each
//! instead of one per queue.
//!
//! A publisher that holds the doors of all its queues hitches a convoy to them. Later messages go on
//! the convoy, a copy per queue, until its room runs out or anyone locks one of those inboxes. That
//! stops the convoy for good and moves that queue's copies into its lane. So no operation ever sees
//! an inbox with messages still on a convoy, and every promise holds as if they had been pushed:
//!
//! - *Order*: whatever enters one of the queues by another way stops the convoy first, and so comes
//!   after all its messages in every queue.
//! - *Capacity*: its room is the least of its queues', and whatever takes room locks the inbox.
//! - *Waking*: it is hitched only where no consumer waits, and starting to wait locks the inbox.
//!
//! Its lock is a leaf.

use std::sync::Arc;

use super::{Inbox, Lane};
use crate::message::Envelope;
use crate::sync::Lock;

pub(crate) struct Convoy<T>(Lock<Cargo<T>>);

struct Cargo<T> {
    /// How many more messages it takes. Stopping sets it to 0.
    room: usize,
    /// How many queues there are.
    width: usize,
    /// A row per message and a column per queue.
    copies: Vec<Option<T>>,
    envelopes: Lane<()>,
}

/// An inbox's hold on a convoy.
pub(super) struct Hitch<T> {
    pub convoy: Arc<Convoy<T>>,
    pub column: usize,
}

impl<T> Convoy<T> {
    /// The most copies on board, which keeps a convoy in the processor's cache.
    pub const MAX_COPIES: usize = 256 * 1024 / size_of::<(Option<T>, u8)>();

    /// A convoy for `room` messages to `width` queues, in the memory of `old` if that is free.
    pub fn start(old: Option<Arc<Self>>, width: usize, room: usize) -> Arc<Self> {
        let fresh = || {
            Arc::new(Self(Lock::new(Cargo { room, width, copies: Vec::new(), envelopes: Lane::default() })))
        };
        let Some(convoy) = old.filter(|old| Arc::strong_count(old) == 1) else { return fresh() };
        let mut cargo = convoy.0.lock();
        cargo.copies.clear();
        cargo.envelopes.clear();
        (cargo.room, cargo.width) = (room, width);
        drop(cargo);
        convoy
    }

    /// Takes all of `copies`, which has one per queue, or returns `false` and takes none.
    #[inline]
    pub fn load(&self, copies: &mut Vec<Option<T>>, envelope: &Envelope) -> bool {
        let mut cargo = self.0.lock();
        if cargo.room == 0 {
            return false;
        }
        cargo.room -= 1;
        cargo.envelopes.push((), envelope);
        cargo.copies.append(copies);
        true
    }

    /// How many messages it has taken.
    pub fn len(&self) -> usize {
        self.0.lock().envelopes.len()
    }
}

impl<T> Inbox<T> {
    /// How many messages it has, without stopping its convoy.
    pub(super) fn waiting(&self) -> usize {
        self.lane.len() + self.hitch.as_ref().map_or(0, |hitch| hitch.convoy.len())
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
        let Some(Hitch { convoy, column }) = self.hitch.take() else { return };
        let Cargo { room, width, copies, envelopes } = &mut *convoy.0.lock();
        *room = 0;
        self.pushed += envelopes.len() as i64;
        let mut rest = &mut copies[..];
        for (envelope, len) in envelopes.runs() {
            let (run, later) = rest.split_at_mut(len * *width);
            let own = run
                .chunks_exact_mut(*width)
                .map(|row| row[column].take().expect("a column is unloaded once"));
            self.lane.extend(own, envelope);
            rest = later;
        }
    }
}
