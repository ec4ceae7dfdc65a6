//! Receiving, settling and callbacks.

mod batch;
mod consumer;
mod delivery;
mod failure;
mod handlers;
mod handling;
mod linger;
mod listener;
mod ready;
mod receiver;
mod shared;
mod subscription;
mod workers;

pub use batch::{Batch, BatchIter};
pub use consumer::{Consumer, Deliveries};
pub use delivery::Delivery;
pub use failure::Failure;
pub use handlers::Handlers;
pub use listener::{Listener, Messages};
pub(crate) use shared::ConsumerShared;
pub use workers::Workers;
