//! What a binding asks of a message.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::message::{HeaderValue, Headers, same_bytes};
use crate::resource::Resource;

/// The condition on a binding: a key or pattern, a match on headers, or both.
///
/// Calls that take `impl Into<Binding>` accept `&str`, `&String`, `String` and [`HeaderMatch`]. An exchange
/// looks only at the part that its kind uses. But two bindings differ if either part differs, so unbind
/// with exactly what you bound.
#[derive(Clone, Debug, Eq)]
pub struct Binding {
    key: Box<str>,
    headers: Option<Arc<HeaderMatch>>,
}

impl Binding {
    /// Adds a match on headers to a binding by key.
    #[must_use]
    pub fn with_headers(self, headers: HeaderMatch) -> Self {
        Self { headers: Some(Arc::new(headers)), ..self }
    }

    /// The key or pattern; `""` for a binding by headers alone.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The match on headers, if the binding has one.
    pub fn headers(&self) -> Option<&HeaderMatch> {
        self.headers.as_deref()
    }
}

impl PartialEq for Binding {
    /// The key is often empty, and some C libraries take a hundred nanoseconds to compare two empty strings.
    fn eq(&self, other: &Self) -> bool {
        same_bytes(self.key.as_bytes(), other.key.as_bytes()) && self.headers == other.headers
    }
}

impl Hash for Binding {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.key, &self.headers).hash(state);
    }
}

impl From<&str> for Binding {
    fn from(key: &str) -> Self {
        Self { key: key.into(), headers: None }
    }
}

impl From<String> for Binding {
    fn from(key: String) -> Self {
        Self { key: key.into(), headers: None }
    }
}

impl From<&String> for Binding {
    fn from(key: &String) -> Self {
        key.as_str().into()
    }
}

impl From<HeaderMatch> for Binding {
    fn from(headers: HeaderMatch) -> Self {
        Self::from("").with_headers(headers)
    }
}

impl From<&Binding> for Binding {
    fn from(binding: &Binding) -> Self {
        binding.clone()
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.headers {
            None => f.pad(&self.key),
            Some(headers) if self.key.is_empty() => write!(f, "{headers}"),
            Some(headers) => write!(f, "{} {headers}", self.key),
        }
    }
}

/// A binding with its two ends, as listed by [`Broker::bindings`](crate::Broker::bindings).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct BindingInfo {
    /// The exchange that messages come from.
    pub source: String,
    /// The queue or exchange that messages go to.
    pub destination: Resource,
    /// Which messages match.
    pub binding: Binding,
    /// Whether the binding has a mapping, from [`bind_map`](crate::QueueBuilder::bind_map).
    pub mapped: bool,
}

impl BindingInfo {
    /// The order of every listing: by source, destination, key and headers.
    pub(crate) fn by_names(a: &Self, b: &Self) -> Ordering {
        ((&a.source, &a.destination, a.binding.key()).cmp(&(&b.source, &b.destination, b.binding.key())))
            .then_with(|| a.binding.to_string().cmp(&b.binding.to_string()))
    }
}

/// How many of a [`HeaderMatch`]'s pairs a message must have. A mode displays as RabbitMQ's `x-match`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatchMode {
    /// Every pair, ignoring names that start with `x-`. With no pairs, everything matches.
    All,
    /// At least one pair, ignoring names that start with `x-`. With no pairs, nothing matches.
    Any,
    /// Every pair, including names that start with `x-`.
    AllWithX,
    /// At least one pair, including names that start with `x-`.
    AnyWithX,
}

impl fmt::Display for MatchMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::All => "all",
            Self::Any => "any",
            Self::AllWithX => "all-with-x",
            Self::AnyWithX => "any-with-x",
        })
    }
}

/// A binding for a headers exchange.
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, ExchangeKind, HeaderMatch};
/// let documents = Broker::new().exchange::<&str>("documents").declare(ExchangeKind::Headers)?;
/// let mut printer = documents.listen(HeaderMatch::all().with("format", "pdf").present("signed"))?;
///
/// documents.message("", "draft").header("format", "pdf").publish()?;
/// documents.message("", "contract").header("format", "pdf").header("signed", true).publish()?;
/// assert_eq!(printer.recv()?.into_body(), "contract");
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct HeaderMatch {
    mode: MatchMode,
    pairs: Headers,
}

impl HeaderMatch {
    /// A match in any mode, with no pairs yet.
    pub const fn new(mode: MatchMode) -> Self {
        Self { mode, pairs: Headers::new() }
    }

    /// Matches a message that has every pair.
    pub const fn all() -> Self {
        Self::new(MatchMode::All)
    }

    /// Matches a message that has at least one of the pairs.
    pub const fn any() -> Self {
        Self::new(MatchMode::Any)
    }

    /// Adds a pair: a header of this name with this value. A later pair with the same name replaces this
    /// pair.
    pub fn with(mut self, name: impl Into<String>, value: impl Into<HeaderValue>) -> Self {
        self.pairs.insert(name, value);
        self
    }

    /// Adds a pair: a header of this name with any value.
    pub fn present(self, name: impl Into<String>) -> Self {
        self.with(name, HeaderValue::Void)
    }

    /// How many of the pairs must match.
    pub fn mode(&self) -> MatchMode {
        self.mode
    }

    /// The pairs, with [`HeaderValue::Void`] for any value.
    pub fn pairs(&self) -> &Headers {
        &self.pairs
    }
}

impl fmt::Display for HeaderMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.mode, self.pairs)
    }
}
