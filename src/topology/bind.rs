//! Adding and removing bindings.

use foldhash::HashSet;

use super::{Editor, Topology, shrink};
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

    pub fn bind(&mut self, source: &str, destination: &Resource, binding: Binding) -> Result<()> {
        self.add_binding(source, destination, binding, false)
    }

    /// Makes a queue the exchange's tap, which gets every message and does not count as a match.
    #[cfg(feature = "amqp")]
    pub fn bind_tap(&mut self, source: &str, queue: &Resource, shown_as: Binding) -> Result<()> {
        self.add_binding(source, queue, shown_as, true)
    }

    fn add_binding(
        &mut self,
        source: &str,
        destination: &Resource,
        binding: Binding,
        is_tap: bool,
    ) -> Result<()> {
        self.vet_binding(source, destination, &binding)?;
        self.check_open()?;
        let (id, target) = (self.exchange_id(source)?, self.target(destination)?);
        self.check_pair(id, target)?;
        let exchange = &mut self.exchanges[id];
        let bindings = exchange.bindings.entry(target).or_default();
        if bindings.contains(&binding) {
            return Ok(());
        }
        self.services.feeds.emit(|| {
            Event::Bound(BindingInfo {
                source: source.into(),
                destination: destination.clone(),
                binding: binding.clone(),
            })
        });
        match is_tap || exchange.tap == Some(target) {
            true => exchange.tap = Some(target),
            false => exchange.index.add(&binding, target),
        }
        bindings.insert(binding);
        self.alternate_of(&self.exchanges[id].spec).into_iter().for_each(|alternate| self.cut_off(alternate));
        self.sources_of(target).insert(id);
        self.touch(id);
        Ok(())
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
        let source = self.exchanges[source].spec.name.to_string();
        BindingInfo { source, destination: self.resource(target), binding: binding.clone() }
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
        let is_tap = exchange.tap == Some(target);
        if bindings.is_empty() {
            exchange.tap.take_if(|_| is_tap);
            exchange.bindings.remove(&target);
            self.sources_of(target).remove(&source);
        }
        for binding in &removed {
            if !is_tap {
                self.exchanges[source].index.remove(binding, target);
            }
            self.services.feeds.emit(|| Event::Unbound(self.binding_info(source, target, binding)));
        }
        self.touch(source);
        self.cut_off(target);
        shrink(&mut self.exchanges[source].bindings);
        let exchange = &self.exchanges[source];
        exchange.spec.options.auto_delete && exchange.bindings.is_empty()
    }
}

impl Editor<'_> {
    /// Like RabbitMQ, this succeeds if the binding or either of its ends is missing.
    pub fn unbind(&mut self, source: &str, destination: &Resource, binding: &Binding) -> Result<()> {
        self.vet_binding(source, destination, binding)?;
        if let (Ok(id), Ok(target)) = (self.exchange_id(source), self.target(destination))
            && self.cut(id, target, Some(binding))
        {
            self.remove(Target::exchange(id));
        }
        Ok(())
    }
}
