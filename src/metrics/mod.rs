//! The broker's counters through the [`metrics`] crate, for Prometheus or any other recorder.
//!
//! A [`Reporter`] copies the counters that the broker keeps anyway, so reporting adds nothing to the
//! cost of a message.
//!
//! Each field of the broker's statistics has a series, whose name or label is the field's name.
//! `docs/observing.md` lists them all.
//!
//! | Fields of | Series | Labels |
//! | --- | --- | --- |
//! | [`ExchangeStats`](crate::ExchangeStats) | `leveret_exchange_published_total` and so on | `exchange` |
//! | [`QueueStats`](crate::QueueStats), for messages that have left | `leveret_queue_removed_total` | `queue`, and an `outcome` such as `acked` |
//! | [`QueueStats`](crate::QueueStats), for messages that are held | `leveret_queue_messages` | `queue`, and the `state` `ready`, `delayed`, `parked` or `unsettled` |
//! | [`QueueStats`](crate::QueueStats), the other fields | `leveret_queue_accepted_total`, `leveret_queue_consumers` and so on | `queue` |
//! | [`LinkStats`](crate::LinkStats) | `leveret_link_transferred_total` and so on, and `leveret_link_connected` | `link` |
//!
//! All temporary queues add up under `queue="amq.gen"`. When a queue is deleted, its gauges go to 0.
//! What that queue did since the last recording is not counted.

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

/// Copies a broker's counters to the installed recorder. A reporter does not keep the broker open.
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
    /// A reporter that has recorded nothing yet. Use one reporter for each broker, since two would
    /// count everything twice.
    pub fn new(broker: &Broker) -> Self {
        Self { hub: Arc::downgrade(broker.hub()), labels: Vec::new(), ledgers: Default::default() }
    }

    /// Adds a label to every series, to tell several brokers in one process apart.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push(Label::new(name.into(), value.into()));
        self
    }

    /// Records every series once. Call this just before a scrape for figures that are never stale.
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

    /// Records on a thread of its own: now, after each `interval`, and once more when the thread ends.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidOption`] for an interval of zero, [`Error::Closed`] after a shutdown, or
    /// [`Error::Start`].
    pub fn every(mut self, interval: Duration) -> Result<Reporting> {
        if interval.is_zero() {
            let problem = "is 0, which would keep a core busy; use about the time between two scrapes";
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

/// The thread started by [`Reporter::every`]. Dropping this guard, or shutting the broker down,
/// ends the thread.
#[derive(Debug)]
#[must_use = "dropping this stops the reporting; keep it, or call `detach`"]
pub struct Reporting(Background);

impl Reporting {
    /// Lets the thread run until the broker shuts down or is gone.
    pub fn detach(self) {
        self.0.detach();
    }
}
