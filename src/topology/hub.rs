//! The state that all of a broker's handles, consumers and deliveries share.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Waker;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{ExchangeSpec, Topology};
use crate::options::{DeleteIf, QueueOptions};
use crate::queue::{Services, Spec};
use crate::stats::LinkInfo;
use crate::sync::{AtomicU64, Crew, Lock, Padded, RwLock, Ticket, WaitList, Wakeups};

#[derive(Clone, Debug)]
pub(crate) struct Defaults {
    pub queue: QueueOptions,
    pub publish_timeout: Duration,
}

pub(crate) struct Hub {
    topology: Padded<RwLock<Topology>>,
    /// A copy of the topology's, for reading without its lock.
    generation: Padded<AtomicU64>,
    /// Blocked publishers. Any change of topology may free one, so every change wakes them all.
    blocked: Padded<Lock<WaitList>>,
    pub services: Arc<Services>,
    pub defaults: Defaults,
    /// For each type that an exchange has been used with, its `Clone::clone`. A queue's type need
    /// not be `Clone`, so this is how a dead letter is copied for several queues.
    cloners: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
    /// The threads that a shutdown must end, besides the timer's.
    pub crews: Mutex<Vec<std::sync::Weak<Crew>>>,
    /// What each link to RabbitMQ says of itself.
    pub links: Mutex<Vec<std::sync::Weak<Mutex<LinkInfo>>>>,
    /// How many shutdowns are waiting for the queues to be idle.
    pub(super) drains: AtomicUsize,
}

impl Hub {
    pub fn new(defaults: Defaults, services: Services) -> Self {
        let services = Arc::new(services);
        let topology = Topology::new(Arc::clone(&services));
        Self {
            generation: Padded(AtomicU64::new(topology.generation)),
            topology: Padded(RwLock::new(topology)),
            blocked: Padded::default(),
            services,
            defaults,
            cloners: Mutex::default(),
            crews: Mutex::default(),
            links: Mutex::default(),
            drains: AtomicUsize::new(0),
        }
    }

    /// `read` must run no user code.
    #[inline]
    pub fn read<R>(&self, read: impl FnOnce(&Topology) -> R) -> R {
        read(&self.topology.read())
    }

    /// `change` must run no user code.
    pub fn change<R>(&self, change: impl FnOnce(&mut Editor<'_>) -> R) -> R {
        let mut topology = self.topology.write();
        let before = topology.generation;
        let mut editor = Editor { topology: &mut topology, cleanups: Vec::new() };
        let result = change(&mut editor);
        let cleanups = editor.cleanups;
        // Publish the generation while still locked. Otherwise a second `bind` of the same key could
        // see the binding and return while cached routes still skip its queue.
        let changed = topology.generation != before;
        if changed {
            self.generation.store(topology.generation, Release);
        }
        drop(topology);
        if changed {
            self.stir();
        }
        cleanups.into_iter().for_each(|cleanup| cleanup());
        result
    }

    /// Changes whenever the topology does.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// Changes whenever a route from this exchange may have.
    #[inline]
    pub fn generation_of(&self, exchange: &ExchangeSpec) -> u64 {
        if exchange.forwards.load(Relaxed) { self.generation() } else { exchange.generation.load(Acquire) }
    }

    pub fn wake_on_change(&self, ticket: &mut Option<Ticket>, waker: &Waker) {
        let waker = waker.clone();
        self.with_blocked(|blocked, wakeups| blocked.join(ticket, waker, (), wakeups));
    }

    pub fn stop_waking_on_change(&self, ticket: Ticket) {
        self.with_blocked(|blocked, wakeups| _ = blocked.leave(ticket, wakeups));
    }

    /// Wakes all that wait for a change, though the topology may be the same. They look again.
    pub fn stir(&self) {
        self.with_blocked(WaitList::wake_all);
    }

    /// Asks those who bring messages in from outside to pause, until the result is dropped.
    pub fn drain(&self) -> Drain<'_> {
        self.drains.fetch_add(1, Relaxed);
        Drain(self)
    }

    fn with_blocked(&self, operation: impl FnOnce(&mut WaitList, &mut Wakeups)) {
        let mut wakeups = Wakeups::default();
        operation(&mut self.blocked.lock(), &mut wakeups);
        wakeups.run();
    }

    /// Deletes an auto-delete or temporary queue, unless it has gone or gained a consumer meanwhile.
    /// `is_wanted` may give another reason to keep the queue, and runs under the topology's lock.
    pub fn delete_if_unused(&self, queue: &Spec, is_wanted: impl FnOnce() -> bool) {
        self.change(|editor| {
            if editor.check_queue(queue).is_ok() && !is_wanted() {
                _ = editor.delete_queue(&queue.name, Some(DeleteIf::Unused));
            }
        });
    }

    pub fn learn_clone<T: 'static>(&self, clone: fn(&T) -> T) {
        self.cloners.lock().entry(TypeId::of::<T>()).or_insert_with(|| Box::new(clone));
    }

    pub fn cloner<T: 'static>(&self) -> Option<fn(&T) -> T> {
        self.cloners.lock().get(&TypeId::of::<T>())?.downcast_ref().copied()
    }

    pub fn enlist(&self, crew: &Arc<Crew>) {
        let mut crews = self.crews.lock();
        crews.retain(|crew| crew.strong_count() > 0);
        crews.push(Arc::downgrade(crew));
    }
}

pub(crate) struct Drain<'a>(&'a Hub);

impl Drop for Drain<'_> {
    fn drop(&mut self) {
        self.0.drains.fetch_sub(1, Relaxed);
        self.0.stir();
    }
}

/// The topology while it is being changed, with the user code that must wait until it is unlocked.
pub(crate) struct Editor<'a> {
    topology: &'a mut Topology,
    pub(super) cleanups: Vec<crate::queue::Cleanup>,
}

impl std::ops::Deref for Editor<'_> {
    type Target = Topology;

    fn deref(&self) -> &Topology {
        self.topology
    }
}

impl std::ops::DerefMut for Editor<'_> {
    fn deref_mut(&mut self) -> &mut Topology {
        self.topology
    }
}
