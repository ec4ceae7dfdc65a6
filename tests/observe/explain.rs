use leveret::{Broker, Error, ExchangeKind, HeaderMatch, Headers};

use crate::Outcome;

#[test]
fn it_names_each_binding_on_the_way_and_publishes_nothing() -> Outcome {
    let broker = Broker::new();
    let orders = broker.exchange::<u8>("orders").declare(ExchangeKind::Topic)?;
    let audit = broker.exchange::<u8>("audit").alternate("unrouted").declare(ExchangeKind::Headers)?;
    let unrouted = broker.exchange::<u8>("unrouted").internal().declare(ExchangeKind::Fanout)?;
    audit.bind(&orders, "#")?;
    broker.queue("billing").bind(&orders, "*.paid").bind(&orders, "eu.#").bind(&orders, "us.#").declare()?;
    broker.queue("secrets").bind(&audit, HeaderMatch::all().with("secret", true)).declare()?;
    broker.queue("strays").bind(&unrouted, "").declare()?;
    let (before, events) = (broker.snapshot(), broker.events());

    let expected = r#"key "eu.paid" to exchange "orders" reaches 2 queues: "billing", "strays"
  exchange "orders" (topic)
    matches  # -> exchange "audit"
    matches  *.paid -> queue "billing"
    matches  eu.# -> queue "billing"
    misses   us.# -> queue "billing"
  exchange "audit" (headers)
    misses   all(secret=true) -> queue "secrets"
    nothing matches, so its alternate "unrouted" is tried
  exchange "unrouted" (fanout)
    matches  "" -> queue "strays""#;
    assert_eq!(broker.explain("orders", "eu.paid", &Headers::new())?.to_string(), expected);
    assert_eq!(broker.explain("orders", "", &Headers::from_iter([("secret", true)]))?.queues, ["secrets"]);
    assert_eq!((broker.snapshot(), events.len()), (before, 0));
    Ok(())
}

#[test]
fn it_says_where_a_message_gets_lost() -> Outcome {
    let broker = Broker::new();
    broker.exchange::<u8>("orders").alternate("misspelt").declare(ExchangeKind::Direct)?;

    let expected = r#"key "paid" to exchange "orders" reaches no queue
  exchange "orders" (direct)
    has no bindings
    nothing matches, and its alternate "misspelt" does not exist"#;
    assert_eq!(broker.explain("orders", "paid", &Headers::new())?.to_string(), expected);
    Ok(())
}

#[test]
fn of_many_misses_it_lists_the_nearest() -> Outcome {
    let broker = Broker::new();
    broker.queue::<u8>("q").declare()?;
    (0..100).try_for_each(|n| broker.bind("q", "amq.direct", format!("key.{n}")))?;
    broker.bind("q", "amq.direct", "order.paid")?;

    let explanation = broker.explain("amq.direct", "order.payed", &Headers::new())?;
    let hop = &explanation.hops[0];
    assert_eq!((hop.missed.len(), hop.missed_count), (20, 101));
    assert!(hop.missed.iter().any(|miss| miss.binding.key() == "order.paid"));
    assert!(explanation.to_string().ends_with("misses   81 more"));
    Ok(())
}

#[test]
fn it_fails_where_a_publish_would() -> Outcome {
    let broker = Broker::new();
    broker.exchange::<u8>("inner").internal().declare(ExchangeKind::Fanout)?;
    broker.queue::<u8>("jobs").declare()?;
    let long = "k".repeat(256);

    assert_eq!(broker.explain("", "jobs", &Headers::new())?.queues, ["jobs"]);
    for (exchange, key) in [("missing", ""), ("inner", ""), ("", "no such queue"), ("amq.topic", &long)] {
        let refusal = broker.publish(exchange, key, 0_u8).map_err(Error::from).expect_err("a refusal");
        let error = broker.explain(exchange, key, &Headers::new()).expect_err("the same refusal");
        assert_eq!(error.to_string(), refusal.to_string());
    }
    Ok(())
}

#[test]
fn it_agrees_with_publishing_on_random_topologies() -> Outcome {
    use ExchangeKind::{Direct, Fanout, Headers as ByHeaders, Topic};
    let mut reached = 0;
    for seed in 0..100 {
        let (broker, mut random) = (Broker::new(), fastrand::Rng::with_seed(seed));
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let exchanges = ["x0", "x1", "x2", "x3"];
        for (name, kind) in exchanges.into_iter().zip([Direct, Topic, Fanout, ByHeaders]) {
            broker.exchange::<u8>(name).alternate(pick(&["x0", "x1", "x3", "none"])).declare(kind)?;
        }
        let names = ["q0", "q1", "q2", "q3"];
        let queues = names.map(|name| broker.queue::<u8>(name).declare().unwrap());
        for _ in 0..8 {
            let binding = leveret::Binding::from(pick(&["a", "a.b", "*.b", "#", "b.#"]))
                .with_headers(HeaderMatch::all().with("h", pick(&["1", "2"])));
            match pick(&["queue", "queue", "exchange"]) {
                "queue" => broker.bind(pick(&names), pick(&exchanges), binding)?,
                _ => broker.bind_exchange(pick(&exchanges), pick(&exchanges), binding)?,
            }
        }
        for _ in 0..10 {
            let (exchange, key) = (pick(&exchanges), pick(&["a", "a.b", "b", ""]));
            let headers = Headers::from_iter([("h", pick(&["1", "2", "3"]))]);
            let explanation = broker.explain(exchange, key, &headers)?;
            broker.message(exchange, key, 0_u8).headers(headers).publish()?;

            let got: Vec<_> = queues.iter().filter(|q| !q.take_all().is_empty()).map(|q| q.name()).collect();
            assert_eq!(explanation.queues, got, "seed {seed}");
            let matched = explanation.hops.iter().flat_map(|hop| &hop.matched);
            let ends: std::collections::BTreeSet<_> = matched
                .map(|binding| binding.destination.name())
                .filter(|name| name.starts_with('q'))
                .collect();
            assert_eq!(Vec::from_iter(ends), got, "seed {seed}");
            reached += got.len();
        }
    }
    assert!(reached > 300, "the topologies route too little to prove anything");
    Ok(())
}
