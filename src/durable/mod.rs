//! Queues whose messages survive a restart or a crash.
//!
//! Give the broker a folder with [`storage`](crate::BrokerBuilder::storage), and declare a queue
//! [`durable`](crate::QueueBuilder::durable). `docs/durability.md` has the guarantees and the format.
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

// Each of these uses only those after it: api, recovery, store, writer, disk, then the rest.
mod api;
mod cbor;
mod commit;
mod disk;
#[allow(dead_code)]
mod envelope;
#[cfg(test)]
mod faults;
mod fingerprint;
mod folder;
#[allow(dead_code)]
mod format1;
#[allow(dead_code)]
mod layout;
#[allow(dead_code, unused_imports)]
mod log;
mod medium;
mod queue_store;
mod record;
mod recovery;
mod store;
#[allow(dead_code)]
mod version;
mod writer;

pub use api::{StoredQueue, Unreadable};
pub use cbor::Cbor;
