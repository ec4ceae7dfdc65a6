//! One publish from start to end, for threads and tasks alike.

use std::future::poll_fn;
use std::hint::cold_path;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use super::Directory;
use super::admit::Admission;
use super::offer::{Origin, Refusal, RoomWaiter};
use super::outgoing::{Outgoing, PublishOptions};
use super::plain::push_to_one;
use super::reserved::Reserved;
use super::route::Destination;
use super::router::{DirectRoute, FoundRoute, Router, Routes, Scratch};
use crate::error::{Error, PublishError, Resource};
use crate::message::{HeaderList, Spans};
use crate::stats::{BatchReceipt, Receipt};
use crate::sync::{Deferred, poll_yield, run_blocking};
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
pub(crate) trait MaybeOptions {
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

/// What one attempt has besides its publisher and its message.
pub(super) struct Attempt<'a, T: Send + 'static> {
    pub options: Option<&'a mut PublishOptions>,
    pub waiter: Option<&'a mut RoomWaiter>,
    pub reserved: &'a mut Reserved<T>,
}

/// Stands for the first attempt on a broker with hooks, which must run before any attempt is made.
const NOT_TRIED: Result<Receipt, Refusal> = Err(Refusal::Stale);

impl<'a, T: Send + 'static> Publisher<'a, T> {
    /// `clone` does what the address's own function does, in a form that can be inlined.
    #[inline(always)]
    pub fn publish(
        self,
        message: &mut Outgoing<T>,
        mut options: impl MaybeOptions,
        clone: impl Fn(&T) -> T,
    ) -> Result<Receipt, PublishError<T>> {
        let mut reserved = Reserved::default();
        if self.hub.hooks.is_some() {
            cold_path();
            return self.finish_blocking(message, options.get(), reserved, NOT_TRIED);
        }
        match self.attempt(
            message,
            Attempt { options: options.get(), waiter: None, reserved: &mut reserved },
            clone,
        ) {
            Ok(receipt) if reserved.is_empty() => Ok(receipt),
            outcome => self.finish_blocking(message, options.get(), reserved, outcome),
        }
    }

    #[inline(never)]
    fn finish_blocking(
        self,
        message: &mut Outgoing<T>,
        options: Option<&mut PublishOptions>,
        reserved: Reserved<T>,
        first: Result<Receipt, Refusal>,
    ) -> Result<Receipt, PublishError<T>> {
        run_blocking(self.finish(message, options, reserved, first, Caller::Thread))
    }

    /// Dropping the future publishes nothing while it waits for room, and changes nothing while it waits
    /// for the disk.
    ///
    /// It is written by hand, so that a publish which need not wait copies no state. The rest is boxed.
    #[inline(always)]
    pub fn publish_async(
        self,
        mut message: Outgoing<T>,
        options: impl MaybeOptions,
        clone: impl Fn(&T) -> T,
    ) -> impl Future<Output = Result<Receipt, PublishError<T>>> {
        let (mut options, mut rest) = (Some(options), None);
        poll_fn(
            #[inline(always)]
            move |context| {
                if let Some(lent) = &mut options {
                    ready!(poll_yield(context, 1));
                    let mut reserved = Reserved::default();
                    let attempt = Attempt { options: lent.get(), waiter: None, reserved: &mut reserved };
                    let first = match self.hub.hooks {
                        None => self.attempt(&mut message, attempt, &clone),
                        Some(_) => {
                            cold_path();
                            NOT_TRIED
                        }
                    };
                    let first = match first {
                        Ok(receipt) if reserved.is_empty() => return Poll::Ready(Ok(receipt)),
                        outcome => outcome,
                    };
                    rest = options
                        .take()
                        .map(|options| self.finish_boxed(&mut message, options, reserved, first));
                }
                rest.as_mut().map_or(Poll::Pending, |rest| rest.as_mut().poll(context))
            },
        )
    }

    #[inline(never)]
    fn finish_boxed<O: MaybeOptions>(
        self,
        message: &mut Outgoing<T>,
        mut options: O,
        reserved: Reserved<T>,
        first: Result<Receipt, Refusal>,
    ) -> std::pin::Pin<Box<impl Future<Output = Result<Receipt, PublishError<T>>> + use<'a, T, O>>> {
        let mut message = Outgoing { body: message.body.take(), copies: message.copies.take() };
        Box::pin(async move { self.finish(&mut message, options.get(), reserved, first, Caller::Task).await })
    }

    /// Runs the hooks, and waits for room and then for the disk, after a first attempt that did not end the publish.
    async fn finish(
        self,
        message: &mut Outgoing<T>,
        options: Option<&mut PublishOptions>,
        mut reserved: Reserved<T>,
        first: Result<Receipt, Refusal>,
        caller: Caller,
    ) -> Result<Receipt, PublishError<T>> {
        let mut no_options = PublishOptions::default();
        let options = options.or(self.hub.hooks.as_ref().map(|_| &mut no_options));
        let admitted = match options.map(|options| self.run_hooks(options).map(|()| options)).transpose() {
            Ok(options) => self.wait_for_room(message, options, &mut reserved, first, caller).await,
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
        let first = self.attempt_again(message, Attempt { options: Some(options), waiter: None, reserved });
        self.wait_for_room(message, Some(options), reserved, first, caller).await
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

    #[inline(never)]
    pub(super) fn attempt_again(
        self,
        message: &mut Outgoing<T>,
        attempt: Attempt<'_, T>,
    ) -> Result<Receipt, Refusal> {
        self.attempt(message, attempt, self.clone_by_address())
    }

    /// For callers that do not know `T` to be `Clone`.
    #[inline]
    pub fn clone_by_address(&self) -> impl Fn(&T) -> T + Send + use<T> {
        let clone = self.address.clone_fn();
        move |body| clone.expect("only an exchange routes to several queues")(body)
    }

    #[inline(always)]
    fn attempt(
        self,
        message: &mut Outgoing<T>,
        attempt: Attempt<'_, T>,
        clone: impl Fn(&T) -> T,
    ) -> Result<Receipt, Refusal> {
        match self.address {
            Address::Queue(direct) => self.attempt_by(Routes::Direct(direct), message, attempt, clone),
            Address::Exchange(router, _) => {
                self.attempt_by(router.routes(self.hub)?, message, attempt, clone)
            }
            Address::Named(directory, name, learn) => directory.with_router(
                self.hub,
                name,
                learn,
                #[inline(always)]
                |router| self.attempt_by(router.routes(self.hub)?, message, attempt, clone),
            )?,
        }
    }

    #[inline(always)]
    fn attempt_by(
        self,
        mut routes: Routes<'_, T>,
        message: &mut Outgoing<T>,
        Attempt { options, waiter, reserved }: Attempt<'_, T>,
        clone: impl Fn(&T) -> T,
    ) -> Result<Receipt, Refusal> {
        let headers =
            options.as_ref().map_or(HeaderList::none(), |options| &options.draft.properties().headers);
        let FoundRoute { route, envelope, scratch } = routes.find(self.key, headers)?;
        let origin = Origin::Publisher(waiter);
        let (mut mandatory, mut is_plain) =
            (false, matches!(origin, Origin::Publisher(None)) && reserved.is_empty());
        let mut admission = Admission {
            hub: self.hub,
            route,
            envelope,
            origin,
            skips_tap: false,
            is_mandatory: false,
            is_only_try: false,
            clone: self.address.clone_fn(),
            reserved,
        };
        let outcome = match options {
            None => push(admission, is_plain, message, scratch, clone),
            Some(options) => {
                (admission.skips_tap, admission.is_only_try) =
                    (options.skips_tap, options.timeout == Some(Duration::ZERO));
                mandatory = options.mandatory && !(options.needs_only_a_match && route.has_foreign());
                admission.is_mandatory = mandatory;
                is_plain &= options.draft.spans == Spans::NONE
                    && !options.skips_tap
                    && options.draft.properties().claim.is_none();
                options.draft.with_envelope(envelope, |envelope| {
                    push(Admission { envelope, ..admission }, is_plain, message, scratch, clone)
                })
            }
        };
        route.count_forwarded(outcome.is_ok().into());
        let receipt = outcome.or_else(|refusal| match refusal {
            Refusal::Stale => Err(routes.forget().map_or_else(Refusal::Failed, |()| Refusal::Stale)),
            refusal => Err(refusal),
        })?;
        routes.count(self.key, BatchReceipt::of(1, receipt));
        if mandatory && !receipt.has_reached_a_queue() {
            return Err(
                Error::Unroutable { exchange: self.address.exchange().into(), key: self.key.into() }.into()
            );
        }
        if message.body.is_some() {
            message.clear();
        }
        Ok(receipt)
    }
}

/// Tries the shortcut if the message `is_plain`, and otherwise admits the message.
#[inline(always)]
fn push<T: Send + 'static>(
    admission: Admission<'_, T>,
    is_plain: bool,
    message: &mut Outgoing<T>,
    scratch: Option<&mut Scratch<T>>,
    clone: impl Fn(&T) -> T,
) -> Result<Receipt, Refusal> {
    let Admission { route, envelope, is_only_try, .. } = admission;
    match (&route.destinations[..], scratch) {
        ([Destination::Queue(queue)], _) if is_plain => match push_to_one(queue, envelope, &mut message.body)
        {
            Some(receipt) => Ok(receipt),
            None => admit(admission, message),
        },
        ([_, _, ..], Some(Scratch { fanout, copies })) => {
            // The message borrows the shard's memory for copies, and keeps that memory if it has to wait.
            message.copies = message.copies.take().or(copies.take());
            // A fanout buffer keeps its envelopes after their messages have gone.
            let may_push = is_plain && route.is_plain && !envelope.is_awaited();
            let pushed =
                may_push.then(|| fanout.push(route, envelope, message, is_only_try, clone)).flatten();
            let receipt = pushed.map_or_else(|| admit(admission, message), Ok)?;
            *copies = message.copies.take().map(|mut used| (used.clear(), used).1);
            Ok(receipt)
        }
        _ => admit(admission, message),
    }
}

#[inline(never)]
fn admit<T: Send + 'static>(
    admission: Admission<'_, T>,
    message: &mut Outgoing<T>,
) -> Result<Receipt, Refusal> {
    let mut deferred = Deferred::default();
    let outcome = admission.admit(message, &mut deferred);
    deferred.run();
    outcome
}

#[cold]
fn hand_back<T>(error: Error, message: &mut Outgoing<T>) -> PublishError<T> {
    PublishError::new(error, message.take_back())
}
