//! What handlers on threads and handlers in tasks share: how they start, which span they run in, and
//! how a handler's result settles its delivery.

use std::sync::Arc;

use super::delivery::Delivery;
use super::failure::Failure;
use crate::error::{Error, Result};
use crate::message::Trace;
use crate::queue::{Concern, Phase, Queue};
use crate::sync::{ThreadGroup, drop_each};
use crate::topology::Hub;

/// What a handler returned, or the text of its panic.
pub(super) type Handled = Result<Result<(), Failure>, String>;

/// Makes a thread group that a shutdown will stop. Fails if the broker has shut down already.
pub(super) fn register(hub: &Hub) -> Result<Arc<ThreadGroup>> {
    let threads = ThreadGroup::for_callbacks();
    // Register before looking, so that a shutdown either finds this thread group or is seen here.
    hub.register_threads(&threads);
    if hub.read(|topology| topology.phase() >= Phase::Stopped) { Err(Error::Closed) } else { Ok(threads) }
}

/// The trace for a handler to run in, if the message has one.
#[inline]
pub(super) fn trace_for<T: Send + 'static>(delivery: &Delivery<T>) -> Option<Trace> {
    delivery.envelope.trace()?.for_handler(delivery.queue(), delivery.attempt())
}

#[inline]
pub(super) fn settle<T: Send + 'static>(queue: &Queue<T>, delivery: Delivery<T>, handled: Handled) {
    match handled {
        Ok(Ok(())) => drop_each([delivery.ack_into_body()]),
        Ok(Err(failure)) => fail(queue, delivery, Concern::Failed, failure),
        Err(panic) => fail(queue, delivery, Concern::Panicked, Failure::retry(panic)),
    }
}

#[cold]
fn fail<T: Send + 'static>(queue: &Queue<T>, mut delivery: Delivery<T>, concern: Concern, failure: Failure) {
    if let Some(error) = failure.error.as_deref() {
        queue.warn(concern, |queue, suppressed| {
            let (attempt, _in_trace) = (delivery.attempt(), delivery.span().enter());
            tracing::warn!(target: "leveret", queue, attempt, error, suppressed, "a callback failed");
        });
        delivery = delivery.with_error(error);
    }
    delivery.settle(failure.outcome);
}
