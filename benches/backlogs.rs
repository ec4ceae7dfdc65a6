//! What one caller's backlog or crowd costs the other callers. An argument chooses rows by part of their names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use leveret::{Broker, ManualClock, Queue};

const MILLION: u64 = 1_000_000;
const HOUR: Duration = Duration::from_secs(3600);

const ROWS: &[(&str, fn())] = &[
    ("purge a million scheduled", || while_scheduled(|_, jobs, _| _ = jobs.purge())),
    ("delete a million scheduled", || while_scheduled(|broker, _, _| _ = broker.delete_queue("jobs"))),
    ("expire a million scheduled", || while_scheduled(|_, _, clock| clock.advance(3 * HOUR))),
    ("receive past a million with one key", receive_past_a_hot_key),
    ("a delay that is due while a million expire", delay_beside_mass_expiry),
    ("drain 100,000 parked dead letters", || drain_dead_letters(100_000)),
    ("drain a million parked dead letters", || drain_dead_letters(MILLION)),
    #[cfg(feature = "durable")]
    ("reopen 1,000 durable queues", || reopen(1000)),
    #[cfg(feature = "durable")]
    ("reopen 4,000 durable queues", || reopen(4000)),
    ("16 threads at one lock", share_one_lock),
];

fn main() {
    let wanted = env::args().skip(1).find(|argument| argument != "--bench").unwrap_or_default();
    for (name, run) in ROWS.iter().filter(|(name, _)| name.contains(&wanted)) {
        print!("{name:<44}");
        run();
    }
}

fn unbounded(clock: &ManualClock) -> Broker {
    Broker::builder().capacity(usize::MAX).clock(clock.clone()).build().unwrap()
}

/// Prints how long `work` takes, and the longest that another thread's call on `queue` takes meanwhile.
fn beside_another_caller(queue: &Queue<u64>, work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            let mut longest = Duration::ZERO;
            while !is_done.load(Relaxed) {
                longest = longest.max(time(|| _ = queue.stats()));
                thread::sleep(Duration::from_micros(100));
            }
            longest
        });
        let took = time(work);
        is_done.store(true, Relaxed);
        println!("{took:.1?}; another caller's longest call {:.2?}", other.join().unwrap());
    });
}

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn while_scheduled(work: impl FnOnce(&Broker, &Queue<u64>, &ManualClock)) {
    let clock = ManualClock::new();
    let broker = unbounded(&clock);
    let jobs = broker.queue("jobs").ttl(HOUR).declare().unwrap();
    (0..MILLION).for_each(|job| _ = jobs.message(job).delay(HOUR).publish().unwrap());
    beside_another_caller(&jobs, || work(&broker, &jobs, &clock));
    assert_eq!(jobs.stats().held(), 0);
}

fn receive_past_a_hot_key() {
    let jobs =
        unbounded(&ManualClock::new()).queue("jobs").ordered_by(|job: &u64| job / MILLION).declare().unwrap();
    jobs.send_batch(0..=MILLION).unwrap();
    let holder = jobs.try_recv().unwrap();
    beside_another_caller(&jobs, || assert_eq!(jobs.try_recv().unwrap().ack_into_body(), MILLION));
    holder.ack();
    jobs.purge().unwrap();
}

fn delay_beside_mass_expiry() {
    let broker = Broker::builder().capacity(usize::MAX).build().unwrap();
    let dead = broker.queue("dead").declare().unwrap();
    let (jobs, other) = (
        broker.queue("jobs").dead_letter_to(&dead).declare().unwrap(),
        broker.queue("other").declare().unwrap(),
    );
    let expiry = Instant::now() + Duration::from_secs(1);
    (0..MILLION).for_each(|job| _ = jobs.message(job).ttl(expiry - Instant::now()).publish().unwrap());
    let due = expiry + Duration::from_millis(50);
    other.message(()).delay(due - Instant::now()).publish().unwrap();
    other.listen().unwrap().recv().unwrap();
    println!("{:.2?} late", due.elapsed());
    broker.shutdown(Duration::ZERO);
}

fn drain_dead_letters(count: u64) {
    let broker = Broker::new();
    let dead = broker.queue("dead").declare().unwrap();
    let jobs = broker.queue("jobs").capacity(usize::MAX).dead_letter_to(&dead).declare().unwrap();
    jobs.send_batch(0..count).unwrap();
    (0..count).for_each(|_| jobs.try_recv().unwrap().reject());
    let mut listener = dead.listen().unwrap();
    println!("{:.1?}", time(|| (0..count).for_each(|_| _ = listener.recv().unwrap())));
}

#[cfg(feature = "durable")]
fn reopen(count: usize) {
    let folder = tempfile::tempdir().unwrap();
    let open = || {
        let broker = Broker::builder().storage(folder.path()).build().unwrap();
        let declare =
            |number| broker.queue::<u64>(format!("jobs{number}")).dead_letter("failed").durable().declare();
        (0..count).for_each(|number| _ = declare(number).unwrap());
        broker
    };
    open().shutdown(HOUR);
    let start = Instant::now();
    let news = open().exchange::<u64>("news").declare(leveret::ExchangeKind::Fanout).unwrap();
    let (took, visits) = (start.elapsed(), time(|| (0..1000).for_each(|_| drop(news.listen("")))));
    println!("{took:.1?}; then a listen and drop {:.1?}", visits / 1000);
}

/// Eight times as many threads as a small machine has cores, each sending and receiving on one queue.
fn share_one_lock() {
    let (jobs, end) = (
        Broker::new().queue("jobs").max_priority(1).declare().unwrap(),
        Instant::now() + Duration::from_secs(2),
    );
    let work = || {
        let (mut rounds, mut longest) = (0_u64, Duration::ZERO);
        while Instant::now() < end {
            longest =
                longest.max(time(|| _ = (jobs.send(0_u64).unwrap(), jobs.try_recv().map(|job| job.ack()))));
            rounds += 1;
        }
        (rounds, longest)
    };
    let (mut rounds, longest): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        [(); 16].map(|()| scope.spawn(work)).into_iter().map(|thread| thread.join().unwrap()).unzip()
    });
    rounds.sort_unstable();
    let (each_second, fairness) = (rounds.iter().sum::<u64>() / 2, rounds[0] as f64 / rounds[15] as f64);
    println!(
        "{each_second} a second; least to most {fairness:.2}; longest call {:.1?}",
        longest.iter().max().unwrap()
    );
}
