//! Changing and listing a large topology, and what steady change costs publishers.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use criterion::Criterion;
use leveret::Broker;

use crate::routing::{Bound, KINDS, SIZES, binding};
use crate::{BURST, group};

pub fn all(criterion: &mut Criterion) {
    changes(criterion);
    churn(criterion);
    listing(criterion);
}

/// Runs `timed` while another thread repeats `other`.
fn beside<R>(other: impl Fn(usize) + Sync, timed: impl FnOnce() -> R) -> R {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..).take_while(|_| !done.load(Relaxed)).for_each(&other));
        let result = timed();
        done.store(true, Relaxed);
        result
    })
}

/// An element is one change and its undoing, while a publisher runs.
fn changes(criterion: &mut Criterion) {
    let group = &mut group(criterion, "changes", 1);
    for (kind, size) in KINDS.into_iter().flat_map(|kind| SIZES.map(|size| (kind, size))) {
        let (bound, extra) = (LazyCell::new(|| Bound::new(kind, size)), binding(kind, size));
        group.bench_function(format!("bind and unbind, {kind}, {size} bindings"), |bencher| {
            let bound @ Bound { exchange, queue, .. } = &*bound;
            let change =
                || queue.bind(exchange, &extra).and_then(|()| queue.unbind(exchange, &extra)).unwrap();
            beside(|first| bound.burst(first, 10), || bencher.iter(change));
        });
        group.bench_function(format!("listen and drop, {kind}, {size} bindings"), |bencher| {
            let bound = &*bound;
            beside(
                |first| bound.burst(first, 10),
                || bencher.iter(|| bound.exchange.listen(&extra).unwrap()),
            );
        });
    }
}

/// An element is one message, while listeners come and go on the same exchange.
fn churn(criterion: &mut Criterion) {
    let group = &mut group(criterion, "churn", BURST);
    for kind in KINDS {
        let (bound, extra) = (Bound::new(kind, 1_000), binding(kind, 1_000));
        for per_second in [0, 1_000, 10_000, 100_000] {
            let come_and_go = |_| {
                let Some(pause) = Duration::from_secs(1).checked_div(per_second) else { return };
                let next = Instant::now() + pause;
                drop(bound.exchange.listen(&extra).unwrap());
                while Instant::now() < next {}
            };
            let mut firsts = (0..).step_by(BURST as usize);
            group.bench_function(format!("{kind}, {per_second} listeners a second"), |bencher| {
                beside(come_and_go, || bencher.iter(|| bound.burst(firsts.next().unwrap(), 100)));
            });
        }
    }
}

/// An element is one queue.
fn listing(criterion: &mut Criterion) {
    let broker = LazyCell::new(|| {
        let broker = Broker::new();
        (0..100_000).for_each(|n| _ = broker.queue::<u64>(format!("queue{n}")).declare().unwrap());
        broker
    });
    group(criterion, "listing", 100_000).bench_function("100000 queues", |bencher| {
        let broker = &*broker;
        bencher.iter(|| broker.queues());
    });
}
