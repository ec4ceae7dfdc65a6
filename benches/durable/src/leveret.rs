use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use leveret::codec::{Codec, CodecError};
use leveret::durable::Cbor;
use leveret::{Broker, Exchange, ExchangeKind, Queue};

use crate::timing::{block_on, rate, rate_on_tasks, rate_on_threads};
use crate::{Job, Load};

/// CBOR as SQLite gets it, with no check that it reads back the same.
pub struct UncheckedCbor;

impl Codec<Job> for UncheckedCbor {
    fn content_type(&self) -> &str {
        "application/cbor"
    }

    fn encode(&self, job: &Job) -> Result<Vec<u8>, CodecError> {
        Ok(job.to_cbor())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Job, CodecError> {
        Ok(ciborium::from_reader(bytes)?)
    }
}

fn start(folder: &Path, codec: impl Codec<Job>) -> Result<(Exchange<Job>, Queue<Job>)> {
    let broker = Broker::builder().storage(folder).capacity(usize::MAX).build()?;
    let exchange = broker.exchange("jobs").declare(ExchangeKind::Fanout)?;
    let queue = broker.queue("jobs").durable_with(codec).bind(&exchange, "").declare()?;
    Ok((exchange, queue))
}

fn send(exchange: &Exchange<Job>, load: Load) -> Result<()> {
    match load.jobs {
        1 => _ = exchange.publish("", load.job())?,
        _ => _ = exchange.publish_batch(load.batch().map(|job| ("", job)))?,
    }
    Ok(())
}

pub fn publish(folder: &Path, load: Load, codec: impl Codec<Job>) -> Result<f64> {
    let (exchange, _) = start(folder, codec)?;
    rate(load.jobs, || send(&exchange, load))
}

pub fn threads(folder: &Path, threads: usize) -> Result<f64> {
    let (exchange, _) = start(folder, Cbor)?;
    rate_on_threads(threads, || send(&exchange, Load::ONE))
}

pub fn tasks(folder: &Path, tasks: usize) -> Result<f64> {
    let (exchange, _) = start(folder, Cbor)?;
    let publish = async || Ok(exchange.publish_async("", Load::ONE.job()).await.map(drop)?);
    block_on(rate_on_tasks(tasks, 1, publish))
}

/// Each batch's acks are written with the next batch.
pub fn cycle(folder: &Path, load: Load, codec: impl Codec<Job>) -> Result<f64> {
    let (exchange, queue) = start(folder, codec)?;
    let mut consumer = queue.subscribe()?;
    rate(load.jobs, || {
        send(&exchange, load)?;
        let mut left = load.jobs;
        while left > 0 {
            let batch = consumer.recv_batch(left)?;
            left -= batch.len();
            batch.ack();
        }
        Ok(())
    })
}

/// Stores the jobs, reopens the store and drains it. The memory is that of the whole process so far.
pub fn backlog(load: Load) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let report = |step: &str, began: Instant| -> Result<()> {
        let seconds = began.elapsed().as_secs_f64();
        let sizes = folder.path().read_dir()?.filter_map(|file| Some(file.ok()?.metadata().ok()?.len()));
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
        println!(
            "  {step:<8} {seconds:>6.2} s {:>6} MB on disk, peak memory {peak}",
            sizes.sum::<u64>() / 1_000_000
        );
        Ok(())
    };
    let began = Instant::now();
    send(&start(folder.path(), Cbor)?.0, load)?;
    report("stored", began)?;

    let began = Instant::now();
    let (_exchange, queue) = start(folder.path(), Cbor)?;
    report("reopened", began)?;
    ensure!(queue.stats().ready == load.jobs, "messages went missing");

    let (began, mut consumer) = (Instant::now(), queue.subscribe()?);
    (0..load.jobs).try_for_each(|_| consumer.recv().map(|job| job.ack()))?;
    report("drained", began)
}
