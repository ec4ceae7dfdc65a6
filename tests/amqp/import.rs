use std::pin::pin;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use leveret::amqp::{Bridge, Import};
use leveret::{Broker, Event, ExchangeKind, LinkState, ManualClock, Overflow, Queue};

use crate::support::{Cable, Outcome, PATIENCE, Rabbit, await_state, eventually, header, stats};

/// A server whose queue `jobs` holds the numbers below `count`, and a broker.
pub fn with_jobs(count: u32) -> (Rabbit, Broker) {
    let rabbit = Rabbit::new();
    rabbit.declare("jobs");
    rabbit.publish("", "jobs", 0..count);
    (rabbit, Broker::new())
}

fn import(rabbit: &Rabbit, broker: &Broker, queue: &Queue<u32>, prefetch: u16) -> leveret::Result<Bridge> {
    broker.bridge(&rabbit.url).import(Import::to_queue("jobs", queue).prefetch(prefetch)).connect()
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_server_keeps_each_message_until_it_is_settled_here() -> Outcome {
    let (rabbit, broker) = with_jobs(6);
    let jobs = broker.queue("jobs").declare()?;
    let bridge = import(&rabbit, &broker, &jobs, 10)?;
    let mut worker = jobs.subscribe()?;
    let mut next = || worker.recv_timeout(PATIENCE).unwrap();
    let (held, acked, discarded, requeued) = (next(), next(), next(), next());
    acked.ack();
    discarded.discard();
    requeued.requeue();
    eventually("two are acknowledged", || stats(&bridge).transferred == 2);
    drop(bridge);

    assert_eq!(rabbit.drain_numbers("jobs"), [0, 3, 4, 5]);
    held.ack();
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn it_waits_for_every_queue_that_got_a_copy() -> Outcome {
    let (rabbit, broker) = with_jobs(2);
    let jobs = broker.exchange::<u32>("jobs").declare(ExchangeKind::Fanout)?;
    let (mut quick, slow) = (jobs.listen("")?, broker.queue("slow").bind(&jobs, "").declare()?);
    let bridge = broker.bridge(&rabbit.url).import(Import::to_exchange("jobs", &jobs)).connect()?;
    assert_eq!([quick.recv()?.into_body(), quick.recv()?.into_body()], [0, 1]);
    slow.try_recv()?.ack();
    drop(bridge);
    assert_eq!(rabbit.drain_numbers("jobs"), [1]);
    Ok(())
}

/// With a prefetch of 1, any message that held its acknowledgement up would stall the next.
#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_is_kept_after_it_is_settled_holds_nothing_up() -> Outcome {
    let (rabbit, broker) = with_jobs(7);
    let jobs = broker.temporary_queue().declare()?;
    let (bridge, mut listener) = (import(&rabbit, &broker, &jobs, 1)?, jobs.listen()?);
    let mut kept = vec![listener.recv_timeout(PATIENCE)?];
    kept.extend(listener.recv_batch_timeout(10, PATIENCE)?);

    eventually("the next has come", || jobs.stats().ready == 1);
    let delivery = jobs.try_recv()?;
    kept.push(leveret::Message::clone(&delivery));
    delivery.ack();
    eventually("the next has come", || jobs.stats().ready == 1);
    kept.extend(jobs.take_all());
    eventually("the next has come", || jobs.stats().ready == 1);
    jobs.purge()?;
    kept.extend([listener.recv_timeout(PATIENCE)?, listener.recv_timeout(PATIENCE)?]);

    eventually("all are acknowledged", || stats(&bridge).transferred == 7);
    assert_eq!(kept.iter().map(|message| *message.body()).collect::<Vec<_>>(), [0, 1, 2, 3, 5, 6]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn what_is_parked_or_dead_lettered_in_memory_is_also_kept_on_the_server() -> Outcome {
    for dead_letters in [false, true] {
        let (rabbit, broker) = with_jobs(3);
        let failed = broker.exchange::<u32>("failed").declare(ExchangeKind::Fanout)?;
        let (review, jobs) =
            (broker.queue("review").bind(&failed, "").declare()?, broker.queue("jobs").max_attempts(1));
        let jobs = if dead_letters { jobs.dead_letter("failed") } else { jobs }.declare()?;
        let (bridge, mut worker) = (import(&rabbit, &broker, &jobs, 1)?, jobs.subscribe()?);
        worker.recv_timeout(PATIENCE)?.with_error("no such image").reject();
        worker.recv_timeout(PATIENCE)?.retry();
        worker.recv_timeout(PATIENCE)?.ack();
        drop(bridge);

        let reasons: Vec<_> =
            rabbit.drain("jobs.parked").iter().map(|kept| header(kept, "x-leveret-error")).collect();
        assert_eq!(
            reasons,
            [
                r#"queue "jobs" gave up on it (rejected): no such image"#,
                r#"queue "jobs" gave up on it (delivery_limit)"#
            ]
        );
        assert_eq!((rabbit.depth("jobs"), jobs.stats().parked + review.stats().ready), (0, 2));
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn what_a_queue_was_told_to_drop_or_expire_is_acknowledged() -> Outcome {
    for overflow in [Overflow::DropOldest, Overflow::DropNewest] {
        let ((rabbit, _), clock) = (with_jobs(5), ManualClock::new());
        let broker = Broker::builder().clock(clock.clone()).build()?;
        let jobs =
            broker.queue("jobs").capacity(1).overflow(overflow).ttl(Duration::from_secs(1)).declare()?;
        let bridge = import(&rabbit, &broker, &jobs, 2)?;
        eventually("four are dropped", || stats(&bridge).transferred == 4);
        clock.advance(Duration::from_secs(2));
        eventually("the last has expired", || stats(&bridge).transferred == 5);
        assert_eq!((jobs.stats().dropped, jobs.stats().expired, stats(&bridge).failed), (4, 1, 0));
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_mapped_copy_is_waited_for_and_a_filtered_or_retained_message_is_not() -> Outcome {
    let (rabbit, broker) = with_jobs(3);
    let jobs = broker.exchange::<u32>("jobs").retain(10).declare(ExchangeKind::Topic)?;
    let label = |number: &u32| {
        assert_ne!(*number, 2, "a mapping may panic");
        (*number == 1).then(|| number.to_string())
    };
    let labels = broker.queue("labels").bind_map(&jobs, "#", label).declare()?;
    let bridge = broker.bridge(&rabbit.url).import(Import::to_exchange("jobs", &jobs)).connect()?;
    eventually("only the mapped copy is pending", || {
        let stats = stats(&bridge);
        (stats.transferred, stats.failed, stats.in_flight) == (1, 1, 1)
    });

    assert_eq!(labels.try_recv()?.ack_into_body(), "1");
    eventually("the mapped copy is acknowledged", || stats(&bridge).transferred == 2);
    assert_eq!(rabbit.drain_numbers("jobs.parked"), [2]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_listener_that_leaves_brings_back_no_older_current_value() -> Outcome {
    let (rabbit, broker) = with_jobs(1);
    let values = broker.exchange::<u32>("jobs").retain(10).declare(ExchangeKind::Topic)?;
    let leaving = values.listen("#")?;
    let bridge = broker.bridge(&rabbit.url).import(Import::to_exchange("jobs", &values)).connect()?;
    eventually("the older value has come", || values.current("jobs").unwrap().is_some());
    values.publish("jobs", 7)?;
    drop(leaving);
    eventually("it is acknowledged", || stats(&bridge).transferred == 1);
    assert_eq!(values.current("jobs")?.map(|value| value.into_body()), Some(7));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn messages_wait_on_the_server_while_nobody_listens() -> Outcome {
    let (rabbit, broker) = with_jobs(10);
    let jobs = broker.exchange::<u32>("jobs").declare(ExchangeKind::Fanout)?;
    let bridge = broker.bridge(&rabbit.url).import(Import::to_exchange("jobs", &jobs)).connect()?;
    eventually("the first has come", || stats(&bridge).in_flight == 1);

    let mut leaving = jobs.listen("")?;
    assert_eq!(leaving.recv_timeout(PATIENCE)?.into_body(), 0);
    eventually("the rest are in its queue", || broker.queues()[0].stats.ready == 9);
    drop(leaving);
    eventually("they have come again", || stats(&bridge).repeated > 0);

    let mut rest: Vec<_> = jobs.listen("")?.into_iter().take(9).map(|message| message.into_body()).collect();
    rest.sort_unstable();
    assert!(rest.into_iter().eq(1..10));
    assert_eq!(stats(&bridge).failed, 0);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn deleting_the_local_queue_stops_the_link_and_loses_nothing() -> Outcome {
    let (rabbit, broker) = with_jobs(20);
    let jobs = broker.queue("jobs").declare()?;
    let bridge = import(&rabbit, &broker, &jobs, 5)?;
    eventually("five have come", || jobs.stats().ready == 5);
    broker.delete_queue("jobs")?;
    await_state(&bridge, LinkState::Stopped);
    assert!(bridge.links()[0].last_error.as_ref().unwrap().contains("has been deleted"));
    assert_eq!(rabbit.depth("jobs"), 20);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_undecodable_or_unroutable_message_is_set_aside_once_and_reported() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let jobs = broker.exchange::<u32>("jobs").declare(ExchangeKind::Direct)?;
    let (mut listener, events) = (jobs.listen("wanted")?, broker.events());
    let builder = broker.bridge(&rabbit.url).declare_queue("jobs").bind("jobs", "amq.topic", "#");
    let builder = builder.declare_queue_with("trouble", [("x-max-length", 100)]);
    let bridge =
        builder.import(Import::to_exchange("jobs", &jobs).prefetch(1).set_aside_in("trouble")).connect()?;
    rabbit.publish("amq.topic", "stray", [1]);
    rabbit.publish("amq.topic", "wanted", ["{", "", "\u{feff}2\r\n"]);
    assert_eq!(listener.recv_timeout(PATIENCE)?.into_body(), 2);
    drop(bridge);

    let kept = rabbit.drain("trouble");
    assert_eq!(kept.iter().map(|kept| &kept.data[..]).collect::<Vec<_>>(), [&b"1"[..], b"{", b""]);
    assert_eq!(
        [header(&kept[0], "x-leveret-exchange"), header(&kept[0], "x-leveret-key")],
        ["amq.topic", "stray"]
    );
    assert!(header(&kept[1], "x-leveret-error").starts_with("its body cannot be decoded: "));
    assert_eq!(events.try_iter().filter(|event| matches!(event, Event::LinkFailedMessage(_))).count(), 3);
    assert_eq!(rabbit.depth("jobs"), 0);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_cannot_be_set_aside_stays_unacknowledged_until_it_can() -> Outcome {
    let (rabbit, broker) = with_jobs(0);
    let jobs = broker.queue::<u32>("jobs").declare()?;
    let room_for_one =
        [("x-max-length", leveret::HeaderValue::from(1)), ("x-overflow", "reject-publish".into())];
    let builder = broker.bridge(&rabbit.url).declare_queue_with("jobs.parked", room_for_one);
    let bridge = builder.import(Import::to_queue("jobs", &jobs)).connect()?;
    rabbit.publish("", "jobs", ["first", "second", "3"]);
    assert_eq!(jobs.listen()?.recv_timeout(PATIENCE)?.into_body(), 3);
    let is_told = || bridge.links()[0].last_error.as_ref().is_some_and(|error| error.contains("cannot set"));
    eventually("only the second is left", || is_told() && stats(&bridge).in_flight == 1);

    let mut kept = rabbit.drain("jobs.parked");
    eventually("it has gone too", || stats(&bridge).in_flight == 0);
    kept.extend(rabbit.drain("jobs.parked"));
    assert_eq!(kept.iter().map(|kept| &kept.data[..]).collect::<Vec<_>>(), [&b"first"[..], b"second"]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_full_local_queue_leaves_the_rest_on_the_server() -> Outcome {
    let (rabbit, broker) = with_jobs(100);
    let jobs = broker.queue::<u32>("jobs").capacity(5).declare()?;
    let import = Import::to_queue("jobs", &jobs).prefetch(10).ack_on_arrival();
    let bridge = broker.bridge(&rabbit.url).import(import).connect()?;
    eventually("the queue and the prefetch are full", || {
        stats(&bridge).transferred == 5 && rabbit.depth("jobs") == 85
    });
    assert!(jobs.listen()?.into_iter().take(100).map(|job| job.into_body()).eq(0..100));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn two_importers_share_the_work() -> Outcome {
    let ((rabbit, first), second) = (with_jobs(0), Broker::new());
    let queues = [first.queue("jobs").declare()?, second.queue("jobs").declare()?];
    let _bridges = [import(&rabbit, &first, &queues[0], 3)?, import(&rabbit, &second, &queues[1], 3)?];
    rabbit.publish("", "jobs", 0..6);
    eventually("each has three", || queues.iter().all(|queue| queue.stats().ready == 3));
    let mut all: Vec<_> = queues.iter().flat_map(Queue::take_all).map(|job| job.into_body()).collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..6));
    Ok(())
}

/// Delivery tags start again at 1, so a late ack from the old channel would name another message.
#[test]
#[ignore = "needs RabbitMQ"]
fn settling_a_message_from_a_lost_connection_acknowledges_nothing() -> Outcome {
    let (rabbit, broker) = with_jobs(1);
    let (cable, jobs) = (Cable::to(&rabbit), broker.queue::<u32>("jobs").declare()?);
    let bridge = broker.bridge(&cable.url).import(Import::to_queue("jobs", &jobs)).connect()?;
    let stale = jobs.subscribe()?.recv_timeout(PATIENCE)?;
    cable.cut();
    cable.mend();
    eventually("it has come again", || jobs.stats().ready == 1);
    stale.ack();
    assert_eq!(stats(&bridge).repeated, 1);
    drop(bridge);
    assert_eq!(rabbit.drain_numbers("jobs"), [0]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_shutdown_in_mid_stream_neither_loses_nor_repeats() -> Outcome {
    let (rabbit, broker) = with_jobs(3000);
    let jobs = broker.queue("jobs").declare()?;
    let _bridge = import(&rabbit, &broker, &jobs, 20)?;
    let mut worker = jobs.subscribe()?;
    (0..50).try_for_each(|_| worker.recv_timeout(PATIENCE).map(|job| job.ack()))?;

    let in_hand = worker.recv_timeout(PATIENCE)?;

    // The work goes on only once the shutdown has begun.
    let mut shutdown = pin!(broker.shutdown_async(PATIENCE));
    assert!(block_on(poll_once(&mut shutdown)).is_none());
    let worker = std::thread::spawn(|| [in_hand].into_iter().chain(worker).for_each(|job| job.ack()));
    assert!(block_on(shutdown).is_clean());
    worker.join().unwrap();
    let left = rabbit.depth("jobs");
    assert!(left > 0, "the shutdown waited for the whole backlog");
    assert_eq!(jobs.stats().acked + u64::from(left), 3000);
    Ok(())
}
