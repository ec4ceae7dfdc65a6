//! The database's file, as redb sees it.

use std::fs::File;

use parking_lot::Mutex;
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

/// A file that stays sound after a failed sync. It offers redb no locks, since the folder has one.
#[derive(Debug)]
pub(super) struct Medium {
    file: Box<dyn StorageBackend>,
    /// The offset and length of each write since the last sync.
    unsynced: Mutex<Vec<(u64, usize)>>,
}

impl Medium {
    pub fn new(file: File) -> Self {
        let file = FileBackend::new(file);
        #[cfg(test)]
        let file = super::faults::Faulty(file);
        Self { file: Box::new(file), unsynced: Mutex::default() }
    }

    /// When a sync fails, Linux keeps the new pages in its cache and marks them clean. Later commits
    /// would build on them and sync with success, and a power cut would then tear them out.
    fn dirty_again(&self, offset: u64, len: usize) -> Result<(), BackendError> {
        let mut bytes = vec![0; len];
        self.file.read(offset, &mut bytes)?;
        self.file.write(offset, &bytes)
    }
}

impl StorageBackend for Medium {
    fn len(&self) -> Result<u64, BackendError> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.file.set_len(len)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.unsynced.lock().push((offset, data.len()));
        self.file.write(offset, data)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut unsynced = self.unsynced.lock();
        let outcome = self.file.sync_data();
        if outcome.is_err() {
            unsynced.iter().for_each(|&(offset, len)| _ = self.dirty_again(offset, len));
        }
        unsynced.clear();
        outcome
    }
}
