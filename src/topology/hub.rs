//! The state that all of a broker's handles, consumers and deliveries share.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Waker;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::Topology;
use crate::message::PublishHooks;
use crate::options::{DeleteIf, QueueOptions};
use crate::queue::{QueueSpec, Services};
use crate::stats::LinkInfo;
use crate::sync::{AtomicU64, Deferred, Lock, RwLock, ThreadGroup, WaitList};

#[derive(Clone, Debug)]
pub(crate) struct Defaults {
    pub queue: QueueOptions,
    pub publish_timeout: Duration,
}

pub(crate) struct Hub {
    topology: CachePadded<RwLock<Topology>>,
    /// A copy of the topology's, for reading without its lock.
    generation: CachePadded<AtomicU64>,
    /// Those who follow the broker from outside, and so are woken by every change.
    pub(super) followers: Lock<WaitList>,
    /// Each is woken once, when a route from the exchange of that name next changes.
    route_watchers: Mutex<HashMap<Arc<str>, Vec<Waker>>>,
    pub services: Arc<Services>,
    pub defaults: Defaults,
    /// `None` unless the broker traces, or has an `on_publish` hook.
    pub hooks: Option<Box<PublishHooks>>,
    /// For each type that an exchange has been used with, its `Clone::clone`. A queue's type need
    /// not be `Clone`, so this is how a dead letter is copied for several queues.
    cloners: Mutex<HashMap<TypeId, Box<dyn Any + Send>>>,
    /// The threads that a shutdown must end, besides the timer's.
    pub thread_groups: Mutex<Vec<std::sync::Weak<ThreadGroup>>>,
    /// What each link to RabbitMQ says of itself.
    pub links: Mutex<Vec<std::sync::Weak<Mutex<LinkInfo>>>>,
    /// How many shutdowns are waiting for the queues to be idle.
    pub(super) drains: AtomicUsize,
}

impl Hub {
    pub fn new(defaults: Defaults, hooks: Option<Box<PublishHooks>>, services: Services) -> Self {
        let services = Arc::new(services);
        let topology = Topology::new(Arc::clone(&services));
        Self {
            generation: CachePadded::new(AtomicU64::new(topology.generation)),
            topology: CachePadded::new(RwLock::new(topology)),
            followers: Lock::default(),
            route_watchers: Mutex::default(),
            services,
            defaults,
            hooks,
            cloners: Mutex::default(),
            thread_groups: Mutex::default(),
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
        let mut editor = Editor { topology: &mut topology, deferred: Deferred::default() };
        let result = change(&mut editor);
        let mut deferred = editor.deferred;
        if topology.generation != before {
            // Publish the generations while still locked. Otherwise a second `bind` of the same key
            // could see the binding and return while cached routes still skip its queue.
            let rerouted = topology.announce(&mut deferred);
            self.generation.store(topology.generation, Release);
            let mut watchers = self.route_watchers.lock();
            rerouted
                .iter()
                .filter_map(|name| watchers.remove(name))
                .flatten()
                .for_each(|waker| deferred.wake(waker));
            self.followers.lock().wake_where(|()| true, &mut deferred);
        }
        drop(topology);
        deferred.run();
        result
    }

    /// Changes whenever the topology does.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// Wakes `waker` once, when a route from this exchange next changes, or the exchange is declared.
    #[cfg(feature = "durable")]
    pub fn watch_routes(&self, exchange: &str, waker: Waker) {
        self.route_watchers.lock().entry(exchange.into()).or_default().push(waker);
    }

    /// Wakes the followers, though the topology may be the same. They look again.
    pub fn wake_followers(&self) {
        let mut deferred = Deferred::default();
        self.followers.lock().wake_where(|()| true, &mut deferred);
        deferred.run();
    }

    /// Asks those who bring messages in from outside to pause, until the result is dropped.
    pub fn drain(&self) -> Drain<'_> {
        self.drains.fetch_add(1, Relaxed);
        Drain(self)
    }

    /// Deletes an auto-delete or temporary queue, unless it has gone or gained a consumer meanwhile.
    /// `is_wanted` may give another reason to keep the queue, and runs under the topology's lock.
    pub fn delete_if_unused(&self, queue: &QueueSpec, is_wanted: impl FnOnce() -> bool) {
        let find = |topology: &Topology| topology.queue(&queue.name).ok()?.erased().cloned();
        let stats = queue.options.durable.then(|| self.read(find)).flatten().map(|queue| queue.stats());
        let has_stored = stats.is_some_and(|stats| stats.held() + stats.unreadable > 0);
        self.change(|editor| {
            // Consumers leave a closed broker without waiting for what a durable queue keeps for the next run.
            let is_kept = has_stored && editor.check_open().is_err();
            if editor.check_queue(queue).is_ok() && !is_kept && !is_wanted() {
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

    pub fn register_threads(&self, threads: &Arc<ThreadGroup>) {
        let mut thread_groups = self.thread_groups.lock();
        thread_groups.retain(|group| group.strong_count() > 0);
        thread_groups.push(Arc::downgrade(threads));
    }
}

pub(crate) struct Drain<'a>(&'a Hub);

impl Drop for Drain<'_> {
    fn drop(&mut self) {
        self.0.drains.fetch_sub(1, Relaxed);
        self.0.wake_followers();
    }
}

/// The topology while it is being changed, with the user code that must wait until it is unlocked.
pub(crate) struct Editor<'a> {
    pub(super) topology: &'a mut Topology,
    pub deferred: Deferred,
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
