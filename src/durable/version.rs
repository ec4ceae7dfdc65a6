//! Which format a folder is in, and bringing a new or an older folder to the present format.
//!
//! The file `format` is written last. A crash at any step before that leaves a folder that is plainly
//! new or plainly in its old format, and the next start begins again.

use std::io;
use std::sync::Arc;

use super::calendar::Date;
use super::format1;
use super::log::{Disk, Log, SegmentSizes, damaged};

/// Raised whenever an earlier release would misread what this release writes.
pub(super) const VERSION: u64 = 2;
/// The file that names the format. It is the folder's lock too.
pub(super) const FORMAT: &str = "format";
const PREFIX: &str = "leveret storage format ";

pub(super) enum OpenError {
    NewerFormat(u64),
    Io(io::Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// After this, the folder holds a log that can be opened. Migrated messages count as stored at `now`.
pub(super) fn prepare(disk: &Arc<dyn Disk>, now: Date) -> Result<(), OpenError> {
    let (file, names) = (disk.open(FORMAT)?, disk.names()?);
    let has = |name| names.iter().any(|other| other == name);
    let mut bytes = Vec::new();
    file.read_onto(0, file.size()?.min(256), &mut bytes)?;
    let (text, wanted) = (String::from_utf8_lossy(&bytes), format!("{PREFIX}{VERSION}\n"));
    let line = text.trim_start_matches('\u{feff}').trim().lines().next().unwrap_or_default();
    let is_new = !has(format1::DATABASE) && !Log::has_records(&names);
    let version = line.trim().strip_prefix(PREFIX).and_then(|version| version.parse().ok());
    match version {
        Some(VERSION) => {}
        Some(found) if found > VERSION => return Err(OpenError::NewerFormat(found)),
        Some(1) if is_new && has(format1::DRAFT) => Log::create(&**disk)?,
        Some(1) => migrate(disk, now)?,
        None if is_new && wanted.starts_with(text.trim_end_matches('\0')) => Log::create(&**disk)?,
        _ => return Err(damaged(FORMAT, format_args!("should read {:?}", wanted.trim())).into()),
    }
    if version != Some(VERSION) {
        file.write_at(0, wanted.as_bytes())?;
        file.resize(wanted.len() as u64)?;
    }
    // A process that was killed may have left the new version in the system's cache alone.
    Ok(file.sync()?)
}

/// Deletes what a migration has left. Call this once the log has opened.
pub(super) fn delete_old_files(disk: &dyn Disk) {
    let names = disk.names().unwrap_or_default();
    for name in names.iter().filter(|name| [format1::DATABASE, format1::DRAFT].contains(&name.as_str())) {
        _ = disk.delete(name);
    }
}

fn migrate(disk: &Arc<dyn Disk>, now: Date) -> io::Result<()> {
    let database = format1::Database::open(&**disk)?;
    let copy = || {
        Log::delete(&**disk)?;
        Log::create(&**disk)?;
        let (log, _) = Log::open(Arc::clone(disk), SegmentSizes::default())?;
        database.copy_to(&log, now)?;
        log.end();
        log.failure().map_or(Ok(()), |failure| Err(failure.into()))
    };
    // A disk with no room for the copy gets its space back.
    copy().inspect_err(|_| _ = Log::delete(&**disk))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::layout::StoredMessage;
    use super::super::log::simulated::SimulatedDisk;
    use super::*;

    /// For each queue: its name, and the body and the state of each message.
    type Contents = Vec<(String, Vec<(Vec<u8>, Option<Vec<u8>>)>)>;

    fn open(disk: &SimulatedDisk) -> Option<Contents> {
        let disk: Arc<dyn Disk> = Arc::new(disk.clone());
        prepare(&disk, 0).ok()?;
        let (log, queues) = Log::open(Arc::clone(&disk), SegmentSizes::default()).ok()?;
        delete_old_files(&*disk);
        let messages = |ids: Vec<u64>| {
            let records = log.read(&ids, u64::MAX).unwrap();
            Vec::from_iter(records.iter().map(|found| {
                let found = found.unwrap().unwrap();
                (
                    StoredMessage::decode(found.payload).unwrap().body.to_vec(),
                    found.state.map(|(_, state)| state.to_vec()),
                )
            }))
        };
        Some(
            queues.into_iter().map(|queue| (queue.name, messages(queue.messages.iter().collect()))).collect(),
        )
    }

    fn format_1() -> SimulatedDisk {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/durable/fixtures/1");
        let read = |name: &str| (name.into(), std::fs::read(folder.join(name)).unwrap());
        SimulatedDisk::with_files([FORMAT, format1::DATABASE].map(read))
    }

    #[test]
    fn a_power_cut_at_any_step_of_a_first_start_or_a_migration_loses_nothing() {
        let empty = || SimulatedDisk::with_files([(FORMAT.into(), Vec::new())]);
        for (seed, disk, count) in [(1, empty(), 0), (2, empty(), 0), (3, format_1(), 6), (4, format_1(), 6)]
        {
            disk.record_power_cuts(seed);
            let whole = open(&disk).unwrap();
            assert_eq!(whole.iter().map(|(_, messages)| messages.len()).sum::<usize>(), count);
            assert!(!disk.files().contains_key(format1::DATABASE));
            disk.take_power_cuts().iter().for_each(|cut| assert_eq!(open(cut).as_ref(), Some(&whole)));
        }
    }

    #[test]
    fn a_migration_that_fails_at_any_step_succeeds_at_the_next_start() {
        let disk = format_1();
        let whole = open(&disk);
        for successes in 0..disk.state().steps {
            let disk = format_1();
            disk.fail(successes, u64::MAX);
            open(&disk);
            assert_eq!(open(&disk.after_kill()), whole);
        }
    }
}
