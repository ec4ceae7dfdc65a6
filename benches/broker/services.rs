//! Handlers, requests, batches and hooks, beside what one would write by hand on Tokio.
//!
//! Unless a row says otherwise, the tasks share one thread.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::Criterion;
use leveret::{Broker, BrokerBuilder, ExchangeKind, Failure, Queue, Request};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::{spawn, yield_now};
use tracing_subscriber::layer::{Identity, SubscriberExt};

use crate::{BURST, Group, ack_one, bursts, group};

const CAPACITY: usize = 1024;
const CONCURRENCY: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(30);

pub fn all(criterion: &mut Criterion) {
    let one_thread = Builder::new_current_thread().enable_time().build().unwrap();
    let two_threads = Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    for (threads, runtime) in [("one thread", &one_thread), ("two threads", &two_threads)] {
        handlers(&mut group(criterion, &format!("handlers on {threads}"), 1), runtime);
        requests(&mut group(criterion, &format!("requests on {threads}"), 1), runtime);
    }
    blocking_requests(&mut group(criterion, "blocking requests", 1));
    batches(&mut group(criterion, "queue batches", BURST));
    hooks(&mut group(criterion, "hooks", BURST));
}

/// Times `work` as a task, which is told how many elements to do.
fn as_task<F>(group: &mut Group<'_>, name: &str, runtime: &Runtime, work: impl Fn(u64) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|count| {
            let start = Instant::now();
            runtime.block_on(runtime.spawn(work(count))).unwrap();
            start.elapsed()
        });
    });
}

fn queue<T: Send + 'static>() -> (Broker, Queue<T>) {
    let broker = Broker::new();
    let queue = broker.queue("jobs").capacity(CAPACITY).declare().unwrap();
    (broker, queue)
}

async fn job(number: u64, waits: bool) -> Result<(), Failure> {
    if waits {
        yield_now().await;
    }
    black_box(number);
    Ok(())
}

/// An element is one job, sent by one task and handled by another.
fn handlers(group: &mut Group<'_>, runtime: &Runtime) {
    for (kind, waits, timeout) in
        [("ready", false, None), ("waiting", true, None), ("waiting, timeout", true, Some(TIMEOUT))]
    {
        as_task(group, &format!("{kind}: handle_async"), runtime, |count| async move {
            let (broker, jobs) = queue::<u64>();
            let handlers = jobs.handle_async(CONCURRENCY, async move |it| job(*it.body(), waits).await);
            let running = spawn(handlers.unwrap().timeout(timeout.unwrap_or(Duration::MAX)).run());
            for number in 0..count {
                jobs.send_async(number).await.unwrap();
            }
            broker.close();
            running.await.unwrap();
        });
        as_task(group, &format!("{kind}: semaphore and spawn"), runtime, |count| async move {
            let (sender, receiver) = mpsc::channel(CAPACITY);
            let running = spawn(spawn_each(receiver, waits, timeout));
            for number in 0..count {
                sender.send(number).await.unwrap();
            }
            drop(sender);
            running.await.unwrap();
        });
    }
}

async fn spawn_each(mut jobs: mpsc::Receiver<u64>, waits: bool, timeout: Option<Duration>) {
    let permits = Arc::new(Semaphore::new(CONCURRENCY));
    while let Some(number) = jobs.recv().await {
        let permit = Arc::clone(&permits).acquire_owned().await;
        spawn(async move {
            match timeout {
                Some(timeout) => _ = tokio::time::timeout(timeout, job(number, waits)).await,
                None => _ = job(number, waits).await,
            }
            drop(permit);
        });
    }
    drop(permits.acquire_many(CONCURRENCY as u32).await);
}

type Double = Request<u64, u64>;

fn double(request: &Double) -> Result<(), Failure> {
    request.reply(request.question() * 2);
    Ok(())
}

/// An element is one round trip with a timeout.
fn requests(group: &mut Group<'_>, runtime: &Runtime) {
    as_task(group, "queue, handler", runtime, |count| async move {
        let (_broker, doubles) = queue::<Double>();
        spawn(doubles.handle_async(CONCURRENCY, async |request| double(request.body())).unwrap().run());
        for number in 0..count {
            black_box(doubles.request_async(number, TIMEOUT).await.unwrap());
        }
    });
    as_task(group, "exchange, listener", runtime, |count| async move {
        let doubles = Broker::new().exchange::<Double>("doubles").declare(ExchangeKind::Direct).unwrap();
        let mut requests = doubles.listen("key").unwrap();
        spawn(async move {
            while let Ok(request) = requests.recv_async().await {
                _ = double(request.body());
            }
        });
        for number in 0..count {
            black_box(doubles.request_async("key", number, TIMEOUT).await.unwrap());
        }
    });
    as_task(group, "mpsc and oneshot", runtime, |count| async move {
        let (sender, mut requests) = mpsc::channel::<(u64, oneshot::Sender<u64>)>(CAPACITY);
        spawn(async move {
            while let Some((number, reply)) = requests.recv().await {
                _ = reply.send(number * 2);
            }
        });
        for number in 0..count {
            let (reply, answer) = oneshot::channel();
            let call = async {
                sender.send((number, reply)).await.unwrap();
                answer.await.unwrap()
            };
            black_box(tokio::time::timeout(TIMEOUT, call).await.unwrap());
        }
    });
}

/// An element is one round trip between two threads.
fn blocking_requests(group: &mut Group<'_>) {
    let (_broker, doubles) = queue::<Double>();
    let _workers = doubles.handle(1, |request| double(request.body())).unwrap();
    group.bench_function("request", |bencher| bencher.iter(|| doubles.request(21, TIMEOUT).unwrap()));

    let (sender, requests) = crossbeam_channel::bounded::<(u64, crossbeam_channel::Sender<u64>)>(CAPACITY);
    std::thread::spawn(move || requests.iter().try_for_each(|(number, reply)| reply.send(number * 2)));
    group.bench_function("two crossbeam channels", |bencher| {
        bencher.iter(|| {
            let (reply, answer) = crossbeam_channel::bounded(1);
            sender.send((21, reply)).unwrap();
            answer.recv_timeout(TIMEOUT).unwrap()
        });
    });
}

fn batches(group: &mut Group<'_>) {
    let (_broker, rows) = queue::<u64>();
    let mut consumer = rows.subscribe().unwrap();
    group.bench_function("send_batch, recv_batch_within", |bencher| {
        bencher.iter(|| {
            rows.send_batch(0..BURST).unwrap();
            consumer.recv_batch_within(BURST as usize, TIMEOUT).unwrap().ack();
        });
    });
    let ((sender, mut receiver), mut received) = (mpsc::channel(CAPACITY), Vec::new());
    group.bench_function("mpsc reserve_many, recv_many", |bencher| {
        bencher.iter(|| {
            let permits = sender.try_reserve_many(BURST as usize).unwrap();
            permits.zip(0..BURST).for_each(|(permit, row)| permit.send(row));
            received.clear();
            futures_lite::future::block_on(receiver.recv_many(&mut received, BURST as usize))
        });
    });
    bursts(
        group,
        "postpone",
        |row| _ = rows.send(row).unwrap(),
        || {
            consumer.recv().unwrap().postpone(Duration::ZERO);
            ack_one(&mut consumer);
        },
    );
}

fn hooks(group: &mut Group<'_>) {
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(Identity::new()));
    let mut time = |name, builder: BrokerBuilder| {
        let jobs = builder.build().unwrap().queue("jobs").declare().unwrap();
        let mut consumer = jobs.subscribe().unwrap();
        bursts(group, name, |job| _ = jobs.send(job).unwrap(), || ack_one(&mut consumer));
    };
    time("none", Broker::builder());
    time("on_publish, one header", Broker::builder().on_publish(|headers| _ = headers.insert("hop", 1)));
    time("trace, outside a span", Broker::builder().trace());
    tracing::info_span!("checkout").in_scope(|| time("trace, in a span", Broker::builder().trace()));
}
