//! What one would write instead, and the floor that the disk sets.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use rusqlite::Connection;

use crate::{Job, rate, rate_on_threads};

pub fn append(folder: &Path) -> Result<f64> {
    let mut file = File::options().create(true).append(true).open(folder.join("log"))?;
    rate(1, || Ok(file.write_all(&Job::new().to_cbor()).and_then(|()| file.sync_data())?))
}

pub fn redb(folder: &Path) -> Result<f64> {
    let (database, mut id) = (redb::Database::create(folder.join("jobs.redb"))?, 0);
    rate(1, || {
        id += 1;
        let transaction = database.begin_write()?;
        transaction
            .open_table(redb::TableDefinition::<u64, &[u8]>::new("jobs"))?
            .insert(id, &*Job::new().to_cbor())?;
        Ok(transaction.commit()?)
    })
}

fn sqlite(folder: &Path) -> Result<Connection> {
    let connection = Connection::open(folder.join("jobs.sqlite"))?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.execute("CREATE TABLE jobs (id INTEGER PRIMARY KEY, body BLOB NOT NULL)", ())?;
    Ok(connection)
}

fn insert(connection: &Connection, count: usize) -> Result<()> {
    let mut statement = connection.prepare_cached("INSERT INTO jobs (body) VALUES (?)")?;
    (0..count).try_for_each(|_| Ok(statement.execute([Job::new().to_cbor()]).map(drop)?))
}

/// SQLite has one writer at a time, and a mutex is its quickest way to take turns.
pub fn sqlite_threads(folder: &Path, threads: usize) -> Result<f64> {
    let connection = Mutex::new(sqlite(folder)?);
    rate_on_threads(threads, || insert(&connection.lock().expect("no publisher panics"), 1))
}

pub fn sqlite_batches(folder: &Path, size: usize) -> Result<f64> {
    let mut connection = sqlite(folder)?;
    rate(size, || {
        let transaction = connection.transaction()?;
        insert(&transaction, size)?;
        Ok(transaction.commit()?)
    })
}

/// As in leveret, each batch is deleted in the transaction that adds the next.
pub fn sqlite_cycle(folder: &Path, size: usize) -> Result<f64> {
    let (mut connection, mut done) = (sqlite(folder)?, Vec::<i64>::new());
    rate(size, || {
        let transaction = connection.transaction()?;
        insert(&transaction, size)?;
        for id in done.drain(..) {
            transaction.prepare_cached("DELETE FROM jobs WHERE id = ?")?.execute([id])?;
        }
        transaction.commit()?;
        let mut statement = connection.prepare_cached("SELECT id, body FROM jobs ORDER BY id")?;
        let mut rows = statement.query(())?;
        while let Some(row) = rows.next()? {
            std::hint::black_box(ciborium::from_reader::<Job, _>(row.get_ref(1)?.as_blob()?)?);
            done.push(row.get(0)?);
        }
        Ok(())
    })
}
