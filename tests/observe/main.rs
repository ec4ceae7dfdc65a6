//! What a broker tells of itself: counters, tables, the diagram and `explain`.

mod explain;
#[cfg(feature = "metrics")]
mod metrics;
mod snapshot;

type Outcome = Result<(), Box<dyn std::error::Error>>;
