//! One durable queue's part of the store.

use std::io;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::calendar::Epoch;
use super::crash_guard::{AttemptsWritten, CrashLoopGuard};
use super::decode::{Parsed, stored_content_type};
use super::envelope::encode_details;
use super::layout::{StoredId, StoredMessage, StoredReplay, StoredState};
use super::log::{Found, READ_BYTES, is_damage};
use super::reroute::Reroute;
use super::store::Store;
use crate::codec::{Codec, CodecError};
use crate::error::{Error, Result};
use crate::events::Event;
use crate::message::{Envelope, History, Message};
use crate::queue::{Change, Concern, Entry, IdHash, Queue, QueueStore, Record, RecordId, Stamp, Storage};
use crate::sync::catch_panic;

/// The most bytes of one message, as in RabbitMQ.
const MAX_RECORD: usize = 512 << 20;
/// The waits between tries at a read that the system has refused, as when file descriptors run out.
const READ_RETRIES: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(100), Duration::from_secs(1)];

pub(super) struct DurableQueue<T, C> {
    pub store: Arc<Store>,
    pub name: Arc<str>,
    /// The log's number for the queue.
    pub number: u64,
    pub codec: Arc<C>,
    pub crash_guard: Arc<CrashLoopGuard>,
    pub reroute: Arc<Reroute<T>>,
}

impl<T: Send + 'static, C: Codec<T>> DurableQueue<T, C> {
    fn encode_record(&self, body: &T, envelope: &Envelope, stamp: &Stamp) -> Result<Vec<u8>, CodecError> {
        let (body, details, calendar) =
            (self.codec.encode(body)?, encode_details(envelope)?, &self.store.calendar);
        let size = body.len() + details.len();
        if size > MAX_RECORD {
            let cure = "store the data apart and send its name";
            return Err(format!("it takes {size} bytes, and the limit is 512 MiB; {cure}").into());
        }
        let message = StoredMessage {
            priority: envelope.priority(),
            stored: calendar.now(),
            expires: calendar.deadline(stamp.entry.expires),
            due: stamp
                .due
                .map(|due| envelope.due_date().map_or_else(|| calendar.date(due), |date| date.0.get())),
            has_crashed: envelope.history().outlived_a_crash,
            content_type: stored_content_type(self.codec.content_type()),
            exchange: envelope.exchange().as_bytes(),
            key: envelope.key_bytes(),
            details: &details,
            body: &[],
        };
        Ok(message.append_to(body))
    }

    /// The state of a message that waits for its turn.
    fn state<'a>(&self, entry: &Entry, history: &'a History) -> StoredState<'a> {
        StoredState {
            attempts: history.failures,
            was_abandoned: history.was_abandoned,
            expires: self.store.calendar.deadline(entry.expires),
            last_error: history.last_error.as_deref(),
            ..StoredState::default()
        }
    }

    fn set_state(&self, id: RecordId, state: StoredState<'_>) {
        self.store.log.set_state((self.number, id.number()), &state.encode());
    }

    fn count_attempt(&self, id: RecordId, entry: &Entry, history: &History) {
        self.set_state(
            id,
            StoredState { attempts: history.failures.saturating_add(1), ..self.state(entry, history) },
        );
    }

    /// Reads the first of `ids` and perhaps more, and gives each message's records and envelope to `finish`.
    fn read_with<R>(
        &self,
        ids: &[RecordId],
        finish: impl Fn(&Parsed<'_>, Envelope) -> Result<R, CodecError>,
    ) -> Vec<Result<R, String>> {
        let (store, numbers) = (&*self.store, Vec::from_iter(ids.iter().map(|id| id.number())));
        let mut records = store.log.read(&numbers, READ_BYTES).or_else(|_| store.log.read(&numbers[..1], 0));
        for wait in READ_RETRIES {
            if records
                .as_ref()
                .is_err_and(|error| !is_damage(error) && error.kind() != io::ErrorKind::NotFound)
            {
                std::thread::sleep(wait);
                records = store.log.read(&numbers[..1], 0);
            }
        }
        let records = match records {
            Ok(records) => records,
            Err(error) => return vec![Err(format!("the disk cannot be read: {error}"))],
        };
        let epoch = store.calendar.epoch();
        let decode = |(id, found): (&RecordId, io::Result<Option<Found<'_>>>)| {
            let parsed = Parsed::new(&found?.ok_or("its record has been removed")?)?;
            finish(&parsed, self.envelope(*id, &parsed, epoch)?)
        };
        let outcomes = ids.iter().zip(records.iter());
        outcomes
            .map(|found| catch_panic(|| decode(found).map_err(|error| error.to_string())).flatten())
            .collect()
    }

    fn envelope(&self, id: RecordId, parsed: &Parsed<'_>, epoch: Epoch) -> Result<Envelope, CodecError> {
        let mut envelope = parsed.envelope(id.number() < self.store.log.crashed_below, epoch)?;
        if self.crash_guard.has_counted(id) {
            envelope.history_mut().failures = envelope.history().failures.saturating_sub(1);
        }
        Ok(envelope)
    }

    /// Writes the next attempt of those of the next `max` messages that the crash guard holds back.
    fn count_attempts_ahead(&self, queue: &Queue<T>, max: usize, waker: Option<&Waker>) -> Poll<()> {
        let mut ids = Vec::new();
        queue.update(|guard| {
            guard.visit_upcoming(max, |entry, message| {
                let id = entry.record.filter(|id| !self.crash_guard.may_deliver(*id));
                if let Some((id, message)) = id.zip(message) {
                    let history = message.envelope.history();
                    self.crash_guard.count(id, self.number, self.state(entry, history).encode());
                    self.count_attempt(id, entry, history);
                    ids.push(id);
                }
            });
        });
        if ids.is_empty() {
            return Poll::Ready(());
        }
        let written = AttemptsWritten { guard: Arc::clone(&self.crash_guard), ids, waker: waker.cloned() };
        self.store.log.submit(Vec::new(), Box::new(written), waker.is_none());
        if waker.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl<T: Send + 'static, C: Codec<T>> QueueStore<T> for DurableQueue<T, C> {
    fn queue_id(&self) -> u64 {
        self.number
    }

    fn encode(&self, body: &T, envelope: &Envelope, stamp: &Stamp) -> Result<Record> {
        let bytes = (self.encode_record(body, envelope, stamp))
            .map_err(|cause| Error::Unstorable { queue: self.name.to_string(), cause: cause.into() })?;
        let id = envelope.properties().id.as_deref().filter(|_| stamp.entry.identity.is_some());
        let id_bytes =
            id.map(|id| StoredId { hash: IdHash::of(id), accepted: self.store.calendar.now() }.encode());
        Ok(Record { queue_id: self.number, bytes, id_bytes })
    }

    fn record(&self, id: RecordId, entry: &Entry, change: Change<'_>) {
        let Store { log, calendar, .. } = &*self.store;
        self.crash_guard.forget(id);
        match change {
            Change::Delivered(history) => self.count_attempt(id, entry, history),
            Change::CameBack { history, due, is_postponed } => {
                let due = due.map(|due| calendar.date(due));
                self.set_state(id, StoredState { due, is_postponed, ..self.state(entry, history) });
            }
            Change::Parked { history, reason, obstacle } => {
                let (parked, due) = (Some((reason, obstacle)), history.parked_at.map(|at| calendar.date(at)));
                self.set_state(id, StoredState { parked, due, expires: None, ..self.state(entry, history) });
            }
            Change::JoinedBack { is_replay: false } => log.move_to_back((self.number, id.number()), &[]),
            Change::JoinedBack { is_replay: true } => {
                let replay = StoredReplay { date: calendar.now(), expires: calendar.deadline(entry.expires) };
                log.move_to_back((self.number, id.number()), &replay.encode());
            }
            Change::Removed => log.remove(self.number, [id.number()]),
        }
    }

    fn forget_id(&self, number: u64) {
        self.store.log.remove(self.number, [number]);
    }

    fn read(&self, ids: &[RecordId]) -> Vec<Result<Message<T>, String>> {
        self.read_with(ids, |parsed, envelope| parsed.message(envelope, &*self.codec))
    }

    fn read_envelopes(&self, ids: &[RecordId]) -> Vec<Option<Envelope>> {
        let mut envelopes = Vec::with_capacity(ids.len());
        while envelopes.len() < ids.len() {
            let more = self.read_with(&ids[envelopes.len()..], |_, envelope| Ok(envelope));
            envelopes.extend(more.into_iter().map(Result::ok));
        }
        envelopes
    }

    fn list_unreadable(&self, id: RecordId, cause: String) {
        let listed = self
            .store
            .catalog
            .with_unreadable(&self.name, self.number, |list| list.push(id.number(), &cause));
        let Some(queue) = listed.and_then(|()| self.reroute.queue()) else { return };
        queue.services.feeds.emit(|| Event::Unreadable { queue: self.name.to_string(), count: 1 });
        queue.warn(Concern::Unreadable, |queue, suppressed| {
            tracing::warn!(
                target: "leveret", queue, cause, suppressed,
                "a stored message cannot be read back, and stays on disk; see `unreadable`, and check the disk and the codec"
            );
        });
    }

    fn may_deliver(&self, id: RecordId) -> bool {
        self.crash_guard.may_deliver(id)
    }

    fn prepare(&self, queue: &Queue<T>, max: usize, waker: Option<&Waker>) -> Poll<()> {
        match waker {
            None if queue.read_ahead(max) => Poll::Ready(()),
            Some(waker) if queue.is_next_on_disk() => {
                let (reroute, waker) = (Arc::clone(&self.reroute), waker.clone());
                self.store.run_in_background(Box::new(move || {
                    reroute.queue().map(|queue| queue.read_ahead(max));
                    waker.wake();
                }));
                Poll::Pending
            }
            _ if self.crash_guard.is_active() => self.count_attempts_ahead(queue, max, waker),
            _ => Poll::Ready(()),
        }
    }

    fn on_unroutable(&self, id: RecordId, generation: u64) {
        self.reroute.watch(id, generation);
    }

    fn unreadable_count(&self) -> usize {
        self.store.count_unclaimed(&self.name).unwrap_or(0)
    }
}
