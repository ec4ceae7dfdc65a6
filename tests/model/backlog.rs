//! One queue with hundreds of messages gives what the naive model gives. The short cases in `queues`
//! never fill a block of a list, or more than a few buckets of the index of delays.

use std::time::Duration;

use fastrand::Rng;
use leveret::{Backoff, Broker, Delivery, ExchangeKind, ManualClock, Overflow, Queue};
use proptest::prelude::any;

use crate::check;
use crate::naive::{self, Job, Options, Outcome, Seen};

#[test]
fn a_long_queue_behaves_as_the_naive_model_does() {
    check(40, any::<u64>(), |seed| {
        let mut world = World::new(Rng::with_seed(seed));
        for _ in 0..40 {
            match world.rng.u8(..10) {
                0..3 => world.publish(),
                3..5 => world.receive(),
                5..7 => world.settle(),
                _ => world.advance(),
            }
            world.check_dead_letters();
            if world.rng.bool() {
                assert_eq!(world.queue.stats(), world.naive.stats());
            }
        }
        let left = world.queue.take_all().into_iter().map(|message| *message.body());
        assert!(left.eq(world.naive.take(true).into_iter().map(|seen| seen.job)));
    });
}

/// The model's unit of time, chosen so that every bit of the clock changes.
fn units(count: u64) -> Duration {
    Duration::from_nanos(count * 1_000_003)
}

struct World {
    rng: Rng,
    clock: ManualClock,
    queue: Queue<Job>,
    dead: Queue<Job>,
    naive: naive::Queue,
    /// Each with its place in the model.
    held: Vec<(Delivery<Job>, u64)>,
    groups: u8,
    jobs: usize,
}

impl World {
    fn new(mut rng: Rng) -> Self {
        let evicts = rng.u8(..4) == 0;
        let options = Options {
            max_delayed: None,
            capacity: if evicts { 300 } else { 600 },
            overflow: if evicts { Overflow::DropOldest } else { Overflow::DropNewest },
            temporary: false,
            durable: false,
            ttl: (rng.u8(..4) == 0).then(|| rng.u64(20..200)),
            max_priority: rng.choice([None, None, Some(2), Some(255)]).flatten(),
            max_attempts: 3,
            backoff: 1,
            dead_letter: Some(("dead", None)),
            max_weight: None,
            deduplicate: None,
            ordered: rng.u8(..3) == 0,
        };
        let clock = ManualClock::new();
        let broker = Broker::builder().clock(clock.clone()).build().unwrap();
        let exchange = broker.exchange("dead").declare(ExchangeKind::Fanout).unwrap();
        let dead = broker.queue("dead").bind(&exchange, "").declare().unwrap();
        let mut queue = broker.queue("jobs").capacity(options.capacity).overflow(options.overflow);
        let backoff = Backoff::exponential(units(options.backoff), units(Options::MAX_BACKOFF));
        queue = queue.max_attempts(options.max_attempts).backoff(backoff.jitter(false)).dead_letter("dead");
        queue = options.ttl.into_iter().fold(queue, |queue, ttl| queue.ttl(units(ttl)));
        queue = options.max_priority.into_iter().fold(queue, |queue, max| queue.max_priority(max));
        if options.ordered {
            queue = queue.ordered_by(|job: &Job| job.group);
        }
        let (queue, naive) = (queue.declare().unwrap(), naive::Queue::new("jobs".into(), options, 0));
        Self { groups: rng.u8(1..40), rng, clock, queue, dead, naive, held: Vec::new(), jobs: 0 }
    }

    /// A burst in which none, some or all have a time to live, and likewise a delay.
    fn publish(&mut self) {
        let rng = &mut self.rng;
        let [ttls, delays] = [(); 2].map(|()| (rng.choice([0, 0, 30, 100]).unwrap(), rng.u64(1..300)));
        for _ in 0..rng.usize(..300) {
            self.jobs += 1;
            let job = Job { id: self.jobs, group: rng.u8(..self.groups), weight: 0 };
            let [ttl, delay] =
                [ttls, delays].map(|(share, most)| (rng.u8(..100) < share).then(|| rng.u64(..=most)));
            let priority = rng.choice([0, 0, 0, 1, 2, 64, 130, 255]).unwrap();
            let mut message = self.queue.message(job).priority(priority);
            message = ttl.into_iter().fold(message, |message, ttl| message.ttl(units(ttl)));
            message = delay.into_iter().fold(message, |message, delay| message.delay(units(delay)));
            message.publish().unwrap();
            let (exchange, key, deaths) = Default::default();
            self.naive.accept(Seen {
                job,
                id: None,
                exchange,
                key,
                priority,
                ttl,
                delay,
                deaths,
                earlier_address: Default::default(),
                parking: None,
            });
        }
    }

    fn receive(&mut self) {
        let acks = self.rng.bool();
        for _ in 0..self.rng.usize(..200) {
            let (delivery, expected) = (self.queue.try_recv().ok(), self.naive.lend());
            self.naive.admit_overdue();
            let got = delivery.as_ref().map(|delivery| (*delivery.body(), delivery.attempt()));
            assert_eq!(got, expected.as_ref().map(|(seen, _, attempt)| (seen.job, *attempt)));
            let Some((delivery, (_, place, _))) = delivery.zip(expected) else { return };
            if acks {
                delivery.ack();
                self.naive.settle(place, Outcome::Ack);
            } else {
                self.held.push((delivery, place));
            }
        }
    }

    fn settle(&mut self) {
        self.rng.shuffle(&mut self.held);
        for (delivery, place) in self.held.drain(..) {
            let outcome = match self.rng.u64(..120) {
                0..20 => (delivery.ack(), Outcome::Ack).1,
                20..55 => (delivery.requeue(), Outcome::Requeue).1,
                55..60 => (delivery.postpone(units(9)), Outcome::Postpone(9)).1,
                60..70 => (delivery.retry(), Outcome::Retry).1,
                wait => (delivery.retry_after(units(wait - 70)), Outcome::RetryAfter(wait - 70)).1,
            };
            self.naive.settle(place, outcome);
            self.naive.tidy();
        }
    }

    fn advance(&mut self) {
        let count = self.rng.u64(1..40);
        self.clock.advance(units(count));
        for _ in 0..count {
            self.naive.now += 1;
            self.naive.tidy();
        }
    }

    /// Their order is that in which messages expired, were evicted or ran out of attempts.
    fn check_dead_letters(&mut self) {
        let letters = std::mem::take(&mut self.naive.letters);
        letters.iter().for_each(|letter| self.naive.conclude(letter, Ok(())));
        let got =
            self.dead.take_all().into_iter().map(|message| (*message.body(), message.deaths()[0].reason));
        let expected = letters.iter().map(|letter| (letter.message.job, letter.reason));
        assert_eq!(Vec::from_iter(got), Vec::from_iter(expected));
    }
}
