//! A restart misses no message: a stored queue's bindings hold what they match until they are made again.

use std::sync::mpsc;

use leveret::{Broker, Exchange, ExchangeKind, HeaderMatch, Queue, QueueBuilder};

use crate::support::{Site, count_logged, drain, durable, seconds};

fn orders(broker: &Broker) -> Exchange<u32> {
    broker.exchange("orders").declare(ExchangeKind::Topic).unwrap()
}

fn bound(broker: &Broker, name: &str, keys: &[&str]) -> QueueBuilder<u32> {
    keys.iter().fold(broker.queue(name).durable(), |queue, key| queue.bind(&orders(broker), *key))
}

fn billing(broker: &Broker, keys: &[&str]) -> Queue<u32> {
    bound(broker, "billing", keys).declare().unwrap()
}

/// Starts a second run, after a first run that left `name` bound by `keys` and holding the message 0.
fn restarted(site: &Site, name: &str, keys: &[&str]) -> Broker {
    bound(&site.start(), name, keys).declare().unwrap().send(0).unwrap();
    site.start()
}

#[test]
fn what_is_published_before_the_queue_is_declared_follows_its_backlog_and_is_stored() {
    let site = Site::new();
    let broker = restarted(&site, "billing", &["*.paid", "eu.*"]);
    orders(&broker).publish_batch([("eu.paid", 1), ("us.sent", 2), ("eu.sent", 3), ("us.paid", 4)]).unwrap();
    assert_eq!(broker.undeclared_queues()[0].held, 3);
    let queue = bound(&broker, "billing", &["*.paid", "eu.*"]).capacity(2).declare().unwrap();
    assert_eq!((queue.stats().ready, broker.held_in_vain()), (4, 0));
    drop((broker, queue));
    assert_eq!(drain(&billing(&site.start(), &[])), [0, 1, 3, 4]);
}

#[test]
fn a_remembered_binding_affects_no_receipt_alternate_or_mandatory() {
    let site = Site::new();
    let broker = restarted(&site, "billing", &["#"]);
    assert!(orders(&broker).publish("a", 1).unwrap().is_unroutable());
    assert!(orders(&broker).message("a", 2).mandatory().publish().is_err());
    assert_eq!((broker.bindings().len(), broker.queues().len()), (0, 0));

    broker.delete_exchange("orders").unwrap();
    let others = broker.queue::<u32>("others").declare().unwrap();
    broker.bind("others", "amq.fanout", "").unwrap();
    let orders =
        broker.exchange::<u32>("orders").alternate("amq.fanout").declare(ExchangeKind::Topic).unwrap();
    assert_eq!(orders.publish("a", 3).unwrap().queued, 1);
    let queue = broker.queue("billing").durable().bind(&orders, "#").declare().unwrap();
    assert_eq!((drain(&others), drain(&queue)), (vec![3], vec![0, 1, 3]));
}

#[test]
fn a_binding_may_be_made_just_after_the_declaration_and_gives_one_copy() {
    let site = Site::new();
    let broker = restarted(&site, "billing", &["*.paid", "eu.*"]);
    orders(&broker).publish_batch([("eu.paid", 1), ("eu.sent", 2)]).unwrap();
    let queue = billing(&broker, &["*.paid"]);
    orders(&broker).publish_batch([("eu.paid", 3), ("eu.sent", 4)]).unwrap();
    assert_eq!(drain(&queue), [0, 1, 3]);
    queue.bind(&orders(&broker), "eu.*").unwrap();
    orders(&broker).publish("eu.sent", 5).unwrap();
    assert_eq!(drain(&queue), [2, 4, 5]);
}

#[test]
fn a_binding_that_is_not_renewed_is_forgotten_and_what_it_held_is_counted_and_warned_of() {
    let (site, warnings) = (Site::new(), || count_logged(r#"queue="unrenewed" messages=2"#));
    assert_eq!(warnings(), 0);
    let broker = restarted(&site, "unrenewed", &["old", "new"]);
    orders(&broker).publish_batch([("old", 1), ("new", 2), ("old", 3)]).unwrap();
    let queue = bound(&broker, "unrenewed", &["new"]).declare().unwrap();
    site.clock.advance(seconds(10));
    orders(&broker).publish("old", 4).unwrap();
    assert_eq!((drain(&queue), broker.held_in_vain(), warnings()), (vec![0, 2], 2, 1));
    drop((broker, queue));

    let broker = site.start();
    orders(&broker).publish_batch([("old", 5), ("new", 6)]).unwrap();
    assert_eq!(drain(&bound(&broker, "unrenewed", &["old", "new"]).declare().unwrap()), [6]);
}

#[test]
fn only_a_declaration_or_an_unbinding_forgets_a_binding() {
    let site = Site::new();
    let held = || {
        let broker = site.start();
        orders(&broker).publish_batch([("a", 1), ("b", 2), ("c", 3)]).unwrap();
        broker.undeclared_queues()[0].held
    };
    billing(&site.start(), &["a", "b", "c"]);
    assert_eq!([held(), held()], [3, 3]);
    billing(&site.start(), &["a", "b"]);
    assert_eq!(held(), 2);
    let broker = site.start();
    billing(&broker, &["a", "b"]).unbind(&orders(&broker), "a").unwrap();
    drop(broker);
    assert_eq!(held(), 1);
}

#[test]
fn ten_thousand_messages_are_held_and_a_deletion_lets_go_of_them() {
    let site = Site::new();
    let broker = restarted(&site, "billing", &["#"]);
    orders(&broker).publish_batch((0..10_005).map(|order| ("a", order))).unwrap();
    assert_eq!((broker.undeclared_queues()[0].held, broker.held_in_vain()), (10_000, 5));
    broker.delete_queue("billing").unwrap();
    orders(&broker).publish("a", 1).unwrap();
    assert_eq!((drain(&billing(&broker, &["#"])), broker.held_in_vain()), (vec![], 10_005));
}

#[test]
fn a_held_message_goes_through_the_mapping_and_keeps_its_deadlines_and_its_id() {
    let site = Site::new();
    let declare = |broker: &Broker| {
        let even = |order: &u32| order.is_multiple_of(2).then(|| order.to_string());
        let queue = broker.queue("billing").durable().deduplicate(seconds(60));
        queue.bind_map(&orders(broker), "#", even).declare().unwrap()
    };
    declare(&site.start());
    let broker = site.start();
    let orders = orders(&broker);
    orders.publish("a", 1).unwrap();
    orders.message("a", 2).ttl(seconds(5)).publish().unwrap();
    orders.message("a", 4).delay(seconds(6)).publish().unwrap();
    [6, 8].into_iter().for_each(|order| _ = orders.message("a", order).id("same").publish().unwrap());
    site.clock.advance(seconds(5));
    let queue = declare(&broker);
    site.clock.advance(seconds(1));
    assert_eq!((drain(&queue), broker.held_in_vain()), (vec!["6".into(), "4".into()], 0));
}

#[test]
fn a_binding_by_headers_to_a_built_in_exchange_is_remembered() {
    let (site, rule) = (Site::new(), HeaderMatch::any().with("tier", 1).present("urgent"));
    let declare = |broker: &Broker| {
        let queue = durable::<u32>(broker, "billing");
        broker.bind("billing", "amq.headers", rule.clone()).unwrap();
        queue
    };
    declare(&site.start());
    let broker = site.start();
    for (order, tier) in [(1_u32, 1), (2, 2)] {
        broker.message("amq.headers", "", order).header("tier", tier).publish().unwrap();
    }
    assert_eq!(drain(&declare(&broker)), [1]);
}

#[test]
fn a_publisher_that_runs_through_the_declaration_loses_nothing_and_stays_in_order() {
    let site = Site::new();
    let broker = restarted(&site, "billing", &["#"]);
    let ((has_begun, begun), orders) = (mpsc::channel(), orders(&broker));
    orders.publish_batch((1..2000).map(|order| ("a", order))).unwrap();
    let (queue, last) = std::thread::scope(|scope| {
        let publisher = scope.spawn(|| {
            has_begun.send(()).unwrap();
            // The first publish that a queue takes comes after the binding.
            (2000..9000).find(|order| orders.publish("a", *order).unwrap().queued == 1).unwrap_or(8999)
        });
        begun.recv().unwrap();
        (billing(&broker, &["#"]), publisher.join().unwrap())
    });
    assert!(drain(&queue).into_iter().eq(0..=last));
}

#[test]
fn a_held_body_whose_drop_panics_still_wakes_its_consumer() {
    #[derive(Clone)]
    struct Fragile;
    impl Drop for Fragile {
        fn drop(&mut self) {
            assert!(std::thread::panicking(), "fragile");
        }
    }
    let site = Site::new();
    let start = || {
        let broker = site.start();
        let events = broker.exchange::<Fragile>("events").declare(ExchangeKind::Fanout).unwrap();
        (broker, events)
    };
    let (broker, events) = start();
    durable::<u32>(&broker, "billing").bind_map(&events, "", |_| Some(7)).unwrap();
    drop((broker, events));

    let (broker, events) = start();
    events.publish("", Fragile).unwrap();
    let billing = durable::<u32>(&broker, "billing");
    let mut consumer = billing.subscribe().unwrap();
    let ready = consumer.ready();
    assert!(consumer.try_recv().is_err() && ready.is_empty());
    billing.bind_map(&events, "", |_| Some(7)).unwrap();
    assert_eq!((ready.len(), drain(&billing), broker.held_in_vain()), (1, vec![7], 0));
}
