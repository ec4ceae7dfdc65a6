//! No consumer sleeps beside a ready message.

use loom::future::block_on;

use crate::{Waiting, join, model, spawn, spawn_with};

#[test]
fn a_publish_wakes_a_consumer() {
    model(|broker| {
        let queue = broker.queue("jobs").declare().unwrap();
        let mut consumer = queue.subscribe().unwrap();

        let publisher = spawn_with(&queue, |queue| (1..=2).for_each(|job| _ = queue.try_send(job).unwrap()));
        for job in 1..=2 {
            assert_eq!(block_on(consumer.recv_async()).unwrap().ack_into_body(), job);
        }
        join(publisher);
    });
}

#[test]
fn a_publish_to_a_priority_queue_wakes_a_consumer() {
    model(|broker| {
        let queue = broker.queue("jobs").max_priority(3).declare().unwrap();
        let mut consumer = queue.subscribe().unwrap();

        let publisher = spawn_with(&queue, |queue| queue.message(1).priority(2).try_publish().unwrap());
        assert_eq!(block_on(consumer.recv_async()).unwrap().ack_into_body(), 1);
        join(publisher);
    });
}

#[test]
fn a_batch_wakes_a_consumer_for_each_message() {
    model(|broker| {
        let exchange = broker.exchange("amq.fanout").open().unwrap();
        let queue = broker.queue("jobs").bind(&exchange, "").declare().unwrap();
        let [mut early, mut late] = [(); 2].map(|()| queue.subscribe().unwrap());
        let early = Waiting::new(early.recv_async());

        let publisher = spawn_with(&exchange, |exchange| exchange.publish_batch([("", 1), ("", 2)]).unwrap());
        assert_eq!(block_on(late.recv_async()).unwrap().ack_into_body(), 1);
        join(publisher);
        assert_eq!(early.finish().unwrap().ack_into_body(), 2);
    });
}

#[test]
fn a_cancelled_receive_passes_its_wakeup_on() {
    model(|broker| {
        let queue = broker.queue("jobs").declare().unwrap();
        let [mut leaving, mut staying] = [(); 2].map(|()| queue.subscribe().unwrap());
        let (leaving, staying) = (Waiting::new(leaving.recv_async()), Waiting::new(staying.recv_async()));

        let publisher = spawn_with(&queue, |queue| queue.try_send(7).unwrap());
        drop(leaving);
        join(publisher);
        assert_eq!(staying.finish().unwrap().ack_into_body(), 7);
    });
}

#[test]
fn a_sole_reader_of_a_log_gets_every_message_in_order() {
    model(|broker| {
        let exchange = broker.exchange("amq.fanout").open().unwrap();
        let mut listener = exchange.listen("").unwrap();
        exchange.try_publish("", 1).unwrap();

        let publisher = spawn(move || (2..=3).for_each(|job| _ = exchange.try_publish("", job).unwrap()));
        for job in 1..=3 {
            assert_eq!(block_on(listener.recv_async()).unwrap().into_body(), job);
        }
        join(publisher);
        let stats = broker.queues()[0].stats;
        assert_eq!((stats.accepted, stats.acked, stats.held()), (3, 3, 0));
    });
}

#[test]
fn a_listener_frees_a_blocked_publisher() {
    model(|broker| {
        let queue = broker.temporary_queue().capacity(64).declare().unwrap();
        let mut listener = queue.listen().unwrap();
        (0..64).for_each(|job| _ = queue.try_send(job).unwrap());

        let publisher = spawn_with(&queue, |queue| block_on(queue.send_async(64)).unwrap());
        assert_eq!(listener.try_recv().unwrap().into_body(), 0);
        join(publisher);
        assert_eq!(queue.stats().ready, 64);
    });
}
