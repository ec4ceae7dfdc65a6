//! The broker's counters through the [`metrics`] crate, for Prometheus or any other recorder.
//!
//! A [`Reporter`] copies the counters that the broker keeps anyway, so a message costs nothing more.
//!
//! | Series | Labels | Meaning |
//! | --- | --- | --- |
//! | `leveret_exchange_published_total`, `…_routed_total`, `…_unroutable_total` | `exchange` | [`ExchangeStats`](crate::ExchangeStats) |
//! | `leveret_queue_accepted_total`, `…_retried_total` | `queue` | [`QueueStats`](crate::QueueStats) |
//! | `leveret_queue_removed_total` | `queue`, `outcome` | `acked`, `discarded`, `expired`, `dropped`, `purged`, `dead_lettered` or `taken` |
//! | `leveret_queue_messages` | `queue`, `state` | `ready`, `delayed`, `parked` or `unsettled` |
//! | `leveret_queue_capacity_messages`, `…_weight`, `…_consumers`, `…_blocked_publishers` | `queue` | [`QueueStats`](crate::QueueStats) |
//! | `leveret_link_transferred_total`, `…_failed_total`, `…_repeated_total`, `…_connections_total`, `…_in_flight_messages`, `…_connected` | `link` | [`LinkStats`](crate::LinkStats) |
//!
//! All temporary queues add up under `queue="amq.gen"`. When a queue is deleted its gauges go to 0,
//! and what it did since the last recording is not counted.

mod series;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use metrics::Label;

use crate::Broker;
use crate::error::{Error, Result};
use crate::observe::background::Background;
use crate::topology::Hub;
use series::{EXCHANGES, LINKS, Ledger, QUEUES};

/// Stands for every temporary queue. The name is reserved, so no other queue has it.
const TEMPORARY: &str = "amq.gen";

/// Copies a broker's counters to the installed recorder. It does not keep the broker open.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// use leveret::metrics::Reporter;
///
/// let broker = leveret::Broker::new();
/// // Install a recorder first, such as that of `metrics-exporter-prometheus`.
/// let _reporting = Reporter::new(&broker).label("broker", "billing").every(Duration::from_secs(5))?;
/// # Ok::<(), leveret::Error>(())
/// ```
pub struct Reporter {
    hub: Weak<Hub>,
    labels: Vec<Label>,
    ledgers: [Ledger; 3],
}

impl Reporter {
    /// A reporter that has recorded nothing yet. Use one for each broker: two would count all twice.
    pub fn new(broker: &Broker) -> Self {
        Self { hub: Arc::downgrade(broker.hub()), labels: Vec::new(), ledgers: Default::default() }
    }

    /// Adds a label to every series, to tell several brokers in one process apart.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push(Label::new(name.into(), value.into()));
        self
    }

    /// Records every series once. Call it just before a scrape for figures that are never stale.
    pub fn record(&mut self) {
        let listings = self.hub.upgrade().map(|hub| (hub.exchanges(), hub.queues(), hub.links()));
        let (exchanges, queues, links) = listings.unwrap_or_default();
        let [of_exchanges, of_queues, of_links] = &mut self.ledgers;

        let exchanges = exchanges.iter().map(|info| (info.name.clone(), info.name.clone(), &info.stats));
        of_exchanges.record(&EXCHANGES, &self.labels, exchanges);
        let queues = queues.iter().map(|info| {
            let label = if info.options.temporary { TEMPORARY } else { &info.name };
            (info.name.clone(), label.to_owned(), &info.stats)
        });
        of_queues.record(&QUEUES, &self.labels, queues);
        of_links.record(
            &LINKS,
            &self.labels,
            links.iter().map(|info| (info.to_string(), info.to_string(), info)),
        );
    }

    /// Records on a thread of its own: now, after each `interval`, and once more when it ends.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidOption`] for an interval of zero, [`Error::Closed`] after a shutdown, or
    /// [`Error::Start`].
    pub fn every(mut self, interval: Duration) -> Result<Reporting> {
        if interval.is_zero() {
            let problem = "is 0, which would keep a core busy; use about as long as between two scrapes";
            return Err(Error::InvalidOption {
                subject: "the metrics reporter".into(),
                option: "interval",
                problem,
            });
        }
        let hub = self.hub.upgrade().ok_or(Error::Closed)?;
        let thread = Background::start(&hub, "leveret-metrics", move |threads| {
            loop {
                let is_last = threads.is_stopping() || self.hub.strong_count() == 0;
                self.record();
                if is_last {
                    return;
                }
                let start = Instant::now();
                while !threads.is_stopping() && start.elapsed() < interval {
                    thread::park_timeout(interval.saturating_sub(start.elapsed()));
                }
            }
        });
        thread.map(Reporting)
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").field("labels", &self.labels).finish_non_exhaustive()
    }
}

/// The thread started by [`Reporter::every`]. Dropping this, or shutting the broker down, ends it.
#[derive(Debug)]
#[must_use = "dropping this stops the reporting; keep it, or call `detach`"]
pub struct Reporting(Background);

impl Reporting {
    /// Lets it run until the broker shuts down or is gone.
    pub fn detach(self) {
        self.0.detach();
    }
}
