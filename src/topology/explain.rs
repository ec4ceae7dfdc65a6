//! Routing a message that does not exist, and writing down the way.

use super::{Explanation, Found, Hop, Topology};
use crate::error::{Error, Resource, Result};
use crate::message::Headers;
use crate::routing::{BindingInfo, Target, matching};

impl Topology {
    pub fn explain(&self, exchange: &str, key: &str, headers: &Headers) -> Result<Explanation> {
        Error::check_length("routing key", key)?;
        let spec = &self.exchange(exchange)?.spec;
        if spec.options.internal {
            return Err(Error::Internal(Resource::exchange(exchange)));
        }
        let (mut found, mut hops) = (Found::default(), Vec::new());
        self.route_watched(spec, key, headers, &mut found, |id, targets| {
            hops.push(self.hop(id, targets, key, headers));
        })?;
        let mut queues: Vec<_> = self
            .bound_ends(&found.targets)
            .filter(|end| end.is_queue())
            .map(|queue| self.queue_at(queue).spec.name.to_string())
            .collect();
        queues.sort_unstable();
        queues.dedup();
        Ok(Explanation { exchange: exchange.into(), key: key.into(), queues, hops })
    }

    /// The queues and exchanges that are bound, in place of what stands for them in an index.
    fn bound_ends(&self, targets: &[Target]) -> impl Iterator<Item = Target> {
        let end = |target: &Target| {
            if target.is_foreign() { self.foreign_at(*target).queue } else { Some(*target) }
        };
        targets.iter().filter_map(end).flat_map(|end| {
            match end.is_queue() && self.queue_at(end).spec.is_log {
                true => self.readers_of(end).collect(),
                false => vec![end],
            }
        })
    }

    fn hop(&self, id: usize, targets: &[Target], key: &str, headers: &Headers) -> Hop {
        let exchange = &self.exchanges[id];
        let (options, mut targets) = (&exchange.spec.options, Vec::from_iter(self.bound_ends(targets)));
        targets.sort_unstable();
        let (ends, bindings): (Vec<_>, Vec<_>) = (exchange.bindings.iter())
            .filter(|(target, _)| exchange.tap != Some(**target))
            .flat_map(|(target, bindings)| bindings.iter().map(move |binding| (*target, binding)))
            .unzip();
        // Only a binding to a matched target can have matched, which spares indexing all the others.
        let (candidates, mut missed): (Vec<_>, Vec<_>) =
            (0..ends.len()).partition(|at| targets.binary_search(&ends[*at]).is_ok());
        let tried: Vec<_> = candidates.iter().map(|at| bindings[*at]).collect();
        let mut matched = Vec::new();
        for (at, matches) in candidates.into_iter().zip(matching(options.kind, &tried, key, headers)) {
            if matches { &mut matched } else { &mut missed }.push(at);
        }

        let missed_count = missed.len();
        if missed_count > Hop::MISSES_LISTED {
            let shared =
                |at: &usize| key.bytes().zip(bindings[*at].key().bytes()).take_while(|(a, b)| a == b).count();
            let nearest = |at: &usize| (std::cmp::Reverse(shared(at)), bindings[*at].key(), ends[*at]);
            missed.select_nth_unstable_by_key(Hop::MISSES_LISTED, nearest);
            missed.truncate(Hop::MISSES_LISTED);
        }
        let list = |positions: Vec<usize>| {
            let mut list: Vec<_> =
                positions.into_iter().map(|at| self.binding_info(id, ends[at], bindings[at])).collect();
            list.sort_unstable_by(BindingInfo::by_names);
            list
        };
        let alternate = options.alternate.clone().filter(|_| targets.is_empty());
        Hop {
            exchange: exchange.spec.name.to_string(),
            kind: options.kind,
            matched: list(matched),
            missed: list(missed),
            missed_count,
            alternate_is_missing: alternate.is_some() && self.alternate_of(&exchange.spec).is_none(),
            alternate,
        }
    }
}
