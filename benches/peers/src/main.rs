//! Times leveret and its peers on the same workloads, in turns, in nanoseconds per published message.
//!
//! Usage: `peers [PART_OF_A_WORKLOAD_NAME [SYSTEM,SYSTEM]]`

mod broadcasts;
#[cfg(feature = "brokers")]
mod brokers;
mod channels;
mod drive;
mod plan;
mod product;
mod workloads;

use plan::Plan;
use std::collections::BTreeMap;
use std::time::Duration;

const ROUNDS: usize = 13;
const ROUND: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Product,
    Channel,
    Broker,
}

/// Returns `None` for a workload that the system cannot run.
type Run = fn(&Plan) -> Option<Duration>;

const SYSTEMS: &[(&str, Class, Run)] = &[
    ("leveret-ack", Class::Product, product::acked),
    ("leveret-listen", Class::Product, product::listened),
    ("leveret-batch", Class::Product, product::batched),
    ("crossbeam", Class::Channel, channels::crossbeam),
    ("crossfire", Class::Channel, channels::crossfire),
    ("fibre", Class::Channel, channels::fibre),
    ("flume", Class::Channel, channels::flume),
    ("kanal", Class::Channel, channels::kanal),
    ("tokio-mpsc", Class::Channel, channels::tokio_mpsc),
    ("async-broadcast", Class::Channel, broadcasts::async_broadcast),
    ("bus", Class::Channel, broadcasts::bus),
    ("fibre-spmc", Class::Channel, broadcasts::fibre_spmc),
    ("tokio-broadcast", Class::Channel, broadcasts::tokio_broadcast),
    #[cfg(feature = "brokers")]
    ("kameo", Class::Broker, brokers::kameo),
    #[cfg(feature = "brokers")]
    ("zenoh", Class::Broker, brokers::zenoh),
    #[cfg(feature = "brokers")]
    ("zeromq", Class::Broker, brokers::zeromq),
];

struct Row {
    name: &'static str,
    class: Class,
    run: Run,
    plan: Plan,
    costs: Vec<f64>,
}

impl Row {
    /// Sizes the plan so that one run of this system takes about `ROUND`.
    fn new(&(name, class, run): &(&'static str, Class, Run), plan: &Plan) -> Option<Self> {
        let mut plan = Plan { messages: 1024, ..plan.clone() };
        while run(&plan)? < ROUND / 2 {
            plan.messages *= 2;
        }
        Some(Self { name, class, run, plan, costs: Vec::new() })
    }

    fn measure(&mut self) {
        let elapsed = (self.run)(&self.plan).unwrap();
        self.costs.push(elapsed.as_nanos() as f64 / self.plan.messages as f64);
        self.costs.sort_by(f64::total_cmp);
    }

    /// The first quartile, because noise on a shared machine only adds time.
    fn cost(&self) -> f64 {
        self.costs[self.costs.len() / 4]
    }
}

/// Each of leveret's speed-ups, by its row's name and the class of peer.
type Ratios = BTreeMap<(&'static str, &'static str), Vec<f64>>;

fn report(workload: &str, rows: &[Row], ratios: &mut Ratios) {
    for row in rows {
        let (low, high) = (row.costs[0], row.costs[ROUNDS - 1]);
        print!("{workload:<20} {:<16} {:>9.1} ns ({low:.1} to {high:.1})", row.name, row.cost());
        for (class, label) in [(Class::Channel, "channel"), (Class::Broker, "broker")] {
            let best = rows.iter().filter(|peer| peer.class == class).map(Row::cost).min_by(f64::total_cmp);
            if let (Class::Product, Some(best)) = (row.class, best) {
                print!("  best-{label} {:.2}x", best / row.cost());
                ratios.entry((row.name, label)).or_default().push(best / row.cost());
            }
        }
        println!();
    }
}

fn main() {
    let mut args = std::env::args().skip(1);
    let (workload, only) = (args.next().unwrap_or_default(), args.next());
    let chosen = |name: &str| only.as_ref().is_none_or(|only| only.split(',').any(|one| one == name));
    let mut ratios = Ratios::new();
    for plan in workloads::all().iter().filter(|plan| plan.name.contains(&workload)) {
        let systems = SYSTEMS.iter().filter(|(name, ..)| chosen(name));
        let mut rows: Vec<_> = systems.filter_map(|system| Row::new(system, plan)).collect();
        for _ in 0..ROUNDS {
            rows.iter_mut().for_each(Row::measure);
        }
        report(plan.name, &rows, &mut ratios);
    }
    for ((name, label), ratios) in ratios {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let worst = ratios.into_iter().fold(f64::MAX, f64::min);
        println!("summary {name} best-{label} geomean {mean:.2} worst {worst:.2}");
    }
}
