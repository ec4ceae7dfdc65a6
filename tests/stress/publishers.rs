//! Every way to publish, with a note of what each call said had happened.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::{FutureExt, future};
use leveret::{BatchError, BatchReceipt, Error, MessageBuilder, PublishError, Receipt};

use crate::job::{Job, Tag, forgive, survive};
use crate::rig::Stage;

const MESSAGES_PER_ROUND: u64 = 400;

#[derive(Default)]
pub struct Sent {
    pub surely: Vec<Tag>,
    /// Batches that were cancelled or panicked. Some prefix of each was published.
    pub partly: Vec<Vec<Tag>>,
}

pub struct Publisher {
    stage: Stage,
    index: usize,
    number: u64,
    random: Rng,
    sent: Sent,
}

impl Publisher {
    pub fn new(stage: &Stage, index: usize, first_number: u64, random: Rng) -> Self {
        Self { stage: stage.clone(), index, number: first_number, random, sent: Sent::default() }
    }

    /// Half of the publishers stay on this thread, and half become tasks.
    pub fn run(mut self) -> Sent {
        let end = self.number + MESSAGES_PER_ROUND;
        if self.index.is_multiple_of(2) {
            while self.number < end {
                self.step();
            }
            return self.sent;
        }
        let tasks = self.stage.tasks.clone();
        let task = tasks.spawn(async move {
            while self.number < end {
                self.step_async().await;
            }
            self.sent
        });
        tasks.block_on(task).unwrap()
    }

    fn job(&mut self, has_properties: bool) -> Job {
        self.number += 1;
        let random = &mut self.random;
        let (publisher, number) = (self.index, self.number);
        let mut tag =
            Tag { publisher, number, is_red: random.u8(..4) > 0, group: random.u8(..6), ..Tag::default() };
        if has_properties {
            let mut span = || (random.u8(..4) == 0).then(|| Duration::from_micros(random.u64(1..2000)));
            (tag.ttl, tag.delay) = (span(), span());
            (tag.priority, tag.id) = (random.u8(..3), Some(random.u8(..4)));
        }
        let is_fragile = self.stage.has_panics && random.u8(..8) == 0;
        Job { tag, is_fragile, census: Arc::clone(&self.stage.census) }
    }

    fn batch(&mut self) -> (Vec<Tag>, Vec<(&'static str, Job)>) {
        let jobs = (0..self.random.usize(1..12)).map(|_| self.job(false));
        jobs.map(|job| (job.tag, (job.tag.key(), job))).unzip()
    }

    fn step(&mut self) {
        let (stage, way) = (self.stage.clone(), self.random.u8(..8));
        if way == 0 {
            let (tags, batch) = self.batch();
            let outcome = survive(|| count_published(stage.jobs.publish_batch(batch)));
            return self.note_batch(tags, outcome);
        }
        let job = self.job(way < 3);
        let (tag, key) = (job.tag, job.tag.key());
        let outcome = survive(|| match way {
            1 => is_published(with_properties(&stage, job).publish(), false),
            2 => {
                is_published(with_properties(&stage, job).timeout(Duration::from_micros(100)).publish(), true)
            }
            3 => is_published(stage.jobs.try_publish(key, job), true),
            4 => is_published(stage.broker.publish("jobs", key, job), false),
            _ => is_published(stage.jobs.publish(key, job), false),
        });
        self.note(tag, outcome);
    }

    async fn step_async(&mut self) {
        let (stage, way, is_impatient) = (self.stage.clone(), self.random.u8(..8), self.random.u8(..4) == 0);
        if way == 0 {
            let (tags, batch) = self.batch();
            let publish = async { count_published(stage.jobs.publish_batch_async(batch).await) };
            let outcome = attempt(publish, is_impatient).await;
            return self.note_batch(tags, outcome);
        }
        let job = self.job(way < 3);
        let (tag, key) = (job.tag, job.tag.key());
        let publish = async {
            let short = Duration::from_micros(100);
            match way {
                1 => is_published(with_properties(&stage, job).publish_async().await, false),
                2 => is_published(with_properties(&stage, job).timeout(short).publish_async().await, true),
                3 => is_published(stage.broker.publish_async("jobs", key, job).await, false),
                _ => is_published(stage.jobs.publish_async(key, job).await, false),
            }
        };
        let outcome = attempt(publish, is_impatient).await;
        self.note(tag, outcome);
    }

    /// One that was cancelled or panicked must have published nothing.
    fn note(&mut self, tag: Tag, outcome: Option<bool>) {
        if outcome == Some(true) {
            self.sent.surely.push(tag);
        }
    }

    fn note_batch(&mut self, tags: Vec<Tag>, published: Option<usize>) {
        match published {
            Some(count) => self.sent.surely.extend(&tags[..count]),
            None => self.sent.partly.push(tags),
        }
    }
}

fn with_properties(stage: &Stage, job: Job) -> MessageBuilder<'_, Job> {
    let tag = job.tag;
    let builder = stage.jobs.message(tag.key(), job).priority(tag.priority);
    let builder = tag.id.map(|id| id.to_string()).into_iter().fold(builder, MessageBuilder::id);
    let builder = tag.ttl.into_iter().fold(builder, MessageBuilder::ttl);
    tag.delay.into_iter().fold(builder, MessageBuilder::delay)
}

fn is_published(outcome: Result<Receipt, PublishError<Job>>, may_be_full: bool) -> bool {
    if let Err(refused) = &outcome {
        let is_full = matches!(refused.error(), Error::Full { .. });
        assert!(may_be_full && is_full || has_panicked(refused.error()), "{refused}");
    }
    outcome.is_ok()
}

fn count_published(outcome: Result<BatchReceipt, BatchError<Job>>) -> usize {
    match outcome {
        Ok(receipt) => receipt.published,
        Err(stopped) => {
            assert!(has_panicked(stopped.error()), "{stopped}");
            stopped.published()
        }
    }
}

/// Whether a weigher or a mapping panicked on purpose, which is with no message.
fn has_panicked(error: &Error) -> bool {
    matches!(error, Error::Panicked { text, .. } if text.contains("no message"))
}

/// `None` if it panicked or, being impatient, was dropped after one turn of waiting.
async fn attempt<R>(publish: impl Future<Output = R>, is_impatient: bool) -> Option<R> {
    let give_up = async {
        if is_impatient {
            future::yield_now().await
        } else {
            future::pending().await
        }
        None
    };
    let race = async { future::or(give_up, async { Some(publish.await) }).await };
    forgive(AssertUnwindSafe(race).catch_unwind().await).flatten()
}
