//! Dead letters from and to durable queues.

use leveret::{Broker, DeathReason, ExchangeKind, Obstacle, Queue};

use crate::support::{Site, drain, durable, seconds, send_all};

fn dead_letters(broker: &Broker, is_durable: bool) -> Queue<u8> {
    let failed = broker.exchange("failed").declare(ExchangeKind::Fanout).unwrap();
    let review = broker.queue("review").bind(&failed, "");
    if is_durable { review.durable() } else { review }.declare().unwrap()
}

fn source(broker: &Broker, is_durable: bool) -> Queue<u8> {
    let jobs = broker.queue("jobs").dead_letter("failed");
    if is_durable { jobs.durable() } else { jobs }.declare().unwrap()
}

#[test]
fn a_dead_letter_outlives_a_restart_if_either_queue_is_durable() {
    for (from_durable, to_durable) in [(true, true), (false, true), (true, false)] {
        let site = Site::new();
        let broker = site.start();
        let (review, jobs) = (dead_letters(&broker, to_durable), source(&broker, from_durable));
        jobs.send(1).unwrap();
        jobs.try_recv().unwrap().with_error("malformed").reject();
        assert_eq!(review.stats().ready, 1);
        drop((broker, review, jobs));

        let broker = site.start();
        let (review, jobs) = (dead_letters(&broker, to_durable), source(&broker, from_durable));
        assert_eq!((jobs.stats().held(), review.stats().held()), (0, 1));
        let letter = review.try_recv().unwrap();
        let [death] = letter.deaths() else { panic!("{:?}", letter.deaths()) };
        assert_eq!((&*death.queue, death.reason, death.count), ("jobs", DeathReason::Rejected, 1));
        assert_eq!((letter.exchange(), letter.last_error()), ("failed", Some("malformed")));
    }
}

#[test]
fn a_message_that_expired_between_runs_waits_for_its_dead_letter_queue_to_be_declared() {
    let site = Site::new();
    source(&site.start(), true).message(1).ttl(seconds(1)).publish().unwrap();
    site.clock.advance(seconds(2));

    let broker = site.start();
    let jobs = source(&broker, true);
    let review = dead_letters(&broker, true);
    assert_eq!((drain(&review), jobs.stats().held()), (vec![1], 0));
}

#[test]
fn a_dead_letter_parked_for_want_of_room_is_tried_again_in_the_next_run() {
    let site = Site::new();
    let start = || {
        let broker = site.start();
        let review = broker.queue::<u8>("review").durable().capacity(1).declare().unwrap();
        let jobs = broker.queue::<u8>("jobs").durable().dead_letter("").dead_letter_key("review");
        (jobs.declare().unwrap(), review)
    };
    let (jobs, review) = start();
    send_all(&jobs, [1, 2]);
    jobs.subscribe().unwrap().recv_batch(2).unwrap().reject();
    drop((jobs, review));

    let (jobs, review) = start();
    assert_eq!((jobs.stats().parked, drain(&review)), (1, vec![1]));
    site.clock.advance(seconds(1));
    assert_eq!((jobs.stats().parked, drain(&review)), (0, vec![2]));
}

#[test]
fn a_parked_dead_letter_stays_parked_once_its_queue_has_no_dead_letter_exchange() {
    let site = Site::new();
    let broker = site.start();
    broker.queue::<u8>("full").capacity(1).declare().unwrap().send(0).unwrap();
    let jobs =
        broker.queue::<u8>("jobs").durable().dead_letter("").dead_letter_key("full").declare().unwrap();
    jobs.send(1).unwrap();
    jobs.try_recv().unwrap().reject();
    drop((broker, jobs));

    let jobs = site.jobs::<u8>();
    site.clock.advance(seconds(1));
    assert_eq!(jobs.take_parked()[0].parking().unwrap().obstacle, Obstacle::NoDeadLetterExchange);
}

#[test]
fn a_dead_letter_stays_on_disk_until_every_queue_in_memory_has_settled_it() {
    let site = Site::new();
    let start = || {
        let broker = site.start();
        let (review, failed) = (dead_letters(&broker, false), broker.exchange("failed").open().unwrap());
        let audit = broker.queue::<u8>("audit").bind(&failed, "").declare().unwrap();
        (source(&broker, true), review, audit)
    };
    let (jobs, review, audit) = start();
    send_all(&jobs, 1..=4);
    jobs.subscribe().unwrap().recv_batch(4).unwrap().reject();
    assert_eq!(drain(&audit), [1, 2, 3, 4]);
    review.try_recv().unwrap().ack();
    review.try_recv().unwrap().reject();
    let unsettled = review.try_recv().unwrap();
    drop((jobs, review, audit));
    drop(unsettled);

    let (jobs, review, audit) = start();
    assert_eq!((drain(&review), drain(&audit)), (vec![2, 3, 4], vec![2, 3, 4]));
    drop((jobs, review, audit));
    assert_eq!(site.start().undeclared_queues()[0].messages, 0);
}

#[test]
fn a_dead_letter_that_a_durable_queue_has_too_is_not_dead_lettered_again() {
    let site = Site::new();
    let start = || {
        let broker = site.start();
        let (review, failed) = (dead_letters(&broker, true), broker.exchange("failed").open().unwrap());
        (broker.queue::<u8>("audit").bind(&failed, "").declare().unwrap(), review, source(&broker, true))
    };
    let (audit, review, jobs) = start();
    jobs.send(1).unwrap();
    jobs.try_recv().unwrap().reject();
    drop((audit, review, jobs));

    let (audit, review, jobs) = start();
    assert_eq!((drain(&audit), drain(&review), jobs.stats().held()), (vec![], vec![1], 0));
}

#[test]
fn a_job_that_waits_in_memory_between_two_attempts_is_stored_once_throughout() {
    let site = Site::new();
    let start = || {
        let broker = site.start();
        let wait = broker.queue::<u8>("wait").ttl(seconds(5)).dead_letter("").dead_letter_key("jobs");
        wait.declare().unwrap();
        broker.queue::<u8>("jobs").durable().dead_letter("").dead_letter_key("wait").declare().unwrap()
    };
    let jobs = start();
    jobs.send(1).unwrap();
    jobs.try_recv().unwrap().reject();
    drop(jobs);

    let jobs = start();
    site.clock.advance(seconds(5));
    assert_eq!(jobs.stats().ready, 1);
    drop(jobs);
    assert_eq!(site.start().undeclared_queues()[0].messages, 1);
    assert_eq!(drain(&start()), [1]);
}

#[test]
fn a_letter_redriven_to_a_queue_in_memory_stays_on_disk_until_it_is_settled() {
    let site = Site::new();
    let start = || {
        let broker = site.start();
        let jobs = broker.queue::<u8>("jobs").dead_letter("").dead_letter_key("review").declare().unwrap();
        (jobs, durable::<u8>(&broker, "review"))
    };
    let (jobs, review) = start();
    send_all(&jobs, [1, 2]);
    jobs.subscribe().unwrap().recv_batch(2).unwrap().reject();
    assert_eq!(review.redrive(), 2);
    jobs.try_recv().unwrap().ack();
    drop((jobs, review));
    assert_eq!(drain(&start().1), [2]);
}

#[test]
fn a_letter_that_is_redriven_after_a_restart_gets_back_its_exchange_and_key() {
    let site = Site::new();
    let start = || {
        let broker = site.start();
        let orders = broker.exchange::<u8>("orders").declare(leveret::ExchangeKind::Topic).unwrap();
        let review = durable(&broker, "review");
        let jobs = broker.queue("jobs").bind(&orders, "#").dead_letter_to(&review).declare().unwrap();
        (orders, jobs, review)
    };
    let (orders, jobs, review) = start();
    orders.publish("eu.paid", 1).unwrap();
    jobs.try_recv().unwrap().reject();
    drop((orders, jobs, review));

    let (_orders, jobs, review) = start();
    assert_eq!(review.redrive(), 1);
    let job = jobs.try_recv().unwrap();
    assert_eq!((job.exchange(), job.routing_key()), ("orders", "eu.paid"));
}
