//! Which messages of a durable queue are in memory. The others have only their bookkeeping here.
//!
//! A short queue keeps the messages that it is given. A long queue leaves them on disk, and reads the
//! next stretch when a consumer reaches a message that is not in memory.
//!
//! # Invariant
//!
//! A read runs with the queue unlocked. While a read names a message, that message does not leave
//! memory for the disk. So a slot that is still empty when the read ends has not been delivered since
//! the read began, and the history that was read is not stale.

use std::sync::Arc;

use super::{Schedule, Status};
use crate::message::Message;
use crate::queue::RecordId;

/// The bytes of messages that a queue keeps in memory of its own accord.
const KEPT_BYTES: usize = 4 << 20;
/// Beyond this many bytes, messages that were read ahead and then overtaken go back to the disk.
const MAX_BYTES: usize = 2 * KEPT_BYTES;
/// The least that a message counts for, since it may have a page of slots to itself.
const MIN_COST: usize = 512;
/// Delayed and parked messages stay in memory only in a queue of fewer messages than this.
const SHORT_QUEUE: usize = 1024;

#[derive(Default)]
pub(super) struct Bodies {
    /// The cost of the stored messages that are in memory.
    bytes: usize,
    /// The records of each read in progress.
    reads: Vec<Arc<[RecordId]>>,
    /// Where the search for messages to drop goes on.
    #[cfg(feature = "durable")]
    next_to_drop: super::Slot,
}

fn cost<T>(record: RecordId) -> usize {
    (record.size() + size_of::<Message<T>>()).max(MIN_COST)
}

impl Bodies {
    #[inline]
    pub fn add<T>(&mut self, record: Option<RecordId>) {
        record.into_iter().for_each(|record| self.bytes += cost::<T>(record));
    }

    #[inline]
    pub fn remove<T>(&mut self, record: Option<RecordId>) {
        record.into_iter().for_each(|record| self.bytes -= cost::<T>(record));
    }

    fn is_being_read(&self, record: RecordId) -> bool {
        self.reads.iter().any(|read| read.contains(&record))
    }
}

impl<T> Schedule<T> {
    /// Whether a message that has just been inserted with this status should be in memory.
    #[inline]
    pub fn keeps_body(&self, record: Option<RecordId>, status: Status) -> bool {
        record.is_none_or(|record| self.keeps_stored_body(record, status))
    }

    fn keeps_stored_body(&self, record: RecordId, status: Status) -> bool {
        let (bytes, ready) =
            (self.bodies.bytes + cost::<T>(record), self.counts.available + self.counts.behind);
        match status {
            Status::Ready => {
                ready == 1 && self.bodies.bytes <= KEPT_BYTES
                    || bytes <= KEPT_BYTES && ready <= KEPT_BYTES / MIN_COST
            }
            Status::Returned => bytes <= MAX_BYTES || self.bodies.is_being_read(record),
            _ => {
                bytes <= KEPT_BYTES / 2 && self.counts.total < SHORT_QUEUE
                    || self.bodies.is_being_read(record)
            }
        }
    }
}

#[cfg(feature = "durable")]
mod reading {
    use super::super::slots::PAGE;
    use super::super::{Index, Slot};
    use super::*;

    /// One read fetches about this many bytes at most, or else one message.
    const READ_BYTES: usize = 2 << 20;

    /// Messages that are being read from the disk, in the order in which they are likely to be delivered.
    pub(crate) struct Read {
        pub slots: Vec<Slot>,
        pub records: Arc<[RecordId]>,
    }

    impl<T> Schedule<T> {
        /// The record of a slot in use whose message is only on disk.
        pub fn record_on_disk(&self, slot: Slot) -> Option<RecordId> {
            let page = self.slots.find_page(slot)?;
            page.record(slot)
                .filter(|_| page.node(slot).status != Status::Free && page.message(slot).is_none())
        }

        /// Chooses up to `slice` messages to read, unless the next message is in memory. If another caller
        /// is reading ahead already, this chooses only the `needed` messages.
        pub fn begin_read(&mut self, needed: usize, slice: usize) -> Option<Read> {
            let first = self.next(slice).ok()?.and_then(|slot| self.record_on_disk(slot))?;
            let max = if self.bodies.is_being_read(first) { needed.clamp(1, slice) } else { slice };
            let (mut slots, mut records, mut bytes) = (Vec::new(), Vec::new(), 0);
            for slot in self.likely_next(max) {
                let Some(record) = self.record_on_disk(slot) else { continue };
                bytes += record.size();
                if bytes > READ_BYTES && !slots.is_empty() {
                    break;
                }
                slots.push(slot);
                records.push(record);
            }
            let records = Arc::clone(self.bodies.reads.push_mut(records.into()));
            Some(Read { slots, records })
        }

        pub fn end_read(&mut self, read: &Read) {
            self.bodies.reads.retain(|records| !Arc::ptr_eq(records, &read.records));
        }

        /// The ready messages in their turn, and then some of the messages that wait for their keys.
        fn likely_next(&mut self, max: usize) -> Vec<Slot> {
            let mut slots = Vec::new();
            // The index shows only its first slot.
            while let Some((_, slot)) = self.indexes.first(Index::Returned).filter(|_| slots.len() < max) {
                self.detach(slot);
                slots.push(slot);
            }
            slots.iter().for_each(|slot| self.attach(*slot, Status::Returned));
            let has_returned = !slots.is_empty();
            slots.extend(self.ready.iter(&self.slots).take(max));
            if has_returned {
                slots.sort_by_key(|slot| {
                    let (level, seq) = self.rank(*slot);
                    (!level, seq)
                });
                slots.truncate(max);
            }
            let (count, for_each_key) = (slots.len(), (max - slots.len()) / slots.len().max(1));
            for position in 0..count {
                let (slot, page) = (slots[position], self.slots.page(slots[position]));
                let key = page.key(slot).filter(|_| page.node(slot).status.holds_key());
                if let Some(waiting) = key.map(|key| self.keys.waiting(key)) {
                    slots.extend(waiting.iter(&self.slots).take(for_each_key));
                }
            }
            slots
        }

        /// If too many messages are in memory, takes out some that are on disk too. It looks at `slice`
        /// pages at most, and spares the next message.
        pub fn take_excess(&mut self, slice: usize) -> Vec<Message<T>> {
            let (mut excess, next) = (Vec::new(), self.next(slice).ok().flatten());
            for _ in 0..slice.min(self.slots.end() as usize / PAGE) {
                if self.bodies.bytes <= MAX_BYTES || excess.len() >= 2 * slice {
                    break;
                }
                let Some(first) = self.next_page_with_messages(slice) else { break };
                for slot in (first..first + PAGE as Slot).filter(|slot| Some(*slot) != next) {
                    let page = self.slots.page_mut(slot);
                    let record = page.record(slot).filter(|_| page.message(slot).is_some());
                    if record.is_some_and(|record| !self.bodies.is_being_read(record)) {
                        excess.extend(page.take_message(slot));
                        self.bodies.remove::<T>(record);
                    }
                }
            }
            excess
        }

        /// The first slot of such a page, if there is one among the next `slice` pages.
        fn next_page_with_messages(&mut self, slice: usize) -> Option<Slot> {
            (0..slice).find_map(|_| {
                let first = self.bodies.next_to_drop % self.slots.end();
                self.bodies.next_to_drop = first + PAGE as Slot;
                self.slots.find_page(first).filter(|page| page.has_messages()).map(|_| first)
            })
        }
    }
}
