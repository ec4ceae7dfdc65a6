//! A bounded cache from key to route, so that most publishes never touch the topology's lock.
//!
//! It is checked against the exchange's generation on every use. While keys do not repeat it rests,
//! and costs nothing.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Route, typed_route};
use crate::error::{Error, Result};
use crate::message::{Envelope, Headers};
use crate::routing::Target;
use crate::topology::{ExchangeSpec, Found, Hub, Topology};

/// As many as fill a table of 16,384 buckets.
const MAX_KEYS: usize = 14_336;
/// Over all routes together.
const MAX_QUEUES: usize = 1 << 16;
/// How many misses a full cache takes before it is judged.
const TRIAL: usize = 1024;

struct Known {
    envelope: Envelope,
    route: usize,
}

pub(super) struct RouteCache<T> {
    /// No exchange's generation is 0.
    generation: u64,
    /// The first is the latest answer that was not worth keeping. `by_key` lists the others.
    known: Vec<Known>,
    by_key: HashTable<u32>,
    hasher: RandomState,
    /// Many keys share each route.
    routes: Vec<Box<Route<T>>>,
    route_ids: HashMap<Box<[Target]>, usize>,
    queues_held: usize,
    /// The route of every message, for an exchange that looks at neither key nor headers.
    constant: Option<usize>,
    found: Found,
    hits: usize,
    misses_while_full: usize,
    /// How many more publishes go by before keys are kept again.
    resting: usize,
}

impl<T> Default for RouteCache<T> {
    fn default() -> Self {
        Self {
            generation: 0,
            known: vec![Known { envelope: Envelope::new("", ""), route: 0 }],
            by_key: HashTable::new(),
            hasher: RandomState::default(),
            routes: Vec::new(),
            route_ids: HashMap::default(),
            queues_held: 0,
            constant: None,
            found: Found::default(),
            hits: 0,
            misses_while_full: 0,
            resting: 0,
        }
    }
}

impl<T: Send + 'static> RouteCache<T> {
    /// The envelope of a message with this key and no properties, and where it goes.
    #[inline]
    pub fn route(
        &mut self,
        hub: &Arc<Hub>,
        exchange: &ExchangeSpec,
        key: &str,
        headers: &Headers,
    ) -> Result<(&Envelope, &Route<T>), Box<Error>> {
        let generation = hub.generation_of(exchange);
        if generation != self.generation {
            self.start_over(generation);
        }
        let index = match self.recall(key.as_bytes()) {
            Some(index) => index,
            None => self.learn(hub, exchange, key, headers)?,
        };
        let known = &self.known[index];
        Ok((&known.envelope, &self.routes[known.route]))
    }

    /// For when a queue in a cached route turns out to be deleted, before the generation says so.
    pub fn invalidate(&mut self) {
        self.generation = 0;
    }

    #[inline]
    fn recall(&mut self, key: &[u8]) -> Option<usize> {
        let index = match self.known.len() {
            1 => None,
            2 => self.known[1].envelope.has_key(key).then_some(1),
            _ => self
                .by_key
                .find(hash(&self.hasher, key), |index| self.known[*index as usize].envelope.has_key(key))
                .map(|index| *index as usize),
        }?;
        self.hits += 1;
        Some(index)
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
        self.known[0].envelope = Envelope::new(&exchange.name, key);
        if self.queues_held > MAX_QUEUES && self.routes.len() > 1 {
            self.start_over(self.generation);
        }
        self.known[0].route = match self.constant {
            Some(route) => route,
            None => hub.read(|topology| self.consult(hub, topology, exchange, key, headers))?,
        };
        if self.found.by_headers || !self.wants_key() {
            return Ok(0);
        }
        let index = self.known.len();
        self.known.push(Known { envelope: self.known[0].envelope.clone(), route: self.known[0].route });
        let hash_of = |index: &u32| hash(&self.hasher, self.known[*index as usize].envelope.key_bytes());
        self.by_key.insert_unique(hash_of(&(index as u32)), index as u32, hash_of);
        Ok(index)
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

    /// Nothing is evicted, so a scan of new keys cannot thrash the cache. One that has stopped
    /// paying is emptied whole, and rests for long enough to make filling it again cheap.
    #[inline]
    fn wants_key(&mut self) -> bool {
        if self.resting > 0 {
            self.resting -= 1;
            return false;
        }
        if self.by_key.len() < MAX_KEYS {
            return true;
        }
        self.misses_while_full += 1;
        if self.misses_while_full == TRIAL {
            if self.hits < TRIAL / 2 {
                self.forget_keys();
                self.resting = 32 * MAX_KEYS;
            }
            (self.hits, self.misses_while_full) = (0, 0);
        }
        false
    }

    #[cold]
    fn start_over(&mut self, generation: u64) {
        if self.hits < self.by_key.len() / 2 {
            self.resting = TRIAL;
        }
        self.forget_keys();
        self.route_ids = HashMap::default();
        (self.generation, self.queues_held, self.constant, self.hits) = (generation, 0, None, 0);
        self.routes = Vec::new();
    }

    fn forget_keys(&mut self) {
        self.known.truncate(1);
        self.known.shrink_to(16);
        self.by_key = HashTable::new();
    }
}

#[inline]
fn hash(hasher: &RandomState, key: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(key);
    hasher.finish()
}
