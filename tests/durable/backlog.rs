//! Queues that are too long to stay in memory behave like any other.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use futures_lite::future::block_on;
use leveret::codec::{Codec, CodecError};
use leveret::{Backoff, Broker, Delivery, ManualClock, Overflow, Queue, QueueBuilder};

use crate::support::{PATIENCE, Site, seconds, wait_until};

/// Each job takes 32 KiB on disk, so a queue keeps about 60 of them in memory.
const SIZE: usize = 32 << 10;
const COUNT: u32 = 400;

/// What the jobs of one test have in common.
#[derive(Clone, Default)]
struct Jobs {
    /// Each job in memory holds a reference.
    alive: Arc<()>,
    decoders: Arc<Mutex<Vec<ThreadId>>>,
    /// Decoding fails for this many jobs.
    failures: Arc<AtomicUsize>,
}

#[derive(Clone)]
struct Job(u32, #[expect(dead_code)] Arc<()>);

impl Codec<Job> for Jobs {
    fn content_type(&self) -> &str {
        "application/x-job"
    }

    fn encode(&self, job: &Job) -> Result<Vec<u8>, CodecError> {
        let mut bytes = vec![0; SIZE];
        bytes[..4].copy_from_slice(&job.0.to_le_bytes());
        Ok(bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Job, CodecError> {
        self.decoders.lock().unwrap().push(thread::current().id());
        match self.failures.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
            Ok(_) => Err("it has gone bad".into()),
            Err(_) => Ok(self.make(u32::from_le_bytes(bytes[..4].try_into()?))),
        }
    }
}

impl Jobs {
    fn make(&self, number: u32) -> Job {
        Job(number, Arc::clone(&self.alive))
    }

    fn assert_few_in_memory(&self) {
        let count = Arc::strong_count(&self.alive);
        assert!(count < 180, "{count} jobs are in memory");
    }

    fn queue(&self, broker: &Broker) -> QueueBuilder<Job> {
        broker.queue("jobs").durable_with(self.clone())
    }

    fn fill(&self, broker: &Broker) {
        let jobs = (0..COUNT).map(|number| ("jobs", self.make(number)));
        broker.exchange("").open().unwrap().publish_batch(jobs).unwrap();
    }

    fn drain(&self, queue: &Queue<Job>) -> Vec<u32> {
        let next = || {
            self.assert_few_in_memory();
            Some(queue.try_recv().ok()?.ack_into_body().0)
        };
        std::iter::from_fn(next).collect()
    }
}

#[test]
fn a_backlog_stays_on_disk_when_it_is_published_reopened_and_drained() {
    let (site, jobs) = (Site::new(), Jobs::default());
    let broker = site.start();
    jobs.queue(&broker).declare().unwrap();
    jobs.fill(&broker);
    jobs.assert_few_in_memory();
    drop(broker);
    assert!(jobs.drain(&jobs.queue(&site.start()).declare().unwrap()).into_iter().eq(0..COUNT));
}

#[test]
fn delayed_retrying_and_parked_messages_wait_on_disk_and_keep_their_history() {
    let (site, jobs) = (Site::new(), Jobs::default());
    let queue = jobs.queue(&site.start()).backoff(Backoff::fixed(seconds(1))).declare().unwrap();
    for number in 0..COUNT {
        queue.message(jobs.make(number)).delay(seconds(1)).ttl(seconds(60)).publish().unwrap();
    }
    let settle_all = |attempt, error, settle: fn(Delivery<Job>)| {
        jobs.assert_few_in_memory();
        site.clock.advance(seconds(1));
        for number in 0..COUNT {
            let job = queue.try_recv().unwrap();
            assert_eq!((job.body().0, job.attempt(), job.last_error()), (number, attempt, error));
            settle(job);
        }
        jobs.assert_few_in_memory();
    };
    settle_all(1, None, |job| job.with_error("first").retry());
    settle_all(2, Some("first"), |job| job.with_error("second").reject());
    assert!(queue.peek_parked(999).iter().all(|job| job.parking().unwrap().attempts == 2));

    site.clock.advance(seconds(100));
    assert_eq!(queue.replay_parked(), COUNT as usize);
    settle_all(1, Some("second"), Delivery::retry);
    site.clock.advance(seconds(59));
    assert_eq!(queue.stats().expired, u64::from(COUNT));
}

#[test]
fn a_thread_fills_its_batch_from_the_disk() {
    let (site, jobs) = (Site::new(), Jobs::default());
    let broker = site.start();
    let mut consumer = jobs.queue(&broker).declare().unwrap().subscribe().unwrap();
    jobs.fill(&broker);
    assert_eq!(consumer.recv_batch(300).unwrap().len(), 300);
}

#[test]
fn no_async_call_reads_the_disk_on_its_own_thread() {
    let (site, jobs) = (Site::new(), Jobs::default());
    let broker = Broker::builder().storage(site.path()).build().unwrap();
    let evicted = broker.queue::<Job>("evicted").declare().unwrap();
    let queue = jobs.queue(&broker).capacity(COUNT as usize).overflow(Overflow::DropOldest);
    let queue = queue.dead_letter("").dead_letter_key("evicted").declare().unwrap();
    block_on(async {
        for _ in 0..2 {
            let batch = (0..COUNT).map(|number| ("jobs", jobs.make(number)));
            broker.exchange("").open().unwrap().publish_batch_async(batch).await.unwrap();
        }
        for mut consumer in [evicted.subscribe().unwrap(), queue.subscribe().unwrap()] {
            for number in 0..COUNT {
                assert_eq!(consumer.recv_async().await.unwrap().ack_into_body().0, number);
            }
        }
    });
    let decoders = jobs.decoders.lock().unwrap();
    assert!(!decoders.is_empty() && !decoders.contains(&thread::current().id()));
}

#[test]
fn a_backlog_that_expires_on_disk_is_dead_lettered_whole() {
    let site = Site::new();
    let broker = Broker::builder().storage(site.path()).capacity(20_000).build().unwrap();
    let expired = broker.queue::<u32>("expired").durable().declare().unwrap();
    let jobs = broker.queue::<u32>("jobs").durable().ttl(Duration::from_millis(1));
    jobs.dead_letter("").dead_letter_key("expired").declare().unwrap();
    broker.exchange("").open().unwrap().publish_batch((0..12_000_u32).map(|job| ("jobs", job))).unwrap();
    wait_until(|| expired.stats().ready == 12_000);
    let mut letters = crate::support::drain(&expired);
    letters.sort_unstable();
    assert!(letters.into_iter().eq(0..12_000));
}

#[test]
fn a_message_that_cannot_be_read_back_is_listed_and_holds_up_no_other() {
    let (site, jobs) = (Site::new(), Jobs::default());
    let broker = site.start();
    let queue = jobs.queue(&broker).declare().unwrap();
    jobs.fill(&broker);
    jobs.failures.store(1, Relaxed);
    assert_eq!(jobs.drain(&queue).len(), COUNT as usize - 1);
    let [unreadable] = &queue.unreadable()[..] else { panic!("one should be unreadable") };
    assert_eq!((unreadable.cause(), unreadable.bytes().len()), ("it has gone bad", SIZE));
    assert_eq!((queue.stats().accepted, queue.stats().unreadable), (u64::from(COUNT) - 1, 1));
    drop((broker, queue));
    assert_eq!(jobs.drain(&jobs.queue(&site.start()).declare().unwrap()).len(), 1);
}

#[test]
fn competing_workers_that_requeue_see_every_attempt_once() {
    let (site, jobs) = (Site::new(), Jobs::default());
    let broker = Broker::builder().storage(site.path()).build().unwrap();
    let queue = jobs.queue(&broker).backoff(Backoff::fixed(Duration::from_micros(200))).declare().unwrap();
    jobs.fill(&broker);
    let attempts = Arc::new(Mutex::new(vec![Vec::new(); COUNT as usize]));
    let seen = Arc::clone(&attempts);
    let _workers = queue.handle(4, move |job| {
        seen.lock().unwrap()[job.body().0 as usize].push(job.attempt());
        if job.attempt() < 3 { Err("not yet") } else { Ok(()) }
    });
    broker.wait_idle(PATIENCE).unwrap();
    assert!(attempts.lock().unwrap().iter().all(|attempts| *attempts == [1, 2, 3]));
}

/// A queue in memory with the same options gets the same calls, and must give the same answers.
#[test]
fn random_calls_agree_with_a_queue_in_memory() {
    let options: [fn(QueueBuilder<Job>) -> QueueBuilder<Job>; 4] = [
        |queue| queue.capacity(300).overflow(Overflow::DropOldest),
        |queue| queue.max_priority(9),
        |queue| queue.ordered_by(|job: &Job| job.0 % 7),
        |queue| queue.max_priority(9).ordered_by(|job: &Job| job.0 % 50),
    ];
    for (seed, options) in (0..).zip(options) {
        let (site, jobs) = (Site::new(), Jobs::default());
        let durable = options(jobs.queue(&site.start())).declare().unwrap();
        let on_disk = play(seed, &durable, &site.clock, &jobs, || jobs.assert_few_in_memory());
        let clock = ManualClock::new();
        let broker = Broker::builder().clock(clock.clone()).build().unwrap();
        let in_memory = play(seed, &options(broker.queue("jobs")).declare().unwrap(), &clock, &jobs, || ());
        assert!(on_disk == in_memory && on_disk.len() > 300, "seed {seed}");
    }
}

/// Returns the number, the attempt and the last error of each message that comes out.
fn play(seed: u64, queue: &Queue<Job>, clock: &ManualClock, jobs: &Jobs, check: impl Fn()) -> Vec<String> {
    let (mut random, seen) = (fastrand::Rng::with_seed(seed), RefCell::new(Vec::new()));
    let see = |job: &leveret::Message<Job>| {
        seen.borrow_mut().push(format!("{} {} {:?}", job.body().0, job.attempt(), job.last_error()));
    };
    for step in 0..800 {
        check();
        match random.u8(..if step < 300 { 40 } else { 100 }) {
            ..40 => {
                let message =
                    queue.message(jobs.make(step)).priority(random.u8(..10)).id(format!("{}", step % 97));
                message.delay(seconds(random.u64(..20).saturating_sub(15))).publish().unwrap();
            }
            40..43 => clock.advance(seconds(1)),
            43 => _ = queue.replay_parked(),
            44 => queue.cancel(&format!("{}", step % 97)).unwrap().iter().for_each(see),
            choice => {
                let Ok(job) = queue.try_recv() else { continue };
                see(&job);
                match choice % 5 {
                    0 => job.with_error(step).retry_after(seconds(2)),
                    1 => job.reject(),
                    2 => job.requeue(),
                    _ => job.ack(),
                }
            }
        }
    }
    queue.take_all().iter().for_each(see);
    seen.into_inner()
}
