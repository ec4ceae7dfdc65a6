//! What is wrong with the store on disk: a write that fails, and queues that nobody has declared.

use serde_json::{Value, json};

use super::rows::find;
use super::sampler::{QueueRow, Sample};
use crate::Broker;
use crate::topology::Hub;

const MAX_LISTED: usize = 20;

/// The stored queues that were undeclared when the dashboard was made. No queue becomes so later.
pub(super) struct StoredNames(Vec<String>);

/// The store at one moment. A broker with no store has nothing wrong with it.
pub(super) struct StorageReport<'a> {
    failure: Option<String>,
    /// Each queue's name, and how many messages wait in the queue.
    undeclared: Vec<(&'a str, usize)>,
}

impl StoredNames {
    #[cfg(feature = "durable")]
    pub fn of(broker: &Broker) -> Self {
        Self(broker.undeclared_queues().into_iter().map(|queue| queue.name).collect())
    }

    #[cfg(not(feature = "durable"))]
    pub fn of(_: &Broker) -> Self {
        Self(Vec::new())
    }

    pub fn report(&self, hub: &Hub, sample: &Sample) -> StorageReport<'_> {
        let storage = hub.services.storage.as_ref();
        // A definitions file declares a queue with no type, whose messages are still unread.
        let is_open = |row: &QueueRow| row.info.options.durable && row.info.type_name.is_some();
        let undeclared = (self.0.iter())
            .filter(|name| !find(&sample.queues, name).is_some_and(is_open))
            .filter_map(|name| Some((name.as_str(), storage?.count_unclaimed(name)?)));
        StorageReport {
            failure: storage.and_then(|storage| storage.failure()),
            undeclared: undeclared.collect(),
        }
    }
}

impl StorageReport<'_> {
    pub fn undeclared_messages(&self, queue: &str) -> usize {
        self.undeclared.iter().find(|(name, _)| *name == queue).map_or(0, |(_, messages)| *messages)
    }

    pub fn json(&self) -> Value {
        let queue = |(name, messages): &(&str, usize)| json!({"name": name, "messages": messages});
        let listed = Value::from_iter(self.undeclared.iter().take(MAX_LISTED).map(queue));
        json!({"failure": self.failure, "undeclared": listed, "undeclared_count": self.undeclared.len()})
    }
}
