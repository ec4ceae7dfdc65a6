//! Turning a stored queue's rows back into messages, when the queue is declared.

use std::mem;
use std::sync::Arc;

use super::Unreadable;
use super::disk::Row;
use super::queue_store::{CrashLoopGuard, DurableQueue, Reroute};
use super::record::RecordKey;
use super::record::{self, Date, time_of};
use super::store::Store;
use crate::codec::{Codec, CodecError};
use crate::error::{Error, Result};
use crate::events::Event;
use crate::message::Message;
use crate::queue::{Backlog, Entry, Measures, Placement, Queue, QueueStore, Services, Status, Storage};
use crate::sync::{Deferred, catch_panic, contain};
use crate::timer::Time;
use crate::topology::Hub;

/// A message read back from the store.
struct Recovered<T> {
    message: Message<T>,
    entry: Entry,
    placement: Placement,
}

/// A stored queue, decoded and not yet claimed.
struct Decoded<T, C> {
    storage: Arc<dyn Storage>,
    name: Arc<str>,
    codec: Arc<C>,
    messages: Vec<Recovered<T>>,
    unreadable: Vec<Unreadable>,
    is_stored: bool,
    crash_guard: Arc<CrashLoopGuard>,
    reroute: Arc<Reroute<T>>,
    /// Held so that freeing them does not fall under the topology's lock.
    _rows: Arc<Vec<Row>>,
}

pub(super) fn read<T: Send + 'static>(
    hub: &Arc<Hub>,
    name: &str,
    measures: &Measures<T>,
    codec: impl Codec<T>,
) -> Result<Box<dyn Backlog<T>>> {
    let services = &hub.services;
    let storage = services.storage.clone().ok_or_else(|| Error::no_storage(name))?;
    let store = Store::of(&storage);
    let (shelf, rows) = store.waiting(name).unwrap_or_default();
    let reader = Reader {
        codec: &codec,
        measures,
        started: store.writer.calendar.started(),
        crashed_below: store.crashed_below,
    };
    let (mut ranked, mut unreadable) = (Vec::with_capacity(rows.len()), Vec::new());
    for row in &*rows {
        match catch_panic(|| reader.read(row).map_err(|error| error.to_string())).flatten() {
            Ok(message) => ranked.push(message),
            Err(cause) => {
                let bytes = record::unpack(&row.record).map_or(&*row.record, |record| record.body).to_vec();
                unreadable.push(Unreadable { key: RecordKey { shelf, id: row.id }, cause, bytes });
            }
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    report(services, name, &unreadable);
    let messages = ranked.into_iter().map(|(_, message)| message).collect();
    let (hub, first_new_id) = (Arc::downgrade(hub), store.first_new_id);
    Ok(Box::new(Decoded {
        is_stored: false,
        crash_guard: Arc::default(),
        reroute: Arc::new(Reroute {
            hub,
            queue: Default::default(),
            first_new_id,
            is_watching: false.into(),
        }),
        storage,
        name: name.into(),
        codec: Arc::new(codec),
        messages,
        unreadable,
        _rows: rows,
    }))
}

fn report(services: &Services, queue: &str, unreadable: &[Unreadable]) {
    let (Some(first), count) = (unreadable.first(), unreadable.len()) else { return };
    services.feeds.emit(|| Event::Unreadable { queue: queue.into(), count });
    contain(|| {
        tracing::warn!(
            target: "leveret", queue, count, cause = first.cause(),
            "stored messages cannot be decoded, and stay on disk; see `unreadable`, and check the type and the codec"
        );
    });
}

impl<T: Send + 'static, C: Codec<T>> Backlog<T> for Decoded<T, C> {
    fn claim(&mut self) -> Box<dyn QueueStore<T>> {
        let store = Store::of(&self.storage);
        // It may have been deleted since it was read.
        let shelf = store.claim(&self.name, mem::take(&mut self.unreadable));
        self.is_stored = shelf.is_some();
        Box::new(DurableQueue {
            shelf: shelf.unwrap_or_else(|| store.add(&self.name)),
            storage: Arc::clone(&self.storage),
            name: Arc::clone(&self.name),
            codec: Arc::clone(&self.codec),
            crash_guard: Arc::clone(&self.crash_guard),
            reroute: Arc::clone(&self.reroute),
        })
    }

    fn restore(&mut self, queue: &Arc<Queue<T>>, deferred: &mut Deferred) {
        _ = self.reroute.queue.set(Arc::downgrade(queue));
        let messages = if self.is_stored { mem::take(&mut self.messages) } else { Vec::new() };
        if messages.iter().any(|recovered| recovered.message.envelope.history().outlived_a_crash) {
            self.crash_guard.waits_left.store(1000, std::sync::atomic::Ordering::Relaxed);
        }
        let has_unroutable =
            messages.iter().any(|recovered| matches!(recovered.placement.status, Status::Parked(..)));
        queue.update_deferring(deferred, |guard| {
            for Recovered { message, entry, placement } in messages {
                guard.restore(entry, Some(message), placement);
            }
        });
        let reroute = has_unroutable.then(|| Arc::clone(&self.reroute));
        deferred.push(move |_| reroute.into_iter().for_each(|reroute| reroute.retry()));
    }
}

/// A message's place in the order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Place(u64),
    /// Its delay ended before this run's clock started, so the clock cannot tell which ended first.
    Overdue(Date),
}

struct Reader<'a, T> {
    codec: &'a dyn Codec<T>,
    measures: &'a Measures<T>,
    started: Date,
    crashed_below: u64,
}

impl<T: 'static> Reader<'_, T> {
    /// Runs the user's codec, weigher and key function.
    fn read(&self, row: &Row) -> Result<(Rank, Recovered<T>), CodecError> {
        let record = record::unpack(&row.record)?;
        let standing =
            row.standing.as_ref().map(|bytes| record::unpack_standing(bytes, self.started)).transpose()?;
        let (stored, expected) = (&record.content_type, self.codec.content_type());
        if stored != expected {
            return Err(format!("it was stored as {stored}, and the queue's codec reads {expected}").into());
        }
        let mut message = Message { body: self.codec.decode(record.body)?, envelope: record.envelope };
        let expires = record.expires.map_or(Time::NEVER, |date| time_of(date, self.started));
        let mut entry = Entry { expires, record: Some(row.id), ..self.measures.of(&message.body) };
        if record.crashed || row.id.get() < self.crashed_below {
            message.envelope.history_mut().outlived_a_crash = true;
        }
        let mut rank = Rank::Place(row.place.unwrap_or(row.id.get()));
        let (mut status, mut due) = (Status::Ready, Time(0));
        if let Some(standing) = standing {
            let history = message.envelope.history_mut();
            (history.failures, history.was_abandoned, entry.expires) =
                (standing.attempts, standing.abandoned, standing.expires);
            history.last_error = standing.last_error.or(history.last_error.take());
            match (standing.parked, standing.retry_at) {
                (Some((reason, obstacle)), _) => status = Status::Parked(reason, obstacle),
                (None, Some(at)) => (status, due) = (Status::Retrying, at),
                (None, None) => {}
            }
        } else if let Some(date) = record.due.filter(|_| row.place.is_none()) {
            (status, due) = (Status::Scheduled, time_of(date, self.started));
            if date <= self.started {
                rank = Rank::Overdue(date);
            }
        }
        let placement = Placement { level: message.priority(), status, due };
        Ok((rank, Recovered { message, entry, placement }))
    }
}
