//! Messages between their admission and the disk.
//!
//! Admission only sets room aside for them. Once the store has the records, the messages enter all of
//! their queues, those in memory too, so no consumer sees a message that could still be handed back.

use std::any::Any;
use std::sync::Arc;
use std::vec;

use super::offer::Action;
use super::outgoing::Outgoing;
use super::plan::Plan;
use super::reserved_run::ReservedRun;
use super::route::{Destination, Route};
use crate::error::Error;
use crate::message::{Envelope, Message};
use crate::queue::{Record, RecordIds, Reservation, Services};
use crate::sync::Deferred;
use crate::timer::Caller;

/// A batch waits for the disk whenever it has this many messages or bytes to write.
const MAX_MESSAGES: usize = 4096;
const MAX_BYTES: usize = 8 << 20;

struct ReservedMessage<T> {
    route: Arc<Route<T>>,
    envelope: Envelope,
    message: Outgoing<T>,
    plan: Plan,
}

#[allow(clippy::large_enum_variant, reason = "the larger variant is the more common")]
enum Part<T> {
    One(ReservedMessage<T>),
    Run(ReservedRun<T>),
}

/// Admitted messages that are stored together or not at all. Dropping them gives their room back.
pub(crate) struct Reserved<T: Send + 'static>(Option<Box<Contents<T>>>);

struct Contents<T: Send + 'static> {
    parts: Vec<Part<T>>,
    records: Vec<Record>,
    count: usize,
    bytes: usize,
}

impl<T: Send + 'static> Default for Reserved<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Default for Contents<T> {
    fn default() -> Self {
        Self { parts: Vec::new(), records: Vec::new(), count: 0, bytes: 0 }
    }
}

impl<T: Send + 'static> Reserved<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn is_full(&self) -> bool {
        self.0.as_ref().is_some_and(|contents| contents.count >= MAX_MESSAGES || contents.bytes >= MAX_BYTES)
    }

    #[inline(never)]
    pub(super) fn push(
        &mut self,
        route: &Arc<Route<T>>,
        envelope: &Envelope,
        message: &mut Outgoing<T>,
        mut plan: Plan,
    ) {
        let Contents { parts, records, count, bytes } = &mut **self.0.get_or_insert_default();
        *count += 1;
        records.extend(plan.take_records().inspect(|record| *bytes += record.bytes.len()));
        let copies =
            message.copies.take_if(|copies| !(copies.clones.is_empty() && copies.foreign.is_empty()));
        let message = Outgoing { body: message.body.take(), copies };
        // The time of the stamps will be long past when the queues are next locked.
        plan.now = None;
        parts.push(Part::One(ReservedMessage {
            route: Arc::clone(route),
            envelope: envelope.clone(),
            message,
            plan,
        }));
    }

    /// Takes up to `len` of `bodies`, if `route` leads to one durable queue alone. Returns how many. It
    /// leaves room for one more message, whose admission then finds that a commit is due.
    pub(super) fn push_run(
        &mut self,
        route: &Route<T>,
        envelope: &Envelope,
        bodies: &mut vec::IntoIter<T>,
        len: usize,
    ) -> usize {
        let [Destination::Queue(queue)] = &route.destinations[..] else { return 0 };
        if queue.parts.store.is_none() || self.is_full() {
            return 0;
        }
        let contents = &mut **self.0.get_or_insert_default();
        let limits = (len.min(MAX_MESSAGES - 1 - contents.count), MAX_BYTES - contents.bytes);
        let Some(run) = ReservedRun::reserve(queue, envelope, bodies, limits, &mut contents.records) else {
            self.0.take_if(|contents| contents.count == 0);
            return 0;
        };
        let count = run.len();
        (contents.count, contents.bytes) = (contents.count + count, contents.bytes + run.bytes());
        contents.parts.push(Part::Run(run));
        count
    }

    /// Waits until these messages, and all earlier changes, are on disk. The first poll hands the
    /// messages to the store, and dropping the future does not call them back.
    pub async fn commit(self, services: &Services, caller: Caller) -> Result<(), (Error, Vec<Message<T>>)> {
        let Some(storage) = &services.storage else { return Ok(()) };
        let mut contents = self.0.unwrap_or_default();
        let records = std::mem::take(&mut contents.records);
        let _hold = services.clocks.hold();
        storage.commit(records, contents, caller).await.map_err(|(error, contents)| {
            let contents = (contents as Box<dyn Any>).downcast::<Contents<T>>();
            (error, contents.expect("the store hands back what it was given").cancel())
        })
    }
}

impl<T: Send + 'static> ReservedMessage<T> {
    fn apply(&mut self, action: Action, deferred: &mut Deferred) {
        let Self { route, envelope, message, plan } = self;
        plan.with_offers(route, message, deferred, |plan, offers| plan.apply(action, offers, envelope));
    }
}

impl<T: Send + 'static> Contents<T> {
    /// Gives back the room, and returns the messages.
    fn cancel(&mut self) -> Vec<Message<T>> {
        let mut deferred = Deferred::default();
        for part in &mut self.parts {
            match part {
                Part::One(reserved) => reserved.apply(Action::Unreserve, &mut deferred),
                Part::Run(run) => run.unreserve(&mut deferred),
            }
        }
        deferred.run();
        let mut messages = Vec::new();
        for part in self.parts.drain(..) {
            match part {
                Part::One(ReservedMessage { mut message, envelope, .. }) => {
                    messages.push(Message { body: message.take_back(), envelope });
                }
                Part::Run(run) => messages.extend(run.into_messages()),
            }
        }
        messages
    }
}

impl<T: Send + 'static> Reservation for Contents<T> {
    fn complete(&mut self, mut ids: RecordIds, deferred: &mut Deferred) {
        for part in &mut self.parts {
            match part {
                Part::One(reserved) => {
                    reserved.plan.set_record_ids(&mut ids);
                    reserved.apply(Action::PushReserved, deferred);
                }
                Part::Run(run) => run.complete(&mut ids, deferred),
            }
        }
        let clear = |part: Part<T>| match part {
            Part::One(mut reserved) => reserved.message.clear(),
            Part::Run(run) => run.clear(),
        };
        let parts = std::mem::take(&mut self.parts);
        deferred.push(move |_| parts.into_iter().for_each(clear));
    }
}

impl<T: Send + 'static> Drop for Contents<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}
