//! Deleting exchanges and queues, and ending the broker. Deleting what is missing succeeds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use super::{Editor, is_reserved};
use crate::error::{Error, Resource, Result};
use crate::events::Event;
use crate::options::DeleteIf;
use crate::queue::Phase;
use crate::routing::Target;

impl Editor<'_> {
    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<()> {
        Error::check_length("exchange name", name)?;
        if is_reserved(name) {
            return Err(Error::Reserved(Resource::exchange(name)));
        }
        let Ok(id) = self.exchange_id(name) else { return Ok(()) };
        if if_unused && !self.exchanges[id].bindings.is_empty() {
            return Err(Error::InUse(Resource::exchange(name)));
        }
        self.remove(Target::exchange(id));
        Ok(())
    }

    /// Returns how many messages went with it.
    pub fn delete_queue(&mut self, name: &str, condition: Option<DeleteIf>) -> Result<usize> {
        Error::check_length("queue name", name)?;
        let mut count = self.services.vet_deletion(name, condition, self.phase)?;
        if let Ok(id) = self.queue_id(name) {
            if let Some(queue) = self.queues[id].erased() {
                let (outcome, cleanup) = Arc::clone(queue).delete(condition);
                self.cleanups.push(cleanup);
                count += outcome?;
            }
            self.remove(Target::queue(id));
        }
        self.services.storage.iter().for_each(|storage| storage.delete(name));
        Ok(count)
    }

    /// Removes `first` with its bindings, then each auto-delete exchange that this leaves unbound.
    pub(super) fn remove(&mut self, first: Target) {
        let mut doomed = vec![first];
        while let Some(target) = doomed.pop() {
            if target.is_exchange() {
                let destinations: Vec<_> = self.exchanges[target.id()].bindings.keys().copied().collect();
                destinations.into_iter().for_each(|destination| _ = self.cut(target.id(), destination, None));
            }
            for source in std::mem::take(self.sources_of(target)) {
                if self.cut(source, target, None) {
                    doomed.push(Target::exchange(source));
                }
            }
            self.services.feeds.emit(|| Event::Deleted(self.resource(target)));
            self.forget(target);
        }
    }

    /// The node may hold the last reference to a user's closure, so it is dropped after unlocking.
    fn forget(&mut self, target: Target) {
        if target.is_exchange() {
            self.exchanges[target.id()].spec.deleted.store(true, Release);
            self.touch(target.id());
            let node = self.exchanges.remove(target.id());
            self.exchange_ids.remove(&node.spec.name);
            self.cleanups.push(Box::new(move || drop(node)));
        } else {
            self.generation += 1;
            let node = self.queues.remove(target.id());
            self.queue_ids.remove(&node.spec.name);
            self.cleanups.push(Box::new(move || drop(node)));
        }
    }

    /// Closes or stops every queue.
    pub fn advance_to(&mut self, phase: Phase) {
        if phase <= self.phase {
            return;
        }
        self.phase = phase;
        let exchanges: Vec<_> = self.exchange_ids.values().copied().collect();
        exchanges.into_iter().for_each(|id| self.touch(id));
        let cleanups: Vec<_> = self.typed_queues().map(|(_, queue)| queue.advance_to(phase)).collect();
        self.cleanups.extend(cleanups);
    }
}
