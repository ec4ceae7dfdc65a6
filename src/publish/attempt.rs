//! One attempt to publish: find the route, push by the shortcut or else admit, and count at the exchange.

use std::hint::cold_path;
use std::sync::Arc;
use std::time::Duration;

use super::admit::Admission;
use super::offer::{Origin, Refusal, RoomWaiter};
use super::outgoing::{Outgoing, PublishOptions};
use super::plain::{Scratch, push_plain, queue_with_line};
use super::publisher::{Address, Publisher};
use super::reserved::Reserved;
use super::route::Route;
use super::router::{FoundRoute, Routes};
use super::single::push_to_single;
use crate::error::Error;
use crate::message::{Envelope, HeaderList, Spans};
use crate::queue::Need;
use crate::stats::{BatchReceipt, Receipt};
use crate::sync::Deferred;

/// What one attempt has besides its publisher and its message.
pub(super) struct Attempt<'a, T: Send + 'static> {
    /// A body that is not in the message yet. The shortcut for one queue takes the body from here, which
    /// spares a copy, and every other way first moves the body into the message.
    pub body: &'a mut Option<T>,
    pub options: Option<&'a mut PublishOptions>,
    pub waiter: Option<&'a mut RoomWaiter>,
    pub reserved: &'a mut Reserved<T>,
}

pub(super) type Outcome = Result<Receipt, Refusal>;

/// Stands for an attempt that has yet to be made.
pub(super) const NOT_TRIED: Outcome = Err(Refusal::Stale);

impl<T: Send + 'static> Publisher<'_, T> {
    /// Returns how many queues took the message, if the shortcut has published it. Otherwise this sets
    /// `outcome`. The two are apart so that the common answer stays in a register.
    ///
    /// `clone` does what the address's own function does, in a form that can be inlined.
    #[inline(always)]
    pub(super) fn attempt(
        &self,
        message: &mut Outgoing<T>,
        attempt: Attempt<'_, T>,
        clone: impl Fn(&T) -> T,
        outcome: &mut Outcome,
    ) -> Option<usize> {
        let pushed = match self.address {
            Address::Queue(direct) => {
                self.attempt_by(Ok(Routes::Direct(direct)), message, attempt, clone, outcome)
            }
            Address::Exchange(router, _) => {
                self.attempt_by(router.routes(self.hub), message, attempt, clone, outcome)
            }
            Address::Named(directory, name, learn) => directory
                .with_router(
                    self.hub,
                    name,
                    learn,
                    #[inline(always)]
                    |router| self.attempt_by(router.routes(self.hub), message, attempt, clone, outcome),
                )
                .flatten(),
        };
        pushed.unwrap_or_else(|error| (*outcome = Err(Refusal::Failed(error)), None).1)
    }

    #[inline(never)]
    pub(super) fn attempt_again(
        &self,
        message: &mut Outgoing<T>,
        options: Option<&mut PublishOptions>,
        waiter: Option<&mut RoomWaiter>,
        reserved: &mut Reserved<T>,
    ) -> Outcome {
        let (attempt, mut outcome) = (Attempt { body: &mut None, options, waiter, reserved }, NOT_TRIED);
        self.attempt(message, attempt, self.clone_by_address(), &mut outcome)
            .map_or(outcome, |queues| Ok(Receipt::taken_by(queues)))
    }

    #[inline(always)]
    fn attempt_by(
        &self,
        routes: Result<Routes<'_, T>, Box<Error>>,
        message: &mut Outgoing<T>,
        Attempt { body, mut options, mut waiter, reserved }: Attempt<'_, T>,
        clone: impl Fn(&T) -> T,
        outcome: &mut Outcome,
    ) -> Result<Option<usize>, Box<Error>> {
        let mut routes = routes?;
        let headers =
            options.as_ref().map_or(HeaderList::none(), |options| &options.draft.properties().headers);
        let FoundRoute { route, envelope, mut scratch } = routes.find(self.key, headers)?;
        let shortcuts = Shortcuts {
            route,
            is_plain: route.is_plain
                && waiter.is_none()
                && options.as_ref().is_none_or(|options| options.is_plain()),
            is_only_try: options.as_ref().is_some_and(|options| options.is_only_try()),
            scratch: scratch.as_deref_mut(),
            waiter: waiter.as_deref_mut(),
        };
        let may_join_line = shortcuts.is_plain && !shortcuts.is_only_try;
        let pushed = match &mut options {
            _ if !reserved.is_empty() => None,
            None => shortcuts.push(envelope, body, message, clone)?,
            Some(options) => options.draft.with_envelope(
                envelope,
                #[inline(always)]
                |envelope| shortcuts.push(envelope, body, message, clone),
            )?,
        };
        if let Some(queues) = pushed {
            route.count_forwarded(1);
            routes.count(self.key, BatchReceipt::of(1, Receipt::taken_by(queues)));
            return Ok(pushed);
        }
        cold_path();
        message.load(body);
        if may_join_line && let Some(queue) = queue_with_line(route) {
            *outcome = Err(Refusal::Full(queue.erased(), Need::default()));
            return Ok(None);
        }
        let is_mandatory = options.as_ref().is_some_and(|options| options.is_mandatory_for(route));
        scratch.iter_mut().for_each(|scratch| scratch.lend_to(message));
        *outcome = self.admit_to(route, envelope, message, options, waiter, reserved);
        scratch.iter_mut().filter(|_| outcome.is_ok()).for_each(|scratch| scratch.take_back_from(message));
        self.conclude(routes, message, is_mandatory, outcome);
        Ok(None)
    }

    /// `bare` is the envelope of a message with this key and no properties.
    #[inline(never)]
    fn admit_to(
        &self,
        route: &Arc<Route<T>>,
        bare: &Envelope,
        message: &mut Outgoing<T>,
        options: Option<&mut PublishOptions>,
        waiter: Option<&mut RoomWaiter>,
        reserved: &mut Reserved<T>,
    ) -> Outcome {
        let admission = Admission {
            hub: self.hub,
            route,
            envelope: bare,
            origin: Origin::Publisher(waiter),
            skips_tap: options.as_ref().is_some_and(|options| options.skips_tap),
            is_mandatory: options.as_ref().is_some_and(|options| options.is_mandatory_for(route)),
            is_only_try: options.as_ref().is_some_and(|options| options.is_only_try()),
            clone: self.address.clone_fn(),
            reserved,
        };
        let mut deferred = Deferred::default();
        let outcome = match options {
            None => admission.admit(message, &mut deferred),
            Some(options) => options.draft.with_envelope(bare, |envelope| {
                Admission { envelope, ..admission }.admit(message, &mut deferred)
            }),
        };
        deferred.run();
        route.count_forwarded(outcome.is_ok().into());
        outcome
    }

    /// Counts a message that was admitted, and drops what no queue took. A stale route is forgotten.
    #[inline]
    fn conclude(
        &self,
        mut routes: Routes<'_, T>,
        message: &mut Outgoing<T>,
        is_mandatory: bool,
        outcome: &mut Outcome,
    ) {
        match *outcome {
            Ok(receipt) => {
                routes.count(self.key, BatchReceipt::of(1, receipt));
                if is_mandatory && !receipt.has_reached_a_queue() {
                    return *outcome = Err(self.unroutable());
                }
                message.clear();
            }
            Err(Refusal::Stale) => _ = routes.forget().map_err(|error| *outcome = Err(error.into())),
            Err(_) => {}
        }
    }

    #[cold]
    fn unroutable(&self) -> Refusal {
        Error::Unroutable { exchange: self.address.exchange().into(), key: self.key.into() }.into()
    }
}

/// What the shortcuts need to know of an attempt.
struct Shortcuts<'a, T> {
    route: &'a Arc<Route<T>>,
    /// Whether the message and its route are both plain.
    is_plain: bool,
    is_only_try: bool,
    scratch: Option<&'a mut Scratch<T>>,
    waiter: Option<&'a mut RoomWaiter>,
}

impl<T: Send + 'static> Shortcuts<'_, T> {
    /// Returns how many queues took the message, or `None` if the message must be admitted.
    #[inline(always)]
    fn push(
        self,
        envelope: &Envelope,
        body: &mut Option<T>,
        message: &mut Outgoing<T>,
        clone: impl Fn(&T) -> T,
    ) -> Result<Option<usize>, Box<Error>> {
        if self.is_plain {
            return Ok(push_plain(
                self.route,
                envelope,
                body,
                message,
                self.scratch,
                self.is_only_try,
                clone,
            ));
        }
        let Some(queue) = self.route.single_queue() else { return Ok(None) };
        message.load(body);
        Ok(push_to_single(queue, envelope, &mut message.body, self.waiter)?.then_some(1))
    }
}

impl PublishOptions {
    /// Whether the message needs nothing of a queue but a place at the back.
    #[inline]
    fn is_plain(&self) -> bool {
        self.draft.spans == Spans::NONE && !self.skips_tap && self.draft.properties().upstream.is_none()
    }

    #[inline]
    fn is_only_try(&self) -> bool {
        self.timeout == Some(Duration::ZERO)
    }

    fn is_mandatory_for<T: Send + 'static>(&self, route: &Route<T>) -> bool {
        self.mandatory && !(self.needs_only_a_match && route.has_foreign())
    }
}
