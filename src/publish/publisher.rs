//! One publish from start to end, for threads and tasks alike.

use std::hint::cold_path;
use std::mem;
use std::sync::Arc;

use super::Directory;
use super::attempt::{Attempt, NOT_TRIED, Outcome};
use super::outgoing::{Outgoing, PublishOptions};
use super::reserved::Reserved;
use super::router::{DirectRoute, Router};
use super::wait::PlaceInLine;
use crate::error::{Error, PublishError, Resource};
use crate::stats::Receipt;
use crate::sync::run_blocking;
use crate::timer::Caller;
use crate::topology::Hub;

/// Where a message is published to. An exchange comes with the means to clone a body.
pub(crate) enum Address<'a, T> {
    Exchange(&'a Router<T>, fn(&T) -> T),
    Named(&'a Directory, &'a str, fn(&T) -> T),
    Queue(&'a DirectRoute<T>),
}

/// Who publishes, and to where.
pub(crate) struct Publisher<'a, T> {
    pub hub: &'a Arc<Hub>,
    pub address: Address<'a, T>,
    pub key: &'a str,
}

impl<T> Clone for Address<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Address<'_, T> {}

impl<T> Clone for Publisher<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Publisher<'_, T> {}

impl<T> Address<'_, T> {
    pub fn exchange(&self) -> &str {
        match self {
            Self::Exchange(router, _) => &router.exchange.name,
            Self::Named(_, name, _) => name,
            Self::Queue(_) => "",
        }
    }

    #[inline]
    pub(super) fn clone_fn(&self) -> Option<fn(&T) -> T> {
        match self {
            Self::Exchange(_, clone) | Self::Named(_, _, clone) => Some(*clone),
            Self::Queue(_) => None,
        }
    }
}

/// [`PublishOptions`], or `()` for a publish that has none and so need not carry them.
pub(crate) trait MaybeOptions: Default + Send + 'static {
    fn get(&mut self) -> Option<&mut PublishOptions>;
}

impl MaybeOptions for () {
    #[inline]
    fn get(&mut self) -> Option<&mut PublishOptions> {
        None
    }
}

impl MaybeOptions for PublishOptions {
    #[inline]
    fn get(&mut self) -> Option<&mut PublishOptions> {
        Some(self)
    }
}

impl<T: Send + 'static> Publisher<'_, T> {
    /// `clone` does what the address's own function does, in a form that can be inlined.
    #[inline(always)]
    pub fn publish(
        &self,
        body: T,
        mut options: impl MaybeOptions,
        clone: impl Fn(&T) -> T,
    ) -> Result<Receipt, PublishError<T>> {
        let (mut body, mut message) = (Some(body), Outgoing { body: None, copies: None });
        let (mut reserved, mut outcome) = (Reserved::default(), NOT_TRIED);
        let attempt =
            Attempt { body: &mut body, options: options.get(), waiter: None, reserved: &mut reserved };
        // Hooks must run before any attempt is made.
        if self.hub.hooks.is_none()
            && let Some(queues) = self.attempt(&mut message, attempt, clone, &mut outcome)
        {
            // These own nothing now, and dropping them would cost three calls.
            mem::forget((body, message, reserved, outcome));
            return Ok(Receipt::taken_by(queues));
        }
        cold_path();
        message.load(&mut body);
        self.finish_blocking(&mut message, options.get(), reserved, &mut outcome)
    }

    #[inline(never)]
    fn finish_blocking(
        &self,
        message: &mut Outgoing<T>,
        options: Option<&mut PublishOptions>,
        reserved: Reserved<T>,
        first: &mut Outcome,
    ) -> Result<Receipt, PublishError<T>> {
        match mem::replace(first, NOT_TRIED) {
            Ok(receipt) if reserved.is_empty() => Ok(receipt),
            first => run_blocking(self.finish(message, options, reserved, first, None, Caller::Thread)),
        }
    }

    /// Runs the hooks, and waits for room and then for the disk, after a first attempt that did not end the publish.
    pub(super) async fn finish(
        self,
        message: &mut Outgoing<T>,
        options: Option<&mut PublishOptions>,
        mut reserved: Reserved<T>,
        first: Outcome,
        place: Option<PlaceInLine>,
        caller: Caller,
    ) -> Result<Receipt, PublishError<T>> {
        let mut no_options = PublishOptions::default();
        let options = options.or(self.hub.hooks.as_ref().map(|_| &mut no_options));
        let admitted = match options.map(|options| self.run_hooks(options).map(|()| options)).transpose() {
            Ok(options) => self.wait_for_room(message, options, &mut reserved, first, place, caller).await,
            Err(error) => Err(error),
        };
        let receipt = match admitted {
            Ok(receipt) => receipt,
            Err(error) => return Err(hand_back(*error, message)),
        };
        if !reserved.is_empty()
            && let Err((error, mut messages)) = reserved.commit(&self.hub.services, caller).await
        {
            message.body = messages.pop().map(|message| message.body);
            return Err(hand_back(error, message));
        }
        Ok(receipt)
    }

    /// Waits for room if need be. The message is then published, unless it has gone to `reserved`,
    /// which the caller must commit.
    pub async fn admit(
        self,
        message: &mut Outgoing<T>,
        options: &mut PublishOptions,
        reserved: &mut Reserved<T>,
        caller: Caller,
    ) -> Result<Receipt, Box<Error>> {
        let first = self.attempt_again(message, Some(options), None, reserved);
        self.wait_for_room(message, Some(options), reserved, first, None, caller).await
    }

    /// Runs the broker's hooks, if it has any. Each of the program's own publishes does so once.
    pub(super) fn run_hooks(self, options: &mut PublishOptions) -> Result<(), Box<Error>> {
        let outcome = self.hub.hooks.as_ref().map_or(Ok(()), |hooks| hooks.run(&mut options.draft));
        outcome.map_err(|text| {
            Error::Panicked { resource: self.resource(), function: "`on_publish` hook", text }.into()
        })
    }

    /// The exchange or the queue that the message is published to.
    pub fn resource(self) -> Resource {
        match self.address.exchange() {
            "" => Resource::queue(self.key),
            exchange => Resource::exchange(exchange),
        }
    }

    /// For callers that do not know `T` to be `Clone`.
    #[inline]
    pub fn clone_by_address(&self) -> impl Fn(&T) -> T + Send + use<T> {
        let clone = self.address.clone_fn();
        move |body| clone.expect("only an exchange routes to several queues")(body)
    }
}

#[cold]
fn hand_back<T>(error: Error, message: &mut Outgoing<T>) -> PublishError<T> {
    PublishError::new(error, message.take_back())
}
