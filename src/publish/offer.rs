//! One locked destination and the copy that is meant for it: all that admission knows of a destination.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use crate::error::Error;
use crate::message::Envelope;
use crate::queue::{AnyQueue, Need, Phase, QueueGuard, Record, RecordId, Stamp, Verdict};
use crate::sync::{Deferred, Ticket};
use crate::timer::Time;

/// Why no destination took the message.
pub(crate) enum Refusal {
    /// This queue has no room for the message.
    Full(Arc<dyn AnyQueue>, Need),
    /// A queue has no room, and the [`RoomWaiter`] now sleeps there.
    Asleep,
    /// An earlier message with this id, or a message that was held, is on its way to this queue's disk.
    Committing(Arc<dyn AnyQueue>),
    /// A queue of the route has just been deleted.
    Stale,
    Failed(Box<Error>),
}

impl From<Box<Error>> for Refusal {
    fn from(error: Box<Error>) -> Self {
        Self::Failed(error)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

/// Who offers the message.
pub(crate) enum Origin<'a> {
    /// A publisher, who goes to sleep at a full queue if it has a waiter.
    Publisher(Option<&'a mut RoomWaiter>),
    /// A queue. A dead letter still moves in a closed broker, and is refused where all would drop it.
    /// It comes in at once: until the move is on disk, the record in its source stands for it.
    DeadLetter { stored_as: Option<(u64, RecordId)> },
    /// A remembered binding, which has held the message since this time. The message comes in at once,
    /// room or no room, as a stored backlog does.
    #[cfg_attr(not(feature = "durable"), expect(dead_code))]
    Holder { published: Time },
}

/// A publisher's place in the line for room at one queue. Dropping it passes on any room set aside.
pub(crate) struct RoomWaiter {
    pub queue: Arc<dyn AnyQueue>,
    pub need: Need,
    ticket: Option<Ticket>,
    /// For the next sleep. Cloning a waker is user code, so it is done before locking.
    pub waker: Option<Waker>,
    /// The sorted serials of the queues that have had room. A message that needs room in several busy
    /// queues at once might never get it, so it asks each queue for room only once.
    promised: SmallVec<[u64; 2]>,
}

impl RoomWaiter {
    pub fn new(queue: Arc<dyn AnyQueue>, need: Need) -> Self {
        Self { queue, need, ticket: None, waker: None, promised: SmallVec::new() }
    }

    /// Goes to sleep at a queue that was full just now. The queue alerts the waiter by the time `alert_by`.
    pub fn join_line(queue: Arc<dyn AnyQueue>, need: Need, waker: Waker, alert_by: Time) -> Self {
        let mut waiter = Self::new(queue, need);
        waiter.ticket = waiter.queue.join_line_for_room(need, waker, alert_by);
        waiter
    }

    /// Whether the queue has neither woken nor alerted the waiter, and would wake `waker`.
    pub fn is_asleep(&self, waker: &Waker) -> bool {
        self.ticket.is_some_and(|ticket| self.queue.has_sleeping_publisher(ticket, self.need, waker))
    }

    /// The queue to name in an error. For a log, that is the queue of its slowest listener.
    pub fn full_queue(&self) -> Arc<dyn AnyQueue> {
        self.queue.slowest_reader().unwrap_or_else(|| Arc::clone(&self.queue))
    }

    pub fn leave(&mut self) {
        self.ticket.take().into_iter().for_each(|ticket| self.queue.stop_waiting_for_room(ticket, self.need));
    }

    /// Whether this queue has had room for the message, now or earlier.
    pub(super) fn has_room_in<T: Send + 'static>(&mut self, guard: &mut QueueGuard<'_, T>) -> bool {
        let serial = guard.queue().spec.serial;
        let position = self.promised.binary_search(&serial);
        let is_granted = |ticket: &mut Ticket| {
            self.queue.spec().serial == serial && guard.has_granted_room(*ticket, self.need)
        };
        let Some(ticket) = self.ticket.take_if(is_granted) else { return position.is_ok() };
        guard.stop_waiting_for_room(ticket, self.need);
        position.err().into_iter().for_each(|position| self.promised.insert(position, serial));
        true
    }

    fn sleep_at<T: Send + 'static>(&mut self, guard: &mut QueueGuard<'_, T>, need: Need) {
        if self.queue.spec().serial != guard.queue().spec.serial || self.need != need {
            let mut earlier = Self::new(guard.queue().erased(), need);
            std::mem::swap(self, &mut earlier);
            (self.waker, self.promised) = (earlier.waker.take(), std::mem::take(&mut earlier.promised));
            guard.drop_later(earlier);
        }
        self.waker.take().into_iter().for_each(|waker| guard.wait_for_room(&mut self.ticket, need, waker));
    }
}

impl Drop for RoomWaiter {
    fn drop(&mut self) {
        self.leave();
    }
}

/// What to do with a copy once every destination has had its say.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Push,
    /// The message must reach the disk first.
    Reserve,
    /// The disk has the message.
    PushReserved,
    /// The disk has refused the message.
    Unreserve,
}

pub(crate) trait Offer {
    /// For how many queues the destination stands in a receipt.
    fn receivers(&self) -> usize;

    /// What the destination would do with its copy. The answer is never `Wait`, which is a refusal.
    fn check(
        &mut self,
        stamp: &Stamp,
        envelope: &Envelope,
        origin: &mut Origin<'_>,
    ) -> Result<Verdict, Refusal>;

    fn apply(&mut self, action: Action, verdict: Verdict, stamp: &Stamp, envelope: &Envelope);

    fn unlock(self: Box<Self>) -> Deferred;
}

/// What a [`Foreign`](super::route::Foreign) destination has made of a message.
pub(crate) trait ForeignCopy: Any + Send {
    /// Runs the user's functions of the copy. There is a record if the copy must be stored.
    fn stamp(
        &self,
        envelope: &Envelope,
        now: &mut Option<Time>,
    ) -> Result<(Stamp, Option<Record>), Box<Error>>;

    fn lock(&mut self, now: Option<Time>) -> Box<dyn Offer + '_>;
}

pub(super) struct QueueOffer<'a, T> {
    pub guard: QueueGuard<'a, T>,
    pub body: &'a mut Option<T>,
}

impl<T: Send + 'static> Offer for QueueOffer<'_, T> {
    #[inline]
    fn receivers(&self) -> usize {
        self.guard.receivers()
    }

    #[inline]
    fn check(
        &mut self,
        stamp: &Stamp,
        envelope: &Envelope,
        origin: &mut Origin<'_>,
    ) -> Result<Verdict, Refusal> {
        let (guard, need) = (&mut self.guard, stamp.need());
        let must_take = match (guard.phase(), &mut *origin) {
            (Phase::Deleted, _) => return Err(Refusal::Stale),
            (_, Origin::DeadLetter { .. }) => guard.must_take_back(envelope),
            (_, Origin::Holder { .. }) => {
                let is_duplicate = guard.verdict_on_id(envelope) == Some(Verdict::Duplicate);
                return Ok(if is_duplicate { Verdict::Duplicate } else { Verdict::Take });
            }
            (Phase::Open, Origin::Publisher(waiter)) => {
                match stamp.entry.identity.and_then(|_| guard.verdict_on_id(envelope)) {
                    Some(Verdict::Wait) => return Err(Refusal::Committing(guard.queue().erased())),
                    Some(verdict) => return Ok(verdict),
                    None => waiter.as_mut().is_some_and(|waiter| waiter.has_room_in(guard)),
                }
            }
            (Phase::Closed | Phase::Stopped, _) => return Err(Error::Closed.into()),
        };
        match (if must_take { Verdict::Take } else { guard.verdict(need) }, origin) {
            (Verdict::Wait, Origin::Publisher(Some(waiter))) => {
                waiter.sleep_at(guard, need);
                Err(Refusal::Asleep)
            }
            (Verdict::Wait, _) => Err(Refusal::Full(guard.queue().erased(), need)),
            (verdict, _) => Ok(verdict),
        }
    }

    #[inline]
    fn apply(&mut self, action: Action, verdict: Verdict, stamp: &Stamp, envelope: &Envelope) {
        let takes = verdict == Verdict::Take;
        match action {
            Action::Reserve if takes => self.guard.reserve(stamp, envelope),
            Action::PushReserved | Action::Unreserve if takes => self.guard.unreserve(stamp),
            _ => {}
        }
        match action {
            Action::Push | Action::PushReserved if takes => self.guard.push(self.body, envelope, stamp),
            Action::Push | Action::PushReserved if verdict == Verdict::Duplicate => {
                self.guard.count_duplicate()
            }
            Action::Push | Action::PushReserved => self.guard.count_drop(),
            Action::Unreserve => self.guard.wake_idle_readers(),
            Action::Reserve => {}
        }
    }

    fn unlock(self: Box<Self>) -> Deferred {
        self.guard.unlock()
    }
}

/// An offer of either kind, with no allocation for the common kind.
pub(super) enum AnyOffer<'a, T> {
    Queue(QueueOffer<'a, T>),
    Foreign(Box<dyn Offer + 'a>),
}

impl<T: Send + 'static> AnyOffer<'_, T> {
    #[inline]
    pub fn receivers(&self) -> usize {
        match self {
            Self::Queue(offer) => offer.receivers(),
            Self::Foreign(offer) => offer.receivers(),
        }
    }

    #[inline]
    pub fn check(
        &mut self,
        stamp: &Stamp,
        envelope: &Envelope,
        origin: &mut Origin<'_>,
    ) -> Result<Verdict, Refusal> {
        match self {
            Self::Queue(offer) => offer.check(stamp, envelope, origin),
            Self::Foreign(offer) => offer.check(stamp, envelope, origin),
        }
    }

    #[inline]
    pub fn apply(&mut self, action: Action, verdict: Verdict, stamp: &Stamp, envelope: &Envelope) {
        match self {
            Self::Queue(offer) => offer.apply(action, verdict, stamp, envelope),
            Self::Foreign(offer) => offer.apply(action, verdict, stamp, envelope),
        }
    }

    #[inline]
    pub fn unlock(self) -> Deferred {
        match self {
            Self::Queue(offer) => offer.guard.unlock(),
            Self::Foreign(offer) => offer.unlock(),
        }
    }
}
