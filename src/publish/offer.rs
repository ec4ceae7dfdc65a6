//! Admission in every case: any message, any queues, any overflow policy. It never waits.

use std::sync::Arc;

use smallvec::SmallVec;

use super::flight::{Passenger, Seat};
use super::{Flight, Route};
use crate::error::Error;
use crate::message::Envelope;
use crate::queue::{Door, Letter, Need, Phase, Queue, Record, RecordKey, Run, Stamp, Verdict};
use crate::stats::Receipt;
use crate::sync::{Spares, Wakeups, drop_each};
use crate::topology::Hub;

/// Why no queue took the message.
pub(super) enum Refusal<T> {
    /// This queue has no room for the message.
    Full(Arc<Queue<T>>, Need),
    /// A queue of the route has just been deleted.
    Stale,
    Failed(Box<Error>),
}

impl<T> From<Box<Error>> for Refusal<T> {
    fn from(error: Box<Error>) -> Self {
        Self::Failed(error)
    }
}

impl<T> From<Error> for Refusal<T> {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

/// What is offered. It decides what happens if a durable queue is involved.
pub(super) enum Errand<'a, T: Send + 'static> {
    /// The message boards this flight, as does every message once another has.
    Publish(&'a mut Flight<T>),
    /// A dead letter still moves in a closed broker, and is refused rather than dropped by all. It
    /// comes in at once: until the move is on disk, the record in its source stands for it.
    DeadLetter { source: Option<RecordKey>, run: Run },
}

pub(super) struct Offer<'a, T: Send + 'static> {
    pub envelope: &'a Envelope,
    /// Taken only if the message is admitted, and so still here after a refusal or a panic.
    pub body: &'a mut Option<T>,
    /// Needed only for a route of several queues.
    pub clone: Option<fn(&T) -> T>,
    /// The sorted serials of queues that have promised room, and must take it even if full again.
    pub promised: &'a [u64],
    pub errand: Errand<'a, T>,
    pub hub: &'a Hub,
    /// Gets the dead letters that admitting it makes.
    pub letters: &'a mut Vec<Letter<T>>,
}

struct Step {
    stamp: Stamp,
    verdict: Verdict,
    needs_tending: bool,
}

impl<T: Send + 'static> Offer<'_, T> {
    pub fn to(&mut self, route: &Route<T>) -> Result<Receipt, Refusal<T>> {
        let body = self.body.as_ref().expect("a message is admitted once");
        let (mut steps, mut now) = (SmallVec::<[Step; 4]>::new(), None);
        let mut records = SmallVec::<[Record; 1]>::new();
        let is_dead_letter = matches!(self.errand, Errand::DeadLetter { .. });
        for queue in route {
            let mut stamp =
                queue.stamp(body, self.envelope, &mut now).map_err(|weight| queue.too_heavy_error(weight))?;
            // A crash may have undone an earlier move, after this queue had delivered the letter.
            if let Errand::DeadLetter { run, .. } = self.errand {
                stamp.meta.run = run;
            }
            if let Some(journal) = queue.journal() {
                records.push(journal.record(body, self.envelope, &stamp)?);
            }
            steps.push(Step { stamp, verdict: Verdict::Wait, needs_tending: false });
        }
        let clone = || self.clone.expect("only exchanges route to several queues, and they can clone");
        let mut copies = Spares(Vec::from_iter((1..route.len()).map(|_| clone()(body))).into_iter());

        let mut doors = SmallVec::<[_; 4]>::new();
        let mut receipt = Receipt::default();
        for (queue, step) in route.iter().zip(&mut steps) {
            let mut door = queue.door();
            match door.phase() {
                Phase::Deleted => return Err(Refusal::Stale),
                Phase::Closed | Phase::Stopped if !is_dead_letter => return Err(Error::Closed.into()),
                _ if is_dead_letter && door.must_take_back(self.envelope) => step.verdict = Verdict::Take,
                _ => step.verdict = door.verdict(&step.stamp),
            }
            match step.verdict {
                Verdict::Wait if self.promised.binary_search(&queue.spec.serial).is_err() => {
                    return Err(Refusal::Full(Arc::clone(queue), step.stamp.need()));
                }
                Verdict::Wait | Verdict::Take => receipt.queued += 1,
                Verdict::Drop => receipt.dropped += 1,
            }
            doors.push(door);
        }
        if let Some(queue) = route.first().filter(|_| is_dead_letter && receipt.queued == 0) {
            return Err(Refusal::Full(Arc::clone(queue), Need::default()));
        }

        if !records.is_empty() {
            let mut durable = route.iter().zip(&steps).filter(|(queue, _)| queue.journal().is_some());
            records.retain(|_| durable.next().is_some_and(|(_, step)| step.verdict != Verdict::Drop));
        }
        match &mut self.errand {
            Errand::Publish(flight) if !records.is_empty() || !flight.is_empty() => {
                let seats = reserve(route, &steps, &mut doors);
                let bodies = self.body.take().into_iter().chain(&mut copies.0).collect();
                flight
                    .board(Passenger { envelope: self.envelope.clone(), bodies, seats }, records.into_iter());
                return Ok(receipt);
            }
            Errand::DeadLetter { source, .. } if !records.is_empty() || source.is_some() => {
                let storage = self.hub.services.storage.as_ref().expect("a durable queue has a store");
                let mut ids = storage.transfer(records.into_vec(), *source)?;
                for (queue, step) in
                    route.iter().zip(&mut steps).filter(|(_, step)| step.verdict != Verdict::Drop)
                {
                    step.stamp.meta.record = queue.journal().map(|_| ids.take());
                }
            }
            _ => {}
        }

        let mut wakeups = Wakeups::default();
        for (door, step) in doors.iter_mut().zip(&mut steps) {
            if step.verdict == Verdict::Drop {
                door.count_drop();
            } else if let Some(body) = self.body.take().or_else(|| copies.0.next()) {
                step.needs_tending = door.put(body, self.envelope, step.stamp, &mut wakeups);
            }
        }
        drop(doors);

        for (queue, step) in route.iter().zip(&steps) {
            if step.needs_tending {
                queue.tend(self.letters);
            } else if step.verdict == Verdict::Drop {
                queue.report_dropped(1);
            }
        }
        wakeups.run();
        // The message is published by now, so a panic in `Drop` must not make it look refused.
        if receipt.dropped > 0 {
            drop_each(self.body.take());
        }
        Ok(receipt)
    }
}

fn reserve<T: Send + 'static>(
    route: &Route<T>,
    steps: &[Step],
    doors: &mut [Door<'_, T>],
) -> SmallVec<[Seat<T>; 1]> {
    let seat = |((queue, step), door): ((_, &Step), &mut Door<'_, T>)| {
        let stamp = (step.verdict != Verdict::Drop).then_some(step.stamp);
        Seat { queue: Arc::clone(queue), stamp: stamp.inspect(|stamp| door.reserve(stamp)) }
    };
    route.iter().zip(steps).zip(doors).map(seat).collect()
}
