//! What the tables, the diagram and the dashboard say of options.

use super::or_quotes;
use crate::error::Resource;
use crate::options::{ExchangeOptions, Overflow, QueueOptions};

impl ExchangeOptions {
    /// A few words for each option that is set.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let remarks = [
            self.internal.then(|| "internal".into()),
            self.auto_delete.then(|| "auto-delete".into()),
            self.retain.map(|keys| format!("retains {keys}")),
            self.alternate.as_deref().map(|name| format!("alternate {}", or_quotes(name))),
        ];
        remarks.into_iter().flatten().collect()
    }
}

impl QueueOptions {
    /// A few words for each option that is not as standard, the capacity apart.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let standard = Self::standard();
        let remarks = [
            self.durable.then(|| "durable".into()),
            self.temporary.then(|| "temporary".into()),
            (self.exclusive && !self.temporary).then(|| "exclusive".into()),
            (self.auto_delete && !self.temporary).then(|| "auto-delete".into()),
            match self.overflow {
                Overflow::Block => None,
                Overflow::DropOldest => Some("drops oldest".into()),
                Overflow::DropNewest => Some("drops newest".into()),
            },
            self.max_delayed.map(|count| format!("max delayed {count}")),
            self.max_weight.map(|weight| format!("max weight {weight}")),
            self.ttl.map(|ttl| format!("ttl {ttl:?}")),
            self.max_priority.map(|priority| format!("max priority {priority}")),
            self.ordered_by.then(|| "ordered by key".into()),
            self.latest_per_key.then(|| "latest per key".into()),
            self.deduplicate.map(|window| format!("deduplicates {window:?}")),
            (self.max_attempts != standard.max_attempts)
                .then(|| format!("max attempts {}", self.max_attempts)),
            self.dead_letter.as_deref().map(|name| match &self.dead_letter_key {
                Some(key) => format!("dead letters to {} as {}", or_quotes(name), or_quotes(key)),
                None => format!("dead letters to {}", or_quotes(name)),
            }),
        ];
        remarks.into_iter().flatten().collect()
    }

    /// Where dead letters go next. With a key, the exchange `""` stands for the queue of that name.
    pub(crate) fn dead_letter_target(&self) -> Option<Resource> {
        Some(match (self.dead_letter.as_deref()?, &self.dead_letter_key) {
            ("", Some(queue)) => Resource::queue(queue),
            (exchange, _) => Resource::exchange(exchange),
        })
    }
}
