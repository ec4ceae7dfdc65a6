//! A bounded cache from key to route, so that most publishes never touch the topology's lock.
//!
//! It is checked against the exchange's generation on every use. It keeps only keys that repeat,
//! and starts over when it is full.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::doorkeeper::Doorkeeper;
use super::{Route, typed_route};
use crate::error::{Error, Result};
use crate::message::{Envelope, Headers, MAX_NAME};
use crate::routing::Target;
use crate::topology::{ExchangeSpec, Found, Hub, Topology};

/// As many as fill a table of 16,384 buckets.
const MAX_KEYS: usize = 14_336;
/// Over all routes together.
const MAX_QUEUES: usize = 1 << 16;
/// Up to this many, keys are kept on first sight.
const FEW_KEYS: usize = 16;

/// Tells one of a cache's routes from every other that the cache has ever had.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct RouteId(u64, usize);

pub(super) struct Known {
    pub envelope: Envelope,
    pub route: usize,
}

impl Known {
    const BLANK: Self = Self { envelope: Envelope::BLANK, route: 0 };

    /// Filled in place, since one that is built first and then moved stalls in the copy.
    #[inline(always)]
    fn copy_to(&self, plan: &mut Vec<Self>) {
        let copy = plan.push_mut(Self::BLANK);
        copy.envelope.clone_from(&self.envelope);
        copy.route = self.route;
    }
}

pub(super) struct RouteCache<T> {
    /// No exchange's generation is 0.
    generation: u64,
    /// How many times it has started over.
    era: u64,
    /// The first is the latest answer that was not worth keeping. `by_key` lists the others.
    known: Vec<Known>,
    by_key: HashTable<u32>,
    hasher: RandomState,
    /// Many keys share each route.
    routes: Vec<Box<Route<T>>>,
    route_ids: HashMap<SmallVec<[Target; 4]>, usize>,
    queues_held: usize,
    /// The route of every message, for an exchange that looks at neither key nor headers.
    constant: Option<usize>,
    found: Found,
    doorkeeper: Doorkeeper,
}

impl<T> Default for RouteCache<T> {
    fn default() -> Self {
        Self {
            generation: 0,
            era: 0,
            known: vec![Known::BLANK],
            by_key: HashTable::new(),
            hasher: RandomState::default(),
            routes: Vec::new(),
            route_ids: HashMap::default(),
            queues_held: 0,
            constant: None,
            found: Found::default(),
            doorkeeper: Doorkeeper::default(),
        }
    }
}

impl<T: Send + 'static> RouteCache<T> {
    /// The envelope of a message with this key and no properties, and where it goes.
    #[inline(always)]
    pub fn route(
        &mut self,
        hub: &Arc<Hub>,
        exchange: &ExchangeSpec,
        key: &str,
        headers: &Headers,
    ) -> Result<(&Envelope, RouteId, &Route<T>), Box<Error>> {
        self.refresh(hub, exchange);
        let index = match self.recall(key.as_bytes()) {
            Some(index) => index,
            None => self.learn(hub, exchange, key, headers)?,
        };
        let known = &self.known[index];
        Ok((&known.envelope, RouteId(self.era, known.route), &self.routes[known.route]))
    }

    /// Fills the empty `plan` with what [`Self::route`] would find for each key, with no headers, up
    /// to the first that fails. However many keys are new, it takes the topology's lock once.
    pub fn route_all(
        &mut self,
        hub: &Arc<Hub>,
        exchange: &ExchangeSpec,
        keys: &[&str],
        plan: &mut Vec<Known>,
    ) {
        self.refresh(hub, exchange);
        self.shed_routes();
        while let Some(index) = keys.get(plan.len()).and_then(|key| self.recall(key.as_bytes())) {
            self.known[index].copy_to(plan);
        }
        if plan.len() == keys.len() {
            return;
        }
        hub.read(|topology| {
            for key in &keys[plan.len()..] {
                if let Some(index) = self.recall(key.as_bytes()) {
                    self.known[index].copy_to(plan);
                    continue;
                }
                if key.len() > MAX_NAME {
                    return;
                }
                let Ok(route) = self.consult(hub, topology, exchange, key, &Headers::new()) else { return };
                self.remember(exchange, key, route);
                let known = plan.push_mut(Known::BLANK);
                known.envelope.reset(&exchange.name, key);
                known.route = route;
            }
        });
    }

    #[inline]
    pub fn queues(&self, route: usize) -> &Route<T> {
        &self.routes[route]
    }

    #[inline]
    fn refresh(&mut self, hub: &Hub, exchange: &ExchangeSpec) {
        let generation = hub.generation_of(exchange);
        if generation != self.generation {
            self.start_over(generation);
        }
    }

    #[inline]
    fn shed_routes(&mut self) {
        if self.queues_held > MAX_QUEUES && self.routes.len() > 1 {
            self.start_over(self.generation);
        }
    }

    /// For when a queue in a cached route turns out to be deleted, before the generation says so.
    pub fn invalidate(&mut self) {
        self.generation = 0;
    }

    #[inline]
    fn recall(&mut self, key: &[u8]) -> Option<usize> {
        match &self.known[..] {
            [_, only] => only.envelope.has_key(key).then_some(1),
            _ if self.doorkeeper.is_resting() => None,
            known => {
                let is_key = |index: &u32| known[*index as usize].envelope.has_key(key);
                let index = self.by_key.find(hash(&self.hasher, key), is_key)?;
                self.doorkeeper.hits += 1;
                Some(*index as usize)
            }
        }
    }

    #[inline(never)]
    fn learn(
        &mut self,
        hub: &Arc<Hub>,
        exchange: &ExchangeSpec,
        key: &str,
        headers: &Headers,
    ) -> Result<usize, Box<Error>> {
        Error::check_length("routing key", key)?;
        self.known[0].envelope.reset(&exchange.name, key);
        self.shed_routes();
        self.known[0].route = match self.constant {
            Some(route) => route,
            None => hub.read(|topology| self.consult(hub, topology, exchange, key, headers))?,
        };
        self.remember(exchange, key, self.known[0].route);
        Ok(0)
    }

    /// Keeps what was last found, if it depends on the key alone and the key is one that repeats.
    #[inline]
    fn remember(&mut self, exchange: &ExchangeSpec, key: &str, route: usize) {
        if self.found.by_headers || self.doorkeeper.sleeps_through() {
            return;
        }
        let key_hash = hash(&self.hasher, key.as_bytes());
        // Salted, so that after each change of topology a key has to prove itself again.
        let salted = key_hash ^ self.generation.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        if self.by_key.len() >= FEW_KEYS && !self.doorkeeper.has_seen(salted) {
            return;
        }
        if self.by_key.len() == MAX_KEYS {
            self.forget_keys();
        }
        let index = self.known.len() as u32;
        self.known.push(Known { envelope: Envelope::new(&exchange.name, key), route });
        let hash_of = |index: &u32| hash(&self.hasher, self.known[*index as usize].envelope.key_bytes());
        self.by_key.insert_unique(key_hash, index, hash_of);
    }

    #[inline]
    fn consult(
        &mut self,
        hub: &Arc<Hub>,
        topology: &Topology,
        exchange: &ExchangeSpec,
        key: &str,
        headers: &Headers,
    ) -> Result<usize, Box<Error>> {
        topology.check_open()?;
        topology.check_exchange(exchange)?;
        topology.route(exchange, key, headers, &mut self.found)?;
        let targets = self.found.queues.as_slice();
        let route = match self.route_ids.get(targets) {
            Some(route) => *route,
            None => {
                self.routes.push(typed_route(hub, topology, targets)?);
                self.route_ids.insert(targets.into(), self.routes.len() - 1);
                self.queues_held += targets.len();
                self.routes.len() - 1
            }
        };
        self.constant = (!self.found.by_key && !self.found.by_headers).then_some(route);
        Ok(route)
    }

    #[cold]
    fn start_over(&mut self, generation: u64) {
        self.forget_keys();
        self.route_ids = HashMap::default();
        (self.generation, self.queues_held, self.constant) = (generation, 0, None);
        self.routes = Vec::new();
        self.era += 1;
    }

    fn forget_keys(&mut self) {
        self.known.truncate(1);
        self.known.shrink_to(2 * FEW_KEYS);
        self.by_key = HashTable::new();
    }
}

#[inline]
fn hash(hasher: &RandomState, key: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(key);
    hasher.finish()
}
