//! The bindings around one exchange or queue, at a cost that does not grow with the rest.

use foldhash::HashSet;

use super::Topology;
use crate::error::Resource;
use crate::routing::{Binding, BindingInfo, Target};

/// All the bindings from one exchange to one destination.
pub(crate) struct Bundle<'a> {
    topology: &'a Topology,
    source: usize,
    target: Target,
    bindings: &'a HashSet<Binding>,
}

impl Bundle<'_> {
    pub fn source(&self) -> Resource {
        self.topology.resource(Target::exchange(self.source))
    }

    pub fn destination(&self) -> Resource {
        self.topology.resource(self.target)
    }

    pub fn len(&self) -> usize {
        self.bindings.len()
    }

    pub fn bindings(&self) -> impl Iterator<Item = BindingInfo> {
        self.bindings.iter().map(|binding| self.topology.binding_info(self.source, self.target, binding))
    }
}

/// What does not exist has no bindings. Bundles come in no order.
impl Topology {
    pub fn sources<'a>(&'a self, of: &Resource) -> impl Iterator<Item = Bundle<'a>> + use<'a> {
        self.target(of).into_iter().flat_map(move |target| {
            let sources = match target.is_exchange() {
                true => &self.exchanges[target.id()].sources,
                false => &self.queues[target.id()].sources,
            };
            sources.iter().filter_map(move |source| self.bundle_of(*source, target))
        })
    }

    pub fn destinations<'a>(&'a self, of: &Resource) -> impl ExactSizeIterator<Item = Bundle<'a>> + use<'a> {
        let source = self.source(of);
        let bundles = source.map(|source| self.exchanges[source].bindings.iter()).unwrap_or_default();
        let source = source.unwrap_or_default();
        bundles.map(move |(target, bindings)| Bundle { topology: self, source, target: *target, bindings })
    }

    pub fn bundle(&self, from: &Resource, to: &Resource) -> Option<Bundle<'_>> {
        self.bundle_of(self.source(from)?, self.target(to).ok()?)
    }

    fn bundle_of(&self, source: usize, target: Target) -> Option<Bundle<'_>> {
        Some(Bundle {
            topology: self,
            source,
            target,
            bindings: self.exchanges[source].bindings.get(&target)?,
        })
    }

    fn source(&self, resource: &Resource) -> Option<usize> {
        self.target(resource).ok().filter(|target| target.is_exchange()).map(Target::id)
    }
}
