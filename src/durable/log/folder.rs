//! A real folder, locked by one process at a time.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::disk::{Disk, DiskFile};

/// How long the last owner gets to unlock. The owner may be a broker that a thread is still dropping.
const TIME_TO_UNLOCK: Duration = Duration::from_millis(500);

pub(crate) struct Folder {
    /// Absolute, since the working directory may change while the folder is in use.
    path: PathBuf,
    lock_name: &'static str,
    lock: File,
}

impl Folder {
    /// Makes the folder and the file `lock_name` if they are missing, and locks that file.
    ///
    /// The error is `WouldBlock` if another owner keeps the lock.
    pub fn lock(path: &Path, lock_name: &'static str) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        create_folder(&path)?;
        let (lock, start) = (private().create(true).open(path.join(lock_name))?, Instant::now());
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, lock_name, lock }),
                Err(TryLockError::WouldBlock) if start.elapsed() < TIME_TO_UNLOCK => {
                    std::thread::sleep(Duration::from_millis(2));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Disk for Folder {
    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        // On Windows, only the handle that has the lock may use the file.
        let file =
            if name == self.lock_name { self.lock.try_clone() } else { private().open(self.path.join(name)) };
        Ok(Box::new(file?))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(private().create(true).truncate(true).open(self.path.join(name))?))
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        sync_folder(&self.path)
    }

    fn unlock(&self) {
        _ = self.lock.unlock();
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    #[cfg(unix)]
    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(into, offset)
    }

    #[cfg(unix)]
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    // No two threads use one handle at the same time, so the handle's position is free to use.
    #[cfg(not(unix))]
    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        io::Seek::seek(&mut &*self, io::SeekFrom::Start(offset))?;
        io::Read::read_exact(&mut &*self, into)
    }

    #[cfg(not(unix))]
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        io::Seek::seek(&mut &*self, io::SeekFrom::Start(offset))?;
        io::Write::write_all(&mut &*self, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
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
