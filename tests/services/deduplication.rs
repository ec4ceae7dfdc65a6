//! `deduplicate`, in memory.

use leveret::{Broker, ManualClock, Overflow, Queue, QueueBuilder};

use crate::support::*;

fn webhooks(set: impl FnOnce(QueueBuilder<u32>) -> QueueBuilder<u32>) -> (Queue<u32>, Broker, ManualClock) {
    let (broker, clock) = on_manual_clock();
    (set(broker.queue("webhooks").deduplicate(secs(60))).declare().unwrap(), broker, clock)
}

fn is_duplicate(queue: &Queue<u32>, id: &str) -> bool {
    queue.message(0).id(id).mandatory().try_publish().unwrap().duplicates == 1
}

#[test]
fn an_id_is_left_out_for_exactly_its_window() {
    let (queue, _, clock) = webhooks(|queue| queue);
    assert!(!is_duplicate(&queue, "a"));
    fill(&queue, [1, 1]);
    assert_eq!(drain(&queue), [0, 1, 1]);
    clock.advance(secs(60) - TICK);
    assert!(is_duplicate(&queue, "a"));
    clock.advance(TICK);
    assert!(!is_duplicate(&queue, "a"));
    assert_eq!(books(&queue), "1 ready, 3 acked, 1 duplicates");
}

#[test]
fn an_id_is_left_out_for_as_long_as_the_queue_holds_its_message() -> Outcome {
    let (queue, _, clock) = webhooks(|queue| queue.capacity(1));
    let is_known_a_day_later = || (clock.advance(secs(86_400)), is_duplicate(&queue, "a")).1;
    assert!(!is_duplicate(&queue, "a") && is_known_a_day_later());
    let unsettled = queue.try_recv()?;
    assert!(is_known_a_day_later());
    unsettled.reject();
    assert!(is_known_a_day_later());
    assert_eq!(queue.replay_parked(), 1);
    queue.try_recv()?.ack();
    assert!(!is_duplicate(&queue, "a"));
    Ok(())
}

#[test]
fn cancel_and_purge_forget_only_the_ids_that_they_remove() -> Outcome {
    let (queue, ..) = webhooks(|queue| queue);
    assert!(!["done", "cancelled", "purged"].iter().any(|id| is_duplicate(&queue, id)));
    queue.try_recv()?.ack();
    assert_eq!((queue.cancel("cancelled")?.len(), queue.purge()?), (1, 1));
    assert_eq!(["done", "cancelled", "purged"].map(|id| is_duplicate(&queue, id)), [true, false, false]);
    Ok(())
}

#[test]
fn an_id_is_remembered_only_if_the_queue_took_its_message() -> Outcome {
    let (queue, broker, _) = webhooks(|queue| queue.capacity(1).overflow(Overflow::DropNewest));
    let events = fanout(&broker, "events");
    queue.bind(&events, "")?;
    broker.queue("full").capacity(1).bind(&events, "").declare()?.send(0)?;
    assert!(events.message("", 1).id("refused").try_publish().is_err());
    assert!(!is_duplicate(&queue, "refused") && !is_duplicate(&queue, "dropped"));
    assert_eq!(books(&queue), "1 ready, 1 dropped");
    assert!(!is_duplicate(&queue, "dropped"));
    Ok(())
}

#[test]
fn dead_letters_and_redrives_are_never_checked() -> Outcome {
    let (failed, broker, _) = webhooks(|queue| queue);
    let jobs = broker.queue("jobs").deduplicate(secs(60)).dead_letter_to(&failed).declare()?;
    assert!(!is_duplicate(&failed, "a") && !is_duplicate(&jobs, "a"));
    jobs.try_recv()?.reject();
    assert_eq!((failed.stats().ready, failed.redrive(), jobs.stats().ready), (2, 1, 1));
    Ok(())
}

#[test]
fn a_duplicate_in_one_queue_still_reaches_the_others() -> Outcome {
    let (queue, broker, _) = webhooks(|queue| queue);
    let events = fanout(&broker, "events");
    queue.bind(&events, "")?;
    let mut all = events.listen("")?;
    let publish =
        |body| events.message("", body).id("a").publish().map(|receipt| (receipt.queued, receipt.duplicates));
    assert_eq!((publish(1)?, publish(2)?), ((2, 0), (1, 1)));
    assert_eq!((drain(&queue), heard(&mut all)), (vec![1], vec![1, 2]));
    Ok(())
}

#[test]
fn a_publish_that_becomes_a_duplicate_while_it_waits_needs_no_room() -> Outcome {
    let (queue, _broker, _clock) = webhooks(|queue| queue.capacity(1));
    queue.send(0)?;
    let [first, other, repeat] =
        ["a", "b", "a"].map(|id| Polled::pending(queue.message(1).id(id).publish_async()));
    queue.try_recv()?.ack();
    assert_eq!((first.woken_with()?.queued, repeat.woken_with()?.duplicates, other.wakes()), (1, 1, 0));
    Ok(())
}
