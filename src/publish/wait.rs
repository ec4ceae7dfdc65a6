//! Waiting for room: trying again whenever the queue that was full says that it is worth it.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::attempt::Outcome;
use super::offer::{Refusal, RoomWaiter};
use super::outgoing::{Outgoing, PublishOptions};
use super::publisher::Publisher;
use super::reserved::Reserved;
use crate::error::{Error, FullDetails};
use crate::queue::{AnyQueue, Need};
use crate::stats::Receipt;
use crate::sync::SpinWait;
use crate::timer::{Caller, Deadline, Time};
use crate::topology::Hub;

/// How long a publisher may be blocked before the operator is told.
const LONG: Duration = Duration::from_secs(5);

/// A task's place in the line for room, before the task has an alarm of its own. The queue alerts the
/// task within [`LONG`], so that thousands of short waits need only the queue's one alarm.
pub(super) struct PlaceInLine {
    pub waiter: RoomWaiter,
    /// On the system's clock.
    since: Time,
}

impl PlaceInLine {
    pub fn join(hub: &Hub, queue: Arc<dyn AnyQueue>, need: Need, waker: &Waker) -> Self {
        let since = hub.services.clocks.system().now();
        Self { waiter: RoomWaiter::join_line(queue, need, waker.clone(), since.after(LONG)), since }
    }
}

impl<T: Send + 'static> Publisher<'_, T> {
    fn timeout(self, options: Option<&PublishOptions>) -> Duration {
        options.and_then(|options| options.timeout).unwrap_or(self.hub.defaults.publish_timeout)
    }

    /// Whether a [`PlaceInLine`] would be alerted before its time is up.
    pub(super) fn may_wait_without_alarm(self, options: Option<&mut PublishOptions>) -> bool {
        self.timeout(options.as_deref()) > LONG && self.hub.services.clocks.is_real()
    }

    /// Goes on from the `outcome` of an attempt, and from any `place` that the publisher has in a line,
    /// until the message is admitted or fails for good.
    ///
    /// A message that follows reserved ones does not wait. Its room may come only from consumers that
    /// get those messages, so the caller must commit them first.
    pub(super) async fn wait_for_room(
        self,
        message: &mut Outgoing<T>,
        mut options: Option<&mut PublishOptions>,
        reserved: &mut Reserved<T>,
        mut outcome: Outcome,
        mut place: Option<PlaceInLine>,
        caller: Caller,
    ) -> Result<Receipt, Box<Error>> {
        let (may_wait, clocks) = (reserved.is_empty(), &self.hub.services.clocks);
        let timeout = if may_wait { self.timeout(options.as_deref()) } else { Duration::ZERO };
        let waited = place.as_ref().map_or(Duration::ZERO, |place| clocks.system().now().since(place.since));
        let mut attempt = |waiter: Option<&mut RoomWaiter>| {
            self.attempt_again(message, options.as_deref_mut(), waiter, reserved)
        };
        // A running consumer makes room sooner than a thread can park. The thread looks seldom, so that
        // the two do not fight over every single place.
        let mut spin = (caller == Caller::Thread && !timeout.is_zero()).then(SpinWait::brief);
        let mut waiter = loop {
            match outcome {
                Ok(receipt) => return Ok(receipt),
                Err(Refusal::Failed(error)) => return Err(error),
                Err(_) if let Some(place) = place.take() => break place.waiter,
                Err(Refusal::Stale | Refusal::Asleep) => {}
                Err(Refusal::Committing(_)) if may_wait => self.wait_for_earlier_commits(caller).await,
                Err(Refusal::Committing(queue)) => break RoomWaiter::new(queue, Need::default()),
                Err(Refusal::Full(queue, need)) => {
                    let stride = (queue.spec().options.capacity / 4).clamp(1, 48) as u32;
                    if !spin.as_mut().is_some_and(|spin| spin.wait(stride, || true)) {
                        break RoomWaiter::new(queue, need);
                    }
                }
            }
            outcome = attempt(None);
        };
        if timeout.is_zero() {
            return Err(self.full_error(&waiter, timeout, caller).into());
        }

        let mut poll = |waiter: &mut RoomWaiter, waker: &Waker| loop {
            // A change of route just before the publisher fell asleep has alerted nobody.
            let generation = self.hub.generation();
            waiter.waker = Some(waker.clone());
            match attempt(Some(waiter)) {
                Ok(receipt) => return Poll::Ready(Ok(receipt)),
                Err(Refusal::Failed(error)) => return Poll::Ready(Err(error)),
                Err(Refusal::Asleep) if self.hub.generation() == generation => return Poll::Pending,
                // The commit of another publisher is no wait for room, and ends within one sync.
                Err(Refusal::Committing(_)) => return (waker.wake_by_ref(), Poll::Pending).1,
                Err(_) => {}
            }
        };
        let first_wait = if cfg!(leveret_loom) { timeout } else { timeout.min(LONG) };
        let mut deadline = Deadline::new(clocks, first_wait.saturating_sub(waited));
        let mut outcome = deadline.wait(caller, |waker| poll(&mut waiter, waker)).await;
        if outcome.is_none() && timeout > first_wait {
            waiter.full_queue().warn_of_blocked_publisher(&self.full_error(&waiter, LONG, caller));
            deadline.extend(timeout.saturating_sub(first_wait.max(waited)));
            outcome = deadline.wait(caller, |waker| poll(&mut waiter, waker)).await;
        }
        waiter.leave();
        outcome.unwrap_or_else(|| Err(self.full_error(&waiter, timeout, caller).into()))
    }

    /// The outcome is that of other publishers, and the next attempt learns of it from the queue.
    async fn wait_for_earlier_commits(self, caller: Caller) {
        _ = Reserved::<T>::default().commit(&self.hub.services, caller).await;
    }

    #[cold]
    fn full_error(self, waiter: &RoomWaiter, waited: Duration, caller: Caller) -> Error {
        let queue = waiter.full_queue();
        let spec = queue.spec();
        let bindings = if spec.options.temporary { self.hub.bindings_to(&spec.name) } else { Vec::new() };
        let blocked_thread = caller == Caller::Thread && !waited.is_zero();
        queue.full_error(
            waiter.need,
            waited,
            FullDetails { bindings, blocked_thread, ..FullDetails::default() },
        )
    }
}
