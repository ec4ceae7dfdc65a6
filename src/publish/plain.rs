//! The shortcut for plain messages to plain queues. It pushes as many as the queues have granted room
//! for, and leaves every other case to admission.

use std::sync::Arc;

use smallvec::SmallVec;

use super::outgoing::{Copies, Outgoing};
use super::route::{Destination, Route};
use crate::message::Envelope;
use crate::queue::{FanoutBuffer, InboxGuard, Queue};
use crate::sync::{AdaptiveSkip, Deferred};

/// How many messages a fanout buffer must take to repay starting it.
const WORTH_A_BUFFER: usize = 4;
/// Bounds the memory that a stopped fanout buffer keeps for its envelopes.
const MAX_BUFFERED: usize = 1024;

/// What publishing to several queues keeps from one message to the next.
pub(super) struct Scratch<T> {
    fanout: Fanout<T>,
    /// Empty, and kept for its memory.
    copies: Option<Box<Copies<T>>>,
}

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        Self { fanout: Fanout::default(), copies: None }
    }
}

impl<T> Scratch<T> {
    /// Lends the memory for copies. A message that has to wait keeps that memory.
    #[inline]
    pub fn lend_to(&mut self, message: &mut Outgoing<T>) {
        message.copies = message.copies.take().or(self.copies.take());
    }

    #[inline]
    pub fn take_back_from(&mut self, message: &mut Outgoing<T>) {
        self.copies = message.copies.take();
        self.copies.iter_mut().for_each(|copies| copies.clear());
    }
}

/// Returns how many queues took the message, or `None` if the message must be admitted. The message then
/// keeps any clones that were made here.
#[inline(always)]
pub(super) fn push_plain<T: Send + 'static>(
    route: &Arc<Route<T>>,
    envelope: &Envelope,
    body: &mut Option<T>,
    message: &mut Outgoing<T>,
    scratch: Option<&mut Scratch<T>>,
    is_only_try: bool,
    clone: impl Fn(&T) -> T,
) -> Option<usize> {
    if let [Destination::Queue(queue)] = &route.destinations[..] {
        return push_to_one(
            queue,
            envelope,
            || body.take().or_else(|| message.body.take()),
            |mut wakes| wakes.run(),
        );
    }
    message.load(body);
    let scratch = scratch?;
    scratch.lend_to(message);
    let queues = scratch.fanout.push(route, envelope, message, is_only_try, clone)?;
    scratch.take_back_from(message);
    Some(queues)
}

#[inline(always)]
pub(super) fn push_to_one<T: Send + 'static>(
    queue: &Queue<T>,
    envelope: &Envelope,
    take_body: impl FnOnce() -> Option<T>,
    wake: impl FnOnce(Deferred),
) -> Option<usize> {
    if !queue.takes_plain() {
        return None;
    }
    let mut inbox = queue.lock_inbox();
    if inbox.room(1) == 0 {
        return None;
    }
    inbox.push(take_body, envelope);
    let queues = inbox.receivers();
    if inbox.has_sleepers() {
        wake(inbox.unlock_and_wake());
    }
    Some(queues)
}

/// The one queue of a plain route, if publishers already wait there for room. Joining their line then needs
/// no verdict, since a queue that has room after all wakes the newcomer at once.
#[inline]
pub(super) fn queue_with_line<T: Send + 'static>(route: &Route<T>) -> Option<&Queue<T>> {
    route.queues().next().filter(|queue| route.destinations.len() == 1 && !queue.takes_plain())
}

/// Locks all of a plain route's queues, and lets `push` use the least of their room, up to `wanted`.
/// Returns that room and how many queues get each message, or `None` if some queue has granted no room.
#[inline]
pub(super) fn with_inboxes<T: Send + 'static>(
    route: &Route<T>,
    wanted: usize,
    push: impl FnOnce(&mut [InboxGuard<'_, T>], usize),
) -> Option<(usize, usize)> {
    let (mut inboxes, mut room) = (SmallVec::<[_; 16]>::with_capacity(route.destinations.len()), wanted);
    for queue in route.queues() {
        let mut inbox = queue.lock_inbox();
        room = inbox.room(room);
        if room == 0 {
            return None;
        }
        inboxes.push(inbox);
    }
    push(&mut inboxes, room);
    let queues = inboxes.iter().map(InboxGuard::receivers).sum();
    let mut deferred = Deferred::default();
    inboxes
        .drain(..)
        .filter(InboxGuard::has_sleepers)
        .for_each(|inbox| deferred.append(inbox.unlock_and_wake()));
    deferred.run();
    Some((room, queues))
}

/// Pushes to several queues, through a fanout buffer where that pays.
struct Fanout<T> {
    buffer: Option<Arc<FanoutBuffer<T>>>,
    /// The route that `buffer` may still be open for.
    open_for: Option<Arc<Route<T>>>,
    /// How many queues get each message in `buffer`.
    queues: usize,
    buffering: AdaptiveSkip,
}

impl<T> Default for Fanout<T> {
    fn default() -> Self {
        Self { buffer: None, open_for: None, queues: 0, buffering: AdaptiveSkip::default() }
    }
}

impl<T: Send + 'static> Fanout<T> {
    #[inline(never)]
    fn push(
        &mut self,
        route: &Arc<Route<T>>,
        envelope: &Envelope,
        message: &mut Outgoing<T>,
        is_only_try: bool,
        clone: impl Fn(&T) -> T,
    ) -> Option<usize> {
        // A fanout buffer keeps its envelopes after their messages have gone, so they must own nothing.
        let is_open_for_route = self.open_for.as_ref().is_some_and(|other| Arc::ptr_eq(other, route));
        let open = self
            .buffer
            .as_ref()
            .filter(|buffer| is_open_for_route && envelope.is_bare() && buffer.has_room());
        if open.is_none() && is_only_try {
            with_inboxes(route, 1, |_, _| {})?;
        }
        message.clone_for(route.destinations.len(), clone);
        let (body, copies) = (&mut message.body, message.copies.as_mut()?);
        if open.is_some_and(|buffer| buffer.push(body, &mut copies.clones, envelope)) {
            return Some(self.queues);
        }
        if let Some(buffer) = self.open_for.take().and(self.buffer.as_ref()) {
            self.buffering.record(buffer.len() >= WORTH_A_BUFFER);
        }
        let wanted = if envelope.is_bare() && self.buffering.is_on() { MAX_BUFFERED } else { 1 };
        let push = |inboxes: &mut [InboxGuard<'_, T>], room| {
            let bodies = std::iter::once(body).chain(&mut copies.clones);
            inboxes.iter_mut().zip(bodies).for_each(|(inbox, body)| inbox.push(|| body.take(), envelope));
            if room > WORTH_A_BUFFER && !inboxes.iter().any(InboxGuard::has_sleepers) {
                self.buffer = Some(FanoutBuffer::start(self.buffer.take(), inboxes, room - 1));
                self.open_for = Some(Arc::clone(route));
            }
        };
        (_, self.queues) = with_inboxes(route, wanted, push)?;
        Some(self.queues)
    }
}
