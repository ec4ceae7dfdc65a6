//! Turning a stored queue's rows back into messages, when the queue is declared.

use std::mem;
use std::sync::Arc;

use super::Unreadable;
use super::disk::Row;
use super::record::{self, Date, time_of};
use super::store::Store;
use crate::codec::{Codec, CodecError};
use crate::error::{Error, Result};
use crate::events::Event;
use crate::message::{Envelope, Message};
use crate::queue::{
    Backlog, Journal, Measures, Meta, Position, RecordKey, Recovered, Run, Services, Stamp, Storage,
};
use crate::sync::{catch_panic, contain};
use crate::timer::Time;

/// A stored queue, decoded and not yet claimed.
struct Decoded<T, C> {
    storage: Arc<dyn Storage>,
    name: Arc<str>,
    codec: Arc<C>,
    messages: Vec<Recovered<T>>,
    unreadable: Vec<Unreadable>,
    /// Held so that freeing them does not fall under the topology's lock.
    _rows: Arc<Vec<Row>>,
}

pub(super) fn read<T: Send + 'static>(
    services: &Services,
    name: &str,
    measures: &Measures<T>,
    codec: impl Codec<T>,
) -> Result<Box<dyn Backlog<T>>> {
    let storage = services.storage.clone().ok_or_else(|| Error::no_storage(name))?;
    let store = Store::of(&storage);
    let (shelf, rows) = store.waiting(name).unwrap_or_default();
    let reader = Reader {
        codec: &codec,
        measures,
        started: store.writer.calendar.started(),
        crashed_below: store.crashed_below,
    };
    let (mut ranked, mut unreadable) = (Vec::with_capacity(rows.len()), Vec::new());
    for row in &*rows {
        match catch_panic(|| reader.read(row).map_err(|error| error.to_string())).flatten() {
            Ok(message) => ranked.push(message),
            Err(cause) => {
                let bytes = record::unpack(&row.record).map_or(&*row.record, |record| record.body).to_vec();
                unreadable.push(Unreadable { key: RecordKey { shelf, id: row.id }, cause, bytes });
            }
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    report(services, name, &unreadable);
    let messages = ranked.into_iter().map(|(_, message)| message).collect();
    Ok(Box::new(Decoded {
        storage,
        name: name.into(),
        codec: Arc::new(codec),
        messages,
        unreadable,
        _rows: rows,
    }))
}

fn report(services: &Services, queue: &str, unreadable: &[Unreadable]) {
    let (Some(first), count) = (unreadable.first(), unreadable.len()) else { return };
    services.feeds.emit(|| Event::Unreadable { queue: queue.into(), count });
    contain(|| {
        tracing::warn!(
            target: "leveret", queue, count, cause = first.cause(),
            "stored messages cannot be decoded, and stay on disk; see `unreadable`, and check the type and the codec"
        );
    });
}

impl<T: Send + 'static, C: Codec<T>> Backlog<T> for Decoded<T, C> {
    fn claim(&mut self) -> (Journal<T>, Vec<Recovered<T>>) {
        let store = Store::of(&self.storage);
        // It may have been deleted since it was read.
        let (shelf, messages) = match store.claim(&self.name, mem::take(&mut self.unreadable)) {
            Some(shelf) => (shelf, mem::take(&mut self.messages)),
            None => (store.add(&self.name), Vec::new()),
        };
        let (name, codec, writer) =
            (Arc::clone(&self.name), Arc::clone(&self.codec), Arc::clone(&store.writer));
        let encode = move |body: &T, envelope: &Envelope, stamp: &Stamp| {
            (codec.encode(body))
                .and_then(|body| record::pack(envelope, stamp, codec.content_type(), &body, &writer.calendar))
                .map_err(|cause| Error::Unstorable { queue: name.to_string(), cause: cause.into() })
        };
        (Journal::new(Arc::clone(&self.storage), shelf, Box::new(encode)), messages)
    }
}

/// A message's place in the order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Place(u64),
    /// Its delay ended before this run's clock started, so the clock cannot tell which ended first.
    Overdue(Date),
}

struct Reader<'a, T> {
    codec: &'a dyn Codec<T>,
    measures: &'a Measures<T>,
    started: Date,
    crashed_below: u64,
}

impl<T: 'static> Reader<'_, T> {
    /// Runs the user's codec, weigher and key function.
    fn read(&self, row: &Row) -> Result<(Rank, Recovered<T>), CodecError> {
        let record = record::unpack(&row.record)?;
        let standing =
            row.standing.as_ref().map(|bytes| record::unpack_standing(bytes, self.started)).transpose()?;
        let (stored, expected) = (&record.content_type, self.codec.content_type());
        if stored != expected {
            return Err(format!("it was stored as {stored}, and the queue's codec reads {expected}").into());
        }
        let mut message = Message { body: self.codec.decode(record.body)?, envelope: record.envelope };
        let mut meta = Meta {
            expires: record.expires.map_or(Time::NEVER, |date| time_of(date, self.started)),
            record: Some(row.id),
            run: if record.crashed || row.id.get() < self.crashed_below {
                Run::Crashed
            } else {
                Run::Earlier
            },
            ..self.measures.of(&message.body)
        };
        let (mut rank, mut position) = (Rank::Place(row.place.unwrap_or(row.id.get())), Position::InLine);
        if let Some(standing) = standing {
            (meta.failures, meta.abandoned, meta.expires) =
                (standing.attempts, standing.abandoned, standing.expires);
            if standing.last_error.is_some() {
                message.envelope.history_mut().last_error = standing.last_error;
            }
            let parked = standing.parked.map(|(reason, obstacle)| Position::Parked(reason, obstacle));
            position = parked.or(standing.retry_at.map(Position::Retrying)).unwrap_or(position);
        } else if let Some(due) = record.due.filter(|_| row.place.is_none()) {
            position = Position::Delayed(time_of(due, self.started));
            if due <= self.started {
                rank = Rank::Overdue(due);
            }
        }
        Ok((rank, Recovered { message, meta, position }))
    }
}
