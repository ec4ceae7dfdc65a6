//! Publishes copies of imported messages back to the server, so that the server loses none.
//!
//! An original is acknowledged only once the server has confirmed its copy. There are two cases:
//!
//! - A message that has failed here is **set aside** in another queue. A reject would destroy the
//!   message unless its queue had a dead-letter exchange. A requeue would loop. Holding the message
//!   would use up the prefetch.
//! - A message that is near its delivery limit is **renewed**: a fresh copy goes to the back of the
//!   same queue. A quorum queue drops a message after 20 redeliveries by default, and each stop of
//!   an import is a redelivery for every prefetched message.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::slice;
use std::time::Duration;

use futures_util::future::join_all;
use lapin::message::Delivery;
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Confirmation};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::ack_handle::Verdict;
use super::copy;
use super::delivery_table::DeliveryTable;
use super::error::Fault;
use super::link::Link;
use super::options::ImportOptions;
use super::server::{Declaration, Session};
use super::wire::{self, short_string};
use crate::error::BridgeErrorKind;
use crate::message::Headers;

/// Half of RabbitMQ's default limit. The other half allows for renewals that a crash cuts short.
const RENEW_FROM: i64 = 10;

/// With this many redeliveries, a message that cannot be renewed is set aside. A higher count shows
/// that the queue does not have the default limit.
const SET_ASIDE_AT: RangeInclusive<i64> = 18..=20;

/// How long a renewal may hold messages up. A server that is short of memory confirms nothing until
/// its queues have been drained.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn needs_renewal(delivery: &Delivery) -> bool {
    wire::redeliveries(delivery) >= RENEW_FROM
}

/// Renews each delivery from `near_limit`. A delivery that cannot be renewed is imported as it is.
pub(super) async fn renew(
    link: &Link,
    table: &DeliveryTable,
    options: &ImportOptions,
    mut near_limit: UnboundedReceiver<Rc<Delivery>>,
) {
    let (mut same_queue, mut aside) =
        (Republisher::new(link, &options.queue), Republisher::declaring(link, &options.set_aside_in));
    let mut batch = Vec::new();
    while near_limit.recv_many(&mut batch, usize::MAX).await > 0 {
        let outcomes = same_queue.send_in_time(&batch, copy::renewed).await;
        let mut at_limit = Vec::new();
        for (delivery, outcome) in batch.drain(..).zip(outcomes) {
            let Err(fault) = outcome else {
                table.decide(&delivery, Verdict::Ignored);
                continue;
            };
            link.report_error(fault.about("cannot renew a message near its delivery limit").to_string());
            match SET_ASIDE_AT.contains(&wire::redeliveries(&delivery)) {
                true => at_limit.push(delivery),
                false => table.give_up_renewing(delivery),
            }
        }
        if at_limit.is_empty() {
            continue;
        }
        let reason = "the message was about to reach its queue's delivery limit, and could not be renewed";
        let annotate = |delivery: &Delivery, frame_max| Ok(copy::set_aside(delivery, reason, frame_max));
        let outcomes = aside.send_in_time(&at_limit, annotate).await;
        for (delivery, outcome) in at_limit.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => finish_set_aside(link, table, &delivery, reason, aside.queue),
                Err(_) => table.give_up_renewing(delivery),
            }
        }
    }
}

/// Sets aside each delivery from `failed` in `queue`, trying for as long as it takes.
pub(super) async fn set_aside(
    link: &Link,
    table: &DeliveryTable,
    queue: &str,
    mut failed: UnboundedReceiver<(Rc<Delivery>, String)>,
) {
    let (mut republisher, mut failures) = (Republisher::declaring(link, queue), 0);
    // A copy that the server refuses goes to the back, so that it holds up no other.
    let mut refused = VecDeque::new();
    loop {
        let next = match failed.try_recv().ok().or_else(|| refused.pop_front()) {
            None => failed.recv().await,
            next => next,
        };
        let Some((delivery, mut reason)) = next else { return };
        reason.truncate(reason.floor_char_boundary(copy::MAX_NOTE));
        let annotate = |delivery: &Delivery, frame_max| Ok(copy::set_aside(delivery, &reason, frame_max));
        let outcomes = republisher.send(slice::from_ref(&delivery), annotate).await;
        if let Some(fault) = outcomes.into_iter().find_map(Result::err) {
            link.report_error(
                fault.about(format_args!("cannot set a message aside in {queue:?}")).to_string(),
            );
            refused.push_back((delivery, reason));
            failures = u32::saturating_add(failures, 1);
            link.back_off(failures).await;
        } else {
            finish_set_aside(link, table, &delivery, &reason, queue);
            failures = 0;
        }
    }
}

fn finish_set_aside(link: &Link, table: &DeliveryTable, delivery: &Delivery, reason: &str, queue: &str) {
    table.decide(delivery, Verdict::Ignored);
    link.report_failed_message(&format!("{reason}; the message is kept in the server's queue {queue:?}"));
}

/// Publishes to one queue on the server. It connects on first need, and not by the import's own
/// connection, which a refused copy would close.
struct Republisher<'a> {
    link: &'a Link,
    queue: &'a str,
    declares_queue: bool,
    session: Option<Session>,
}

impl<'a> Republisher<'a> {
    fn new(link: &'a Link, queue: &'a str) -> Self {
        Self { link, queue, declares_queue: false, session: None }
    }

    /// Also declares the queue, unless the queue exists.
    fn declaring(link: &'a Link, queue: &'a str) -> Self {
        Self { declares_queue: true, ..Self::new(link, queue) }
    }

    async fn send_in_time(
        &mut self,
        deliveries: &[Rc<Delivery>],
        properties: impl Fn(&Delivery, usize) -> Result<BasicProperties, Fault>,
    ) -> Vec<Result<(), Fault>> {
        let outcomes = timeout(RENEWAL_TIMEOUT, self.send(deliveries, properties)).await;
        outcomes.unwrap_or_else(|_| vec![Err(Fault::no_answer(RENEWAL_TIMEOUT)); deliveries.len()])
    }

    /// Returns for each delivery whether the server has confirmed its copy. `properties` is given a
    /// delivery and the size of the largest frame.
    async fn send(
        &mut self,
        deliveries: &[Rc<Delivery>],
        properties: impl Fn(&Delivery, usize) -> Result<BasicProperties, Fault>,
    ) -> Vec<Result<(), Fault>> {
        let fail_all = |fault| vec![Err(fault); deliveries.len()];
        let session = match self.session.take().filter(|session| session.channel.status().connected()) {
            Some(session) => session,
            None => match self.link.bridge.server.with_connect_timeout(self.open()).await {
                Ok(session) => session,
                Err(fault) => return fail_all(fault),
            },
        };
        let publish = async |delivery: &Rc<Delivery>| {
            let (key, properties) =
                (short_string("queue name", self.queue)?, properties(delivery, session.frame_max())?);
            let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
            Ok(session
                .channel
                .basic_publish("".into(), key, mandatory, &delivery.data, properties)
                .await?
                .await?)
        };
        let confirms: Vec<Result<_, Fault>> = join_all(deliveries.iter().map(publish)).await;
        // lapin may hand a returned message to another message's confirm, so a return fails them all.
        let is_returned =
            |confirm: &_| matches!(confirm, Confirmation::Ack(Some(_)) | Confirmation::Nack(Some(_)));
        if confirms.iter().flatten().any(is_returned) {
            return fail_all(Fault::new(BridgeErrorKind::NotFound, "the queue is gone"));
        }
        self.session = Some(session);
        let full = || Fault::new(BridgeErrorKind::LimitReached, "the queue is full or unavailable");
        confirms.into_iter().map(|confirm| confirm?.is_ack().then_some(()).ok_or_else(full)).collect()
    }

    async fn open(&self) -> Result<Session, Fault> {
        let (server, name) = (&self.link.bridge.server, format!("leveret: copies for {:?}", self.queue));
        let mut session = server.connect(&name).await?;
        // A queue that the operator has made may have any options, so look before declaring.
        let (queue, exists) = (
            short_string("queue name", self.queue)?,
            QueueDeclareOptions { passive: true, ..Default::default() },
        );
        if self.declares_queue
            && session.channel.queue_declare(queue, exists, FieldTable::default()).await.is_err()
        {
            session = server.connect(&name).await?;
            Declaration::Queue { name: self.queue.into(), arguments: Headers::new() }
                .make(&session.channel)
                .await?;
        }
        session.channel.confirm_select(Default::default()).await?;
        Ok(session)
    }
}
