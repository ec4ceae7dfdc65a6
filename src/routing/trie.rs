//! A flat trie: every node in one array and every edge in one hash table.

use std::hash::{Hash, Hasher};
use std::num::NonZero;

use foldhash::HashMap;
use slab::Slab;

use super::targets::{Target, Targets};

/// The label of an edge, compared whole.
pub(super) type Symbol = [u64; 2];

pub(super) type NodeId = u32;

pub(super) const ROOT: NodeId = 0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Exactly(Symbol),
    AnyOne,
    AnyNumber,
}

#[derive(Default)]
pub(super) struct Node {
    pub targets: Targets,
    pub any_one: Option<NonZero<NodeId>>,
    pub any_number: Option<NonZero<NodeId>>,
    /// How many edges in the table start here.
    exact_children: u32,
}

impl Node {
    #[inline]
    pub fn has_exact_children(&self) -> bool {
        self.exact_children > 0
    }

    #[inline]
    pub fn is_leaf(&self) -> bool {
        self.exact_children == 0 && self.any_one.is_none() && self.any_number.is_none()
    }
}

#[derive(PartialEq, Eq)]
struct Edge(NodeId, Symbol);

impl Hash for Edge {
    /// One 128-bit write is one multiplication for the hasher.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self(from, [low, high]) = *self;
        state.write_u128(u128::from(high ^ u64::from(from).rotate_left(24)) << 64 | u128::from(low));
    }
}

/// Every node but the root has a target at or below it.
pub(super) struct Trie {
    nodes: Slab<Node>,
    edges: HashMap<Edge, NodeId>,
}

impl Default for Trie {
    fn default() -> Self {
        Self { nodes: Slab::from_iter([(ROOT as usize, Node::default())]), edges: HashMap::default() }
    }
}

impl Trie {
    #[inline]
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    #[inline]
    pub fn child(&self, parent: NodeId, step: Step) -> Option<NodeId> {
        match step {
            Step::Exactly(symbol) => self.edges.get(&Edge(parent, symbol)).copied(),
            Step::AnyOne => self.node(parent).any_one.map(NonZero::get),
            Step::AnyNumber => self.node(parent).any_number.map(NonZero::get),
        }
    }

    pub fn add(&mut self, path: &[Step], target: Target) {
        let end = path.iter().fold(ROOT, |parent, &step| {
            self.child(parent, step).unwrap_or_else(|| {
                let child = self.nodes.insert(Node::default()) as NodeId;
                self.link(parent, step, NonZero::new(child));
                child
            })
        });
        self.nodes[end as usize].targets.add(target);
    }

    pub fn remove(&mut self, path: &[Step], target: Target) {
        let mut trail = vec![ROOT];
        for (depth, &step) in path.iter().enumerate() {
            trail.push(self.child(trail[depth], step).expect("only what was added is removed"));
        }
        self.nodes[trail[path.len()] as usize].targets.remove(target);
        for (depth, &step) in path.iter().enumerate().rev() {
            let node = self.node(trail[depth + 1]);
            if !(node.is_leaf() && node.targets.is_empty()) {
                break;
            }
            self.nodes.remove(trail[depth + 1] as usize);
            self.link(trail[depth], step, None);
        }
    }

    fn link(&mut self, parent: NodeId, step: Step, child: Option<NonZero<NodeId>>) {
        let node = &mut self.nodes[parent as usize];
        match (step, child) {
            (Step::AnyOne, _) => node.any_one = child,
            (Step::AnyNumber, _) => node.any_number = child,
            (Step::Exactly(symbol), Some(child)) => {
                node.exact_children += 1;
                self.edges.insert(Edge(parent, symbol), child.get());
            }
            (Step::Exactly(symbol), None) => {
                node.exact_children -= 1;
                self.edges.remove(&Edge(parent, symbol));
            }
        }
    }
}
