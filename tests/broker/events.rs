//! The feed of what the broker does.

use leveret::{Broker, Event, Events, ExchangeKind, Overflow};

use crate::support::*;

fn told(events: &Events) -> Vec<String> {
    let tell = |event| match event {
        Event::Declared(resource) => format!("declared {resource}"),
        Event::Deleted(resource) => format!("deleted {resource}"),
        Event::Bound(info) => format!("bound {} by {}", info.destination.name(), info.binding),
        Event::Unbound(info) => format!("unbound {} by {}", info.destination.name(), info.binding),
        Event::Unroutable { exchange, key, .. } => format!("{exchange} cannot route {key}"),
        Event::Dropped { queue, count, .. } => format!("{queue} dropped {count}"),
        Event::DeadLettered { queue, reason, .. } => format!("{queue} dead-lettered: {reason}"),
        Event::Parked { queue, parking, .. } => format!("{queue} parked: {:?}", parking.obstacle),
        other => format!("{other:?}"),
    };
    events.try_iter().map(tell).collect()
}

#[test]
fn each_real_change_of_topology_is_told_once_and_a_healthy_message_not_at_all() -> Outcome {
    let broker = Broker::new();
    let events = broker.events();
    for _ in 0..2 {
        let jobs = broker.queue("jobs").bind(&fanout(&broker, "work"), "key").declare()?;
        broker.publish("work", "", 1_u8)?;
        jobs.message(2_u8).publish()?;
        assert_eq!(drain(&jobs), [1, 2]);
    }
    assert_eq!(told(&events), ["declared exchange \"work\"", "declared queue \"jobs\"", "bound jobs by key"]);
    broker.delete_queue("jobs")?;
    assert_eq!(told(&events), ["unbound jobs by key", "deleted queue \"jobs\""]);
    Ok(())
}

#[test]
fn every_drop_is_told() -> Outcome {
    let broker = Broker::new();
    let lossy = |name, overflow| broker.queue(name).overflow(overflow).max_weight(3, |job| *job).declare();
    let (oldest, newest, news) =
        (lossy("old", Overflow::DropOldest)?, lossy("new", Overflow::DropNewest)?, fanout(&broker, "news"));
    let events = broker.events();
    fill(&oldest, [1, 1, 1, 2]);
    fill(&newest, [3, 1]);
    news.publish_batch([("a", ()), ("a", ()), ("b", ())])?;
    let unroutable = ["news cannot route a", "news cannot route a", "news cannot route b"];
    assert_eq!(told(&events), [&["old dropped 2", "new dropped 1"][..], &unroutable].concat());
    Ok(())
}

#[test]
fn parking_is_told_once_however_often_the_move_is_tried_again() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let failed = broker.queue::<u8>("failed").capacity(1).declare()?;
    let jobs = broker.queue::<u8>("jobs").dead_letter("").dead_letter_key("failed").declare()?;
    let events = broker.events();
    fill(&jobs, [1, 2]);
    take::<_, 2>(&jobs).into_iter().for_each(|job| job.reject());
    (0..5).for_each(|_| clock.advance(secs(1)));
    assert_eq!(told(&events), ["jobs dead-lettered: rejected", "jobs parked: TargetFull"]);

    broker.delete_queue(failed.name())?;
    clock.advance(secs(1));
    assert_eq!(told(&events), ["deleted queue \"failed\"", "jobs parked: NoRoute"]);
    Ok(())
}

#[test]
fn an_exchange_that_deletes_itself_is_told_of_last() -> Outcome {
    let broker = Broker::new();
    let logs = broker.exchange::<u8>("logs").auto_delete().declare(ExchangeKind::Direct)?;
    broker.queue("pager").bind(&logs, "error").declare()?;
    let events = broker.events();
    broker.delete_queue("pager")?;
    assert_eq!(
        told(&events),
        ["unbound pager by error", "deleted queue \"pager\"", "deleted exchange \"logs\""]
    );
    Ok(())
}

#[test]
fn a_slow_reader_holds_nobody_up_and_learns_what_it_missed() -> Outcome {
    let broker = Broker::new();
    let (slow, quick) = (broker.events(), broker.events());
    for n in 0..3000 {
        broker.publish("amq.direct", &n.to_string(), ())?;
        assert_eq!(told(&quick), [format!("amq.direct cannot route {n}")]);
    }

    let kept = told(&slow);
    assert_eq!((kept.len(), slow.missed(), quick.missed()), (1024, 3000 - 1024, 0));
    assert_eq!(kept[0], "amq.direct cannot route 0");
    broker.publish("amq.direct", "again", ())?;
    assert_eq!(told(&slow), ["amq.direct cannot route again"]);
    Ok(())
}

#[test]
fn the_feed_ends_with_the_broker() {
    let (shut_down, dropped) = (Broker::new(), Broker::new());
    let feeds = [shut_down.events(), dropped.events()];
    shut_down.shutdown(PATIENCE);
    drop(dropped);
    assert!(feeds.iter().all(|feed| feed.try_recv().is_err_and(|error| error.is_disconnected())));
}
