use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use leveret::metrics::Reporter;
use leveret::{Broker, Error, ExchangeKind, ExchangeStats, QueueStats};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use crate::Outcome;

/// Keeps each series under its name in Prometheus's text format, without the quotes.
#[derive(Default)]
struct Memory {
    series: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
    described: Mutex<BTreeSet<String>>,
}

impl Memory {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let labels: Vec<_> = key.labels().map(|label| format!("{}={}", label.key(), label.value())).collect();
        assert!(self.described.lock().unwrap().contains(key.name()), "{key} has no help text");
        Arc::clone(
            self.series.lock().unwrap().entry(format!("{}{{{}}}", key.name(), labels.join(","))).or_default(),
        )
    }

    #[track_caller]
    fn get(&self, series: &str) -> u64 {
        let bits = self.series.lock().unwrap()[&format!("leveret_{series}")].load(SeqCst);
        if series.contains("_total") { bits } else { f64::from_bits(bits) as u64 }
    }

    fn record(&self, reporter: &mut Reporter) {
        metrics::with_local_recorder(self, || reporter.record());
    }
}

impl Recorder for Memory {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.described.lock().unwrap().insert(name.as_str().into());
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe_counter(name, unit, help);
    }

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn series_follow_the_books_and_messages_touch_no_recorder() -> Outcome {
    let (broker, memory) = (Broker::new(), Memory::default());
    let mut reporter = Reporter::new(&broker);
    metrics::with_local_recorder(&memory, || -> Outcome {
        let logs = broker.exchange::<u8>("logs").declare(ExchangeKind::Direct)?;
        let pager = broker.queue("pager").capacity(9).bind(&logs, "error").declare()?;
        logs.publish_batch([("error", 1), ("error", 2), ("error", 3), ("error", 4), ("debug", 5)])?;
        pager.try_recv()?.ack();
        pager.try_recv()?.reject();
        Ok(())
    })?;
    assert!(memory.series.lock().unwrap().is_empty());

    for _ in 0..2 {
        memory.record(&mut reporter);
        for (series, value) in [
            ("exchange_published_total{exchange=logs}", 5),
            ("exchange_routed_total{exchange=logs}", 4),
            ("exchange_unroutable_total{exchange=logs}", 1),
            ("queue_accepted_total{queue=pager}", 4),
            ("queue_removed_total{queue=pager,outcome=acked}", 1),
            ("queue_messages{queue=pager,state=ready}", 2),
            ("queue_messages{queue=pager,state=parked}", 1),
            ("queue_capacity_messages{queue=pager}", 9),
        ] {
            assert_eq!(memory.get(series), value, "{series}");
        }
    }
    Ok(())
}

/// The names of a struct's fields, as its `Debug` lists them.
fn fields(stats: impl std::fmt::Debug) -> Vec<String> {
    format!("{stats:#?}").lines().filter_map(|line| Some(line.split_once(':')?.0.trim().to_owned())).collect()
}

#[test]
fn every_counter_has_a_series_and_the_manual_lists_every_series() -> Outcome {
    let (broker, memory) = (Broker::new(), Memory::default());
    broker.queue::<u8>("jobs").declare()?;
    memory.record(&mut Reporter::new(&broker));
    let series = Vec::from_iter(memory.series.lock().unwrap().keys().cloned());
    let manual = include_str!("../../docs/observing.md");

    for (kind, fields) in
        [("queue", fields(QueueStats::default())), ("exchange", fields(ExchangeStats::default()))]
    {
        assert!(fields.len() >= 4);
        for field in fields {
            let names = ["", "_total", "_messages"].map(|suffix| format!("{kind}_{field}{suffix}"));
            let is_recorded_and_listed = |text: &str, as_recorded: String| {
                series.iter().any(|series| series.contains(&as_recorded))
                    && manual.contains(&format!("`{text}`"))
            };
            let is_a_name =
                names.iter().any(|name| is_recorded_and_listed(name, format!("leveret_{name}{{")));
            let is_a_label = kind == "queue" && is_recorded_and_listed(&field, format!("={field}}}"));
            assert!(
                is_a_name || is_a_label,
                "`{field}` of a {kind} has no series, or the manual lacks the series"
            );
        }
    }
    Ok(())
}

#[test]
fn temporary_queues_share_one_series() -> Outcome {
    let (broker, memory) = (Broker::new(), Memory::default());
    let mut reporter = Reporter::new(&broker);
    let news = broker.exchange::<u8>("news").declare(ExchangeKind::Fanout)?;
    let mut sizes = BTreeSet::new();
    for round in 1..=5 {
        let _listeners = [news.listen("")?, news.listen("")?, news.listen("")?];
        news.publish("", 0)?;
        memory.record(&mut reporter);
        assert_eq!(memory.get("queue_consumers{queue=amq.gen}"), 3);
        assert_eq!(memory.get("queue_accepted_total{queue=amq.gen}"), 3 * round);
        sizes.insert(memory.series.lock().unwrap().len());
    }
    assert_eq!(sizes.len(), 1, "the number of series grew");
    Ok(())
}

#[test]
fn a_deleted_queue_reads_empty_and_its_successor_counts_on() -> Outcome {
    let (broker, memory) = (Broker::new(), Memory::default());
    let mut reporter = Reporter::new(&broker);
    for (count, total) in [(5, 5), (2, 7)] {
        broker.delete_queue("jobs")?;
        let jobs = broker.queue("jobs").declare()?;
        (0..count).try_for_each(|n| jobs.send(n).map(drop))?;
        memory.record(&mut reporter);
        assert_eq!(memory.get("queue_accepted_total{queue=jobs}"), total);
    }
    broker.delete_queue("jobs")?;
    memory.record(&mut reporter);
    assert_eq!(memory.get("queue_messages{queue=jobs,state=ready}"), 0);
    assert_eq!(memory.get("queue_accepted_total{queue=jobs}"), 7);
    Ok(())
}

#[test]
fn the_thread_records_once_more_when_dropped_or_shut_down() -> Outcome {
    static GLOBAL: LazyLock<Memory> = LazyLock::new(Memory::default);
    metrics::set_global_recorder(&*GLOBAL).map_err(|_| "a recorder is installed")?;
    for ending in ["drop", "shutdown"] {
        let broker = Broker::new();
        let reporting = Reporter::new(&broker).label("broker", ending).every(Duration::MAX)?;
        broker.publish("amq.topic", "", ())?;
        if ending == "drop" {
            drop(reporting);
        } else {
            reporting.detach();
            broker.shutdown(Duration::ZERO);
            assert!(matches!(Reporter::new(&broker).every(Duration::MAX), Err(Error::Closed)));
        }
        assert_eq!(GLOBAL.get(&format!("exchange_published_total{{broker={ending},exchange=amq.topic}}")), 1);
    }
    let broker = Broker::new();
    assert!(matches!(Reporter::new(&broker).every(Duration::ZERO), Err(Error::InvalidOption { .. })));
    Ok(())
}

#[cfg(feature = "amqp")]
#[test]
fn a_link_that_has_no_connection_says_so() -> Outcome {
    let (broker, memory) = (Broker::new(), Memory::default());
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let outbox = broker.queue::<u8>("outbox").declare()?;
    let bridge = broker.bridge(format!("amqp://me:hunter2@{}", silent.local_addr()?));
    let _bridge = bridge.export(leveret::amqp::Export::new(&outbox, "orders")).start()?;

    memory.record(&mut Reporter::new(&broker));
    assert_eq!(memory.get(&format!("link_connected{{link={}}}", broker.links()[0])), 0);
    assert!(!format!("{:?}", memory.series).contains("hunter2"));
    Ok(())
}
