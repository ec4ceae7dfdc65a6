//! Each way to publish and to receive, and bodies of several kinds.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::Criterion;
use futures_lite::StreamExt;
use futures_lite::future::block_on;
use leveret::crossbeam_channel::select;
use leveret::{Broker, Exchange, ExchangeKind, Queue};

use crate::{BURST, ack_one, bursts, group};

const KEY: &str = "orders.created";

pub fn all(criterion: &mut Criterion) {
    publishing(criterion);
    receiving(criterion);
    across_threads(criterion);
    bodies(criterion);
}

fn declare<T: Clone + Send + 'static>(width: usize) -> (Broker, Exchange<T>, Vec<Queue<T>>) {
    let broker = Broker::new();
    let exchange = broker.exchange("orders").declare(ExchangeKind::Direct).unwrap();
    let queue = |n| broker.queue(format!("queue{n}")).bind(&exchange, KEY).declare().unwrap();
    let queues = (0..width).map(queue).collect();
    (broker, exchange, queues)
}

fn publishing(criterion: &mut Criterion) {
    let group = &mut group(criterion, "publish", BURST);
    let (broker, exchange, queues) = declare::<u64>(1);
    let (queue, mut consumer) = (&queues[0], queues[0].subscribe().unwrap());
    let mut ack = || ack_one(&mut consumer);
    bursts(group, "handle", |n| _ = exchange.publish(KEY, n).unwrap(), &mut ack);
    bursts(group, "by name", |n| _ = broker.publish("orders", KEY, n).unwrap(), &mut ack);
    bursts(group, "default exchange", |n| _ = broker.publish("", "queue0", n).unwrap(), &mut ack);
    bursts(group, "send", |n| _ = queue.send(n).unwrap(), &mut ack);
    bursts(group, "mandatory", |n| _ = exchange.message(KEY, n).mandatory().publish().unwrap(), &mut ack);
    let with_headers = |n| exchange.message(KEY, n).header("tenant", "acme").header("version", 3).publish();
    bursts(group, "two headers", |n| _ = with_headers(n).unwrap(), &mut ack);
    group.bench_function("async", |bencher| {
        bencher.iter(|| {
            block_on(async {
                for n in 0..BURST {
                    exchange.publish_async(KEY, n).await.unwrap();
                }
            });
            (0..BURST).for_each(|_| ack());
        });
    });
    for size in [4, BURST] {
        group.bench_function(format!("batches of {size}"), |bencher| {
            bencher.iter(|| {
                for _ in 0..BURST / size {
                    exchange.publish_batch((0..size).map(|n| (KEY, n))).unwrap();
                    consumer.recv_batch(size as usize).unwrap().ack();
                }
            });
        });
    }
}

fn receiving(criterion: &mut Criterion) {
    let group = &mut group(criterion, "receive", BURST);
    let (_broker, exchange, queues) = declare::<u64>(1);
    let (queue, publish) = (&queues[0], |n| _ = exchange.publish(KEY, n).unwrap());
    let mut consumer = queue.subscribe().unwrap();
    bursts(group, "recv", publish, || ack_one(&mut consumer));
    bursts(group, "try_recv", publish, || consumer.try_recv().unwrap().ack());
    bursts(group, "queue try_recv", publish, || queue.try_recv().unwrap().ack());
    let mut limited = queue.subscribe().unwrap().prefetch(1);
    bursts(group, "prefetch 1", publish, || ack_one(&mut limited));
    let mut listener = queue.listen().unwrap();
    bursts(group, "shared listener", publish, || _ = black_box(listener.recv().unwrap().into_body()));
    group.bench_function("stream", |bencher| {
        bencher.iter(|| {
            (0..BURST).for_each(publish);
            block_on((&mut consumer).take(BURST as usize).for_each(|delivery| delivery.ack()));
        });
    });
    let ready = consumer.ready();
    group.bench_function("ready, then drain", |bencher| {
        bencher.iter(|| {
            (0..BURST).for_each(publish);
            select!(recv(ready) -> _ => while let Ok(delivery) = consumer.try_recv() { delivery.ack() });
        });
    });
    bursts(
        group,
        "ready, each message",
        publish,
        || select!(recv(ready) -> _ => consumer.try_recv().unwrap().ack()),
    );
}

/// One thread publishes while another receives.
fn across_threads(criterion: &mut Criterion) {
    let group = &mut group(criterion, "two threads", 1);
    let mut timed = |name: &str, start: fn(&Queue<u64>) -> Box<dyn FnOnce()>| {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let (broker, exchange, queues) = declare::<u64>(1);
                let (join, began) = (start(&queues[0]), Instant::now());
                (0..count).for_each(|n| _ = exchange.publish(KEY, n).unwrap());
                broker.wait_idle(Duration::MAX).unwrap();
                let elapsed = began.elapsed();
                broker.close();
                join();
                elapsed
            });
        });
    };
    timed("recv", |queue| {
        let consumer = queue.subscribe().unwrap();
        let thread = std::thread::spawn(|| consumer.into_iter().for_each(|delivery| delivery.ack()));
        Box::new(|| thread.join().unwrap())
    });
    timed("callback", |queue| {
        let workers = queue.handle(1, |message| Ok::<_, Infallible>(_ = black_box(message.body()))).unwrap();
        Box::new(|| workers.join())
    });
}

fn bodies(criterion: &mut Criterion) {
    fn time<T: Clone + Send + 'static>(group: &mut crate::Group<'_>, name: &str, body: T) {
        for width in [1, 8] {
            let (_broker, exchange, queues) = declare::<T>(width);
            let mut consumers: Vec<_> = queues.iter().map(|queue| queue.subscribe().unwrap()).collect();
            let publish = |_| _ = exchange.publish(KEY, body.clone()).unwrap();
            bursts(group, &format!("{name} to {width}"), publish, || consumers.iter_mut().for_each(ack_one));
        }
    }
    let group = &mut group(criterion, "bodies", BURST);
    time(group, "u64", 7_u64);
    time(group, "1 KiB String", "x".repeat(1024));
    time(group, "1 KiB Arc", Arc::<str>::from("x".repeat(1024)));
}
