//! One broker that lives through many rounds, and the course of a round.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use leveret::{Broker, Exchange, ExchangeKind};
use tokio::runtime::{self, Runtime};

use crate::STUCK;
use crate::audit::{self, Round};
use crate::job::Job;
use crate::publishers::{Publisher, Sent};
use crate::station::{Plan, Station};
use crate::{churn, services};

const STATIONS: usize = 5;
const PUBLISHERS: usize = 4;

/// What every actor needs.
#[derive(Clone)]
pub struct Stage {
    pub broker: Broker,
    pub jobs: Exchange<Job>,
    pub tasks: runtime::Handle,
    pub census: Arc<()>,
    /// Whether user code panics now and then.
    pub has_panics: bool,
}

pub struct Rig {
    stage: Stage,
    runtime: Runtime,
    /// It settles the options and the publishers' choices. The interleaving is left to chance.
    random: Rng,
    stations: Vec<Station>,
    /// Two private listeners that get every message, and so show what was published, and in what order.
    witnesses: [Station; 2],
    /// Where every dead letter goes. It is small, so that some have to wait for room.
    graveyard: Station,
    rounds: u64,
    published: usize,
}

impl Rig {
    pub fn new(has_panics: bool) -> Self {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
        let broker = Broker::builder().publish_timeout(STUCK).build().unwrap();
        let jobs = broker.exchange("jobs").declare(ExchangeKind::Topic).unwrap();
        let dead = broker.exchange("dead").internal().declare(ExchangeKind::Fanout).unwrap();
        let stage = Stage { broker, jobs, tasks: runtime.handle().clone(), census: Arc::new(()), has_panics };

        let witnesses =
            [64, 10_000].map(|capacity| Station::open(&stage, &stage.jobs, Plan::listener(capacity)));
        let graveyard = Station::open(&stage, &dead, Plan { pattern: "", ..Plan::listener(48) });
        let (random, stations) = (Rng::with_seed(1), Vec::new());
        Self { stage, runtime, random, stations, witnesses, graveyard, rounds: 0, published: 0 }
    }

    pub fn round(&mut self) {
        self.rounds += 1;
        // Most queues last a few rounds, but the first stays to show any growth.
        while self.stations.len() > STATIONS - 2 {
            self.stations.swap_remove(self.random.usize(1..self.stations.len())).close(&self.stage);
        }
        while self.stations.len() < STATIONS {
            let name = format!("q{}-{}", self.rounds, self.stations.len());
            self.stations.push(Station::open(
                &self.stage,
                &self.stage.jobs,
                Plan::random(name, &mut self.random),
            ));
        }
        let sent = self.publish_amid_churn();
        self.drain();

        let witnessed = self.witnesses.each_mut().map(Station::end_round);
        let published = audit::check_witnesses(&sent, &witnessed);
        let dead = self.graveyard.end_round().log;
        let round = Round { published: &published, dead: &dead };
        self.witnesses
            .iter()
            .zip(&witnessed)
            .for_each(|(witness, record)| round.check(&witness.plan, record));
        for station in &mut self.stations {
            let record = station.end_round();
            round.check(&station.plan, &record);
        }
        self.published += published.len();
        self.check_for_leak();
    }

    /// A consumer drops a body a moment after the books say that the message is done.
    fn check_for_leak(&self) {
        let start = Instant::now();
        while let bodies @ 1.. = Arc::strong_count(&self.stage.census) - 1 {
            assert!(start.elapsed() < STUCK, "round {} never dropped {bodies} bodies", self.rounds);
            thread::yield_now();
        }
    }

    fn publish_amid_churn(&mut self) -> Vec<Sent> {
        let (stage, stations, is_over) = (&self.stage, &self.stations, AtomicBool::new(false));
        let until_over = |chore: &dyn Fn()| {
            while !is_over.load(Relaxed) {
                chore();
                thread::sleep(Duration::from_millis(1));
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| until_over(&|| stations.iter().for_each(Station::tend)));
            scope.spawn(|| until_over(&|| churn::probe_bindings(stage)));
            scope.spawn(|| until_over(&|| churn::get_in_the_way(stage)));
            let check = services::CHECKS[self.rounds as usize % services::CHECKS.len()];
            scope.spawn(move || check(stage));
            let publishers: Vec<_> = (0..PUBLISHERS)
                .map(|index| Publisher::new(stage, index, self.rounds << 32, self.random.fork()))
                .map(|publisher| scope.spawn(|| publisher.run()))
                .collect();
            let sent: Vec<_> = publishers.into_iter().map(|publisher| publisher.join()).collect();
            is_over.store(true, Relaxed);
            sent.into_iter().map(Result::unwrap).collect()
        })
    }

    /// Parked messages are not work, and some leave by themselves, so one wait may not be enough.
    fn drain(&self) {
        let start = Instant::now();
        loop {
            self.wait_idle();
            self.stations.iter().for_each(Station::take_parked);
            let all = self.stations.iter().chain(&self.witnesses).chain([&self.graveyard]);
            let busy: Vec<_> =
                all.filter(|station| !station.is_quiet()).map(|station| &station.plan).collect();
            if busy.is_empty() {
                return;
            }
            assert!(start.elapsed() < STUCK, "these never drained: {busy:#?}");
            thread::yield_now();
        }
    }

    /// A message that is due waits for room, and parked messages may have all of its queue's room.
    fn wait_idle(&self) {
        let (stations, is_idle) = (&self.stations, AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_idle.load(Relaxed) {
                    stations
                        .iter()
                        .filter(|station| station.plan.has_failures)
                        .for_each(Station::take_parked);
                    thread::sleep(Duration::from_millis(1));
                }
            });
            let outcome = self.stage.broker.wait_idle(STUCK);
            is_idle.store(true, Relaxed);
            outcome.unwrap();
        });
    }

    /// Returns how many messages were published in all.
    pub fn finish(self) -> usize {
        let Self { stage, runtime, stations, witnesses, graveyard, published, .. } = self;
        let report = stage.broker.shutdown(STUCK);
        assert!(report.is_clean(), "{report}");
        stations.into_iter().chain(witnesses).chain([graveyard]).for_each(|station| station.close(&stage));
        drop(runtime);
        assert_eq!(Arc::strong_count(&stage.census), 1, "some bodies were never dropped");
        assert_eq!((stage.broker.queues(), stage.broker.bindings()), (vec![], vec![]));
        published
    }
}
