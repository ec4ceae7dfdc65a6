//! RabbitMQ's routing rules.

use std::collections::{BTreeMap, BTreeSet};

use leveret::{Binding, ExchangeKind, HeaderValue, Headers, MatchMode, Resource};

#[derive(Clone, Debug, PartialEq)]
pub struct ExchangeOptions {
    pub kind: ExchangeKind,
    pub alternate: Option<String>,
    pub auto_delete: bool,
}

#[derive(Default)]
pub struct Topology {
    pub exchanges: BTreeMap<String, ExchangeOptions>,
    /// Source, destination and condition, each combination once.
    pub bindings: Vec<(String, Resource, Binding)>,
}

impl Topology {
    pub fn bind(&mut self, source: &str, destination: &Resource, binding: &Binding) {
        let new = (source.to_owned(), destination.clone(), binding.clone());
        if !self.bindings.contains(&new) {
            self.bindings.push(new);
        }
    }

    pub fn unbind(&mut self, source: &str, destination: &Resource, binding: &Binding) {
        self.cut(|(from, to, other)| (from.as_str(), to, other) == (source, destination, binding));
    }

    pub fn delete(&mut self, resource: &Resource) {
        if let Resource::Exchange(name) = resource {
            self.exchanges.remove(name);
            self.bindings.retain(|(source, ..)| source != name);
        }
        self.cut(|(_, destination, _)| destination == resource);
    }

    fn cut(&mut self, chosen: impl Fn(&(String, Resource, Binding)) -> bool) {
        let removed: Vec<_> = self.bindings.extract_if(.., |binding| chosen(binding)).collect();
        for (source, ..) in removed {
            let is_unbound = self.bindings.iter().all(|(other, ..)| *other != source);
            if is_unbound && self.exchanges.get(&source).is_some_and(|exchange| exchange.auto_delete) {
                self.delete(&Resource::Exchange(source));
            }
        }
    }

    pub fn matches(&self, exchange: &str, binding: &Binding, key: &str) -> bool {
        matches(self.exchanges[exchange].kind, binding, key, &Headers::new())
    }

    /// The names of the queues that get a message.
    pub fn route(&self, exchange: &str, key: &str, headers: &Headers) -> BTreeSet<String> {
        let (mut queues, mut visited) = (BTreeSet::new(), BTreeSet::new());
        let mut pending = vec![Resource::Exchange(exchange.into())];
        while let Some(next) = pending.pop() {
            let Resource::Exchange(name) = next else {
                queues.insert(next.name().to_owned());
                continue;
            };
            let Some(options) = self.exchanges.get(&name).filter(|_| visited.insert(name.clone())) else {
                continue;
            };
            let mut matched: Vec<_> = (self.bindings.iter())
                .filter(|(source, _, binding)| {
                    *source == name && matches(options.kind, binding, key, headers)
                })
                .map(|(_, destination, _)| destination.clone())
                .collect();
            if matched.is_empty() {
                matched.extend(options.alternate.clone().map(Resource::Exchange));
            }
            pending.extend(matched);
        }
        queues
    }
}

fn matches(kind: ExchangeKind, binding: &Binding, key: &str, headers: &Headers) -> bool {
    match kind {
        ExchangeKind::Fanout => true,
        ExchangeKind::Direct => binding.key() == key,
        ExchangeKind::Topic => topic_matches(binding.key(), key),
        ExchangeKind::Headers => headers_match(binding, headers),
        other => panic!("the model must learn of {other} exchanges"),
    }
}

/// The empty key has no words.
fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

/// Keeps, for the pattern so far, each number of the key's words that it could have used up.
fn topic_matches(pattern: &str, key: &str) -> bool {
    let key = words(key);
    let used =
        words(pattern).into_iter().fold(vec![0], |used: Vec<usize>, part| match (part, used.first()) {
            ("#", Some(&fewest)) => (fewest..=key.len()).collect(),
            _ => (used.iter())
                .filter(|&&count| key.get(count).is_some_and(|&word| part == "*" || part == word))
                .map(|count| count + 1)
                .collect(),
        });
    used.contains(&key.len())
}

fn headers_match(binding: &Binding, headers: &Headers) -> bool {
    let Some(rule) = binding.headers() else { return true };
    let with_x = matches!(rule.mode(), MatchMode::AllWithX | MatchMode::AnyWithX);
    let mut pairs =
        rule.pairs().iter().filter(|(name, _)| *name != "x-match" && (with_x || !name.starts_with("x-")));
    let is_met = |(name, wanted): (&str, &HeaderValue)| {
        headers.get(name).is_some_and(|value| *wanted == HeaderValue::Void || value == wanted)
    };
    match rule.mode() {
        MatchMode::All | MatchMode::AllWithX => pairs.all(is_met),
        _ => pairs.any(is_met),
    }
}
