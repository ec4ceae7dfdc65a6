//! Copies of a cache, so that threads publishing at once share no lock word.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use super::{Guard, Lock, Padded};

static COUNT: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    if cfg!(leveret_loom) { 1 } else { cores.next_power_of_two().clamp(8, 32) }
});

thread_local! {
    /// The shard that this thread tries first.
    static HOME: Cell<usize> = const {  Cell::new(usize::MAX) };
}

/// A `T` behind a lock, and beside it an `S` that anyone may read.
type Shard<T, S> = Box<Padded<(Lock<T>, S)>>;

/// Nobody ever waits for a shard, so its holder may run user code: a nested call takes another.
pub(crate) struct Shards<T, S = ()>(Box<[OnceLock<Shard<T, S>>]>);

impl<T: Default, S: Default> Shards<T, S> {
    pub fn new() -> Self {
        Self((0..*COUNT).map(|_| OnceLock::new()).collect())
    }

    /// Returns `None` only if every shard is in use.
    #[inline]
    pub fn claim(&self) -> Option<(Guard<'_, T>, &S)> {
        if let Some(shard) = self.0.get(HOME.get()).and_then(OnceLock::get)
            && let Some(guard) = shard.0.0.try_lock()
        {
            return Some((guard, &shard.0.1));
        }
        self.claim_elsewhere()
    }

    #[cold]
    fn claim_elsewhere(&self) -> Option<(Guard<'_, T>, &S)> {
        static NEXT_HOME: AtomicUsize = AtomicUsize::new(0);
        let first = if HOME.get() == usize::MAX { NEXT_HOME.fetch_add(1, Relaxed) } else { HOME.get() };
        (0..self.0.len()).find_map(|step| {
            let index = first.wrapping_add(step) % self.0.len();
            let Padded((lock, shared)) = &**self.0[index].get_or_init(Box::default);
            let guard = lock.try_lock()?;
            HOME.set(index);
            Some((guard, shared))
        })
    }

    pub fn shared(&self) -> impl Iterator<Item = &S> {
        self.0.iter().filter_map(OnceLock::get).map(|shard| &shard.0.1)
    }
}
