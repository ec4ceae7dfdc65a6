//! `on_publish`.

use std::sync::{Arc, OnceLock};

use leveret::{Broker, Error, ExchangeKind, HeaderMatch, Queue, Request};

use crate::support::*;

/// A broker whose hook numbers each message, and panics at the number `fatal`.
fn numbering(fatal: usize) -> Broker {
    let count = Tally::new();
    let builder = Broker::builder().on_publish(move |headers| {
        let number = count.add();
        assert!(number != fatal, "no more");
        headers.insert("number", number);
    });
    builder.build().unwrap()
}

fn numbers<T: Send + 'static>(queue: &Queue<T>) -> Vec<i64> {
    let mut listener = queue.listen().unwrap();
    std::iter::from_fn(|| listener.try_recv().ok()?.header("number")?.as_i64()).collect()
}

#[test]
fn the_hook_runs_once_for_every_way_to_publish() -> Outcome {
    let broker = numbering(0);
    let events = fanout::<u8>(&broker, "events");
    let [jobs, copy] = ["jobs", "copy"].map(|name| broker.queue(name).bind(&events, "").declare().unwrap());
    events.publish("", 0)?;
    events.try_publish("", 0)?;
    at_once(events.publish_async("", 0))?;
    events.message("", 0).header("other", 1).publish()?;
    events.publish_batch([("", 0), ("", 0)])?;
    broker.publish("events", "", 0_u8)?;
    jobs.send(0)?;
    at_once(jobs.send_async(0))?;
    jobs.send_batch([0, 0])?;
    assert_eq!((numbers(&jobs), numbers(&copy)), ((1..=11).collect(), (1..=7).collect()));

    let asks = broker.queue::<Request<(), ()>>("asks").declare()?;
    let _asking = Polled::pending(asks.request_async((), PATIENCE));
    assert_eq!(numbers(&asks), [12]);
    Ok(())
}

#[test]
fn neither_waiting_for_room_nor_dead_lettering_runs_the_hook_again() -> Outcome {
    let broker = numbering(0);
    let dead = broker.queue::<u8>("dead").declare()?;
    let jobs = broker.queue::<u8>("jobs").capacity(1).dead_letter("").dead_letter_key("dead").declare()?;
    jobs.send(0)?;
    let waiting = Polled::pending(jobs.send_async(0));
    jobs.try_recv()?.reject();
    waiting.woken_with()?;
    assert_eq!((numbers(&dead), numbers(&jobs)), (vec![1], vec![2]));
    Ok(())
}

#[test]
fn a_hook_that_panics_fails_that_publish_and_hands_the_body_back() -> Outcome {
    let jobs = numbering(1).queue("jobs").declare()?;
    let (error, body) = jobs.send("first").unwrap_err().into_parts();
    assert_eq!(
        error.to_string(),
        "queue \"jobs\" cannot take this message: its `on_publish` hook panicked: no more; mend that function"
    );
    assert_eq!((body, books(&jobs).as_str()), ("first", ""));

    let jobs = numbering(1).queue("jobs").declare()?;
    assert_eq!(at_once(jobs.send_async("first")).unwrap_err().into_body(), "first");

    let jobs = numbering(3).queue("jobs").declare()?;
    let error = jobs.send_batch(1..=5).unwrap_err();
    assert!(matches!(error.error(), Error::Panicked { .. }));
    assert_eq!((error.into_bodies(), drain(&jobs)), (vec![3, 4, 5], vec![1, 2]));
    Ok(())
}

#[test]
fn hooks_run_in_order_before_routing_and_may_call_the_broker() -> Outcome {
    let shared = Arc::new(OnceLock::<Queue<u8>>::new());
    let seen = Arc::downgrade(&shared);
    let broker = Broker::builder()
        .on_publish(|headers| _ = headers.insert("depth", "unknown"))
        .on_publish(move |headers| {
            _ = headers.insert("depth", seen.upgrade().unwrap().get().unwrap().stats().ready)
        })
        .build()?;
    let events = broker.exchange::<u8>("events").declare(ExchangeKind::Headers)?;
    let first = broker.queue("first").bind(&events, HeaderMatch::all().with("depth", 0)).declare()?;
    shared.get_or_init(|| first.clone());
    events.publish_batch([("", 1), ("", 2)])?;
    assert_eq!(drain(&first), [1]);
    Ok(())
}

#[cfg(feature = "durable")]
#[test]
fn a_hooks_header_survives_a_restart_and_a_panic_keeps_the_batch_before_it() -> Outcome {
    let (folder, count) = (tempfile::tempdir()?, Tally::new());
    let builder = Broker::builder().storage(folder.path());
    let hook = move |headers: &mut leveret::Headers| {
        headers.insert("number", count.add());
        assert!(count.get() < 3);
    };
    let broker = builder.clone().on_publish(hook).build()?;
    let error = broker.queue::<u8>("jobs").durable().declare()?.send_batch(1..=4).unwrap_err();
    assert_eq!(error.into_bodies(), [3, 4]);
    broker.shutdown(PATIENCE);
    assert_eq!(numbers(&builder.build()?.queue::<u8>("jobs").durable().declare()?), [1, 2]);
    Ok(())
}
