//! Appending commits to the active segment, starting the next segment, and writing the manifest.
//!
//! # Invariants
//!
//! - A segment is in the manifest before a commit goes into it, so a lost file is noticed.
//! - A file is deleted or cut short only after a manifest that does without those bytes is on disk.
//! - A segment is never written again after a failure or a restart. Its unsynced bytes are in an
//!   unknown state, and the manifest's length for the segment shuts them out.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::disk::{Disk, DiskFile};
use super::frame::{CommitBuffer, SMALLEST_RECORD};
use super::index::Index;
use super::manifest::{Listed, MAX_FIELDS, Manifest, ManifestFiles};
use super::segment::{Segment, file_name};

/// Holds disk space that only compaction may use, so that a full disk can still be cleaned.
const RESERVE: &str = "reserve";

/// A sync that overwrites allocated blocks need not touch the file system's journal, and takes about
/// half as long. For a larger commit, writing the zeros first would cost more than it saves.
const LARGEST_PREALLOCATED_COMMIT: u64 = 96 << 10;

/// The sizes of segments. Each run starts small and doubles, so that a quiet store stays small.
#[derive(Clone, Copy)]
pub(crate) struct SegmentSizes {
    pub smallest: u64,
    pub largest: u64,
}

impl Default for SegmentSizes {
    fn default() -> Self {
        Self { smallest: 256 << 10, largest: 8 << 20 }
    }
}

/// The segment that commits go into, which is the last in the index.
struct Active {
    file: Box<dyn DiskFile>,
    salt: u32,
    /// The file's size, which is fixed, so that a file that has been cut short is noticed.
    size: u64,
    /// The end of the commits.
    length: u64,
    /// The end of the zeros that follow the commits.
    allocated: u64,
}

pub(super) struct Writer {
    disk: Arc<dyn Disk>,
    index: Arc<Mutex<Index>>,
    manifest_files: ManifestFiles,
    sizes: SegmentSizes,
    active: Option<Active>,
    next_size: u64,
    next_file: u64,
    pub next_id: u64,
    pub crashed_below: u64,
    pub is_running: bool,
    /// The index has changed in a way that neither the manifest nor a commit has recorded.
    needs_manifest: bool,
    /// Files to cut to these lengths, once the next manifest is on disk.
    to_cut: Vec<(u64, u64)>,
    /// Files to delete, once the next manifest is on disk.
    unlisted: Vec<u64>,
    /// Files that can be deleted now.
    obsolete: Vec<u64>,
}

/// What opening a log has found out for its writer.
pub(super) struct Start {
    pub manifest_files: ManifestFiles,
    pub next_file: u64,
    pub next_id: u64,
    pub crashed_below: u64,
    pub to_cut: Vec<(u64, u64)>,
    pub unlisted: Vec<u64>,
}

impl Writer {
    pub fn new(disk: Arc<dyn Disk>, index: Arc<Mutex<Index>>, sizes: SegmentSizes, start: Start) -> Self {
        let Start { manifest_files, next_file, next_id, crashed_below, to_cut, unlisted } = start;
        Self {
            disk,
            index,
            manifest_files,
            sizes,
            active: None,
            next_size: sizes.smallest,
            next_file,
            next_id,
            crashed_below,
            is_running: true,
            needs_manifest: true,
            to_cut,
            unlisted,
            obsolete: Vec::new(),
        }
    }

    /// Writes and syncs one commit, and adds it to the index. After a failure, the commit may be on
    /// disk until [`Self::write_manifest`] succeeds.
    pub fn append(&mut self, buffer: &mut CommitBuffer) -> io::Result<()> {
        let outcome = self.try_append(buffer);
        if outcome.is_err() {
            self.seal_and_start_small();
        }
        outcome
    }

    fn try_append(&mut self, buffer: &mut CommitBuffer) -> io::Result<()> {
        let size = buffer.size();
        if self.active.as_ref().is_none_or(|active| active.length + size > active.size) {
            self.start_segment(size)?;
        }
        self.write_manifest_if_needed()?;
        let active = self.active.as_mut().expect("a segment has just been started");
        let commit = buffer.finish(active.salt, active.length);
        active.file.write_at(commit.offset, commit.bytes)?;
        if commit.end() > active.allocated && size <= LARGEST_PREALLOCATED_COMMIT {
            active.allocated = (commit.end() + active.size / 8).next_multiple_of(4096).min(active.size);
            // The commit may fit on a disk that has no room for the zeros.
            _ = active.file.write_zeros(commit.end()..active.allocated);
        }
        active.file.sync()?;
        active.length = commit.end();
        self.index.lock().apply(commit);
        Ok(())
    }

    fn start_segment(&mut self, commit_size: u64) -> io::Result<()> {
        self.seal();
        let size = self.next_size.max(commit_size);
        self.next_size = (2 * size).min(self.sizes.largest);
        self.manifest_files.pad(self.largest_manifest() + MAX_FIELDS + size / SMALLEST_RECORD / 8)?;
        self.fill_reserve(self.reserve_size(size))?;
        let segment = self.new_segment();
        let create = || {
            let file = self.disk.create(&file_name(segment.number))?;
            file.resize(size).and_then(|()| file.sync()).and_then(|()| self.disk.sync_names()).map(|()| file)
        };
        let file = create().inspect_err(|_| self.obsolete.push(segment.number))?;
        self.active = Some(Active { file, salt: segment.salt, size, length: 0, allocated: 0 });
        self.index.lock().segments.push(segment);
        self.needs_manifest = true;
        Ok(())
    }

    /// Picks the number and the salt for a new file.
    pub fn new_segment(&mut self) -> Segment {
        self.next_file += 1;
        Segment::new(self.next_file - 1, RandomState::new().hash_one(self.next_file) as u32)
    }

    /// The size of the active segment's file.
    pub fn active_size(&self) -> Option<u64> {
        self.active.as_ref().map(|active| active.size)
    }

    fn seal(&mut self) {
        let Some(active) = self.active.take() else { return };
        let mut index = self.index.lock();
        let mut segment = index.segments.pop().expect("the active segment is in the index");
        if active.length == 0 {
            self.unlisted.push(segment.number);
        } else {
            self.to_cut.push((segment.number, active.length));
            segment.shrink_to_fit();
            index.segments.push(segment);
        }
        self.needs_manifest = true;
    }

    /// Ends the active segment before it is full.
    pub fn seal_and_start_small(&mut self) {
        self.seal();
        self.next_size = self.sizes.smallest;
    }

    /// Removes records with no commit. The next manifest records the removal.
    pub fn remove_by_manifest(&mut self, records: impl IntoIterator<Item = (u64, u64)>) {
        let mut index = self.index.lock();
        records.into_iter().for_each(|(queue, id)| index.remove(queue, id..id + 1));
        self.needs_manifest = true;
    }

    /// Takes a compacted `copy` into the log. See [`Index::replace`].
    pub fn replace(&mut self, sources: &[u64], copy: Segment, queues: &[u64]) -> io::Result<()> {
        self.index.lock().replace(sources, copy, queues);
        self.unlisted.extend(sources);
        self.write_manifest()
    }

    pub fn write_manifest_if_needed(&mut self) -> io::Result<()> {
        if self.needs_manifest { self.write_manifest() } else { Ok(()) }
    }

    /// Also drops the sealed segments that have no live record.
    pub fn write_manifest(&mut self) -> io::Result<()> {
        self.needs_manifest = true;
        let mut index = self.index.lock();
        let sealed = index.segments.len() - usize::from(self.active.is_some());
        let dead = index.segments.extract_if(..sealed, |segment| segment.live() == 0);
        self.unlisted.extend(dead.map(|segment| segment.number));
        let list = |segment: &Segment| Listed {
            number: segment.number,
            salt: segment.salt,
            length: segment.length(),
            removed: segment.removed.clone(),
        };
        let manifest = Manifest {
            next_id: self.next_id,
            crashed_below: self.crashed_below,
            is_running: self.is_running,
            active_size: self.active_size().unwrap_or(0),
            segments: index.segments.iter().map(list).collect(),
        };
        drop(index);
        self.manifest_files.write(&manifest)?;
        self.needs_manifest = false;

        for (number, length) in self.to_cut.drain(..).filter(|(number, _)| !self.unlisted.contains(number)) {
            _ = self.disk.open(&file_name(number)).and_then(|file| file.resize(length));
        }
        self.obsolete.append(&mut self.unlisted);
        self.manifest_files.trim(self.largest_manifest() + manifest.active_size / SMALLEST_RECORD / 8);
        _ = self.trim_reserve(self.reserve_size(manifest.active_size));
        Ok(())
    }

    /// The size of the manifest if every segment had a full list of removed records.
    fn largest_manifest(&self) -> u64 {
        let size = |segment: &Segment| MAX_FIELDS + segment.ids.len() as u64 / 8;
        MAX_FIELDS + self.index.lock().segments.iter().map(size).sum::<u64>()
    }

    /// The files that the log no longer needs. Deleting takes a while, so the caller may unlock first.
    pub fn take_obsolete(&mut self) -> Obsolete {
        Obsolete { disk: Arc::clone(&self.disk), numbers: mem::take(&mut self.obsolete) }
    }

    pub fn has_obsolete(&self) -> bool {
        !self.obsolete.is_empty()
    }

    /// Room for the live records of any one segment that is worth compacting, which is about half of it.
    fn reserve_size(&self, active_size: u64) -> u64 {
        let longest = self.index.lock().segments.iter().map(Segment::length).fold(active_size, u64::max);
        (longest.min(self.sizes.largest) + self.sizes.smallest / 2) / 2
    }

    fn trim_reserve(&self, size: u64) -> io::Result<()> {
        let file = self.disk.open(RESERVE)?;
        if file.size()? > size { file.resize(size) } else { Ok(()) }
    }

    fn fill_reserve(&self, size: u64) -> io::Result<()> {
        let file = self.disk.open(RESERVE).or_else(|_| self.disk.create(RESERVE))?;
        file.write_zeros(file.size()?..size)
    }

    /// Frees the reserve. No segment is started until the reserve has been filled again.
    pub fn release_reserve(&mut self) {
        _ = self.disk.delete(RESERVE);
    }
}

#[must_use]
pub(super) struct Obsolete {
    disk: Arc<dyn Disk>,
    numbers: Vec<u64>,
}

impl Obsolete {
    /// A file that cannot be deleted now is deleted at the next start.
    pub fn delete(self) {
        self.numbers.into_iter().for_each(|number| _ = self.disk.delete(&file_name(number)));
    }
}
