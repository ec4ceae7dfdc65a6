//! Which series there are, and how a reading becomes their values.

use foldhash::HashMap;
use metrics::{Label, counter, describe_counter, describe_gauge, gauge};

use crate::stats::{ExchangeStats, LinkInfo, LinkState, QueueStats};

/// By Prometheus's convention, and here too, a name that ends in `_total` is a counter's.
struct Series<S> {
    name: &'static str,
    help: &'static str,
    label: Option<(&'static str, &'static str)>,
    read: fn(&S) -> u64,
}

impl<S> Series<S> {
    fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}

/// The series of one kind of thing, and the label that holds its name.
pub(super) struct Family<S: 'static> {
    label: &'static str,
    series: &'static [Series<S>],
}

const fn series<S>(name: &'static str, help: &'static str, read: fn(&S) -> u64) -> Series<S> {
    Series { name, help, label: None, read }
}

const fn removed(outcome: &'static str, read: fn(&QueueStats) -> u64) -> Series<QueueStats> {
    let help = "Messages that have left the queue, by how.";
    Series { name: "leveret_queue_removed_total", help, label: Some(("outcome", outcome)), read }
}

const fn held(state: &'static str, read: fn(&QueueStats) -> u64) -> Series<QueueStats> {
    let help = "Messages that the queue holds, by state.";
    Series { name: "leveret_queue_messages", help, label: Some(("state", state)), read }
}

pub(super) static EXCHANGES: Family<ExchangeStats> = Family {
    label: "exchange",
    series: &[
        series("leveret_exchange_published_total", "Messages published to the exchange.", |s| s.published),
        series("leveret_exchange_forwarded_total", "Messages from another exchange.", |s| s.forwarded),
        series("leveret_exchange_routed_total", "Copies handed to queues.", |s| s.routed),
        series("leveret_exchange_unroutable_total", "Messages that matched no queue.", |s| s.unroutable),
        series("leveret_exchange_retained_messages", "Keys that have a current value.", |s| {
            s.retained as u64
        }),
        series("leveret_exchange_forgotten_total", "Current values forgotten for room.", |s| s.forgotten),
    ],
};

pub(super) static QUEUES: Family<QueueStats> = Family {
    label: "queue",
    series: &[
        series("leveret_queue_accepted_total", "Messages routed to the queue.", |s| s.accepted),
        series("leveret_queue_retried_total", "Deliveries requeued or set to retry.", |s| s.retried),
        removed("acked", |s| s.acked),
        removed("discarded", |s| s.discarded),
        removed("expired", |s| s.expired),
        removed("dropped", |s| s.dropped),
        removed("purged", |s| s.purged),
        removed("dead_lettered", |s| s.dead_lettered),
        removed("taken", |s| s.taken),
        removed("cancelled", |s| s.cancelled),
        removed("redriven", |s| s.redriven),
        removed("withdrawn", |s| s.withdrawn),
        removed("superseded", |s| s.superseded),
        removed("duplicates", |s| s.duplicates),
        held("ready", |s| s.ready as u64),
        held("delayed", |s| s.delayed as u64),
        held("parked", |s| s.parked as u64),
        held("unsettled", |s| s.unsettled as u64),
        series("leveret_queue_scheduled_messages", "Delayed by their publishers.", |s| s.scheduled as u64),
        series("leveret_queue_retrying_messages", "Delayed by a failure.", |s| s.retrying as u64),
        series("leveret_queue_unreadable_messages", "Stored, and not decodable.", |s| s.unreadable as u64),
        series("leveret_queue_capacity_messages", "The limit on the depth.", |s| s.capacity as u64),
        series("leveret_queue_max_delayed_messages", "The limit on scheduled.", |s| s.max_delayed as u64),
        series("leveret_queue_weight", "What the messages weigh; 0 with no weigher.", |s| s.weight as u64),
        series("leveret_queue_max_weight", "The limit on the weight; 0 if there is none.", |s| {
            s.max_weight.unwrap_or(0) as u64
        }),
        series("leveret_queue_paused", "1 while the queue is paused.", |s| s.paused.into()),
        series("leveret_queue_consumers", "Consumers, listeners and workers.", |s| s.consumers as u64),
        series("leveret_queue_blocked_publishers", "Publishers waiting.", |s| s.blocked_publishers as u64),
    ],
};

pub(super) static LINKS: Family<LinkInfo> = Family {
    label: "link",
    series: &[
        series("leveret_link_transferred_total", "Messages that have crossed.", |l| l.stats.transferred),
        series("leveret_link_failed_total", "Messages that could not cross.", |l| l.stats.failed),
        series("leveret_link_repeated_total", "Messages that may be duplicates.", |l| l.stats.repeated),
        series("leveret_link_connections_total", "Times that the link has connected.", |l| {
            l.stats.connections
        }),
        series("leveret_link_in_flight_messages", "Messages on their way.", |l| l.stats.in_flight as u64),
        series("leveret_link_connected", "1 while messages can cross.", |l| {
            (l.state == LinkState::Connected).into()
        }),
    ],
};

/// The last reading of each thing, by name, with its label.
///
/// Counters are raised by the difference. A recorder's `absolute` would stand still after a queue
/// was deleted and declared again, and could not add temporary queues up.
#[derive(Default)]
pub(super) struct Ledger(HashMap<String, (String, Vec<u64>)>);

impl Ledger {
    /// Each of `things` is a name, a label that others may share, and the counters.
    pub fn record<'a, S>(
        &mut self,
        family: &Family<S>,
        common: &[Label],
        things: impl Iterator<Item = (String, String, &'a S)>,
    ) {
        let mut readings = HashMap::<String, (String, Vec<u64>)>::default();
        let zeros = || vec![0_u64; family.series.len()];
        for (name, label, stats) in things {
            let (_, values) = readings.entry(name).or_insert_with(|| (label, zeros()));
            values.iter_mut().zip(family.series).for_each(|(value, series)| *value += (series.read)(stats));
        }
        let earlier = std::mem::replace(&mut self.0, readings);

        // What has gone gets one more recording, of zeros.
        let mut sums: HashMap<_, _> = earlier.values().map(|(label, _)| (label, zeros())).collect();
        for (name, (label, now)) in &self.0 {
            let is_same_life = |before: &&Vec<u64>| {
                family
                    .series
                    .iter()
                    .enumerate()
                    .all(|(at, series)| !series.is_counter() || before[at] <= now[at])
            };
            let before = earlier.get(name).map(|(_, before)| before).filter(is_same_life);
            for (at, sum) in sums.entry(label).or_insert_with(zeros).iter_mut().enumerate() {
                let recorded =
                    before.filter(|_| family.series[at].is_counter()).map_or(0, |before| before[at]);
                *sum = sum.saturating_add(now[at] - recorded);
            }
        }
        if !sums.is_empty() {
            family.describe();
        }
        sums.into_iter().for_each(|(label, values)| family.emit(common, label, &values));
    }
}

impl<S> Family<S> {
    /// Done at each recording, since the recorder may have been installed after the first.
    fn describe(&self) {
        for series @ Series { name, help, .. } in self.series {
            if series.is_counter() { describe_counter!(*name, *help) } else { describe_gauge!(*name, *help) }
        }
    }

    fn emit(&self, common: &[Label], label: &str, values: &[u64]) {
        for (series, value) in self.series.iter().zip(values) {
            let mut labels = common.to_vec();
            labels.push(Label::new(self.label, label.to_owned()));
            labels.extend(series.label.map(|(name, value)| Label::new(name, value)));
            match series.is_counter() {
                true => counter!(series.name, labels).increment(*value),
                false => gauge!(series.name, labels).set(*value as f64),
            }
        }
    }
}
