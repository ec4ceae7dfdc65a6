//! Names and bindings: which exchanges and queues exist, and where a message goes.
//!
//! # Lock order
//!
//! The topology, then one queue's outbox, then inboxes in order of queue id. Every other lock in the
//! crate is a leaf. No user code runs under any of them: wakers, `Drop`, `Clone`, weighers, key
//! functions, callbacks and log subscribers may all call back into the broker.

mod bind;
#[cfg(feature = "dashboard")]
mod bundle;
mod declare;
mod delete;
mod explain;
mod explanation;
mod hub;
mod list;
mod route;
mod types;
#[cfg(feature = "amqp")]
mod watch;

use std::any::{Any, TypeId, type_name};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use slab::Slab;

pub use explanation::{Explanation, Hop};
pub(crate) use hub::{Defaults, Editor, Hub};
pub(crate) use route::Found;

use crate::error::{Error, Resource, Result};
use crate::options::{ExchangeKind, ExchangeOptions};
use crate::queue::{AnyQueue, Phase, Queue, Services, Spec};
use crate::routing::{Binding, Index, Target};
use crate::stats::ExchangeStats;
use crate::sync::{AtomicBool, AtomicU64};

const BUILT_IN: [(&str, ExchangeKind); 6] = [
    ("", ExchangeKind::Direct),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
];

/// Starts the name of a shared exchange's tap: a queue whose binding matches every message, and
/// does not count as a match.
pub(crate) const TAP_PREFIX: &str = "amq.share.";

/// The id of the exchange `""`.
const DEFAULT_EXCHANGE: usize = 0;

pub(crate) fn is_reserved(name: &str) -> bool {
    name.is_empty() || name.starts_with("amq.")
}

#[cfg(feature = "definitions")]
pub(crate) fn built_in_kind(name: &str) -> Option<ExchangeKind> {
    BUILT_IN.iter().find(|(built_in, _)| *built_in == name).map(|(_, kind)| *kind)
}

#[derive(Clone, Copy)]
pub(crate) struct TypeTag {
    id: TypeId,
    name: &'static str,
}

impl TypeTag {
    pub fn of<T: 'static>() -> Self {
        Self { id: TypeId::of::<T>(), name: type_name::<T>() }
    }

    /// Fails unless `resource`, which carries this type, can take `given`.
    fn admit(self, given: Self, resource: impl FnOnce() -> Resource) -> Result<()> {
        if self.id == given.id {
            return Ok(());
        }
        Err(Error::TypeMismatch { resource: resource(), carries: self.name, given: given.name })
    }
}

/// The part of an exchange that publishers read without the topology's lock.
pub(crate) struct ExchangeSpec {
    pub name: Arc<str>,
    pub options: ExchangeOptions,
    id: usize,
    /// Fixed by the first typed call. A built-in exchange never has one.
    carries: OnceLock<TypeTag>,
    /// The topology's generation when this exchange last changed.
    generation: AtomicU64,
    /// Its routes may depend on more than its own bindings, so any change may spoil them.
    forwards: AtomicBool,
    deleted: AtomicBool,
}

impl ExchangeSpec {
    /// Fixes the exchange's type if it has none yet, and fails if it has another.
    pub fn take_type(&self, given: TypeTag) -> Result<()> {
        if is_reserved(&self.name) {
            return Ok(());
        }
        self.carries.get_or_init(|| given).admit(given, || Resource::exchange(&self.name))
    }

    #[inline]
    pub fn is_deleted(&self) -> bool {
        self.deleted.load(Acquire)
    }
}

/// The publishing side of one exchange for one type. The layer above supplies it.
pub(crate) trait AnyRouter: Any + Send + Sync {
    fn add_counts_to(&self, stats: &mut ExchangeStats);
}

pub(crate) struct ExchangeNode {
    pub spec: Arc<ExchangeSpec>,
    index: Index,
    /// Among the bindings, but not in the index.
    tap: Option<Target>,
    /// Never holds an empty set.
    bindings: HashMap<Target, HashSet<Binding>>,
    /// The exchanges bound to this one.
    sources: HashSet<usize>,
    /// At most one, unless the exchange is built in.
    routers: Mutex<Vec<Arc<dyn AnyRouter>>>,
}

impl ExchangeNode {
    /// `make` runs under a leaf lock.
    pub fn router<R: AnyRouter>(&self, make: impl FnOnce() -> R) -> Arc<R> {
        let mut routers = self.routers.lock();
        let found = routers
            .iter()
            .find_map(|router| (Arc::clone(router) as Arc<dyn Any + Send + Sync>).downcast().ok());
        found.unwrap_or_else(|| {
            let router = Arc::new(make());
            routers.push(Arc::clone(&router) as _);
            router
        })
    }
}

type Typed = (TypeTag, Arc<dyn AnyQueue>);

pub(crate) struct QueueNode {
    pub spec: Arc<Spec>,
    /// Made by the first typed call.
    typed: OnceLock<Typed>,
    /// The exchanges bound to this queue.
    sources: HashSet<usize>,
}

impl QueueNode {
    /// The queue as one of `T`. If it has no type yet, `make` gives it this one.
    pub fn typed<T: Send + 'static>(
        &self,
        make: impl FnOnce(&Arc<Spec>) -> Arc<Queue<T>>,
    ) -> Result<Arc<Queue<T>>> {
        let (tag, queue) = self.typed.get_or_init(|| (TypeTag::of::<T>(), make(&self.spec)));
        tag.admit(TypeTag::of::<T>(), || Resource::queue(&self.spec.name))?;
        Ok((Arc::clone(queue) as Arc<dyn Any + Send + Sync>).downcast().expect("the tag names its type"))
    }

    pub fn erased(&self) -> Option<&Arc<dyn AnyQueue>> {
        self.typed.get().map(|(_, queue)| queue)
    }
}

pub(crate) struct Topology {
    exchanges: Slab<ExchangeNode>,
    queues: Slab<QueueNode>,
    exchange_ids: HashMap<Arc<str>, usize>,
    queue_ids: HashMap<Arc<str>, usize>,
    phase: Phase,
    /// Rises with every change.
    generation: u64,
    services: Arc<Services>,
}

impl Topology {
    fn new(services: Arc<Services>) -> Self {
        let (exchanges, queues, exchange_ids, queue_ids) = Default::default();
        let mut topology =
            Self { exchanges, queues, exchange_ids, queue_ids, phase: Phase::Open, generation: 0, services };
        for (name, kind) in BUILT_IN {
            topology.insert_exchange(name, ExchangeOptions::new(kind));
        }
        topology
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn check_open(&self) -> Result<()> {
        if self.phase == Phase::Open { Ok(()) } else { Err(Error::Closed) }
    }

    pub fn exchange(&self, name: &str) -> Result<&ExchangeNode> {
        Ok(&self.exchanges[self.exchange_id(name)?])
    }

    pub fn queue(&self, name: &str) -> Result<&QueueNode> {
        Ok(&self.queues[self.queue_id(name)?])
    }

    #[cfg(feature = "definitions")]
    pub fn has(&self, resource: &Resource) -> bool {
        match resource {
            Resource::Exchange(name) => self.exchange_ids.contains_key(name.as_str()),
            Resource::Queue(name) => self.queue_ids.contains_key(name.as_str()),
        }
    }

    pub fn queue_at(&self, target: Target) -> &QueueNode {
        &self.queues[target.id()]
    }

    fn exchange_id(&self, name: &str) -> Result<usize> {
        Error::check_length("exchange name", name)?;
        self.exchange_ids.get(name).copied().ok_or_else(|| Error::NotFound(Resource::exchange(name)))
    }

    fn queue_id(&self, name: &str) -> Result<usize> {
        Error::check_length("queue name", name)?;
        self.queue_ids.get(name).copied().ok_or_else(|| Error::NotFound(Resource::queue(name)))
    }

    /// Fails unless the name still means the queue that a handle was made for.
    pub fn check_queue(&self, spec: &Spec) -> Result<()> {
        let current = self.queue_ids.get(&spec.name).map(|id| self.queues[*id].spec.serial);
        if current == Some(spec.serial) { Ok(()) } else { Err(Error::Deleted(Resource::queue(&spec.name))) }
    }

    pub fn check_exchange(&self, spec: &ExchangeSpec) -> Result<()> {
        if spec.is_deleted() { Err(Error::Deleted(Resource::exchange(&spec.name))) } else { Ok(()) }
    }

    /// Spoils the cached routes of one exchange, and of all that forward.
    fn touch(&mut self, exchange: usize) {
        self.generation += 1;
        self.exchanges[exchange].spec.generation.store(self.generation, Release);
    }

    fn resource(&self, target: Target) -> Resource {
        match target.is_exchange() {
            true => Resource::exchange(&self.exchanges[target.id()].spec.name),
            false => Resource::queue(&self.queues[target.id()].spec.name),
        }
    }
}
