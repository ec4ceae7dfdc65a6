//! The lock around each half of a queue, and the one around the topology.
//!
//! A queue's critical sections last a few nanoseconds and run no user code, so the price of the
//! lock is its atomic instructions. [`Lock`] takes one, where a mutex that parks its waiters takes
//! two. A contended locker spins, then yields, then naps, so a preempted holder always gets to run.

#[cfg(leveret_loom)]
pub(crate) use model::{Guard, Lock, RwLock};
#[cfg(not(leveret_loom))]
pub(crate) use real::{Guard, Lock, RwLock};

#[cfg(not(leveret_loom))]
mod real {
    use std::thread;
    use std::time::Duration;

    pub(crate) use parking_lot::RwLock;
    use spin::mutex::{SpinMutex, SpinMutexGuard};

    use crate::sync::pause;

    pub(crate) type Guard<'a, T> = SpinMutexGuard<'a, T>;

    #[derive(Default)]
    pub(crate) struct Lock<T>(SpinMutex<T>);

    impl<T> Lock<T> {
        pub fn new(value: T) -> Self {
            Self(SpinMutex::new(value))
        }

        #[inline]
        pub fn try_lock(&self) -> Option<Guard<'_, T>> {
            self.0.try_lock()
        }

        #[inline]
        pub fn lock(&self) -> Guard<'_, T> {
            self.try_lock().unwrap_or_else(|| self.lock_contended())
        }

        #[cold]
        fn lock_contended(&self) -> Guard<'_, T> {
            let mut round = 0_u32;
            loop {
                match round {
                    0..6 => pause(2 << round),
                    6..40 => thread::yield_now(),
                    _ => thread::sleep(Duration::from_micros(50)),
                }
                if !self.0.is_locked()
                    && let Some(guard) = self.try_lock()
                {
                    return guard;
                }
                round = round.saturating_add(1);
            }
        }
    }
}

#[cfg(leveret_loom)]
mod model {
    use loom::sync::{Mutex, RwLockReadGuard, RwLockWriteGuard};

    pub(crate) type Guard<'a, T> = loom::sync::MutexGuard<'a, T>;

    #[derive(Default)]
    pub(crate) struct Lock<T>(Mutex<T>);

    impl<T> Lock<T> {
        pub fn new(value: T) -> Self {
            Self(Mutex::new(value))
        }

        pub fn try_lock(&self) -> Option<Guard<'_, T>> {
            self.0.try_lock().ok()
        }

        pub fn lock(&self) -> Guard<'_, T> {
            self.0.lock().expect("a model stops at its first panic")
        }
    }

    pub(crate) struct RwLock<T>(loom::sync::RwLock<T>);

    impl<T> RwLock<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::RwLock::new(value))
        }

        pub fn read(&self) -> RwLockReadGuard<'_, T> {
            self.0.read().expect("a model stops at its first panic")
        }

        pub fn write(&self) -> RwLockWriteGuard<'_, T> {
            self.0.write().expect("a model stops at its first panic")
        }
    }
}
