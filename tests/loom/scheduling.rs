//! A message with a deadline, a delay, a priority or a key keeps its turn, and wakes whoever waits.

use std::time::Duration;

use leveret::{Broker, Queue};
use loom::future::block_on;
use loom::sync::Arc;
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::{Acquire, Release};

use crate::{FOREVER, Waiting, drain, join, model, spawn, spawn_with, timed_broker};

const SECOND: Duration = Duration::from_secs(1);

fn queue_with_one_key(broker: &Broker) -> Queue<u32> {
    broker.queue("jobs").ordered_by(|_| "one key").declare().unwrap()
}

fn take(queue: &Queue<u32>) -> u32 {
    queue.try_recv().unwrap().ack_into_body()
}

#[test]
fn a_receive_sees_a_higher_priority_whose_publish_has_returned() {
    model(|broker| {
        let queue = broker.queue("jobs").max_priority(3).declare().unwrap();
        (0..2).for_each(|_| _ = queue.try_send(0).unwrap());
        queue.message(1).priority(1).publish().unwrap();
        let published = Arc::new(AtomicBool::new(false));

        let publisher = spawn_with(&(queue.clone(), Arc::clone(&published)), |(queue, published)| {
            queue.message(2).priority(2).publish().unwrap();
            published.store(true, Release);
        });
        let mut taken = Vec::new();
        for _ in 0..2 {
            let has_returned = published.load(Acquire);
            taken.push(take(&queue));
            assert!(taken.contains(&2) || !has_returned, "{taken:?}");
        }
        join(publisher);
        taken.push(take(&queue));
        assert!(matches!(taken[..], [2, 1, 0] | [1, 2, 0] | [1, 0, 2]), "{taken:?}");
    });
}

#[test]
fn a_consumer_gets_a_message_that_arrives_as_its_key_is_freed() {
    model(|broker| {
        let queue = queue_with_one_key(&broker);
        let mut consumer = queue.subscribe().unwrap();
        queue.try_send(1).unwrap();
        let first = queue.try_recv().unwrap();

        let worker = spawn(move || first.ack());
        let publisher = spawn_with(&queue, |queue| queue.try_send(2).unwrap());
        let second = block_on(consumer.recv_async()).unwrap();
        assert_eq!(queue.stats().acked, 1);
        assert_eq!(second.ack_into_body(), 2);
        join(worker);
        join(publisher);
    });
}

#[test]
fn a_batch_ack_wakes_a_consumer_for_each_key() {
    model(|broker| {
        let queue = broker.queue::<u32>("jobs").ordered_by(|job| job % 2).declare().unwrap();
        let [mut holder, mut early, mut late] = [(); 3].map(|()| queue.subscribe().unwrap());
        (1..=4).for_each(|job| _ = queue.try_send(job).unwrap());
        let batch = block_on(holder.recv_batch_async(4)).unwrap();
        assert_eq!(batch.len(), 2);
        let early = Waiting::new(early.recv_async());

        let worker = spawn(move || batch.ack());
        assert_eq!(block_on(late.recv_async()).unwrap().ack_into_body(), 3);
        join(worker);
        assert_eq!(early.finish().unwrap().ack_into_body(), 4);
    });
}

#[test]
fn an_ack_that_frees_a_key_wakes_wait_idle() {
    model(|broker| {
        let queue = queue_with_one_key(&broker);
        queue.try_send(1).unwrap();
        let delivery = queue.try_recv().unwrap();

        let worker = spawn(move || delivery.ack());
        block_on(broker.wait_idle_async(FOREVER)).unwrap();
        let stats = queue.stats();
        assert_eq!((stats.acked, stats.unsettled), (1, 0));
        join(worker);
    });
}

#[test]
fn a_take_from_the_schedule_frees_a_blocked_publisher() {
    model(|broker| {
        let queue = broker.queue("jobs").max_priority(3).capacity(1).declare().unwrap();
        queue.try_send(0).unwrap();

        let publisher = spawn_with(&queue, |queue| block_on(queue.send_async(1)).unwrap());
        assert_eq!(take(&queue), 0);
        join(publisher);
        assert_eq!(drain(&queue), [1]);
    });
}

#[test]
fn plain_messages_keep_their_places_among_those_with_a_deadline() {
    model(|_| {
        let (broker, _clock) = timed_broker();
        let queue = broker.queue("jobs").declare().unwrap();
        let mut consumer = queue.subscribe().unwrap();
        queue.message(9).delay(SECOND).publish().unwrap();
        queue.try_send(0).unwrap();
        consumer.try_recv().unwrap().ack();
        queue.try_send(1).unwrap();
        queue.message(2).ttl(2 * SECOND).publish().unwrap();

        let publisher = spawn_with(&queue, |queue| {
            queue.try_send(3).unwrap();
            queue.message(4).ttl(2 * SECOND).publish().unwrap();
            queue.try_send(5).unwrap();
        });
        for job in 1..=5 {
            assert_eq!(block_on(consumer.recv_async()).unwrap().ack_into_body(), job);
        }
        join(publisher);
    });
}

#[test]
fn a_receive_that_is_ahead_of_the_alarm_gets_no_expired_message() {
    model(|_| {
        let (broker, clock) = timed_broker();
        let queue = broker.queue("jobs").ttl(SECOND).declare().unwrap();
        queue.try_send(1).unwrap();

        let receiver = spawn_with(&(queue.clone(), clock.clone()), |(queue, clock)| {
            let has_expired = clock.elapsed() >= SECOND;
            let taken = queue.try_recv().map(|delivery| delivery.ack()).is_ok();
            assert!(!(taken && has_expired));
        });
        clock.advance(SECOND);
        join(receiver);
        let stats = queue.stats();
        assert_eq!(stats.acked + stats.expired, 1);
    });
}

#[test]
fn a_deadline_that_arrives_as_the_alarm_rings_gets_the_next_alarm() {
    model(|_| {
        let (broker, clock) = timed_broker();
        // Looking at `jobs` would run what is due, alarm or no alarm. So its dead letters tell.
        let expired = broker.queue::<u32>("expired").declare().unwrap();
        let jobs = broker.queue::<u32>("jobs").dead_letter("").dead_letter_key("expired").declare().unwrap();
        jobs.message(1).delay(SECOND).publish().unwrap();

        let publisher = spawn_with(&jobs, |jobs| jobs.message(2).ttl(2 * SECOND).publish().unwrap());
        clock.advance(SECOND);
        join(publisher);
        clock.advance(2 * SECOND);
        assert_eq!(drain(&expired), [2]);
    });
}
