//! Threads that run a callback for each message.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::consumer::Consumer;
use super::delivery::OneDelivery;
use super::failure::Failure;
use super::handling;
use crate::error::{Error, Resource, Result};
use crate::message::{Message, run_in};
use crate::queue::Queue;
use crate::sync::{CALLBACK_GRACE, ThreadGroup, contain, run_blocking};
use crate::timer::{Caller, Deadline};
use crate::topology::Hub;

/// The threads started by [`Queue::handle`](crate::Queue::handle). Dropping this guard stops the threads.
///
/// The drop waits for each worker to finish its current message. The other messages stay in the queue. If
/// one of the workers' own callbacks drops the guard, the drop does not wait.
///
/// A stuck callback never keeps a program from ending. A drop during a panic waits for one second only. A
/// drop after a [`shutdown`](crate::Broker::shutdown) does not wait for the threads that the shutdown left
/// behind.
#[must_use = "dropping this stops the workers; keep it, or call `join` or `detach`"]
pub struct Workers {
    threads: Arc<ThreadGroup>,
    queue: Arc<str>,
    hub: Arc<Hub>,
    on_drop: OnDrop,
}

#[derive(Clone, Copy, PartialEq)]
enum OnDrop {
    StopAndWait,
    /// A future holds the guard, and dropping a future must not block.
    Stop,
    Nothing,
}

impl Workers {
    pub(crate) fn start<T: Send + 'static, E: Into<Failure>>(
        hub: &Arc<Hub>,
        queue: &Arc<Queue<T>>,
        count: usize,
        callback: impl Fn(&Message<T>) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (name, options) = (&queue.spec.name, &queue.spec.options);
        let problem = match count {
            0 => Some("is 0, so nothing would be handled; ask for at least 1"),
            2.. if options.exclusive => {
                Some("is more than 1, but the queue is exclusive; use 1, or a shared queue")
            }
            4097.. => Some("is over 4,096, and each is a thread; use fewer, or tasks with `handle_async`"),
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(Error::InvalidOption {
                subject: Resource::queue(name).to_string(),
                option: "workers",
                problem,
            });
        }
        let workers = Self {
            threads: handling::register(hub)?,
            queue: Arc::clone(name),
            hub: Arc::clone(hub),
            on_drop: OnDrop::StopAndWait,
        };
        let callback = Arc::new(callback);
        for index in 0..count {
            let (consumer, callback) =
                (Consumer::new(hub, queue)?.without_unsettled_limit(), Arc::clone(&callback));
            let spawned = workers
                .threads
                .spawn(&format!("{name}-{index}"), move |threads| work(threads, consumer, &*callback));
            spawned
                .map_err(|cause| Error::Spawn { resource: Resource::queue(name), cause: Arc::new(cause) })?;
        }
        Ok(workers)
    }

    /// Waits until the workers end by themselves: the broker is closed and the queue has drained,
    /// or the queue is deleted.
    pub fn join(self) {
        run_blocking(self.wait(Caller::Thread));
    }

    /// Like [`join`](Self::join), on any executor.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops the workers without waiting. Each worker still finishes its message.
    pub fn join_async(mut self) -> impl Future<Output = ()> + Send {
        self.on_drop = OnDrop::Stop;
        async move { self.wait(Caller::Task).await }
    }

    /// Stops the workers and waits for them, as dropping does, without blocking the executor.
    ///
    /// # Cancel safety
    ///
    /// As for [`join_async`](Self::join_async), so a timeout around this call fires on time.
    pub fn stop_async(self) -> impl Future<Output = ()> + Send {
        let threads = Arc::clone(&self.threads);
        let joined = self.join_async();
        async move {
            threads.stop();
            joined.await;
        }
    }

    /// Lets the workers run until they end by themselves, or the broker shuts down.
    pub fn detach(mut self) {
        self.on_drop = OnDrop::Nothing;
    }

    async fn wait(&self, caller: Caller) {
        if !self.threads.includes_this_thread() {
            let mut forever = Deadline::new(&self.hub.services.clocks, Duration::MAX);
            forever.wait(caller, |waker| self.threads.poll_joined(waker)).await;
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.on_drop == OnDrop::Nothing {
            return;
        }
        self.threads.stop();
        if self.on_drop == OnDrop::Stop
            || self.threads.is_left_behind()
            || self.threads.includes_this_thread()
        {
            return;
        }
        let limit = if std::thread::panicking() { CALLBACK_GRACE } else { Duration::MAX };
        let left_behind =
            run_blocking(Deadline::new(&self.hub.services.clocks, limit).join(&self.threads, Caller::Thread));
        if !left_behind.is_empty() {
            contain(|| {
                tracing::warn!(
                    target: "leveret", queue = &*self.queue, threads = ?left_behind,
                    "a panic dropped the workers, and their running callbacks are left behind"
                );
            });
        }
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("queue", &self.queue).finish_non_exhaustive()
    }
}

fn work<T: Send + 'static, E: Into<Failure>>(
    threads: &ThreadGroup,
    mut consumer: Consumer<T>,
    callback: &impl Fn(&Message<T>) -> Result<(), E>,
) {
    while !threads.is_stopping()
        && let Ok(delivery) = consumer.subscription.recv(Duration::MAX, || threads.is_stopping(), OneDelivery)
    {
        let trace = handling::trace_for(&delivery);
        let handled = run_in(trace.as_ref(), || callback(&delivery).map_err(Into::into));
        handling::settle(&consumer.subscription.shared.queue, delivery, handled);
    }
}
