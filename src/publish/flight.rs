//! Publishes that reach a durable queue, between their admission and the disk.
//!
//! Admission only sets room aside. Once the store has the records, the messages land in all their
//! queues, those in memory too, so no consumer sees a message that could still be handed back.

use std::mem;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::dead_letter;
use crate::error::{Error, Result};
use crate::message::{Envelope, Message};
use crate::queue::{Landing, Queue, Record, RecordIds, Stamp};
use crate::sync::{Wakeups, contain};
use crate::timer::{Caller, Deadline};
use crate::topology::Hub;

/// A batch waits for the disk whenever it has this many messages or bytes to write.
const MAX_MESSAGES: usize = 4096;
const MAX_BYTES: usize = 8 << 20;

/// One queue's part in a publish.
pub(super) struct Seat<T> {
    pub queue: Arc<Queue<T>>,
    /// `None` if the queue drops the message, and so has set no room aside.
    pub stamp: Option<Stamp>,
}

pub(super) struct Passenger<T> {
    pub envelope: Envelope,
    /// The original, then the copies.
    pub bodies: SmallVec<[T; 1]>,
    pub seats: SmallVec<[Seat<T>; 1]>,
}

/// Admitted messages that are stored together or not at all. Dropping it gives their room back.
pub(crate) struct Flight<T: Send + 'static> {
    passengers: Vec<Passenger<T>>,
    /// One for each seat in a durable queue that has a stamp, in order.
    records: Vec<Record>,
    bytes: usize,
}

/// Why a flight was not stored, and the messages that were on it.
type Grounded<T> = (Error, Vec<Message<T>>);

impl<T: Send + 'static> Flight<T> {
    pub const fn new() -> Self {
        Self { passengers: Vec::new(), records: Vec::new(), bytes: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.passengers.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.passengers.len() >= MAX_MESSAGES || self.bytes >= MAX_BYTES
    }

    pub(super) fn board(&mut self, passenger: Passenger<T>, records: impl Iterator<Item = Record>) {
        self.passengers.push(passenger);
        self.records.extend(records.inspect(|record| self.bytes += record.bytes.len()));
    }

    /// The first poll hands the messages to the store, and dropping the future does not call them back.
    pub async fn fly(mut self, hub: &Arc<Hub>, caller: Caller) -> Result<(), Grounded<T>> {
        let Some(storage) = &hub.services.storage else { return Ok(()) };
        let (records, gate) = (mem::take(&mut self.records), Arc::new(Mutex::new(Gate::Waiting(None))));
        let arrival = Arrival {
            flight: self,
            hub: Arc::downgrade(hub),
            gate: Some(Arc::clone(&gate)),
            wakeups: Wakeups::default(),
            to_tend: Vec::new(),
            failure: None,
        };
        storage.submit(records, Box::new(arrival), caller);
        let mut forever = Deadline::new(&hub.services.clocks, Duration::MAX);
        let outcome = forever.wait(caller, |waker| {
            let waiting = Gate::Waiting(Some(waker.clone()));
            let earlier = mem::replace(&mut *gate.lock(), waiting);
            if let Gate::Open(outcome) = earlier { Poll::Ready(outcome) } else { Poll::Pending }
        });
        outcome.await.expect("it waits for ever")
    }

    /// Gives back the room, and returns the messages.
    fn cancel(&mut self) -> Vec<Message<T>> {
        for Seat { queue, stamp } in self.passengers.iter().flat_map(|passenger| &passenger.seats) {
            stamp.iter().for_each(|stamp| queue.cancel_reservation(stamp));
        }
        let unload = |Passenger::<T> { envelope, mut bodies, .. }| {
            let body = bodies.swap_remove(0);
            contain(|| drop(bodies));
            Message { body, envelope }
        };
        self.passengers.drain(..).map(unload).collect()
    }
}

impl<T: Send + 'static> Drop for Flight<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.cancel();
        }
    }
}

/// Where the publisher learns how its flight went.
enum Gate<T> {
    Waiting(Option<Waker>),
    Open(Result<(), Grounded<T>>),
}

/// A flight in the store's hands.
struct Arrival<T: Send + 'static> {
    flight: Flight<T>,
    hub: Weak<Hub>,
    /// `None` once opened.
    gate: Option<Arc<Mutex<Gate<T>>>>,
    wakeups: Wakeups,
    to_tend: Vec<Arc<Queue<T>>>,
    failure: Option<Error>,
}

impl<T: Send + 'static> Arrival<T> {
    fn open_gate(&mut self, outcome: Result<(), Grounded<T>>) {
        let Some(gate) = self.gate.take() else { return };
        let earlier = mem::replace(&mut *gate.lock(), Gate::Open(outcome));
        if let Gate::Waiting(Some(waker)) = earlier {
            self.wakeups.push(waker);
        }
    }
}

impl<T: Send + 'static> Landing for Arrival<T> {
    fn land(&mut self, outcome: Result<RecordIds>) {
        let mut ids = match outcome {
            Ok(ids) => ids,
            Err(error) => return self.failure = Some(error),
        };
        let mut drops = false;
        for Passenger { envelope, bodies, seats } in &mut self.flight.passengers {
            // All at once, so that any two queues agree on the order of any two publishes.
            let mut doors: SmallVec<[_; 4]> = seats.iter().map(|seat| seat.queue.door()).collect();
            for (door, Seat { queue, stamp }) in doors.iter_mut().zip(&*seats) {
                let Some((mut stamp, body)) = stamp.and_then(|stamp| Some((stamp, bodies.pop()?))) else {
                    door.count_drop();
                    drops = true;
                    continue;
                };
                stamp.meta.record = queue.journal().map(|_| ids.take());
                if door.put_reserved(body, envelope, stamp, &mut self.wakeups) {
                    self.to_tend.push(Arc::clone(queue));
                }
            }
        }
        // A thread that waits in `submit` is about to wake. With its answer ready it parks only once.
        if !drops && self.to_tend.is_empty() {
            self.open_gate(Ok(()));
        }
    }

    fn finish(mut self: Box<Self>) {
        let outcome = self.failure.take().map_or(Ok(()), |error| Err((error, self.flight.cancel())));
        let mut letters = Vec::new();
        self.to_tend.drain(..).for_each(|queue| queue.tend(&mut letters));
        if !letters.is_empty()
            && let Some(hub) = self.hub.upgrade()
        {
            dead_letter::carry(&hub, letters);
        }
        for Passenger { bodies, seats, .. } in self.flight.passengers.drain(..) {
            seats.iter().filter(|seat| seat.stamp.is_none()).for_each(|seat| seat.queue.report_dropped(1));
            contain(|| drop(bodies));
        }
        self.open_gate(outcome);
        self.wakeups.run();
    }
}
