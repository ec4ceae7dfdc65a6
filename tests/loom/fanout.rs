//! A publish to several queues is all or nothing, and in one order.
//!
//! A stream of publishes along one route shares a single lock, so it has models of its own.

use leveret::{Broker, Exchange, QueueBuilder};
use loom::future::block_on;

use crate::{drain, fanout, join, model, spawn_with};

type Options = fn(QueueBuilder<u32>) -> QueueBuilder<u32>;

const PLAIN: Options = |queue| queue;
/// Every message needs a stamp.
const RANKED: Options = |queue| queue.max_priority(3);

fn race_for_the_last_place(broker: &Broker, options: Options) {
    let [first, last] =
        ["first", "last"].map(|name| options(broker.queue(name)).capacity(1).declare().unwrap());
    let exchange = fanout(broker, "both", &[&first, &last]);

    let rival = spawn_with(&last, |last| last.try_send(2).is_ok());
    let published = exchange.try_publish("", 1).is_ok();
    assert_ne!(published, join(rival));
    let expected = if published { (vec![1], vec![1]) } else { (vec![], vec![2]) };
    assert_eq!((drain(&first), drain(&last)), expected);
}

#[test]
fn a_fanout_is_all_or_nothing() {
    model(|broker| race_for_the_last_place(&broker, PLAIN));
}

#[test]
fn a_stamped_fanout_is_all_or_nothing() {
    model(|broker| race_for_the_last_place(&broker, RANKED));
}

/// Two exchanges, whose queues are bound in opposite orders.
/// Returns how many messages each queue got.
fn race_two_fanouts(broker: &Broker, options: Options, publish: fn(&Exchange<u32>, u32)) -> usize {
    let [first, last] = ["first", "last"].map(|name| options(broker.queue(name)).declare().unwrap());
    let ours = fanout(broker, "ours", &[&first, &last]);
    let theirs = fanout(broker, "theirs", &[&last, &first]);

    let rival = spawn_with(&theirs, move |theirs| publish(theirs, 2));
    publish(&ours, 1);
    join(rival);
    let order = drain(&first);
    assert!(order.len() >= 2);
    assert_eq!(order, drain(&last));
    order.len()
}

#[test]
fn two_queues_admit_a_stamped_publish_and_a_stamped_batch_in_the_same_order() {
    model(|broker| {
        let count = race_two_fanouts(&broker, RANKED, |exchange, job| match job {
            1 => _ = exchange.message("", 1).priority(1).publish().unwrap(),
            _ => _ = exchange.publish_batch([("", 2), ("", 3), ("", 4)]).unwrap(),
        });
        assert_eq!(count, 4);
    });
}

#[test]
fn two_queues_admit_two_publishes_in_the_same_order() {
    model(|broker| {
        _ = race_two_fanouts(&broker, PLAIN, |exchange, job| _ = exchange.try_publish("", job).unwrap())
    });
}

#[test]
fn two_queues_admit_two_publishes_with_properties_in_the_same_order() {
    model(|broker| {
        race_two_fanouts(&broker, PLAIN, |exchange, job| {
            exchange.message("", job).priority(1).try_publish().unwrap();
        });
    });
}

#[test]
fn two_queues_admit_two_batches_in_the_same_order() {
    model(|broker| {
        race_two_fanouts(&broker, PLAIN, |exchange, job| {
            _ = exchange.publish_batch([("a", job), ("b", job)]).unwrap()
        });
    });
}

#[test]
fn two_queues_admit_two_streams_in_the_same_order() {
    model(|broker| {
        race_two_fanouts(&broker, PLAIN, |exchange, job| {
            (0..2).for_each(|more| _ = exchange.try_publish("", 10 * job + more).unwrap());
        });
    });
}

#[test]
fn a_stream_of_fanouts_wakes_a_consumer() {
    model(|broker| {
        let [first, last] = ["first", "last"].map(|name| broker.queue(name).declare().unwrap());
        let (exchange, mut consumer) = (fanout(&broker, "both", &[&first, &last]), last.subscribe().unwrap());

        let publisher = spawn_with(&exchange, |exchange| {
            (1..=2).for_each(|job| _ = exchange.try_publish("", job).unwrap())
        });
        for job in 1..=2 {
            assert_eq!(block_on(consumer.recv_async()).unwrap().ack_into_body(), job);
        }
        join(publisher);
        assert_eq!(drain(&first), [1, 2]);
    });
}

#[test]
fn a_stream_of_fanouts_shares_the_last_place_with_another_publish() {
    model(|broker| {
        let [first, last] = ["first", "last"].map(|name| broker.queue(name).capacity(8).declare().unwrap());
        let exchange = fanout(&broker, "both", &[&first, &last]);
        (0..7).for_each(|job| _ = exchange.try_publish("", job).unwrap());

        let rival = spawn_with(&last, |last| last.try_send(8).is_ok());
        let published = (0..2).filter(|_| exchange.try_publish("", 7).is_ok()).count();
        assert_eq!(published + usize::from(join(rival)), 1);
        assert_eq!((drain(&first).len(), drain(&last).len()), (7 + published, 8));
    });
}
