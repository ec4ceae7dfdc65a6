//! Messages between their admission and the disk.
//!
//! Admission only sets room aside for them. Once the store has the records, the messages enter all of
//! their queues, those in memory too, so no consumer sees a message that could still be handed back.

use std::any::Any;
use std::sync::Arc;

use super::offer::Action;
use super::outgoing::Outgoing;
use super::plan::Plan;
use super::route::Route;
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

/// Admitted messages that are stored together or not at all. Dropping them gives their room back.
pub(crate) struct Reserved<T: Send + 'static>(Option<Box<Contents<T>>>);

struct Contents<T: Send + 'static> {
    messages: Vec<ReservedMessage<T>>,
    records: Vec<Record>,
    bytes: usize,
}

impl<T: Send + 'static> Default for Reserved<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Default for Contents<T> {
    fn default() -> Self {
        Self { messages: Vec::new(), records: Vec::new(), bytes: 0 }
    }
}

impl<T: Send + 'static> Reserved<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn is_full(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|contents| contents.messages.len() >= MAX_MESSAGES || contents.bytes >= MAX_BYTES)
    }

    #[inline(never)]
    pub(super) fn push(
        &mut self,
        route: &Arc<Route<T>>,
        envelope: &Envelope,
        message: &mut Outgoing<T>,
        mut plan: Plan,
    ) {
        let Contents { messages, records, bytes } = &mut **self.0.get_or_insert_default();
        records.extend(plan.take_records().inspect(|record| *bytes += record.bytes.len()));
        let copies =
            message.copies.take_if(|copies| !(copies.clones.is_empty() && copies.foreign.is_empty()));
        let message = Outgoing { body: message.body.take(), copies };
        // The time of the stamps will be long past when the queues are next locked.
        plan.now = None;
        messages.push(ReservedMessage {
            route: Arc::clone(route),
            envelope: envelope.clone(),
            message,
            plan,
        });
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
        self.messages.iter_mut().for_each(|reserved| reserved.apply(Action::Unreserve, &mut deferred));
        deferred.run();
        let take_back =
            |ReservedMessage { mut message, envelope, .. }| Message { body: message.take_back(), envelope };
        self.messages.drain(..).map(take_back).collect()
    }
}

impl<T: Send + 'static> Reservation for Contents<T> {
    fn complete(&mut self, mut ids: RecordIds, deferred: &mut Deferred) {
        for reserved in &mut self.messages {
            reserved.plan.set_record_ids(&mut ids);
            reserved.apply(Action::PushReserved, deferred);
        }
        let messages = std::mem::take(&mut self.messages);
        deferred.push(|_| messages.into_iter().for_each(|mut reserved| reserved.message.clear()));
    }
}

impl<T: Send + 'static> Drop for Contents<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}
