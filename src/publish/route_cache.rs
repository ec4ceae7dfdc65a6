//! A bounded cache from key to route, so that most publishes never touch the topology's lock.
//!
//! The cache is checked against the exchange's generation on every use. It keeps only keys that repeat,
//! and starts over when it is full.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::repeat_filter::RepeatFilter;
use super::resolve::resolve;
use super::route::Route;
use crate::error::{Error, Result};
use crate::message::{Envelope, HeaderList};
use crate::routing::Target;
use crate::topology::{ExchangeSpec, Found, Hub};

/// As many as fill a table of 16,384 buckets.
const MAX_KEYS: usize = 14_336;
/// Over all routes together.
const MAX_DESTINATIONS: usize = 1 << 15;
/// Up to this many, keys are kept on first sight.
const FEW_KEYS: usize = 16;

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
    routes: Vec<Arc<Route<T>>>,
    route_ids: HashMap<SmallVec<[Target; 4]>, usize>,
    destinations_held: usize,
    /// The route of every message, for an exchange that looks at neither key nor headers.
    constant: Option<usize>,
    found: Found,
    repeats: RepeatFilter,
}

impl<T> Default for RouteCache<T> {
    fn default() -> Self {
        Self {
            generation: 0,
            known: vec![Known { envelope: Envelope::BLANK, route: 0 }],
            by_key: HashTable::new(),
            hasher: RandomState::default(),
            routes: Vec::new(),
            route_ids: HashMap::default(),
            destinations_held: 0,
            constant: None,
            found: Found::default(),
            repeats: RepeatFilter::default(),
        }
    }
}

impl<T: Send + 'static> RouteCache<T> {
    /// The envelope of a message with this key and no properties, and where the message goes.
    #[inline(always)]
    pub fn route(
        &mut self,
        hub: &Arc<Hub>,
        exchange: &ExchangeSpec,
        key: &str,
        headers: &HeaderList,
    ) -> Result<(&Envelope, &Arc<Route<T>>), Box<Error>> {
        let generation = exchange.generation();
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

    /// Lets go of every route, and so of any queue that has been deleted.
    pub fn forget(&mut self) {
        self.start_over(0);
        self.found = Found::default();
    }

    #[inline(always)]
    fn recall(&mut self, key: &[u8]) -> Option<usize> {
        match &self.known[..] {
            [_, only] => only.envelope.has_key(key).then_some(1),
            _ if self.repeats.is_resting() => None,
            known => {
                let is_key = |index: &u32| known[*index as usize].envelope.has_key(key);
                let index = self.by_key.find(hash(&self.hasher, key), is_key)?;
                self.repeats.hits += 1;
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
        headers: &HeaderList,
    ) -> Result<usize, Box<Error>> {
        Error::check_length("routing key", key)?;
        self.known[0].envelope.reset(&exchange.name, key);
        if self.destinations_held > MAX_DESTINATIONS && self.routes.len() > 1 {
            self.start_over(self.generation);
        }
        self.known[0].route = match self.constant {
            Some(route) => route,
            None => self.ask_topology(hub, exchange, key, headers)?,
        };
        self.remember(exchange, key, self.known[0].route);
        Ok(0)
    }

    /// Keeps what was last found, if that depends on the key alone and the key is one that repeats.
    #[inline]
    fn remember(&mut self, exchange: &ExchangeSpec, key: &str, route: usize) {
        if self.found.by_headers || self.repeats.skips() {
            return;
        }
        let key_hash = hash(&self.hasher, key.as_bytes());
        // Salted, so that after each change of topology a key has to prove itself again.
        let salted = key_hash ^ self.generation.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        if self.by_key.len() >= FEW_KEYS && !self.repeats.has_seen(salted) {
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
    fn ask_topology(
        &mut self,
        hub: &Arc<Hub>,
        exchange: &ExchangeSpec,
        key: &str,
        headers: &HeaderList,
    ) -> Result<usize, Box<Error>> {
        if exchange.name.is_empty() {
            hub.give_own_queue(key);
        }
        hub.read(|topology| {
            topology.check_open()?;
            topology.check_exchange(exchange)?;
            topology.route(exchange, key, headers, &mut self.found)?;
            let route = match self.route_ids.get(self.found.targets.as_slice()) {
                Some(route) => *route,
                None => {
                    self.routes.push(resolve(hub, topology, &self.found)?);
                    self.route_ids.insert(self.found.targets.as_slice().into(), self.routes.len() - 1);
                    self.destinations_held += self.found.targets.len();
                    self.routes.len() - 1
                }
            };
            self.constant = (!self.found.by_key && !self.found.by_headers).then_some(route);
            Ok(route)
        })
    }

    #[cold]
    fn start_over(&mut self, generation: u64) {
        self.forget_keys();
        self.route_ids = HashMap::default();
        (self.generation, self.destinations_held, self.constant) = (generation, 0, None);
        self.routes = Vec::new();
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
