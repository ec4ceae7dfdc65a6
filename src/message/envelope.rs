//! Everything about a message but its body, in one cache line.
//!
//! The exchange's name and the key are copied inline, because sharing them would cost two atomic
//! instructions per message received. All that is rarer sits behind one pointer.

use std::sync::Arc;
use std::time::Duration;

use super::claim::Claim;
use super::history::History;
use super::{Headers, MAX_NAME};

/// The layout of an [`Address`]: this many bytes of text, and then three single bytes.
const INLINE: usize = 53;
const PRIORITY: usize = INLINE;
const KEY_LEN: usize = INLINE + 1;
const EXCHANGE_LEN: usize = INLINE + 2;
const SIZE: usize = INLINE + 3;

/// What a publisher may say about a message, but for its priority.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Properties {
    pub headers: Headers,
    pub ttl: Option<Duration>,
    pub delay: Option<Duration>,
    pub id: Option<Box<str>>,
    pub correlation_id: Option<Box<str>>,
    pub reply_to: Option<Box<str>>,
    pub claim: Option<Claim>,
}

#[derive(Clone, Default)]
struct Extra {
    /// The key and then the exchange, when they do not fit inline.
    long_address: Option<Box<str>>,
    properties: Properties,
    history: Option<Box<History>>,
}

static NO_PROPERTIES: Properties = Properties {
    headers: Headers::new(),
    ttl: None,
    delay: None,
    id: None,
    correlation_id: None,
    reply_to: None,
    claim: None,
};

static NO_HISTORY: History = History { deaths: Vec::new(), last_error: None, parking: None };

/// The key, the exchange, zeros, the priority and the two lengths. One array, so that it moves in whole words.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Address([u8; SIZE]);

pub(crate) struct Envelope {
    address: Address,
    extra: Option<Arc<Extra>>,
}

impl Address {
    /// Copied as seven numbers, it lives in registers or, if unused, nowhere. Copied as an array it
    /// would pass through the stack at every move of a message.
    #[inline(always)]
    fn by_words(&self) -> Self {
        let mut copy = Self([0; SIZE]);
        let (to, from) = (copy.0.as_chunks_mut::<8>().0, self.0.as_chunks::<8>().0);
        let mut word = |at: usize| to[at] = u64::from_ne_bytes(from[at]).to_ne_bytes();
        _ = (word(0), word(1), word(2), word(3), word(4), word(5), word(6));
        copy
    }
}

impl PartialEq for Address {
    /// Inline, where the derived form calls `memcmp`.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let words = self.0.as_chunks().0.iter().zip(other.0.as_chunks().0);
        words.fold(0, |differences, (a, b)| differences | (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b)))
            == 0
    }
}

impl Clone for Envelope {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { extra: self.extra.clone(), address: self.address.by_words() }
    }

    #[inline(always)]
    fn clone_from(&mut self, source: &Self) {
        self.address = source.address;
        self.extra = source.extra.clone();
    }
}

impl Envelope {
    /// With no exchange, key or properties.
    pub const BLANK: Self = Self { address: Address([0; SIZE]), extra: None };

    /// The caller has checked both lengths against [`MAX_NAME`].
    pub fn new(exchange: &str, key: &str) -> Self {
        let mut envelope = Self::BLANK;
        envelope.reset(exchange, key);
        envelope
    }

    /// Like `*self = Self::new(..)`, without the copy.
    #[inline]
    pub fn reset(&mut self, exchange: &str, key: &str) {
        self.extra = None;
        self.set_priority(0);
        self.address_to(exchange, key);
    }

    /// Changes the exchange and key, and nothing else.
    #[inline]
    pub fn address_to(&mut self, exchange: &str, key: &str) {
        debug_assert!(exchange.len() <= MAX_NAME && key.len() <= MAX_NAME);
        let bytes = &mut self.address.0;
        bytes[..INLINE].fill(0);
        bytes[KEY_LEN] = key.len() as u8;
        bytes[EXCHANGE_LEN] = exchange.len() as u8;
        if key.len() + exchange.len() > INLINE {
            self.extra_mut().long_address = Some([key, exchange].concat().into());
            return;
        }
        // Some C libraries take a hundred nanoseconds to copy nothing from an empty string's address.
        for (at, text) in [(0, key), (key.len(), exchange)].into_iter().filter(|(_, text)| !text.is_empty()) {
            bytes[at..][..text.len()].copy_from_slice(text.as_bytes());
        }
        if self.extra.as_ref().is_some_and(|extra| extra.long_address.is_some()) {
            self.extra_mut().long_address = None;
        }
    }

    /// Like `clone`, but moves the properties out if this is the envelope's `last` use.
    #[inline(always)]
    pub fn share(&mut self, last: bool) -> Self {
        Self {
            extra: if last { self.extra.take() } else { self.extra.clone() },
            address: self.address.by_words(),
        }
    }

    /// Drops it without taking its address, which would make the caller keep a copy in memory.
    #[inline(always)]
    pub fn release(self) {
        let Self { extra, .. } = self;
        drop(extra);
    }

    /// Whether two messages can share one envelope. It may miss equal properties, which is harmless.
    #[inline]
    pub fn is_same(&self, other: &Self) -> bool {
        self.address == other.address
            && self.extra.as_ref().map(Arc::as_ptr) == other.extra.as_ref().map(Arc::as_ptr)
    }

    #[inline]
    fn address_bytes(&self) -> &[u8] {
        match self.extra.as_ref().and_then(|extra| extra.long_address.as_ref()) {
            Some(long) => long.as_bytes(),
            None => &self.address.0,
        }
    }

    #[inline]
    pub fn key_bytes(&self) -> &[u8] {
        &self.address_bytes()[..self.address.0[KEY_LEN].into()]
    }

    #[inline(always)]
    pub fn has_key(&self, key: &[u8]) -> bool {
        same_bytes(self.key_bytes(), key)
    }

    pub fn key(&self) -> &str {
        str::from_utf8(self.key_bytes()).expect("copied whole from a str")
    }

    pub fn exchange(&self) -> &str {
        let [.., key, exchange] = self.address.0;
        str::from_utf8(&self.address_bytes()[key.into()..][..exchange.into()])
            .expect("copied whole from a str")
    }

    #[inline]
    pub fn priority(&self) -> u8 {
        self.address.0[PRIORITY]
    }

    #[inline]
    pub fn set_priority(&mut self, priority: u8) {
        self.address.0[PRIORITY] = priority;
    }

    #[inline]
    pub fn properties(&self) -> &Properties {
        self.extra.as_ref().map_or(&NO_PROPERTIES, |extra| &extra.properties)
    }

    #[inline]
    pub fn properties_mut(&mut self) -> &mut Properties {
        &mut self.extra_mut().properties
    }

    pub fn history(&self) -> &History {
        self.extra.as_ref().and_then(|extra| extra.history.as_deref()).unwrap_or(&NO_HISTORY)
    }

    pub fn history_mut(&mut self) -> &mut History {
        self.extra_mut().history.get_or_insert_default()
    }

    #[inline]
    fn extra_mut(&mut self) -> &mut Extra {
        Arc::make_mut(self.extra.get_or_insert_default())
    }
}

/// `a == b`. Keys are short, and two overlapping loads compare one sooner than `memcmp` can be called.
#[inline(always)]
pub(crate) fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            16..=32 => ends::<16>(a, b),
            8..16 => ends::<8>(a, b),
            4..8 => ends::<4>(a, b),
            _ => a.is_empty() || a == b,
        }
}
