//! Listings, each in order of name.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::{ExchangeNode, Hub, QueueNode, Topology, Typed};
use crate::queue::{AnyQueue, QueueSpec};
use crate::routing::{BindingInfo, Target};
use crate::stats::{ExchangeInfo, ExchangeStats, LinkInfo, QueueInfo, QueueStats};

impl Topology {
    /// The queues that have a type, which are the only ones that can hold a message.
    pub fn typed_queues(&self) -> impl Iterator<Item = (Arc<QueueSpec>, Arc<dyn AnyQueue>)> {
        self.named_queues().filter_map(|node| Some((Arc::clone(&node.spec), Arc::clone(node.erased()?))))
    }

    fn named_queues(&self) -> impl Iterator<Item = &QueueNode> {
        self.queues.iter().map(|(_, node)| node).filter(|node| !node.spec.is_log)
    }
}

impl Hub {
    pub fn exchanges(&self) -> Vec<ExchangeInfo> {
        let mut exchanges: Vec<_> = self.read(|topology| {
            let describe = |(_, node): (_, &ExchangeNode)| {
                let mut stats = ExchangeStats {
                    forwarded: node.spec.forwarded.load(Relaxed),
                    retained: node.spec.retained.load(Relaxed),
                    forgotten: node.spec.forgotten.load(Relaxed),
                    ..ExchangeStats::default()
                };
                node.routers.lock().iter().for_each(|router| router.add_counts_to(&mut stats));
                let type_name = node.spec.carries.get().map(|tag| tag.name);
                ExchangeInfo {
                    name: node.spec.name.to_string(),
                    type_name,
                    options: node.spec.options.clone(),
                    stats,
                }
            };
            topology.exchanges.iter().map(describe).collect()
        });
        exchanges.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        exchanges
    }

    pub fn queues(&self) -> Vec<QueueInfo> {
        // Reading a queue's counters may expire its messages, so it waits until after unlocking.
        let mut queues: Vec<_> = self.read(|topology| {
            topology.named_queues().map(|node| (Arc::clone(&node.spec), node.typed.get().cloned())).collect()
        });
        queues.sort_unstable_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        let describe = |(spec, typed): (Arc<QueueSpec>, Option<Typed>)| QueueInfo {
            name: spec.name.to_string(),
            type_name: typed.as_ref().map(|(tag, _)| tag.name),
            options: spec.options.clone(),
            stats: typed.map_or_else(|| QueueStats::empty(&spec.options), |(_, queue)| queue.stats()),
        };
        queues.into_iter().map(describe).collect()
    }

    pub fn links(&self) -> Vec<LinkInfo> {
        let links: Vec<_> = self.links.lock().iter().filter_map(Weak::upgrade).collect();
        links.iter().map(|link| link.lock().clone()).collect()
    }

    /// The bindings that lead straight to one queue.
    pub fn bindings_to(&self, queue: &str) -> Vec<BindingInfo> {
        let mut found = Vec::new();
        self.read(|topology| {
            let Ok(node) = topology.queue(queue) else { return };
            let target = Target::queue(node.spec.id);
            for &source in &node.sources {
                let bindings = topology.exchanges[source].bindings.get(&target).into_iter().flatten();
                found.extend(bindings.map(|binding| topology.binding_info(source, target, binding)));
            }
        });
        found.sort_unstable_by(BindingInfo::by_names);
        found
    }

    pub fn bindings(&self) -> Vec<BindingInfo> {
        let mut all = Vec::new();
        self.read(|topology| {
            for (source, node) in &topology.exchanges {
                for (target, bindings) in &node.bindings {
                    all.extend(
                        bindings.iter().map(|binding| topology.binding_info(source, *target, binding)),
                    );
                }
            }
        });
        all.sort_unstable_by(BindingInfo::by_names);
        all
    }
}
