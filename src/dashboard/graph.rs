//! The part of the topology that the page draws: the top of its tables, and all that feeds it.

use serde_json::{Value, json};

use super::rows::{resource_json, row_json};
use super::sampler::Sample;
use crate::error::Resource;
use crate::topology::Topology;

/// The most exchanges, and the most queues, that are drawn.
const MAX_OF_A_KIND: usize = 20;

/// How many queues are drawn when the table lists more than fit.
const QUEUES_OF_MANY: usize = 8;

/// How many bindings label one arrow.
const MAX_LABELS: usize = 3;

struct Nodes {
    rows: Vec<(Resource, Value)>,
    max_queues: usize,
}

impl Nodes {
    fn add(&mut self, sample: &Sample, resource: Resource) {
        let same_kind = |other: &Resource| std::mem::discriminant(other) == std::mem::discriminant(&resource);
        let max = if matches!(resource, Resource::Queue(_)) { self.max_queues } else { MAX_OF_A_KIND };
        let has_room = self.rows.iter().filter(|(other, _)| same_kind(other)).count() < max;
        if has_room && !self.has(&resource) {
            self.rows.extend(row_json(sample, &resource).map(|row| (resource, row)));
        }
    }

    fn has(&self, resource: &Resource) -> bool {
        self.rows.iter().any(|(other, _)| other == resource)
    }

    /// Adds `resource`, and then the exchanges that feed it or take what it gives up.
    fn add_with_neighbours(&mut self, topology: &Topology, sample: &Sample, resource: Resource) {
        let mut next = self.rows.len();
        self.add(sample, resource);
        while let Some((node, _)) = self.rows.get(next) {
            let sources = topology.sources(node).take(MAX_OF_A_KIND).map(|bundle| bundle.source());
            let neighbours: Vec<_> = sources.chain(fallback(topology, node).map(|(_, to)| to)).collect();
            neighbours.into_iter().for_each(|neighbour| self.add(sample, neighbour));
            next += 1;
        }
    }
}

pub(super) fn around(
    topology: &Topology,
    sample: &Sample,
    selected: Option<&Resource>,
    listed: impl Iterator<Item = Resource>,
    listed_queues: usize,
) -> Value {
    let max_queues = if listed_queues > MAX_OF_A_KIND { QUEUES_OF_MANY } else { MAX_OF_A_KIND };
    let mut nodes = Nodes { rows: Vec::new(), max_queues };
    let fed = selected.into_iter().flat_map(|selected| topology.destinations(selected).take(max_queues / 2));
    for resource in selected.cloned().into_iter().chain(fed.map(|bundle| bundle.destination())).chain(listed)
    {
        nodes.add_with_neighbours(topology, sample, resource);
    }
    // The order of the tables changes with the rates, and the picture should not.
    nodes.rows.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));

    let (mut rows, mut edges) = (Vec::new(), Vec::new());
    for (from, row) in &nodes.rows {
        let edge = |is, to: &Resource, labels: Vec<String>, count: usize| json!({"is": is, "from": resource_json(from), "to": resource_json(to), "labels": labels, "count": count});
        let mut hidden = topology.destinations(from).len();
        for bundle in nodes.rows.iter().filter_map(|(to, _)| topology.bundle(from, to)) {
            let mut labels: Vec<_> =
                bundle.bindings().take(MAX_LABELS).map(|info| info.binding.to_string()).collect();
            labels.sort_unstable();
            edges.push(edge("binding", &bundle.destination(), labels, bundle.len()));
            hidden -= 1;
        }
        let fallback = fallback(topology, from).filter(|(_, to)| nodes.has(to));
        edges.extend(fallback.map(|(is, to)| edge(is, &to, Vec::new(), 0)));
        let mut row = row.clone();
        row["hidden"] = hidden.into();
        rows.push(row);
    }
    json!({"nodes": rows, "edges": edges})
}

/// The alternate of an exchange, or the dead-letter target of a queue, with the label of its arrow.
fn fallback(topology: &Topology, from: &Resource) -> Option<(&'static str, Resource)> {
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
