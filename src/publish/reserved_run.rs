//! The shortcut for a batch's run of like messages to one durable queue. The queue is locked once to set
//! room aside for the run, and once to take the run. Every other case is left to admission.

use std::sync::Arc;
use std::vec;

use super::plan::stamp;
use crate::message::{Envelope, Message};
use crate::queue::{Queue, Record, RecordIds, Stamp};
use crate::sync::Deferred;

/// Messages with one envelope that have room set aside in `queue`.
pub(super) struct ReservedRun<T> {
    queue: Arc<Queue<T>>,
    envelope: Envelope,
    /// Each message's stamp, and the bytes of its record.
    stamps: Vec<(Stamp, usize)>,
    bodies: Vec<Option<T>>,
}

impl<T: Send + 'static> ReservedRun<T> {
    /// Takes up to `max` of `bodies`, stopping once their records have `max_bytes`, and adds those records
    /// to `records`. It takes none that has to wait or would fail.
    pub fn reserve(
        queue: &Arc<Queue<T>>,
        envelope: &Envelope,
        bodies: &mut vec::IntoIter<T>,
        (max, max_bytes): (usize, usize),
        records: &mut Vec<Record>,
    ) -> Option<Self> {
        // Asking first saves encoding what will not fit.
        let max = max.min(queue.update(|guard| guard.likely_room()));
        let (mut stamps, mut encoded) = (Vec::with_capacity(max), Vec::with_capacity(max));
        let (mut now, mut bytes) = (None, 0);
        for body in &bodies.as_slice()[..max] {
            let Ok((stamp, Some(record))) = stamp(queue, body, envelope, &mut now) else { break };
            bytes += stamps.push_mut((stamp, record.bytes.len())).1;
            encoded.push(record);
            if bytes >= max_bytes {
                break;
            }
        }
        let count = queue.update(|guard| {
            let reserve = |(stamp, _): &&(Stamp, usize)| {
                guard.takes_now(stamp.need()).then(|| guard.reserve(stamp, envelope)).is_some()
            };
            stamps.iter().take_while(reserve).count()
        });
        stamps.truncate(count);
        records.extend(encoded.into_iter().take(count));
        let bodies = bodies.take(count).map(Some).collect();
        (count > 0).then(|| Self { queue: Arc::clone(queue), envelope: envelope.clone(), stamps, bodies })
    }

    pub fn len(&self) -> usize {
        self.stamps.len()
    }

    pub fn bytes(&self) -> usize {
        self.stamps.iter().map(|(_, size)| size).sum()
    }

    /// Puts the messages in the queue. The bodies that are to wait on disk stay here.
    pub fn complete(&mut self, ids: &mut RecordIds, deferred: &mut Deferred) {
        self.queue.update_deferring(deferred, |guard| {
            for ((stamp, size), body) in self.stamps.iter_mut().zip(&mut self.bodies) {
                ids.assign(&mut stamp.entry, *size);
                guard.unreserve(stamp);
                guard.push(body, &self.envelope, stamp);
            }
        });
    }

    pub fn unreserve(&self, deferred: &mut Deferred) {
        self.queue.update_deferring(deferred, |guard| {
            self.stamps.iter().for_each(|(stamp, _)| guard.unreserve(stamp))
        });
    }

    /// The messages that the queue has not taken.
    pub fn into_messages(self) -> impl Iterator<Item = Message<T>> {
        self.bodies.into_iter().flatten().map(move |body| Message { body, envelope: self.envelope.clone() })
    }

    pub fn clear(self) {
        crate::sync::drop_each(self.bodies.into_iter().flatten());
    }
}
