//! Two things that are bound together carry the same type, whichever comes first: the binding or,
//! after an import, the types.
//!
//! First typed calls may run at once under the read lock, and both pass. Every publish still checks
//! its type at each queue, so even then a mismatch is an error.

use super::{ExchangeNode, QueueNode, Topology, TypeTag, is_reserved};
use crate::error::Result;
use crate::routing::Target;

impl Topology {
    /// The exchange, unless it has no type yet and is bound to something that does not carry `given`.
    pub fn exchange_for(&self, name: &str, given: TypeTag) -> Result<&ExchangeNode> {
        let exchange = self.exchange(name)?;
        if exchange.spec.carries.get().is_none() && !is_reserved(name) {
            let sources = exchange.sources.iter().copied().map(Target::exchange);
            sources
                .chain(exchange.bindings.keys().copied())
                .try_for_each(|other| self.check_type(other, given))?;
        }
        Ok(exchange)
    }

    /// Fails if the queue has no type yet and is bound to an exchange that does not carry `given`.
    pub fn vet_queue_type(&self, queue: &QueueNode, given: TypeTag) -> Result<()> {
        if queue.erased().is_some() {
            return Ok(());
        }
        queue.sources.iter().try_for_each(|source| self.check_type(Target::exchange(*source), given))
    }

    /// Fails if both ends of a binding to be exist, and have different types.
    #[cfg(feature = "definitions")]
    pub fn vet_types(&self, source: &str, destination: &crate::Resource) -> Result<()> {
        let (Ok(source), Ok(target)) = (self.exchange_id(source), self.target(destination)) else {
            return Ok(());
        };
        self.check_pair(source, target)
    }

    pub(super) fn check_pair(&self, source: usize, target: Target) -> Result<()> {
        self.type_of(Target::exchange(source)).map_or(Ok(()), |given| self.check_type(target, given))
    }

    fn check_type(&self, target: Target, given: TypeTag) -> Result<()> {
        self.type_of(target).map_or(Ok(()), |carries| carries.admit(given, || self.resource(target)))
    }

    fn type_of(&self, target: Target) -> Option<TypeTag> {
        match target.is_exchange() {
            true => self.exchanges[target.id()].spec.carries.get().copied(),
            false => self.queues[target.id()].typed.get().map(|(tag, _)| *tag),
        }
    }
}
