//! Receiving: competing consumers, prefetch, listeners, and what a message tells.

use std::sync::mpsc;
use std::time::Duration;

use leveret::{Broker, ExchangeKind, Headers, Overflow, RecvError};

use crate::support::*;

#[test]
fn a_message_tells_all_that_its_publisher_gave() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let orders = broker.exchange("orders").declare(ExchangeKind::Topic)?;
    let billing = broker.queue("billing").bind(&orders, "*.paid").declare()?;
    let message = orders.message("eu.paid", 1042).id("m1").correlation_id("c1").reply_to("receipts");
    let message = message.header("a", 1).headers([("b", 2), ("a", 3)]);
    message.priority(4).ttl(secs(60)).delay(secs(1)).publish()?;
    clock.advance(secs(1));

    let order = billing.try_recv()?;
    assert_eq!((order.exchange(), order.routing_key(), order.queue()), ("orders", "eu.paid", "billing"));
    assert_eq!(
        (order.id(), order.correlation_id(), order.reply_to()),
        (Some("m1"), Some("c1"), Some("receipts"))
    );
    assert_eq!((order.priority(), order.ttl(), order.delay()), (4, Some(secs(60)), Some(secs(1))));
    assert_eq!(order.headers(), &Headers::from_iter([("a", 3), ("b", 2)]));
    assert_eq!((order.header("b"), order.header("c")), (Some(&2.into()), None));
    assert_eq!(order.ack_into_body(), 1042);
    Ok(())
}

#[test]
fn a_plain_message_has_none_of_its_neighbours_properties() -> Outcome {
    let jobs = queue_of([]);
    jobs.message(1).id("m1").header("a", 1).priority(3).publish()?;
    jobs.send(2)?;
    let [_, plain] = take(&jobs);
    assert_eq!((plain.exchange(), plain.routing_key(), plain.priority()), ("", "jobs", 0));
    assert_eq!((plain.id(), plain.correlation_id(), plain.reply_to()), (None, None, None));
    assert_eq!((plain.ttl(), plain.delay(), plain.last_error(), plain.parking()), (None, None, None, None));
    assert!(plain.headers().is_empty() && plain.deaths().is_empty());
    Ok(())
}

#[test]
fn a_queue_carries_a_body_that_cannot_be_cloned() -> Outcome {
    struct Job(Box<dyn FnOnce() + Send>);
    let (reply, answer) = mpsc::channel();
    let jobs = queue_of([Job(Box::new(move || reply.send(42).unwrap()))]);
    jobs.try_recv()?.requeue();
    jobs.try_recv()?.ack_into_body().0();
    assert_eq!(answer.try_recv(), Ok(42));
    Ok(())
}

#[test]
fn bodies_of_no_size_and_of_great_size_are_carried_alike() {
    assert_eq!(drain(&queue_of([(); 5000])).len(), 5000);
    let large = queue_of((0..6).map(|byte: u8| [byte; 70_000]).map(Box::new));
    assert!(drain(&large).iter().map(|body| body[69_999]).eq(0..6));
}

#[test]
fn each_message_goes_to_whichever_consumer_asks_first() -> Outcome {
    let jobs = queue_of(1..=4);
    let (mut slow, mut quick) = (jobs.subscribe()?, jobs.listen()?);
    let held = slow.try_recv()?;
    assert_eq!((*held.body(), heard(&mut quick)), (1, vec![2, 3, 4]));
    assert_eq!((slow.queue(), quick.queue(), jobs.stats().consumers), ("jobs", "jobs", 2));
    drop(slow);
    assert_eq!((books(&jobs), jobs.stats().consumers), ("1 unsettled, 3 acked".into(), 1));
    Ok(())
}

#[test]
fn a_listener_of_a_named_queue_hoards_nothing() -> Outcome {
    let jobs = queue_of(1..=3);
    let mut listener = jobs.listen()?;
    assert_eq!(listener.try_recv()?.into_body(), 1);
    assert_eq!(jobs.try_recv()?.ack_into_body(), 2);
    drop(listener);
    assert_eq!(drain(&jobs), [3]);
    Ok(())
}

#[test]
fn a_delivery_outlives_its_consumer_and_settles_on_any_thread() -> Outcome {
    let jobs = queue_of([1]);
    let delivery = jobs.subscribe()?.prefetch(1).try_recv()?;
    background(move || delivery.ack()).finish();
    assert_eq!(books(&jobs), "1 acked");
    Ok(())
}

#[test]
fn an_ack_drops_the_body() -> Outcome {
    let drops = Tally::new();
    let jobs = queue_of([Counted(drops.clone()), Counted(drops.clone()), Counted(drops.clone())]);
    jobs.try_recv()?.ack();
    jobs.try_recv()?.discard();
    assert_eq!((drops.get(), books(&jobs)), (2, "1 ready, 1 acked, 1 discarded".into()));
    assert_eq!((jobs.purge()?, drops.get()), (1, 3));
    Ok(())
}

#[test]
fn there_is_no_prefetch_limit_unless_one_is_set() -> Outcome {
    for limit in [None, Some(0), Some(usize::MAX)] {
        let jobs = queue_of(0..300);
        let mut consumer =
            limit.into_iter().fold(jobs.subscribe()?, |consumer, limit| consumer.prefetch(limit));
        let held: Vec<_> = std::iter::from_fn(|| consumer.try_recv().ok()).take(301).collect();
        assert_eq!(held.len(), 300);
    }
    Ok(())
}

#[test]
fn every_way_to_settle_wakes_a_consumer_at_its_prefetch_limit() -> Outcome {
    type Delivery = leveret::Delivery<u8>;
    let ways: [fn(Delivery); 7] = [
        Delivery::ack,
        |delivery| _ = delivery.ack_into_body(),
        Delivery::requeue,
        Delivery::retry,
        Delivery::reject,
        Delivery::discard,
        drop,
    ];
    for settle in ways {
        let jobs = queue_of(0..9);
        let mut consumer = jobs.subscribe()?.prefetch(2);
        let (first, _second) = (consumer.try_recv()?, consumer.try_recv()?);
        assert_eq!(consumer.try_recv().unwrap_err(), RecvError::Empty);

        let receive = Polled::pending(consumer.recv_async());
        settle(first);
        let _third = receive.woken_with()?;
        assert_eq!(consumer.try_recv().unwrap_err(), RecvError::Empty);
    }
    Ok(())
}

#[test]
fn a_consumer_at_its_limit_is_woken_only_by_its_own_deliveries() -> Outcome {
    let jobs = queue_of([1, 2]);
    let [mut one, mut other, mut free] = [1, 1, 0].map(|limit| jobs.subscribe().unwrap().prefetch(limit));
    let (_first, second) = (one.try_recv()?, other.try_recv()?);
    let [one, mut other, free] =
        [&mut one, &mut other, &mut free].map(|each| Polled::pending(each.recv_async()));

    jobs.send(3)?;
    assert_eq!((one.wakes(), other.wakes()), (0, 0));
    assert_eq!(free.woken_with()?.ack_into_body(), 3);
    second.ack();
    assert_eq!((one.wakes(), other.wakes()), (0, 1));

    other.still_pending();
    jobs.send(4)?;
    assert_eq!(other.woken_with()?.ack_into_body(), 4);
    Ok(())
}

#[test]
fn a_thread_at_its_prefetch_limit_keeps_pace_with_a_settler() -> Outcome {
    let jobs = queue_of(0..500);
    let mut consumer = jobs.subscribe()?.prefetch(1);
    let (pass, passed) = mpsc::channel::<leveret::Delivery<u32>>();
    let settler = background(move || passed.into_iter().map(|job| job.ack_into_body()).collect::<Vec<_>>());
    for _ in 0..500 {
        pass.send(consumer.recv_timeout(PATIENCE)?).unwrap();
        assert!(jobs.stats().unsettled <= 1);
    }
    drop(pass);
    assert!(settler.finish().into_iter().eq(0..500));
    Ok(())
}

#[test]
fn deliveries_already_out_do_not_count_against_a_new_limit() -> Outcome {
    let jobs = queue_of(0..5);
    let mut consumer = jobs.subscribe()?;
    let early = consumer.try_recv()?;
    let mut consumer = consumer.prefetch(1);
    let _late = consumer.try_recv()?;
    early.ack();
    assert_eq!(consumer.try_recv().unwrap_err(), RecvError::Empty);
    Ok(())
}

#[test]
fn a_receive_with_a_timeout_gives_up_and_leaves_the_consumer_usable() -> Outcome {
    without_hanging(|| {
        let jobs = queue_of([]);
        let (mut consumer, mut other) = (jobs.subscribe()?.prefetch(1), jobs.subscribe()?);
        for timeout in [Duration::ZERO, ms(2)] {
            assert_eq!(consumer.recv_timeout(timeout).unwrap_err(), RecvError::Timeout);
            assert_eq!(consumer.recv_batch_timeout(5, timeout).unwrap_err(), RecvError::Timeout);
        }
        let receive = Polled::pending(other.recv_async());
        fill(&jobs, [1]);
        receive.woken_with()?.ack();

        fill(&jobs, [2, 3]);
        let _held = consumer.recv_timeout(Duration::ZERO)?;
        assert_eq!(consumer.recv_timeout(ms(2)).unwrap_err(), RecvError::Timeout);
        Ok(())
    })
}

#[test]
fn a_receive_times_out_on_the_manual_clock() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let mut consumer = broker.queue::<u8>("jobs").declare()?.subscribe()?;
    let receive = std::thread::spawn(move || consumer.recv_timeout(secs(3600)).map(drop));
    until(|| {
        clock.advance(secs(3600));
        receive.is_finished()
    });
    assert_eq!(receive.join().unwrap(), Err(RecvError::Timeout));
    Ok(())
}

#[test]
fn consumers_and_listeners_iterate_owned_or_borrowed_until_closed() -> Outcome {
    without_hanging(|| {
        let jobs = queue_of(1..=4);
        let (mut consumer, mut listener) = (jobs.subscribe()?, jobs.listen()?);
        drop(jobs);
        assert_eq!((&mut consumer).into_iter().next().map(|job| job.ack_into_body()), Some(1));
        assert_eq!((&mut listener).into_iter().next().map(|job| job.into_body()), Some(2));
        assert!(listener.into_iter().map(|job| job.into_body()).eq([3, 4]));
        assert_eq!(consumer.into_iter().count(), 0);
        Ok(())
    })
}

#[test]
fn a_private_listener_keeps_order_and_exact_books() -> Outcome {
    let private = on_manual_clock().0.temporary_queue().declare()?;
    let mut listener = private.listen()?;
    fill(&private, 1..=5);
    assert_eq!(listener.try_recv()?.into_body(), 1);
    assert_eq!(books(&private), "4 ready, 1 acked");

    private.message(6).ttl(secs(1)).publish()?;
    private.send(7)?;
    let bodies =
        |batch: Vec<leveret::Message<u8>>| batch.into_iter().map(|each| each.into_body()).collect::<Vec<_>>();
    assert_eq!(bodies(listener.recv_batch_timeout(0, PATIENCE)?), [2]);
    assert_eq!(bodies(listener.recv_batch_timeout(2, PATIENCE)?), [3, 4]);
    assert_eq!(heard(&mut listener), [5, 6, 7]);

    fill(&private, 8..=10);
    assert_eq!(listener.try_recv()?.into_body(), 8);
    drop(listener);
    assert_eq!(books(&private), "8 acked, 2 purged");
    Ok(())
}

#[test]
fn a_queues_listener_makes_room_a_message_at_a_time() -> Outcome {
    let broker = Broker::new();
    let temporary = |capacity| broker.temporary_queue().capacity(capacity);
    let queues = [
        temporary(64),
        temporary(64).max_priority(1),
        temporary(64).overflow(Overflow::DropNewest),
        broker.queue("named").capacity(64).exclusive(),
    ];
    for queue in queues {
        let queue = queue.declare()?;
        let (mut listener, capacity) = (queue.listen()?, queue.stats().capacity);
        fill(&queue, 0..capacity);
        listener.try_recv()?;
        let taken = (0..9).filter(|body| queue.try_send(*body).is_ok_and(|receipt| receipt.queued == 1));
        assert_eq!((taken.count(), queue.purge()?), (1, capacity));
    }
    Ok(())
}

#[test]
fn a_purge_takes_ready_delayed_and_parked_messages_and_leaves_deliveries() -> Outcome {
    let jobs = on_manual_clock().0.queue("jobs").declare()?;
    fill(&jobs, 1..=5);
    let [parked, delayed, unsettled] = take(&jobs);
    parked.reject();
    delayed.retry();
    jobs.send(6)?;
    assert_eq!((jobs.purge()?, books(&jobs)), (5, "1 unsettled, 5 purged".into()));
    unsettled.requeue();
    assert_eq!(drain(&jobs), [3]);
    Ok(())
}

#[test]
fn take_all_gives_the_parked_and_then_the_rest_oldest_first() -> Outcome {
    let jobs = on_manual_clock().0.queue("jobs").declare()?;
    fill(&jobs, 1..=6);
    let [first, second, third, fourth] = take(&jobs);
    fourth.requeue();
    third.reject();
    second.retry();
    first.requeue();
    jobs.send(7)?;

    let all = jobs.take_all();
    assert!(all.iter().map(|message| *message.body()).eq([3, 1, 2, 4, 5, 6, 7]));
    assert_eq!(all.iter().filter(|message| message.parking().is_some()).count(), 1);
    assert_eq!(books(&jobs), "7 taken");
    Ok(())
}

#[test]
fn the_calls_by_name_reach_the_same_queues_as_the_handles() -> Outcome {
    let broker = Broker::new();
    let (news, jobs) = (fanout::<u8>(&broker, "news"), broker.queue::<u8>("jobs").declare()?);
    broker.bind("jobs", "news", "")?;
    broker.publish("news", "a", 1_u8)?;
    at_once(broker.publish_async("news", "b", 2_u8))?;
    broker.message("", "jobs", 3_u8).try_publish()?;
    news.publish("d", 4)?;

    let mut consumer = broker.subscribe::<u8>("jobs")?;
    for expected in [("news", "a", 1), ("news", "b", 2), ("", "jobs", 3), ("news", "d", 4)] {
        let delivery = consumer.try_recv()?;
        assert_eq!((delivery.exchange(), delivery.routing_key(), *delivery.body()), expected);
        broker.ack(delivery);
    }
    assert_eq!((books(&jobs), traffic(&broker, "news")), ("4 acked".into(), (3, 3, 0)));
    Ok(())
}

#[test]
fn one_thread_settles_deliveries_of_hundreds_of_queues_each_with_its_own() -> Outcome {
    let queues: Vec<_> = (0..200).map(|_| queue_of(0..3)).collect();
    let mut consumers = queues.iter().map(|queue| queue.subscribe()).collect::<Result<Vec<_>, _>>()?;
    for settle in [leveret::Delivery::ack, leveret::Delivery::reject, leveret::Delivery::ack] {
        consumers.iter_mut().try_for_each(|consumer| consumer.try_recv().map(settle))?;
    }
    assert!(queues.iter().all(|queue| books(queue) == "1 parked, 2 acked"));
    Ok(())
}

#[test]
fn a_delivery_outlives_its_whole_broker() -> Outcome {
    let drops = Tally::new();
    let jobs = queue_of([(); 3].map(|()| Counted(drops.clone())));
    let mut consumer = jobs.subscribe()?;
    let [acked, retried, dropped] = [(); 3].map(|()| consumer.try_recv().unwrap());
    drop((consumer, jobs));
    assert_eq!((acked.queue(), drops.get()), ("jobs", 0));
    acked.ack();
    retried.retry();
    drop(dropped);
    assert_eq!(drops.get(), 3);
    Ok(())
}

#[test]
fn the_headers_of_one_message_can_be_passed_on_to_the_next() -> Outcome {
    let jobs = queue_of([]);
    jobs.message(1).header("trace", "a1").header("hops", 1).publish()?;
    let first = jobs.try_recv()?;
    jobs.message(2).headers(first.headers()).header("hops", 2).publish()?;
    assert_eq!(jobs.try_recv()?.headers().to_string(), r#"hops=2, trace="a1""#);
    Ok(())
}
