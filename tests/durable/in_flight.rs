//! Messages between their admission and the disk, and receives that wait for it.

use futures_lite::future::{block_on, poll_once};
use leveret::{Broker, DeleteIf, Exchange, Overflow, Queue, QueueBuilder, RecvError};

use crate::support::{Site, drain, durable, send_all};

/// How many messages a batch reads before it admits them.
const READ_AHEAD: usize = 256;

fn direct<T: Clone + Send + 'static>(broker: &Broker) -> Exchange<T> {
    broker.exchange("amq.direct").open().unwrap()
}

fn bound<T: Clone + Send + 'static>(broker: &Broker, queue: QueueBuilder<T>) -> Queue<T> {
    queue.bind(&direct(broker), "jobs").declare().unwrap()
}

/// Calls `look` while `READ_AHEAD` messages are admitted and not yet stored. Returns how many were queued.
fn in_mid_batch(broker: &Broker, mut look: impl FnMut()) -> usize {
    let last = std::iter::once(("nowhere", 0)).inspect(|_| look());
    _ = direct(broker).publish_batch(std::iter::repeat_n(("jobs", 0_u8), READ_AHEAD).chain(last));
    broker.queues()[0].stats.ready
}

#[test]
fn messages_on_their_way_take_room_and_are_not_yet_in_the_books() {
    for (capacity, max_weight) in [(READ_AHEAD, 9999), (9999, READ_AHEAD)] {
        let site = Site::new();
        let broker = site.start();
        let jobs = broker.queue("jobs").durable().capacity(capacity).max_weight(max_weight, |_: &u8| 1);
        let jobs = bound(&broker, jobs);
        let look = || assert_eq!((jobs.stats().accepted, jobs.try_send(1).is_err()), (0, true));
        assert_eq!(in_mid_batch(&broker, look), READ_AHEAD);
    }
}

#[test]
fn a_close_does_not_end_consumers_while_messages_are_on_their_way() {
    let site = Site::new();
    let broker = site.start();
    let jobs = bound(&broker, broker.queue::<u8>("jobs").durable());
    let look = || {
        broker.close();
        assert_eq!(jobs.try_recv().unwrap_err(), RecvError::Empty);
    };
    assert_eq!(in_mid_batch(&broker, look), READ_AHEAD);
}

#[test]
fn a_stored_message_weighs_once_and_only_until_it_is_received() {
    let site = Site::new();
    let jobs = site.start().queue("jobs").durable().max_weight(30, |_: &u8| 10).declare().unwrap();
    for _ in 0..2 {
        assert_eq!([0, 1, 2, 3].map(|body| jobs.try_send(body).is_ok()), [true, true, true, false]);
        assert_eq!(drain(&jobs), [0, 1, 2]);
    }
}

#[test]
fn a_batch_of_many_messages_or_many_bytes_is_stored_in_parts() {
    for (count, size) in [(4500, 1), (READ_AHEAD + 1, 40_000)] {
        let site = Site::new();
        let broker = site.start();
        let jobs = bound(&broker, broker.queue::<String>("jobs").durable().capacity(count));
        let mut ready_before_last = 0;
        let batch = (0..count).map(|_| ("jobs", "x".repeat(size)));
        direct(&broker).publish_batch(batch.inspect(|_| ready_before_last = jobs.stats().ready)).unwrap();
        assert!(ready_before_last > 0 && jobs.stats().ready == count, "{count} of {size} bytes");
    }
}

#[test]
fn what_an_iterator_has_given_is_stored_before_it_may_block() {
    let site = Site::new();
    let broker = site.start();
    let jobs = bound(&broker, broker.queue::<usize>("jobs").durable());
    let end = std::iter::from_fn(|| {
        assert_eq!(jobs.stats().ready, READ_AHEAD);
        None
    });
    direct(&broker).publish_batch((0..READ_AHEAD).chain(end).map(|body| ("jobs", body))).unwrap();
}

#[test]
fn a_batch_is_stored_even_if_its_iterator_promised_more() {
    struct Boastful(std::ops::Range<u8>);
    impl Iterator for Boastful {
        type Item = (&'static str, u8);

        fn next(&mut self) -> Option<Self::Item> {
            Some(("jobs", self.0.next()?))
        }

        fn size_hint(&self) -> (usize, Option<usize>) {
            (9, None)
        }
    }
    let site = Site::new();
    let broker = site.start();
    let jobs = bound(&broker, broker.queue::<u8>("jobs").durable());
    assert_eq!(direct(&broker).publish_batch(Boastful(0..3)).unwrap().published, 3);
    assert_eq!(drain(&jobs), [0, 1, 2]);
}

#[test]
fn a_message_that_a_stored_one_evicts_is_dead_lettered() {
    let site = Site::new();
    let broker = site.start();
    let evicted = durable::<u8>(&broker, "evicted");
    let jobs = broker.queue("jobs").durable().capacity(1).overflow(Overflow::DropOldest);
    let jobs = jobs.dead_letter("").dead_letter_key("evicted").declare().unwrap();
    send_all(&jobs, [1_u8, 2, 3]);
    assert_eq!((drain(&evicted), drain(&jobs)), (vec![1, 2], vec![3]));
}

#[test]
fn after_a_clean_run_a_task_receives_without_waiting_for_the_disk() {
    let site = Site::new();
    send_all(&site.jobs(), [1_u8]);
    let mut consumer = site.jobs::<u8>().subscribe().unwrap();
    assert_eq!(block_on(poll_once(consumer.recv_async())).unwrap().unwrap().ack_into_body(), 1);
}

fn attempts_after_a_crash(site: &Site) -> Vec<u32> {
    let crashed = site.copy();
    let batch = crashed.jobs::<u8>().subscribe().unwrap().recv_batch(usize::MAX).unwrap();
    batch.into_iter().map(|job| job.attempt()).collect()
}

#[test]
fn after_a_crash_a_task_has_the_attempts_of_its_whole_batch_stored_first() {
    let asks: [fn(&Queue<u8>) -> bool; 2] = [
        |jobs| block_on(poll_once(jobs.subscribe().unwrap().recv_batch_async(2))).is_none(),
        |jobs| block_on(poll_once(jobs.listen().unwrap().recv_batch_async(2))).is_none(),
    ];
    let site = Site::new();
    let running = site.jobs::<u8>();
    send_all(&running, [1, 2, 3]);
    for has_to_wait in asks {
        let crashed = site.copy();
        let broker = crashed.start();
        assert!(has_to_wait(&durable(&broker, "jobs")));
        broker.flush().unwrap();
        assert_eq!(attempts_after_a_crash(&crashed), [2, 2, 1]);
    }
}

#[test]
fn a_stored_queue_with_no_messages_counts_as_empty_before_it_is_declared() {
    let site = Site::new();
    site.jobs::<u8>();
    assert_eq!(site.start().delete_queue_if("jobs", DeleteIf::Empty).unwrap(), 0);
}

#[test]
fn a_message_published_since_the_crash_spends_no_attempt_before_it_is_received() {
    let site = Site::new();
    let running = site.jobs::<u8>();
    running.send(1).unwrap();
    let crashed = site.copy();
    let broker = crashed.start();
    let jobs = durable::<u8>(&broker, "jobs");
    jobs.send(2).unwrap();
    assert!(block_on(poll_once(jobs.subscribe().unwrap().recv_batch_async(2))).is_none());
    broker.flush().unwrap();
    assert_eq!(attempts_after_a_crash(&crashed), [2, 1]);
}

#[test]
fn only_the_first_thousand_receives_after_a_crash_wait_for_the_disk() {
    let site = Site::new();
    let broker = site.start();
    bound(&broker, broker.queue::<u32>("jobs").durable());
    direct(&broker).publish_batch((0..=1000_u32).map(|body| ("jobs", body))).unwrap();
    let crashed = site.copy();
    let mut consumer = crashed.jobs::<u32>().subscribe().unwrap();
    (0..1000).for_each(|_| consumer.recv().unwrap().ack());
    assert_eq!(block_on(poll_once(consumer.recv_async())).unwrap().unwrap().ack_into_body(), 1000);
}
