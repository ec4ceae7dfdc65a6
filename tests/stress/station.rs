//! A queue with its consumers, and a log of all that has left it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use leveret::{Backoff, Exchange, Message, Overflow, Queue, QueueStats};

use crate::consumers::{self, Kind, Running};
use crate::job::{Job, Tag, survive};
use crate::rig::Stage;

#[derive(Clone, Debug)]
pub struct Plan {
    /// `None` for a temporary queue.
    pub name: Option<String>,
    pub pattern: &'static str,
    /// Whether a mapping, and not the pattern, chooses its messages.
    pub is_mapped: bool,
    pub capacity: usize,
    pub overflow: Overflow,
    pub ttl: Option<Duration>,
    pub max_priority: Option<u8>,
    pub max_weight: Option<usize>,
    pub max_attempts: u32,
    pub is_ordered: bool,
    pub has_dead_letters: bool,
    /// Whether its consumers ever do anything but ack. If not, nothing else calls on the queue during
    /// a round, which could make up for a lost wake-up.
    pub has_failures: bool,
    /// Whether it is also purged, and its parked messages replayed, at random moments.
    pub is_meddled_with: bool,
    pub consumers: Vec<Kind>,
}

impl Plan {
    pub fn listener(capacity: usize) -> Self {
        Self {
            name: None,
            pattern: "job.*",
            is_mapped: false,
            capacity,
            overflow: Overflow::Block,
            ttl: None,
            max_priority: None,
            max_weight: None,
            max_attempts: 1,
            is_ordered: false,
            has_dead_letters: false,
            has_failures: false,
            is_meddled_with: false,
            consumers: vec![Kind::Listener],
        }
    }

    pub fn random(name: String, random: &mut Rng) -> Self {
        let mut sometimes = || random.u8(..3) == 0;
        let [has_ttl, has_priorities, has_weight, is_ordered, has_dead_letters, is_meddled_with, is_flawless] =
            [(); 7].map(|()| sometimes());
        let overflows = [Overflow::Block, Overflow::Block, Overflow::DropOldest, Overflow::DropNewest];
        Self {
            name: Some(name),
            pattern: random.choice(["job.*", "#.red"]).unwrap(),
            is_mapped: random.u8(..3) == 0,
            capacity: random.choice([1, 4, 32, 256, 10_000]).unwrap(),
            overflow: random.choice(overflows).unwrap(),
            ttl: has_ttl.then(|| Duration::from_micros(random.u64(100..5000))),
            max_priority: has_priorities.then_some(2),
            max_weight: has_weight.then(|| random.usize(8..200)),
            max_attempts: random.u32(1..5),
            is_ordered,
            has_dead_letters,
            has_failures: !is_flawless,
            is_meddled_with: is_meddled_with && !is_flawless,
            consumers: (0..random.usize(1..4)).map(|_| random.choice(Kind::ALL).unwrap()).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Acked,
    /// Acked by a listener, which is not told the attempt.
    Heard,
    Discarded,
    /// Requeued, retried or dropped.
    Returned,
    Postponed,
    Rejected,
    /// Taken out while parked.
    Taken,
    Cancelled,
}

impl Fate {
    pub fn is_delivery(self) -> bool {
        !matches!(self, Self::Taken | Self::Cancelled)
    }
}

#[derive(Debug)]
pub struct Sighting {
    pub tag: Tag,
    pub fate: Fate,
    /// The consumer, if it is known to see messages in the queue's order.
    pub consumer: Option<usize>,
    pub attempt: Option<u32>,
    /// The queue that it was dead-lettered from.
    pub origin: Option<Arc<str>>,
}

/// A delivery is noted before it is settled, so the sightings of one message are in their true order.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<Sighting>>>);

impl Log {
    pub fn note(&self, message: &Message<Job>, fate: Fate, consumer: Option<usize>, attempt: Option<u32>) {
        let origin = message.deaths().first().map(|death| Arc::clone(&death.queue));
        self.push(Sighting { tag: message.body().tag, fate, consumer, attempt, origin });
    }

    pub fn push(&self, sighting: Sighting) {
        self.0.lock().unwrap().push(sighting);
    }
}

/// What one queue did in one round.
pub struct Record {
    pub log: Vec<Sighting>,
    pub purged: u64,
    pub before: QueueStats,
    pub after: QueueStats,
}

pub struct Station {
    pub plan: Plan,
    queue: Queue<Job>,
    consumers: Vec<Running>,
    log: Log,
    purged: AtomicU64,
    before: QueueStats,
}

impl Station {
    pub fn open(stage: &Stage, exchange: &Exchange<Job>, plan: Plan) -> Self {
        let builder =
            plan.name.as_ref().map_or(stage.broker.temporary_queue(), |name| stage.broker.queue(name));
        let takes_blue = plan.pattern == "job.*";
        let mut builder = match plan.is_mapped {
            true => builder
                .bind_map(exchange, "job.*", move |job| (takes_blue || job.tag.is_red).then(|| job.clone())),
            false => builder.bind(exchange, plan.pattern),
        };
        builder = builder
            .capacity(plan.capacity)
            .overflow(plan.overflow)
            .max_attempts(plan.max_attempts)
            .backoff(Backoff::exponential(Duration::from_micros(50), Duration::from_millis(1)));
        if let Some(ttl) = plan.ttl {
            builder = builder.ttl(ttl);
        }
        if let Some(max) = plan.max_priority {
            builder = builder.max_priority(max);
        }
        if let Some(max) = plan.max_weight {
            builder = builder.max_weight(max, |job| {
                job.maybe_panic();
                job.tag.group.into()
            });
        }
        if plan.is_ordered {
            builder = builder.ordered_by(|job| job.tag.group);
        }
        if plan.has_dead_letters {
            builder = builder.dead_letter("dead");
        }
        let (queue, log) = (builder.declare().unwrap(), Log::default());
        let consumers = consumers::start(stage, &queue, &plan, &log);
        Self { plan, before: queue.stats(), queue, consumers, log, purged: AtomicU64::new(0) }
    }

    /// Keeps parked messages from filling the queue for good, and gets in its consumers' way.
    pub fn tend(&self) {
        match fastrand::u8(..8) {
            0 if self.plan.is_meddled_with => {
                _ = self.purged.fetch_add(self.queue.purge().unwrap() as u64, Relaxed)
            }
            1 | 2 if self.plan.is_meddled_with => _ = self.queue.replay_parked(),
            3 if self.plan.has_failures => {
                self.queue.pause();
                std::thread::yield_now();
                self.queue.resume();
            }
            4 if self.plan.has_failures => {
                self.note_removed(
                    self.queue.cancel(&fastrand::u8(..4).to_string()).unwrap(),
                    Fate::Cancelled,
                );
            }
            _ if self.plan.has_failures => self.take_parked(),
            _ => {}
        }
    }

    pub fn take_parked(&self) {
        self.note_removed(self.queue.take_parked(), Fate::Taken);
    }

    fn note_removed(&self, messages: Vec<Message<Job>>, fate: Fate) {
        for message in messages {
            self.log.note(&message, fate, None, None);
            survive(|| drop(message));
        }
    }

    /// A listener notes a message only after it has counted as acked.
    pub fn is_quiet(&self) -> bool {
        let stats = self.queue.stats();
        let log = self.log.0.lock().unwrap();
        let noted = log.iter().filter(|sighting| matches!(sighting.fate, Fate::Acked | Fate::Heard)).count();
        stats.held() == 0 && noted as u64 >= stats.acked - self.before.acked
    }

    pub fn end_round(&mut self) -> Record {
        let (after, log) = (self.queue.stats(), std::mem::take(&mut *self.log.0.lock().unwrap()));
        let before = std::mem::replace(&mut self.before, after);
        Record { log, purged: self.purged.swap(0, Relaxed), before, after }
    }

    pub fn close(self, stage: &Stage) {
        assert_eq!(stage.broker.delete_queue(self.queue.name()).unwrap(), 0);
        self.consumers.into_iter().for_each(|consumer| consumer.join(stage));
    }
}
