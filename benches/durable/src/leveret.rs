use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use leveret::{Broker, Exchange, ExchangeKind, Queue};

use crate::{Job, block_on, rate, rate_on_tasks, rate_on_threads};

fn start(folder: &Path) -> Result<(Exchange<Job>, Queue<Job>)> {
    let broker = Broker::builder().storage(folder).capacity(usize::MAX).build()?;
    let exchange = broker.exchange("jobs").declare(ExchangeKind::Fanout)?;
    let queue = broker.queue("jobs").durable().bind(&exchange, "").declare()?;
    Ok((exchange, queue))
}

fn publish_batch(exchange: &Exchange<Job>, size: usize) -> Result<()> {
    Ok(exchange.publish_batch((0..size).map(|_| ("", Job::new()))).map(drop)?)
}

pub fn threads(folder: &Path, threads: usize) -> Result<f64> {
    let (exchange, _) = start(folder)?;
    rate_on_threads(threads, || Ok(exchange.publish("", Job::new()).map(drop)?))
}

pub fn tasks(folder: &Path, tasks: usize) -> Result<f64> {
    let (exchange, _) = start(folder)?;
    block_on(rate_on_tasks(tasks, 1, async || Ok(exchange.publish_async("", Job::new()).await.map(drop)?)))
}

pub fn batches(folder: &Path, size: usize) -> Result<f64> {
    let (exchange, _) = start(folder)?;
    rate(size, || publish_batch(&exchange, size))
}

/// Each batch's acks are written with the next batch.
pub fn cycle(folder: &Path, size: usize) -> Result<f64> {
    let (exchange, queue) = start(folder)?;
    let mut consumer = queue.subscribe()?;
    rate(size, || {
        publish_batch(&exchange, size)?;
        consumer.recv_batch(size)?.ack();
        Ok(())
    })
}

pub fn reopen(count: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    publish_batch(&start(folder.path())?.0, count)?;
    let megabytes = folder.path().join("queues.redb").metadata()?.len() as f64 / 1e6;
    let began = Instant::now();
    let (_, queue) = start(folder.path())?;
    let seconds = began.elapsed().as_secs_f64();
    ensure!(queue.stats().ready == count, "messages went missing");
    println!(
        "  {count:>9} messages, {megabytes:>4.0} MB: {seconds:.3} s, {:.2} µs each",
        seconds * 1e6 / count as f64
    );
    Ok(())
}
