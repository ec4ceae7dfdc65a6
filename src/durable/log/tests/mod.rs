//! The log on a simulated disk, checked against a plain map of what it should hold.

mod damage;
mod power_cuts;
mod space;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};

use super::simulated::SimulatedDisk;
use super::{CommitError, CommitWaiter, Kind, Log, NewRecord, SegmentSizes};

const SIZES: SegmentSizes = SegmentSizes { smallest: 1 << 10, largest: 4 << 10 };

#[derive(Clone, Debug, PartialEq)]
struct Stored {
    queue: u64,
    payload: Vec<u8>,
    state: Option<Vec<u8>>,
    has_place: bool,
}

/// Every queue and message, by id.
type Contents = BTreeMap<u64, Stored>;

fn new_log() -> (SimulatedDisk, Log) {
    let disk = SimulatedDisk::default();
    Log::create(&disk).unwrap();
    let log = open(&disk).unwrap().0;
    (disk, log)
}

fn open(disk: &SimulatedDisk) -> io::Result<(Log, Contents)> {
    let (log, queues) = Log::open(Arc::new(disk.clone()), SIZES)?;
    let mut contents = Contents::new();
    for queue in queues {
        for id in queue.messages.iter().chain(queue.deduplication.iter()).chain([queue.number]) {
            contents.insert(id, read(&log, queue.number, id)?.ok_or(io::ErrorKind::InvalidData)?);
        }
    }
    Ok((log, contents))
}

fn read(log: &Log, queue: u64, id: u64) -> io::Result<Option<Stored>> {
    let records = log.read(&[id], 0)?;
    let found = records.iter().next().expect("one id was asked for")?;
    Ok(found.map(|found| Stored {
        queue,
        payload: found.payload.into(),
        state: found.state.map(|(_, state)| state.into()),
        has_place: found.place.is_some(),
    }))
}

fn message(queue: u64, payload: impl Into<Vec<u8>>) -> NewRecord {
    NewRecord { queue, kind: Kind::Message, payload: payload.into() }
}

impl CommitWaiter for mpsc::Sender<Result<u64, CommitError>> {
    fn committed(&mut self, outcome: Result<u64, CommitError>) {
        self.send(outcome).unwrap();
    }

    fn finish(self: Box<Self>) {}
}

/// Returns the id of the first record.
fn publish(log: &Log, records: Vec<NewRecord>) -> Result<u64, CommitError> {
    let (sender, receiver) = mpsc::channel();
    log.submit(records, Box::new(sender), true);
    receiver.recv().unwrap()
}

/// Does what the compacting thread does once the log has been idle for a while.
fn compact_fully(log: &Log) {
    for _ in 0..3 {
        log.note_segments();
        while log.compact().unwrap_or(false) {}
    }
}
