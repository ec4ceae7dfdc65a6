//! Carrying a remote queue's messages to a local exchange or queue.
//!
//! While a local queue is full the [`Intake`] waits, the prefetch limit fills, and the rest stay on
//! the server. The [`Ledger`] goes on acknowledging meanwhile.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lapin::Channel;
use lapin::types::FieldTable;
use tokio::sync::mpsc;

use super::BridgeErrorKind;
use super::error::Fault;
use super::intake::{Halt, Intake};
use super::keeper::keep;
use super::ledger::Ledger;
use super::link::{Carrier, Link};
use super::plans::ImportTerms;
use super::share::Mirror;
use super::wire::short;
use crate::broker::{Broker, MessageBuilder};
use crate::codec::Codec;
use crate::error::{Error, Resource};
use crate::queue::Phase;

/// How long a stopping import waits for local consumers to finish what they have in hand.
const LAST_ACKS: Duration = Duration::from_millis(500);

/// Starts a message for a local exchange or queue.
pub(super) trait Destination<T>: Send {
    fn broker(&self) -> &Broker;
    fn resource(&self) -> Resource;
    fn start<'a>(&'a self, key: &'a str, body: T) -> MessageBuilder<'a, T>;
}

pub(super) struct Importer<T> {
    pub terms: ImportTerms,
    pub destination: Box<dyn Destination<T>>,
    pub codec: Arc<dyn Codec<T>>,
    /// For the incoming half of a shared exchange.
    pub mirror: Option<Mirror>,
}

impl<T: Send + 'static> Carrier for Importer<T> {
    type Prepared = lapin::Consumer;

    async fn prepare(&mut self, channel: &Channel) -> Result<lapin::Consumer, Fault> {
        if let Some(mirror) = &self.mirror {
            mirror.declare(channel).await?;
        }
        channel.basic_qos(self.terms.prefetch, Default::default()).await?;
        let queue = short("queue name", &self.terms.queue)?;
        Ok(channel.basic_consume(queue, "".into(), Default::default(), FieldTable::default()).await?)
    }

    async fn carry(
        &mut self,
        link: &Link,
        channel: &Channel,
        mut consumer: lapin::Consumer,
    ) -> Result<(), Fault> {
        let ledger = Ledger::new(self.terms.prefetch);
        let (set_aside, failed) = mpsc::unbounded_channel();
        let mut bookkeeping = pin!(async {
            let set_aside = |delivery, reason| _ = set_aside.send((delivery, reason));
            tokio::select! {
                outcome = ledger.settle(link, channel, set_aside) => outcome,
                () = keep(link, &ledger, &self.terms.set_aside_in, failed) => Ok(()),
            }
        });
        let mirror = async {
            match &self.mirror {
                Some(mirror) => mirror.follow(link, channel).await,
                None => pending().await,
            }
        };
        let is_over =
            || link.is_stopping() || link.common.hub.read(|topology| topology.phase() != Phase::Open);
        let mut intake = Intake::new(self, link, &ledger);
        let halt = tokio::select! {
            biased;
            () = link.until(is_over) => Halt::Local(Error::Closed),
            halt = intake.run(&mut consumer) => halt,
            outcome = &mut bookkeeping => return outcome,
            halt = mirror => halt,
        };
        match halt {
            Halt::Local(Error::Closed) => {}
            Halt::Local(error @ (Error::Deleted(_) | Error::Internal(_))) => {
                link.report_trouble(error.to_string())
            }
            Halt::Local(error) => return Err(Fault::new(BridgeErrorKind::Local, error)),
            Halt::Remote(fault) => return Err(fault),
        }
        // What cannot be stored goes back to the server.
        _ = intake.fly().await;

        // The consumers of a closed broker still get what is in their queues.
        tokio::select! {
            outcome = bookkeeping => outcome?,
            () = ledger.emptied() => {}
            () = link.stopping().then(|()| tokio::time::sleep(LAST_ACKS)) => {}
        }
        if let Some(mirror) = &self.mirror {
            mirror.withdraw(channel).await;
        }
        Ok(())
    }

    fn interrupted(&mut self, link: &Link, _: &Fault) {
        link.count(|stats| stats.in_flight = 0);
        if self.mirror.is_some() {
            Mirror::invalidate(link);
        }
    }
}
