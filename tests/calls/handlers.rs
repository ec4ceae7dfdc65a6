//! Async handlers. Most are polled by hand, with no runtime.

use std::cell::RefCell;
use std::future::pending;
use std::sync::Arc;

use leveret::{Backoff, Broker, Error, Failure, Message};
use tokio::sync::{Semaphore, oneshot};

use crate::support::*;

/// Finishes when the test adds a permit.
async fn pass(gate: &Semaphore) -> Result<(), Failure> {
    gate.acquire().await?.forget();
    Ok(())
}

#[test]
fn no_more_than_the_concurrency_is_in_hand() -> Outcome {
    let (jobs, gate) = (queue_of(0..10), Semaphore::new(0));
    let mut running = Polled::pending(jobs.handle_async(3, async |_| pass(&gate).await)?.run());
    assert_eq!(books(&jobs), "7 ready, 3 unsettled");
    gate.add_permits(2);
    assert!(running.wakes() > 0);
    running.still_pending();
    assert_eq!(books(&jobs), "5 ready, 3 unsettled, 2 acked");
    Ok(())
}

#[test]
fn it_subscribes_at_once_as_one_consumer_and_refuses_what_cannot_work() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue::<u8>("jobs").exclusive().declare()?;
    let start = |concurrency| jobs.handle_async(concurrency, async |_| Ok::<_, Failure>(()));
    assert!(matches!(start(0), Err(Error::InvalidOption { option: "concurrency", .. })));
    let handlers = start(usize::MAX)?;
    assert_eq!(jobs.stats().consumers, 1);
    assert!(matches!(start(1), Err(Error::Exclusive(_))));
    drop(handlers);
    broker.shutdown(PATIENCE);
    assert!(matches!(start(1), Err(Error::Closed)));
    Ok(())
}

#[test]
fn run_ends_after_a_close_once_the_last_retry_is_done() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    jobs.send(1)?;
    let fails_once = async |job: &Message<u8>| if job.attempt() == 1 { Err("not yet") } else { Ok(()) };
    let mut running = Polled::pending(jobs.handle_async(4, fails_once)?.run());
    broker.close();
    running.still_pending();
    clock.advance(secs(1));
    running.woken_with();
    assert_eq!(books(&jobs), "1 acked");
    Ok(())
}

#[test]
fn run_ends_with_a_deleted_queue_once_the_work_in_hand_is_done() -> Outcome {
    let (broker, gate) = (Broker::new(), Semaphore::new(0));
    let jobs = broker.queue("jobs").declare()?;
    jobs.send(1)?;
    let mut running = Polled::pending(jobs.handle_async(4, async |_| pass(&gate).await)?.run());
    broker.delete_queue("jobs")?;
    running.still_pending();
    gate.add_permits(1);
    running.woken_with();
    assert_eq!(books(&jobs), "1 acked");
    Ok(())
}

#[test]
fn after_its_signal_it_takes_no_more_and_finishes_what_it_has() -> Outcome {
    let (jobs, gate, (stop, stopped)) = (queue_of(0..2), Semaphore::new(0), oneshot::channel::<()>());
    let mut running = Polled::pending(jobs.handle_async(3, async |_| pass(&gate).await)?.run_until(stopped));
    let mut other = jobs.listen()?;
    let waiting = Polled::pending(other.recv_async());
    jobs.send(2)?;
    drop(stop);
    running.still_pending();
    assert_eq!(waiting.woken_with()?.into_body(), 2, "the handlers pass their wake-up on");

    jobs.send(3)?;
    gate.add_permits(10);
    running.woken_with();
    assert_eq!(books(&jobs), "1 ready, 3 acked");
    Ok(())
}

#[tokio::test]
async fn busy_handlers_do_not_starve_the_signal() -> Outcome {
    let (jobs, (stop, stopped)) = (queue_of(0..5000), oneshot::channel::<()>());
    let handlers = jobs.handle_async(300, async |_| {
        for _ in 0..200 {
            tokio::task::coop::consume_budget().await;
        }
        Ok::<_, Failure>(())
    })?;
    let task = tokio::spawn(handlers.run_until(stopped));
    tokio::task::yield_now().await;
    drop(stop);
    task.await?;
    assert!(jobs.stats().ready > 4000 && jobs.stats().unsettled == 0, "{}", books(&jobs));
    Ok(())
}

#[test]
fn dropping_the_future_gives_the_deliveries_back_in_order() -> Outcome {
    let jobs = queue_of(0..4);
    for _ in 0..3 {
        Polled::pending(jobs.handle_async(2, async |_| pending::<Result<(), Failure>>().await)?.run());
        assert_eq!((books(&jobs).as_str(), jobs.stats().consumers), ("4 ready", 0));
    }
    assert_eq!(drain(&jobs), [0, 1, 2, 3]);
    Ok(())
}

#[test]
fn a_panic_or_a_timeout_fails_one_attempt_and_the_others_go_on() -> Outcome {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").max_attempts(1).declare()?;
    fill(&jobs, ["panics", "hangs", "hangs, then panics", "works"]);
    let handlers = jobs.handle_async(3, async |job| {
        let _guard = (*job.body() == "hangs, then panics").then(|| PanicsOnDrop);
        match *job.body() {
            "panics" => panic!("boom"),
            "works" => Ok::<_, Failure>(()),
            _ => pending().await,
        }
    })?;
    let mut running = Polled::pending(handlers.timeout(secs(30)).run());
    clock.advance(secs(30) - TICK);
    running.still_pending();
    assert_eq!(books(&jobs), "1 parked, 2 unsettled, 1 acked");
    clock.advance(TICK);
    assert!(running.wakes() > 0);
    running.still_pending();

    let parked = jobs.take_parked();
    let errors: Vec<_> = parked.iter().filter_map(Message::last_error).collect();
    assert_eq!(errors, ["panicked: boom", "timed out after 30s", "panicked: in drop"]);
    Ok(())
}

#[test]
fn a_shutdown_stops_the_taking_and_a_timeout_still_fires_after_it() -> Outcome {
    without_hanging(|| {
        let broker = Broker::new();
        let jobs = broker.queue("jobs").declare()?;
        fill(&jobs, 0..3);
        let handlers = jobs.handle_async(1, async |_| pending::<Result<(), Failure>>().await)?;
        let mut running = Box::pin(handlers.timeout(ms(200)).run());
        assert!(futures_lite::future::block_on(futures_lite::future::poll_once(&mut running)).is_none());
        broker.shutdown(ms(0));
        futures_lite::future::block_on(running);
        assert_eq!(books(&jobs), "2 ready, 1 delayed");
        Ok(())
    })
}

#[test]
fn keys_and_priorities_are_kept_through_retries() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue::<&str>("jobs").max_priority(1).ordered_by(|job| job.as_bytes()[0]);
    let jobs = jobs.backoff(Backoff::fixed(secs(1))).declare()?;
    fill(&jobs, ["a1", "a2", "b1"]);
    jobs.message("c1").priority(1).publish()?;
    let seen = RefCell::new(Vec::new());
    let handlers = jobs.handle_async(8, async |job| {
        seen.borrow_mut().push(*job.body());
        if (*job.body(), job.attempt()) == ("a1", 1) { Err("not yet") } else { Ok(()) }
    })?;
    let mut running = Polled::pending(handlers.run());
    clock.advance(secs(1));
    running.still_pending();
    assert_eq!(*seen.borrow(), ["c1", "a1", "b1", "a1", "a2"]);
    Ok(())
}

#[test]
fn handlers_that_never_wait_let_other_tasks_run() -> Outcome {
    let jobs = queue_of(0..5000);
    let running = jobs.handle_async(8, async |_| Ok::<_, Failure>(()))?.run();
    let mut running = Box::pin(running);
    futures_lite::future::block_on(futures_lite::future::poll_once(&mut running));
    assert!((1..1000).contains(&jobs.stats().acked), "{}", books(&jobs));
    Ok(())
}

async fn send_email(email: &Message<String>) -> anyhow::Result<()> {
    tokio::task::yield_now().await;
    anyhow::ensure!(!email.body().is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn closures_and_functions_can_be_spawned() -> Outcome {
    let (broker, seen) = (Broker::new(), Tally::new());
    let emails = broker.queue::<String>("emails").capacity(16).declare()?;
    let (archive, tally) = (broker.queue::<usize>("archive").declare()?, Arc::clone(&seen));
    let closure = emails.handle_async(8, async move |email| {
        let number: usize = email.body().parse().map_err(Failure::reject)?;
        archive.send_async(number + email.body().len()).await?;
        Ok::<_, Failure>(_ = tally.add())
    })?;
    let tasks = [
        tokio::spawn(closure.timeout(secs(30)).run_until(pending::<()>())),
        tokio::spawn(emails.handle_async(8, send_email)?.run()),
    ];
    emails.send_batch_async((0..2000).map(|number| number.to_string())).await?;
    until(|| emails.stats().is_idle());
    broker.close();
    futures_util::future::try_join_all(tasks).await?;
    assert_eq!(books(&emails), "2000 acked");
    assert_eq!(broker.queue::<usize>("archive").open()?.stats().ready, seen.get());
    Ok(())
}

#[cfg(feature = "durable")]
#[test]
fn a_durable_queue_remembers_what_its_handlers_did() -> Outcome {
    let folder = tempfile::tempdir()?;
    let open = || -> leveret::Result<_> {
        let broker = Broker::builder().storage(folder.path()).build()?;
        Ok((broker.queue::<u8>("jobs").durable().declare()?, broker))
    };
    let (jobs, broker) = open()?;
    jobs.send_batch(0..3)?;
    let handlers = jobs.handle_async(2, async |job| match job.body() {
        0 => Ok(()),
        1 => Err(Failure::reject("odd")),
        _ => Err(Failure::postpone(secs(3600))),
    })?;
    broker.close();
    smol::block_on(handlers.run());
    broker.shutdown(PATIENCE);

    let (jobs, _broker) = open()?;
    assert_eq!(books(&jobs), "1 delayed, 1 parked");
    assert_eq!(jobs.take_parked()[0].last_error(), Some("odd"));
    Ok(())
}

#[test]
#[ignore = "waits out the limit of 30 s on unsettled deliveries"]
fn a_long_job_after_a_close_still_gets_its_retry() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").declare()?;
    jobs.send(1)?;
    let handlers = jobs.handle_async(2, async |job| match job.attempt() {
        1 => Err(smol::Timer::after(secs(31)).await).map_err(|_| "not yet"),
        _ => Ok(()),
    })?;
    broker.close();
    smol::block_on(handlers.run());
    assert_eq!(books(&jobs), "1 acked");
    Ok(())
}
