//! Messages published with a delay: their own bound, and what happens when they fall due.

use leveret::{Broker, Error, Overflow, Queue};

use crate::support::*;

fn schedule<T: Send + 'static>(queue: &Queue<T>, body: T, delay: u64) -> (usize, usize) {
    copies(queue.message(body).delay(secs(delay)).timeout(secs(0)).publish().unwrap())
}

#[test]
fn reminders_for_tomorrow_never_shut_out_a_job_for_now() -> Outcome {
    let (broker, _clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    (0..10_000).for_each(|reminder| _ = schedule(&jobs, reminder, 86_400));
    let (tell, handled) = crossbeam_channel::unbounded();
    let _workers = jobs.handle(1, move |job| tell.send(*job.body()))?;
    jobs.try_send(-1)?;
    assert_eq!(handled.recv_timeout(PATIENCE)?, -1);
    assert_eq!(
        (jobs.stats().scheduled, jobs.stats().max_delayed, jobs.stats().depth()),
        (10_000, 100_000, 0)
    );
    Ok(())
}

#[test]
fn the_statistics_tell_scheduled_from_retrying() -> Outcome {
    let (broker, _clock) = on_manual_clock();
    let jobs = broker.queue("jobs").capacity(1).declare()?;
    jobs.send(0)?;
    jobs.try_recv()?.retry();
    (1..3).for_each(|job| _ = schedule(&jobs, job, 1));
    let stats = jobs.stats();
    assert_eq!(
        (stats.scheduled, stats.retrying, stats.delayed, stats.depth(), stats.held()),
        (2, 1, 3, 1, 3)
    );
    assert!(matches!(jobs.try_send(3).unwrap_err().error(), Error::Full { .. }));
    Ok(())
}

#[test]
fn a_queue_with_only_scheduled_messages_is_not_empty() -> Outcome {
    let (broker, _clock) = on_manual_clock();
    schedule(&broker.queue("jobs").declare()?, 1, 1);
    assert!(matches!(
        broker.delete_queue_if("jobs", leveret::DeleteIf::Empty),
        Err(Error::NotEmpty { held: 1, .. })
    ));
    Ok(())
}

#[test]
fn a_publisher_that_waits_at_one_bound_holds_up_nobody_at_the_other() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").capacity(1).max_delayed(1).declare()?;
    schedule(&jobs, "first", 1);
    let later = Polled::pending(jobs.message("second").delay(secs(2)).publish_async());
    jobs.try_send("now")?;
    assert_eq!((drain(&jobs), later.wakes()), (vec!["now"], 0));
    clock.advance(secs(1));
    later.woken_with()?;

    jobs.purge()?;
    jobs.send("now")?;
    let _blocked = Polled::pending(jobs.send_async("blocked"));
    assert_eq!((schedule(&jobs, "third", 1), jobs.stats().blocked_publishers), ((1, 0), 1));
    Ok(())
}

#[test]
fn at_max_delayed_the_overflow_policy_applies_among_scheduled_messages_only() -> Outcome {
    for (overflow, receipt, kept) in
        [(Overflow::DropOldest, (1, 0), [0, 2, 3]), (Overflow::DropNewest, (0, 1), [0, 1, 2])]
    {
        let (broker, clock) = on_manual_clock();
        let jobs = broker.queue("jobs").capacity(3).max_delayed(2).overflow(overflow).declare()?;
        jobs.send(0)?;
        assert_eq!([1, 2, 3].map(|job| schedule(&jobs, job, 1)), [(1, 0), (1, 0), receipt]);
        clock.advance(secs(1));
        assert_eq!((drain(&jobs), books(&jobs)), (kept.into(), "3 acked, 1 dropped".into()));
    }
    Ok(())
}

#[test]
fn a_full_queue_evicts_no_scheduled_message() -> Outcome {
    let (broker, _clock) = on_manual_clock();
    let jobs = broker.queue("jobs").capacity(1).overflow(Overflow::DropOldest).declare()?;
    schedule(&jobs, 0, 1);
    fill(&jobs, 1..4);
    assert_eq!((drain(&jobs), books(&jobs)), (vec![3], "1 delayed, 1 acked, 2 dropped".into()));
    Ok(())
}

#[test]
fn a_message_that_falls_due_in_a_full_queue_waits_for_room_and_evicts_nothing() -> Outcome {
    for overflow in [Overflow::Block, Overflow::DropOldest, Overflow::DropNewest] {
        let (broker, clock) = on_manual_clock();
        let jobs = broker.queue("jobs").capacity(2).overflow(overflow).declare()?;
        fill(&jobs, [1, 2]);
        for (job, delay) in [(5, 3), (3, 1), (4, 2)] {
            schedule(&jobs, job, delay);
        }
        clock.advance(secs(3));
        assert_eq!((books(&jobs), jobs.stats().scheduled), ("2 ready, 3 delayed".into(), 3));
        jobs.try_recv()?.ack();
        assert_eq!(books(&jobs), "2 ready, 2 delayed, 1 acked");
        assert_eq!(drain(&jobs), [2, 3, 4, 5]);
    }
    Ok(())
}

#[test]
fn a_due_message_gets_room_before_a_blocked_publisher() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").capacity(1).declare()?;
    jobs.send("first")?;
    schedule(&jobs, "due", 1);
    let blocked = Polled::pending(jobs.send_async("blocked"));
    clock.advance(secs(1));
    assert_eq!(drain(&jobs), ["first", "due"]);
    blocked.woken_with()?;
    Ok(())
}

#[test]
fn parked_messages_keep_no_due_message_out_of_a_closed_queue() -> Outcome {
    for overflow in [Overflow::Block, Overflow::DropOldest] {
        let (broker, clock) = on_manual_clock();
        let jobs = broker.queue("jobs").capacity(1).overflow(overflow).declare()?;
        jobs.send("parked")?;
        jobs.try_recv()?.reject();
        schedule(&jobs, "due", 1);
        clock.advance(secs(1));
        broker.close();
        assert_eq!((drain(&jobs), books(&jobs)), (vec!["due"], "1 parked, 1 acked".into()));
    }
    Ok(())
}

#[test]
fn max_weight_counts_scheduled_messages() -> Outcome {
    let (broker, _clock) = on_manual_clock();
    let jobs = broker.queue("jobs").max_weight(10, |weight: &usize| *weight).declare()?;
    schedule(&jobs, 8, 1);
    assert_eq!(
        jobs.try_send(3).unwrap_err().to_string(),
        "queue \"jobs\" is full (capacity 10000, weight 8 of 10: 0 ready, 1 scheduled, 0 consumers); \
         wait for the scheduled messages, or raise `max_weight`"
    );
    Ok(())
}

#[test]
fn a_time_to_live_starts_when_the_delay_ends() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").ttl(secs(3600)).declare()?;
    ["delivered", "expired"].into_iter().for_each(|job| _ = schedule(&jobs, job, 86_400));
    jobs.message("brief").ttl(secs(1)).delay(secs(86_400)).publish()?;
    clock.advance(secs(86_400));
    assert_eq!(books(&jobs), "3 ready");
    clock.advance(secs(3600) - TICK);
    assert_eq!(
        (jobs.try_recv()?.ack_into_body(), books(&jobs)),
        ("delivered", "1 ready, 1 acked, 1 expired".into())
    );
    clock.advance(TICK);
    assert_eq!(books(&jobs), "1 acked, 2 expired");
    Ok(())
}

#[test]
fn max_delayed_is_checked_like_any_option() -> Outcome {
    let broker = Broker::new();
    let declare = |limit| broker.queue::<u8>("jobs").capacity(2).max_delayed(limit).declare();
    assert!(matches!(declare(0), Err(Error::InvalidOption { option: "max_delayed", .. })));
    broker.queue::<u8>("jobs").capacity(2).declare()?;
    declare(20)?;
    assert!(matches!(declare(21), Err(Error::Conflict { option: "max_delayed", .. })));
    assert_eq!(broker.queue::<u8>("huge").capacity(usize::MAX).declare()?.stats().max_delayed, usize::MAX);
    Ok(())
}

#[test]
fn a_postponed_message_that_falls_due_in_a_full_queue_waits_for_room_and_then_has_its_old_place() -> Outcome {
    for overflow in [Overflow::Block, Overflow::DropOldest] {
        let (broker, clock) = on_manual_clock();
        let jobs = broker.queue("jobs").capacity(2).overflow(overflow).declare()?;
        jobs.send(1)?;
        jobs.try_recv()?.postpone(secs(1));
        fill(&jobs, [2, 3]);
        clock.advance(secs(1));
        assert_eq!((books(&jobs).as_str(), drain(&jobs)), ("2 ready, 1 delayed", vec![2, 1, 3]));
    }
    Ok(())
}

#[test]
fn a_postponement_beyond_the_bound_takes_capacity_and_evicts_no_scheduled_message() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").capacity(2).max_delayed(1).overflow(Overflow::DropOldest).declare()?;
    jobs.message(1).delay(secs(60)).publish()?;
    jobs.send(2)?;
    jobs.try_recv()?.postpone(secs(1));
    assert_eq!(books(&jobs), "2 delayed");
    fill(&jobs, [3, 4]);
    clock.advance(secs(60));
    assert_eq!(drain(&jobs), [2, 4, 1]);
    Ok(())
}
