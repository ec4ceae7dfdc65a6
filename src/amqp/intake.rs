//! Publishes an import's deliveries locally, one at a time and in order.
//!
//! Messages for a durable queue are collected in a [`Reserved`]. They go to disk with one sync as soon
//! as the intake would have to wait for anything else.

use std::mem;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use lapin::message::Delivery;

use super::ledger::Ledger;
use super::link::Link;
use super::plans::{Destination, ImportTerms};
use super::share::Mirror;
use super::subscription::BrokenLedger;
use super::ticket::{Ticket, Verdict};
use super::wire;
use crate::codec::Codec;
use crate::error::Error;
use crate::message::Claim;
use crate::publish::{PublishOptions, Reserved};
use crate::sync::catch_panic;
use crate::timer::Caller;

/// Where an import's messages go, and how they are read.
pub(super) struct Inbound<T> {
    pub terms: ImportTerms,
    pub destination: Box<dyn Destination<T>>,
    pub codec: Arc<dyn Codec<T>>,
    /// Set for the incoming half of a shared exchange.
    pub mirror: Option<Mirror>,
}

pub(super) struct Intake<'a, T: Send + 'static> {
    inbound: &'a Inbound<T>,
    link: &'a Link,
    ledger: &'a Ledger,
    broken_ledger: &'a BrokenLedger,
    /// Messages that have room in their queues, and are not on disk yet.
    flight: Reserved<T>,
    /// The ticket of each of those messages, and how many queues will get the message.
    boarded: Vec<(Arc<Ticket>, usize)>,
    /// The write to disk that is under way. A stop waits for it, or its messages would be both
    /// stored here and returned to the server.
    landing: Option<LocalBoxFuture<'a, Result<(), Error>>>,
}

impl<'a, T: Send + 'static> Intake<'a, T> {
    pub fn new(
        inbound: &'a Inbound<T>,
        link: &'a Link,
        ledger: &'a Ledger,
        broken_ledger: &'a BrokenLedger,
    ) -> Self {
        let (flight, boarded, landing) = (Reserved::default(), Vec::new(), None);
        Self { inbound, link, ledger, broken_ledger, flight, boarded, landing }
    }

    /// Runs until the local end is closed or deleted, and returns that error. After any other
    /// error, such as a full disk, the same deliveries are tried again.
    pub async fn run(&mut self) -> Error {
        let mut failures = 0;
        loop {
            match self.step().await {
                Ok(()) if failures > 0 && self.flight.is_empty() => {
                    failures = 0;
                    self.link.set_unblocked();
                }
                Ok(()) => {}
                Err(error @ (Error::Closed | Error::Deleted(_) | Error::Internal(_))) => return error,
                Err(error) => {
                    failures = u32::saturating_add(failures, 1);
                    self.link.set_blocked(format!("{error}; the server keeps its messages meanwhile"));
                    self.link.back_off(failures).await;
                    self.ledger.rewind();
                }
            }
            // Another delivery may always be ready, and the other links share this thread.
            tokio::task::consume_budget().await;
        }
    }

    /// Takes the next delivery, or stores what has been collected.
    async fn step(&mut self) -> Result<(), Error> {
        let link = self.link;
        // A shutdown waits for the queues to be idle, which they never are while more comes in.
        let may_take = || link.has_started() && !link.common.hub.is_draining();
        if self.flight.is_empty() {
            self.ledger.until_any_waits().await;
            link.until(may_take).await;
        } else if self.flight.is_full() || !may_take() {
            return self.fly().await;
        }
        match self.ledger.next_waiting() {
            Some(delivery) => self.take(&delivery).await,
            None => self.fly().await,
        }
    }

    /// Fails only for a cause that the next message would meet too.
    async fn take(&mut self, delivery: &Delivery) -> Result<(), Error> {
        self.link.count(|stats| stats.in_flight = self.ledger.in_flight());
        if let Some(verdict) = self.known_verdict(delivery).await {
            self.ledger.decide(delivery, verdict);
            return Ok(());
        }
        let ticket = self.ledger.ticket(delivery);
        let decode = || self.inbound.codec.decode(&delivery.data).map_err(|error| error.to_string());
        let failure = match catch_panic(decode).flatten() {
            Err(error) => format!("its body cannot be decoded: {error}"),
            Ok(body) => match AssertUnwindSafe(self.publish(delivery, body, &ticket)).catch_unwind().await {
                Ok(Err(
                    error @ (Error::Unroutable { .. }
                    | Error::TooHeavy { .. }
                    | Error::TooLong { .. }
                    | Error::TypeMismatch { .. }
                    | Error::Unstorable { .. }),
                )) => error.to_string(),
                Ok(outcome) => return outcome,
                Err(_) => "copying, weighing, keying or storing it panicked".into(),
            },
        };
        self.ledger.decide(delivery, Verdict::SetAside(failure));
        Ok(())
    }

    /// The verdict for a delivery that must not be published, because this process has it already.
    async fn known_verdict(&self, delivery: &Delivery) -> Option<Verdict> {
        let mirror = self.inbound.mirror.as_ref();
        if mirror.is_some_and(|mirror| wire::is_from(&delivery.properties, &mirror.origin)) {
            return Some(Verdict::Ignored);
        }
        let broken_ledger = self.broken_ledger.borrow().clone().filter(|_| delivery.redelivered)?;
        broken_ledger.take_verdict_for(delivery).await
    }

    async fn publish(&mut self, delivery: &Delivery, mut body: T, ticket: &Arc<Ticket>) -> Result<(), Error> {
        let (Inbound { terms, destination, mirror, .. }, link) = (self.inbound, self.link);
        let (hub, (_, key)) = (&link.common.hub, wire::exchange_and_key(delivery));
        loop {
            let mut draft = wire::incoming(&delivery.properties);
            draft.properties_mut().claim =
                (!terms.ack_on_arrival).then(|| Claim::new(Arc::clone(ticket) as _));
            // Room may come only when consumers get the collected messages, so store them before waiting.
            let may_wait = self.flight.is_empty();
            let terms = PublishOptions {
                draft,
                // A shared message that matches no binding was only overtaken by an unbind.
                mandatory: mirror.is_none(),
                skips_tap: mirror.is_some(),
                timeout: Some(if may_wait { Duration::MAX } else { Duration::ZERO }),
            };
            let generation = hub.generation();
            let error;
            (error, body) = match destination.start(key, body).admit(key, terms, &mut self.flight).await {
                Err(refused) => refused.into_parts(),
                Ok(receipt) => {
                    match self.flight.is_empty() {
                        true => self.ledger.published(ticket, receipt.queued),
                        false => self.boarded.push((Arc::clone(ticket), receipt.queued)),
                    }
                    return Ok(());
                }
            };
            match &error {
                _ if !may_wait => self.fly().await?,
                // With nothing bound at all, the subscribers have yet to come or have left. Setting
                // this message aside would send the server's whole backlog after it.
                Error::Unroutable { exchange, .. }
                    if !hub.has_bindings(exchange) || hub.generation() != generation =>
                {
                    link.until(|| hub.generation() != generation).await;
                }
                _ => return Err(error),
            }
        }
    }

    /// Waits until every collected message is on disk.
    pub async fn fly(&mut self) -> Result<(), Error> {
        if !self.flight.is_empty() {
            let (flight, boarded) =
                (mem::replace(&mut self.flight, Reserved::default()), mem::take(&mut self.boarded));
            let (hub, ledger) = (&self.link.common.hub, self.ledger);
            self.landing = Some(Box::pin(async move {
                flight.commit(&hub.services, Caller::Task).await.map_err(|(error, _)| error)?;
                boarded.into_iter().for_each(|(ticket, copies)| ledger.published(&ticket, copies));
                Ok(())
            }));
        }
        let Some(landing) = &mut self.landing else { return Ok(()) };
        let outcome = landing.await;
        self.landing = None;
        outcome
    }
}
