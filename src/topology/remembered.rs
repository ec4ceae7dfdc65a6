//! The bindings of durable queues: telling the store of them, and routing by those of the last run.
//!
//! A remembered binding leads to a foreign target. Each exchange keeps such bindings in an index of their
//! own, so they never stand in the way of an alternate.
#![cfg_attr(not(feature = "durable"), allow(dead_code))]

use std::sync::Arc;

use super::{Editor, ForeignObject, Topology};
use crate::options::ExchangeKind;
use crate::queue::{QueueSpec, Storage};
use crate::routing::{Binding, Index, Target};

impl Topology {
    /// The index of the remembered bindings from an exchange, if there are any.
    pub(super) fn index_remembered(&self, exchange: &str, kind: ExchangeKind) -> Option<Index> {
        let (bindings, mut index) = (self.remembered.get(exchange)?, Index::new(kind));
        bindings.iter().for_each(|(target, binding)| index.add(binding, *target));
        Some(index)
    }

    /// The store and the queue, if `target` is a durable queue that has its codec.
    pub(super) fn storage_of(&self, target: Target) -> Option<(Arc<dyn Storage>, Arc<QueueSpec>)> {
        let node = target.is_queue().then(|| self.queue_at(target))?;
        let spec = node.erased().map(|_| &node.spec).filter(|spec| spec.options.durable)?;
        Some((self.services.storage.clone()?, Arc::clone(spec)))
    }

    /// What a binding of `queue` leads to, if the binding exists: the queue, or the binding's mapping.
    pub fn target_of(&self, exchange: &str, queue: &str, binding: &Binding) -> Option<Target> {
        let (exchange, queue) = (self.exchange(exchange).ok()?, Target::queue(self.queue_id(queue).ok()?));
        let binding = exchange.bindings.get(&queue)?.get(binding)?;
        Some(exchange.mappings.get(&(queue, binding.clone())).copied().unwrap_or(queue))
    }
}

impl Editor<'_> {
    pub(super) fn tell_store_of_binding(&mut self, source: usize, target: Target, binding: &Binding) {
        if let Some((storage, queue)) = self.storage_of(target) {
            storage.note_bound(
                &queue.name,
                &self.topology.exchanges[source].spec.name,
                binding,
                &mut self.deferred,
            );
        }
    }

    /// For a durable queue that has just got its codec. Imported definitions may have bound it before.
    pub fn tell_store_of_bindings(&mut self, queue: usize) {
        let target = Target::queue(queue);
        for source in self.queues[queue].sources.clone() {
            let bindings = self.exchanges[source].bindings[&target].clone();
            bindings.iter().for_each(|binding| self.tell_store_of_binding(source, target, binding));
        }
    }

    /// Routes what `binding` matches to `object` too, whenever an exchange has the name `exchange`.
    pub fn remember(&mut self, exchange: &Arc<str>, binding: &Binding, object: ForeignObject) -> Target {
        let target = self.insert_foreign(None, object);
        self.remembered.entry(Arc::clone(exchange)).or_default().insert(target, binding.clone());
        if let Ok(id) = self.exchange_id(exchange) {
            let node = &mut self.topology.exchanges[id];
            node.remembered.get_or_insert_with(|| Index::new(node.spec.options.kind)).add(binding, target);
            self.touch(id);
        }
        target
    }

    /// Undoes [`Self::remember`].
    pub fn forget_remembered(&mut self, exchange: &str, target: Target) {
        let Some(bindings) = self.remembered.get_mut(exchange) else { return };
        let (Some(binding), was_last) = (bindings.remove(&target), bindings.is_empty()) else { return };
        if was_last {
            self.remembered.remove(exchange);
        }
        if let Ok(id) = self.exchange_id(exchange) {
            let index = &mut self.exchanges[id].remembered;
            index.iter_mut().for_each(|index| index.remove(&binding, target));
            index.take_if(|_| was_last);
            self.touch(id);
        }
        self.remove_foreign(target);
    }
}
