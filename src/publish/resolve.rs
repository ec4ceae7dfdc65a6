//! From the ids that routing finds to typed destinations.

use std::sync::Arc;

use super::route::{Destination, Route};
use crate::error::{Error, Resource, Result};
use crate::queue::{Parts, Queue, QueueSpec};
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
    let destinations =
        found.queues().map(|target| queue(target).map(Destination::Queue)).collect::<Result<_>>()?;
    let via = found.targets.iter().filter(|target| target.is_exchange());
    let via = via.map(|target| Arc::clone(&topology.exchange_at(*target).spec)).collect();
    Ok(Route::new(destinations, found.queues().position(|target| Some(target) == found.tap), via))
}
