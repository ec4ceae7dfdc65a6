//! Tests with writes and syncs that fail on demand. They use only the public API, but live here
//! because no real disk does that.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::{io, mem};

use futures_lite::future::block_on;
use parking_lot::{Mutex, MutexGuard};
use redb::{BackendError, StorageBackend};
use tempfile::TempDir;

use crate::{Broker, Error, Exchange, ExchangeKind, Queue, StorageError};

/// Fails the calls that find `left` between 1 and `streak`. Each call counts it down.
struct Fault {
    left: AtomicI64,
    streak: AtomicI64,
}

static WRITES: Fault = Fault::new();
static SYNCS: Fault = Fault::new();
const FOR_EVER: i64 = 1 << 40;

impl Fault {
    const fn new() -> Self {
        Self { left: AtomicI64::new(0), streak: AtomicI64::new(0) }
    }

    fn set(&self, successes: i64, failures: i64) {
        self.streak.store(failures, SeqCst);
        self.left.store(successes + failures, SeqCst);
    }

    fn strike(&self) -> Result<(), BackendError> {
        let strikes = (1..=self.streak.load(SeqCst)).contains(&self.left.fetch_sub(1, SeqCst));
        if strikes { Err(io::Error::from(io::ErrorKind::StorageFull).into()) } else { Ok(()) }
    }
}

/// The offsets of writes that the next sync will store, and of those that a failed sync has made
/// the system forget, as Linux does.
struct Cache {
    dirty: Vec<u64>,
    forgotten: Vec<u64>,
}

static CACHE: Mutex<Cache> = Mutex::new(Cache { dirty: Vec::new(), forgotten: Vec::new() });

impl Cache {
    fn write(&mut self, offset: u64) {
        self.forgotten.retain(|other| *other != offset);
        self.dirty.push(offset);
    }
}

/// A failed write leaves half of its bytes. A failed sync leaves everything, so the commit that it
/// fails is there to be read.
#[derive(Debug)]
pub(super) struct Faulty<B>(pub B);

impl<B: StorageBackend> StorageBackend for Faulty<B> {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        WRITES.strike().and_then(|()| self.0.set_len(len))
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let outcome = WRITES.strike();
        // A disk writes a sector whole.
        let len = if outcome.is_ok() { data.len() } else { data.len() / 1024 * 512 };
        CACHE.lock().write(offset);
        self.0.write(offset, &data[..len]).and(outcome)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let (outcome, mut cache) = (SYNCS.strike(), CACHE.lock());
        let dirty = mem::take(&mut cache.dirty);
        cache.forgotten.extend(dirty.into_iter().filter(|_| outcome.is_err()));
        outcome
    }
}

/// A fanout to two durable queues and one in memory.
struct Rig {
    broker: Broker,
    events: Exchange<u32>,
    queues: [Queue<u32>; 3],
}

/// The faults are global, so tests take turns.
fn begin() -> (MutexGuard<'static, ()>, TempDir) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock();
    mend();
    (turn, TempDir::new().unwrap())
}

fn mend() {
    [&WRITES, &SYNCS].iter().for_each(|fault| fault.set(0, 0));
}

impl Rig {
    fn start(folder: &TempDir) -> Self {
        let broker = Broker::builder().storage(folder.path()).capacity(4).build().unwrap();
        let events = broker.exchange("events").declare(ExchangeKind::Fanout).unwrap();
        let queues = [broker.queue("a").durable(), broker.queue("b").durable(), broker.queue("memory")];
        let queues = queues.map(|queue| queue.bind(&events, "").declare().unwrap());
        broker.flush().unwrap();
        Self { broker, events, queues }
    }

    fn take_all(&self) -> [Vec<u32>; 3] {
        self.queues.each_ref().map(|queue| queue.take_all().into_iter().map(|job| job.into_body()).collect())
    }
}

fn is_disk_full(error: &Error) -> bool {
    matches!(error, Error::Storage(StorageError::Io { cause, .. }) if cause.kind() == io::ErrorKind::StorageFull)
}

#[test]
fn whichever_call_fails_no_queue_has_the_message_now_or_after_a_restart() {
    for (fault, failures) in [(&WRITES, 1), (&WRITES, FOR_EVER), (&SYNCS, 1), (&SYNCS, FOR_EVER)] {
        for successes in 0.. {
            let (_turn, folder) = begin();
            let rig = Rig::start(&folder);
            rig.events.publish("", 1).unwrap();
            fault.set(successes, failures);
            let Err(refused) = rig.events.publish("", 2) else {
                assert!(successes > 0, "no fault struck");
                break;
            };
            assert!(is_disk_full(refused.error()), "{refused}");
            assert_eq!(refused.into_body(), 2);
            assert_eq!(rig.queues.each_ref().map(|queue| queue.stats().accepted), [1; 3]);

            mend();
            (3..6).for_each(|n| _ = rig.events.try_publish("", n).unwrap());
            drop(rig);
            assert_eq!(Rig::start(&folder).take_all(), [vec![1, 3, 4, 5], vec![1, 3, 4, 5], vec![]]);
        }
    }
}

#[test]
fn a_publish_whose_sync_failed_is_off_the_disk_before_its_publisher_hears() {
    let (_turn, folder) = begin();
    let rig = Rig::start(&folder);
    SYNCS.set(0, 1);
    block_on(rig.events.publish_async("", 1)).unwrap_err();
    // Nothing more reaches the disk, as if the process had died here.
    WRITES.set(0, FOR_EVER);
    drop(rig);
    mend();
    assert_eq!(Rig::start(&folder).take_all(), [[0; 0]; 3]);
}

#[test]
fn what_a_failed_sync_left_out_is_written_again() {
    let (_turn, folder) = begin();
    let rig = Rig::start(&folder);
    for n in 0..4 {
        CACHE.lock().forgotten.clear();
        SYNCS.set(0, 1);
        rig.events.publish("", n).unwrap_err();
        assert_eq!(CACHE.lock().forgotten, [0; 0]);
        rig.events.publish("", n).unwrap();
    }
}

#[test]
fn a_failed_batch_is_handed_back_whole_with_its_keys() {
    let (_turn, folder) = begin();
    let rig = Rig::start(&folder);
    SYNCS.set(0, FOR_EVER);
    let batch = Vec::from_iter((0..300).map(|n| (format!("key {n}"), n)));
    let error = rig.events.publish_batch(batch.clone()).unwrap_err();
    assert!(is_disk_full(error.error()), "{error}");
    assert_eq!((error.published(), error.into_rest()), (0, batch));
    assert_eq!(rig.take_all(), [[0; 0]; 3]);
}

#[test]
fn acks_that_cannot_be_written_are_kept_until_they_can() {
    let (_turn, folder) = begin();
    let rig = Rig::start(&folder);
    rig.events.publish_batch([("", 1), ("", 2)]).unwrap();
    WRITES.set(0, FOR_EVER);
    rig.queues[0].try_recv().unwrap().ack();
    assert!(is_disk_full(&rig.broker.flush().unwrap_err()));
    rig.queues[1].try_recv().unwrap().ack();

    mend();
    rig.broker.flush().unwrap();
    WRITES.set(0, FOR_EVER);
    drop(rig);
    mend();
    assert_eq!(Rig::start(&folder).take_all(), [vec![2], vec![2], vec![]]);
}

#[test]
fn a_dead_letter_whose_move_failed_once_arrives_once() {
    let (_turn, folder) = begin();
    let start = || {
        let rig = Rig::start(&folder);
        (rig.broker.queue::<u32>("jobs").durable().dead_letter("events").declare().unwrap(), rig)
    };
    let (jobs, rig) = start();
    jobs.send(1).unwrap();
    SYNCS.set(0, 1);
    jobs.try_recv().unwrap().reject();
    drop((jobs, rig));

    let (jobs, rig) = start();
    assert_eq!((jobs.stats().held(), rig.take_all()), (0, [vec![1], vec![1], vec![]]));
}

#[test]
fn a_batch_takes_one_sync_and_tasks_share_theirs() {
    let (_turn, folder) = begin();
    let broker = Broker::builder().storage(folder.path()).build().unwrap();
    let events = broker.exchange::<u32>("events").declare(ExchangeKind::Fanout).unwrap();
    broker.queue("jobs").durable().bind(&events, "").declare().unwrap();
    broker.flush().unwrap();
    let syncs = |publish: &dyn Fn()| {
        mend();
        publish();
        -SYNCS.left.load(SeqCst)
    };
    assert_eq!((0..5).map(|n| syncs(&|| _ = events.publish("", n).unwrap())).min(), Some(1));
    // The file may have to grow, which takes a sync of its own.
    assert!(syncs(&|| _ = events.publish_batch((0..1000).map(|n| ("", n))).unwrap()) <= 3);
    let tasks = || futures_util::future::try_join_all((0..500).map(|n| events.publish_async("", n)));
    assert!(syncs(&|| _ = block_on(tasks()).unwrap()) < 250);
}

#[test]
fn a_shutdown_that_cannot_write_the_store_is_not_clean() {
    let (_turn, folder) = begin();
    let rig = Rig::start(&folder);
    rig.events.publish("", 1).unwrap();
    WRITES.set(0, FOR_EVER);
    rig.take_all();
    let report = rig.broker.shutdown(std::time::Duration::ZERO);
    assert_eq!((report.is_clean(), report.total()), (false, 0));
    assert!(report.to_string().starts_with("0 left; the store could not be written: "), "{report}");
}
