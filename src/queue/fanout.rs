//! One lock over the back buffers of several queues, so that a stream of fanout publishes takes one
//! lock each, and not one for each queue.
//!
//! A publisher that has just pushed to all of its queues moves their bodies into a [`FanoutBuffer`].
//! Later messages join them there, until the room runs out or anyone locks one of the queues. That
//! stops the fanout buffer for good, and brings that queue's bodies back. So no operation ever sees a
//! queue with messages elsewhere, and every promise holds as if they had been pushed one by one:
//!
//! - *Order*: a message that enters one of the queues by another way stops the fanout buffer first.
//! - *Capacity*: the room is the least of the queues' allowances.
//! - *Waking*: a fanout buffer starts only where no consumer sleeps, and going to sleep locks the queue.
//!
//! Its lock is a leaf.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::buffer::push_body;
use super::state::State;
use super::{InboxGuard, MessageBuffer};
use crate::message::Envelope;
use crate::sync::{AtomicUsize, Lock};

pub(crate) struct FanoutBuffer<T> {
    contents: Lock<Contents<T>>,
    /// How many more messages fit. It is written only under the lock, and stopping sets it to 0.
    room: AtomicUsize,
}

struct Contents<T> {
    /// For each queue, the bodies that its back buffer had and the bodies pushed since.
    per_queue: Vec<VecDeque<T>>,
    /// Of the messages pushed since.
    envelopes: MessageBuffer<()>,
}

/// A queue's hold on a fanout buffer.
pub(super) struct FanoutLink<T> {
    buffer: Arc<FanoutBuffer<T>>,
    index: usize,
}

impl<T: Send + 'static> FanoutBuffer<T> {
    /// Starts a buffer for `room` more messages, in the memory of `old` if no queue still holds `old`.
    /// Each inbox must have that much room, and no sleeping consumer.
    pub fn start(old: Option<Arc<Self>>, inboxes: &mut [InboxGuard<'_, T>], room: usize) -> Arc<Self> {
        let new = || {
            let contents = Lock::new(Contents { per_queue: Vec::new(), envelopes: MessageBuffer::default() });
            Arc::new(Self { contents, room: AtomicUsize::new(0) })
        };
        let buffer = old.filter(|old| Arc::strong_count(old) == 1).unwrap_or_else(new);
        let mut contents = buffer.contents.lock();
        buffer.room.store(room, Relaxed);
        contents.envelopes.clear();
        contents.per_queue.clear();
        contents.per_queue.extend(inboxes.iter_mut().enumerate().map(|(index, inbox)| {
            inbox.state.fanout = Some(FanoutLink { buffer: Arc::clone(&buffer), index });
            mem::take(&mut inbox.state.buffers.back.bodies)
        }));
        drop(contents);
        buffer
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.room.load(Relaxed) > 0
    }

    /// Takes the body and all of its copies, or returns `false` and takes nothing.
    #[inline]
    pub fn push(&self, body: &mut Option<T>, copies: &mut [Option<T>], envelope: &Envelope) -> bool {
        let mut contents = self.contents.lock();
        let Some(room) = self.room.load(Relaxed).checked_sub(1) else { return false };
        self.room.store(room, Relaxed);
        let count = contents.envelopes.len() as u64;
        contents.envelopes.push(|| Some(()), envelope, count);
        if let Some((first, others)) = contents.per_queue.split_first_mut() {
            push_body(first, || body.take());
            others.iter_mut().zip(copies).for_each(|(bodies, copy)| push_body(bodies, || copy.take()));
        }
        true
    }

    /// How many messages have been pushed.
    pub fn len(&self) -> usize {
        self.contents.lock().envelopes.len()
    }
}

impl<T> State<T> {
    /// Must follow each locking of a queue.
    #[inline]
    pub(super) fn stop_fanout(&mut self) {
        if self.fanout.is_some() {
            self.take_back_bodies();
        }
    }

    #[inline(never)]
    fn take_back_bodies(&mut self) {
        let Some(FanoutLink { buffer, index }) = self.fanout.take() else { return };
        let mut contents = buffer.contents.lock();
        buffer.room.store(0, Relaxed);
        self.buffers.back.bodies = mem::take(&mut contents.per_queue[index]);
        for (envelope, len) in contents.envelopes.runs() {
            self.buffers.back.add_run(envelope, self.next_seq, len);
            self.next_seq += len as u64;
            self.plain_room -= len;
        }
    }

    /// How many messages the back buffer has, without stopping a fanout buffer.
    pub(super) fn back_len(&self) -> usize {
        match &self.fanout {
            Some(FanoutLink { buffer, index }) => buffer.contents.lock().per_queue[*index].len(),
            None => self.buffers.back.len(),
        }
    }
}
