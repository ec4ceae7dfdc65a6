//! The lock around a queue, and the lock around the topology.
//!
//! A queue's critical sections mostly last a few nanoseconds, so the price of its lock is its atomic
//! instructions. [`Lock`] takes one, where `parking_lot`'s mutex takes two. The waiting is left to
//! `parking_lot`: threads that find the lock taken line up and park on a mutex of that crate, and only
//! the first in line watches the lock. Running threads may pass the line only so often, and not at all once
//! the first in line has had to yield its core. docs/performance.md compares the two locks.

#[cfg(leveret_loom)]
pub(crate) use model::{Guard, Lock, RwLock};
#[cfg(not(leveret_loom))]
pub(crate) use real::{Guard, Lock, RwLock};

#[cfg(not(leveret_loom))]
mod real {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32};

    pub(crate) use parking_lot::RwLock;
    use parking_lot::{Mutex, MutexGuard};
    use spin::mutex::{SpinMutex, SpinMutexGuard};

    use crate::sync::pause;

    /// About two microseconds.
    const CROWDED_PAUSE: u32 = 128;

    /// How often running threads may take the lock ahead of each thread in line. Then they park, which
    /// frees their cores for the line.
    const PASSES: u16 = 4096;

    pub(crate) type Guard<'a, T> = SpinMutexGuard<'a, T>;

    #[derive(Default)]
    pub(crate) struct Lock<T> {
        value: SpinMutex<T>,
        line: Mutex<()>,
        in_line: AtomicU32,
        /// How often the first thread in line has been passed.
        passes: AtomicU16,
        is_crowded: AtomicBool,
    }

    impl<T> Lock<T> {
        pub fn new(value: T) -> Self {
            Self {
                value: SpinMutex::new(value),
                line: Mutex::new(()),
                in_line: 0.into(),
                passes: 0.into(),
                is_crowded: false.into(),
            }
        }

        #[inline]
        pub fn try_lock(&self) -> Option<Guard<'_, T>> {
            self.value.try_lock()
        }

        #[inline]
        pub fn lock(&self) -> Guard<'_, T> {
            let guard = if self.in_line.load(Relaxed) == 0 { self.try_lock() } else { None };
            guard.unwrap_or_else(|| self.lock_contended())
        }

        /// Lets the threads that are in line have the lock first. Long work calls this between slices.
        pub fn give_way(&self) {
            MutexGuard::unlock_fair(self.line.lock());
        }

        /// Says whether much work waits for this lock. Two cores that take turns at every call spend most
        /// of their time passing cache lines, so in a crowd a thread leaves the other a longer run.
        #[inline]
        pub fn set_crowded(&self, is_crowded: bool) {
            if self.is_crowded.load(Relaxed) != is_crowded {
                self.is_crowded.store(is_crowded, Relaxed);
            }
        }

        #[cold]
        fn lock_contended(&self) -> Guard<'_, T> {
            let try_again = || if self.value.is_locked() { None } else { self.try_lock() };
            let least_pause = if self.is_crowded.load(Relaxed) { CROWDED_PAUSE } else { 0 };
            let spin = |may_go_on: &dyn Fn() -> bool| {
                (0..7).take_while(|_| may_go_on()).find_map(|round| {
                    pause(if round == 0 { 0 } else { least_pause.max(1 << round) });
                    try_again()
                })
            };
            if let Some(guard) = spin(&|| self.passes.load(Relaxed) < PASSES) {
                if self.in_line.load(Relaxed) > 0 {
                    self.passes.store(self.passes.load(Relaxed) + 1, Relaxed);
                }
                return guard;
            }
            self.in_line.fetch_add(1, Relaxed);
            let _first_in_line = self.line.lock();
            let guard = spin(&|| true).unwrap_or_else(|| {
                loop {
                    self.passes.store(PASSES, Relaxed);
                    // The holder may be waiting for this very core.
                    std::thread::yield_now();
                    if let Some(guard) = try_again() {
                        break guard;
                    }
                }
            });
            self.in_line.fetch_sub(1, Relaxed);
            self.passes.store(0, Relaxed);
            guard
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

        pub fn give_way(&self) {}

        pub fn set_crowded(&self, _: bool) {}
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
