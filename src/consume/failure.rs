use std::fmt;
use std::time::Duration;

use crate::queue::Outcome;

/// What a handler returns to say what becomes of a message that it could not handle.
///
/// Any error that displays converts into a `Failure` that retries, so `?` works in a handler. The
/// error's text is logged, and is kept as the message's [`last_error`](crate::Message::last_error).
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use leveret::{Broker, Failure};
/// # fn open(_: u16) -> std::io::Result<()> { Ok(()) }
/// # let broker = Broker::new();
/// let ports = broker.queue::<&str>("ports").declare()?;
/// let _workers = ports.handle(2, |port| {
///     // A second attempt would not help here.
///     let port = port.body().parse().map_err(Failure::reject)?;
///     // This error is retried.
///     open(port)?;
///     Ok::<_, Failure>(())
/// })?;
/// ports.send("eighty")?;
///
/// broker.wait_idle(Duration::from_secs(60))?;
/// assert_eq!((ports.stats().parked, ports.stats().retried), (1, 0));
/// # Ok::<(), leveret::Error>(())
/// ```
// `Failure` must not implement `Display`, or the conversion below would overlap with `From<T> for T`.
#[derive(Clone)]
#[must_use = "a failure has no effect until the handler returns it"]
pub struct Failure {
    pub(super) outcome: Outcome,
    /// `None` for a postponement, which is no error.
    pub(super) error: Option<Box<str>>,
}

impl Failure {
    /// Tries the message again after the queue's backoff, as [`Delivery::retry`](crate::Delivery::retry) does.
    pub fn retry(error: impl fmt::Display) -> Self {
        Self::new(Outcome::Retry, error)
    }

    /// Like [`retry`](Self::retry), with this wait in place of the backoff.
    pub fn retry_after(wait: Duration, error: impl fmt::Display) -> Self {
        Self::new(Outcome::RetryAfter(wait), error)
    }

    /// Dead-letters or parks the message, as [`Delivery::reject`](crate::Delivery::reject) does.
    pub fn reject(error: impl fmt::Display) -> Self {
        Self::new(Outcome::Reject, error)
    }

    /// Throws the message away, as [`Delivery::discard`](crate::Delivery::discard) does.
    pub fn discard(error: impl fmt::Display) -> Self {
        Self::new(Outcome::Discard, error)
    }

    /// Tries the message again after `wait` and spends no attempt, as
    /// [`Delivery::postpone`](crate::Delivery::postpone) does. Nothing is logged.
    pub fn postpone(wait: Duration) -> Self {
        Self { outcome: Outcome::Postpone(wait), error: None }
    }

    fn new(outcome: Outcome, error: impl fmt::Display) -> Self {
        // `{:#}` makes `anyhow` and its like print their chain of causes.
        Self { outcome, error: Some(format!("{error:#}").into()) }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, wait) = match self.outcome {
            Outcome::Reject => ("Reject", None),
            Outcome::Discard => ("Discard", None),
            Outcome::Postpone(wait) => ("Postpone", Some(wait)),
            Outcome::RetryAfter(wait) => ("RetryAfter", Some(wait)),
            Outcome::Retry | Outcome::Requeue | Outcome::Abandon => ("Retry", None),
        };
        let mut fields = f.debug_tuple(name);
        wait.inspect(|wait| _ = fields.field(wait));
        self.error.as_ref().inspect(|error| _ = fields.field(error));
        fields.finish()
    }
}

impl<E: fmt::Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(error)
    }
}
