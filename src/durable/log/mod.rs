//! A log of checksummed segments with group commit. It holds bytes and numbers, and knows nothing of
//! messages or brokers. `docs/storage-format.md` describes its files.
//!
//! Every record has an id from one rising counter, and belongs to a queue. A record is written once,
//! and is live until it is removed. A message's state and its place are records of their own, so a
//! retry rewrites no body.
//!
//! | To follow | Read |
//! | --- | --- |
//! | A change on its way to the disk | `commit`, `batch`, `writer`, `frame` |
//! | A record on its way back | `read`, `index`, `segment` |
//! | Starting | `open`, `manifest` |
//! | Disk space coming back | `compact` |
//!
//! # Lock order
//!
//! `compactor`, then `writer`, then `index` or `pending`. The first two are held across I/O. The last
//! two never are, and only `pending` is taken by the calls that a locked queue makes.

mod batch;
mod commit;
mod compact;
mod disk;
mod folder;
mod frame;
mod index;
mod manifest;
mod open;
mod read;
mod rising;
mod segment;
#[cfg(test)]
pub(super) mod simulated;
#[cfg(test)]
mod tests;
pub(super) mod wire;
mod writer;

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

pub(super) use batch::NewRecord;
pub(super) use commit::{CommitError, CommitWaiter};
pub(super) use disk::{Disk, DiskFile, damaged, is_damage};
pub(super) use folder::Folder;
pub(super) use frame::Kind;
pub(super) use open::FoundQueue;
pub(super) use read::{Found, READ_BYTES};
pub(super) use writer::SegmentSizes;

pub(super) struct Log {
    disk: Arc<dyn Disk>,
    sizes: SegmentSizes,
    /// Messages with a lower id were stored when a run crashed.
    pub crashed_below: u64,
    /// Records with a lower id are from earlier runs.
    pub first_new_id: u64,
    compactor: Mutex<compact::Compactor>,
    /// The writer, and the buffer that each commit reuses. `None` once the log is closed.
    writer: Mutex<Option<(writer::Writer, frame::CommitBuffer)>>,
    index: Arc<Mutex<index::Index>>,
    pending: Mutex<commit::Pending>,
    /// A caller waits on the condition for its round's parity, so a round wakes only its own callers.
    rounds: [Condvar; 2],
    compaction_signal: compact::CompactionSignal,
}
