//! Expiry and delay.

use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, Instant};

use leveret::{Backoff, Broker, ManualClock};

use crate::support::*;

#[test]
fn a_message_expires_on_time_wherever_it_sits_with_no_consumer() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let mut expired = fanout::<&str>(&broker, "dead").listen("")?;
    let jobs = broker.queue("jobs").capacity(3).dead_letter("dead").declare()?;
    jobs.send("a")?;
    jobs.message("b").ttl(secs(600)).publish()?;
    jobs.message("c").ttl(secs(60)).publish()?;

    // Only the other queue is looked at, so nothing but the timer can have moved these.
    clock.advance(secs(60) - TICK);
    assert!(heard(&mut expired).is_empty());
    clock.advance(TICK);
    assert_eq!(heard(&mut expired), ["c"]);
    jobs.try_send("d")?;
    clock.advance(secs(540));
    assert_eq!(heard(&mut expired), ["b"]);
    assert_eq!(drain(&jobs), ["a", "d"]);
    Ok(())
}

#[test]
fn the_shorter_of_the_queues_and_the_messages_time_to_live_holds() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").ttl(secs(10)).declare()?;
    jobs.message("longer").ttl(secs(20)).publish()?;
    jobs.message("shorter").ttl(secs(5)).publish()?;
    jobs.send("none")?;
    clock.advance(secs(5));
    assert_eq!(books(&jobs), "2 ready, 1 expired");
    clock.advance(secs(5));
    assert_eq!(books(&jobs), "3 expired");
    Ok(())
}

#[test]
fn a_time_to_live_of_zero_expires_even_if_a_consumer_waits() -> Outcome {
    let jobs = on_manual_clock().0.queue("jobs").declare()?;
    let mut consumer = jobs.subscribe()?;
    let mut receive = Polled::pending(consumer.recv_async());
    assert_eq!(copies(jobs.message(1).ttl(Duration::ZERO).publish()?), (1, 0));
    receive.still_pending();
    assert_eq!(books(&jobs), "1 expired");
    Ok(())
}

#[test]
fn an_expired_body_is_freed_without_anyone_looking() -> Outcome {
    let ((broker, clock), drops) = (on_manual_clock(), Tally::new());
    let jobs = broker.queue("jobs").ttl(secs(2)).declare()?;
    for _ in 0..3 {
        jobs.send(Counted(drops.clone()))?;
        clock.advance(secs(1));
    }
    assert_eq!(drops.get(), 2);
    clock.advance(secs(1));
    assert_eq!(drops.get(), 3);
    Ok(())
}

#[test]
fn a_message_does_not_expire_in_a_consumers_hand_or_once_parked() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").ttl(secs(10)).declare()?;
    fill(&jobs, 1..=4);
    let [acked, requeued, parked, retrying] = take(&jobs);
    parked.reject();
    retrying.retry_after(secs(60));
    clock.advance(secs(10));
    assert_eq!(books(&jobs), "1 parked, 2 unsettled, 1 expired");

    acked.ack();
    requeued.requeue();
    assert_eq!(books(&jobs), "1 parked, 1 acked, 2 expired");
    Ok(())
}

#[test]
fn delayed_messages_come_each_at_its_own_time() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    for (body, delay) in [("a", secs(10)), ("b", secs(1)), ("c", Duration::MAX), ("d", Duration::ZERO)] {
        jobs.message(body).delay(delay).publish()?;
    }
    let steps = [(secs(1) - TICK, "d"), (TICK, "b"), (secs(9) - TICK, ""), (TICK, "a"), (Duration::MAX, "")];
    for (step, expected) in steps {
        clock.advance(step);
        assert_eq!(drain(&jobs).concat(), expected);
    }
    assert_eq!(books(&jobs), "1 delayed, 3 acked");
    Ok(())
}

#[test]
fn a_delayed_message_joins_the_back_when_due() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    jobs.message(1).delay(secs(1)).publish()?;
    jobs.message(2).delay(secs(1)).publish()?;
    jobs.send(3)?;
    clock.advance(secs(1));
    jobs.send(4)?;
    assert_eq!(drain(&jobs), [3, 1, 2, 4]);
    Ok(())
}

#[test]
fn deadlines_in_any_order_fall_due_in_order_of_time() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let mut expired = fanout::<u64>(&broker, "dead").listen("")?;
    let delays = broker.queue("delays").declare()?;
    let lives = broker.queue("lives").dead_letter("dead").declare()?;
    let mut times: Vec<u64> = (1..=300).collect();
    fastrand::Rng::with_seed(9).shuffle(&mut times);
    for time in &times {
        delays.message(*time).delay(secs(*time)).publish()?;
        lives.message(*time).ttl(secs(*time)).publish()?;
    }
    // These leave from all over the order of expiry.
    let received = take::<_, 150>(&lives).map(|delivery| delivery.ack_into_body());
    assert_eq!(received, times[..150]);

    for time in 1..=300 {
        clock.advance(secs(1));
        assert_eq!((drain(&delays), delays.stats().delayed as u64), (vec![time], 300 - time));
        assert_eq!(heard(&mut expired), if received.contains(&time) { vec![] } else { vec![time] });
    }
    Ok(())
}

#[test]
fn retrying_messages_that_expire_out_of_turn_leave_the_others_on_time() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    let mut lives: Vec<u64> = (1..=40).collect();
    fastrand::Rng::with_seed(3).shuffle(&mut lives);
    for (delay, life) in (101..).zip(&lives) {
        jobs.message(delay).ttl(secs(if *life > 30 { 999 } else { *life })).publish()?;
        jobs.try_recv()?.retry_after(secs(delay));
    }
    for gone in 1..=30 {
        clock.advance(secs(1));
        assert_eq!(books(&jobs), format!("{} delayed, {gone} expired", 40 - gone));
    }
    clock.advance(secs(200));
    let survivors = (101..).zip(&lives).filter(|(_, life)| **life > 30).map(|(delay, _)| delay);
    assert_eq!(drain(&jobs), survivors.collect::<Vec<_>>());
    Ok(())
}

#[test]
fn one_advance_plays_each_step_at_its_own_moment() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let stage =
        |name, next| broker.queue::<u8>(name).ttl(secs(10)).dead_letter("").dead_letter_key(next).declare();
    let (first, second, last) = (stage("first", "second")?, stage("second", "last")?, stage("last", "none")?);
    first.send(1)?;
    clock.advance(secs(25));
    assert_eq!([books(&second), books(&last)], ["1 dead-lettered", "1 ready"]);
    clock.advance(secs(5));
    assert_eq!((books(&last), clock.elapsed()), ("1 parked".into(), secs(30)));
    Ok(())
}

#[test]
fn one_clock_drives_several_brokers() -> Outcome {
    let clock = ManualClock::default();
    let queues = [(); 2]
        .map(|()| Broker::builder().clock(clock.clone()).build().unwrap().queue("q").declare().unwrap());
    queues.iter().try_for_each(|queue| queue.message(1).delay(secs(1)).publish().map(drop))?;
    clock.advance(secs(1));
    assert_eq!(queues.each_ref().map(drain), [[1], [1]]);
    Ok(())
}

#[test]
fn huge_durations_mean_never() -> Outcome {
    for broker in [Broker::new(), on_manual_clock().0] {
        for huge in [Duration::MAX, Duration::MAX - TICK, secs(u64::MAX / 2)] {
            let backoff = Backoff::exponential(huge, huge);
            let jobs = broker.temporary_queue().ttl(huge).backoff(backoff).declare()?;
            jobs.message(1).ttl(huge).timeout(huge).publish()?;
            jobs.message(2).delay(huge).publish()?;
            jobs.send(3)?;
            let mut consumer = jobs.subscribe()?;
            consumer.recv_timeout(huge)?.retry();
            consumer.recv_batch_timeout(usize::MAX, huge)?.retry_after(huge);
            assert_eq!(books(&jobs), "3 delayed");
        }
        broker.wait_idle(Duration::MAX)?;
    }
    Ok(())
}

#[test]
fn the_system_clock_fires_an_early_deadline_set_after_a_late_one() -> Outcome {
    let broker = Broker::new();
    let mut expired = fanout::<&str>(&broker, "dead").listen("")?;
    let jobs = broker.queue("jobs").dead_letter("dead").declare()?;
    jobs.message("late").delay(secs(3600)).publish()?;
    for _ in 0..3 {
        jobs.message("early").ttl(ms(2)).publish()?;
        assert_eq!(expired.recv_timeout(PATIENCE)?.into_body(), "early");
    }
    let start = Instant::now();
    jobs.message("delayed").delay(ms(10)).publish()?;
    assert_eq!(jobs.listen()?.recv_timeout(PATIENCE)?.into_body(), "delayed");
    assert!(start.elapsed() >= ms(10));
    Ok(())
}

#[test]
fn a_message_tells_its_own_times_whatever_else_its_envelope_holds() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let news = fanout(&broker, "news");
    let (usual, long) = (Some(Duration::new(7, 999_999_999)), Some(secs(150 * 365 * 86_400)));
    let spans = [(None, None), (usual, None), (None, usual), (long, usual), (long, None), (None, long)];
    for (length, (ttl, delay)) in (1..60).flat_map(|length| spans.map(|spans| (length, spans))) {
        let name = "k".repeat(length);
        let jobs = broker.queue(&name).bind(&news, "").declare()?;
        for (exchange, id) in [("", None), ("", Some("id")), ("news", None), ("news", Some("id"))] {
            let mut message = if exchange.is_empty() { jobs.message(()) } else { news.message(&name, ()) };
            message = ttl.into_iter().fold(message, |message, ttl| message.ttl(ttl));
            message = delay.into_iter().fold(message, |message, delay| message.delay(delay));
            id.into_iter().fold(message.priority(255), |message, id| message.id(id)).publish()?;
            assert_eq!(jobs.stats().delayed, usize::from(delay.is_some()));
            let [got] = <[_; 1]>::try_from(jobs.take_all()).unwrap();
            assert_eq!((got.exchange(), got.routing_key(), got.id()), (exchange, &*name, id));
            assert_eq!((got.ttl(), got.delay(), got.priority()), (ttl, delay, 255));
        }
        jobs.message(()).ttl(secs(1)).publish()?;
        clock.advance(secs(1));
        assert_eq!(books(&jobs), "1 expired, 4 taken");
        broker.delete_queue(&name)?;
    }
    Ok(())
}

/// Runs `test` on the system clock, while the timer's thread is stuck in the `Drop` of an expired body.
fn with_the_timer_held_up(test: fn(&Broker) -> Outcome) -> Outcome {
    struct Stubborn(mpsc::Sender<bool>, Arc<Barrier>);
    impl Drop for Stubborn {
        fn drop(&mut self) {
            let is_timer = std::thread::current().name() == Some("leveret-timer");
            self.0.send(is_timer).unwrap();
            is_timer.then(|| self.1.wait());
        }
    }
    without_hanging(move || {
        let (broker, barrier, (tell, told)) = (Broker::new(), Arc::new(Barrier::new(2)), mpsc::channel());
        let decoy = broker.queue("decoy").ttl(ms(1)).declare()?;
        until(|| decoy.send(Stubborn(tell.clone(), Arc::clone(&barrier))).is_ok() && told.recv().unwrap());
        let outcome = test(&broker);
        barrier.wait();
        outcome
    })
}

fn let_pass(span: Duration) {
    let start = Instant::now();
    until(|| start.elapsed() >= span);
}

#[test]
fn a_late_timer_lets_no_expired_message_reach_a_consumer() -> Outcome {
    with_the_timer_held_up(|broker| {
        let jobs = broker.queue("jobs").declare()?;
        let mut consumer = jobs.subscribe()?;
        // One deadline is nearer than the coarse clock is trusted for, and one is not.
        for ttl in [ms(1), ms(150)] {
            for (body, ttl) in [("before", secs(3600)), ("brief", ttl), ("after", secs(3600))] {
                jobs.message(body).ttl(ttl).publish()?;
            }
            assert_eq!(consumer.try_recv()?.ack_into_body(), "before");
            let_pass(ttl);
            assert_eq!(consumer.try_recv()?.ack_into_body(), "after");
        }
        Ok(())
    })
}

#[test]
fn a_late_timer_leaves_delays_in_the_order_of_their_ends() -> Outcome {
    with_the_timer_held_up(|broker| {
        let jobs = broker.queue("jobs").declare()?;
        let mut ends = Vec::new();
        for delay in [20, 50, 40, 30].map(ms) {
            let before = Instant::now();
            jobs.message(ends.len()).delay(delay).publish()?;
            ends.push(before + delay..Instant::now() + delay + ms(1));
        }
        let_pass(ms(50));
        let order = Vec::from_iter(jobs.take_all().into_iter().map(|message| message.into_body()));
        assert_eq!(order.len(), 4);
        assert!(order.is_sorted_by(|first, next| ends[*first].start < ends[*next].end), "{order:?}");
        Ok(())
    })
}

#[test]
fn a_late_timer_holds_back_no_urgent_message_and_no_retry_whose_time_has_come() -> Outcome {
    with_the_timer_held_up(|broker| {
        let ranked = broker.queue("ranked").max_priority(9).declare()?;
        ranked.send("usual")?;
        ranked.message("urgent").priority(9).delay(ms(5)).publish()?;
        let timed = broker.queue("timed").ttl(secs(3600)).declare()?;
        fill(&timed, ["first", "second"]);
        timed.try_recv()?.retry_after(ms(5));
        let_pass(ms(5));
        assert_eq!((drain(&ranked), drain(&timed)), (vec!["urgent", "usual"], vec!["first", "second"]));
        Ok(())
    })
}

#[test]
fn the_system_clock_ends_no_delay_early_and_keeps_like_delays_in_order() -> Outcome {
    let jobs = Broker::new().queue("jobs").declare()?;
    let delays = [Duration::from_micros(30), ms(1), ms(5)];
    for n in 0..3000 {
        jobs.message((n, Instant::now())).delay(delays[n % 3]).publish()?;
    }
    let (mut listener, mut next) = (jobs.listen()?, [0, 1, 2]);
    for _ in 0..3000 {
        let (n, sent) = listener.recv_timeout(PATIENCE)?.into_body();
        assert!(sent.elapsed() >= delays[n % 3]);
        assert_eq!(n, std::mem::replace(&mut next[n % 3], n + 3));
    }
    Ok(())
}
