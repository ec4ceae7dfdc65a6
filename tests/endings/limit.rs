//! The 30 s for which a consumer of a closed queue waits for a delivery to be settled. That is real
//! time, so one test waits for every case at once.

use std::thread;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use leveret::{Broker, Consumer, Delivery, Queue, RecvError};

use crate::log::{logged, logging};
use crate::receivers::{Receiver, WAYS, Way};
use crate::support::*;

const LIMIT: Duration = secs(30);

type Collect = fn(Consumer<u32>) -> Vec<Delivery<u32>>;

fn queue_with_jobs(broker: &Broker, name: &str) -> Queue<u32> {
    let queue = broker.queue(name).declare().unwrap();
    fill(&queue, 0..3);
    queue
}

#[test]
fn only_a_handler_waits_for_ever_for_deliveries_that_nobody_settles() -> Outcome {
    let (broker, clock) = logging();
    let (finished, done) = crossbeam_channel::unbounded();
    let (ended, ends) = crossbeam_channel::unbounded();
    let mut names = Vec::new();
    let mut spawn = |queue: &Queue<u32>, work: Box<dyn FnOnce() + Send>| {
        let (name, ended) = (queue.name().to_owned(), ended.clone());
        names.push(name.clone());
        thread::spawn(move || {
            work();
            ended.send((name, Instant::now())).unwrap();
        });
    };

    // Code that holds its own deliveries while it waits for the end.
    let collectors: [(&str, Collect); 4] = [
        ("collect", |consumer| consumer.into_iter().collect()),
        ("collect a stream", |consumer| smol::block_on(consumer.collect())),
        ("chunks", |consumer| smol::block_on(consumer.chunks(10).next()).unwrap()),
        ("at its prefetch limit", |consumer| consumer.prefetch(3).into_iter().collect()),
    ];
    for (name, collect) in collectors {
        let queue = queue_with_jobs(&broker, name);
        let consumer = queue.subscribe()?;
        let work = move || {
            assert_eq!(
                Vec::from_iter(collect(consumer).into_iter().map(|job| job.ack_into_body())),
                [0, 1, 2]
            )
        };
        spawn(&queue, Box::new(work));
    }

    // Every receiver, beside deliveries that other code holds.
    let (mut held, mut handlers) = (Vec::new(), Vec::new());
    for way in WAYS {
        let queue = queue_with_jobs(&broker, &format!("beside {way:?}"));
        let (deliveries, receiver) = (take::<_, 3>(&queue), Receiver::new(way, &queue, finished.clone()));
        if let Way::Handler | Way::AsyncHandler = way {
            handlers.push((queue, deliveries, background(|| receiver.run())));
        } else {
            spawn(&queue, Box::new(|| receiver.run()));
            held.push(deliveries);
        }
    }

    let renewed = queue_with_jobs(&broker, "renewed");
    let ([first, _second, _third], mut consumer) = (take(&renewed), renewed.subscribe()?);
    spawn(&renewed, Box::new(move || assert_eq!(consumer.recv().unwrap_err(), RecvError::Closed)));

    let closed_at = Instant::now();
    broker.close();
    clock.advance(secs(3600));
    assert!(ends.recv_timeout(secs(1)).is_err(), "the manual clock must not end the wait");
    let settled_at = Instant::now();
    first.ack();

    for _ in &names {
        let (name, at) = ends.recv_timeout(LIMIT + PATIENCE)?;
        assert!(at - if name == "renewed" { settled_at } else { closed_at } >= LIMIT, "{name} ended early");
        let log = logged(&name);
        assert!(
            matches!(&log[..], [line] if line.contains("`recv_batch`") && line.contains("`handle`")),
            "{name}: {log:?}"
        );
    }

    for (queue, deliveries, handling) in handlers {
        assert!(queue.stats().consumers > 0 && logged(queue.name()).is_empty(), "{} ended", queue.name());
        deliveries.into_iter().for_each(|job| job.requeue());
        handling.finish();
        assert_eq!((done.try_iter().count(), books(&queue)), (3, "3 acked".into()));
    }
    Ok(())
}
