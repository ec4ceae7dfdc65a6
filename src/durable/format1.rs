//! Reading a store in format 1, which is a redb database, into a new log.
//!
//! The copy is made in commits of a few megabytes, so memory does not follow the size of the bodies.

use std::fmt;
use std::io;

use redb::{BackendError, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition};
use serde::Deserialize;

use super::calendar::Date;
use super::cbor;
use super::decode::stored_content_type;
use super::envelope::Reason;
use super::layout::{StoredMessage, StoredState};
use super::log::wire::SmallBytes;
use super::log::{Disk, DiskFile, Kind, Log, NewRecord, damaged, is_damage};
use crate::codec::CodecError;
use crate::message::Obstacle;
use crate::sync::catch_panic;

pub(super) const DATABASE: &str = "queues.redb";
/// What the database was called until it was complete. It holds no messages.
pub(super) const DRAFT: &str = "queues.redb.new";

const CACHE_BYTES: usize = 8 << 20;
const COMMIT_BYTES: usize = 2 << 20;

/// A queue's number and a message's id. Both came from one counter, as did places.
type Key = (u64, u64);

const FACTS: TableDefinition<&str, u64> = TableDefinition::new("facts");
const QUEUES: TableDefinition<u64, &str> = TableDefinition::new("queues");
const MESSAGES: TableDefinition<Key, &[u8]> = TableDefinition::new("messages");
const STATES: TableDefinition<Key, &[u8]> = TableDefinition::new("standings");
const PLACES: TableDefinition<Key, u64> = TableDefinition::new("places");

/// The database of a store in format 1, once its checksums have been checked.
pub(super) struct Database(redb::Database);

impl Database {
    /// If the store crashed, redb first repairs the file, as the release that wrote it would have.
    pub fn open(disk: &dyn Disk) -> io::Result<Self> {
        let file = disk.open_required(DATABASE)?;
        // redb would start a new database in an empty file.
        if file.size()? == 0 {
            return Err(damaged(DATABASE, "is empty"));
        }
        guard(|| {
            let mut builder = redb::Database::builder();
            builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
            Ok(Self(builder.create_with_backend(Backend(file))?))
        })
    }

    /// The messages count as stored at `now`.
    pub fn copy_to(self, log: &Log, now: Date) -> io::Result<()> {
        guard(move || {
            let transaction = self.0.begin_read()?;
            let (Some(facts), Some(queues)) = (table(&transaction, FACTS)?, table(&transaction, QUEUES)?)
            else {
                return Ok(());
            };
            let fact = |name| Ok::<_, redb::Error>(facts.get(name)?.map_or(0, |value| value.value()));
            let crashed_below = if fact("running")? == 1 { u64::MAX } else { fact("crashed_below")? };
            let mut copier = Copier {
                log,
                now,
                crashed_below,
                messages: transaction.open_table(MESSAGES)?,
                states: transaction.open_table(STATES)?,
                places: transaction.open_table(PLACES)?,
                unwritten: 0,
            };
            for queue in queues.iter()? {
                let (number, name) = queue?;
                copier.copy_queue(number.value(), name.value())?;
            }
            Ok(())
        })
    }
}

/// A store that crashed while it was first opened has no tables.
fn table<K: redb::Key, V: redb::Value>(
    transaction: &ReadTransaction,
    definition: TableDefinition<K, V>,
) -> Result<Option<ReadOnlyTable<K, V>>, redb::TableError> {
    match transaction.open_table(definition) {
        Err(redb::TableError::TableDoesNotExist(_)) => Ok(None),
        table => table.map(Some),
    }
}

/// Runs redb, which may panic on a file that it did not write, and words its errors.
fn guard<R>(run: impl FnOnce() -> Result<R, redb::Error>) -> io::Result<R> {
    let unsound = |cause: &dyn fmt::Display| damaged(DATABASE, format_args!("cannot be read: {cause}"));
    catch_panic(run).map_err(|panic| unsound(&panic))?.map_err(|error| match error {
        redb::Error::Io(cause) if !is_damage(&cause) => cause,
        redb::Error::PreviousIo | redb::Error::Backend(_) => io::Error::other(error.to_string()),
        _ => unsound(&error),
    })
}

struct Copier<'a> {
    log: &'a Log,
    now: Date,
    crashed_below: u64,
    messages: ReadOnlyTable<Key, &'static [u8]>,
    states: ReadOnlyTable<Key, &'static [u8]>,
    places: ReadOnlyTable<Key, u64>,
    /// The bytes that have been given to the log since its last commit.
    unwritten: usize,
}

impl Copier<'_> {
    /// Messages are copied in the order of their places, so their new ids keep that order.
    fn copy_queue(&mut self, old_queue: u64, name: &str) -> Result<(), redb::Error> {
        let (queue, all) =
            (self.log.add_queue(name).unwrap_or_default(), (old_queue, 0)..=(old_queue, u64::MAX));
        let mut moved = Vec::new();
        for row in self.places.range(all.clone())? {
            let (key, place) = row?;
            moved.push((place.value(), key.value()));
        }
        moved.sort_unstable();
        let mut moved = moved.into_iter().peekable();
        for row in self.messages.range_owned(all)? {
            let (key, record) = row?;
            while let Some((_, earlier)) = moved.next_if(|(place, _)| *place < key.value().1) {
                self.copy_moved(queue, earlier)?;
            }
            if self.places.get(key.value())?.is_none() {
                self.copy_message(queue, key.value(), record.value())?;
            }
        }
        moved.try_for_each(|(_, key)| self.copy_moved(queue, key))
    }

    fn copy_moved(&mut self, queue: u64, key: Key) -> Result<(), redb::Error> {
        let Some(record) = self.messages.get(key)?.map(|record| record.value().to_vec()) else {
            return Ok(());
        };
        let id = self.copy_message(queue, key, &record)?;
        self.log.move_to_back((queue, id), &[]);
        Ok(())
    }

    /// Returns the message's new id.
    fn copy_message(&mut self, queue: u64, key: Key, record: &[u8]) -> Result<u64, redb::Error> {
        if self.unwritten > COMMIT_BYTES {
            self.log.flush().map_err(io::Error::from)?;
            self.unwritten = 0;
        }
        let blank =
            StoredMessage { stored: self.now, has_crashed: key.1 < self.crashed_below, ..Default::default() };
        // A record that cannot be taken apart is kept whole, under a content type that no codec reads.
        let payload = convert_message(record, blank).unwrap_or_else(|_| {
            StoredMessage { content_type: b"a malformed record of format 1", body: record, ..blank }.encode()
        });
        self.unwritten += payload.len() + size_of::<NewRecord>();
        let id =
            self.log.add(vec![NewRecord { queue, kind: Kind::Message, payload }], None).unwrap_or_default();
        if let Some(state) = self.states.get(key)?.and_then(|state| convert_state(state.value()).ok()) {
            self.unwritten += state.len();
            self.log.set_state((queue, id), &state);
        }
        Ok(id)
    }
}

/// The details that format 2 keeps outside the map. The map itself is copied as it is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    content_type: Option<String>,
    priority: u8,
    expires: Option<Date>,
    due: Option<Date>,
    crashed: bool,
}

/// A record is the CBOR array `[exchange, routing key, details]`, and then the body.
fn convert_message(record: &[u8], blank: StoredMessage<'_>) -> Result<Vec<u8>, CodecError> {
    const ARRAY_OF_THREE: &[u8] = &[0x83];
    let mut rest = record.strip_prefix(ARRAY_OF_THREE).ok_or("it is not an array of three")?;
    let (exchange, key): (String, String) = (cbor::read(&mut rest)?, cbor::read(&mut rest)?);
    let from_details = rest;
    let Details { content_type, priority, expires, due, crashed } = cbor::read(&mut rest)?;
    let message = StoredMessage {
        priority,
        stored: blank.stored,
        expires,
        due,
        has_crashed: crashed || blank.has_crashed,
        content_type: content_type.as_deref().map_or(b"", stored_content_type),
        exchange: exchange.as_bytes(),
        key: key.as_bytes(),
        details: &from_details[..from_details.len() - rest.len()],
        body: rest,
    };
    Ok(message.encode())
}

#[derive(Deserialize)]
struct State(u32, bool, Option<Date>, Option<Date>, Option<Parking>, Option<String>);

#[derive(Deserialize)]
struct Parking(Reason, #[serde(with = "ObstacleName")] Obstacle);

#[derive(Deserialize)]
#[serde(remote = "Obstacle")]
enum ObstacleName {
    NoDeadLetterExchange,
    NoRoute,
    TargetFull,
    Cycle,
    TargetRefused,
    Panicked,
}

fn convert_state(mut state: &[u8]) -> Result<SmallBytes, CodecError> {
    let State(attempts, was_abandoned, expires, due, parking, last_error) = cbor::read(&mut state)?;
    let parked = parking.map(|Parking(Reason(reason), obstacle)| (reason, obstacle));
    let last_error = last_error.as_deref();
    Ok(StoredState { attempts, was_abandoned, expires, due, is_postponed: false, parked, last_error }
        .encode())
}

/// The database's file, as redb sees it. It offers redb no locks, since the folder has one.
struct Backend(Box<dyn DiskFile>);

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(DATABASE)
    }
}

impl redb::StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_at(offset, out)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.0.resize(len)?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_at(offset, data)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }
}
