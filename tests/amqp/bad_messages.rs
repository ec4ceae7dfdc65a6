//! One bad message holds up no other.

use std::collections::BTreeSet;
use std::time::Duration;

use leveret::amqp::{Export, Import};
use leveret::{Backoff, Broker, Event, ExchangeKind, HeaderValue, LinkState, ManualClock};
use serde_json::json;

use crate::support::{Outcome, PATIENCE, Rabbit, await_state, eventually, header, stats};

/// Publishes the numbers below 50 to `jobs`. The message for 25 has a correlation id that is not UTF-8.
fn publish_with_one_unparsable(rabbit: &Rabbit) {
    let bodies: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    let flaw = |body| if body == "25" { "binary_correlation_id" } else { "none" };
    rabbit.publish_with_pika("jobs", &Vec::from_iter(bodies.iter().map(|body| (&**body, flaw(body)))));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_unparsable_message_is_named_and_no_neighbour_is_lost_or_repeated() -> Outcome {
    for queue_type in ["classic", "quorum"] {
        let (rabbit, broker) = (Rabbit::new(), Broker::new());
        rabbit.declare_as("jobs", queue_type);
        publish_with_one_unparsable(&rabbit);
        let (jobs, events) = (broker.queue::<u32>("jobs").declare()?, broker.events());
        let builder = broker.bridge(&rabbit.url).reconnect_backoff(Backoff::fixed(Duration::from_millis(5)));
        let bridge = builder.import(Import::to_queue("jobs", &jobs)).connect()?;
        // An ack that is on its way when the first connection fails would be lost, and its message repeated.
        eventually("the first connection has failed", || stats(&bridge).connections > 1);
        let mut done = Vec::new();
        let mut work_until = |what, holds: &dyn Fn(&[u32]) -> bool| {
            eventually(what, || {
                done.extend(std::iter::from_fn(|| jobs.try_recv().ok()).map(|job| job.ack_into_body()));
                holds(&done)
            });
        };
        work_until("the link has failed again and again", &|_| stats(&bridge).connections > 10);
        let error = bridge.links()[0].last_error.clone().unwrap();
        assert!(error.contains("not UTF-8") && !error.contains("check the host"), "{error}");
        let states = events.try_iter().filter_map(|event| match event {
            Event::LinkChanged(link) if link.last_error.is_some() => Some(link.state),
            _ => None,
        });
        assert!(Vec::from_iter(states).iter().all(|state| *state == LinkState::Connecting));

        // A quorum queue gets rid of the message by its delivery limit.
        if queue_type == "classic" {
            rabbit.pika(&["remove", "jobs", "25"]);
        }
        work_until("every sound message has come", &|done| done.len() >= 49);
        await_state(&bridge, LinkState::Connected);
        rabbit.publish("", "jobs", [50]);
        work_until("the next has come", &|done| done.contains(&50));
        done.sort_unstable();
        assert_eq!(done, Vec::from_iter((0..=50).filter(|number| *number != 25)), "{queue_type}");
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_is_set_aside_without_the_property_that_cannot_be_sent() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    rabbit.declare("jobs");
    let messages = [("a", "nul_in_id"), ("b", "huge_header"), ("c", "nul_in_header_name"), ("7", "none")];
    rabbit.publish_with_pika("jobs", &messages);
    let jobs = broker.queue::<u32>("jobs").declare()?;
    let _bridge = broker.bridge(&rabbit.url).import(Import::to_queue("jobs", &jobs).prefetch(1)).connect()?;
    assert_eq!(jobs.listen()?.recv_timeout(PATIENCE)?.into_body(), 7);

    let kept = rabbit.drain("jobs.parked");
    assert_eq!(Vec::from_iter(kept.iter().map(|kept| &kept.data[..])), [b"a", b"b", b"c"]);
    let omitted = Vec::from_iter(kept.iter().map(|kept| header(kept, "x-leveret-omitted")));
    assert_eq!(omitted, ["message_id", r#"header "huge""#, r#"header "a\0b""#]);
    assert!(kept.iter().all(|kept| header(kept, "tenant") == "ann"));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_makes_a_weigher_panic_is_set_aside() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    rabbit.declare("jobs");
    rabbit.publish("", "jobs", [0, 7]);
    let jobs = broker.queue::<usize>("jobs").max_weight(100, |share| 70 / share).declare()?;
    let _bridge = broker.bridge(&rabbit.url).import(Import::to_queue("jobs", &jobs).prefetch(1)).connect()?;
    assert_eq!(jobs.listen()?.recv_timeout(PATIENCE)?.into_body(), 7);

    let error = header(&rabbit.drain("jobs.parked")[0], "x-leveret-error");
    assert!(error.contains("weigher") && error.contains("divide by zero"), "{error}");
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_shared_message_that_cannot_be_encoded_or_is_always_refused_is_parked() -> Outcome {
    let (rabbit, clock) = (Rabbit::new(), ManualClock::new());
    let broker = Broker::builder().clock(clock.clone()).build()?;
    let prices = broker.exchange::<f64>("prices").declare(ExchangeKind::Direct)?;
    let always_full = [("x-max-length", HeaderValue::from(0)), ("x-overflow", "reject-publish".into())];
    let builder = broker.bridge(&rabbit.url).share(&prices);
    let builder = builder.declare_queue_with("full", always_full).bind("full", "prices", "refused");
    let _bridge = builder.declare_queue("sound").bind("sound", "prices", "sound").connect()?;
    prices.publish_batch([("sound", f64::NAN), ("refused", 1.0), ("sound", 2.0)])?;

    let outgoing = broker.queue::<f64>("amq.share.prices").open()?;
    eventually("two are parked", || {
        clock.advance(Duration::from_secs(3600));
        outgoing.stats().parked == 2
    });
    let parked = outgoing.take_parked();
    assert!(parked[0].last_error().unwrap().contains("cannot be encoded"));
    assert_eq!((parked[1].routing_key(), parked[1].parking().unwrap().attempts), ("refused", 20));
    assert_eq!(rabbit.drain("sound")[0].data, b"2.0");
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_key_without_permission_is_parked_and_the_rest_go_on() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    rabbit.manage(
        "topic-permissions",
        "/guest",
        json!({"exchange": "amq.topic", "write": r"^eu\.", "read": ".*"}),
    );
    let orders = broker.exchange::<u32>("orders").declare(ExchangeKind::Fanout)?;
    let outbox = broker.queue("outbox").bind(&orders, "").declare()?;
    orders.publish_batch(["eu.a", "eu.b", "us.c", "eu.d", "eu.e"].into_iter().zip(0..))?;
    let builder = broker.bridge(&rabbit.url).declare_queue("all").bind("all", "amq.topic", "#");
    let _bridge = builder.export(Export::new(&outbox, "amq.topic")).connect()?;
    broker.wait_idle(PATIENCE)?;

    let parked = outbox.take_parked();
    assert_eq!(Vec::from_iter(parked.iter().map(|message| message.routing_key())), ["us.c"]);
    assert!(parked[0].last_error().unwrap().contains("access to topic 'us.c'"));
    // The server closes the channel before it has confirmed the first two, so they may come twice.
    let arrived = rabbit.drain_numbers("all");
    assert!(arrived.len() <= 6 && BTreeSet::from_iter(arrived.clone()) == [0, 1, 3, 4].into(), "{arrived:?}");
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_exchange_without_permission_parks_nothing() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    rabbit.manage("permissions", "/guest", json!({"configure": ".*", "write": "", "read": ".*"}));
    let outbox = broker.queue("outbox").max_attempts(1).declare()?;
    let bridge =
        broker.bridge(&rabbit.url).declare_queue("outbox").export(Export::new(&outbox, "")).connect()?;
    outbox.send(7)?;
    eventually("it has been refused twice", || stats(&bridge).connections > 2);
    rabbit.manage("permissions", "/guest", json!({"configure": ".*", "write": ".*", "read": ".*"}));
    broker.wait_idle(PATIENCE)?;
    assert_eq!(rabbit.drain_numbers("outbox"), [7]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn headers_that_mean_something_to_the_server_hold_nothing_up() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let outbox = broker.queue("outbox").max_attempts(2).declare()?;
    let numbers = || HeaderValue::List(vec![1.into()]);
    for name in ["CC", "BCC", "x-death", "x-delivery-count"] {
        outbox.message(0).header(name, numbers()).publish()?;
    }
    outbox.message(0).reply_to("amq.rabbitmq.reply-to").publish()?;
    outbox.send(7)?;
    let _bridge =
        broker.bridge(&rabbit.url).declare_queue("outbox").export(Export::new(&outbox, "")).connect()?;
    broker.wait_idle(PATIENCE)?;
    assert!(rabbit.drain_numbers("outbox").contains(&7));
    assert_eq!(outbox.stats().acked + outbox.stats().parked as u64, 6);
    Ok(())
}

/// Returns which of the sound messages, 1 to 20, have reached the server.
fn share_and_drop_at_once() -> anyhow::Result<BTreeSet<u32>> {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let news = broker.exchange::<u32>("news").declare(ExchangeKind::Topic)?;
    let builder = broker.bridge(&rabbit.url).share(&news).declare_queue("all").bind("all", "news", "#");
    let bridge = builder.connect()?;
    rabbit.manage(
        "topic-permissions",
        "/guest",
        json!({"exchange": "news", "write": r"^eu\.", "read": ".*"}),
    );
    let outgoing = broker.queue::<u32>("amq.share.news").open()?;

    // Paused, so that the stop finds nearly all of the work undone.
    outgoing.pause();
    (0..1100).try_for_each(|_| news.message("eu.long", 0).id("x".repeat(300)).publish().map(drop))?;
    news.publish("us.refused", 0)?;
    news.publish_batch((1..=20).map(|number| ("eu.sound", number)))?;
    outgoing.resume();
    drop(bridge);
    Ok(BTreeSet::from_iter(rabbit.drain_numbers("all")))
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_dropped_bridge_sends_the_shared_messages_that_follow_bad_ones() -> Outcome {
    // A stop waits only seconds for the server, so one stall of the server may cut it short.
    let mut arrived = share_and_drop_at_once()?;
    if arrived.len() < 20 {
        arrived = share_and_drop_at_once()?;
    }
    assert_eq!(arrived, BTreeSet::from_iter(1..=20));
    Ok(())
}
