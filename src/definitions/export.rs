//! Writing a snapshot as a file that RabbitMQ imports.

use foldhash::HashSet;
use serde_json::{Map, Value, json};

use super::bindings::subject;
use super::report::{Export, Notes};
use crate::error::Resource;
use crate::message::HeaderValue;
use crate::observe::Snapshot;
use crate::options::{Overflow, QueueOptions};
use crate::routing::{Binding, BindingInfo};
use crate::stats::{ExchangeInfo, QueueInfo};
use crate::topology::is_reserved;

/// RabbitMQ refuses a time to live of more than ten years.
const MAX_TTL_MS: u64 = 315_360_000_000;

pub(super) fn export(snapshot: &Snapshot, vhost: &str) -> Export {
    let mut notes = Notes::default();
    let exchange = |ExchangeInfo { name, options, .. }: &ExchangeInfo| {
        let arguments = present([("alternate-exchange", options.alternate.clone().map(Value::from))]);
        json!({
            "name": name, "vhost": vhost, "type": options.kind.to_string(), "durable": true,
            "auto_delete": options.auto_delete, "internal": options.internal, "arguments": arguments,
        })
    };
    let exchanges: Vec<_> =
        snapshot.exchanges.iter().filter(|info| !is_reserved(&info.name)).map(exchange).collect();

    for info in snapshot.exchanges.iter().filter(|info| info.options.retain.is_some()) {
        notes.not_applied(Resource::exchange(&info.name), "RabbitMQ has no retain");
    }

    let (mut queues, mut exported) = (Vec::new(), HashSet::default());
    for QueueInfo { name, options, .. } in &snapshot.queues {
        let queue = Resource::queue(name);
        if options.temporary {
            notes.not_applied(queue, "a temporary queue is left out, with its bindings");
            continue;
        }
        note_losses(&queue, options, &mut notes);
        exported.insert(queue);
        queues.push(json!({
            "name": name, "vhost": vhost, "durable": true, "auto_delete": options.auto_delete,
            "arguments": queue_arguments(options),
        }));
    }

    let mut bindings = Vec::new();
    for info @ BindingInfo { source, destination, binding, mapped } in &snapshot.bindings {
        let kind = match destination {
            Resource::Exchange(_) => "exchange",
            Resource::Queue(_) if exported.contains(destination) => "queue",
            Resource::Queue(_) => continue,
        };
        if *mapped {
            notes.not_applied(subject(info), "it is left out: a file cannot hold the function of `bind_map`");
            continue;
        }
        let Some(arguments) = binding_arguments(binding) else {
            notes.not_applied(
                subject(info),
                "it is left out: a file cannot say `present`, bytes, NaN or over 64 bits",
            );
            continue;
        };
        bindings.push(json!({
            "source": source, "vhost": vhost, "destination": destination.name(), "destination_type": kind,
            "routing_key": binding.key(), "arguments": arguments,
        }));
    }
    let file =
        json!({"vhosts": [{"name": vhost}], "exchanges": exchanges, "queues": queues, "bindings": bindings});
    Export { json: format!("{file:#}\n"), notes: notes.0 }
}

/// RabbitMQ cannot make publishers wait for one queue. A `max-length` would lose their messages
/// instead, so a queue that blocks gets none.
fn queue_arguments(options: &QueueOptions) -> Map<String, Value> {
    let overflow = match options.overflow {
        Overflow::Block => None,
        Overflow::DropOldest => Some("drop-head"),
        Overflow::DropNewest => Some("reject-publish"),
    };
    let limit = if overflow.is_some() { "x-max-length" } else { "x-leveret-capacity" };
    let ttl = options.ttl.map(|ttl| ttl.as_nanos().div_ceil(1_000_000).min(MAX_TTL_MS.into()) as u64);
    present([
        // A vhost's default may be the quorum queue, which refuses priorities and auto-delete.
        ("x-queue-type", Some("classic".into())),
        (limit, Some(i64::try_from(options.capacity).unwrap_or(i64::MAX).into())),
        ("x-overflow", overflow.map(Value::from)),
        ("x-message-ttl", ttl.map(Value::from)),
        ("x-max-priority", options.max_priority.map(Value::from)),
        ("x-dead-letter-exchange", options.dead_letter.clone().map(Value::from)),
        ("x-dead-letter-routing-key", options.dead_letter_key.clone().map(Value::from)),
        ("x-leveret-max-attempts", Some(options.max_attempts.into())),
    ])
}

fn note_losses(queue: &Resource, options: &QueueOptions, notes: &mut Notes) {
    let losses = [
        (
            options.overflow == Overflow::Block,
            "RabbitMQ does not block on a full queue, so there it is unbounded",
        ),
        (true, "RabbitMQ's classic queues have no max_attempts and no backoff"),
        (options.exclusive, "RabbitMQ has exclusive consumers in place of this option"),
        (options.max_weight.is_some(), "RabbitMQ has no max_weight"),
        (options.ordered_by, "RabbitMQ has no ordered_by"),
        (options.deduplicate.is_some(), "RabbitMQ has no deduplicate"),
        (options.ttl.is_some_and(|ttl| ttl.as_millis() > MAX_TTL_MS.into()), "its ttl is cut to ten years"),
    ];
    losses.into_iter().filter(|(applies, _)| *applies).for_each(|(_, text)| notes.not_applied(queue, text));
}

fn present<const N: usize>(arguments: [(&str, Option<Value>); N]) -> Map<String, Value> {
    arguments.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

fn binding_arguments(binding: &Binding) -> Option<Map<String, Value>> {
    let Some(rule) = binding.headers() else { return Some(Map::new()) };
    let mut arguments = object(rule.pairs())?;
    arguments.insert("x-match".into(), rule.mode().to_string().into());
    Some(arguments)
}

fn object(headers: &crate::Headers) -> Option<Map<String, Value>> {
    headers.iter().map(|(name, value)| Some((name.into(), json_value(value)?))).collect()
}

/// `None` for what would come back as another value, and for void: RabbitMQ refuses a file with `null`.
fn json_value(value: &HeaderValue) -> Option<Value> {
    Some(match value {
        HeaderValue::Bool(value) => (*value).into(),
        HeaderValue::Int(_) => value.as_i64()?.into(),
        HeaderValue::Float(value) => serde_json::Number::from_f64(*value)?.into(),
        HeaderValue::Text(value) => value.as_str().into(),
        HeaderValue::Void | HeaderValue::Bytes(_) => return None,
        HeaderValue::List(values) => values.iter().map(json_value).collect::<Option<_>>()?,
        HeaderValue::Table(headers) => object(headers)?.into(),
    })
}
