//! What a full queue and a failed delivery cost. `benches/scheduling.rs` has the other options.

use std::time::Duration;

use criterion::Criterion;
use leveret::{Broker, ExchangeKind, ManualClock, Overflow};

use crate::{BURST, ack_one, bursts, group};

pub fn all(criterion: &mut Criterion) {
    overflow(criterion);
    failures(criterion);
}

/// An element is one send to a full queue.
fn overflow(criterion: &mut Criterion) {
    let group = &mut group(criterion, "full queue", BURST);
    for overflow in [Overflow::Block, Overflow::DropOldest, Overflow::DropNewest] {
        let queue =
            Broker::new().queue("jobs").capacity(BURST as usize).overflow(overflow).declare().unwrap();
        bursts(group, &format!("{overflow:?}"), |n| _ = std::hint::black_box(queue.try_send(n)), || {});
    }
}

/// An element is one message that fails once and is then acknowledged, or that expires.
fn failures(criterion: &mut Criterion) {
    let group = &mut group(criterion, "failure", BURST);
    let broker = Broker::new();
    let failed = broker.exchange::<u64>("failed").declare(ExchangeKind::Fanout).unwrap();
    let mut review = broker.queue("review").bind(&failed, "").declare().unwrap().subscribe().unwrap();
    let jobs = broker.queue::<u64>("jobs").dead_letter("failed").declare().unwrap();
    let (mut worker, send) = (jobs.subscribe().unwrap(), |n| _ = jobs.send(n).unwrap());
    bursts(group, "requeue", send, || {
        worker.recv().unwrap().requeue();
        ack_one(&mut worker);
    });
    bursts(group, "dead letter", send, || {
        worker.recv().unwrap().reject();
        ack_one(&mut review);
    });

    let (clock, brief) = (ManualClock::new(), Duration::from_millis(1));
    let stale =
        Broker::builder().clock(clock.clone()).build().unwrap().queue("stale").ttl(brief).declare().unwrap();
    bursts(group, "expiry", |n| _ = stale.send(n).unwrap(), || clock.advance(brief));
}
