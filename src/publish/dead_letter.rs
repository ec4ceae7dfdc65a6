//! Moving dead letters, and sending them back. A move never waits, and the dead letters that it causes
//! join the deferred work instead of the stack.

use std::sync::Arc;

use foldhash::HashMap;

use super::admit::Admission;
use super::kept_record::KeptRecord;
use super::offer::{Origin, Refusal};
use super::outgoing::Outgoing;
use super::reserved::Reserved;
use super::resolve::resolve;
use super::route::{Destination, Route};
use super::router::Router;
use crate::error::Error;
use crate::message::{Envelope, Message, Obstacle, Spans};
use crate::queue::{Change, DeadLetter, DeadLetterSink, Entry, Queue, Undelivered};
use crate::stats::{BatchReceipt, Receipt};
use crate::sync::{Deferred, catch_panic};
use crate::topology::{Found, Hub};

pub(super) fn sink<T: Send + 'static>(hub: &Arc<Hub>) -> DeadLetterSink<T> {
    let hub = Arc::downgrade(hub);
    Box::new(move |letter, message, deferred| match hub.upgrade() {
        Some(hub) => carry(&hub, letter, message, deferred),
        None => letter.stays(message, Obstacle::NoRoute.into(), deferred),
    })
}

fn carry<T: Send + 'static>(
    hub: &Arc<Hub>,
    letter: DeadLetter<T>,
    message: Message<T>,
    deferred: &mut Deferred,
) {
    let (source, Message { body, envelope: old }) = (Arc::clone(&letter.source), message);
    let (options, generation) = (&source.spec.options, hub.generation());
    let mut envelope = old.clone();
    let exchange = options.dead_letter.as_deref().unwrap_or_default();
    envelope.readdress(exchange, options.dead_letter_key.as_deref().unwrap_or(old.key()), Spans::NONE);
    let history = envelope.history_mut();
    history.record_death(&source.spec.name, letter.reason);
    history.earlier_address = Some((old.exchange().into(), old.key().into()));

    let (mut message, kept) = (Outgoing::new(body), KeptRecord::of(hub, &source, &letter.entry));
    let outcome = catch_panic(|| {
        Move { hub, source: &source, entry: &letter.entry, envelope: &envelope, kept: &kept }
            .route(&mut message, deferred)
    });
    match outcome.unwrap_or_else(|_| Err(Obstacle::Panicked.into())) {
        Ok(()) => {
            if kept.as_ref().is_some_and(|kept| kept.has_moved()) {
                // The next run finds the record parked, and so dead-letters it again.
                let (history, reason) = (old.history(), letter.reason);
                source.record(&letter.entry, || Change::Parked {
                    history,
                    reason,
                    obstacle: Obstacle::NoRoute,
                });
            }
            letter.moved(deferred);
        }
        Err(why) => {
            let (obstacle, record) = (why.obstacle, letter.entry.record);
            letter.stays(Message { body: message.take_back(), envelope: old }, why, deferred);
            if let Some((store, record)) =
                source.parts.store.as_ref().zip(record).filter(|_| obstacle == Obstacle::NoRoute)
            {
                store.on_unroutable(record, generation);
            }
        }
    }
}

/// Sends `source`'s ready letters back to the queues where they last died. Returns how many went.
pub(crate) fn redrive<T: Send + 'static>(hub: &Arc<Hub>, source: &Arc<Queue<T>>) -> usize {
    let origins: HashMap<_, _> = hub.read(|topology| {
        let typed = topology.typed_queues().filter(|(spec, _)| spec.serial != source.spec.serial);
        typed
            .filter_map(|(spec, queue)| {
                Some((
                    Arc::clone(&spec.name),
                    (queue as Arc<dyn std::any::Any + Send + Sync>).downcast::<Queue<T>>().ok()?,
                ))
            })
            .collect()
    });
    let origin_of = |envelope: &Envelope| origins.get(&envelope.history().deaths.first()?.queue);
    source.redrive(
        &|envelope| origin_of(envelope).is_some(),
        |entry, Message { body, envelope: old }, deferred| {
            let (mut message, mut envelope) = (Outgoing::new(body), old.clone());
            envelope.history_mut().start_again();
            if let Some((exchange, key)) = envelope.history_mut().earlier_address.take() {
                envelope.readdress(&exchange, &key, Spans::NONE);
            }
            let send = |origin: &Arc<Queue<T>>| {
                let letter = Move {
                    hub,
                    source,
                    entry,
                    envelope: &envelope,
                    kept: &KeptRecord::of(hub, source, entry),
                };
                catch_panic(|| letter.admit(&Route::to(Arc::clone(origin)), &mut message, deferred))
            };
            match origin_of(&old).map(send) {
                Some(Ok(Ok(Receipt { queued: 1.., .. }))) => Ok(()),
                _ => Err(Message { body: message.take_back(), envelope: old }),
            }
        },
    )
}

/// A message that goes from one queue to others, in this envelope.
struct Move<'a, T> {
    hub: &'a Arc<Hub>,
    source: &'a Queue<T>,
    entry: &'a Entry,
    envelope: &'a Envelope,
    /// The source's record, if the source is durable.
    kept: &'a Option<Arc<KeptRecord>>,
}

impl<T: Send + 'static> Move<'_, T> {
    /// Routes by the envelope's own exchange, open or closed, internal or not.
    fn route(&self, message: &mut Outgoing<T>, deferred: &mut Deferred) -> Result<(), Undelivered> {
        let (hub, envelope, history) = (self.hub, self.envelope, self.envelope.history());
        if envelope.exchange().is_empty() {
            hub.give_own_queue(envelope.key());
        }
        loop {
            let routed = hub.read(|topology| {
                let (router, mut found) = (Router::<T>::of(topology, envelope.exchange())?, Found::default());
                topology.route(
                    &router.exchange,
                    envelope.key(),
                    &envelope.properties().headers,
                    &mut found,
                )?;
                let has_queue = |found: &Found| {
                    found.targets.iter().any(|target| topology.queue_behind(*target).is_some())
                };
                let is_routed = has_queue(&found);
                found.targets.retain(|target| {
                    topology
                        .queue_behind(*target)
                        .is_none_or(|queue| !history.would_loop_through(&queue.spec.name))
                });
                let is_cycle = is_routed && !has_queue(&found);
                Ok((router, resolve::<T>(hub, topology, &found)?, is_cycle))
            });
            let (router, route, is_cycle) = routed.map_err(|error| self.explain(&error))?;
            if is_cycle {
                return Err(Obstacle::Cycle.into());
            } else if route.queues().nth(1).is_some() && hub.cloner::<T>().is_none() {
                return Err(Obstacle::NeedsClone.into());
            }
            let first_queue = route.destinations.iter().find_map(|destination| destination.queue_spec());
            let full = match self.admit(&route, message, deferred) {
                Ok(receipt) if receipt.queued == 0 && receipt.dropped > 0 => {
                    first_queue.map(|spec| (spec.serial, history.has_left(&spec.name)))
                }
                Ok(receipt) => {
                    route.count_forwarded(1);
                    router.lock_shard(hub).count(envelope.key(), BatchReceipt::of(1, receipt));
                    return if receipt.queued == 0 { Err(self.no_route()) } else { Ok(()) };
                }
                Err(Refusal::Full(queue, _)) => {
                    Some((queue.spec().serial, history.has_left(&queue.spec().name)))
                }
                Err(Refusal::Stale | Refusal::Asleep | Refusal::Committing(_)) => continue,
                Err(Refusal::Failed(error)) => return Err(self.explain(&error)),
            };
            // A letter that has been in the full queue may get in where others cannot, so it waits apart.
            let target = full.map_or(0, |(serial, has_left)| 2 * serial + u64::from(has_left));
            return Err(Undelivered { target, ..Obstacle::TargetFull.into() });
        }
    }

    fn admit(
        &self,
        route: &Arc<Route<T>>,
        message: &mut Outgoing<T>,
        deferred: &mut Deferred,
    ) -> Result<Receipt, Refusal> {
        let is_in_memory = |to: &Destination<T>| to.queue_spec().is_some_and(|spec| !spec.options.durable);
        let kept = self.kept.as_ref().filter(|_| route.destinations.iter().any(is_in_memory));
        let with_upstream = kept.map(|kept| kept.attach_to(self.envelope));
        let admission = Admission {
            hub: self.hub,
            route,
            envelope: with_upstream.as_ref().unwrap_or(self.envelope),
            origin: Origin::DeadLetter { stored_as: self.source.stored_as(self.entry) },
            skips_tap: false,
            is_mandatory: false,
            is_only_try: false,
            clone: route.queues().nth(1).and_then(|_| self.hub.cloner()),
            reserved: &mut Reserved::default(),
        };
        let receipt = admission.admit(message, deferred)?;
        if receipt.queued > 0 {
            kept.inspect(|kept| kept.note_moved());
            message.clear();
        }
        Ok(receipt)
    }

    fn explain(&self, error: &Error) -> Undelivered {
        match error {
            Error::TypeMismatch { .. } | Error::TooHeavy { .. } | Error::Unstorable { .. } => {
                Obstacle::TargetRefused.into()
            }
            Error::Panicked { .. } => Obstacle::Panicked.into(),
            _ => self.no_route(),
        }
    }

    fn no_route(&self) -> Undelivered {
        let detail =
            self.hub.read(|topology| topology.why_no_route(self.envelope.exchange(), self.envelope.key()));
        Undelivered { detail: Some(detail), ..Obstacle::NoRoute.into() }
    }
}
