//! Policies: settings for whatever has a matching name. Of the policies that match, only the one with
//! the highest priority applies. Operator policies are a second such list, chosen from in the same way.

use std::cmp::Ordering;

use foldhash::HashMap;

use super::pattern::Pattern;
use super::queue_type::QueueType;
use super::report::{NoteKind, Notes};
use super::settings::{Settings, Table};
use super::{fault, file};
use crate::error::{Resource, Result};

pub(super) struct Policy {
    place: String,
    name: String,
    subject: String,
    pattern: Pattern,
    scope: Scope,
    priority: f64,
    /// Every key of the definition, with a meaning here or not.
    keys: Vec<String>,
    is_used: bool,
    pub settings: Settings,
    pub alternate: Option<String>,
}

#[derive(Clone, Copy)]
enum Scope {
    All,
    Exchanges,
    Queues(Option<QueueType>),
    Nothing,
}

#[derive(Default)]
pub(super) struct Policies {
    list: Vec<Policy>,
    positions: HashMap<String, usize>,
}

impl Policy {
    pub fn read(place: String, entry: file::Policy, notes: &mut Notes) -> Result<Self> {
        Self::new(place, format!("policy {:?}", entry.name), entry, notes)
    }

    pub fn read_operator_policy(place: String, mut entry: file::Policy, notes: &mut Notes) -> Result<Self> {
        let subject = format!("operator_policy {:?}", entry.name);
        if entry.priority.is_none() {
            notes.beyond_rabbitmq(&subject, "an operator policy with no priority");
        }
        if entry.definition.remove("alternate-exchange").is_some() {
            notes.not_applied(&subject, "RabbitMQ refuses alternate-exchange in an operator policy");
        }
        for key in ["dead-letter-exchange", "dead-letter-routing-key"] {
            if entry.definition.contains_key(key) {
                notes.beyond_rabbitmq(&subject, format_args!("{key} in an operator policy"));
            }
        }
        // RabbitMQ fills in "all" for a policy, but not for an operator policy.
        let has_scope = entry.apply_to.is_some();
        let mut policy = Self::new(place, subject, entry, notes)?;
        if !has_scope {
            policy.scope = Scope::Nothing;
            let text = "as in RabbitMQ, an operator policy with no \"apply-to\" matches nothing";
            notes.not_applied(&policy.subject, text);
        }
        Ok(policy)
    }

    fn new(place: String, subject: String, entry: file::Policy, notes: &mut Notes) -> Result<Self> {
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
        let pattern = Pattern::new(&entry.pattern)
            .map_err(|problem| fault(format_args!("{place}.pattern"), problem))?;
        let priority = entry.priority.map_or(Ok(0.0), |given| {
            given.as_f64().ok_or_else(|| {
                fault(
                    format_args!("{place}.priority"),
                    format_args!("expected a number, without quotes, not {given}"),
                )
            })
        })?;
        let keys = entry.definition.keys().cloned().collect();
        let mut table = Table { rest: entry.definition, place: format!("{place}.definition"), prefix: "" };
        let (settings, alternate) = (Settings::of_policy(&mut table)?, table.text("alternate-exchange")?);
        notes.unused(&subject, "the key", &table.rest);
        notes.unused(&subject, "the field", &entry.rest);
        let name = entry.name;
        Ok(Self { place, name, subject, pattern, scope, priority, keys, is_used: false, settings, alternate })
    }

    fn matches(&self, name: &str, queue: Option<QueueType>) -> Result<bool> {
        let in_scope = match self.scope {
            Scope::All => true,
            Scope::Exchanges => queue.is_none(),
            Scope::Queues(only) => queue.is_some() && (only.is_none() || only == queue),
            Scope::Nothing => false,
        };
        let too_hard =
            |cause| fault(format_args!("{}.pattern", self.place), format_args!("{cause}; simplify it"));
        Ok(in_scope && self.pattern.is_match(name).map_err(too_hard)?)
    }

    /// `Less` means that `self` applies rather than `other`. RabbitMQ breaks a tie by the order of a hash
    /// table, which no file can tell, so here the name decides.
    fn precedence(&self, other: &Self) -> Ordering {
        let by_priority = other.priority.partial_cmp(&self.priority).unwrap_or(Ordering::Equal);
        by_priority.then_with(|| self.name.cmp(&other.name))
    }
}

impl Policies {
    /// A policy replaces an earlier policy of the same name.
    pub fn add(&mut self, policy: Policy, notes: &mut Notes) {
        match self.positions.get(&policy.name) {
            Some(position) if !policy.name.is_empty() => {
                let earlier = &mut self.list[*position];
                let text = format!("{} is replaced by {}, of the same name", earlier.place, policy.place);
                notes.not_applied(&policy.subject, text);
                *earlier = policy;
            }
            _ => {
                self.positions.insert(policy.name.clone(), self.list.len());
                self.list.push(policy);
            }
        }
    }

    /// `queue` is `None` for an exchange.
    pub fn find(
        &mut self,
        resource: &Resource,
        queue: Option<QueueType>,
        notes: &mut Notes,
    ) -> Result<Option<&Policy>> {
        let mut matching = Vec::new();
        for policy in &mut self.list {
            if policy.matches(resource.name(), queue)? {
                matching.push(policy);
            }
        }
        matching.sort_by(|a, b| a.precedence(b));
        let mut chosen: Option<&Policy> = None;
        for policy in matching {
            let lacking = queue
                .and_then(|queue| Some((queue, policy.keys.iter().find(|key| queue.lacks_policy_key(key))?)));
            match (chosen, lacking) {
                (None, Some((queue, key))) => {
                    let skipped = &policy.subject;
                    let text = format!("as in RabbitMQ, all of {skipped} is skipped: a {queue} has no {key}");
                    notes.not_applied(resource, text);
                }
                (None, None) => {
                    policy.is_used = true;
                    chosen = Some(policy);
                }
                (Some(first), None) if first.priority == policy.priority => {
                    let (first, second) = (&first.subject, &policy.subject);
                    let text =
                        format!("{first} applies, not {second} of equal priority; RabbitMQ may take either");
                    notes.add(NoteKind::Assumed, resource, text);
                    break;
                }
                (Some(_), _) => {}
            }
        }
        Ok(chosen)
    }

    pub fn note_unused(&self, notes: &mut Notes) {
        for policy in self.list.iter().filter(|policy| !policy.is_used) {
            notes.not_applied(
                &policy.subject,
                "the policy applies to nothing in the file, and is not kept for later",
            );
        }
    }
}
