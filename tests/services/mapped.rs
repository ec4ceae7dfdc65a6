//! `bind_map`: a queue of another type, behind a mapping.

use leveret::{Broker, Error, Exchange, ExchangeKind, Headers, Obstacle};

use crate::support::*;

fn numbers(broker: &Broker) -> Exchange<u32> {
    broker.exchange("numbers").declare(ExchangeKind::Topic).unwrap()
}

fn even_as_text(number: &u32) -> Option<String> {
    number.is_multiple_of(2).then(|| number.to_string())
}

#[test]
fn a_mapped_queue_gets_what_the_mapping_makes_with_the_key_and_properties() -> Outcome {
    let broker = Broker::new();
    let numbers = numbers(&broker);
    let texts = broker.queue("texts").max_priority(3).bind_map(&numbers, "a.*", even_as_text).declare()?;
    numbers.publish_batch([("a.b", 1), ("a.b", 2), ("b.b", 4)])?;
    numbers.message("a.c", 6).priority(2).id("six").publish()?;

    let first = texts.try_recv()?;
    assert_eq!((first.body().as_str(), first.routing_key(), first.id()), ("6", "a.c", Some("six")));
    assert_eq!(drain(&texts), ["2"]);
    assert_eq!(broker.explain("numbers", "a.b", &Headers::new())?.queues, ["texts"]);
    Ok(())
}

#[test]
fn the_first_mapping_that_gives_a_body_makes_the_one_copy() -> Outcome {
    let broker = Broker::new();
    let numbers = numbers(&broker);
    let queue = broker.queue("queue").bind_map(&numbers, "#", |n| (*n > 10).then_some(n + 100));
    let queue = queue.bind_map(&numbers, "*", |n| Some(n + 200)).bind(&numbers, "plain").declare()?;
    for (key, number) in [("a", 11), ("a", 1), ("plain", 12)] {
        assert_eq!(numbers.publish(key, number)?.queued, 1);
    }
    assert_eq!(drain(&queue), [111, 201, 12]);
    Ok(())
}

#[test]
fn none_is_a_match_that_no_queue_takes() -> Outcome {
    let broker = Broker::new();
    let mut strays = fanout::<u32>(&broker, "strays").listen("")?;
    let numbers = broker.exchange::<u32>("numbers").alternate("strays").declare(ExchangeKind::Topic)?;
    broker.queue("texts").bind_map(&numbers, "#", even_as_text).declare()?;

    let receipt = numbers.publish("", 1)?;
    assert_eq!((receipt.queued, receipt.filtered, receipt.is_unroutable()), (0, 1, false));
    assert_eq!(heard(&mut strays), [0; 0]);
    let refused = numbers.message("", 1).mandatory().publish().unwrap_err();
    assert!(matches!(refused.error(), Error::Unroutable { .. }));

    let jobs = broker.queue::<u32>("jobs").dead_letter("numbers").declare()?;
    fill(&jobs, [1, 2]);
    take::<_, 2>(&jobs).into_iter().for_each(|job| job.reject());
    assert_eq!(books(&jobs), "1 parked, 1 dead-lettered");
    assert_eq!(jobs.peek_parked(9)[0].parking().map(|parking| parking.obstacle), Some(Obstacle::NoRoute));
    Ok(())
}

#[test]
fn a_full_mapped_queue_holds_up_the_whole_publish_and_maps_once() -> Outcome {
    let (broker, mappings) = (Broker::new(), Tally::new());
    let (numbers, count) = (numbers(&broker), mappings.clone());
    let plain = broker.queue("plain").bind(&numbers, "#").declare()?;
    let map = move |number: &u32| (count.add(), Some(u64::from(*number))).1;
    let wide = broker.queue("wide").capacity(1).bind_map(&numbers, "#", map).declare()?;
    numbers.publish("", 1)?;

    let publish = Polled::pending(numbers.publish_async("", 2));
    assert_eq!((drain(&plain), drain(&wide)), (vec![1], vec![1]));
    assert_eq!(publish.woken_with()?.queued, 2);
    assert_eq!((drain(&plain), drain(&wide), mappings.get()), (vec![2], vec![2], 2));
    Ok(())
}

#[test]
fn a_panicking_mapping_fails_the_publish_and_changes_no_queue() -> Outcome {
    let broker = Broker::new();
    let numbers = numbers(&broker);
    let plain = broker.queue("plain").bind(&numbers, "#").declare()?;
    broker.queue::<u8>("small").bind_map(&numbers, "#", |_| panic!("no way")).declare()?;

    let (error, body) = numbers.publish("", 7).unwrap_err().into_parts();
    let text = "queue \"small\" cannot take this message: its mapping panicked: no way; mend that function";
    assert_eq!((error.to_string().as_str(), body, books(&plain).as_str()), (text, 7, ""));
    Ok(())
}

#[test]
fn copies_whose_queues_go_while_the_publisher_waits_are_all_dropped_though_each_drop_panics() -> Outcome {
    struct Fragile(#[expect(dead_code)] Counted);
    impl Drop for Fragile {
        fn drop(&mut self) {
            panic!("fragile");
        }
    }

    let (broker, drops) = (Broker::new(), Tally::new());
    let numbers = numbers(&broker);
    let full = broker.queue("full").capacity(1).bind(&numbers, "#").declare()?;
    full.send(0)?;
    for name in ["a", "b", "c"] {
        let drops = drops.clone();
        broker
            .queue(name)
            .bind_map(&numbers, "#", move |_| Some(Fragile(Counted(drops.clone()))))
            .declare()?;
    }
    drop(Polled::pending(numbers.publish_async("", 1)));
    assert_eq!(drops.get(), 3);

    let waiting = Polled::pending(numbers.publish_async("", 2));
    ["a", "b", "c"].into_iter().try_for_each(|name| broker.delete_queue(name).map(drop))?;
    assert_eq!(drain(&full), [0]);
    assert_eq!((waiting.woken_with()?.queued, drops.get(), drain(&full)), (1, 6, vec![2]));
    Ok(())
}

#[test]
fn a_live_queue_adds_replaces_and_unbinds_a_mapping() -> Outcome {
    let (broker, drops) = (Broker::new(), Tally::new());
    let (numbers, texts) = (numbers(&broker), broker.queue::<String>("texts").declare()?);
    let counted = Counted(drops.clone());
    texts.bind_map(&numbers, "a", move |_| (&counted, Some("first".into())).1)?;
    numbers.publish("a", 1)?;
    texts.bind_map(&numbers, "a", |_| Some("second".into()))?;
    numbers.publish("a", 1)?;
    assert_eq!(
        (Vec::from_iter(broker.bindings().iter().map(|info| info.mapped)), drops.get()),
        (vec![true], 1)
    );

    texts.unbind(&numbers, "a")?;
    assert!(numbers.publish("a", 1)?.is_unroutable());
    assert_eq!(drain(&texts), ["first", "second"]);
    assert!(matches!(broker.bind("texts", "numbers", "a"), Err(Error::TypeMismatch { .. })));
    Ok(())
}

#[test]
fn a_mapping_on_a_built_in_exchange_refuses_another_type() -> Outcome {
    let broker = Broker::new();
    let topic = broker.exchange::<u32>("amq.topic").open()?;
    broker.queue("texts").bind_map(&topic, "#", even_as_text).declare()?;
    let refused = broker.publish("amq.topic", "", 1.5_f32).unwrap_err();
    assert!(matches!(refused.error(), Error::TypeMismatch { carries: "u32", given: "f32", .. }));
    Ok(())
}

#[cfg(feature = "definitions")]
#[test]
fn exported_definitions_leave_a_mapped_binding_out_with_a_note() -> Outcome {
    let broker = Broker::new();
    broker.queue("texts").bind_map(&numbers(&broker), "some.key", even_as_text).declare()?;
    let export = broker.export_definitions("/");
    assert!(!export.json.contains("some.key"));
    assert!(export.notes.iter().any(|note| note.to_string().contains("bind_map")));
    Ok(())
}
