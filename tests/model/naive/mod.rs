//! The promises, written as plainly as possible: lists that are scanned whole, and no cache.

mod broker;
mod queue;
mod routing;

pub use broker::{Broker, Id, Refusal, map};
pub use queue::{Job, Letter, Options, Outcome, Queue, Seen};
pub use routing::{ExchangeOptions, Topology};
