//! The stored queues by name, and whether this run has declared each.

use std::collections::BTreeMap;
use std::sync::{Arc, Once};

use parking_lot::Mutex;

use super::log::FoundQueue;
use super::unreadable::UnreadableList;
use crate::sync::contain;
use crate::timer::Ring;

/// A queue that is in the storage folder, from [`Broker::undeclared_queues`](crate::Broker::undeclared_queues).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredQueue {
    /// Its name.
    pub name: String,
    /// How many messages wait in it.
    pub messages: usize,
    /// How many more messages its remembered bindings hold in memory, until it is declared and bound again.
    pub held: usize,
}

/// Its lock is a leaf.
pub(super) struct Catalog {
    queues: Mutex<BTreeMap<String, Listing>>,
    warning: Once,
}

struct Listing {
    /// A queue that is deleted and declared again gets another number.
    number: u64,
    /// `None` once the queue has been declared.
    undeclared: Option<Arc<FoundQueue>>,
    unreadable: UnreadableList,
}

impl Catalog {
    pub fn new(found: Vec<FoundQueue>) -> Self {
        let list = |queue: FoundQueue| {
            let (name, number) = (queue.name.clone(), queue.number);
            (
                name,
                Listing { number, undeclared: Some(Arc::new(queue)), unreadable: UnreadableList::default() },
            )
        };
        Self { queues: Mutex::new(found.into_iter().map(list).collect()), warning: Once::new() }
    }

    pub fn undeclared(&self) -> Vec<StoredQueue> {
        let describe = |(name, listing): (&String, &Listing)| {
            Some(StoredQueue {
                name: name.clone(),
                messages: listing.undeclared.as_ref()?.messages.len(),
                held: 0,
            })
        };
        self.queues.lock().iter().filter_map(describe).collect()
    }

    /// What earlier runs left of a queue, until the queue is declared.
    pub fn find_undeclared(&self, name: &str) -> Option<Arc<FoundQueue>> {
        self.queues.lock().get(name)?.undeclared.clone()
    }

    /// Marks a stored queue as declared and returns its number, or `None` if no such queue is stored.
    pub fn claim(&self, name: &str, unreadable: UnreadableList) -> Option<u64> {
        let mut queues = self.queues.lock();
        let listing = queues.get_mut(name)?;
        (listing.undeclared, listing.unreadable) = (None, unreadable);
        Some(listing.number)
    }

    /// Lists a new queue, which has just been declared.
    pub fn add(&self, name: &str, number: u64) {
        let listing = Listing { number, undeclared: None, unreadable: UnreadableList::default() };
        self.queues.lock().insert(name.into(), listing);
    }

    /// Returns the queue's number.
    pub fn remove(&self, name: &str) -> Option<u64> {
        let listing = self.queues.lock().remove(name)?;
        Some(listing.number)
    }

    /// See [`Storage::count_unclaimed`](crate::queue::Storage::count_unclaimed).
    pub fn count_unclaimed(&self, name: &str) -> Option<usize> {
        let queues = self.queues.lock();
        let Listing { undeclared, unreadable, .. } = queues.get(name)?;
        Some(undeclared.as_ref().map_or(unreadable.0.len(), |queue| queue.messages.len()))
    }

    /// Returns `None` if the queue has been deleted.
    pub fn with_unreadable<R>(
        &self,
        name: &str,
        number: u64,
        act: impl FnOnce(&mut UnreadableList) -> R,
    ) -> Option<R> {
        let mut queues = self.queues.lock();
        queues
            .get_mut(name)
            .filter(|listing| listing.number == number)
            .map(|listing| act(&mut listing.unreadable))
    }
}

/// Warns of the queues that nobody has declared: after a while, or at the end of a shorter run.
impl Ring for Catalog {
    fn ring(&self) {
        let mut undeclared = Vec::new();
        self.warning.call_once(|| undeclared = self.undeclared());
        for StoredQueue { name, messages, .. } in undeclared {
            contain(|| {
                tracing::warn!(
                    target: "leveret", queue = name, messages,
                    "a stored queue has not been declared; declare it with `durable`, or remove it with `delete_queue`"
                );
            });
        }
    }
}
