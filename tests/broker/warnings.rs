//! What an operator is told through `tracing`, and how often.

use leveret::Backoff;

use crate::log::{logged, logging};
use crate::support::*;

#[test]
fn healthy_traffic_logs_nothing() -> Outcome {
    let (broker, clock) = logging();
    let jobs = broker.queue("healthy").capacity(1).declare()?;
    jobs.send(1)?;
    let mut publish = Polled::pending(jobs.send_async(2));
    clock.advance(secs(4));
    publish.still_pending();
    jobs.try_recv()?.ack();
    publish.woken_with()?;
    jobs.try_recv()?.requeue();
    jobs.try_recv()?.retry();
    clock.advance(secs(1));
    jobs.try_recv()?.discard();

    jobs.send(3)?;
    let of_a_deleted_queue = jobs.try_recv()?;
    broker.delete_queue("healthy")?;
    drop(of_a_deleted_queue);
    assert_eq!(logged(jobs.name()), [""; 0]);
    Ok(())
}

#[test]
fn a_dropped_delivery_is_warned_of_at_most_every_ten_seconds() -> Outcome {
    let (broker, clock) = logging();
    let jobs = broker.queue("forgetful").backoff(Backoff::fixed(secs(0))).declare()?;
    let warning = |fields| {
        "WARN leveret: a delivery was dropped unsettled and counts as a failed attempt; call `ack` when its work is done "
            .to_owned()
            + fields
    };
    jobs.send(())?;
    (0..3).try_for_each(|_| jobs.try_recv().map(drop))?;
    clock.advance(secs(10) - TICK);
    drop(jobs.try_recv()?);
    assert_eq!(logged(jobs.name()), [warning("attempt=1 suppressed=0")]);

    for (step, fields) in [(TICK, "attempt=5 suppressed=3"), (secs(10), "attempt=6 suppressed=0")] {
        clock.advance(step);
        drop(jobs.try_recv()?);
        assert_eq!(logged(jobs.name()), [warning(fields)]);
    }
    Ok(())
}

#[test]
fn a_publisher_blocked_for_five_seconds_is_warned_of() -> Outcome {
    let (broker, clock) = logging();
    let jobs = broker.queue("stuck").capacity(1).declare()?;
    jobs.send(1)?;
    let brief = Polled::pending(jobs.message(2).timeout(secs(5)).publish_async());
    let mut publish = Polled::pending(jobs.send_async(3));
    clock.advance(secs(5));
    assert!(brief.woken_with().is_err() && logged(jobs.name()).is_empty() && publish.wakes() > 0);

    publish.still_pending();
    let warning = "WARN leveret: a publisher is blocked: queue \"stuck\" is still full after 5s (capacity 1: 1 ready, \
                   0 consumers); start a consumer, or raise the capacity suppressed=0";
    assert_eq!(logged(jobs.name()), [warning]);
    Ok(())
}

#[test]
fn a_failure_a_panic_and_parking_do_not_silence_one_another() -> Outcome {
    let (broker, _clock) = logging();
    let jobs = broker.queue("failing").max_attempts(1).declare()?;
    fill(&jobs, [false, false, true]);
    let _workers =
        jobs.handle(1, |panics| if *panics.body() { panic!("boom") } else { Err("two\nlines") })?;
    broker.shutdown(PATIENCE);
    assert_eq!(
        logged(jobs.name()),
        [
            r#"WARN leveret: a callback failed attempt=1 error="two\nlines" suppressed=0"#,
            "WARN leveret: a message was parked: it failed on attempt 1 of 1, and the queue has no dead-letter \
             exchange; see `take_parked` and `replay_parked` error=\"two\\nlines\" suppressed=0",
            r#"WARN leveret: a callback failed attempt=1 error="panicked: boom" suppressed=0"#,
        ]
    );
    Ok(())
}

#[test]
fn a_broker_dropped_with_messages_in_it_warns_unless_a_shutdown_has_reported_them() -> Outcome {
    for (name, bodies, shut_down) in [("lost", 4, false), ("empty", 0, false), ("reported", 4, true)] {
        let (broker, _clock) = logging();
        let jobs = broker.queue(name).declare()?;
        fill(&jobs, 0..bodies);
        _ = jobs.try_recv().map(|job| job.reject());
        fill(&jobs, 0..bodies);
        shut_down.then(|| broker.shutdown(secs(0)));
        drop((broker, jobs));

        let lines = logged(name);
        let losses: Vec<_> = lines.iter().filter(|line| !line.contains("was parked")).collect();
        assert_eq!(losses.len(), usize::from(name == "lost"), "{lines:?}");
        assert!(losses.iter().all(|line| line.ends_with("=8")), "{lines:?}");
    }
    Ok(())
}
