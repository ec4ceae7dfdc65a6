//! From the ids that routing finds to typed destinations.

use std::sync::Arc;

use smallvec::SmallVec;

use super::mapping::FirstOf;
use super::route::{Destination, Foreign, Route};
use crate::error::{Error, Resource, Result};
use crate::queue::{Parts, Queue, QueueSpec};
use crate::routing::Target;
use crate::topology::{Found, Hub, QueueNode, Topology, TypeTag};

/// A node's queue as a queue of `T`. If the node has no type yet, it gets this type and takes `parts`.
pub(crate) fn typed_queue<T: Send + 'static>(
    hub: &Arc<Hub>,
    topology: &Topology,
    node: &QueueNode,
    parts: &mut Parts<T>,
) -> Result<Arc<Queue<T>>> {
    if node.spec.options.durable && node.erased().is_none() && parts.store.is_none() {
        return Err(Error::NeedsCodec(Resource::queue(&node.spec.name)));
    }
    topology.vet_queue_type(node, TypeTag::of::<T>())?;
    node.typed(|spec: &Arc<QueueSpec>| {
        #[cfg(feature = "dashboard")]
        node.redriver.get_or_init(|| redrive_erased::<T>);
        let (services, dead_letters) = (Arc::clone(&hub.services), super::dead_letter::sink(hub));
        Queue::new(Arc::clone(spec), topology.phase(), std::mem::take(parts), services, dead_letters)
    })
}

#[cfg(feature = "dashboard")]
fn redrive_erased<T: Send + 'static>(hub: &Arc<Hub>, queue: Arc<dyn crate::queue::AnyQueue>) -> usize {
    let queue: Arc<dyn std::any::Any + Send + Sync> = queue;
    super::redrive::<T>(hub, &queue.downcast().expect("a node has one type"))
}

pub(super) fn resolve<T: Send + 'static>(
    hub: &Arc<Hub>,
    topology: &Topology,
    found: &Found,
) -> Result<Arc<Route<T>>> {
    let queue = |target| typed_queue(hub, topology, topology.queue_at(target), &mut Parts::default());
    let mut destinations: SmallVec<_> =
        found.queues().map(|target| queue(target).map(Destination::Queue)).collect::<Result<_>>()?;
    if found.targets.iter().any(|target| target.is_foreign()) {
        let foreign = Vec::from_iter(found.targets.iter().copied().filter(|target| target.is_foreign()));
        #[cfg(feature = "durable")]
        let foreign = super::holding::resolve(hub, topology, found, foreign, &mut destinations);
        destinations.extend(resolve_foreign(topology, found, foreign)?.into_iter().map(Destination::Foreign));
        destinations.sort_by_key(|destination| match destination {
            Destination::Foreign(foreign) if foreign.queue().is_none() => (None, foreign.serial()),
            _ => (destination.queue_spec().map(|spec| spec.id), 0),
        });
    }
    let is_tap = |destination: &Destination<T>| {
        found.tap.is_some_and(|tap| destination.queue_spec().is_some_and(|spec| spec.id == tap.id()))
    };
    let tap = destinations.iter().position(is_tap);
    let via = found.targets.iter().filter(|target| target.is_exchange());
    let via = via.map(|target| Arc::clone(&topology.exchange_at(*target).spec)).collect();
    Ok(Route::new(destinations, tap, via))
}

/// One destination for each queue that only mappings lead to, and one for each other foreign target.
fn resolve_foreign<T: 'static>(
    topology: &Topology,
    found: &Found,
    mut targets: Vec<Target>,
) -> Result<Vec<Arc<dyn Foreign<T>>>> {
    let queue_of = |target: &Target| topology.foreign_at(*target).queue;
    let is_bound_plainly =
        |target: &Target| queue_of(target).is_some_and(|queue| found.targets.binary_search(&queue).is_ok());
    targets.retain(|target| !is_bound_plainly(target));
    targets.sort_by_key(|target| (queue_of(target), topology.foreign_at(*target).serial));
    let object = |target: &Target| topology.foreign_object::<T, Arc<dyn Foreign<T>>>(*target).cloned();
    let destination = |group: &[Target]| match group {
        [only] => object(only),
        _ => Ok(Arc::new(FirstOf(group.iter().map(object).collect::<Result<_>>()?)) as _),
    };
    targets.chunk_by(|a, b| queue_of(a).is_some() && queue_of(a) == queue_of(b)).map(destination).collect()
}
