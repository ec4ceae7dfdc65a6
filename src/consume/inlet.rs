//! One subscription to a queue: its state, and the one way to wait for it.
//!
//! Every receive is the same loop: take, or else wait until taking is worth trying again. Waiting
//! never takes a message, so a cancelled wait cannot lose one.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use super::Lease;
use super::bell::Bell;
use super::take::Take;
use crate::error::{RecvError, Result};
use crate::queue::{Lane, Loan, Place, Queue, Watcher};
use crate::sync::{Budget, Gamble, Patience, run_blocking};
use crate::timer::{Caller, Deadline};
use crate::topology::Hub;

pub(super) struct Inlet<T: Send + 'static> {
    pub lease: Arc<Lease<T>>,
    /// Messages that a private listener has taken from its queue and not yet given out.
    pub lane: Lane<T>,
    /// A loan on its way out of a slow take. It is `None` between calls.
    pub staged: Option<Loan<T>>,
    /// Whether the last take suggests that the next message is in a lane.
    pub expects_lane: bool,
    place: Place,
    bell: Option<Box<Bell>>,
    budget: Budget,
    spinning: Gamble,
}

impl<T: Send + 'static> Inlet<T> {
    pub fn new(hub: &Arc<Hub>, queue: &Arc<Queue<T>>) -> Result<Self> {
        queue.add_consumer()?;
        Ok(Self {
            lease: Lease::new(hub, queue, None),
            lane: Lane::default(),
            staged: None,
            expects_lane: false,
            place: Place::default(),
            bell: None,
            budget: Budget::default(),
            spinning: Gamble::default(),
        })
    }

    /// Deliveries that are already out do not count against the new limit.
    pub fn set_prefetch(&mut self, limit: Option<usize>) {
        self.stop_waiting();
        self.lease = self.lease.renewed(limit, self.lease.is_patient);
        self.rearm_bell(true, false);
    }

    /// Whether it has a bell with no token, which the next take must see to.
    #[inline(always)]
    pub fn must_arm(&self) -> bool {
        self.bell.as_ref().is_some_and(|bell| bell.receiver.is_empty())
    }

    /// Follows every take. `has_own` is whether the lane has a message beyond the one being taken.
    #[inline]
    pub fn rearm_bell(&mut self, found: bool, has_own: bool) {
        if let Some(bell) = &mut self.bell {
            if !found {
                bell.silence();
            }
            bell.arm(&self.lease, has_own);
        }
    }

    pub fn ready(&mut self) -> crossbeam_channel::Receiver<()> {
        let receiver = self.bell.get_or_insert_with(Bell::new).receiver.clone();
        self.rearm_bell(true, !self.lane.is_empty());
        receiver
    }

    #[inline(always)]
    pub fn try_recv<K: Take<T>>(&mut self, take: K) -> Result<K::Taken, RecvError> {
        loop {
            match take.from(self) {
                Some(taken) => return Ok(taken),
                None => self.lease.check()?,
            }
        }
    }

    /// It also gives up, with `Timeout`, if `interrupted` is true when the thread is unparked.
    #[inline(always)]
    pub fn recv<K: Take<T>>(
        &mut self,
        timeout: Duration,
        interrupted: impl Fn() -> bool,
        take: K,
    ) -> Result<K::Taken, RecvError> {
        let mut wait = ThreadWait { timeout, patience: Patience::default() };
        loop {
            match take.from(self) {
                Some(taken) => return Ok(taken),
                None => self.hold(&mut wait, &interrupted)?,
            }
        }
    }

    #[cold]
    fn hold(&mut self, wait: &mut ThreadWait, interrupted: &dyn Fn() -> bool) -> Result<(), RecvError> {
        let Self { lease, place, spinning, .. } = self;
        let is_stirred =
            || lease.window.as_ref().is_none_or(|window| window.free() > 0) && lease.queue.is_stirred();
        if !wait.timeout.is_zero() && wait.patience.hold_if_it_pays(spinning, is_stirred) {
            return Ok(());
        }
        let mut deadline = Deadline::new(&lease.hub.services.clocks, wait.timeout);
        let outcome = run_blocking(deadline.wait(Caller::Thread, |waker| match interrupted() {
            true => Poll::Ready(Err(RecvError::Timeout)),
            false => lease.poll_ready(place, Some((waker, Watcher::Committed))),
        }));
        wait.timeout = deadline.remaining();
        drop(deadline);
        self.leave();
        outcome.unwrap_or(Err(RecvError::Timeout))
    }

    #[inline(always)]
    pub fn recv_async<K: Take<T>>(&mut self, take: K) -> Receiving<'_, T, K> {
        Receiving { inlet: self, take }
    }

    #[inline(always)]
    pub fn poll_recv<K: Take<T>>(
        &mut self,
        context: &Context<'_>,
        watcher: Watcher,
        take: K,
    ) -> Poll<Result<K::Taken, RecvError>> {
        ready!(self.budget.poll_spend(context, 1));
        if self.place.is_taken() {
            // This keeps its place if there is still nothing, and gives it up before a take. The queue
            // knows nothing of what is in the lane.
            if self.lane.is_empty() {
                ready!(self.poll_ready(context.waker(), watcher))?;
            } else {
                self.leave();
            }
        }
        loop {
            let Lease { queue, window, .. } = &*self.lease;
            if queue.journal().is_some() {
                let max = window.as_ref().map_or(take.max(), |window| take.max().min(window.free()));
                ready!(queue.poll_attempts_stored(max, context.waker()));
            }
            match take.from(self) {
                Some(taken) => return Poll::Ready(Ok(taken)),
                None => ready!(self.poll_ready(context.waker(), watcher))?,
            }
        }
    }

    #[cold]
    fn poll_ready(&mut self, waker: &Waker, watcher: Watcher) -> Poll<Result<(), RecvError>> {
        let poll = self.lease.poll_ready(&mut self.place, Some((waker, watcher)));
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

/// One async receive. Dropping it gives up its place in line.
pub(super) struct Receiving<'a, T: Send + 'static, K> {
    inlet: &'a mut Inlet<T>,
    take: K,
}

impl<T: Send + 'static, K: Take<T> + Unpin> Future for Receiving<'_, T, K> {
    type Output = Result<K::Taken, RecvError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let take = self.take;
        self.inlet.poll_recv(context, Watcher::Committed, take)
    }
}

impl<T: Send + 'static, K> Drop for Receiving<'_, T, K> {
    #[inline(always)]
    fn drop(&mut self) {
        self.inlet.leave();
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
            hub.delete_if_unused(&queue.spec, || false);
        }
    }
}
