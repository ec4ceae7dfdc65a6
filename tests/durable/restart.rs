//! What comes back after a clean end.

use leveret::{Backoff, Broker, DeathReason, Error, HeaderValue, Headers, Obstacle, Overflow, RecvError};

use crate::support::{PATIENCE, Site, drain, durable, seconds, send_all};

#[test]
fn what_was_not_settled_comes_back_in_order() {
    let site = Site::new();
    let jobs = site.jobs();
    send_all(&jobs, 0..6);
    jobs.try_recv().unwrap().ack();
    jobs.try_recv().unwrap().discard();
    jobs.listen().unwrap().recv().unwrap();
    drop(jobs);

    let jobs = site.jobs();
    jobs.send(6).unwrap();
    assert_eq!((jobs.stats().accepted, jobs.stats().ready), (4, 4));
    let first = jobs.try_recv().unwrap();
    assert_eq!((first.attempt(), first.redelivered()), (1, false));
    assert_eq!(first.ack_into_body(), 3);
    drop(jobs);
    assert_eq!(drain(&site.jobs::<i32>()), [4, 5, 6]);
}

#[test]
fn the_address_and_every_property_come_back() {
    let headers = Headers::from_iter([
        ("void", HeaderValue::Void),
        ("int", i128::MIN.into()),
        ("nan", f64::from_bits(0x7ff0_0000_0000_0001).into()),
        ("bytes", vec![0_u8, 255].into()),
        ("list", HeaderValue::List(vec![true.into(), Headers::from_iter([("text", "é")]).into()])),
    ]);
    let (site, key) = (Site::new(), "k".repeat(255));
    let broker = site.start();
    durable::<u8>(&broker, "jobs");
    broker.bind("jobs", "amq.fanout", "").unwrap();
    let message = broker.message("amq.fanout", &key, 7_u8).headers(headers.clone()).priority(9);
    message.ttl(seconds(60)).delay(seconds(1)).id("a").correlation_id("b").reply_to("c").publish().unwrap();
    drop(broker);

    site.clock.advance(seconds(1));
    let got = site.jobs::<u8>().try_recv().unwrap();
    assert_eq!((got.exchange(), got.routing_key(), got.headers()), ("amq.fanout", &*key, &headers));
    assert_eq!((got.priority(), got.ttl(), got.delay()), (9, Some(seconds(60)), Some(seconds(1))));
    assert_eq!((got.id(), got.correlation_id(), got.reply_to()), (Some("a"), Some("b"), Some("c")));
    assert_eq!(got.ack_into_body(), 7);
}

#[test]
fn priorities_still_apply() {
    let site = Site::new();
    let start = || site.start().queue::<u8>("jobs").durable().max_priority(5).declare().unwrap();
    let jobs = start();
    for (body, priority) in [(0, 1), (1, 5), (2, 1), (3, 3)] {
        jobs.message(body).priority(priority).publish().unwrap();
    }
    drop(jobs);
    assert_eq!(drain(&start()), [1, 3, 0, 2]);
}

#[test]
fn a_retry_keeps_its_attempts_its_error_its_backoff_and_its_key() {
    let site = Site::new();
    let start = || {
        let jobs = site.start().queue("jobs").durable().backoff(Backoff::fixed(seconds(10)));
        jobs.ordered_by(|(key, _): &(char, u8)| *key).declare().unwrap()
    };
    let jobs = start();
    send_all(&jobs, [('a', 1), ('a', 2), ('b', 3)]);
    jobs.try_recv().unwrap().requeue();
    jobs.try_recv().unwrap().with_error("timed out").retry();
    drop(jobs);

    site.clock.advance(seconds(9));
    let jobs = start();
    assert_eq!(drain(&jobs), [('b', 3)]);
    site.clock.advance(seconds(1));
    let retried = jobs.try_recv().unwrap();
    assert_eq!((retried.attempt(), retried.last_error()), (3, Some("timed out")));
    assert_eq!(retried.ack_into_body(), ('a', 1));
    assert_eq!(drain(&jobs), [('a', 2)]);
}

#[test]
fn a_retry_keeps_its_weight_and_its_place_between_two_others() {
    let site = Site::new();
    let start = || {
        let jobs = site.start().queue("jobs").durable();
        jobs.max_weight(100, |job: &u8| usize::from(*job)).declare().unwrap()
    };
    let jobs = start();
    send_all(&jobs, [1, 2, 4]);
    let [first, second] = [(); 2].map(|()| jobs.try_recv().unwrap());
    first.requeue();
    second.retry_after(seconds(10));
    drop(jobs);

    let jobs = start();
    assert_eq!(jobs.stats().weight, 7);
    site.clock.advance(seconds(10));
    assert_eq!(drain(&jobs), [1, 2, 4]);
}

#[test]
fn deadlines_run_on_while_no_broker_does() {
    let site = Site::new();
    let jobs = site.jobs::<u8>();
    jobs.message(1).ttl(seconds(10)).publish().unwrap();
    jobs.message(2).ttl(seconds(30)).publish().unwrap();
    jobs.message(3).delay(seconds(40)).publish().unwrap();
    drop(jobs);

    site.clock.advance(seconds(20));
    let jobs = site.jobs::<u8>();
    assert_eq!((jobs.stats().expired, jobs.stats().ready, jobs.stats().delayed), (1, 1, 1));
    site.clock.advance(seconds(10));
    assert_eq!((jobs.stats().expired, jobs.stats().ready, jobs.stats().delayed), (2, 0, 1));
    site.clock.advance(seconds(10));
    assert_eq!(drain(&jobs), [3]);
}

#[test]
fn a_time_to_live_that_is_added_counts_from_when_each_message_was_stored_due_or_replayed() {
    let site = Site::new();
    let jobs = site.jobs::<u8>();
    jobs.send(0).unwrap();
    jobs.try_recv().unwrap().reject();
    jobs.send(1).unwrap();
    jobs.message(2).delay(seconds(20)).publish().unwrap();
    site.clock.advance(seconds(10));
    jobs.replay_parked();
    drop(jobs);

    let jobs = site.start().queue::<u8>("jobs").durable().ttl(seconds(30)).declare().unwrap();
    let expired = [19, 1, 9, 1, 9, 1].map(|step| {
        site.clock.advance(seconds(step));
        jobs.stats().expired
    });
    assert_eq!(expired, [0, 1, 1, 2, 2, 3]);
}

#[test]
fn a_postponed_message_comes_back_postponed_with_no_attempt_spent() {
    let site = Site::new();
    let jobs = site.jobs::<u8>();
    jobs.send(1).unwrap();
    jobs.try_recv().unwrap().postpone(seconds(10));
    drop(jobs);

    let jobs = site.jobs::<u8>();
    assert_eq!((jobs.stats().scheduled, jobs.stats().retrying), (1, 0));
    site.clock.advance(seconds(10));
    assert_eq!(jobs.try_recv().unwrap().attempt(), 1);
}

#[test]
fn stored_due_dates_follow_a_corrected_clock_within_a_minute() {
    let (site, hour) = (Site::new(), seconds(3600));
    let jobs = site.jobs::<u8>();
    jobs.send(1).unwrap();
    jobs.try_recv().unwrap().retry_after(hour);
    jobs.message(2).delay(hour).publish().unwrap();
    jobs.message(3).at(site.clock.date() + 3 * hour).publish().unwrap();
    drop(jobs);

    let jobs = site.jobs::<u8>();
    site.clock.set_date(site.clock.date() + 2 * hour);
    site.clock.advance(seconds(60));
    assert_eq!(drain(&jobs), [1, 2]);
    site.clock.set_date(site.clock.date() - hour);
    site.clock.advance(seconds(60));
    site.clock.advance(hour);
    assert_eq!(drain(&jobs), [0; 0]);
    site.clock.advance(hour);
    assert_eq!(drain(&jobs), [3]);
}

#[test]
fn delays_that_ended_before_the_start_join_the_back_in_the_order_that_they_ended() {
    let site = Site::new();
    // Its date stays in the past, however long the first run takes.
    let early = leveret::ManualClock::new();
    let jobs = durable::<u8>(&Broker::builder().storage(site.path()).clock(early).build().unwrap(), "jobs");
    jobs.message(1).delay(std::time::Duration::from_nanos(2)).publish().unwrap();
    jobs.message(2).delay(std::time::Duration::from_nanos(1)).publish().unwrap();
    jobs.send(3).unwrap();
    drop(jobs);

    let jobs = durable::<u8>(&Broker::builder().storage(site.path()).build().unwrap(), "jobs");
    assert_eq!(drain(&jobs), [3, 2, 1]);
}

#[test]
fn a_message_that_went_to_the_back_stays_there() {
    let site = Site::new();
    let jobs = site.jobs::<u8>();
    jobs.send(0).unwrap();
    jobs.try_recv().unwrap().reject();
    jobs.message(1).delay(seconds(1)).publish().unwrap();
    jobs.send(2).unwrap();
    site.clock.advance(seconds(1));
    jobs.send(3).unwrap();
    assert_eq!(jobs.replay_parked(), 1);
    jobs.send(4).unwrap();
    drop(jobs);

    let jobs = site.jobs::<u8>();
    let batch = jobs.subscribe().unwrap().recv_batch(9).unwrap();
    let got: Vec<_> =
        batch.into_iter().map(|delivery| (delivery.attempt(), delivery.ack_into_body())).collect();
    assert_eq!(got, [2, 1, 3, 0, 4].map(|body| (1, body)));
}

#[test]
fn a_parked_message_stays_parked_until_it_is_taken() {
    let site = Site::new();
    let start = || site.start().queue::<u8>("jobs").durable().max_attempts(2).declare().unwrap();
    let jobs = start();
    jobs.send(1).unwrap();
    jobs.try_recv().unwrap().requeue();
    jobs.try_recv().unwrap().with_error("no luck").requeue();
    drop(jobs);

    let jobs = start();
    assert_eq!((jobs.stats().ready, jobs.stats().parked), (0, 1));
    let parked = jobs.take_parked().remove(0);
    let parking = parked.parking().unwrap();
    assert_eq!(
        (parking.reason, parking.obstacle),
        (DeathReason::MaxAttempts, Obstacle::NoDeadLetterExchange)
    );
    assert_eq!((parking.attempts, parked.last_error()), (2, Some("no luck")));
    drop(jobs);
    assert_eq!(start().stats().held(), 0);
}

#[test]
fn what_was_purged_taken_or_evicted_stays_gone() {
    let site = Site::new();
    let start =
        || site.start().queue("jobs").durable().capacity(2).overflow(Overflow::DropOldest).declare().unwrap();
    let jobs = start();
    send_all(&jobs, [1, 2]);
    assert_eq!(jobs.purge().unwrap(), 2);
    send_all(&jobs, [3, 4]);
    assert_eq!(jobs.take_all().len(), 2);
    send_all(&jobs, [5, 6, 7]);
    drop(jobs);

    let jobs = start();
    assert_eq!(jobs.stats().accepted, 2);
    assert_eq!(drain(&jobs), [6, 7]);
}

#[test]
fn a_backlog_over_a_lowered_capacity_is_kept_and_blocks_publishers() {
    let site = Site::new();
    send_all(&site.jobs::<u8>(), 0..5);
    let jobs = site.start().queue::<u8>("jobs").durable().capacity(2).declare().unwrap();
    assert!(matches!(jobs.try_send(5).unwrap_err().error(), Error::Full { .. }));
    assert_eq!(drain(&jobs), [0, 1, 2, 3, 4]);
}

#[test]
fn a_shutdown_frees_the_folder_and_leaves_the_backlog_in_it() {
    let site = Site::new();
    let broker = site.start();
    let jobs = durable::<u8>(&broker, "jobs");
    send_all(&jobs, 0..3);
    jobs.try_recv().unwrap().ack();
    let unsettled = jobs.try_recv().unwrap();

    assert_eq!(broker.shutdown(seconds(0)).total(), 2);
    assert_eq!(jobs.try_recv().unwrap_err(), RecvError::Closed);
    assert!(jobs.take_all().is_empty());
    assert!(matches!(jobs.purge(), Err(Error::Closed)));
    assert!(matches!(broker.delete_queue("jobs"), Err(Error::Closed)));
    assert!(matches!(broker.flush(), Err(Error::Closed)));
    unsettled.ack();

    let batch = site.jobs::<u8>().subscribe().unwrap().recv_batch(9).unwrap();
    let got: Vec<_> =
        batch.into_iter().map(|delivery| (delivery.redelivered(), delivery.ack_into_body())).collect();
    assert_eq!(got, [(true, 1), (false, 2)]);
}

#[test]
fn a_shutdown_stores_the_acks_of_its_workers() {
    let site = Site::new();
    let broker = site.start();
    let jobs = durable::<u8>(&broker, "jobs");
    let _workers = jobs.handle(2, |_| Ok::<(), String>(())).unwrap();
    send_all(&jobs, 0..20);
    assert!(futures_lite::future::block_on(broker.shutdown_async(PATIENCE)).is_clean());
    assert_eq!(site.jobs::<u8>().stats().held(), 0);
}

#[test]
fn a_consumer_that_outlives_the_broker_still_has_its_acks_stored() {
    let site = Site::new();
    let jobs = site.jobs::<u8>();
    send_all(&jobs, 0..3);
    let mut consumer = jobs.subscribe().unwrap();
    drop(jobs);
    consumer.recv().unwrap().ack();
    drop(consumer);
    assert_eq!(drain(&site.jobs::<u8>()), [1, 2]);
}
