//! One durable queue's part of the store.
//!
//! # A message that crashes the process
//!
//! Such a message kills the process before its attempt is written behind. So the first receives of
//! messages that outlived a crash wait for the disk. Later receives need not: each run gets that much
//! further, until the culprit is among the first.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Wake, Waker};

use foldhash::HashSet;
use parking_lot::Mutex;

use super::commit::OnCommit;
use super::record::{self, Edit, RecordKey, Standing};
use super::store::Store;
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::message::{Envelope, History, Message};
use crate::queue::{Change, Entry, Queue, QueueStore, Record, RecordId, RecordIds, Stamp, Storage};
use crate::timer::{Caller, Nanos};
use crate::topology::Hub;

pub(super) struct DurableQueue<T, C> {
    pub storage: Arc<dyn Storage>,
    pub name: Arc<str>,
    pub shelf: u64,
    pub codec: Arc<C>,
    pub crash_guard: Arc<CrashLoopGuard>,
    pub reroute: Arc<Reroute<T>>,
}

#[derive(Default)]
pub(super) struct CrashLoopGuard {
    /// How many more receives wait for the disk.
    pub waits_left: AtomicUsize,
    /// The messages whose next attempt is on disk.
    counted: Mutex<HashSet<RecordId>>,
}

/// A stored message may be due for dead-lettering the moment that its queue is declared, before the
/// program has declared where the message should go. So it is tried again when that route changes.
pub(super) struct Reroute<T> {
    pub hub: Weak<Hub>,
    pub queue: OnceLock<Weak<Queue<T>>>,
    /// Records with a lower id are from earlier runs.
    pub first_new_id: u64,
    pub is_watching: AtomicBool,
}

impl<T: Send + 'static> Wake for Reroute<T> {
    fn wake(self: Arc<Self>) {
        self.is_watching.store(false, SeqCst);
        self.retry();
    }
}

impl<T: Send + 'static> Reroute<T> {
    pub fn retry(&self) {
        if let Some(queue) = self.queue.get().and_then(Weak::upgrade) {
            queue.retry_unroutable(|id| id.get() < self.first_new_id);
        }
    }
}

impl<T: Send + 'static, C: Codec<T>> DurableQueue<T, C> {
    fn note(&self, id: RecordId, edit: Edit) {
        Store::of(&self.storage).writer.note(RecordKey { shelf: self.shelf, id }, edit);
    }
}

fn standing(entry: &Entry, history: &History, more_attempts: u32) -> Standing {
    Standing {
        attempts: history.failures.saturating_add(more_attempts),
        abandoned: history.was_abandoned,
        expires: entry.expires,
        retry_at: None,
        parked: None,
        last_error: history.last_error.clone(),
    }
}

impl<T: Send + 'static, C: Codec<T>> QueueStore<T> for DurableQueue<T, C> {
    fn queue_id(&self) -> u64 {
        self.shelf
    }

    fn encode(&self, body: &T, envelope: &Envelope, stamp: &Stamp) -> Result<Record> {
        let calendar = &Store::of(&self.storage).writer.calendar;
        let bytes = (self.codec.encode(body))
            .and_then(|body| record::pack(envelope, stamp, self.codec.content_type(), &body, calendar))
            .map_err(|cause| Error::Unstorable { queue: self.name.to_string(), cause: cause.into() })?;
        Ok(Record { queue_id: self.shelf, bytes })
    }

    fn record(&self, id: RecordId, entry: &Entry, change: Change<'_>) {
        let edit = match change {
            Change::Delivered(history) => {
                self.crash_guard.counted.lock().remove(&id);
                Edit::Stands(standing(entry, history, 1))
            }
            Change::CameBack { history, due, .. } => {
                Edit::Stands(Standing { retry_at: due, ..standing(entry, history, 0) })
            }
            Change::Parked { history, reason, obstacle } => {
                Edit::Stands(Standing { parked: Some((reason, obstacle)), ..standing(entry, history, 0) })
            }
            Change::Replayed(history) => Edit::Stands(standing(entry, history.unwrap_or(&History::NONE), 0)),
            Change::JoinedBack => Edit::JoinsBack,
            Change::Removed => Edit::Gone,
        };
        self.note(id, edit);
    }

    /// This store keeps every message in memory too.
    fn read(&self, _: RecordId) -> Option<Message<T>> {
        None
    }

    fn own_ttl(&self, _: RecordId) -> Nanos {
        Nanos::FOREVER
    }

    fn may_deliver(&self, id: RecordId) -> bool {
        let guard = &self.crash_guard;
        guard.waits_left.load(Relaxed) == 0
            || id.get() >= self.reroute.first_new_id
            || guard.counted.lock().contains(&id)
    }

    fn prepare(&self, queue: &Queue<T>, max: usize, waker: Option<&Waker>) -> Poll<()> {
        let mut ids = Vec::new();
        queue.update(|guard| {
            guard.visit_upcoming(max, |entry, message| {
                if let Some((id, message)) = entry.record.zip(message) {
                    self.note(id, Edit::Stands(standing(entry, message.envelope.history(), 1)));
                    ids.push(id);
                }
            });
        });
        let written = Written { guard: Arc::clone(&self.crash_guard), ids, waker: waker.cloned() };
        let caller = if waker.is_some() { Caller::Task } else { Caller::Thread };
        Store::of(&self.storage).writer.submit(Vec::new(), Box::new(written), caller);
        if waker.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }

    fn on_unroutable(&self, id: RecordId, generation: u64) {
        let reroute = &self.reroute;
        let (Some(hub), Some(queue)) = (reroute.hub.upgrade(), reroute.queue.get().and_then(Weak::upgrade))
        else {
            return;
        };
        if id.get() < reroute.first_new_id {
            if !reroute.is_watching.swap(true, SeqCst) {
                hub.watch_routes(
                    queue.spec.options.dead_letter.as_deref().unwrap_or_default(),
                    Arc::clone(reroute).into(),
                );
            }
            if hub.generation() != generation {
                reroute.retry();
            }
        }
    }

    fn unreadable_count(&self) -> usize {
        self.storage.dormant(&self.name).unwrap_or(0)
    }
}

/// Lets messages be delivered after the next commit. If that commit fails, they are delivered all the same.
struct Written {
    guard: Arc<CrashLoopGuard>,
    ids: Vec<RecordId>,
    waker: Option<Waker>,
}

impl OnCommit for Written {
    fn committed(&mut self, _: Result<RecordIds>) {
        self.guard.counted.lock().extend(&self.ids);
        _ = self.guard.waits_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1));
    }

    fn finish(self: Box<Self>) {
        self.waker.into_iter().for_each(Waker::wake);
    }
}
