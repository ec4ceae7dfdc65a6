//! First in, first out; priorities; and order per key.

use leveret::{Broker, ExchangeKind, Overflow, Queue, RecvError};

use crate::support::*;

/// Ordered by the first letter of each body.
fn by_customer(broker: &Broker) -> leveret::QueueBuilder<&'static str> {
    broker.queue("orders").ordered_by(|order: &&str| order.as_bytes()[0])
}

fn ranked(max: u8, priorities: &[u8]) -> Queue<usize> {
    let queue = Broker::new().queue("ranked").max_priority(max).declare().unwrap();
    for (index, priority) in priorities.iter().enumerate() {
        queue.message(index).priority(*priority).publish().unwrap();
    }
    queue
}

#[test]
fn requeued_messages_return_to_their_places_with_their_own_keys_and_headers() -> Outcome {
    let broker = Broker::new();
    let work = broker.exchange("work").declare(ExchangeKind::Topic)?;
    let jobs = broker.queue("jobs").bind(&work, "#").declare()?;
    for number in 1..=4_i64 {
        work.message(&format!("key.{number}"), number).header("number", number).publish()?;
    }
    let [first, second, third] = take(&jobs);
    [third, first, second].into_iter().for_each(|delivery| delivery.requeue());

    for (number, delivery) in (1..).zip(take::<_, 4>(&jobs)) {
        assert_eq!((*delivery.body(), delivery.routing_key()), (number, &*format!("key.{number}")));
        assert_eq!((delivery.header("number"), delivery.redelivered()), (Some(&number.into()), number < 4));
    }
    Ok(())
}

#[test]
fn any_order_of_requeues_restores_the_order_of_arrival() {
    let mut random = fastrand::Rng::with_seed(5);
    let jobs = Broker::new().queue("jobs").max_attempts(u32::MAX).declare().unwrap();
    fill(&jobs, 0..60);
    for _ in 0..20 {
        let mut taken = Vec::from(take::<_, 50>(&jobs));
        assert!(taken.iter().map(|delivery| *delivery.body()).eq(0..50));
        random.shuffle(&mut taken);
        taken.into_iter().for_each(|delivery| delivery.requeue());
    }
    assert!(drain(&jobs).into_iter().eq(0..60));
}

#[test]
fn plain_messages_and_ones_with_deadlines_keep_one_order() -> Outcome {
    let jobs = on_manual_clock().0.queue("jobs").declare()?;
    fill(&jobs, [1, 2]);
    assert_eq!(jobs.try_recv()?.ack_into_body(), 1);
    jobs.send(3)?;
    jobs.message(4).ttl(secs(9)).publish()?;
    jobs.send(5)?;
    jobs.message(6).ttl(secs(10)).publish()?;
    jobs.message(7).header("plain", true).publish()?;
    jobs.send(8)?;
    assert_eq!(drain(&jobs), [2, 3, 4, 5, 6, 7, 8]);
    Ok(())
}

#[test]
fn two_queues_admit_any_two_publishes_in_the_same_order() -> Outcome {
    let broker = Broker::new();
    let (east, west) = (fanout(&broker, "east"), fanout(&broker, "west"));
    let both = |name| broker.queue(name).bind(&east, "").bind(&west, "");
    let queues = [both("a").declare()?, both("b").declare()?, both("c").declare()?];
    let publishers = [
        background(move || (0..2000).for_each(|number| _ = east.publish("", number))),
        background({
            let west = west.clone();
            move || (2000..4000).for_each(|number| _ = west.message("", number).id("slow").publish())
        }),
        background(move || _ = west.publish_batch((4000..6000).map(|number| ("", number)))),
    ];
    publishers.into_iter().for_each(Background::finish);

    let [a, b, c] = queues.each_ref().map(drain);
    assert_eq!(a.len(), 6000);
    assert!(a == b && b == c);
    Ok(())
}

#[test]
fn higher_priorities_go_first_and_equal_ones_in_order() {
    assert_eq!(drain(&ranked(9, &[0, 5, 9, 5, 0, 9])), [2, 5, 1, 3, 0, 4]);
    assert_eq!(drain(&ranked(255, &[254, 255, 0])), [1, 0, 2]);
}

#[test]
fn a_priority_above_the_maximum_counts_as_the_maximum_and_keeps_its_value() {
    let [first, second, third] = take(&ranked(3, &[2, 3, 200]));
    assert_eq!(
        [first, second, third].map(|each| (*each.body(), each.priority())),
        [(1, 3), (2, 200), (0, 2)]
    );
}

#[test]
fn a_maximum_priority_of_zero_acts_as_one() {
    assert_eq!(drain(&ranked(0, &[0, 1, 2])), [1, 2, 0]);
}

#[test]
fn a_queue_without_priorities_ignores_them() -> Outcome {
    let jobs = Broker::new().queue("jobs").ttl(secs(3600)).declare()?;
    jobs.send(1)?;
    jobs.message(2).priority(9).publish()?;
    assert_eq!(drain(&jobs), [1, 2]);
    Ok(())
}

#[test]
fn an_urgent_newcomer_overtakes_a_backlog_and_a_requeue() -> Outcome {
    let queue = ranked(9, &[1, 1, 1]);
    queue.try_recv()?.requeue();
    queue.message(3).priority(2).publish()?;
    assert_eq!(drain(&queue), [3, 0, 1, 2]);
    Ok(())
}

#[test]
fn a_message_waits_for_an_earlier_one_with_its_key_while_others_go_ahead() -> Outcome {
    let orders = by_customer(&Broker::new()).declare()?;
    fill(&orders, ["a1", "a2", "b1"]);
    let (mut one, mut other) = (orders.subscribe()?, orders.subscribe()?);
    let (a1, b1) = (one.try_recv()?, other.try_recv()?);
    assert_eq!((*a1.body(), *b1.body(), books(&orders)), ("a1", "b1", "1 ready, 2 unsettled".into()));

    let a2 = Polled::pending(other.recv_async());
    b1.ack();
    assert_eq!(a2.wakes(), 0);
    a1.ack();
    assert_eq!(a2.woken_with()?.ack_into_body(), "a2");
    Ok(())
}

#[test]
fn a_key_stays_held_through_a_requeue_and_a_retry() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let orders = by_customer(&broker).declare()?;
    fill(&orders, ["a1", "a2", "b1"]);
    orders.try_recv()?.requeue();
    orders.try_recv()?.retry_after(secs(1));
    assert_eq!(drain(&orders), ["b1"]);
    clock.advance(secs(1));
    assert_eq!(drain(&orders), ["a1", "a2"]);
    Ok(())
}

#[test]
fn every_final_way_to_settle_frees_the_key() -> Outcome {
    let orders = by_customer(&Broker::new()).max_attempts(1).declare()?;
    fill(&orders, ["a1", "a2", "a3", "a4", "a5", "a6", "a7"]);
    orders.try_recv()?.reject();
    orders.try_recv()?.discard();
    orders.try_recv()?.retry();
    orders.subscribe()?.recv_batch_timeout(9, PATIENCE)?.ack();
    orders.listen()?.try_recv()?;
    orders.listen()?.recv_batch_timeout(9, PATIENCE)?;
    assert_eq!(drain(&orders), ["a7"]);
    assert_eq!(books(&orders), "2 parked, 4 acked, 1 discarded");
    Ok(())
}

#[test]
fn a_key_is_freed_when_its_holder_expires_or_is_evicted() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let orders = by_customer(&broker).capacity(3).overflow(Overflow::DropOldest).declare()?;
    orders.send("a1")?;
    orders.message("a2").ttl(secs(1)).publish()?;
    fill(&orders, ["a3", "a4"]);
    orders.try_recv()?.retry_after(secs(5));
    clock.advance(secs(1));
    assert_eq!(drain(&orders), ["a3", "a4"]);
    Ok(())
}

#[test]
fn a_message_that_leaves_from_behind_a_key_does_not_free_it() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let orders = by_customer(&broker).declare()?;
    let lives = [("a1", 9), ("a2", 9), ("a3", 1), ("a4", 9), ("a5", 1), ("a6", 9), ("a7", 1)];
    for (order, life) in lives {
        orders.message(order).ttl(secs(life)).publish()?;
    }
    let a1 = orders.try_recv()?;
    clock.advance(secs(1));
    assert_eq!(orders.try_recv().unwrap_err(), RecvError::Empty);
    a1.ack();
    assert_eq!(drain(&orders), ["a2", "a4", "a6"]);
    Ok(())
}

#[test]
fn a_purge_leaves_the_key_of_an_unsettled_delivery_held() -> Outcome {
    let orders = by_customer(&Broker::new()).declare()?;
    fill(&orders, ["a1", "a2", "b1", "b2"]);
    let a1 = orders.try_recv()?;
    assert_eq!(orders.purge()?, 3);
    fill(&orders, ["a3", "b3"]);
    assert_eq!(drain(&orders), ["b3"]);
    a1.ack();
    assert_eq!(drain(&orders), ["a3"]);
    Ok(())
}

#[test]
fn a_key_outranks_a_priority() -> Outcome {
    let orders = by_customer(&Broker::new()).max_priority(9).declare()?;
    for (order, priority) in [("a1", 1), ("a2", 9), ("b1", 5), ("c1", 0)] {
        orders.message(order).priority(priority).publish()?;
    }
    assert_eq!(drain(&orders), ["b1", "a1", "a2", "c1"]);
    Ok(())
}

#[test]
fn a_delayed_message_joins_its_key_only_when_due() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let orders = by_customer(&broker).declare()?;
    orders.message("a1").delay(secs(1)).publish()?;
    fill(&orders, ["a2", "a3"]);
    let a2 = orders.try_recv()?;
    clock.advance(secs(1));
    assert_eq!(orders.try_recv().unwrap_err(), RecvError::Empty);
    assert_eq!((a2.ack_into_body(), drain(&orders)), ("a2", vec!["a3", "a1"]));
    Ok(())
}

#[test]
fn a_batch_has_at_most_one_message_of_each_key() -> Outcome {
    let orders = by_customer(&Broker::new()).declare()?;
    fill(&orders, ["a1", "a2", "b1", "b2", "c1"]);
    let mut consumer = orders.subscribe()?;
    for expected in [&["a1", "b1", "c1"][..], &["a2", "b2"]] {
        let batch = consumer.recv_batch_timeout(9, PATIENCE)?;
        assert_eq!(batch.bodies().copied().collect::<Vec<_>>(), expected);
        batch.ack();
    }
    Ok(())
}
