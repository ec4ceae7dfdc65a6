use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::block_on;
use lapin::options::BasicConsumeOptions;
use leveret::amqp::{Export, Import};
use leveret::codec::{Codec, CodecError, Raw};
use leveret::{Backoff, Broker, DeathReason, Event, ExchangeKind, LinkState, RecvError};

use crate::support::{Cable, Outcome, PATIENCE, Rabbit, await_state, eventually, stats};

#[test]
#[ignore = "needs RabbitMQ"]
fn an_outage_costs_no_attempt_and_keeps_the_order() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let (cable, outbox) = (Cable::to(&rabbit), broker.queue("outbox").max_attempts(1).declare()?);
    let bridge =
        broker.bridge(&cable.url).declare_queue("outbox").export(Export::new(&outbox, "")).connect()?;

    cable.swallow();
    (0..1500).try_for_each(|number| outbox.send(number).map(drop))?;
    eventually("the window is full", || stats(&bridge).in_flight == 1024);
    assert_eq!((outbox.stats().acked, outbox.stats().ready), (0, 476));
    cable.cut();
    await_state(&bridge, LinkState::Connecting);
    cable.mend();

    broker.wait_idle(PATIENCE)?;
    assert!(rabbit.drain_numbers("outbox").into_iter().eq(0..1500));
    assert_eq!(
        (outbox.stats().acked, stats(&bridge).transferred, stats(&bridge).repeated),
        (1500, 1500, 1024)
    );
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn stopping_puts_unconfirmed_messages_back_untouched() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let (cable, outbox) = (Cable::to(&rabbit), broker.queue("outbox").max_attempts(1).declare()?);
    let bridge = broker.bridge(&cable.url).export(Export::new(&outbox, "amq.topic")).connect()?;
    cable.swallow();
    (0..3).try_for_each(|number| outbox.send(number).map(drop))?;
    eventually("all are on their way", || stats(&bridge).in_flight == 3);
    drop(bridge);

    let back =
        std::iter::from_fn(|| outbox.try_recv().ok()).map(|again| (again.attempt(), again.ack_into_body()));
    assert_eq!(back.collect::<Vec<_>>(), [(1, 0), (1, 1), (1, 2)]);
    Ok(())
}

/// With routable and unroutable messages mixed, the server often covers both with one ack.
#[test]
#[ignore = "needs RabbitMQ"]
fn exactly_the_unroutable_messages_are_parked() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let orders = broker.exchange::<u32>("orders").declare(ExchangeKind::Fanout)?;
    let outbox = broker.queue("outbox").max_attempts(1).bind(&orders, "").declare()?;
    let builder = broker.bridge(&rabbit.url).declare_queue("billing").bind("billing", "amq.direct", "known");
    let _bridge = builder.export(Export::new(&outbox, "amq.direct")).connect()?;
    let is_known = |number: &u32| !number.is_multiple_of(3);
    orders.publish_batch(
        (0..3000).map(|number| (if is_known(&number) { "known" } else { "unknown" }, number)),
    )?;
    broker.wait_idle(PATIENCE)?;

    let parked = outbox.take_parked();
    assert!(parked.iter().map(|message| *message.body()).eq((0..3000).step_by(3)));
    assert_eq!(
        parked[0].last_error(),
        Some(r#"the server's exchange "amq.direct" routes key "unknown" to no queue"#)
    );
    assert!(rabbit.drain_numbers("billing").into_iter().eq((0..3000).filter(is_known)));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_a_full_queue_refuses_is_retried_until_there_is_room() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let backoff = Backoff::fixed(Duration::from_millis(20));
    let outbox = broker.queue("outbox").backoff(backoff).max_attempts(u32::MAX).declare()?;
    let arguments =
        [("x-max-length", leveret::HeaderValue::from(1)), ("x-overflow", "reject-publish".into())];
    let bridge = broker
        .bridge(&rabbit.url)
        .declare_queue_with("outbox", arguments)
        .export(Export::new(&outbox, ""))
        .connect()?;
    outbox.send(1)?;
    outbox.send(2)?;
    eventually("the second has been refused twice", || stats(&bridge).failed >= 2);

    let mut arrived = rabbit.drain_numbers("outbox");
    broker.wait_idle(PATIENCE)?;
    arrived.extend(rabbit.drain_numbers("outbox"));
    assert_eq!(arrived, [1, 2]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_can_never_be_sent_is_parked_and_the_rest_go_on() -> Outcome {
    struct Picky;

    impl Codec<Vec<u8>> for Picky {
        fn content_type(&self) -> &str {
            "text/plain"
        }

        fn encode(&self, body: &Vec<u8>) -> Result<Vec<u8>, CodecError> {
            assert_ne!(body, b"panic");
            if body == b"error" { Err("not this one".into()) } else { Raw.encode(body) }
        }

        fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, CodecError> {
            Raw.decode(bytes)
        }
    }

    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let (outbox, events) = (broker.queue::<Vec<u8>>("outbox").declare()?, broker.events());
    let bad = [
        (outbox.message("error".into()), "not this one"),
        (outbox.message("panic".into()), "panicked"),
        (outbox.message("id".into()).id("x".repeat(256)), "256 bytes"),
        (outbox.message("nul".into()).id("\0"), "AMQP frame"),
        (outbox.message("wide".into()).header("count", u64::MAX), "cannot carry"),
        (outbox.message("nan".into()).header("ratio", f64::NAN), "cannot carry"),
        (outbox.message("header".into()).header("note", "x".repeat(200_000)), "AMQP frame"),
        // These two make the server close the channel.
        (outbox.message("cc".into()).header("CC", "not a list"), "CC"),
        (outbox.message(vec![0; 17 << 20]), "larger than configured max size"),
    ];
    let mut causes = Vec::new();
    for (number, (message, cause)) in bad.into_iter().enumerate() {
        message.publish()?;
        outbox.message(number.to_string().into()).ttl(Duration::MAX).publish()?;
        causes.push(cause);
    }
    let _bridge = broker
        .bridge(&rabbit.url)
        .declare_queue("outbox")
        .export(Export::new(&outbox, "").codec(Picky))
        .connect()?;
    broker.wait_idle(PATIENCE)?;

    let parked = outbox.take_parked();
    assert_eq!(parked.len(), causes.len());
    for (message, cause) in parked.iter().zip(&causes) {
        assert!(message.last_error().unwrap().contains(cause), "{:?} lacks {cause:?}", message.last_error());
        assert_eq!(message.parking().unwrap().reason, DeathReason::Rejected);
    }
    assert_eq!(
        events.try_iter().filter(|event| matches!(event, Event::LinkFailedMessage(_))).count(),
        causes.len()
    );
    let arrived = std::collections::BTreeSet::from_iter(rabbit.drain_numbers("outbox"));
    assert!(arrived.into_iter().eq(0..causes.len() as u32));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_shutdown_waits_for_the_confirms() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let outbox = broker.queue("outbox").declare()?;
    let export = Export::new(&outbox, "").key("elsewhere");
    let bridge = broker.bridge(&rabbit.url).declare_queue("elsewhere").export(export).connect()?;
    (0..5000).try_for_each(|number| outbox.send(number).map(drop))?;

    assert!(broker.shutdown(PATIENCE).is_clean());
    assert_eq!((rabbit.depth("elsewhere"), bridge.links()[0].state), (5000, LinkState::Stopped));
    Ok(())
}

/// Before 4.2, RabbitMQ returns every mandatory direct reply. From 4.2 it returns those whose caller has gone.
/// A plain consumer would end after 30 s of real time, so this test takes longer than that.
#[test]
#[ignore = "needs RabbitMQ"]
fn after_a_close_an_export_waits_for_a_delivery_however_long_it_is_unsettled() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let outbox = broker.queue("outbox").declare()?;
    outbox.send(7)?;
    let held = outbox.try_recv()?;
    let bridge =
        broker.bridge(&rabbit.url).declare_queue("outbox").export(Export::new(&outbox, "")).connect()?;
    broker.close();
    assert_eq!(outbox.subscribe()?.recv().unwrap_err(), RecvError::Closed);

    held.requeue();
    await_state(&bridge, LinkState::Stopped);
    assert_eq!(rabbit.drain_numbers("outbox"), [7]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_direct_reply_is_sent_once() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    rabbit.declare("questions");
    let mut replies = rabbit.on_channel(async |channel| {
        let (direct, no_ack) =
            ("amq.rabbitmq.reply-to", BasicConsumeOptions { no_ack: true, ..Default::default() });
        let replies = channel.basic_consume(direct.into(), "".into(), no_ack, Default::default()).await?;
        let asking = lapin::BasicProperties::default().with_reply_to(direct.into());
        channel.basic_publish("".into(), "questions".into(), Default::default(), b"6", asking).await?.await?;
        Ok(replies)
    });
    let caller = rabbit.drain("questions")[0].properties.reply_to().clone().unwrap();
    let answers = broker.queue("answers").max_attempts(1).declare()?;
    let bridge =
        broker.bridge(&rabbit.url).export(Export::new(&answers, "").key(caller.as_str())).connect()?;
    answers.send(7)?;
    assert_eq!(block_on(replies.next()).unwrap()?.data, b"7");

    rabbit.on_channel(async |channel| channel.basic_cancel(replies.tag(), Default::default()).await);
    answers.send(8)?;
    broker.wait_idle(PATIENCE)?;
    assert_eq!((answers.stats().acked, stats(&bridge).failed), (2, 0));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_imported_message_is_not_sent_to_its_cc_again() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    ["in", "out", "audit"].into_iter().for_each(|queue| rabbit.declare(queue));
    rabbit.publish_with_pika("in", &[("7", "cc_audit")]);
    let relay = broker.queue::<u32>("relay").declare()?;
    let builder = broker.bridge(&rabbit.url).import(Import::to_queue("in", &relay));
    let _bridge = builder.export(Export::new(&relay, "").key("out")).connect()?;
    eventually("it is confirmed", || relay.stats().acked == 1);
    assert_eq!([rabbit.drain_numbers("out"), rabbit.drain_numbers("audit")], [[7], [7]]);
    Ok(())
}
