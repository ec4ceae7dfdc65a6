//! Times leveret beside what a service would build from Tokio or crossbeam, in turns.
//!
//! Usage: `services [PART_OF_A_ROW_NAME]`

mod crowds;
mod events;
mod feeds;
mod handlers;
mod sizes;

use std::sync::LazyLock;
use std::time::Instant;

use tokio::runtime::{Builder, Runtime};

const TURNS: usize = 9;

/// Runs a workload once, and returns nanoseconds per message.
type Run = Box<dyn Fn() -> f64>;

struct Row {
    name: &'static str,
    leveret: Run,
    peer: Run,
}

fn row(name: &'static str, leveret: impl Fn() -> f64 + 'static, peer: impl Fn() -> f64 + 'static) -> Row {
    Row { name, leveret: Box::new(leveret), peer: Box::new(peer) }
}

fn nanos_each(start: Instant, count: u64) -> f64 {
    start.elapsed().as_nanos() as f64 / count as f64
}

fn on_tokio(work: impl Future<Output = f64> + Send + 'static) -> f64 {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap());
    RUNTIME.block_on(RUNTIME.spawn(work)).unwrap()
}

fn first_quartile(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 4]
}

fn main() {
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let rows = feeds::rows().into_iter().chain(events::rows()).chain(crowds::rows()).chain(handlers::rows());

    let mut speed_ups = Vec::new();
    for Row { name, leveret, peer } in rows.filter(|row| row.name.contains(&wanted)) {
        let (ours, theirs) = (0..TURNS).map(|_| (leveret(), peer())).unzip();
        let (ours, theirs) = (first_quartile(ours), first_quartile(theirs));
        println!("{name:<18} leveret {ours:>9.0} ns   peer {theirs:>9.0} ns   speed-up {:.4}", theirs / ours);
        // Joining a feed is no cost per message, so it stays out of the mean.
        speed_ups.extend((name != "feed-join-leave").then_some(theirs / ours));
    }
    let mean = (speed_ups.iter().map(|ratio| ratio.ln()).sum::<f64>() / speed_ups.len() as f64).exp();
    println!("summary geomean {mean:.2} worst {:.4}", speed_ups.into_iter().fold(f64::INFINITY, f64::min));
}
