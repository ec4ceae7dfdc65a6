//! Every way to consume. None waits with a time limit, so a lost wake-up stalls the round.

use std::thread;
use std::time::Duration;

use futures_lite::{StreamExt, future};
use leveret::{Batch, Consumer, Delivery, Failure, Listener, Message, Queue, RecvError, Workers};

use crate::job::{Job, panic_on_purpose, survive};
use crate::rig::Stage;
use crate::station::{Fate, Log, Plan, Sighting};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Thread,
    Batches,
    Select,
    Listener,
    Callbacks,
    /// An async handler.
    Handlers,
    /// It cancels many of its receives.
    Task,
    /// It settles on other tasks, within a prefetch limit.
    Stream,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Thread,
        Self::Batches,
        Self::Select,
        Self::Listener,
        Self::Callbacks,
        Self::Handlers,
        Self::Task,
        Self::Stream,
    ];
}

pub enum Running {
    Thread(thread::JoinHandle<()>),
    Task(tokio::task::JoinHandle<()>),
    Workers(Workers),
}

impl Running {
    pub fn join(self, stage: &Stage) {
        match self {
            Self::Thread(thread) => thread.join().unwrap(),
            Self::Task(task) => stage.tasks.block_on(task).unwrap(),
            Self::Workers(workers) => workers.join(),
        }
    }
}

pub fn start(stage: &Stage, queue: &Queue<Job>, plan: &Plan, log: &Log) -> Vec<Running> {
    let start = |(index, kind): (usize, &Kind)| {
        let actor =
            Actor { index, log: log.clone(), has_failures: plan.has_failures, has_panics: stage.has_panics };
        let on_thread = |work: fn(Actor, Consumer<Job>)| {
            let (actor, consumer) = (actor.clone(), queue.subscribe().unwrap());
            Running::Thread(thread::spawn(move || work(actor, consumer)))
        };
        match kind {
            Kind::Thread => on_thread(Actor::one_by_one),
            Kind::Batches => on_thread(Actor::in_batches),
            Kind::Select => on_thread(Actor::by_select),
            Kind::Listener => {
                let listener = queue.listen().unwrap();
                Running::Thread(thread::spawn(move || actor.listen(listener)))
            }
            Kind::Callbacks => Running::Workers(queue.handle(2, move |job| actor.callback(job)).unwrap()),
            Kind::Handlers => {
                let handler = async move |job: &Message<Job>| {
                    if fastrand::bool() {
                        future::yield_now().await;
                    }
                    actor.callback(job)
                };
                Running::Task(stage.tasks.spawn(queue.handle_async(3, handler).unwrap().run()))
            }
            Kind::Task => Running::Task(stage.tasks.spawn(actor.impatiently(queue.subscribe().unwrap()))),
            Kind::Stream => Running::Task(stage.tasks.spawn(actor.by_stream(queue.subscribe().unwrap()))),
        }
    };
    plan.consumers.iter().enumerate().map(start).collect()
}

#[derive(Clone)]
struct Actor {
    index: usize,
    log: Log,
    has_failures: bool,
    has_panics: bool,
}

/// A fate, and the call that brings it about.
type Way<D> = (Fate, fn(D));

/// A delivery and a batch settle by the same names.
macro_rules! failures {
    ($held:ty) => {
        [
            (Fate::Returned, <$held>::requeue as fn($held)),
            (Fate::Returned, <$held>::retry),
            (Fate::Returned, |held| held.retry_after(Duration::from_micros(200))),
            (Fate::Postponed, |held| held.postpone(Duration::from_micros(fastrand::u64(..200)))),
            (Fate::Returned, drop),
            (Fate::Rejected, <$held>::reject),
            (Fate::Discarded, <$held>::discard),
        ]
    };
}

impl Actor {
    fn fails(&self) -> bool {
        self.has_failures && fastrand::u8(..8) == 0
    }

    fn choose<D>(&self, ack: fn(D), failures: [Way<D>; 7]) -> Way<D> {
        match self.fails() {
            false => (Fate::Acked, ack),
            true if self.has_panics && fastrand::u8(..4) == 0 => (Fate::Returned, |_held| panic_on_purpose()),
            true => fastrand::choice(failures).unwrap(),
        }
    }

    /// Notes the delivery now, and returns the settling of it.
    fn decide(&self, delivery: Delivery<Job>) -> impl FnOnce() + use<> {
        let (fate, settle) = self.choose(Delivery::ack, failures!(Delivery<Job>));
        self.log.note(&delivery, fate, Some(self.index), Some(delivery.attempt()));
        move || _ = survive(|| settle(delivery))
    }

    fn one_by_one(self, consumer: Consumer<Job>) {
        consumer.into_iter().for_each(|delivery| self.decide(delivery)());
    }

    fn in_batches(self, mut consumer: Consumer<Job>) {
        let linger = || Duration::from_micros(fastrand::choice([0, 0, 100]).unwrap());
        while let Ok(batch) = consumer.recv_batch_within(fastrand::usize(1..40), linger()) {
            if fastrand::bool() {
                batch.into_iter().for_each(|delivery| self.decide(delivery)());
                continue;
            }
            let (fate, settle) = self.choose(Batch::ack, failures!(Batch<Job>));
            for job in batch.messages() {
                let (tag, attempt) = (job.body().tag, Some(job.attempt()));
                self.log.push(Sighting { tag, fate, consumer: None, attempt, origin: None });
            }
            survive(|| settle(batch));
        }
    }

    fn by_select(self, mut consumer: Consumer<Job>) {
        for () in consumer.ready() {
            match consumer.try_recv() {
                Ok(delivery) => self.decide(delivery)(),
                Err(RecvError::Empty) => {}
                Err(_) => return,
            }
        }
    }

    fn listen(self, mut listener: Listener<Job>) {
        loop {
            let received = match fastrand::u8(..8) {
                0 => listener.recv_batch(fastrand::usize(1..40)),
                1 => future::block_on(listener.recv_async()).map(|message| vec![message]),
                // If nothing is ready, this leaves the stream waiting.
                2 => Ok(future::block_on(future::poll_once(listener.next())).flatten().into_iter().collect()),
                _ => listener.recv().map(|message| vec![message]),
            };
            let Ok(messages) = received else { return };
            for message in messages {
                self.log.note(&message, Fate::Heard, Some(self.index), None);
                survive(|| drop(message));
            }
        }
    }

    fn callback(&self, job: &Message<Job>) -> Result<(), Failure> {
        let (text, wait) = ("failed on purpose", Duration::from_micros(200));
        let (fate, result) = match self.fails().then(|| fastrand::u8(..5)) {
            None => (Fate::Acked, Ok(())),
            Some(0) => (Fate::Returned, Err(text.into())),
            Some(1) => (Fate::Returned, Err(Failure::retry_after(wait, text))),
            Some(2) => (Fate::Postponed, Err(Failure::postpone(wait))),
            Some(3) => (Fate::Rejected, Err(Failure::reject(text))),
            Some(_) => (Fate::Discarded, Err(Failure::discard(text))),
        };
        self.log.note(job, fate, None, Some(job.attempt()));
        if fate == Fate::Returned && self.has_panics && fastrand::bool() {
            panic_on_purpose();
        }
        result
    }

    async fn impatiently(self, mut consumer: Consumer<Job>) {
        loop {
            let received = if fastrand::bool() {
                Some(consumer.recv_async().await)
            } else {
                let give_up = async {
                    future::yield_now().await;
                    None
                };
                future::or(give_up, async { Some(consumer.recv_async().await) }).await
            };
            match received {
                Some(Ok(delivery)) => self.decide(delivery)(),
                Some(Err(_)) => return,
                None => {}
            }
        }
    }

    async fn by_stream(self, consumer: Consumer<Job>) {
        let mut deliveries = consumer.prefetch(3);
        while let Some(delivery) = deliveries.next().await {
            let settle = self.decide(delivery);
            tokio::spawn(async move { settle() });
        }
    }
}
