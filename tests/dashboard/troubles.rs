//! Which queues are marked, and what the dashboard says of them.

use std::time::Duration;

use leveret::{Backoff, ExchangeKind, Overflow};
use serde_json::{Value, json};

use crate::{Outcome, Site, column, timed};

const SECOND: Duration = Duration::from_secs(1);

fn why(site: &Site, queue: &str) -> Outcome<Value> {
    Ok(site.state(&format!("queue={queue}"))?["selected"]["why"].take())
}

#[test]
fn queues_in_trouble_come_first() -> Outcome {
    let (broker, clock, site) = timed()?;
    let filled = |name: &str, capacity| -> Outcome<_> {
        let queue = broker.queue::<u8>(name).capacity(capacity).declare()?;
        (0..3).try_for_each(|n| queue.send(n).map(drop))?;
        Ok(queue)
    };
    let (mut busy, _hung) = (filled("busy", 9)?.subscribe()?, filled("hung", 9)?.subscribe()?);
    let (_, _, parked) = (filled("unattended", 9)?, filled("full", 3)?, filled("parked", 9)?);
    (0..3).try_for_each(|_| parked.try_recv().map(|delivery| delivery.reject()))?;
    broker.queue("delay").ttl(Duration::from_secs(60)).declare()?.send(0)?;

    assert_eq!(
        site.state("")?["troubles"],
        json!({"full": 1, "failing": 0, "stuck": 0, "stalled": 2, "paused": 0, "unreadable": 0, "parked": 1})
    );
    busy.recv()?.ack();
    clock.advance(Duration::from_secs(10));
    let rows = &site.state("")?["queues"]["rows"];
    assert_eq!(column(rows, "name"), json!(["full", "hung", "unattended", "parked", "busy", "delay"]));
    assert_eq!(
        column(rows, "troubles"),
        json!([["full", "stalled"], ["stalled"], ["stalled"], ["parked"], [], []])
    );
    assert_eq!(column(&site.state("trouble=parked")?["queues"]["rows"], "name"), json!(["parked"]));
    Ok(())
}

#[test]
fn a_paused_queue_is_not_taken_for_a_stalled_one() -> Outcome {
    let (broker, clock, site) = timed()?;
    let jobs = broker.queue("jobs").capacity(2).declare()?;
    let _consumer = jobs.subscribe()?;
    jobs.pause();
    jobs.send(0)?;
    let way = site.post("api/explain", "", &json!({"exchange": "", "key": "jobs"}))?.1;
    assert_eq!(way["fates"], json!({"holds": ["jobs"]}));

    jobs.send(1)?;
    clock.advance(60 * SECOND);
    assert_eq!(
        why(&site, "jobs")?,
        json!({
            "full": "The queue holds 2 of 2 messages, and it is paused. The next publisher will have to wait.",
            "paused": "The queue hands nothing out until it is resumed. 2 messages are ready.",
        })
    );
    jobs.resume();
    clock.advance(SECOND);
    assert_eq!(site.state("queue=jobs")?["selected"]["troubles"], json!(["full"]));
    Ok(())
}

#[test]
fn a_queue_that_has_just_dropped_messages_counts_as_full() -> Outcome {
    let (broker, clock, site) = timed()?;
    let latest = broker.queue("latest").capacity(1).overflow(Overflow::DropOldest).declare()?;
    site.state("")?;
    (0..2).try_for_each(|n| latest.send(n).map(drop))?;
    latest.try_recv()?.ack();
    for full in [1, 0] {
        clock.advance(Duration::from_secs(1));
        assert_eq!(site.state("")?["troubles"]["full"], full);
    }
    Ok(())
}

#[test]
fn a_queue_is_failing_through_any_backoff_until_deliveries_succeed() -> Outcome {
    let (broker, clock, site) = timed()?;
    let jobs = broker.queue("jobs").backoff(Backoff::fixed(3600 * SECOND)).declare()?;
    site.state("")?;
    (0..4).try_for_each(|n| jobs.send(n).map(drop))?;
    jobs.try_recv()?.ack();
    (0..3).try_for_each(|_| jobs.try_recv().map(|delivery| delivery.retry()))?;

    clock.advance(2 * SECOND);
    assert_eq!(site.state("queue=jobs")?["selected"]["retry_rate"], 1.5);
    for wait in [1, 3000] {
        clock.advance(wait * SECOND);
        assert_eq!(why(&site, "jobs")?, json!({"failing": "75% of recent deliveries failed."}));
    }
    clock.advance(600 * SECOND);
    (0..3).try_for_each(|_| jobs.try_recv().map(|delivery| delivery.ack()))?;
    assert_eq!(why(&site, "jobs")?, json!({}));
    Ok(())
}

#[test]
fn the_first_look_tells_a_failing_queue_from_one_that_seldom_fails() -> Outcome {
    let (broker, _, site) = timed()?;
    for (name, acks) in [("broken", 0), ("sound", 9)] {
        let queue = broker.queue(name).declare()?;
        (0..=acks).try_for_each(|n| queue.send(n).map(drop))?;
        (0..acks).try_for_each(|_| queue.try_recv().map(|delivery| delivery.ack()))?;
        queue.try_recv()?.retry();
    }
    assert_eq!(column(&site.state("trouble=failing")?["queues"]["rows"], "name"), json!(["broken"]));
    Ok(())
}

#[test]
fn rejected_dead_letters_are_failures_and_expired_ones_are_not() -> Outcome {
    let (broker, clock, site) = timed()?;
    let dead = broker.exchange::<u8>("dead").declare(ExchangeKind::Fanout)?;
    broker.queue("letters").bind(&dead, "").declare()?;
    let picky = broker.queue::<u8>("picky").dead_letter("dead").declare()?;
    let delay = broker.queue::<u8>("delay").ttl(SECOND).dead_letter("dead").declare()?;
    let mut consumer = picky.subscribe()?;
    site.state("")?;
    picky.send(0)?;
    delay.send(0)?;
    consumer.recv()?.reject();

    clock.advance(2 * SECOND);
    assert_eq!(column(&site.state("trouble=failing")?["queues"]["rows"], "name"), json!(["picky"]));
    clock.advance(10 * SECOND);
    assert_eq!(site.state("")?["troubles"]["failing"], 0);
    Ok(())
}

#[test]
fn a_delivery_is_stuck_ten_seconds_after_it_was_first_seen() -> Outcome {
    let (broker, clock, site) = timed()?;
    let jobs = broker.queue("jobs").declare()?;
    site.state("")?;
    clock.advance(60 * SECOND);
    jobs.send(0)?;
    let delivery = jobs.try_recv()?;
    assert_eq!(why(&site, "jobs")?, json!({}));

    clock.advance(12 * SECOND);
    let stuck = "1 delivery is unsettled, and none has been settled for 12 s. A consumer may be hanging.";
    assert_eq!(why(&site, "jobs")?, json!({"stuck": stuck}));
    delivery.ack();
    clock.advance(SECOND);
    assert_eq!(why(&site, "jobs")?, json!({}));
    Ok(())
}

#[test]
fn a_full_queue_says_what_fills_it_and_what_becomes_of_the_next_message() -> Outcome {
    let (broker, clock, site) = timed()?;
    let jobs = broker.queue("jobs").capacity(1200).declare()?;
    (0..1200).try_for_each(|n| jobs.send(n).map(drop))?;
    let mut blocked = Box::pin(jobs.send_async(0));
    assert!(futures_lite::future::block_on(futures_lite::future::poll_once(&mut blocked)).is_none());
    assert_eq!(
        why(&site, "jobs")?,
        json!({
            "full": "The queue holds 1,200 of 1,200 messages, and it has no consumer. 1 publisher is blocked.",
            "stalled": "1,200 messages are ready, and it has no consumer.",
        })
    );
    drop(blocked);

    let _consumers = [jobs.subscribe()?, jobs.subscribe()?];
    let full = |seconds| {
        clock.advance(seconds * SECOND);
        Outcome::Ok(why(&site, "jobs")?["full"].to_string())
    };
    jobs.try_recv()?.ack();
    jobs.send(0)?;
    assert!(full(1)?.contains("its 2 consumers ack only 1 a second. The next publisher will have to wait."));
    assert!(full(15)?.contains("its 2 consumers have settled nothing for 15 s"));
    (0..700).try_for_each(|_| jobs.try_recv().map(|delivery| delivery.reject()))?;
    assert!(full(1)?.contains("and 700 are parked"));

    let heavy =
        broker.queue::<usize>("heavy").max_weight(10, |weight| *weight).overflow(Overflow::DropNewest);
    heavy.declare()?.send(10)?;
    assert_eq!(
        why(&site, "heavy")?["full"],
        "The messages weigh 10 of the 10 allowed, and it has no consumer. New messages are dropped."
    );
    Ok(())
}

#[test]
fn a_queue_that_is_full_of_scheduled_messages_still_takes_one_for_now() -> Outcome {
    let (broker, _, site) = timed()?;
    let reminders = broker.queue("reminders").max_delayed(2).declare()?;
    (0..2).try_for_each(|n| reminders.message(n).delay(60 * SECOND).publish().map(drop))?;

    let why = why(&site, "reminders")?.to_string();
    assert!(why.starts_with(r#"{"full":"The queue holds 2 of 2 scheduled messages."#), "{why}");
    let way = site.post("api/explain", "", &json!({"exchange": "", "key": "reminders"}))?.1;
    assert_eq!(way["fates"], json!({"keeps": ["reminders"]}));
    Ok(())
}
