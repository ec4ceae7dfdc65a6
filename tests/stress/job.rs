//! The body of every message. It counts its living copies, and may panic when cloned or dropped.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// Names a message and tells how it was published.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag {
    pub publisher: usize,
    /// Rises with each message of one publisher.
    pub number: u64,
    pub is_red: bool,
    /// Its ordering key.
    pub group: u8,
    /// Many messages share each id.
    pub id: Option<u8>,
    pub priority: u8,
    pub ttl: Option<Duration>,
    pub delay: Option<Duration>,
}

impl Tag {
    pub fn key(&self) -> &'static str {
        if self.is_red { "job.red" } else { "job.blue" }
    }
}

pub struct Job {
    pub tag: Tag,
    pub is_fragile: bool,
    /// Its strong count tells of a leak.
    pub census: Arc<()>,
}

impl Job {
    pub fn maybe_panic(&self) {
        if self.is_fragile && fastrand::u8(..4) == 0 && !thread::panicking() {
            panic_on_purpose();
        }
    }
}

impl Clone for Job {
    fn clone(&self) -> Self {
        self.maybe_panic();
        Self { census: Arc::clone(&self.census), ..*self }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.maybe_panic();
    }
}

struct OnPurpose;

/// Skips the panic hook, which would fill the log.
pub fn panic_on_purpose() -> ! {
    resume_unwind(Box::new(OnPurpose))
}

/// `None` if it panicked on purpose. Any other panic goes on.
pub fn forgive<R>(outcome: Result<R, Box<dyn Any + Send>>) -> Option<R> {
    match outcome {
        Err(payload) if !payload.is::<OnPurpose>() => resume_unwind(payload),
        outcome => outcome.ok(),
    }
}

pub fn survive<R>(work: impl FnOnce() -> R) -> Option<R> {
    forgive(catch_unwind(AssertUnwindSafe(work)))
}
