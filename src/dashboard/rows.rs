//! Queues, exchanges and bindings as JSON.

use serde_json::{Value, json};

use super::sampler::{ExchangeRow, QueueRow, Sample};
use super::trouble::Trouble;
use crate::error::Resource;
use crate::routing::BindingInfo;
use crate::stats::QueueStats;

/// A number in a row, by its name in the JSON. Each can be sorted by and summed.
type Column<R> = (&'static str, fn(&R) -> f64);

pub(super) trait Row: Sized + 'static {
    const COLUMNS: &[Column<Self>];

    fn name(&self) -> &str;

    /// The fields that are not numbers.
    fn words(&self) -> Value;

    fn json(&self) -> Value {
        let mut row = self.words();
        Self::COLUMNS.iter().for_each(|(name, read)| row[name] = number(read(self)));
        row
    }
}

macro_rules! count {
    ($field:ident) => {
        (stringify!($field), |row| row.info.stats.$field as f64)
    };
}

impl Row for QueueRow {
    const COLUMNS: &[Column<Self>] = &[
        ("severity", severity),
        ("fill", |row| fill(&row.info.stats)),
        ("in_rate", |row| row.in_rate),
        ("ack_rate", |row| row.ack_rate),
        ("retry_rate", |row| row.retry_rate),
        count!(ready),
        count!(delayed),
        count!(scheduled),
        count!(retrying),
        count!(unreadable),
        count!(parked),
        count!(unsettled),
        count!(capacity),
        count!(consumers),
        count!(blocked_publishers),
        count!(accepted),
        count!(acked),
        count!(discarded),
        count!(expired),
        count!(dropped),
        count!(purged),
        count!(dead_lettered),
        count!(taken),
        count!(cancelled),
        count!(redriven),
        count!(superseded),
        count!(duplicates),
        count!(withdrawn),
        count!(retried),
    ];

    fn name(&self) -> &str {
        &self.info.name
    }

    fn words(&self) -> Value {
        let troubles = Value::from_iter(Trouble::of(self).map(Trouble::name));
        let (name, carries, options) = (self.name(), self.info.type_name, self.info.options.remarks());
        json!({"is": "queue", "name": name, "carries": carries, "options": options, "troubles": troubles})
    }
}

impl Row for ExchangeRow {
    const COLUMNS: &[Column<Self>] = &[
        ("in_rate", |row| row.publish_rate + row.forward_rate),
        ("publish_rate", |row| row.publish_rate),
        ("out_rate", |row| row.out_rate),
        ("unroutable_rate", |row| row.unroutable_rate),
        count!(published),
        count!(forwarded),
        count!(routed),
        count!(unroutable),
        count!(retained),
        count!(forgotten),
    ];

    fn name(&self) -> &str {
        &self.info.name
    }

    fn words(&self) -> Value {
        let (name, carries, options) = (self.name(), self.info.type_name, &self.info.options);
        let (kind, options) = (options.kind.to_string(), options.remarks());
        json!({"is": "exchange", "name": name, "carries": carries, "options": options, "kind": kind})
    }
}

/// 0 for every healthy queue, so that healthy queues keep their places. Between queues with the same
/// troubles, the deeper queue ranks higher.
fn severity(row: &QueueRow) -> f64 {
    let rank = Trouble::ALL.iter().fold(0.0, |worse, trouble| worse * 2.0 + f64::from(trouble.affects(row)));
    let depth = row.info.stats.depth() as f64;
    if rank == 0.0 { 0.0 } else { rank + depth / (depth + 1.0) }
}

/// How full a queue is, from 0 to 1, by whichever limit is nearest.
fn fill(stats: &QueueStats) -> f64 {
    let by_weight = stats.max_weight.map_or(0.0, |limit| stats.weight as f64 / limit as f64);
    let by_schedule = stats.scheduled as f64 / stats.max_delayed as f64;
    (stats.depth() as f64 / stats.capacity as f64).max(by_weight).max(by_schedule).min(1.0)
}

fn number(value: f64) -> Value {
    if value.fract() == 0.0 { (value as u64).into() } else { value.into() }
}

pub(super) fn totals<R: Row>(rows: &[R]) -> Value {
    let adds_up = |(name, _): &&Column<R>| !matches!(*name, "severity" | "fill");
    R::COLUMNS
        .iter()
        .filter(adds_up)
        .map(|(name, read)| (*name, number(rows.iter().map(read).sum())))
        .collect()
}

/// `rows` are in order of name.
pub(super) fn find<'a, R: Row>(rows: &'a [R], name: &str) -> Option<&'a R> {
    rows.binary_search_by(|row| row.name().cmp(name)).ok().map(|at| &rows[at])
}

/// `None` if the sample has no such thing.
pub(super) fn row_json(sample: &Sample, resource: &Resource) -> Option<Value> {
    match resource {
        Resource::Exchange(name) => find(&sample.exchanges, name).map(Row::json),
        Resource::Queue(name) => find(&sample.queues, name).map(Row::json),
    }
}

pub(super) fn resource_json(resource: &Resource) -> Value {
    let is = if matches!(resource, Resource::Queue(_)) { "queue" } else { "exchange" };
    json!({"is": is, "name": resource.name()})
}

pub(super) fn binding_json(BindingInfo { source, destination, binding, mapped }: &BindingInfo) -> Value {
    let (destination, binding) = (resource_json(destination), binding.to_string());
    json!({"source": source, "destination": destination, "binding": binding, "mapped": mapped})
}
