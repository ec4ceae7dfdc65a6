//! A queue of another type, behind the user's mappings.

use std::sync::Arc;

use super::offer::{ForeignCopy, Offer, QueueOffer};
use super::plan::stamp;
use super::route::Foreign;
use crate::error::{Error, Resource};
use crate::message::Envelope;
use crate::queue::{Queue, QueueSpec, Record, Stamp};
use crate::sync::catch_panic;
use crate::timer::Time;
use crate::topology::ForeignObject;

struct Mapping<U, F> {
    queue: Arc<Queue<U>>,
    map: F,
}

/// Gives `queue` what `map` makes of each message.
pub(crate) fn mapping<T: 'static, U: Send + 'static>(
    queue: Arc<Queue<U>>,
    map: impl Fn(&T) -> Option<U> + Send + Sync + 'static,
) -> ForeignObject {
    ForeignObject::new::<T>(Arc::new(Mapping { queue, map }) as Arc<dyn Foreign<T>>)
}

impl<T, U: Send + 'static, F: Fn(&T) -> Option<U> + Send + Sync + 'static> Foreign<T> for Mapping<U, F> {
    fn serial(&self) -> u64 {
        self.queue.spec.serial
    }

    fn queue(&self) -> Option<&QueueSpec> {
        Some(&self.queue.spec)
    }

    fn copy(&self, body: &T, _: &Envelope) -> Result<Option<Box<dyn ForeignCopy>>, Box<Error>> {
        let mapped = catch_panic(|| (self.map)(body)).map_err(|text| Error::Panicked {
            resource: Resource::queue(&self.queue.spec.name),
            function: "mapping",
            text,
        })?;
        Ok(mapped.map(|body| Box::new(MappedCopy { queue: Arc::clone(&self.queue), body: Some(body) }) as _))
    }
}

/// Several mappings that lead to one queue, in the order of binding. The first `Some` is the one copy.
pub(super) struct FirstOf<T>(pub Vec<Arc<dyn Foreign<T>>>);

impl<T: 'static> Foreign<T> for FirstOf<T> {
    fn serial(&self) -> u64 {
        self.0[0].serial()
    }

    fn queue(&self) -> Option<&QueueSpec> {
        self.0[0].queue()
    }

    fn copy(&self, body: &T, envelope: &Envelope) -> Result<Option<Box<dyn ForeignCopy>>, Box<Error>> {
        self.0.iter().find_map(|mapping| mapping.copy(body, envelope).transpose()).transpose()
    }
}

struct MappedCopy<U> {
    queue: Arc<Queue<U>>,
    body: Option<U>,
}

impl<U: Send + 'static> ForeignCopy for MappedCopy<U> {
    fn stamp(
        &self,
        envelope: &Envelope,
        now: &mut Option<Time>,
    ) -> Result<(Stamp, Option<Record>), Box<Error>> {
        stamp(&self.queue, self.body.as_ref().expect("a copy is admitted once"), envelope, now)
    }

    fn lock(&mut self, now: Option<Time>) -> Box<dyn Offer + '_> {
        Box::new(QueueOffer { guard: self.queue.lock(now), body: &mut self.body })
    }
}
