//! The changes that have gathered in memory for one commit.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::frame::{CommitBuffer, Kind, Record, encode_ranges};

/// A record that has no id yet.
#[derive(Clone)]
pub(crate) struct NewRecord {
    pub queue: u64,
    pub kind: Kind,
    pub payload: Vec<u8>,
}

/// A queue's number, and the id of one of its records.
pub(crate) type RecordKey = (u64, u64);

/// A message that is removed in the same commit that stores its copies.
#[derive(Clone)]
pub(super) struct Move {
    pub source: RecordKey,
    pub copies: Range<u64>,
}

#[derive(Default)]
pub(super) struct Batch {
    /// Records that a publisher waits for, by rising id. They get one try.
    pub publishes: Vec<(u64, NewRecord)>,
    /// Records that are written behind, by rising id. They are tried until they are written.
    pub behind: Vec<(u64, NewRecord)>,
    /// The latest state and the latest place of each subject. They are written behind.
    pub updates: HashMap<(u64, Kind), (u64, NewRecord)>,
    pub removals: Vec<RecordKey>,
    pub moves: Vec<Move>,
}

impl Batch {
    /// Whether anything is to be written behind.
    pub fn has_changes(&self) -> bool {
        self.behind.len() + self.updates.len() + self.removals.len() + self.moves.len() > 0
    }

    /// The most ids that [`Self::encode`] needs for removals.
    pub fn removal_count(&self) -> usize {
        self.removals.len() + self.moves.len()
    }

    pub fn forget_updates(&mut self, subject: u64) {
        if !self.updates.is_empty() {
            self.updates.remove(&(subject, Kind::State));
            self.updates.remove(&(subject, Kind::Place));
        }
    }

    /// Removals take their ids from `next_id`, which is above the id of every record here.
    pub fn encode(&self, mut next_id: u64, buffer: &mut CommitBuffer) {
        let mut records =
            Vec::from_iter(self.publishes.iter().chain(&self.behind).chain(self.updates.values()));
        records.sort_by_key(|(id, _)| *id);
        for (id, NewRecord { queue, kind, payload }) in records {
            buffer.push(Record { kind: *kind, id: *id, queue: *queue, payload });
        }
        let mut removals = self.removals.clone();
        removals.extend(self.moves.iter().map(|moved| moved.source));
        removals.sort_unstable();
        removals.dedup();
        for of_queue in removals.chunk_by(|a, b| a.0 == b.0) {
            let payload = &encode_ranges(&Vec::from_iter(of_queue.iter().map(|(_, id)| *id)));
            buffer.push(Record { kind: Kind::Removal, id: next_id, queue: of_queue[0].0, payload });
            next_id += 1;
        }
    }

    /// After a failed commit: the removals that need no record to be written first, and the changes
    /// that must be tried again. A moved message waits for its copies, unless they are removed too.
    pub fn split_after_failure(&self) -> (Vec<RecordKey>, Self) {
        let (mut removals, mut rest) = (self.removals.clone(), Self::default());
        let mut removed = HashSet::from_iter(removals.iter().map(|(_, id)| *id));
        let is_live = |removed: &HashSet<u64>, id, record: &NewRecord| {
            !removed.contains(&id) && !removed.contains(&record.queue)
        };
        // Latest first, because a copy may have been moved in its turn.
        for moved in self.moves.iter().rev() {
            let copies = &self.behind[self.behind.partition_point(|(id, _)| *id < moved.copies.start)..];
            let mut copies = copies.iter().take_while(|(id, _)| *id < moved.copies.end);
            let has_live_copy = copies.any(|(id, copy)| is_live(&removed, *id, copy));
            if has_live_copy {
                rest.moves.push(moved.clone());
            } else {
                removed.insert(moved.source.1);
                removals.push(moved.source);
            }
        }
        rest.moves.reverse();
        rest.behind.extend(self.behind.iter().filter(|(id, record)| is_live(&removed, *id, record)).cloned());
        let updates =
            self.updates.iter().filter(|((subject, _), (_, record))| is_live(&removed, *subject, record));
        rest.updates.extend(updates.map(|(key, update)| (*key, update.clone())));
        (removals, rest)
    }

    pub fn find_behind(&self, id: u64) -> Option<&NewRecord> {
        self.behind.binary_search_by_key(&id, |(id, _)| *id).ok().map(|at| &self.behind[at].1)
    }

    pub fn append(&mut self, later: Self) {
        self.publishes.extend(later.publishes);
        self.behind.extend(later.behind);
        self.updates.extend(later.updates);
        self.removals.extend(later.removals);
        self.moves.extend(later.moves);
    }
}
