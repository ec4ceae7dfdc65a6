//! A durable queue remembers ids from one run to the next.

use std::time::Duration;

use futures_lite::future::block_on;
use futures_util::future::{join_all, try_join_all};
use leveret::{Broker, Delivery, Queue};

use crate::child::{self, Child, say};
use crate::support::{Site, drain, durable, seconds, wait_until};

fn start(site: &Site) -> Queue<u8> {
    site.start().queue("jobs").durable().deduplicate(seconds(60)).declare().unwrap()
}

fn is_new(jobs: &Queue<u8>, id: &str) -> bool {
    jobs.message(0).id(id).publish().unwrap().queued == 1
}

#[test]
fn an_id_is_stored_with_its_message_and_lasts_for_its_window_or_while_the_message_is_held() {
    let site = Site::new();
    let jobs = start(&site);
    assert!(is_new(&jobs, "acked") && is_new(&jobs, "held"));
    jobs.try_recv().unwrap().ack();
    assert!(!is_new(&start(&site.copy()), "acked"));
    drop(jobs);

    site.clock.advance(seconds(59));
    assert!(!is_new(&start(&site), "acked"));
    site.clock.advance(seconds(1));
    let jobs = start(&site);
    assert!(!is_new(&jobs, "held") && is_new(&jobs, "acked"));
    jobs.try_recv().unwrap().ack();
    assert!(is_new(&jobs, "held"));
}

#[test]
fn cancel_and_purge_forget_ids_for_the_next_run_too() {
    let site = Site::new();
    let jobs = start(&site);
    assert!(["acked", "cancelled", "purged"].iter().all(|id| is_new(&jobs, id)));
    jobs.try_recv().unwrap().ack();
    assert_eq!(jobs.cancel("cancelled").unwrap().len(), 1);
    drop(jobs);
    assert_eq!(start(&site).purge().unwrap(), 1);
    let jobs = start(&site);
    assert_eq!(["acked", "cancelled", "purged"].map(|id| is_new(&jobs, id)), [false, true, true]);
}

#[test]
fn a_cancel_forgets_the_id_of_a_message_that_has_been_away_as_a_dead_letter() {
    let site = Site::new();
    let broker = site.start();
    let failed = durable::<u8>(&broker, "failed");
    let jobs =
        broker.queue("jobs").durable().deduplicate(seconds(60)).dead_letter_to(&failed).declare().unwrap();
    assert!(is_new(&jobs, "a"));
    jobs.try_recv().unwrap().reject();
    assert_eq!((failed.redrive(), jobs.cancel("a").unwrap().len()), (1, 1));
    drop((broker, failed, jobs));
    assert!(is_new(&start(&site), "a"));
}

#[test]
fn messages_that_were_stored_before_the_option_was_added_count_while_they_are_held() {
    let site = Site::new();
    assert!(is_new(&site.jobs(), "a"));
    assert!(!is_new(&start(&site), "a"));
}

#[test]
fn ids_leave_the_disk_when_their_window_has_passed() {
    let site = Site::new();
    let jobs = start(&site);
    let publishes = (0..2000).map(|id| jobs.message(0).id(id.to_string()).publish_async());
    block_on(try_join_all(publishes)).unwrap();
    assert_eq!(drain(&jobs).len(), 2000);
    site.clock.advance(seconds(61));
    drop(jobs);
    let _running = site.start();
    wait_until(|| site.size(".segment") < 10_000);
}

#[test]
fn a_relay_that_is_killed_fifty_times_delivers_each_message_exactly_once() {
    const COUNT: u32 = 5000;
    let declare = |broker: &Broker| {
        let target = broker.queue::<u32>("target").durable().deduplicate(seconds(3600));
        (
            broker.queue::<u32>("source").durable().max_attempts(u32::MAX).declare().unwrap(),
            target.declare().unwrap(),
        )
    };
    if let Some(folder) = child::folder() {
        let (source, target) = declare(&Broker::builder().storage(folder).build().unwrap());
        let mut consumer = source.subscribe().unwrap();
        let relay = async |job: Delivery<u32>| {
            target.message(*job.body()).id(job.body().to_string()).publish_async().await.unwrap();
            say(format_args!("{}", job.ack_into_body()));
        };
        while let Ok(batch) = consumer.recv_batch_timeout(25, Duration::ZERO) {
            block_on(join_all(batch.into_iter().map(relay)));
        }
        return;
    }
    let site = Site::new();
    let start = || declare(&Broker::builder().storage(site.path()).build().unwrap());
    start().0.send_batch(0..COUNT).unwrap();
    let (mut random, mut relayed) = (fastrand::Rng::with_seed(1), 0);
    for kill in 0..50 {
        let (mut child, last) = (Child::spawn(site.path()), kill * 90 + random.u32(..90));
        relayed += child.by_ref().take_while(|job| job.parse::<u32>().unwrap() < last).count() + 1;
        child.kill();
        relayed += child.count();
    }
    relayed += Child::spawn(site.path()).count();

    let (source, target) = start();
    let mut jobs = drain(&target);
    // A batch's publishes run at the same time, so they may come in any order.
    jobs.sort_unstable();
    assert_eq!((jobs.len(), source.stats().held()), (COUNT as usize, 0));
    assert!(jobs.into_iter().eq(0..COUNT));
    assert!(relayed > COUNT as usize, "no kill made the relay repeat a message");
}
