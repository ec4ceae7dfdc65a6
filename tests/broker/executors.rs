//! The async calls work on any executor, and give way to other tasks.

use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Waker};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use leveret::{Broker, Error};

use crate::support::*;

/// Two stages joined by small queues, so that every task waits often, and for each thing that it can.
async fn pipeline(spawn: impl Fn(BoxFuture<'static, ()>)) -> Outcome {
    let broker = Broker::builder().capacity(4).build()?;
    let raw = fanout::<u32>(&broker, "raw");
    let squares = broker.queue("squares").declare()?;
    let (mut input, mut output) = (raw.listen("")?, squares.subscribe()?.prefetch(2));

    let stage = squares.clone();
    spawn(Box::pin(async move {
        while let Some(message) = input.next().await {
            stage.send_async(message.body().pow(2)).await.unwrap();
        }
    }));
    let by_name = broker.clone();
    spawn(Box::pin(async move {
        raw.publish_async("", 0).await.unwrap();
        by_name.publish_async("raw", "", 1_u32).await.unwrap();
        raw.publish_batch_async((2..299).map(|number| ("", number))).await.unwrap();
        raw.message("", 299).delay(ms(1)).publish_async().await.unwrap();
    }));
    for number in 0..300 {
        assert_eq!(output.recv_async().await?.ack_into_body(), number * number);
    }

    fill(&squares, 0..4);
    let refused = squares.message(4).timeout(ms(1)).publish_async().await.unwrap_err();
    assert!(matches!(refused.error(), Error::Full { .. }));
    assert!(matches!(broker.wait_idle_async(ms(1)).await, Err(Error::Busy { .. })));
    spawn(Box::pin(output.for_each(async |delivery| delivery.ack())));
    assert!(broker.shutdown_async(PATIENCE).await.is_clean());
    Ok(())
}

#[test]
fn a_pipeline_runs_on_single_threaded_tokio() -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    without_hanging(move || runtime.block_on(pipeline(|task| drop(tokio::spawn(task)))))
}

#[test]
fn a_pipeline_runs_on_multi_threaded_tokio() -> Outcome {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).build()?;
    without_hanging(move || runtime.block_on(pipeline(|task| drop(tokio::spawn(task)))))
}

#[test]
fn a_pipeline_runs_on_smol() -> Outcome {
    without_hanging(|| smol::block_on(pipeline(|task| smol::spawn(task).detach())))
}

#[test]
fn an_aborted_task_gives_its_delivery_back() -> Outcome {
    without_hanging(|| {
        tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
            let jobs = queue_of(["a"]);
            let (delivery, mut consumer) = (jobs.try_recv()?, jobs.subscribe()?);
            let task = tokio::spawn(async move {
                std::future::pending::<()>().await;
                delivery.ack();
            });
            task.abort();
            assert_eq!(consumer.recv_async().await?.attempt(), 2);
            Ok(())
        })
    })
}

/// How often a future that never has to wait gives way before it is done.
fn yields(future: impl Future<Output = Outcome>) -> usize {
    let wakes = Tally::new();
    let (waker, mut future) = (Waker::from(wakes.clone()), pin!(future));
    for yields in 0..10_000 {
        assert_eq!(wakes.get(), yields, "it gave way without asking to go on");
        if let std::task::Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            outcome.unwrap();
            return yields;
        }
    }
    panic!("it never ends");
}

#[test]
fn calls_that_are_always_ready_still_yield_now_and_then() -> Outcome {
    let broker = Broker::builder().capacity(usize::MAX).build()?;
    let news = fanout(&broker, "news");
    let jobs = broker.queue("jobs").bind(&news, "").declare()?;
    let (mut consumer, mut listener) = (jobs.subscribe()?, jobs.listen()?);
    async fn repeat<R, E: Into<anyhow::Error>>(mut call: impl AsyncFnMut() -> Result<R, E>) -> Outcome {
        for _ in 0..4000 {
            call().await.map_err(Into::into)?;
        }
        Ok(())
    }
    let batch = async |keys: [&'static str; 2]| {
        Ok(news.publish_batch_async((0..4000).map(|index| (keys[index % 2], ()))).await.map(drop)?)
    };
    let counts = [
        yields(repeat(async || news.publish_async("", ()).await)),
        yields(repeat(async || jobs.send_async(()).await)),
        yields(repeat(async || broker.publish_async("news", "", ()).await)),
        yields(repeat(async || jobs.message(()).publish_async().await)),
        yields(batch(["a", "a"])),
        yields(batch(["a", "b"])),
        yields(repeat(async || consumer.recv_async().await.map(|job| job.ack()))),
        yields(repeat(async || listener.recv_batch_async(1).await)),
        yields(repeat(async || listener.next().await.ok_or(Error::Closed))),
    ];
    assert!(counts.iter().all(|count| (3..=100).contains(count)), "{counts:?}");
    Ok(())
}

#[test]
fn futures_are_send_and_handles_sync_even_if_the_body_is_not_sync() -> Outcome {
    fn send(_: impl Send) {}
    fn shared(_: &(impl Clone + Send + Sync + std::fmt::Debug + 'static)) {}
    #[derive(Clone, Default)]
    struct Body(#[allow(dead_code)] Cell<u8>);

    let broker = Broker::new();
    let news = fanout::<Body>(&broker, "news");
    let jobs = broker.queue("jobs").bind(&news, "").declare()?;
    shared(&(broker.clone(), news.clone(), jobs.clone()));
    send(news.publish_async("", Body::default()));
    send(news.publish_batch_async([("", Body::default())]));
    send(news.message("", Body::default()).publish_async());
    send(jobs.send_async(Body::default()));
    send(broker.publish_async("news", "", Body::default()));
    send((broker.wait_idle_async(PATIENCE), broker.shutdown_async(PATIENCE)));
    send((jobs.subscribe()?.recv_async(), jobs.subscribe()?.recv_batch_async(1)));
    send((jobs.listen()?.recv_async(), jobs.listen()?.recv_batch_async(1)));
    send(jobs.handle(1, |_| Ok::<_, Error>(()))?.join_async());
    send((jobs.subscribe(), jobs.listen(), jobs.try_recv(), broker.events()));
    assert_eq!(books(&jobs), "");
    Ok(())
}
