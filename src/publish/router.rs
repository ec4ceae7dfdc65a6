//! One exchange, as publishers of one type see it.

use std::hint::cold_path;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::bulk::Bulk;
use super::cache::RouteCache;
use super::quick::FanOut;
use super::stamped::put_one;
use super::{Route, quick, typed_route};
use crate::error::Result;
use crate::events::Event;
use crate::message::{Draft, Envelope, Headers};
use crate::stats::{BatchReceipt, ExchangeStats, Receipt};
use crate::sync::Shards;
use crate::topology::{AnyRouter, ExchangeSpec, Found, Hub, Topology, TypeTag};

pub(crate) struct Router<T> {
    pub exchange: Arc<ExchangeSpec>,
    shards: Shards<Workspace<T>, Counts>,
    /// Of dead letters, and of publishes that found every shard in use.
    unsharded: parking_lot::Mutex<Counts>,
}

/// What one publisher at a time keeps between publishes.
pub(super) struct Workspace<T> {
    pub cache: RouteCache<T>,
    pub fan_out: FanOut<T>,
    pub bulk: Bulk,
}

impl<T> Default for Workspace<T> {
    fn default() -> Self {
        Self { cache: RouteCache::default(), fan_out: FanOut::default(), bulk: Bulk::default() }
    }
}

/// These have one writer at a time, so a load and a store do for an addition.
#[derive(Default)]
pub(super) struct Counts {
    published: AtomicU64,
    routed: AtomicU64,
    unroutable: AtomicU64,
}

impl Counts {
    #[inline]
    pub fn record(&self, hub: &Hub, exchange: &ExchangeSpec, key: &str, receipt: BatchReceipt) {
        add(&self.published, receipt.published as u64);
        add(&self.routed, (receipt.queued + receipt.dropped) as u64);
        for _ in 0..receipt.unroutable {
            add(&self.unroutable, 1);
            hub.services
                .feeds
                .emit(|| Event::Unroutable { exchange: exchange.name.to_string(), key: key.into() });
        }
    }

    fn add_to(&self, stats: &mut ExchangeStats) {
        stats.published += self.published.load(Relaxed);
        stats.routed += self.routed.load(Relaxed);
        stats.unroutable += self.unroutable.load(Relaxed);
    }
}

#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed) + amount, Relaxed);
}

impl<T: Send + 'static> Router<T> {
    pub fn of(topology: &Topology, name: &str) -> Result<Arc<Self>> {
        let node = topology.exchange_for(name, TypeTag::of::<T>())?;
        node.spec.take_type(TypeTag::of::<T>())?;
        Ok(node.router(|| Self {
            exchange: Arc::clone(&node.spec),
            shards: Shards::new(),
            unsharded: Default::default(),
        }))
    }

    /// `None` if the quick way is shut: the exchange is internal, or every shard is in use.
    #[inline]
    pub(super) fn desk<'a>(&'a self, hub: &'a Arc<Hub>) -> Option<Desk<'a, T>> {
        if self.exchange.options.internal {
            return None;
        }
        let (workspace, counts) = self.shards.claim()?;
        Some(Desk { hub, exchange: &self.exchange, workspace, counts })
    }

    /// Runs `publish` with a cache, and counts its receipt.
    #[inline]
    pub(super) fn with_cache<E>(
        &self,
        hub: &Hub,
        key: &str,
        publish: impl FnOnce(&mut RouteCache<T>) -> Result<Receipt, E>,
    ) -> Result<Receipt, E> {
        let (mut shard, mut spare) = (self.shards.claim(), None);
        let receipt = publish(match &mut shard {
            Some((workspace, _)) => &mut workspace.cache,
            None => spare.insert(RouteCache::default()),
        })?;
        match shard {
            Some((_workspace, counts)) => {
                counts.record(hub, &self.exchange, key, BatchReceipt::of(1, receipt))
            }
            None => self.count(hub, key, BatchReceipt::of(1, receipt)),
        }
        Ok(receipt)
    }

    /// Counts a publish that used no shard.
    pub(super) fn count(&self, hub: &Hub, key: &str, receipt: BatchReceipt) {
        self.unsharded.lock().record(hub, &self.exchange, key, receipt);
    }

    /// Routes by the envelope's own exchange, open or closed, internal or not.
    pub(super) fn route_afresh(hub: &Arc<Hub>, envelope: &Envelope) -> Result<(Arc<Self>, Box<Route<T>>)> {
        hub.read(|topology| {
            let (router, mut found) = (Self::of(topology, envelope.exchange())?, Found::default());
            topology.route(&router.exchange, envelope.key(), &envelope.properties().headers, &mut found)?;
            Ok((router, typed_route(hub, topology, &found.queues)?))
        })
    }
}

impl<T: Clone + Send + 'static> Router<T> {
    /// Hands the body back if it takes more than the quick way.
    #[inline]
    pub fn publish_quickly(&self, hub: &Arc<Hub>, key: &str, body: T) -> Result<Receipt, T> {
        match self.desk(hub) {
            Some(mut desk) => desk.publish(key, body),
            None => {
                cold_path();
                Err(body)
            }
        }
    }
}

impl<T: Send + 'static> AnyRouter for Router<T> {
    fn add_counts_to(&self, stats: &mut ExchangeStats) {
        self.shards.shared().for_each(|counts| counts.add_to(stats));
        self.unsharded.lock().add_to(stats);
    }
}

/// A claimed shard, from which to publish any number of messages the quick way.
pub(super) struct Desk<'a, T> {
    hub: &'a Arc<Hub>,
    exchange: &'a ExchangeSpec,
    workspace: crate::sync::Guard<'a, Workspace<T>>,
    counts: &'a Counts,
}

static NO_HEADERS: Headers = Headers::new();

impl<T: Send + 'static> Desk<'_, T> {
    /// For a message with properties. Hands it back if it has no route, or takes more than the quick way.
    #[inline(never)]
    pub fn put(&mut self, key: &str, draft: &mut Draft, body: T, clone: fn(&T) -> T) -> Result<Receipt, T> {
        let Workspace { cache, fan_out, .. } = &mut *self.workspace;
        let Ok((bare, _, route)) = cache.route(self.hub, self.exchange, key, &draft.properties().headers)
        else {
            return Err(body);
        };
        draft.lend_sealed(bare, |envelope| match route {
            [queue] => put_one(queue, envelope, body),
            _ => fan_out.stamper.put(route, envelope, body, clone),
        })?;
        let receipt = Receipt::taken_by(route.len());
        self.counts.record(self.hub, self.exchange, key, BatchReceipt::of(1, receipt));
        Ok(receipt)
    }
}

impl<T: Clone + Send + 'static> Desk<'_, T> {
    #[inline(always)]
    pub fn publish(&mut self, key: &str, body: T) -> Result<Receipt, T> {
        let Workspace { cache, fan_out, .. } = &mut *self.workspace;
        let Ok((envelope, id, route)) = cache.route(self.hub, self.exchange, key, &NO_HEADERS) else {
            cold_path();
            return Err(body);
        };
        match route {
            [] => drop(body),
            [queue] => quick::push_one(queue, envelope, body)?,
            _ => fan_out.push(id, route, envelope, body)?,
        }
        let receipt = Receipt::taken_by(route.len());
        self.counts.record(self.hub, self.exchange, key, BatchReceipt::of(1, receipt));
        Ok(receipt)
    }

    /// Publishes up to `len` bodies with one key, as far as there is room. Returns how many, which is
    /// none if they are for [`Self::publish_runs`].
    pub fn publish_stamped(
        &mut self,
        key: &str,
        len: usize,
        bodies: &mut std::vec::IntoIter<T>,
        receipt: &mut BatchReceipt,
    ) -> usize {
        let Workspace { cache, fan_out, .. } = &mut *self.workspace;
        let Ok((envelope, _, route)) = cache.route(self.hub, self.exchange, key, &NO_HEADERS) else {
            return 0;
        };
        if quick::is_plain(route) {
            return 0;
        }
        let count = fan_out.stamper.put_run(route, envelope, bodies, len);
        let these = BatchReceipt::of(count, Receipt::taken_by(route.len()));
        self.counts.record(self.hub, self.exchange, key, these);
        *receipt += these;
        count
    }

    /// How many runs are worth passing to [`Self::publish_runs`].
    pub fn reach(&self) -> usize {
        self.workspace.bulk.reach
    }

    /// Publishes from the front of `bodies` while there is room, taking each that goes off `lens`.
    ///
    /// `keys` and `lens` describe the runs of like keys. Returns how many runs it has finished, or
    /// `None` if the first message takes more than the quick way.
    pub fn publish_runs(
        &mut self,
        keys: &[&str],
        lens: &mut [usize],
        bodies: &mut std::vec::IntoIter<T>,
        receipt: &mut BatchReceipt,
    ) -> Option<usize> {
        let Workspace { cache, bulk, .. } = &mut *self.workspace;
        bulk.plan.clear();
        cache.route_all(self.hub, self.exchange, keys, &mut bulk.plan);
        let mut left = NonZero::new(bulk.admit(cache, lens, bodies))?.get();
        let mut finished = 0;
        for ((known, key), len) in bulk.plan.iter().zip(keys).zip(lens) {
            let count = left.min(*len);
            let these = BatchReceipt::of(count, Receipt::taken_by(cache.queues(known.route).len()));
            self.counts.record(self.hub, self.exchange, key, these);
            *receipt += these;
            (left, *len) = (left - count, *len - count);
            finished += usize::from(*len == 0);
        }
        Some(finished)
    }
}
