//! An end that misses no retry, waits for nothing in vain, and comes whatever user code does.

use std::panic::resume_unwind;
use std::thread;

use crossbeam_channel::{Sender, unbounded};
use futures_util::StreamExt;
use leveret::{Broker, Queue, RecvError, Workers};

use crate::log::{logged, logging};
use crate::support::*;

/// One worker, inside a callback that returns only once the sender is dropped.
fn stuck_worker(queue: &Queue<u32>) -> (Workers, Sender<()>) {
    let (release, released) = unbounded();
    let workers = queue.handle(1, move |_| Outcome::Ok(()).inspect(|()| _ = released.recv())).unwrap();
    fill(queue, [1]);
    until(|| queue.stats().unsettled == 1);
    (workers, release)
}

#[test]
fn a_concurrent_stream_gets_every_retry_after_the_last_handle_is_dropped() -> Outcome {
    let jobs = queue_of(0..10);
    let (consumer, done) = (jobs.subscribe()?, Tally::new());
    drop(jobs);
    let counter = done.clone();
    let work = consumer.for_each_concurrent(16, move |job| {
        let counter = counter.clone();
        async move {
            futures_lite::future::yield_now().await;
            if job.body() % 2 == 0 && job.attempt() == 1 {
                return job.retry_after(ms(5));
            }
            job.ack();
            counter.add();
        }
    });
    background(|| smol::block_on(work)).finish();
    assert_eq!(done.get(), 10);
    Ok(())
}

#[test]
fn however_the_last_delivery_is_settled_a_closed_queues_consumer_ends() -> Outcome {
    let settlements: [fn(leveret::Delivery<u8>); 3] =
        [|job| job.ack(), |job| job.reject(), |job| job.discard()];
    for (settle, is_ordered) in settlements.into_iter().flat_map(|settle| [(settle, false), (settle, true)]) {
        let broker = Broker::new();
        let builder = broker.queue("jobs");
        let jobs = if is_ordered { builder.ordered_by(|job| *job) } else { builder }.declare()?;
        fill(&jobs, [1, 2]);
        let ([first, last], mut consumer) = (take(&jobs), jobs.subscribe()?);
        broker.close();
        let receive = Polled::pending(consumer.recv_async());
        settle(first);
        assert_eq!((receive.wakes(), jobs.try_recv().unwrap_err()), (0, RecvError::Empty));
        settle(last);
        assert_eq!(receive.woken_with().unwrap_err(), RecvError::Closed);
    }
    Ok(())
}

#[test]
fn shutdown_leaves_a_stuck_callback_behind_and_reports_it() -> Outcome {
    let shutdowns: [fn(&Broker) -> leveret::ShutdownReport; 2] =
        [|broker| broker.shutdown(ms(200)), |broker| smol::block_on(broker.shutdown_async(ms(200)))];
    for shut_down in shutdowns {
        without_hanging(move || {
            let broker = Broker::new();
            let (workers, _release) = stuck_worker(&broker.queue("jobs").declare()?);
            let report = shut_down(&broker);
            assert_eq!(
                report.to_string(),
                "1 left; queue \"jobs\": 0 ready, 0 delayed, 0 parked, 1 unsettled; thread \"jobs-0\" is still running"
            );
            assert_eq!(
                (report.lost(), report.stored(), &report.threads_left[..]),
                (1, 0, &["jobs-0".into()][..])
            );
            assert_eq!(shut_down(&broker), report);
            drop(workers);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_callback_that_is_running_at_the_deadline_gets_to_finish() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    let (_workers, release) = stuck_worker(&jobs);
    let mut shutdown = Box::pin(broker.shutdown_async(secs(60)));
    drop(Polled::pending(shutdown.as_mut()));
    clock.advance(secs(60));
    drop(Polled::pending(shutdown.as_mut()));
    assert!(broker.is_closed());
    drop(release);
    assert_eq!((smol::block_on(shutdown).is_clean(), books(&jobs)), (true, "1 acked".into()));
    Ok(())
}

#[test]
fn shutdown_returns_while_a_drop_has_the_timer_thread_stuck() -> Outcome {
    struct Stuck(Sender<()>, crossbeam_channel::Receiver<()>);

    impl Drop for Stuck {
        fn drop(&mut self) {
            if thread::current().name() == Some("leveret-timer") {
                _ = self.0.send(());
                _ = self.1.recv();
            }
        }
    }

    let (broker, (enter, entered), (_release, released)) = (Broker::new(), unbounded(), unbounded());
    let jobs = broker.queue("jobs").ttl(ms(20)).declare()?;
    // On a busy machine the publisher itself may find the message expired.
    until(|| {
        jobs.send(Stuck(enter.clone(), released.clone())).unwrap();
        entered.recv_timeout(secs(1)).is_ok()
    });
    let report = background(move || smol::block_on(broker.shutdown_async(secs(0)))).finish();
    assert_eq!((report.is_clean(), report.threads_left), (false, vec!["leveret-timer".to_owned()]));
    Ok(())
}

#[test]
fn giving_up_on_stuck_workers_does_not_block() -> Outcome {
    let give_ups: [fn(Workers); 4] = [
        |workers| drop(Polled::pending(workers.stop_async())),
        |workers| drop(Polled::pending(workers.join_async())),
        |workers| drop(workers.stop_async()),
        |workers| drop(workers.join_async()),
    ];
    for give_up in give_ups {
        let jobs = queue_of([]);
        let (workers, release) = stuck_worker(&jobs);
        jobs.send(2)?;
        background(move || give_up(workers)).finish();
        drop(release);
        until(|| jobs.stats().consumers == 0);
        assert_eq!(books(&jobs), "1 ready, 1 acked");
    }
    Ok(())
}

#[test]
fn a_panic_unwinds_past_stuck_workers_and_warns_of_what_is_left() -> Outcome {
    let (broker, _clock) = logging();
    let jobs = broker.queue("panicking main").declare()?;
    let (workers, _release) = stuck_worker(&jobs);
    jobs.send(2)?;
    let main = thread::spawn(move || {
        let _in_scope = (workers, jobs, broker);
        resume_unwind(Box::new("main fails"))
    });
    assert!(background(|| main.join().is_err()).finish());
    let log = logged("panicking main");
    assert!(
        matches!(&log[..], [threads, messages] if threads.contains("left behind") && messages.ends_with("messages=2")),
        "{log:?}"
    );
    Ok(())
}

#[test]
fn shutdown_waits_only_for_the_messages_that_are_due_in_time() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").ordered_by(|job: &&str| job.starts_with("keyed")).declare()?;
    fill(&jobs, ["keyed, retrying", "keyed, behind it"]);
    jobs.try_recv()?.retry_after(secs(3601));
    jobs.message("too late").delay(secs(3601)).publish()?;
    jobs.message("in time").delay(secs(5)).publish()?;
    let mut shutdown = Box::pin(broker.shutdown_async(secs(3600)));
    let waiting = Polled::pending(shutdown.as_mut());
    clock.advance(secs(5));
    assert_eq!((waiting.wakes(), drain(&jobs)), (0, vec!["in time"]));
    assert!(waiting.wakes() > 0);
    drop(waiting);
    assert_eq!(smol::block_on(shutdown).lost(), 3);
    Ok(())
}

#[test]
fn a_worker_that_waits_on_a_full_next_queue_spends_no_attempt_of_its_other_messages() -> Outcome {
    for _ in 0..50 {
        let broker = Broker::new();
        let (jobs, next) = (broker.queue("jobs").declare()?, broker.queue("next").capacity(1).declare()?);
        fill(&jobs, 0..101);
        let target = next.clone();
        let _workers = jobs.handle(1, move |job| target.send(*job.body()).map(drop))?;
        until(|| next.stats().blocked_publishers == 1);
        broker.shutdown(secs(0));
        assert_eq!((books(&jobs), jobs.stats().retried), ("99 ready, 1 delayed, 1 acked".into(), 1));
    }
    Ok(())
}

#[test]
fn opening_a_temporary_queue_as_its_last_handle_goes_fails_or_gives_a_live_handle() -> Outcome {
    let broker = Broker::new();
    let ((hand_over, handles), (tell, dropped)) = (unbounded::<Queue<u8>>(), unbounded());
    thread::spawn(move || handles.into_iter().map(drop).try_for_each(|()| tell.send(())));
    for _ in 0..300 {
        let queue = broker.temporary_queue().declare()?;
        let name = queue.name().to_owned();
        hand_over.send(queue)?;
        let opened = broker.queue::<u8>(name).open();
        dropped.recv_timeout(PATIENCE)?;
        if let Ok(opened) = opened {
            opened.try_send(1)?;
        }
    }
    assert_eq!(queue_names(&broker), [""; 0]);
    Ok(())
}

#[test]
fn a_shutdown_delivers_due_messages_whose_room_a_parked_message_has_taken() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").capacity(1).declare()?;
    (1..=2).try_for_each(|job| jobs.message(job).delay(secs(1)).publish().map(drop))?;
    jobs.send(0)?;
    jobs.try_recv()?.reject();
    clock.advance(secs(1));
    let _workers = jobs.handle(1, |_| Outcome::Ok(()))?;
    assert_eq!((broker.shutdown(PATIENCE).lost(), books(&jobs).as_str()), (1, "1 parked, 2 acked"));
    Ok(())
}
