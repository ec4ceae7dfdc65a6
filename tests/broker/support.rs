//! What the tests share. Whatever waits here gives up in the end, so that a fault fails its test.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use leveret::{Broker, Delivery, Exchange, ExchangeKind, Listener, ManualClock, Queue, QueueStats, Receipt};

pub type Outcome = anyhow::Result<()>;

/// How long to wait for something that should happen at once, on a machine that may be busy.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub const TICK: Duration = Duration::from_nanos(1);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn on_manual_clock() -> (Broker, ManualClock) {
    let clock = ManualClock::new();
    (Broker::builder().clock(clock.clone()).build().unwrap(), clock)
}

pub fn fanout<T: Clone + Send + 'static>(broker: &Broker, name: &str) -> Exchange<T> {
    broker.exchange(name).declare(ExchangeKind::Fanout).unwrap()
}

/// A listener whose copies are made by the publisher, and not read from a log.
pub fn listen_alone<T: Clone + Send + 'static>(broker: &Broker, exchange: &Exchange<T>) -> Listener<T> {
    broker.temporary_queue().bind(exchange, "").declare().unwrap().listen().unwrap()
}

/// A plain queue on a broker of its own, holding these bodies.
pub fn queue_of<T: Send + 'static>(bodies: impl IntoIterator<Item = T>) -> Queue<T> {
    let queue = Broker::new().queue("jobs").declare().unwrap();
    fill(&queue, bodies);
    queue
}

#[track_caller]
pub fn fill<T: Send + 'static>(queue: &Queue<T>, bodies: impl IntoIterator<Item = T>) {
    for body in bodies {
        queue.try_send(body).unwrap();
    }
}

/// Takes exactly `N` deliveries.
#[track_caller]
pub fn take<T: Send + 'static, const N: usize>(queue: &Queue<T>) -> [Delivery<T>; N] {
    std::array::from_fn(|_| queue.try_recv().unwrap())
}

/// Acknowledges all that is ready, and returns the bodies.
pub fn drain<T: Send + 'static>(queue: &Queue<T>) -> Vec<T> {
    std::iter::from_fn(|| queue.try_recv().ok()).map(Delivery::ack_into_body).take(1 << 20).collect()
}

/// The bodies of all that is ready for a listener.
pub fn heard<T: Send + 'static>(listener: &mut Listener<T>) -> Vec<T> {
    std::iter::from_fn(|| Some(listener.try_recv().ok()?.into_body())).take(1 << 20).collect()
}

/// How many queues took a message, and how many dropped it.
pub fn copies(receipt: Receipt) -> (usize, usize) {
    (receipt.queued, receipt.dropped)
}

/// How many messages an exchange has had, how many copies it made, and how many it could not route.
pub fn traffic(broker: &Broker, exchange: &str) -> (u64, u64, u64) {
    let stats = broker.exchanges().into_iter().find(|info| info.name == exchange).unwrap().stats;
    (stats.published, stats.routed, stats.unroutable)
}

pub fn queue_names(broker: &Broker) -> Vec<String> {
    broker.queues().into_iter().map(|queue| queue.name).collect()
}

/// Checks that a queue's books balance, and lists each term that is not zero: `"2 ready, 1 acked"`.
#[track_caller]
pub fn books<T: Send + 'static>(queue: &Queue<T>) -> String {
    terms(queue.stats())
}

#[track_caller]
pub fn terms(stats: QueueStats) -> String {
    let terms = [
        (stats.ready as u64, "ready"),
        (stats.delayed as u64, "delayed"),
        (stats.parked as u64, "parked"),
        (stats.unsettled as u64, "unsettled"),
        (stats.acked, "acked"),
        (stats.discarded, "discarded"),
        (stats.expired, "expired"),
        (stats.dropped, "dropped"),
        (stats.purged, "purged"),
        (stats.dead_lettered, "dead-lettered"),
        (stats.taken, "taken"),
        (stats.cancelled, "cancelled"),
        (stats.redriven, "redriven"),
        (stats.superseded, "superseded"),
        (stats.duplicates, "duplicates"),
        (stats.withdrawn, "withdrawn"),
    ];
    assert_eq!(terms.iter().map(|(count, _)| count).sum::<u64>(), stats.accepted, "unbalanced: {stats:?}");
    let used = terms.iter().filter(|(count, _)| *count > 0);
    used.map(|(count, term)| format!("{count} {term}")).collect::<Vec<_>>().join(", ")
}

/// Waits for another thread to bring something about.
#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::yield_now();
    }
}

/// A thread whose result is awaited for a limited time.
pub struct Background<R>(mpsc::Receiver<R>, thread::JoinHandle<()>);

pub fn background<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> Background<R> {
    let (sender, receiver) = mpsc::channel();
    Background(receiver, thread::spawn(move || _ = sender.send(work())))
}

impl<R> Background<R> {
    #[track_caller]
    pub fn finish(self) -> R {
        match self.0.recv_timeout(PATIENCE) {
            Ok(result) => result,
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("the thread hangs"),
            Err(mpsc::RecvTimeoutError::Disconnected) => resume_unwind(self.1.join().unwrap_err()),
        }
    }
}

/// Runs code that would hang if the broker were at fault.
#[track_caller]
pub fn without_hanging(work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    background(work).finish()
}

/// A shared counter. As a waker, it counts its wake-ups.
#[derive(Default, Debug)]
pub struct Tally(AtomicUsize);

impl Tally {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Returns the new count.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Wake for Tally {
    fn wake(self: Arc<Self>) {
        self.add();
    }
}

/// A body that counts how often it, or a clone of it, is dropped.
#[derive(Clone, Debug)]
pub struct Counted(pub Arc<Tally>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.add();
    }
}

/// A future that the test polls by hand, so that it decides the order of a race.
pub struct Polled<'a, R> {
    future: Pin<Box<dyn Future<Output = R> + 'a>>,
    wakes: Arc<Tally>,
}

impl<'a, R> Polled<'a, R> {
    pub fn new(future: impl Future<Output = R> + 'a) -> Self {
        Self { future: Box::pin(future), wakes: Tally::new() }
    }

    #[track_caller]
    pub fn pending(future: impl Future<Output = R> + 'a) -> Self {
        let mut polled = Self::new(future);
        polled.still_pending();
        polled
    }

    /// Polls until it is ready or waits for something, as opposed to merely yielding.
    pub fn poll(&mut self) -> Poll<R> {
        for _ in 0..10_000 {
            self.wakes.0.store(0, SeqCst);
            let waker = Waker::from(Arc::clone(&self.wakes));
            let poll = self.future.as_mut().poll(&mut Context::from_waker(&waker));
            if poll.is_ready() || self.wakes() == 0 {
                return poll;
            }
        }
        panic!("the future spins");
    }

    #[track_caller]
    pub fn still_pending(&mut self) {
        assert!(self.poll().is_pending(), "it should be waiting");
    }

    /// How often it has been woken since it was last polled.
    pub fn wakes(&self) -> usize {
        self.wakes.get()
    }

    /// Polling alone would find the result even if the wake-up had been lost.
    #[track_caller]
    pub fn woken_with(self) -> R {
        assert!(self.wakes() > 0, "it was never woken");
        self.ready()
    }

    #[track_caller]
    pub fn ready(mut self) -> R {
        let Poll::Ready(result) = self.poll() else { panic!("it should be ready") };
        result
    }
}

/// The result of a future that has nothing to wait for.
#[track_caller]
pub fn at_once<R>(future: impl Future<Output = R>) -> R {
    Polled::new(future).ready()
}
