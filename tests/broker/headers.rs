//! Routing by headers.

use leveret::{Binding, Broker, Exchange, ExchangeKind, HeaderMatch, HeaderValue, Headers, MatchMode};

use crate::support::*;

fn by_headers() -> Exchange<()> {
    Broker::new().exchange("documents").declare(ExchangeKind::Headers).unwrap()
}

fn obviously_matches(rule: &HeaderMatch, headers: &Headers) -> bool {
    let with_x = matches!(rule.mode(), MatchMode::AllWithX | MatchMode::AnyWithX);
    let pairs =
        rule.pairs().iter().filter(|(name, _)| *name != "x-match" && (with_x || !name.starts_with("x-")));
    let mut found = pairs.map(|(name, value)| {
        headers.get(name).is_some_and(|had| had == value || *value == HeaderValue::Void)
    });
    if matches!(rule.mode(), MatchMode::All | MatchMode::AllWithX) {
        found.all(|is| is)
    } else {
        found.any(|is| is)
    }
}

#[test]
fn matching_stays_right_while_rules_come_and_go() -> Outcome {
    let mut random = fastrand::Rng::with_seed(4);
    let modes = [MatchMode::All, MatchMode::Any, MatchMode::AllWithX, MatchMode::AnyWithX];
    let pairs = |random: &mut fastrand::Rng| -> Headers {
        let values = [HeaderValue::Void, 1.into(), "1".into(), true.into()];
        let names = ["a", "b", "c", "x-a", "x-match"];
        (0..random.usize(..5))
            .map(|_| (names[random.usize(..5)], values[random.usize(..4)].clone()))
            .collect()
    };
    let (exchange, mut listeners) = (by_headers(), Vec::new());
    for step in 0..600 {
        let rule = HeaderMatch::new(modes[random.usize(..4)]);
        let rule = pairs(&mut random).into_iter().fold(rule, |rule, (name, value)| rule.with(name, value));
        listeners.push((rule.clone(), exchange.listen(rule)?));
        while listeners.len() > 1 + step % 20 {
            drop(listeners.swap_remove(random.usize(..listeners.len())));
        }
        let headers = pairs(&mut random);
        exchange.message("", ()).headers(headers.clone()).publish()?;
        for (rule, listener) in &mut listeners {
            assert_eq!(
                heard(listener).len(),
                usize::from(obviously_matches(rule, &headers)),
                "{rule} on {headers}"
            );
        }
    }
    Ok(())
}

#[test]
fn values_match_only_their_own_kind_and_integers_of_any_width_are_one_kind() -> Outcome {
    let exchange = by_headers();
    let table = Headers::from_iter([("a", 1)]);
    let values: [HeaderValue; 7] = [
        1_u8.into(),
        1.0.into(),
        "1".into(),
        true.into(),
        vec![1_u8].into(),
        vec![HeaderValue::from(1)].into(),
        table.into(),
    ];
    let mut listeners =
        values.clone().map(|value| exchange.listen(HeaderMatch::all().with("v", value)).unwrap());
    for (value, listener) in values.into_iter().zip(&mut listeners) {
        assert_eq!(exchange.message("", ()).header("v", value).publish()?.queued, 1);
        assert_eq!(heard(listener).len(), 1);
    }
    exchange.message("", ()).header("v", 1_usize).publish()?;
    assert_eq!(heard(&mut listeners[0]).len(), 1);
    Ok(())
}

#[test]
fn messages_with_one_key_and_other_headers_are_routed_each_by_its_own() -> Outcome {
    let broker = Broker::new();
    let (front, documents) =
        (fanout(&broker, "front"), broker.exchange("documents").declare(ExchangeKind::Headers)?);
    documents.bind(&front, "")?;
    let (mut pdf, mut all) =
        (documents.listen(HeaderMatch::any().with("format", "pdf"))?, documents.listen("key")?);
    for exchange in [&front, &documents] {
        exchange.publish("same", 0)?;
        for (body, format) in [(1, "pdf"), (2, "zip"), (3, "pdf")] {
            exchange.message("same", body).header("format", format).publish()?;
        }
        exchange.publish("same", 4)?;
        assert_eq!((heard(&mut pdf), heard(&mut all)), (vec![1, 3], vec![0, 1, 2, 3, 4]));
    }
    Ok(())
}

#[test]
fn a_binding_is_undone_only_by_the_same_key_mode_and_pairs() -> Outcome {
    let broker = Broker::new();
    let exchange = broker.exchange::<()>("documents").declare(ExchangeKind::Headers)?;
    let rule = || HeaderMatch::all().with("a", 1).present("b");
    let queue = broker.queue("queue").bind(&exchange, rule()).declare()?;
    queue.unbind(&exchange, HeaderMatch::any().with("a", 1).present("b"))?;
    queue.unbind(&exchange, Binding::from("key").with_headers(rule()))?;
    assert_eq!(broker.bindings().len(), 1);
    queue.unbind(&exchange, HeaderMatch::all().present("b").with("a", 1))?;
    assert_eq!(broker.bindings(), []);
    Ok(())
}
