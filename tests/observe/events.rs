use std::time::Duration;

use leveret::{Broker, Event, Events, ExchangeKind, Overflow};

use crate::Outcome;

fn told(events: &Events) -> Vec<String> {
    let tell = |event| match event {
        Event::Declared(resource) => format!("declared {}", resource.name()),
        Event::Deleted(resource) => format!("deleted {}", resource.name()),
        Event::Bound(info) => format!("bound {} by {}", info.destination.name(), info.binding),
        Event::Unbound(info) => format!("unbound {} by {}", info.destination.name(), info.binding),
        Event::Unroutable { exchange, key, .. } => format!("unroutable {key} at {exchange}"),
        Event::Dropped { queue, count, .. } => format!("dropped {count} from {queue}"),
        Event::DeadLettered { queue, reason, .. } => format!("dead-lettered from {queue}, {reason}"),
        Event::Parked { queue, parking, .. } => format!("parked in {queue}, {}", parking.reason),
        other => format!("{other:?}"),
    };
    events.try_iter().map(tell).collect()
}

#[test]
fn each_change_of_topology_is_told_once_and_in_order() -> Outcome {
    let broker = Broker::new();
    let events = broker.events();
    for _ in 0..2 {
        let logs = broker.exchange::<u8>("logs").auto_delete().declare(ExchangeKind::Direct)?;
        broker.queue("pager").bind(&logs, "error").declare()?;
    }
    broker.delete_queue("pager")?;

    let expected = [
        "declared logs",
        "declared pager",
        "bound pager by error",
        "unbound pager by error",
        "deleted pager",
        "deleted logs",
    ];
    assert_eq!(told(&events), expected);
    Ok(())
}

#[test]
fn only_messages_in_trouble_are_told_of() -> Outcome {
    let broker = Broker::new();
    let review = broker.queue::<u8>("review").declare()?;
    let jobs = broker.queue::<u8>("jobs").capacity(1).overflow(Overflow::DropNewest);
    let jobs = jobs.dead_letter("").dead_letter_key("review").declare()?;
    let events = broker.events();

    jobs.send(0)?;
    jobs.try_recv()?.ack();
    broker.publish("amq.topic", "lost", 1_u8)?;
    jobs.send(2)?;
    jobs.send(3)?;
    jobs.try_recv()?.reject();
    review.try_recv()?.reject();

    let expected = [
        "unroutable lost at amq.topic",
        "dropped 1 from jobs",
        "dead-lettered from jobs, rejected",
        "parked in review, rejected",
    ];
    assert_eq!(told(&events), expected);
    Ok(())
}

#[test]
fn a_slow_reader_holds_nobody_up_and_learns_what_it_missed() -> Outcome {
    let broker = Broker::new();
    let (slow, quick) = (broker.events(), broker.events());
    for n in 0..3000 {
        broker.publish("amq.direct", &n.to_string(), ())?;
        assert_eq!(told(&quick), [format!("unroutable {n} at amq.direct")]);
    }

    let kept = told(&slow);
    assert_eq!((kept.len(), slow.missed(), quick.missed()), (1024, 3000 - 1024, 0));
    assert_eq!(kept[0], "unroutable 0 at amq.direct");
    broker.publish("amq.direct", "again", ())?;
    assert_eq!(told(&slow), ["unroutable again at amq.direct"]);
    Ok(())
}

#[test]
fn the_feed_ends_with_the_broker() {
    let (shut_down, dropped) = (Broker::new(), Broker::new());
    let feeds = [shut_down.events(), dropped.events()];
    shut_down.shutdown(Duration::ZERO);
    drop(dropped);
    assert!(feeds.iter().all(|feed| feed.try_recv().is_err_and(|error| error.is_disconnected())));
}
