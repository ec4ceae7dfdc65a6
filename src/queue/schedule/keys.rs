//! The ordering keys that are held, each with the messages that wait behind its holder.

use foldhash::HashMap;

use super::list::List;
use crate::queue::OrderingKey;

/// An empty table keeps memory for this many keys.
const KEPT: usize = 1024;

pub(super) struct Keys {
    /// A table that grows moves all of its keys, so very many keys are spread over many tables.
    tables: Box<[HashMap<OrderingKey, List>]>,
}

impl Keys {
    pub fn new(expects_many: bool) -> Self {
        Self { tables: vec![HashMap::default(); if expects_many { 256 } else { 1 }].into() }
    }

    #[inline]
    fn table(&mut self, key: OrderingKey) -> &mut HashMap<OrderingKey, List> {
        &mut self.tables[key.get() as usize & (self.tables.len() - 1)]
    }

    /// The messages that wait for `key`, or `None` if the key is free.
    #[inline]
    pub fn waiting(&mut self, key: OrderingKey) -> Option<&mut List> {
        self.table(key).get_mut(&key)
    }

    #[inline]
    pub fn hold(&mut self, key: OrderingKey) {
        self.table(key).insert(key, List::default());
    }

    #[inline]
    pub fn free(&mut self, key: OrderingKey) {
        let kept = KEPT / self.tables.len();
        let table = self.table(key);
        table.remove(&key);
        if table.is_empty() && table.capacity() > kept {
            table.shrink_to_fit();
        }
    }
}
