//! No publisher waits for room that it could have, or goes by a route that is out of date.

use leveret::{Broker, Exchange, ExchangeKind};
use loom::future::block_on;

use crate::{Waiting, drain, fanout, full_queue, join, model, spawn_with};

#[test]
fn a_receive_wakes_a_blocked_publisher() {
    model(|broker| {
        let queue = full_queue(&broker);

        let publisher = spawn_with(&queue, |queue| block_on(queue.send_async(1)).unwrap());
        queue.try_recv().unwrap().ack();
        join(publisher);
        assert_eq!(drain(&queue), [1]);
    });
}

#[test]
fn a_cancelled_publish_sends_nothing_and_passes_its_room_on() {
    model(|broker| {
        let queue = full_queue(&broker);
        let (leaving, staying) = (Waiting::new(queue.send_async(1)), Waiting::new(queue.send_async(2)));

        let consumer = spawn_with(&queue, |queue| queue.try_recv().unwrap().ack());
        drop(leaving);
        join(consumer);
        staying.finish().unwrap();
        assert_eq!(drain(&queue), [2]);
    });
}

#[test]
fn room_made_for_a_blocked_publisher_is_not_taken_by_another() {
    model(|broker| {
        let queue = full_queue(&broker);
        let blocked = Waiting::new(queue.send_async(1));

        let latecomer = spawn_with(&queue, |queue| queue.try_send(2).is_ok());
        queue.try_recv().unwrap().ack();
        assert!(!join(latecomer));
        blocked.finish().unwrap();
        assert_eq!(drain(&queue), [1]);
    });
}

#[test]
fn an_unbind_frees_a_blocked_publisher() {
    model(|broker| {
        let (full, free) = (full_queue(&broker), broker.queue("free").declare().unwrap());
        let exchange = fanout(&broker, "both", &[&full, &free]);

        let publisher = spawn_with(&exchange, |exchange| block_on(exchange.publish_async("", 1)).unwrap());
        full.unbind(&exchange, "").unwrap();
        assert_eq!(join(publisher).queued, 1);
        assert_eq!((drain(&full), drain(&free)), (vec![0], vec![1]));
    });
}

/// The second of two equal binds changes nothing, yet must not return before cached routes are spoilt.
fn race_two_binds(broker: &Broker, entry: &Exchange<u32>, bound: &Exchange<u32>) {
    let queue = broker.queue("jobs").declare().unwrap();
    assert!(entry.try_publish("key", 0).unwrap().is_unroutable());

    let rival =
        spawn_with(&(queue.clone(), bound.clone()), |(queue, bound)| queue.bind(bound, "key").unwrap());
    queue.bind(bound, "key").unwrap();
    assert_eq!(entry.try_publish("key", 1).unwrap().queued, 1);
    join(rival);
}

#[test]
fn a_publish_after_a_bind_ignores_the_cached_route() {
    model(|broker| {
        let direct = broker.exchange("direct").declare(ExchangeKind::Direct).unwrap();
        race_two_binds(&broker, &direct, &direct);
    });
}

#[test]
fn a_publish_after_a_bind_downstream_ignores_the_cached_route() {
    model(|broker| {
        let entry = fanout(&broker, "entry", &[]);
        let downstream = broker.exchange("downstream").declare(ExchangeKind::Direct).unwrap();
        downstream.bind(&entry, "").unwrap();
        race_two_binds(&broker, &entry, &downstream);
    });
}

#[test]
fn a_route_that_is_learnt_during_a_bind_is_not_kept() {
    model(|broker| {
        let direct = broker.exchange("direct").declare(ExchangeKind::Direct).unwrap();
        let queue = broker.queue("jobs").declare().unwrap();

        let publisher = spawn_with(&direct, |direct| direct.try_publish("key", 1).unwrap());
        queue.bind(&direct, "key").unwrap();
        join(publisher);
        assert_eq!(direct.try_publish("key", 2).unwrap().queued, 1);
    });
}
