//! Where a message would go.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::rows::binding_json;
use crate::error::Result;
use crate::message::Headers;
use crate::observe::json::header_value;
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

pub(super) fn describe(hub: &Hub, address: &Address) -> Result<Value> {
    let headers = address.headers();
    let way = hub.read(|topology| topology.explain(&address.exchange, &address.key, &headers))?;
    let hop = |hop: &Hop| {
        json!({
            "exchange": hop.exchange, "kind": hop.kind.to_string(),
            "matched": Value::from_iter(hop.matched.iter().map(binding_json)),
            "missed": Value::from_iter(hop.missed.iter().map(binding_json)), "missed_count": hop.missed_count,
            "alternate": hop.alternate, "alternate_is_missing": hop.alternate_is_missing,
        })
    };
    Ok(json!({"queues": way.queues, "hops": Value::from_iter(way.hops.iter().map(hop))}))
}
