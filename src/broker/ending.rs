//! Closing, draining and shutting down.

use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use super::Broker;
use crate::error::{Error, Result};
use crate::options::{Overflow, QueueOptions};
use crate::queue::{AnyQueue, Phase};
use crate::stats::{LinkInfo, QueueStats, ShutdownReport};
use crate::sync::{Ticket, contain, run_blocking, yield_sometimes};
use crate::timer::{Caller, Deadline};

impl Broker {
    /// Makes every publish, declaration and bind fail from now on, blocked publishes included.
    ///
    /// Consumers get what is ready or delayed, then [`RecvError::Closed`](crate::RecvError::Closed).
    /// To let one stage of a pipeline go on publishing to the next, use [`shutdown`](Self::shutdown).
    pub fn close(&self) {
        self.hub().change(|editor| editor.advance_to(Phase::Closed));
    }

    /// Whether it has been closed or shut down.
    pub fn is_closed(&self) -> bool {
        self.hub().read(|topology| topology.phase() != Phase::Open)
    }

    /// Every link of every live bridge to RabbitMQ, oldest first. Without the feature `amqp` there are none.
    pub fn links(&self) -> Vec<LinkInfo> {
        self.hub().links()
    }

    /// Waits for a moment at which no queue has a ready, delayed or unsettled message.
    ///
    /// A stage that publishes before it acks is never missed between two queues. Parked messages do
    /// not count, unless they wait only for room in a dead-letter queue. After a shutdown nothing does.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`], naming a busy queue, if `timeout` passes first.
    pub fn wait_idle(&self, timeout: Duration) -> Result<()> {
        run_blocking(self.idle(timeout, Caller::Thread, |_, _| true))
    }

    /// Like [`wait_idle`](Self::wait_idle), on any executor. Dropping the future changes nothing.
    ///
    /// # Errors
    ///
    /// Those of [`wait_idle`](Self::wait_idle).
    pub async fn wait_idle_async(&self, timeout: Duration) -> Result<()> {
        self.idle(timeout, Caller::Task, |_, _| true).await
    }

    /// Waits up to `timeout` until idle, then closes, ends every thread that the broker started,
    /// and reports what is left. Imports from RabbitMQ pause as soon as it starts.
    ///
    /// It does not wait for a `listen_latest`, nor for a durable queue that has no consumer.
    /// Callbacks that are running finish first, however long they take; called from a callback, it
    /// waits for no thread. Afterwards time stands still in the queues. Consumers get what is ready
    /// and then `Closed`, and [`Queue::take_all`](crate::Queue::take_all) takes out everything.
    /// A durable queue instead gives out nothing more: what it holds stays on disk for the next run,
    /// and the storage folder is free again.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use leveret::Broker;
    /// let broker = Broker::new();
    /// let unattended = broker.queue("unattended").declare()?;
    /// unattended.send("letter")?;
    ///
    /// let report = broker.shutdown(Duration::from_millis(10));
    /// assert_eq!((report.total(), report.left[0].name.as_str()), (1, "unattended"));
    /// assert_eq!(*unattended.take_all()[0].body(), "letter");
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn shutdown(&self, timeout: Duration) -> ShutdownReport {
        run_blocking(self.shut_down(timeout, Caller::Thread))
    }

    /// Like [`shutdown`](Self::shutdown), on any executor.
    ///
    /// # Cancel safety
    ///
    /// Dropped while it waits for the queues, it changes nothing. After that the broker is closed
    /// and its threads end by themselves.
    pub async fn shutdown_async(&self, timeout: Duration) -> ShutdownReport {
        self.shut_down(timeout, Caller::Task).await
    }

    async fn shut_down(&self, timeout: Duration, caller: Caller) -> ShutdownReport {
        let hub = self.hub();
        let drain = hub.drain();
        // The report says what is still busy.
        _ = self.idle(timeout, caller, is_worth_draining).await;
        hub.change(|editor| editor.advance_to(Phase::Stopped));

        let mut crews: Vec<_> = hub.crews.lock().iter().filter_map(Weak::upgrade).collect();
        crews.push(Arc::clone(hub.services.clocks.crew()));
        crews.iter().for_each(|crew| crew.stop());
        // This also wakes the bridges, which wait on the hub and would not notice an unpark.
        drop(drain);
        // The store goes last, so that it has the acks of the callbacks that were running.
        crews.extend(hub.services.storage.iter().map(|storage| Arc::clone(storage.crew())));
        if crews.iter().any(|crew| crew.includes_this_thread()) {
            hub.services.storage.iter().for_each(|storage| storage.flush());
        } else {
            let mut forever = Deadline::new(&hub.services.clocks, Duration::MAX);
            for crew in &crews {
                crew.stop();
                forever.wait(caller, |waker| crew.poll_joined(waker)).await;
            }
        }
        let mut left = self.queues();
        left.retain(|queue| queue.stats.held() > 0 && !keeps_only_the_latest(&queue.options));
        let report = ShutdownReport { left };
        if report.left.iter().any(|queue| !queue.options.durable) {
            contain(
                || tracing::warn!(target: "leveret", "the broker shut down with {report}; see `take_all`"),
            );
        }
        hub.services.feeds.end();
        report
    }

    /// Finds each queue idle in turn, until two rounds in a row see the same traffic. Then no queue
    /// had work between them, so there was one moment at which all were idle.
    async fn idle(
        &self,
        timeout: Duration,
        caller: Caller,
        counts: fn(&QueueOptions, &dyn AnyQueue) -> bool,
    ) -> Result<()> {
        let hub = self.hub();
        let mut deadline = Deadline::new(&hub.services.clocks, timeout);
        let mut earlier = None;
        loop {
            let queues: Vec<_> = hub.read(|topology| topology.typed_queues().collect());
            let mut traffic = Vec::new();
            for (spec, queue) in queues.into_iter().filter(|(spec, queue)| counts(&spec.options, &**queue)) {
                let busy = || Error::Busy { queue: spec.name.to_string(), stats: Box::new(queue.stats()) };
                let mut idler = Idler { queue: &*queue, ticket: None };
                let count = match queue.poll_idle(&mut idler.ticket, None) {
                    Poll::Ready(count) => count,
                    Poll::Pending => {
                        let idle =
                            deadline.wait(caller, |waker| queue.poll_idle(&mut idler.ticket, Some(waker)));
                        idle.await.ok_or_else(busy)?
                    }
                };
                let seen = (spec.serial, count);
                let has_changed = |earlier: &Vec<_>| earlier.get(traffic.len()) != Some(&seen);
                if count > 0 {
                    if earlier.as_ref().is_some_and(has_changed) && deadline.has_passed() {
                        return Err(busy());
                    }
                    traffic.push(seen);
                }
            }
            if earlier.as_ref() == Some(&traffic) {
                return Ok(());
            }
            earlier = Some(traffic);
            if caller == Caller::Task {
                yield_sometimes(64).await;
            }
        }
    }
}

/// Whether it is the queue of a `listen_latest`, or one like it, whose messages are there to be lost.
fn keeps_only_the_latest(options: &QueueOptions) -> bool {
    options.temporary && options.auto_delete && options.overflow == Overflow::DropOldest
}

/// A durable queue that nobody reads loses nothing by a shutdown, and would only make it time out.
fn is_worth_draining(options: &QueueOptions, queue: &dyn AnyQueue) -> bool {
    let is_unread = || matches!(queue.stats(), QueueStats { consumers: 0, unsettled: 0, .. });
    !(keeps_only_the_latest(options) || options.durable && is_unread())
}

/// Gives up its place among those waiting for a queue to be idle.
struct Idler<'a> {
    queue: &'a dyn AnyQueue,
    ticket: Option<Ticket>,
}

impl Drop for Idler<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.queue.stop_waiting_for_idle(ticket);
        }
    }
}
