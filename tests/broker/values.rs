//! The plain values: how they read, compare and print.

use std::collections::HashSet;
use std::fmt::Debug;

use leveret::{
    Binding, Broker, DeathReason, HeaderMatch, HeaderValue, Headers, MatchMode, Obstacle, Resource,
};

use crate::support::*;

#[test]
fn headers_are_a_map_in_order_of_name() {
    let mut headers = Headers::new();
    assert_eq!((headers.is_empty(), headers.len(), headers.to_string()), (true, 0, String::new()));
    assert_eq!(headers.insert("b", 1), None);
    headers.extend([("c", "x"), ("a", "y")]);
    assert_eq!(headers.insert("b", 2), Some(1.into()));
    assert_eq!((headers.is_empty(), headers.len()), (false, 3));
    assert!(headers.iter().map(|(name, _)| name).eq(["a", "b", "c"]));

    assert_eq!((headers.remove("c"), headers.remove("c")), (Some("x".into()), None));
    assert_eq!(headers.to_string(), r#"a="y", b=2"#);
    assert_eq!(format!("{headers:?}"), r#"{"a": Text("y"), "b": Int(2)}"#);
    assert!(headers.into_iter().eq([("a".into(), "y".into()), ("b".into(), 2.into())]));
}

#[test]
fn each_kind_of_header_value_prints_and_equals_in_its_own_way() {
    let values: [(HeaderValue, &str); 9] = [
        (HeaderValue::Void, "void"),
        (true.into(), "true"),
        (u64::MAX.into(), "18446744073709551615"),
        (1.0_f32.into(), "1.0"),
        (f64::NAN.into(), "NaN"),
        ("a\"b".into(), r#""a\"b""#),
        (b"a\xff"[..].into(), r#"b"a\xff""#),
        (vec![HeaderValue::from(1), "x".into()].into(), r#"[1, "x"]"#),
        (Headers::from_iter([("a", 1)]).into(), "{a=1}"),
    ];
    for (value, text) in &values {
        assert_eq!(value.to_string(), *text);
        assert_eq!(values.iter().filter(|(other, _)| other == value).count(), 1, "{text}");
    }
    assert_eq!(values.iter().chain(&values).map(|(value, _)| value).collect::<HashSet<_>>().len(), 9);
}

#[test]
fn a_header_value_reads_only_as_its_own_kind() {
    let read = |value: HeaderValue| (value.as_str().map(str::to_owned), value.as_i64(), value.as_bool());
    assert_eq!(read("1".into()), (Some("1".into()), None, None));
    assert_eq!(read((-5_i8).into()), (None, Some(-5), None));
    assert_eq!(read(false.into()), (None, None, Some(false)));
    assert_eq!(read(u64::MAX.into()), (None, None, None));
    assert_eq!([HeaderValue::from(1.5), 1.into()].map(|value| value.as_f64()), [Some(1.5), None]);
    let values = [HeaderValue::from(vec![b'a']), "a".into(), 97.into()];
    assert_eq!(values.each_ref().map(HeaderValue::as_bytes), [Some(&b"a"[..]), Some(b"a"), None]);
}

#[test]
fn a_binding_tells_its_key_and_its_match() {
    let rule = HeaderMatch::any().with("format", "zip").with("format", "pdf").present("signed");
    assert_eq!((rule.mode(), rule.pairs().get("signed")), (MatchMode::Any, Some(&HeaderValue::Void)));

    let by_key = Binding::from(&String::from("a.*"));
    let (by_headers, by_both) =
        (Binding::from(rule.clone()), Binding::from(&by_key).with_headers(rule.clone()));
    assert_eq!(
        (by_key.key(), by_key.headers(), by_headers.key(), by_both.headers()),
        ("a.*", None, "", Some(&rule))
    );
    assert_eq!(
        [by_key, by_headers, by_both].map(|binding| binding.to_string()),
        ["a.*", r#"any(format="pdf", signed=void)"#, r#"a.* any(format="pdf", signed=void)"#]
    );
}

#[test]
fn modes_and_reasons_print_as_rabbitmqs_words() {
    let modes = [MatchMode::All, MatchMode::Any, MatchMode::AllWithX, MatchMode::AnyWithX];
    assert_eq!(modes.map(|mode| mode.to_string()), ["all", "any", "all-with-x", "any-with-x"]);
    let reasons =
        [DeathReason::Rejected, DeathReason::MaxAttempts, DeathReason::Expired, DeathReason::Evicted];
    assert_eq!(reasons.map(|reason| reason.to_string()), ["rejected", "delivery_limit", "expired", "maxlen"]);
    let queue = Resource::Queue("a\"b".into());
    assert_eq!((queue.name(), &*queue.to_string()), ("a\"b", r#"queue "a\"b""#));
}

#[test]
fn a_parked_message_explains_itself() -> Outcome {
    let jobs = Broker::new().queue("jobs").dead_letter("missing").declare()?;
    jobs.send(1)?;
    jobs.try_recv()?.reject();
    jobs.message(2).ttl(secs(0)).publish()?;
    let texts: Vec<_> = jobs.take_parked().iter().map(|job| job.parking().unwrap().to_string()).collect();
    let no_route = "the dead-letter exchange is missing or routes it to no queue";
    assert_eq!(
        texts,
        [format!("a consumer rejected it, and {no_route}"), format!("it expired, and {no_route}")]
    );

    assert_eq!(
        [Obstacle::TargetFull, Obstacle::Cycle, Obstacle::TargetRefused, Obstacle::Panicked]
            .map(|each| each.to_string()),
        [
            "a dead-letter queue is full",
            "dead-lettering it would loop with no consumer taking part",
            "a dead-letter queue cannot take its type or weight, or cannot store it",
            "copying, weighing, keying or encoding it for a dead-letter queue panicked",
        ]
    );
    Ok(())
}

#[test]
fn everything_is_debug_for_any_body_and_names_itself() -> Outcome {
    #[derive(Clone)]
    struct Opaque;
    #[track_caller]
    fn prints(thing: impl Debug, start: &str) {
        let text = format!("{thing:?}");
        assert!(text.starts_with(start), "{text}");
    }
    let (broker, clock) = on_manual_clock();
    let news = fanout(&broker, "news");
    let jobs = broker.queue("jobs").bind(&news, "").declare()?;
    prints(jobs.handle(1, |_| Outcome::Ok(()))?, r#"Workers { queue: "jobs""#);
    news.publish_batch([("key", Opaque), ("key", Opaque)])?;

    prints(&broker, "Broker { closed: false");
    prints(clock, "ManualClock { elapsed: 0ns");
    prints(broker.exchange::<Opaque>("news"), r#"ExchangeBuilder { name: "news""#);
    prints(broker.queue::<Opaque>("jobs"), r#"QueueBuilder { name: Some("jobs")"#);
    prints(&news, r#"Exchange { name: "news", kind: Fanout"#);
    prints(&jobs, r#"Queue { name: "jobs""#);
    prints(news.message("key", Opaque), r#"MessageBuilder { exchange: "news", routing_key: "key""#);
    prints(jobs.subscribe()?, r#"Consumer { queue: "jobs""#);
    prints(jobs.listen()?.into_iter(), r#"Messages(Listener { queue: "jobs""#);
    prints(
        jobs.try_recv()?,
        r#"Delivery { queue: "jobs", attempt: 1, message: Message { exchange: "news", routing_key: "key""#,
    );
    prints(jobs.subscribe()?.recv_batch(2)?.into_iter(), r#"BatchIter(Batch { queue: "jobs", len: 2 })"#);
    broker.close();
    prints(jobs.send(Opaque).unwrap_err(), "PublishError { error: Closed");
    prints(news.publish_batch([("", Opaque)]).unwrap_err(), "BatchError { error: Closed, published: 0");
    Ok(())
}

#[test]
fn a_failed_message_prints_its_history_but_never_its_body() -> Outcome {
    let jobs = queue_of([]);
    jobs.message("secret").id("m1").publish()?;
    jobs.try_recv()?.with_error("declined").reject();
    let text = format!("{:?}", jobs.take_parked()[0]);
    assert!(
        text.contains(r#"id: "m1", last_error: "declined", parking: "#) && !text.contains("secret"),
        "{text}"
    );
    Ok(())
}
