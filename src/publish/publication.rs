//! One publish from start to end, for threads and tasks alike.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::offer::{Errand, Offer, Refusal};
use super::stamped::put_one;
use super::{Directory, Flight, Router, dead_letter};
use crate::error::{Error, FullDetails, PublishError, Resource};
use crate::message::{Draft, Envelope};
use crate::queue::{Concern, Need, Queue};
use crate::stats::Receipt;
use crate::sync::{Patience, Ticket};
use crate::timer::{Caller, Deadline};
use crate::topology::{Hub, TAP_PREFIX};

/// How long a publisher may be blocked before the operator is told.
const LONG: Duration = Duration::from_secs(5);

/// Where a message is published to. An exchange comes with the means to copy a body.
pub(crate) enum Address<'a, T> {
    Exchange(&'a Router<T>, fn(&T) -> T),
    Named(&'a Directory, &'a str, fn(&T) -> T),
    /// With the envelope of a message that has no properties.
    Queue(&'a Arc<Queue<T>>, &'a Envelope),
}

impl<T> Clone for Address<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Address<'_, T> {}

impl<T> Address<'_, T> {
    pub fn exchange(&self) -> &str {
        match self {
            Self::Exchange(router, _) => &router.exchange.name,
            Self::Named(_, name, _) => name,
            Self::Queue(..) => "",
        }
    }
}

impl<T: Send + 'static> Address<'_, T> {
    /// Publishes a message whose queues are all in memory, and take it now. Otherwise hands it back.
    #[inline(always)]
    pub fn put_quickly(&self, hub: &Arc<Hub>, key: &str, draft: &mut Draft, body: T) -> Result<Receipt, T> {
        let mut through = |router: &Router<T>, body, clone| match router.desk(hub) {
            Some(mut desk) => desk.put(key, draft, body, clone),
            None => Err(body),
        };
        match self {
            Self::Exchange(router, clone) => through(router, body, *clone),
            Self::Named(directory, name, clone) => {
                directory.with_router(name, body, |router, body| through(router, body, *clone))
            }
            Self::Queue(queue, bare) => draft
                .lend_sealed(bare, |envelope| put_one(queue, envelope, body))
                .map(|()| Receipt::taken_by(1)),
        }
    }
}

/// What a publisher may ask for beyond a key and a body.
#[derive(Default)]
pub(crate) struct Terms {
    pub draft: Draft,
    pub mandatory: bool,
    /// It has come from another process through a shared exchange, and must not go back out.
    pub untapped: bool,
    pub timeout: Option<Duration>,
}

impl Terms {
    pub const NO_WAIT: Self =
        Self { draft: Draft::BLANK, mandatory: false, untapped: false, timeout: Some(Duration::ZERO) };
}

pub(crate) struct Publication<'a, T: Send + 'static> {
    hub: &'a Arc<Hub>,
    address: Address<'a, T>,
    key: &'a str,
    envelope: Envelope,
    body: Option<T>,
    mandatory: bool,
    untapped: bool,
    /// The sorted serials of the queues that have had room for it. A message that needs room in
    /// several busy queues at once might never get it, so it asks each for room only once.
    promised: Vec<u64>,
    flight: &'a mut Flight<T>,
}

/// A place in one queue's line for room. Dropping it passes on any room set aside.
struct Turn<T: Send + 'static> {
    queue: Arc<Queue<T>>,
    need: Need,
    ticket: Option<Ticket>,
}

impl<T: Send + 'static> Drop for Turn<T> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.queue.stop_waiting_for_room(ticket, self.need);
        }
    }
}

/// A standing request to be woken when the topology changes.
struct Lookout<'a> {
    hub: &'a Hub,
    ticket: Option<Ticket>,
    /// When the message was last routed.
    generation: u64,
}

impl Drop for Lookout<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.hub.stop_waking_on_change(ticket);
        }
    }
}

impl<'a, T: Send + 'static> Publication<'a, T> {
    /// Dropping the future publishes nothing while it waits for room, and changes nothing while it
    /// waits for the disk.
    pub async fn run(
        hub: &'a Arc<Hub>,
        address: Address<'a, T>,
        key: &'a str,
        body: T,
        terms: Terms,
        caller: Caller,
    ) -> Result<Receipt, PublishError<T>> {
        let mut flight = Flight::new();
        let receipt = Publication::admit(hub, address, key, body, terms, caller, &mut flight).await?;
        if !flight.is_empty()
            && let Err((error, mut messages)) = flight.fly(hub, caller).await
        {
            return Err(PublishError::new(error, messages.pop().expect("it boarded").body));
        }
        Ok(receipt)
    }

    /// The message is published unless it has boarded `flight`, which the caller must then fly.
    pub async fn admit(
        hub: &'a Arc<Hub>,
        address: Address<'a, T>,
        key: &'a str,
        body: T,
        terms: Terms,
        caller: Caller,
        flight: &'a mut Flight<T>,
    ) -> Result<Receipt, PublishError<T>> {
        let lengths = Error::check_length("exchange name", address.exchange());
        if let Err(error) = lengths.and_then(|()| Error::check_length("routing key", key)) {
            return Err(PublishError::new(error, body));
        }
        let envelope = terms.draft.seal(address.exchange(), key);
        let mut this = Self {
            hub,
            address,
            key,
            envelope,
            body: Some(body),
            mandatory: terms.mandatory,
            untapped: terms.untapped,
            promised: Vec::new(),
            flight,
        };
        let generation = hub.generation();
        let outcome = match this.attempt() {
            Ok(Ok(receipt)) => return Ok(receipt),
            Ok(Err(turn)) => {
                let timeout = terms.timeout.unwrap_or(hub.defaults.publish_timeout);
                this.wait(turn, Lookout { hub, ticket: None, generation }, timeout, caller).await
            }
            Err(error) => Err(error),
        };
        outcome.map_err(|error| PublishError::new(*error, this.body.take().expect("no queue took it")))
    }

    /// The inner error is the queue that has no room.
    fn attempt(&mut self) -> Result<Result<Receipt, Turn<T>>, Box<Error>> {
        loop {
            let mut letters = Vec::new();
            let mut offer = Offer {
                envelope: &self.envelope,
                body: &mut self.body,
                clone: None,
                promised: &self.promised,
                errand: Errand::Publish(self.flight),
                hub: self.hub,
                letters: &mut letters,
            };
            let (hub, key, mandatory, untapped) = (self.hub, self.key, self.mandatory, self.untapped);
            let mut through = |router: &Router<T>, clone| {
                if router.exchange.options.internal {
                    return Err(Error::Internal(Resource::exchange(&router.exchange.name)).into());
                }
                offer.clone = Some(clone);
                router.with_cache(hub, key, |cache| {
                    let (.., route) =
                        cache.route(hub, &router.exchange, key, &offer.envelope.properties().headers)?;
                    let local: Option<Vec<_>> = untapped.then(|| {
                        route
                            .iter()
                            .filter(|queue| !queue.spec.name.starts_with(TAP_PREFIX))
                            .cloned()
                            .collect()
                    });
                    offer.to(local.as_deref().unwrap_or(route)).inspect_err(|refusal| {
                        if matches!(refusal, Refusal::Stale) {
                            cache.invalidate();
                        }
                    })
                })
            };
            let outcome = match self.address {
                Address::Exchange(router, clone) => through(router, clone),
                Address::Named(directory, name, clone) => {
                    through(&*directory.router(hub, name, clone)?, clone)
                }
                Address::Queue(queue, _) => offer.to(std::slice::from_ref(queue)),
            };
            dead_letter::carry(hub, letters);
            return match (outcome, &self.address) {
                (Ok(receipt), address) if mandatory && receipt.is_unroutable() => {
                    Err(Error::Unroutable { exchange: address.exchange().into(), key: key.into() }.into())
                }
                (Ok(receipt), _) => Ok(Ok(receipt)),
                (Err(Refusal::Full(queue, need)), _) => Ok(Err(Turn { queue, need, ticket: None })),
                (Err(Refusal::Stale), Address::Queue(queue, _)) => {
                    Err(Error::Deleted(Resource::queue(&queue.spec.name)).into())
                }
                (Err(Refusal::Stale), _) => continue,
                (Err(Refusal::Failed(error)), _) => Err(error),
            };
        }
    }

    async fn wait(
        &mut self,
        mut turn: Turn<T>,
        mut lookout: Lookout<'_>,
        timeout: Duration,
        caller: Caller,
    ) -> Result<Receipt, Box<Error>> {
        if timeout.is_zero() {
            return Err(self.full_error(&turn.queue, turn.need, timeout, caller).into());
        }
        if caller == Caller::Thread
            && let Some(receipt) = self.linger(&mut turn)?
        {
            return Ok(receipt);
        }
        let clocks = &self.hub.services.clocks;
        let mut deadline = Deadline::new(clocks, timeout);
        if timeout > LONG && !cfg!(leveret_loom) {
            let mut soon = Deadline::new(clocks, LONG);
            if let Some(outcome) = soon.wait(caller, |waker| self.poll(&mut turn, &mut lookout, waker)).await
            {
                return outcome;
            }
            let error = self.full_error(&turn.queue, turn.need, LONG, caller);
            turn.queue.warn(Concern::Blocked, |queue, suppressed| {
                tracing::warn!(target: "leveret", queue, suppressed, "a publisher is blocked: {error}");
            });
        }
        let outcome = deadline.wait(caller, |waker| self.poll(&mut turn, &mut lookout, waker)).await;
        outcome.unwrap_or_else(|| {
            let (queue, need) = (Arc::clone(&turn.queue), turn.need);
            drop(turn);
            Err(self.full_error(&queue, need, timeout, caller).into())
        })
    }

    #[cold]
    fn full_error(&self, queue: &Queue<T>, need: Need, waited: Duration, caller: Caller) -> Error {
        let bindings =
            if queue.spec.options.temporary { self.hub.bindings_to(&queue.spec.name) } else { Vec::new() };
        let blocked_thread = caller == Caller::Thread && !waited.is_zero();
        queue.full_error(need, waited, FullDetails { bindings, blocked_thread, ..FullDetails::default() })
    }

    /// Tries again for a few microseconds, since a running consumer makes room sooner than a thread
    /// can park. It looks seldom, so that the two do not fight over every single place.
    fn linger(&mut self, turn: &mut Turn<T>) -> Result<Option<Receipt>, Box<Error>> {
        let mut patience = Patience::brief();
        loop {
            let (seen, stride) =
                (turn.queue.room_hint(), (turn.queue.spec.options.capacity / 4).clamp(1, 48));
            if !patience.hold(stride as u32, || turn.queue.room_hint() != seen) {
                return Ok(None);
            }
            match self.attempt()? {
                Ok(receipt) => return Ok(Some(receipt)),
                Err(next) => *turn = next,
            }
        }
    }

    fn poll(
        &mut self,
        turn: &mut Turn<T>,
        lookout: &mut Lookout<'_>,
        waker: &Waker,
    ) -> Poll<Result<Receipt, Box<Error>>> {
        loop {
            if turn.queue.poll_room(&mut turn.ticket, turn.need, waker).is_ready() {
                let serial = turn.queue.spec.serial;
                self.promised.insert(self.promised.partition_point(|other| *other < serial), serial);
            } else {
                self.hub.wake_on_change(&mut lookout.ticket, waker);
                if self.hub.generation() == lookout.generation {
                    return Poll::Pending;
                }
            }
            lookout.generation = self.hub.generation();
            match self.attempt()? {
                Ok(receipt) => return Poll::Ready(Ok(receipt)),
                Err(next) if Arc::ptr_eq(&next.queue, &turn.queue) => {}
                Err(next) => *turn = next,
            }
        }
    }
}
