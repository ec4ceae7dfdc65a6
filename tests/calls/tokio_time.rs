//! A broker on Tokio's clock.

use std::future::pending;

use leveret::{Backoff, Broker, Error, Failure, Request};
use tokio::time::Instant;

use crate::support::*;

fn on_tokio_time() -> Broker {
    Broker::builder().tokio_time().build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn delays_backoffs_and_timeouts_follow_the_paused_clock() -> Outcome {
    let (broker, start) = (on_tokio_time(), Instant::now());
    let jobs = broker.queue("jobs").backoff(Backoff::fixed(secs(600)).jitter(false)).declare()?;
    let handlers = jobs.handle_async(1, async |job| match job.attempt() {
        1 => pending().await,
        _ => Ok::<_, Failure>(()),
    })?;
    jobs.message(1).delay(secs(86_400)).publish_async().await?;
    broker.close();
    handlers.timeout(secs(3600)).run().await;
    assert_eq!((start.elapsed(), books(&jobs).as_str()), (secs(86_400 + 3600 + 600), "1 acked"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_earlier_alarm_overtakes_a_later_one() -> Outcome {
    let (broker, start) = (on_tokio_time(), Instant::now());
    let (jobs, asks) = (broker.queue("jobs").declare()?, broker.queue::<Request<(), ()>>("asks").declare()?);
    jobs.message(1).ttl(secs(86_400)).publish_async().await?;
    tokio::task::yield_now().await;
    assert!(asks.request_async((), secs(3600)).await.is_err());
    assert_eq!(start.elapsed(), secs(3600));

    tokio::time::sleep(secs(86_400)).await;
    assert_eq!(background(move || books(&jobs)).finish(), "1 expired", "other threads read the same clock");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_waits_for_its_threads_in_real_time() -> Outcome {
    let broker = on_tokio_time();
    let jobs = broker.queue::<u8>("jobs").declare()?;
    let _workers = jobs.handle(2, |_| Ok::<_, Failure>(()))?;
    assert!(broker.shutdown_async(secs(10)).await.is_clean());
    Ok(())
}

#[cfg(feature = "durable")]
#[tokio::test(start_paused = true)]
async fn the_paused_clock_stands_still_while_the_store_syncs() -> Outcome {
    let (folder, start) = (tempfile::tempdir()?, Instant::now());
    tokio::spawn(tokio::time::sleep(secs(3600)));
    for _ in 0..2 {
        let broker = Broker::builder().storage(folder.path()).tokio_time().build()?;
        let jobs = broker.queue::<u8>("jobs").durable().declare()?;
        futures_util::future::try_join_all((0..20).map(|job| jobs.send_async(job))).await?;
        jobs.send_batch_async(0..5).await?;
        jobs.subscribe()?.recv_async().await?.ack();
        assert_eq!(broker.shutdown_async(secs(10)).await.lost(), 0);
    }
    assert_eq!(start.elapsed(), secs(0));
    tokio::time::sleep(secs(5)).await;
    Ok(())
}

#[test]
fn time_goes_on_when_the_broker_outlives_its_runtime() -> Outcome {
    let runtime = tokio::runtime::Runtime::new()?;
    let jobs = runtime.block_on(async { on_tokio_time() }).queue("jobs").declare()?;
    jobs.message(1).delay(ms(20)).publish()?;
    drop(runtime);
    assert_eq!(background(move || jobs.listen().unwrap().recv()).finish()?.into_body(), 1);
    Ok(())
}

#[tokio::test]
async fn the_brokers_task_ends_with_the_broker() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let broker = on_tokio_time();
    tokio::task::yield_now().await;
    assert_eq!(tasks(), 1);
    drop(broker);
    tokio::task::yield_now().await;
    assert_eq!(tasks(), 0);
}

#[test]
fn building_needs_a_runtime_with_timers() -> Outcome {
    let problem = || match Broker::builder().tokio_time().build() {
        Err(Error::InvalidOption { option: "tokio_time", problem, .. }) => problem,
        other => panic!("{other:?}"),
    };
    assert!(problem().contains("inside the runtime"));
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    assert!(runtime.block_on(async { problem() }).contains("enable_time"));
    Ok(())
}
