//! The messages that need more than their turn: a deadline, a delay, a priority, a key, a weight, a
//! record on disk or a second delivery. This is a plain data structure, with no lock and no clock.
//!
//! Each message stays in one slot. Its [`Status`] says which list and which indexes name that slot,
//! and only [`Schedule::attach`] and [`Schedule::detach`] change a status.
//!
//! # Ordering keys
//!
//! A key is held by one message at a time: an unsettled message, or one whose status
//! [holds a key](Status::holds_key). A ready message asks for its key only when its turn comes, so the
//! table of keys stays as small as the work in hand. In a queue with priorities a later message's turn
//! could come first, so there every message asks on arrival.

mod bodies;
mod index;
mod keys;
mod list;
mod search;
mod slots;
mod status;

use std::collections::BTreeMap;

use foldhash::HashMap;

pub(crate) use search::Unfinished;
pub(crate) use slots::Slot;
pub(crate) use status::{Counts, Status};

use super::{Entry, OrderingKey, Removed};
use crate::message::{DeathReason, Message, Obstacle};
use crate::options::{Overflow, QueueOptions};
use crate::timer::{Date, Time};
use bodies::Bodies;
use index::{Index, Indexes};
use keys::Keys;
use list::{List, PriorityLists};
use slots::{Node, Slots};

/// Where a message comes into the schedule.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub level: u8,
    /// `Ready` or `Scheduled` for a new message, and otherwise what a settled message has become.
    pub status: Status,
    /// When the delay ends, if the status is a delayed one.
    pub due: Time,
}

pub(crate) struct Schedule<T> {
    slots: Slots<T>,
    ready: PriorityLists,
    due: List,
    indexes: Indexes,
    /// Parked dead letters that wait for room, by the queue that they wait for and then by age.
    blocked: BTreeMap<(u64, u64), Slot>,
    keys: Keys,
    bodies: Bodies,
    asks_keys_on_arrival: bool,
    evicts: bool,
    /// How many sweeps have begun.
    sweeps: u32,
    pub counts: Counts,
    /// How many messages are parked for each cause.
    pub parked_causes: HashMap<(DeathReason, Obstacle), usize>,
    pub weight: u128,
}

impl<T> Schedule<T> {
    #[cold]
    pub fn new(options: &QueueOptions) -> Box<Self> {
        let asks_keys_on_arrival = options.ordered_by && options.max_priority.is_some();
        let (slots, ready, due, indexes, blocked, counts) = Default::default();
        Box::new(Self {
            slots,
            ready,
            due,
            indexes,
            blocked,
            keys: Keys::new(asks_keys_on_arrival),
            bodies: Bodies::default(),
            asks_keys_on_arrival,
            evicts: options.overflow == Overflow::DropOldest,
            sweeps: 0,
            counts,
            parked_causes: HashMap::default(),
            weight: 0,
        })
    }

    /// Adds a message's bookkeeping. [`Self::message_place`] takes the message, unless it is on disk.
    #[inline]
    pub fn insert(&mut self, entry: &Entry, Placement { level, status, due }: Placement) -> Slot {
        let (slot, page) =
            self.slots.insert(Node { seq: entry.seq, sweep: self.sweeps, level, ..Node::FREE }, entry);
        page.set_due(slot, due);
        self.weight += entry.weight as u128;
        self.start_waiting(slot, status);
        slot
    }

    /// Like [`Self::insert`], for a message that should hold its key and does not hold it yet.
    pub fn insert_without_key(&mut self, entry: &Entry, placement: Placement) -> Slot {
        while let Some(earlier) =
            self.ready.highest().filter(|slot| entry.key.is_some() && self.seq(*slot) < entry.seq)
        {
            self.detach(earlier);
            self.ask_for_key(earlier, Status::Returned);
        }
        let slot = self.insert(entry, placement);
        self.detach(slot);
        self.ask_for_key(slot, placement.status);
        slot
    }

    /// The place for the message of a slot that has none in memory. The caller must fill the place.
    #[inline]
    pub fn message_place(&mut self, slot: Slot) -> &mut Option<Message<T>> {
        let page = self.slots.page_mut(slot);
        self.bodies.add::<T>(page.record(slot));
        page.message_place(slot)
    }

    /// Takes out the message that [`Self::next`] gave. The message holds its key until it comes back,
    /// or until [`Self::release_key`].
    #[inline]
    pub fn hand_out(&mut self, slot: Slot, take: impl FnOnce(Entry, Message<T>)) {
        self.detach_with_key(slot);
        let page = self.slots.page_mut(slot);
        let entry = page.entry(slot);
        // Straight from the page to the taker, since each copy on the way would stall the processor.
        page.hand_over(slot, |message| take(entry, message));
        self.free(slot, &entry, true);
    }

    /// Takes out any message for good, and passes on its key.
    pub fn remove(&mut self, slot: Slot) -> Removed<T> {
        if self.detach(slot).holds_key() {
            self.release_key(self.slots.page(slot).key(slot));
        }
        let page = self.slots.page_mut(slot);
        let removed = Removed { entry: page.entry(slot), message: page.take_message(slot) };
        self.free(slot, &removed.entry, removed.message.is_some());
        removed
    }

    /// Gives a key to the next message that waits for the key.
    #[inline]
    pub fn release_key(&mut self, key: Option<OrderingKey>) {
        let Some(key) = key else { return };
        match self.keys.waiting(key).first() {
            Some(next) => self.set_status(next, Status::Returned),
            None => self.keys.free(key),
        }
    }

    /// For changes that neither take nor give up a key.
    pub fn set_status(&mut self, slot: Slot, status: Status) {
        self.detach(slot);
        self.start_waiting(slot, status);
    }

    pub fn set_date(&mut self, slot: Slot, date: Date) {
        self.slots.page_mut(slot).dates.set(slot, date.0.get());
    }

    /// Moves the end of a delay. A scheduled message's time to live starts there, so its expiry moves too.
    pub fn move_due(&mut self, slot: Slot, due: Time) {
        let status = self.detach(slot);
        let page = self.slots.page_mut(slot);
        if status == Status::Scheduled && page.expires(slot) != Time::NEVER {
            page.set_expires(slot, due.after(page.expires(slot).since(page.due(slot))));
        }
        page.set_due(slot, due);
        self.start_waiting(slot, status);
    }

    /// Makes a scheduled or parked message ready, at the back of the queue.
    pub fn send_to_back(&mut self, slot: Slot, seq: u64, expires: Time) {
        self.detach(slot);
        let page = self.slots.page_mut(slot);
        page.node_mut(slot).seq = seq;
        page.set_expires(slot, expires);
        self.start_waiting(slot, Status::Ready);
    }

    #[inline]
    fn start_waiting(&mut self, slot: Slot, status: Status) {
        if status == Status::Ready && self.asks_keys_on_arrival {
            self.ask_for_key(slot, Status::Returned);
        } else {
            self.attach(slot, status);
        }
        self.indexes.add(Index::Expiring, self.slots.page(slot), slot);
    }

    /// Gives a detached message `status` if its key is free, and otherwise a place behind the holder.
    fn ask_for_key(&mut self, slot: Slot, status: Status) {
        let has_key = self.slots.page(slot).key(slot).is_none_or(|key| self.keys.hold(key));
        self.attach(slot, if has_key { status } else { Status::Behind });
    }

    /// Detaches a message whose key is free, or its own, and has the message hold that key.
    #[inline]
    fn detach_with_key(&mut self, slot: Slot) {
        if self.detach(slot) == Status::Ready
            && let Some(key) = self.slots.page(slot).key(slot)
        {
            self.keys.hold(key);
        }
    }

    #[inline]
    fn attach(&mut self, slot: Slot, status: Status) {
        let node = self.slots.page_mut(slot).node_mut(slot);
        node.status = status;
        let level = node.level;
        self.counts.add(status);
        if status == Status::Ready {
            self.ready.push(&mut self.slots, level, slot);
        } else {
            self.attach_elsewhere(slot, status);
        }
    }

    fn attach_elsewhere(&mut self, slot: Slot, status: Status) {
        let page = self.slots.page(slot);
        if self.evicts {
            self.indexes.add(Index::Evictable, page, slot);
            self.indexes.add(Index::EvictableScheduled, page, slot);
        }
        match status {
            Status::Free | Status::Ready => {}
            Status::Returned => self.indexes.add(Index::Returned, page, slot),
            Status::Scheduled | Status::Retrying | Status::Postponed => {
                self.indexes.add(Index::Delayed, page, slot)
            }
            Status::Parked(reason, obstacle) => {
                *self.parked_causes.entry((reason, obstacle)).or_default() += 1;
                self.indexes.add(Index::Parked, page, slot);
                self.blocked.extend(self.blocked_key(slot, status).map(|key| (key, slot)));
            }
            Status::Due | Status::DueAgain => self.due.push(&mut self.slots, slot),
            Status::Behind => self.keys.add_waiter(&mut self.slots, slot),
        }
    }

    /// Returns the status that the message had.
    #[inline]
    fn detach(&mut self, slot: Slot) -> Status {
        let node = self.slots.page_mut(slot).node_mut(slot);
        let (status, level) = (std::mem::replace(&mut node.status, Status::Free), node.level);
        self.counts.remove(status);
        if status == Status::Ready {
            self.ready.remove(&mut self.slots, level, slot);
        } else {
            self.detach_from_elsewhere(slot, status);
        }
        status
    }

    fn detach_from_elsewhere(&mut self, slot: Slot, status: Status) {
        if self.evicts {
            self.indexes.remove(Index::Evictable, &self.slots, slot);
            self.indexes.remove(Index::EvictableScheduled, &self.slots, slot);
        }
        match status {
            Status::Free | Status::Ready => {}
            Status::Returned => self.indexes.remove(Index::Returned, &self.slots, slot),
            Status::Scheduled | Status::Retrying | Status::Postponed => {
                self.indexes.remove(Index::Delayed, &self.slots, slot);
            }
            Status::Parked(reason, obstacle) => {
                *self.parked_causes.entry((reason, obstacle)).or_default() -= 1;
                self.indexes.remove(Index::Parked, &self.slots, slot);
                self.blocked_key(slot, status).and_then(|key| self.blocked.remove(&key));
            }
            Status::Due | Status::DueAgain => self.due.remove(&mut self.slots, slot),
            Status::Behind => self.keys.remove_waiter(&mut self.slots, slot),
        }
    }

    /// A parked message has no delay, so its `due` names the queue that it waits for instead.
    fn blocked_key(&self, slot: Slot, status: Status) -> Option<(u64, u64)> {
        let page = self.slots.page(slot);
        status.is_blocked().then(|| (page.due(slot).0, page.node(slot).seq))
    }

    #[inline]
    fn free(&mut self, slot: Slot, entry: &Entry, was_in_memory: bool) {
        self.slots.remove(slot);
        self.weight -= entry.weight as u128;
        self.bodies.remove::<T>(entry.record.filter(|_| was_in_memory));
        if self.counts.total == 0 && self.slots.is_oversized() {
            self.release_burst();
        }
    }

    #[cold]
    fn release_burst(&mut self) {
        (self.slots, self.indexes) = Default::default();
    }
}
