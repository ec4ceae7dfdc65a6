//! Locks, atomics and waiting. This is the one place that swaps in loom's primitives.

mod adaptive_skip;
mod deferred;
mod lock;
mod pace;
mod shards;
mod thread_group;
mod wait_list;

use std::panic::{AssertUnwindSafe, catch_unwind};

#[cfg(leveret_loom)]
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
#[cfg(leveret_loom)]
pub(crate) use loom::thread::yield_now;
#[cfg(not(leveret_loom))]
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
#[cfg(not(leveret_loom))]
pub(crate) use std::thread::yield_now;

pub(crate) use adaptive_skip::AdaptiveSkip;
pub(crate) use deferred::Deferred;
pub(crate) use lock::{Guard, Lock, RwLock};
pub(crate) use pace::{Budget, SpinWait, pause, poll_yield, run_blocking, yield_sometimes};
pub(crate) use shards::Shards;
pub(crate) use thread_group::{CALLBACK_GRACE, ThreadGroup};
pub(crate) use wait_list::{Ticket, WaitList};

/// Runs user code and turns a panic into its text.
#[inline]
pub(crate) fn catch_panic<R>(run: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(run)).map_err(describe_panic)
}

#[cold]
fn describe_panic(payload: Box<dyn std::any::Any + Send>) -> String {
    let literal = payload.downcast_ref::<&str>().copied();
    let text = literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    format!("panicked: {}", text.unwrap_or("(no message)"))
}

/// Runs user code that this caller did not ask for, such as a waker or an expired body's `Drop`.
///
/// Letting its panic through would strand other waiters, or lose the message in the caller's hand.
/// The panic hook has already reported it.
pub(crate) fn contain(run: impl FnOnce()) {
    _ = catch_panic(run);
}

/// Drops values that are the broker's own to drop, containing any panic.
pub(crate) fn drop_each(values: impl IntoIterator) {
    values.into_iter().for_each(|value| contain(|| drop(value)));
}
