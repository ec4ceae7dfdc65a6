//! What a broker tells of itself: counters, tables, the diagram, `explain` and events.

mod events;
mod explain;
#[cfg(feature = "metrics")]
mod metrics;
mod snapshot;

type Outcome = Result<(), Box<dyn std::error::Error>>;
