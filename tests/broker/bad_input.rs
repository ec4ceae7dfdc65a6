//! Each mistake gets an error that names the thing, the cause and the cure, and loses nothing.

use std::cell::Cell;
use std::fmt::Display;
use std::time::Duration;

use leveret::{
    Backoff, Broker, DeleteIf, Error, ExchangeKind, Overflow, PublishError, QueueBuilder, Receipt,
};

use crate::support::*;

#[track_caller]
fn message<R>(result: Result<R, impl Display>) -> String {
    result.err().expect("it should fail").to_string()
}

/// Also checks that the body, which is always 7, comes back.
#[track_caller]
fn refusal<T: From<u8> + PartialEq>(result: Result<Receipt, PublishError<T>>) -> String {
    let refused = result.unwrap_err();
    let text = refused.to_string();
    assert_eq!(text, refused.error().to_string());
    assert!(refused.into_body() == T::from(7));
    text
}

#[test]
fn a_missing_thing_is_named() {
    let broker = Broker::new();
    fanout::<u8>(&broker, "news");
    let exchange = r#"exchange "nwes" does not exist; declare it first, or check the name"#;
    assert_eq!(refusal(broker.publish("nwes", "", 7)), exchange);
    assert_eq!(refusal(at_once(broker.publish_async("nwes", "", 7))), exchange);
    assert_eq!(message(broker.exchange::<u8>("nwes").open()), exchange);
    assert_eq!(message(broker.bind_exchange("nwes", "news", "")), exchange);

    let queue = r#"queue "jbos" does not exist; declare it first, or check the name"#;
    assert_eq!(refusal(broker.publish("", "jbos", 7)), queue);
    assert_eq!(message(broker.subscribe::<u8>("jbos")), queue);
    assert_eq!(message(broker.bind("jbos", "news", "")), queue);
}

#[test]
fn a_handle_to_a_deleted_thing_fails_even_once_the_name_is_in_use_again() -> Outcome {
    let broker = Broker::new();
    let (news, jobs) = (fanout::<u8>(&broker, "news"), broker.queue::<u8>("jobs").declare()?);
    news.publish("", 1)?;
    broker.delete_exchange("news")?;
    broker.delete_queue("jobs")?;
    let (new_news, new_jobs) = (fanout(&broker, "news"), broker.queue("jobs").declare()?);

    let exchange = r#"exchange "news" has been deleted; declare it again and use the new handle"#;
    assert_eq!(refusal(news.publish("", 7)), exchange);
    assert_eq!(
        [message(news.listen("")), message(new_jobs.bind(&news, "")), message(new_news.bind(&news, ""))],
        [exchange; 3]
    );

    let queue = r#"queue "jobs" has been deleted; declare it again and use the new handle"#;
    assert_eq!(refusal(jobs.send(7)), queue);
    assert_eq!(
        [message(jobs.subscribe()), message(jobs.purge()), message(jobs.bind(&new_news, ""))],
        [queue; 3]
    );
    assert_eq!(message(jobs.try_recv()), r#"queue "jobs" has been deleted; declare it and subscribe again"#);
    Ok(())
}

#[test]
fn a_wrong_type_names_both_types() -> Outcome {
    let broker = Broker::new();
    fanout::<u32>(&broker, "news");
    let jobs = broker.queue::<u32>("jobs").declare()?;
    broker.queue::<u8>("bytes").declare()?;
    broker.publish("news", "", 1_u32)?;

    let exchange =
        r#"exchange "news" carries `u32`, not `u8`; use the type that it carries, or choose another name"#;
    assert_eq!(refusal(broker.publish("news", "", 7_u8)), exchange);
    assert_eq!(message(broker.exchange::<u8>("news").open()), exchange);
    assert_eq!(message(broker.exchange::<u8>("news").declare(ExchangeKind::Fanout)), exchange);
    assert_eq!(
        message(broker.exchange::<u8>("other").alternate("news").declare(ExchangeKind::Direct)),
        exchange
    );
    assert_eq!(message(broker.queue::<u8>("other").dead_letter("news").declare()), exchange);

    let queue =
        r#"queue "jobs" carries `u32`, not `u8`; use the type that it carries, or choose another name"#;
    assert_eq!(refusal(broker.publish("", "jobs", 7_u8)), queue);
    assert_eq!(
        [message(broker.subscribe::<u8>("jobs")), message(broker.queue::<u8>("jobs").declare())],
        [queue; 2]
    );
    fanout::<u8>(&broker, "small");
    assert_eq!(message(broker.bind("jobs", "small", "")), queue);

    broker.bind("bytes", "amq.fanout", "")?;
    broker.bind("jobs", "amq.fanout", "")?;
    assert_eq!(refusal(broker.publish("amq.fanout", "", 7_u8)), queue);
    assert_eq!((books(&jobs), terms(broker.queues()[0].stats)), (String::new(), String::new()));
    Ok(())
}

#[test]
fn an_alternate_of_another_type_is_never_silent() -> Outcome {
    let broker = Broker::new();
    let orders = broker.exchange::<u8>("orders").alternate("strays").declare(ExchangeKind::Direct)?;
    let _words = fanout::<&str>(&broker, "strays").listen("")?;
    assert!(refusal(orders.publish("lost", 7)).contains("carries `&str`, not `u8`"));
    Ok(())
}

#[test]
fn a_redeclaration_that_differs_names_the_option() -> Outcome {
    let broker = Broker::new();
    let jobs = || broker.queue::<u8>("jobs").dead_letter("dead");
    jobs().declare()?;
    assert_eq!(
        message(jobs().capacity(5).declare()),
        "queue \"jobs\" exists with capacity = 10000, not 5; declare it the same way, call `open` to take it \
         as it is, or delete it first"
    );
    let queues: [(QueueBuilder<u8>, &str); 11] = [
        (jobs().overflow(Overflow::DropOldest), "overflow"),
        (jobs().auto_delete(), "auto_delete"),
        (jobs().exclusive(), "exclusive"),
        (jobs().ttl(secs(1)), "ttl"),
        (jobs().max_priority(1), "max_priority"),
        (jobs().max_attempts(1), "max_attempts"),
        (jobs().backoff(Backoff::default().jitter(false)), "backoff"),
        (jobs().dead_letter("other"), "dead_letter"),
        (jobs().dead_letter_key("key"), "dead_letter_key"),
        (jobs().max_weight(1, |_| 1), "max_weight"),
        (jobs().ordered_by(|job| *job), "ordered_by"),
    ];
    for (queue, expected) in queues {
        assert!(
            matches!(queue.declare(), Err(Error::Conflict { option, .. }) if option == expected),
            "{expected}"
        );
    }

    let news = || broker.exchange::<u8>("news");
    news().declare(ExchangeKind::Topic)?;
    let exchanges = [
        (news().alternate("a"), "alternate"),
        (news().auto_delete(), "auto_delete"),
        (news().internal(), "internal"),
    ];
    for (exchange, expected) in exchanges {
        assert!(
            matches!(exchange.declare(ExchangeKind::Topic), Err(Error::Conflict { option, .. }) if option == expected)
        );
    }
    assert!(matches!(news().declare(ExchangeKind::Direct), Err(Error::Conflict { option: "kind", .. })));
    Ok(())
}

#[test]
fn an_option_that_cannot_work_says_what_would() -> Outcome {
    let broker = Broker::new();
    let jobs = || broker.queue::<u8>("jobs");
    let zero = "capacity 0 would block every publisher; raise it, or choose an overflow that drops";
    assert_eq!(message(jobs().capacity(0).declare()), format!("queue \"jobs\": {zero}"));
    assert_eq!(message(Broker::builder().capacity(0).build()), format!("the broker's defaults: {zero}"));
    assert_eq!(
        message(jobs().max_attempts(0).declare()),
        r#"queue "jobs": max_attempts 0 would deliver nothing; use 1 for no retries"#
    );
    assert_eq!(
        message(jobs().dead_letter_key("key").declare()),
        r#"queue "jobs": dead_letter_key needs a dead-letter exchange; name one with `dead_letter`"#
    );
    assert_eq!(
        message(fanout::<u8>(&broker, "news").listen_latest("", 0)),
        "`listen_latest`: capacity 0 would drop every message; keep at least 1"
    );
    assert_eq!(
        message(jobs().backoff(Backoff::exponential(secs(30), secs(1))).declare()),
        r#"queue "jobs": backoff starts above its maximum; give the first wait, then the longest"#
    );

    let (shared, exclusive) = (jobs().declare()?, broker.queue::<u8>("solo").exclusive().declare()?);
    let start = |queue: &leveret::Queue<u8>, workers| message(queue.handle(workers, |_| Outcome::Ok(())));
    assert_eq!(
        start(&shared, 0),
        r#"queue "jobs": workers is 0, so nothing would be handled; ask for at least 1"#
    );
    assert_eq!(
        start(&shared, usize::MAX),
        r#"queue "jobs": workers is over 4,096, and each is a thread; use fewer, or tasks with `handle_async`"#
    );
    assert_eq!(
        start(&exclusive, 2),
        r#"queue "solo": workers is more than 1, but the queue is exclusive; use 1, or a shared queue"#
    );
    Ok(())
}

#[test]
fn reserved_names_are_the_brokers() -> Outcome {
    let broker = Broker::new();
    let reserved = |thing: &str, name: &str| {
        format!(
            r#"{thing} {name:?} has a reserved name: "" and names starting with "amq." are the broker's; choose another"#
        )
    };
    for name in ["", "amq.mine"] {
        assert_eq!(message(broker.queue::<u8>(name).declare()), reserved("queue", name));
        assert_eq!(
            message(broker.exchange::<u8>(name).declare(ExchangeKind::Direct)),
            reserved("exchange", name)
        );
    }
    assert_eq!(message(broker.delete_exchange("amq.topic")), reserved("exchange", "amq.topic"));
    assert_eq!(
        message(broker.exchange::<u8>("").open()?.listen("key")),
        r#"the default exchange "" reaches every queue by name and takes no bindings; bind another exchange"#
    );
    Ok(())
}

#[test]
fn a_name_or_key_over_255_bytes_is_refused_wherever_it_is_given() -> Outcome {
    let broker = Broker::new();
    let (news, long) = (fanout::<u8>(&broker, "news"), "é".repeat(128));
    let too_long =
        |what| format!("the {what} starting {:?} has 256 bytes; shorten it to 255 or fewer", "é".repeat(24));
    news.publish("short", 1)?;

    assert_eq!(refusal(news.publish(&long, 7)), too_long("routing key"));
    assert_eq!(refusal(broker.publish("news", &long, 7_u8)), too_long("routing key"));
    assert_eq!(refusal(broker.publish(&long, "", 7)), too_long("exchange name"));
    assert_eq!(message(news.listen(&long)), too_long("binding key"));
    assert_eq!(message(broker.queue::<u8>(&long).declare()), too_long("queue name"));
    assert_eq!(
        message(broker.queue::<u8>("q").dead_letter(&long).declare()),
        too_long("dead-letter exchange name")
    );
    assert_eq!(
        message(broker.queue::<u8>("q").dead_letter("").dead_letter_key(&long).declare()),
        too_long("dead-letter key")
    );
    assert_eq!(message(broker.exchange::<u8>(&long).declare(ExchangeKind::Topic)), too_long("exchange name"));
    let alternate = broker.exchange::<u8>("e").alternate(&long).declare(ExchangeKind::Topic);
    assert_eq!(message(alternate), too_long("alternate exchange name"));
    Ok(())
}

#[test]
fn a_full_queue_says_why_it_is_full_and_what_would_help() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue::<u8>("jobs").capacity(3).declare()?;
    let full = |state: &str, cure: &str| {
        let expected = format!("queue \"jobs\" is full (capacity 3: {state}); {cure}, or raise the capacity");
        assert_eq!(refusal(jobs.try_send(7)), expected);
    };
    fill(&jobs, 1..=3);
    full("3 ready, 0 consumers", "start a consumer");
    let mut consumer = jobs.subscribe()?;
    full("3 ready, 1 consumer", "add consumers, publish more slowly");
    consumer.recv_batch(2)?.retry();
    full(
        "1 ready, 2 retrying, 1 consumer",
        "its messages keep failing: fix that failure, lower `max_attempts`",
    );
    clock.advance(secs(1));
    consumer.recv_batch(2)?.reject();
    full("1 ready, 2 parked, 1 consumer", "replay or take the parked messages");
    assert!(
        refusal(jobs.message(7).timeout(ms(1)).publish())
            .starts_with("queue \"jobs\" is still full after 1ms (")
    );
    Ok(())
}

#[test]
fn a_stalled_listener_is_named_as_the_cause() -> Outcome {
    let news = fanout::<u8>(&Broker::builder().capacity(1).build()?, "news");
    let _stalled = news.listen("")?;
    news.publish("", 1)?;
    assert!(refusal(news.try_publish("", 7)).contains("a listener has fallen behind"));
    Ok(())
}

#[test]
fn a_queue_that_is_full_by_weight_says_so() -> Outcome {
    let broker = Broker::new();
    let weighed = |name, limit| broker.queue(name).max_weight(limit, |job: &usize| *job).declare();
    let files = weighed("files", 10)?;
    files.send(4)?;
    assert!(
        refusal(files.try_send(7))
            .starts_with("queue \"files\" is full (capacity 10000, weight 4 of 10: 1 ready")
    );
    assert_eq!(
        refusal(weighed("tiny", 6)?.send(7)),
        r#"queue "tiny" has max_weight 6 and this message weighs 7; split it or raise the limit"#
    );
    Ok(())
}

#[test]
fn a_closed_broker_refuses_every_publish_and_declaration() -> Outcome {
    let broker = Broker::new();
    let (news, unbound) = (fanout::<u8>(&broker, "news"), fanout::<u8>(&broker, "unbound"));
    let jobs = broker.queue("jobs").bind(&news, "").declare()?;
    news.publish("", 1)?;
    unbound.publish("", 1)?;
    broker.close();

    let closed = "the broker is closed; finish this work before `close` or `shutdown`";
    let publishes = [
        news.publish("", 7),
        unbound.try_publish("", 7),
        jobs.send(7),
        broker.publish("", "jobs", 7),
        at_once(jobs.send_async(7)),
    ];
    assert_eq!(publishes.map(refusal), [closed; 5]);
    assert_eq!(
        message(news.publish_batch([("", 7), ("", 8)])),
        format!("the batch stopped with 0 published: {closed}")
    );
    assert_eq!(
        [
            message(broker.queue::<u8>("new").declare()),
            message(jobs.bind(&unbound, "")),
            message(news.listen(""))
        ],
        [closed; 3]
    );
    assert_eq!(drain(&jobs), [1]);
    assert_eq!(message(jobs.try_recv()), "the broker is closed and the queue has drained; stop receiving");
    Ok(())
}

#[test]
fn every_other_refusal_names_the_thing_and_the_cure() -> Outcome {
    let broker = Broker::new();
    let hidden = broker.exchange::<u8>("hidden").internal().declare(ExchangeKind::Fanout)?;
    let internal = r#"exchange "hidden" is internal; publish to an exchange that is bound to it"#;
    assert_eq!([refusal(hidden.publish("", 7)), refusal(broker.publish("hidden", "", 7_u8))], [internal; 2]);
    assert_eq!(hidden.publish_batch([("", 1), ("", 2)]).unwrap_err().into_rest().len(), 2);
    assert_eq!(
        refusal(broker.message("amq.topic", "a\nb", 7).mandatory().publish()),
        r#"exchange "amq.topic" routes key "a\nb" to no queue, and the message is mandatory; bind a queue first"#
    );

    let jobs = broker.queue::<u8>("jobs").exclusive().declare()?;
    assert_eq!(
        message(jobs.bind(&fanout(&Broker::new(), "foreign"), "")),
        r#"exchange "foreign" belongs to another broker; declare both ends of a binding on the same broker"#
    );
    let mut consumer = jobs.subscribe()?;
    assert_eq!(
        message(jobs.listen()),
        r#"queue "jobs" is exclusive and already has a consumer; drop that consumer first"#
    );
    assert_eq!(
        message(consumer.try_recv()),
        "no message is ready, or the consumer is at its prefetch limit; try later, or wait with `recv`"
    );
    assert_eq!(
        message(consumer.recv_timeout(Duration::ZERO)),
        "no message came in time; receive again, and settle a delivery first if at the prefetch limit"
    );
    fill(&jobs, [1, 2]);
    assert_eq!(
        message(broker.delete_queue_if("jobs", DeleteIf::Unused)),
        r#"queue "jobs" is in use; remove its consumers or bindings first, or delete it without the condition"#
    );
    assert_eq!(
        message(broker.delete_queue_if("jobs", DeleteIf::Empty)),
        r#"queue "jobs" still holds messages (2); drain it first, or delete it without the condition"#
    );
    assert_eq!(
        message(broker.wait_idle(Duration::ZERO)),
        "queue \"jobs\" is still busy (2 ready, 0 delayed, 0 unsettled, 1 consumer); wait longer, or check that \
         its consumers run and settle"
    );
    Ok(())
}

#[test]
fn huge_capacities_and_batch_sizes_just_work() -> Outcome {
    for huge in [usize::MAX, usize::MAX / 2, usize::MAX / 2 + 1] {
        let news = fanout(&Broker::builder().capacity(huge).max_attempts(u32::MAX).build()?, "news");
        let mut listeners = [news.listen("")?, news.listen_latest("", huge)?];
        news.publish_batch([("", 1), ("", 2)])?;
        news.message("", 3).try_publish()?;
        for listener in &mut listeners {
            assert_eq!(listener.recv_batch_timeout(huge, PATIENCE)?.len(), 3);
        }
    }
    Ok(())
}

#[test]
#[allow(clippy::needless_question_mark, reason = "the conversion is what is tested")]
fn every_error_converts_even_if_the_body_is_neither_sync_nor_debug() -> Outcome {
    #[derive(Clone, Default)]
    struct Awkward(#[allow(dead_code)] Cell<u8>);
    macro_rules! texts_through {
        ($error:ty) => {{
            let broker = Broker::new();
            let news = fanout(&broker, "news");
            let jobs = broker.queue("jobs").bind(&news, "").declare()?;
            broker.close();
            let calls: [&dyn Fn() -> Result<(), $error>; 4] = [
                &|| Ok(news.publish("", Awkward::default()).map(drop)?),
                &|| Ok(news.publish_batch([("", Awkward::default())]).map(drop)?),
                &|| Ok(jobs.try_recv().map(drop)?),
                &|| Ok(news.bind(&news, "")?),
            ];
            assert!(calls.iter().all(|call| message(call()).contains("the broker is closed")));
        }};
    }
    texts_through!(Error);
    texts_through!(anyhow::Error);
    texts_through!(Box<dyn std::error::Error + Send + Sync>);
    Ok(())
}
