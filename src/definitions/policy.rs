//! Policies: settings for whatever has a matching name. Of those that match, only the one with the
//! highest priority applies. Operator policies are a second such list, laid over the first.

use fancy_regex::Regex;

use super::report::{NoteKind, Notes};
use super::settings::{QueueType, Settings, Table, whole};
use super::{fault, file};
use crate::error::{Resource, Result};

pub(super) struct Policy {
    place: String,
    subject: String,
    /// RabbitMQ's patterns are PCRE, and `^(?!amq\.)` is a common one, so this needs look-ahead.
    pattern: Regex,
    scope: Scope,
    priority: i64,
    is_used: bool,
    pub settings: Settings,
    pub alternate: Option<String>,
}

#[derive(Clone, Copy)]
enum Scope {
    All,
    Exchanges,
    Queues(Option<QueueType>),
}

#[derive(Default)]
pub(super) struct Policies(Vec<Policy>);

impl Policies {
    pub fn add(
        &mut self,
        place: String,
        subject: String,
        entry: file::Policy,
        notes: &mut Notes,
    ) -> Result<()> {
        let scope = match entry.apply_to.as_deref().unwrap_or("all") {
            "all" => Scope::All,
            "exchanges" => Scope::Exchanges,
            "queues" => Scope::Queues(None),
            "classic_queues" => Scope::Queues(Some(QueueType::Classic)),
            "quorum_queues" => Scope::Queues(Some(QueueType::Quorum)),
            "streams" => Scope::Queues(Some(QueueType::Stream)),
            other => {
                let known = "all, exchanges, queues, classic_queues, quorum_queues or streams";
                return Err(fault(place + ".apply-to", format_args!("expected {known}, not {other:?}")));
            }
        };
        let pattern = Regex::new(&entry.pattern).map_err(|cause| {
            fault(
                format_args!("{place}.pattern"),
                format_args!("{:?} is no regular expression: {cause}", entry.pattern),
            )
        })?;
        let mut table = Table { rest: entry.definition, place: format!("{place}.definition"), prefix: "" };
        let (settings, alternate) = (Settings::of_policy(&mut table)?, table.text("alternate-exchange")?);
        notes.unused(&subject, "the key", &table.rest);
        notes.unused(&subject, "the field", &entry.rest);
        let priority = entry.priority.map_or(Ok(0), |given| {
            whole(&given).ok_or_else(|| {
                fault(
                    format_args!("{place}.priority"),
                    format_args!("expected a whole number, without quotes, not {given}"),
                )
            })
        })?;
        self.0.push(Policy { place, subject, pattern, scope, priority, is_used: false, settings, alternate });
        Ok(())
    }

    /// `queue` is `None` for an exchange.
    pub fn find(
        &mut self,
        resource: &Resource,
        queue: Option<QueueType>,
        notes: &mut Notes,
    ) -> Result<Option<&Policy>> {
        let mut matching = Vec::new();
        for policy in &mut self.0 {
            let in_scope = match policy.scope {
                Scope::All => true,
                Scope::Exchanges => queue.is_none(),
                Scope::Queues(only) => queue.is_some() && (only.is_none() || only == queue),
            };
            let too_hard =
                |cause| fault(format_args!("{}.pattern", policy.place), format_args!("{cause}; simplify it"));
            if in_scope && policy.pattern.is_match(resource.name()).map_err(too_hard)? {
                matching.push(policy);
            }
        }
        matching.sort_by(|a, b| b.priority.cmp(&a.priority).then_with(|| a.subject.cmp(&b.subject)));
        if let [first, second, ..] = &*matching
            && first.priority == second.priority
        {
            let (first, second) = (&first.subject, &second.subject);
            let text = format!("{first} applies, not {second} of equal priority; RabbitMQ may take either");
            notes.add(NoteKind::Assumed, resource, text);
        }
        Ok(matching.into_iter().next().map(|policy| {
            policy.is_used = true;
            &*policy
        }))
    }

    pub fn note_unused(&self, notes: &mut Notes) {
        for policy in self.0.iter().filter(|policy| !policy.is_used) {
            notes.not_applied(&policy.subject, "it governs nothing in the file, and is not kept for later");
        }
    }
}
