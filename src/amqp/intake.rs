//! Publishing an import's deliveries here, one at a time and in order.
//!
//! Those that reach a durable queue board a [`Flight`], which goes to disk with one sync as soon as
//! there is a reason to wait.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;

use super::BridgeErrorKind;
use super::error::Fault;
use super::import::Importer;
use super::ledger::{Ledger, Ticket, Verdict};
use super::link::Link;
use super::wire;
use crate::error::Error;
use crate::message::{Claim, Claimant, Fate};
use crate::publish::{Flight, Terms};
use crate::sync::catch_panic;
use crate::timer::Caller;

/// With this many deliveries unacknowledged, the next can bear to be a nap late.
const FLOOD: usize = 16;
const NAP: Duration = Duration::from_micros(50);

/// Why an intake has ended.
pub(super) enum Halt {
    Remote(Fault),
    Local(Error),
}

pub(super) struct Intake<'a, T: Send + 'static> {
    importer: &'a Importer<T>,
    link: &'a Link,
    ledger: &'a Ledger,
    flight: Flight<T>,
    /// The ticket of each message on `flight`, and how many queues will get it.
    boarded: Vec<(Arc<Ticket>, usize)>,
    /// Kept here so that a stop can see it through. Abandoned, it would be stored and also requeued.
    landing: Option<LocalBoxFuture<'a, Result<(), Error>>>,
}

impl<'a, T: Send + 'static> Intake<'a, T> {
    pub fn new(importer: &'a Importer<T>, link: &'a Link, ledger: &'a Ledger) -> Self {
        Self { importer, link, ledger, flight: Flight::new(), boarded: Vec::new(), landing: None }
    }

    pub async fn run(&mut self, consumer: &mut lapin::Consumer) -> Halt {
        loop {
            let outcome = match self.next(consumer).await {
                Ok(delivery) => self.take(delivery).await.map_err(Halt::Local),
                Err(halt) => Err(halt),
            };
            if let Err(halt) = outcome {
                return halt;
            }
            // The server may always have another message ready, and the other links share this thread.
            tokio::task::consume_budget().await;
        }
    }

    async fn next(&mut self, consumer: &mut lapin::Consumer) -> Result<Delivery, Halt> {
        let link = self.link;
        // A shutdown waits for the queues to be idle, which they never are while more comes in.
        let may_take = || link.has_started() && !link.common.hub.is_draining();
        let may_join = !self.flight.is_empty() && !self.flight.is_full() && may_take();
        let next = match may_join.then(|| consumer.next().now_or_never()).flatten() {
            Some(next) => next,
            None => {
                self.fly().await.map_err(Halt::Local)?;
                let next = self.wait_for(consumer).await;
                link.until(may_take).await;
                next
            }
        };
        let cancelled = || Fault::new(BridgeErrorKind::NotFound, "the server cancelled the subscription");
        next.ok_or_else(cancelled).and_then(|delivery| Ok(delivery?)).map_err(Halt::Remote)
    }

    /// In a flood, lapin's thread would wake this one for every message that it parses, and this one
    /// the consumers. A nap lets a run build up. Tokio's timers are too coarse for it.
    async fn wait_for(&self, consumer: &mut lapin::Consumer) -> Option<lapin::Result<Delivery>> {
        if self.ledger.len() >= FLOOD {
            match consumer.next().now_or_never() {
                Some(next) => return next,
                None => thread::sleep(NAP),
            }
        }
        consumer.next().await
    }

    /// Fails only for a cause that the next message would meet too.
    async fn take(&mut self, delivery: Delivery) -> Result<(), Error> {
        let (Importer { codec, mirror, .. }, delivery) = (self.importer, self.ledger.enter(delivery));
        self.link.count(|stats| {
            stats.in_flight = self.ledger.len();
            stats.repeated += u64::from(delivery.redelivered);
        });
        if mirror.as_ref().is_some_and(|mirror| wire::is_from(&delivery.properties, &mirror.origin)) {
            self.ledger.decide(&delivery, Verdict::Ignored);
            return Ok(());
        }
        let ticket = self.ledger.ticket(&delivery);
        let failure = match catch_panic(|| codec.decode(&delivery.data).map_err(|error| error.to_string()))
            .flatten()
        {
            Err(error) => format!("its body cannot be decoded: {error}"),
            Ok(body) => match AssertUnwindSafe(self.publish(&delivery, body, &ticket)).catch_unwind().await {
                Ok(Err(
                    error @ (Error::Unroutable { .. }
                    | Error::TooHeavy { .. }
                    | Error::TypeMismatch { .. }
                    | Error::Unstorable { .. }),
                )) => error.to_string(),
                Ok(outcome) => return outcome,
                Err(_) => "copying, weighing, keying or storing it panicked".into(),
            },
        };
        ticket.note(Fate::Failed(failure));
        Ok(())
    }

    async fn publish(&mut self, delivery: &Delivery, mut body: T, ticket: &Arc<Ticket>) -> Result<(), Error> {
        let (Importer { terms, destination, mirror, .. }, link) = (self.importer, self.link);
        let (hub, key) = (&link.common.hub, delivery.routing_key.as_str());
        loop {
            let mut draft = wire::incoming(&delivery.properties);
            draft.properties_mut().claim =
                (!terms.ack_on_arrival).then(|| Claim::new(Arc::clone(ticket) as _));
            // Room may come only from consumers that get the flight's messages, so it goes first.
            let may_wait = self.flight.is_empty();
            let terms = Terms {
                draft,
                // A shared message that nobody wants was only overtaken by an unbind.
                mandatory: mirror.is_none(),
                untapped: mirror.is_some(),
                timeout: Some(if may_wait { Duration::MAX } else { Duration::ZERO }),
            };
            let generation = hub.generation();
            let error;
            (error, body) = match destination.start(key, body).admit(key, terms, &mut self.flight).await {
                Err(refused) => refused.into_parts(),
                Ok(receipt) => {
                    match self.flight.is_empty() {
                        true => ticket.published(receipt.queued),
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

    /// Waits until all that has been admitted is on disk.
    pub async fn fly(&mut self) -> Result<(), Error> {
        if !self.flight.is_empty() {
            let (flight, boarded) =
                (mem::replace(&mut self.flight, Flight::new()), mem::take(&mut self.boarded));
            let hub = &self.link.common.hub;
            self.landing = Some(Box::pin(async move {
                flight.fly(hub, Caller::Task).await.map_err(|(error, _)| error)?;
                boarded.into_iter().for_each(|(ticket, copies)| ticket.published(copies));
                Ok(())
            }));
        }
        let Some(landing) = &mut self.landing else { return Ok(()) };
        let outcome = landing.await;
        self.landing = None;
        outcome
    }
}
