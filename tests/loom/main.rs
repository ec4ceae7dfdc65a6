//! Small races on the real code, each tried in every interleaving that loom can tell apart.
//!
//! ```text
//! RUSTFLAGS="--cfg leveret_loom" cargo test --release --test loom --target-dir target/loom
//! ```
//!
//! Every wait here is async and has no time limit, so a lost wake-up is a deadlock that loom reports.
#![cfg(leveret_loom)]

mod ending;
mod fanout;
mod logs;
mod publishing;
mod receiving;
mod scheduling;
mod services;
mod settling;
mod shortcuts;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use leveret::{Broker, Exchange, ExchangeKind, ManualClock, Queue};
use loom::thread::{self, JoinHandle};

/// Any other limit would start the timer thread, which loom does not control.
const FOREVER: Duration = Duration::MAX;

/// Runs `race` on a new broker, with up to 4 preemptions unless `LOOM_MAX_PREEMPTIONS` says otherwise.
fn model(race: fn(Broker)) {
    model_within(4, race);
}

/// For a race of three long threads, which would take minutes with more preemptions.
fn large_model(race: fn(Broker)) {
    model_within(2, race);
}

fn model_within(preemptions: usize, race: fn(Broker)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || {
        join(spawn(move || race(Broker::builder().publish_timeout(FOREVER).build().unwrap())));
    });
}

/// Its alarms ring on the thread that advances the clock, which loom does control.
fn timed_broker() -> (Broker, ManualClock) {
    let clock = ManualClock::new();
    (Broker::builder().clock(clock.clone()).publish_timeout(FOREVER).build().unwrap(), clock)
}

/// Loom's own stacks are too small for a publish.
fn spawn<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> JoinHandle<R> {
    thread::Builder::new().stack_size(1 << 14).spawn(work).unwrap()
}

/// Starts a thread with its own clone of `handle`.
fn spawn_with<H: Clone + Send + 'static, R: Send + 'static>(
    handle: &H,
    work: impl FnOnce(&H) -> R + Send + 'static,
) -> JoinHandle<R> {
    let handle = handle.clone();
    spawn(move || work(&handle))
}

fn join<R>(thread: JoinHandle<R>) -> R {
    thread.join().unwrap()
}

fn drain(queue: &Queue<u32>) -> Vec<u32> {
    queue.take_all().into_iter().map(|message| message.into_body()).collect()
}

fn fanout(broker: &Broker, name: &str, queues: &[&Queue<u32>]) -> Exchange<u32> {
    let exchange = broker.exchange(name).declare(ExchangeKind::Fanout).unwrap();
    queues.iter().for_each(|queue| queue.bind(&exchange, "").unwrap());
    exchange
}

/// A queue with room for one message, holding `0`.
fn full_queue(broker: &Broker) -> Queue<u32> {
    let queue = broker.queue("full").capacity(1).declare().unwrap();
    queue.try_send(0).unwrap();
    queue
}

/// A future that has been polled once and is waiting.
struct Waiting<F> {
    future: Pin<Box<F>>,
    woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<F: Future> Waiting<F> {
    fn new(future: F) -> Self {
        let mut this = Self { future: Box::pin(future), woken: Arc::new(Flag(AtomicBool::new(false))) };
        let waker = Waker::from(Arc::clone(&this.woken));
        assert!(this.future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        this
    }

    /// Polling without this check would make progress even if the wake-up had been lost.
    fn finish(self) -> F::Output {
        assert!(self.woken.0.load(SeqCst), "it could go on, but still sleeps");
        loom::future::block_on(self.future)
    }
}
