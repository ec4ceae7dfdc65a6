//! The database: its tables, reading them all at the start, and writing one transaction at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::num::NonZero;
use std::ops::Bound;
use std::path::Path;

use foldhash::HashMap;
use redb::{Database, ReadableTable, ReadableTableMetadata, Table, TableDefinition, WriteTransaction};

use super::folder::Folder;
use super::medium::Medium;
use super::record::{Calendar, pack_standing};
use super::record::{RecordKey, Standing};
use crate::error::StorageError;
use crate::sync::catch_panic;

/// A queue's number and a message's id. Both come from one counter, as do places.
type Key = (u64, u64);

const FACTS: TableDefinition<&str, u64> = TableDefinition::new("facts");
const QUEUES: TableDefinition<u64, &str> = TableDefinition::new("queues");
/// Written once. What changes later has tables of its own, so that a retry rewrites no body.
const MESSAGES: TableDefinition<Key, &[u8]> = TableDefinition::new("messages");
const STANDINGS: TableDefinition<Key, &[u8]> = TableDefinition::new("standings");
/// A message's place in its queue's order, where that is not its id.
const PLACES: TableDefinition<Key, u64> = TableDefinition::new("places");

/// 1 from opening to a clean close.
const RUNNING: &str = "running";
/// Messages with a lower id were stored when a run crashed.
const CRASHED_BELOW: &str = "crashed_below";

/// Messages are read only at the start, so this is mostly a buffer for writes.
const CACHE_BYTES: usize = 16 << 20;

/// Records, each under its key.
pub(super) type Messages = Vec<(RecordKey, Vec<u8>)>;

/// What one transaction does. Ids are never used twice, so the fields apply in this order whatever
/// the order of events, and applying them twice does no harm.
#[derive(Default)]
pub(super) struct Changes {
    pub new_queues: Vec<(u64, String)>,
    pub messages: Messages,
    pub standings: HashMap<RecordKey, Standing>,
    pub places: HashMap<RecordKey, u64>,
    pub gone: Vec<RecordKey>,
    pub deleted_queues: Vec<u64>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        let Self { new_queues, messages, standings, places, gone, deleted_queues } = self;
        new_queues.len() + messages.len() + standings.len() + places.len() + gone.len() + deleted_queues.len()
            == 0
    }

    pub fn remove(&mut self, key: RecordKey) {
        self.standings.remove(&key);
        self.places.remove(&key);
        self.gone.push(key);
    }

    pub fn append(&mut self, later: Self) {
        self.new_queues.extend(later.new_queues);
        self.messages.extend(later.messages);
        self.standings.extend(later.standings);
        self.places.extend(later.places);
        later.gone.into_iter().for_each(|key| self.remove(key));
        self.deleted_queues.extend(later.deleted_queues);
    }
}

/// One stored message, not yet decoded.
pub(super) struct Row {
    pub id: NonZero<u64>,
    pub record: Box<[u8]>,
    pub standing: Option<Box<[u8]>>,
    pub place: Option<u64>,
}

/// All that a store held when it was opened.
#[derive(Default)]
pub(super) struct Contents {
    /// Each queue's name and rows, by its number.
    pub queues: BTreeMap<u64, (String, Vec<Row>)>,
    pub highest_id: u64,
    pub crashed_below: u64,
}

pub(super) struct Disk {
    /// `None` after a failure, which redb gets over only by being opened again.
    database: Option<Database>,
    /// Declared last, so that the lock outlasts the database.
    folder: Folder,
}

impl Disk {
    pub fn open(path: &Path) -> Result<(Self, Contents), StorageError> {
        let folder = Folder::lock(path)?;
        folder.prepare(|file| guard(&folder, || Ok(open_database(file)?.close()?)))?;
        let mut disk = Self { database: None, folder };
        let contents = disk.transact(read)?;
        Ok((disk, contents))
    }

    /// Once this succeeds, the changes are on disk. If it fails they may or may not be, as a whole.
    pub fn commit(
        &mut self,
        changes: &Changes,
        calendar: &Calendar,
        is_last: bool,
    ) -> Result<(), StorageError> {
        self.transact(|transaction| {
            write(transaction, changes, calendar)?;
            if is_last {
                transaction.open_table(FACTS)?.insert(RUNNING, 0)?;
            }
            Ok(())
        })
    }

    fn transact<R>(
        &mut self,
        work: impl FnOnce(&WriteTransaction) -> Result<R, redb::Error>,
    ) -> Result<R, StorageError> {
        let database = match self.database.take() {
            Some(database) => database,
            None => {
                let file = self.folder.open_database()?;
                guard(&self.folder, || open_database(file))?
            }
        };
        let (result, database) = guard(&self.folder, || {
            let transaction = database.begin_write()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok((result, database))
        })?;
        self.database = Some(database);
        Ok(result)
    }
}

fn open_database(file: File) -> Result<Database, redb::Error> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    Ok(builder.create_with_backend(Medium::new(file))?)
}

/// Runs redb, which may panic on a file that it did not write, and words its errors.
fn guard<R>(folder: &Folder, run: impl FnOnce() -> Result<R, redb::Error>) -> Result<R, StorageError> {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    catch_panic(run).map_err(|panic| folder.damaged(panic))?.map_err(|error| match error {
        redb::Error::Io(cause) if !matches!(cause.kind(), InvalidData | UnexpectedEof) => {
            folder.io_error(cause)
        }
        redb::Error::PreviousIo | redb::Error::Backend(_) => {
            folder.io_error(io::Error::other(error.to_string()))
        }
        _ => folder.damaged(error.to_string()),
    })
}

/// Also marks the store as running, and clears out what a crash left of deleted queues.
fn read(transaction: &WriteTransaction) -> Result<Contents, redb::Error> {
    let out_of_range = || redb::Error::Corrupted("an id is out of range".into());
    let mut contents = Contents::default();
    for queue in transaction.open_table(QUEUES)?.iter()? {
        let (shelf, name) = queue?;
        contents.queues.insert(shelf.value(), (name.value().into(), Vec::new()));
        contents.highest_id = shelf.value();
    }
    let mut tables = Tables::open(transaction)?;
    let mut orphaned = Vec::new();
    for message in tables.messages.iter()? {
        let (key, record) = message?;
        let (shelf, id) = key.value();
        contents.highest_id = contents.highest_id.max(id);
        let id = NonZero::new(id).ok_or_else(out_of_range)?;
        match contents.queues.get_mut(&shelf) {
            Some((_, rows)) => {
                rows.push(Row { id, record: record.value().into(), standing: None, place: None })
            }
            None => orphaned.push(shelf),
        }
    }
    for standing in tables.standings.iter()? {
        let (key, standing) = standing?;
        contents.row(key.value()).into_iter().for_each(|row| row.standing = Some(standing.value().into()));
    }
    for place in tables.places.iter()? {
        let (key, place) = place?;
        contents.highest_id = contents.highest_id.max(place.value());
        contents.row(key.value()).into_iter().for_each(|row| row.place = Some(place.value()));
    }
    orphaned.dedup();
    orphaned.into_iter().try_for_each(|shelf| tables.clear(shelf))?;

    let mut facts = transaction.open_table(FACTS)?;
    contents.crashed_below = facts.get(CRASHED_BELOW)?.map_or(0, |below| below.value());
    contents.highest_id = contents.highest_id.max(contents.crashed_below);
    if contents.highest_id > u64::MAX / 2 {
        return Err(out_of_range());
    }
    if facts.insert(RUNNING, 1)?.is_some_and(|running| running.value() == 1) {
        contents.crashed_below = contents.highest_id + 1;
        facts.insert(CRASHED_BELOW, contents.crashed_below)?;
    }
    Ok(contents)
}

impl Contents {
    /// The id stays used even if it has no row, or a new message would inherit what is left of it.
    fn row(&mut self, (shelf, id): Key) -> Option<&mut Row> {
        self.highest_id = self.highest_id.max(id);
        let (_, rows) = self.queues.get_mut(&shelf)?;
        let index = rows.binary_search_by_key(&id, |row| row.id.get()).ok()?;
        Some(&mut rows[index])
    }
}

fn write(transaction: &WriteTransaction, changes: &Changes, calendar: &Calendar) -> Result<(), redb::Error> {
    let Changes { new_queues, messages, standings, places, gone, deleted_queues } = changes;
    for (shelf, name) in new_queues {
        transaction.open_table(QUEUES)?.insert(shelf, name.as_str())?;
    }
    if !messages.is_empty() {
        add_messages(&mut transaction.open_table(MESSAGES)?, messages)?;
    }
    // Opening a table takes a lookup, which a commit of nothing but publishes can do without.
    if standings.len() + places.len() + gone.len() + deleted_queues.len() == 0 {
        return Ok(());
    }
    let mut tables = Tables::open(transaction)?;
    for (key, standing) in standings {
        tables.standings.insert(key_of(key), &*pack_standing(standing, calendar))?;
    }
    for (key, place) in places {
        tables.places.insert(key_of(key), place)?;
    }
    gone.iter().try_for_each(|key| tables.remove(key_of(key)))?;
    for shelf in deleted_queues {
        transaction.open_table(QUEUES)?.remove(shelf)?;
        tables.clear(*shelf)?;
    }
    Ok(())
}

/// New messages go at the end of their queue, where a cursor adds many for the price of one search.
fn add_messages(
    table: &mut Table<'_, Key, &[u8]>,
    messages: &[(RecordKey, Vec<u8>)],
) -> Result<(), redb::Error> {
    let mut sorted: Vec<_> = messages.iter().map(|(key, record)| (key_of(key), &**record)).collect();
    sorted.sort_unstable_by_key(|(key, _)| *key);
    for mut run in sorted.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
        let mut cursor = table.lower_bound_mut(Bound::Included(run[0].0))?;
        while let [(key, record), rest @ ..] = run {
            match cursor.insert_before(key, record) {
                Err(redb::CursorError::UnorderedKey) => break,
                inserted => inserted?,
            }
            run = rest;
        }
        cursor.close()?;
        // These follow a commit that reported failure and yet took effect.
        for (key, record) in run {
            table.insert(key, record)?;
        }
    }
    Ok(())
}

fn key_of(key: &RecordKey) -> Key {
    (key.shelf, key.id.get())
}

/// The tables that have a row for each message.
struct Tables<'a> {
    messages: Table<'a, Key, &'static [u8]>,
    standings: Table<'a, Key, &'static [u8]>,
    places: Table<'a, Key, u64>,
}

impl<'a> Tables<'a> {
    fn open(transaction: &'a WriteTransaction) -> Result<Self, redb::Error> {
        Ok(Self {
            messages: transaction.open_table(MESSAGES)?,
            standings: transaction.open_table(STANDINGS)?,
            places: transaction.open_table(PLACES)?,
        })
    }

    fn remove(&mut self, key: Key) -> Result<(), redb::Error> {
        self.messages.remove(key)?;
        if !self.standings.is_empty()? {
            self.standings.remove(key)?;
        }
        if !self.places.is_empty()? {
            self.places.remove(key)?;
        }
        Ok(())
    }

    fn clear(&mut self, shelf: u64) -> Result<(), redb::Error> {
        let all = (shelf, 0)..=(shelf, u64::MAX);
        self.messages.retain_in(all.clone(), |_, _| false)?;
        self.standings.retain_in(all.clone(), |_, _| false)?;
        Ok(self.places.retain_in(all, |_, _| false)?)
    }
}
