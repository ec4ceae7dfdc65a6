//! Races in requests, deduplication, redrives and current values. Each check has queues of its own, and
//! deletes them.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_lite::future;
use leveret::{Backoff, Error, ExchangeKind, Failure, Queue, Request};

use crate::STUCK;
use crate::audit::check_balance;
use crate::rig::Stage;

const THREADS: u32 = 3;
const EACH: u32 = 60;

pub const CHECKS: [fn(&Stage); 4] = [ask, deduplicate, redrive, watch];

/// Runs `work` on several threads at once, each with its number.
fn race<R: Send>(work: impl Fn(u32) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let work = &work;
        let threads = Vec::from_iter((0..THREADS).map(|number| scope.spawn(move || work(number))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn delete<T: Send + 'static>(stage: &Stage, queue: &Queue<T>) {
    check_balance(&queue.stats());
    assert_eq!(stage.broker.delete_queue(queue.name()).unwrap(), 0, "{} is not empty", queue.name());
}

/// Every caller gets its own answer or a prompt error, and one that leaves early leaves nothing behind.
fn ask(stage: &Stage) {
    type Ask = Request<(u32, Arc<()>), u32>;
    fn answer(request: &Ask) -> Result<(), Failure> {
        match fastrand::u8(..8) {
            0 => Err(Failure::reject("rejected")),
            1 => Err(Failure::retry("retried")),
            2 => Err(Failure::postpone(Duration::from_micros(50))),
            3 => Ok(()),
            _ => {
                request.reply(request.question().0);
                Ok(())
            }
        }
    }
    let asks = stage.broker.exchange::<Ask>("asks").declare(ExchangeKind::Fanout).unwrap();
    let declare = |name| {
        let queue = stage.broker.queue(name).bind(&asks, "").capacity(2);
        queue.max_attempts(2).backoff(Backoff::fixed(Duration::from_micros(50))).declare().unwrap()
    };
    let (on_threads, in_task) = (declare("asks on threads"), declare("asks in a task"));
    let workers = on_threads.handle(2, |request| answer(request.body())).unwrap();
    let task =
        stage.tasks.spawn(in_task.handle_async(2, async |request| answer(request.body())).unwrap().run());
    race(|thread| {
        for number in thread * EACH..(thread + 1) * EACH {
            let question = (number, Arc::clone(&stage.census));
            let outcome = match fastrand::u8(..4) {
                0 => future::block_on(future::poll_once(asks.request_async("", question, STUCK))),
                1 => Some(future::block_on(asks.request_async("", question, STUCK))),
                _ => Some(asks.request("", question, STUCK)),
            };
            match outcome {
                Some(Ok(answer)) => assert_eq!(answer, number),
                Some(Err(error)) => assert!(matches!(error.error(), Error::Unanswered { .. }), "{error}"),
                None => {}
            }
        }
    });
    [&on_threads, &in_task].into_iter().for_each(|queue| delete(stage, queue));
    workers.join();
    stage.tasks.block_on(task).unwrap();
}

/// Of several publishes with one id, exactly one comes in, though they wait for room together.
fn deduplicate(stage: &Stage) {
    let queue = stage.broker.queue::<u32>("once").capacity(2).deduplicate(STUCK).declare().unwrap();
    let consumer = queue.subscribe().unwrap();
    let received = thread::spawn(|| {
        Vec::from_iter(consumer.into_iter().take(EACH as usize).map(|it| it.ack_into_body()))
    });
    let send = |number: u32| queue.message(number).id(number.to_string()).publish().unwrap().queued;
    assert_eq!(race(|_| (0..EACH).map(send).sum::<usize>()).iter().sum::<usize>(), EACH as usize);
    assert_eq!(received.join().unwrap(), Vec::from_iter(0..EACH));
    assert_eq!(queue.stats().duplicates, u64::from((THREADS - 1) * EACH));
    delete(stage, &queue);
}

/// Each job is rejected once, is sent back by one of several racing redrives, and is then done once.
fn redrive(stage: &Stage) {
    let failed = stage.broker.queue::<u32>("failed").declare().unwrap();
    let jobs = stage.broker.queue("fails once").capacity(4).dead_letter_to(&failed).declare().unwrap();
    let fails_once = |job: &leveret::Message<u32>| match job.deaths() {
        [] => Err(Failure::reject("not yet")),
        _ => Ok(()),
    };
    let workers = jobs.handle(2, fails_once).unwrap();
    let redriven = race(|thread| {
        let (start, mut count) = (std::time::Instant::now(), 0);
        if thread == 0 {
            jobs.send_batch(0..EACH).unwrap();
        }
        while jobs.stats().acked < u64::from(EACH) {
            assert!(start.elapsed() < STUCK, "{:?} and {:?}", jobs.stats(), failed.stats());
            count += failed.redrive();
            thread::yield_now();
        }
        count
    });
    assert_eq!((redriven.iter().sum::<usize>(), jobs.stats().acked), (EACH as usize, u64::from(EACH)));
    [&jobs, &failed].into_iter().for_each(|queue| delete(stage, queue));
    workers.join();
}

/// A watcher that joins at any moment never sees a key go backwards, and ends at each key's last value.
fn watch(stage: &Stage) {
    let builder = stage.broker.exchange::<u32>("values").retain(THREADS as usize);
    let values = builder.declare(ExchangeKind::Topic).unwrap();
    race(|thread| {
        let (joins_at, mut watcher) = (fastrand::u32(..EACH), None);
        for value in 0..EACH {
            if value == joins_at {
                watcher = Some(values.watch(["#"]).unwrap());
            }
            values.publish(&thread.to_string(), value).unwrap();
        }
        let (mut watcher, mut latest) = (watcher.unwrap(), HashMap::new());
        while latest.values().filter(|value| **value == EACH - 1).count() < THREADS as usize {
            let message = watcher.recv_timeout(STUCK).unwrap();
            let earlier = latest.insert(message.routing_key().to_owned(), *message.body());
            assert!(earlier < Some(*message.body()), "{} came after {earlier:?}", message.body());
        }
        assert_eq!(watcher.missed(), 0);
    });
    stage.broker.delete_exchange("values").unwrap();
}
