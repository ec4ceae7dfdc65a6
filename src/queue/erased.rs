//! What the rest of the broker does to a queue without knowing the queue's type.

use std::any::Any;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::{Goal, Need, Phase, Queue, QueueSpec};
use crate::error::{Error, FullDetails, Resource, Result};
use crate::options::DeleteIf;
use crate::stats::QueueStats;
use crate::sync::{Deferred, Ticket};
use crate::timer::Time;

/// A method's default is for the [reader](super::Reader) of a log, which has no delayed or parked message
/// and no publisher of its own. Whoever wants to do more to a reader first has the log split.
pub(crate) trait AnyQueue: Any + Send + Sync {
    fn spec(&self) -> &QueueSpec;

    fn stats(&self) -> QueueStats;

    /// Takes note of what has changed outside the queue's lock, and wakes whom that concerns.
    fn refresh(&self) {}

    /// How long until a delay or a backoff next ends.
    fn next_due(&self) -> Option<Duration> {
        None
    }

    /// A closed queue in memory cannot be paused.
    fn set_paused(&self, _is_paused: bool) {}

    fn advance_to(&self, phase: Phase, deferred: &mut Deferred);

    /// Returns how many messages go with the queue.
    fn delete(&self, condition: Option<DeleteIf>, deferred: &mut Deferred) -> Result<usize>;

    /// Ready once the queue is at `goal`, with a count that rises whenever work comes.
    fn poll_idle(&self, goal: Goal, ticket: &mut Option<Ticket>, waker: Option<&Waker>) -> Poll<u64>;

    fn stop_waiting_for_idle(&self, ticket: Ticket);

    /// Has the publishers that wait for room route their messages again.
    fn alert_publishers(&self, _deferred: &mut Deferred) {}

    /// Puts a publisher to sleep, and sees that it is alerted by `alert_by` on the system's clock.
    fn join_line_for_room(&self, _need: Need, _waker: Waker, _alert_by: Time) -> Option<Ticket> {
        None
    }

    fn has_sleeping_publisher(&self, _ticket: Ticket, _need: Need, _waker: &Waker) -> bool {
        false
    }

    fn stop_waiting_for_room(&self, _ticket: Ticket, _need: Need) {}

    fn full_error(&self, need: Need, waited: Duration, details: FullDetails) -> Error;

    fn warn_of_blocked_publisher(&self, error: &Error);

    /// The listener that holds up a log's publishers. `None` for any other queue.
    fn slowest_reader(&self) -> Option<Arc<dyn AnyQueue>> {
        None
    }

    /// Gives each reader of a log an ordinary queue, and returns those queues. It runs under the topology's lock.
    fn split(&self, deferred: &mut Deferred) -> Vec<Arc<dyn AnyQueue>>;

    #[cfg(feature = "dashboard")]
    fn purge(&self) -> Result<usize> {
        Ok(0)
    }

    #[cfg(feature = "dashboard")]
    fn replay_parked(&self) -> usize {
        0
    }

    /// The oldest parked messages, each with how long it has been parked in this run of the program.
    #[cfg(feature = "dashboard")]
    fn peek_parked(&self, _max: usize) -> Vec<(crate::Message<()>, Option<Duration>)> {
        Vec::new()
    }

    /// How many messages are parked for each cause, in no order.
    #[cfg(feature = "dashboard")]
    fn parked_causes(&self) -> Vec<((crate::DeathReason, crate::Obstacle), usize)> {
        Vec::new()
    }

    /// The error of the latest retry.
    #[cfg(feature = "dashboard")]
    fn last_error(&self) -> Option<String> {
        None
    }
}

impl DeleteIf {
    /// Fails unless a queue with these statistics may be deleted.
    pub(super) fn check(self, queue: &str, stats: &QueueStats) -> Result<()> {
        let held = stats.held() - stats.unsettled;
        match self {
            Self::Unused | Self::UnusedAndEmpty if stats.consumers > 0 => {
                Err(Error::InUse(Resource::queue(queue)))
            }
            Self::Empty | Self::UnusedAndEmpty if held > 0 => {
                Err(Error::NotEmpty { queue: queue.into(), held })
            }
            _ => Ok(()),
        }
    }
}

impl<T: Send + 'static> Queue<T> {
    pub fn add_consumer(&self) -> Result<()> {
        self.update(|guard| {
            guard.check_exists()?;
            if self.spec.options.exclusive && guard.state.books.consumers > 0 {
                return Err(Error::Exclusive(Resource::queue(&self.spec.name)));
            }
            guard.state.books.consumers += 1;
            Ok(())
        })
    }

    /// Returns whether that consumer was the last.
    pub fn remove_consumer(&self) -> bool {
        self.update(|guard| {
            guard.state.books.consumers -= 1;
            guard.state.books.consumers == 0
        })
    }

    /// How many messages the overflow policy has kept from consumers.
    pub fn missed(&self) -> u64 {
        self.update(|guard| guard.state.missed)
    }
}

impl<T: Send + 'static> AnyQueue for Queue<T> {
    fn spec(&self) -> &QueueSpec {
        &self.spec
    }

    fn stats(&self) -> QueueStats {
        let (stats, phase) = self.update(|guard| (guard.stats(), guard.state.phase));
        let store = self.parts.store.as_ref().filter(|_| phase != Phase::Deleted);
        QueueStats { unreadable: store.map_or(0, |store| store.unreadable_count()), ..stats }
    }

    fn refresh(&self) {
        self.update(|guard| guard.follow_shutdown());
    }

    fn next_due(&self) -> Option<Duration> {
        self.update(|guard| guard.time_to_next_due())
    }

    fn set_paused(&self, is_paused: bool) {
        self.update(|guard| {
            guard.state.is_paused =
                is_paused && (guard.state.phase == Phase::Open || self.spec.options.durable);
        });
    }

    fn advance_to(&self, phase: Phase, deferred: &mut Deferred) {
        self.update_deferring(deferred, |guard| guard.advance_to(phase));
    }

    fn delete(&self, condition: Option<DeleteIf>, deferred: &mut Deferred) -> Result<usize> {
        self.update_deferring(deferred, |guard| {
            condition.map(|condition| condition.check(&self.spec.name, &guard.stats())).transpose()?;
            guard.advance_to(Phase::Deleted);
            if guard.state.len() > 0 {
                guard.defer(|queue, _| queue.drop_all());
            }
            Ok(guard.state.len())
        })
    }

    fn poll_idle(&self, goal: Goal, ticket: &mut Option<Ticket>, waker: Option<&Waker>) -> Poll<u64> {
        let waker = waker.cloned();
        self.update(|guard| {
            if goal != Goal::Idle && guard.is_at(goal) {
                guard.admit_due_past_parked();
            }
            if guard.is_at(goal) {
                guard.deferred.discard(waker);
                // What comes to a queue that is winding down is no work for this run.
                let is_work = goal == Goal::Idle || !guard.state.is_winding_down;
                return Poll::Ready(if is_work {
                    guard.state.next_seq + guard.state.books.retried
                } else {
                    0
                });
            }
            // Unlocking looks at the count of acks again, so an ack just now is seen.
            let unused = waker.and_then(|waker| guard.state.idle_waiters.sleep(ticket, waker, goal));
            guard.deferred.discard(unused);
            Poll::Pending
        })
    }

    fn stop_waiting_for_idle(&self, ticket: Ticket) {
        self.update(|guard| guard.deferred.discard(guard.state.idle_waiters.leave(ticket)));
    }

    fn alert_publishers(&self, deferred: &mut Deferred) {
        self.update_deferring(deferred, |guard| guard.alert_publishers());
    }

    fn join_line_for_room(&self, need: Need, waker: Waker, alert_by: Time) -> Option<Ticket> {
        let mut ticket = None;
        self.update(|guard| {
            guard.wait_for_room(&mut ticket, need, waker);
            guard.alert_publishers_by(alert_by);
        });
        ticket
    }

    fn has_sleeping_publisher(&self, ticket: Ticket, need: Need, waker: &Waker) -> bool {
        self.state.lock().publishers[need.line()].will_wake(ticket, waker)
    }

    fn stop_waiting_for_room(&self, ticket: Ticket, need: Need) {
        self.update(|guard| guard.stop_waiting_for_room(ticket, need));
    }

    fn full_error(&self, need: Need, waited: Duration, details: FullDetails) -> Error {
        let (stats, last_error) =
            self.update(|guard| (guard.stats(), guard.state.last_error.as_deref().map(Into::into)));
        let details = Box::new(FullDetails { is_scheduled: need.is_scheduled, last_error, ..details });
        Error::Full { queue: self.spec.name.to_string(), stats: Box::new(stats), waited, details }
    }

    fn warn_of_blocked_publisher(&self, error: &Error) {
        self.warn(super::Concern::Blocked, |queue, suppressed| {
            super::report::warn_of_blocked_publisher(queue, suppressed, error);
        });
    }

    fn slowest_reader(&self) -> Option<Arc<dyn AnyQueue>> {
        Queue::slowest_reader(self)
    }

    fn split(&self, deferred: &mut Deferred) -> Vec<Arc<dyn AnyQueue>> {
        self.split_log(deferred)
    }

    #[cfg(feature = "dashboard")]
    fn purge(&self) -> Result<usize> {
        Queue::purge(self)
    }

    #[cfg(feature = "dashboard")]
    fn replay_parked(&self) -> usize {
        Queue::replay_parked(self)
    }

    #[cfg(feature = "dashboard")]
    fn peek_parked(&self, max: usize) -> Vec<(crate::Message<()>, Option<Duration>)> {
        let now = self.services.clocks.timer().now();
        let age = |message: &crate::Message<()>| message.envelope.history().parked_at.map(|at| now.since(at));
        Queue::peek_parked(self, max)
            .into_iter()
            .map(|message| (age(&message), message))
            .map(|(age, message)| (message, age))
            .collect()
    }

    #[cfg(feature = "dashboard")]
    fn parked_causes(&self) -> Vec<((crate::DeathReason, crate::Obstacle), usize)> {
        let causes = self.update(|guard| guard.state.scheduled(|schedule| schedule.parked_causes.clone()));
        causes.into_iter().filter(|(_, count)| *count > 0).collect()
    }

    #[cfg(feature = "dashboard")]
    fn last_error(&self) -> Option<String> {
        self.update(|guard| guard.state.last_error.as_deref().map(Into::into))
    }
}
