//! Queues whose messages survive a restart or a crash.
//!
//! Give the broker a folder with [`storage`](crate::BrokerBuilder::storage), and declare a queue
//! [`durable`](crate::QueueBuilder::durable). `docs/durability.md` has the guarantees.
//!
//! ```
//! # use leveret::Broker;
//! # let folder = tempfile::tempdir().unwrap();
//! let start = || Broker::builder().storage(folder.path()).build()?.queue::<String>("jobs").durable().declare();
//!
//! let jobs = start()?;
//! jobs.send("resize".into())?;
//! drop(jobs);
//!
//! assert_eq!(start()?.try_recv()?.ack_into_body(), "resize");
//! # Ok::<(), leveret::Error>(())
//! ```

// Each of these uses only those after it: api, recovery, queue_store, store, version, log.
mod api;
mod background;
mod bindings;
mod calendar;
mod catalog;
mod cbor;
mod commit;
mod crash_guard;
mod decode;
#[cfg(test)]
mod disk_failures;
mod envelope;
mod format1;
#[cfg(test)]
mod fuzz;
mod layout;
mod log;
mod queue_store;
mod recovery;
mod reroute;
mod store;
mod unreadable;
mod version;

pub use catalog::StoredQueue;
pub use cbor::Cbor;
pub use unreadable::Unreadable;
