//! Routing among 10 to 100,000 bindings, of which each message matches one.

use std::cell::LazyCell;

use criterion::Criterion;
use leveret::{Binding, Broker, Exchange, ExchangeKind, HeaderMatch, Queue};

use crate::{BURST, group};

pub const SIZES: [usize; 3] = [10, 1_000, 100_000];
pub const KINDS: [ExchangeKind; 3] = [ExchangeKind::Direct, ExchangeKind::Topic, ExchangeKind::Headers];

/// An exchange with `size` bindings, numbered from 0, to one queue.
pub struct Bound {
    pub exchange: Exchange<u64>,
    pub queue: Queue<u64>,
    kind: ExchangeKind,
    keys: Vec<String>,
}

impl Bound {
    pub fn new(kind: ExchangeKind, size: usize) -> Self {
        let broker = Broker::new();
        let exchange = broker.exchange("sensors").declare(kind).unwrap();
        let queue = broker.queue("readings").declare().unwrap();
        (0..size).for_each(|n| queue.bind(&exchange, binding(kind, n)).unwrap());
        Self {
            exchange,
            queue,
            kind,
            keys: (0..size).map(|n| format!("site{}.sensor{n}.wind", n % 100)).collect(),
        }
    }

    /// Publishes a burst, striding through the first `distinct` bindings from `first`, and drains it.
    pub fn burst(&self, first: usize, distinct: usize) {
        for n in (first..first + BURST as usize).map(|n| n * 7919 % distinct) {
            let receipt = match self.kind {
                ExchangeKind::Headers => {
                    self.exchange.message("", 0).header("site", n % 100).header("sensor", n).publish()
                }
                _ => self.exchange.publish(&self.keys[n], 0),
            };
            assert!(receipt.unwrap().queued > 0);
        }
        (0..BURST).for_each(|_| self.queue.try_recv().unwrap().ack());
    }
}

pub fn binding(kind: ExchangeKind, n: usize) -> Binding {
    match kind {
        ExchangeKind::Headers => HeaderMatch::all().with("site", n % 100).with("sensor", n).into(),
        ExchangeKind::Topic => format!("site{}.sensor{n}.*", n % 100).into(),
        _ => format!("site{}.sensor{n}.wind", n % 100).into(),
    }
}

pub fn all(criterion: &mut Criterion) {
    let group = &mut group(criterion, "routing", BURST);
    for (kind, size) in KINDS.into_iter().flat_map(|kind| SIZES.map(|size| (kind, size))) {
        let bound = LazyCell::new(|| Bound::new(kind, size));
        for (name, distinct) in [("ten keys", 10), ("every key", size)] {
            let mut firsts = (0..).step_by(BURST as usize);
            group.bench_function(format!("{kind}, {size} bindings, {name}"), |bencher| {
                let bound = &*bound;
                bencher.iter(|| bound.burst(firsts.next().unwrap(), distinct));
            });
        }
    }
    // Every binding of a fanout matches, so here an element is one copy.
    for size in SIZES {
        let fanout = LazyCell::new(|| {
            let exchange = Broker::new().exchange::<u64>("news").declare(ExchangeKind::Fanout).unwrap();
            let listeners: Vec<_> = (0..size).map(|_| exchange.listen("").unwrap()).collect();
            (exchange, std::cell::RefCell::new(listeners))
        });
        group.throughput(criterion::Throughput::Elements(16 * size as u64));
        group.bench_function(format!("fanout, {size} bindings"), |bencher| {
            let (exchange, mut listeners) = (&fanout.0, fanout.1.borrow_mut());
            bencher.iter(|| {
                (0..16).for_each(|n| _ = exchange.publish("", n).unwrap());
                listeners.iter_mut().for_each(|listener| (0..16).for_each(|_| _ = listener.recv().unwrap()));
            });
        });
    }
}
