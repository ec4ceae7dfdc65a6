//! The table that one would write instead.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use rusqlite::Connection;

use crate::timing::{rate, rate_on_threads};
use crate::{Job, Load};

fn open(folder: &Path) -> Result<Connection> {
    let connection = Connection::open(folder.join("jobs.sqlite"))?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.execute("CREATE TABLE jobs (id INTEGER PRIMARY KEY, body BLOB NOT NULL)", ())?;
    Ok(connection)
}

/// One transaction.
fn write(connection: &mut Connection, new: impl Iterator<Item = Job>, done: &mut Vec<i64>) -> Result<()> {
    let transaction = connection.transaction()?;
    let mut insert = transaction.prepare_cached("INSERT INTO jobs (body) VALUES (?)")?;
    let mut delete = transaction.prepare_cached("DELETE FROM jobs WHERE id = ?")?;
    new.into_iter().try_for_each(|job| insert.execute([job.to_cbor()]).map(drop))?;
    done.drain(..).try_for_each(|id| delete.execute([id]).map(drop))?;
    drop((insert, delete));
    Ok(transaction.commit()?)
}

pub fn publish(folder: &Path, load: Load) -> Result<f64> {
    let mut connection = open(folder)?;
    rate(load.jobs, || write(&mut connection, load.batch(), &mut Vec::new()))
}

/// SQLite has one writer at a time, and a mutex is its quickest way to take turns.
pub fn threads(folder: &Path, threads: usize) -> Result<f64> {
    let connection = Mutex::new(open(folder)?);
    rate_on_threads(threads, || {
        write(&mut connection.lock().expect("no publisher panics"), Load::ONE.batch(), &mut Vec::new())
    })
}

/// Unless `deletes_at_once`, each batch is deleted in the transaction that adds the next, as in leveret.
pub fn cycle(folder: &Path, load: Load, deletes_at_once: bool) -> Result<f64> {
    let (mut connection, mut done) = (open(folder)?, Vec::new());
    rate(load.jobs, || {
        write(&mut connection, load.batch(), &mut done)?;
        receive(&connection, &mut done)?;
        if deletes_at_once { write(&mut connection, std::iter::empty(), &mut done) } else { Ok(()) }
    })
}

fn receive(connection: &Connection, done: &mut Vec<i64>) -> Result<()> {
    let mut statement = connection.prepare_cached("SELECT id, body FROM jobs ORDER BY id")?;
    let mut rows = statement.query(())?;
    while let Some(row) = rows.next()? {
        std::hint::black_box(ciborium::from_reader::<Job, _>(row.get_ref(1)?.as_blob()?)?);
        done.push(row.get(0)?);
    }
    Ok(())
}
