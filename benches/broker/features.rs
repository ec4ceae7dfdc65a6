//! What each queue option costs, with few messages pending and with many.

use std::cell::LazyCell;
use std::time::Duration;

use criterion::Criterion;
use leveret::{Broker, ExchangeKind, ManualClock, Overflow, Queue, QueueBuilder};

use crate::{BURST, ack_one, bursts, group};

const HOUR: Duration = Duration::from_secs(3600);

pub fn all(criterion: &mut Criterion) {
    for (name, pending) in [("a thousand", 1_000), ("a million", 1_000_000)] {
        options(criterion, name, pending);
    }
    overflow(criterion);
    failures(criterion);
}

/// Spreads numbers evenly and without order.
fn scatter(n: u64) -> u64 {
    n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

fn options(criterion: &mut Criterion, name: &str, pending: u64) {
    type Option = fn(QueueBuilder<u64>) -> QueueBuilder<u64>;
    type Send = fn(&Queue<u64>, u64);
    let send: Send = |queue, n| _ = queue.send(n).unwrap();
    let delayed = |queue: &Queue<u64>, n, delay| _ = queue.message(n).delay(delay).publish().unwrap();
    let cases: [(&str, Option, Send); 8] = [
        ("plain", |queue| queue, send),
        ("queue ttl", |queue| queue.ttl(HOUR), send),
        ("message ttl", |queue| queue, |queue, n| _ = queue.message(n).ttl(HOUR).publish().unwrap()),
        (
            "scattered ttl",
            |queue| queue,
            |queue, n| {
                queue.message(n).ttl(HOUR + Duration::from_micros(scatter(n))).publish().unwrap();
            },
        ),
        (
            "priority",
            |queue| queue.max_priority(9),
            |queue, n| {
                queue.message(n).priority((scatter(n) % 10) as u8).publish().unwrap();
            },
        ),
        ("100 ordering keys", |queue| queue.ordered_by(|n| scatter(*n) % 100), send),
        ("unique ordering keys", |queue| queue.ordered_by(|n| *n), send),
        ("weight", |queue| queue.max_weight(usize::MAX, |_| 8), send),
    ];

    let group = &mut group(criterion, &format!("{name} pending"), BURST);
    let declare =
        |option: Option| option(Broker::new().queue("jobs").capacity(usize::MAX)).declare().unwrap();
    for (name, option, send) in cases {
        // Filled on first use, so that a filtered run does not pay for the others.
        let filled = LazyCell::new(|| {
            let queue = declare(option);
            (0..pending).for_each(|n| send(&queue, n));
            queue
        });
        let (mut next, mut consumer) = (pending.., None);
        let publish = |_| send(&filled, next.next().unwrap());
        bursts(group, name, publish, || ack_one(consumer.get_or_insert_with(|| filled.subscribe().unwrap())));
    }

    // Those pending are far from due, and the clock moves once per burst.
    let clock = ManualClock::new();
    let waiting = LazyCell::new(|| {
        let broker = Broker::builder().clock(clock.clone()).build().unwrap();
        let queue = broker.queue("jobs").capacity(usize::MAX).declare().unwrap();
        (0..pending).for_each(|n| delayed(&queue, n, HOUR));
        queue
    });
    group.bench_function("delay", |bencher| {
        let (queue, tick) = (&*waiting, Duration::from_micros(1));
        let mut consumer = queue.subscribe().unwrap();
        bencher.iter(|| {
            (0..BURST).for_each(|n| delayed(queue, n, tick));
            clock.advance(tick);
            (0..BURST).for_each(|_| ack_one(&mut consumer));
        });
    });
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

/// An element is one message that fails once, and is then acknowledged.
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
}
