//! A disk in memory that can lose power, fill up and fail.
//!
//! Each change is a step. A test can ask for what a power cut after every step would have left: any
//! of the unsynced sectors, sizes, creations and deletions, in any order.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::disk::{Disk, DiskFile};

/// A write reaches the disk in pieces of this size. Real sectors are larger, and tear less.
const SECTOR: usize = 64;

#[derive(Clone, Default)]
struct Contents {
    /// As reads see the file.
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Change>,
    /// How much of the file takes space. The rest is a hole.
    allocated: usize,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(size) => bytes.resize(*size, 0),
            Self::Write(offset, written) => {
                bytes.resize(bytes.len().max(offset + written.len()), 0);
                bytes[*offset..][..written.len()].copy_from_slice(written);
            }
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct State {
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// How many changes have been tried.
    pub steps: u64,
    pub syncs: u64,
    /// The steps that fail.
    pub failing: Range<u64>,
    /// The bytes that all files may take together.
    pub capacity: Option<usize>,
    /// If set, each step adds what a power cut would leave.
    pub power_cuts: Option<(Rng, Vec<SimulatedDisk>)>,
}

impl State {
    pub fn used(&self) -> usize {
        self.names.values().map(|file| self.files[*file].allocated).sum()
    }

    fn after_power_cut(&self, random: &mut Rng) -> SimulatedDisk {
        // In some cuts nothing unsynced survives, and in some nearly everything does.
        let chance = [0, 50, 90, 100][random.usize(..4)];
        let mut files = BTreeMap::new();
        for name in self.names.keys().chain(self.synced_names.keys()) {
            let names = if random.u8(..100) < chance { &self.names } else { &self.synced_names };
            files.insert(name.clone(), names.get(name));
        }
        let survivor = |(name, file): (String, Option<&usize>)| {
            let contents = &self.files[*file?];
            let mut bytes = contents.synced.clone();
            let changes = contents.unsynced.iter().filter(|_| random.u8(..100) < chance);
            changes.for_each(|change| change.apply(&mut bytes));
            Some((name, bytes))
        };
        SimulatedDisk::with_files(files.into_iter().filter_map(survivor))
    }

    /// Runs one step. `change` is told whether the step fails.
    fn step(&mut self, change: impl FnOnce(&mut Self, bool) -> io::Result<()>) -> io::Result<()> {
        let fails = self.failing.contains(&self.steps);
        self.steps += 1;
        let outcome = change(self, fails);
        if let Some((mut random, mut disks)) = self.power_cuts.take() {
            disks.push(self.after_power_cut(&mut random));
            self.power_cuts = Some((random, disks));
        }
        if fails { Err(io::Error::other("the simulated disk failed")) } else { outcome }
    }

    fn change(&mut self, file: usize, change: Change) {
        change.apply(&mut self.files[file].cached);
        self.files[file].unsynced.push(change);
    }
}

#[derive(Clone, Default)]
pub(crate) struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn with_files(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let mut state = State::default();
        for (name, bytes) in files {
            state.names.insert(name, state.files.len());
            let allocated = bytes.len();
            state.files.push(Contents {
                cached: bytes.clone(),
                synced: bytes,
                unsynced: Vec::new(),
                allocated,
            });
        }
        state.synced_names = state.names.clone();
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state();
        state.names.iter().map(|(name, file)| (name.clone(), state.files[*file].cached.clone())).collect()
    }

    /// What killing the process now would leave. Unsynced changes are still in the system's cache.
    pub fn after_kill(&self) -> Self {
        Self(Arc::new(Mutex::new(State { failing: 0..0, power_cuts: None, ..self.state().clone() })))
    }

    pub fn record_power_cuts(&self, seed: u64) {
        self.state().power_cuts = Some((Rng::with_seed(seed), Vec::new()));
    }

    /// What a power cut would have left after each step since the last call.
    pub fn take_power_cuts(&self) -> Vec<Self> {
        self.state().power_cuts.as_mut().map(|(_, disks)| std::mem::take(disks)).unwrap_or_default()
    }

    /// Makes `count` steps fail, after `successes` more steps.
    pub fn fail(&self, successes: u64, count: u64) {
        let mut state = self.state();
        state.failing = state.steps + successes..(state.steps + successes).saturating_add(count);
    }
}

impl Disk for SimulatedDisk {
    fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let file = *self.state().names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(SimulatedFile { disk: self.clone(), file }))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.state().step(|state, fails| {
            if !fails {
                state.names.insert(name.into(), state.files.len());
                state.files.push(Contents::default());
            }
            Ok(())
        })?;
        self.open(name)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.state().step(|state, fails| match fails || state.names.remove(name).is_some() {
            true => Ok(()),
            false => Err(io::ErrorKind::NotFound.into()),
        })
    }

    fn sync_names(&self) -> io::Result<()> {
        self.state().step(|state, fails| {
            if !fails {
                state.synced_names = state.names.clone();
            }
            Ok(())
        })
    }

    fn unlock(&self) {}
}

struct SimulatedFile {
    disk: SimulatedDisk,
    file: usize,
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().files[self.file].cached.len() as u64)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.disk.state().step(|state, fails| {
            if !fails {
                state.change(self.file, Change::Resize(size as usize));
                state.files[self.file].allocated = state.files[self.file].allocated.min(size as usize);
            }
            Ok(())
        })
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let state = self.disk.state();
        let bytes = state.files[self.file].cached.get(offset as usize..offset as usize + into.len());
        into.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    /// A write that fails leaves half of its bytes. A write that fills the disk leaves what fitted.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.state().step(|state, fails| {
            let (start, allocated) = (offset as usize, state.files[self.file].allocated);
            let limit = state.capacity.map_or(usize::MAX, |all| allocated + all.saturating_sub(state.used()));
            let end = (start + if fails { bytes.len() / 2 } else { bytes.len() }).min(limit);
            let mut at = start;
            while at < end {
                let next = (at + 1).next_multiple_of(SECTOR).min(end);
                state.change(self.file, Change::Write(at, bytes[at - start..next - start].into()));
                at = next;
            }
            state.files[self.file].allocated = allocated.max(end);
            if end == start + bytes.len() { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
        })
    }

    /// As on Linux, a sync that fails stores some of the changes, and never tries the others again.
    fn sync(&self) -> io::Result<()> {
        self.disk.state().step(|state, fails| {
            state.syncs += 1;
            let (stores_all, Contents { synced, unsynced, .. }) =
                (state.steps % 2 == 0, &mut state.files[self.file]);
            for (position, change) in unsynced.drain(..).enumerate() {
                if !fails || stores_all || position % 2 == 0 {
                    change.apply(synced);
                }
            }
            Ok(())
        })
    }
}
