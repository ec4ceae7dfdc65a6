//! Carries a local queue's messages to a remote exchange.
//!
//! A local delivery stays unsettled until RabbitMQ confirms the message. When the connection is lost,
//! the exporter keeps its deliveries and sends them again. A requeue would cost each message an
//! attempt and its place in the order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use lapin::message::BasicReturnMessage;
use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions};
use lapin::types::{FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation};

use super::error::{Fault, Scope};
use super::link::{Link, LinkTask};
use super::server::{STOP_TIMEOUT, Session};
use super::wire::{self, short_string};
use crate::codec::Codec;
use crate::consume::{Consumer, Delivery};
use crate::error::BridgeErrorKind;
use crate::sync::catch_panic;

/// The most messages, and about the most bytes, that wait for a confirm.
const MAX_UNCONFIRMED: usize = 1024;
const MAX_UNCONFIRMED_BYTES: usize = 32 << 20;

/// How the keys of RabbitMQ's direct reply-to begin.
const DIRECT_REPLY: &str = "amq.rabbitmq.reply-to.";

/// Where an export's messages go, and how they are written.
pub(super) struct ExportConfig<T: Send + 'static> {
    pub consumer: Consumer<T>,
    pub codec: Arc<dyn Codec<T>>,
    pub exchange: String,
    pub key: Option<String>,
    pub share: Option<ShareConfig>,
}

/// What is different about the outgoing half of a shared exchange.
pub(super) struct ShareConfig {
    /// Marks the messages as this process's.
    pub origin: String,
    /// Counts the messages in the outgoing queue. That queue is deleted with the bridge, so a stop
    /// sends its messages first.
    pub backlog: Box<dyn Fn() -> usize + Send>,
}

/// A message that has been taken from the local queue, with its encoded body.
struct Outgoing<T: Send + 'static> {
    delivery: Delivery<T>,
    payload: Rc<Vec<u8>>,
    /// Whether the server has sent the message back as unroutable.
    returned: bool,
}

pub(super) struct Exporter<T: Send + 'static> {
    config: ExportConfig<T>,
    /// Oldest first. The messages at the back may not have been sent yet.
    unconfirmed: VecDeque<Outgoing<T>>,
    /// `confirms[i]` is the answer to `unconfirmed[i]`, for each message sent on this connection.
    confirms: VecDeque<LocalBoxFuture<'static, lapin::Result<Confirmation>>>,
    /// The size of the bodies in `unconfirmed`.
    bytes: usize,
    /// The server closed the channel over one of this many messages at the front of `unconfirmed`.
    /// They are sent one at a time, to find the bad message.
    suspects: usize,
    /// The size of the largest frame on this connection.
    frame_max: usize,
}

impl<T: Send + 'static> Exporter<T> {
    pub fn new(config: ExportConfig<T>) -> Self {
        // After a close, a message may await its confirm through an outage and then need a retry.
        let config = ExportConfig { consumer: config.consumer.without_unsettled_limit(), ..config };
        let (unconfirmed, confirms) = Default::default();
        Self { config, unconfirmed, confirms, bytes: 0, suspects: 0, frame_max: 0 }
    }

    fn has_room(&self) -> bool {
        self.unconfirmed.len() < MAX_UNCONFIRMED && self.bytes < MAX_UNCONFIRMED_BYTES
    }

    fn encode_and_add(&mut self, link: &Link, delivery: Delivery<T>) {
        let encode = || self.config.codec.encode(delivery.body()).map_err(|error| error.to_string());
        match catch_panic(encode).flatten() {
            Ok(payload) => {
                self.bytes += payload.len();
                self.unconfirmed.push_back(Outgoing { delivery, payload: Rc::new(payload), returned: false });
            }
            Err(error) => {
                with_reported_error(link, delivery, &format!("its body cannot be encoded: {error}")).reject()
            }
        }
    }

    fn remove(&mut self, index: usize) -> Outgoing<T> {
        let message = self.unconfirmed.remove(index).expect("the caller has just looked at it");
        self.bytes -= message.payload.len();
        self.suspects = self.suspects.saturating_sub(1);
        message
    }

    fn key<'a>(&'a self, message: &'a Outgoing<T>) -> &'a str {
        self.config.key.as_deref().unwrap_or_else(|| message.delivery.routing_key())
    }

    fn properties(&self, message: &Outgoing<T>) -> Result<BasicProperties, Fault> {
        let origin = self.config.share.as_ref().map(|share| share.origin.as_str());
        wire::outgoing(&message.delivery, self.config.codec.content_type(), origin)
    }

    fn send_waiting(&mut self, link: &Link, channel: &Channel, exchange: &ShortString) -> Result<(), Fault> {
        while let Some(message) = self.unconfirmed.get(self.confirms.len())
            && (self.suspects == 0 || self.confirms.is_empty())
        {
            match self.send(message, channel, exchange) {
                Ok(confirm) => self.confirms.push_back(confirm),
                Err(fault) if fault.kind == BridgeErrorKind::Unsendable => {
                    with_reported_error(link, self.remove(self.confirms.len()).delivery, &fault.cause)
                        .reject();
                }
                Err(fault) => return Err(fault),
            }
        }
        link.update_stats(|stats| stats.in_flight = self.unconfirmed.len());
        Ok(())
    }

    fn send(
        &self,
        message: &Outgoing<T>,
        channel: &Channel,
        exchange: &ShortString,
    ) -> Result<LocalBoxFuture<'static, lapin::Result<Confirmation>>, Fault> {
        let (key, properties) = (short_string("routing key", self.key(message))?, self.properties(message)?);
        if properties.headers().is_some() {
            wire::check_size(&properties, self.frame_max)?;
        }
        // A shared message that no other process wants has not failed. Before RabbitMQ 4.2, a
        // mandatory direct reply is returned although it was delivered.
        let is_direct_reply = exchange.as_str().is_empty() && key.as_str().starts_with(DIRECT_REPLY);
        let mandatory = self.config.share.is_none() && !is_direct_reply;
        let options = BasicPublishOptions { mandatory, immediate: false };
        let (channel, exchange, payload) = (channel.clone(), exchange.clone(), Rc::clone(&message.payload));
        let confirm =
            async move { channel.basic_publish(exchange, key, options, &payload, properties).await?.await };
        // Fused, because `interrupted` polls again a confirm that may have failed already.
        let mut confirm = confirm.fuse().boxed_local();
        // The first poll queues the frames, which fixes the order of the messages. Awaiting
        // `basic_publish` would also wait for the write, at the cost of a system call per message.
        match (&mut confirm).now_or_never() {
            Some(early) => Ok(std::future::ready(Ok(early?)).boxed_local()),
            None => Ok(confirm),
        }
    }

    /// Settles the oldest message by the server's answer.
    fn settle_oldest(&mut self, link: &Link, confirmation: Confirmation) {
        self.confirms.pop_front();
        let is_accepted = confirmation.is_ack();
        if let Some(returned) = confirmation.take_message() {
            let index = self.find_returned(&returned);
            self.unconfirmed[index].returned = true;
        }
        let message = self.remove(0);
        if is_accepted && !message.returned {
            link.update_stats(|stats| stats.transferred += 1);
            return message.delivery.ack();
        }
        let (exchange, key) = (&self.config.exchange, self.key(&message));
        let error = match message.returned {
            true => format!("the server's exchange {exchange:?} routes key {key:?} to no queue"),
            false => {
                format!("the server refused key {key:?}: a queue of {exchange:?} is full or unavailable")
            }
        };
        with_reported_error(link, message.delivery, &error).retry();
    }

    /// The index in `unconfirmed` of a returned message, found by its content.
    ///
    /// A return has no delivery tag, and lapin attaches the return to the next confirm. When one ack
    /// covers several messages, that confirm may belong to an earlier message.
    fn find_returned(&self, returned: &BasicReturnMessage) -> usize {
        let mut alike = self.unconfirmed.iter().enumerate().filter(|(_, message)| {
            !message.returned
                && *message.payload == returned.data
                && self.key(message) == returned.routing_key.as_str()
        });
        let exact = alike
            .clone()
            .find(|(_, message)| self.properties(message).is_ok_and(|sent| sent == returned.properties));
        exact.or_else(|| alike.next()).map_or(0, |(index, _)| index)
    }

    /// A shutdown has already waited for as long as its caller allowed.
    fn sends_at_stop(&self, link: &Link) -> bool {
        self.config.share.is_some() && link.has_started() && !link.is_broker_shut_down()
    }

    /// How many more messages to take once told to stop.
    fn count_to_send_at_stop(&self, link: &Link) -> usize {
        let share = self.config.share.as_ref().filter(|_| self.sends_at_stop(link));
        share.map_or(0, |share| (share.backlog)())
    }

    async fn send_until_end(&mut self, link: &Link, channel: &Channel) -> Result<(), Fault> {
        let exchange = short_string("exchange name", &self.config.exchange)?;
        link.until(|| link.has_started() || link.is_stopping()).await;
        let mut stopping = pin!(link.stopping());
        // How many more messages to take from the queue. `None` until the link is ending.
        let mut left = None;
        loop {
            let is_stopping = link.is_stopping();
            if is_stopping && left.is_none() {
                left = Some(self.count_to_send_at_stop(link));
            }
            // A message that cannot be encoded takes no room, so room alone might never end this loop.
            for _ in 0..MAX_UNCONFIRMED {
                if !self.has_room() || left == Some(0) {
                    break;
                }
                let Ok(delivery) = self.config.consumer.try_recv() else {
                    left = left.and(Some(0));
                    break;
                };
                left = left.map(|left| left - 1);
                self.encode_and_add(link, delivery);
            }
            self.send_waiting(link, channel, &exchange)?;
            match left.filter(|_| self.unconfirmed.is_empty()) {
                Some(0) => return Ok(()),
                Some(_) => continue,
                None => {}
            }

            let (is_waiting, may_take) = (!self.confirms.is_empty(), self.has_room() && left.is_none());
            tokio::select! {
                biased;
                first = poll_fn(|context| self.confirms[0].poll_unpin(context)), if is_waiting => {
                    self.settle_oldest(link, first?);
                    while let Some(next) = self.confirms.front_mut().and_then(FutureExt::now_or_never) {
                        self.settle_oldest(link, next?);
                    }
                }
                received = self.config.consumer.recv_async(), if may_take => match received {
                    Ok(delivery) => self.encode_and_add(link, delivery),
                    Err(_) => left = Some(0),
                },
                () = &mut stopping, if !is_stopping => {}
                () = async { tokio::time::sleep(STOP_TIMEOUT).await }, if is_stopping => return Ok(()),
            }
            tokio::task::consume_budget().await;
        }
    }
}

fn with_reported_error<T: Send + 'static>(link: &Link, delivery: Delivery<T>, error: &str) -> Delivery<T> {
    link.report_failed_message(error);
    delivery.with_error(error)
}

impl<T: Send + 'static> LinkTask for Exporter<T> {
    async fn prepare(&mut self, channel: &Channel) -> Result<(), Fault> {
        let exchange = short_string("exchange name", &self.config.exchange)?;
        if !exchange.is_empty() {
            let exists = ExchangeDeclareOptions { passive: true, ..Default::default() };
            channel.exchange_declare(exchange, Default::default(), exists, FieldTable::default()).await?;
        }
        channel.confirm_select(Default::default()).await?;
        Ok(())
    }

    async fn transfer(&mut self, link: &Link, session: &mut Session) -> Result<(), Fault> {
        self.frame_max = session.frame_max();
        link.set_connected();
        link.while_connected(&mut session.events, self.send_until_end(link, &session.channel)).await
    }

    fn has_work_at_stop(&self, link: &Link) -> bool {
        self.sends_at_stop(link) && self.unconfirmed.len() + self.count_to_send_at_stop(link) > 0
    }

    fn interrupted(&mut self, link: &Link, fault: &Fault) {
        // A message that was confirmed just before the fault must not be sent again.
        while let Some(Ok(confirmation)) = self.confirms.front_mut().and_then(FutureExt::now_or_never) {
            self.settle_oldest(link, confirmation);
        }
        let sent = std::mem::take(&mut self.confirms).len();
        self.unconfirmed.iter_mut().for_each(|message| message.returned = false);
        match (sent, fault.scope) {
            (1, Scope::Request) => with_reported_error(link, self.remove(0).delivery, &fault.cause).reject(),
            (1, Scope::Unknown) => with_reported_error(link, self.remove(0).delivery, &fault.cause).retry(),
            (_, scope) => {
                link.update_stats(|stats| stats.repeated += sent as u64);
                if scope != Scope::Link {
                    self.suspects = sent;
                }
            }
        }
    }
}

impl<T: Send + 'static> Drop for Exporter<T> {
    fn drop(&mut self) {
        self.unconfirmed.drain(..).for_each(|message| message.delivery.give_back());
    }
}
