//! One subscription to a queue, and its three ways to receive: at once, on a thread and on a task.
//!
//! A message is taken only by the call or the poll that returns it, so a cancelled wait loses none.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::ready::ReadyChannel;
use super::shared::{ConsumerShared, Waiting};
use crate::error::{RecvError, Result};
use crate::queue::{Interest, Place, Queue, Reader, Sink, Taker};
use crate::sync::{AdaptiveSkip, Budget, SpinWait, run_blocking};
use crate::timer::{Caller, Deadline};
use crate::topology::Hub;

pub(super) struct Subscription<T: Send + 'static> {
    pub shared: Arc<ConsumerShared<T>>,
    place: Place,
    ready: Option<Box<ReadyChannel>>,
    budget: Budget,
    spinning: AdaptiveSkip,
}

/// What one receive takes, and the form in which the user gets it.
pub(super) trait Take<T: Send + 'static>: Copy {
    type Sink: Sink<T> + Default;
    type Taken;

    fn max(self) -> usize;

    /// Takes from the queue's outbox, or from the copies of a log's reader, if that is enough.
    fn take_from_outbox(self, _: &Arc<ConsumerShared<T>>) -> Option<Self::Taken> {
        None
    }

    /// `sink` has at least one message.
    fn finish(self, shared: &Arc<ConsumerShared<T>>, sink: &mut Self::Sink) -> Self::Taken;
}

impl<T: Send + 'static> Subscription<T> {
    pub fn new(hub: &Arc<Hub>, queue: &Arc<Queue<T>>, acks_at_once: bool) -> Result<Self> {
        queue.add_consumer()?;
        Ok(Self::of(ConsumerShared::new(hub, queue, Taker { acks_at_once, ..Taker::default() })))
    }

    pub fn of_log(hub: &Arc<Hub>, reader: Arc<Reader<T>>) -> Self {
        let (queue, taker) = (Arc::clone(&reader.log), Taker { acks_at_once: true, ..Taker::default() });
        Self::of(Arc::new(ConsumerShared { queue, reader: Some(reader), taker, hub: Arc::clone(hub) }))
    }

    fn of(shared: Arc<ConsumerShared<T>>) -> Self {
        let (place, ready, budget, spinning) = Default::default();
        Self { shared, place, ready, budget, spinning }
    }

    /// Goes on in the listener's own queue, if its log has been split. Returns whether it has.
    #[cold]
    fn follow_split(&mut self) -> bool {
        let Some(queue) = self.shared.reader.as_ref().and_then(|reader| reader.own_queue()) else {
            return false;
        };
        self.stop_waiting();
        self.shared =
            ConsumerShared::new(&self.shared.hub, &queue, Taker { acks_at_once: true, ..Taker::default() });
        true
    }

    /// Deliveries that are already out do not count against the new taker's window.
    pub fn set_taker(&mut self, taker: Taker) {
        self.stop_waiting();
        self.shared = ConsumerShared::new(&self.shared.hub, &self.shared.queue, taker);
        self.arm_ready_channel(false);
    }

    pub fn ready(&mut self) -> crossbeam_channel::Receiver<()> {
        let receiver = self.ready.get_or_insert_with(ReadyChannel::new).receiver.clone();
        self.arm_ready_channel(false);
        receiver
    }

    #[inline(always)]
    pub fn try_recv<K: Take<T>>(&mut self, take: K) -> Result<K::Taken, RecvError> {
        self.receive(take, |this, sink| match this.poll_take(sink, take.max(), Waiting::No) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(RecvError::Empty),
        })
    }

    /// It also gives up, with `Timeout`, if `interrupted` is true when the thread is unparked.
    #[inline(always)]
    pub fn recv<K: Take<T>>(
        &mut self,
        timeout: Duration,
        interrupted: impl Fn() -> bool,
        take: K,
    ) -> Result<K::Taken, RecvError> {
        self.receive(take, |this, sink| this.wait_and_take(sink, take.max(), timeout, &interrupted))
    }

    #[inline]
    pub fn recv_async<K: Take<T>>(&mut self, take: K) -> Receiving<'_, T, K> {
        Receiving { subscription: self, take }
    }

    #[inline(always)]
    pub fn poll_recv<K: Take<T>>(
        &mut self,
        context: &Context<'_>,
        interest: Interest,
        take: K,
    ) -> Poll<Result<K::Taken, RecvError>> {
        ready!(self.budget.poll_spend(context, 1));
        let outcome = self.receive(take, |this, sink| {
            match this.poll_take(sink, take.max(), Waiting::Task(context.waker(), interest)) {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => Err(RecvError::Empty),
            }
        });
        if matches!(outcome, Err(RecvError::Empty)) {
            self.budget = Budget::default();
            return Poll::Pending;
        }
        Poll::Ready(outcome)
    }

    /// Tries the outbox, and otherwise has `fill` take under the queue's lock.
    #[inline(always)]
    fn receive<K: Take<T>>(
        &mut self,
        take: K,
        fill: impl FnOnce(&mut Self, &mut K::Sink) -> Result<(), RecvError>,
    ) -> Result<K::Taken, RecvError> {
        let needs_queue =
            self.place.is_taken() || self.ready.as_ref().is_some_and(|ready| ready.receiver.is_empty());
        if !needs_queue && let Some(taken) = take.take_from_outbox(&self.shared) {
            return Ok(taken);
        }
        let mut sink = K::Sink::default();
        fill(self, &mut sink)?;
        Ok(take.finish(&self.shared, &mut sink))
    }

    #[inline(never)]
    pub fn poll_take(
        &mut self,
        sink: &mut impl Sink<T>,
        max: usize,
        waiting: Waiting<'_>,
    ) -> Poll<Result<(), RecvError>> {
        let mut outcome = self.shared.poll_take(sink, max, &mut self.place, waiting);
        if matches!(outcome, Poll::Ready(Err(_))) && self.follow_split() {
            outcome = self.shared.poll_take(sink, max, &mut self.place, waiting);
        }
        self.arm_ready_channel(!matches!(outcome, Poll::Ready(Ok(()))));
        outcome
    }

    #[inline(never)]
    fn wait_and_take(
        &mut self,
        sink: &mut impl Sink<T>,
        max: usize,
        timeout: Duration,
        interrupted: &dyn Fn() -> bool,
    ) -> Result<(), RecvError> {
        let (mut spin, has_copies) =
            (SpinWait::default(), self.shared.reader.as_ref().is_some_and(|reader| reader.has_copies()));
        loop {
            if (has_copies || self.shared.is_worth_trying())
                && let Poll::Ready(outcome) = self.poll_take(sink, max, Waiting::No)
            {
                return outcome;
            }
            if timeout.is_zero()
                || !spin.wait_if_it_pays(&mut self.spinning, || self.shared.is_worth_trying())
            {
                break;
            }
        }
        let hub = Arc::clone(&self.shared.hub);
        let outcome =
            run_blocking(Deadline::new(&hub.services.clocks, timeout).wait(Caller::Thread, |waker| {
                let taken = (!interrupted()).then(|| self.poll_take(sink, max, Waiting::Thread(waker)));
                match taken {
                    // Asked again, since user code in the take may have used up the interrupting unpark.
                    Some(taken) if taken.is_ready() || !interrupted() => taken,
                    _ => Poll::Ready(Err(RecvError::Timeout)),
                }
            }));
        self.leave();
        outcome.unwrap_or(Err(RecvError::Timeout))
    }

    #[inline]
    fn arm_ready_channel(&mut self, found_nothing: bool) {
        if let Some(ready) = &mut self.ready {
            ready.arm(&self.shared, found_nothing);
        }
    }

    /// Gives up the place among the consumers that wait.
    #[inline]
    pub fn leave(&mut self) {
        if self.place.is_taken() {
            self.shared.queue.leave(&mut self.place);
        }
    }

    fn stop_waiting(&mut self) {
        self.leave();
        if let Some(ready) = &mut self.ready {
            self.shared.queue.leave(&mut ready.place);
        }
    }
}

impl<T: Send + 'static> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.stop_waiting();
        if let Some(reader) = &self.shared.reader {
            self.shared.hub.change(|editor| {
                _ = reader.stop_listening().then(|| editor.delete_queue(&reader.spec.name, None))
            });
            if !self.follow_split() {
                return;
            }
        }
        let ConsumerShared { queue, hub, .. } = &*self.shared;
        if queue.remove_consumer() && queue.spec.options.auto_delete {
            hub.delete_if_unused(&queue.spec, || false);
        }
    }
}

/// One async receive. Dropping it gives up its place in line.
pub(super) struct Receiving<'a, T: Send + 'static, K> {
    subscription: &'a mut Subscription<T>,
    take: K,
}

impl<T: Send + 'static, K: Take<T> + Unpin> Future for Receiving<'_, T, K> {
    type Output = Result<K::Taken, RecvError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let take = self.take;
        self.subscription.poll_recv(context, Interest::Receive, take)
    }
}

impl<T: Send + 'static, K> Drop for Receiving<'_, T, K> {
    #[inline]
    fn drop(&mut self) {
        self.subscription.leave();
    }
}
