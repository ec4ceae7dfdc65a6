//! A full queue makes its publishers wait, in turn, and a publish reaches every queue or none.

use std::time::Duration;

use leveret::{Broker, Error, ExchangeKind, Queue};

use crate::support::*;

fn full_queue(broker: &Broker, name: &str) -> Queue<u32> {
    let queue = broker.queue(name).capacity(1).declare().unwrap();
    fill(&queue, [0]);
    queue
}

#[test]
fn a_queue_holds_ten_thousand_by_default_and_then_blocks() -> Outcome {
    let jobs = queue_of(0..10_000);
    assert!(matches!(jobs.try_send(10_000).unwrap_err().error(), Error::Full { .. }));
    assert_eq!(books(&jobs), "10000 ready");

    jobs.try_recv()?.ack();
    jobs.try_send(10_000)?;
    assert!(jobs.try_send(10_001).is_err());
    assert!(drain(&jobs).into_iter().eq(1..=10_000));
    Ok(())
}

#[test]
fn a_publish_that_times_out_leaves_no_copy_and_takes_no_room() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let news = fanout(&broker, "news");
    let roomy = broker.queue("roomy").capacity(1).bind(&news, "").declare()?;
    let full = full_queue(&broker, "full");
    full.bind(&news, "")?;

    let mut publish = Polled::pending(news.publish_async("", 7));
    clock.advance(secs(30) - TICK);
    publish.still_pending();
    clock.advance(TICK);
    let (error, body) = publish.woken_with().unwrap_err().into_parts();

    assert!(matches!(&error, Error::Full { queue, waited, .. } if queue == "full" && *waited == secs(30)));
    assert_eq!((body, drain(&roomy), drain(&full)), (7, vec![], vec![0]));
    assert_eq!((full.stats().blocked_publishers, traffic(&broker, "news")), (0, (0, 0, 0)));
    assert_eq!(copies(news.try_publish("", 8)?), (2, 0));
    Ok(())
}

#[test]
fn a_message_or_a_broker_can_set_its_own_timeout() -> Outcome {
    let clock = leveret::ManualClock::new();
    let broker = Broker::builder().clock(clock.clone()).publish_timeout(secs(2)).build()?;
    let full = full_queue(&broker, "full");
    let by_default = Polled::pending(full.send_async(1));
    let hasty = Polled::pending(full.message(2).timeout(secs(1)).publish_async());
    let mut patient = Polled::pending(full.message(3).timeout(Duration::MAX).publish_async());

    clock.advance(secs(1));
    assert_eq!((hasty.woken_with().unwrap_err().into_body(), by_default.wakes()), (2, 0));
    clock.advance(secs(1));
    assert_eq!(by_default.woken_with().unwrap_err().into_body(), 1);
    clock.advance(secs(1 << 32));
    patient.still_pending();
    full.try_recv()?.ack();
    patient.woken_with()?;
    assert_eq!(drain(&full), [3]);
    Ok(())
}

#[test]
fn a_blocked_thread_times_out_on_the_system_clock() -> Outcome {
    without_hanging(|| {
        let full = full_queue(&Broker::new(), "full");
        assert_eq!(full.message(7).timeout(ms(5)).publish().unwrap_err().into_body(), 7);
        assert_eq!((books(&full), full.stats().blocked_publishers), ("1 ready".into(), 0));
        Ok(())
    })
}

#[test]
fn a_blocked_thread_goes_on_once_there_is_room() -> Outcome {
    let full = full_queue(&Broker::new(), "full");
    let publisher = background({
        let full = full.clone();
        move || full.send(1)
    });
    until(|| full.stats().blocked_publishers == 1);
    assert_eq!(full.try_recv()?.ack_into_body(), 0);
    assert_eq!(copies(publisher.finish()?), (1, 0));
    assert_eq!(drain(&full), [1]);
    Ok(())
}

#[test]
fn one_full_queue_keeps_a_message_from_all_so_a_retry_makes_no_duplicate() -> Outcome {
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let before = broker.queue("a").bind(&news, "").declare()?;
    let full = full_queue(&broker, "b");
    full.bind(&news, "")?;
    let after = broker.queue("c").bind(&news, "").declare()?;

    let refused = news.try_publish("", 7).unwrap_err();
    assert!(matches!(refused.error(), Error::Full { queue, .. } if queue == "b"));
    assert_eq!([books(&before), books(&after)], ["", ""]);

    assert_eq!(drain(&full), [0]);
    assert_eq!(copies(news.try_publish("", refused.into_body())?), (3, 0));
    assert_eq!([drain(&before), drain(&full), drain(&after)], [[7], [7], [7]]);
    Ok(())
}

#[test]
fn publishers_get_room_in_the_order_that_they_came() -> Outcome {
    let full = full_queue(&Broker::new(), "full");
    let mut publishes: Vec<_> = (1..=3).map(|body| Polled::pending(full.send_async(body))).collect();
    assert_eq!(full.stats().blocked_publishers, 3);

    for body in 0..3 {
        assert_eq!(full.try_recv()?.ack_into_body(), body);
        assert!(full.try_send(99).is_err(), "a newcomer took the room of one that waited");
        let first = publishes.remove(0);
        assert_eq!(publishes.iter().map(Polled::wakes).sum::<usize>(), 0);
        first.woken_with()?;
    }
    assert_eq!((drain(&full), full.stats().blocked_publishers), (vec![3], 0));
    Ok(())
}

#[test]
fn room_for_two_wakes_two() -> Outcome {
    let jobs = Broker::new().queue("jobs").capacity(3).declare()?;
    fill(&jobs, 0..3);
    let publishes = [3, 4, 5].map(|body| Polled::pending(jobs.send_async(body)));
    jobs.subscribe()?.recv_batch_timeout(2, PATIENCE)?.ack();
    assert_eq!(publishes.each_ref().map(Polled::wakes), [1, 1, 0]);

    let [first, second, mut third] = publishes;
    second.woken_with()?;
    first.woken_with()?;
    third.still_pending();
    drop(third);
    assert_eq!(drain(&jobs), [2, 4, 3]);
    fill(&jobs, 0..3);
    assert!(jobs.try_send(3).is_err());
    Ok(())
}

#[test]
fn a_cancelled_publish_publishes_nothing_and_passes_its_room_on() -> Outcome {
    let full = full_queue(&Broker::new(), "full");
    let [early, woken, last] = [1, 2, 3].map(|body| Polled::pending(full.send_async(body)));
    drop(early);
    full.try_recv()?.ack();
    assert_eq!((woken.wakes(), last.wakes()), (1, 0));

    drop(woken);
    last.woken_with()?;
    assert_eq!(drain(&full), [3]);
    assert_eq!(books(&full), "2 acked");
    Ok(())
}

#[test]
fn a_publish_that_is_never_polled_publishes_nothing() {
    let jobs = queue_of([]);
    drop(jobs.send_async(1));
    drop(jobs.message(2).publish_async());
    assert_eq!(books(&jobs), "");
}

#[test]
fn a_cancelled_publish_leaves_no_waker_behind() -> Outcome {
    let full = full_queue(&on_manual_clock().0, "full");
    let wakes = Tally::new();
    let mut publish = Box::pin(full.send_async(1));
    let waker = std::task::Waker::from(wakes.clone());
    for _ in 0..3 {
        assert!(publish.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
    }
    drop((publish, waker));
    assert_eq!(std::sync::Arc::strong_count(&wakes), 1);
    Ok(())
}

#[test]
fn a_blocked_publisher_routes_again_when_its_queue_is_unbound_or_deleted() -> Outcome {
    let ways: [fn(&Broker) -> leveret::Result<()>; 2] =
        [|broker| broker.unbind("full", "news", ""), |broker| broker.delete_queue("full").map(drop)];
    for remove in ways {
        let broker = Broker::new();
        let news = fanout(&broker, "news");
        full_queue(&broker, "full").bind(&news, "")?;
        let mut publish = Polled::pending(news.publish_async("", 7));
        let late = broker.queue("late").bind(&news, "").declare()?;
        publish.still_pending();

        remove(&broker)?;
        assert_eq!(copies(publish.woken_with()?), (1, 0));
        assert_eq!(drain(&late), [7]);
    }
    Ok(())
}

#[test]
fn an_unrelated_change_does_not_cost_a_publisher_its_turn() -> Outcome {
    let broker = Broker::new();
    let full = full_queue(&broker, "full");
    let [mut first, second] = [1, 2].map(|body| Polled::pending(full.send_async(body)));
    broker.queue::<u32>("other").declare()?;
    first.still_pending();

    full.try_recv()?.ack();
    first.woken_with()?;
    drop(second);
    assert_eq!(drain(&full), [1]);
    Ok(())
}

#[test]
fn purging_expiry_and_taking_all_wake_a_blocked_publisher() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").capacity(1).ttl(secs(1)).declare()?;
    jobs.send(0)?;
    let ways: [&dyn Fn(); 3] = [&|| _ = jobs.purge(), &|| clock.advance(secs(1)), &|| _ = jobs.take_all()];
    for make_room in ways {
        let publish = Polled::pending(jobs.send_async(1));
        make_room();
        publish.woken_with()?;
    }
    assert_eq!(books(&jobs), "1 ready, 1 expired, 1 purged, 1 taken");
    Ok(())
}

#[test]
fn a_blocked_publisher_gets_its_body_back_when_its_target_ends() -> Outcome {
    let broker = Broker::new();
    let (doomed, bound) = (full_queue(&broker, "doomed"), full_queue(&broker, "bound"));
    let news = fanout(&broker, "news");
    bound.bind(&news, "")?;
    let to_queue = Polled::pending(doomed.send_async(1));
    let to_exchange = Polled::pending(news.publish_async("", 2));
    let to_broker = Polled::pending(broker.publish_async("", "bound", 3_u32));

    broker.delete_queue("doomed")?;
    assert!(matches!(to_queue.woken_with().unwrap_err().into_parts(), (Error::Deleted(_), 1)));
    broker.delete_exchange("news")?;
    assert!(matches!(to_exchange.woken_with().unwrap_err().into_parts(), (Error::Deleted(_), 2)));
    broker.close();
    assert!(matches!(to_broker.woken_with().unwrap_err().into_parts(), (Error::Closed, 3)));
    Ok(())
}

#[test]
fn a_wide_publish_is_not_starved_by_narrow_ones() -> Outcome {
    let broker = Broker::new();
    let news = broker.exchange("news").declare(ExchangeKind::Direct)?;
    // Reusing ids makes the order of locking differ from the order of declaration.
    let spares = ["w", "x", "y", "z"];
    spares.iter().for_each(|name| _ = full_queue(&broker, name));
    spares.iter().for_each(|name| _ = broker.delete_queue(name));
    let queues = ["a", "b", "c", "d"].map(|name| full_queue(&broker, name));
    queues.iter().try_for_each(|queue| queue.bind(&news, "all"))?;

    // No two queues ever have room at once: a narrow publish takes each place that the wide one leaves.
    let mut wide = Polled::pending(news.publish_async("all", 7));
    let mut turns = queues.iter().cycle().take(16);
    let receipt = loop {
        let queue = turns.next().expect("the wide publish starves");
        queue.try_recv()?.ack();
        if let std::task::Poll::Ready(receipt) = wide.poll() {
            break receipt?;
        }
        queue.try_send(0)?;
    };
    assert_eq!(copies(receipt), (4, 0));
    let mut held = queues.each_ref().map(drain);
    held.sort();
    assert_eq!(held, [vec![0, 7], vec![0, 7], vec![0, 7], vec![7]]);
    Ok(())
}

#[test]
fn capacity_counts_ready_delayed_and_parked_messages_but_not_unsettled_ones() -> Outcome {
    let jobs = on_manual_clock().0.queue("jobs").capacity(3).declare()?;
    fill(&jobs, ["parked", "delayed", "unsettled"]);
    let [parked, delayed, unsettled] = take(&jobs);
    parked.reject();
    delayed.retry();
    jobs.try_send("ready")?;
    assert!(jobs.try_send("too many").is_err());

    let stats = jobs.stats();
    assert_eq!((stats.depth(), stats.held(), stats.capacity, stats.is_idle()), (3, 4, 3, false));
    unsettled.ack();
    assert!(jobs.try_send("too many").is_err());
    Ok(())
}

#[test]
fn a_requeue_never_waits_and_its_excess_is_worked_off_first() -> Outcome {
    let jobs = Broker::new().queue("jobs").capacity(2).declare()?;
    fill(&jobs, [1, 2]);
    let taken: [_; 2] = take(&jobs);
    jobs.try_send(3)?;
    taken.into_iter().for_each(|delivery| delivery.requeue());
    assert_eq!(books(&jobs), "3 ready");

    for body in [1, 2] {
        assert!(jobs.try_send(4).is_err());
        assert_eq!(jobs.try_recv()?.ack_into_body(), body);
    }
    jobs.try_send(4)?;
    assert_eq!(drain(&jobs), [3, 4]);
    Ok(())
}

#[test]
fn threads_that_share_a_tiny_queue_lose_nothing_and_keep_their_order() -> Outcome {
    let jobs = Broker::new().queue("jobs").capacity(2).declare()?;
    let mut consumer = jobs.subscribe()?;
    let publishers = [0, 1, 2].map(|id: usize| {
        let jobs = jobs.clone();
        background(move || (0..300).try_for_each(|number| jobs.send((id, number)).map(drop)))
    });
    let mut next = [0; 3];
    for _ in 0..900 {
        let (id, number) = consumer.recv_timeout(PATIENCE)?.ack_into_body();
        assert_eq!(number, next[id]);
        next[id] += 1;
        assert!(jobs.stats().ready <= 2);
    }
    publishers.into_iter().try_for_each(Background::finish)?;
    assert_eq!(books(&jobs), "900 acked");
    Ok(())
}

#[test]
fn a_small_capacity_stays_exact_under_a_private_listener() -> Outcome {
    let jobs = Broker::new().temporary_queue().capacity(63).declare()?;
    let mut listener = jobs.listen()?;
    fill(&jobs, 0..63);
    listener.try_recv()?;
    assert_eq!((0..63).take_while(|body| jobs.try_send(*body).is_ok()).count(), 1);
    Ok(())
}
