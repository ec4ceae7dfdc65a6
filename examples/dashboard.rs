//! A small weather network to look at, with a few things going wrong in it.
//!
//! ```text
//! cargo run --example dashboard --features dashboard -- [PORT [STATIONS]]
//! ```
//!
//! `STATIONS` adds that many queues, one for each station: try 10000.

use std::thread::sleep;
use std::time::{Duration, Instant};

use leveret::dashboard::{Controls, Dashboard};
use leveret::{Broker, ExchangeKind, HeaderMatch, Message, Overflow};
use serde::{Deserialize, Serialize};

/// As a test message: `{"station": 7, "value": 31.5}`.
#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    station: usize,
    value: f64,
}

/// A consumer that takes `millis` for each reading.
fn work(millis: u64) -> impl Fn(&Message<Reading>) -> Result<(), &'static str> {
    move |_| {
        sleep(Duration::from_millis(millis));
        Ok(())
    }
}

/// The gateway is down for the first 5 s. Replay the parked messages after that, and they go through.
fn page_someone(start: Instant) -> Result<(), &'static str> {
    if start.elapsed().as_secs() < 5 { Err("the pager gateway timed out") } else { Ok(()) }
}

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let port = arguments.next().map_or(Ok(15680), |port| port.parse())?;
    let stations: usize = arguments.next().map_or(Ok(0), |count| count.parse())?;

    let (broker, start) = (Broker::new(), Instant::now());
    let readings = broker.exchange::<Reading>("readings").alternate("strays").declare(ExchangeKind::Topic)?;
    let alerts = broker.exchange("alerts").declare(ExchangeKind::Headers)?;
    let strays = broker.exchange::<Reading>("strays").internal().declare(ExchangeKind::Fanout)?;
    alerts.bind(&readings, "*.wind")?;

    let archive = broker.queue("archive").bind(&readings, "*.wind").bind(&readings, "*.rain").declare()?;
    let model = broker.queue("forecast.model").capacity(500).bind(&readings, "*.rain").declare()?;
    let pager =
        broker.queue("storm.pager").max_attempts(2).bind(&alerts, HeaderMatch::all().with("storm", true));
    let map =
        broker.queue("coast.map").capacity(100).overflow(Overflow::DropOldest).bind(&readings, "coast.*");
    archive.handle(2, work(1))?.detach();
    model.handle(1, work(12))?.detach();
    pager.declare()?.handle(1, move |_| page_someone(start))?.detach();
    map.declare()?.handle(1, work(40))?.detach();
    broker.queue("review").overflow(Overflow::DropOldest).bind(&strays, "").declare()?;
    for station in 0..stations {
        let log = broker.queue(format!("station.{station:05}")).capacity(20).overflow(Overflow::DropOldest);
        log.bind(&readings, format!("station.{station}.status")).declare()?;
    }

    let token = format!("{:016x}", fastrand::u64(..));
    let controls = Controls::new(&token)?.pause().replay().redrive().purge().delete().publish(&readings);
    let server = Dashboard::new(&broker).controls(controls).serve(port)?;
    println!("Open {} and, to change anything, give the token {token}", server.url());

    loop {
        let gusts = 1.0 + 0.6 * (start.elapsed().as_secs_f64() / 3.0).sin();
        sleep(Duration::from_secs_f64(0.005 / gusts));
        let reading = Reading { station: fastrand::usize(..stations.max(1)), value: fastrand::f64() * 30.0 };
        let region = ["coast", "hills", "plain"][fastrand::usize(..3)];
        let key = match fastrand::u8(..100) {
            0..50 => format!("{region}.wind"),
            50..98 => format!("{region}.rain"),
            _ => format!("station.{}.status", reading.station),
        };
        let storm = reading.value > 25.0;
        // The page can delete the exchange or fill a queue, and should still be there afterwards.
        if let Err(problem) = readings.message(&key, reading).header("storm", storm).publish() {
            eprintln!("{problem}");
            sleep(Duration::from_secs(5));
        }
    }
}
