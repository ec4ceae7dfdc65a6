//! Where a message would go, and where it would wait or be dropped.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::rows::{binding_json, find};
use super::sampler::{QueueRow, Sample};
use super::trouble::has_no_room;
use crate::error::{Error, Result};
use crate::message::Headers;
use crate::observe::json::header_value;
use crate::options::Overflow;
use crate::queue::Phase;
use crate::topology::{Hop, Hub};

/// A message's address, as the forms send it.
#[derive(Deserialize)]
pub(super) struct Address {
    pub exchange: String,
    #[serde(default)]
    pub key: String,
    #[serde(default)]
    headers: Map<String, Value>,
}

impl Address {
    pub fn headers(&self) -> Headers {
        self.headers.iter().map(|(name, value)| (name, header_value(value.clone()))).collect()
    }
}

pub(super) fn describe(hub: &Hub, sample: &Sample, address: &Address) -> Result<Value> {
    let headers = address.headers();
    let way = hub.read(|topology| match topology.phase() {
        Phase::Open => topology.explain(&address.exchange, &address.key, &headers),
        _ => Err(Error::Closed),
    })?;
    let mut fates = BTreeMap::<_, Vec<_>>::new();
    for queue in way.queues.iter().filter_map(|name| find(&sample.queues, name)) {
        fates.entry(fate(queue)).or_default().push(&queue.info.name);
    }
    let hop = |hop: &Hop| {
        json!({
            "exchange": hop.exchange, "kind": hop.kind.to_string(),
            "matched": Value::from_iter(hop.matched.iter().map(binding_json)),
            "missed": Value::from_iter(hop.missed.iter().map(binding_json)), "missed_count": hop.missed_count,
            "alternate": hop.alternate, "alternate_is_missing": hop.alternate_is_missing,
        })
    };
    Ok(json!({"queues": way.queues, "fates": fates, "hops": Value::from_iter(way.hops.iter().map(hop))}))
}

/// What `queue` would do with one more message.
fn fate(queue: &QueueRow) -> &'static str {
    let stats = &queue.info.stats;
    match has_no_room(queue).then_some(queue.info.options.overflow) {
        Some(Overflow::Block) => "blocks",
        Some(Overflow::DropNewest) => "drops",
        Some(Overflow::DropOldest) if stats.capacity == 0 => "drops",
        Some(Overflow::DropOldest) => "evicts",
        None if stats.paused => "holds",
        None if stats.consumers == 0 => "keeps",
        None => "delivers",
    }
}
