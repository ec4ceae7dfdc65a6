//! Current values, deduplication and pauses.

use std::time::Duration;

use leveret::{Broker, Exchange, ExchangeKind, Listener};
use loom::future::block_on;

use crate::{drain, join, model, spawn_with, timed_broker};

/// An exchange whose key `gold` has the value 1.
fn prices(broker: &Broker) -> Exchange<u32> {
    let prices = broker.exchange("prices").retain(4).declare(ExchangeKind::Topic).unwrap();
    prices.try_publish("gold", 1).unwrap();
    prices
}

fn heard(watcher: &mut Listener<u32>) -> Vec<u32> {
    std::iter::from_fn(|| watcher.try_recv().ok()).map(|message| message.into_body()).collect()
}

#[test]
fn a_watcher_that_joins_during_a_publish_ends_at_the_new_value_and_sees_it_once() {
    model(|broker| {
        let prices = prices(&broker);
        let publisher = spawn_with(&prices, |prices| prices.try_publish("gold", 2).unwrap());
        let mut watcher = prices.watch(["#"]).unwrap();

        let mut values = heard(&mut watcher);
        join(publisher);
        values.extend(heard(&mut watcher));
        assert!(matches!(values[..], [2] | [1, 2]), "{values:?}");
    });
}

#[test]
fn a_watcher_that_joins_during_a_forget_keeps_no_forgotten_value() {
    model(|broker| {
        let prices = prices(&broker);
        let forgetter = spawn_with(&prices, |prices| prices.forget("gold"));
        let mut watcher = prices.watch(["#"]).unwrap();

        assert!(join(forgetter));
        assert!(watcher.try_recv().is_err());
    });
}

#[test]
fn one_of_two_publishes_with_one_id_comes_in() {
    model(|_| {
        let (broker, _clock) = timed_broker();
        let queue = broker.queue("jobs").capacity(1).deduplicate(Duration::from_secs(60)).declare().unwrap();
        let rival = spawn_with(&queue, |queue| block_on(queue.message(1).id("one").publish_async()).unwrap());

        let (ours, theirs) = (block_on(queue.message(2).id("one").publish_async()).unwrap(), join(rival));
        assert_eq!((ours.queued + theirs.queued, ours.duplicates + theirs.duplicates), (1, 1));
        assert_eq!(drain(&queue), [if ours.queued == 1 { 2 } else { 1 }]);
    });
}

#[test]
fn a_resume_wakes_a_consumer_for_a_message_that_races_it() {
    model(|broker| {
        let queue = broker.queue("jobs").declare().unwrap();
        let mut consumer = queue.subscribe().unwrap();
        queue.pause();
        let publisher = spawn_with(&queue, |queue| queue.try_send(1).unwrap());
        let resumer = spawn_with(&queue, |queue| queue.resume());

        assert_eq!(block_on(consumer.recv_async()).unwrap().ack_into_body(), 1);
        join(publisher);
        join(resumer);
    });
}

#[test]
fn a_pause_that_races_a_close_holds_no_message_back() {
    model(|broker| {
        let queue = broker.queue("jobs").declare().unwrap();
        let mut consumer = queue.subscribe().unwrap();
        queue.try_send(1).unwrap();
        let pauser = spawn_with(&queue, |queue| queue.pause());

        broker.close();
        assert_eq!(block_on(consumer.recv_async()).unwrap().ack_into_body(), 1);
        join(pauser);
    });
}
