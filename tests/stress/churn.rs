//! Changes of topology under the publishers' feet.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use leveret::ExchangeKind;

use crate::audit::check_balance;
use crate::job::{Job, Tag, survive};
use crate::rig::Stage;

/// Checks that a publish obeys the bind or unbind just before it, directly and through a second exchange.
pub fn probe_bindings(Stage { broker, jobs, census, .. }: &Stage) {
    let reached = || {
        let probe = Job { tag: Tag::default(), is_fragile: false, census: Arc::clone(census) };
        jobs.publish("probe", probe).unwrap().queued
    };
    let queue = broker.temporary_queue().bind(jobs, "probe").declare().unwrap();
    assert_eq!(reached(), 1);
    queue.unbind(jobs, "probe").unwrap();
    assert_eq!(reached(), 0);

    let relay = broker.exchange("relay").auto_delete().declare(ExchangeKind::Direct).unwrap();
    relay.bind(jobs, "*").unwrap();
    assert_eq!(reached(), 0);
    queue.bind(&relay, "probe").unwrap();
    assert_eq!((reached(), queue.stats().ready), (1, 2));
    drop(queue);
    assert_eq!(reached(), 0);
}

/// Binds a queue that fills at once and blocks every publisher, then frees them in one way or another.
pub fn get_in_the_way(Stage { broker, jobs, .. }: &Stage) {
    let queue =
        broker.temporary_queue().capacity(fastrand::usize(1..4)).bind(jobs, "job.#").declare().unwrap();
    let mut consumer = queue.subscribe().unwrap();
    let held = consumer.recv_timeout(Duration::from_micros(200));
    thread::yield_now();
    match fastrand::u8(..4) {
        0 => queue.unbind(jobs, "job.#").unwrap(),
        1 => _ = broker.delete_queue(queue.name()).unwrap(),
        2 => _ = queue.purge().unwrap(),
        _ => {}
    }
    drop(consumer);
    survive(|| held.map(|delivery| if fastrand::bool() { delivery.ack() } else { delivery.requeue() }));

    let stats = queue.stats();
    check_balance(&stats);
    assert_eq!(stats.held(), 0);
}
