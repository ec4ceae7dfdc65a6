//! What comes back after a process dies at a chosen moment.

use futures_lite::future::{block_on, poll_once};
use futures_util::future::join_all;
use leveret::{Broker, Consumer, DeathReason, Delivery, Error, StorageError};

use crate::child::{self, Child, say};
use crate::support::{Site, drain, durable, send_all};

#[test]
fn of_a_hundred_confirmed_with_forty_acked_the_other_sixty_come_in_order_and_repeats_are_marked() {
    if let Some(folder) = child::folder() {
        let jobs = durable::<u32>(&Broker::builder().storage(folder).build().unwrap(), "jobs");
        send_all(&jobs, 0..100);
        (0..40).for_each(|_| jobs.try_recv().unwrap().ack());
        say(format_args!("done"));
        child::linger();
    }
    let site = Site::new();
    assert_eq!(Child::spawn(site.path()).next().unwrap(), "done");

    // The mark must outlast a clean run that delivers nothing.
    site.jobs::<u32>().send(100).unwrap();
    let batch = site.jobs::<u32>().subscribe().unwrap().recv_batch(200).unwrap();
    let got: Vec<_> = batch.into_iter().map(|job| (job.redelivered(), job.ack_into_body())).collect();
    let first = got[0].1;
    assert!(first <= 40, "{first} came first");
    assert_eq!(got, Vec::from_iter((first..=100).map(|n| (n < 100, n))));
}

#[test]
fn a_dead_letter_whose_move_a_crash_may_have_undone_is_marked_in_its_new_queue() {
    let site = Site::new();
    let running = site.jobs::<u32>();
    running.send(1).unwrap();

    let crashed = site.copy();
    let broker = crashed.start();
    durable::<u32>(&broker, "review");
    let jobs = broker.queue::<u32>("jobs").durable().dead_letter("").dead_letter_key("review");
    jobs.declare().unwrap().try_recv().unwrap().reject();
    drop(broker);

    let letter = durable::<u32>(&crashed.start(), "review").try_recv().unwrap();
    assert_eq!((letter.attempt(), letter.redelivered()), (1, true));
}

#[test]
fn an_ack_reaches_the_disk_with_no_flush_or_publish_after_it() {
    let site = Site::new();
    let jobs = site.jobs::<u32>();
    send_all(&jobs, [1, 2]);
    jobs.try_recv().unwrap().ack();
    // A copy that a commit tears may not open.
    let is_stored = || site.copy().try_start().is_ok_and(|copy| copy.undeclared_queues()[0].messages == 1);
    let start = std::time::Instant::now();
    while !is_stored() {
        assert!(start.elapsed() < crate::support::PATIENCE);
    }
}

const POISON: u32 = 13;

/// Runs children that `consume` until one survives, and checks that only the poison is left, parked.
fn poison_ends_up_parked(consume: fn(&mut Consumer<u32>) -> Delivery<u32>) {
    let declare = |broker: Broker| broker.queue::<u32>("jobs").durable().max_attempts(3).declare().unwrap();
    if let Some(folder) = child::folder() {
        let jobs = declare(Broker::builder().storage(folder).build().unwrap());
        let mut consumer = jobs.subscribe().unwrap();
        while jobs.stats().ready > 0 {
            let job = consume(&mut consumer);
            if *job.body() == POISON {
                say(format_args!("dying"));
                std::process::exit(1);
            }
            job.ack();
        }
        return;
    }
    let site = Site::new();
    send_all(&declare(site.start()), 0..20);
    let deaths = (0..10).take_while(|_| Child::spawn(site.path()).count() == 1).count();
    // Only the first may go uncounted.
    assert!((3..=4).contains(&deaths), "it died {deaths} times");

    let jobs = declare(site.start());
    assert_eq!(drain(&jobs), [0; 0]);
    let [parked] = &jobs.take_parked()[..] else { panic!("one message should be parked") };
    assert_eq!((*parked.body(), parked.parking().unwrap().reason), (POISON, DeathReason::MaxAttempts));
}

#[test]
fn a_message_that_kills_the_process_from_a_thread_each_time_ends_up_parked() {
    poison_ends_up_parked(|consumer| consumer.recv().unwrap());
}

#[test]
fn a_message_that_kills_the_process_from_a_task_each_time_ends_up_parked() {
    poison_ends_up_parked(|consumer| block_on(consumer.recv_async()).unwrap());
}

#[test]
fn tasks_that_receive_after_a_crash_wait_for_the_disk_without_blocking_or_holding_a_message() {
    let site = Site::new();
    let running = site.jobs::<u32>();
    send_all(&running, 0..31);
    let crashed = site.copy();
    let jobs = crashed.jobs::<u32>();
    let mut consumers = [(); 3].map(|()| jobs.subscribe().unwrap());

    assert!(block_on(poll_once(consumers[0].recv_async())).is_none());
    let first = jobs.try_recv().unwrap();
    assert_eq!((first.attempt(), first.ack_into_body()), (1, 0));

    let receive = async |consumer: &mut Consumer<u32>| {
        let mut bodies = Vec::new();
        while bodies.len() < 10 {
            bodies
                .extend(consumer.recv_batch_async(2).await.unwrap().into_iter().map(Delivery::ack_into_body));
        }
        bodies
    };
    let mut bodies = block_on(join_all(consumers.iter_mut().map(receive))).concat();
    bodies.sort_unstable();
    assert_eq!(bodies, Vec::from_iter(1..31));
}

#[test]
fn a_second_process_is_refused_until_the_first_is_dead() {
    if let Some(folder) = child::folder() {
        let jobs = durable::<u32>(&Broker::builder().storage(folder).build().unwrap(), "jobs");
        jobs.send(1).unwrap();
        say(format_args!("running"));
        child::linger();
    }
    let site = Site::new();
    let mut first = Child::spawn(site.path());
    assert_eq!(first.next().unwrap(), "running");
    let before = site.files();
    assert!(matches!(site.try_start(), Err(Error::Storage(StorageError::InUse { .. }))));
    assert!(site.files() == before);

    first.kill();
    assert_eq!(drain(&site.jobs::<u32>()), [1]);
}

#[cfg(unix)]
#[test]
fn a_file_that_can_grow_no_more_fails_publishes_and_loses_none_that_succeeded() {
    let body = |n: usize| format!("{n:<20000}");
    if let Some(folder) = child::folder() {
        let jobs = durable::<String>(&Broker::builder().storage(folder).build().unwrap(), "jobs");
        let (n, refused) = (0..1000).find_map(|n| Some((n, jobs.send(body(n)).err()?))).unwrap();
        assert!(matches!(refused.error(), Error::Storage(StorageError::Io { .. })), "{refused}");
        assert_eq!((refused.into_body(), jobs.stats().ready), (body(n), n));
        return say(format_args!("{n}"));
    }
    let site = Site::new();
    let stored = Child::spawn_with_limit(site.path(), "-f 2048").next().unwrap().parse().unwrap();
    assert!(stored > 0 && drain(&site.jobs::<String>()) == Vec::from_iter((0..stored).map(body)));
}

#[test]
fn after_a_crash_a_receive_that_gives_up_spends_no_attempt() {
    let site = Site::new();
    let running = site.jobs::<u32>();
    running.send(1).unwrap();
    let crashed = site.copy();
    let jobs = crashed.jobs::<u32>();
    assert!(block_on(poll_once(jobs.subscribe().unwrap().recv_async())).is_none());
    drop(jobs);
    assert_eq!(crashed.jobs::<u32>().try_recv().unwrap().attempt(), 1);
}
