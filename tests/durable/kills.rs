//! A process is killed at random moments while it publishes, acks, retries and dead-letters.
//!
//! Every message goes to "work" and "audit", and "work" dead-letters to "dead". The child reports
//! what it does, and after each kill the parent checks a copy of the folder against those reports.
//! The next child recovers the folder itself, and may be killed while it does.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::thread;
use std::time::Duration;

use futures_lite::future::block_on;
use leveret::{Backoff, Broker, Exchange, ExchangeKind, Queue};

use crate::child::{self, Child, say};
use crate::support::Site;

/// Names a publisher, in one run, in its high half, and counts its messages in the low half.
type Id = u64;

const QUEUES: [&str; 3] = ["work", "dead", "audit"];

fn declare(broker: &Broker) -> (Exchange<Id>, [Queue<Id>; 3]) {
    let queue = |name| broker.queue(name).durable().capacity(100).max_attempts(u32::MAX);
    let events = broker.exchange("events").declare(ExchangeKind::Fanout).unwrap();
    let work = queue("work").bind(&events, "").dead_letter("").dead_letter_key("dead");
    let queues = [
        work.backoff(Backoff::fixed(Duration::from_millis(2))),
        queue("dead"),
        queue("audit").bind(&events, ""),
    ];
    (events, queues.map(|queue| queue.declare().unwrap()))
}

fn run_child(folder: &Path) -> ! {
    let broker = Broker::builder().storage(folder).publish_timeout(Duration::MAX).build().unwrap();
    let (events, queues) = declare(&broker);
    for style in 0..3 {
        let (events, mut next) = (events.clone(), fastrand::u64(..) << 32);
        thread::spawn(move || {
            loop {
                let ids = next..next + if style == 0 { fastrand::u64(1..12) } else { 1 };
                match style {
                    0 => _ = events.publish_batch(ids.clone().map(|id| ("", id))).unwrap(),
                    1 => _ = events.publish("", next).unwrap(),
                    _ => _ = block_on(events.publish_async("", next)).unwrap(),
                }
                next = ids.end;
                ids.for_each(|id| say(format_args!("confirmed - {id}")));
            }
        });
    }
    for queue in queues {
        let broker = broker.clone();
        thread::spawn(move || consume(&broker, &queue));
    }
    child::linger()
}

fn consume(broker: &Broker, queue: &Queue<Id>) {
    let (name, mut consumer) = (queue.name(), queue.subscribe().unwrap());
    loop {
        for job in consumer.recv_batch(fastrand::usize(1..10)).unwrap() {
            let id = *job.body();
            say(format_args!("{} {name} {id}", if job.redelivered() { "again" } else { "first" }));
            match fastrand::u8(..20) {
                0..2 => job.requeue(),
                2..4 => job.retry_after(Duration::from_millis(2)),
                4..10 if name == "work" => job.reject(),
                luck => {
                    say(format_args!("acking {name} {id}"));
                    job.ack();
                    if luck == 19 {
                        broker.flush().unwrap();
                        say(format_args!("flushed {name} {id}"));
                    }
                }
            }
        }
    }
}

/// All that the children have reported. Each pair is an index into `QUEUES` and a message.
#[derive(Default)]
struct Reports {
    confirmed: HashSet<Id>,
    delivered: HashSet<(usize, Id)>,
    acked: HashSet<(usize, Id)>,
    flushed: HashSet<(usize, Id)>,
}

impl Reports {
    fn read(&mut self, line: &str) {
        let [verb, queue, id] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line:?}") };
        let id = id.parse().unwrap();
        let copy = || (QUEUES.iter().position(|name| *name == queue).unwrap(), id);
        match verb {
            "confirmed" => _ = self.confirmed.insert(id),
            "acking" => _ = self.acked.insert(copy()),
            "flushed" => _ = self.flushed.insert(copy()),
            "again" => _ = self.delivered.insert(copy()),
            "first" => {
                assert!(self.delivered.insert(copy()), "{queue} delivered {id} again without saying so")
            }
            _ => panic!("{line:?}"),
        }
    }

    fn check(&self, site: &Site) {
        let broker = site.start();
        // With no exchange or binding, nothing moves while it is looked at.
        let stored = QUEUES.map(|name| {
            let queue = broker.queue::<Id>(name).durable().max_attempts(u32::MAX).declare().unwrap();
            assert_eq!(queue.unreadable().len(), 0);
            let parked = queue.take_parked();
            let waiting: Vec<_> = queue.take_all().into_iter().map(|message| message.into_body()).collect();
            let mut latest = HashMap::new();
            for &id in waiting.iter().filter(|_| name != "dead") {
                assert!(latest.insert(id >> 32, id) < Some(id), "{name} has {id} out of order, or twice");
            }
            waiting
                .into_iter()
                .chain(parked.into_iter().map(|message| message.into_body()))
                .collect::<HashSet<_>>()
        });
        assert!(stored[0].is_disjoint(&stored[1]), "a dead letter is in both of its queues");
        for (queue, id) in &self.flushed {
            assert!(!stored[*queue].contains(id), "{} has {id} after its ack was flushed", QUEUES[*queue]);
        }
        // One that any queue has had is as good as confirmed, since a publish is all or nothing.
        let seen = stored.iter().flatten().chain(self.delivered.iter().map(|(_, id)| id));
        for id in seen.chain(&self.confirmed) {
            let has = |queue: usize| stored[queue].contains(id) || self.acked.contains(&(queue, *id));
            assert!(has(0) || has(1), "work and dead have lost {id}");
            assert!(has(2), "audit has lost {id}");
        }
    }
}

#[test]
fn no_kill_loses_a_confirmed_message_or_its_order() {
    if let Some(folder) = child::folder() {
        run_child(&folder);
    }
    let kills = std::env::var("LEVERET_KILLS").map_or(12, |count| count.parse().unwrap());
    let (site, mut reports, mut luck) = (Site::new(), Reports::default(), fastrand::Rng::with_seed(30));
    for kill in 0..kills {
        let mut child = Child::spawn(site.path());
        let (lines, micros) = if kill % 4 == 0 { (0, 40_000) } else { (luck.usize(1..600), 3000) };
        child.by_ref().take(lines).for_each(|line| reports.read(&line));
        thread::sleep(Duration::from_micros(luck.u64(..micros)));
        assert!(!child.has_ended(), "the child ended by itself");
        child.kill();
        child.for_each(|line| reports.read(&line));
        reports.check(&site.copy());
    }
    let dead_letters = reports.delivered.iter().filter(|(queue, _)| *queue == 1).count();
    println!(
        "{kills} kills: {} confirmed, {} acks, {dead_letters} dead letters",
        reports.confirmed.len(),
        reports.acked.len()
    );
    assert!(!reports.confirmed.is_empty() && dead_letters > 0);
}
