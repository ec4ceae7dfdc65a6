use std::time::Duration;

use leveret::{Broker, ExchangeKind, HeaderMatch, HeaderValue, Headers, Overflow};
use serde_json::{Value, json};

use crate::{Outcome, recorded};

/// The recorded topology, and every option and kind of header value that it lacks.
pub fn varied() -> Outcome<Broker> {
    let (broker, _) = recorded()?;
    let odd =
        broker.exchange::<u32>("odd \"name\" \\ ü").alternate("amq.fanout").declare(ExchangeKind::Headers)?;
    let list = vec![HeaderValue::from(1), "two".into()];
    let rule = HeaderMatch::any()
        .with("ratio", 1.0)
        .with("list", list)
        .with("table", Headers::from_iter([("a", -1)]));
    broker.queue("odd").capacity(7).max_attempts(3).bind(&odd, rule).declare()?;
    broker.queue("signed").bind(&odd, HeaderMatch::all().with("signed", "by me")).declare()?;
    broker.queue::<u32>("rest").capacity(usize::MAX >> 1).overflow(Overflow::DropNewest).declare()?;
    broker.bind("rest", "amq.fanout", "")?;
    Ok(broker)
}

#[track_caller]
pub fn assert_same_topology(a: &Broker, b: &Broker) {
    let exchanges =
        |broker: &Broker| Vec::from_iter(broker.exchanges().into_iter().map(|it| (it.name, it.options)));
    let queues =
        |broker: &Broker| Vec::from_iter(broker.queues().into_iter().map(|it| (it.name, it.options)));
    assert_eq!(exchanges(a), exchanges(b));
    assert_eq!(queues(a), queues(b));
    assert_eq!(a.bindings(), b.bindings());
}

#[test]
fn an_export_imports_as_the_same_topology() -> Outcome {
    let (broker, copy) = (varied()?, Broker::new());
    let export = broker.export_definitions("app");

    assert_eq!(copy.import_definitions(export.json.as_bytes(), None)?.vhost, "app");
    assert_same_topology(&broker, &copy);
    broker.import_definitions(export.json.as_bytes(), None)?;
    assert_same_topology(&broker, &copy);
    Ok(())
}

#[test]
fn a_blocking_queue_gets_no_limit_that_would_lose_messages() -> Outcome {
    let broker = Broker::new();
    broker.queue::<u8>("jobs").capacity(7).ttl(Duration::from_micros(1)).declare()?;
    let export = broker.export_definitions("/");

    let expected = json!({"x-queue-type": "classic", "x-leveret-capacity": 7, "x-leveret-max-attempts": 20, "x-message-ttl": 1});
    assert_eq!(serde_json::from_str::<Value>(&export.json)?["queues"][0]["arguments"], expected);
    assert!(export.notes[0].text.contains("there it is unbounded"));
    Ok(())
}

#[test]
fn what_rabbitmq_cannot_take_is_left_out_and_listed() -> Outcome {
    let broker = Broker::new();
    let exchange = broker.exchange::<u8>("x").declare(ExchangeKind::Headers)?;
    let _listener = exchange.listen("")?;
    let queue = broker.queue("q").ordered_by(|n: &u8| *n).max_weight(9, |_| 1).exclusive().ttl(Duration::MAX);
    queue
        .bind(&exchange, HeaderMatch::all().with("n", f64::NAN))
        .bind(&exchange, HeaderMatch::all().present("n"))
        .declare()?;
    let export = broker.export_definitions("/");

    let file: Value = serde_json::from_str(&export.json)?;
    assert_eq!((file["queues"].as_array().map(Vec::len), &file["bindings"]), (Some(1), &json!([])));
    for part in ["temporary", "ordered_by", "max_weight", "exclusive", "ten years", "cannot say `present`"] {
        assert!(export.notes.iter().any(|note| note.text.contains(part)), "{part}");
    }
    Ok(())
}
