//! The public API on a simulated disk that fails, fills up and loses power. The tests live here because
//! no real disk does that on demand.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use futures_lite::future::block_on;

use super::log::simulated::SimulatedDisk;
use super::store;
use crate::{Broker, Error, Exchange, ExchangeKind, Queue, StorageError};

const FOR_EVER: u64 = u64::MAX;

fn new_disk() -> SimulatedDisk {
    SimulatedDisk::with_files([(super::version::FORMAT.into(), Vec::new())])
}

fn start(disk: &SimulatedDisk, capacity: usize) -> Broker {
    thread_local!(static DISK: Cell<SimulatedDisk> = Cell::default());
    DISK.set(disk.clone());
    let mut builder = Broker::builder().capacity(capacity);
    builder.storage =
        Some(("simulated".into(), |path, clocks| store::open_on(Arc::new(DISK.take()), path, clocks)));
    builder.on_build = Some(store::on_build);
    builder.build().unwrap()
}

/// A fanout to two durable queues and one in memory.
struct Rig {
    broker: Broker,
    events: Exchange<u32>,
    queues: [Queue<u32>; 3],
}

impl Rig {
    fn start(disk: &SimulatedDisk) -> Self {
        let broker = start(disk, 4);
        let events = broker.exchange("events").declare(ExchangeKind::Fanout).unwrap();
        let queues = [broker.queue("a").durable(), broker.queue("b").durable(), broker.queue("memory")];
        let queues = queues.map(|queue| queue.bind(&events, "").declare().unwrap());
        broker.flush().unwrap();
        Self { broker, events, queues }
    }

    fn take_all(&self) -> [Vec<u32>; 3] {
        self.queues.each_ref().map(bodies)
    }
}

fn bodies<T: Send + 'static>(queue: &Queue<T>) -> Vec<T> {
    queue.take_all().into_iter().map(|job| job.into_body()).collect()
}

fn is_io_error(error: &Error) -> bool {
    matches!(error, Error::Storage(StorageError::Io { .. }))
}

#[test]
fn whichever_call_fails_no_queue_has_the_message_now_or_after_a_restart() {
    for (successes, failures) in [(0, 1), (0, FOR_EVER), (1, 1), (1, FOR_EVER)] {
        let disk = new_disk();
        let rig = Rig::start(&disk);
        rig.events.publish("", 1).unwrap();
        disk.fail(successes, failures);
        let refused = rig.events.publish("", 2).unwrap_err();
        assert!(is_io_error(refused.error()), "{refused}");
        assert_eq!(refused.into_body(), 2);
        assert_eq!(rig.queues.each_ref().map(|queue| queue.stats().accepted), [1; 3]);

        disk.fail(0, 0);
        (3..6).for_each(|n| _ = rig.events.try_publish("", n).unwrap());
        drop(rig);
        assert_eq!(Rig::start(&disk).take_all(), [vec![1, 3, 4, 5], vec![1, 3, 4, 5], vec![]]);
    }
}

#[test]
fn a_publish_whose_sync_failed_is_off_the_disk_before_its_publisher_hears() {
    let disk = new_disk();
    let rig = Rig::start(&disk);
    disk.fail(1, 1);
    block_on(rig.events.publish_async("", 1)).unwrap_err();
    assert_eq!(Rig::start(&disk.after_kill()).take_all(), [[0; 0]; 3]);
}

#[test]
fn a_failed_batch_is_handed_back_whole_with_its_keys() {
    let disk = new_disk();
    let rig = Rig::start(&disk);
    disk.fail(0, FOR_EVER);
    let batch = Vec::from_iter((0..300).map(|n| (format!("key {n}"), n)));
    let error = rig.events.publish_batch(batch.clone()).unwrap_err();
    assert!(is_io_error(error.error()), "{error}");
    assert_eq!((error.published(), error.into_rest()), (0, batch));
    assert_eq!(rig.take_all(), [[0; 0]; 3]);
}

#[test]
fn acks_that_cannot_be_written_are_kept_until_they_can() {
    let disk = new_disk();
    let rig = Rig::start(&disk);
    rig.events.publish_batch([("", 1), ("", 2)]).unwrap();
    disk.fail(0, FOR_EVER);
    rig.queues[0].try_recv().unwrap().ack();
    assert!(is_io_error(&rig.broker.flush().unwrap_err()));
    rig.queues[1].try_recv().unwrap().ack();

    disk.fail(0, 0);
    rig.broker.flush().unwrap();
    assert_eq!(Rig::start(&disk.after_kill()).take_all(), [vec![2], vec![2], vec![]]);
}

#[test]
fn a_dead_letter_whose_move_failed_once_arrives_once() {
    let disk = new_disk();
    let start = || {
        let rig = Rig::start(&disk);
        (rig.broker.queue::<u32>("jobs").durable().dead_letter("events").declare().unwrap(), rig)
    };
    let (jobs, rig) = start();
    jobs.send(1).unwrap();
    disk.fail(1, 1);
    jobs.try_recv().unwrap().reject();
    drop((jobs, rig));

    let (jobs, rig) = start();
    assert_eq!((jobs.stats().held(), rig.take_all()), (0, [vec![1], vec![1], vec![]]));
}

#[test]
fn a_batch_takes_one_sync_and_tasks_share_theirs() {
    let disk = new_disk();
    let broker = start(&disk, 10_000);
    let events = broker.exchange::<u32>("events").declare(ExchangeKind::Fanout).unwrap();
    broker.queue("jobs").durable().bind(&events, "").declare().unwrap();
    broker.flush().unwrap();
    let syncs = |publish: &dyn Fn()| {
        let before = disk.state().syncs;
        publish();
        disk.state().syncs - before
    };
    assert_eq!(syncs(&|| _ = events.publish("", 0).unwrap()), 1);
    assert_eq!(syncs(&|| _ = events.publish_batch((0..1000).map(|n| ("", n))).unwrap()), 1);

    // The disk stands still until every task has handed in its message.
    let tasks = || {
        let (state, publishes) = (disk.state(), (0..500).map(|n| Box::pin(events.publish_async("", n))));
        let mut publishes = Vec::from_iter(publishes);
        publishes
            .iter_mut()
            .for_each(|publish| assert!(block_on(futures_lite::future::poll_once(publish)).is_none()));
        drop(state);
        block_on(futures_util::future::try_join_all(publishes)).unwrap();
    };
    assert!(syncs(&tasks) <= 2);
}

#[test]
fn a_shutdown_that_cannot_write_the_store_is_not_clean() {
    let disk = new_disk();
    let rig = Rig::start(&disk);
    rig.events.publish("", 1).unwrap();
    disk.fail(0, FOR_EVER);
    rig.take_all();
    let report = rig.broker.shutdown(std::time::Duration::ZERO);
    assert_eq!((report.is_clean(), report.total()), (false, 0));
    assert!(report.to_string().starts_with("0 left; the store could not be written: "), "{report}");
}

#[test]
fn a_full_disk_refuses_publishes_reopens_drains_and_recovers() {
    let declare = |disk| start(disk, 10_000).queue::<String>("jobs").durable().declare().unwrap();
    let (disk, body) = (new_disk(), |n: usize| format!("{n:<1000}"));
    disk.state().capacity = Some(1 << 20);
    let jobs = declare(&disk);
    let (stored, refused) = (0..).find_map(|n| Some((n, jobs.send(body(n)).err()?))).unwrap();
    let Error::Storage(StorageError::Io { cause, .. }) = refused.error() else { panic!("{refused}") };
    assert_eq!((cause.kind(), refused.into_body()), (io::ErrorKind::StorageFull, body(stored)));
    drop(jobs);

    // Another program takes whatever is left.
    let used = disk.state().used();
    disk.state().capacity = Some(used);
    let jobs = declare(&disk);
    (0..stored).for_each(|n| assert_eq!(jobs.try_recv().unwrap().ack_into_body(), body(n)));
    drop(jobs);

    let jobs = declare(&disk);
    assert_eq!(jobs.stats().held(), 0);
    (0..stored / 2).for_each(|n| _ = jobs.send(body(n)).unwrap());
}

#[test]
fn on_a_full_disk_a_queue_that_cannot_be_written_holds_back_no_ack_of_a_dead_letter() {
    let disk = new_disk();
    let broker = start(&disk, 10);
    let review = broker.queue::<u32>("review").declare().unwrap();
    let jobs = broker.queue("jobs").durable().dead_letter_to(&review).declare().unwrap();
    let large = broker.queue("large").durable().declare().unwrap();
    jobs.send(1).unwrap();
    disk.state().capacity = Some(0);
    // This record needs a new segment, which ends the present segment. No later record can be written.
    large.send("x".repeat(1 << 20)).unwrap_err();
    broker.queue::<u32>("late").durable().declare().unwrap();

    jobs.try_recv().unwrap().reject();
    review.try_recv().unwrap().ack();
    broker.flush().unwrap_err();
    let disk = disk.after_kill();
    disk.state().capacity = None;
    assert_eq!(start(&disk, 10).undeclared_queues()[0].messages, 0);
}

#[test]
fn a_power_cut_at_any_step_loses_no_confirmed_message_and_splits_no_move() {
    let declare = |disk: &SimulatedDisk| {
        let broker = start(disk, 100);
        let jobs = broker.queue::<u32>("jobs").durable().dead_letter("").dead_letter_key("review");
        (jobs.declare().unwrap(), broker.queue::<u32>("review").durable().declare().unwrap())
    };
    let (disk, mut random, mut confirmed) = (new_disk(), fastrand::Rng::with_seed(1), BTreeSet::new());
    let (jobs, _review) = declare(&disk);
    disk.record_power_cuts(1);
    for n in 0..40 {
        jobs.send(n).unwrap();
        for cut in disk.take_power_cuts() {
            let (jobs, review) = declare(&cut);
            let found = [bodies(&jobs), bodies(&review)].concat();
            let distinct = BTreeSet::from_iter(found.iter().copied());
            assert!(distinct.len() == found.len() && distinct.is_superset(&confirmed), "{found:?}");
        }
        confirmed.insert(n);
        let job = jobs.try_recv().unwrap();
        match random.u8(..3) {
            0 => _ = confirmed.remove(&job.ack_into_body()),
            1 => job.reject(),
            _ => job.requeue(),
        }
    }
}
