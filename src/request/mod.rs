//! Requests: a message that carries the way back to its caller.

mod call;
mod reply;

use std::fmt;

pub(crate) use call::call;
use reply::Replier;

/// A question of type `Q` whose caller waits for an answer of type `A`.
///
/// Declare a queue or an exchange of this type, and ask with [`Queue::request`](crate::Queue::request)
/// or [`Exchange::request`](crate::Exchange::request). Any consumer, listener or handler can reply.
///
/// The caller waits only while some copy of the request exists. Dropping the last copy with no reply
/// fails the call at once. A request is never parked, dead-lettered, stored, bridged or retained.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use leveret::{Broker, Request};
/// let numbers = Broker::new().queue::<Request<&str, u32>>("parse").max_attempts(1).declare()?;
/// let _workers = numbers.handle(2, |request| {
///     request.body().question().parse().map(|number| request.body().reply(number))
/// })?;
///
/// assert_eq!(numbers.request("42", Duration::from_secs(60))?, 42);
/// let error = numbers.request("many", Duration::from_secs(60)).unwrap_err();
/// assert_eq!(error.last_error(), Some("invalid digit found in string"));
/// # Ok::<(), leveret::Error>(())
/// ```
pub struct Request<Q, A> {
    question: Q,
    replier: Replier<A>,
}

impl<Q, A> Request<Q, A> {
    /// What the caller asked.
    pub fn question(&self) -> &Q {
        &self.question
    }

    /// Answers the caller. The answer is dropped if the caller has had an answer already, or has left.
    ///
    /// This does not settle the delivery.
    pub fn reply(&self, answer: A) {
        self.replier.reply(answer);
    }

    /// Whether the caller still waits for an answer. Long work can check this, and stop early.
    pub fn is_awaited(&self) -> bool {
        self.replier.is_awaited()
    }
}

/// Each copy can reply, and the caller gets the first reply.
impl<Q: Clone, A> Clone for Request<Q, A> {
    fn clone(&self) -> Self {
        Self { question: self.question.clone(), replier: self.replier.clone() }
    }
}

impl<Q: fmt::Debug, A> fmt::Debug for Request<Q, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("question", &self.question).finish_non_exhaustive()
    }
}
