//! The part of an envelope that is copied with each message: seven words that own nothing.
//!
//! The exchange's name and the key are here because sharing them would cost two atomic instructions
//! per message received. So is a time to live or a delay, which would otherwise cost an allocation.

use std::time::Duration;

use super::MAX_NAME;

const KEY_LEN: usize = 1;
const EXCHANGE_LEN: usize = 2;
const TEXT: usize = 3;
const SIZE: usize = 56;
/// The last word holds a [`Span`], unless the text reaches into it.
const SPANS: usize = SIZE / 8 - 1;

/// The priority, the two lengths, then the key and the exchange if they fit, and zeros.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub(super) struct Address([u8; SIZE]);

/// The times that a publisher gave a message.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Spans {
    pub ttl: Option<Duration>,
    pub delay: Option<Duration>,
}

impl Spans {
    pub const NONE: Self = Self { ttl: None, delay: None };
}

/// One of the [`Spans`], in nanoseconds. As a word, it has two bits to say which.
#[derive(Clone, Copy)]
pub(super) enum Span {
    Ttl(u64),
    Delay(u64),
}

impl Span {
    const TTL: u64 = 1;
    const DELAY: u64 = 2;

    /// `None` if they are two, or over 146 years.
    #[inline]
    fn pack(spans: Spans) -> Option<u64> {
        let (span, tag) = match (spans.ttl, spans.delay) {
            (None, None) => return Some(0),
            (Some(ttl), None) => (ttl, Self::TTL),
            (None, Some(delay)) => (delay, Self::DELAY),
            (Some(_), Some(_)) => return None,
        };
        u64::try_from(span.as_nanos() << 2).ok().map(|word| word | tag)
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        if word & Self::TTL != 0 { Self::Ttl(word >> 2) } else { Self::Delay(word >> 2) }
    }
}

impl Address {
    pub const BLANK: Self = Self([0; SIZE]);

    /// Whether it has the text too. It keeps the priority, and loses the spans.
    #[inline]
    pub fn write(&mut self, exchange: &str, key: &str) -> bool {
        debug_assert!(exchange.len() <= MAX_NAME && key.len() <= MAX_NAME);
        (self.0[KEY_LEN], self.0[EXCHANGE_LEN]) = (key.len() as u8, exchange.len() as u8);
        let room = &mut self.0[TEXT..];
        room.fill(0);
        if key.len() + exchange.len() > room.len() {
            return false;
        }
        // Some C libraries take a hundred nanoseconds to copy nothing from an empty string's address.
        for (at, text) in [(0, key), (key.len(), exchange)].into_iter().filter(|(_, text)| !text.is_empty()) {
            room[at..][..text.len()].copy_from_slice(text.as_bytes());
        }
        true
    }

    /// The key and then the exchange, if they fit.
    #[inline]
    pub fn text(&self) -> &[u8] {
        &self.0[TEXT..]
    }

    #[inline]
    pub fn key_len(&self) -> usize {
        self.0[KEY_LEN].into()
    }

    #[inline]
    pub fn exchange_len(&self) -> usize {
        self.0[EXCHANGE_LEN].into()
    }

    #[inline]
    pub fn priority(&self) -> u8 {
        self.word(0) as u8
    }

    /// It writes the whole word, since reading a word stalls soon after a write to part of it.
    #[inline]
    pub fn set_priority(&mut self, priority: u8) {
        let word = self.word(0) & !0xff | u64::from(priority);
        self.set_word(0, word);
    }

    #[inline]
    fn has_room_for_spans(&self) -> bool {
        !(SPANS * 8 + 1..=SIZE).contains(&(TEXT + self.key_len() + self.exchange_len()))
    }

    #[inline]
    pub fn span(&self) -> Option<Span> {
        (self.word(SPANS) != 0 && self.has_room_for_spans()).then(|| Span::unpack(self.word(SPANS)))
    }

    /// Returns whether they fit. If not, it has none.
    #[inline]
    pub fn set_spans(&mut self, spans: Spans) -> bool {
        if !self.has_room_for_spans() {
            return spans == Spans::NONE;
        }
        let word = Span::pack(spans);
        self.set_word(SPANS, word.unwrap_or(0));
        word.is_some()
    }

    /// Copied as seven numbers, it lives in registers or, if unused, nowhere. Copied as an array it
    /// would pass through the stack at every move of a message.
    #[inline(always)]
    pub fn by_words(&self) -> Self {
        let mut copy = Self::BLANK;
        let mut word = |at| copy.set_word(at, self.word(at));
        _ = (word(0), word(1), word(2), word(3), word(4), word(5), word(6));
        copy
    }

    #[inline]
    fn word(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[at])
    }

    #[inline]
    fn set_word(&mut self, at: usize, word: u64) {
        self.0.as_chunks_mut().0[at] = word.to_le_bytes();
    }
}

impl PartialEq for Address {
    /// Inline, where the derived form calls `memcmp`.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let words = self.0.as_chunks().0.iter().zip(other.0.as_chunks().0);
        words.fold(0, |differences, (a, b)| differences | (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b)))
            == 0
    }
}
