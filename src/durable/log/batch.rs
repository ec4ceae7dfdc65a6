//! The changes that have gathered in memory for one commit.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::frame::{CommitBuffer, Kind, Record, encode_ranges};
use super::wire::{SmallBytes, put_number};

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

/// A state or a place.
#[derive(Clone)]
pub(super) struct Update {
    pub id: u64,
    pub queue: u64,
    /// What follows the subject in the payload.
    pub bytes: SmallBytes,
}

/// The latest update of each subject. Most are replaced or forgotten before they are written.
pub(super) type Updates = HashMap<u64, Update>;

#[derive(Default)]
pub(super) struct Batch {
    /// Records that a publisher waits for, by rising id. They get one try.
    pub publishes: Vec<(u64, NewRecord)>,
    /// Records that are written behind, by rising id. They are tried until they are written.
    pub behind: Vec<(u64, NewRecord)>,
    /// Written behind, as are the rest.
    pub states: Updates,
    pub places: Updates,
    pub removals: Vec<RecordKey>,
    pub moves: Vec<Move>,
}

impl Batch {
    /// Whether anything is to be written behind.
    pub fn has_changes(&self) -> bool {
        self.behind.len() + self.states.len() + self.places.len() + self.removals.len() + self.moves.len() > 0
    }

    /// The most ids that [`Self::encode`] needs for removals.
    pub fn removal_count(&self) -> usize {
        self.removals.len() + self.moves.len()
    }

    pub fn forget_updates(&mut self, subject: u64) {
        for updates in [&mut self.states, &mut self.places].into_iter().filter(|updates| !updates.is_empty())
        {
            updates.remove(&subject);
        }
    }

    /// Removals take their ids from `next_id`, which is above the id of every record here.
    pub fn encode(&self, mut next_id: u64, buffer: &mut CommitBuffer) {
        let mut updates = Vec::new();
        for (kind, of_kind) in [(Kind::State, &self.states), (Kind::Place, &self.places)] {
            for (subject, Update { id, queue, bytes }) in of_kind {
                let mut payload = Vec::with_capacity(10 + bytes.len());
                put_number(&mut payload, *subject);
                payload.extend_from_slice(bytes);
                updates.push((*id, NewRecord { queue: *queue, kind, payload }));
            }
        }
        let mut records = Vec::from_iter(self.publishes.iter().chain(&self.behind).chain(&updates));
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
        let is_live = |removed: &HashSet<u64>, id, queue| !removed.contains(&id) && !removed.contains(&queue);
        // Latest first, because a copy may have been moved in its turn.
        for moved in self.moves.iter().rev() {
            let copies = &self.behind[self.behind.partition_point(|(id, _)| *id < moved.copies.start)..];
            let mut copies = copies.iter().take_while(|(id, _)| *id < moved.copies.end);
            let has_live_copy =
                copies.any(|(id, copy)| copy.kind == Kind::Message && is_live(&removed, *id, copy.queue));
            if has_live_copy {
                rest.moves.push(moved.clone());
            } else {
                removed.insert(moved.source.1);
                removals.push(moved.source);
            }
        }
        rest.moves.reverse();
        rest.behind
            .extend(self.behind.iter().filter(|(id, record)| is_live(&removed, *id, record.queue)).cloned());
        (rest.states, rest.places) = (self.states.clone(), self.places.clone());
        for updates in [&mut rest.states, &mut rest.places] {
            updates.retain(|subject, update| is_live(&removed, *subject, update.queue));
        }
        (removals, rest)
    }

    pub fn find_behind(&self, id: u64) -> Option<&NewRecord> {
        self.behind.binary_search_by_key(&id, |(id, _)| *id).ok().map(|at| &self.behind[at].1)
    }

    pub fn append(&mut self, later: Self) {
        self.publishes.extend(later.publishes);
        self.behind.extend(later.behind);
        self.states.extend(later.states);
        self.places.extend(later.places);
        self.removals.extend(later.removals);
        self.moves.extend(later.moves);
    }
}
