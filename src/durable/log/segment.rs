//! What the log keeps in memory about one segment file: about four bytes for each record, and four
//! more if any record in the segment has a state, or a place.

use std::ops::Range;

use foldhash::HashMap;

use super::frame::COMMIT_HEADER;
use super::rising::RisingList;

/// A record's position among the records of its segment.
pub(super) type Slot = usize;

/// The name does not end in `.log`, which would invite scripts that clean up logs.
pub(super) fn file_name(number: u64) -> String {
    format!("{number:010}.segment")
}

pub(super) fn file_number(name: &str) -> Option<u64> {
    name.strip_suffix(".segment")?.parse().ok().filter(|number| file_name(*number) == name)
}

#[derive(Default)]
pub(super) struct Segment {
    /// The number in the file's name.
    pub number: u64,
    /// A random number that the headers of its commits depend on.
    pub salt: u32,
    pub ids: RisingList,
    offsets: RisingList,
    /// Where the next record would start.
    next_offset: u64,
    /// A bit for each slot, as far as the last removed record.
    pub removed: Vec<u8>,
    pub states: Links,
    pub places: Links,
    /// The bytes of live records, by queue.
    live_by_queue: HashMap<u64, u64>,
    live: u64,
}

impl Segment {
    pub fn new(number: u64, salt: u32) -> Self {
        Self { number, salt, ..Self::default() }
    }

    /// The bytes of all its commits.
    pub fn length(&self) -> u64 {
        self.next_offset.saturating_sub(COMMIT_HEADER as u64)
    }

    /// The bytes of its live records.
    pub fn live(&self) -> u64 {
        self.live
    }

    pub fn garbage(&self) -> u64 {
        self.length().saturating_sub(self.live)
    }

    /// Adds a record that is not yet counted as live.
    pub fn push(&mut self, id: u64, extent: Range<u64>) -> Slot {
        self.ids.push(id);
        self.offsets.push(extent.start);
        self.next_offset = extent.end;
        self.ids.len() - 1
    }

    pub fn count_live(&mut self, queue: u64, bytes: u64) {
        *self.live_by_queue.entry(queue).or_default() += bytes;
        self.live += bytes;
    }

    /// The range that [`Self::push`] was given.
    pub fn extent(&self, slot: Slot) -> Range<u64> {
        let offset = |slot| self.offsets.get(slot).unwrap_or(self.next_offset);
        offset(slot)..offset(slot + 1)
    }

    pub fn is_removed(&self, slot: Slot) -> bool {
        self.removed.get(slot / 8).is_some_and(|bits| bits & (1 << (slot % 8)) != 0)
    }

    pub fn mark_removed(&mut self, slot: Slot) {
        if self.removed.len() <= slot / 8 {
            self.removed.resize(slot / 8 + 1, 0);
        }
        self.removed[slot / 8] |= 1 << (slot % 8);
    }

    /// Removes a record that was counted as live.
    pub fn remove(&mut self, queue: u64, slot: Slot) {
        self.mark_removed(slot);
        let extent = self.extent(slot);
        if let Some(of_queue) = self.live_by_queue.get_mut(&queue) {
            let bytes = (extent.end - extent.start).min(*of_queue);
            *of_queue -= bytes;
            self.live -= bytes;
        }
    }

    pub fn remove_queue(&mut self, queue: u64) {
        self.live -= self.live_by_queue.remove(&queue).unwrap_or(0);
    }

    pub fn shrink_to_fit(&mut self) {
        self.ids.shrink_to_fit();
        self.offsets.shrink_to_fit();
        self.states.distances.shrink_to_fit();
        self.places.distances.shrink_to_fit();
    }
}

/// For each record of a segment, the id of a later record about it.
#[derive(Default)]
pub(super) struct Links {
    /// The later id less the record's own, or 0 for no link, or [`Self::FAR`].
    distances: Vec<u32>,
    far: HashMap<Slot, u64>,
}

impl Links {
    const FAR: u32 = u32::MAX;

    /// `id` is that of the record in `slot`.
    pub fn get(&self, slot: Slot, id: u64) -> Option<u64> {
        match *self.distances.get(slot)? {
            0 => None,
            Self::FAR => self.far.get(&slot).copied(),
            distance => Some(id + u64::from(distance)),
        }
    }

    /// `slots` is how many records the segment has.
    pub fn set(&mut self, slot: Slot, id: u64, later: u64, slots: usize) {
        if self.distances.len() <= slot {
            self.distances.reserve_exact(slots.next_multiple_of(1024) - self.distances.len());
            self.distances.resize(slots, 0);
        }
        self.distances[slot] = u32::try_from(later - id).unwrap_or(Self::FAR);
        if self.distances[slot] == Self::FAR {
            self.far.insert(slot, later);
        }
    }
}
