//! One subscription to a queue: the ways to take from it, and the one way to wait for it.
//!
//! Every receive is the same loop: take, or else wait until taking is worth trying again. Waiting
//! never takes a message, so a cancelled wait cannot lose one.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use super::bell::Bell;
use super::{Batch, Delivery, Lease};
use crate::error::{RecvError, Result};
use crate::message::Message;
use crate::queue::{Lane, Place, Queue, Watcher};
use crate::sync::{Budget, Patience, run_blocking};
use crate::timer::{Caller, Deadline};
use crate::topology::Hub;

pub(super) struct Inlet<T: Send + 'static> {
    pub lease: Arc<Lease<T>>,
    /// Messages that a private listener has taken from its queue and not yet given out.
    lane: Lane<T>,
    /// How many have been given out that way, or `None` if this queue hands over no lanes.
    served: Option<u64>,
    place: Place,
    bell: Option<Box<Bell>>,
    budget: Budget,
}

/// The ways to take. Each returns `None` if nothing is ready.
impl<T: Send + 'static> Inlet<T> {
    #[inline(always)]
    pub fn delivery(&mut self) -> Option<Delivery<T>> {
        self.lease.deliver()
    }

    pub fn deliveries(&mut self, max: usize) -> Option<Batch<T>> {
        Batch::take(&self.lease, max.max(1))
    }

    #[inline(always)]
    pub fn message(&mut self) -> Option<Message<T>> {
        let queue = &self.lease.queue;
        if let Some(served) = &mut self.served {
            if self.lane.is_empty() {
                queue.hand_over(&mut self.lane);
            }
            if !self.lane.is_empty() {
                *served += 1;
                queue.count_served(*served, self.lane.len() == 1);
                return self.lane.pop();
            }
        }
        self.message_from_queue()
    }

    #[inline]
    fn message_from_queue(&mut self) -> Option<Message<T>> {
        let loan = self.lease.queue.lend()?;
        self.lease.queue.ack(1, [&loan]);
        Some(loan.message)
    }

    pub fn messages(&mut self, max: usize) -> Option<Vec<Message<T>>> {
        if self.lane.is_empty() {
            return Some(self.deliveries(max)?.ack_into_loans().map(|loan| loan.message).collect());
        }
        (0..max.clamp(1, self.lane.len())).map(|_| self.message()).collect()
    }
}

/// The ways to wait.
impl<T: Send + 'static> Inlet<T> {
    pub fn new(hub: &Arc<Hub>, queue: &Arc<Queue<T>>) -> Result<Self> {
        queue.add_consumer()?;
        Ok(Self {
            lease: Lease::new(hub, queue, None),
            lane: Lane::default(),
            served: queue.hands_over_lanes().then(|| queue.served()),
            place: Place::default(),
            bell: None,
            budget: Budget::default(),
        })
    }

    /// Deliveries that are already out do not count against the new limit.
    pub fn set_prefetch(&mut self, limit: Option<usize>) {
        self.stop_waiting();
        self.lease = Lease::new(&self.lease.hub, &self.lease.queue, limit);
        self.arm_bell();
    }

    #[inline(always)]
    fn take<R>(&mut self, take: &mut impl FnMut(&mut Self) -> Option<R>) -> Option<R> {
        if self.bell.is_none() {
            return take(self);
        }
        self.take_and_arm(take)
    }

    #[inline(never)]
    fn take_and_arm<R>(&mut self, take: &mut impl FnMut(&mut Self) -> Option<R>) -> Option<R> {
        let taken = take(self);
        if taken.is_none() {
            self.bell.iter().for_each(|bell| bell.silence());
        }
        self.arm_bell();
        taken
    }

    fn arm_bell(&mut self) {
        if let Some(bell) = &mut self.bell {
            bell.arm(&self.lease, !self.lane.is_empty());
        }
    }

    pub fn ready(&mut self) -> crossbeam_channel::Receiver<()> {
        let receiver = self.bell.get_or_insert_with(Bell::new).receiver.clone();
        self.arm_bell();
        receiver
    }

    #[inline(always)]
    pub fn try_recv<R>(&mut self, mut take: impl FnMut(&mut Self) -> Option<R>) -> Result<R, RecvError> {
        loop {
            match self.take(&mut take) {
                Some(taken) => return Ok(taken),
                None => self.lease.check()?,
            }
        }
    }

    /// It also gives up, with `Timeout`, if `interrupted` is true when the thread is unparked.
    #[inline(always)]
    pub fn recv<R>(
        &mut self,
        timeout: Duration,
        interrupted: impl Fn() -> bool,
        mut take: impl FnMut(&mut Self) -> Option<R>,
    ) -> Result<R, RecvError> {
        let mut wait = ThreadWait { timeout, patience: Patience::default() };
        loop {
            match self.take(&mut take) {
                Some(taken) => return Ok(taken),
                None => self.hold(&mut wait, &interrupted)?,
            }
        }
    }

    #[cold]
    fn hold(&mut self, wait: &mut ThreadWait, interrupted: &dyn Fn() -> bool) -> Result<(), RecvError> {
        let Self { lease, place, .. } = self;
        let is_stirred =
            || lease.window.as_ref().is_none_or(|window| window.free() > 0) && lease.queue.is_stirred();
        if !wait.timeout.is_zero() && wait.patience.hold(1, is_stirred) {
            return Ok(());
        }
        let mut deadline = Deadline::new(&lease.hub.services.clocks, wait.timeout);
        let outcome = run_blocking(deadline.wait(Caller::Thread, |waker| match interrupted() {
            true => Poll::Ready(Err(RecvError::Timeout)),
            false => lease.queue.poll_ready(place, lease.window.as_ref(), Some((waker, Watcher::Committed))),
        }));
        wait.timeout = deadline.remaining();
        drop(deadline);
        self.leave();
        outcome.unwrap_or(Err(RecvError::Timeout))
    }

    #[inline(always)]
    pub fn recv_async<R>(
        &mut self,
        mut take: impl FnMut(&mut Self) -> Option<R>,
    ) -> impl Future<Output = Result<R, RecvError>> {
        let mut waiting = Waiting(self);
        poll_fn(move |context| waiting.inlet().poll_recv(context, Watcher::Committed, &mut take))
    }

    #[inline(always)]
    pub fn poll_recv<R>(
        &mut self,
        context: &Context<'_>,
        watcher: Watcher,
        take: &mut impl FnMut(&mut Self) -> Option<R>,
    ) -> Poll<Result<R, RecvError>> {
        ready!(self.budget.poll_spend(context, 1));
        loop {
            match self.take(take) {
                Some(taken) => return Poll::Ready(Ok(taken)),
                None => ready!(self.poll_ready(context.waker(), watcher))?,
            }
        }
    }

    #[cold]
    fn poll_ready(&mut self, waker: &Waker, watcher: Watcher) -> Poll<Result<(), RecvError>> {
        let poll =
            self.lease.queue.poll_ready(&mut self.place, self.lease.window.as_ref(), Some((waker, watcher)));
        if poll.is_pending() {
            self.budget = Budget::default();
        }
        poll
    }

    #[inline(always)]
    fn leave(&mut self) {
        if self.place.is_taken() {
            self.lease.queue.leave(&mut self.place);
        }
    }

    fn stop_waiting(&mut self) {
        self.leave();
        if let Some(bell) = &mut self.bell {
            self.lease.queue.leave(&mut bell.place);
        }
    }
}

/// What is left of one blocking receive's wait.
struct ThreadWait {
    timeout: Duration,
    patience: Patience,
}

/// Gives up its place in line when the future that holds it is dropped.
struct Waiting<'a, T: Send + 'static>(&'a mut Inlet<T>);

impl<T: Send + 'static> Waiting<'_, T> {
    #[inline(always)]
    fn inlet(&mut self) -> &mut Inlet<T> {
        self.0
    }
}

impl<T: Send + 'static> Drop for Waiting<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.leave();
    }
}

impl<T: Send + 'static> Drop for Inlet<T> {
    fn drop(&mut self) {
        self.stop_waiting();
        let Lease { queue, hub, .. } = &*self.lease;
        if !self.lane.is_empty() {
            queue.count_unserved(self.lane.len());
        }
        if queue.remove_consumer() && queue.spec.options.auto_delete {
            hub.delete_if_unused(&queue.spec);
        }
    }
}
