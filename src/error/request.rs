use std::fmt;

use super::{Error, PublishError};

/// A request got no answer. If the request was never published, this error hands the question back.
pub struct RequestError<Q>(PublishError<Option<Q>>);

impl<Q> RequestError<Q> {
    #[cold]
    pub(crate) fn new(error: Error, question: Option<Q>) -> Self {
        Self(PublishError::new(error, question))
    }

    /// Why the request failed.
    pub fn error(&self) -> &Error {
        self.0.error()
    }

    /// The text of the error or panic with which a consumer last failed the request.
    pub fn last_error(&self) -> Option<&str> {
        match self.error() {
            Error::Unanswered { last_error, .. } | Error::RequestTimeout { last_error, .. } => {
                last_error.as_deref()
            }
            _ => None,
        }
    }

    /// The question, if the request was never published.
    pub fn into_question(self) -> Option<Q> {
        self.0.into_body()
    }
}

impl<Q> fmt::Debug for RequestError<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestError").field("error", self.error()).finish_non_exhaustive()
    }
}

impl<Q> fmt::Display for RequestError<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error().fmt(f)
    }
}

impl<Q> std::error::Error for RequestError<Q> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.error())
    }
}

/// Drops the question.
impl<Q> From<RequestError<Q>> for Error {
    fn from(error: RequestError<Q>) -> Self {
        error.0.into()
    }
}
