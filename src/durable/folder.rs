//! The storage folder: who has it, which format it is in, and its files.
//!
//! The file `format` is both the lock and the version, so neither needs the database to be opened.
//! It is filled in last, and so also tells a new store from one that has lost its database.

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
    /// Whether `format` is filled in.
    pub is_marked: bool,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self, StorageError> {
        // The database is opened again after a failure, by when the working directory may differ.
        let open = || {
            let path = std::path::absolute(path)?;
            create_folder(&path)?;
            Ok(Self { format: private().create(true).open(path.join(FORMAT))?, path, is_marked: false })
        };
        let mut folder = open().map_err(|cause| io_error(path, cause))?;
        let start = Instant::now();
        loop {
            match folder.format.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(cause)) => return Err(folder.io_error(cause)),
                Err(_) if start.elapsed() > HANDOVER => {
                    return Err(StorageError::InUse { folder: folder.path });
                }
                Err(_) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
        folder.is_marked = folder.read_format()?;
        Ok(folder)
    }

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

    /// Says that the database is whole, and in this release's format.
    pub fn mark(&mut self) -> io::Result<()> {
        self.format.write_all(format!("{PREFIX}{VERSION}\n").as_bytes())?;
        self.is_marked = true;
        self.format.sync_all()
    }

    pub fn lacks_format(&self) -> StorageError {
        self.damaged(format!(
            "it holds queues, but the file {FORMAT:?} that gives their version is missing or empty"
        ))
    }

    /// Makes the database if the folder is new. It gets its name only once `fill` has succeeded.
    pub fn ensure_database(
        &self,
        fill: impl FnOnce(File) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let (draft, database) = (self.path.join(DRAFT), self.path.join(DATABASE));
        if self.is_marked || database.try_exists().map_err(|cause| self.io_error(cause))? {
            return Ok(());
        }
        fill(private().create(true).truncate(true).open(&draft).map_err(|cause| self.io_error(cause))?)?;
        fs::rename(draft, database)
            .and_then(|()| sync_folder(&self.path))
            .map_err(|cause| self.io_error(cause))
    }

    pub fn open_database(&self) -> Result<File, StorageError> {
        let open =
            private().open(self.path.join(DATABASE)).and_then(|file| Ok((file.metadata()?.len(), file)));
        match open {
            Ok((0, _)) => Err(self.damaged(format!("the file {DATABASE:?} is empty"))),
            Ok((_, file)) => Ok(file),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Err(self.damaged(format!("the file {DATABASE:?} is missing")))
            }
            Err(cause) => Err(self.io_error(cause)),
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
