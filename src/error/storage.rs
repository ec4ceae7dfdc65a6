//! What can go wrong with the folder that holds durable queues.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// Why the store of durable queues could not be opened or written.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    /// Another broker, in this process or another, has the folder open.
    #[error(
        "storage folder {folder:?} is in use by another broker; stop that one first, or give each its own folder"
    )]
    #[non_exhaustive]
    InUse {
        /// The storage folder.
        folder: PathBuf,
    },

    /// The files are not as leveret left them. They have not been changed.
    #[error(
        "storage folder {folder:?} is damaged ({cause}); restore it from a backup, or move it aside to start empty"
    )]
    #[non_exhaustive]
    Damaged {
        /// The storage folder.
        folder: PathBuf,
        /// What is wrong with it.
        cause: String,
    },

    /// A later release wrote the files. They have not been changed.
    #[error(
        "storage folder {folder:?} has format {found}, and this leveret reads up to {supported}; upgrade leveret"
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The storage folder.
        folder: PathBuf,
        /// The version of its format.
        found: u64,
        /// The latest version that this release reads.
        supported: u64,
    },

    /// The system refused a read, a write or a sync.
    #[error("cannot use storage folder {folder:?}: {cause}; check the disk's free space and the permissions")]
    #[non_exhaustive]
    Io {
        /// The storage folder.
        folder: PathBuf,
        /// The system's answer.
        cause: Arc<io::Error>,
    },
}
