//! An async handler, run for several messages at once inside one future.

use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::consumer::Consumer;
use super::delivery::{Delivery, OneDelivery};
use super::failure::Failure;
use super::handling::{self, Handled};
use super::shared::ConsumerShared;
use crate::error::{Error, Resource, Result};
use crate::message::{Message, Trace, run_in};
use crate::queue::{Interest, Queue};
use crate::sync::{Lock, ThreadGroup, catch_panic};
use crate::timer::{Caller, Deadline};
use crate::topology::Hub;

/// A worker ends after this many messages, so that handlers that never wait cannot starve those that do.
const MESSAGES_PER_WORKER: u8 = 16;

/// An async handler that has subscribed to its queue, from
/// [`Queue::handle_async`](crate::Queue::handle_async).
///
/// Spawn or await [`run`](Self::run) or [`run_until`](Self::run_until), on any executor. All the messages
/// in hand are handled inside that one future. To use several cores, call `handle_async` once for each
/// core.
#[must_use = "nothing is handled until `run` or `run_until` is awaited or spawned"]
pub struct Handlers<T: Send + 'static, F> {
    consumer: Consumer<T>,
    handler: F,
    concurrency: usize,
    timeout: Duration,
    /// It has no threads. A shutdown stops it when the shutdown stops the workers.
    group: Arc<ThreadGroup>,
}

impl<T: Send + 'static, F> Handlers<T, F> {
    pub(crate) fn new(hub: &Arc<Hub>, queue: &Arc<Queue<T>>, concurrency: usize, handler: F) -> Result<Self> {
        if concurrency == 0 {
            return Err(Error::InvalidOption {
                subject: Resource::queue(&queue.spec.name).to_string(),
                option: "concurrency",
                problem: "is 0, so nothing would be handled; ask for at least 1",
            });
        }
        let group = handling::register(hub)?;
        let consumer = Consumer::new(hub, queue)?.without_unsettled_limit();
        Ok(Self { consumer, handler, concurrency, timeout: Duration::MAX, group })
    }

    /// Limits how long the handler may take over one message. At the limit, the handler's future is dropped
    /// and the attempt has failed. By default there is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Handles messages until the queue ends: the broker is closed and the queue has drained, or the queue
    /// is deleted. The future also takes no more messages once a [`shutdown`](crate::Broker::shutdown) has
    /// stopped waiting. The future always finishes the messages in hand.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future requeues the messages in hand. Each of those messages has spent an attempt,
    /// since its work may be partly done.
    pub async fn run<E: Into<Failure>>(self)
    where
        F: AsyncFn(&Message<T>) -> Result<(), E>,
    {
        self.run_until(pending::<()>()).await;
    }

    /// Like [`run`](Self::run), but takes no more messages once `signal` is ready. The future then finishes
    /// the messages in hand, and leaves the rest in the queue.
    ///
    /// # Cancel safety
    ///
    /// As for [`run`](Self::run).
    pub async fn run_until<E: Into<Failure>>(self, signal: impl Future)
    where
        F: AsyncFn(&Message<T>) -> Result<(), E>,
    {
        let Self { consumer, handler, concurrency, timeout, group } = self;
        let (shared, signal) = (Arc::clone(&consumer.subscription.shared), pin!(signal));
        let waker = Waker::noop().clone();
        let source =
            Lock::new(Source { consumer, signal, group, waker, is_waiting: false, has_ended: false });
        let mut workers = FuturesUnordered::new();
        poll_fn(|context| {
            source.lock().start_turn(context.waker());
            loop {
                // Busy handlers can use up all that an executor lets a task do in one turn, so the signal goes first.
                if source.lock().check_for_end() {
                    return Poll::Ready(());
                }
                // One message is started before the next is taken, so a busy task hoards none.
                while !workers.is_empty() && workers.poll_next_unpin(context).is_ready() {}
                let mut source_now = source.lock();
                match (workers.len() < concurrency).then(|| source_now.take()).flatten() {
                    Some(first) => {
                        workers.push(work(&shared, &source, InHand(Some(first)), &handler, timeout))
                    }
                    None if source_now.check_for_end() => return Poll::Ready(()),
                    None => return Poll::Pending,
                }
            }
        })
        .await;
        source.lock().consumer.subscription.leave();
        while workers.next().await.is_some() {}
    }
}

impl<T: Send + 'static, F> fmt::Debug for Handlers<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handlers")
            .field("queue", &self.consumer.queue())
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}

/// Where the workers of one future get their messages. Only that future ever locks its source.
struct Source<'a, T: Send + 'static, S> {
    consumer: Consumer<T>,
    signal: Pin<&'a mut S>,
    group: Arc<ThreadGroup>,
    /// Wakes the whole future, since a worker that finds no message ends.
    waker: Waker,
    /// Whether `waker` will be woken when a take is worth another try.
    is_waiting: bool,
    has_ended: bool,
}

impl<T: Send + 'static, S: Future> Source<'_, T, S> {
    fn start_turn(&mut self, waker: &Waker) {
        self.waker.clone_from(waker);
        self.is_waiting = false;
    }

    /// Whether to take no more messages.
    fn check_for_end(&mut self) -> bool {
        let context = &mut Context::from_waker(&self.waker);
        self.has_ended =
            self.has_ended || self.signal.as_mut().poll(context).is_ready() || self.group.is_stopping();
        self.has_ended
    }

    /// If there is no message yet, the future is woken for the next.
    #[inline]
    fn take(&mut self) -> Option<Delivery<T>> {
        if self.is_waiting || self.check_for_end() {
            return None;
        }
        match self.consumer.subscription.poll_recv(
            &Context::from_waker(&self.waker),
            Interest::Receive,
            OneDelivery,
        ) {
            Poll::Ready(Ok(delivery)) => return Some(delivery),
            Poll::Ready(Err(_)) => self.has_ended = true,
            Poll::Pending => self.is_waiting = true,
        }
        None
    }
}

/// A delivery that is requeued if its attempt is dropped. The handler did not forget to settle it, so
/// the warning for a dropped delivery would mislead.
struct InHand<T: Send + 'static>(Option<Delivery<T>>);

impl<T: Send + 'static> Drop for InHand<T> {
    fn drop(&mut self) {
        if let Some(delivery) = self.0.take() {
            delivery.with_error("the handler's future was dropped").requeue();
        }
    }
}

/// Handles and settles one message after another, until none is ready. So the messages of a busy queue
/// share one allocation.
#[expect(
    clippy::manual_async_fn,
    reason = "an `async fn` stores its arguments twice, and this future is copied"
)]
fn work<T: Send + 'static, E: Into<Failure>>(
    shared: &ConsumerShared<T>,
    source: &Lock<Source<'_, T, impl Future>>,
    mut in_hand: InHand<T>,
    handler: &impl AsyncFn(&Message<T>) -> Result<(), E>,
    timeout: Duration,
) -> impl Future<Output = ()> {
    async move {
        for left in (0..MESSAGES_PER_WORKER).rev() {
            let Some(delivery) = &in_hand.0 else { return };
            let handled = {
                let trace = handling::trace_for(delivery);
                let mut call = pin!(Some(async { handler(delivery).await.map_err(Into::into) }));
                let mut deadline = Deadline::new(&shared.hub.services.clocks, timeout);
                let in_time = poll_fn(|context| {
                    deadline.step(Caller::Task, context.waker(), |waker| {
                        poll_call(call.as_mut(), trace.as_ref(), waker)
                    })
                });
                match in_time.await {
                    Some(handled) => handled,
                    // Dropping the call runs user code too.
                    None => catch_panic(|| call.set(None))
                        .map(|()| Err(Failure::retry(format_args!("timed out after {timeout:?}")))),
                }
            };
            if let Some(delivery) = in_hand.0.take() {
                handling::settle(&shared.queue, delivery, handled);
            }
            if left > 0 && shared.is_worth_trying() {
                in_hand.0 = source.lock().take();
            }
        }
    }
}

/// Polls the handler inside its trace, and catches a panic.
fn poll_call(
    call: Pin<&mut Option<impl Future<Output = Result<(), Failure>>>>,
    trace: Option<&Trace>,
    waker: &Waker,
) -> Poll<Handled> {
    let polled = run_in(trace, || {
        call.as_pin_mut().map_or(Poll::Pending, |call| call.poll(&mut Context::from_waker(waker)))
    });
    polled.map_or_else(|panic| Poll::Ready(Err(panic)), |poll| poll.map(Ok))
}
