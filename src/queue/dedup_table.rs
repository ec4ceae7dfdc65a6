//! The ids that a deduplicating queue remembers. This is a plain data structure, with no lock and no clock.
//!
//! Each id has a record of 32 bytes in a list, oldest first, and a hash table finds the record.

use std::collections::VecDeque;
use std::num::NonZero;

use hashbrown::HashTable;
use siphasher::sip128::SipHasher13;

use super::Identity;
use crate::timer::Time;

/// The list and the hash tables grow and shrink in small parts, so that no call moves every record.
const PAGE: usize = 512;
const TABLES: usize = 256;

/// Stands for a message's id. With ten million ids remembered, one lookup in 10²¹ finds another id.
///
/// Stores keep these hashes, so the function must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IdHash {
    /// The part that the message's entry carries.
    pub identity: Identity,
    pub rest: u32,
}

impl IdHash {
    pub fn of(id: &str) -> Self {
        let hash = SipHasher13::new().hash(id.as_bytes());
        Self { identity: NonZero::new(hash.h1).unwrap_or(Identity::MIN), rest: hash.h2 as u32 }
    }
}

#[derive(Clone, Copy)]
struct Record {
    /// `None` once the id is forgotten, or has a later record.
    identity: Option<Identity>,
    rest: u32,
    /// How many messages with this id the queue holds, or has set room aside for. A count that reaches
    /// the maximum stays there, and its id is then never forgotten.
    holders: u16,
    window: Window,
    /// When an open window ends, and otherwise when to look at the record again.
    until: Time,
    stored: Option<StoredId>,
}

/// The store's number for its own record of an id. A call that returns this has no more use for that record.
pub(crate) type StoredId = NonZero<u64>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Window {
    /// The id's message is on its way to the disk.
    NotBegun,
    Open,
    Ended,
}

/// What the table knows of an id.
#[derive(Debug, PartialEq)]
pub(super) enum Sighting {
    New,
    /// A message with the id is on its way to the disk.
    Committing,
    Duplicate,
}

pub(super) struct IdTable {
    pages: VecDeque<Vec<Record>>,
    /// The position of the first page's first record. Positions wrap round.
    base: u32,
    /// How many records of the first page are done with.
    done: usize,
    positions: Box<[HashTable<u32>]>,
}

impl Default for IdTable {
    fn default() -> Self {
        Self { pages: VecDeque::new(), base: 0, done: 0, positions: vec![HashTable::new(); TABLES].into() }
    }
}

impl IdTable {
    pub fn look_up(&self, id: IdHash, now: Time) -> Sighting {
        match self.find(id.identity, |record| record.rest == id.rest).map(|position| self.record(position)) {
            Some(record) if record.window == Window::NotBegun => Sighting::Committing,
            Some(record) if record.holders > 0 || record.until > now => Sighting::Duplicate,
            _ => Sighting::New,
        }
    }

    /// Adds `holders` to an id, and gives the id a window that ends at `until`.
    pub fn remember(
        &mut self,
        id: IdHash,
        window: Window,
        until: Time,
        holders: u16,
        stored: Option<StoredId>,
    ) -> Option<StoredId> {
        let earlier =
            self.find(id.identity, |record| record.rest == id.rest).map(|position| self.remove(position));
        let holders = earlier.map_or(0, |earlier| earlier.holders).saturating_add(holders);
        self.push(Record { identity: Some(id.identity), rest: id.rest, holders, window, until, stored });
        earlier?.stored
    }

    /// Adds a holder to an id, and opens no window. A new id is next looked at at `later`.
    #[cfg(feature = "durable")]
    pub fn add_holder(&mut self, id: IdHash, later: Time) {
        match self
            .find(id.identity, |record| record.rest == id.rest)
            .map(|position| self.record_mut(position))
        {
            Some(record) => record.holders = record.holders.saturating_add(1),
            None => _ = self.remember(id, Window::Ended, later, 1, None),
        }
    }

    /// A holder has left. The id goes with its last holder, unless its window is open and `keeps_window`.
    pub fn release(&mut self, identity: Identity, keeps_window: bool) -> Option<StoredId> {
        let position = self.find(identity, |record| record.holders > 0)?;
        let record = self.record_mut(position);
        record.holders -= u16::from(record.holders < u16::MAX);
        if !keeps_window && record.window == Window::Open {
            record.window = Window::Ended;
        }
        let stored = record.stored.take_if(|_| record.window != Window::Open);
        if record.holders == 0 && record.window != Window::Open {
            self.remove(position);
        }
        stored
    }

    /// When [`Self::forget_first`] next has something to do.
    pub fn first_time(&self) -> Time {
        self.pages.front().and_then(|page| page.get(self.done)).map_or(Time::NEVER, |record| record.until)
    }

    /// Deals with the oldest record, whose time has come. An id that is still held goes to the back of
    /// the list, to be looked at again at `later`.
    pub fn forget_first(&mut self, later: Time) -> Option<StoredId> {
        let position = self.base.wrapping_add(self.done as u32);
        let record = self.record(position).identity.map(|_| self.remove(position));
        self.done += 1;
        if self.done == self.pages[0].len() {
            self.pages.pop_front();
            (self.base, self.done) = (self.base.wrapping_add(PAGE as u32), 0);
        }
        if let Some(record) = record.filter(|record| record.holders > 0) {
            let window = if record.window == Window::Open { Window::Ended } else { record.window };
            self.push(Record { window, until: later, stored: None, ..record });
        }
        record?.stored
    }

    fn push(&mut self, record: Record) {
        if self.pages.back().is_none_or(|page| page.len() == PAGE) {
            self.pages.push_back(Vec::new());
        }
        let last = self.pages.len() - 1;
        let position = self.base.wrapping_add((last * PAGE + self.pages[last].len()) as u32);
        self.pages[last].push(record);
        let hash = |record: &Record| record.identity.map_or(0, Identity::get);
        let Self { pages, base, positions, .. } = self;
        let rehash = |position: &u32| hash(record_at(pages, *base, *position));
        positions[table_of(hash(&record))].insert_unique(hash(&record), position, rehash);
    }

    fn remove(&mut self, position: u32) -> Record {
        let record = self.record(position);
        let hash = self.record_mut(position).identity.take().map_or(0, Identity::get);
        let Self { pages, base, positions, .. } = self;
        let table = &mut positions[table_of(hash)];
        _ = table.find_entry(hash, |other| *other == position).map(|entry| entry.remove());
        if table.capacity() > 4 * table.len() + 4 {
            table.shrink_to_fit(|position| {
                record_at(pages, *base, *position).identity.map_or(0, Identity::get)
            });
        }
        record
    }

    fn find(&self, identity: Identity, chosen: impl Fn(&Record) -> bool) -> Option<u32> {
        let is_it = |position: &u32| {
            let record = self.record(*position);
            record.identity == Some(identity) && chosen(&record)
        };
        self.positions[table_of(identity.get())].find(identity.get(), is_it).copied()
    }

    fn record(&self, position: u32) -> Record {
        *record_at(&self.pages, self.base, position)
    }

    fn record_mut(&mut self, position: u32) -> &mut Record {
        let index = position.wrapping_sub(self.base) as usize;
        &mut self.pages[index / PAGE][index % PAGE]
    }
}

fn record_at(pages: &VecDeque<Vec<Record>>, base: u32, position: u32) -> &Record {
    let index = position.wrapping_sub(base) as usize;
    &pages[index / PAGE][index % PAGE]
}

/// A hash table uses the lowest and the highest bits itself.
fn table_of(hash: u64) -> usize {
    (hash >> 32) as usize % TABLES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_of_an_id_never_changes() {
        let IdHash { identity, rest } = IdHash::of("evt_1042");
        assert_eq!((identity.get(), rest), (4_623_354_500_285_960_318, 1_974_951_685));
    }

    #[test]
    fn ids_are_found_while_the_positions_wrap_round() {
        let mut table = IdTable { base: u32::MAX - 700, ..IdTable::default() };
        let ids = Vec::from_iter((0..3000).map(|number| IdHash::of(&number.to_string())));
        (1..).zip(&ids).for_each(|(time, id)| _ = table.remember(*id, Window::Open, Time(time), 0, None));
        while table.first_time() <= Time(1000) {
            table.forget_first(Time::NEVER);
        }
        let is_known = |id: &IdHash| table.look_up(*id, Time(0)) == Sighting::Duplicate;
        assert!(!ids[..1000].iter().any(is_known) && ids[1000..].iter().all(is_known));
    }
}
