//! Names and bindings: which exchanges and queues exist, and where a message goes.
//!
//! # Lock order
//!
//! The topology, then tables of current values and holders of messages, then queues in order of id. Every other lock in the crate is a leaf, unless its own
//! comment says otherwise. No user code runs under any of them: wakers, `Drop`, `Clone`, weighers, key
//! functions, callbacks and log subscribers may all call back into the broker.

mod bind;
#[cfg(feature = "dashboard")]
mod bundle;
mod changes;
mod declare;
mod delete;
mod explain;
mod explanation;
mod foreign;
mod hub;
mod list;
mod logs;
mod remembered;
mod route;
mod types;
#[cfg(feature = "amqp")]
mod watch;

use std::any::{Any, TypeId, type_name};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use slab::Slab;

pub use explanation::{Explanation, Hop};
pub(crate) use foreign::ForeignObject;
pub(crate) use hub::{Defaults, Editor, Hub};
pub(crate) use route::Found;

use crate::error::{Error, Resource, Result};
use crate::options::{ExchangeKind, ExchangeOptions};
use crate::queue::{AnyQueue, Phase, Queue, QueueSpec, Services};
use crate::resource::TEMPORARY_PREFIX;
use crate::routing::{Binding, Index, Target};
use crate::shrink::SlabShrinker;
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
    /// The topology's generation when a route from this exchange last changed.
    generation: AtomicU64,
    /// How many messages have reached this exchange from another.
    pub forwarded: std::sync::atomic::AtomicU64,
    /// How many keys have a current value, and how many have been forgotten for want of room.
    retained: std::sync::atomic::AtomicUsize,
    forgotten: std::sync::atomic::AtomicU64,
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

    /// Changes whenever a route from this exchange may have.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    pub fn set_retained(&self, keys: usize) {
        self.retained.store(keys, Relaxed);
    }

    pub fn count_forgotten(&self) {
        self.forgotten.fetch_add(1, Relaxed);
    }

    #[inline]
    pub fn is_deleted(&self) -> bool {
        self.deleted.load(Acquire)
    }
}

/// The publishing side of one exchange for one type. The layer above supplies it.
pub(crate) trait AnyRouter: Any + Send + Sync {
    fn add_counts_to(&self, stats: &mut ExchangeStats);

    /// Lets go of cached routes, and so of the queues that have been deleted.
    fn forget_routes(&self);
}

pub(crate) struct ExchangeNode {
    pub spec: Arc<ExchangeSpec>,
    index: Index,
    /// A queue that gets every message, and does not count as a match. Its binding is not in the index.
    tap: Option<Target>,
    /// The table of current values, which gets every message and does not count as a match either.
    retained: Option<Target>,
    /// The remembered bindings of stored queues, which do not count as matches either.
    remembered: Option<Index>,
    /// For each mapped binding, the target that stands in the index in place of the queue.
    mappings: HashMap<(Target, Binding), Target>,
    /// The logs that listeners share, by binding. The index has each log in place of its listeners.
    logs: HashMap<Binding, Vec<Target>>,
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

/// Redrives a queue for a caller that does not know the queue's type. Returns how many letters went.
#[cfg(feature = "dashboard")]
pub(crate) type Redriver = fn(&Arc<Hub>, Arc<dyn AnyQueue>) -> usize;

#[derive(PartialEq)]
enum Role {
    Queue,
    /// A [log](logs) that listeners share. It has no name and is in no listing.
    Log {
        bound_readers: usize,
    },
    /// A listener's place in a log. `log` is `None` once the listener's exchange has been deleted.
    Reader {
        log: Option<Target>,
    },
}

pub(crate) struct QueueNode {
    pub spec: Arc<QueueSpec>,
    role: Role,
    /// Made by the first typed call.
    typed: OnceLock<Typed>,
    /// Set along with `typed`.
    #[cfg(feature = "dashboard")]
    pub redriver: OnceLock<Redriver>,
    /// Whether the exchange `""` has routed to this queue, and so may have that route cached.
    is_routed_by_name: std::sync::atomic::AtomicBool,
    /// The exchanges bound to this queue.
    sources: HashSet<usize>,
}

impl QueueNode {
    fn new(spec: &Arc<QueueSpec>, role: Role) -> Self {
        Self {
            spec: Arc::clone(spec),
            role,
            typed: OnceLock::new(),
            #[cfg(feature = "dashboard")]
            redriver: OnceLock::new(),
            is_routed_by_name: false.into(),
            sources: HashSet::default(),
        }
    }

    /// The queue as one of `T`. If it has no type yet, `make` gives it this one.
    pub fn typed<T: Send + 'static>(
        &self,
        make: impl FnOnce(&Arc<QueueSpec>) -> Arc<Queue<T>>,
    ) -> Result<Arc<Queue<T>>> {
        let (tag, queue) = self.typed.get_or_init(|| (TypeTag::of::<T>(), make(&self.spec)));
        tag.admit(TypeTag::of::<T>(), || Resource::queue(&self.spec.name))?;
        Ok((Arc::clone(queue) as Arc<dyn Any + Send + Sync>)
            .downcast()
            .expect("whoever names a reader has its log split first"))
    }

    pub fn erased(&self) -> Option<&Arc<dyn AnyQueue>> {
        self.typed.get().map(|(_, queue)| queue)
    }
}

pub(crate) struct Topology {
    exchanges: Slab<ExchangeNode>,
    queues: Slab<QueueNode>,
    queue_shrinker: SlabShrinker,
    foreigns: Slab<foreign::ForeignNode>,
    /// By the name of their exchange, which need not exist yet.
    remembered: HashMap<Arc<str>, HashMap<Target, Binding>>,
    exchange_ids: HashMap<Arc<str>, usize>,
    queue_ids: HashMap<Arc<str>, usize>,
    /// For each name, the exchanges that have it as their alternate.
    alternate_users: HashMap<String, HashSet<usize>>,
    /// For each name that a queue gave as its dead-letter exchange while nothing had that name, the queue.
    missing_dead_letter_exchanges: HashMap<String, Arc<str>>,
    changes: changes::Changes,
    /// Starts the name of each temporary queue. It is random, so that names stay unique among several processes.
    temporary_prefix: String,
    phase: Phase,
    /// Rises with every change.
    generation: u64,
    services: Arc<Services>,
}

impl Topology {
    fn new(services: Arc<Services>) -> Self {
        let (exchanges, queues, exchange_ids, queue_ids, alternate_users, changes) = Default::default();
        let mut topology = Self {
            exchanges,
            queues,
            queue_shrinker: SlabShrinker::default(),
            foreigns: Slab::new(),
            remembered: HashMap::default(),
            missing_dead_letter_exchanges: HashMap::default(),
            exchange_ids,
            queue_ids,
            alternate_users,
            changes,
            temporary_prefix: format!("{TEMPORARY_PREFIX}{:016x}", RandomState::new().hash_one(())),
            phase: Phase::Open,
            generation: 0,
            services,
        };
        for (name, kind) in BUILT_IN {
            topology.insert_exchange(name, ExchangeOptions::new(kind));
        }
        topology
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn services(&self) -> &Arc<Services> {
        &self.services
    }

    /// A number that no queue or other destination has had.
    pub fn take_serial(&mut self) -> u64 {
        self.generation += 1;
        self.generation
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

    pub fn exchange_at(&self, target: Target) -> &ExchangeNode {
        &self.exchanges[target.id()]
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
    pub fn check_queue(&self, spec: &QueueSpec) -> Result<()> {
        let current = self.queue_ids.get(&spec.name).map(|id| self.queues[*id].spec.serial);
        if current == Some(spec.serial) { Ok(()) } else { Err(Error::Deleted(Resource::queue(&spec.name))) }
    }

    pub fn check_exchange(&self, spec: &ExchangeSpec) -> Result<()> {
        if spec.is_deleted() { Err(Error::Deleted(Resource::exchange(&spec.name))) } else { Ok(()) }
    }

    fn resource(&self, target: Target) -> Resource {
        match target.is_exchange() {
            true => Resource::exchange(&self.exchanges[target.id()].spec.name),
            false => Resource::queue(&self.queues[target.id()].spec.name),
        }
    }
}

/// Gives back the memory of a table that has mostly emptied.
fn shrink<K: Eq + std::hash::Hash, V>(table: &mut HashMap<K, V>) {
    if table.capacity() > 1024 && table.len() < table.capacity() / 4 {
        table.shrink_to_fit();
    }
}
