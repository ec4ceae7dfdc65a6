//! Copies of a cache, so that threads publishing at once share no lock word.

use std::cell::Cell;
use std::iter::successors;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use super::{Guard, Lock};

const GROUP: usize = 16;

thread_local! {
    /// The shard that this thread tries first.
    static HOME: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// A `T` behind a lock, and beside the lock an `S` that anyone may read.
type Shard<T, S> = Box<CachePadded<(Lock<T>, S)>>;

/// There are as many shards as have been needed at once, so nobody waits for a shard. The holder of a
/// shard may therefore run user code: a nested call takes another shard.
pub(crate) struct Shards<T, S = ()> {
    group: [OnceLock<Shard<T, S>>; GROUP],
    more: OnceLock<Box<Self>>,
}

impl<T, S> Default for Shards<T, S> {
    fn default() -> Self {
        Self { group: Default::default(), more: OnceLock::new() }
    }
}

impl<T: Default, S: Default> Shards<T, S> {
    #[inline]
    pub fn lock(&self) -> (Guard<'_, T>, &S) {
        if let Some(shard) = self.group.get(HOME.get()).and_then(OnceLock::get)
            && let Some(guard) = shard.0.try_lock()
        {
            return (guard, &shard.1);
        }
        self.lock_another()
    }

    #[cold]
    fn lock_another(&self) -> (Guard<'_, T>, &S) {
        static NEXT_HOME: AtomicUsize = AtomicUsize::new(0);
        let is_new = HOME.get() == usize::MAX && !cfg!(leveret_loom);
        let first = if is_new { NEXT_HOME.fetch_add(1, Relaxed) } else { HOME.get() };
        let mut shards = self;
        loop {
            for index in (0..GROUP).map(|step| first.wrapping_add(step) % GROUP) {
                let shard = shards.group[index].get_or_init(Box::default);
                if let Some(guard) = shard.0.try_lock() {
                    HOME.set(if cfg!(leveret_loom) { usize::MAX } else { index });
                    return (guard, &shard.1);
                }
            }
            shards = shards.more.get_or_init(Box::default);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Lock<T>, S)> {
        let groups = successors(Some(self), |shards| shards.more.get().map(Box::as_ref));
        groups.flat_map(|shards| &shards.group).filter_map(OnceLock::get).map(|shard| &***shard)
    }
}
