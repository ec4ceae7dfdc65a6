//! Numbers for the words and values that bindings mention, each kept while some binding does.

use std::borrow::Borrow;
use std::hash::Hash;

use foldhash::HashMap;

pub(super) struct Interner<K> {
    known: HashMap<K, Interned>,
    issued: u64,
}

struct Interned {
    /// Never 0, and never reused.
    id: u64,
    uses: usize,
}

impl<K> Default for Interner<K> {
    fn default() -> Self {
        Self { known: HashMap::default(), issued: 0 }
    }
}

impl<K: Hash + Eq> Interner<K> {
    #[inline]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Option<u64>
    where
        K: Borrow<Q>,
    {
        self.known.get(value).map(|interned| interned.id)
    }

    pub fn acquire(&mut self, value: K) -> u64 {
        self.issued += 1;
        let interned = self.known.entry(value).or_insert(Interned { id: self.issued, uses: 0 });
        interned.uses += 1;
        interned.id
    }

    /// Undoes one `acquire`, and returns the id that it gave.
    pub fn release<Q: Hash + Eq + ?Sized>(&mut self, value: &Q) -> u64
    where
        K: Borrow<Q>,
    {
        let interned = self.known.get_mut(value).expect("only what was added is removed");
        interned.uses -= 1;
        let id = interned.id;
        if interned.uses == 0 {
            self.known.remove(value);
        }
        id
    }
}
