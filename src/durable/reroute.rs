//! Dead letters of earlier runs that wait for their route to be declared.
//!
//! A stored message may be due for dead-lettering the moment that its queue is declared, before the
//! program has declared where the message should go. So it is tried again when that route changes.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Wake;

use crate::queue::{Queue, RecordId};
use crate::topology::Hub;

pub(super) struct Reroute<T> {
    hub: Weak<Hub>,
    pub queue: OnceLock<Weak<Queue<T>>>,
    /// Records with a lower id are from earlier runs.
    first_new_id: u64,
    is_watching: AtomicBool,
}

impl<T: Send + 'static> Reroute<T> {
    pub fn new(hub: &Arc<Hub>, first_new_id: u64) -> Arc<Self> {
        Arc::new(Self {
            hub: Arc::downgrade(hub),
            queue: OnceLock::new(),
            first_new_id,
            is_watching: false.into(),
        })
    }

    pub fn queue(&self) -> Option<Arc<Queue<T>>> {
        self.queue.get()?.upgrade()
    }

    pub fn retry(&self) {
        if let Some(queue) = self.queue() {
            queue.retry_unroutable(|id| id.number() < self.first_new_id);
        }
    }

    /// Follows a dead letter's failure to find a route in the topology of this generation.
    pub fn watch(self: &Arc<Self>, id: RecordId, generation: u64) {
        let Some((hub, queue)) = self.hub.upgrade().zip(self.queue()) else { return };
        if id.number() >= self.first_new_id {
            return;
        }
        if !self.is_watching.swap(true, SeqCst) {
            let exchange = queue.spec.options.dead_letter.as_deref().unwrap_or_default();
            hub.watch_routes(exchange, Arc::clone(self).into());
        }
        if hub.generation() != generation {
            self.retry();
        }
    }
}

impl<T: Send + 'static> Wake for Reroute<T> {
    fn wake(self: Arc<Self>) {
        self.is_watching.store(false, SeqCst);
        self.retry();
    }
}
