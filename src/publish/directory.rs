//! A cache from an exchange's name to its router, so that publishing by name takes no shared lock.

use std::any::Any;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Router;
use crate::error::Result;
use crate::message::same_bytes;
use crate::stats::Receipt;
use crate::sync::Shards;
use crate::topology::Hub;

/// Past this a page starts over, which also lets go of deleted exchanges.
const MAX_NAMES: usize = 1024;

pub(crate) struct Directory(Shards<Page>);

#[derive(Default)]
struct Page {
    /// Each with the hash of its name. A built-in exchange has a router for each type.
    routers: HashTable<(u64, Arc<dyn Any + Send + Sync>)>,
    hasher: RandomState,
}

impl Page {
    #[inline]
    fn find<T: 'static>(&self, name: &str) -> Option<(&Router<T>, &Arc<dyn Any + Send + Sync>)> {
        self.routers.iter_hash(self.hasher.hash_one(name)).find_map(|(_, erased)| {
            let router = erased.downcast_ref::<Router<T>>()?;
            (same_bytes(router.exchange.name.as_bytes(), name.as_bytes()) && !router.exchange.is_deleted())
                .then_some((router, erased))
        })
    }
}

impl Directory {
    pub fn new() -> Self {
        Self(Shards::new())
    }

    /// Hands the body back if `publish` does, or the name is not cached yet.
    #[inline(always)]
    pub fn with_router<T: 'static>(
        &self,
        name: &str,
        body: T,
        publish: impl FnOnce(&Router<T>, T) -> Result<Receipt, T>,
    ) -> Result<Receipt, T> {
        let Some((page, ())) = self.0.claim() else { return Err(body) };
        match page.find(name) {
            Some((router, _)) => publish(router, body),
            None => Err(body),
        }
    }

    pub(super) fn router<T: Send + 'static>(
        &self,
        hub: &Hub,
        name: &str,
        clone: fn(&T) -> T,
    ) -> Result<Arc<Router<T>>> {
        let page = self.0.claim().map(|(page, ())| page);
        let cached = page.as_ref().and_then(|page| Arc::clone(page.find::<T>(name)?.1).downcast().ok());
        if let Some(router) = cached {
            return Ok(router);
        }
        hub.learn_clone(clone);
        let router = hub.read(|topology| Router::of(topology, name))?;
        if let Some(mut page) = page {
            if page.routers.len() >= MAX_NAMES {
                page.routers.clear();
            }
            let hash = page.hasher.hash_one(name);
            let is_gone = |(_, erased): &(u64, Arc<dyn Any + Send + Sync>)| {
                erased.downcast_ref::<Router<T>>().is_some_and(|router| router.exchange.is_deleted())
            };
            _ = page.routers.find_entry(hash, is_gone).map(|gone| gone.remove().0);
            page.routers.insert_unique(hash, (hash, Arc::clone(&router) as _), |(hash, _)| *hash);
        }
        Ok(router)
    }
}
