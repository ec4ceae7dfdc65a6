//! Where each record is, and which records are live.
//!
//! # Invariant
//!
//! Ids rise from the first record of the first segment to the last record of the last. Compaction
//! keeps that order, so a record is found by two binary searches.
//!
//! A record is live until it is removed or its queue is. A state or a place also ends when its
//! subject does, or when a later record of its kind replaces it.

use std::ops::Range;

use foldhash::HashSet;

use super::frame::{Commit, Kind, Record};
use super::segment::{Links, Segment, Slot};

#[derive(Default)]
pub(super) struct Index {
    /// Only the last segment may be empty.
    pub segments: Vec<Segment>,
    /// The numbers of the live queues.
    pub queues: HashSet<u64>,
}

/// The bytes to read for one record. They may run on past the record's end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    pub file: u64,
    pub start: u64,
    pub end: u64,
}

/// A live record.
pub(super) struct Located {
    pub location: Location,
    pub state: Option<u64>,
    pub place: Option<u64>,
}

impl Index {
    /// The position of the last segment whose first id is at most `id`.
    fn segment_of(&self, id: u64) -> Option<usize> {
        (self.segments.partition_point(|segment| segment.ids.first().is_some_and(|first| first <= id)))
            .checked_sub(1)
    }

    /// The segment's position and the slot of a record that has not been removed.
    pub fn find(&self, id: u64) -> Option<(usize, Slot)> {
        let position = self.segment_of(id)?;
        let segment = &self.segments[position];
        let slot = segment.ids.search(id).ok()?;
        (!segment.is_removed(slot)).then_some((position, slot))
    }

    pub fn locate(&self, id: u64) -> Option<Located> {
        let (position, slot) = self.find(id)?;
        let segment = &self.segments[position];
        let Range { start, end } = segment.extent(slot);
        Some(Located {
            location: Location { file: segment.number, start, end: end.min(segment.length()) },
            state: segment.states.get(slot, id),
            place: segment.places.get(slot, id),
        })
    }

    /// Takes in a commit that is on disk at the end of the last segment.
    pub fn apply(&mut self, commit: Commit<'_>) {
        commit.records().for_each(|(record, extent)| self.add(record, extent));
    }

    /// Takes in one record. A record that the manifest has already marked as removed stays removed.
    pub fn add(&mut self, record: Record<'_>, extent: Range<u64>) {
        let Some(last) = self.segments.len().checked_sub(1) else { return };
        let bytes = extent.end - extent.start;
        let slot = self.segments[last].push(record.id, extent);
        if self.segments[last].is_removed(slot) {
            return;
        }
        let is_live = match record.kind {
            Kind::Queue => self.queues.insert(record.queue),
            Kind::Removal => return record.ranges().for_each(|ids| self.remove(record.queue, ids)),
            _ if !self.queues.contains(&record.queue) => false,
            Kind::Message | Kind::Deduplication | Kind::Binding => true,
            Kind::State => self.link(record, |segment| &mut segment.states),
            Kind::Place => self.link(record, |segment| &mut segment.places),
        };
        if is_live {
            self.segments[last].count_live(record.queue, bytes);
        } else {
            self.segments[last].mark_removed(slot);
        }
    }

    /// Returns whether the subject of `record` is live.
    fn link(&mut self, record: Record<'_>, links: fn(&mut Segment) -> &mut Links) -> bool {
        let Some((subject, _)) = record.subject().filter(|(subject, _)| *subject < record.id) else {
            return false;
        };
        let Some((position, slot)) = self.find(subject) else { return false };
        let slots = self.segments[position].ids.len();
        let links = links(&mut self.segments[position]);
        let replaced = links.get(slot, subject);
        links.set(slot, subject, record.id, slots);
        self.remove_linked(record.queue, replaced);
        true
    }

    fn remove_linked(&mut self, queue: u64, id: Option<u64>) {
        if let Some((position, slot)) = id.and_then(|id| self.find(id)) {
            self.segments[position].remove(queue, slot);
        }
    }

    /// Removes those of `ids` that are live. They must belong to `queue`.
    pub fn remove(&mut self, queue: u64, ids: Range<u64>) {
        for position in self.segment_of(ids.start).unwrap_or(0)..=self.segment_of(ids.end).unwrap_or(0) {
            let Some(segment) = self.segments.get(position) else { break };
            let [first, end] = [ids.start, ids.end].map(|id| segment.ids.search(id).unwrap_or_else(|at| at));
            (first..end).for_each(|slot| self.remove_slot(queue, position, slot));
        }
        if ids.contains(&queue) && self.queues.remove(&queue) {
            self.segments.iter_mut().for_each(|segment| segment.remove_queue(queue));
        }
    }

    fn remove_slot(&mut self, queue: u64, position: usize, slot: Slot) {
        let segment = &mut self.segments[position];
        let Some(id) = segment.ids.get(slot).filter(|_| !segment.is_removed(slot)) else { return };
        segment.remove(queue, slot);
        for linked in [segment.states.get(slot, id), segment.places.get(slot, id)] {
            self.remove_linked(queue, linked);
        }
    }

    /// Puts `copy` in the place of the segments numbered `sources`. The copy holds the records that
    /// were live when they were read, and `queues` gives the queue of each.
    pub fn replace(&mut self, sources: &[u64], mut copy: Segment, queues: &[u64]) {
        let slots = copy.ids.len();
        for (slot, &queue) in queues.iter().enumerate() {
            let id = copy.ids.get(slot).unwrap_or_default();
            let Some(original) = self.locate(id).filter(|_| self.queues.contains(&queue)) else {
                copy.mark_removed(slot);
                continue;
            };
            let extent = copy.extent(slot);
            copy.count_live(queue, extent.end - extent.start);
            original.state.into_iter().for_each(|state| copy.states.set(slot, id, state, slots));
            original.place.into_iter().for_each(|place| copy.places.set(slot, id, place, slots));
        }
        copy.shrink_to_fit();
        self.segments.retain(|segment| !sources.contains(&segment.number));
        let before = copy.ids.first().and_then(|first| self.segment_of(first));
        self.segments.insert(before.map_or(0, |position| position + 1), copy);
    }
}
