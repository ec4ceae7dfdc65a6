//! From the file's entries to what one virtual host should have. The broker plays no part yet.

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::bindings::WantedBinding;
use super::file::{self, File, is_blank};
use super::policy::{Policies, Policy};
use super::queues::{NO_TYPE, WantedQueue};
use super::report::{NoteKind, Notes};
use super::settings::Table;
use super::{Place, fault};
use crate::error::{Resource, Result};
use crate::options::ExchangeKind;
use crate::topology::{built_in_kind, is_reserved};

/// Top-level fields that say where the file came from, and ask for nothing.
const PROVENANCE: [&str; 7] = [
    "rabbitmq_version",
    "product_name",
    "product_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
];

#[derive(PartialEq)]
pub(super) struct WantedExchange {
    pub kind: ExchangeKind,
    pub alternate: Option<String>,
    pub auto_delete: bool,
    pub internal: Option<bool>,
}

/// Entries in the order of the file, each name once.
pub(super) struct Named<W> {
    pub entries: Vec<(Place, String, W)>,
    positions: HashMap<String, usize>,
}

#[derive(Default)]
pub(super) struct Wanted {
    pub vhost: String,
    pub exchanges: Named<WantedExchange>,
    pub queues: Named<WantedQueue>,
    pub bindings: Vec<WantedBinding>,
    /// Exchanges that the file binds and does not list, each with the place of its first binding.
    pub unlisted: Named<WantedExchange>,
    /// The exchanges and queues that cannot exist here.
    pub skipped: HashSet<Resource>,
    /// Whether a server may have written the file, and left out what it binds.
    pub may_omit: bool,
    pub policies: Policies,
    pub operator_policies: Policies,
    pub notes: Notes,
}

impl Wanted {
    pub fn from_file(file: File, vhost: Option<&str>) -> Result<Self> {
        let vhost = file.choose_vhost(vhost)?;
        let mut wanted = Self { vhost: vhost.clone(), ..Self::default() };
        wanted.note_outskirts(&file);
        // The management API writes `internal` on every exchange. `rabbitmqctl` writes it on none,
        // and leaves the internal ones out.
        let tells_internal = file.exchanges.iter().flatten().any(|exchange| exchange.internal.is_some());
        wanted.may_omit = file.rabbit_version.is_some() && !tells_internal;
        let listed_vhost = file.vhosts.iter().flatten().find(|entry| entry.name == vhost);
        let default_type = listed_vhost.and_then(|entry| wanted.default_queue_type(entry));

        for (place, policy) in ours("policies", file.policies, &vhost, |entry| &entry.vhost) {
            let policy = Policy::read(place.to_string(), policy, &mut wanted.notes)?;
            wanted.policies.add(policy, &mut wanted.notes);
        }
        for (place, parameter) in ours("parameters", file.parameters, &vhost, |entry| &entry.vhost) {
            wanted.add_parameter(place, parameter)?;
        }
        let mut has_durable = false;
        for (place, exchange) in ours("exchanges", file.exchanges, &vhost, |entry| &entry.vhost) {
            has_durable |= exchange.durable.unwrap_or(true);
            wanted.add_exchange(place, exchange)?;
        }
        if has_durable {
            wanted
                .notes
                .not_applied("exchanges and bindings", "they are never stored; import them at each start");
        }
        for (place, queue) in ours("queues", file.queues, &vhost, |entry| &entry.vhost) {
            wanted.add_queue(place, queue, default_type)?;
        }
        for (place, binding) in ours("bindings", file.bindings, &vhost, |entry| &entry.vhost) {
            wanted.add_binding(place, binding)?;
        }
        wanted.guess_unlisted()?;
        wanted.note_policies_on_built_ins()?;
        wanted.policies.note_unused(&mut wanted.notes);
        wanted.operator_policies.note_unused(&mut wanted.notes);
        Ok(wanted)
    }

    /// Other virtual hosts, users, permissions and the like.
    fn note_outskirts(&mut self, file: &File) {
        for other in file.used_vhosts().into_iter().filter(|other| *other != self.vhost) {
            self.notes.not_applied(format!("vhost {other:?}"), "a broker holds one vhost");
        }
        if file.vhosts.iter().flatten().any(|vhost| vhost.name == self.vhost && !is_blank(&vhost.limits)) {
            self.notes.not_applied(format!("vhost {:?}", self.vhost), "leveret has no limits for a vhost");
        }
        for (section, value) in &file.rest {
            if !is_blank(value) && !PROVENANCE.contains(&section.as_str()) {
                self.notes.not_applied(format!("section {section:?}"), "leveret has no such setting");
            }
        }
    }

    /// An export has the default both in `metadata` and beside it. RabbitMQ reads only the first.
    fn default_queue_type<'a>(&mut self, vhost: &'a file::Vhost) -> Option<&'a str> {
        let is_set = |name: &&str| *name != NO_TYPE;
        let default = vhost.metadata.get("default_queue_type").and_then(|name| name.as_str()).filter(is_set);
        let ignored = vhost.default_queue_type.as_deref().filter(is_set);
        if ignored.is_some_and(|ignored| ignored != default.unwrap_or("classic")) {
            let text = "as in RabbitMQ, default_queue_type counts only inside \"metadata\"";
            self.notes.not_applied(format!("vhost {:?}", vhost.name), text);
        }
        default
    }

    fn add_parameter(&mut self, place: Place, entry: file::Parameter) -> Result<()> {
        if entry.component != "operator_policy" {
            let subject = format!("{} {:?}", entry.component.escape_debug(), entry.name);
            self.notes.not_applied(subject, "leveret has no such setting");
            return Ok(());
        }
        let place = place.field("value");
        let value = file::Policy::deserialize(entry.value).map_err(|cause| fault(&place, cause))?;
        let named = file::Policy { name: entry.name, ..value };
        let policy = Policy::read_operator_policy(place, named, &mut self.notes)?;
        self.operator_policies.add(policy, &mut self.notes);
        Ok(())
    }

    fn add_exchange(&mut self, place: Place, entry: file::Exchange) -> Result<()> {
        let resource = Resource::exchange(&entry.name);
        let mut table = Table { rest: entry.arguments, place: place.field("arguments"), prefix: "" };
        let kind = match entry.kind.as_deref() {
            Some("x-delayed-message") => {
                self.notes
                    .not_applied(&resource, "the x-delay header does nothing; give a message a `delay`");
                table.text("x-delayed-type")?
            }
            _ => entry.kind,
        };
        let kind = match kind.as_deref() {
            Some("fanout") => ExchangeKind::Fanout,
            Some("direct") => ExchangeKind::Direct,
            Some("topic") => ExchangeKind::Topic,
            Some("headers") => ExchangeKind::Headers,
            Some(plugin) if plugin.starts_with("x-") => {
                self.skip(resource, format!("leveret has no exchange type {plugin:?}"));
                return Ok(());
            }
            Some(other) => {
                let problem = format_args!("expected fanout, direct, topic or headers, not {other:?}");
                return Err(fault(place.field("type"), problem));
            }
            None => built_in_kind(&entry.name).unwrap_or_else(|| {
                self.notes.add(NoteKind::Assumed, &resource, "it has no \"type\", and is taken to be direct");
                ExchangeKind::Direct
            }),
        };
        let alternate = table.text("alternate-exchange")?;
        if !is_reserved(&entry.name) {
            let alternate = alternate.or(self.alternate_by_policy(&resource)?);
            let auto_delete = entry.auto_delete.unwrap_or(false);
            self.exchanges.add(
                place,
                entry.name,
                WantedExchange { kind, alternate, auto_delete, internal: entry.internal },
            )?;
        } else if built_in_kind(&entry.name) != Some(kind) || alternate.is_some() {
            self.notes.not_applied(&resource, RESERVED);
        }
        self.notes.unused(&resource, "the argument", &table.rest);
        self.notes.unused(&resource, "the field", &entry.rest);
        Ok(())
    }

    pub fn alternate_by_policy(&mut self, exchange: &Resource) -> Result<Option<String>> {
        Ok(self.policies.find(exchange, None, &mut self.notes)?.and_then(|policy| policy.alternate.clone()))
    }

    pub fn skip(&mut self, resource: Resource, why: String) {
        self.notes.not_applied(&resource, why);
        self.skipped.insert(resource);
    }
}

pub(super) const RESERVED: &str = "the name is reserved, so it cannot be declared or changed";

fn ours<'a, E: 'a>(
    section: &'static str,
    entries: Option<Vec<E>>,
    vhost: &'a str,
    vhost_of: fn(&E) -> &Option<String>,
) -> impl Iterator<Item = (Place, E)> {
    (entries.into_iter().flatten().enumerate())
        .filter(move |(_, entry)| vhost_of(entry).as_deref().is_none_or(|named| named == vhost))
        .map(move |(index, entry)| (Place(section, index), entry))
}

impl<W> Default for Named<W> {
    fn default() -> Self {
        Self { entries: Vec::new(), positions: HashMap::default() }
    }
}

impl<W: PartialEq> Named<W> {
    pub fn has(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    pub fn add(&mut self, place: Place, name: String, wanted: W) -> Result<()> {
        match self.positions.get(&name).map(|position| &self.entries[*position]) {
            Some((_, _, earlier)) if *earlier == wanted => {}
            Some((earlier, ..)) => {
                return Err(fault(
                    place,
                    format_args!("{name:?} is also {earlier}, with other options; remove one"),
                ));
            }
            None => {
                self.positions.insert(name.clone(), self.entries.len());
                self.entries.push((place, name, wanted));
            }
        }
        Ok(())
    }
}
