//! A message's headers as its envelope keeps them. The first few need no allocation.
//!
//! [`Headers`] cannot hold values in place, because a value may itself be `Headers`. So the few are kept
//! apart, and `Headers` is made of them only for a caller that asks for all of them at once.

use std::borrow::Borrow;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use arrayvec::ArrayVec;

use super::text::Text;
use super::{HeaderValue, Headers};

static NO_HEADERS: Headers = Headers::new();

/// While `few` has any header, `all` is empty or a copy of `few`. Otherwise `all` has the headers.
#[derive(Clone, Default)]
pub(crate) struct HeaderList {
    few: ArrayVec<(Text<24>, HeaderValue), 4>,
    all: OnceLock<Headers>,
}

impl HeaderList {
    pub const fn new() -> Self {
        Self { few: ArrayVec::new_const(), all: OnceLock::new() }
    }

    #[inline]
    pub fn none() -> &'static Self {
        static NONE: HeaderList = HeaderList::new();
        &NONE
    }

    /// Replaces any header of that name.
    #[inline]
    pub fn set(&mut self, name: Text<24>, value: HeaderValue) {
        if self.all.get().is_none() && !self.few.is_full() && self.get(&name).is_none() {
            self.few.push((name, value));
        } else {
            self.insert(&*name, value);
        }
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&HeaderValue> {
        match self.all.get() {
            Some(all) => all.get(name),
            None => self.few.iter().find(|(other, _)| **other == *name).map(|(_, value)| value),
        }
    }
}

impl Deref for HeaderList {
    type Target = Headers;

    fn deref(&self) -> &Headers {
        match self.few.is_empty() {
            true => self.all.get().unwrap_or(&NO_HEADERS),
            false => self.all.get_or_init(|| self.few.iter().map(|(name, value)| (&**name, value)).collect()),
        }
    }
}

impl DerefMut for HeaderList {
    fn deref_mut(&mut self) -> &mut Headers {
        let few = std::mem::take(&mut self.few);
        self.all.get_or_init(|| few.into_iter().map(|(name, value)| (name.to_string(), value)).collect());
        self.all.get_mut().expect("the line above has set it")
    }
}

impl Borrow<Headers> for HeaderList {
    fn borrow(&self) -> &Headers {
        self
    }
}

impl From<Headers> for HeaderList {
    fn from(headers: Headers) -> Self {
        Self { few: ArrayVec::new(), all: headers.into() }
    }
}

impl PartialEq for HeaderList {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}
