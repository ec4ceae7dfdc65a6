//! Carries a remote queue's messages to a local exchange or queue.
//!
//! On each connection these parts run side by side, around one [`DeliveryTable`]:
//!
//! - The [`Subscription`] adds the server's deliveries to the table.
//! - The [`LocalPublisher`] publishes them locally. While it waits for room or for the disk, the prefetch
//!   fills and the other messages stay on the server.
//! - The table tells the server what became of each delivery.
//! - [`renew`] and [`set_aside`] copy the messages that the server would otherwise lose.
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

use super::delivery_table::{DeliveryTable, LostTable};
use super::error::Fault;
use super::link::{Link, LinkTask};
use super::local_publisher::{ImportConfig, LocalPublisher};
use super::republish::{renew, set_aside};
use super::server::Session;
use super::subscription::Subscription;
use super::wire::short_string;
use crate::error::{BridgeErrorKind, Error};

/// How long a stopping import waits for local consumers to settle the messages that they hold.
const LAST_ACKS_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Importer<T> {
    config: ImportConfig<T>,
    lost_table: LostTable,
}

impl<T: Send + 'static> Importer<T> {
    pub fn new(config: ImportConfig<T>) -> Self {
        Self { config, lost_table: LostTable::default() }
    }

    /// Runs every part of the import, until the import ends or the channel fails.
    async fn run_parts(
        &self,
        link: &Link,
        channel: &Channel,
        table: &DeliveryTable,
        publisher: &mut LocalPublisher<'_, T>,
    ) -> Result<(), Fault> {
        let (options, lost_table) = (&self.config.options, &self.lost_table);
        let (to_set_aside, failed) = mpsc::unbounded_channel();
        let (to_renew, near_limit) = mpsc::unbounded_channel();
        let subscription = Subscription { link, channel, options, table, lost_table, to_renew };
        let import = async {
            subscription.read_until(self.publish_until_end(link, channel, publisher)).await?;
            // What cannot be stored goes back to the server when the channel closes.
            _ = publisher.commit().await;
            table.until_renewed().await;
            // The consumers of a closed broker still get what is in their queues.
            tokio::select! {
                () = table.until_settled() => {}
                () = link.stopping().then(|()| sleep(LAST_ACKS_WAIT)) => {}
            }
            // The incoming queue of a shared exchange is about to be deleted.
            if table.has_sent_acks() && self.config.incoming_queue.is_none() {
                subscription.flush_acks().await;
            }
            Ok(())
        };
        let queue_for_setting_aside = |delivery, reason| _ = to_set_aside.send((delivery, reason));
        tokio::select! {
            biased;
            outcome = table.settle(link, channel, queue_for_setting_aside) => outcome,
            outcome = import => outcome,
            () = renew(link, table, options, near_limit) => Ok(()),
            () = set_aside(link, table, &options.set_aside_in, failed) => Ok(()),
        }
    }

    /// Returns `Ok` when the bridge stops, the broker closes, or the local end is deleted.
    async fn publish_until_end(
        &self,
        link: &Link,
        channel: &Channel,
        publisher: &mut LocalPublisher<'_, T>,
    ) -> Result<(), Fault> {
        let follow_bindings = async {
            match &self.config.incoming_queue {
                Some(incoming_queue) => incoming_queue.follow(link, channel).await,
                None => pending().await,
            }
        };
        let reason = tokio::select! {
            biased;
            () = link.until(|| link.is_stopping() || link.is_broker_closed()) => Error::Closed,
            reason = publisher.run() => reason,
            reason = follow_bindings => reason?,
        };
        if !matches!(reason, Error::Closed) {
            link.report_error(reason.to_string());
        }
        Ok(())
    }
}

impl<T: Send + 'static> LinkTask for Importer<T> {
    async fn prepare(&mut self, channel: &Channel) -> Result<(), Fault> {
        if let Some(incoming_queue) = &self.config.incoming_queue {
            return incoming_queue.declare(channel).await;
        }
        let exists = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = short_string("queue name", &self.config.options.queue)?;
        channel.queue_declare(queue, exists, FieldTable::default()).await?;
        Ok(())
    }

    async fn transfer(&mut self, link: &Link, session: &mut Session) -> Result<(), Fault> {
        let Session { channel, events, .. } = session;
        link.until(|| link.may_subscribe() || link.is_stopping()).await;
        if link.is_stopping() {
            return Ok(());
        }
        let table = Rc::new(DeliveryTable::new(self.config.options.prefetch));
        let mut publisher = LocalPublisher::new(&self.config, link, &table, &self.lost_table);
        let outcome =
            link.while_connected(events, self.run_parts(link, channel, &table, &mut publisher)).await;
        match (&outcome, &self.config.incoming_queue) {
            (Ok(()), Some(incoming_queue)) => incoming_queue.delete(channel).await,
            (Err(fault), _) if fault.kind == BridgeErrorKind::Unreadable => {
                // The next connection must know which deliveries have been published here.
                _ = publisher.commit().await;
                self.lost_table.borrow_mut().get_or_insert_with(|| Rc::clone(&table));
            }
            _ => {}
        }
        outcome
    }

    fn interrupted(&mut self, link: &Link, fault: &Fault) {
        link.update_stats(|stats| stats.in_flight = 0);
        if let Some(incoming_queue) = &self.config.incoming_queue {
            incoming_queue.interrupted(link, fault);
        }
    }
}
