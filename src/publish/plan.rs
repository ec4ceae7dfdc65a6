//! What is worked out for each destination before any is locked, and the locking of them all.
//!
//! Every destination is locked before the first gets its copy. That makes a publish all or nothing, and
//! makes any two queues agree on the order of any two publishes.

use std::{iter, mem};

use smallvec::SmallVec;

use super::offer::{Action, AnyOffer, QueueOffer};
use super::outgoing::{Copies, Outgoing};
use super::route::{Destination, Route};
use crate::error::Error;
use crate::message::Envelope;
use crate::queue::{Queue, Record, RecordIds, Stamp, Verdict};
use crate::sync::{Deferred, drop_each};
use crate::timer::Time;

/// One destination's part in a publish.
pub(super) struct Step {
    /// The destination's position in the route.
    pub position: usize,
    pub stamp: Stamp,
    pub verdict: Verdict,
    /// The encoded copy, until it goes to the store.
    pub record: Option<Box<Record>>,
    /// The bytes of that copy, or 0 if the destination stores nothing.
    pub stored_size: u32,
}

impl Step {
    #[inline]
    fn new(position: usize, (stamp, record): (Stamp, Option<Record>)) -> Self {
        let stored_size = record.as_ref().map_or(0, |record| record.bytes.len() as u32);
        Self { position, stamp, verdict: Verdict::Take, record: record.map(Box::new), stored_size }
    }
}

#[derive(Default)]
pub(super) struct Plan {
    /// In the order of the route. A destination that is left out has no step.
    pub steps: SmallVec<[Step; 1]>,
    /// How many of the steps are for queues of the message's own type.
    pub queues: usize,
    /// How many queues their mappings have left out.
    pub filtered: usize,
    /// One reading of the clock serves all destinations.
    pub now: Option<Time>,
}

/// Runs the user's functions for one queue.
#[inline]
pub(super) fn stamp<T: Send + 'static>(
    queue: &Queue<T>,
    body: &T,
    envelope: &Envelope,
    now: &mut Option<Time>,
) -> Result<(Stamp, Option<Record>), Box<Error>> {
    let stamp = queue.stamp(body, envelope, now)?;
    let store = queue.parts.store.as_ref().filter(|_| envelope.request::<T>().is_none());
    let record = store.map(|store| store.encode(body, envelope, &stamp)).transpose()?;
    Ok((stamp, record))
}

impl Plan {
    /// Adds a step for each queue of the message's own type. This runs weighers, key functions and codecs.
    #[inline]
    pub fn prepare_queues<T: Send + 'static>(
        &mut self,
        route: &Route<T>,
        left_out: Option<usize>,
        envelope: &Envelope,
        message: &Outgoing<T>,
    ) -> Result<(), Box<Error>> {
        let body = message.body.as_ref().expect("a message is admitted once");
        self.steps.reserve(route.destinations.len());
        for (position, destination) in route.destinations.iter().enumerate() {
            if let Destination::Queue(queue) = destination
                && left_out != Some(position)
            {
                self.steps.push(Step::new(position, stamp(queue, body, envelope, &mut self.now)?));
                self.queues += 1;
            }
        }
        Ok(())
    }

    /// Adds the steps for the other destinations, and makes their copies. Copies from an earlier attempt are
    /// used again.
    #[inline]
    pub fn prepare_foreign<T: Send + 'static>(
        &mut self,
        route: &Route<T>,
        envelope: &Envelope,
        Outgoing { body, copies }: &mut Outgoing<T>,
    ) -> Result<(), Box<Error>> {
        let (body, mut count) = (body.as_ref().expect("a message is admitted once"), 0);
        for (position, destination) in route.destinations.iter().enumerate() {
            let Destination::Foreign(foreign) = destination else { continue };
            match copies.get_or_insert_default().foreign_at(count, &**foreign, body, envelope)? {
                Some(copy) => self.steps.push(Step::new(position, copy.stamp(envelope, &mut self.now)?)),
                None => self.filtered += usize::from(foreign.queue().is_some()),
            }
            count += 1;
        }
        copies.iter_mut().for_each(|copies| drop_each(copies.foreign.drain(count..)));
        if count > 0 {
            self.steps.sort_by_key(|step| step.position);
        }
        Ok(())
    }

    /// Locks every destination that has a step, runs `act`, and unlocks them. The message must have its clones.
    #[inline]
    pub fn with_offers<T: Send + 'static, R>(
        &mut self,
        route: &Route<T>,
        Outgoing { body, copies }: &mut Outgoing<T>,
        deferred: &mut Deferred,
        act: impl FnOnce(&mut Self, &mut [AnyOffer<'_, T>]) -> R,
    ) -> R {
        let (clones, foreign) = copies
            .as_deref_mut()
            .map_or_else(Default::default, |Copies { clones, foreign }| (&mut clones[..], &mut foreign[..]));
        let mut bodies = iter::once(body).chain(clones);
        let mut foreign = foreign.iter_mut().filter_map(|(_, copy)| copy.as_mut());
        let mut offers = SmallVec::<[_; 2]>::with_capacity(self.steps.len());
        for step in &self.steps {
            offers.push(match &route.destinations[step.position] {
                Destination::Queue(queue) => {
                    let body = bodies.next().expect("there is a clone for each queue");
                    AnyOffer::Queue(QueueOffer { guard: queue.lock(self.now), body })
                }
                Destination::Foreign(_) => {
                    AnyOffer::Foreign(foreign.next().expect("the step has a copy").lock(self.now))
                }
            });
        }
        let result = act(self, &mut offers);
        offers.drain(..).for_each(|offer| deferred.append(offer.unlock()));
        result
    }

    #[inline]
    pub fn apply<T: Send + 'static>(
        &self,
        action: Action,
        offers: &mut [AnyOffer<'_, T>],
        envelope: &Envelope,
    ) {
        iter::zip(offers, &self.steps)
            .for_each(|(offer, step)| offer.apply(action, step.verdict, &step.stamp, envelope));
    }

    /// The steps whose copies go to the disk.
    #[inline]
    pub fn stored(&mut self) -> impl Iterator<Item = &mut Step> {
        self.steps.iter_mut().filter(|step| step.stored_size > 0 && step.verdict == Verdict::Take)
    }

    pub fn take_records(&mut self) -> impl Iterator<Item = Record> {
        self.stored().filter_map(|step| mem::take(&mut step.record)).map(|record| *record)
    }

    /// Notes the ids that the store gave to [`Self::take_records`].
    pub fn set_record_ids(&mut self, ids: &mut RecordIds) {
        self.stored().for_each(|step| ids.assign(&mut step.stamp.entry, step.stored_size as usize));
    }
}
