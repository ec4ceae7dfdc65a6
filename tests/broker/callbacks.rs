//! Callbacks on a pool of threads, and the guard that stops them.

use std::collections::BTreeSet;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use anyhow::{Context, anyhow};
use crossbeam_channel::{Receiver, Sender, unbounded};
use leveret::{Backoff, Broker, Error, Message, Queue, Workers};

use crate::support::*;

fn succeed<T>(_: &Message<T>) -> Outcome {
    Ok(())
}

/// One worker that tells of each body, and then waits for leave to finish it.
fn gated(queue: &Queue<u32>) -> (Workers, Receiver<u32>, Sender<()>) {
    let ((start, started), (allow, allowed)) = (unbounded(), unbounded());
    let workers = queue.handle(1, move |job| {
        _ = start.send(*job.body());
        allowed.recv_timeout(PATIENCE)
    });
    (workers.unwrap(), started, allow)
}

#[test]
fn workers_run_side_by_side_on_threads_named_after_the_queue() -> Outcome {
    without_hanging(|| {
        let (jobs, together, (tell, names)) = (queue_of(0..3), Barrier::new(3), unbounded());
        let workers = jobs.handle(3, move |_| {
            together.wait();
            tell.send(std::thread::current().name().unwrap().to_owned())
        })?;
        assert_eq!(
            names.iter().take(3).collect::<BTreeSet<_>>(),
            ["jobs-0", "jobs-1", "jobs-2"].map(String::from).into()
        );
        assert_eq!(jobs.stats().consumers, 3);
        drop(workers);
        assert_eq!((books(&jobs), jobs.stats().consumers), ("3 acked".into(), 0));
        Ok(())
    })
}

#[test]
fn an_error_or_a_panic_is_a_failed_attempt_whose_text_is_kept() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").max_attempts(3).backoff(Backoff::fixed(Duration::ZERO)).declare()?;
    fill(&jobs, 0..5);
    let calls = Tally::new();
    let counter = Arc::clone(&calls);
    let _workers = jobs.handle(1, move |job| {
        counter.add();
        match job.body() {
            0 => Err(anyhow!("timed out")).context("cannot reach the bank"),
            1 => panic!("a literal"),
            2 => panic!("number {}", job.body()),
            3 => std::panic::panic_any(7),
            _ => Ok(()),
        }
    })?;
    broker.wait_idle(PATIENCE)?;

    assert_eq!((calls.get(), books(&jobs)), (13, "4 parked, 1 acked".into()));
    let errors: Vec<_> = jobs.take_parked().iter().map(|job| job.last_error().unwrap().to_owned()).collect();
    assert_eq!(
        errors,
        [
            "cannot reach the bank: timed out",
            "panicked: a literal",
            "panicked: number 2",
            "panicked: (no message)"
        ]
    );
    Ok(())
}

#[test]
fn a_failed_callback_runs_again_only_after_the_backoff() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").backoff(Backoff::fixed(secs(5))).declare()?;
    let _workers = jobs.handle(2, |job| job.last_error().map(drop).ok_or("not yet"))?;
    jobs.send(())?;
    until(|| jobs.stats().delayed == 1);
    clock.advance(secs(5));
    broker.wait_idle(PATIENCE)?;
    assert_eq!((books(&jobs), jobs.stats().retried), ("1 acked".into(), 1));
    Ok(())
}

#[test]
fn stopping_finishes_the_message_in_hand_and_leaves_the_rest() -> Outcome {
    let jobs = queue_of([1, 2, 3]);
    let (workers, started, allow) = gated(&jobs);
    assert_eq!(started.recv_timeout(PATIENCE)?, 1);
    let stop = Polled::pending(workers.stop_async());
    allow.send(())?;
    until(|| stop.wakes() > 0);
    stop.woken_with();
    assert_eq!((books(&jobs), jobs.stats().consumers), ("2 ready, 1 acked".into(), 0));
    Ok(())
}

#[test]
fn dropping_the_guard_joins_idle_workers_and_frees_the_callback() -> Outcome {
    without_hanging(|| {
        let (jobs, drops) = (queue_of::<u8>([]), Tally::new());
        let captured = Counted(drops.clone());
        let workers = jobs.handle(4, move |job| succeed(job).inspect(|()| _ = &captured))?;
        drop(workers);
        jobs.send(1)?;
        assert_eq!((drops.get(), books(&jobs), jobs.stats().consumers), (1, "1 ready".into(), 0));
        Ok(())
    })
}

#[test]
fn a_callback_can_drop_or_join_its_own_guard() -> Outcome {
    for end in [drop, Workers::join] {
        let (jobs, slot) = (queue_of([]), Arc::new(Mutex::new(None)));
        let own = Arc::clone(&slot);
        let workers = jobs.handle(1, move |_| own.lock().unwrap().take().map(end).ok_or("ran again"))?;
        *slot.lock().unwrap() = Some(workers);
        fill(&jobs, [1, 2]);
        until(|| jobs.stats().consumers == 0);
        assert_eq!(books(&jobs), "1 ready, 1 acked");
    }
    Ok(())
}

#[test]
fn join_returns_once_the_closed_queue_has_drained() -> Outcome {
    let joins: [fn(Workers); 2] = [Workers::join, |workers| smol::block_on(workers.join_async())];
    for join in joins {
        let broker = Broker::new();
        let jobs = broker.queue("jobs").declare()?;
        fill(&jobs, 0..500);
        jobs.message(500).delay(ms(20)).publish()?;
        let workers = jobs.handle(2, succeed)?;
        broker.close();
        background(move || join(workers)).finish();
        assert_eq!(books(&jobs), "501 acked");
    }
    Ok(())
}

#[test]
fn detached_workers_go_on_until_their_queue_is_deleted() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").declare()?;
    jobs.handle(2, succeed)?.detach();
    fill(&jobs, 0..10);
    broker.wait_idle(PATIENCE)?;
    assert_eq!((books(&jobs), jobs.stats().consumers), ("10 acked".into(), 2));
    broker.delete_queue("jobs")?;
    until(|| jobs.stats().consumers == 0);
    Ok(())
}

#[test]
fn a_callback_may_call_anything_even_shutdown() -> Outcome {
    let broker = Broker::new();
    let (jobs, (tell, told)) = (broker.queue("jobs").declare()?, unbounded());
    let workers = jobs.handle(1, move |_| -> Outcome {
        let other = broker.queue("other").bind(&fanout(&broker, "news"), "").declare()?;
        broker.publish("news", "", 1_u8)?;
        drop(broker.queue::<u8>("third").declare()?.handle(1, succeed)?);
        let received: Vec<u8> = drain(&other);
        Ok(tell.send((received, broker.shutdown(Duration::ZERO).total()))?)
    })?;
    jobs.send(())?;
    assert_eq!(told.recv_timeout(PATIENCE)?, (vec![1], 1));
    background(|| workers.join()).finish();
    assert_eq!(books(&jobs), "1 acked");
    Ok(())
}

#[test]
fn two_callbacks_bounce_a_counter_on_a_flat_stack() -> Outcome {
    let broker = Broker::new();
    let (ping, pong) = (broker.queue::<u32>("ping").declare()?, broker.queue::<u32>("pong").declare()?);
    let bounce = |from: &Queue<u32>, to: Queue<u32>| {
        from.handle(
            1,
            move |ball| if *ball.body() < 100_000 { to.send(ball.body() + 1).map(drop) } else { Ok(()) },
        )
    };
    let _workers = (bounce(&ping, pong.clone())?, bounce(&pong, ping.clone())?);
    ping.send(1)?;
    // Each bounce waits for the other thread to get a processor, which a busy machine makes slow.
    broker.wait_idle(10 * PATIENCE)?;
    assert_eq!([books(&ping), books(&pong)], ["50000 acked"; 2]);
    Ok(())
}

#[test]
fn workers_keep_order_per_key() -> Outcome {
    let broker = Broker::new();
    let orders = broker.queue("orders").ordered_by(|number: &usize| number % 5).declare()?;
    let seen = Arc::new(Mutex::new(vec![Vec::new(); 5]));
    let log = Arc::clone(&seen);
    let _workers = orders.handle(4, move |order| -> Outcome {
        log.lock().unwrap()[order.body() % 5].push(*order.body());
        Ok(())
    })?;
    fill(&orders, 0..1000);
    broker.wait_idle(PATIENCE)?;
    assert!(seen.lock().unwrap().iter().all(|numbers| numbers.len() == 200 && numbers.is_sorted()));
    Ok(())
}

#[test]
fn workers_cannot_start_on_a_broker_that_has_shut_down() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue::<u8>("name with\0a nul").exclusive().declare()?;
    drop(jobs.handle(1, succeed)?);
    broker.shutdown(PATIENCE);
    assert!(matches!(jobs.handle(1, succeed), Err(Error::Closed)));
    Ok(())
}
