use std::pin::pin;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use leveret::{Broker, ExchangeKind, HeaderMatch, ManualClock, Overflow};

use crate::Outcome;

#[test]
fn an_exchange_counts_messages_in_copies_out_and_the_unroutable() -> Outcome {
    let broker = Broker::new();
    let logs = broker.exchange::<u8>("logs").declare(ExchangeKind::Direct)?;
    broker.queue("pager").bind(&logs, "error").declare()?;
    broker.queue("archive").bind(&logs, "error").bind(&logs, "info").declare()?;

    logs.publish("error", 1)?;
    broker.publish("logs", "info", 2_u8)?;
    logs.message("debug", 3).header("loud", true).publish()?;
    logs.publish_batch([("error", 4), ("debug", 5)])?;

    let stats = broker.snapshot().exchange("logs").ok_or("missing")?.stats;
    assert_eq!((stats.published, stats.routed, stats.unroutable), (5, 5, 2));
    Ok(())
}

#[test]
fn an_exchange_that_is_fed_by_another_counts_what_passes_through() -> Outcome {
    let broker = Broker::new();
    let front = broker.exchange::<u8>("front").alternate("amq.fanout").declare(ExchangeKind::Direct)?;
    broker.exchange("back").declare(ExchangeKind::Fanout)?.bind(&front, "known")?;
    front.publish_batch([("known", 1), ("known", 2), ("stray", 3)])?;

    let expected = "\
exchange    kind    published  forwarded  routed  unroutable  options
amq.fanout  fanout          0          1       0           0
back        fanout          0          2       0           0
front       direct          3          0       0           3  alternate amq.fanout";
    let tables = broker.snapshot().to_string();
    assert!(tables.starts_with(expected), "{tables}");
    Ok(())
}

#[test]
fn every_term_of_the_books_has_its_column() -> Outcome {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(clock.clone()).build()?;
    let jobs = broker.queue::<u8>("jobs").capacity(9).overflow(Overflow::DropNewest).declare()?;
    let send = |count| (0..count).try_for_each(|n| jobs.send(n).map(drop));

    send(9 + 5)?;
    jobs.try_recv()?.ack();
    (0..2).try_for_each(|_| jobs.try_recv().map(|delivery| delivery.discard()))?;
    jobs.purge()?;
    send(7)?;
    assert_eq!(jobs.take_all().len(), 7);
    (0..3).try_for_each(|n| jobs.message(n).ttl(Duration::from_secs(1)).publish().map(drop))?;
    clock.advance(Duration::from_secs(1));
    send(6)?;
    (0..2).try_for_each(|_| jobs.try_recv().map(|delivery| delivery.reject()))?;
    (0..3).try_for_each(|n| jobs.message(n).delay(Duration::from_secs(1)).publish().map(drop))?;
    jobs.message(0).id("7").publish()?;
    jobs.cancel("7")?;
    let mut consumer = jobs.subscribe()?;
    let _unsettled = consumer.recv_batch(4)?;
    jobs.pause();

    let tables = broker.snapshot().to_string();
    let expected = "\
queue  ready  delayed  parked  unsettled  capacity  consumers  blocked  scheduled  options
jobs       0        3       2          4         9          1        0          3  drops newest, paused

queue  accepted  acked  discarded  expired  dropped  purged  dead-lettered  taken  cancelled  held
jobs         34      1          2        3        5       6              0      7          1     9";
    assert!(tables.ends_with(expected), "{tables}");
    Ok(())
}

#[test]
fn a_waiting_publisher_shows_until_it_leaves() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").capacity(1).declare()?;
    let blocked = || broker.snapshot().queues[0].stats.blocked_publishers;
    jobs.send(1)?;
    {
        let mut waiting = pin!(jobs.send_async(2));
        assert!(block_on(poll_once(&mut waiting)).is_none());
        assert_eq!(blocked(), 1);
    }
    assert_eq!(blocked(), 0);
    Ok(())
}

#[test]
fn tables_line_up_in_any_script_and_keep_control_characters_off_the_terminal() -> Outcome {
    let broker = Broker::new();
    assert_eq!(broker.snapshot().to_string(), "nothing declared");
    let orders = broker.exchange::<u8>("订单").alternate("strays").declare(ExchangeKind::Topic)?;
    broker.queue("a\n\u{1b}[2J").bind(&orders, "华东.*").declare()?;
    broker.bind_exchange("订单", "amq.fanout", "")?;

    let expected = r#"exchange    kind    published  routed  unroutable  options
amq.fanout  fanout          0       0           0
订单        topic           0       0           0  alternate strays

queue         ready  delayed  parked  unsettled  capacity  consumers  blocked  options
a\n\u{1b}[2J      0        0       0          0     10000          0        0

source      binding  destination
amq.fanout  ""       exchange 订单
订单        华东.*   queue a\n\u{1b}[2J"#;
    assert_eq!(broker.snapshot().to_string(), expected);
    Ok(())
}

#[test]
fn the_diagram_has_bindings_alternates_and_dead_letters() -> Outcome {
    let broker = Broker::new();
    let orders = broker.exchange::<u8>("orders").alternate("failed").declare(ExchangeKind::Topic)?;
    let failed = broker.exchange::<u8>("failed").alternate("missing").declare(ExchangeKind::Fanout)?;
    broker.queue("orders").bind(&orders, "eu.*").dead_letter("failed").declare()?;
    broker.queue("wait.5s").bind(&failed, "").dead_letter("").dead_letter_key("orders").declare()?;

    let expected = r##"flowchart LR
    x0{{"#34;#34; (direct)"}}
    x1{{"failed (fanout)"}}
    x2{{"orders (topic)"}}
    q0["orders"]
    q1["wait.5s"]
    x1 --> q1
    x2 -->|"eu.*"| q0
    x2 -.->|"alternate"| x1
    q0 -.->|"dead letters"| x1
    q1 -.->|"dead letters"| q0"##;
    assert_eq!(broker.snapshot().mermaid(), expected);
    Ok(())
}

#[test]
fn names_stay_text_in_the_diagram() -> Outcome {
    let broker = Broker::new();
    broker.queue::<u8>("\"]\n<b>`%%").declare()?;
    broker.bind("\"]\n<b>`%%", "amq.match", HeaderMatch::any().with("a|b", "#1;"))?;

    let expected = r##"flowchart LR
    x0{{"amq.match (headers)"}}
    q0["#34;#93;#92;n#60;b#62;#96;#37;#37;"]
    x0 -->|"any(a#124;b=#34;#1#59;#34;)"| q0"##;
    assert_eq!(broker.snapshot().mermaid(), expected);
    Ok(())
}
