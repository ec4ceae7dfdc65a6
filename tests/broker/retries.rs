//! Work that fails: backoff, attempts and parking.

use std::collections::HashSet;
use std::time::Duration;

use leveret::{Backoff, Broker, DeathReason, ManualClock, Obstacle, Queue};

use crate::support::*;

/// Advances the clock, checking that the one delayed message is ready after exactly `wait`.
#[track_caller]
fn returns_after<T: Send + 'static>(queue: &Queue<T>, clock: &ManualClock, wait: Duration) {
    clock.advance(wait - TICK);
    assert_eq!(queue.stats().delayed, 1, "it came back early");
    clock.advance(TICK);
    assert_eq!(queue.stats().delayed, 0, "it came back late");
}

#[test]
fn a_consumer_that_panics_gives_back_what_it_had_not_acknowledged() -> Outcome {
    let jobs = queue_of(1..=4);
    let mut doomed = jobs.subscribe()?;
    let crash = std::thread::spawn(move || {
        let [first, _second, _third] = [(); 3].map(|()| doomed.try_recv().unwrap());
        first.ack();
        panic!("out of cheese");
    });
    assert!(crash.join().is_err());
    assert_eq!(take(&jobs).map(|job| (*job.body(), job.redelivered())), [(2, true), (3, true), (4, false)]);
    Ok(())
}

#[test]
fn a_failing_message_lets_others_by_and_is_dead_lettered_once_its_attempts_are_spent() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let failed = broker.queue("failed").bind(&fanout::<&str>(&broker, "dead"), "").declare()?;
    let jobs = broker.queue("jobs").max_attempts(3).dead_letter("dead").declare()?;
    fill(&jobs, ["a", "b"]);

    for attempt in 1..=3 {
        let delivery = jobs.try_recv()?;
        assert_eq!((*delivery.body(), delivery.attempt(), books(&failed)), ("a", attempt, String::new()));
        delivery.retry();
        assert_eq!(drain(&jobs), if attempt == 1 { vec!["b"] } else { vec![] });
        clock.advance(secs(30));
    }
    assert_eq!((books(&jobs), jobs.stats().retried), ("1 acked, 1 dead-lettered".into(), 2));
    let letter = failed.try_recv()?;
    assert_eq!((letter.deaths()[0].reason, letter.attempt()), (DeathReason::MaxAttempts, 1));
    assert_eq!(books(&failed), "1 unsettled");
    Ok(())
}

#[test]
fn backoff_doubles_up_to_its_maximum() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let backoff = Backoff::exponential(secs(1), secs(10)).jitter(false);
    let jobs = broker.queue("jobs").backoff(backoff).max_attempts(200).declare()?;
    jobs.send(())?;
    for wait in [1, 2, 4, 8].into_iter().chain([10; 150]) {
        jobs.try_recv()?.retry();
        returns_after(&jobs, &clock, secs(wait));
    }
    Ok(())
}

#[test]
fn the_default_backoff_runs_from_100_ms_to_30_s_and_jitter_takes_off_up_to_half() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    fill(&jobs, 0..100);
    let mut consumer = jobs.subscribe()?;
    for wait in [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000].map(ms) {
        consumer.recv_batch_timeout(100, PATIENCE)?.retry();
        clock.advance(wait / 2 - TICK);
        assert_eq!(books(&jobs), "100 delayed");
        let mut counts = HashSet::new();
        for _ in 0..10 {
            clock.advance(wait / 20);
            counts.insert(jobs.stats().ready);
        }
        clock.advance(TICK);
        assert_eq!(books(&jobs), "100 ready");
        assert!(counts.len() > 5, "they came back together");
    }
    Ok(())
}

#[test]
fn a_fixed_backoff_can_be_the_brokers_default_and_retry_after_overrides_it() -> Outcome {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(clock.clone()).backoff(Backoff::fixed(secs(3))).build()?;
    let jobs = broker.queue("jobs").declare()?;
    jobs.send(())?;
    for _ in 0..3 {
        jobs.try_recv()?.retry();
        returns_after(&jobs, &clock, secs(3));
    }
    jobs.try_recv()?.retry_after(secs(60));
    returns_after(&jobs, &clock, secs(60));
    jobs.try_recv()?.retry_after(Duration::ZERO);
    assert_eq!(jobs.try_recv()?.attempt(), 6);
    Ok(())
}

#[test]
fn a_retry_returns_to_its_old_place() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    fill(&jobs, 1..=4);
    let [first, second] = take(&jobs);
    second.retry_after(secs(1));
    first.retry_after(secs(2));
    clock.advance(secs(2));
    assert_eq!(drain(&jobs), [1, 2, 3, 4]);
    Ok(())
}

#[test]
fn a_dropped_delivery_is_requeued_the_first_time_and_backs_off_after_that() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").backoff(Backoff::fixed(secs(1))).declare()?;
    jobs.send(())?;
    jobs.try_recv()?.requeue();
    drop(jobs.try_recv()?);
    assert_eq!(books(&jobs), "1 ready");

    jobs.try_recv()?.requeue();
    for _ in 0..2 {
        drop(jobs.try_recv()?);
        returns_after(&jobs, &clock, secs(1));
    }
    Ok(())
}

#[test]
fn a_loop_that_forgets_to_ack_ends_with_the_message_parked_after_twenty_attempts() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    jobs.send("a")?;
    let mut attempts = Vec::new();
    for _ in 0..30 {
        attempts.push(std::iter::from_fn(|| jobs.try_recv().ok()).take(99).count());
        clock.advance(secs(30));
    }
    assert_eq!(attempts, [&[2][..], &[1; 18], &[0; 11]].concat());

    let parking = *jobs.take_parked()[0].parking().unwrap();
    assert_eq!((parking.reason, parking.attempts), (DeathReason::MaxAttempts, 20));
    assert_eq!(
        parking.to_string(),
        "it failed on attempt 20 of 20, and the queue has no dead-letter exchange"
    );
    Ok(())
}

#[test]
fn a_requeue_counts_as_an_attempt_but_the_last_may_still_succeed() -> Outcome {
    let jobs = Broker::builder().max_attempts(2).build()?.queue("jobs").declare()?;
    fill(&jobs, ["parked", "acked", "discarded"]);
    take::<_, 3>(&jobs).into_iter().for_each(|job| job.requeue());
    let [parked, acked, discarded] = take(&jobs);
    parked.requeue();
    acked.ack();
    discarded.discard();
    assert_eq!((books(&jobs), jobs.stats().retried), ("1 parked, 1 acked, 1 discarded".into(), 3));
    Ok(())
}

#[test]
fn parked_messages_are_out_of_the_way_and_come_out_oldest_first_with_their_reasons() -> Outcome {
    let jobs = Broker::new().queue("jobs").max_attempts(1).declare()?;
    fill(&jobs, 1..=3);
    let [first, second] = take(&jobs);
    second.with_error("no such user").reject();
    first.retry();
    assert_eq!((drain(&jobs), jobs.stats().is_idle()), (vec![3], true));

    let parked = jobs.take_parked();
    let told = |index: usize| {
        let (message, parking) = (&parked[index], parked[index].parking().unwrap());
        (*message.body(), message.last_error(), parking.reason, parking.obstacle, parking.attempts)
    };
    assert_eq!(told(0), (1, None, DeathReason::MaxAttempts, Obstacle::NoDeadLetterExchange, 1));
    assert_eq!(told(1), (2, Some("no such user"), DeathReason::Rejected, Obstacle::NoDeadLetterExchange, 1));
    assert_eq!((books(&jobs), jobs.take_parked().len()), ("1 acked, 2 taken".into(), 0));
    Ok(())
}

#[test]
fn a_replayed_message_joins_the_back_as_if_new() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").max_attempts(2).ttl(secs(10)).declare()?;
    jobs.send("old")?;
    drop(jobs.try_recv()?);
    drop(jobs.try_recv()?);
    clock.advance(secs(100));
    jobs.send("new")?;
    assert_eq!((jobs.replay_parked(), jobs.replay_parked()), (1, 0));

    clock.advance(secs(9));
    assert_eq!(jobs.try_recv()?.ack_into_body(), "new");
    let old = jobs.try_recv()?;
    assert_eq!((old.attempt(), old.parking()), (1, None));
    drop(old);
    assert_eq!(books(&jobs), "1 ready, 1 acked");
    clock.advance(secs(1));
    assert_eq!(books(&jobs), "1 acked, 1 expired");
    Ok(())
}

#[test]
fn a_temporary_queue_discards_what_another_would_park() -> Outcome {
    let private = Broker::new().temporary_queue().max_attempts(1).declare()?;
    fill(&private, [1, 2]);
    private.try_recv()?.reject();
    private.try_recv()?.retry();
    assert_eq!(books(&private), "2 discarded");
    Ok(())
}

#[test]
fn failing_in_one_queue_leaves_the_copy_in_another_untouched() -> Outcome {
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let [a, b] = ["a", "b"].map(|name| broker.queue(name).bind(&news, "").declare().unwrap());
    news.message("", 1).id("shared").publish()?;
    a.try_recv()?.with_error("oops").requeue();

    let (failed, untouched) = (a.try_recv()?, b.try_recv()?);
    assert_eq!((failed.attempt(), failed.last_error()), (2, Some("oops")));
    assert_eq!((untouched.attempt(), untouched.last_error()), (1, None));
    Ok(())
}

#[test]
fn settling_after_the_queue_is_deleted_keeps_nothing() -> Outcome {
    let (broker, drops) = (Broker::new(), Tally::new());
    let failed = broker.queue("failed").bind(&fanout::<Counted>(&broker, "dead"), "").declare()?;
    let jobs = broker.queue("jobs").dead_letter("dead").declare()?;
    fill(&jobs, (0..5).map(|_| Counted(drops.clone())));
    let [acked, discarded, requeued, rejected, dropped] = take(&jobs);
    assert_eq!(broker.delete_queue("jobs")?, 0);

    acked.ack();
    discarded.discard();
    requeued.requeue();
    rejected.reject();
    drop(dropped);
    assert_eq!((drops.get(), books(&jobs)), (5, "1 acked, 1 discarded, 3 purged".into()));
    assert_eq!(books(&failed), "");
    Ok(())
}

#[test]
fn deliveries_return_to_their_places_however_each_was_received() -> Outcome {
    for newest_first in [false, true] {
        let jobs = on_manual_clock().0.queue("jobs").declare()?;
        fill(&jobs, 0..4);
        let mut held = vec![jobs.try_recv()?];
        held.extend(jobs.subscribe()?.recv_batch(2)?);
        held.push(jobs.try_recv()?);
        jobs.message(4).ttl(secs(1)).publish()?;
        held.push(jobs.try_recv()?);
        fill(&jobs, 5..7);
        held.extend(take::<_, 2>(&jobs));

        if newest_first {
            held.reverse();
        }
        held.into_iter().for_each(|job| job.requeue());
        assert_eq!(drain(&jobs), [0, 1, 2, 3, 4, 5, 6]);
    }
    Ok(())
}
