//! Where the schedule keeps its messages: numbered slots, in pages of 64.
//!
//! A page stores only the fields that some message in the page uses, and no body that is on disk.
//! Pages come and go one at a time, so no call ever copies or frees a whole backlog.

use std::num::NonZero;

use super::Status;
use crate::message::Message;
use crate::queue::{Entry, RecordId};
use crate::sync::drop_each;
use crate::timer::Time;

pub(crate) type Slot = u32;

pub(super) const NO_SLOT: Slot = Slot::MAX;

pub(super) const PAGE: usize = 64;

/// The fields that every message has.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub seq: u64,
    /// The neighbours in a [`List`](super::list::List).
    pub earlier: Slot,
    pub later: Slot,
    /// How many sweeps had begun when the message came in.
    pub sweep: u32,
    /// The message's priority, as far as the queue cares.
    pub level: u8,
    pub status: Status,
}

impl Node {
    pub const FREE: Self =
        Self { seq: 0, earlier: NO_SLOT, later: NO_SLOT, sweep: 0, level: 0, status: Status::Free };
}

/// One field of a page's messages. It takes no memory while every value is 0.
#[derive(Default)]
pub(super) struct Column(Option<Box<[u64; PAGE]>>);

impl Column {
    #[inline]
    pub fn get(&self, slot: Slot) -> u64 {
        self.0.as_ref().map_or(0, |values| values[slot as usize % PAGE])
    }

    #[inline]
    pub fn set(&mut self, slot: Slot, value: u64) {
        if value != 0 || self.0.is_some() {
            self.0.get_or_insert_with(|| Box::new([0; PAGE]))[slot as usize % PAGE] = value;
        }
    }
}

/// Its methods take any slot number, and use the slot's position in its page.
pub(super) struct Page<T> {
    /// A bit for each slot that is in use.
    used: u64,
    /// A bit for each slot whose message is in memory.
    loaded: u64,
    messages: Vec<Option<Message<T>>>,
    /// Inverted, so that `Time::NEVER` is 0.
    expires: Column,
    due: Column,
    weights: Column,
    keys: Column,
    records: Column,
    identities: Column,
    /// The date at which a delay ends, if the delay was given as a date.
    pub dates: Column,
    nodes: [Node; PAGE],
}

/// A second panic in a body's `Drop`, during the first, would abort the process.
impl<T> Drop for Page<T> {
    fn drop(&mut self) {
        drop_each(self.messages.drain(..).flatten());
    }
}

impl<T> Page<T> {
    #[cold]
    fn new() -> Box<Self> {
        let (messages, expires, due, weights, keys, records, identities, dates) = Default::default();
        let nodes = [Node::FREE; PAGE];
        Box::new(Self {
            used: 0,
            loaded: 0,
            messages,
            expires,
            due,
            weights,
            keys,
            records,
            identities,
            dates,
            nodes,
        })
    }

    #[inline]
    pub fn node(&self, slot: Slot) -> &Node {
        &self.nodes[slot as usize % PAGE]
    }

    #[inline]
    pub fn node_mut(&mut self, slot: Slot) -> &mut Node {
        &mut self.nodes[slot as usize % PAGE]
    }

    #[inline]
    pub fn entry(&self, slot: Slot) -> Entry {
        Entry {
            seq: self.node(slot).seq,
            expires: self.expires(slot),
            weight: self.weights.get(slot) as usize,
            key: self.key(slot),
            record: self.record(slot),
            identity: NonZero::new(self.identities.get(slot)),
        }
    }

    #[inline]
    pub fn record(&self, slot: Slot) -> Option<RecordId> {
        NonZero::new(self.records.get(slot)).map(RecordId)
    }

    /// Whether any of the page's messages is in memory.
    #[cfg(feature = "durable")]
    pub fn has_messages(&self) -> bool {
        self.loaded != 0
    }

    #[inline]
    pub fn key(&self, slot: Slot) -> Option<NonZero<u64>> {
        NonZero::new(self.keys.get(slot))
    }

    #[inline]
    pub fn expires(&self, slot: Slot) -> Time {
        Time(!self.expires.get(slot))
    }

    pub fn set_expires(&mut self, slot: Slot, expires: Time) {
        self.expires.set(slot, !expires.0);
    }

    #[inline]
    pub fn due(&self, slot: Slot) -> Time {
        Time(self.due.get(slot))
    }

    pub fn set_due(&mut self, slot: Slot, due: Time) {
        self.due.set(slot, due.0);
    }

    #[inline]
    pub fn message(&self, slot: Slot) -> Option<&Message<T>> {
        self.messages.get(slot as usize % PAGE)?.as_ref()
    }

    pub fn message_mut(&mut self, slot: Slot) -> Option<&mut Message<T>> {
        self.messages.get_mut(slot as usize % PAGE)?.as_mut()
    }

    /// The place for the message of a slot that has none in memory. The caller must fill the place.
    #[inline]
    pub fn message_place(&mut self, slot: Slot) -> &mut Option<Message<T>> {
        let index = slot as usize % PAGE;
        if index >= self.messages.len() {
            self.grow_messages(index);
        }
        self.loaded |= 1 << index;
        &mut self.messages[index]
    }

    #[cold]
    fn grow_messages(&mut self, index: usize) {
        let len = if size_of::<T>() <= 256 { PAGE } else { (index + 1).next_power_of_two() };
        self.messages.reserve_exact(len - self.messages.len());
        self.messages.resize_with(len, || None);
    }

    pub fn take_message(&mut self, slot: Slot) -> Option<Message<T>> {
        let mut taken = None;
        self.hand_over(slot, |message| taken = Some(message));
        taken
    }

    /// Gives `take` the slot's message, if the message is in memory.
    #[inline]
    pub fn hand_over(&mut self, slot: Slot, take: impl FnOnce(Message<T>)) {
        let (index, others) = (slot as usize % PAGE, !(1 << (slot as usize % PAGE)));
        if let Some(place) = self.messages.get_mut(index)
            && let Some(message) = place.take()
        {
            take(message);
        }
        self.loaded &= others;
        // If the page's other messages are on disk, the page needs no memory for bodies.
        if self.loaded == 0 && self.used & others != 0 {
            self.messages = Vec::new();
        }
    }
}

pub(super) struct Slots<T> {
    pages: Vec<Option<Box<Page<T>>>>,
    /// The numbers of the pages that have a free slot.
    with_room: Vec<u32>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), with_room: Vec::new() }
    }
}

impl<T> Slots<T> {
    /// This many pages stay when they are empty, which is what steady traffic needs.
    const KEPT_PAGES: usize = 1 + 256 * 1024 / (PAGE * size_of::<(Node, Message<T>)>());

    /// No slot has this number, or a higher one.
    pub fn end(&self) -> Slot {
        (self.pages.len() * PAGE) as Slot
    }

    /// Whether a burst has made the slots, and the indexes over them, larger than is worth keeping.
    #[inline]
    pub fn is_oversized(&self) -> bool {
        self.pages.len() > Self::KEPT_PAGES
    }

    #[inline]
    pub fn find_page(&self, slot: Slot) -> Option<&Page<T>> {
        self.pages.get(slot as usize / PAGE)?.as_deref()
    }

    #[inline]
    pub fn page(&self, slot: Slot) -> &Page<T> {
        self.find_page(slot).expect("a slot in use has a page")
    }

    #[inline]
    pub fn page_mut(&mut self, slot: Slot) -> &mut Page<T> {
        self.pages[slot as usize / PAGE].as_mut().expect("a slot in use has a page")
    }

    /// Fills a free slot with all but the message.
    #[inline]
    pub fn insert(&mut self, node: Node, entry: &Entry) -> (Slot, &mut Page<T>) {
        let number = self.with_room.last().copied().unwrap_or_else(|| self.add_page());
        let page = self.pages[number as usize].get_or_insert_with(Page::new);
        let slot = number * PAGE as Slot + page.used.trailing_ones();
        page.used |= page.used + 1;
        if page.used == u64::MAX {
            self.with_room.pop();
        }
        *page.node_mut(slot) = node;
        page.set_expires(slot, entry.expires);
        page.weights.set(slot, entry.weight as u64);
        page.keys.set(slot, entry.key.map_or(0, NonZero::get));
        page.records.set(slot, entry.record.map_or(0, |record| record.0.get()));
        page.identities.set(slot, entry.identity.map_or(0, NonZero::get));
        page.dates.set(slot, 0);
        (slot, page)
    }

    #[cold]
    fn add_page(&mut self) -> u32 {
        self.pages.push(None);
        *self.with_room.push_mut(self.pages.len() as u32 - 1)
    }

    /// The slot's message has been taken.
    #[inline]
    pub fn remove(&mut self, slot: Slot) {
        let page = self.page_mut(slot);
        page.node_mut(slot).status = Status::Free;
        let (was_full, number) = (page.used == u64::MAX, slot as usize / PAGE);
        page.used &= !(1 << (slot as usize % PAGE));
        if page.used == 0 && number >= Self::KEPT_PAGES {
            self.pages[number] = None;
        }
        if was_full {
            self.with_room.push(number as u32);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Envelope;

    fn insert(slots: &mut Slots<u64>, entry: Entry) -> Slot {
        let (slot, page) = slots.insert(Node { seq: entry.seq, ..Node::FREE }, &entry);
        *page.message_place(slot) = Some(Message { body: entry.seq, envelope: Envelope::BLANK });
        slot
    }

    #[test]
    fn a_reused_slot_keeps_nothing_of_the_message_before() {
        let mut slots = Slots::default();
        let record = Some(RecordId::new(5, 100));
        let full = Entry {
            seq: 1,
            expires: Time(2),
            weight: 3,
            key: NonZero::new(4),
            record,
            identity: NonZero::new(6),
        };
        for entry in [full, Entry::plain(6)] {
            assert_eq!(insert(&mut slots, entry), 0);
            assert!(slots.page(0).entry(0) == entry);
            assert_eq!(slots.page_mut(0).take_message(0).map(Message::into_body), Some(entry.seq));
            slots.remove(0);
        }
    }

    #[test]
    fn one_message_that_stays_keeps_only_its_own_page_of_a_burst() {
        let mut slots = Slots::default();
        let all: Vec<_> = (0..100_000).map(|seq| insert(&mut slots, Entry::plain(seq))).collect();
        all.iter().filter(|slot| **slot != 77_777).for_each(|slot| slots.remove(*slot));
        assert_eq!(slots.pages.iter().flatten().count(), Slots::<u64>::KEPT_PAGES + 1);
    }

    #[test]
    fn a_page_whose_messages_are_all_on_disk_has_no_memory_for_bodies() {
        let mut slots = Slots::default();
        let all: Vec<_> = (0..10).map(|seq| insert(&mut slots, Entry::plain(seq))).collect();
        all.iter().for_each(|slot| assert!(slots.page_mut(*slot).take_message(*slot).is_some()));
        assert_eq!(slots.page(0).messages.capacity(), 0);
    }
}
