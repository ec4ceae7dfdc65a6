//! pika, a Python client that shares no code with the bridge, at the other end.

use std::time::Duration;

use leveret::amqp::{Export, Import};
use leveret::codec::Raw;
use leveret::{Broker, ExchangeKind, HeaderValue, Headers};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::{Outcome, PATIENCE, Rabbit};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Forecast {
    city: String,
    degrees: i32,
}

fn forecast() -> Forecast {
    Forecast { city: "哈尔滨".into(), degrees: -10 }
}

fn headers() -> Headers {
    let list = vec![HeaderValue::from(1), "two".into()];
    Headers::from_iter([
        ("bool", HeaderValue::from(true)),
        ("bytes", vec![0u8, 255].into()),
        ("large", (1i64 << 40).into()),
        ("list", list.into()),
        ("small", (-3).into()),
        ("table", Headers::from_iter([("inner", 1)]).into()),
        ("text", "雪".into()),
        ("void", HeaderValue::Void),
    ])
}

#[test]
#[ignore = "needs RabbitMQ"]
fn pika_reads_what_is_exported() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let weather = broker.exchange("weather").declare(ExchangeKind::Fanout)?;
    let (outbox, raw) =
        (broker.queue("outbox").bind(&weather, "").declare()?, broker.queue::<Vec<u8>>("raw").declare()?);
    let builder = broker
        .bridge(&rabbit.url)
        .declare_queue("portal")
        .bind("portal", "amq.topic", "north.*")
        .declare_queue("raw");
    let _bridge = builder
        .export(Export::new(&outbox, "amq.topic"))
        .export(Export::new(&raw, "").codec(Raw))
        .connect()?;
    let message = weather
        .message("north.harbin", forecast())
        .headers(headers())
        .priority(4)
        .ttl(Duration::from_secs(600));
    message.id("m-1").correlation_id("c-1").reply_to("answers").publish()?;
    raw.send(vec![0, 255])?;
    broker.wait_idle(PATIENCE)?;

    let got = |queue| serde_json::from_slice::<serde_json::Value>(&rabbit.pika(&["get", queue]));
    let expected = json!({
        "key": "north.harbin", "body": {"city": "哈尔滨", "degrees": -10}, "content_type": "application/json",
        "delivery_mode": 2, "priority": 4, "expiration": "600000",
        "message_id": "m-1", "correlation_id": "c-1", "reply_to": "answers",
        "headers": {
            "bool": true, "bytes": [0, 255], "large": 1u64 << 40, "list": [1, "two"], "small": -3,
            "table": {"inner": 1}, "text": "雪", "void": null,
        },
    });
    assert_eq!(got("portal")?, expected);
    assert_eq!(
        got("raw")?,
        json!({"key": "raw", "body": [0, 255], "content_type": "application/octet-stream", "delivery_mode": 2})
    );
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn what_pika_publishes_is_imported_and_can_be_answered() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let (inbox, replies) = (
        broker.queue::<Forecast>("inbox").declare()?,
        broker.exchange("replies").declare(ExchangeKind::Fanout)?,
    );
    let outbox = broker.queue::<bool>("outbox").bind(&replies, "").declare()?;
    let builder = broker
        .bridge(&rabbit.url)
        .declare_queue("portal")
        .bind("portal", "amq.topic", "north.*")
        .declare_queue("answers");
    let _bridge =
        builder.import(Import::to_queue("portal", &inbox)).export(Export::new(&outbox, "")).connect()?;
    rabbit.pika(&["publish"]);

    let message = inbox.listen()?.recv_timeout(PATIENCE)?;
    let mut expected = headers();
    expected.extend([("decimal", HeaderValue::from(-1.5)), ("time", 86_400.into())]);
    assert_eq!(
        (message.routing_key(), message.body(), message.headers()),
        ("north.harbin", &forecast(), &expected)
    );
    assert_eq!(
        (message.priority(), message.ttl(), message.id()),
        (4, Some(Duration::from_secs(600)), Some("m-1"))
    );

    replies
        .message(message.reply_to().unwrap(), true)
        .correlation_id(message.correlation_id().unwrap())
        .publish()?;
    broker.wait_idle(PATIENCE)?;
    let answer: serde_json::Value = serde_json::from_slice(&rabbit.pika(&["get", "answers"]))?;
    assert_eq!((&answer["body"], &answer["correlation_id"]), (&json!(true), &json!("c-1")));
    Ok(())
}
