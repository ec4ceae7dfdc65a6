//! Publishing: find the queues, admit the message to all of them or none, and wait if need be.
//!
//! Each call first tries the quick way ([`quick`]), which serves an ordinary message when every
//! queue has room, or [`stamped`], which does so for any message to queues in memory. Anything else
//! becomes a [`Publication`], which handles every case.

mod batch;
mod bulk;
mod cache;
mod dead_letter;
mod directory;
mod doorkeeper;
mod flight;
mod offer;
mod publication;
mod quick;
mod router;
mod stamped;

use std::sync::Arc;

pub(crate) use batch::publish_batch;
pub(crate) use dead_letter::reroute_on_change;
pub(crate) use directory::Directory;
pub(crate) use flight::Flight;
pub(crate) use publication::{Address, Publication, Terms};
pub(crate) use quick::push_one;
pub(crate) use router::Router;

use crate::error::{Error, Resource, Result};
use crate::queue::{Measures, Queue, Spec};
use crate::routing::Target;
use crate::topology::{Hub, QueueNode, Topology, TypeTag};

/// The queues that get a message, in the order in which they are locked.
type Route<T> = [Arc<Queue<T>>];

/// A node's queue as one of `T`. If it has no type yet, it gets this one, and takes `measures`.
pub(crate) fn typed_queue<T: Send + 'static>(
    hub: &Arc<Hub>,
    topology: &Topology,
    node: &QueueNode,
    measures: &mut Measures<T>,
) -> Result<Arc<Queue<T>>> {
    if node.spec.options.durable && node.erased().is_none() && measures.journal.is_none() {
        return Err(Error::NeedsCodec(Resource::queue(&node.spec.name)));
    }
    topology.vet_queue_type(node, TypeTag::of::<T>())?;
    node.typed(|spec: &Arc<Spec>| {
        let (services, hub) = (Arc::clone(&hub.services), Arc::downgrade(hub));
        let outlet = move |letters| _ = hub.upgrade().map(|hub| dead_letter::carry(&hub, letters));
        Queue::new(Arc::clone(spec), topology.phase(), std::mem::take(measures), services, Box::new(outlet))
    })
}

fn typed_route<T: Send + 'static>(
    hub: &Arc<Hub>,
    topology: &Topology,
    queues: &[Target],
) -> Result<Box<Route<T>>> {
    let typed =
        |queue: &Target| typed_queue(hub, topology, topology.queue_at(*queue), &mut Measures::default());
    queues.iter().map(typed).collect()
}
