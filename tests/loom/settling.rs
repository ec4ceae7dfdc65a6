//! An ack takes no lock, and still reaches everyone who waits for it.

use loom::future::block_on;

use crate::{FOREVER, join, model, spawn, spawn_with};

#[test]
fn an_ack_wakes_a_consumer_at_its_prefetch_limit() {
    model(|broker| {
        let queue = broker.queue("jobs").declare().unwrap();
        let mut consumer = queue.subscribe().unwrap().prefetch(1);
        (1..=2).for_each(|job| _ = queue.try_send(job).unwrap());
        let first = consumer.try_recv().unwrap();

        let worker = spawn(move || first.ack());
        assert_eq!(block_on(consumer.recv_async()).unwrap().ack_into_body(), 2);
        join(worker);
    });
}

#[test]
fn an_ack_wakes_a_consumer_for_the_next_message_of_its_key() {
    model(|broker| {
        let queue = broker.queue("jobs").ordered_by(|_| "one key").declare().unwrap();
        let mut consumer = queue.subscribe().unwrap();
        (1..=2).for_each(|job| _ = queue.try_send(job).unwrap());
        let first = queue.try_recv().unwrap();

        let worker = spawn(move || first.ack());
        assert_eq!(block_on(consumer.recv_async()).unwrap().ack_into_body(), 2);
        join(worker);
    });
}

#[test]
fn a_requeue_takes_its_room_back_from_publishers() {
    model(|broker| {
        let queue = broker.queue("jobs").capacity(2).declare().unwrap();
        (1..=2).for_each(|job| _ = queue.try_send(job).unwrap());
        let [first, second] = [(); 2].map(|()| queue.try_recv().unwrap());

        let publisher = spawn_with(&queue, |queue| queue.try_send(3).unwrap());
        first.requeue();
        join(publisher);
        assert!(queue.try_send(4).is_err());
        second.ack();
    });
}

#[test]
fn an_ack_wakes_wait_idle() {
    model(|broker| {
        let queue = broker.queue("jobs").declare().unwrap();
        queue.try_send(1).unwrap();
        let delivery = queue.try_recv().unwrap();

        let worker = spawn(move || delivery.ack());
        block_on(broker.wait_idle_async(FOREVER)).unwrap();
        assert_eq!(queue.stats().acked, 1);
        join(worker);
    });
}

#[test]
fn a_listener_wakes_wait_idle() {
    model(|broker| {
        let queue = broker.temporary_queue().declare().unwrap();
        let mut listener = queue.listen().unwrap();
        (1..=2).for_each(|job| _ = queue.try_send(job).unwrap());

        // Dropping the listener would wake the waiter too, so it outlives the wait.
        let worker = spawn(move || {
            (1..=2).for_each(|job| assert_eq!(listener.try_recv().unwrap().into_body(), job));
            listener
        });
        block_on(broker.wait_idle_async(FOREVER)).unwrap();
        assert_eq!(queue.stats().acked, 2);
        drop(join(worker));
    });
}

#[test]
fn wait_idle_does_not_miss_a_message_between_two_stages() {
    model(|broker| {
        // Declared first, the later stage is also looked at first.
        let [later, earlier] = ["later", "earlier"].map(|name| broker.queue(name).declare().unwrap());
        earlier.try_send(1).unwrap();
        let delivery = earlier.try_recv().unwrap();

        let worker = spawn_with(&later, move |later| {
            later.try_send(1).unwrap();
            delivery.ack();
            later.try_recv().unwrap().ack();
        });
        block_on(broker.wait_idle_async(FOREVER)).unwrap();
        assert_eq!(later.stats().acked, 1);
        join(worker);
    });
}

#[test]
fn wait_idle_does_not_miss_a_dead_letter_on_its_way() {
    model(|broker| {
        let failed = broker.exchange::<u32>("amq.fanout").open().unwrap();
        let review = broker.queue("review").bind(&failed, "").declare().unwrap();
        let jobs = broker.queue::<u32>("jobs").dead_letter("amq.fanout").declare().unwrap();
        jobs.try_send(1).unwrap();
        let delivery = jobs.try_recv().unwrap();

        let worker = spawn_with(&review, move |review| {
            delivery.reject();
            review.try_recv().unwrap().ack();
        });
        block_on(broker.wait_idle_async(FOREVER)).unwrap();
        assert_eq!(review.stats().acked, 1);
        join(worker);
    });
}
