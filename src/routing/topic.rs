//! Topic patterns: words between dots, with `*` for one word and `#` for any number.
//!
//! A word of up to 15 bytes is its own symbol, so matching it touches no string. Longer words are
//! interned. A walk visits each pair of node and word at most once, however many `#` there are.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::interner::Interner;
use super::targets::Target;
use super::trie::{NodeId, ROOT, Step, Symbol, Trie};

const SHORT_WORD: usize = 15;

#[derive(Default)]
pub(crate) struct TopicIndex {
    trie: Trie,
    long_words: Interner<Box<[u8]>>,
}

impl TopicIndex {
    pub fn add(&mut self, pattern: &str, target: Target) {
        let path = path(pattern, |word| self.long_words.acquire(word.into()));
        self.trie.add(&path, target);
    }

    pub fn remove(&mut self, pattern: &str, target: Target) {
        let path = path(pattern, |word| self.long_words.release(word));
        self.trie.remove(&path, target);
    }

    pub fn find(&self, key: &str, found: &mut Vec<Target>) {
        let words = Words::new(key);
        let mut forks = Forks::default();
        let (mut id, mut at) = (ROOT, words.first());
        loop {
            let node = self.trie.node(id);
            if let Some(rest) = node.any_number {
                match self.trie.node(rest.get()) {
                    last if last.is_leaf() => last.targets.append_to(found),
                    _ => forks.skip_words(rest.get(), at, &words),
                }
            }
            let mut next = None;
            if at == words.end() {
                node.targets.append_to(found);
            } else if node.has_exact_children() || node.any_one.is_some() {
                let (word, after) = words.read(at);
                let symbol = node.has_exact_children().then(|| self.symbol(word)).flatten();
                let exact = symbol.and_then(|symbol| self.trie.child(id, Step::Exactly(symbol)));
                if let (Some(_), Some(other)) = (exact, node.any_one) {
                    forks.pending.push((other.get(), after));
                }
                next = exact.or(node.any_one.map(Into::into)).map(|child| (child, after));
            }
            match next.or_else(|| forks.pending.pop()) {
                Some(place) => (id, at) = place,
                None => return,
            }
        }
    }

    #[inline]
    fn symbol(&self, word: Word<'_>) -> Option<Symbol> {
        match word {
            Word::Short(symbol) => Some(symbol),
            Word::Long(bytes) => self.long_words.get(bytes).map(long_symbol),
        }
    }
}

/// The branches that a walk has still to take, each a node and the offset of its next word.
#[derive(Default)]
struct Forks {
    pending: SmallVec<[(NodeId, usize); 8]>,
    /// For each `#` that is not last in its pattern, the lowest offset that it has been entered at.
    entered: Option<HashMap<NodeId, usize>>,
}

impl Forks {
    /// Lets the `#` that leads to `node` swallow any number of words from `at`.
    #[cold]
    fn skip_words(&mut self, node: NodeId, mut at: usize, words: &Words<'_>) {
        let lowest = self.entered.get_or_insert_default().entry(node).or_insert(usize::MAX);
        let covered = std::mem::replace(lowest, at.min(*lowest));
        while at < covered {
            self.pending.push((node, at));
            if at == words.end() {
                break;
            }
            at = words.read(at).1;
        }
    }
}

fn path(pattern: &str, mut intern: impl FnMut(&[u8]) -> u64) -> Vec<Step> {
    let words = Words::new(pattern);
    let (mut steps, mut at) = (Vec::new(), words.first());
    while at < words.end() {
        let (word, after) = words.read(at);
        steps.push(match (&pattern[at..after - 1], word) {
            ("*", _) => Step::AnyOne,
            ("#", _) => Step::AnyNumber,
            (_, Word::Short(symbol)) => Step::Exactly(symbol),
            (_, Word::Long(bytes)) => Step::Exactly(long_symbol(intern(bytes))),
        });
        at = after;
    }
    steps
}

/// Differs from every short word's symbol in the top byte, where those have their length.
fn long_symbol(id: u64) -> Symbol {
    [id, u64::MAX]
}

#[derive(Clone, Copy)]
enum Word<'a> {
    Short(Symbol),
    Long(&'a [u8]),
}

/// Splits a key 16 bytes at a time, with no branch on the length of a short word.
struct Words<'a> {
    text: &'a [u8],
    /// The last 16 bytes of `text`, or all of a shorter one, and the offset at which they start.
    tail: (u128, usize),
}

impl<'a> Words<'a> {
    #[inline]
    fn new(key: &'a str) -> Self {
        let text = key.as_bytes();
        let tail = match (text.last_chunk(), text.first_chunk().zip(text.last_chunk())) {
            (Some(last), _) => (u128::from_le_bytes(*last), text.len() - 16),
            (None, Some((first, last))) => {
                let (first, last) = (u64::from_le_bytes(*first), u64::from_le_bytes(*last));
                (u128::from(first) | u128::from(last) << (8 * (text.len() - 8)), 0)
            }
            (None, None) => (text.iter().rev().fold(0, |bytes, byte| bytes << 8 | u128::from(*byte)), 0),
        };
        Self { text, tail }
    }

    /// The empty key has no words, though `.` has two.
    #[inline]
    fn first(&self) -> usize {
        if self.text.is_empty() { self.end() } else { 0 }
    }

    /// The offset after the last word, as if a dot followed it.
    #[inline]
    fn end(&self) -> usize {
        self.text.len() + 1
    }

    /// The word that starts at `at`, and the offset of the next.
    #[inline]
    fn read(&self, at: usize) -> (Word<'a>, usize) {
        const ONES: u128 = u128::MAX / 0xff;
        let rest = &self.text[at..];
        let window = match rest.first_chunk() {
            Some(bytes) => u128::from_le_bytes(*bytes),
            None => self.tail.0.unbounded_shr(8 * (at - self.tail.1) as u32),
        };
        // The lowest set bit is the top bit of the first byte that is a dot.
        let zeroed = window ^ (ONES * b'.' as u128);
        let dots = zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7);
        let length = (dots.trailing_zeros() as usize / 8).min(rest.len());
        if length > SHORT_WORD {
            let length = rest.iter().position(|byte| *byte == b'.').unwrap_or(rest.len());
            return (Word::Long(&rest[..length]), at + length + 1);
        }
        let bytes = window & ((1 << (8 * length)) - 1);
        (Word::Short([bytes as u64, (bytes >> 64) as u64 | (length as u64) << 56]), at + length + 1)
    }
}
