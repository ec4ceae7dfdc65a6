//! Closing and shutting down.
//!
//! A shutdown has three steps: it drains the queues, stops them, and ends the threads.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{Broker, ShutdownReport, idle};
use crate::queue::{Goal, Phase};
use crate::stats::QueueInfo;
use crate::sync::{CALLBACK_GRACE, ThreadGroup, contain, run_blocking};
use crate::timer::{Caller, Clocks, Deadline};
use crate::topology::Hub;

/// How long the store, a bridge or a dashboard gets to end. They wait for a disk or a server, but
/// they also run user code, such as a codec, which might never return.
const SERVICE_GRACE: Duration = Duration::from_secs(15);

impl Broker {
    /// Makes every publish, declaration and bind fail from now on, blocked publishes included.
    ///
    /// A consumer gets [`RecvError::Closed`](crate::RecvError::Closed) once its queue has no ready, delayed
    /// or unsettled message, so the consumer also gets every retry. A consumer does not wait for the
    /// delayed messages of a durable queue, which stay on disk.
    ///
    /// Code that holds deliveries while it waits for the end would wait for itself. So a consumer also
    /// ends, with a warning, when only unsettled messages are left and none has been settled for 30 s of
    /// real time. The handlers of [`Queue::handle`](crate::Queue::handle) and `handle_async` have no such
    /// limit.
    ///
    /// To let one stage of a pipeline go on publishing to the next, use [`shutdown`](Self::shutdown).
    pub fn close(&self) {
        self.hub().change(|editor| editor.advance_to(Phase::Closed));
    }

    /// Whether the broker has been closed or shut down.
    pub fn is_closed(&self) -> bool {
        self.hub().read(|topology| topology.phase() != Phase::Open)
    }

    /// Waits up to `timeout` for the queues to drain. Then closes the broker, ends the broker's threads,
    /// and reports what is left.
    ///
    /// Handlers can still publish while the queues drain. At the start, paused queues in memory resume, and
    /// imports from RabbitMQ pause.
    ///
    /// - A shutdown does not wait for a `listen_latest` or a `watch`, nor for a message that is due after
    ///   the timeout.
    /// - A shutdown does not wait for a durable queue's delayed messages, nor for a durable queue that is
    ///   paused or has no consumer.
    /// - In the second half of the timeout, durable queues hand out nothing and admit beyond their
    ///   capacity. So a job that takes less than half the timeout is finished, and never repeated.
    /// - A callback that is running at the timeout gets one second more. Then its thread is left behind,
    ///   and reported. To wait for callbacks without limit, drop their [`Workers`](crate::Workers) first. A
    ///   shutdown that a callback starts waits for no thread.
    ///
    /// Afterwards no message falls due or expires. Consumers get what is ready and then `Closed`, and
    /// [`Queue::take_all`](crate::Queue::take_all) takes out everything. A durable queue instead gives out
    /// nothing more. Its messages stay on disk for the next run, and the storage folder is free again.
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
    /// assert_eq!((report.lost(), report.left[0].name.as_str()), (1, "unattended"));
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
    /// If the future is dropped while it waits for the queues, the broker stays open, and durable queues
    /// hand out messages again. If the future is dropped later, the broker is closed, and its threads end
    /// by themselves.
    pub async fn shutdown_async(&self, timeout: Duration) -> ShutdownReport {
        self.shut_down(timeout, Caller::Task).await
    }

    async fn shut_down(&self, timeout: Duration, caller: Caller) -> ShutdownReport {
        let hub = self.hub();
        // The broker's timer thread is among those to end, and user code may have it stuck.
        let clocks = hub.services.clocks.with_own_thread();
        let imports_paused = hub.drain();
        let queues: Vec<_> = hub.read(|topology| topology.typed_queues().collect());
        queues
            .into_iter()
            .filter(|(spec, _)| !spec.options.durable)
            .for_each(|(_, queue)| queue.set_paused(false));
        let mut deadline = Deadline::new(&clocks, timeout);
        let winding_down = drain_queues(hub, &clocks, &mut deadline, timeout, caller).await;

        // Workers stop first. Otherwise each would spend an attempt of every ready message on a callback that
        // can no longer publish. The lock keeps a worker that leaves from deleting an auto-delete queue meanwhile.
        let groups = thread_groups(hub);
        hub.change(|editor| {
            groups.iter().filter(|group| group.runs_callbacks()).for_each(|group| group.stop());
            editor.advance_to(Phase::Stopped);
        });
        drop(winding_down);
        let mut thread_groups = thread_groups(hub);
        thread_groups.push(Arc::clone(hub.services.clocks.thread_group()));
        thread_groups.iter().for_each(|group| group.stop());
        // This also wakes the bridges, which wait on the hub and would not notice an unpark.
        drop(imports_paused);

        let unused = deadline.remaining();
        drop(deadline);
        // Threads end in real time.
        let _hold = clocks.hold();
        let threads_left = end_threads(hub, &thread_groups, &clocks, unused, caller).await;
        let storage_error = hub.services.storage.as_ref().and_then(|storage| storage.failure());
        let report = ShutdownReport { left: queues_with_messages(hub), threads_left, storage_error };
        if report.lost() > 0 || !report.threads_left.is_empty() {
            let cure = if report.lost() > 0 { "; see `take_all`" } else { "" };
            contain(|| tracing::warn!(target: "leveret", "the broker shut down with {report}{cure}"));
        }
        hub.services.feeds.end();

        clocks.thread_group().stop();
        Deadline::new(&clocks, Duration::MAX)
            .wait(caller, |waker| clocks.thread_group().poll_joined(waker))
            .await;
        report
    }
}

/// Waits until the queues have done what they can by `deadline`. The report tells of the rest.
async fn drain_queues<'a>(
    hub: &'a Hub,
    clocks: &Clocks,
    deadline: &mut Deadline<'_>,
    timeout: Duration,
    caller: Caller,
) -> Option<WindingDown<'a>> {
    let goal = Goal::Drained { by: clocks.timer().now().after(timeout) };
    let mut winding_down = None;
    if hub.services.storage.is_some() {
        _ = idle::reach(hub, goal, &mut Deadline::new(clocks, timeout / 2), caller).await;
        // Even queues that were idle just now wind down, since a job may have been handed out since.
        winding_down = Some(WindingDown::start(hub));
    }
    _ = idle::reach(hub, goal, deadline, caller).await;
    winding_down
}

/// While this lives, durable queues hand out nothing and admit beyond their capacity.
struct WindingDown<'a>(&'a Hub);

impl<'a> WindingDown<'a> {
    fn start(hub: &'a Hub) -> Self {
        hub.services.winding_down.fetch_add(1, Relaxed);
        let this = Self(hub);
        this.tell_queues();
        this
    }

    fn tell_queues(&self) {
        let queues: Vec<_> = self.0.read(|topology| topology.typed_queues().collect());
        queues.iter().filter(|(spec, _)| spec.options.durable).for_each(|(_, queue)| queue.refresh());
    }
}

impl Drop for WindingDown<'_> {
    fn drop(&mut self) {
        self.0.services.winding_down.fetch_sub(1, Relaxed);
        self.tell_queues();
    }
}

fn thread_groups(hub: &Hub) -> Vec<Arc<ThreadGroup>> {
    hub.thread_groups.lock().iter().filter_map(Weak::upgrade).collect()
}

/// Waits for `thread_groups`, which are stopping, and then closes the store. Returns the names of the
/// threads that did not end in time. `unused` is what the queues have left of the timeout.
async fn end_threads(
    hub: &Hub,
    thread_groups: &[Arc<ThreadGroup>],
    clocks: &Clocks,
    unused: Duration,
    caller: Caller,
) -> Vec<String> {
    let storage = hub.services.storage.as_ref();
    if thread_groups
        .iter()
        .chain(storage.map(|storage| storage.thread_group()))
        .any(|group| group.includes_this_thread())
    {
        storage.iter().for_each(|storage| storage.flush());
        return Vec::new();
    }
    let mut for_callbacks = Deadline::new(clocks, unused.saturating_add(CALLBACK_GRACE));
    let mut for_services = Deadline::real(clocks, SERVICE_GRACE);
    let mut threads_left = Vec::new();
    for group in thread_groups {
        let deadline = if group.runs_callbacks() { &mut for_callbacks } else { &mut for_services };
        threads_left.extend(deadline.join(group, caller).await);
    }
    // The store goes last, so that it has the acks of the callbacks that were running.
    if let Some(storage) = storage {
        storage.thread_group().stop();
        let stuck = Deadline::real(clocks, SERVICE_GRACE).join(storage.thread_group(), caller).await;
        if !stuck.is_empty() {
            storage.flush();
        }
        threads_left.extend(stuck);
    }
    threads_left
}

fn queues_with_messages(hub: &Hub) -> Vec<QueueInfo> {
    let mut queues = hub.queues();
    queues.retain(|QueueInfo { stats, options, .. }| {
        stats.held() + stats.unreadable > 0 && !options.keeps_only_the_latest()
    });
    queues
}

/// A panic in `main` ends the process while other threads keep the queues alive, so that no queue
/// would get to warn of its own loss.
pub(super) fn warn_of_panic(hub: &Hub) {
    if hub.read(|topology| topology.phase() >= Phase::Stopped) {
        return;
    }
    for QueueInfo { name, stats, .. } in
        queues_with_messages(hub).iter().filter(|queue| !queue.options.durable)
    {
        contain(|| {
            tracing::warn!(
                target: "leveret", queue = name, messages = stats.held(),
                "a panic closed the broker with messages still in a queue; they are lost if the process ends"
            );
        });
    }
}
