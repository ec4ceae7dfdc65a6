//! The two queues that make an exchange span processes.
//!
//! - The [`OutgoingQueue`] is local. It gets all that this process publishes, and feeds an export.
//! - The [`IncomingQueue`] is on the server, with the same bindings as the local exchange. It gets
//!   what the other processes publish, and feeds an import.
//!
//! Imported messages skip every outgoing queue. So no message loops, and an import never waits for
//! an export.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use foldhash::HashSet;
use lapin::Channel;

use super::error::{Fault, Scope};
use super::link::Link;
use super::server::{Declaration, STOP_TIMEOUT};
use super::wire::{self, short_string};
use crate::broker::{Broker, Queue};
use crate::error::{BridgeErrorKind, Error, Resource, Result};
use crate::message::Headers;
use crate::options::{ExchangeKind, Overflow, QueueOptions};
use crate::routing::{Binding, HeaderMatch};
use crate::sync::contain;
use crate::topology::ExchangeSpec;

/// Starts the name of the queue in which a shared exchange's outgoing messages wait.
const OUTGOING_PREFIX: &str = "amq.share.";

/// The local queue of messages on their way to other processes. Dropping this value deletes the queue.
pub(super) struct OutgoingQueue {
    broker: Broker,
    name: String,
    /// Keeps the queue, since a temporary queue is deleted with its last handle.
    _handle: Box<dyn Send + Sync>,
}

impl OutgoingQueue {
    pub fn open<T: Send + 'static>(
        broker: &Broker,
        exchange: &ExchangeSpec,
        backlog: Option<(usize, Overflow)>,
    ) -> Result<(Self, Queue<T>)> {
        let defaults = &broker.hub().defaults.queue;
        let (capacity, overflow) = backlog.unwrap_or((defaults.capacity, defaults.overflow));
        let options =
            QueueOptions { capacity, overflow, temporary: true, exclusive: true, ..QueueOptions::standard() };
        let (name, source) = (format!("{OUTGOING_PREFIX}{}", exchange.name), &*exchange.name);
        broker.hub().change(|editor| {
            let (queue, everything) = (Resource::queue(&name), Binding::from("#"));
            editor.vet_binding(source, &queue, &everything)?;
            if exchange.options.internal {
                return Err(Error::Internal(Resource::exchange(source)));
            }
            if exchange.options.retain.is_some() && exchange.options.kind == ExchangeKind::Direct {
                let subject = Resource::exchange(source).to_string();
                let problem = "needs every key, and a direct exchange on the server cannot be bound to every \
                    key; declare the exchange as a topic exchange";
                return Err(Error::InvalidOption { subject, option: "retain", problem });
            }
            if editor.queue(&name).is_ok() {
                let (subject, problem) = (
                    Resource::exchange(source).to_string(),
                    "is already set by another bridge; drop that bridge first",
                );
                return Err(Error::InvalidOption { subject, option: "share", problem });
            }
            editor.check_exchange(exchange)?;
            editor.declare_queue(&name, options)?;
            editor.bind_tap(source, &queue, everything)
        })?;
        let queue = broker.queue(&name).open()?;
        Ok((Self { broker: broker.clone(), name, _handle: Box::new(queue.clone()) }, queue))
    }
}

impl Drop for OutgoingQueue {
    fn drop(&mut self) {
        if let Ok(unsent @ 1..) = self.broker.delete_queue(&self.name) {
            let queue = self.name.as_str();
            contain(
                || tracing::warn!(target: "leveret", queue, unsent, "messages never reached the other processes"),
            );
        }
    }
}

/// This process's queue on the server, and its bindings.
pub(super) struct IncomingQueue {
    exchange: Arc<ExchangeSpec>,
    /// Tells this process from every other, past and present.
    pub origin: String,
    pub queue: String,
    linger: Duration,
    /// Every binding that the queue may have on the server, from this connection or an earlier one.
    bound: RefCell<HashSet<Binding>>,
    /// The binding that the server has been asked for and has not answered.
    requested: RefCell<Option<Binding>>,
    /// The bindings that the server has closed the channel over.
    refused: RefCell<HashSet<Binding>>,
}

impl IncomingQueue {
    pub fn new(exchange: Arc<ExchangeSpec>, linger: Duration) -> Self {
        let origin = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
        let name = &exchange.name[..exchange.name.floor_char_boundary(200)];
        let queue = format!("leveret.{name}.{origin}");
        let (bound, requested, refused) = Default::default();
        Self { exchange, origin, queue, linger, bound, requested, refused }
    }

    /// Says that the server's bindings are not known to match the local ones.
    pub fn mark_bindings_stale(link: &Link) {
        link.bound_generation.store(0, SeqCst);
    }

    /// If the server refused one binding, later connections do without it. After any other fault,
    /// every binding is tried again.
    pub fn interrupted(&self, link: &Link, fault: &Fault) {
        Self::mark_bindings_stale(link);
        match self.requested.take().filter(|_| fault.scope == Scope::Request) {
            Some(binding) => {
                self.bound.borrow_mut().remove(&binding);
                self.refused.borrow_mut().insert(binding);
            }
            None => self.refused.borrow_mut().clear(),
        }
    }

    /// The queue is not exclusive, so it goes on collecting messages through a short outage.
    pub async fn declare(&self, channel: &Channel) -> Result<(), Fault> {
        let millis = self.linger.as_millis().clamp(1000, u32::MAX.into()) as u32;
        let arguments = Headers::from_iter([("x-expires", millis)]);
        Declaration::Queue { name: self.queue.clone(), arguments }.make(channel).await
    }

    /// If this fails, the queue expires by itself.
    pub async fn delete(&self, channel: &Channel) {
        _ = tokio::time::timeout(
            STOP_TIMEOUT,
            channel.queue_delete(self.queue.as_str().into(), Default::default()),
        )
        .await;
    }

    /// Keeps the server's bindings like the local ones, until the local exchange is deleted. Then
    /// returns the error that says so.
    ///
    /// Whole sets of bindings are compared, because a feed of events may drop an event.
    pub async fn follow(&self, link: &Link, channel: &Channel) -> Result<Error, Fault> {
        let hub = &link.bridge.hub;
        let (mut in_force, mut last_change) = (HashSet::default(), None);
        loop {
            let generation = hub.generation();
            if self.exchange.is_deleted() {
                return Ok(Error::Deleted(Resource::exchange(&self.exchange.name)));
            }
            let change = Some(self.exchange.generation());
            if change != last_change {
                let wanted = hub.bindings_from(&self.exchange.name, |binding| self.server_binding(binding));
                self.reconcile(link, channel, &in_force, &wanted).await?;
                (in_force, last_change) = (wanted, change);
            }
            link.bound_generation.store(generation, SeqCst);
            hub.wake_followers();
            link.until(|| hub.generation() != generation).await;
        }
    }

    /// The binding to make on the server: only the part that this kind of exchange looks at.
    fn server_binding(&self, binding: &Binding) -> Binding {
        match self.exchange.options.kind {
            ExchangeKind::Fanout => "".into(),
            ExchangeKind::Direct => binding.key().into(),
            ExchangeKind::Topic => with_two_hashes_at_most(binding.key()).into(),
            ExchangeKind::Headers => binding.headers().cloned().unwrap_or(HeaderMatch::all()).into(),
        }
    }

    /// Binds before it unbinds, so that a key which both an old and a new pattern match has no gap.
    async fn reconcile(
        &self,
        link: &Link,
        channel: &Channel,
        in_force: &HashSet<Binding>,
        wanted: &HashSet<Binding>,
    ) -> Result<(), Fault> {
        let (queue, exchange) = (&self.queue, &*self.exchange.name);
        for binding in wanted.difference(in_force) {
            if self.refused.borrow().contains(binding) {
                continue;
            }
            self.bound.borrow_mut().insert(binding.clone());
            self.requested.replace(Some(binding.clone()));
            let bind = Declaration::Binding {
                queue: queue.clone(),
                exchange: exchange.into(),
                binding: binding.clone(),
            };
            match bind.make(channel).await {
                Err(fault) if fault.kind == BridgeErrorKind::Unsendable => {
                    self.bound.borrow_mut().remove(binding);
                    let subject =
                        format!("binding {:?} gets messages only from this process", binding.to_string());
                    link.report_error(fault.about(subject).to_string());
                }
                outcome => outcome?,
            }
            self.requested.take();
        }
        let stale: Vec<_> = self.bound.borrow().difference(wanted).cloned().collect();
        for binding in stale {
            let (key, arguments) = wire::binding(&binding)?;
            channel
                .queue_unbind(queue.as_str().into(), short_string("exchange name", exchange)?, key, arguments)
                .await?;
            self.bound.borrow_mut().remove(&binding);
        }
        Ok(())
    }
}

/// From 4.3.5, RabbitMQ refuses a pattern with more than two `#`. So `a.#.b.#.c.#.d` becomes
/// `a.#.b.#.d`, which matches more keys. The local exchange then applies the exact pattern.
fn with_two_hashes_at_most(pattern: &str) -> String {
    let mut words: Vec<_> = pattern.split('.').collect();
    let hashes: Vec<_> = (0..words.len()).filter(|index| words[*index] == "#").collect();
    if let [_, second, .., last] = hashes[..] {
        words.drain(second..last);
    }
    words.join(".")
}
