//! Receiving, settling and callbacks.

mod batch;
mod bell;
mod consumer;
mod delivery;
mod inlet;
mod lease;
mod listener;
mod receiver;
mod take;
mod workers;

pub use batch::{Batch, BatchIter};
pub use consumer::{Consumer, Deliveries};
pub use delivery::Delivery;
pub(crate) use lease::Lease;
pub use listener::{Listener, Messages};
pub use workers::Workers;
