//! Seeded random topologies, played on two sides that must agree on what arrives where.

use fastrand::Rng;
use lapin::options::ExchangeDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel};
use leveret::{Binding, Broker, ExchangeKind, HeaderMatch, Headers, MatchMode, Queue};

use crate::share::Peer;
use crate::support::{Outcome, PATIENCE, Rabbit, eventually};

const KINDS: [ExchangeKind; 4] =
    [ExchangeKind::Direct, ExchangeKind::Fanout, ExchangeKind::Topic, ExchangeKind::Headers];

fn key(rng: &mut Rng, words: &[&str]) -> String {
    (0..rng.usize(..4)).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(".")
}

fn headers(rng: &mut Rng) -> Headers {
    ["p", "q", "x-r"]
        .into_iter()
        .map(|name| (name, rng.i64(-2..2)))
        .filter(|(_, value)| *value >= 0)
        .collect()
}

fn message(rng: &mut Rng) -> (String, Headers) {
    (key(rng, &["a", "a", "b", ""]), headers(rng))
}

fn binding(rng: &mut Rng, kind: ExchangeKind) -> Binding {
    let mode =
        rng.choice([MatchMode::All, MatchMode::Any, MatchMode::AllWithX, MatchMode::AnyWithX]).unwrap();
    match kind {
        ExchangeKind::Headers if rng.u8(..8) > 0 => headers(rng)
            .into_iter()
            .fold(HeaderMatch::new(mode), |all, (name, value)| all.with(name, value))
            .into(),
        ExchangeKind::Topic => key(rng, &["a", "b", "", "*", "#"]).into(),
        _ => key(rng, &["a", "a", "b"]).into(),
    }
}

fn table(headers: &Headers) -> FieldTable {
    let mut table = FieldTable::default();
    headers.iter().for_each(|(name, value)| {
        _ = table.insert(name.into(), AMQPValue::LongLongInt(value.as_i64().unwrap()))
    });
    table
}

fn bodies(queue: &Queue<u32>) -> Vec<u32> {
    queue.take_all().into_iter().map(|message| message.into_body()).collect()
}

#[derive(Clone)]
struct Edge {
    source: String,
    destination: String,
    binding: Binding,
}

impl Edge {
    async fn set(&self, bound: bool, broker: &Broker, channel: &Channel) -> lapin::Result<()> {
        let Self { source, destination, binding } = self;
        let mut arguments = binding.headers().map(|wanted| table(wanted.pairs())).unwrap_or_default();
        if let Some(wanted) = binding.headers() {
            arguments.insert("x-match".into(), AMQPValue::LongString(wanted.mode().to_string().into()));
        }
        let (to, from, key) = (destination.as_str().into(), source.as_str().into(), binding.key().into());
        let (here, there) = match (destination.starts_with('q'), bound) {
            (true, true) => (
                broker.bind(destination, source, binding),
                channel.queue_bind(to, from, key, Default::default(), arguments).await,
            ),
            (true, false) => (
                broker.unbind(destination, source, binding),
                channel.queue_unbind(to, from, key, arguments).await,
            ),
            (false, true) => (
                broker.bind_exchange(destination, source, binding),
                channel.exchange_bind(to, from, key, Default::default(), arguments).await,
            ),
            (false, false) => (
                broker.unbind_exchange(destination, source, binding),
                channel.exchange_unbind(to, from, key, Default::default(), arguments).await,
            ),
        };
        here.unwrap();
        there
    }
}

async fn play(seed: u64, queues: &[Queue<u32>], broker: &Broker, channel: &Channel) -> lapin::Result<()> {
    let mut rng = Rng::with_seed(seed);
    let name = |index: usize| format!("x{seed}.{index}");
    let kinds = [(); 5].map(|()| rng.choice(KINDS).unwrap());
    for (index, kind) in kinds.into_iter().enumerate() {
        let (mut exchange, mut arguments) = (broker.exchange::<u32>(name(index)), FieldTable::default());
        if rng.u8(..3) == 0 {
            // The sixth does not exist.
            let alternate = name(rng.usize(..6));
            arguments.insert("alternate-exchange".into(), AMQPValue::LongString(alternate.as_str().into()));
            exchange = exchange.alternate(alternate);
        }
        exchange.declare(kind).unwrap();
        let (kind, durable) = (
            lapin::ExchangeKind::Custom(kind.to_string()),
            ExchangeDeclareOptions { durable: true, ..Default::default() },
        );
        channel.exchange_declare(name(index).into(), kind, durable, arguments).await?;
    }

    let (mut edges, mut bodies) = (Vec::<Edge>::new(), 0..);
    for _round in 0..3 {
        for _ in 0..rng.usize(..=edges.len() / 2) {
            edges.swap_remove(rng.usize(..edges.len())).set(false, broker, channel).await?;
        }
        for _ in 0..8 {
            let source = rng.usize(..5);
            let destination = if rng.u8(..3) == 0 {
                name(rng.usize(..5))
            } else {
                rng.choice(queues).unwrap().name().into()
            };
            let edge = Edge { source: name(source), destination, binding: binding(&mut rng, kinds[source]) };
            edge.set(true, broker, channel).await?;
            edges.push(edge);
        }
        for body in bodies.by_ref().take(40) {
            let (exchange, (key, headers)) = (name(rng.usize(..5)), message(&mut rng));
            let (payload, properties) =
                (u32::to_string(&body), BasicProperties::default().with_headers(table(&headers)));
            broker.message(&exchange, &key, body).headers(headers).publish().unwrap();
            channel
                .basic_publish(
                    exchange.into(),
                    key.into(),
                    Default::default(),
                    payload.as_bytes(),
                    properties,
                )
                .await?;
        }
        channel.wait_for_confirms().await?;
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn leveret_routes_as_the_server_does() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let queues = ["q0", "q1", "q2", "q3"].map(|name| broker.queue(name).declare().unwrap());
    queues.iter().for_each(|queue| rabbit.declare(queue.name()));
    let mut compared = 0;
    for seed in 0..40 {
        rabbit.on_channel(async |channel| play(seed, &queues, &broker, channel).await);
        for queue in &queues {
            let here = bodies(queue);
            assert_eq!(here, rabbit.drain_numbers(queue.name()), "seed {seed}, queue {}", queue.name());
            compared += here.len();
        }
    }
    println!("{compared} deliveries compared");
    assert!(compared > 2000, "only {compared} messages were routed anywhere");
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_shared_exchange_routes_as_one_broker_does() -> Outcome {
    for (seed, kind) in (0..).zip(KINDS) {
        let (rabbit, mut rng, single) = (Rabbit::new(), Rng::with_seed(seed), Broker::new());
        let whole = single.exchange::<u32>("news").declare(kind)?;
        let peers = [(); 3].map(|()| Peer::join(&rabbit.url, kind));
        let mut queues = Vec::new();
        for (index, peer) in peers.iter().cycle().take(6).enumerate() {
            let name = index.to_string();
            queues.push((
                peer,
                peer.broker.queue::<u32>(&name).declare()?,
                single.queue(&name).declare()?,
                Binding::from(""),
            ));
        }
        for round in 0..5 {
            for (peer, split, joined, current) in &mut queues {
                let old = std::mem::replace(current, binding(&mut rng, kind));
                split.unbind(&peer.news, &old).and(joined.unbind(&whole, &old))?;
                split.bind(&peer.news, &*current).and(joined.bind(&whole, &*current))?;
            }
            peers.iter().try_for_each(|peer| peer.bridge.wait_ready(PATIENCE))?;
            for body in 0..60 {
                let (key, headers) = message(&mut rng);
                whole.message(&key, body).headers(headers.clone()).publish()?;
                rng.choice(&peers).unwrap().news.message(&key, body).headers(headers).publish()?;
            }
            let sent = || peers.iter().map(|peer| peer.bridge.links()[0].stats.transferred).sum::<u64>();
            eventually("the server has routed them all", || sent() == (round + 1) * 60);
            for (_, split, joined, binding) in &queues {
                let expected = bodies(joined);
                eventually("all have arrived", || split.stats().ready >= expected.len());
                let mut arrived = bodies(split);
                arrived.sort_unstable();
                assert_eq!(arrived, expected, "{kind}, round {round}, binding {binding}");
            }
        }
    }
    Ok(())
}
