//! A shutdown of durable queues repeats no job, spends no attempt, and reports how the store stands.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use leveret::{ExchangeKind, Overflow, RecvError, ShutdownReport};

use crate::support::*;

/// Lets a shutdown take the steps that it can, and checks that it still waits.
#[track_caller]
fn step(mut shutdown: Pin<&mut impl Future<Output = ShutdownReport>>) {
    // It may yield once without waiting for anything.
    for _ in 0..3 {
        assert!(shutdown.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
}

#[test]
fn a_shutdown_that_the_backlog_outlasts_repeats_no_job() {
    let (site, mut done) = (Site::new(), Vec::new());
    let broker = site.start();
    let jobs = durable(&broker, "jobs");
    send_all(&jobs, 0..100_u32);
    let mut consumer = jobs.subscribe().unwrap().prefetch(8);
    let mut shutdown = Box::pin(broker.shutdown_async(seconds(600)));
    step(shutdown.as_mut());
    // Eight jobs at a time, each round taking 70 s.
    while let in_hand = Vec::from_iter(std::iter::from_fn(|| consumer.try_recv().ok()))
        && !in_hand.is_empty()
    {
        site.clock.advance(seconds(70));
        step(shutdown.as_mut());
        done.extend(in_hand.into_iter().map(|job| job.ack_into_body()));
    }
    let report = smol::block_on(shutdown);
    assert_eq!((done.len(), report.lost(), report.stored()), (40, 0, 60));
    assert!(report.to_string().starts_with("60 left (0 lost, 60 stored); "), "{report}");

    done.extend(drain(&site.jobs::<u32>()));
    assert!(done.into_iter().eq(0..100));
}

#[test]
fn tasks_on_a_runtime_do_each_job_once_across_a_shutdown() {
    let (site, (finish, done)) = (Site::new(), crossbeam_channel::unbounded());
    let broker = site.start();
    let jobs = durable(&broker, "jobs");
    send_all(&jobs, 0..100_u32);
    let (mut consumer, clock) = (jobs.subscribe().unwrap().prefetch(8), site.clock.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.spawn(async move {
        while let Ok(job) = consumer.recv_async().await {
            let (finish, clock) = (finish.clone(), clock.clone());
            tokio::spawn(async move {
                finish.send(*job.body()).unwrap();
                clock.advance(seconds(10));
                tokio::task::yield_now().await;
                job.ack();
            });
        }
    });
    let report = runtime
        .block_on(async { tokio::spawn(async move { broker.shutdown_async(seconds(600)).await }).await });
    drop(runtime);
    assert!(report.unwrap().stored() > 0);
    assert!(done.try_iter().chain(drain(&site.jobs::<u32>())).eq(0..100));
}

#[test]
fn a_shutdown_does_not_wait_for_a_job_that_is_backing_off() {
    let site = Site::new();
    let broker = site.start();
    let jobs = durable(&broker, "jobs");
    jobs.send(1_u32).unwrap();
    jobs.try_recv().unwrap().retry_after(seconds(1));
    let _workers = jobs.handle(1, |_| Err("the server is down")).unwrap();
    let report = broker.shutdown(std::time::Duration::MAX);
    assert_eq!((report.lost(), report.stored()), (0, 1));

    site.clock.advance(seconds(1));
    assert_eq!(site.jobs::<u32>().try_recv().unwrap().attempt(), 2);
}

#[test]
fn in_the_second_half_work_in_hand_can_store_its_result_in_a_full_queue() {
    for overflow in [Overflow::Block, Overflow::DropOldest, Overflow::DropNewest] {
        let site = Site::new();
        let broker = site.start();
        let (jobs, next) =
            (durable::<u32>(&broker, "jobs"), broker.queue("next").capacity(1).overflow(overflow));
        let next = next.durable().declare().unwrap();
        send_all(&jobs, [2]);
        send_all(&next, [1_u32]);
        let in_hand = jobs.try_recv().unwrap();
        let mut shutdown = Box::pin(broker.shutdown_async(seconds(600)));
        step(shutdown.as_mut());
        site.clock.advance(seconds(300));
        step(shutdown.as_mut());

        next.try_send(*in_hand.body()).unwrap();
        assert_eq!(next.try_recv().unwrap_err(), RecvError::Empty);
        in_hand.ack();
        assert_eq!(smol::block_on(shutdown).stored(), 2);
        assert_eq!(drain(&durable::<u32>(&site.start(), "next")), [1, 2]);
    }
}

#[test]
fn the_second_half_frees_a_worker_that_waits_on_a_full_durable_queue() {
    let site = Site::new();
    let broker = site.start();
    let (jobs, next) =
        (durable::<u32>(&broker, "jobs"), broker.queue("next").capacity(1).durable().declare().unwrap());
    send_all(&jobs, 0..10);
    let target = next.clone();
    let forward = move |job: &leveret::Message<u32>| {
        target.message(*job.body()).timeout(seconds(3600)).publish().map(drop)
    };
    let _workers = jobs.handle(1, forward).unwrap();
    while next.stats().blocked_publishers == 0 {
        std::thread::yield_now();
    }
    let mut shutdown = Box::pin(broker.shutdown_async(seconds(600)));
    step(shutdown.as_mut());
    site.clock.advance(seconds(300));
    assert_eq!((smol::block_on(shutdown).stored(), jobs.stats().retried), (10, 0));

    let broker = site.start();
    assert!(["next", "jobs"].into_iter().flat_map(|name| drain(&durable::<u32>(&broker, name))).eq(0..10));
}

#[test]
fn dropping_a_shutdown_in_its_second_half_undoes_it() {
    let site = Site::new();
    let broker = site.start();
    let jobs = broker.queue("jobs").capacity(1).durable().declare().unwrap();
    jobs.send(1_u32).unwrap();
    let in_hand = jobs.try_recv().unwrap();
    jobs.send(2).unwrap();
    let mut shutdown = Box::pin(broker.shutdown_async(seconds(600)));
    step(shutdown.as_mut());
    site.clock.advance(seconds(300));
    step(shutdown.as_mut());
    let mut consumer = jobs.subscribe().unwrap();
    let ready = consumer.ready();
    assert!(ready.is_empty());

    drop(shutdown);
    assert!(!ready.is_empty() && jobs.try_send(3).is_err());
    in_hand.ack();
    assert_eq!((drain(&jobs), broker.is_closed()), (vec![2], false));
}

#[test]
fn unreadable_messages_show_in_the_statistics_the_snapshot_and_the_report() {
    let site = Site::new();
    send_all(&site.jobs::<String>(), ["one".into(), "two".into()]);
    let broker = site.start();
    let jobs = durable::<u32>(&broker, "jobs");
    assert_eq!((jobs.stats().unreadable, jobs.stats().held()), (2, 0));
    assert!(broker.snapshot().to_string().contains("durable, 2 unreadable"));

    let report = broker.shutdown(PATIENCE);
    assert_eq!((report.is_clean(), report.unreadable(), report.total()), (false, 2, 0));
    assert!(report.to_string().ends_with("2 unreadable"), "{report}");
}

#[cfg(feature = "definitions")]
#[test]
fn a_failed_open_leaves_the_stored_backlog_for_the_next() {
    use leveret::{DeleteIf, Error};

    let site = Site::new();
    send_all(&site.jobs::<u32>(), [1, 2]);
    let broker = site.start();
    let definitions = r#"{
        "exchanges": [{"name": "x", "type": "fanout"}],
        "queues": [{"name": "jobs", "durable": true}],
        "bindings": [{"source": "x", "destination": "jobs", "destination_type": "queue", "routing_key": ""}]
    }"#;
    broker.import_definitions(definitions.as_bytes(), None).unwrap();
    broker.exchange::<u32>("x").open().unwrap();
    assert!(matches!(broker.queue::<u64>("jobs").durable().open(), Err(Error::TypeMismatch { .. })));
    assert!(matches!(broker.delete_queue_if("jobs", DeleteIf::Empty), Err(Error::NotEmpty { held: 2, .. })));
    assert_eq!(drain(&broker.queue::<u32>("jobs").durable().open().unwrap()), [1, 2]);
}

#[test]
fn wait_idle_hears_of_a_listeners_messages_that_never_reach_the_disk() {
    struct Signal(mpsc::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            _ = self.0.send(());
        }
    }

    let site = Site::new();
    let broker = site.start();
    let news = broker.exchange::<u32>("news").declare(ExchangeKind::Fanout).unwrap();
    let _listener = news.listen("").unwrap();
    durable(&broker, "jobs").bind(&news, "").unwrap();
    let (signal, woken) = mpsc::channel();
    let (waker, mut idle) = (Arc::new(Signal(signal)).into(), Box::pin(broker.wait_idle_async(PATIENCE)));
    let batch = (0..1000).map(|number| {
        if number == 500 {
            assert!(idle.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            panic!("the batch ends with its first messages reserved");
        }
        ("", number)
    });
    assert!(catch_unwind(AssertUnwindSafe(|| news.publish_batch(batch))).is_err());
    assert!(woken.try_recv().is_ok());
    futures_lite::future::block_on(idle).unwrap();
}

#[test]
fn the_end_of_its_consumers_at_a_stop_deletes_no_stored_message_of_an_auto_delete_queue() {
    let stops: [fn(&leveret::Broker); 2] = [|broker| broker.close(), |broker| _ = broker.shutdown(PATIENCE)];
    for stop in stops {
        let site = Site::new();
        let broker = site.start();
        let jobs = broker.queue::<u32>("jobs").durable().auto_delete().declare().unwrap();
        let workers = jobs.handle(2, |_| Ok::<_, leveret::Error>(())).unwrap();
        jobs.message(1).delay(seconds(3600)).publish().unwrap();
        stop(&broker);
        workers.join();
        drop((broker, jobs));
        assert_eq!(site.start().undeclared_queues()[0].messages, 1);
    }
}

#[test]
fn a_consumer_that_leaves_a_closed_auto_delete_queue_can_still_requeue_its_delivery() {
    let site = Site::new();
    let broker = site.start();
    let jobs = broker.queue::<u32>("jobs").durable().auto_delete().declare().unwrap();
    jobs.send(1).unwrap();
    let mut consumer = jobs.subscribe().unwrap();
    let job = consumer.recv().unwrap();
    broker.close();
    drop(consumer);
    job.requeue();
    drop((broker, jobs));
    assert_eq!(site.start().undeclared_queues()[0].messages, 1);
}
