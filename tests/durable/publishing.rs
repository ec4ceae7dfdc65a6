//! Publishes on their way to the disk.

use std::pin::pin;
use std::thread;

use futures_lite::future::{block_on, poll_once};
use futures_util::future::join_all;
use leveret::{Broker, Error, Exchange, ExchangeKind, Overflow, Queue};

use crate::support::{PATIENCE, Site, drain, durable, seconds};

/// A fanout to two durable queues and one in memory.
fn fanout(broker: &Broker) -> (Exchange<u32>, [Queue<u32>; 3]) {
    let events = broker.exchange("events").declare(ExchangeKind::Fanout).unwrap();
    let queues = [durable(broker, "a"), broker.queue("memory").declare().unwrap(), durable(broker, "b")];
    queues.iter().for_each(|queue| queue.bind(&events, "").unwrap());
    (events, queues)
}

#[test]
fn threads_tasks_and_batches_reach_every_queue_in_one_order_which_is_the_stored_one() {
    let site = Site::new();
    let (events, [a, memory, b]) = fanout(&site.start());
    thread::scope(|scope| {
        let events = &events;
        for start in [0, 100, 200] {
            scope.spawn(move || (start..start + 100).for_each(|n| _ = events.publish("", n).unwrap()));
        }
        scope.spawn(|| events.publish_batch((300..1000).map(|n| ("", n))).unwrap());
        let receipts = block_on(join_all((1000..1100).map(|n| events.publish_async("", n))));
        assert!(receipts.into_iter().all(|receipt| receipt.unwrap().queued == 3));
    });
    let order = drain(&memory);
    assert_eq!((order.len(), drain(&a)), (1100, order.clone()));
    assert!(order.iter().filter(|n| (300..1000).contains(*n)).is_sorted());
    drop((events, a, memory, b));

    let (_, [a, memory, b]) = fanout(&site.start());
    assert_eq!((drain(&a), drain(&memory), drain(&b)), (vec![], vec![], order));
}

#[test]
fn one_full_queue_keeps_the_message_from_all_and_from_the_disk() {
    let site = Site::new();
    let broker = site.start();
    let (events, queues) = fanout(&broker);
    let small = broker.queue("small").capacity(1).bind(&events, "").declare().unwrap();
    events.publish("", 1).unwrap();
    assert_eq!(events.try_publish("", 2).unwrap_err().into_body(), 2);
    assert_eq!(queues.each_ref().map(|queue| queue.stats().accepted), [1; 3]);
    drop((broker, events, queues, small));
    assert_eq!(fanout(&site.start()).1.each_ref().map(drain), [vec![1], vec![], vec![1]]);
}

#[test]
fn publishes_in_flight_count_against_capacity_and_weight() {
    let site = Site::new();
    let broker = site.start();
    let counted = broker.queue("counted").durable().capacity(3).declare().unwrap();
    let weighed = broker.queue("weighed").durable().max_weight(35, |_: &u8| 10).declare().unwrap();
    for queue in [counted, weighed] {
        let outcomes =
            block_on(join_all((0..9).map(|n| queue.message(n).timeout(seconds(0)).publish_async())));
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 3);
        assert_eq!(drain(&queue), [0, 1, 2]);
    }
}

#[test]
fn a_queue_that_drops_the_newest_does_not_store_it() {
    let site = Site::new();
    let start = || {
        let broker = site.start();
        let (events, [a, ..]) = fanout(&broker);
        let lossy = broker.queue("lossy").durable().capacity(1).overflow(Overflow::DropNewest);
        (lossy.bind(&events, "").declare().unwrap(), a, events)
    };
    let (lossy, a, events) = start();
    let receipt = events.publish_batch([("", 1), ("", 2)]).unwrap();
    assert_eq!((receipt.queued, receipt.dropped, lossy.stats().dropped), (7, 1, 1));
    drop((lossy, a, events));

    let (lossy, a, _) = start();
    assert_eq!((drain(&lossy), drain(&a)), (vec![1], vec![1, 2]));
}

#[test]
fn a_publish_cancelled_after_admission_stays_published_and_is_waited_for() {
    let site = Site::new();
    let broker = site.start();
    let jobs = durable(&broker, "jobs");
    let mut consumer = jobs.subscribe().unwrap();
    for n in 0..50_u32 {
        _ = block_on(poll_once(jobs.send_async(n)));
        assert!(broker.wait_idle(seconds(0)).is_err(), "message {n} is on its way");
        assert_eq!(consumer.recv_timeout(PATIENCE).unwrap().ack_into_body(), n);
    }
    _ = block_on(poll_once(jobs.send_async(50)));
    broker.close();
    assert_eq!(consumer.recv().unwrap().ack_into_body(), 50);
}

#[test]
fn a_publish_cancelled_while_it_waits_for_room_publishes_nothing() {
    let site = Site::new();
    let jobs = site.start().queue("jobs").durable().capacity(1).declare().unwrap();
    jobs.send(1_u8).unwrap();
    assert!(block_on(poll_once(jobs.send_async(2))).is_none());
    drop(jobs);
    assert_eq!(drain(&site.jobs::<u8>()), [1]);
}

#[test]
fn a_queue_deleted_under_a_publish_in_flight_keeps_nothing() {
    let site = Site::new();
    let broker = site.start();
    for _ in 0..20 {
        let jobs = durable::<u8>(&broker, "jobs");
        let mut publish = pin!(jobs.send_async(1));
        let early = block_on(poll_once(&mut publish));
        broker.delete_queue("jobs").unwrap();
        early.unwrap_or_else(|| block_on(publish)).unwrap();
        assert_eq!((jobs.stats().accepted, jobs.stats().purged), (1, 1));
    }
    drop(broker);
    assert_eq!(site.start().undeclared_queues(), []);
}

#[test]
fn a_batch_larger_than_its_queue_goes_through_as_room_is_made() {
    let site = Site::new();
    let broker = site.start();
    let events = broker.exchange::<u32>("events").declare(ExchangeKind::Fanout).unwrap();
    let jobs = broker.queue("jobs").durable().capacity(50).bind(&events, "").declare().unwrap();
    let consumer = jobs.listen().unwrap();
    let reader = thread::spawn(|| consumer.into_iter().take(1000).map(|job| job.into_body()).eq(0..1000));
    assert_eq!(events.publish_batch((0..1000).map(|n| ("", n))).unwrap().published, 1000);
    assert!(reader.join().unwrap());
}

#[test]
fn a_batch_keeps_its_order_where_only_some_keys_reach_the_disk() {
    let site = Site::new();
    let broker = site.start();
    let events = broker.exchange::<u32>("events").declare(ExchangeKind::Topic).unwrap();
    let all = broker.queue("all").bind(&events, "#").declare().unwrap();
    broker.queue("even").durable().bind(&events, "even").declare().unwrap();
    let batch = (0..600).map(|n| (if n % 2 == 0 { "even" } else { "odd" }, n));
    assert_eq!(block_on(events.publish_batch_async(batch)).unwrap().queued, 900);
    assert_eq!(drain(&all), Vec::from_iter(0..600));
}

#[test]
fn a_batch_stores_what_came_before_a_refusal_and_hands_back_the_rest() {
    let site = Site::new();
    let broker = site.start();
    let events = broker.exchange("events").declare(ExchangeKind::Fanout).unwrap();
    broker.queue("jobs").durable().bind(&events, "").declare().unwrap();
    let error = events.publish_batch([("a", Some(Some(1_u8))), ("b", Some(None)), ("c", None)]).unwrap_err();
    assert!(matches!(error.error(), Error::Unstorable { queue, .. } if queue == "jobs"));
    assert_eq!(error.published(), 1);
    assert_eq!(error.into_rest(), [("b".into(), Some(None)), ("c".into(), None)]);
    drop((broker, events));
    assert_eq!(drain(&site.jobs::<Option<Option<u8>>>()), [Some(Some(1))]);
}

#[test]
fn a_batch_whose_iterator_panics_gives_its_room_back() {
    let site = Site::new();
    let broker = site.start();
    let (events, [a, ..]) = fanout(&broker);
    let batch = (0..1000).map(|n| if n < 300 { ("", n) } else { panic!("no more") });
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| events.publish_batch(batch))).is_err());
    assert_eq!(a.stats().accepted as usize, drain(&a).len());
    drain(&broker.queue::<u32>("b").open().unwrap());
    drain(&broker.queue::<u32>("memory").open().unwrap());
    broker.wait_idle(seconds(0)).unwrap();
}

#[test]
fn a_waker_may_publish_to_a_durable_queue() {
    struct Echo(Queue<u8>);
    impl std::task::Wake for Echo {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.send(2).unwrap();
        }
    }
    let site = Site::new();
    let broker = site.start();
    let (jobs, echoes) = (durable::<u8>(&broker, "jobs"), durable::<u8>(&broker, "echoes"));
    let waker = std::sync::Arc::new(Echo(echoes.clone())).into();
    let mut consumer = jobs.subscribe().unwrap();
    let mut receive = pin!(consumer.recv_async());
    assert!(receive.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());

    block_on(jobs.send_async(1)).unwrap();
    assert_eq!(echoes.listen().unwrap().recv_timeout(PATIENCE).unwrap().into_body(), 2);
}
