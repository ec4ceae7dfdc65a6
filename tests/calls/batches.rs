//! Sending batches to a queue, lingering for a batch, and looking into one.

use std::error::Error as _;

use leveret::{Broker, Error, ExchangeKind};

use crate::support::*;

#[derive(Debug, PartialEq)]
struct NotClone(u32);

#[test]
fn send_batch_needs_no_clone_and_hands_back_the_rest() -> Outcome {
    let broker = Broker::builder().capacity(600).publish_timeout(ms(0)).build()?;
    let jobs = broker.queue("jobs").declare()?;
    assert_eq!(jobs.send_batch((0..300).map(NotClone))?.queued, 300);
    let error = at_once(jobs.send_batch_async((300..1000).map(NotClone))).unwrap_err();
    assert!(matches!(error.source().and_then(|source| source.downcast_ref()), Some(Error::Full { .. })));
    assert_eq!(error.published(), 300);
    assert!(error.into_bodies().into_iter().eq((600..1000).map(NotClone)));
    assert_eq!(jobs.listen()?.try_recv()?.routing_key(), "jobs");
    assert!(drain(&jobs).into_iter().eq((1..600).map(NotClone)));
    Ok(())
}

#[test]
fn a_publish_error_has_its_reason_as_its_source() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").declare()?;
    broker.close();
    let error = anyhow::Error::from(jobs.send(1).unwrap_err());
    assert!(matches!(error.root_cause().downcast_ref(), Some(Error::Closed)));
    Ok(())
}

#[test]
fn the_linger_starts_with_the_first_message() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let rows = broker.queue("rows").declare()?;
    let mut consumer = rows.subscribe()?;
    let mut filling = Polled::pending(consumer.recv_batch_within_async(10, secs(5)));
    clock.advance(secs(60));
    for row in [1, 2] {
        rows.send(row)?;
        filling.still_pending();
        clock.advance(secs(2));
    }
    filling.still_pending();
    clock.advance(secs(1));
    assert!(filling.woken_with()?.bodies().eq(&[1, 2]));
    Ok(())
}

#[test]
fn lingering_ends_when_no_more_can_join() -> Outcome {
    let broker = Broker::new();
    let rows = broker.queue("rows").declare()?;
    for (max, prefetch) in [(3, 0), (100, 3)] {
        rows.send(1)?;
        let mut consumer = rows.subscribe()?.prefetch(prefetch);
        let filling = background(move || consumer.recv_batch_within(max, secs(3600)));
        until(|| rows.stats().ready == 0);
        rows.send_batch([2, 3, 4])?;
        let batch = filling.finish()?;
        assert!(batch.bodies().eq(&[1, 2, 3]));
        batch.ack();
        assert_eq!(drain(&rows), [4]);
    }

    rows.send(5)?;
    let mut consumer = rows.subscribe()?;
    let filling = Polled::pending(consumer.recv_batch_within_async(10, secs(3600)));
    broker.close();
    assert_eq!(filling.woken_with()?.len(), 1);
    Ok(())
}

#[test]
fn a_cancelled_linger_gives_its_messages_back_unspent() -> Outcome {
    let rows = Broker::new().queue("rows").max_attempts(1).declare()?;
    rows.send_batch([1, 2])?;
    let mut consumer = rows.subscribe()?.prefetch(3);
    for _ in 0..3 {
        Polled::pending(consumer.recv_batch_within_async(10, secs(3600)));
    }
    let batch = consumer.recv_batch_within(10, ms(0))?;
    assert!(batch.messages().map(|row| (**row.body(), row.attempt())).eq([(1, 1), (2, 1)]));
    Ok(())
}

#[test]
fn a_batch_shows_keys_and_headers_and_takes_an_error() -> Outcome {
    let broker = Broker::new();
    let events = broker.exchange::<u8>("events").declare(ExchangeKind::Topic)?;
    let rows = broker.queue("rows").bind(&events, "#").declare()?;
    events.publish_batch([("a", 1), ("b", 2), ("b", 3)])?;
    events.message("c", 4).header("urgent", true).publish()?;
    rows.try_recv()?.requeue();

    let batch = rows.subscribe()?.recv_batch(10)?;
    assert!(batch.routing_keys().eq(["a", "b", "b", "c"]));
    let shown = batch.messages().map(|row| (**row.body(), row.attempt(), row.header("urgent").is_some()));
    assert!(shown.eq([(1, 2, false), (2, 1, false), (3, 1, false), (4, 1, true)]));
    batch.with_error("no table").reject();
    let parked = rows.take_parked();
    assert!(
        parked.iter().map(|row| (*row.body(), row.last_error())).eq((1..=4).map(|n| (n, Some("no table"))))
    );
    Ok(())
}

#[test]
fn a_listeners_batch_has_one_message_of_each_key_however_long_it_is() -> Outcome {
    let rows = Broker::new().queue::<u32>("rows").ordered_by(|row| row % 600).declare()?;
    rows.send_batch(0..1200)?;
    assert!(rows.listen()?.recv_batch(1200)?.iter().all(|row| *row.body() < 600));
    Ok(())
}
