//! Adding and removing bindings.

use foldhash::HashSet;

use super::{Editor, ForeignObject, Topology, shrink};
use crate::error::{Error, Resource, Result};
use crate::events::Event;
use crate::routing::{Binding, BindingInfo, Target};

impl Topology {
    /// The checks on a binding that need neither of its ends to exist.
    pub fn vet_binding(&self, source: &str, destination: &Resource, binding: &Binding) -> Result<()> {
        if source.is_empty() || matches!(destination, Resource::Exchange(name) if name.is_empty()) {
            return Err(Error::DefaultExchange);
        }
        Error::check_length("exchange name", source)?;
        Error::check_length("destination name", destination.name())?;
        Error::check_length("binding key", binding.key())
    }

    pub(super) fn target(&self, destination: &Resource) -> Result<Target> {
        match destination {
            Resource::Exchange(name) => self.exchange_id(name).map(Target::exchange),
            Resource::Queue(name) => self.queue_id(name).map(Target::queue),
        }
    }

    pub(super) fn sources_of(&mut self, target: Target) -> &mut HashSet<usize> {
        match target.is_exchange() {
            true => &mut self.exchanges[target.id()].sources,
            false => &mut self.queues[target.id()].sources,
        }
    }

    pub(super) fn binding_info(&self, source: usize, target: Target, binding: &Binding) -> BindingInfo {
        let exchange = &self.exchanges[source];
        let mapped =
            !exchange.mappings.is_empty() && exchange.mappings.contains_key(&(target, binding.clone()));
        let (source, destination) = (exchange.spec.name.to_string(), self.resource(target));
        BindingInfo { source, destination, binding: binding.clone(), mapped }
    }
}

/// How a binding leads to its destination.
enum Way<'a> {
    Plain,
    #[cfg(feature = "amqp")]
    Tap,
    /// The object is taken only if the binding is made.
    Mapped(&'a mut Option<ForeignObject>),
}

impl Editor<'_> {
    pub fn bind(&mut self, source: &str, destination: &Resource, binding: Binding) -> Result<()> {
        self.add_binding(source, destination, binding, Way::Plain)
    }

    /// Makes a queue the exchange's tap, which gets every message and does not count as a match.
    #[cfg(feature = "amqp")]
    pub fn bind_tap(&mut self, source: &str, queue: &Resource, shown_as: Binding) -> Result<()> {
        self.add_binding(source, queue, shown_as, Way::Tap)
    }

    /// Binds a queue through `mapping`. A failure leaves `mapping` for the caller to drop after unlocking.
    pub fn bind_mapped(
        &mut self,
        source: &str,
        queue: &Resource,
        binding: Binding,
        mapping: &mut Option<ForeignObject>,
    ) -> Result<()> {
        self.add_binding(source, queue, binding, Way::Mapped(mapping))
    }

    /// Binding again changes nothing, unless the old binding or the new one is mapped.
    fn add_binding(
        &mut self,
        source: &str,
        destination: &Resource,
        binding: Binding,
        way: Way<'_>,
    ) -> Result<()> {
        self.vet_binding(source, destination, &binding)?;
        self.check_open()?;
        self.give_own_queue_to(destination);
        let (id, target) = (self.exchange_id(source)?, self.target(destination)?);
        let is_mapped = matches!(way, Way::Mapped(_));
        if !is_mapped {
            self.check_pair(id, target)?;
        }
        let is_new = self.exchanges[id].bindings.entry(target).or_default().insert(binding.clone());
        if !is_new && !is_mapped && !self.binding_info(id, target, &binding).mapped {
            return Ok(());
        } else if !is_new {
            self.remove_from_index(id, target, &binding);
        }
        match way {
            #[cfg(feature = "amqp")]
            Way::Tap => self.exchanges[id].tap = Some(target),
            Way::Plain if self.exchanges[id].tap == Some(target) => {}
            Way::Plain => self.add_to_index(id, &binding, target),
            Way::Mapped(object) => {
                let mapping =
                    self.insert_foreign(Some(target), object.take().expect("a mapping is bound once"));
                self.add_to_index(id, &binding, mapping);
                self.exchanges[id].mappings.insert((target, binding.clone()), mapping);
            }
        }
        if is_new {
            self.tell_store_of_binding(id, target, &binding);
            self.services.feeds.emit(|| Event::Bound(self.binding_info(id, target, &binding)));
        }
        self.sources_of(target).insert(id);
        self.touch(id);
        Ok(())
    }

    fn give_own_queue_to(&mut self, destination: &Resource) {
        if let Resource::Queue(name) = destination {
            self.give_own_queue(name);
        }
    }

    pub(super) fn add_to_index(&mut self, source: usize, binding: &Binding, target: Target) {
        self.exchanges[source].index.add(binding, target);
        self.alternate_of(&self.exchanges[source].spec)
            .into_iter()
            .for_each(|alternate| self.cut_off(alternate));
        self.touch(source);
    }

    fn remove_from_index(&mut self, source: usize, target: Target, binding: &Binding) {
        if self.unbind_from_log(source, target, binding) {
            return;
        }
        let exchange = &mut self.exchanges[source];
        let mapping = (!exchange.mappings.is_empty())
            .then(|| exchange.mappings.remove(&(target, binding.clone())))
            .flatten();
        if exchange.tap != Some(target) || mapping.is_some() {
            exchange.index.remove(binding, mapping.unwrap_or(target));
        }
        mapping.into_iter().for_each(|mapping| self.remove_foreign(mapping));
        self.touch(source);
        self.cut_off(target);
    }

    /// Removes one binding from `source` to `target`, or all of them.
    ///
    /// Returns whether that leaves an auto-delete exchange with none.
    pub(super) fn cut(&mut self, source: usize, target: Target, only: Option<&Binding>) -> bool {
        let exchange = &mut self.exchanges[source];
        let Some(bindings) = exchange.bindings.get_mut(&target) else { return false };
        let removed: Vec<_> = match only {
            Some(binding) => bindings.take(binding).into_iter().collect(),
            None => bindings.drain().collect(),
        };
        if removed.is_empty() {
            return false;
        }
        let is_unbound = bindings.is_empty();
        for binding in &removed {
            self.services.feeds.emit(|| Event::Unbound(self.binding_info(source, target, binding)));
            self.remove_from_index(source, target, binding);
            if let Some((storage, queue)) = self.storage_of(target) {
                storage.note_unbound(&queue.name, &self.exchanges[source].spec.name, binding);
            }
        }
        if is_unbound {
            self.exchanges[source].tap.take_if(|tap| *tap == target);
            self.exchanges[source].bindings.remove(&target);
            self.sources_of(target).remove(&source);
        }
        shrink(&mut self.exchanges[source].bindings);
        let exchange = &self.exchanges[source];
        exchange.spec.options.auto_delete && exchange.bindings.is_empty()
    }

    /// Like RabbitMQ, this succeeds if the binding or either of its ends is missing.
    pub fn unbind(&mut self, source: &str, destination: &Resource, binding: &Binding) -> Result<()> {
        self.vet_binding(source, destination, binding)?;
        self.give_own_queue_to(destination);
        if let (Ok(id), Ok(target)) = (self.exchange_id(source), self.target(destination))
            && self.cut(id, target, Some(binding))
        {
            self.remove(Target::exchange(id));
        }
        Ok(())
    }
}
