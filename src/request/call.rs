//! The caller's side of a request: publish, wait for the answer, and withdraw what is left.

use std::sync::Arc;
use std::time::Duration;

use super::{Request, reply};
use crate::error::{Error, RequestError};
use crate::message::RequestMark;
use crate::publish::{PublishOptions, Publisher};
use crate::sync::SpinWait;
use crate::timer::{Caller, Deadline};

/// Withdraws the request's copies when the call ends, however it ends.
struct Leaving(Arc<RequestMark>);

impl Drop for Leaving {
    fn drop(&mut self) {
        // Every copy's envelope holds the mark, so usually there is no queue to ask.
        if Arc::strong_count(&self.0) > 1 {
            self.0.leave();
        }
    }
}

/// `timeout` covers both the wait for room and the wait for the answer.
pub(crate) async fn call<Q: Send + 'static, A: Send + 'static>(
    publisher: Publisher<'_, Request<Q, A>>,
    question: Q,
    timeout: Duration,
    caller: Caller,
) -> Result<A, RequestError<Q>> {
    let mut deadline = Deadline::new(&publisher.hub.services.clocks, timeout);
    let mark = Leaving(RequestMark::new::<Request<Q, A>>());
    // Skipping the tap keeps the request from the bridge, and off the shortcut for plain messages.
    let mut options =
        PublishOptions { mandatory: true, skips_tap: true, timeout: Some(timeout), ..Default::default() };
    options.draft.set_request(Arc::clone(&mark.0));

    let (replier, reply) = reply::channel();
    let (request, clone) = (Request { question, replier }, publisher.clone_by_address());
    let published = match caller {
        Caller::Thread => publisher.publish(request, options, clone),
        Caller::Task => publisher.publish_async(request, options, clone).await,
    };
    published.map_err(|refused| {
        let (error, request) = refused.into_parts();
        RequestError::new(error, Some(request.question))
    })?;

    if caller == Caller::Thread && !timeout.is_zero() {
        // A running consumer often answers sooner than a thread can park.
        SpinWait::brief().wait(1, || reply.is_ready());
    }
    let error = match deadline.wait(caller, |waker| reply.poll(waker)).await {
        Some(Some(answer)) => return Ok(answer),
        Some(None) => Error::Unanswered { resource: publisher.resource(), last_error: mark.0.last_error() },
        None => Error::RequestTimeout {
            resource: publisher.resource(),
            waited: timeout,
            last_error: mark.0.last_error(),
        },
    };
    Err(RequestError::new(error, None))
}
