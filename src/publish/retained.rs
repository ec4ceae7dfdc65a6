//! An exchange's current values: the last message of each key, and the watchers that follow the keys.
//!
//! A watcher is a temporary queue that keeps one message for each key. Its bindings bring it the changes.
//! The table fills in what no binding brought: the values that were there first, and a publish whose
//! route was found just before the watcher came.
//!
//! # Lock order
//!
//! The topology, then the table, then queues.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;

use super::offer::{Action, ForeignCopy, Offer, Origin, Refusal};
use super::route::Foreign;
use crate::error::{Error, Resource, Result};
use crate::message::{Envelope, Headers, Message};
use crate::queue::{Entry, Queue, QueueSpec, Record, Services, Stamp, Verdict};
use crate::routing::Index;
use crate::sync::{Deferred, Guard, Lock, catch_panic, drop_each};
use crate::timer::{Time, Timer};
use crate::topology::{ExchangeSpec, ForeignObject};

/// How many values one hold of the table's lock reads.
const SLICE: usize = 512;

pub(crate) struct Retained<T> {
    exchange: Arc<ExchangeSpec>,
    services: Arc<Services>,
    /// Tells this table from every other destination.
    serial: u64,
    table: Lock<Table<T>>,
}

struct Table<T> {
    /// By version, which is the order of publishing.
    values: BTreeMap<u64, Arc<Value<T>>>,
    versions: HashMap<Arc<str>, u64>,
    next_version: u64,
    /// By number, which is the order of joining.
    watchers: BTreeMap<u64, Arc<Watcher<T>>>,
    next_watcher: u64,
}

/// A second panic in a body's `Drop`, during the first, would abort the process.
impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        drop_each(std::mem::take(&mut self.values));
    }
}

struct Value<T> {
    message: Message<T>,
    due: Option<Time>,
    expires: Time,
}

impl<T> Value<T> {
    /// When the value comes into force, and when it expires. A date follows a corrected system clock.
    fn times(&self, timer: &Timer) -> (Option<Time>, Time) {
        let Some((date, due)) = self.message.envelope.due_date().zip(self.due) else {
            return (self.due, self.expires);
        };
        let corrected = date.time_from(timer.origin());
        let ttl = if self.expires == Time::NEVER { Duration::MAX } else { self.expires.since(due) };
        (Some(corrected), corrected.after(ttl))
    }
}

pub(crate) struct Watcher<T> {
    queue: Weak<Queue<T>>,
    patterns: Index,
}

impl<T> Watcher<T> {
    /// The watcher's queue, if the watcher is still there and follows `key`.
    fn queue_for(&self, key: &str) -> Option<Arc<Queue<T>>> {
        let mut matches = Vec::new();
        self.patterns.find(key, &Headers::new(), &mut matches);
        matches.first().and_then(|_| self.queue.upgrade())
    }
}

/// The table as routes have it, with the number of the first watcher that those routes do not reach.
pub(crate) struct RetainedTarget<T> {
    pub retained: Arc<Retained<T>>,
    first_unrouted: u64,
}

impl<T: Clone + Send + Sync + 'static> Retained<T> {
    pub fn new(exchange: &Arc<ExchangeSpec>, services: &Arc<Services>, serial: u64) -> Arc<Self> {
        let (values, versions, watchers) = Default::default();
        let table = Lock::new(Table { values, versions, next_version: 0, watchers, next_watcher: 0 });
        Arc::new(Self { exchange: Arc::clone(exchange), services: Arc::clone(services), serial, table })
    }

    /// For routes that reach every watcher so far.
    pub fn target(self: &Arc<Self>) -> ForeignObject {
        let first_unrouted = self.table.lock().next_watcher;
        let target = RetainedTarget { retained: Arc::clone(self), first_unrouted };
        ForeignObject::new::<T>(Arc::new(target) as Arc<dyn Foreign<T>>)
    }

    /// Runs under the topology's lock, in the step that binds `queue`. Returns the watcher, and the
    /// version before which the watcher must be [filled](Self::fill).
    pub fn add_watcher(&self, queue: &Arc<Queue<T>>, patterns: Index) -> (Arc<Watcher<T>>, u64) {
        let watcher = Arc::new(Watcher { queue: Arc::downgrade(queue), patterns });
        let table = &mut *self.table.lock();
        // Sweeping whenever the number is a multiple of the length costs a constant time for each watcher.
        if table.next_watcher.is_multiple_of(table.watchers.len().next_power_of_two() as u64) {
            table.watchers.retain(|_, watcher| watcher.queue.strong_count() > 0);
        }
        table.watchers.insert(table.next_watcher, Arc::clone(&watcher));
        table.next_watcher += 1;
        (watcher, table.next_version)
    }

    /// Gives a new watcher the values that are older than `end`.
    pub fn fill(&self, watcher: &Watcher<T>, end: u64) -> Result<()> {
        let mut next = 0;
        loop {
            self.table.give_way();
            let table = self.table.lock();
            let slice = table.values.range(next..end).take(SLICE);
            let slice = Vec::from_iter(slice.map(|(version, value)| (*version, Arc::clone(value))));
            drop(table);
            let Some((last, _)) = slice.last() else { return Ok(()) };
            next = last + 1;
            slice.iter().try_for_each(|(version, value)| self.offer(watcher, *version, value))?;
        }
    }

    /// Gives a watcher a copy of `value`, if the key matches and the value is still the current one.
    fn offer(&self, watcher: &Watcher<T>, version: u64, value: &Value<T>) -> Result<()> {
        let (Message { body, envelope }, timer) = (&value.message, self.services.clocks.timer());
        let Some(queue) = watcher.queue_for(envelope.key()) else { return Ok(()) };
        let (now, (due, expires)) = (timer.now(), value.times(timer));
        if expires <= now {
            return Ok(());
        }
        let mut body = Some(self.clone_body(body).map_err(|error| *error)?);
        let entry = Entry { expires, identity: queue.identity_of(envelope), ..Entry::plain(0) };
        let stamp = Stamp { entry, due: due.filter(|due| *due > now) };
        let (table, mut deferred) = (self.table.lock(), Deferred::default());
        if table.values.contains_key(&version) {
            queue.update_deferring(&mut deferred, |guard| guard.push_if_open(&mut body, envelope, &stamp));
        }
        drop(table);
        deferred.run();
        Ok(())
    }

    /// A copy of the message that a new watcher of `key` would get at once.
    pub fn current(&self, key: &str) -> Result<Option<Message<T>>> {
        let table = self.table.lock();
        let value = table.versions.get(key).and_then(|version| table.values.get(version)).cloned();
        drop(table);
        let is_in_force = |value: &Arc<Value<T>>| {
            let timer = self.services.clocks.timer();
            let (now, (due, expires)) = (timer.now(), value.times(timer));
            due.is_none_or(|due| due <= now) && now < expires
        };
        let Some(value) = value.filter(is_in_force) else { return Ok(None) };
        let body = self.clone_body(&value.message.body).map_err(|error| *error)?;
        Ok(Some(Message { body, envelope: value.message.envelope.clone() }))
    }

    fn clone_body(&self, body: &T) -> Result<T, Box<Error>> {
        let resource = || Resource::exchange(&self.exchange.name);
        catch_panic(|| body.clone())
            .map_err(|text| Error::Panicked { resource: resource(), function: "body's `Clone`", text }.into())
    }

    /// Returns whether the key had a value.
    pub fn forget(&self, key: &str) -> bool {
        let mut table = self.table.lock();
        let value = table.remove(key);
        self.exchange.set_retained(table.values.len());
        drop(table);
        let mut deferred = Deferred::default();
        value.iter().for_each(|value| self.tell_watchers(&value.message.envelope, &mut deferred));
        deferred.run();
        value.is_some()
    }

    /// Takes a forgotten key's message away from the watchers that have yet to receive that message.
    fn tell_watchers(&self, forgotten: &Envelope, deferred: &mut Deferred) {
        let watchers = Vec::from_iter(self.table.lock().watchers.values().cloned());
        for queue in watchers.iter().filter_map(|watcher| watcher.queue_for(forgotten.key())) {
            let table = self.table.lock();
            if !table.versions.contains_key(forgotten.key()) {
                queue.update_deferring(deferred, |guard| guard.miss_key(forgotten));
            }
        }
    }
}

impl<T> Table<T> {
    fn remove(&mut self, key: &str) -> Option<Arc<Value<T>>> {
        self.values.remove(&self.versions.remove(key)?)
    }

    /// Returns the new version, and the value that the key had.
    fn insert(&mut self, value: Arc<Value<T>>) -> (u64, Option<Arc<Value<T>>>) {
        let (key, version) = (value.message.routing_key(), self.next_version);
        let earlier = match self.versions.get_mut(key) {
            Some(earlier) => Some(std::mem::replace(earlier, version)),
            None => self.versions.insert(key.into(), version),
        };
        self.next_version += 1;
        self.values.insert(version, value);
        (version, earlier.and_then(|earlier| self.values.remove(&earlier)))
    }

    fn remove_oldest(&mut self) -> Option<Arc<Value<T>>> {
        let (_, value) = self.values.pop_first()?;
        self.versions.remove(value.message.routing_key());
        Some(value)
    }
}

impl<T: Clone + Send + Sync + 'static> Foreign<T> for RetainedTarget<T> {
    fn serial(&self) -> u64 {
        self.retained.serial
    }

    fn queue(&self) -> Option<&QueueSpec> {
        None
    }

    fn copy(&self, body: &T, envelope: &Envelope) -> Result<Option<Box<dyn ForeignCopy>>, Box<Error>> {
        if envelope.request::<T>().is_some() {
            return Ok(None);
        }
        let message = Message { body: self.retained.clone_body(body)?, envelope: envelope.clone() };
        Ok(Some(Box::new(RetainedCopy {
            retained: Arc::clone(&self.retained),
            first_unrouted: self.first_unrouted,
            message: Some(message.acked_upstream()),
        })))
    }

    /// This route reaches the watchers that have joined while the publisher waited.
    fn adopt(&self, copy: &mut dyn ForeignCopy) {
        if let Some(copy) = (copy as &mut dyn Any).downcast_mut::<RetainedCopy<T>>() {
            copy.first_unrouted = self.first_unrouted;
        }
    }
}

struct RetainedCopy<T> {
    retained: Arc<Retained<T>>,
    first_unrouted: u64,
    message: Option<Message<T>>,
}

impl<T: Clone + Send + Sync + 'static> ForeignCopy for RetainedCopy<T> {
    fn stamp(
        &self,
        envelope: &Envelope,
        now: &mut Option<Time>,
    ) -> Result<(Stamp, Option<Record>), Box<Error>> {
        Ok((Stamp::timed(Entry::plain(0), envelope, None, self.retained.services.clocks.timer(), now), None))
    }

    fn lock(&mut self, _: Option<Time>) -> Box<dyn Offer + '_> {
        let Self { retained, first_unrouted, message } = self;
        let (table, deferred) = (retained.table.lock(), Deferred::default());
        Box::new(RetainedOffer { retained, first_unrouted: *first_unrouted, message, table, deferred })
    }
}

struct RetainedOffer<'a, T> {
    retained: &'a Arc<Retained<T>>,
    first_unrouted: u64,
    message: &'a mut Option<Message<T>>,
    table: Guard<'a, Table<T>>,
    deferred: Deferred,
}

impl<T: Clone + Send + Sync + 'static> Offer for RetainedOffer<'_, T> {
    fn receivers(&self) -> usize {
        0
    }

    fn check(&mut self, _: &Stamp, _: &Envelope, _: &mut Origin<'_>) -> Result<Verdict, Refusal> {
        Ok(Verdict::Take)
    }

    fn apply(&mut self, action: Action, _: Verdict, stamp: &Stamp, envelope: &Envelope) {
        let Some(message) = self.message.take_if(|_| matches!(action, Action::Push | Action::PushReserved))
        else {
            return;
        };
        envelope.tell_upstream_of_retaining();
        let (table, exchange) = (&mut *self.table, &self.retained.exchange);
        let value = Arc::new(Value { message, due: stamp.due, expires: stamp.entry.expires });
        let unrouted =
            Vec::from_iter(table.watchers.range(self.first_unrouted..).map(|(_, watcher)| watcher).cloned());
        let (version, replaced) = table.insert(Arc::clone(&value));
        let is_over = exchange.options.retain.is_some_and(|max_keys| table.values.len() > max_keys);
        let forgotten = is_over.then(|| table.remove_oldest()).flatten();
        forgotten.iter().for_each(|_| exchange.count_forgotten());
        exchange.set_retained(table.values.len());
        let retained = Arc::clone(self.retained);
        self.deferred.push(move |deferred| {
            // A body that cannot be cloned has no way to a watcher.
            unrouted.iter().for_each(|watcher| _ = retained.offer(watcher, version, &value));
            forgotten.iter().for_each(|value| retained.tell_watchers(&value.message.envelope, deferred));
            drop(replaced);
        });
    }

    fn unlock(self: Box<Self>) -> Deferred {
        self.deferred
    }
}
