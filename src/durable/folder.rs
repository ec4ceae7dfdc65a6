//! The storage folder: who has it, which format it is in, and its files.
//!
//! The file `format` is both the lock and the version, so neither needs the database to be opened.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::StorageError;

/// Raised whenever an earlier release would misread what this one writes.
const VERSION: u64 = 1;
const PREFIX: &str = "leveret storage format ";

const FORMAT: &str = "format";
const DATABASE: &str = "queues.redb";
const DRAFT: &str = "queues.redb.new";

/// How long the last owner gets to let go. It may be a broker that a thread is still dropping.
const HANDOVER: Duration = Duration::from_millis(500);

/// A folder that this process has locked, until this is dropped.
pub(super) struct Folder {
    path: PathBuf,
    format: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self, StorageError> {
        // The database is opened again after a failure, by when the working directory may differ.
        let open = || {
            let path = std::path::absolute(path)?;
            create_folder(&path)?;
            Ok(Self { format: private().create(true).open(path.join(FORMAT))?, path })
        };
        let folder = open().map_err(|cause| io_error(path, cause))?;
        let start = Instant::now();
        loop {
            match folder.format.try_lock() {
                Ok(()) => return Ok(folder),
                Err(TryLockError::Error(cause)) => return Err(folder.io_error(cause)),
                Err(_) if start.elapsed() > HANDOVER => {
                    return Err(StorageError::InUse { folder: folder.path });
                }
                Err(_) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }

    /// Returns whether the file is filled in.
    fn read_format(&self) -> Result<bool, StorageError> {
        let mut bytes = Vec::new();
        (&self.format).take(256).read_to_end(&mut bytes).map_err(|cause| self.io_error(cause))?;
        if bytes.is_empty() {
            return Ok(false);
        }
        let text = String::from_utf8_lossy(&bytes);
        match text.trim_start_matches('\u{feff}').trim().strip_prefix(PREFIX).map(str::parse) {
            Some(Ok(VERSION)) => Ok(true),
            Some(Ok(found)) if found > VERSION => {
                Err(StorageError::NewerFormat { folder: self.path.clone(), found, supported: VERSION })
            }
            _ => Err(self.damaged(format!("the file {FORMAT:?} should read \"{PREFIX}{VERSION}\""))),
        }
    }

    /// Makes the database if the folder is new. A crash at any step leaves a folder that is plainly
    /// new or plainly made, so one that has lost a file is never taken for either.
    pub fn prepare(&self, fill: impl FnOnce(File) -> Result<(), StorageError>) -> Result<(), StorageError> {
        let (draft, database) = (self.path.join(DRAFT), self.path.join(DATABASE));
        let io_error = |cause| self.io_error(cause);
        match (self.read_format()?, database.try_exists().map_err(io_error)?) {
            (true, true) => return Ok(()),
            (false, true) => return Err(self.damaged(format!("the file {FORMAT:?} is missing or empty"))),
            (true, false) if draft.exists() => {}
            (true, false) => return Err(self.damaged(format!("the file {DATABASE:?} is missing"))),
            (false, false) => {
                fill(private().create(true).truncate(true).open(&draft).map_err(io_error)?)?;
                sync_folder(&self.path).map_err(io_error)?;
                (&self.format).write_all(format!("{PREFIX}{VERSION}\n").as_bytes()).map_err(io_error)?;
            }
        }
        self.format.sync_all().map_err(io_error)?;
        fs::rename(draft, database).and_then(|()| sync_folder(&self.path)).map_err(io_error)
    }

    pub fn open_database(&self) -> Result<File, StorageError> {
        let file = private().open(self.path.join(DATABASE)).map_err(|cause| self.io_error(cause))?;
        match file.metadata().map_err(|cause| self.io_error(cause))?.len() {
            // redb would start a new database in it.
            0 => Err(self.damaged(format!("the file {DATABASE:?} is empty"))),
            _ => Ok(file),
        }
    }

    pub fn damaged(&self, cause: String) -> StorageError {
        StorageError::Damaged { folder: self.path.clone(), cause }
    }

    pub fn io_error(&self, cause: io::Error) -> StorageError {
        io_error(&self.path, cause)
    }
}

pub(super) fn io_error(folder: &Path, cause: io::Error) -> StorageError {
    StorageError::Io { folder: folder.into(), cause: Arc::new(cause) }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    #[cfg(unix)]
    options.mode(0o600);
    options
}

/// A new folder survives a power cut only once the folder that lists it has been synced.
fn create_folder(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}
