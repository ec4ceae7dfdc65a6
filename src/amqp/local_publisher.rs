//! Publishes an import's deliveries locally, one at a time and in order.
//!
//! Messages for a durable queue are collected in a batch. The batch goes to disk with one sync as soon
//! as the publisher would have to wait for anything else.

use std::mem;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use lapin::message::Delivery;

use super::ack_handle::{AckHandle, Verdict};
use super::delivery_table::{DeliveryTable, LostTable};
use super::link::Link;
use super::options::{Destination, ImportOptions};
use super::share::IncomingQueue;
use super::wire;
use crate::codec::Codec;
use crate::error::Error;
use crate::message::UpstreamAck;
use crate::publish::{PublishOptions, Reserved};
use crate::sync::catch_panic;
use crate::timer::Caller;

/// Where an import's messages go, and how they are read.
pub(super) struct ImportConfig<T> {
    pub options: ImportOptions,
    pub destination: Box<dyn Destination<T>>,
    pub codec: Arc<dyn Codec<T>>,
    /// Set for the incoming half of a shared exchange.
    pub incoming_queue: Option<IncomingQueue>,
}

pub(super) struct LocalPublisher<'a, T: Send + 'static> {
    config: &'a ImportConfig<T>,
    link: &'a Link,
    table: &'a DeliveryTable,
    lost_table: &'a LostTable,
    /// Messages that have room in their queues, and are not on disk yet.
    batch: Reserved<T>,
    /// The handle of each message in `batch`, and how many queues will get the message.
    batch_handles: Vec<(Arc<AckHandle>, usize)>,
    /// The write to disk that is under way. A stop waits for it, or its messages would be both
    /// stored here and returned to the server.
    committing: Option<LocalBoxFuture<'a, Result<(), Error>>>,
}

impl<'a, T: Send + 'static> LocalPublisher<'a, T> {
    pub fn new(
        config: &'a ImportConfig<T>,
        link: &'a Link,
        table: &'a DeliveryTable,
        lost_table: &'a LostTable,
    ) -> Self {
        let (batch, batch_handles, committing) = (Reserved::default(), Vec::new(), None);
        Self { config, link, table, lost_table, batch, batch_handles, committing }
    }

    /// Runs until the local end is closed or deleted, and returns that error. After any other
    /// error, such as a full disk, the same deliveries are tried again.
    pub async fn run(&mut self) -> Error {
        let mut failures = 0;
        loop {
            match self.step().await {
                Ok(()) if failures > 0 && self.batch.is_empty() => {
                    failures = 0;
                    self.link.set_unblocked();
                }
                Ok(()) => {}
                Err(error @ (Error::Closed | Error::Deleted(_) | Error::Internal(_))) => return error,
                Err(error) => {
                    failures = u32::saturating_add(failures, 1);
                    self.link.set_blocked(format!("{error}; the server keeps its messages meanwhile"));
                    self.link.back_off(failures).await;
                    self.table.rewind();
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
        let may_take = || link.has_started() && !link.bridge.hub.is_draining();
        if self.batch.is_empty() {
            self.table.until_any_waits().await;
            link.until(may_take).await;
        } else if self.batch.is_full() || !may_take() {
            return self.commit().await;
        }
        match self.table.next_waiting() {
            Some(delivery) => self.take(&delivery).await,
            None => self.commit().await,
        }
    }

    /// Fails only for a cause that the next message would meet too.
    async fn take(&mut self, delivery: &Delivery) -> Result<(), Error> {
        self.link.update_stats(|stats| stats.in_flight = self.table.in_flight());
        if let Some(verdict) = self.known_verdict(delivery).await {
            self.table.decide(delivery, verdict);
            return Ok(());
        }
        let ack_handle = self.table.ack_handle(delivery);
        let decode = || self.config.codec.decode(&delivery.data).map_err(|error| error.to_string());
        let failure = match catch_panic(decode).flatten() {
            Err(error) => format!("its body cannot be decoded: {error}"),
            Ok(body) => {
                match AssertUnwindSafe(self.publish(delivery, body, &ack_handle)).catch_unwind().await {
                    Ok(Err(
                        error @ (Error::Unroutable { .. }
                        | Error::Panicked { .. }
                        | Error::TooHeavy { .. }
                        | Error::TooLong { .. }
                        | Error::TypeMismatch { .. }
                        | Error::Unstorable { .. }),
                    )) => error.to_string(),
                    Ok(outcome) => return outcome,
                    Err(_) => "cloning or storing its body panicked".into(),
                }
            }
        };
        self.table.decide(delivery, Verdict::SetAside(failure));
        Ok(())
    }

    /// The verdict for a delivery that must not be published, because this process has it already.
    async fn known_verdict(&self, delivery: &Delivery) -> Option<Verdict> {
        let incoming_queue = self.config.incoming_queue.as_ref();
        if incoming_queue
            .is_some_and(|incoming_queue| wire::is_from(&delivery.properties, &incoming_queue.origin))
        {
            return Some(Verdict::Ignored);
        }
        let lost_table = self.lost_table.borrow().clone().filter(|_| delivery.redelivered)?;
        lost_table.take_verdict_for(delivery).await
    }

    async fn publish(
        &mut self,
        delivery: &Delivery,
        mut body: T,
        ack_handle: &Arc<AckHandle>,
    ) -> Result<(), Error> {
        let (ImportConfig { options, destination, incoming_queue, .. }, link) = (self.config, self.link);
        let (hub, (_, key)) = (&link.bridge.hub, wire::exchange_and_key(delivery));
        loop {
            let mut draft = wire::incoming(&delivery.properties);
            draft.properties_mut().upstream =
                (!options.ack_on_arrival).then(|| UpstreamAck::new(Arc::clone(ack_handle) as _));
            // Room may come only when consumers get the collected messages, so store them before waiting.
            let may_wait = self.batch.is_empty();
            let publish_options = PublishOptions {
                draft,
                // A shared message that matches no binding was only overtaken by an unbind.
                mandatory: incoming_queue.is_none(),
                needs_only_a_match: true,
                skips_tap: incoming_queue.is_some(),
                timeout: Some(if may_wait { Duration::MAX } else { Duration::ZERO }),
            };
            let generation = hub.generation();
            let error;
            (error, body) =
                match destination.start(key, body).admit(key, publish_options, &mut self.batch).await {
                    Err(refused) => refused.into_parts(),
                    Ok(receipt) => {
                        match self.batch.is_empty() {
                            true => self.table.published(ack_handle, receipt.queued),
                            false => self.batch_handles.push((Arc::clone(ack_handle), receipt.queued)),
                        }
                        return Ok(());
                    }
                };
            match &error {
                _ if !may_wait => self.commit().await?,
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
    pub async fn commit(&mut self) -> Result<(), Error> {
        if !self.batch.is_empty() {
            let (batch, batch_handles) = (mem::take(&mut self.batch), mem::take(&mut self.batch_handles));
            let (hub, table) = (&self.link.bridge.hub, self.table);
            self.committing = Some(Box::pin(async move {
                batch.commit(&hub.services, Caller::Task).await.map_err(|(error, _)| error)?;
                batch_handles
                    .into_iter()
                    .for_each(|(ack_handle, copies)| table.published(&ack_handle, copies));
                Ok(())
            }));
        }
        let Some(committing) = &mut self.committing else { return Ok(()) };
        let outcome = committing.await;
        self.committing = None;
        outcome
    }
}
