//! One exchange as publishers of one type see it, and one queue as its handle sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::plain::Scratch;
use super::route::Route;
use super::route_cache::RouteCache;
use crate::error::{Error, Resource, Result};
use crate::events::Event;
use crate::message::{Envelope, HeaderList};
use crate::queue::Queue;
use crate::stats::{BatchReceipt, ExchangeStats};
use crate::sync::{Guard, Shards};
use crate::topology::{AnyRouter, ExchangeSpec, Hub, Topology, TypeTag};

pub(crate) struct Router<T> {
    pub exchange: Arc<ExchangeSpec>,
    shards: Shards<Shard<T>, Counts>,
}

/// What one publisher at a time keeps between publishes.
pub(super) struct Shard<T> {
    cache: RouteCache<T>,
    scratch: Scratch<T>,
}

impl<T> Default for Shard<T> {
    fn default() -> Self {
        Self { cache: RouteCache::default(), scratch: Scratch::default() }
    }
}

/// Only the holder of the shard writes these, so a load and a store do for an addition.
#[derive(Default)]
pub(super) struct Counts {
    published: AtomicU64,
    routed: AtomicU64,
    unroutable: AtomicU64,
}

#[inline]
fn add(counter: &AtomicU64, amount: usize) {
    counter.store(counter.load(Relaxed) + amount as u64, Relaxed);
}

impl<T: Send + 'static> Router<T> {
    pub fn of(topology: &Topology, name: &str) -> Result<Arc<Self>> {
        let node = topology.exchange_for(name, TypeTag::of::<T>())?;
        node.spec.take_type(TypeTag::of::<T>())?;
        Ok(node.router(|| Self { exchange: Arc::clone(&node.spec), shards: Shards::default() }))
    }

    /// For a publisher, which may not use an internal exchange.
    #[inline]
    pub(super) fn routes<'a>(&'a self, hub: &'a Arc<Hub>) -> Result<Routes<'a, T>, Box<Error>> {
        if self.exchange.options.internal {
            return Err(self.internal_error());
        }
        Ok(self.lock_shard(hub))
    }

    #[inline]
    pub(super) fn lock_shard<'a>(&'a self, hub: &'a Arc<Hub>) -> Routes<'a, T> {
        let (shard, counts) = self.shards.lock();
        Routes::Exchange { hub, exchange: &self.exchange, shard, counts }
    }

    #[cold]
    fn internal_error(&self) -> Box<Error> {
        Error::Internal(Resource::exchange(&self.exchange.name)).into()
    }
}

impl<T: Send + 'static> AnyRouter for Router<T> {
    fn add_counts_to(&self, stats: &mut ExchangeStats) {
        for (_, counts) in self.shards.iter() {
            stats.published += counts.published.load(Relaxed);
            stats.routed += counts.routed.load(Relaxed);
            stats.unroutable += counts.unroutable.load(Relaxed);
        }
    }

    fn forget_routes(&self) {
        // A shard that is in use notices the change by itself.
        for mut shard in self.shards.iter().filter_map(|(shard, _)| shard.try_lock()) {
            shard.cache.forget();
            shard.scratch = Scratch::default();
        }
    }
}

/// The route and the envelope of a message that is sent straight to a queue.
pub(crate) struct DirectRoute<T> {
    route: Arc<Route<T>>,
    envelope: Envelope,
}

impl<T: Send + 'static> DirectRoute<T> {
    pub fn new(queue: Arc<Queue<T>>, key: &str) -> Self {
        Self { envelope: Envelope::new("", key), route: Route::to(queue) }
    }

    #[cold]
    fn deleted_error(&self) -> Box<Error> {
        Error::Deleted(Resource::queue(self.route.queues().next().map_or("", |queue| &queue.spec.name)))
            .into()
    }

    #[cfg(feature = "amqp")]
    pub fn with_key(&self, key: &str) -> Self {
        Self { envelope: Envelope::new("", key), route: Arc::clone(&self.route) }
    }
}

/// Finds the routes of any number of messages.
pub(super) enum Routes<'a, T> {
    Exchange { hub: &'a Arc<Hub>, exchange: &'a ExchangeSpec, shard: Guard<'a, Shard<T>>, counts: &'a Counts },
    Direct(&'a DirectRoute<T>),
}

pub(super) struct FoundRoute<'a, T> {
    pub route: &'a Arc<Route<T>>,
    /// Of a message with this key and no properties.
    pub envelope: &'a Envelope,
    pub scratch: Option<&'a mut Scratch<T>>,
}

impl<T: Send + 'static> Routes<'_, T> {
    #[inline(always)]
    pub fn find(&mut self, key: &str, headers: &HeaderList) -> Result<FoundRoute<'_, T>, Box<Error>> {
        match self {
            Self::Exchange { hub, exchange, shard, .. } => {
                let Shard { cache, scratch } = &mut **shard;
                let (envelope, route) = cache.route(hub, exchange, key, headers)?;
                Ok(FoundRoute { route, envelope, scratch: Some(scratch) })
            }
            Self::Direct(DirectRoute { route, envelope }) => {
                Ok(FoundRoute { route, envelope, scratch: None })
            }
        }
    }

    /// Counts published messages at their exchange.
    #[inline]
    pub fn count(&self, key: &str, receipt: BatchReceipt) {
        let Self::Exchange { hub, exchange, counts, .. } = self else { return };
        add(&counts.published, receipt.published);
        add(&counts.routed, receipt.queued + receipt.dropped);
        if receipt.unroutable > 0 {
            add(&counts.unroutable, receipt.unroutable);
            hub.services
                .feeds
                .emit(|| Event::Unroutable { exchange: exchange.name.to_string(), key: key.into() });
        }
    }

    /// For when a queue of a route has turned out to be deleted. Fails if there is no other route to find.
    #[inline]
    pub fn forget(&mut self) -> Result<(), Box<Error>> {
        match self {
            Self::Exchange { shard, .. } => shard.cache.forget(),
            Self::Direct(direct) => return Err(direct.deleted_error()),
        }
        Ok(())
    }
}
