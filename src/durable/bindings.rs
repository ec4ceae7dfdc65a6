//! Remembering the bindings of durable queues from one run to the next.
//!
//! Each binding has a record. In the next run a [`Holder`] keeps what the binding matches, until the program
//! makes the binding again. A binding that the queue's declaration does not renew is forgotten.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::envelope::{decode_binding, encode_binding};
use super::log::{FoundQueue, Kind, Log, NewRecord};
use crate::publish::Holder;
use crate::routing::Binding;
use crate::sync::Deferred;
use crate::timer::{Alarm, Ring, Time, Timer};
use crate::topology::Hub;

/// A program may bind a queue just after declaring it, so a binding is forgotten only after this long.
const TIME_TO_RENEW: Duration = Duration::from_secs(10);

/// Its lock comes after the topology's, and before a holder's.
pub(super) struct Bindings {
    log: Arc<Log>,
    queues: Mutex<HashMap<String, QueueBindings>>,
    held_in_vain: Arc<AtomicU64>,
    timer: OnceLock<Arc<Timer>>,
    this: Weak<Self>,
}

#[derive(Default)]
struct QueueBindings {
    /// The log's number for the queue.
    number: u64,
    /// By the name of the exchange, and the binding.
    records: HashMap<(Arc<str>, Binding), StoredBinding>,
    holder: Option<Arc<Holder>>,
    /// When the holder gives up. `None` until the queue is declared.
    renew_by: Option<Time>,
}

struct StoredBinding {
    id: u64,
    /// The binding's position in the holder, until this run makes the binding.
    awaited: Option<usize>,
}

/// Has the remembered bindings take part in the routing of a new broker.
pub(super) fn start_holding(bindings: &Bindings, hub: &Arc<Hub>) {
    _ = bindings.timer.set(Arc::clone(hub.services.clocks.timer()));
    hub.change(|editor| {
        for (name, queue) in bindings.queues.lock().iter_mut().filter(|(_, queue)| !queue.records.is_empty())
        {
            let mut remembered = Vec::new();
            for (binding, stored) in &mut queue.records {
                stored.awaited = Some(remembered.len());
                remembered.push(binding.clone());
            }
            queue.holder = Some(Holder::start(editor, hub, name, remembered, &bindings.held_in_vain));
        }
    });
}

impl Bindings {
    pub fn read(log: &Arc<Log>, found: &[FoundQueue]) -> io::Result<Arc<Self>> {
        let mut queues = HashMap::default();
        for FoundQueue { number, name, bindings, .. } in found {
            let mut queue = QueueBindings { number: *number, ..QueueBindings::default() };
            log.read_each(bindings.iter(), |id, found| {
                let unused = match found.ok().and_then(|found| decode_binding(found.payload).ok()) {
                    Some(binding) => {
                        queue.records.insert(binding, StoredBinding { id, awaited: None }).map(|same| same.id)
                    }
                    None => Some(id),
                };
                unused.into_iter().for_each(|id| log.remove(*number, [id]));
            })?;
            queues.insert(name.clone(), queue);
        }
        Ok(Arc::new_cyclic(|this| Self {
            log: Arc::clone(log),
            queues: Mutex::new(queues),
            held_in_vain: Arc::default(),
            timer: OnceLock::new(),
            this: this.clone(),
        }))
    }

    pub fn held_for(&self, queue: &str) -> usize {
        self.queues.lock().get(queue).and_then(|queue| queue.holder.as_ref()).map_or(0, |holder| holder.len())
    }

    pub fn held_in_vain(&self) -> u64 {
        self.held_in_vain.load(Relaxed)
    }

    pub fn note_declared(&self, queue: &str, number: u64) {
        let mut queues = self.queues.lock();
        let queue = queues.entry(queue.into()).or_default();
        queue.number = number;
        queue.renew_by =
            self.timer.get().filter(|_| queue.holder.is_some()).map(|timer| timer.now().after(TIME_TO_RENEW));
    }

    /// Sets the alarm for the bindings of a queue that has just been declared. The caller holds no lock.
    pub fn await_renewal(&self, queue: &str) {
        let queues = self.queues.lock();
        let queue =
            queues.get(queue).filter(|queue| queue.records.values().any(|stored| stored.awaited.is_some()));
        let renew_by = queue.and_then(|queue| queue.renew_by);
        drop(queues);
        if let Some((timer, renew_by)) = self.timer.get().zip(renew_by) {
            timer.set(renew_by, Alarm::Ring(self.this.clone()));
        }
    }

    pub fn note_bound(&self, queue: &str, exchange: &Arc<str>, binding: &Binding, deferred: &mut Deferred) {
        let (mut queues, key) = (self.queues.lock(), (Arc::clone(exchange), binding.clone()));
        let Some(queue) = queues.get_mut(queue) else { return };
        if let Some(stored) = queue.records.get_mut(&key) {
            if let Some((position, holder)) = stored.awaited.take().zip(queue.holder.clone())
                && holder.renew(position)
            {
                deferred.push(move |_| holder.release());
            }
        // A binding whose headers nest too deep to be stored is not remembered.
        } else if let Ok(payload) = encode_binding(exchange, binding)
            && let Some(id) =
                self.log.add(vec![NewRecord { queue: queue.number, kind: Kind::Binding, payload }], None)
        {
            queue.records.insert(key, StoredBinding { id, awaited: None });
        }
    }

    pub fn note_unbound(&self, queue: &str, exchange: &Arc<str>, binding: &Binding) {
        if let Some(queue) = self.queues.lock().get_mut(queue)
            && let Some(stored) = queue.records.remove(&(Arc::clone(exchange), binding.clone()))
        {
            self.log.remove(queue.number, [stored.id]);
        }
    }

    pub fn note_deleted(&self, queue: &str, deferred: &mut Deferred) {
        if let Some(holder) = self.queues.lock().remove(queue).and_then(|queue| queue.holder) {
            deferred.push(move |_| holder.give_up());
        }
    }

    /// At the end of a run, nothing more will be renewed. An undeclared queue's bindings stay on disk.
    pub fn end(&self) {
        self.give_up(|_| true);
    }

    fn give_up(&self, is_chosen: impl Fn(&QueueBindings) -> bool) {
        let mut holders = Vec::new();
        for queue in
            self.queues.lock().values_mut().filter(|queue| queue.holder.is_some() && is_chosen(queue))
        {
            holders.extend(queue.holder.take());
            if queue.renew_by.is_some() {
                let forgotten = queue.records.extract_if(|_, stored| stored.awaited.is_some());
                forgotten.for_each(|(_, stored)| self.log.remove(queue.number, [stored.id]));
            }
        }
        holders.iter().for_each(|holder| holder.give_up());
    }
}

impl Ring for Bindings {
    fn ring(&self) {
        let now = self.timer.get().map(|timer| timer.now());
        self.give_up(|queue| queue.renew_by.is_some() && queue.renew_by <= now);
    }
}
