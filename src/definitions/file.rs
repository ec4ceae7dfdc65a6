//! The file as it is written. Every version of RabbitMQ, and every person, leaves out other fields.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{MAX_FILE_SIZE, fault};
use crate::error::Result;
use crate::topology::is_reserved;

pub(super) type Fields = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(expecting = "an object with \"exchanges\", \"queues\" and \"bindings\"")]
pub(super) struct File {
    pub rabbit_version: Option<Value>,
    pub vhosts: Option<Vec<Vhost>>,
    pub exchanges: Option<Vec<Exchange>>,
    pub queues: Option<Vec<Queue>>,
    pub bindings: Option<Vec<Binding>>,
    pub policies: Option<Vec<Policy>>,
    pub parameters: Option<Vec<Parameter>>,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a \"name\"")]
pub(super) struct Vhost {
    pub name: String,
    pub default_queue_type: Option<String>,
    #[serde(default, deserialize_with = "table")]
    pub metadata: Fields,
    #[serde(default)]
    pub limits: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a \"name\" and a \"type\"")]
pub(super) struct Exchange {
    pub name: String,
    pub vhost: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    pub durable: Option<bool>,
    #[serde(default, deserialize_with = "flag")]
    pub auto_delete: Option<bool>,
    #[serde(default, deserialize_with = "flag")]
    pub internal: Option<bool>,
    #[serde(default, deserialize_with = "table")]
    pub arguments: Fields,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a \"name\"")]
pub(super) struct Queue {
    pub name: String,
    pub vhost: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    pub durable: Option<bool>,
    #[serde(default, deserialize_with = "flag")]
    pub auto_delete: Option<bool>,
    #[serde(default, deserialize_with = "table")]
    pub arguments: Fields,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a \"source\" and a \"destination\"")]
pub(super) struct Binding {
    pub source: String,
    pub vhost: Option<String>,
    pub destination: String,
    pub destination_type: Option<String>,
    pub routing_key: Option<String>,
    #[serde(default, deserialize_with = "table")]
    pub arguments: Fields,
    #[serde(flatten)]
    pub rest: Fields,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a \"pattern\" and a \"definition\"")]
pub(super) struct Policy {
    #[serde(default)]
    pub name: String,
    pub vhost: Option<String>,
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: Option<String>,
    pub priority: Option<Value>,
    #[serde(default, deserialize_with = "table")]
    pub definition: Fields,
    #[serde(flatten)]
    pub rest: Fields,
}

/// A shovel, a federation upstream or an operator policy.
#[derive(Deserialize)]
#[serde(expecting = "an object with a \"component\"")]
pub(super) struct Parameter {
    #[serde(default)]
    pub name: String,
    pub vhost: Option<String>,
    pub component: String,
    #[serde(default)]
    pub value: Value,
}

impl File {
    pub fn read(source: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        (source.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| fault("the file", format_args!("cannot be read: {cause}")))?;
        if bytes.len() > MAX_FILE_SIZE {
            return Err(fault("the file", "is over 64 MiB; export one vhost at a time, or split it"));
        }
        // This follows a byte-order mark, so it also reads the UTF-16 that PowerShell's `>` writes.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let line =
                text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
            return Err(fault(format_args!("line {line}"), "is not UTF-8; save the file as UTF-8"));
        }
        let mut json = serde_json::Deserializer::from_str(&text);
        let file: Self = serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let is_at_top =
                error.path().iter().all(|step| matches!(step, serde_path_to_error::Segment::Unknown));
            fault(if is_at_top { "the file".into() } else { error.path().to_string() }, cause(error.inner()))
        })?;
        json.end().map_err(|error| fault("the file", cause(&error)))?;
        if file.exchanges.is_none()
            && file.queues.is_none()
            && file.bindings.is_none()
            && file.vhosts.is_none()
        {
            let problem =
                "has no \"exchanges\", \"queues\" or \"bindings\"; is it RabbitMQ's definitions.json?";
            return Err(fault("the file", problem));
        }
        Ok(file)
    }

    /// The virtual hosts that have something to import.
    pub fn used_vhosts(&self) -> BTreeSet<&str> {
        let exchanges = self.exchanges.iter().flatten().filter(|exchange| !is_reserved(&exchange.name));
        (exchanges.map(|exchange| &exchange.vhost))
            .chain(self.queues.iter().flatten().map(|queue| &queue.vhost))
            .chain(self.bindings.iter().flatten().map(|binding| &binding.vhost))
            .filter_map(Option::as_deref)
            .collect()
    }

    /// An entry that names no virtual host, as in the export of a single one, belongs to any.
    pub fn choose_vhost(&self, chosen: Option<&str>) -> Result<String> {
        let used = self.used_vhosts();
        let mut known = used.clone();
        known.extend(self.vhosts.iter().flatten().map(|vhost| vhost.name.as_str()));
        let candidates = if used.is_empty() { &known } else { &used };
        match chosen {
            Some(vhost) if known.is_empty() || known.contains(vhost) => Ok(vhost.into()),
            Some(vhost) => {
                Err(fault("vhosts", format_args!("there is no {vhost:?}; choose one of {}", list(&known))))
            }
            None if candidates.len() <= 1 => Ok(candidates.first().copied().unwrap_or("/").into()),
            None => {
                Err(fault("vhosts", format_args!("there are several; choose one of {}", list(candidates))))
            }
        }
    }
}

fn cause(error: &serde_json::Error) -> String {
    if error.is_data() { error.to_string() } else { format!("is not valid JSON: {error}") }
}

fn list(names: &BTreeSet<&str>) -> String {
    names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
}

pub(super) fn is_blank(value: &Value) -> bool {
    value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(|o| o.is_empty())
}

/// Erlang cannot tell an empty table from an empty list, so some exports have `[]`.
fn table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Fields, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Object(fields) => Ok(fields.into_iter().collect()),
        other if is_blank(&other) => Ok(Fields::new()),
        _ => Err(D::Error::custom("expected an object of names and values")),
    }
}

/// RabbitMQ takes these in quotes too.
fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    match value.as_bool().or_else(|| value.as_str()?.parse().ok()) {
        None if !value.is_null() => {
            Err(D::Error::custom(format_args!("expected true or false, not {value}")))
        }
        flag => Ok(flag),
    }
}
