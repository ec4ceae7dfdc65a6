//! Reading a stored queue when it is declared.
//!
//! Every message is decoded once, a stretch at a time. That finds the unreadable messages, and gives the
//! weights and the ordering keys. Only the first messages stay in memory.

use std::num::NonZero;
use std::sync::Arc;
use std::{io, iter, mem};

use super::calendar::{Date, Epoch};
use super::crash_guard::CrashLoopGuard;
use super::decode::Parsed;
use super::layout::StoredId;
use super::log::{Found, FoundQueue, Log};
use super::queue_store::DurableQueue;
use super::reroute::Reroute;
use super::store::Store;
use super::unreadable::UnreadableList;
use crate::codec::{Codec, CodecError};
use crate::error::{Error, Result};
use crate::events::Event;
use crate::options::QueueOptions;
use crate::queue::{
    Backlog, Entry, Measures, Placement, Queue, QueueStore, RecordId, Restored, Services, Status,
};
use crate::sync::{Deferred, catch_panic, contain};
use crate::timer::{self, Nanos, Time};
use crate::topology::Hub;

/// A stored queue that has been read, and not yet claimed.
struct Recovered<T, C> {
    store: Arc<Store>,
    name: Arc<str>,
    codec: Arc<C>,
    messages: Option<Restored<T>>,
    unreadable: UnreadableList,
    /// The records of ids that the queue will not remember.
    unused_ids: Vec<u64>,
    /// False if the queue has been deleted since it was read.
    is_stored: bool,
    crash_guard: Arc<CrashLoopGuard>,
    reroute: Arc<Reroute<T>>,
}

pub(super) fn read<T: Send + 'static>(
    hub: &Arc<Hub>,
    name: &str,
    options: &QueueOptions,
    measures: &Measures<T>,
    codec: impl Codec<T>,
) -> Result<Box<dyn Backlog<T>>> {
    let store = Store::shared(hub.services.storage.clone().ok_or_else(|| Error::no_storage(name))?);
    let mut reader = Reader {
        log: &store.log,
        codec: &codec,
        measures,
        ttl: options.ttl.map_or(Nanos::FOREVER, Nanos::from),
        epoch: store.calendar.epoch(),
        messages: Restored::new(options, hub.services.clocks.timer().now()),
        window: options.deduplicate.map_or(Nanos::ZERO, Nanos::from),
        unused_ids: Vec::new(),
        unreadable: UnreadableList::default(),
        overdue: Some(Vec::new()),
        has_crashed: false,
    };
    if let Some(queue) = store.catalog.find_undeclared(name) {
        reader.read_queue(&queue).map_err(|cause| store.describe(cause))?;
    }
    let Reader { messages, unreadable, unused_ids, has_crashed, .. } = reader;
    report(&hub.services, name, &unreadable);
    let first_new_id = store.log.first_new_id;
    let crash_guard = store.crash_guards.add(if has_crashed { first_new_id } else { 0 });
    Ok(Box::new(Recovered {
        store,
        name: name.into(),
        codec: Arc::new(codec),
        messages: Some(messages),
        unreadable,
        unused_ids,
        is_stored: false,
        crash_guard,
        reroute: Reroute::new(hub, first_new_id),
    }))
}

fn report(services: &Services, queue: &str, unreadable: &UnreadableList) {
    let (Some((_, cause)), count) = (unreadable.0.first(), unreadable.0.len()) else { return };
    services.feeds.emit(|| Event::Unreadable { queue: queue.into(), count });
    contain(|| {
        tracing::warn!(
            target: "leveret", queue, count, cause = &**cause,
            "stored messages cannot be decoded, and stay on disk; see `unreadable`, and check the type and the codec"
        );
    });
}

impl<T: Send + 'static, C: Codec<T>> Backlog<T> for Recovered<T, C> {
    fn claim(&mut self) -> Box<dyn QueueStore<T>> {
        let store = &self.store;
        let number = store.catalog.claim(&self.name, mem::take(&mut self.unreadable));
        self.is_stored = number.is_some();
        number.into_iter().for_each(|number| store.log.remove(number, self.unused_ids.drain(..)));
        let number = number.unwrap_or_else(|| store.add_queue(&self.name));
        store.bindings.note_declared(&self.name, number);
        Box::new(DurableQueue {
            number,
            store: Arc::clone(store),
            name: Arc::clone(&self.name),
            codec: Arc::clone(&self.codec),
            crash_guard: Arc::clone(&self.crash_guard),
            reroute: Arc::clone(&self.reroute),
        })
    }

    fn restore(&mut self, queue: &Arc<Queue<T>>, deferred: &mut Deferred) {
        _ = self.reroute.queue.set(Arc::downgrade(queue));
        let messages = self.messages.take_if(|_| self.is_stored);
        queue.restore(messages.unwrap_or_else(|| Restored::new(&queue.spec.options, Time(0))), deferred);
        let reroute = Arc::clone(&self.reroute);
        let (bindings, name) = (Arc::clone(&self.store.bindings), Arc::clone(&self.name));
        deferred.push(move |_| {
            reroute.retry();
            bindings.await_renewal(&name);
        });
    }
}

struct Reader<'a, T, C> {
    log: &'a Log,
    codec: &'a C,
    measures: &'a Measures<T>,
    ttl: Nanos,
    /// How long the queue remembers an id.
    window: Nanos,
    unused_ids: Vec<u64>,
    epoch: Epoch,
    messages: Restored<T>,
    unreadable: UnreadableList,
    /// The due date and the id of each message whose delay ended before this run's clock started. The
    /// clock cannot tell which ended first, so these are sorted and read last. Then this is `None`.
    overdue: Option<Vec<(Date, u64)>>,
    has_crashed: bool,
}

impl<T: 'static, C: Codec<T>> Reader<'_, T, C> {
    fn read_queue(&mut self, queue: &FoundQueue) -> io::Result<()> {
        self.log.read_each(queue.deduplication.iter(), |number, found| self.add_id(number, found))?;
        self.read_messages(in_order(self.log, queue))?;
        let mut overdue = self.overdue.take().unwrap_or_default();
        overdue.sort_unstable();
        self.read_messages(overdue.into_iter().map(|(_, id)| id))
    }

    fn add_id(&mut self, number: u64, found: io::Result<Found<'_>>) {
        let unused = match found.ok().and_then(|found| StoredId::decode(found.payload)) {
            Some(StoredId { hash, accepted }) => self.messages.push_id(
                hash,
                self.epoch.time_of(accepted.saturating_add(self.window.0)),
                number,
            ),
            None => Some(number),
        };
        self.unused_ids.extend(unused);
    }

    fn read_messages(&mut self, ids: impl Iterator<Item = u64>) -> io::Result<()> {
        self.log.read_each(ids, |id, found| {
            let add = || self.add(id, &found?);
            if let Err(cause) = catch_panic(|| add().map_err(|error| error.to_string())).flatten() {
                self.unreadable.push(id, &cause);
            }
        })
    }

    /// Runs the user's codec, weigher and key function.
    fn add(&mut self, id: u64, found: &Found<'_>) -> Result<(), CodecError> {
        let parsed = Parsed::new(found)?;
        let (status, due) = parsed.status();
        if let (Status::Scheduled, Some(due), Some(overdue)) = (status, due, &mut self.overdue)
            && due <= self.epoch.0
        {
            overdue.push((due, id));
            return Ok(());
        }
        let message =
            parsed.message(parsed.envelope(id < self.log.crashed_below, self.epoch)?, self.codec)?;
        let expires = match status {
            Status::Parked(..) => Time(0).after(message.envelope.timing().0),
            _ => self.epoch.time_of(parsed.expires(self.ttl.0)),
        };
        let record = Some(RecordId::new(id, found.payload.len()));
        let entry = Entry { expires, record, ..self.measures.of(&message.body) };
        let placement =
            Placement { level: message.priority(), status, due: self.epoch.time_of(due.unwrap_or(0)) };
        self.has_crashed |= message.envelope.history().outlived_a_crash;
        let due_date = due.filter(|due| *due > self.epoch.0).and_then(NonZero::new).map(timer::Date);
        self.messages.push(entry, message, placement, due_date);
        Ok(())
    }
}

/// The ids of a queue's messages by place. A message's place is its id, unless it has moved to the back.
fn in_order(log: &Log, queue: &FoundQueue) -> impl Iterator<Item = u64> {
    let mut moved = Vec::from_iter(queue.messages.iter().filter_map(|id| Some((log.place_of(id)?, id))));
    let has_moved = !moved.is_empty();
    moved.sort_unstable();
    let mut moved = moved.into_iter().peekable();
    let mut others =
        queue.messages.iter().filter(move |id| !has_moved || log.place_of(*id).is_none()).peekable();
    iter::from_fn(move || {
        let earlier = moved.next_if(|(place, _)| others.peek().is_none_or(|id| place < id));
        earlier.map(|(_, id)| id).or_else(|| others.next())
    })
}
