//! Declaring, opening, listing and deleting, and the things that delete themselves.

use leveret::{Backoff, Broker, DeleteIf, Error, ExchangeKind, Overflow, Resource};

use crate::support::*;

fn exchange_names(broker: &Broker) -> Vec<String> {
    broker
        .exchanges()
        .into_iter()
        .map(|info| info.name)
        .filter(|name| !name.is_empty() && !name.starts_with("amq."))
        .collect()
}

#[test]
fn a_new_broker_has_only_the_built_in_exchanges() {
    let broker = Broker::default();
    let listed: Vec<_> =
        broker.exchanges().iter().map(|info| format!("{}:{}", info.name, info.options.kind)).collect();
    let expected =
        ":direct amq.direct:direct amq.fanout:fanout amq.headers:headers amq.match:headers amq.topic:topic";
    assert_eq!(listed.join(" "), expected);
    assert!(broker.queues().is_empty() && broker.bindings().is_empty() && !broker.is_closed());
}

#[test]
fn declaring_again_or_opening_gives_the_same_thing() -> Outcome {
    let broker = Broker::new();
    let declare = || broker.queue("jobs").capacity(5).bind(&fanout(&broker, "work"), "").declare();
    declare()?.send(1)?;
    declare()?.send(2)?;
    broker.exchange("work").internal().open()?.publish("", 3)?;

    let opened = broker.queue::<i32>("jobs").capacity(9).open()?;
    assert_eq!((drain(&opened), opened.stats().capacity, opened.name()), (vec![1, 2, 3], 5, "jobs"));
    assert_eq!((broker.queues().len(), broker.bindings().len()), (1, 1));
    Ok(())
}

#[test]
fn a_queue_that_exists_keeps_its_own_functions() -> Outcome {
    let broker = Broker::new();
    broker.queue("jobs").max_weight(10, |_: &u8| 3).declare()?;
    let again = broker.queue("jobs").max_weight(10, |_: &u8| 9).declare()?;
    again.send(1)?;
    assert_eq!(again.stats().weight, 3);
    Ok(())
}

#[test]
fn listings_are_sorted_and_tell_types_options_and_counters() -> Outcome {
    let broker = Broker::builder().capacity(7).overflow(Overflow::DropNewest).max_attempts(3).build()?;
    let work = broker.exchange::<u8>("work").alternate("spare").auto_delete().declare(ExchangeKind::Topic)?;
    let audit = broker.exchange("audit").internal().declare(ExchangeKind::Fanout)?;
    audit.bind(&work, "#")?;
    let fancy = broker.queue("b").bind(&work, "y").bind(&work, String::from("x")).exclusive().auto_delete();
    let fancy = fancy.ttl(secs(60)).max_priority(4).backoff(Backoff::fixed(secs(2))).ordered_by(|job| *job);
    fancy.dead_letter("dead").dead_letter_key("key").max_weight(9, |_| 1).declare()?;
    broker.queue::<()>("a").declare()?;
    work.publish("x", 1)?;

    let [plain, fancy] = broker.queues().try_into().unwrap();
    assert_eq!((&*plain.name, plain.type_name, fancy.type_name), ("a", Some("()"), Some("u8")));
    assert_eq!(
        (plain.options.capacity, plain.options.overflow, plain.options.max_attempts),
        (7, Overflow::DropNewest, 3)
    );
    let options = fancy.options;
    assert!(options.exclusive && options.auto_delete && options.ordered_by && !options.temporary);
    assert_eq!((options.ttl, options.max_priority, options.max_weight), (Some(secs(60)), Some(4), Some(9)));
    assert_eq!(
        (options.dead_letter.as_deref(), options.dead_letter_key.as_deref()),
        (Some("dead"), Some("key"))
    );
    assert_eq!((options.backoff, terms(fancy.stats)), (Backoff::fixed(secs(2)), "1 ready".into()));

    let listed = broker.exchanges().pop().unwrap();
    assert_eq!(
        (&*listed.name, listed.type_name, listed.options.alternate.as_deref()),
        (work.name(), Some("u8"), Some("spare"))
    );
    assert!(listed.options.auto_delete && !listed.options.internal);

    let bindings = broker.bindings();
    let bindings =
        bindings.iter().map(|info| format!("{} {} {}", info.source, info.binding, info.destination));
    assert!(bindings.eq([r#"work # exchange "audit""#, r#"work x queue "b""#, r#"work y queue "b""#]));
    Ok(())
}

#[test]
fn a_declaration_that_fails_changes_nothing() -> Outcome {
    let broker = Broker::new();
    let work = fanout::<u8>(&broker, "work");
    assert!(broker.queue("jobs").bind(&work, "fine").bind(&work, "k".repeat(256)).declare().is_err());
    assert!(work.listen("k".repeat(256)).is_err());
    assert_eq!((broker.queues(), broker.bindings()), (vec![], vec![]));
    Ok(())
}

#[test]
fn dropping_the_handles_of_named_things_deletes_nothing() -> Outcome {
    let broker = Broker::new();
    broker
        .queue("jobs")
        .auto_delete()
        .exclusive()
        .bind(&fanout(&broker, "work"), "")
        .declare()?
        .send(1_u8)?;
    broker.publish("work", "", 2_u8)?;
    assert_eq!(drain(&broker.queue::<u8>("jobs").open()?), [1, 2]);
    assert_eq!(queue_names(&broker), ["jobs"]);
    Ok(())
}

#[test]
fn a_temporary_queue_that_never_had_a_consumer_goes_with_its_last_handle() -> Outcome {
    let broker = Broker::new();
    let private = broker.temporary_queue::<u8>().declare()?;
    assert!(private.name().starts_with("amq.gen-"));
    assert_ne!(private.name(), broker.temporary_queue::<u8>().declare()?.name());

    let mut handles = vec![private.clone(), broker.queue(private.name()).open()?, private];
    while let Some(handle) = handles.pop() {
        assert_eq!(queue_names(&broker), [handle.name()]);
    }
    assert_eq!(broker.queues(), []);
    Ok(())
}

#[test]
fn a_temporary_queue_outlives_its_handles_and_goes_with_its_one_consumer() -> Outcome {
    let broker = Broker::new();
    let private = broker.temporary_queue::<u8>().declare()?;
    let (name, mut replies) = (private.name().to_owned(), private.listen()?);
    assert!(matches!(private.subscribe(), Err(Error::Exclusive(_))));
    drop(private);
    broker.publish("", &name, 7_u8)?;
    assert_eq!(heard(&mut replies), [7]);

    let handle = broker.queue::<u8>(&name).open()?;
    drop(replies);
    assert!(matches!(handle.send(8).unwrap_err().error(), Error::Deleted(_)));
    assert_eq!(broker.queues(), []);
    Ok(())
}

#[test]
fn listening_and_leaving_ten_thousand_times_leaves_nothing() -> Outcome {
    let broker = Broker::new();
    let news = broker.exchange("news").declare(ExchangeKind::Topic)?;
    for round in 0..10_000 {
        let _listener = news.listen(format!("user.{round}"))?;
        assert_eq!(news.publish(&format!("user.{round}"), round)?.queued, 1);
    }
    assert_eq!((broker.queues(), broker.bindings()), (vec![], vec![]));
    Ok(())
}

#[test]
fn an_exclusive_queue_takes_one_consumer_at_a_time() -> Outcome {
    let jobs = Broker::new().queue("jobs").exclusive().declare()?;
    let first = jobs.subscribe()?;
    assert!(matches!(jobs.listen(), Err(Error::Exclusive(_))));
    jobs.send(1)?;
    drop(first);
    assert_eq!(heard(&mut jobs.listen()?), [1]);
    Ok(())
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer_and_takes_unused_exchanges_along() -> Outcome {
    let broker = Broker::new();
    let [front, back, _unbound] = ["front", "back", "unbound"]
        .map(|name| broker.exchange::<u8>(name).auto_delete().declare(ExchangeKind::Fanout).unwrap());
    back.bind(&front, "")?;
    let jobs = broker.queue("jobs").auto_delete().bind(&back, "").declare()?;
    jobs.send(1)?;
    jobs.try_recv()?.requeue();

    let (first, second) = (jobs.subscribe()?, jobs.listen()?);
    drop(first);
    assert_eq!(queue_names(&broker), ["jobs"]);
    drop(second);
    assert_eq!((broker.queues(), exchange_names(&broker)), (vec![], vec!["unbound".into()]));
    assert_eq!(books(&jobs), "1 purged");
    Ok(())
}

#[test]
fn the_consumer_of_a_deleted_queue_does_not_take_its_successor_along() -> Outcome {
    let broker = Broker::new();
    let declare = || broker.queue::<u8>("jobs").auto_delete().declare();
    let old = declare()?.subscribe()?;
    broker.delete_queue("jobs")?;
    declare()?;
    drop(old);
    assert_eq!(queue_names(&broker), ["jobs"]);
    Ok(())
}

#[test]
fn deleting_a_queue_drops_and_counts_what_it_held() -> Outcome {
    let ((broker, _clock), drops) = (on_manual_clock(), Tally::new());
    let jobs = broker.queue("jobs").bind(&fanout(&broker, "work"), "").declare()?;
    fill(&jobs, (0..4).map(|_| Counted(drops.clone())));
    jobs.try_recv()?.reject();
    jobs.try_recv()?.retry();
    assert_eq!((broker.delete_queue("jobs")?, drops.get(), broker.bindings()), (4, 4, vec![]));
    assert_eq!((books(&jobs), broker.delete_queue("jobs")?), ("4 purged".into(), 0));
    Ok(())
}

#[test]
fn a_conditional_delete_checks_only_its_own_condition() -> Outcome {
    for (condition, minds_consumers, minds_messages) in [
        (DeleteIf::Unused, true, false),
        (DeleteIf::Empty, false, true),
        (DeleteIf::UnusedAndEmpty, true, true),
    ] {
        for (used, messages) in [(false, 0), (true, 0), (false, 2)] {
            let broker = Broker::new();
            let jobs = broker.queue("jobs").declare()?;
            fill(&jobs, 0..=messages);
            let (_unsettled, _consumer) = (jobs.try_recv()?, used.then(|| jobs.subscribe()));
            let refused = used && minds_consumers || messages > 0 && minds_messages;
            assert_eq!(broker.delete_queue_if("jobs", condition).ok(), (!refused).then_some(messages));
            assert_eq!(jobs.try_send(9).is_ok(), refused);
        }
    }
    Ok(())
}

#[test]
fn an_exchange_is_in_use_only_as_a_source() -> Outcome {
    let broker = Broker::new();
    _ = ["front", "back"].map(|name| fanout::<u8>(&broker, name));
    broker.bind_exchange("back", "front", "")?;
    assert!(matches!(broker.delete_exchange_if_unused("front"), Err(Error::InUse(Resource::Exchange(_)))));
    broker.unbind_exchange("back", "front", "")?;
    assert_eq!(broker.bindings(), []);

    broker.bind_exchange("back", "front", "")?;
    broker.delete_exchange_if_unused("back")?;
    broker.delete_exchange_if_unused("front")?;
    assert!(exchange_names(&broker).is_empty());
    Ok(())
}

#[test]
fn a_stale_handle_cannot_unbind_its_successor() -> Outcome {
    let broker = Broker::new();
    let work = fanout::<u8>(&broker, "work");
    let stale = broker.queue("jobs").bind(&work, "").declare()?;
    broker.delete_queue("jobs")?;
    broker.queue("jobs").bind(&work, "").declare()?;
    stale.unbind(&work, "")?;
    broker.unbind("missing", "missing", "")?;
    broker.delete_exchange("missing")?;
    assert_eq!(broker.bindings().len(), 1);
    Ok(())
}
