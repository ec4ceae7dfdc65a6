//! The bridge against hand-tuned lapin loops with the same guarantees, and the price of the hop itself.
//!
//! ```text
//! .ci/with-rabbitmq cargo bench --features amqp --bench amqp [-- MESSAGES [ROUNDS]]
//! ```
//!
//! Both sides encode or decode JSON, and use a durable classic queue. Exports are persistent,
//! mandatory and confirmed; imports are acknowledged after the work. Rounds alternate between the
//! two sides, and each figure is the median.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Confirmation, Connection, Consumer};
use leveret::Broker;
use leveret::amqp::{Export, Import};
use serde::{Deserialize, Serialize};

const QUEUE: &str = "leveret.bench";

/// The bridge's own defaults.
const WINDOW: usize = 1024;
const PREFETCH: u16 = 256;

const ROUND_TRIPS: usize = 2000;

#[derive(Serialize, Deserialize)]
struct Order {
    id: usize,
    customer: String,
    cents: u64,
}

fn order(id: usize) -> Order {
    Order { id, customer: "a customer with a name of ordinary length".into(), cents: 1999 }
}

/// A connection of its own, on which the queue exists.
async fn channel(url: &str) -> Result<Channel> {
    let channel = Connection::connect(url, Default::default()).await?.create_channel().await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(QUEUE.into(), durable, Default::default()).await?;
    Ok(channel)
}

async fn consume(channel: &Channel, no_ack: bool) -> Result<Consumer> {
    let options = BasicConsumeOptions { no_ack, ..Default::default() };
    Ok(channel.basic_consume(QUEUE.into(), "".into(), options, Default::default()).await?)
}

/// Keeps a window of publishes going. Polling each once queues its frames without waiting for the
/// socket, so that many share one write.
async fn publish(channel: &Channel, count: usize, properties: BasicProperties) -> Result<()> {
    let mut window = VecDeque::<LocalBoxFuture<Result<()>>>::new();
    for id in 0..count {
        if window.len() == WINDOW {
            window.pop_front().context("the window is full")?.await?;
        }
        let (payload, properties) = (serde_json::to_vec(&order(id))?, properties.clone());
        let mut sent = Box::pin(async move {
            let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
            let confirmation = channel
                .basic_publish("".into(), QUEUE.into(), mandatory, &payload, properties)
                .await?
                .await?;
            ensure!(matches!(confirmation, Confirmation::Ack(None) | Confirmation::NotRequested));
            Ok(())
        });
        match (&mut sent).now_or_never() {
            Some(outcome) => outcome?,
            None => window.push_back(sent),
        }
    }
    for sent in window {
        sent.await?;
    }
    Ok(())
}

async fn export_by_hand(url: &str, count: usize) -> Result<Duration> {
    let channel = channel(url).await?;
    channel.confirm_select(Default::default()).await?;
    let persistent =
        BasicProperties::default().with_content_type("application/json".into()).with_delivery_mode(2);
    let start = Instant::now();
    publish(&channel, count, persistent).await?;
    Ok(start.elapsed())
}

/// One ack covers all that has come, up to half of the prefetch so that the server never runs dry.
async fn import_by_hand(url: &str, count: usize) -> Result<Duration> {
    let start = Instant::now();
    let channel = channel(url).await?;
    channel.basic_qos(PREFETCH, Default::default()).await?;
    let mut chunks = consume(&channel, false).await?.take(count).ready_chunks((PREFETCH / 2).into());
    while let Some(chunk) = chunks.next().await {
        let mut last = 0;
        for delivery in chunk {
            let delivery = delivery?;
            black_box(serde_json::from_slice::<Order>(&delivery.data)?);
            last = delivery.delivery_tag;
        }
        channel.basic_ack(last, BasicAckOptions { multiple: true }).await?;
    }
    channel.close(200, "OK".into()).await?;
    Ok(start.elapsed())
}

fn export_by_bridge(url: &str, count: usize) -> Result<Duration> {
    let broker = Broker::new();
    let outbox = broker.queue(QUEUE).declare()?;
    let _bridge = broker.bridge(url).declare_queue(QUEUE).export(Export::new(&outbox, "")).connect()?;
    let start = Instant::now();
    (0..count).try_for_each(|id| outbox.send(order(id)).map(drop))?;
    broker.wait_idle(Duration::MAX)?;
    ensure!(outbox.stats().acked == count as u64);
    Ok(start.elapsed())
}

fn import_by_bridge(url: &str, count: usize) -> Result<Duration> {
    let (start, broker) = (Instant::now(), Broker::new());
    let inbox = broker.queue::<Order>("inbox").declare()?;
    let bridge = broker.bridge(url).import(Import::to_queue(QUEUE, &inbox)).connect()?;
    inbox.subscribe()?.into_iter().take(count).for_each(|delivery| drop(black_box(delivery.ack_into_body())));
    drop(bridge);
    Ok(start.elapsed())
}

/// The server at its quickest: transient messages, with neither confirms nor acks.
async fn plain_throughput(url: &str, count: usize) -> Result<Duration> {
    let (sender, receiver) = (channel(url).await?, channel(url).await?);
    let deliveries = consume(&receiver, true).await?.take(count).count();
    let start = Instant::now();
    let (sent, received) = tokio::join!(publish(&sender, count, Default::default()), deliveries);
    let elapsed = start.elapsed();
    ensure!(sent.is_ok() && received == count);
    receiver.close(200, "OK".into()).await?;
    Ok(elapsed)
}

/// One message at a time, to the server and back.
async fn plain_latency(url: &str) -> Result<Duration> {
    let (sender, receiver) = (channel(url).await?, channel(url).await?);
    let (mut deliveries, mut times) = (consume(&receiver, true).await?, Vec::new());
    for _ in 0..ROUND_TRIPS {
        let start = Instant::now();
        publish(&sender, 1, Default::default()).await?;
        deliveries.next().await.context("the consumer was cancelled")??;
        times.push(start.elapsed());
    }
    receiver.close(200, "OK".into()).await?;
    Ok(median(times))
}

fn bridged_latency(url: &str) -> Result<Duration> {
    let broker = Broker::new();
    let (outbox, inbox) = (broker.queue(QUEUE).declare()?, broker.queue::<Order>("inbox").declare()?);
    let _bridge = broker
        .bridge(url)
        .export(Export::new(&outbox, ""))
        .import(Import::to_queue(QUEUE, &inbox))
        .connect()?;
    let (mut consumer, mut times) = (inbox.subscribe()?, Vec::new());
    for id in 0..ROUND_TRIPS {
        let start = Instant::now();
        outbox.send(order(id))?;
        consumer.recv()?.ack();
        times.push(start.elapsed());
    }
    Ok(median(times))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

fn main() -> Result<()> {
    let url = &env::var("AMQP_URL").context("run this through .ci/with-rabbitmq")?;
    let mut numbers = env::args().filter_map(|argument| argument.parse().ok());
    let (count, rounds) = (numbers.next().unwrap_or(100_000), numbers.next().unwrap_or(5).max(1));
    // One worker keeps the socket served while this thread encodes.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(async {
        anyhow::Ok(channel(url).await?.queue_purge(QUEUE.into(), Default::default()).await?)
    })?;

    let mut times = [const { Vec::new() }; 4];
    for _ in 0..rounds {
        times[0].push(runtime.block_on(export_by_hand(url, count))?);
        times[1].push(runtime.block_on(import_by_hand(url, count))?);
        times[2].push(export_by_bridge(url, count)?);
        times[3].push(import_by_bridge(url, count)?);
    }
    let rate = |time: Duration| count as f64 / time.as_secs_f64();
    let [export_hand, import_hand, export, import] = times.map(|times| rate(median(times)));
    println!(
        "{count} messages of {} bytes, median of {rounds} rounds",
        serde_json::to_vec(&order(count))?.len()
    );
    println!("export: bridge {export:.0}/s, lapin {export_hand:.0}/s, ratio {:.2}", export / export_hand);
    println!("import: bridge {import:.0}/s, lapin {import_hand:.0}/s, ratio {:.2}", import / import_hand);
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("peak memory of this process: {}", peak.trim());
    }

    println!("plain publish to consume: {:.0}/s", rate(runtime.block_on(plain_throughput(url, count))?));
    println!("plain round trip: {:.0?}", runtime.block_on(plain_latency(url))?);
    println!("round trip through an export and an import: {:.0?}", bridged_latency(url)?);
    Ok(())
}
