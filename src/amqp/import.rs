//! Carries a remote queue's messages to a local exchange or queue.
//!
//! On each connection these parts run side by side, around one [`Ledger`]:
//!
//! - The [`Subscription`] adds the server's deliveries to the ledger.
//! - The [`Intake`] publishes them locally. While it waits for room or for the disk, the prefetch
//!   fills and the other messages stay on the server.
//! - The ledger tells the server what became of each delivery.
//! - [`renew`] and [`keep`] copy the messages that the server would otherwise lose.
//!
//! A quorum queue counts a closed channel against every unacknowledged message. So an import
//! subscribes as late as it can, and does not close its channel over a local fault.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use lapin::types::FieldTable;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::error::Fault;
use super::intake::{Inbound, Intake};
use super::keeper::{keep, renew};
use super::ledger::Ledger;
use super::link::{Carrier, Link};
use super::server::Session;
use super::subscription::{BrokenLedger, Subscription};
use super::wire::short;
use crate::error::{BridgeErrorKind, Error};

/// How long a stopping import waits for local consumers to settle the messages that they hold.
const LAST_ACKS: Duration = Duration::from_millis(500);

pub(super) struct Importer<T> {
    inbound: Inbound<T>,
    broken_ledger: BrokenLedger,
}

impl<T: Send + 'static> Importer<T> {
    pub fn new(inbound: Inbound<T>) -> Self {
        Self { inbound, broken_ledger: BrokenLedger::default() }
    }

    /// Runs every part of the import, until the import ends or the channel fails.
    async fn run_parts(
        &self,
        link: &Link,
        channel: &Channel,
        ledger: &Ledger,
        intake: &mut Intake<'_, T>,
    ) -> Result<(), Fault> {
        let (terms, broken_ledger) = (&self.inbound.terms, &self.broken_ledger);
        let (to_set_aside, failed) = mpsc::unbounded_channel();
        let (to_renew, near_limit) = mpsc::unbounded_channel();
        let subscription = Subscription { link, channel, terms, ledger, broken_ledger, to_renew };
        let import = async {
            subscription.read_until(self.publish_until_end(link, channel, intake)).await?;
            // What cannot be stored goes back to the server when the channel closes.
            _ = intake.fly().await;
            ledger.until_renewed().await;
            // The consumers of a closed broker still get what is in their queues.
            tokio::select! {
                () = ledger.until_settled() => {}
                () = link.stopping().then(|()| sleep(LAST_ACKS)) => {}
            }
            Ok(())
        };
        let set_aside = |delivery, reason| _ = to_set_aside.send((delivery, reason));
        tokio::select! {
            biased;
            outcome = ledger.settle(link, channel, set_aside) => outcome,
            outcome = import => outcome,
            () = renew(link, ledger, terms, near_limit) => Ok(()),
            () = keep(link, ledger, &terms.set_aside_in, failed) => Ok(()),
        }
    }

    /// Returns `Ok` when the bridge stops, the broker closes, or the local end is deleted.
    async fn publish_until_end(
        &self,
        link: &Link,
        channel: &Channel,
        intake: &mut Intake<'_, T>,
    ) -> Result<(), Fault> {
        let follow_bindings = async {
            match &self.inbound.mirror {
                Some(mirror) => mirror.follow(link, channel).await,
                None => pending().await,
            }
        };
        let reason = tokio::select! {
            biased;
            () = link.until(|| link.is_stopping() || link.is_broker_closed()) => Error::Closed,
            reason = intake.run() => reason,
            reason = follow_bindings => reason?,
        };
        if !matches!(reason, Error::Closed) {
            link.report_trouble(reason.to_string());
        }
        Ok(())
    }
}

impl<T: Send + 'static> Carrier for Importer<T> {
    async fn prepare(&mut self, channel: &Channel) -> Result<(), Fault> {
        if let Some(mirror) = &self.inbound.mirror {
            return mirror.declare(channel).await;
        }
        let exists = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = short("queue name", &self.inbound.terms.queue)?;
        channel.queue_declare(queue, exists, FieldTable::default()).await?;
        Ok(())
    }

    async fn carry(&mut self, link: &Link, session: &mut Session) -> Result<(), Fault> {
        let Session { channel, events, .. } = session;
        link.until(|| link.may_subscribe() || link.is_stopping()).await;
        if link.is_stopping() {
            return Ok(());
        }
        let ledger = Rc::new(Ledger::new(self.inbound.terms.prefetch));
        let mut intake = Intake::new(&self.inbound, link, &ledger, &self.broken_ledger);
        let outcome = link.while_connected(events, self.run_parts(link, channel, &ledger, &mut intake)).await;
        match (&outcome, &self.inbound.mirror) {
            (Ok(()), Some(mirror)) => mirror.withdraw(channel).await,
            (Err(fault), _) if fault.kind == BridgeErrorKind::Unreadable => {
                // The next connection must know which deliveries have been published here.
                _ = intake.fly().await;
                self.broken_ledger.borrow_mut().get_or_insert_with(|| Rc::clone(&ledger));
            }
            _ => {}
        }
        outcome
    }

    fn interrupted(&mut self, link: &Link, fault: &Fault) {
        link.count(|stats| stats.in_flight = 0);
        if let Some(mirror) = &self.inbound.mirror {
            mirror.interrupted(link, fault);
        }
    }
}
