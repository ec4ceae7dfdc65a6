//! One message on its way in, with all that has been made for it so far.

use std::time::Duration;

use super::offer::ForeignCopy;
use super::route::Foreign;
use crate::error::Error;
use crate::message::{Draft, Envelope};
use crate::sync::drop_each;

/// What a publisher may ask for beyond a key and a body.
#[derive(Default)]
pub(crate) struct PublishOptions {
    pub draft: Draft,
    pub mandatory: bool,
    /// Whether a mapping that leaves its queue out, or a table of current values, satisfies `mandatory`.
    pub needs_only_a_match: bool,
    /// Leaves out the exchange's tap. A message that came from outside must not go back out.
    pub skips_tap: bool,
    pub timeout: Option<Duration>,
}

impl PublishOptions {
    pub const NO_WAIT: Self = Self {
        draft: Draft::BLANK,
        mandatory: false,
        needs_only_a_match: false,
        skips_tap: false,
        timeout: Some(Duration::ZERO),
    };
}

/// The copies are kept while the message waits for room, so that each is made only once.
pub(crate) struct Outgoing<T> {
    /// Taken only by a queue, and so still here after a refusal or a panic.
    pub body: Option<T>,
    pub(super) copies: Option<Box<Copies<T>>>,
}

pub(super) struct Copies<T> {
    /// One for each queue of the message's own type, but the first.
    pub clones: Vec<Option<T>>,
    /// What each foreign destination made of the message, with the destination's serial.
    pub foreign: Vec<(u64, Option<Box<dyn ForeignCopy>>)>,
}

impl<T> Default for Copies<T> {
    fn default() -> Self {
        Self { clones: Vec::new(), foreign: Vec::new() }
    }
}

impl<T> Drop for Copies<T> {
    fn drop(&mut self) {
        self.clear();
    }
}

impl<T: 'static> Copies<T> {
    /// Puts the copy for `destination` at `position`. A copy from an earlier attempt is used again, and
    /// those that no destination has asked for move to the end.
    pub fn foreign_at(
        &mut self,
        position: usize,
        destination: &dyn Foreign<T>,
        body: &T,
        envelope: &Envelope,
    ) -> Result<Option<&dyn ForeignCopy>, Box<Error>> {
        let (serial, end) = (destination.serial(), self.foreign.len());
        let earlier = (position..end).find(|index| self.foreign[*index].0 == serial);
        match earlier {
            Some(index) => self.foreign[index].1.iter_mut().for_each(|copy| destination.adopt(&mut **copy)),
            None => self.foreign.push((serial, destination.copy(body, envelope)?)),
        }
        self.foreign.swap(position, earlier.unwrap_or(end));
        Ok(self.foreign[position].1.as_deref())
    }
}

impl<T> Copies<T> {
    /// A panic in dropping an unused copy must not cost the publisher the original.
    #[inline]
    pub fn clear(&mut self) {
        drop_each(self.clones.drain(..).flatten());
        drop_each(self.foreign.drain(..));
    }
}

impl<T> Outgoing<T> {
    #[inline]
    pub fn new(body: T) -> Self {
        Self { body: Some(body), copies: None }
    }

    /// Takes `body`, if there is one.
    #[inline]
    pub(super) fn load(&mut self, body: &mut Option<T>) {
        if body.is_some() {
            self.body = body.take();
        }
    }

    /// Sees that there are clones for a route of `queues` queues.
    #[inline]
    pub(super) fn clone_for(&mut self, queues: usize, clone: impl Fn(&T) -> T) -> &mut [Option<T>] {
        let (body, clones) = (self.body.as_ref(), &mut self.copies.get_or_insert_default().clones);
        clones.extend((clones.len() + 1..queues).map(|_| body.map(&clone)));
        clones
    }

    /// Drops what no queue took of a message that has been published.
    #[inline(never)]
    pub(super) fn clear(&mut self) {
        if self.body.is_some() {
            drop_each(self.body.take());
        }
        self.copies.iter_mut().for_each(|copies| copies.clear());
    }

    /// The body of a message that was not published.
    pub fn take_back(&mut self) -> T {
        self.copies.iter_mut().for_each(|copies| copies.clear());
        self.body.take().expect("no queue took the body")
    }
}
