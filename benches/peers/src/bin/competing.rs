//! One publisher and 1 to 8 consumers that compete for one queue, in nanoseconds per message.
//!
//! Only leveret acknowledges. A figure is the first quartile of 13 runs, taken in turns.

use std::thread;
use std::time::Instant;

const MESSAGES: u64 = 400_000;
const CAPACITY: usize = 1024;
const ROUNDS: usize = 13;

type Body = [u64; 4];

/// `send` is dropped after the last message, which must end each of `receivers`.
fn time(send: impl Fn(Body), receivers: Vec<impl FnMut() -> Option<Body> + Send>) -> f64 {
    let start = Instant::now();
    let total: u64 = thread::scope(|scope| {
        let sum =
            |receive| scope.spawn(|| std::iter::from_fn(receive).map(|body: Body| body[0]).sum::<u64>());
        let threads: Vec<_> = receivers.into_iter().map(sum).collect();
        (0..MESSAGES).for_each(|n| send([n; 4]));
        drop(send);
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(total, (0..MESSAGES).sum());
    start.elapsed().as_nanos() as f64 / MESSAGES as f64
}

fn leveret(consumers: usize) -> f64 {
    let queue = leveret::Broker::new().queue::<Body>("jobs").capacity(CAPACITY).declare().unwrap();
    let receiver =
        |mut consumer: leveret::Consumer<Body>| move || Some(consumer.recv().ok()?.ack_into_body());
    let receivers = (0..consumers).map(|_| receiver(queue.subscribe().unwrap())).collect();
    time(move |body| _ = queue.send(body).unwrap(), receivers)
}

macro_rules! channel {
    ($bounded:path) => {
        |consumers| {
            let (tx, rx) = $bounded(CAPACITY);
            let receivers = vec![rx; consumers].into_iter().map(|rx| move || rx.recv().ok()).collect();
            time(move |body| tx.send(body).unwrap(), receivers)
        }
    };
}

fn main() {
    let systems: [fn(usize) -> f64; 3] = [
        leveret,
        channel!(crossbeam_channel::bounded::<Body>),
        channel!(crossfire::mpmc::bounded_blocking::<Body>),
    ];
    println!("consumers  leveret  crossbeam  crossfire");
    for consumers in [1, 2, 4, 8] {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| systems.map(|system| system(consumers))).collect();
        let [leveret, crossbeam, crossfire] = [0, 1, 2].map(|system| {
            let mut costs: Vec<_> = rounds.iter().map(|round| round[system]).collect();
            costs.sort_by(f64::total_cmp);
            costs[ROUNDS / 4]
        });
        println!("{consumers:>9} {leveret:>8.1} {crossbeam:>10.1} {crossfire:>10.1}");
    }
}
