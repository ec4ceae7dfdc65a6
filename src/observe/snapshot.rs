//! Everything that a broker has, and its tables.

use std::fmt;

use foldhash::HashSet;

use super::table::Table;
use super::{mermaid, or_quotes};
use crate::error::Resource;
use crate::routing::BindingInfo;
use crate::stats::{ExchangeInfo, LinkInfo, QueueInfo};
use crate::topology::{Hub, is_reserved};

/// A broker's exchanges, queues and bindings with their counters, from
/// [`Broker::snapshot`](crate::Broker::snapshot). `Display` prints them as tables.
///
/// Each queue's books balance. The queues are read one after another while the broker runs on, so
/// a message on its way between two of them may show in both or in neither.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// In order of name, the built-in ones included.
    pub exchanges: Vec<ExchangeInfo>,
    /// In order of name.
    pub queues: Vec<QueueInfo>,
    /// In order of source, destination and key.
    pub bindings: Vec<BindingInfo>,
    /// The links of its bridges to RabbitMQ.
    pub links: Vec<LinkInfo>,
}

impl Snapshot {
    pub(crate) fn of(hub: &Hub) -> Self {
        Self {
            exchanges: hub.exchanges(),
            queues: hub.queues(),
            bindings: hub.bindings(),
            links: hub.links(),
        }
    }

    /// The exchange of this name.
    pub fn exchange(&self, name: &str) -> Option<&ExchangeInfo> {
        self.exchanges.iter().find(|exchange| exchange.name == name)
    }

    /// The queue of this name.
    pub fn queue(&self, name: &str) -> Option<&QueueInfo> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    /// The topology as a [Mermaid](https://mermaid.js.org) flowchart, which GitHub and most wikis draw.
    ///
    /// Bindings are solid arrows; alternate and dead-letter exchanges are dotted ones.
    pub fn mermaid(&self) -> String {
        mermaid::flowchart(self)
    }

    /// Leaves out the built-in exchanges that nothing uses.
    pub(super) fn exchanges_in_use(&self) -> impl Iterator<Item = &ExchangeInfo> {
        let bound = self.bindings.iter().flat_map(|binding| match &binding.destination {
            Resource::Exchange(destination) => [Some(&binding.source), Some(destination)],
            Resource::Queue(_) => [Some(&binding.source), None],
        });
        let alternates = self.exchanges.iter().map(|exchange| exchange.options.alternate.as_ref());
        let dead_letters = self.queues.iter().map(|queue| queue.options.dead_letter.as_ref());
        let named: HashSet<_> = bound.chain(alternates).chain(dead_letters).flatten().collect();
        self.exchanges.iter().filter(move |ExchangeInfo { name, stats, .. }| {
            !is_reserved(name) || stats.published > 0 || named.contains(name)
        })
    }

    fn exchange_table(&self) -> Table {
        let mut table =
            Table::new(&["exchange", "kind"], &["published", "routed", "unroutable"], &["options"]);
        for ExchangeInfo { name, options, stats, .. } in self.exchanges_in_use() {
            let remarks = options.remarks().join(", ");
            table.row(&[
                &or_quotes(name),
                &options.kind,
                &stats.published,
                &stats.routed,
                &stats.unroutable,
                &remarks,
            ]);
        }
        table
    }

    fn queue_table(&self) -> Table {
        let numbers = ["ready", "delayed", "parked", "unsettled", "capacity", "consumers", "blocked"];
        let mut table = Table::new(&["queue"], &numbers, &["options"]);
        for QueueInfo { name, options, stats: s, .. } in &self.queues {
            let mut remarks = options.remarks();
            remarks.extend((s.unreadable > 0).then(|| format!("{} unreadable", s.unreadable)));
            let remarks = remarks.join(", ");
            table.row(&[
                name,
                &s.ready,
                &s.delayed,
                &s.parked,
                &s.unsettled,
                &s.capacity,
                &s.consumers,
                &s.blocked_publishers,
                &remarks,
            ]);
        }
        table
    }

    fn books_table(&self) -> Table {
        let terms = [
            "accepted",
            "acked",
            "discarded",
            "expired",
            "dropped",
            "purged",
            "dead-lettered",
            "taken",
            "held",
        ];
        let mut table = Table::new(&["queue"], &terms, &[]);
        for QueueInfo { name, stats: s, .. } in self.queues.iter().filter(|queue| queue.stats.accepted > 0) {
            table.row(&[
                name,
                &s.accepted,
                &s.acked,
                &s.discarded,
                &s.expired,
                &s.dropped,
                &s.purged,
                &s.dead_lettered,
                &s.taken,
                &s.held(),
            ]);
        }
        table
    }

    fn binding_table(&self) -> Table {
        let mut table = Table::new(&["source", "binding", "destination"], &[], &[]);
        for BindingInfo { source, destination, binding } in &self.bindings {
            let kind = if matches!(destination, Resource::Exchange(_)) { "exchange" } else { "queue" };
            table.row(&[
                source,
                &or_quotes(&binding.to_string()),
                &format_args!("{kind} {}", destination.name()),
            ]);
        }
        table
    }

    fn link_table(&self) -> Table {
        let numbers = ["transferred", "in flight", "failed", "repeated", "connections"];
        let mut table = Table::new(&["link", "state"], &numbers, &["last error"]);
        for link @ LinkInfo { state, stats: s, last_error, .. } in &self.links {
            let error = last_error.as_deref().unwrap_or_default();
            table.row(&[
                link,
                state,
                &s.transferred,
                &s.in_flight,
                &s.failed,
                &s.repeated,
                &s.connections,
                &error,
            ]);
        }
        table
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables = [
            self.exchange_table(),
            self.queue_table(),
            self.books_table(),
            self.binding_table(),
            self.link_table(),
        ];
        let tables: Vec<_> = tables.iter().filter(|table| !table.is_empty()).map(Table::to_string).collect();
        if tables.is_empty() { f.write_str("nothing declared") } else { f.write_str(&tables.join("\n\n")) }
    }
}
