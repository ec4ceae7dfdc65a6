//! A cache from an exchange's name to its router, so that publishing by name takes no shared lock.

use std::any::Any;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Router;
use crate::error::Error;
use crate::message::same_bytes;
use crate::sync::Shards;
use crate::topology::Hub;

/// Past this many names a shard starts over, which also lets go of deleted exchanges.
const MAX_NAMES: usize = 1024;

#[derive(Default)]
pub(crate) struct Directory(Shards<Names>);

#[derive(Default)]
struct Names {
    /// Each with the hash of its name. A built-in exchange has a router for each type.
    routers: HashTable<(u64, Arc<dyn Any + Send + Sync>)>,
    hasher: RandomState,
}

impl Directory {
    #[inline(always)]
    pub(super) fn with_router<T: Send + 'static, R>(
        &self,
        hub: &Hub,
        name: &str,
        clone: fn(&T) -> T,
        publish: impl FnOnce(&Router<T>) -> R,
    ) -> Result<R, Box<Error>> {
        let (mut names, ()) = self.0.lock();
        loop {
            match names.find(name) {
                Some(router) => return Ok(publish(router)),
                None => names.learn(hub, name, clone)?,
            }
        }
    }
}

impl Names {
    #[inline]
    fn find<T: 'static>(&self, name: &str) -> Option<&Router<T>> {
        let mut routers = self
            .routers
            .iter_hash(self.hasher.hash_one(name))
            .filter_map(|(_, erased)| erased.downcast_ref::<Router<T>>());
        routers.find(|router| {
            same_bytes(router.exchange.name.as_bytes(), name.as_bytes()) && !router.exchange.is_deleted()
        })
    }

    #[cold]
    fn learn<T: Send + 'static>(
        &mut self,
        hub: &Hub,
        name: &str,
        clone: fn(&T) -> T,
    ) -> Result<(), Box<Error>> {
        hub.learn_clone(clone);
        let router = hub.read(|topology| Router::<T>::of(topology, name))?;
        if self.routers.len() >= MAX_NAMES {
            self.routers.clear();
        }
        let hash = self.hasher.hash_one(name);
        let is_gone = |(_, erased): &(u64, Arc<dyn Any + Send + Sync>)| {
            erased.downcast_ref::<Router<T>>().is_some_and(|router| router.exchange.is_deleted())
        };
        _ = self.routers.find_entry(hash, is_gone).map(|gone| gone.remove().0);
        self.routers.insert_unique(hash, (hash, router), |(hash, _)| *hash);
        Ok(())
    }
}
