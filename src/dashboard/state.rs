//! What the page shows. Filtering, sorting and paging happen here, so that the answer is the same
//! size for ten thousand queues as for fifty.

use serde::Deserialize;
use serde_json::{Value, json};

use super::refusal::{Answer, Refusal};
use super::rows::{Row, binding_json, find, resource_json, row_json, totals};
use super::sampler::{ExchangeRow, Sample};
use super::storage::StorageReport;
use super::trouble::Trouble;
use super::{failures, graph};
use crate::error::Resource;
use crate::queue::Phase;
use crate::routing::BindingInfo;
use crate::stats::LinkInfo;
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

pub(super) fn describe(
    hub: &Hub,
    sample: &Sample,
    storage: &StorageReport<'_>,
    view: &View,
) -> Answer<Value> {
    let (mut exchanges, closed) = hub.read(|topology| {
        let is_in_use = |row: &&ExchangeRow| {
            let exchange = Resource::exchange(row.name());
            !is_reserved(row.name())
                || row.info.stats.published + row.info.stats.forwarded > 0
                || topology.sources(&exchange).chain(topology.destinations(&exchange)).next().is_some()
        };
        (sample.exchanges.iter().filter(is_in_use).collect::<Vec<_>>(), topology.phase() != Phase::Open)
    });
    let mut queues: Vec<_> = sample.queues.iter().collect();
    if let Some(wanted) = &view.trouble {
        let trouble = Trouble::ALL.into_iter().find(|trouble| trouble.name() == wanted).ok_or_else(|| {
            let known = Trouble::ALL.map(Trouble::name).join(", ");
            Refusal::bad_request(format!("there is no trouble {wanted:?}; choose {known}"))
        })?;
        queues.retain(|row| trouble.affects(row));
    }
    let mut queue_table =
        table(&mut queues, view, view.queue_sort.as_deref().unwrap_or("-severity"), view.queue_page)?;
    queue_table["total"] = sample.queues.len().into();
    let exchange_table =
        table(&mut exchanges, view, view.exchange_sort.as_deref().unwrap_or("name"), view.exchange_page)?;

    let affected = |trouble: Trouble| sample.queues.iter().filter(|row| trouble.affects(row)).count();
    let troubles = Value::from_iter(Trouble::ALL.map(|trouble| (trouble.name(), affected(trouble))));
    let selected = view.queue.clone().map(Resource::Queue).or(view.exchange.clone().map(Resource::Exchange));
    let drawn: Vec<String> = serde_json::from_str(view.draw.as_deref().unwrap_or("[]"))
        .map_err(|cause| Refusal::bad_request(format!("`draw` must be a JSON list of names: {cause}")))?;
    let listed = (drawn.into_iter().take(PAGE).map(Resource::Queue))
        .chain(queues.iter().map(|row| Resource::queue(row.name())))
        .chain(exchanges.iter().map(|row| Resource::exchange(row.name())));
    let (graph, mut selected) = hub.read(|topology| {
        let graph = graph::around(topology, sample, selected.as_ref(), listed, queues.len());
        (graph, selected.and_then(|resource| details(topology, sample, storage, &resource)))
    });
    if let Some((row, name)) = selected.as_mut().zip(view.queue.as_ref()) {
        // Locking a queue may expire its messages, so the topology must be unlocked first.
        let queue = hub.read(|topology| topology.queue(name).ok()?.erased().cloned());
        row["causes"] = queue.map_or(json!([]), |queue| failures::causes(&*queue));
    }
    Ok(json!({
        "closed": closed, "has_rates": sample.has_rates, "troubles": troubles,
        "totals": {"queues": totals(&sample.queues), "exchanges": totals(&sample.exchanges)},
        "queues": queue_table, "exchanges": exchange_table, "graph": graph, "selected": selected,
        "links": Value::from_iter(hub.links().iter().map(link_json)), "storage": storage.json(),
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
            return Err(Refusal::bad_request(format!(
                "cannot sort by {column:?}; choose name, {}",
                known.join(", ")
            )));
        }
    }
    let (matching, pages) = (rows.len(), rows.len().div_ceil(PAGE).max(1));
    let page = page.min(pages - 1);
    *rows = rows.iter().skip(page * PAGE).take(PAGE).copied().collect();
    let rows = Value::from_iter(rows.iter().map(|row| row.json()));
    Ok(json!({"total": total, "matching": matching, "page": page, "pages": pages, "rows": rows}))
}

/// The row of `resource`, with a page of its bindings and a sentence on each of its troubles.
fn details(
    topology: &Topology,
    sample: &Sample,
    storage: &StorageReport<'_>,
    resource: &Resource,
) -> Option<Value> {
    let (mut listed, mut count) = (Vec::new(), 0);
    for bundle in topology.sources(resource).chain(topology.destinations(resource)) {
        count += bundle.len();
        listed.extend(bundle.bindings().take(PAGE - listed.len()));
    }
    listed.sort_unstable_by(BindingInfo::by_names);
    let mut row = row_json(sample, resource)?;
    (row["bindings"], row["binding_count"]) = (listed.iter().map(binding_json).collect(), count.into());
    if let Resource::Queue(name) = resource {
        let queue = find(&sample.queues, name)?;
        row["undeclared"] = storage.undeclared_messages(name).into();
        row["why"] = Trouble::of(queue).map(|trouble| (trouble.name(), trouble.why(queue))).collect();
    }
    Some(row)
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
