//! Carrying a local queue's messages to a remote exchange.
//!
//! A delivery stays unsettled until RabbitMQ confirms it. When the connection is lost it is kept and
//! sent again, not requeued, so an outage costs it neither an attempt nor its place.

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
use super::link::{Carrier, Link};
use super::server::{GRACE, Session};
use super::wire::{self, short};
use crate::codec::Codec;
use crate::consume::{Consumer, Delivery};
use crate::error::BridgeErrorKind;
use crate::sync::catch_panic;

/// The most messages, and about the most bytes, that wait for a confirm.
const WINDOW: usize = 1024;
const WINDOW_BYTES: usize = 32 << 20;

/// How the keys of RabbitMQ's direct reply-to begin.
const DIRECT_REPLY: &str = "amq.rabbitmq.reply-to.";

/// Where an export's messages go, and how they are written.
pub(super) struct Outbound<T: Send + 'static> {
    pub consumer: Consumer<T>,
    pub codec: Arc<dyn Codec<T>>,
    pub exchange: String,
    pub key: Option<String>,
    pub share: Option<Sharing>,
}

/// What is different about the outgoing half of a shared exchange.
pub(super) struct Sharing {
    /// Marks the messages as this process's.
    pub origin: String,
    /// The size of the backlog. Its queue goes with the bridge, so a stop sends that much first.
    pub backlog: Box<dyn Fn() -> usize + Send>,
}

struct Flight<T: Send + 'static> {
    delivery: Delivery<T>,
    payload: Rc<Vec<u8>>,
    /// Whether the server has sent it back as unroutable.
    returned: bool,
}

pub(super) struct Exporter<T: Send + 'static> {
    outbound: Outbound<T>,
    /// Taken and not yet confirmed, oldest first.
    flights: VecDeque<Flight<T>>,
    /// For those at the front of `flights` that have been sent on this connection.
    confirms: VecDeque<LocalBoxFuture<'static, lapin::Result<Confirmation>>>,
    bytes: usize,
    /// One of this many at the front made the server hang up. They go one at a time, to find which.
    suspects: usize,
    /// The size of the largest frame on this connection.
    frame_max: usize,
}

impl<T: Send + 'static> Exporter<T> {
    pub fn new(outbound: Outbound<T>) -> Self {
        let (flights, confirms) = Default::default();
        Self { outbound, flights, confirms, bytes: 0, suspects: 0, frame_max: 0 }
    }

    fn has_room(&self) -> bool {
        self.flights.len() < WINDOW && self.bytes < WINDOW_BYTES
    }

    fn board(&mut self, link: &Link, delivery: Delivery<T>) {
        let encode = || self.outbound.codec.encode(delivery.body()).map_err(|error| error.to_string());
        match catch_panic(encode).flatten() {
            Ok(payload) => {
                self.bytes += payload.len();
                self.flights.push_back(Flight { delivery, payload: Rc::new(payload), returned: false });
            }
            Err(error) => fail(link, delivery, &format!("its body cannot be encoded: {error}")).reject(),
        }
    }

    fn land(&mut self, index: usize) -> Flight<T> {
        let flight = self.flights.remove(index).expect("the caller has just looked at it");
        self.bytes -= flight.payload.len();
        self.suspects = self.suspects.saturating_sub(1);
        flight
    }

    fn key<'a>(&'a self, flight: &'a Flight<T>) -> &'a str {
        self.outbound.key.as_deref().unwrap_or_else(|| flight.delivery.routing_key())
    }

    fn properties(&self, flight: &Flight<T>) -> Result<BasicProperties, Fault> {
        let origin = self.outbound.share.as_ref().map(|share| share.origin.as_str());
        wire::outgoing(&flight.delivery, self.outbound.codec.content_type(), origin)
    }

    fn send_waiting(&mut self, link: &Link, channel: &Channel, exchange: &ShortString) -> Result<(), Fault> {
        while let Some(flight) = self.flights.get(self.confirms.len())
            && (self.suspects == 0 || self.confirms.is_empty())
        {
            match self.send(flight, channel, exchange) {
                Ok(confirm) => self.confirms.push_back(confirm),
                Err(fault) if fault.kind == BridgeErrorKind::Unsendable => {
                    fail(link, self.land(self.confirms.len()).delivery, &fault.cause).reject();
                }
                Err(fault) => return Err(fault),
            }
        }
        link.count(|stats| stats.in_flight = self.flights.len());
        Ok(())
    }

    fn send(
        &self,
        flight: &Flight<T>,
        channel: &Channel,
        exchange: &ShortString,
    ) -> Result<LocalBoxFuture<'static, lapin::Result<Confirmation>>, Fault> {
        let (key, properties) = (short("routing key", self.key(flight))?, self.properties(flight)?);
        if properties.headers().is_some() {
            wire::check_size(&properties, self.frame_max)?;
        }
        // A shared message that no other process wants has not failed. Before RabbitMQ 4.2, a
        // mandatory direct reply is returned although it was delivered.
        let is_direct_reply = exchange.as_str().is_empty() && key.as_str().starts_with(DIRECT_REPLY);
        let mandatory = self.outbound.share.is_none() && !is_direct_reply;
        let options = BasicPublishOptions { mandatory, immediate: false };
        let (channel, exchange, payload) = (channel.clone(), exchange.clone(), Rc::clone(&flight.payload));
        let confirm =
            async move { channel.basic_publish(exchange, key, options, &payload, properties).await?.await };
        // Fused, because `interrupted` polls again a confirm that may have failed already.
        let mut confirm = confirm.fuse().boxed_local();
        // The first poll queues the frames, which fixes their order. Waiting until they are written,
        // as awaiting `basic_publish` does, would cost a system call for each message.
        match (&mut confirm).now_or_never() {
            Some(early) => Ok(std::future::ready(Ok(early?)).boxed_local()),
            None => Ok(confirm),
        }
    }

    /// Settles the oldest message by the server's answer.
    fn conclude(&mut self, link: &Link, confirmation: Confirmation) {
        self.confirms.pop_front();
        let is_accepted = confirmation.is_ack();
        if let Some(returned) = confirmation.take_message() {
            let index = self.find_returned(&returned);
            self.flights[index].returned = true;
        }
        let flight = self.land(0);
        if is_accepted && !flight.returned {
            link.count(|stats| stats.transferred += 1);
            return flight.delivery.ack();
        }
        let (exchange, key) = (&self.outbound.exchange, self.key(&flight));
        let error = match flight.returned {
            true => format!("the server's exchange {exchange:?} routes key {key:?} to no queue"),
            false => {
                format!("the server refused key {key:?}: a queue of {exchange:?} is full or unavailable")
            }
        };
        fail(link, flight.delivery, &error).retry();
    }

    /// A return has no tag, and lapin hands it to the next confirm. When one ack covers several
    /// messages, that is an earlier message's confirm, so the content has to tell whose it is.
    fn find_returned(&self, returned: &BasicReturnMessage) -> usize {
        let mut alike = self.flights.iter().enumerate().filter(|(_, flight)| {
            !flight.returned
                && *flight.payload == returned.data
                && self.key(flight) == returned.routing_key.as_str()
        });
        let exact = alike
            .clone()
            .find(|(_, flight)| self.properties(flight).is_ok_and(|sent| sent == returned.properties));
        exact.or_else(|| alike.next()).map_or(0, |(index, _)| index)
    }

    /// How many more messages to take once told to stop.
    fn last_call(&self, link: &Link) -> usize {
        // A shutdown has already waited for as long as its caller allowed.
        let share =
            self.outbound.share.as_ref().filter(|_| link.has_started() && !link.is_broker_shut_down());
        share.map_or(0, |share| (share.backlog)())
    }

    async fn send_until_end(&mut self, link: &Link, channel: &Channel) -> Result<(), Fault> {
        let exchange = short("exchange name", &self.outbound.exchange)?;
        link.until(|| link.has_started() || link.is_stopping()).await;
        let mut stopping = pin!(link.stopping());
        // How many more to take, once the end is in sight.
        let mut left = None;
        loop {
            let is_stopping = link.is_stopping();
            if is_stopping && left.is_none() {
                left = Some(self.last_call(link));
            }
            while self.has_room() && left != Some(0) {
                let Ok(delivery) = self.outbound.consumer.try_recv() else {
                    left = left.and(Some(0));
                    break;
                };
                left = left.map(|left| left - 1);
                self.board(link, delivery);
            }
            self.send_waiting(link, channel, &exchange)?;
            if left == Some(0) && self.flights.is_empty() {
                return Ok(());
            }

            let (is_waiting, may_take) = (!self.confirms.is_empty(), self.has_room() && left.is_none());
            tokio::select! {
                biased;
                first = poll_fn(|context| self.confirms[0].poll_unpin(context)), if is_waiting => {
                    self.conclude(link, first?);
                    while let Some(next) = self.confirms.front_mut().and_then(FutureExt::now_or_never) {
                        self.conclude(link, next?);
                    }
                }
                received = self.outbound.consumer.recv_async(), if may_take => match received {
                    Ok(delivery) => self.board(link, delivery),
                    Err(_) => left = Some(0),
                },
                () = &mut stopping, if !is_stopping => {}
                () = async { tokio::time::sleep(GRACE).await }, if is_stopping => return Ok(()),
            }
            tokio::task::consume_budget().await;
        }
    }
}

fn fail<T: Send + 'static>(link: &Link, delivery: Delivery<T>, error: &str) -> Delivery<T> {
    link.report_failed(error);
    delivery.with_error(error)
}

impl<T: Send + 'static> Carrier for Exporter<T> {
    async fn prepare(&mut self, channel: &Channel) -> Result<(), Fault> {
        let exchange = short("exchange name", &self.outbound.exchange)?;
        if !exchange.is_empty() {
            let exists = ExchangeDeclareOptions { passive: true, ..Default::default() };
            channel.exchange_declare(exchange, Default::default(), exists, FieldTable::default()).await?;
        }
        channel.confirm_select(Default::default()).await?;
        Ok(())
    }

    async fn carry(&mut self, link: &Link, session: &mut Session) -> Result<(), Fault> {
        self.frame_max = session.frame_max();
        link.set_connected();
        link.while_connected(&mut session.events, self.send_until_end(link, &session.channel)).await
    }

    fn interrupted(&mut self, link: &Link, fault: &Fault) {
        // A message that was confirmed just before the fault must not be sent again.
        while let Some(Ok(confirmation)) = self.confirms.front_mut().and_then(FutureExt::now_or_never) {
            self.conclude(link, confirmation);
        }
        let sent = std::mem::take(&mut self.confirms).len();
        self.flights.iter_mut().for_each(|flight| flight.returned = false);
        match (sent, fault.scope) {
            (1, Scope::Request) => fail(link, self.land(0).delivery, &fault.cause).reject(),
            (1, Scope::Unknown) => fail(link, self.land(0).delivery, &fault.cause).retry(),
            (_, scope) => {
                link.count(|stats| stats.repeated += sent as u64);
                if scope != Scope::Link {
                    self.suspects = sent;
                }
            }
        }
    }
}

impl<T: Send + 'static> Drop for Exporter<T> {
    fn drop(&mut self) {
        self.flights.drain(..).for_each(|flight| flight.delivery.give_back());
    }
}
