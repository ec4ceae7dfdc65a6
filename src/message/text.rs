//! Text that needs no allocation of its own while it is short.

use std::ops::Deref;

use arrayvec::ArrayString;

/// Holds up to `N` bytes in place.
#[derive(Clone)]
pub(crate) enum Text<const N: usize> {
    Short(ArrayString<N>),
    Long(String),
}

impl<const N: usize> Text<N> {
    #[inline]
    pub fn concat(first: &str, second: &str) -> Self {
        let mut short = ArrayString::new();
        match short.try_push_str(first).and_then(|()| short.try_push_str(second)) {
            Ok(()) => Self::Short(short),
            Err(_) => Self::Long([first, second].concat()),
        }
    }
}

impl<const N: usize> From<String> for Text<N> {
    /// Where this is inlined, the compiler leaves out a `String` that was made only to be passed here.
    #[inline]
    fn from(text: String) -> Self {
        if text.len() > N { Self::Long(text) } else { Self::concat(&text, "") }
    }
}

impl<const N: usize> From<&str> for Text<N> {
    fn from(text: &str) -> Self {
        Self::concat(text, "")
    }
}

impl<const N: usize> Deref for Text<N> {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match self {
            Self::Short(text) => text,
            Self::Long(text) => text,
        }
    }
}

impl<const N: usize> PartialEq for Text<N> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}
