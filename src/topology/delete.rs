//! Deleting exchanges and queues, and ending the broker. Deleting what is missing succeeds.

use std::sync::atomic::Ordering::Release;

use super::{DEFAULT_EXCHANGE, Editor, is_reserved, shrink};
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
        let mut count = self.vet_stored(name, condition)?;
        if let Ok(id) = self.queue_id(name) {
            if let Some(queue) = self.topology.queues[id].erased() {
                count += queue.delete(condition, &mut self.deferred)?;
            }
            self.remove(Target::queue(id));
        }
        self.topology.services.storage.iter().for_each(|storage| storage.delete(name, &mut self.deferred));
        Ok(count)
    }

    /// How many stored messages would go with a queue besides those that it knows of, or why it must stay.
    fn vet_stored(&self, name: &str, condition: Option<DeleteIf>) -> Result<usize> {
        match self.services.storage.as_ref().and_then(|storage| storage.count_unclaimed(name)) {
            Some(_) if self.phase >= Phase::Stopped => Err(Error::Closed),
            Some(held @ 1..) if matches!(condition, Some(DeleteIf::Empty | DeleteIf::UnusedAndEmpty)) => {
                Err(Error::NotEmpty { queue: name.into(), held })
            }
            held => Ok(held.unwrap_or(0)),
        }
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
        self.generation += 1;
        if target.is_exchange() {
            let node = self.exchanges.remove(target.id());
            node.spec.deleted.store(true, Release);
            node.spec.generation.store(self.generation, Release);
            self.exchange_ids.remove(&node.spec.name);
            if let Some(name) = &node.spec.options.alternate {
                self.alternate_of(&node.spec).into_iter().for_each(|alternate| self.cut_off(alternate));
                if self
                    .alternate_users
                    .get_mut(name)
                    .is_some_and(|users| users.remove(&target.id()) && users.is_empty())
                {
                    self.alternate_users.remove(name);
                }
            }
            let users = self.alternate_users.get(&*node.spec.name).cloned();
            users.into_iter().flatten().for_each(|user| self.touch(user));
            node.retained.into_iter().for_each(|retained| self.remove_foreign(retained));
            self.deferred.drop_later(node);
        } else {
            let mut node = self.queues.remove(target.id());
            self.queue_ids.remove(&node.spec.name);
            if let Some(exchange) = &node.spec.options.dead_letter
                && self.missing_dead_letter_exchanges.get(exchange) == Some(&node.spec.name)
            {
                self.missing_dead_letter_exchanges.remove(exchange);
            }
            if *node.is_routed_by_name.get_mut() {
                self.touch(DEFAULT_EXCHANGE);
                self.cut_off(target);
            }
            self.deferred.drop_later(node);
            shrink(&mut self.queue_ids);
            self.topology.queue_shrinker.after_removal(&mut self.topology.queues);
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
        self.topology.typed_queues().for_each(|(_, queue)| queue.advance_to(phase, &mut self.deferred));
    }
}
