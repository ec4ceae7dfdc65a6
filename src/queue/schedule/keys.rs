//! The ordering keys that are held, and the messages that wait behind their holders.

use foldhash::{HashMap, HashSet};

use super::list::List;
use super::slots::{Slot, Slots};
use crate::queue::OrderingKey;

/// An empty table keeps memory for this many keys.
const KEPT: usize = 1024;

/// Most keys have no message waiting, and so cost only their place in `held`.
#[derive(Clone, Default)]
struct Table {
    held: HashSet<OrderingKey>,
    /// No list is empty.
    waiting: HashMap<OrderingKey, List>,
}

pub(super) struct Keys {
    /// A table that grows moves all of its keys, so very many keys are spread over many tables.
    tables: Box<[Table]>,
}

impl Keys {
    pub fn new(expects_many: bool) -> Self {
        Self { tables: vec![Table::default(); if expects_many { 256 } else { 1 }].into() }
    }

    #[inline]
    fn table(&mut self, key: OrderingKey) -> &mut Table {
        &mut self.tables[key.get() as usize & (self.tables.len() - 1)]
    }

    #[inline]
    pub fn is_held(&mut self, key: OrderingKey) -> bool {
        self.table(key).held.contains(&key)
    }

    /// Returns whether the key was free.
    #[inline]
    pub fn hold(&mut self, key: OrderingKey) -> bool {
        self.table(key).held.insert(key)
    }

    /// No message may be waiting for the key.
    #[inline]
    pub fn free(&mut self, key: OrderingKey) {
        let kept = KEPT / self.tables.len();
        let table = self.table(key);
        table.held.remove(&key);
        if table.held.is_empty() && table.held.capacity() > kept {
            *table = Table::default();
        }
    }

    /// The messages that wait for `key`, oldest first.
    #[inline]
    pub fn waiting(&mut self, key: OrderingKey) -> List {
        self.table(key).waiting.get(&key).copied().unwrap_or_default()
    }

    /// Puts a message behind the others that wait for its key.
    pub fn add_waiter<T>(&mut self, slots: &mut Slots<T>, slot: Slot) {
        let key = slots.page(slot).key(slot).expect("only a message with a key waits for one");
        self.table(key).waiting.entry(key).or_default().push(slots, slot);
    }

    pub fn remove_waiter<T>(&mut self, slots: &mut Slots<T>, slot: Slot) {
        let key = slots.page(slot).key(slot).expect("only a message with a key waits for one");
        let waiting = &mut self.table(key).waiting;
        let list = waiting.get_mut(&key).expect("the message is in the list");
        list.remove(slots, slot);
        if list.first().is_none() {
            waiting.remove(&key);
        }
    }
}
