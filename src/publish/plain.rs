//! The shortcut for plain messages to plain queues. It pushes as many as the queues have granted room
//! for, and leaves every other case to admission.

use std::sync::Arc;

use smallvec::SmallVec;

use super::outgoing::Outgoing;
use super::route::Route;
use crate::message::Envelope;
use crate::queue::{FanoutBuffer, InboxGuard, Queue};
use crate::stats::Receipt;
use crate::sync::{AdaptiveSkip, Deferred};

/// How many messages a fanout buffer must take to repay starting it.
const WORTH_A_BUFFER: usize = 4;
/// Bounds the memory that a stopped fanout buffer keeps for its envelopes.
const MAX_BUFFERED: usize = 1024;

/// `None` if the queue did not take the body.
#[inline(always)]
pub(super) fn push_to_one<T: Send + 'static>(
    queue: &Queue<T>,
    envelope: &Envelope,
    body: &mut Option<T>,
) -> Option<Receipt> {
    if !queue.takes_plain() {
        return None;
    }
    let mut inbox = queue.lock_inbox();
    if inbox.room(1) == 0 {
        return None;
    }
    inbox.push(body, envelope);
    let receipt = Receipt::taken_by(inbox.receivers());
    if inbox.has_sleepers() {
        inbox.unlock_and_wake().run();
    }
    Some(receipt)
}

/// Locks all of a plain route's queues, and lets `push` use the least of their room, up to `wanted`.
/// Returns that room and the receipt for each message, or `None` if some queue has granted no room.
#[inline]
pub(super) fn with_inboxes<T: Send + 'static>(
    route: &Route<T>,
    wanted: usize,
    push: impl FnOnce(&mut [InboxGuard<'_, T>], usize),
) -> Option<(usize, Receipt)> {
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
    let receipt = Receipt::taken_by(inboxes.iter().map(InboxGuard::receivers).sum());
    let mut deferred = Deferred::default();
    inboxes
        .drain(..)
        .filter(InboxGuard::has_sleepers)
        .for_each(|inbox| deferred.append(inbox.unlock_and_wake()));
    deferred.run();
    Some((room, receipt))
}

/// What publishing to several queues keeps from one message to the next.
pub(super) struct Fanout<T> {
    buffer: Option<Arc<FanoutBuffer<T>>>,
    /// The route that `buffer` may still be open for.
    open_for: Option<Arc<Route<T>>>,
    /// What each message in `buffer` gets.
    receipt: Receipt,
    buffering: AdaptiveSkip,
}

impl<T> Default for Fanout<T> {
    fn default() -> Self {
        Self { buffer: None, open_for: None, receipt: Receipt::default(), buffering: AdaptiveSkip::default() }
    }
}

impl<T: Send + 'static> Fanout<T> {
    /// `None` if the queues did not take the message, which then keeps any clones made here.
    #[inline(never)]
    pub fn push(
        &mut self,
        route: &Arc<Route<T>>,
        envelope: &Envelope,
        message: &mut Outgoing<T>,
        is_only_try: bool,
        clone: impl Fn(&T) -> T,
    ) -> Option<Receipt> {
        let is_open_for_route = self.open_for.as_ref().is_some_and(|other| Arc::ptr_eq(other, route));
        let open = self.buffer.as_ref().filter(|buffer| is_open_for_route && buffer.has_room());
        if open.is_none() && is_only_try {
            with_inboxes(route, 1, |_, _| {})?;
        }
        message.clone_for(route.destinations.len(), clone);
        let (body, copies) = (&mut message.body, message.copies.as_mut()?);
        if open.is_some_and(|buffer| buffer.push(body, &mut copies.clones, envelope)) {
            return Some(self.receipt);
        }
        if let Some(buffer) = self.open_for.take().and(self.buffer.as_ref()) {
            self.buffering.record(buffer.len() >= WORTH_A_BUFFER);
        }
        let wanted = if self.buffering.is_on() { MAX_BUFFERED } else { 1 };
        let push = |inboxes: &mut [InboxGuard<'_, T>], room| {
            let bodies = std::iter::once(body).chain(&mut copies.clones);
            inboxes.iter_mut().zip(bodies).for_each(|(inbox, body)| inbox.push(body, envelope));
            if room > WORTH_A_BUFFER && !inboxes.iter().any(InboxGuard::has_sleepers) {
                self.buffer = Some(FanoutBuffer::start(self.buffer.take(), inboxes, room - 1));
                self.open_for = Some(Arc::clone(route));
            }
        };
        (_, self.receipt) = with_inboxes(route, wanted, push)?;
        Some(self.receipt)
    }
}
