//! Tells whether a key has been seen lately, so that keys which never repeat stay out of the cache.
//!
//! It is a Bloom filter that starts over when it fills, as in TinyLFU (Einziger, Friedman and Manes).

const WORDS: usize = 4096;
/// Keys may repeat this far apart and still be noticed. About 1 new key in 100 passes for a repeat.
const MEMORY: usize = 4 * WORDS;

#[derive(Default)]
pub(super) struct RepeatFilter {
    /// Empty until first used.
    bits: Vec<u64>,
    marked: usize,
    /// How often the cache has had the key since the filter started over.
    pub hits: usize,
    /// How many more keys go by unexamined.
    resting: usize,
}

impl RepeatFilter {
    /// While hardly any key repeats, even looking in the cache costs more than it saves.
    #[inline]
    pub fn is_resting(&self) -> bool {
        self.resting > 0
    }

    /// Whether the filter is resting, in which case this counts as one key gone by.
    #[inline]
    pub fn skips(&mut self) -> bool {
        self.resting.checked_sub(1).inspect(|left| self.resting = *left).is_some()
    }

    /// Marks `hash` as seen, and returns whether it already was.
    #[inline]
    pub fn has_seen(&mut self, hash: u64) -> bool {
        if self.marked.is_multiple_of(MEMORY) {
            self.start_over();
        }
        let mask = 1 << (hash >> 20 & 63) | 1 << (hash >> 26 & 63) | 1 << (hash >> 32 & 63);
        let word = &mut self.bits[hash as usize % WORDS];
        let seen = *word & mask == mask;
        *word |= mask;
        self.marked += usize::from(!seen);
        seen
    }

    #[cold]
    fn start_over(&mut self) {
        if !self.bits.is_empty() && self.hits < MEMORY / 8 {
            self.resting = 16 * MEMORY;
        }
        self.hits = 0;
        self.bits.clear();
        self.bits.resize(WORDS, 0);
    }
}
