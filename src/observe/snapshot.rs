//! Everything that a broker has, and its tables.

use std::fmt;

use foldhash::HashSet;

use super::counters::{exchange_counters, queue_books, queue_state};
use super::table::Table;
use super::{mermaid, or_quotes};
use crate::error::Resource;
use crate::routing::BindingInfo;
use crate::stats::{ExchangeInfo, LinkInfo, QueueInfo};
use crate::topology::{Hub, is_reserved};

/// A broker's exchanges, queues and bindings with their counters, from
/// [`Broker::snapshot`](crate::Broker::snapshot). `Display` prints the snapshot as tables.
///
/// Each queue's books balance. The queues are read one after another while the broker runs on. So a
/// message on its way between two queues may show in both or in neither.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Every exchange in order of name, built-in exchanges included.
    pub exchanges: Vec<ExchangeInfo>,
    /// Every queue, in order of name.
    pub queues: Vec<QueueInfo>,
    /// Every binding, in order of source, destination and key.
    pub bindings: Vec<BindingInfo>,
    /// The links of every bridge to RabbitMQ.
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
    /// A binding is a solid arrow. A dotted arrow leads to an alternate or dead-letter exchange.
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
            !is_reserved(name) || stats.published + stats.forwarded > 0 || named.contains(name)
        })
    }

    fn exchange_table(&self) -> Table {
        let mut table = Table::of_counters(&["exchange", "kind"], exchange_counters, &["options"]);
        for ExchangeInfo { name, options, stats, .. } in self.exchanges_in_use() {
            let remarks = options.remarks().join(", ");
            table.counter_row(&[&or_quotes(name), &options.kind], exchange_counters(stats), &[&remarks]);
        }
        table
    }

    fn queue_table(&self) -> Table {
        let mut table = Table::of_counters(&["queue"], queue_state, &["options"]);
        for QueueInfo { name, options, stats, .. } in &self.queues {
            let mut remarks = options.remarks();
            remarks.extend(stats.paused.then(|| "paused".into()));
            remarks.extend((stats.unreadable > 0).then(|| format!("{} unreadable", stats.unreadable)));
            table.counter_row(&[name], queue_state(stats), &[&remarks.join(", ")]);
        }
        table
    }

    fn books_table(&self) -> Table {
        let mut table = Table::of_counters(&["queue"], queue_books, &[]);
        for QueueInfo { name, stats, .. } in self.queues.iter().filter(|queue| queue.stats.accepted > 0) {
            table.counter_row(&[name], queue_books(stats), &[]);
        }
        table
    }

    fn binding_table(&self) -> Table {
        let mut table = Table::new(&["source", "binding", "destination"], &[], &[]);
        for BindingInfo { source, destination, binding, mapped } in &self.bindings {
            let kind = if matches!(destination, Resource::Exchange(_)) { "exchange" } else { "queue" };
            table.row(&[
                source,
                &or_quotes(&binding.to_string()),
                &format_args!("{kind} {}{}", destination.name(), if *mapped { " (mapped)" } else { "" }),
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
