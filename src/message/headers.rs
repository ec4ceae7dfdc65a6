//! Named values that travel beside a body, and that a headers exchange routes by.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::{fmt, iter, slice};

/// The value of a header. Values of different kinds are never equal: `1`, `1.0`, `"1"` and `true`
/// all differ. Integers of every width are one kind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum HeaderValue {
    /// No value. In a [`HeaderMatch`](crate::HeaderMatch) it stands for any value.
    Void,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i128),
    /// A floating-point number, compared bit for bit.
    Float(f64),
    /// Text.
    Text(String),
    /// Bytes that need not be text.
    Bytes(Vec<u8>),
    /// Values in order.
    List(Vec<HeaderValue>),
    /// Values by name.
    Table(Headers),
}

impl HeaderValue {
    /// The text, if this is text.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The number, if this is a whole number that fits.
    pub fn as_i64(&self) -> Option<i64> {
        if let Self::Int(number) = self { i64::try_from(*number).ok() } else { None }
    }

    /// The number, if this is a floating-point one.
    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Float(number) = self { Some(*number) } else { None }
    }

    /// The bytes, if this is bytes or text.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { self.as_str().map(str::as_bytes) }
    }

    /// The truth value, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }
}

impl PartialEq for HeaderValue {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Void, Self::Void) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Table(a), Self::Table(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for HeaderValue {}

impl Hash for HeaderValue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        discriminant(self).hash(state);
        match self {
            Self::Void => {}
            Self::Bool(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            Self::Text(value) => value.hash(state),
            Self::Bytes(value) => value.hash(state),
            Self::List(value) => value.hash(state),
            Self::Table(value) => value.hash(state),
        }
    }
}

impl fmt::Display for HeaderValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Void => f.write_str("void"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(value) => write!(f, "{value:?}"),
            Self::Bytes(value) => write!(f, "b\"{}\"", value.escape_ascii()),
            Self::List(values) => {
                write!(f, "[{}]", values.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Table(value) => write!(f, "{{{value}}}"),
        }
    }
}

macro_rules! header_value_from {
    ($($variant:ident: $($source:ty),+;)+) => {$($(
        impl From<$source> for HeaderValue {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

header_value_from! {
    Bool: bool;
    Int: i8, i16, i32, i64, i128, u8, u16, u32, u64;
    Float: f32, f64;
    Text: &str, &String, String;
    Bytes: &[u8], Vec<u8>;
    List: Vec<HeaderValue>;
    Table: Headers;
}

impl From<&HeaderValue> for HeaderValue {
    fn from(value: &HeaderValue) -> Self {
        value.clone()
    }
}

impl From<usize> for HeaderValue {
    fn from(value: usize) -> Self {
        Self::Int(value as i128)
    }
}

/// A message's headers: values by name, in order of name.
///
/// # Examples
///
/// ```
/// # use leveret::Headers;
/// let mut headers = Headers::from_iter([("format", "pdf")]);
/// headers.insert("pages", 12);
/// assert_eq!(headers.get("pages").and_then(|pages| pages.as_i64()), Some(12));
/// assert_eq!(headers.to_string(), r#"format="pdf", pages=12"#);
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Headers(Vec<(String, HeaderValue)>);

impl Headers {
    /// No headers. This does not allocate.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Sets a header, and returns the value that it replaces.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<HeaderValue>) -> Option<HeaderValue> {
        let name = name.into();
        match self.position(&name) {
            Ok(index) => return Some(std::mem::replace(&mut self.0[index].1, value.into())),
            Err(index) => self.0.insert(index, (name, value.into())),
        }
        None
    }

    /// Takes a header out.
    pub fn remove(&mut self, name: &str) -> Option<HeaderValue> {
        self.position(name).ok().map(|index| self.0.remove(index).1)
    }

    /// Looks a header up.
    pub fn get(&self, name: &str) -> Option<&HeaderValue> {
        self.position(name).ok().map(|index| &self.0[index].1)
    }

    /// Every header, in order of name.
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }

    /// How many headers there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(name))
    }
}

impl<N: Into<String>, V: Into<HeaderValue>> Extend<(N, V)> for Headers {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(name, value)| _ = self.insert(name, value));
    }
}

impl<N: Into<String>, V: Into<HeaderValue>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut headers = Self::new();
        headers.extend(pairs);
        headers
    }
}

impl IntoIterator for Headers {
    type Item = (String, HeaderValue);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Headers {
    type Item = (&'a str, &'a HeaderValue);
    type IntoIter =
        iter::Map<slice::Iter<'a, (String, HeaderValue)>, fn(&'a (String, HeaderValue)) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter().map(|(name, value)| (name, value))
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl fmt::Display for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.iter().enumerate() {
            write!(f, "{}{name}={value}", if index == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}
