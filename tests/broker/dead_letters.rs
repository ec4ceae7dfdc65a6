//! Dead letters reach their queues, or else are parked. None is lost.

use std::sync::mpsc;

use leveret::{Broker, DeathReason, ExchangeKind, Message, Obstacle, Overflow, Queue, QueueBuilder};

use crate::support::*;

fn deaths<T>(message: &Message<T>) -> Vec<String> {
    message
        .deaths()
        .iter()
        .map(|death| format!("{} {} x{}", death.queue, death.reason, death.count))
        .collect()
}

/// A queue whose dead letters go straight to the queue `next`.
fn feeding<T: Send + 'static>(broker: &Broker, name: &str, next: &str) -> QueueBuilder<T> {
    broker.queue(name).dead_letter("").dead_letter_key(next)
}

fn obstacles<T: Send + 'static>(queue: &Queue<T>) -> Vec<Obstacle> {
    queue.take_parked().iter().map(|message| message.parking().unwrap().obstacle).collect()
}

#[test]
fn a_dead_letter_keeps_its_key_and_headers_and_loses_its_deadlines() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let dead = broker.exchange::<i32>("dead").internal().declare(ExchangeKind::Topic)?;
    let failed = broker.queue("failed").bind(&dead, "eu.*").declare()?;
    let work = fanout(&broker, "work");
    let jobs = broker.queue("jobs").bind(&work, "").dead_letter("dead").declare()?;
    work.message("eu.paid", 7).header("a", 1).priority(3).id("m").ttl(secs(9)).delay(secs(1)).publish()?;
    clock.advance(secs(1));
    jobs.try_recv()?.with_error("declined").reject();
    clock.advance(secs(60));

    let letter = failed.try_recv()?;
    assert_eq!((letter.exchange(), letter.routing_key(), letter.redelivered()), ("dead", "eu.paid", false));
    assert_eq!((letter.header("a"), letter.priority(), letter.id()), (Some(&1.into()), 3, Some("m")));
    assert_eq!((letter.ttl(), letter.delay(), letter.last_error()), (None, None, Some("declined")));
    assert_eq!(deaths(&letter), ["jobs rejected x1"]);
    assert_eq!((books(&jobs), traffic(&broker, "dead")), ("1 dead-lettered".into(), (1, 1, 0)));
    Ok(())
}

#[test]
fn each_reason_is_recorded_and_a_discard_or_purge_makes_no_letter() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let failed = broker.queue::<u8>("failed").declare()?;
    let jobs = feeding::<u8>(&broker, "jobs", "failed").capacity(1).overflow(Overflow::DropOldest);
    let jobs = jobs.max_attempts(1).ttl(secs(1)).declare()?;
    fill(&jobs, [1, 2]);
    jobs.try_recv()?.retry();
    jobs.send(3)?;
    clock.advance(secs(1));
    jobs.send(4)?;
    jobs.try_recv()?.discard();
    jobs.send(5)?;
    jobs.purge()?;

    let reasons = take(&failed).map(|letter| deaths(&letter).concat());
    assert_eq!(reasons, ["jobs maxlen x1", "jobs delivery_limit x1", "jobs expired x1"]);
    assert_eq!((books(&jobs), jobs.listen()?.missed()), ("1 discarded, 1 purged, 3 dead-lettered".into(), 1));
    Ok(())
}

#[test]
fn a_retry_loop_through_a_waiting_queue_goes_on_and_counts_its_rounds() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let work = feeding(&broker, "work", "wait").declare()?;
    feeding::<&str>(&broker, "wait", "work").ttl(secs(1)).declare()?;
    work.send("job")?;
    work.try_recv()?.reject();
    for round in 1..=5 {
        assert!(work.try_recv().is_err());
        clock.advance(secs(1));
        let job = work.try_recv()?;
        assert_eq!(deaths(&job), [format!("wait expired x{round}"), format!("work rejected x{round}")]);
        job.reject();
    }
    Ok(())
}

#[test]
fn a_dead_letter_is_copied_to_every_matching_queue_or_to_none() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let dead = fanout::<i32>(&broker, "dead");
    let [roomy, tight] =
        [("a", 9), ("b", 1)].map(|(name, size)| broker.queue(name).capacity(size).bind(&dead, ""));
    let (roomy, tight) = (roomy.declare()?, tight.declare()?);
    let jobs = broker.queue("jobs").dead_letter("dead").declare()?;
    fill(&jobs, [1, 2]);
    take::<_, 2>(&jobs).into_iter().for_each(|job| job.reject());
    assert_eq!([drain(&roomy), drain(&tight)], [[1], [1]]);

    clock.advance(secs(1));
    assert_eq!([drain(&roomy), drain(&tight)], [[2], [2]]);
    assert_eq!(traffic(&broker, "dead"), (2, 4, 0));
    Ok(())
}

#[test]
fn a_dead_letter_with_no_route_is_parked_until_replayed() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").dead_letter("dead").declare()?;
    fill(&jobs, [1, 2, 3]);
    jobs.try_recv()?.reject();
    let dead = fanout::<i32>(&broker, "dead");
    jobs.try_recv()?.reject();
    assert_eq!(traffic(&broker, "dead"), (1, 0, 1));
    assert_eq!(obstacles(&jobs), [Obstacle::NoRoute; 2]);

    jobs.try_recv()?.reject();
    let mut failed = dead.listen("")?;
    clock.advance(secs(3600));
    assert_eq!((heard(&mut failed), jobs.replay_parked()), (vec![], 1));
    let replayed = jobs.try_recv()?;
    assert_eq!((replayed.exchange(), deaths(&replayed)), ("", vec![]));
    replayed.reject();
    assert_eq!(heard(&mut failed), [3]);
    Ok(())
}

#[test]
fn dead_letters_parked_for_want_of_room_move_by_themselves_in_order() -> Outcome {
    for overflow in [Overflow::Block, Overflow::DropNewest] {
        let (broker, clock) = on_manual_clock();
        let failed = broker.queue::<usize>("failed").capacity(1).overflow(overflow).declare()?;
        let jobs = feeding(&broker, "jobs", "failed").capacity(4).max_weight(99, |job| *job).declare()?;
        fill(&jobs, [2, 3, 5, 7]);
        take::<_, 4>(&jobs).into_iter().for_each(|job| job.reject());
        clock.advance(secs(3600));
        assert_eq!((books(&jobs), jobs.stats().weight), ("3 parked, 1 dead-lettered".into(), 15));

        for (expected, weight_left) in [(2, 12), (3, 7), (5, 0), (7, 0)] {
            let letter = failed.try_recv()?;
            assert_eq!(deaths(&letter), ["jobs rejected x1"]);
            assert_eq!(letter.ack_into_body(), expected);
            clock.advance(secs(1));
            assert_eq!(jobs.stats().weight, weight_left);
        }
        assert_eq!([books(&jobs), books(&failed)], ["4 dead-lettered", "4 acked"]);
        fill(&jobs, [99, 0, 0, 0]);
    }
    Ok(())
}

#[test]
fn a_parked_dead_letter_is_tried_again_after_about_a_tenth_of_a_second() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let failed = broker.queue("failed").capacity(1).declare()?;
    failed.send(0)?;
    let jobs = feeding(&broker, "jobs", "failed").declare()?;
    fill(&jobs, [1, 2]);
    jobs.try_recv()?.reject();
    clock.advance(ms(90));
    jobs.try_recv()?.reject();
    assert_eq!(drain(&failed), [0]);
    clock.advance(ms(20));
    assert_eq!((drain(&failed), obstacles(&jobs)), (vec![1], vec![Obstacle::TargetFull]));
    Ok(())
}

#[test]
fn a_parked_dead_letter_keeps_its_room_while_it_is_tried_again() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let failed = broker.queue("failed").capacity(1).declare()?;
    failed.send(0)?;
    let by_count = feeding(&broker, "by count", "failed").capacity(1).declare()?;
    let by_weight = feeding(&broker, "by weight", "failed").max_weight(9, |job| *job).declare()?;
    for jobs in [by_count, by_weight] {
        jobs.send(5_usize)?;
        jobs.try_recv()?.reject();
        let publish = Polled::pending(jobs.send_async(5));
        clock.advance(secs(1));
        assert_eq!(publish.wakes(), 0);
    }
    Ok(())
}

#[test]
fn a_target_that_can_never_take_a_dead_letter_leaves_it_parked() -> Outcome {
    let broker = Broker::new();
    broker.queue::<String>("wrong type").declare()?;
    broker.queue("too small").max_weight(1, |job: &usize| *job).declare()?;
    broker.queue("panics").ordered_by(|_: &usize| -> u8 { panic!("no key") }).declare()?;
    let cases = [
        ("wrong type", Obstacle::TargetRefused),
        ("too small", Obstacle::TargetRefused),
        ("panics", Obstacle::Panicked),
        ("missing", Obstacle::NoRoute),
    ];
    for (target, obstacle) in cases {
        let jobs = feeding(&broker, &format!("to {target}"), target).declare()?;
        jobs.send(5_usize)?;
        jobs.try_recv()?.reject();
        assert_eq!(obstacles(&jobs), [obstacle], "{target}");
    }
    Ok(())
}

#[test]
fn a_body_that_cannot_be_cloned_is_dead_lettered_to_one_queue() -> Outcome {
    struct Unique(u8);
    let broker = Broker::new();
    let failed = broker.queue::<Unique>("failed").declare()?;
    let jobs = broker.queue("jobs").dead_letter("amq.fanout").declare()?;
    broker.bind("failed", "amq.fanout", "")?;
    fill(&jobs, [Unique(1), Unique(2)]);
    jobs.try_recv()?.reject();
    assert_eq!(failed.try_recv()?.ack_into_body().0, 1);

    broker.queue::<Unique>("second").declare()?;
    broker.bind("second", "amq.fanout", "")?;
    jobs.try_recv()?.reject();
    assert_eq!(obstacles(&jobs), [Obstacle::NeedsClone]);
    Ok(())
}

#[test]
fn a_cycle_that_no_consumer_takes_part_in_ends_parked() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let ping = feeding(&broker, "ping", "pong").ttl(secs(1)).declare()?;
    let pong = feeding::<u8>(&broker, "pong", "ping").ttl(secs(1)).declare()?;
    ping.send(1_u8)?;
    clock.advance(secs(3600));
    assert_eq!([books(&ping), books(&pong)], ["1 dead-lettered", "1 parked"]);
    let parking = *pong.take_parked()[0].parking().unwrap();
    assert_eq!(
        (parking.reason, parking.obstacle, parking.attempts),
        (DeathReason::Expired, Obstacle::Cycle, 0)
    );
    Ok(())
}

#[test]
fn a_queue_outside_a_cycle_still_gets_the_dead_letter() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let dead = fanout::<i32>(&broker, "dead");
    let mut outside = dead.listen("")?;
    let looping = broker.queue("looping").bind(&dead, "").dead_letter("dead").ttl(secs(1)).declare()?;
    looping.send(1)?;
    clock.advance(secs(3600));
    assert_eq!((heard(&mut outside), books(&looping)), (vec![1], "1 dead-lettered".into()));
    Ok(())
}

#[test]
fn two_full_queues_that_evict_into_each_other_stay_bounded() -> Outcome {
    without_hanging(|| {
        let broker = Broker::new();
        let lossy =
            |name, next| feeding(&broker, name, next).capacity(3).overflow(Overflow::DropOldest).declare();
        let (east, west) = (lossy("east", "west")?, lossy("west", "east")?);
        for number in 0..100 {
            [&east, &west][number % 2].send(number)?;
        }
        let (east, west) = (east.stats(), west.stats());
        [east, west].into_iter().for_each(|stats| _ = terms(stats));
        assert_eq!((east.held(), west.held(), east.dropped + west.dropped), (3, 3, 94));
        assert_eq!(east.accepted + west.accepted, 100 + east.dead_lettered + west.dead_lettered);
        Ok(())
    })
}

#[test]
fn evictions_run_down_a_chain_of_ten_thousand_queues_on_a_flat_stack() -> Outcome {
    without_hanging(|| {
        let broker = Broker::new();
        let link = |index: usize| {
            let link = feeding(&broker, &index.to_string(), &(index + 1).to_string());
            let link = link.capacity(1).overflow(Overflow::DropOldest).declare().unwrap();
            fill(&link, [index + 1]);
            link
        };
        let chain: Vec<_> = (0..10_000).map(link).collect();
        chain[0].send(0)?;
        assert_eq!(books(&chain[5000]), "1 ready, 1 dead-lettered");
        assert_eq!(books(&chain[9999]), "1 ready, 1 dropped");
        assert!(chain.iter().flat_map(drain).eq(0..10_000));
        Ok(())
    })
}

#[test]
fn only_an_evicted_message_is_dropped_when_its_target_is_full() -> Outcome {
    let broker = Broker::new();
    broker.queue("failed").capacity(1).declare()?.send(0)?;
    let jobs = feeding(&broker, "jobs", "failed").capacity(2).overflow(Overflow::DropOldest).declare()?;
    fill(&jobs, [1, 2, 3]);
    jobs.try_recv()?.reject();
    assert_eq!(books(&jobs), "1 ready, 1 parked, 1 dropped");
    Ok(())
}

#[test]
fn dead_letters_still_move_once_every_handle_is_gone() -> Outcome {
    let broker = Broker::new();
    let mut failed = broker.queue::<u8>("failed").declare()?.listen()?;
    let jobs = feeding(&broker, "jobs", "failed").declare()?;
    jobs.send(1_u8)?;
    let delivery = jobs.try_recv()?;
    drop((broker, jobs));
    delivery.reject();
    assert_eq!(heard(&mut failed), [1]);
    Ok(())
}

#[test]
fn a_full_queue_lets_in_only_its_own_dead_letters_and_only_once_it_is_jammed() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = feeding(&broker, "jobs", "review").capacity(2).declare()?;
    let review = feeding::<i32>(&broker, "review", "jobs").capacity(1).declare()?;
    let stranger = feeding(&broker, "stranger", "jobs").declare()?;
    for body in [1, 2] {
        jobs.send(body)?;
        jobs.try_recv()?.reject();
    }
    jobs.send(3)?;
    review.try_recv()?.reject();
    assert_eq!(books(&review), "1 parked", "a consumer of jobs can still make room");

    jobs.try_recv()?.reject();
    stranger.send(4)?;
    stranger.try_recv()?.reject();
    assert_eq!(obstacles(&stranger), [Obstacle::TargetFull]);
    clock.advance(secs(1));
    assert_eq!(drain(&jobs), [1]);
    Ok(())
}

#[test]
fn only_dead_letters_that_wait_for_room_are_tried_again_or_waited_for() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = feeding(&broker, "jobs", "failed").declare()?;
    fill(&jobs, [1, 2, 3, 4]);
    jobs.try_recv()?.reject();
    let failed = broker.queue::<i32>("failed").capacity(1).declare()?;
    take::<_, 3>(&jobs).into_iter().for_each(|job| job.reject());
    assert_eq!(drain(&failed), [2]);
    clock.advance(secs(1));
    assert_eq!(drain(&failed), [3]);

    assert!(broker.wait_idle(secs(0)).is_err());
    assert_eq!(obstacles(&jobs), [Obstacle::NoRoute, Obstacle::TargetFull]);
    Ok(broker.wait_idle(secs(0))?)
}

#[test]
fn the_broker_is_not_idle_while_a_parked_dead_letter_is_tried_again() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let (sender, idle) = mpsc::channel();
    let observer = broker.clone();
    let look = move |_: &u8| _ = sender.send(observer.wait_idle(secs(0)).is_ok());
    let failed = broker.queue("failed").capacity(1).ordered_by(look).declare()?;
    let jobs = feeding(&broker, "jobs", "failed").declare()?;
    fill(&jobs, [1_u8, 2]);
    take::<_, 2>(&jobs).into_iter().for_each(|job| job.reject());
    assert_eq!(drain(&failed), [1]);
    clock.advance(secs(1));
    assert_eq!(Vec::from_iter(idle.try_iter()), [false; 3]);
    Ok(())
}

#[test]
fn hundreds_of_dead_letters_get_through_a_small_queue_in_order() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let failed = broker.queue::<i32>("failed").capacity(100).declare()?;
    let jobs = feeding(&broker, "jobs", "failed").declare()?;
    fill(&jobs, 0..400);
    jobs.subscribe()?.recv_batch(400)?.reject();
    for first in [0, 100, 200, 300] {
        assert_eq!(drain(&failed), Vec::from_iter(first..first + 100));
        clock.advance(ms(110));
    }
    Ok(())
}

#[test]
fn thousands_of_dead_letters_that_wait_for_room_are_tried_again_more_rarely() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let failed = broker.queue::<i32>("failed").capacity(1).declare()?;
    let jobs = feeding(&broker, "jobs", "failed").capacity(3000).declare()?;
    fill(&jobs, 0..3000);
    jobs.subscribe()?.recv_batch(3000)?.reject();
    let moved = [ms(101), ms(10), ms(100), ms(0)].map(|step| (drain(&failed), clock.advance(step)).0);
    assert_eq!(moved, [vec![0], vec![1], vec![], vec![2]]);
    Ok(())
}

#[test]
fn a_purge_misses_no_parked_letter_though_the_next_try_falls_due_meanwhile() -> Outcome {
    struct AdvancesWhenDropped(leveret::ManualClock);
    impl Drop for AdvancesWhenDropped {
        fn drop(&mut self) {
            self.0.advance(secs(1));
        }
    }

    let (broker, clock) = on_manual_clock();
    let full = broker.queue::<Option<AdvancesWhenDropped>>("full").capacity(1).declare()?;
    let jobs = feeding(&broker, "jobs", "full").declare()?;
    full.send(None)?;
    fill(&jobs, (0..600).map(|number| (number == 0).then(|| AdvancesWhenDropped(clock.clone()))));
    jobs.subscribe()?.recv_batch(600)?.reject();

    assert_eq!((jobs.purge()?, books(&jobs).as_str()), (600, "600 purged"));
    Ok(())
}
