//! Matching, and nothing else: bindings in, ids out. There is no lock, payload or clock here.
//!
//! For every kind of exchange, the cost of a match follows the number of matches and not the number
//! of bindings, and adding or removing a binding takes about constant time.

mod binding;
mod headers;
mod interner;
mod targets;
mod topic;
mod trie;

use std::borrow::Borrow;

use foldhash::HashMap;

pub use binding::{Binding, BindingInfo, HeaderMatch, MatchMode};
pub(crate) use targets::Target;

use crate::message::Headers;
use crate::options::ExchangeKind;
use headers::HeaderIndex;
use targets::Targets;
use topic::TopicIndex;

/// One exchange's bindings, arranged for matching.
///
/// The caller adds each binding of a target once, and removes only what it has added.
pub(crate) enum Index {
    Fanout(Targets),
    Direct(HashMap<Box<str>, Targets>),
    Topic(Box<TopicIndex>),
    Headers(Box<HeaderIndex>),
}

/// Which of `bindings` an exchange of this kind would match. An index tells only of targets, so this
/// makes one in which each binding has a target of its own.
pub(crate) fn matching(kind: ExchangeKind, bindings: &[&Binding], key: &str, headers: &Headers) -> Vec<bool> {
    let (mut index, mut found) = (Index::new(kind), Vec::new());
    bindings.iter().enumerate().for_each(|(position, binding)| index.add(binding, Target::queue(position)));
    index.find(key, headers, &mut found);
    let mut matches = vec![false; bindings.len()];
    found.into_iter().for_each(|target| matches[target.id()] = true);
    matches
}

impl Index {
    pub fn new(kind: ExchangeKind) -> Self {
        match kind {
            ExchangeKind::Fanout => Self::Fanout(Targets::default()),
            ExchangeKind::Direct => Self::Direct(HashMap::default()),
            ExchangeKind::Topic => Self::Topic(Box::default()),
            ExchangeKind::Headers => Self::Headers(Box::default()),
        }
    }

    pub fn add(&mut self, binding: &Binding, target: Target) {
        match self {
            Self::Fanout(all) => all.add(target),
            Self::Direct(by_key) => by_key.entry(binding.key().into()).or_default().add(target),
            Self::Topic(index) => index.add(binding.key(), target),
            Self::Headers(index) => index.add(binding.headers(), target),
        }
    }

    pub fn remove(&mut self, binding: &Binding, target: Target) {
        match self {
            Self::Fanout(all) => all.remove(target),
            Self::Direct(by_key) => {
                let Some(targets) = by_key.get_mut(binding.key()) else { return };
                targets.remove(target);
                if targets.is_empty() {
                    by_key.remove(binding.key());
                }
            }
            Self::Topic(index) => index.remove(binding.key(), target),
            Self::Headers(index) => index.remove(binding.headers(), target),
        }
    }

    /// Appends the targets of the matching bindings, in no order and perhaps more than once.
    #[inline]
    pub fn find(&self, key: &str, headers: &dyn Borrow<Headers>, found: &mut Vec<Target>) {
        match self {
            Self::Fanout(all) => all.append_to(found),
            Self::Direct(by_key) => by_key.get(key).into_iter().for_each(|targets| targets.append_to(found)),
            Self::Topic(index) => index.find(key, found),
            Self::Headers(index) => index.find(headers.borrow(), found),
        }
    }
}
