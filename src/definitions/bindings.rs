//! The file's bindings, and the exchanges that the file names only in a binding.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::file::{self, Fields};
use super::report::NoteKind;
use super::wanted::{Wanted, WantedExchange};
use super::{Place, fault};
use crate::error::{Resource, Result};
use crate::message::HeaderValue;
use crate::observe::json::header_value;
use crate::options::ExchangeKind;
use crate::routing::{Binding, BindingInfo, HeaderMatch, MatchMode};
use crate::topology::{built_in_kind, is_reserved};

pub(super) type WantedBinding = (Place, BindingInfo);

pub(super) fn subject(info: &BindingInfo) -> String {
    format!("binding {:?} from exchange {:?} to {}", info.binding.to_string(), info.source, info.destination)
}

impl Wanted {
    pub fn add_binding(&mut self, place: Place, entry: file::Binding) -> Result<()> {
        let destination = self.destination(place, entry.destination, entry.destination_type.as_deref())?;
        let mut binding = Binding::from(entry.routing_key.unwrap_or_default());
        if !entry.arguments.is_empty() {
            binding = binding.with_headers(header_match(place, entry.arguments)?);
        }
        let info = BindingInfo { source: entry.source, destination, binding, mapped: false };
        if !entry.rest.is_empty() {
            self.notes.unused(subject(&info), "the field", &entry.rest);
        }
        let looks_whole = |value: &HeaderValue| matches!(value, HeaderValue::Float(n) if n.fract() == 0.0);
        if info.binding.headers().is_some_and(|rule| rule.pairs().iter().any(|(_, value)| looks_whole(value)))
        {
            let text = "as in RabbitMQ, 1.0 does not match the integer 1; write 1 if an integer is meant";
            self.notes.add(NoteKind::Assumed, subject(&info), text);
        }
        let is_absent = |end: &Resource| match end {
            Resource::Exchange(name) if built_in_kind(name).is_some() => name.is_empty(),
            _ => is_reserved(end.name()) || self.skipped.contains(end),
        };
        if info.source.is_empty() && info.destination == Resource::queue(info.binding.key()) {
            // Every queue is bound like this without being asked.
        } else if is_absent(&Resource::exchange(&info.source)) || is_absent(&info.destination) {
            self.notes.not_applied(subject(&info), "one of its ends cannot be declared or bound here");
        } else {
            self.bindings.push((place, info));
        }
        Ok(())
    }

    fn destination(&self, place: Place, name: String, kind: Option<&str>) -> Result<Resource> {
        let wrong = |problem| Err(fault(place.field("destination_type"), problem));
        match kind {
            Some("queue") => Ok(Resource::Queue(name)),
            Some("exchange") => Ok(Resource::Exchange(name)),
            Some(other) => wrong(format!("expected queue or exchange, not {other:?}")),
            None if !self.exchanges.has(&name) && built_in_kind(&name).is_none() => Ok(Resource::Queue(name)),
            None if !self.queues.has(&name) => Ok(Resource::Exchange(name)),
            None => wrong(format!("is missing, and {name:?} is both a queue and an exchange; say which")),
        }
    }

    /// Infers the internal exchanges that `rabbitmqctl export_definitions` binds and does not list.
    pub fn guess_unlisted(&mut self) -> Result<()> {
        let is_unlisted = |name: &str| !self.exchanges.has(name) && !is_reserved(name);
        let alternates = self.exchanges.entries.iter().map(|(_, _, exchange)| exchange.alternate.as_deref());
        let dead_letters =
            self.queues.entries.iter().map(|(_, _, queue)| queue.settings.dead_letter.as_deref());
        let mut reached: HashSet<_> = alternates.chain(dead_letters).flatten().collect();
        let mut unlisted = BTreeMap::<&str, (Place, Vec<&Binding>)>::new();
        for (place, BindingInfo { source, destination, binding, .. }) in &self.bindings {
            if is_unlisted(source) {
                unlisted.entry(source).or_insert((*place, Vec::new())).1.push(binding);
            }
            if let Resource::Exchange(name) = destination
                && is_unlisted(name)
            {
                unlisted.entry(name).or_insert((*place, Vec::new()));
                reached.insert(name);
            }
        }
        // In a file that people wrote, a name that messages cannot both enter and leave is a mistake.
        let guesses: Vec<_> = (unlisted.into_iter())
            .filter(|(name, (_, bindings))| self.may_omit || (reached.contains(name) && !bindings.is_empty()))
            .map(|(name, (place, bindings))| (place, name.to_owned(), guess_kind(&bindings)))
            .collect();
        for (place, name, kind) in guesses {
            let alternate = self.alternate_by_policy(&Resource::exchange(&name))?;
            self.unlisted.add(
                place,
                name,
                WantedExchange { kind, alternate, auto_delete: false, internal: Some(true) },
            )?;
        }
        Ok(())
    }

    /// A built-in exchange cannot take an alternate from a policy.
    pub fn note_policies_on_built_ins(&mut self) -> Result<()> {
        let sources = self.bindings.iter().map(|(_, info)| &info.source);
        let built_in: BTreeSet<_> = sources.filter(|name| is_reserved(name)).cloned().collect();
        for exchange in built_in.into_iter().map(Resource::Exchange) {
            if self.alternate_by_policy(&exchange)?.is_some() {
                self.notes.not_applied(
                    exchange,
                    "a built-in exchange cannot have the alternate that its policy sets",
                );
            }
        }
        Ok(())
    }
}

/// The kind for which these bindings would have been written.
fn guess_kind(bindings: &[&Binding]) -> ExchangeKind {
    let has_wildcard = |binding: &&Binding| binding.key().split('.').any(|word| matches!(word, "*" | "#"));
    if bindings.iter().any(|binding| binding.headers().is_some()) {
        ExchangeKind::Headers
    } else if bindings.iter().any(has_wildcard) {
        ExchangeKind::Topic
    } else if bindings.iter().all(|binding| binding.key().is_empty()) {
        ExchangeKind::Fanout
    } else {
        ExchangeKind::Direct
    }
}

fn header_match(place: Place, mut arguments: Fields) -> Result<HeaderMatch> {
    let modes = [MatchMode::All, MatchMode::Any, MatchMode::AllWithX, MatchMode::AnyWithX];
    let mode = match arguments.remove("x-match") {
        None => MatchMode::All,
        Some(given) => modes.into_iter().find(|mode| given == mode.to_string()).ok_or_else(|| {
            let problem = format!("expected all, any, all-with-x or any-with-x, not {given}");
            fault(place.field("arguments.x-match"), problem)
        })?,
    };
    Ok(arguments
        .into_iter()
        .fold(HeaderMatch::new(mode), |rule, (name, value)| rule.with(name, header_value(value))))
}
