//! Errors and warnings name the real cause.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use leveret::{Broker, Error, ExchangeKind, Obstacle};

use crate::log::{logged, logging};
use crate::support::*;

#[test]
fn a_queue_that_is_full_of_failing_retries_says_so_with_the_last_error() -> Outcome {
    let (broker, _clock) = on_manual_clock();
    let emails = broker.queue("emails").capacity(2).declare()?;
    fill(&emails, [1, 2]);
    ["timed out", "no\nserver"]
        .into_iter()
        .try_for_each(|error| emails.try_recv().map(|job| job.with_error(error).retry()))?;
    assert_eq!(
        emails.try_send(3).unwrap_err().to_string(),
        "queue \"emails\" is full (capacity 2: 0 ready, 2 retrying, 0 consumers); its messages keep failing, \
         last with \"no\\nserver\": fix that failure, lower `max_attempts`, or raise the capacity"
    );
    Ok(())
}

#[test]
fn a_queue_that_is_full_of_scheduled_messages_names_max_delayed() -> Outcome {
    let (broker, _clock) = on_manual_clock();
    let jobs = broker.queue("jobs").max_delayed(1).declare()?;
    let schedule = || jobs.message(()).delay(secs(1)).timeout(secs(0)).publish();
    schedule()?;
    assert_eq!(
        schedule().unwrap_err().to_string(),
        "queue \"jobs\" is full (max_delayed 1: 1 scheduled); wait until some are due, or raise `max_delayed`"
    );
    Ok(())
}

#[test]
fn a_full_listener_is_named_by_its_exchange_and_binding() -> Outcome {
    let broker = Broker::builder().capacity(1).build()?;
    let logs = broker.exchange("logs").declare(ExchangeKind::Topic)?;
    let listener = logs.listen("*.error")?;
    logs.publish("db.error", 1)?;
    assert_eq!(
        logs.try_publish("db.error", 2).unwrap_err().to_string().replace(listener.queue(), "…"),
        "queue \"…\", which listens to \"*.error\" on exchange \"logs\", is full (capacity 1: 1 ready, 1 consumer); \
         a listener has fallen behind: receive from it, drop it, use `listen_latest`, or raise the capacity"
    );
    Ok(())
}

#[test]
fn a_blocking_send_that_starves_its_own_runtime_is_told_of_send_async() -> Outcome {
    let (broker, clock) = logging();
    let jobs = broker.queue("starved").capacity(1).declare()?;
    let (queue, mut consumer) = (jobs.clone(), jobs.subscribe()?);
    let refused = background(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.spawn(async move { consumer.recv_async().await.map(|job| job.ack()) });
        runtime.block_on(async { (0..2).try_for_each(|job| queue.send(job).map(drop)).unwrap_err() })
    });
    until(|| jobs.stats().blocked_publishers == 1);
    clock.advance(secs(30));
    let (error, log) = (refused.finish().to_string(), logged("starved"));
    assert!(error.contains("`send_async`"), "{error}");
    assert!(matches!(&log[..], [line] if line.contains("`send_async`")), "{log:?}");
    assert!(!jobs.try_send(2).unwrap_err().to_string().contains("async"));
    Ok(())
}

#[test]
fn wait_idle_says_when_a_delayed_message_is_due() -> Outcome {
    let (broker, clock) = on_manual_clock();
    broker.queue("jobs").declare()?.message(1).delay(secs(100)).publish()?;
    clock.advance(secs(10));
    let error = broker.wait_idle(secs(0)).unwrap_err();
    assert!(matches!(error, Error::Busy { next_due, .. } if next_due == Some(secs(90))));
    assert_eq!(
        error.to_string(),
        "queue \"jobs\" is still busy (0 ready, 1 delayed, 0 unsettled, 0 consumers); its next delayed message is \
         due in 90.0s; wait longer, or in a test advance the `ManualClock`"
    );
    Ok(())
}

#[test]
fn a_delivery_that_is_dropped_by_a_panic_says_that() -> Outcome {
    let (broker, _clock) = logging();
    let jobs = broker.queue("unwound").declare()?;
    jobs.send(1)?;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let _delivery = jobs.try_recv();
        resume_unwind(Box::new("boom"))
    }));
    let log = logged("unwound");
    assert!(
        outcome.is_err() && matches!(&log[..], [line] if line.contains("a panic dropped a delivery")),
        "{log:?}"
    );
    Ok(())
}

#[test]
fn a_dead_letter_with_no_route_names_its_exchange_and_says_what_is_wrong() -> Outcome {
    let (broker, _clock) = logging();
    broker.exchange::<u8>("unbound").declare(ExchangeKind::Direct)?;
    for (exchange, cause) in [
        ("misspelt", r#"the dead-letter exchange "misspelt" does not exist"#),
        ("unbound", r#"the dead-letter exchange "unbound" routes key "failed" to no queue"#),
        ("", r#"the dead-letter queue "failed" does not exist"#),
    ] {
        let jobs = broker
            .queue::<u8>(format!("to {exchange}"))
            .dead_letter(exchange)
            .dead_letter_key("failed")
            .declare()?;
        jobs.send(1)?;
        jobs.try_recv()?.reject();
        let log = logged(jobs.name());
        assert!(matches!(&log[..], [line] if line.contains(cause)), "{log:?}");
        assert_eq!(jobs.take_parked()[0].parking().map(|parking| parking.obstacle), Some(Obstacle::NoRoute));
    }
    Ok(())
}

#[test]
fn a_dead_letter_that_cannot_be_cloned_yet_names_a_cure_that_works() -> Outcome {
    let broker = Broker::new();
    let targets = ["first", "second"].map(|name| broker.queue::<u32>(name).declare().unwrap());
    targets.iter().try_for_each(|target| broker.bind(target.name(), "amq.fanout", ""))?;
    let jobs = broker.queue::<u32>("jobs").dead_letter("amq.fanout").declare()?;
    fill(&jobs, [1, 2]);
    jobs.try_recv()?.reject();
    let parking = *jobs.take_parked()[0].parking().unwrap();
    assert_eq!(parking.obstacle, Obstacle::NeedsClone);
    assert!(parking.to_string().contains("`broker.exchange::<T>(name).open()`"));

    broker.exchange::<u32>("amq.fanout").open()?;
    jobs.try_recv()?.reject();
    assert_eq!(targets.each_ref().map(drain), [[2], [2]]);
    Ok(())
}
