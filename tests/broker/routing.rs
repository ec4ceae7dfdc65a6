//! Which queues get a message. The recordings of RabbitMQ cover the rules; this covers the rest.

use std::sync::{Arc, mpsc};

use leveret::{Broker, Error, ExchangeKind};

use crate::support::*;

#[test]
fn a_direct_exchange_matches_the_whole_key_and_a_fanout_any() -> Outcome {
    let broker = Broker::new();
    let (direct, all) = (broker.exchange("direct").declare(ExchangeKind::Direct)?, fanout(&broker, "all"));
    all.bind(&direct, "error")?;
    let (mut exact, mut wild, mut any) =
        (direct.listen("info")?, direct.listen("#")?, all.listen("ignored")?);
    for key in ["info", "info.x", "Info", "", "#", "error"] {
        direct.publish(key, key)?;
    }
    assert_eq!([heard(&mut exact), heard(&mut wild), heard(&mut any)], [["info"], ["#"], ["error"]]);
    assert_eq!([traffic(&broker, "direct"), traffic(&broker, "all")], [(6, 3, 3), (0, 0, 0)]);
    Ok(())
}

#[test]
fn a_queue_gets_one_copy_through_many_bindings_diamonds_and_cycles() -> Outcome {
    let broker = Broker::new();
    let [top, left, right, bottom] = ["top", "left", "right", "bottom"]
        .map(|name| broker.exchange(name).declare(ExchangeKind::Topic).unwrap());
    for (to, from) in [(&left, &top), (&right, &top), (&bottom, &left), (&bottom, &right), (&top, &bottom)] {
        to.bind(from, "#")?;
    }
    let queue = broker.queue("queue").bind(&bottom, "a.*").bind(&bottom, "*.b").bind(&top, "#").declare()?;
    assert_eq!(copies(top.publish("a.b", 1)?), (1, 0));
    assert_eq!(queue.try_recv()?.exchange(), "top");
    assert_eq!(drain(&queue), [1]);
    Ok(())
}

#[test]
fn the_body_moves_into_one_queue_and_is_cloned_for_each_other() -> Outcome {
    struct Cloned(Arc<Tally>);
    impl Clone for Cloned {
        fn clone(&self) -> Self {
            self.0.add();
            Self(Arc::clone(&self.0))
        }
    }
    let broker = Broker::new();
    let (news, mut listeners) = (fanout(&broker, "news"), Vec::new());
    for queues in 0..20_usize {
        let clones = Tally::new();
        let body = || Cloned(Arc::clone(&clones));
        news.publish("", body())?;
        news.message("", body()).id("m").publish()?;
        news.publish_batch([("", body()), ("", body())])?;
        assert_eq!(
            (clones.get(), Arc::strong_count(&clones) - 1),
            (4 * queues.saturating_sub(1), 4 * queues)
        );
        listeners.push(listen_alone(&broker, &news));
    }
    Ok(())
}

#[test]
fn an_unroutable_message_is_counted_and_an_error_only_if_mandatory() -> Outcome {
    let broker = Broker::new();
    let orders = broker.exchange("orders").declare(ExchangeKind::Direct)?;
    let _listener = orders.listen("paid")?;
    assert!(orders.publish("lost", 1)?.is_unroutable());
    assert!(orders.message("lost", 2).id("m").publish()?.is_unroutable());
    assert_eq!(traffic(&broker, "orders"), (2, 0, 2));

    assert!(!orders.message("paid", 3).mandatory().publish()?.is_unroutable());
    let refused = orders.message("lost", 4).mandatory().publish().unwrap_err();
    assert!(matches!(refused.into_parts(), (Error::Unroutable { .. }, 4)));
    Ok(())
}

#[test]
fn an_alternate_is_looked_up_when_needed() -> Outcome {
    let broker = Broker::new();
    let orders = broker.exchange("orders").alternate("strays").declare(ExchangeKind::Direct)?;
    let mut paid = orders.listen("paid")?;
    assert!(orders.publish("lost", 1)?.is_unroutable());

    let mut strays = fanout(&broker, "strays").listen("")?;
    orders.publish("lost", 2)?;
    orders.publish("paid", 3)?;
    broker.delete_exchange("strays")?;
    assert!(orders.publish("lost", 4)?.is_unroutable());
    assert_eq!([heard(&mut strays), heard(&mut paid)], [[2], [3]]);
    Ok(())
}

#[test]
fn the_built_in_exchanges_carry_any_type() -> Outcome {
    let broker = Broker::new();
    let (numbers, words) = (broker.exchange("amq.topic").open()?, broker.exchange("amq.topic").open()?);
    let (mut number, mut word) = (numbers.listen("number")?, words.listen("word")?);
    for _ in 0..2 {
        numbers.publish("number", 7_u8)?;
        broker.publish("amq.topic", "number", 8_u8)?;
        broker.publish("amq.topic", "word", "seven")?;
    }
    assert_eq!((heard(&mut number), heard(&mut word)), (vec![7, 8, 7, 8], vec!["seven", "seven"]));
    assert_eq!(traffic(&broker, "amq.topic"), (6, 6, 0));
    Ok(())
}

#[test]
fn a_publisher_with_a_cached_route_obeys_each_bind_and_unbind_from_another_thread() -> Outcome {
    let broker = Broker::new();
    let news = broker.exchange("news").declare(ExchangeKind::Topic)?;
    let queue = broker.queue("queue").declare()?;
    let ((ask, asked), (tell, told)) = (mpsc::channel(), mpsc::channel());
    let publisher = background({
        let news = news.clone();
        move || {
            asked.into_iter().for_each(|round| tell.send(news.publish("key", round).unwrap().queued).unwrap())
        }
    });
    for round in 0..10_000 {
        if round % 2 == 0 { queue.bind(&news, "key") } else { queue.unbind(&news, "key") }?;
        ask.send(round)?;
        assert_eq!(told.recv_timeout(PATIENCE)?, 1 - round % 2);
    }
    drop(ask);
    publisher.finish();
    assert!(drain(&queue).into_iter().eq((0..10_000).step_by(2)));
    Ok(())
}

#[test]
fn one_publish_reaches_twenty_thousand_queues_once_each() -> Outcome {
    let broker = Broker::new();
    let news = broker.exchange("news").declare(ExchangeKind::Topic)?;
    let declare = |index: u32| broker.queue(index.to_string()).bind(&news, "a.*").declare();
    let queues = (0..20_000).map(declare).collect::<Result<Vec<_>, _>>()?;
    assert_eq!(copies(news.publish("a.b", 1)?), (20_000, 0));
    assert_eq!(news.publish_batch([("a.b", 2), ("a.b", 3)])?.queued, 40_000);
    assert!(queues.iter().all(|queue| drain(queue) == [1, 2, 3]));
    Ok(())
}

#[test]
fn a_queue_stays_bound_until_its_last_binding_goes_however_many_others_there_are() -> Outcome {
    for count in [1, 15, 16, 17, 40] {
        let broker = Broker::new();
        let news = fanout(&broker, "news");
        let declare =
            |index: usize| broker.queue(index.to_string()).bind(&news, "a").bind(&news, "b").declare();
        let queues = (0..count).map(declare).collect::<Result<Vec<_>, _>>()?;
        for (index, queue) in queues.iter().enumerate().rev() {
            queue.unbind(&news, "a")?;
            assert_eq!(news.publish("", ())?.queued, index + 1);
            queue.unbind(&news, "b")?;
            assert_eq!(news.publish("", ())?.queued, index);
            assert_eq!(drain(queue).len(), 2 * (count - index) - 1);
        }
    }
    Ok(())
}

#[test]
fn unbinding_some_queues_from_a_key_leaves_the_others() -> Outcome {
    for kind in [ExchangeKind::Direct, ExchangeKind::Topic] {
        for count in [3, 40] {
            let news = Broker::new().exchange("news").declare(kind)?;
            let mut listeners = (0..count).map(|_| news.listen("key")).collect::<Result<Vec<_>, _>>()?;
            while !listeners.is_empty() {
                drop(listeners.remove(listeners.len() / 2));
                assert_eq!(news.publish("key", ())?.queued, listeners.len());
                assert!(listeners.iter_mut().all(|listener| heard(listener).len() == 1));
            }
        }
    }
    Ok(())
}

#[test]
fn names_and_keys_of_every_allowed_length_arrive_whole() -> Outcome {
    let broker = Broker::new();
    for name in ["x".to_owned(), "é".repeat(11), "name".repeat(16), "n".repeat(255)] {
        let exchange = broker.exchange(&name).declare(ExchangeKind::Direct)?;
        let queue = broker.queue(&name).declare()?;
        let keys = (1..=255).flat_map(|length| ["a", "b"].map(|last| "k".repeat(length - 1) + last));
        let keys: Vec<_> = keys.chain(["", "\0", "\0\0", "日本語"].map(String::from)).collect();
        keys.iter().try_for_each(|key| queue.bind(&exchange, key))?;
        for key in keys.iter().chain(&keys) {
            exchange.publish(key, key.clone())?;
        }
        for key in keys.iter().chain(&keys) {
            let delivery = queue.try_recv()?;
            assert_eq!([delivery.exchange(), delivery.routing_key(), delivery.body()], [&name, key, key]);
            delivery.ack();
        }
        queue.send(String::new())?;
        assert_eq!(queue.try_recv()?.routing_key(), name);
    }
    Ok(())
}
