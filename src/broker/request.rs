//! Asking a queue or an exchange, and waiting for the answer.

use std::time::Duration;

use super::{Exchange, Queue};
use crate::error::RequestError;
use crate::request::{Request, call};
use crate::sync::run_blocking;
use crate::timer::Caller;

impl<Q: Send + 'static, A: Send + 'static> Queue<Request<Q, A>> {
    /// Sends a [`Request`] to this queue, and waits for the answer. `timeout` covers the wait for room
    /// too, and `Duration::MAX` means for ever.
    ///
    /// When this returns, the request has been withdrawn from the queue, unless a consumer holds it.
    ///
    /// # Errors
    ///
    /// - [`Error::Unanswered`](crate::Error::Unanswered) as soon as no answer can come any more.
    /// - [`Error::RequestTimeout`](crate::Error::RequestTimeout) if no answer came in time.
    /// - Those of [`Exchange::publish`], which hand the question back.
    pub fn request(&self, question: Q, timeout: Duration) -> Result<A, RequestError<Q>> {
        run_blocking(call(self.publisher(), question, timeout, Caller::Thread))
    }

    /// Like [`request`](Self::request), on any executor.
    ///
    /// # Errors
    ///
    /// Those of [`request`](Self::request).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future withdraws the request. A consumer that holds the request already can tell
    /// from [`Request::is_awaited`].
    pub fn request_async(
        &self,
        question: Q,
        timeout: Duration,
    ) -> impl Future<Output = Result<A, RequestError<Q>>> + Send {
        call(self.publisher(), question, timeout, Caller::Task)
    }
}

impl<Q: Clone + Send + 'static, A: Send + 'static> Exchange<Request<Q, A>> {
    /// Gives a [`Request`] to every queue that `key` matches, and waits for the first answer. The
    /// copies that still wait are then withdrawn.
    ///
    /// # Errors
    ///
    /// Those of [`Queue::request`], and [`Error::Unroutable`](crate::Error::Unroutable) if no queue matches.
    ///
    /// # Examples
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use leveret::{Broker, ExchangeKind, Request};
    /// let broker = Broker::new();
    /// let greetings = broker.exchange::<Request<&str, String>>("greetings").declare(ExchangeKind::Direct)?;
    /// let _french = broker.queue("french").bind(&greetings, "fr").declare()?.handle(1, |request| {
    ///     request.body().reply(format!("Bonjour, {}", request.body().question()));
    ///     leveret::Result::<()>::Ok(())
    /// })?;
    ///
    /// assert_eq!(greetings.request("fr", "le monde", Duration::from_secs(60))?, "Bonjour, le monde");
    /// assert!(greetings.request("de", "Welt", Duration::from_secs(60)).is_err());
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn request(&self, key: &str, question: Q, timeout: Duration) -> Result<A, RequestError<Q>> {
        run_blocking(call(self.publisher(key), question, timeout, Caller::Thread))
    }

    /// Like [`request`](Self::request), on any executor.
    ///
    /// # Errors
    ///
    /// Those of [`request`](Self::request).
    ///
    /// # Cancel safety
    ///
    /// As for [`Queue::request_async`].
    pub fn request_async<'a>(
        &'a self,
        key: &'a str,
        question: Q,
        timeout: Duration,
    ) -> impl Future<Output = Result<A, RequestError<Q>>> + Send {
        call(self.publisher(key), question, timeout, Caller::Task)
    }
}
