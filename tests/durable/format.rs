//! The format on disk. `fixtures/N` was written in format N, and every later release must read it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use leveret::codec::Json;
use leveret::{
    Broker, DeathReason, Error, HeaderMatch, HeaderValue, Headers, ManualClock, Obstacle, Queue, StorageError,
};
use serde::{Deserialize, Serialize};

use crate::support::{Site, copy_files, drain, durable, seconds};

const YEAR: u64 = 365 * 24 * 3600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Job {
    name: String,
    sizes: BTreeMap<(u8, bool), u128>,
}

fn job(name: &str) -> Job {
    Job { name: name.into(), sizes: [((1, true), u128::MAX)].into() }
}

fn headers() -> Headers {
    let list = vec![HeaderValue::Void, true.into(), i128::MIN.into(), 0.5.into(), vec![0_u8, 255].into()];
    Headers::from_iter([
        ("table", Headers::from_iter([("list", list)]).into()),
        ("text", HeaderValue::from("é")),
    ])
}

fn declare(broker: &Broker) -> (Queue<Job>, Queue<Job>) {
    let review = broker.queue("review").durable_with(Json).declare().unwrap();
    (broker.queue("jobs").durable().dead_letter("").dead_letter_key("review").declare().unwrap(), review)
}

/// Uses every field that format 1 has.
fn write(site: &Site) {
    let broker = site.start();
    let (jobs, review) = declare(&broker);
    jobs.send(Job { name: "parked".into(), sizes: BTreeMap::new() }).unwrap();
    jobs.try_recv().unwrap().with_error("malformed").reject();
    review.try_recv().unwrap().reject();
    jobs.send(job("retrying")).unwrap();
    jobs.try_recv().unwrap().with_error("timed out").retry_after(seconds(100 * YEAR));
    jobs.message(job("was delayed")).delay(Duration::from_millis(1)).publish().unwrap();
    broker.bind("jobs", "amq.topic", "#").unwrap();
    let message = broker.message("amq.topic", "eu.resize", job("dressed")).headers(headers()).priority(7);
    message.ttl(seconds(400 * YEAR)).id("a").correlation_id("b").reply_to("c").publish().unwrap();
    drop(jobs.try_recv().unwrap());
    jobs.message(job("delayed")).delay(seconds(300 * YEAR)).publish().unwrap();
    jobs.message(job("expiring")).ttl(seconds(200 * YEAR)).publish().unwrap();
    site.clock.advance(Duration::from_millis(1));
}

fn check(site: &Site) {
    let clock = ManualClock::new();
    let (jobs, review) =
        declare(&Broker::builder().storage(site.path()).clock(clock.clone()).build().unwrap());
    assert_eq!((jobs.unreadable().len(), jobs.stats().ready, jobs.stats().delayed), (0, 3, 2));

    let dressed = jobs.try_recv().unwrap();
    assert_eq!((dressed.body(), dressed.attempt(), dressed.headers()), (&job("dressed"), 2, &headers()));
    assert_eq!(
        (dressed.exchange(), dressed.routing_key(), dressed.priority()),
        ("amq.topic", "eu.resize", 7)
    );
    assert_eq!(
        (dressed.id(), dressed.correlation_id(), dressed.reply_to()),
        (Some("a"), Some("b"), Some("c"))
    );
    assert_eq!(dressed.ttl(), Some(seconds(400 * YEAR)));
    dressed.ack();
    let expiring = jobs.try_recv().unwrap();
    assert_eq!((expiring.body(), expiring.redelivered()), (&job("expiring"), false));
    expiring.requeue();

    let parked = review.take_parked().remove(0);
    let (parking, death) = (parked.parking().unwrap(), &parked.deaths()[0]);
    assert_eq!((&*parked.body().name, parked.last_error()), ("parked", Some("malformed")));
    assert_eq!((parking.reason, parking.obstacle), (DeathReason::Rejected, Obstacle::NoDeadLetterExchange));
    assert_eq!((&*death.queue, death.reason, death.count), ("jobs", DeathReason::Rejected, 1));

    clock.advance(seconds(201 * YEAR));
    let retried = jobs.try_recv().unwrap();
    assert_eq!((retried.attempt(), retried.last_error()), (2, Some("timed out")));
    assert_eq!(retried.ack_into_body(), job("retrying"));
    assert_eq!(jobs.try_recv().unwrap().ack_into_body(), job("was delayed"));
    assert_eq!(jobs.take_parked()[0].parking().unwrap().reason, DeathReason::Expired);
    assert_eq!((jobs.stats().ready, jobs.stats().delayed), (0, 1));
    clock.advance(seconds(100 * YEAR));
    assert_eq!(jobs.try_recv().unwrap().ack_into_body(), job("delayed"));
}

fn declare_mail(broker: &Broker) -> Queue<u8> {
    let (exchange, rule) =
        (broker.exchange("amq.headers").open().unwrap(), HeaderMatch::any().with("tier", 1));
    broker.queue("mail").durable().deduplicate(seconds(500 * YEAR)).bind(&exchange, rule).declare().unwrap()
}

/// Uses what format 2 has added: an id, a binding, a postponement and a replay.
fn write_additions(site: &Site) {
    let mail = declare_mail(&site.start());
    mail.message(0).id("acked").publish().unwrap();
    mail.send_batch([1, 2, 3]).unwrap();
    mail.try_recv().unwrap().ack();
    mail.try_recv().unwrap().postpone(seconds(100 * YEAR));
    mail.try_recv().unwrap().reject();
    mail.replay_parked();
}

fn check_additions(site: &Site) {
    let broker = site.start();
    broker.message("amq.headers", "", 4_u8).header("tier", 1).publish().unwrap();
    let mail = declare_mail(&broker);
    assert_eq!(mail.message(0).id("acked").publish().unwrap().duplicates, 1);
    assert_eq!((drain(&mail), mail.stats().scheduled), (vec![3, 2, 4], 1));
}

fn fixture(name: &str) -> Site {
    Site::copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/durable/fixtures").join(name))
}

/// The process sent the jobs 1, 2, 1000 and 3 as `u32`, acked the first, and died with the second in hand.
#[test]
fn a_crashed_store_of_format_1_is_migrated_with_its_unreadable_and_undeclared_messages() {
    let site = fixture("1-crashed");
    let jobs = site.jobs::<u8>();
    let batch = jobs.subscribe().unwrap().recv_batch(9).unwrap().into_iter();
    let got = Vec::from_iter(batch.map(|job| (job.redelivered(), job.attempt(), job.ack_into_body())));
    assert_eq!((got, jobs.unreadable().len()), (vec![(true, 2, 2), (true, 1, 3)], 1));
    assert!(!site.path().join("queues.redb").exists());
    drop(jobs);

    let broker = site.start();
    assert_eq!(drain(&durable::<u32>(&broker, "jobs")), [1000]);
    assert_eq!(drain(&durable::<String>(&broker, "forgotten")), ["letter"]);
}

#[test]
fn the_fixture_of_format_1_is_read() {
    check(&fixture("1"));
}

#[test]
fn the_broker_that_migrates_a_folder_keeps_it_locked() {
    let site = fixture("1");
    let _migrated = site.start();
    assert!(matches!(site.try_start(), Err(Error::Storage(StorageError::InUse { .. }))));
}

#[test]
fn the_fixture_of_format_2_is_read() {
    let site = fixture("2");
    check(&site);
    check_additions(&site);
}

/// Set `LEVERET_NEW_FIXTURE` to a folder to keep the store, when the format gets a new version.
#[test]
fn what_this_release_writes_is_read_the_same_way() {
    let site = Site::new();
    write(&site);
    write_additions(&site);
    std::env::var_os("LEVERET_NEW_FIXTURE")
        .into_iter()
        .for_each(|folder| copy_files(site.path(), folder.as_ref()));
    check(&site);
    check_additions(&site);
}
