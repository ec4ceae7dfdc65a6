//! The future of an async publish.
//!
//! It is written by hand, and has three stages, because most publishes never wait and most waits for room
//! are short. Only the last stage allocates, or sets an alarm.

use std::hint::cold_path;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::attempt::{Attempt, NOT_TRIED, Outcome};
use super::offer::Refusal;
use super::outgoing::Outgoing;
use super::publisher::{MaybeOptions, Publisher};
use super::reserved::Reserved;
use super::wait::PlaceInLine;
use crate::error::PublishError;
use crate::stats::Receipt;
use crate::sync::poll_yield;
use crate::timer::Caller;

type Published<T> = Result<Receipt, PublishError<T>>;

/// Dropping it publishes nothing while it waits for room, and changes nothing while it waits for the disk.
pub(crate) struct Publishing<'a, T, O, C> {
    publisher: Publisher<'a, T>,
    message: Outgoing<T>,
    options: O,
    clone: C,
    stage: Stage<'a, T>,
}

enum Stage<'a, T> {
    New,
    /// The first attempt found a queue full, and the publisher sleeps there.
    InLine(PlaceInLine),
    /// All the rest, which a blocking publish does too.
    Finishing(Pin<Box<dyn Future<Output = Published<T>> + Send + 'a>>),
}

/// No body is ever pinned.
impl<T, O, C> Unpin for Publishing<'_, T, O, C> {}

impl<'a, T: Send + 'static> Publisher<'a, T> {
    #[inline]
    pub fn publish_async<O: MaybeOptions, C: Fn(&T) -> T>(
        self,
        body: T,
        options: O,
        clone: C,
    ) -> Publishing<'a, T, O, C> {
        Publishing { publisher: self, message: Outgoing::new(body), options, clone, stage: Stage::New }
    }
}

impl<T: Send + 'static, O: MaybeOptions, C: Fn(&T) -> T> Future for Publishing<'_, T, O, C> {
    type Output = Published<T>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Published<T>> {
        let this = self.get_mut();
        if !matches!(this.stage, Stage::New) {
            cold_path();
            return this.poll_again(context);
        }
        ready!(poll_yield(context, 1));
        let (publisher, mut reserved, mut outcome) = (&this.publisher, Reserved::default(), NOT_TRIED);
        let (generation, attempt) = (
            publisher.hub.generation(),
            Attempt { body: &mut None, options: this.options.get(), waiter: None, reserved: &mut reserved },
        );
        if publisher.hub.hooks.is_none()
            && let Some(queues) = publisher.attempt(&mut this.message, attempt, &this.clone, &mut outcome)
        {
            // Both own nothing, and dropping them would cost two calls.
            mem::forget((reserved, outcome));
            return Poll::Ready(Ok(Receipt::taken_by(queues)));
        }
        cold_path();
        this.follow_first_attempt(context, reserved, outcome, generation)
    }
}

impl<T: Send + 'static, O: MaybeOptions, C> Publishing<'_, T, O, C> {
    /// `generation` is that of the topology before the attempt.
    #[inline(never)]
    fn follow_first_attempt(
        &mut self,
        context: &mut Context<'_>,
        reserved: Reserved<T>,
        outcome: Outcome,
        generation: u64,
    ) -> Poll<Published<T>> {
        match outcome {
            Err(Refusal::Full(queue, need)) if self.publisher.may_wait_without_alarm(self.options.get()) => {
                let place = PlaceInLine::join(self.publisher.hub, queue, need, context.waker());
                // A change of route just before the publisher fell asleep has alerted nobody.
                if self.publisher.hub.generation() != generation {
                    return self.finish(context, reserved, NOT_TRIED, Some(place));
                }
                self.stage = Stage::InLine(place);
                Poll::Pending
            }
            outcome => self.finish(context, reserved, outcome, None),
        }
    }

    #[inline(never)]
    fn poll_again(&mut self, context: &mut Context<'_>) -> Poll<Published<T>> {
        match &mut self.stage {
            Stage::Finishing(rest) => return rest.as_mut().poll(context),
            Stage::InLine(place) if place.waiter.is_asleep(context.waker()) => return Poll::Pending,
            _ => {}
        }
        let Stage::InLine(mut place) = mem::replace(&mut self.stage, Stage::New) else {
            return Poll::Pending;
        };
        let mut reserved = Reserved::default();
        let outcome = self.publisher.attempt_again(
            &mut self.message,
            self.options.get(),
            Some(&mut place.waiter),
            &mut reserved,
        );
        let place = outcome.is_err().then_some(place);
        self.finish(context, reserved, outcome, place)
    }

    fn finish(
        &mut self,
        context: &mut Context<'_>,
        reserved: Reserved<T>,
        outcome: Outcome,
        place: Option<PlaceInLine>,
    ) -> Poll<Published<T>> {
        if let (Ok(receipt), true) = (&outcome, reserved.is_empty()) {
            return Poll::Ready(Ok(*receipt));
        }
        let (publisher, mut options) = (self.publisher, mem::take(&mut self.options));
        let mut message = Outgoing { body: self.message.body.take(), copies: self.message.copies.take() };
        self.stage = Stage::Finishing(Box::pin(async move {
            publisher.finish(&mut message, options.get(), reserved, outcome, place, Caller::Task).await
        }));
        self.poll_again(context)
    }
}
