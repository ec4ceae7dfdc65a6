//! Header matches, as paths in a trie.
//!
//! A match of all its pairs is one path, in order of name. A match of any pair is a path of one step
//! per pair. A message's headers, in the same order, then lead only to nodes that they satisfy.

use smallvec::{SmallVec, smallvec};

use super::binding::{HeaderMatch, MatchMode};
use super::interner::Interner;
use super::targets::Target;
use super::trie::{ROOT, Step, Trie};
use crate::message::{HeaderValue, Headers};

/// Stands for any value. The interner never issues it.
const PRESENT: u64 = 0;

#[derive(Default)]
pub(crate) struct HeaderIndex {
    trie: Trie,
    names: Interner<Box<str>>,
    values: Interner<HeaderValue>,
}

impl HeaderIndex {
    pub fn add(&mut self, rule: Option<&HeaderMatch>, target: Target) {
        let paths = paths(rule, |name, value| {
            [
                self.names.acquire(name.into()),
                value.map_or(PRESENT, |value| self.values.acquire(value.clone())),
            ]
        });
        paths.iter().for_each(|path| self.trie.add(path, target));
    }

    pub fn remove(&mut self, rule: Option<&HeaderMatch>, target: Target) {
        let paths = paths(rule, |name, value| {
            [self.names.release(name), value.map_or(PRESENT, |value| self.values.release(value))]
        });
        paths.iter().for_each(|path| self.trie.remove(path, target));
    }

    pub fn find(&self, headers: &Headers, found: &mut Vec<Target>) {
        let mut steps = SmallVec::<[Step; 8]>::new();
        for (name, value) in headers.iter() {
            let Some(name) = self.names.get(name) else { continue };
            steps.extend(
                self.values.get(value).into_iter().chain([PRESENT]).map(|id| Step::Exactly([name, id])),
            );
        }
        let mut pending: SmallVec<[_; 8]> = smallvec![(ROOT, 0)];
        while let Some((id, first)) = pending.pop() {
            let node = self.trie.node(id);
            node.targets.append_to(found);
            if node.has_exact_children() {
                let untried = steps.iter().enumerate().skip(first);
                pending.extend(untried.filter_map(|(at, step)| Some((self.trie.child(id, *step)?, at + 1))));
            }
        }
    }
}

/// `symbol` gets each pair that counts, with `None` for any value. A binding by key has no pairs.
fn paths(
    rule: Option<&HeaderMatch>,
    mut symbol: impl FnMut(&str, Option<&HeaderValue>) -> [u64; 2],
) -> Vec<Vec<Step>> {
    let Some(rule) = rule else { return vec![Vec::new()] };
    let with_x = matches!(rule.mode(), MatchMode::AllWithX | MatchMode::AnyWithX);
    let steps = (rule.pairs().iter())
        .filter(|(name, _)| if with_x { *name != "x-match" } else { !name.starts_with("x-") })
        .map(|(name, value)| {
            Step::Exactly(symbol(name, Some(value).filter(|value| **value != HeaderValue::Void)))
        });
    match rule.mode() {
        MatchMode::All | MatchMode::AllWithX => vec![steps.collect()],
        MatchMode::Any | MatchMode::AnyWithX => steps.map(|step| vec![step]).collect(),
    }
}
