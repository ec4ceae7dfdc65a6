//! `retain`, `watch` and `forget`.

use std::thread;

use leveret::{Broker, Error, Exchange, ExchangeKind, ExchangeStats};

use crate::support::*;

fn prices(broker: &Broker, max_keys: usize) -> Exchange<u32> {
    broker.exchange("prices").retain(max_keys).declare(ExchangeKind::Topic).unwrap()
}

fn stats(broker: &Broker) -> ExchangeStats {
    broker.exchanges().into_iter().find(|info| info.name == "prices").unwrap().stats
}

#[test]
fn a_watcher_gets_the_current_values_and_then_the_latest_change_of_each_key() -> Outcome {
    let broker = Broker::new();
    let prices = prices(&broker, 10);
    prices.publish_batch([("fx.eur", 1), ("oil", 2), ("gold", 3), ("fx.eur", 4)])?;
    let mut screen = prices.watch(["fx.*", "gold", "*.eur"])?;
    assert_eq!(heard(&mut screen), [3, 4]);

    prices.publish_batch([("fx.eur", 5), ("fx.yen", 6), ("fx.eur", 7), ("oil", 8)])?;
    assert_eq!((heard(&mut screen), screen.missed()), (vec![6, 7], 0));
    assert_eq!(terms(broker.queues()[0].stats), "4 acked, 1 superseded");
    drop(screen);
    assert_eq!(queue_names(&broker), [""; 0]);
    Ok(())
}

#[test]
fn the_key_published_longest_ago_is_forgotten_and_counted() -> Outcome {
    let broker = Broker::new();
    let prices = prices(&broker, 2);
    let (mut all, mut narrow) = (prices.watch(["#"])?, prices.watch(["b"])?);
    prices.publish_batch([("a", 1), ("b", 2), ("a", 3), ("c", 4)])?;
    assert_eq!((heard(&mut all), all.missed()), (vec![3, 4], 1));
    assert_eq!((heard(&mut narrow), narrow.missed()), (vec![], 1));
    assert_eq!((stats(&broker).retained, stats(&broker).forgotten), (2, 1));

    assert!(prices.forget("a") && !prices.forget("a"));
    assert_eq!((heard(&mut prices.watch(["#"])?), all.missed()), (vec![4], 1));
    Ok(())
}

#[test]
fn a_value_keeps_its_delay_and_its_time_to_live() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let prices = prices(&broker, 10);
    prices.message("later", 1).delay(secs(10)).publish()?;
    prices.message("brief", 2).ttl(secs(6)).publish()?;
    clock.advance(secs(5));
    let (mut quick, mut slow) = (prices.watch(["#"])?, prices.watch(["#"])?);
    assert_eq!(heard(&mut quick), [2]);

    clock.advance(secs(5));
    assert_eq!([heard(&mut quick), heard(&mut slow), heard(&mut prices.watch(["#"])?)], [[1]; 3]);
    Ok(())
}

#[test]
fn a_publish_that_fails_is_not_retained() -> Outcome {
    let broker = Broker::new();
    let prices = prices(&broker, 10);
    broker.queue("log").capacity(1).bind(&prices, "a").declare()?;
    prices.publish("a", 1)?;
    assert!(prices.try_publish("a", 2).is_err() && prices.message("b", 3).mandatory().publish().is_err());
    assert_eq!(heard(&mut prices.watch(["#"])?), [1]);
    Ok(())
}

#[test]
fn an_exchange_retains_what_reaches_it_from_another() -> Outcome {
    let broker = Broker::new();
    let (prices, source) = (prices(&broker, 10), fanout(&broker, "source"));
    prices.bind(&source, "")?;
    source.publish("a", 1)?;
    assert_eq!(heard(&mut broker.exchange::<u32>("prices").open()?.watch(["a"])?), [1]);
    Ok(())
}

#[test]
fn a_watcher_that_joins_during_publishes_ends_on_the_last_value_and_never_goes_back() -> Outcome {
    const LAST: u32 = 3000;
    let prices = prices(&Broker::new(), 10);
    let mut watchers = Vec::new();
    thread::scope(|scope| {
        let publisher =
            scope.spawn(|| (1..=LAST).for_each(|n| _ = prices.publish(["a", "b"][n as usize % 2], n)));
        while !publisher.is_finished() && watchers.len() < 50 {
            let mut watcher = prices.watch(["a"]).unwrap();
            watchers.push((heard(&mut watcher), watcher));
        }
    });
    for (mut seen, mut watcher) in watchers {
        seen.extend(heard(&mut watcher));
        assert!(seen.is_sorted_by(|a, b| a < b) && seen.last() == Some(&LAST), "{seen:?}");
    }
    Ok(())
}

#[test]
fn only_an_exchange_that_routes_by_key_retains_and_only_one_that_retains_is_watched() {
    let broker = Broker::new();
    let declare = |max_keys, kind| broker.exchange::<u32>("prices").retain(max_keys).declare(kind).map(drop);
    let watch = fanout::<u32>(&broker, "news").watch(["#"]).map(drop);
    for outcome in [declare(0, ExchangeKind::Topic), declare(1, ExchangeKind::Fanout), watch] {
        assert!(matches!(outcome, Err(Error::InvalidOption { option: "retain", .. })));
    }
}

#[test]
fn current_gives_a_value_only_while_it_is_in_force() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let prices = prices(&broker, 10);
    let current = |key| prices.current(key).unwrap().map(|price| price.into_body());
    prices.publish_batch([("oil", 1), ("oil", 2)])?;
    prices.message("gold", 3).delay(secs(10)).ttl(secs(5)).publish()?;
    assert_eq!(["oil", "gold", "tin", "#"].map(current), [Some(2), None, None, None]);

    clock.advance(secs(10));
    assert_eq!(current("gold"), Some(3));
    clock.advance(secs(5));
    prices.forget("oil");
    assert_eq!(["oil", "gold"].map(current), [None, None]);

    let news = broker.exchange::<u32>("news").declare(ExchangeKind::Topic)?;
    assert!(matches!(news.current("oil"), Err(Error::InvalidOption { option: "retain", .. })));
    Ok(())
}

#[test]
fn a_value_that_is_due_at_a_date_follows_a_corrected_clock() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let prices = prices(&broker, 10);
    prices.message("gold", 1).at(clock.date() + secs(3600)).publish()?;
    clock.advance(secs(7200));
    clock.set_date(clock.date() - secs(7200));
    assert!(prices.current("gold")?.is_none());
    clock.set_date(clock.date() + secs(3600));
    assert!(prices.current("gold")?.is_some());
    assert_eq!(heard(&mut prices.watch(["gold"])?), [1]);
    Ok(())
}
