//! The few calls that the log makes on a folder, so that tests can put a simulated disk behind them.

use std::io;

/// A flat folder of files.
pub(crate) trait Disk: Send + Sync {
    fn names(&self) -> io::Result<Vec<String>>;

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;

    /// Opens a file whose absence is damage.
    fn open_required(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open(name).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => damaged(name, "is missing"),
            _ => error,
        })
    }

    /// Makes an empty file. A file that already has the name is emptied.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;

    fn delete(&self, name: &str) -> io::Result<()>;

    /// Makes the creations and deletions so far survive a power cut.
    fn sync_names(&self) -> io::Result<()>;

    /// Lets another broker have the folder.
    fn unlock(&self);
}

pub(crate) trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;

    /// Cuts the file short, or extends the file with a hole that reads as zeros.
    fn resize(&self, size: u64) -> io::Result<()>;

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes the contents and the size survive a power cut.
    fn sync(&self) -> io::Result<()>;

    /// Appends `length` bytes of the file to `buffer`.
    fn read_onto(&self, offset: u64, length: u64, buffer: &mut Vec<u8>) -> io::Result<()> {
        let start = buffer.len();
        let length = usize::try_from(length).map_err(io::Error::other)?;
        buffer.try_reserve(length)?;
        buffer.resize(start + length, 0);
        self.read_at(offset, &mut buffer[start..])
    }

    /// Writes zeros, so that the file system allocates the range now.
    fn write_zeros(&self, range: std::ops::Range<u64>) -> io::Result<()> {
        static ZEROS: [u8; 64 << 10] = [0; _];
        range.clone().step_by(ZEROS.len()).try_for_each(|offset| {
            self.write_at(offset, &ZEROS[..(range.end - offset).min(ZEROS.len() as u64) as usize])
        })
    }
}

/// The error for a file that is not as the log left it.
pub(crate) fn damaged(file: &str, fault: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the file {file:?} {fault}"))
}

pub(crate) fn is_damage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
}
