//! One broker's store: which queues it has, and the writer that keeps them up to date.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::commit::PendingCommit;
use super::disk::{Disk, Row};
use super::record::Calendar;
use super::record::{Edit, RecordKey};
use super::writer::Writer;
use super::{StoredQueue, Unreadable, folder};
use crate::error::Result;
use crate::queue::{NotCommitted, Record, RecordId, RecordIds, Reservation, Storage};
use crate::sync::{ThreadGroup, contain};
use crate::timer::{Alarm, Caller, Clocks, Ring};

/// How long a program gets to declare its queues before those that it has not are warned of.
const TIME_TO_DECLARE: Duration = Duration::from_secs(10);

pub(super) struct Store {
    pub writer: Arc<Writer>,
    roll: Arc<Roll>,
    threads: Arc<ThreadGroup>,
    /// Messages with a lower id were stored when a run crashed.
    pub crashed_below: u64,
    /// Messages with a lower id are from earlier runs.
    pub first_new_id: u64,
}

/// The stored queues, by name. Its lock comes before the writer's.
struct Roll {
    shelves: Mutex<BTreeMap<String, Shelf>>,
    warning: std::sync::Once,
}

struct Shelf {
    number: u64,
    /// `None` once its queue has been declared.
    waiting: Option<Arc<Vec<Row>>>,
    unreadable: Vec<Unreadable>,
}

pub(crate) fn open(folder: &Path, clocks: &Clocks) -> Result<Arc<dyn Storage>> {
    let (disk, contents) = Disk::open(folder)?;
    let shelf = |(number, (name, rows))| {
        (name, Shelf { number, waiting: Some(Arc::new(rows)), unreadable: Vec::new() })
    };
    let shelves: BTreeMap<_, _> = contents.queues.into_iter().map(shelf).collect();
    let (timer, any_stored) = (clocks.timer(), !shelves.is_empty());
    let store = Store {
        writer: Arc::new(Writer::new(disk, contents.highest_id, Calendar::new(timer))),
        roll: Arc::new(Roll { shelves: Mutex::new(shelves), warning: std::sync::Once::new() }),
        threads: Arc::default(),
        first_new_id: contents.highest_id + 1,
        crashed_below: contents.crashed_below,
    };
    if any_stored {
        timer.set(timer.now().after(TIME_TO_DECLARE), Alarm::Ring(Arc::downgrade(&store.roll) as _));
    }
    let (writer, roll) = (Arc::clone(&store.writer), Arc::downgrade(&store.roll));
    let work = move |threads: &ThreadGroup| {
        writer.run(threads);
        roll.upgrade().into_iter().for_each(|roll| roll.ring());
    };
    store.threads.spawn("leveret-storage", work).map_err(|cause| folder::io_error(folder, cause))?;
    Ok(Arc::new(store))
}

impl Store {
    pub fn of(storage: &Arc<dyn Storage>) -> &Self {
        (&**storage as &dyn Any).downcast_ref().expect("this is the only kind of store")
    }

    pub fn undeclared(&self) -> Vec<StoredQueue> {
        self.roll.undeclared()
    }

    /// The number and rows of a stored queue that has not been declared yet.
    pub fn waiting(&self, name: &str) -> Option<(u64, Arc<Vec<Row>>)> {
        let shelves = self.roll.shelves.lock();
        shelves.get(name).and_then(|shelf| Some((shelf.number, shelf.waiting.clone()?)))
    }

    /// Marks a stored queue as declared and returns its number, or `None` if it is not stored.
    pub fn claim(&self, name: &str, unreadable: Vec<Unreadable>) -> Option<u64> {
        let mut shelves = self.roll.shelves.lock();
        let shelf = shelves.get_mut(name)?;
        (shelf.waiting, shelf.unreadable) = (None, unreadable);
        Some(shelf.number)
    }

    /// Adds a queue that has just been declared, and returns its number.
    pub fn add(&self, name: &str) -> u64 {
        let number = self.writer.add_queue(name);
        self.roll.shelves.lock().insert(name.into(), Shelf { number, waiting: None, unreadable: Vec::new() });
        number
    }

    pub fn unreadable(&self, name: &str, number: u64) -> Vec<Unreadable> {
        self.with_unreadable(name, number, |unreadable| unreadable.clone())
    }

    pub fn discard_unreadable(&self, name: &str, number: u64) -> usize {
        if self.threads.is_stopping() {
            return 0;
        }
        let unreadable = self.with_unreadable(name, number, mem::take);
        unreadable.iter().for_each(|message| self.writer.note(message.key, Edit::Gone));
        unreadable.len()
    }

    fn with_unreadable(
        &self,
        name: &str,
        number: u64,
        get: fn(&mut Vec<Unreadable>) -> Vec<Unreadable>,
    ) -> Vec<Unreadable> {
        let mut shelves = self.roll.shelves.lock();
        let shelf = shelves.get_mut(name).filter(|shelf| shelf.number == number);
        shelf.map(|shelf| get(&mut shelf.unreadable)).unwrap_or_default()
    }
}

impl Storage for Store {
    fn commit(
        &self,
        records: Vec<Record>,
        reservation: Box<dyn Reservation>,
        caller: Caller,
    ) -> Pin<Box<dyn Future<Output = Result<(), NotCommitted>> + Send>> {
        let (commit, answer) = PendingCommit::new(reservation, caller);
        self.writer.submit(records, commit, caller);
        Box::pin(answer)
    }

    fn transfer(&self, copies: Vec<Record>, source: Option<(u64, RecordId)>) -> Result<RecordIds> {
        self.writer.transfer(copies, source.map(|(shelf, id)| RecordKey { shelf, id }))
    }

    fn flush(&self) {
        self.writer.flush();
    }

    fn failure(&self) -> Option<String> {
        self.writer.failure.lock().clone()
    }

    fn dormant(&self, queue: &str) -> Option<usize> {
        let shelves = self.roll.shelves.lock();
        shelves
            .get(queue)
            .map(|shelf| shelf.waiting.as_ref().map_or(shelf.unreadable.len(), |rows| rows.len()))
    }

    fn delete(&self, queue: &str) {
        let shelf = self.roll.shelves.lock().remove(queue);
        shelf.into_iter().for_each(|shelf| self.writer.delete_queue(shelf.number));
    }

    fn thread_group(&self) -> &Arc<ThreadGroup> {
        &self.threads
    }
}

/// It closes on this thread, since the process may end before the writer's thread runs again.
impl Drop for Store {
    fn drop(&mut self) {
        self.writer.close();
        self.roll.ring();
        self.threads.stop();
    }
}

impl Roll {
    fn undeclared(&self) -> Vec<StoredQueue> {
        let describe = |(name, shelf): (&String, &Shelf)| {
            Some(StoredQueue { name: name.clone(), messages: shelf.waiting.as_ref()?.len() })
        };
        self.shelves.lock().iter().filter_map(describe).collect()
    }
}

/// Warns of the queues that nobody has declared: after a while, or at the end of a shorter run.
impl Ring for Roll {
    fn ring(&self) {
        let mut undeclared = Vec::new();
        self.warning.call_once(|| undeclared = self.undeclared());
        for StoredQueue { name, messages } in undeclared {
            contain(|| {
                tracing::warn!(
                    target: "leveret", queue = name, messages,
                    "a stored queue has not been declared; declare it with `durable`, or remove it with `delete_queue`"
                );
            });
        }
    }
}
