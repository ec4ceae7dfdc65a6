//! A publish that races a close or a delete either counts or is handed back, and every waiter wakes.

use leveret::{Broker, Error, RecvError};
use loom::future::block_on;

use crate::{drain, full_queue, join, model, spawn, spawn_with};

#[test]
fn a_publish_that_beats_a_close_is_received() {
    model(|broker| {
        let queue = broker.queue("jobs").declare().unwrap();
        let mut listener = queue.listen().unwrap();

        let publisher = spawn_with(&queue, |queue| queue.try_send(1).is_ok());
        broker.close();
        let received = listener.try_recv().map(|message| message.into_body());
        assert_eq!(received, if join(publisher) { Ok(1) } else { Err(RecvError::Closed) });
    });
}

#[test]
fn a_close_never_splits_a_fanout() {
    model(|broker| {
        let exchange = broker.exchange("amq.fanout").open().unwrap();
        let queues = ["first", "last"].map(|name| broker.queue(name).bind(&exchange, "").declare().unwrap());
        exchange.try_publish("", 0).unwrap();

        let publisher = spawn_with(&exchange, |exchange| exchange.try_publish("", 1).is_ok());
        broker.close();
        let held = queues.each_ref().map(drain);
        let expected = if join(publisher) { vec![0, 1] } else { vec![0] };
        assert_eq!(held, [expected.clone(), expected]);
    });
}

#[test]
fn a_close_wakes_a_consumer() {
    model(|broker| {
        let mut consumer = broker.queue::<u32>("jobs").declare().unwrap().subscribe().unwrap();

        let closer = spawn_with(&broker, Broker::close);
        assert_eq!(block_on(consumer.recv_async()).unwrap_err(), RecvError::Closed);
        join(closer);
    });
}

#[test]
fn a_close_hands_a_blocked_publisher_its_body_back() {
    model(|broker| {
        let queue = full_queue(&broker);

        let closer = spawn_with(&broker, Broker::close);
        let refused = block_on(queue.send_async(1)).unwrap_err().into_parts();
        assert!(matches!(refused, (Error::Closed, 1)));
        join(closer);
        assert_eq!(drain(&queue), [0]);
    });
}

#[test]
fn a_publish_that_races_a_delete_is_counted_or_routed_again() {
    model(|broker| {
        let exchange = broker.exchange("amq.fanout").open().unwrap();
        let [kept, _] =
            ["kept", "doomed"].map(|name| broker.queue(name).bind(&exchange, "").declare().unwrap());
        exchange.try_publish("", 0).unwrap();

        let publisher = spawn(move || exchange.try_publish("", 1).unwrap());
        let deleted_with_it = broker.delete_queue("doomed").unwrap();
        assert_eq!(join(publisher).queued, deleted_with_it);
        assert_eq!(drain(&kept), [0, 1]);
    });
}

#[test]
fn the_last_ack_of_a_closed_queue_wakes_its_consumer() {
    model(|broker| {
        let queue = full_queue(&broker);
        let (delivery, mut consumer) = (queue.try_recv().unwrap(), queue.subscribe().unwrap());

        let settler = spawn(move || delivery.ack());
        broker.close();
        assert_eq!(block_on(consumer.recv_async()).unwrap_err(), RecvError::Closed);
        join(settler);
    });
}

#[test]
fn a_requeue_that_races_a_close_is_received() {
    model(|broker| {
        let queue = full_queue(&broker);
        let (delivery, mut consumer) = (queue.try_recv().unwrap(), queue.subscribe().unwrap());

        let settler = spawn(move || delivery.requeue());
        broker.close();
        assert_eq!(block_on(consumer.recv_async()).unwrap().ack_into_body(), 0);
        join(settler);
    });
}

#[test]
fn an_open_that_races_the_drop_of_a_temporary_queue_fails_or_keeps_the_queue() {
    model(|broker| {
        let queue = broker.temporary_queue::<u32>().declare().unwrap();
        let name = queue.name().to_owned();

        let dropper = spawn(move || drop(queue));
        let opened = broker.queue::<u32>(name).open();
        join(dropper);
        assert!(opened.map_or(true, |queue| queue.try_send(1).is_ok()));
    });
}
