//! Moving dead letters. A move never waits, and the dead letters that it causes join a work list
//! instead of the stack.

use std::sync::{Arc, Weak};
use std::task::Wake;

use super::Router;
use super::offer::{Errand, Offer, Refusal};
use crate::error::Error;
use crate::message::{Envelope, Obstacle, Spans};
use crate::queue::{Letter, Queue};
use crate::stats::{BatchReceipt, Receipt};
use crate::sync::catch_panic;
use crate::topology::Hub;

#[inline]
pub(super) fn carry<T: Send + 'static>(hub: &Arc<Hub>, mut letters: Vec<Letter<T>>) {
    while !letters.is_empty() {
        for letter in std::mem::take(&mut letters) {
            carry_one(hub, letter, &mut letters);
        }
    }
}

fn carry_one<T: Send + 'static>(hub: &Arc<Hub>, mut letter: Letter<T>, more: &mut Vec<Letter<T>>) {
    let parked_weight = letter.parked_weight();
    let envelope = readdress(&letter);
    let meta = letter.entry.meta;
    let errand = Errand::DeadLetter { source: letter.source.record_key(&meta), run: meta.run };
    let mut body = Some(letter.entry.message.body);
    let outcome = catch_panic(|| deliver(hub, &envelope, &mut body, errand, more));
    match body {
        None => letter.source.conclude_moved(letter.reason, parked_weight, more),
        Some(body) => {
            letter.entry.message.body = body;
            let obstacle = outcome.ok().and_then(Result::err).unwrap_or(Obstacle::Panicked);
            let detail = (obstacle == Obstacle::NoRoute)
                .then(|| hub.read(|topology| topology.why_no_route(envelope.exchange(), envelope.key())));
            Queue::conclude_failed(letter, obstacle, detail, more);
        }
    }
}

fn readdress<T>(letter: &Letter<T>) -> Envelope {
    let (source, old) = (&letter.source.spec, &letter.entry.message.envelope);
    let exchange = source.options.dead_letter.as_deref().unwrap_or_default();
    let mut envelope = old.clone();
    envelope.readdress(exchange, source.options.dead_letter_key.as_deref().unwrap_or(old.key()), Spans::NONE);
    envelope.history_mut().record_death(&source.name, letter.reason);
    envelope
}

fn deliver<T: Send + 'static>(
    hub: &Arc<Hub>,
    envelope: &Envelope,
    body: &mut Option<T>,
    errand: Errand<'_, T>,
    letters: &mut Vec<Letter<T>>,
) -> Result<(), Obstacle> {
    let mut offer = Offer { envelope, body, clone: None, promised: &[], errand, hub, letters };
    loop {
        let (router, route) = Router::<T>::route_afresh(hub, envelope).map_err(|error| obstacle(&error))?;
        if route.is_empty() {
            router.count(hub, envelope.key(), BatchReceipt::of(1, Receipt::default()));
            return Err(Obstacle::NoRoute);
        }
        let mut route = route.into_vec();
        route.retain(|queue| !envelope.history().would_loop_through(&queue.spec.name));
        match route.len() {
            0 => return Err(Obstacle::Cycle),
            1 => {}
            _ => offer.clone = Some(hub.cloner().ok_or(Obstacle::NeedsClone)?),
        }
        return match offer.to(&route) {
            Ok(receipt) => {
                router.count(hub, envelope.key(), BatchReceipt::of(1, receipt));
                Ok(())
            }
            Err(Refusal::Stale) => continue,
            Err(Refusal::Full(..)) => Err(Obstacle::TargetFull),
            Err(Refusal::Failed(error)) => Err(obstacle(&error)),
        };
    }
}

/// A stored message may be due for dead-lettering the moment that its queue is declared, before the
/// program has declared where it should go. So those are tried again whenever the topology changes.
pub(crate) fn reroute_on_change<T: Send + 'static>(hub: &Arc<Hub>, queue: &Arc<Queue<T>>) {
    struct Reroute<T>(Weak<Hub>, Weak<Queue<T>>);

    impl<T: Send + 'static> Wake for Reroute<T> {
        fn wake(self: Arc<Self>) {
            if let Some((hub, queue)) = self.0.upgrade().zip(self.1.upgrade()) {
                hub.wake_on_change(&mut None, &self.into());
                queue.reroute_restored();
            }
        }
    }

    if queue.spec.options.dead_letter.is_some() {
        Arc::new(Reroute(Arc::downgrade(hub), Arc::downgrade(queue))).wake();
    }
}

fn obstacle(error: &Error) -> Obstacle {
    match error {
        Error::TypeMismatch { .. } | Error::TooHeavy { .. } | Error::Unstorable { .. } => {
            Obstacle::TargetRefused
        }
        _ => Obstacle::NoRoute,
    }
}
