//! What each `Failure` does to its message, on threads and in tasks alike.

use std::time::Duration;

use leveret::{Backoff, Failure, Message, Queue};

use crate::support::*;

type Case = (fn() -> Failure, &'static str, Option<Duration>);

/// Each failure, the books after it, and when the message comes again.
const CASES: [Case; 6] = [
    (|| "broken".into(), "1 delayed", Some(secs(10))),
    (|| Failure::retry("broken"), "1 delayed", Some(secs(10))),
    (|| Failure::retry_after(secs(3), "broken"), "1 delayed", Some(secs(3))),
    (|| Failure::reject("broken"), "1 parked", None),
    (|| Failure::discard("broken"), "1 discarded", None),
    (|| Failure::postpone(secs(7)), "1 delayed", Some(secs(7))),
];

fn check_each(handle_once: impl Fn(&Queue<u8>, fn() -> Failure) -> Outcome) -> Outcome {
    for (failure, expected, wait) in CASES {
        let (broker, clock) = on_manual_clock();
        let jobs = broker.queue("jobs").backoff(Backoff::fixed(secs(10)).jitter(false)).declare()?;
        jobs.send(1)?;
        handle_once(&jobs, failure)?;
        assert_eq!(books(&jobs), expected, "{:?}", failure());
        let is_postponed = jobs.stats().scheduled == 1;
        assert_eq!(is_postponed, wait == Some(secs(7)));
        if let Some(wait) = wait {
            clock.advance(wait - TICK);
            assert!(jobs.try_recv().is_err());
            clock.advance(TICK);
            let again = jobs.listen()?.try_recv()?;
            let expected = if is_postponed { (1, None) } else { (2, Some("broken")) };
            assert_eq!((again.attempt(), again.last_error()), expected);
        }
        assert!(jobs.take_parked().iter().all(|parked| parked.last_error() == Some("broken")));
    }
    Ok(())
}

#[test]
fn a_callback_settles_its_message_as_its_failure_says() -> Outcome {
    check_each(|jobs, failure| {
        let _workers = jobs.handle(1, move |_| Err(failure()))?;
        until(|| jobs.stats().ready == 0);
        Ok(())
    })
}

#[test]
fn an_async_handler_settles_its_message_as_its_failure_says() -> Outcome {
    check_each(|jobs, failure| {
        Polled::pending(jobs.handle_async(1, async |_| Err(failure()))?.run());
        Ok(())
    })
}

#[test]
fn code_that_is_generic_over_a_displayed_error_can_still_handle() -> Outcome {
    fn start<E: std::fmt::Display + 'static>(jobs: &Queue<u8>, callback: fn(&Message<u8>) -> Result<(), E>) {
        let _workers = jobs.handle::<E>(1, callback).unwrap();
        until(|| jobs.stats().parked == 1);
    }
    let jobs = leveret::Broker::new().queue("jobs").max_attempts(1).declare()?;
    jobs.send(1)?;
    start(&jobs, |_| Err(anyhow::anyhow!("no disk").context("saving")));
    assert_eq!(jobs.take_parked()[0].last_error(), Some("saving: no disk"));
    Ok(())
}

#[test]
fn postponing_spends_no_attempt_and_lengthens_no_backoff() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let backoff = Backoff::exponential(secs(1), secs(1000)).jitter(false);
    let jobs = broker.queue("jobs").max_attempts(2).backoff(backoff).declare()?;
    jobs.send(1)?;
    for _ in 0..5 {
        jobs.try_recv()?.postpone(secs(60));
        clock.advance(secs(60));
    }
    jobs.try_recv()?.retry();
    clock.advance(secs(1));
    assert_eq!((jobs.listen()?.try_recv()?.attempt(), jobs.stats().retried), (2, 1));
    Ok(())
}

#[test]
fn a_postponed_message_frees_its_room_and_keeps_its_place_and_key() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue::<(u8, u8)>("jobs").capacity(2).ordered_by(|job| job.0).declare()?;
    fill(&jobs, [(1, 1), (1, 2)]);
    jobs.try_recv()?.postpone(secs(60));
    fill(&jobs, [(2, 1)]);
    assert_eq!(drain(&jobs), [(2, 1)]);
    clock.advance(secs(60));
    assert_eq!(drain(&jobs), [(1, 1), (1, 2)]);
    Ok(())
}
