//! The outbox and the plain room keep plain messages off the queue's rules, and still break none.

use loom::future::block_on;

use crate::{Waiting, drain, join, model, spawn, spawn_with};

#[test]
fn a_recall_of_the_outbox_during_a_take_loses_and_repeats_nothing() {
    model(|broker| {
        let queue = broker.queue::<u32>("jobs").declare().unwrap();
        let mut listener = queue.listen().unwrap();
        queue.send_batch(0..3).unwrap();
        // This take moves the other two messages to the outbox.
        listener.try_recv().unwrap();
        let taker = spawn(move || [(); 2].map(|()| listener.try_recv().ok().map(|job| job.into_body())));

        let stats = queue.stats();
        assert_eq!((stats.acked + stats.ready as u64, stats.unsettled), (3, 0));
        let drained = drain(&queue);
        assert!(join(taker).into_iter().flatten().chain(drained).eq(1..3));
        assert_eq!((queue.stats().acked + queue.stats().taken, queue.stats().held()), (3, 0));
    });
}

#[test]
fn a_requeue_goes_ahead_of_the_outbox() {
    model(|broker| {
        let queue = broker.queue::<u32>("jobs").declare().unwrap();
        let mut consumer = queue.subscribe().unwrap();
        queue.send_batch(0..3).unwrap();
        let first = consumer.try_recv().unwrap();
        let rival = spawn_with(&queue, |queue| queue.try_recv().unwrap().ack_into_body());

        first.requeue();
        let ours = consumer.try_recv().unwrap().ack_into_body();
        assert!(matches!((ours, join(rival)), (0, 1) | (1, 0)));
    });
}

#[test]
fn a_take_from_the_outbox_frees_a_publisher_that_is_about_to_wait() {
    model(|broker| {
        let queue = broker.queue::<u32>("jobs").capacity(2).declare().unwrap();
        let mut consumer = queue.subscribe().unwrap();
        queue.send_batch(0..2).unwrap();
        consumer.try_recv().unwrap().ack();
        queue.try_send(2).unwrap();

        let publisher = spawn_with(&queue, |queue| block_on(queue.send_async(3)).unwrap());
        assert_eq!(consumer.try_recv().unwrap().ack_into_body(), 1);
        join(publisher);
        assert_eq!(drain(&queue), [2, 3]);
    });
}

#[test]
fn plain_room_leaves_out_the_place_of_a_woken_publisher() {
    model(|broker| {
        let queue = broker.queue::<u32>("jobs").capacity(2).declare().unwrap();
        queue.send_batch(0..2).unwrap();
        let blocked = Waiting::new(queue.send_async(2));
        (0..2).for_each(|_| queue.try_recv().unwrap().ack());

        let rival = spawn_with(&queue, |queue| (3..5).filter(|job| queue.try_send(*job).is_ok()).count());
        blocked.finish().unwrap();
        assert_eq!((join(rival), queue.stats().ready), (1, 2));
    });
}

#[test]
fn a_pause_shuts_the_outbox() {
    model(|broker| {
        let queue = broker.queue::<u32>("jobs").declare().unwrap();
        let mut consumer = queue.subscribe().unwrap();
        queue.send_batch(0..3).unwrap();
        let rival = spawn_with(&queue, |queue| queue.try_recv().map(|job| job.ack()).is_ok());

        queue.pause();
        assert!(consumer.try_recv().is_err());
        assert_eq!(usize::from(join(rival)) + queue.stats().ready, 3);
    });
}
