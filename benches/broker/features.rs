//! What a full queue, a failed delivery, a mapping, a current value and an id cost. `benches/scheduling.rs` has the other options.

use std::time::Duration;

use criterion::Criterion;
use leveret::{Broker, ExchangeKind, ManualClock, Overflow};

use crate::{BURST, ack_one, bursts, group};

pub fn all(criterion: &mut Criterion) {
    overflow(criterion);
    failures(criterion);
    subscriptions(criterion);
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

fn subscriptions(criterion: &mut Criterion) {
    let group = &mut group(criterion, "subscription", BURST);
    let (broker, keys) = (Broker::new(), Vec::from_iter((0..BURST).map(|n| format!("fx.{n}"))));
    let events = broker.exchange::<u64>("events").declare(ExchangeKind::Topic).unwrap();
    let mapped = broker.queue("mapped").bind_map(&events, "#", |n| u32::try_from(*n).ok());
    let mut consumer = mapped.declare().unwrap().subscribe().unwrap();
    bursts(group, "bind_map", |n| _ = events.publish("paid", n).unwrap(), || ack_one(&mut consumer));

    let prices = broker.exchange::<u64>("prices").retain(10_000).declare(ExchangeKind::Topic).unwrap();
    let publish = |n| _ = prices.publish(&keys[n as usize], n).unwrap();
    bursts(group, "retain", publish, || {});
    let mut watcher = prices.watch(["fx.*"]).unwrap();
    while watcher.try_recv().is_ok() {}
    bursts(group, "watch", publish, || _ = watcher.recv().unwrap());

    let webhooks = broker.queue("webhooks").deduplicate(Duration::from_millis(10)).declare().unwrap();
    let (mut consumer, mut ids) = (webhooks.subscribe().unwrap(), 0_u64..);
    let send = |n| _ = webhooks.message(n).id(ids.next().unwrap().to_string()).publish().unwrap();
    bursts(group, "deduplicate", send, || ack_one(&mut consumer));
}
