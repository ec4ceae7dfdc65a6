//! Errors that hand back what was not published.
//!
//! Bodies sit in a mutex only so that the error is `Sync`, as `?` into a boxed error requires.

use std::fmt;

use parking_lot::Mutex;

use super::Error;

/// A publish failed. No queue has the message, and [`into_body`](Self::into_body) hands the body back.
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, Error};
/// let jobs = Broker::new().queue("jobs").capacity(1).declare()?;
/// jobs.send("first")?;
///
/// let refused = jobs.try_send("second").unwrap_err();
/// assert!(matches!(refused.error(), Error::Full { queue, .. } if queue == "jobs"));
/// assert_eq!(refused.into_body(), "second");
/// # Ok::<(), Error>(())
/// ```
pub struct PublishError<T>(Box<(Error, Mutex<T>)>);

impl<T> PublishError<T> {
    #[cold]
    pub(crate) fn new(error: Error, body: T) -> Self {
        Self(Box::new((error, Mutex::new(body))))
    }

    /// Why the publish failed.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The value that was refused.
    pub fn into_body(self) -> T {
        self.into_parts().1
    }

    /// Both the reason and the value.
    pub fn into_parts(self) -> (Error, T) {
        let (error, body) = *self.0;
        (error, body.into_inner())
    }
}

impl<T> fmt::Debug for PublishError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PublishError").field("error", self.error()).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for PublishError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error().fmt(f)
    }
}

impl<T> std::error::Error for PublishError<T> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.error())
    }
}

/// Drops the body.
impl<T> From<PublishError<T>> for Error {
    fn from(error: PublishError<T>) -> Self {
        error.into_parts().0
    }
}

/// A batch failed part of the way. The messages before that point are published, and this error hands back
/// the rest.
pub struct BatchError<T> {
    published: usize,
    rest: PublishError<Vec<(String, T)>>,
}

impl<T> BatchError<T> {
    pub(crate) fn new(error: Error, published: usize, rest: Vec<(String, T)>) -> Self {
        Self { published, rest: PublishError::new(error, rest) }
    }

    /// Why the batch stopped.
    pub fn error(&self) -> &Error {
        self.rest.error()
    }

    /// How many messages were published before the failure.
    pub fn published(&self) -> usize {
        self.published
    }

    /// The keys and bodies that were not published, in order, ready for another `publish_batch`.
    pub fn into_rest(self) -> Vec<(String, T)> {
        self.rest.into_body()
    }

    /// The bodies that were not published, in order, ready for another `send_batch`.
    pub fn into_bodies(self) -> Vec<T> {
        self.into_rest().into_iter().map(|(_, body)| body).collect()
    }
}

impl<T> fmt::Debug for BatchError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchError")
            .field("error", self.error())
            .field("published", &self.published)
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Display for BatchError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the batch stopped with {} published: {}", self.published, self.error())
    }
}

impl<T> std::error::Error for BatchError<T> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.error())
    }
}

/// Drops the rest of the batch.
impl<T> From<BatchError<T>> for Error {
    fn from(error: BatchError<T>) -> Self {
        error.rest.into()
    }
}
