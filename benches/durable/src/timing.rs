//! Measuring rates, and printing them side by side.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

const SPAN: Duration = Duration::from_millis(300);
const ROUNDS: usize = 3;

/// Calls `publish`, which stores `count` messages, for [`SPAN`], and returns messages per second.
pub fn rate(count: usize, mut publish: impl FnMut() -> Result<()>) -> Result<f64> {
    publish()?;
    let (start, mut total) = (Instant::now(), 0);
    while start.elapsed() < SPAN {
        publish()?;
        total += count;
    }
    Ok(total as f64 / start.elapsed().as_secs_f64())
}

/// Like [`rate`], on `threads` threads that each store one message at a time.
pub fn rate_on_threads(threads: usize, publish: impl Fn() -> Result<()> + Sync) -> Result<f64> {
    let (start, total) = (Instant::now(), AtomicUsize::new(0));
    let work = || -> Result<()> {
        while start.elapsed() < SPAN {
            publish()?;
            total.fetch_add(1, Relaxed);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no publisher panics"))
    })?;
    Ok(total.into_inner() as f64 / start.elapsed().as_secs_f64())
}

/// Like [`rate`], on `tasks` tasks of one thread that each store `count` messages at a time.
pub async fn rate_on_tasks(tasks: usize, count: usize, publish: impl AsyncFn() -> Result<()>) -> Result<f64> {
    use futures_util::stream::{FuturesUnordered, TryStreamExt};
    publish().await?;
    let start = Instant::now();
    let work = async |_| {
        let mut total = 0;
        while start.elapsed() < SPAN {
            publish().await?;
            total += count;
        }
        anyhow::Ok(total)
    };
    let totals: Vec<usize> = (0..tasks).map(work).collect::<FuturesUnordered<_>>().try_collect().await?;
    Ok(totals.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64())
}

pub fn block_on<R>(future: impl Future<Output = Result<R>>) -> Result<R> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future)
}

pub type Contender<'a> = (&'a str, &'a dyn Fn(&Path) -> Result<f64>);

pub const RABBITMQ: &str = "RabbitMQ quorum queue";

/// The contenders take turns, so that a slow spell of the disk falls on them all.
pub fn compare(title: &str, contenders: &[Contender<'_>]) -> Result<()> {
    if !is_wanted(title) {
        return Ok(());
    }
    let can_run = |(name, _): &&Contender<'_>| *name != RABBITMQ || std::env::var_os("AMQP_URL").is_some();
    let mut rows: Vec<_> =
        contenders.iter().filter(can_run).map(|contender| (contender, Vec::new())).collect();
    for _ in 0..ROUNDS {
        for ((_, run), rates) in &mut rows {
            rates.push(run(tempfile::tempdir()?.path())?);
        }
    }
    println!("\n{title:<44} {:>10} {:>21} {:>10}", "per second", "range", "first/this");
    let mut first = None;
    for ((name, _), mut rates) in rows {
        rates.sort_by(f64::total_cmp);
        let (median, range) = (rates[ROUNDS / 2], format!("{:.0}-{:.0}", rates[0], rates[ROUNDS - 1]));
        println!("  {name:<42} {median:>10.0} {range:>21} {:>10.2}", *first.get_or_insert(median) / median);
    }
    Ok(())
}

pub fn is_wanted(title: &str) -> bool {
    std::env::args().nth(1).is_none_or(|word| title.contains(&word))
}
