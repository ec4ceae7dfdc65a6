//! Reads an import's deliveries from the server into its [`DeliveryTable`].
//!
//! Reading never waits for the local queues. A message that is near its queue's delivery limit must
//! be seen and renewed even while those queues are full.
//!
//! # A message that lapin cannot parse
//!
//! Such a message ends the connection, and a quorum queue counts that against every prefetched
//! message. So the import then takes one message at a time, until the bad message is gone.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Consumer};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{sleep, timeout};

use super::delivery_table::{DeliveryTable, LostTable};
use super::error::Fault;
use super::link::Link;
use super::options::ImportOptions;
use super::republish::needs_renewal;
use super::server::STOP_TIMEOUT;
use super::wire::short_string;
use crate::error::BridgeErrorKind;

/// A queue that sends nothing for this long, although the import has room, is taken to be empty.
const EMPTY_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Subscription<'a> {
    pub link: &'a Link,
    pub channel: &'a Channel,
    pub options: &'a ImportOptions,
    pub table: &'a DeliveryTable,
    pub lost_table: &'a LostTable,
    pub to_renew: UnboundedSender<Rc<Delivery>>,
}

impl Subscription<'_> {
    /// Reads deliveries until `end` completes. Then cancels, and reads the deliveries still on their way.
    pub async fn read_until(&self, end: impl Future<Output = Result<(), Fault>>) -> Result<(), Fault> {
        let mut end = pin!(end);
        loop {
            let is_one_at_a_time = self.lost_table.borrow().is_some();
            let mut consumer =
                self.subscribe(if is_one_at_a_time { 1 } else { self.options.prefetch }).await?;
            let read = async {
                if is_one_at_a_time {
                    return self.read_suspects(&mut consumer).await;
                }
                self.link.set_connected();
                loop {
                    self.accept(consumer.next().await)?;
                }
            };
            let has_ended = tokio::select! {
                biased;
                outcome = &mut end => outcome.map(|()| true)?,
                outcome = read => outcome.map(|()| false)?,
            };
            timeout(STOP_TIMEOUT, self.cancel(consumer))
                .await
                .map_err(|_| Fault::no_answer(STOP_TIMEOUT))??;
            if has_ended {
                return Ok(());
            }
            self.lost_table.take();
        }
    }

    /// Makes a quorum queue apply the acks that have been sent, before the channel is closed.
    ///
    /// The server's channel holds acks back while 32 of its commands await the queue's log, and closing
    /// the channel discards those acks. Subscribing and cancelling both go through that log. Once both
    /// are answered, the channel has passed its acks on. The price is one more prefetched message.
    pub async fn flush_acks(&self) {
        let round_trips = async {
            let consumer = self.subscribe(1).await?;
            Ok::<_, Fault>(self.channel.basic_cancel(consumer.tag(), Default::default()).await?)
        };
        // After a failure, the server may deliver acknowledged messages again. None is lost.
        _ = timeout(STOP_TIMEOUT, round_trips).await;
    }

    /// A stop does not interrupt this at once, since the server may have started to deliver.
    async fn subscribe(&self, prefetch: u16) -> Result<Consumer, Fault> {
        // Priority 0 is the default for a queue. A stream refuses the argument, which tells the two
        // apart. Without it, a stream would silently skip its backlog at each connection.
        let mut arguments = FieldTable::default();
        arguments.insert("x-priority".into(), AMQPValue::LongInt(0));
        let subscribe = self.link.bridge.server.with_connect_timeout(async {
            self.channel.basic_qos(prefetch, Default::default()).await?;
            let queue = short_string("queue name", &self.options.queue)?;
            Ok(self.channel.basic_consume(queue, "".into(), Default::default(), arguments).await?)
        });
        tokio::select! {
            outcome = subscribe => outcome,
            () = self.link.stopping().then(|()| sleep(STOP_TIMEOUT)) => Err(Fault::no_answer(STOP_TIMEOUT)),
        }
    }

    /// Reads as many messages as the broken connection could have held, or until the queue is empty.
    async fn read_suspects(&self, consumer: &mut Consumer) -> Result<(), Fault> {
        for _ in 0..self.options.prefetch {
            tokio::select! {
                biased;
                next = consumer.next() => self.accept(next)?,
                () = self.table.until_empty().then(|()| sleep(EMPTY_AFTER)) => break,
            }
        }
        Ok(())
    }

    async fn cancel(&self, mut consumer: Consumer) -> Result<(), Fault> {
        self.channel.basic_cancel(consumer.tag(), Default::default()).await?;
        while let Some(delivery) = consumer.next().await {
            self.accept(Some(delivery))?;
        }
        Ok(())
    }

    fn accept(&self, next: Option<lapin::Result<Delivery>>) -> Result<(), Fault> {
        let cancelled = || Fault::new(BridgeErrorKind::NotFound, "the server cancelled the subscription");
        let delivery = Rc::new(next.ok_or_else(cancelled)??);
        if delivery.redelivered {
            self.link.update_stats(|stats| stats.repeated += 1);
        }
        if needs_renewal(&delivery) {
            self.table.add_renewing(&delivery);
            _ = self.to_renew.send(delivery);
        } else {
            self.table.add_waiting(delivery);
        }
        Ok(())
    }
}
