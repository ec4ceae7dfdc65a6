//! Everything about a message but its body, in one cache line: an [`Address`], and one pointer to
//! all that is rarer.

use std::sync::Arc;
use std::time::Duration;

use super::address::{Address, Span, Spans};
use super::history::History;
use super::text::Text;
use super::upstream::UpstreamAck;
use super::{HeaderList, RequestMark, Trace};
use crate::timer::{Date, Nanos};

/// What a publisher may say about a message, but for its priority and its spans.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Properties {
    pub headers: HeaderList,
    pub id: Option<Text<40>>,
    pub correlation_id: Option<Box<str>>,
    pub reply_to: Option<Box<str>>,
    pub upstream: Option<UpstreamAck>,
    /// When the delay ends, if the publisher gave a date.
    pub due_date: Option<Date>,
}

#[derive(Clone, Default)]
struct Extra {
    /// The key and then the exchange, when they do not fit in the address.
    long_address: Option<Text<96>>,
    /// When they do not fit in the address.
    spans: Spans,
    properties: Properties,
    history: Option<Box<History>>,
    /// The span that the message was published in. Cloning a span itself would run user code.
    trace: Option<Arc<Trace>>,
    request: Option<Arc<RequestMark>>,
}

static NO_PROPERTIES: Properties = Properties {
    headers: HeaderList::new(),
    id: None,
    correlation_id: None,
    reply_to: None,
    upstream: None,
    due_date: None,
};

static NO_HISTORY: History = History::NONE;

pub(crate) struct Envelope {
    address: Address,
    extra: Option<Arc<Extra>>,
}

/// What a publisher has said about a message that has no address yet.
#[derive(Default)]
pub(crate) struct Draft {
    pub priority: u8,
    pub spans: Spans,
    extra: Option<Arc<Extra>>,
}

impl Draft {
    pub const BLANK: Self = Self { priority: 0, spans: Spans::NONE, extra: None };

    #[inline]
    pub fn properties(&self) -> &Properties {
        self.extra.as_ref().map_or(&NO_PROPERTIES, |extra| &extra.properties)
    }

    #[inline]
    pub fn properties_mut(&mut self) -> &mut Properties {
        &mut Arc::make_mut(self.extra.get_or_insert_default()).properties
    }

    pub fn set_trace(&mut self, trace: Trace) {
        Arc::make_mut(self.extra.get_or_insert_default()).trace = Some(Arc::new(trace));
    }

    pub fn set_request(&mut self, request: Arc<RequestMark>) {
        Arc::make_mut(self.extra.get_or_insert_default()).request = Some(request);
    }

    /// The caller has checked both lengths against [`MAX_NAME`](super::MAX_NAME).
    #[inline]
    pub fn seal(self, exchange: &str, key: &str) -> Envelope {
        let mut envelope = Envelope { address: Address::BLANK, extra: self.extra };
        envelope.address.set_priority(self.priority);
        envelope.readdress(exchange, key, self.spans);
        envelope
    }

    /// Lends `put` what [`Self::seal`] would make for the exchange and key of the `bare` envelope.
    #[inline(always)]
    pub fn with_envelope<R>(&mut self, bare: &Envelope, put: impl FnOnce(&Envelope) -> R) -> R {
        let mut envelope = Envelope { address: bare.address.by_words(), extra: self.extra.take() };
        envelope.address.set_priority(self.priority);
        if bare.extra.is_some() {
            envelope.take_long_address(bare);
        }
        // Field by field, since copying them whole would stall just after the builder has set one.
        envelope.set_spans(Spans { ttl: self.spans.ttl, delay: self.spans.delay });
        let outcome = put(&envelope);
        self.extra = envelope.extra;
        outcome
    }
}

impl Clone for Envelope {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { extra: self.extra.clone(), address: self.address.by_words() }
    }

    #[inline]
    fn clone_from(&mut self, source: &Self) {
        self.address = source.address;
        self.extra = source.extra.clone();
    }
}

impl Envelope {
    /// With no exchange, key or properties.
    pub const BLANK: Self = Self { address: Address::BLANK, extra: None };

    /// The caller has checked both lengths against [`MAX_NAME`](super::MAX_NAME).
    pub fn new(exchange: &str, key: &str) -> Self {
        Draft::BLANK.seal(exchange, key)
    }

    /// Like `*self = Self::new(..)`, without the copy, for an envelope that has no properties.
    #[inline]
    pub fn reset(&mut self, exchange: &str, key: &str) {
        self.address = Address::BLANK;
        if self.address.write(exchange, key) {
            return self.extra = None;
        }
        match self.extra.as_mut().and_then(Arc::get_mut) {
            Some(extra) => extra,
            None => Arc::make_mut(self.extra.insert(Arc::default())),
        }
        .long_address = Some(Text::concat(key, exchange));
    }

    /// Changes the exchange, the key and the spans, and nothing else.
    #[inline]
    pub fn readdress(&mut self, exchange: &str, key: &str, spans: Spans) {
        let long_address = (!self.address.write(exchange, key)).then(|| Text::concat(key, exchange));
        if long_address.is_some() || self.extra.as_ref().is_some_and(|extra| extra.long_address.is_some()) {
            self.extra_mut().long_address = long_address;
        }
        self.set_spans(spans);
    }

    fn take_long_address(&mut self, bare: &Self) {
        match (&self.extra, &bare.extra) {
            (Some(_), Some(theirs)) => self.extra_mut().long_address.clone_from(&theirs.long_address),
            _ => self.extra.clone_from(&bare.extra),
        }
    }

    /// Like `clone`, but moves the properties out if this is the envelope's `last` use.
    #[inline]
    pub fn share(&mut self, last: bool) -> Self {
        Self {
            extra: if last { self.extra.take() } else { self.extra.clone() },
            address: self.address.by_words(),
        }
    }

    /// Drops it without taking its address, which would make the caller keep a copy in memory.
    #[inline]
    pub fn release(self) {
        let Self { extra, .. } = self;
        drop(extra);
    }

    /// Whether the envelope owns nothing.
    #[inline]
    pub fn is_bare(&self) -> bool {
        self.extra.is_none()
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
            None => self.address.text(),
        }
    }

    #[inline]
    pub fn key_bytes(&self) -> &[u8] {
        &self.address_bytes()[..self.address.key_len()]
    }

    #[inline]
    pub fn has_key(&self, key: &[u8]) -> bool {
        same_bytes(self.key_bytes(), key)
    }

    #[inline]
    pub fn key(&self) -> &str {
        match self.extra.as_ref().and_then(|extra| extra.long_address.as_ref()) {
            Some(long) => &long[..self.address.key_len()],
            None => str::from_utf8(self.key_bytes()).expect("copied whole from a str"),
        }
    }

    pub fn exchange(&self) -> &str {
        str::from_utf8(&self.address_bytes()[self.address.key_len()..][..self.address.exchange_len()])
            .expect("copied whole from a str")
    }

    #[inline]
    pub fn priority(&self) -> u8 {
        self.address.priority()
    }

    pub fn spans(&self) -> Spans {
        match self.address.span() {
            Some(Span::Ttl(nanos)) => Spans { ttl: Some(Duration::from_nanos(nanos)), delay: None },
            Some(Span::Delay(nanos)) => Spans { ttl: None, delay: Some(Duration::from_nanos(nanos)) },
            None => self.extra_spans(),
        }
    }

    /// Its time to live and its delay, as a queue reckons them.
    #[inline]
    pub fn timing(&self) -> (Nanos, Nanos) {
        match self.address.span() {
            Some(Span::Ttl(nanos)) => (Nanos(nanos), Nanos::ZERO),
            Some(Span::Delay(nanos)) => (Nanos::FOREVER, Nanos(nanos)),
            None => {
                let Spans { ttl, delay } = self.extra_spans();
                (ttl.map_or(Nanos::FOREVER, Nanos::from), delay.map_or(Nanos::ZERO, Nanos::from))
            }
        }
    }

    /// The date at which the delay ends, if the message has a delay and was given a date.
    #[inline]
    pub fn due_date(&self) -> Option<Date> {
        self.properties().due_date.filter(|_| self.timing().1 != Nanos::ZERO)
    }

    #[inline]
    fn extra_spans(&self) -> Spans {
        self.extra.as_ref().map_or(Spans::NONE, |extra| extra.spans)
    }

    #[inline]
    fn set_spans(&mut self, spans: Spans) {
        let fit = self.address.set_spans(spans);
        if !fit {
            self.set_extra_spans(spans.ttl, spans.delay);
        } else if self.extra.is_some() {
            self.set_extra_spans(None, None);
        }
    }

    #[inline(never)]
    fn set_extra_spans(&mut self, ttl: Option<Duration>, delay: Option<Duration>) {
        let spans = Spans { ttl, delay };
        if spans != self.extra_spans() {
            self.extra_mut().spans = spans;
        }
    }

    #[inline]
    pub fn properties(&self) -> &Properties {
        self.extra.as_ref().map_or(&NO_PROPERTIES, |extra| &extra.properties)
    }

    #[inline]
    pub fn properties_mut(&mut self) -> &mut Properties {
        &mut self.extra_mut().properties
    }

    #[inline]
    pub fn trace(&self) -> Option<&Trace> {
        self.extra.as_ref()?.trace.as_deref()
    }

    #[inline]
    pub fn request_mark(&self) -> Option<&Arc<RequestMark>> {
        self.extra.as_ref()?.request.as_ref()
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
    #[inline]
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
