//! Closing, waiting until idle, and shutting down.

use std::time::Duration;

use leveret::{Broker, Error, Queue, RecvError};

use crate::support::*;

#[test]
fn after_close_consumers_get_what_is_ready_or_delayed_and_then_closed() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    fill(&jobs, ["parked", "ready"]);
    jobs.message("delayed").delay(secs(5)).publish()?;
    jobs.try_recv()?.reject();
    broker.close();
    broker.close();
    assert!(broker.is_closed());

    let (mut first, mut second) = (jobs.subscribe()?, jobs.listen()?);
    assert_eq!(first.try_recv()?.ack_into_body(), "ready");
    assert_eq!(first.try_recv().unwrap_err(), RecvError::Empty);
    let (first, second) = (Polled::pending(first.recv_async()), Polled::pending(second.recv_async()));
    clock.advance(secs(5));
    assert_eq!(first.woken_with()?.ack_into_body(), "delayed");
    assert_eq!(second.woken_with().unwrap_err(), RecvError::Closed);
    assert_eq!((jobs.try_recv().unwrap_err(), books(&jobs)), (RecvError::Closed, "1 parked, 2 acked".into()));
    Ok(())
}

#[test]
fn a_consumer_at_its_limit_waits_for_its_own_delivery_after_close() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").declare()?;
    fill(&jobs, [1, 2]);
    let mut stalled = jobs.subscribe()?.prefetch(1);
    let held = stalled.try_recv()?;
    broker.close();
    let receive = Polled::pending(stalled.recv_async());
    jobs.try_recv()?.ack();
    assert_eq!(receive.wakes(), 0);
    held.requeue();
    assert_eq!(receive.woken_with()?.ack_into_body(), 1);
    assert_eq!(stalled.try_recv().unwrap_err(), RecvError::Closed);
    Ok(())
}

#[test]
fn the_broker_closes_when_no_handle_is_left_that_could_publish() -> Outcome {
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let jobs = broker.queue("jobs").bind(&news, "").declare()?;
    let (mut consumer, mut listener) = (jobs.subscribe()?, news.listen("")?);
    news.publish("", 1)?;
    consumer.try_recv()?.ack();

    let mut receive = Polled::pending(consumer.recv_async());
    drop((broker, news));
    receive.still_pending();
    drop(jobs);
    assert_eq!(receive.woken_with().unwrap_err(), RecvError::Closed);
    assert_eq!((heard(&mut listener), listener.try_recv().unwrap_err()), (vec![1], RecvError::Closed));
    Ok(())
}

#[test]
fn what_a_broker_holds_is_freed_with_it() -> Outcome {
    let ((broker, _clock), drops) = (on_manual_clock(), Tally::new());
    let news = fanout(&broker, "news");
    let jobs = broker.queue("jobs").bind(&news, "").dead_letter("missing").declare()?;
    news.publish_batch((0..3).map(|_| ("", Counted(drops.clone()))))?;
    broker.publish("news", "", Counted(drops.clone()))?;
    jobs.try_recv()?.reject();
    jobs.try_recv()?.retry();
    drop((broker, news, jobs));
    assert_eq!(drops.get(), 4);
    Ok(())
}

#[test]
fn wait_idle_waits_for_ready_delayed_and_unsettled_messages_but_not_parked_ones() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    broker.wait_idle(Duration::ZERO)?;
    fill(&jobs, [1, 2, 3]);
    let idle = Polled::pending(broker.wait_idle_async(secs(60)));
    jobs.try_recv()?.reject();
    jobs.try_recv()?.retry_after(secs(1));
    jobs.try_recv()?.ack();
    clock.advance(secs(1));
    let last = jobs.try_recv()?;
    assert_eq!(idle.wakes(), 0);
    last.ack();
    idle.woken_with()?;
    assert_eq!(books(&jobs), "1 parked, 2 acked");
    Ok(())
}

#[test]
fn wait_idle_wakes_however_the_last_message_goes() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let (jobs, private) = (broker.queue("jobs").ttl(secs(1)).declare()?, broker.temporary_queue().declare()?);
    let mut listener = private.listen()?;
    let ways: [(&Queue<u8>, &mut dyn FnMut()); 5] = [
        (&private, &mut || (0..2).for_each(|_| _ = listener.try_recv())),
        (&jobs, &mut || jobs.subscribe().unwrap().recv_batch(2).unwrap().ack()),
        (&jobs, &mut || clock.advance(secs(1))),
        (&jobs, &mut || _ = jobs.purge()),
        (&jobs, &mut || _ = broker.delete_queue("jobs")),
    ];
    for (queue, empty) in ways {
        fill(queue, [1, 2]);
        let idlers = [(); 2].map(|()| Polled::pending(broker.wait_idle_async(secs(60))));
        empty();
        idlers.into_iter().try_for_each(Polled::woken_with)?;
    }
    Ok(())
}

#[test]
fn wait_idle_does_not_miss_a_message_that_moves_to_a_queue_already_seen_idle() -> Outcome {
    let broker = Broker::new();
    let [first, second] = ["first", "second"].map(|name| broker.queue(name).declare().unwrap());
    second.send(())?;
    let mut idle = Polled::pending(broker.wait_idle_async(PATIENCE));
    for (from, to) in [(&second, &first), (&first, &second)].repeat(3) {
        let delivery = from.try_recv()?;
        to.send(())?;
        delivery.ack();
        idle.still_pending();
    }
    second.try_recv()?.ack();
    Ok(idle.woken_with()?)
}

#[test]
fn wait_idle_gives_up_on_time_and_a_cancelled_one_changes_nothing() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    jobs.send(1)?;
    let wakes = Tally::new();
    let mut cancelled = Box::pin(broker.shutdown_async(secs(60)));
    assert!(cancelled.as_mut().poll(&mut std::task::Context::from_waker(&wakes.clone().into())).is_pending());
    drop(cancelled);
    assert_eq!((std::sync::Arc::strong_count(&wakes), broker.is_closed()), (1, false));

    let idle = Polled::pending(broker.wait_idle_async(secs(60)));
    clock.advance(secs(60));
    assert!(
        matches!(idle.woken_with(), Err(Error::Busy { queue, stats, .. }) if queue == "jobs" && stats.ready == 1)
    );
    Ok(())
}

#[test]
fn shutdown_drains_a_three_stage_pipeline_whole() -> Outcome {
    without_hanging(|| {
        let broker = Broker::builder().capacity(8).build()?;
        let [store, check, parse] =
            ["store", "check", "parse"].map(|name| broker.queue::<u32>(name).declare().unwrap());
        let forward =
            |from: &Queue<u32>, to: Queue<u32>| from.handle(2, move |job| to.send(*job.body()).map(drop));
        forward(&parse, check.clone())?.detach();
        forward(&check, store.clone())?.detach();
        let _guard = store.handle(1, |_| Outcome::Ok(()))?;
        (0..500).try_for_each(|job| parse.send(job).map(drop))?;

        let report = broker.shutdown(PATIENCE);
        assert_eq!((report.is_clean(), report.total(), report.to_string()), (true, 0, "nothing left".into()));
        for stage in [parse, check, store] {
            assert_eq!((books(&stage), stage.stats().consumers), ("500 acked".into(), 0));
        }
        Ok(())
    })
}

#[test]
fn shutdown_lets_a_consumer_have_everything() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").declare()?;
    fill(&jobs, 0..100);
    let consumer = jobs.subscribe()?;
    let received = background(|| consumer.into_iter().map(|job| job.ack_into_body()).collect::<Vec<_>>());
    assert!(broker.shutdown(PATIENCE).is_clean());
    assert!(received.finish().into_iter().eq(0..100));
    Ok(())
}

#[test]
fn shutdown_reports_what_is_left_and_it_can_still_be_taken() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let [jobs, mixed, _empty] = ["jobs", "mixed", "empty"].map(|name| broker.queue(name).declare().unwrap());
    fill(&jobs, 0..100);
    fill(&mixed, 0..10);
    let mut shutdown = Box::pin(broker.shutdown_async(secs(5)));
    drop(Polled::pending(shutdown.as_mut()));
    jobs.subscribe()?.recv_batch(60)?.ack();
    let mut consumer = mixed.subscribe()?;
    consumer.recv_batch(2)?.retry_after(secs(60));
    consumer.recv_batch(3)?.reject();
    let _unsettled = consumer.recv_batch(4)?;
    clock.advance(secs(5));

    let report = smol::block_on(shutdown);
    assert_eq!((report.is_clean(), report.total()), (false, 50));
    assert_eq!(
        report.to_string(),
        "50 left; queue \"jobs\": 40 ready, 0 delayed, 0 parked, 0 unsettled; \
         queue \"mixed\": 1 ready, 2 delayed, 3 parked, 4 unsettled"
    );
    assert!(jobs.take_all().into_iter().map(|job| job.into_body()).eq(60..100));
    Ok(())
}

#[test]
fn time_stands_still_after_a_shutdown() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    jobs.message("delayed").delay(secs(1)).publish()?;
    jobs.message("brief").ttl(secs(1)).publish()?;
    assert_eq!(broker.shutdown(Duration::ZERO).total(), 2);
    broker.close();
    clock.advance(secs(9));
    broker.wait_idle(Duration::ZERO)?;

    assert_eq!((drain(&jobs), jobs.try_recv().unwrap_err()), (vec!["brief"], RecvError::Closed));
    assert_eq!(broker.shutdown(PATIENCE).total(), 1);
    assert_eq!(*jobs.take_all()[0].body(), "delayed");
    Ok(())
}

#[test]
fn shutdown_ends_every_other_wait() -> Outcome {
    let (broker, _clock) = on_manual_clock();
    let jobs = broker.queue("jobs").capacity(1).declare()?;
    jobs.send(1)?;
    jobs.try_recv()?.retry();
    let mut consumer = jobs.subscribe()?;
    let (receive, publish) = (Polled::pending(consumer.recv_async()), Polled::pending(jobs.send_async(2)));
    let idle = Polled::pending(broker.wait_idle_async(secs(60)));

    broker.shutdown(Duration::ZERO);
    assert_eq!(receive.woken_with().unwrap_err(), RecvError::Closed);
    assert!(matches!(publish.woken_with().unwrap_err().into_parts(), (Error::Closed, 2)));
    Ok(idle.woken_with()?)
}

#[test]
fn a_consumers_last_ack_wakes_wait_idle() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").declare()?;
    let mut consumer = jobs.subscribe()?;
    for round in 1..=2 {
        jobs.send(round)?;
        let (delivery, idle) = (consumer.try_recv()?, Polled::pending(broker.wait_idle_async(PATIENCE)));
        delivery.ack();
        idle.woken_with()?;
        assert_eq!(books(&jobs), format!("{round} acked"));
    }
    Ok(())
}

#[test]
fn shutdown_waits_for_dead_letters_that_lack_only_room() -> Outcome {
    let broker = Broker::new();
    let failed = broker.queue::<u8>("failed").capacity(1).declare()?;
    let jobs = broker.queue::<u8>("jobs").dead_letter("").dead_letter_key("failed").declare()?;
    fill(&jobs, 0..3);
    jobs.subscribe()?.recv_batch(3)?.reject();
    failed.handle(1, |_| Outcome::Ok(()))?.detach();
    assert!(broker.shutdown(PATIENCE).is_clean());
    assert_eq!(books(&failed), "3 acked");
    Ok(())
}

#[test]
fn shutdown_waits_for_a_listener_but_not_for_a_view_of_the_latest() -> Outcome {
    let (broker, _clock) = on_manual_clock();
    let news = fanout(&broker, "news");
    let (mut listener, mut view) = (news.listen("")?, news.listen_latest("", 4)?);
    news.publish("", 1)?;
    let mut shutdown = Polled::pending(broker.shutdown_async(secs(3600)));
    assert!(!broker.is_closed());
    listener.try_recv()?;
    until(|| shutdown.poll().is_ready());
    assert_eq!((broker.is_closed(), heard(&mut view)), (true, vec![1]));
    Ok(())
}
