//! Waiting for a moment at which no queue has work.

use std::task::Poll;
use std::time::Duration;

use super::Broker;
use crate::error::{Error, Result};
use crate::queue::{AnyQueue, Goal};
use crate::sync::{Ticket, run_blocking, yield_sometimes};
use crate::timer::{Caller, Deadline};
use crate::topology::Hub;

impl Broker {
    /// Waits for a moment at which no queue has a ready, delayed or unsettled message.
    ///
    /// A pipeline is idle only when its last stage is, provided that each stage publishes before it acks.
    /// Parked messages do not count, unless they wait only for room in a dead-letter queue. After a
    /// shutdown, this returns at once.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] if `timeout` passes first. The error names a busy queue, and says when that queue's
    /// next delayed message is due.
    pub fn wait_idle(&self, timeout: Duration) -> Result<()> {
        run_blocking(self.idle(timeout, Caller::Thread))
    }

    /// Like [`wait_idle`](Self::wait_idle), on any executor. Dropping the future changes nothing.
    ///
    /// # Errors
    ///
    /// Those of [`wait_idle`](Self::wait_idle).
    pub async fn wait_idle_async(&self, timeout: Duration) -> Result<()> {
        self.idle(timeout, Caller::Task).await
    }

    async fn idle(&self, timeout: Duration, caller: Caller) -> Result<()> {
        let hub = self.hub();
        reach(hub, Goal::Idle, &mut Deadline::new(&hub.services.clocks, timeout), caller).await
    }
}

/// Waits for a moment at which every queue is at `goal`.
///
/// It waits for each queue in turn, until two rounds in a row see the same traffic. Then no queue
/// had work between the rounds, so there was one moment at which all were at the goal.
pub(super) async fn reach(hub: &Hub, goal: Goal, deadline: &mut Deadline<'_>, caller: Caller) -> Result<()> {
    let mut earlier = None;
    loop {
        let mut queues: Vec<_> = hub.read(|topology| topology.typed_queues().collect());
        queues.retain(|(spec, _)| goal == Goal::Idle || !spec.options.keeps_only_the_latest());
        let mut traffic = Vec::new();
        for (spec, queue) in queues {
            let busy = || Error::Busy {
                queue: spec.name.to_string(),
                stats: Box::new(queue.stats()),
                next_due: queue.next_due(),
            };
            let mut idler = Idler { queue: &*queue, ticket: None };
            let count = match queue.poll_idle(goal, &mut idler.ticket, None) {
                Poll::Ready(count) => count,
                Poll::Pending => {
                    let idle =
                        deadline.wait(caller, |waker| queue.poll_idle(goal, &mut idler.ticket, Some(waker)));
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
