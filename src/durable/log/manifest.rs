//! The manifest: which segments make up the log, how long each is, and which records are removed.
//!
//! There are two copies, overwritten in place one after the other, so a power cut leaves at least one
//! whole. Their files are padded ahead of need. So a manifest can be written on a full disk, and
//! acknowledgements with it.

use std::io;

use super::disk::{Disk, DiskFile, damaged};
use super::wire::{Cursor, put_number, put_slice};

pub(super) const FILES: [&str; 2] = ["manifest.a", "manifest.b"];

/// The most bytes that a manifest takes for one segment or for its own fields, but for `removed`.
pub(super) const MAX_FIELDS: u64 = 64;

#[derive(Default)]
pub(super) struct Manifest {
    /// No id below this is given out again.
    pub next_id: u64,
    /// Messages with a lower id were stored when a run crashed.
    pub crashed_below: u64,
    /// True from opening until a clean close.
    pub is_running: bool,
    /// The file size of the last segment if commits may follow its `length`, or else 0.
    pub active_size: u64,
    pub segments: Vec<Listed>,
}

pub(super) struct Listed {
    pub number: u64,
    pub salt: u32,
    pub length: u64,
    /// A bit for each record.
    pub removed: Vec<u8>,
}

impl Manifest {
    fn encode(&self, generation: u64) -> Vec<u8> {
        let mut fields = Vec::new();
        for number in [generation, self.next_id, self.crashed_below, self.is_running.into(), self.active_size]
        {
            put_number(&mut fields, number);
        }
        for Listed { number, salt, length, removed } in &self.segments {
            [*number, u64::from(*salt), *length].into_iter().for_each(|field| put_number(&mut fields, field));
            put_slice(&mut fields, removed);
        }
        let mut bytes = crc32fast::hash(&fields).to_le_bytes().to_vec();
        put_slice(&mut bytes, &fields);
        bytes
    }

    /// Returns the generation too.
    pub fn decode(bytes: &[u8]) -> Option<(u64, Self)> {
        let mut file = Cursor(bytes);
        let (checksum, mut fields) = (u32::from_le_bytes(file.array()?), Cursor(file.slice()?));
        if crc32fast::hash(fields.0) != checksum {
            return None;
        }
        // The bound leaves every counter room to rise.
        let mut number = || fields.number().filter(|number| *number < 1 << 58);
        let (generation, next_id, crashed_below) = (number()?, number()?, number()?);
        let (is_running, active_size, mut segments) = (number()? == 1, number()?, Vec::new());
        while !fields.0.is_empty() {
            let (number, salt, length) =
                (fields.number()?, fields.number()?.try_into().ok()?, fields.number()?);
            segments.push(Listed { number, salt, length, removed: fields.slice()?.into() });
        }
        Some((generation, Self { next_id, crashed_below, is_running, active_size, segments }))
    }
}

pub(super) struct ManifestFiles {
    files: [Box<dyn DiskFile>; 2],
    /// The copy to overwrite first. The other copy is whole and synced.
    next: usize,
    generation: u64,
}

impl ManifestFiles {
    /// Starts an empty log.
    pub fn create(disk: &dyn Disk) -> io::Result<()> {
        let mut copies =
            Self { files: [disk.create(FILES[0])?, disk.create(FILES[1])?], next: 0, generation: 0 };
        copies.pad(MAX_FIELDS)?;
        copies.write(&Manifest { next_id: 1, ..Manifest::default() })?;
        disk.sync_names()
    }

    /// Returns the later of the sound copies.
    pub fn open(disk: &dyn Disk) -> io::Result<(Self, Manifest)> {
        let files = [disk.open_required(FILES[0])?, disk.open_required(FILES[1])?];
        let mut sound = Vec::new();
        for (copy, file) in files.iter().enumerate() {
            let mut bytes = Vec::new();
            file.read_onto(0, file.size()?, &mut bytes)?;
            sound.extend(Manifest::decode(&bytes).map(|(generation, manifest)| (generation, copy, manifest)));
        }
        let latest = sound.into_iter().max_by_key(|(generation, ..)| *generation);
        let (generation, copy, manifest) =
            latest.ok_or_else(|| damaged(FILES[0], "fails its checksum, and so does its copy"))?;
        // A process that was killed may have left this copy in the system's cache alone.
        files[copy].sync()?;
        Ok((Self { files, next: 1 - copy, generation }, manifest))
    }

    /// Makes room for a manifest of `size` bytes.
    pub fn pad(&self, size: u64) -> io::Result<()> {
        let wanted = size.next_multiple_of(4096);
        self.files.iter().try_for_each(|file| file.write_zeros(file.size()?..wanted))
    }

    /// If this fails, the disk may have the old manifest or the new.
    pub fn write(&mut self, manifest: &Manifest) -> io::Result<()> {
        self.generation += 1;
        let bytes = manifest.encode(self.generation);
        for _ in FILES {
            self.files[self.next].write_at(0, &bytes)?;
            self.files[self.next].sync()?;
            self.next = 1 - self.next;
        }
        Ok(())
    }

    /// Gives back padding that is far beyond `size`. The manifest on disk must fit in `size`.
    pub fn trim(&self, size: u64) {
        let kept = size + (256 << 10);
        for file in self.files.iter().filter(|file| file.size().is_ok_and(|size| size > 2 * kept)) {
            _ = file.resize(kept);
        }
    }
}
