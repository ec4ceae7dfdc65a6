//! One broker's store: the log, the threads that tend it, and the queues that it holds.

use std::any::Any;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::background::Background;
use super::bindings::{Bindings, start_holding};
use super::calendar::Calendar;
use super::catalog::Catalog;
use super::commit::{PendingCommit, explain};
use super::crash_guard::CrashLoopGuards;
use super::layout::StoredMessage;
use super::log::{Disk, Folder, Kind, Log, NewRecord, SegmentSizes, is_damage};
use super::unreadable::Unreadable;
use super::version::{self, OpenError};
use crate::error::{Error, Result, StorageError};
use crate::queue::{NotCommitted, Record, RecordId, RecordIds, Reservation, Storage};
use crate::routing::Binding;
use crate::sync::{Deferred, ThreadGroup};
use crate::timer::{Alarm, Caller, Clocks, Ring};
use crate::topology::Hub;

/// How long a program gets to declare its queues before those that it has not are warned of.
const TIME_TO_DECLARE: Duration = Duration::from_secs(10);

pub(super) struct Store {
    pub log: Arc<Log>,
    pub calendar: Calendar,
    pub catalog: Arc<Catalog>,
    pub bindings: Arc<Bindings>,
    pub crash_guards: Arc<CrashLoopGuards>,
    folder: Arc<Path>,
    threads: Arc<ThreadGroup>,
    background: Background,
}

pub(crate) fn open(path: &Path, clocks: &Clocks) -> Result<Arc<dyn Storage>> {
    let path = std::path::absolute(path).map_err(|cause| describe(path, cause))?;
    let folder = Folder::lock(&path, version::FORMAT).map_err(|cause| match cause.kind() {
        io::ErrorKind::WouldBlock => StorageError::InUse { folder: path.clone() },
        _ => describe(&path, cause),
    })?;
    open_on(Arc::new(folder), &path, clocks)
}

/// `path` names `disk` in errors.
pub(super) fn open_on(disk: Arc<dyn Disk>, path: &Path, clocks: &Clocks) -> Result<Arc<dyn Storage>> {
    let (timer, calendar) = (clocks.timer(), Calendar::new(clocks));
    version::prepare(&disk, calendar.now()).map_err(|error| match error {
        OpenError::NewerFormat(found) => {
            StorageError::NewerFormat { folder: path.into(), found, supported: version::VERSION }
        }
        OpenError::Io(cause) => describe(path, cause),
    })?;
    let (log, queues) =
        Log::open(Arc::clone(&disk), SegmentSizes::default()).map_err(|cause| describe(path, cause))?;
    version::delete_old_files(&*disk);
    let has_queues = !queues.is_empty();
    let log = Arc::new(log);
    let bindings = Bindings::read(&log, &queues).map_err(|cause| describe(path, cause))?;
    let store = Store {
        log,
        bindings,
        calendar,
        crash_guards: Arc::default(),
        catalog: Arc::new(Catalog::new(queues)),
        folder: path.into(),
        threads: Arc::default(),
        background: Background::default(),
    };
    if has_queues {
        timer.set(timer.now().after(TIME_TO_DECLARE), Alarm::Ring(Arc::downgrade(&store.catalog) as _));
    }
    store.start_threads().map_err(|cause| describe(path, cause))?;
    Ok(Arc::new(store))
}

pub(super) fn on_build(hub: &Arc<Hub>) {
    hub.services.storage.iter().for_each(|storage| start_holding(&Store::of(storage).bindings, hub));
}

fn describe(folder: &Path, cause: io::Error) -> StorageError {
    match is_damage(&cause) {
        true => StorageError::Damaged { folder: folder.into(), cause: cause.to_string() },
        false => StorageError::Io { folder: folder.into(), cause: Arc::new(cause) },
    }
}

impl Store {
    pub fn of(storage: &Arc<dyn Storage>) -> &Self {
        (&**storage as &dyn Any).downcast_ref().expect("this is the only kind of store")
    }

    pub fn shared(storage: Arc<dyn Storage>) -> Arc<Self> {
        (storage as Arc<dyn Any + Send + Sync>).downcast().expect("this is the only kind of store")
    }

    fn start_threads(&self) -> io::Result<()> {
        let (log, catalog) = (Arc::clone(&self.log), Arc::downgrade(&self.catalog));
        let (bindings, crash_guards) = (Arc::clone(&self.bindings), Arc::clone(&self.crash_guards));
        self.threads.spawn("leveret-storage", move |threads| {
            log.run_commits(|| threads.is_stopping());
            bindings.end();
            crash_guards.end(&log);
            log.close();
            catalog.upgrade().into_iter().for_each(|catalog| catalog.ring());
        })?;
        let log = Arc::clone(&self.log);
        self.threads.spawn("leveret-compact", move |threads| log.run_compaction(|| threads.is_stopping()))
    }

    /// The error for a failed read.
    pub fn describe(&self, cause: io::Error) -> Error {
        describe(&self.folder, cause).into()
    }

    /// Adds a queue that has just been declared, and returns its number.
    pub fn add_queue(&self, name: &str) -> u64 {
        // A closed log writes nothing more, so any number will do.
        let number = self.log.add_queue(name).unwrap_or_default();
        self.catalog.add(name, number);
        number
    }

    pub fn unreadable(&self, name: &str, number: u64) -> Vec<Unreadable> {
        let mut list = self.catalog.with_unreadable(name, number, |list| list.0.clone()).unwrap_or_default();
        list.sort_by_key(|(id, _)| *id);
        let body = |id| {
            let records = self.log.read(&[id], 0).ok()?;
            let payload = records.iter().next()?.ok()??.payload;
            Some(StoredMessage::decode(payload).map_or(payload, |message| message.body).to_vec())
        };
        list.into_iter()
            .map(|(id, cause)| Unreadable { cause, bytes: body(id).unwrap_or_default() })
            .collect()
    }

    pub fn discard_unreadable(&self, name: &str, number: u64) -> usize {
        if self.threads.is_stopping() {
            return 0;
        }
        let list = self.catalog.with_unreadable(name, number, mem::take).unwrap_or_default();
        list.0.iter().for_each(|(id, _)| self.log.remove(number, [*id]));
        list.0.len()
    }
}

fn new_records(records: Vec<Record>) -> Vec<NewRecord> {
    let mut new = Vec::with_capacity(records.len());
    for Record { queue_id: queue, bytes, id_bytes } in records {
        new.push(NewRecord { queue, kind: Kind::Message, payload: bytes });
        new.extend(id_bytes.map(|payload| NewRecord { queue, kind: Kind::Deduplication, payload }));
    }
    new
}

impl Storage for Store {
    fn commit(
        &self,
        records: Vec<Record>,
        reservation: Box<dyn Reservation>,
        caller: Caller,
    ) -> Pin<Box<dyn Future<Output = Result<(), NotCommitted>> + Send>> {
        let (commit, answer) = PendingCommit::new(&self.folder, reservation, caller);
        self.log.submit(new_records(records), commit, matches!(caller, Caller::Thread));
        Box::pin(answer)
    }

    fn transfer(&self, copies: Vec<Record>, source: Option<(u64, RecordId)>) -> Result<RecordIds> {
        let source = source.map(|(queue, id)| (queue, id.number()));
        self.log.add(new_records(copies), source).map(RecordIds).ok_or(Error::Closed)
    }

    fn run_in_background(&self, job: Box<dyn FnOnce() + Send>) {
        self.background.run(&self.threads, job);
    }

    fn flush(&self) {
        _ = self.log.flush();
    }

    fn failure(&self) -> Option<String> {
        self.log.failure().map(|error| explain(&self.folder, error).to_string())
    }

    fn count_unclaimed(&self, queue: &str) -> Option<usize> {
        self.catalog.count_unclaimed(queue)
    }

    fn note_bound(&self, queue: &str, exchange: &Arc<str>, binding: &Binding, deferred: &mut Deferred) {
        self.bindings.note_bound(queue, exchange, binding, deferred);
    }

    fn note_unbound(&self, queue: &str, exchange: &Arc<str>, binding: &Binding) {
        self.bindings.note_unbound(queue, exchange, binding);
    }

    fn delete(&self, queue: &str, deferred: &mut Deferred) {
        self.bindings.note_deleted(queue, deferred);
        self.catalog.remove(queue).into_iter().for_each(|number| self.log.remove_queue(number));
    }

    fn thread_group(&self) -> &Arc<ThreadGroup> {
        &self.threads
    }
}

/// It closes on this thread, since the process may end before the store's threads run again.
impl Drop for Store {
    fn drop(&mut self) {
        self.bindings.end();
        self.crash_guards.end(&self.log);
        self.log.close();
        self.catalog.ring();
        self.threads.stop();
    }
}
