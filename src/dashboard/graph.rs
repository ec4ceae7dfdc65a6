//! The part of the topology that the page draws: the top of its tables, and all that feeds it.

use serde_json::{Value, json};

use super::sampler::Sample;
use super::state::{resource_json, row_json};
use crate::error::Resource;
use crate::topology::Topology;

/// More of either kind than this is no longer a picture.
const MAX_OF_A_KIND: usize = 20;

/// How many bindings label one arrow.
const MAX_LABELS: usize = 3;

#[derive(Default)]
struct Nodes(Vec<(Resource, Value)>);

impl Nodes {
    fn add(&mut self, sample: &Sample, resource: Resource) {
        let same_kind = |other: &Resource| std::mem::discriminant(other) == std::mem::discriminant(&resource);
        let has_room = self.0.iter().filter(|(other, _)| same_kind(other)).count() < MAX_OF_A_KIND;
        if has_room && !self.has(&resource) {
            self.0.extend(row_json(sample, &resource).map(|row| (resource, row)));
        }
    }

    fn has(&self, resource: &Resource) -> bool {
        self.0.iter().any(|(other, _)| other == resource)
    }

    /// Adds `resource`, and then the exchanges that feed it or take what it gives up.
    fn add_with_kin(&mut self, topology: &Topology, sample: &Sample, resource: Resource) {
        let mut next = self.0.len();
        self.add(sample, resource);
        while let Some((node, _)) = self.0.get(next) {
            let sources = topology.sources(node).take(MAX_OF_A_KIND).map(|bundle| bundle.source());
            let kin: Vec<_> = sources.chain(detour(topology, node).map(|(_, to)| to)).collect();
            kin.into_iter().for_each(|kin| self.add(sample, kin));
            next += 1;
        }
    }
}

pub(super) fn around(
    topology: &Topology,
    sample: &Sample,
    selected: Option<&Resource>,
    listed: impl Iterator<Item = Resource>,
) -> Value {
    let mut nodes = Nodes::default();
    let fed =
        selected.into_iter().flat_map(|selected| topology.destinations(selected).take(MAX_OF_A_KIND / 2));
    for resource in selected.cloned().into_iter().chain(fed.map(|bundle| bundle.destination())).chain(listed)
    {
        nodes.add_with_kin(topology, sample, resource);
    }
    // The order of the tables changes with the rates, and the picture should not.
    nodes.0.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));

    let (mut rows, mut edges) = (Vec::new(), Vec::new());
    for (from, row) in &nodes.0 {
        let edge = |is, to: &Resource, labels: Vec<String>, count: usize| json!({"is": is, "from": resource_json(from), "to": resource_json(to), "labels": labels, "count": count});
        let mut hidden = topology.destinations(from).len();
        for bundle in nodes.0.iter().filter_map(|(to, _)| topology.bundle(from, to)) {
            let mut labels: Vec<_> =
                bundle.bindings().take(MAX_LABELS).map(|info| info.binding.to_string()).collect();
            labels.sort_unstable();
            edges.push(edge("binding", &bundle.destination(), labels, bundle.len()));
            hidden -= 1;
        }
        let detour = detour(topology, from).filter(|(_, to)| nodes.has(to));
        edges.extend(detour.map(|(is, to)| edge(is, &to, Vec::new(), 0)));
        let mut row = row.clone();
        row["hidden"] = hidden.into();
        rows.push(row);
    }
    json!({"nodes": rows, "edges": edges})
}

/// Where messages go from here other than by a binding.
fn detour(topology: &Topology, from: &Resource) -> Option<(&'static str, Resource)> {
    match from {
        Resource::Queue(name) => {
            Some(("dead letters", topology.queue(name).ok()?.spec.options.dead_letter_target()?))
        }
        Resource::Exchange(name) => Some((
            "alternate",
            Resource::exchange(topology.exchange(name).ok()?.spec.options.alternate.as_ref()?),
        )),
    }
}
