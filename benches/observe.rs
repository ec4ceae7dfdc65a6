//! What watching costs: `cargo bench --bench observe --features dashboard,definitions`.
//!
//! Each figure is a ratio of two things that are timed in turns, which criterion does not do.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use leveret::dashboard::Dashboard;
use leveret::{Broker, Consumer, Exchange, ExchangeKind};
use serde_json::{Value, json};

type Body = [u64; 4];

/// The page asks once a second. Asking ten times as often lifts the cost out of the noise.
const POLL: Duration = Duration::from_millis(100);
const RUN: Duration = Duration::from_millis(200);
const ROUNDS: usize = 15;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// One thread that publishes, receives and acks, as in the inline rows of `benches/peers`.
struct Inline {
    exchange: Exchange<Body>,
    /// Each key with the consumers that get it.
    keys: Vec<(String, Vec<usize>)>,
    consumers: Vec<Consumer<Body>>,
}

impl Inline {
    fn new(broker: &Broker, kind: ExchangeKind, queues: usize, keys: usize) -> anyhow::Result<Self> {
        let exchange = broker.exchange("exchange").declare(kind)?;
        let declare = |n| broker.queue::<Body>(format!("queue.{n}")).capacity(1024).declare()?.subscribe();
        let consumers = (0..queues).map(declare).collect::<Result<_, _>>()?;
        let route = |key| {
            let targets =
                if kind == ExchangeKind::Fanout { (0..queues).collect() } else { vec![key % queues] };
            let pattern = format!("region.{key}.{}", if kind == ExchangeKind::Topic { "*" } else { "wind" });
            targets.iter().try_for_each(|n| broker.bind(&format!("queue.{n}"), "exchange", &pattern))?;
            anyhow::Ok((format!("region.{key}.wind"), targets))
        };
        Ok(Self { exchange, keys: (0..keys).map(route).collect::<Result<_, _>>()?, consumers })
    }

    fn nanoseconds_a_message(&mut self) -> anyhow::Result<f64> {
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < RUN {
            for (key, targets) in self.keys.iter().cycle().take(1000) {
                self.exchange.publish(key, [0; 4])?;
                for target in targets {
                    black_box(self.consumers[*target].try_recv()?).ack();
                }
            }
            count += 1000;
        }
        Ok(start.elapsed().as_nanos() as f64 / f64::from(count))
    }
}

fn polling(name: &str, kind: ExchangeKind, queues: usize, keys: usize) -> anyhow::Result<()> {
    let broker = Broker::new();
    let mut inline = Inline::new(&broker, kind, queues, keys)?;
    let server = Dashboard::new(&broker).serve(0)?;
    let (agent, url) = (&ureq::Agent::new_with_defaults(), &(server.url() + "api/state"));
    let (mut alone, mut ratios, mut answers) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let base = inline.nanoseconds_a_message()?;
        let (done, running) = crossbeam_channel::bounded::<()>(0);
        let answers = &mut answers;
        let watched = thread::scope(|scope| {
            scope.spawn(move || {
                let mut next = Instant::now() + POLL / 4;
                while running.recv_deadline(next) == Err(RecvTimeoutError::Timeout) {
                    let start = Instant::now();
                    agent
                        .get(url)
                        .call()
                        .and_then(|mut answer| answer.body_mut().read_to_vec())
                        .expect("an answer");
                    answers.push(start.elapsed().as_secs_f64() * 1e3);
                    next += POLL;
                }
            });
            let _done = done;
            inline.nanoseconds_a_message()
        })?;
        alone.push(base);
        ratios.push(watched / base);
    }
    let (alone, cost, answer) = (median(alone), (median(ratios) - 1.0) * 100.0, median(answers));
    println!(
        "{name:<22} {alone:>6.1} ns a message, {cost:+.1}% when polled 10 times a second; a poll takes {answer:.2} ms"
    );
    Ok(())
}

/// A file with a queue for every ten bindings, over exchanges of each kind.
fn definitions(bindings: usize) -> String {
    let kinds = ["direct", "topic", "fanout", "headers"];
    let binding = |n: usize| {
        let arguments = if n % 4 == 3 { json!({"x-match": "all", "station": n}) } else { json!({}) };
        json!({
            "source": kinds[n % 4], "vhost": "/", "destination": format!("queue.{}", n / 10),
            "destination_type": "queue", "routing_key": format!("region.{n}.*"), "arguments": arguments,
        })
    };
    let queue = |n| json!({"name": format!("queue.{n}"), "vhost": "/", "durable": true, "arguments": {}});
    let file = json!({
        "exchanges": kinds.map(|kind| json!({"name": kind, "vhost": "/", "type": kind})),
        "queues": Value::from_iter((0..bindings / 10).map(queue)),
        "bindings": Value::from_iter((0..bindings).map(binding)),
        "policies": [{"name": "limit", "pattern": "^queue\\.", "definition": {"max-length": 100}}],
    });
    file.to_string()
}

fn importing() {
    let time = |file: &String| {
        let (broker, start) = (Broker::new(), Instant::now());
        black_box(broker.import_definitions(file.as_bytes(), None).expect("a good file"));
        start.elapsed().as_secs_f64() * 1e3
    };
    let files = [10_000, 100_000].map(definitions);
    let (small, large) = (0..ROUNDS).map(|_| (time(&files[0]), time(&files[1]))).unzip();
    let (small, large) = (median(small), median(large));
    println!("import of 10,000 bindings {small:.1} ms, of 100,000 {large:.1} ms: {:.1} times", large / small);
}

fn main() -> anyhow::Result<()> {
    polling("direct, 1 queue", ExchangeKind::Direct, 1, 1)?;
    polling("fanout, 8 queues", ExchangeKind::Fanout, 8, 1)?;
    polling("topic, 1,000 bindings", ExchangeKind::Topic, 8, 1000)?;
    polling("direct, 10,000 queues", ExchangeKind::Direct, 10_000, 10_000)?;
    importing();
    Ok(())
}
