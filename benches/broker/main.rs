//! Criterion benchmarks of everything that users call. `benches/peers` has the comparisons.
//!
//! Unless a group says otherwise, an element is one message, published, received and acknowledged
//! on one thread.

mod calls;
mod features;
mod routing;
mod services;
mod topology;

use std::hint::black_box;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput, criterion_group, criterion_main};
use leveret::Consumer;

/// How many messages are published before they are received.
const BURST: u64 = 256;

type Group<'a> = BenchmarkGroup<'a, WallTime>;

fn group<'a>(criterion: &'a mut Criterion, name: &str, elements: u64) -> Group<'a> {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(elements));
    group
}

/// Times a burst of `publish` followed by as many `receive`.
fn bursts(group: &mut Group<'_>, name: &str, mut publish: impl FnMut(u64), mut receive: impl FnMut()) {
    group.bench_function(name, |bencher| {
        bencher.iter(|| {
            (0..BURST).for_each(&mut publish);
            (0..BURST).for_each(|_| receive());
        });
    });
}

#[inline(always)]
fn ack_one<T: Send + 'static>(consumer: &mut Consumer<T>) {
    let delivery = consumer.recv().unwrap();
    black_box(delivery.body());
    delivery.ack();
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(300))
        .sample_size(10)
        .nresamples(1001);
    targets = calls::all, features::all, routing::all, services::all, topology::all
}
criterion_main!(benches);
