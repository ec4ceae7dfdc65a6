//! What the page shows. Filtering, sorting and paging happen here, so that the answer is the same
//! size for ten thousand queues as for fifty.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Answer, Refusal};
use super::graph;
use super::sampler::{ExchangeRow, QueueRow, Sample};
use crate::error::Resource;
use crate::queue::Phase;
use crate::routing::BindingInfo;
use crate::stats::{LinkInfo, QueueStats};
use crate::topology::{Hub, Topology, is_reserved};

const PAGE: usize = 50;

/// What the page asks for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct View {
    filter: String,
    trouble: Option<String>,
    /// The names of queues that the graph should have in any case, as a JSON list.
    draw: Option<String>,
    queue_sort: Option<String>,
    queue_page: usize,
    exchange_sort: Option<String>,
    exchange_page: usize,
    queue: Option<String>,
    exchange: Option<String>,
}

/// A number in a row, by its name in the JSON. Each can be sorted by and summed.
type Column<R> = (&'static str, fn(&R) -> f64);

pub(super) trait Row: Sized + 'static {
    const COLUMNS: &[Column<Self>];

    fn name(&self) -> &str;

    /// All but the columns.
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
        count!(ready),
        count!(delayed),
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
        count!(retried),
    ];

    fn name(&self) -> &str {
        &self.info.name
    }

    fn words(&self) -> Value {
        let troubles = Value::from_iter(
            Self::TROUBLES.into_iter().zip(self.troubles()).filter_map(|(name, is)| is.then_some(name)),
        );
        let (name, carries, options) = (self.name(), self.info.type_name, self.info.options.remarks());
        json!({"is": "queue", "name": name, "carries": carries, "options": options, "troubles": troubles})
    }
}

impl Row for ExchangeRow {
    const COLUMNS: &[Column<Self>] = &[
        ("in_rate", |row| row.in_rate),
        ("out_rate", |row| row.out_rate),
        ("unroutable_rate", |row| row.unroutable_rate),
        count!(published),
        count!(routed),
        count!(unroutable),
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

/// 0 for a healthy queue, so that those keep their places. Among like troubles, more messages are worse.
fn severity(row: &QueueRow) -> f64 {
    let rank = row.troubles().iter().fold(0.0, |worse, is| worse * 2.0 + f64::from(*is));
    let depth = row.info.stats.depth() as f64;
    if rank == 0.0 { 0.0 } else { rank + depth / (depth + 1.0) }
}

/// How full it is, from 0 to 1, by count or by weight.
fn fill(stats: &QueueStats) -> f64 {
    let by_weight = stats.max_weight.map_or(0.0, |limit| stats.weight as f64 / limit as f64);
    (stats.depth() as f64 / stats.capacity as f64).max(by_weight).min(1.0)
}

fn number(value: f64) -> Value {
    if value.fract() == 0.0 { (value as u64).into() } else { value.into() }
}

pub(super) fn describe(hub: &Hub, sample: &Sample, view: &View) -> Answer<Value> {
    let (mut exchanges, closed) = hub.read(|topology| {
        let is_in_use = |row: &&ExchangeRow| {
            let exchange = Resource::exchange(row.name());
            !is_reserved(row.name())
                || row.info.stats.published > 0
                || topology.sources(&exchange).chain(topology.destinations(&exchange)).next().is_some()
        };
        (sample.exchanges.iter().filter(is_in_use).collect::<Vec<_>>(), topology.phase() != Phase::Open)
    });
    let mut queues: Vec<_> = sample.queues.iter().collect();
    if let Some(wanted) = &view.trouble {
        let known = QueueRow::TROUBLES;
        let unknown = || bad_request(format!("there is no trouble {wanted:?}; choose {}", known.join(", ")));
        let at = known.iter().position(|name| name == wanted).ok_or_else(unknown)?;
        queues.retain(|row| row.troubles()[at]);
    }
    let mut queue_table =
        table(&mut queues, view, view.queue_sort.as_deref().unwrap_or("-severity"), view.queue_page)?;
    queue_table["total"] = sample.queues.len().into();
    let exchange_table =
        table(&mut exchanges, view, view.exchange_sort.as_deref().unwrap_or("name"), view.exchange_page)?;

    let mut troubles = json!({});
    for (at, name) in QueueRow::TROUBLES.into_iter().enumerate() {
        troubles[name] = sample.queues.iter().filter(|row| row.troubles()[at]).count().into();
    }
    let selected = view.queue.clone().map(Resource::Queue).or(view.exchange.clone().map(Resource::Exchange));
    let drawn: Vec<String> = serde_json::from_str(view.draw.as_deref().unwrap_or("[]"))
        .map_err(|cause| bad_request(format!("`draw` must be a JSON list of names: {cause}")))?;
    let listed = (drawn.into_iter().take(PAGE).map(Resource::Queue))
        .chain(queues.iter().map(|row| Resource::queue(row.name())))
        .chain(exchanges.iter().map(|row| Resource::exchange(row.name())));
    let (graph, selected) = hub.read(|topology| {
        let graph = graph::around(topology, sample, selected.as_ref(), listed, queues.len());
        (graph, selected.and_then(|resource| details(topology, sample, &resource)))
    });
    Ok(json!({
        "closed": closed, "has_rates": sample.has_rates, "troubles": troubles,
        "totals": {"queues": totals(&sample.queues), "exchanges": totals(&sample.exchanges)},
        "queues": queue_table, "exchanges": exchange_table, "graph": graph, "selected": selected,
        "links": Value::from_iter(hub.links().iter().map(link_json)),
    }))
}

/// Leaves in `rows`, which come in order of name, the page that the view asks for.
fn table<R: Row>(rows: &mut Vec<&R>, view: &View, sort: &str, page: usize) -> Answer<Value> {
    let (total, filter) = (rows.len(), view.filter.trim().to_lowercase());
    rows.retain(|row| filter.is_empty() || row.name().to_lowercase().contains(&filter));
    let (column, sign) = sort.strip_prefix('-').map_or((sort, 1.0), |column| (column, -1.0));
    match R::COLUMNS.iter().find(|(name, _)| *name == column) {
        Some((_, read)) => rows.sort_by(|a, b| (sign * read(a)).total_cmp(&(sign * read(b)))),
        None if sort == "name" => {}
        None if sort == "-name" => rows.reverse(),
        None => {
            let known: Vec<_> = R::COLUMNS.iter().map(|(name, _)| *name).collect();
            return Err(bad_request(format!("cannot sort by {column:?}; choose name, {}", known.join(", "))));
        }
    }
    let (matching, pages) = (rows.len(), rows.len().div_ceil(PAGE).max(1));
    let page = page.min(pages - 1);
    *rows = rows.iter().skip(page * PAGE).take(PAGE).copied().collect();
    let rows = Value::from_iter(rows.iter().map(|row| row.json()));
    Ok(json!({"total": total, "matching": matching, "page": page, "pages": pages, "rows": rows}))
}

fn bad_request(why: String) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, why)
}

fn totals<R: Row>(rows: &[R]) -> Value {
    let adds_up = |(name, _): &&Column<R>| !matches!(*name, "severity" | "fill");
    R::COLUMNS
        .iter()
        .filter(adds_up)
        .map(|(name, read)| (*name, number(rows.iter().map(read).sum())))
        .collect()
}

/// `None` if the sample has no such thing.
pub(super) fn row_json(sample: &Sample, resource: &Resource) -> Option<Value> {
    fn find<R: Row>(rows: &[R], name: &str) -> Option<Value> {
        rows.binary_search_by(|row| row.name().cmp(name)).ok().map(|at| rows[at].json())
    }
    match resource {
        Resource::Exchange(name) => find(&sample.exchanges, name),
        Resource::Queue(name) => find(&sample.queues, name),
    }
}

/// Its row, with a page of the bindings to and from it.
fn details(topology: &Topology, sample: &Sample, resource: &Resource) -> Option<Value> {
    let (mut listed, mut count) = (Vec::new(), 0);
    for bundle in topology.sources(resource).chain(topology.destinations(resource)) {
        count += bundle.len();
        listed.extend(bundle.bindings().take(PAGE - listed.len()));
    }
    listed.sort_unstable_by(BindingInfo::by_names);
    let mut row = row_json(sample, resource)?;
    (row["bindings"], row["binding_count"]) = (listed.iter().map(binding_json).collect(), count.into());
    Some(row)
}

pub(super) fn resource_json(resource: &Resource) -> Value {
    let is = if matches!(resource, Resource::Queue(_)) { "queue" } else { "exchange" };
    json!({"is": is, "name": resource.name()})
}

pub(super) fn binding_json(BindingInfo { source, destination, binding }: &BindingInfo) -> Value {
    json!({"source": source, "destination": resource_json(destination), "binding": binding.to_string()})
}

fn link_json(link: &LinkInfo) -> Value {
    let LinkInfo { server, direction, local, remote, state, last_error, stats } = link;
    json!({
        "server": server, "direction": direction.to_string(), "local": resource_json(local),
        "remote": resource_json(remote), "state": state.to_string(), "last_error": last_error,
        "transferred": stats.transferred, "in_flight": stats.in_flight, "failed": stats.failed,
        "repeated": stats.repeated,
    })
}
