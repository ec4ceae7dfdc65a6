use std::time::Duration;

use leveret::{ExchangeKind, HeaderMatch, Overflow};
use serde_json::{Value, json};

use crate::{Outcome, column, timed};

#[test]
fn rates_are_the_change_between_readings_however_many_pages_look() -> Outcome {
    let (broker, clock, site) = timed()?;
    let news = broker.exchange::<u8>("news").declare(ExchangeKind::Fanout)?;
    let read = broker.queue("read").bind(&news, "").declare()?;
    broker.queue("unread").bind(&news, "").declare()?;
    news.publish_batch([("", 0); 100])?;
    assert_eq!(site.state("")?["has_rates"], false);

    news.publish_batch([("", 0); 10])?;
    (0..3).try_for_each(|_| read.try_recv().map(|delivery| delivery.ack()))?;
    clock.advance(Duration::from_secs(2));
    for _ in 0..2 {
        let totals = &site.state("")?["totals"];
        let rates =
            [&totals["exchanges"]["in_rate"], &totals["queues"]["in_rate"], &totals["queues"]["ack_rate"]];
        assert_eq!(json!(rates), json!([5, 10, 1.5]));
        assert_eq!(totals["queues"]["ready"], 217);
    }

    broker.delete_queue("unread")?;
    clock.advance(Duration::from_secs(1));
    assert_eq!(site.state("")?["totals"]["queues"]["in_rate"], 0);
    clock.advance(Duration::from_secs(3600));
    assert_eq!(site.state("")?["has_rates"], false);
    Ok(())
}

#[test]
fn a_message_counts_at_each_exchange_on_its_way_and_once_as_published() -> Outcome {
    let (broker, clock, site) = timed()?;
    let front = broker.exchange::<u8>("front").declare(ExchangeKind::Fanout)?;
    broker.exchange("back").declare(ExchangeKind::Fanout)?.bind(&front, "")?;
    site.state("")?;
    front.publish_batch([("", 0); 10])?;
    clock.advance(Duration::from_secs(2));

    let state = site.state("")?;
    assert_eq!(column(&state["exchanges"]["rows"], "in_rate"), json!([5, 5]));
    assert_eq!(column(&state["exchanges"]["rows"], "forwarded"), json!([10, 0]));
    assert_eq!(state["totals"]["exchanges"]["publish_rate"], 5);
    Ok(())
}

#[test]
fn mapped_bindings_current_values_and_duplicates_show() -> Outcome {
    let (broker, _, site) = timed()?;
    let prices = broker.exchange::<u8>("prices").retain(1).declare(ExchangeKind::Topic)?;
    let labels = broker.queue::<String>("labels").deduplicate(Duration::from_secs(5));
    labels.bind_map(&prices, "#", |price| Some(price.to_string())).declare()?;
    ["gold", "tin"].into_iter().try_for_each(|key| prices.message(key, 1).id("same").publish().map(drop))?;

    let state = site.state("queue=labels")?;
    let (queue, exchange) = (&state["selected"], &state["exchanges"]["rows"][0]);
    assert_eq!(json!([queue["duplicates"], exchange["retained"], exchange["forgotten"]]), json!([1, 1, 1]));
    assert_eq!(json!([queue["options"], exchange["options"]]), json!([["deduplicates 5s"], ["retains 1"]]));
    assert_eq!(column(&queue["bindings"], "mapped"), json!([true]));
    assert_eq!(column(&state["graph"]["edges"], "labels"), json!([["#"]]));
    Ok(())
}

#[test]
fn ten_thousand_queues_are_filtered_sorted_and_paged_by_the_server() -> Outcome {
    let (broker, _, site) = timed()?;
    let hub = broker.exchange::<u8>("hub").declare(ExchangeKind::Direct)?;
    for n in 0..10_000 {
        broker.queue(format!("Q{n:04}")).bind(&hub, n.to_string()).declare()?;
    }
    hub.publish_batch([("7777", 0), ("7777", 0), ("123", 0)])?;

    assert!(site.get("api/state?exchange=hub", &[])?.1.len() < 64 << 10);
    let state = site.state("queue_sort=-ready")?;
    assert_eq!(
        column(&state["queues"]["rows"], "name").as_array().ok_or("no rows")?[..3],
        ["Q7777", "Q0123", "Q0000"]
    );
    assert_eq!(
        (&state["graph"]["nodes"][0]["name"], &state["graph"]["nodes"][0]["hidden"]),
        (&json!("hub"), &json!(9992))
    );

    let last = &site.state("filter=q99&queue_sort=-name&queue_page=500")?["queues"];
    assert_eq!(
        json!([last["total"], last["matching"], last["page"], last["pages"]]),
        json!([10_000, 100, 1, 2])
    );
    assert_eq!(last["rows"][49]["name"], "Q9900");
    assert!(site.state("draw=%5B%22Q5555%22%5D")?["graph"].to_string().contains("Q5555"));
    assert_eq!(site.state("exchange=hub")?["selected"]["binding_count"], 10_000);

    for query in ["queue_sort=colour", "trouble=sad", "draw=Q1", "queue_page=-1"] {
        let (status, text) = site.get(&format!("api/state?{query}"), &[])?;
        assert!(status == 400 && text.starts_with(r#"{"error":"#), "{text}");
    }
    Ok(())
}

#[test]
fn the_graph_of_one_queue_has_all_that_feeds_it_and_nothing_else() -> Outcome {
    let (broker, _, site) = timed()?;
    let front = broker.exchange::<u8>("front").declare(ExchangeKind::Topic)?;
    let back = broker.exchange::<u8>("back").declare(ExchangeKind::Direct)?;
    back.bind(&front, "#")?;
    broker.queue("jobs").bind(&back, "b").bind(&back, "a").dead_letter("front").declare()?;
    broker.queue("other").bind(&front, "x").declare()?;

    let state = site.state("filter=jobs&queue=jobs")?;
    let edges = &state["graph"]["edges"];
    assert_eq!(column(&state["graph"]["nodes"], "name"), json!(["back", "front", "jobs"]));
    assert_eq!(column(&column(edges, "to"), "name"), json!(["jobs", "back", "front"]));
    assert_eq!(column(edges, "labels"), json!([["a", "b"], ["#"], []]));
    assert_eq!(column(&state["selected"]["bindings"], "binding"), json!(["a", "b"]));
    assert_eq!(site.state("queue=gone")?["selected"], Value::Null);
    assert_eq!(site.get("api/mermaid", &[])?.1, broker.snapshot().mermaid());
    Ok(())
}

#[test]
fn explain_tells_header_types_apart_and_publishes_nothing() -> Outcome {
    let (broker, _, site) = timed()?;
    let urgent = broker.queue::<u8>("urgent").declare()?;
    broker.bind("urgent", "amq.match", HeaderMatch::all().with("level", 1))?;
    let explain =
        |level| site.post("api/explain", "", &json!({"exchange": "amq.match", "headers": {"level": level}}));

    assert_eq!(explain(json!(1))?.1["queues"], json!(["urgent"]));
    assert_eq!(explain(json!("1"))?.1["hops"][0]["missed"][0]["binding"], "all(level=1)");
    assert_eq!(explain(json!(1.0))?.1["queues"], json!([]));
    assert_eq!(site.post("api/explain", "", &json!({"exchange": "typo"}))?.0, 404);
    assert_eq!(urgent.stats().accepted, 0);
    Ok(())
}

#[test]
fn explain_says_what_each_queue_would_do_with_the_message() -> Outcome {
    let (broker, _, site) = timed()?;
    let news = broker.exchange::<u8>("news").declare(ExchangeKind::Fanout)?;
    let queue = |name, capacity, overflow| {
        broker.queue(name).capacity(capacity).overflow(overflow).bind(&news, "").declare()
    };
    queue("strict", 1, Overflow::Block)?;
    queue("first", 1, Overflow::DropNewest)?;
    queue("latest", 1, Overflow::DropOldest)?;
    queue("unread", 9, Overflow::Block)?;
    let _reader = queue("read", 9, Overflow::Block)?.subscribe()?;
    news.publish("", 0)?;
    let explain = || site.post("api/explain", "", &json!({"exchange": "news"}));

    assert_eq!(
        explain()?.1["fates"],
        json!({"blocks": ["strict"], "drops": ["first"], "evicts": ["latest"], "keeps": ["unread"], "delivers": ["read"]})
    );
    broker.close();
    assert_eq!(explain()?.0, 409);
    Ok(())
}

#[test]
fn no_body_is_ever_sent() -> Outcome {
    let (broker, _, site) = timed()?;
    let jobs = broker.queue("jobs").declare()?;
    (0..2).try_for_each(|_| jobs.send("a secret").map(drop))?;
    jobs.try_recv()?.reject();

    let state = site.state("queue=jobs")?;
    assert_eq!((&state["selected"]["ready"], &state["selected"]["parked"]), (&json!(1), &json!(1)));
    assert!(!state.to_string().contains("secret"));
    Ok(())
}

#[cfg(feature = "amqp")]
#[test]
fn a_link_shows_with_its_state_and_without_its_password() -> Outcome {
    let (broker, _, site) = timed()?;
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let outbox = broker.queue::<u8>("outbox").declare()?;
    let bridge = broker.bridge(format!("amqp://me:hunter2@{}", silent.local_addr()?));
    let _bridge = bridge.export(leveret::amqp::Export::new(&outbox, "orders")).start()?;

    let (state, tables) = (site.state("")?, broker.snapshot().to_string());
    let link = &state["links"][0];
    assert_eq!(
        json!([link["local"]["name"], link["remote"]["name"], link["state"]]),
        json!(["outbox", "orders", "connecting"])
    );
    let row = tables.lines().last().unwrap_or_default();
    assert!(row.starts_with(r#"export of queue "outbox""#) && row.contains("  connecting  "), "{tables}");
    assert!(!format!("{state} {tables}").contains("hunter2"));
    Ok(())
}
