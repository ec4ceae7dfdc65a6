//! Telling publishers of a change: those whom the change concerns, and no others.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use foldhash::HashSet;

use super::{DEFAULT_EXCHANGE, Topology};
use crate::routing::Target;
use crate::sync::Deferred;

/// What has been changed since the topology was locked.
#[derive(Default)]
pub(super) struct Changes {
    /// The exchanges whose own routes have changed.
    exchanges: Vec<usize>,
    /// The targets that some messages no longer reach.
    cut_off: Vec<Target>,
    /// Whether the exchange `""` reaches a queue that it did not.
    has_new_queue: bool,
}

impl Topology {
    pub(super) fn touch(&mut self, exchange: usize) {
        self.generation += 1;
        if self.changes.exchanges.last() != Some(&exchange) {
            self.changes.exchanges.push(exchange);
        }
    }

    /// Some messages that reached `target` no longer do, so a publisher that waits there may be free to go.
    pub(super) fn cut_off(&mut self, target: Target) {
        self.changes.cut_off.push(target);
    }

    /// A queue can now take messages that it could not: it is new, or is durable and has got its codec.
    pub fn note_usable(&mut self, queue: usize) {
        self.generation += 1;
        self.changes.has_new_queue |= !self.queues[queue].spec.options.temporary;
        self.changes.exchanges.extend(&self.queues[queue].sources);
    }

    /// Spoils the cached routes of every exchange from which a changed one can be reached, and has the
    /// publishers that wait beyond a cut route again. Returns the names of the exchanges whose routes
    /// have changed.
    pub(super) fn announce(&mut self, deferred: &mut Deferred) -> Vec<Arc<str>> {
        let Changes { exchanges, cut_off, has_new_queue } = mem::take(&mut self.changes);
        let mut names =
            Vec::from_iter(has_new_queue.then(|| Arc::clone(&self.exchanges[DEFAULT_EXCHANGE].spec.name)));
        let has_cut = !cut_off.is_empty();
        visit(exchanges, |id, more| {
            let Some(node) = self.exchanges.get(id) else { return };
            node.spec.generation.store(self.generation, Release);
            names.push(Arc::clone(&node.spec.name));
            more.extend(
                node.sources.iter().chain(self.alternate_users.get(&*node.spec.name).into_iter().flatten()),
            );
            for router in node.routers.lock().iter().filter(|_| has_cut) {
                let router = Arc::clone(router);
                deferred.push(move |_| router.forget_routes());
            }
        });
        visit(cut_off, |target, more| {
            if !target.is_exchange() {
                let queue = self.queues.get(target.id()).and_then(|node| node.erased()).cloned();
                queue
                    .into_iter()
                    .for_each(|queue| deferred.push(move |deferred| queue.alert_publishers(deferred)));
            } else if let Some(node) = self.exchanges.get(target.id()) {
                more.extend(node.logs.values().flatten());
                more.extend(node.bindings.keys().copied().chain(self.alternate_of(&node.spec)));
            }
        });
        names
    }
}

/// Visits each of `pending` once, and each that a visit adds.
fn visit<I: Copy + Eq + std::hash::Hash>(mut pending: Vec<I>, mut each: impl FnMut(I, &mut Vec<I>)) {
    let mut seen = HashSet::default();
    while let Some(next) = pending.pop() {
        // Most changes concern one exchange or one queue, and need no set.
        let is_last = pending.is_empty() && seen.is_empty();
        if is_last || seen.insert(next) {
            each(next, &mut pending);
        }
        if is_last && !pending.is_empty() {
            seen.insert(next);
        }
    }
}
