use std::time::Duration;

use leveret::definitions::NoteKind;
use leveret::{Broker, Error, ExchangeKind, Headers, ManualClock, Overflow};
use serde_json::json;

use crate::{Outcome, RECORDED, assert_noted, import, options, recorded};

#[test]
fn a_recorded_file_routes_as_it_says() -> Outcome {
    let (broker, import) = recorded()?;
    assert_eq!((import.exchanges, import.queues, import.bindings), (8, 15, 21));

    let reached = |key, headers: &Headers| broker.explain("events", key, headers).map(|way| way.queues);
    let none = Headers::new();
    assert_eq!(reached("order.created", &none)?, ["audit.log", "orders.process"]);
    assert_eq!(reached("订单.新建.华东", &none)?, ["订单.华东"]);
    assert_eq!(reached("nobody.cares", &none)?, ["unrouted"]);
    assert_eq!(reached("document.new", &Headers::from_iter([("severity", 1)]))?, ["documents.urgent"]);
    assert!(reached("document.new", &Headers::from_iter([("severity", "1")]))?.is_empty());
    let tenant = Headers::from_iter([("format", "pdf"), ("x-tenant", "acme")]);
    assert_eq!(reached("document.new", &tenant)?, ["documents.tenant-acme"]);
    Ok(())
}

#[test]
fn arguments_become_options() -> Outcome {
    let (broker, _) = recorded()?;
    let limit = |queue| (options(&broker, queue).capacity, options(&broker, queue).overflow);
    assert_eq!(limit("unrouted"), (1000, Overflow::DropOldest));
    assert_eq!(limit("orders.cancelled"), (10_000, Overflow::DropNewest));
    assert_eq!(limit("notifications.sms"), (5000, Overflow::DropOldest));
    assert_eq!(limit("dead-letters"), (10_000, Overflow::Block));
    assert_eq!(options(&broker, "audit.log").max_attempts, 6);
    assert_eq!(options(&broker, "orders.process").max_priority, Some(5));
    assert!(options(&broker, "presence.dashboard").auto_delete);
    Ok(())
}

#[test]
fn an_imported_retry_loop_runs() -> Outcome {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(clock.clone()).build()?;
    broker.import_definitions(RECORDED.as_bytes(), Some("/"))?;
    let orders = broker.queue::<u32>("orders.process").open()?;

    broker.publish("events", "order.created", 7_u32)?;
    orders.try_recv()?.reject();
    clock.advance(Duration::from_secs(29));
    assert!(orders.try_recv().is_err());
    clock.advance(Duration::from_secs(1));
    assert_eq!(orders.try_recv()?.ack_into_body(), 7);
    Ok(())
}

#[test]
fn every_difference_is_listed() -> Outcome {
    let (_, import) = recorded()?;
    for part in [
        r#"not applied: vhost "billing""#,
        r#"not applied: section "users""#,
        r#"not applied: exchange "amq.rabbitmq.log""#,
        r#"not applied: queue "audit.log": a quorum queue"#,
        r#"not applied: queue "audit.log": it is not durable"#,
        r#"imposed: queue "audit.log": a capacity of 10000"#,
        r#"imposed: queue "unrouted": 20 attempts"#,
    ] {
        assert_noted(&import, part);
    }
    let imposed = |subject: &str| {
        import.notes.iter().filter(|note| note.kind == NoteKind::Imposed && note.subject == subject).count()
    };
    assert_eq!(
        [r#"queue "audit.log""#, r#"queue "unrouted""#, r#"queue "dead-letters""#].map(imposed),
        [1, 1, 2]
    );
    Ok(())
}

#[test]
fn what_has_no_meaning_here_is_listed_and_the_rest_applied() -> Outcome {
    let broker = Broker::new();
    let file = json!({
        "users": [{"name": "admin", "password": "hunter2"}],
        "parameters": [{"component": "shovel", "name": "out", "value": {"src-uri": "amqp://a:hunter2@h"}}],
        "exchanges": [
            {"name": "shards", "type": "x-consistent-hash"},
            {"name": "later", "type": "x-delayed-message", "arguments": {"x-delayed-type": "topic"}},
        ],
        "queues": [
            {"name": "q", "arguments": {"x-max-length-bytes": 9, "x-overflow": "drop-head"}, "autoDelete": true},
            {"name": "log", "arguments": {"x-queue-type": "stream", "x-dead-letter-routing-key": "k"}},
            {"name": "amq.gen-1"},
        ],
        "bindings": [
            {"source": "shards", "destination": "q", "routing_key": "1"},
            {"source": "later", "destination": "amq.gen-1"},
            {"source": "later", "destination": "q", "routingKey": "#"},
            {"source": "", "destination": "q", "routing_key": "q"},
        ],
    });
    let import = import(&broker, &file)?;

    assert_eq!((import.exchanges, import.queues, import.bindings), (1, 2, 1));
    assert_eq!(broker.snapshot().exchange("later").map(|it| it.options.kind), Some(ExchangeKind::Topic));
    assert_eq!(options(&broker, "q").overflow, Overflow::Block, "RabbitMQ would drop nothing");
    for part in [
        "shovel \"out\"",
        "x-consistent-hash",
        "x-delay",
        "x-max-length-bytes",
        "needs a max-length",
        "autoDelete",
        "a stream",
        "needs a dead-letter-exchange",
        "from exchange \"shards\"",
        "to queue \"amq.gen-1\"",
        "routingKey",
    ] {
        assert_noted(&import, part);
    }
    assert!(!format!("{import} {import:?}").contains("hunter2"));
    Ok(())
}

#[test]
fn exchanges_that_rabbitmqctl_leaves_out_are_assumed_unless_they_exist() -> Outcome {
    let (broker, import) = recorded()?;
    let audit = broker.snapshot().exchange("audit").ok_or("missing")?.options.clone();
    assert_eq!((audit.kind, audit.internal), (ExchangeKind::Fanout, true));
    assert_noted(&import, r#"assumed: exchange "audit""#);
    assert_noted(&import, r#"assumed: exchange "unrouted""#);

    let broker = Broker::new();
    broker.exchange::<u8>("audit").declare(ExchangeKind::Direct)?;
    let import = broker.import_definitions(RECORDED.as_bytes(), Some("/"))?;
    assert_eq!(import.notes.iter().filter(|note| note.kind == NoteKind::Assumed).count(), 1);
    assert_eq!(broker.explain("audit", "", &Headers::new())?.queues, ["audit.log"]);
    Ok(())
}

#[test]
fn the_kind_of_an_unlisted_exchange_follows_its_bindings() -> Outcome {
    let broker = Broker::new();
    let bindings = json!([
        {"source": "d", "destination": "q", "routing_key": "a*"},
        {"source": "h", "destination": "q", "arguments": {"x-match": "any", "n": 1}},
        {"source": "t", "destination": "q", "routing_key": "a.*"},
        {"source": "t", "destination": "exclusive to a client"},
    ]);
    let import =
        import(&broker, &json!({"rabbit_version": "4.0", "queues": [{"name": "q"}], "bindings": bindings}))?;

    let kind =
        |name| broker.snapshot().exchange(name).map(|it| it.options.kind.to_string()).unwrap_or_default();
    assert_eq!(["d", "h", "t"].map(kind), ["direct", "headers", "topic"]);
    assert_noted(&import, "its queue is not listed");
    Ok(())
}

#[test]
fn one_vhost_is_chosen() -> Outcome {
    let broker = Broker::new();
    let refusal = |vhost| broker.import_definitions(RECORDED.as_bytes(), vhost).unwrap_err().to_string();
    assert!(refusal(None).ends_with(r#"there are several; choose one of "/", "billing""#));
    assert!(refusal(Some("biling")).ends_with(r#"there is no "biling"; choose one of "/", "billing""#));

    broker.import_definitions(RECORDED.as_bytes(), Some("billing"))?;
    assert_eq!(broker.explain("events", "invoice.issued", &Headers::new())?.queues, ["invoices"]);
    assert_eq!(broker.queues().len(), 3);

    let only_one_used =
        json!({"vhosts": [{"name": "/"}, {"name": "app"}], "queues": [{"name": "q", "vhost": "app"}]});
    assert_eq!(import(&broker, &only_one_used)?.vhost, "app");
    Ok(())
}

#[test]
fn a_failed_import_changes_nothing() -> Outcome {
    let broker = Broker::new();
    broker.exchange::<u8>("bytes").declare(ExchangeKind::Fanout)?;
    broker.queue::<String>("texts").ttl(Duration::from_secs(1)).declare()?;
    let (before, events) = (broker.snapshot(), broker.events());
    let failure = |queue, binding| {
        let fine = json!({"source": "new", "destination": "new", "destination_type": "queue"});
        let file = json!({
            "exchanges": [{"name": "new", "type": "topic"}],
            "queues": [{"name": "new"}, queue],
            "bindings": [fine, binding],
        });
        import(&broker, &file).unwrap_err()
    };
    let bind = |source: &str, queue: &str| json!({"source": source, "destination": queue});

    assert!(matches!(
        failure(json!({"name": "texts"}), bind("new", "texts")),
        Error::Conflict { option: "ttl", .. }
    ));
    assert!(matches!(failure(json!({"name": "q"}), bind("bytes", "texts")), Error::TypeMismatch { .. }));
    assert!(
        failure(json!({"name": "q"}), bind("new", "typo"))
            .to_string()
            .contains("bindings[1]: queue \"typo\"")
    );
    assert!(
        failure(json!({"name": "q"}), bind("typo", "q"))
            .to_string()
            .contains("bindings[1]: exchange \"typo\"")
    );
    assert!(
        failure(json!({"name": "q".repeat(256)}), bind("new", "q"))
            .to_string()
            .contains("queues[1]: the queue name")
    );
    assert_eq!((broker.snapshot(), events.len()), (before, 0));

    broker.close();
    assert!(matches!(import(&broker, &json!({"queues": []})), Err(Error::Closed)));
    Ok(())
}

#[test]
fn importing_twice_changes_nothing() -> Outcome {
    let (broker, _) = recorded()?;
    broker.publish("events", "order.created", 7)?;
    let before = broker.snapshot();
    broker.import_definitions(RECORDED.as_bytes(), Some("/"))?;
    assert_eq!(broker.snapshot(), before);
    Ok(())
}

#[test]
fn a_queue_declared_first_keeps_what_no_file_can_say() -> Outcome {
    let broker = Broker::new();
    let edits = broker.queue("edits").capacity(5).ordered_by(|page: &u32| *page).declare()?;
    let file = json!({"queues": [{"name": "edits"}], "bindings": [{"source": "amq.fanout", "destination": "edits"}]});
    assert_noted(&import(&broker, &file)?, "a capacity of 5 messages");

    (0..2).try_for_each(|_| broker.publish("amq.fanout", "", 1_u32).map(drop))?;
    let first = edits.try_recv()?;
    assert!(edits.try_recv().is_err());
    first.ack();
    Ok(())
}
