//! Routing targets other than exchanges and queues: a queue behind a mapping, or a table of current values.
//!
//! The topology knows such a target only as an object that the publishing layer has supplied.

use std::any::Any;
use std::sync::Arc;

use super::{Editor, ExchangeSpec, QueueNode, Topology, TypeTag};
use crate::error::{Resource, Result};
use crate::routing::Target;

pub(crate) struct ForeignNode {
    /// The queue that gets what the object makes of a message, if a queue does.
    pub queue: Option<Target>,
    /// Rises in the order in which foreign targets are made.
    pub serial: u64,
    takes: TypeTag,
    object: Box<dyn Any + Send + Sync>,
}

/// What a foreign target does with messages of one type.
pub(crate) struct ForeignObject {
    takes: TypeTag,
    object: Box<dyn Any + Send + Sync>,
}

impl ForeignNode {
    /// The object, if it is an `O`.
    #[cfg(feature = "durable")]
    pub fn object<O: 'static>(&self) -> Option<&O> {
        self.object.downcast_ref()
    }
}

impl ForeignObject {
    pub fn new<T: 'static>(object: impl Any + Send + Sync) -> Self {
        Self { takes: TypeTag::of::<T>(), object: Box::new(object) }
    }
}

impl Topology {
    pub fn foreign_at(&self, target: Target) -> &ForeignNode {
        &self.foreigns[target.id()]
    }

    /// The object of a foreign target, if the object takes messages of type `T`.
    pub fn foreign_object<T: 'static, O: 'static>(&self, target: Target) -> Result<&O> {
        let node = self.foreign_at(target);
        let resource = || node.queue.map_or_else(|| Resource::exchange(""), |queue| self.resource(queue));
        node.takes.admit(TypeTag::of::<T>(), resource)?;
        Ok(node.object.downcast_ref().expect("the type of the messages fixes the type of the object"))
    }

    /// The queue that a target is, or leads to.
    pub fn queue_behind(&self, target: Target) -> Option<&QueueNode> {
        let queue = match target.is_foreign() {
            true => self.foreign_at(target).queue,
            false => target.is_queue().then_some(target),
        };
        queue.map(|queue| self.queue_at(queue))
    }

    /// The object of an exchange's table of current values.
    pub fn retained_by(&self, exchange: &ExchangeSpec) -> Option<Target> {
        self.exchanges.get(exchange.id).filter(|_| !exchange.is_deleted())?.retained
    }
}

impl Editor<'_> {
    pub fn insert_foreign(&mut self, queue: Option<Target>, object: ForeignObject) -> Target {
        self.generation += 1;
        let (ForeignObject { takes, object }, serial) = (object, self.generation);
        Target::foreign(self.foreigns.insert(ForeignNode { queue, serial, takes, object }))
    }

    /// The object may own a user's closure, so it is dropped after unlocking.
    pub fn remove_foreign(&mut self, target: Target) {
        let node = self.foreigns.remove(target.id());
        self.deferred.drop_later(node);
    }

    /// Gives every message that passes `exchange` to `object`, in place of any earlier object. That does
    /// not count as a match.
    pub fn retain(&mut self, exchange: &Arc<ExchangeSpec>, object: ForeignObject) {
        let target = self.insert_foreign(None, object);
        if let Some(earlier) = self.exchanges[exchange.id].retained.replace(target) {
            self.remove_foreign(earlier);
        }
        self.touch(exchange.id);
    }
}
