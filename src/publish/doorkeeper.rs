//! Tells whether a key has been seen lately, so that keys which never repeat stay out of the cache.
//!
//! It is a Bloom filter that starts over when it fills, as in TinyLFU (Einziger, Friedman and Manes).

const WORDS: usize = 4096;
/// Keys may repeat this far apart and still be noticed. About 1 new key in 100 passes for a repeat.
const MEMORY: usize = 4 * WORDS;

#[derive(Default)]
pub(super) struct Doorkeeper {
    /// Empty until first used.
    bits: Vec<u64>,
    marked: usize,
}

impl Doorkeeper {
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
        self.bits.clear();
        self.bits.resize(WORDS, 0);
    }
}
