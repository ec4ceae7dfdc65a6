//! Locks, atomics and waiting. This is the one place that swaps in loom's primitives.

mod crew;
mod gamble;
mod lock;
mod pace;
mod shards;
mod wait_list;

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[cfg(leveret_loom)]
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
#[cfg(not(leveret_loom))]
pub(crate) use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

pub(crate) use crew::{CALLBACK_GRACE, Crew};
pub(crate) use gamble::Gamble;
pub(crate) use lock::{Guard, Lock, RwLock};
pub(crate) use pace::{Budget, Patience, pause, poll_yield, run_blocking, yield_sometimes};
pub(crate) use shards::Shards;
pub(crate) use wait_list::{Ticket, WaitList, Wakeups};

/// Keeps a value off its neighbours' cache lines. Those of some Arm processors have 128 bytes.
#[derive(Default)]
#[cfg_attr(target_arch = "aarch64", repr(align(128)))]
#[cfg_attr(not(target_arch = "aarch64"), repr(align(64)))]
pub(crate) struct Padded<T>(pub T);

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Runs user code and turns a panic into its text.
pub(crate) fn catch_panic<R>(run: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(run)).map_err(|payload| {
        let literal = payload.downcast_ref::<&str>().copied();
        let text = literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        format!("panicked: {}", text.unwrap_or("(no message)"))
    })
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

/// Copies of a body. A panic in dropping an unused one must not cost a publisher the original.
pub(crate) struct Spares<T>(pub std::vec::IntoIter<T>);

impl<T> Drop for Spares<T> {
    #[inline]
    fn drop(&mut self) {
        drop_each(&mut self.0);
    }
}
