//! The bytes of a segment file: a series of commits, each a header and then records.
//!
//! Every record has a checksum of its own, so one record can be read and checked alone. A commit
//! counts only if its header and all of its records are sound.

use std::ops::Range;

use super::wire::{Cursor, put_number};

pub(super) const COMMIT_HEADER: usize = 16;
const RECORD_HEADER: usize = 8;
/// The size of a record with an empty payload.
pub(super) const SMALLEST_RECORD: u64 = RECORD_HEADER as u64 + 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// Declares a queue. The payload is the name, and the record's id is the queue's number.
    Queue = 1,
    Message = 2,
    /// The id of a message or a queue, and then its state. It replaces any earlier state.
    State = 3,
    /// The id of a message, and then a note. The id of this record is the message's new place in its queue.
    Place = 4,
    /// Ranges of ids that are no longer live.
    Removal = 5,
    /// A message's id, which its queue remembers for deduplication.
    Deduplication = 6,
    /// One of a queue's bindings.
    Binding = 7,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        let all = [
            Self::Queue,
            Self::Message,
            Self::State,
            Self::Place,
            Self::Removal,
            Self::Deduplication,
            Self::Binding,
        ];
        all.get(usize::from(byte).checked_sub(1)?).copied()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub kind: Kind,
    pub id: u64,
    pub queue: u64,
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads the record that `bytes` start with, if the record is sound.
    pub fn read_checked(bytes: &'a [u8]) -> Option<Self> {
        Self::read(&mut Cursor(bytes), true)
    }

    #[inline]
    fn read(cursor: &mut Cursor<'a>, must_check: bool) -> Option<Self> {
        let checksum = u32::from_le_bytes(cursor.array()?);
        let checked = cursor.0;
        let length = u32::from_le_bytes(cursor.array()?);
        let mut fields = Cursor(cursor.take(length.into())?);
        if must_check && checksum_of(&checked[..4 + fields.0.len()]) != checksum {
            return None;
        }
        let (kind, id, queue) = (Kind::from_byte(fields.byte()?)?, fields.number()?, fields.number()?);
        Some(Self { kind, id, queue, payload: fields.0 })
    }

    /// For a state or a place: the id that the record is about, and the rest of the payload.
    pub fn subject(&self) -> Option<(u64, &'a [u8])> {
        let mut cursor = Cursor(self.payload);
        Some((cursor.number()?, cursor.0))
    }

    /// For a removal: the ids that are removed.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<'a> {
        let (mut cursor, mut end) = (Cursor(self.payload), 0_u64);
        std::iter::from_fn(move || {
            let start = end.checked_add(cursor.number()?)?;
            end = start.checked_add(cursor.number()?)?;
            Some(start..end)
        })
    }
}

#[inline]
fn checksum_of(bytes: &[u8]) -> u32 {
    // Making a hasher asks which instructions the processor has. A copy does not.
    static BLANK: std::sync::LazyLock<crc32fast::Hasher> = std::sync::LazyLock::new(crc32fast::Hasher::new);
    let mut hasher = BLANK.clone();
    hasher.update(bytes);
    hasher.finalize()
}

/// The payload of a removal. `ids` must be rising.
pub(super) fn encode_ranges(ids: &[u64]) -> Vec<u8> {
    let (mut bytes, mut end) = (Vec::new(), 0);
    for run in ids.chunk_by(|id, next| id + 1 == *next) {
        put_number(&mut bytes, run[0] - end);
        put_number(&mut bytes, run.len() as u64);
        end = run[0] + run.len() as u64;
    }
    bytes
}

/// A commit that is being put together in memory.
pub(super) struct CommitBuffer(Vec<u8>);

impl Default for CommitBuffer {
    fn default() -> Self {
        Self(vec![0; COMMIT_HEADER])
    }
}

impl CommitBuffer {
    pub fn clear(&mut self) {
        self.0.truncate(COMMIT_HEADER);
        self.0.shrink_to(2 << 20);
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == COMMIT_HEADER
    }

    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    /// Ids must rise, and a payload must be well under 4 GiB.
    pub fn push(&mut self, record: Record<'_>) {
        let (start, bytes) = (self.0.len(), &mut self.0);
        bytes.extend_from_slice(&[0; RECORD_HEADER]);
        bytes.push(record.kind as u8);
        put_number(bytes, record.id);
        put_number(bytes, record.queue);
        bytes.extend_from_slice(record.payload);
        let length = (bytes.len() - start - RECORD_HEADER) as u32;
        bytes[start + 4..][..4].copy_from_slice(&length.to_le_bytes());
        let checksum = checksum_of(&bytes[start + 4..]);
        bytes[start..][..4].copy_from_slice(&checksum.to_le_bytes());
    }

    /// Fills in the header for a commit at `offset` in the segment that has this `salt`.
    pub fn finish(&mut self, salt: u32, offset: u64) -> Commit<'_> {
        let header = commit_header(salt, offset, self.size() - COMMIT_HEADER as u64);
        self.0[..COMMIT_HEADER].copy_from_slice(&header);
        Commit { offset, bytes: &self.0 }
    }
}

/// The header depends on its segment and offset, so no message body can pass for a header.
fn commit_header(salt: u32, offset: u64, length: u64) -> [u8; COMMIT_HEADER] {
    let mut header = [0; COMMIT_HEADER];
    header[..4].copy_from_slice(&marker(salt, offset));
    header[4..12].copy_from_slice(&length.to_le_bytes());
    let checksum = checksum_of(&header[..12]);
    header[12..].copy_from_slice(&checksum.to_le_bytes());
    header
}

fn marker(salt: u32, offset: u64) -> [u8; 4] {
    (salt ^ offset as u32).to_le_bytes()
}

/// The length of the records that follow, if `segment` has a sound header at `offset`.
fn read_header(segment: &[u8], salt: u32, offset: usize) -> Option<u64> {
    let header = segment.get(offset..)?.first_chunk::<COMMIT_HEADER>()?;
    let length = u64::from_le_bytes(*header[4..].first_chunk()?);
    (header.starts_with(&marker(salt, offset as u64))
        && *header == commit_header(salt, offset as u64, length))
    .then_some(length)
}

/// Whether any commit starts after `offset`. A commit is written only once the commit before it is
/// synced, so a later header proves that a fault at `offset` is damage and not an unfinished write.
pub(super) fn has_commit_after(segment: &[u8], salt: u32, offset: usize) -> bool {
    (offset + 1..segment.len()).any(|later| read_header(segment, salt, later).is_some())
}

/// A sound commit.
#[derive(Clone, Copy)]
pub(super) struct Commit<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

impl<'a> Commit<'a> {
    /// The sound commits that `segment` starts with.
    pub fn read_all(segment: &'a [u8], salt: u32) -> impl Iterator<Item = Self> {
        let first = Self::read(segment, salt, 0);
        std::iter::successors(first, move |commit| Self::read(segment, salt, commit.end() as usize))
    }

    fn read(segment: &'a [u8], salt: u32, offset: usize) -> Option<Self> {
        let length = read_header(segment, salt, offset)?;
        let bytes = Cursor(&segment[offset..]).take(length.checked_add(COMMIT_HEADER as u64)?)?;
        let mut records = Cursor(&bytes[COMMIT_HEADER..]);
        loop {
            Record::read(&mut records, true)?;
            if records.0.is_empty() {
                return Some(Self { offset: offset as u64, bytes });
            }
        }
    }

    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    /// Each record, and the range from its start to where the next record would start. The range of
    /// the last record includes the next commit's header.
    pub fn records(self) -> impl Iterator<Item = (Record<'a>, Range<u64>)> {
        let mut cursor = Cursor(&self.bytes[COMMIT_HEADER..]);
        std::iter::from_fn(move || {
            let start = self.end() - cursor.0.len() as u64;
            let record = Record::read(&mut cursor, false)?;
            let header = if cursor.0.is_empty() { COMMIT_HEADER as u64 } else { 0 };
            Some((record, start..self.end() - cursor.0.len() as u64 + header))
        })
    }
}
