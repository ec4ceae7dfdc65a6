//! The four ways to take from a subscription without waiting. Each leaves the bell armed.
//!
//! A message is about a hundred bytes, written in pieces. Copying it whole soon afterwards stalls
//! the processor for longer than taking it does. So these are types and not closures, to be sure
//! that they are inlined, and their slow halves leave the message in the inlet instead of returning it.

use super::delivery::Origin;
use super::inlet::Inlet;
use super::{Batch, Delivery, Lease};
use crate::message::Message;
use crate::queue::Source;

pub(super) trait Take<T: Send + 'static>: Copy {
    type Taken;

    /// `None` if nothing is ready.
    fn from(self, inlet: &mut Inlet<T>) -> Option<Self::Taken>;

    /// The most messages that it takes.
    #[inline(always)]
    fn max(self) -> usize {
        1
    }
}

#[derive(Clone, Copy)]
pub(super) struct OneDelivery;

#[derive(Clone, Copy)]
pub(super) struct DeliveriesUpTo(pub usize);

#[derive(Clone, Copy)]
pub(super) struct OneMessage;

#[derive(Clone, Copy)]
pub(super) struct MessagesUpTo(pub usize);

impl<T: Send + 'static> Take<T> for OneDelivery {
    type Taken = Delivery<T>;

    #[inline(always)]
    fn from(self, inlet: &mut Inlet<T>) -> Option<Delivery<T>> {
        let Lease { queue, window, .. } = &*inlet.lease;
        if window.is_none() && !inlet.must_arm() && inlet.expects_lane {
            let tally = queue.tally.share();
            if let Some(loan) = queue.lend_quickly() {
                return Some(Delivery::new(loan, Origin::Tally(tally)));
            }
        }
        stage_delivery(inlet);
        inlet.lease.unstage(&mut inlet.staged)
    }
}

#[inline(never)]
fn stage_delivery<T: Send + 'static>(inlet: &mut Inlet<T>) {
    inlet.expects_lane = inlet.lease.lend(&mut inlet.staged) == Source::Lane;
    inlet.rearm_bell(inlet.staged.is_some(), false);
}

impl<T: Send + 'static> Take<T> for DeliveriesUpTo {
    type Taken = Batch<T>;

    fn max(self) -> usize {
        self.0.max(1)
    }

    fn from(self, inlet: &mut Inlet<T>) -> Option<Batch<T>> {
        let batch = Batch::take(&inlet.lease, self.0.max(1));
        inlet.rearm_bell(batch.is_some(), false);
        batch
    }
}

impl<T: Send + 'static> Take<T> for OneMessage {
    type Taken = Message<T>;

    #[inline(always)]
    fn from(self, inlet: &mut Inlet<T>) -> Option<Message<T>> {
        if inlet.lane.len() > 1 && !inlet.must_arm() {
            inlet.lease.queue.count_served(false);
        } else {
            stage_message(inlet);
        }
        inlet.lane.pop()
    }
}

/// Sees that the lane starts with the next message, if one is ready, and counts it as received.
#[inline(never)]
fn stage_message<T: Send + 'static>(inlet: &mut Inlet<T>) {
    let Inlet { lease, lane, staged, .. } = inlet;
    let queue = &lease.queue;
    if !lane.is_empty() || queue.hands_over_lanes() && queue.hand_over(lane) {
        queue.count_served(lane.len() == 1);
    } else {
        queue.lend(staged);
    }
    if let Some(loan) = staged.take() {
        queue.ack(1, [&loan.slip]);
        let message = loan.message.disclaimed();
        lane.push(message.body, &message.envelope);
    }
    inlet.rearm_bell(!inlet.lane.is_empty(), inlet.lane.len() > 1);
}

impl<T: Send + 'static> Take<T> for MessagesUpTo {
    type Taken = Vec<Message<T>>;

    fn max(self) -> usize {
        self.0.max(1)
    }

    fn from(self, inlet: &mut Inlet<T>) -> Option<Vec<Message<T>>> {
        if inlet.lane.is_empty() {
            return Some(
                DeliveriesUpTo(self.0)
                    .from(inlet)?
                    .ack_into_loans()
                    .map(|loan| loan.message.disclaimed())
                    .collect(),
            );
        }
        let count = self.0.clamp(1, inlet.lane.len());
        let mut messages = Vec::with_capacity(count);
        messages.extend((0..count).map_while(|_| OneMessage.from(inlet)));
        Some(messages)
    }
}
