//! The limits that the disk sets: CBOR with a checksum, and one `fdatasync` for each batch.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;

use anyhow::Result;

use crate::Load;
use crate::timing::rate;

const PREALLOCATED: u64 = 64 << 20;

pub fn append(folder: &Path, load: Load) -> Result<f64> {
    write(File::create(folder.join("log"))?, load, u64::MAX)
}

/// The file is filled before the clock starts, and is overwritten round and round.
pub fn overwrite(folder: &Path, load: Load) -> Result<f64> {
    let mut file = File::create(folder.join("log"))?;
    (0..PREALLOCATED >> 16).try_for_each(|_| file.write_all(&[0; 1 << 16]))?;
    file.sync_all()?;
    file.rewind()?;
    write(file, load, PREALLOCATED)
}

fn write(mut file: File, load: Load, size: u64) -> Result<f64> {
    let (mut bytes, mut end) = (Vec::new(), 0);
    rate(load.jobs, || {
        bytes.clear();
        load.batch().for_each(|job| job.write_cbor(&mut bytes));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        end += bytes.len() as u64;
        if end > size {
            file.rewind()?;
            end = bytes.len() as u64;
        }
        Ok(file.write_all(&bytes).and_then(|()| file.sync_data())?)
    })
}
