//! What a deadline, a delay, a priority, an ordering key or a weight adds to the cost of a message.
//!
//! It prints two tables of nanoseconds to publish, receive and acknowledge one `u64`. Each figure is
//! timed in turns with a plain message that goes the same way, and their ratio stands beside it.
//! Two arguments, both optional, choose rows and columns by part of their names.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{env, thread};

use futures_lite::future::block_on;
use leveret::{Broker, Consumer, ExchangeKind, ManualClock, MessageBuilder, QueueBuilder};

const BURST: u64 = 256;
const HOUR: Duration = Duration::from_secs(3600);
/// How far a manual clock moves for each burst.
const TICK: Duration = Duration::from_millis(1);
const TURNS: usize = 13;
const BURSTS_PER_TURN: u64 = 400;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Send,
    OneByOne,
    Exchange,
    Async,
    Fanout,
    Listener,
    Threads,
    Batch,
    /// The consumer takes all that it can before it acknowledges any.
    Hoarding,
}

/// A name, how the messages travel, and how many are in the queue meanwhile.
type Column = (&'static str, Way, u64);

const BY_BACKLOG: &[Column] = &[
    ("1,000 pending", Way::Send, 1000),
    ("A million", Way::Send, 1_000_000),
    ("1,000, many unsettled", Way::Hoarding, 1000),
    ("A million, many unsettled", Way::Hoarding, 1_000_000),
];
const BY_WAY: &[Column] = &[
    ("One by one", Way::OneByOne, 1000),
    ("Exchange", Way::Exchange, 1000),
    ("Async", Way::Async, 1000),
    ("Fanout of 8", Way::Fanout, 1000),
    ("Listener", Way::Listener, 1000),
    ("Two threads", Way::Threads, 1000),
    ("Batches", Way::Batch, 1000),
];

/// Moves so many bursts through its queues.
type Rig = Box<dyn FnMut(u64)>;
type Build = fn(Way, u64) -> Option<Rig>;
type Declare = fn(QueueBuilder<u64>) -> QueueBuilder<u64>;

const ROWS: &[(&str, Build)] = &[
    ("the queue's `ttl`", |way, pending| bare(way, pending, |queue| queue.ttl(HOUR))),
    ("its own `ttl`", |way, pending| {
        rig(way, pending, None, |queue| queue, Some(dress(|it, _| it.ttl(HOUR))))
    }),
    ("its own `ttl`, each different", |way, pending| {
        let ttl = dress(|it, n| it.ttl(HOUR + Duration::from_micros(scatter(n))));
        rig(way, pending, None, |queue| queue, Some(ttl))
    }),
    ("one of 10 priorities", |way, pending| {
        let priority = dress(|it, n| it.priority((scatter(n) % 10) as u8));
        rig(way, pending, None, |queue| queue.max_priority(9), Some(priority))
    }),
    ("`ordered_by`, every key new", |way, pending| bare(way, pending, |queue| queue.ordered_by(|n| *n))),
    ("`ordered_by`, 100 keys", |way, pending| {
        bare(way, pending, |queue| queue.ordered_by(|n| scatter(*n) % 100))
    }),
    ("a `delay`, manual clock", |way, pending| manual_delay(way, pending, |_, mean| mean)),
    ("a `delay`, manual clock, each different", |way, pending| manual_delay(way, pending, around)),
    ("a `delay`, real clock", |way, pending| real_delay(way, pending, |_, mean| mean)),
    ("a `delay`, real clock, each different", |way, pending| real_delay(way, pending, around)),
    ("`max_weight`", |way, pending| bare(way, pending, |queue| queue.max_weight(usize::MAX, |_| 8))),
    ("priority and `ordered_by` together", |way, pending| {
        let priority = dress(|it, n| it.priority((scatter(n) % 10) as u8));
        rig(way, pending, None, |queue| queue.max_priority(9).ordered_by(|n| *n), Some(priority))
    }),
];

fn main() {
    let mut filters = env::args().skip(1).filter(|argument| argument != "--bench");
    let [row, column] = [(); 2].map(|()| filters.next().unwrap_or_default());
    for table in [BY_BACKLOG, BY_WAY] {
        let columns = Vec::from_iter(table.iter().filter(|(name, ..)| name.contains(&column)));
        if columns.is_empty() {
            continue;
        }
        let names = Vec::from_iter(columns.iter().map(|(name, ..)| *name));
        println!("\n| A message with | {} |\n|{}", names.join(" | "), " --- |".repeat(names.len() + 1));
        let mut plain = vec![Vec::new(); columns.len()];
        for (name, build) in ROWS.iter().filter(|(name, _)| name.contains(&row)) {
            let cells = columns.iter().zip(&mut plain).map(|((_, way, pending), plain)| {
                let Some(rig) = build(*way, *pending) else { return String::new() };
                let [cost, base] = compare([rig, bare(*way, *pending, |queue| queue).unwrap()], *pending);
                plain.push(base);
                format!("{cost:.0} ({:.1}×)", cost / base)
            });
            println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
        }
        let cells = plain.into_iter().map(|costs| format!("{:.0}", quantile(costs, 2)));
        println!("| nothing | {} |", Vec::from_iter(cells).join(" | "));
    }
}

/// The first quartile of each rig's turns, once its backlog has been replaced twice.
fn compare(mut rigs: [Rig; 2], pending: u64) -> [f64; 2] {
    rigs.iter_mut().for_each(|rig| rig(BURSTS_PER_TURN + 2 * pending / BURST));
    // A turn is long enough for the whole backlog to pass, or it could miss work that comes in waves.
    let bursts = BURSTS_PER_TURN.max(pending.div_ceil(BURST) + 1);
    let mut costs = [Vec::new(), Vec::new()];
    for _ in 0..TURNS {
        for (rig, costs) in rigs.iter_mut().zip(&mut costs) {
            let start = Instant::now();
            rig(bursts);
            costs.push(start.elapsed().as_nanos() as f64 / (bursts * BURST) as f64);
        }
    }
    costs.map(|costs| quantile(costs, 4))
}

fn quantile(mut costs: Vec<f64>, parts: usize) -> f64 {
    costs.sort_by(f64::total_cmp);
    costs.get(costs.len() / parts).copied().unwrap_or(f64::NAN)
}

/// Spreads numbers over 32 bits, with no pattern for a branch predictor to learn.
fn scatter(n: u64) -> u64 {
    let n = n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (n ^ n >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32
}

/// Anything from 1 to twice the mean.
fn around(n: u64, mean: u64) -> u64 {
    1 + ((scatter(n) * 2 * mean) >> 32)
}

/// Gives a message its properties.
trait Dress: Fn(MessageBuilder<'_, u64>, u64) -> MessageBuilder<'_, u64> + Send + Sync + 'static {}

impl<D: Fn(MessageBuilder<'_, u64>, u64) -> MessageBuilder<'_, u64> + Send + Sync + 'static> Dress for D {}

/// Tells the compiler what a closure is for.
fn dress(dress: impl Dress) -> impl Dress {
    dress
}

/// The delays last as many ticks as keep all of the backlog asleep.
fn manual_delay(
    way: Way,
    pending: u64,
    pick: impl Fn(u64, u64) -> u64 + Send + Sync + 'static,
) -> Option<Rig> {
    let clock = ManualClock::new();
    let (ticker, mean) = (clock.clone(), pending.div_ceil(BURST));
    let delay = dress(move |it, n| {
        if n % BURST == 0 {
            ticker.advance(TICK);
        }
        it.delay(Duration::from_millis(pick(n, mean)))
    });
    rig(way, pending, Some(clock), |queue| queue, Some(delay))
}

/// The delays are about as long as they can be without the consumer having to wait.
fn real_delay(way: Way, pending: u64, pick: impl Fn(u64, u64) -> u64 + Send + Sync + 'static) -> Option<Rig> {
    let delay = dress(move |it, n| it.delay(Duration::from_nanos(pick(n, 50 * pending))));
    rig(way, pending, None, |queue| queue, Some(delay))
}

/// For messages with no properties, which go by the shorter `send` and `publish`.
fn bare(way: Way, pending: u64, declare: Declare) -> Option<Rig> {
    rig(way, pending, None, declare, Some(dress(|it, _| it)).filter(|_| false))
}

fn rig(
    way: Way,
    pending: u64,
    clock: Option<ManualClock>,
    declare: Declare,
    dress: Option<impl Dress>,
) -> Option<Rig> {
    // The messages of a batch have no properties, and a consumer that waits cannot move the clock.
    if way == Way::Batch && dress.is_some() || matches!(way, Way::Async | Way::Threads) && clock.is_some() {
        return None;
    }
    // Only a bound keeps a publisher on another thread from running ahead.
    let capacity = if way == Way::Threads { 2 * pending as usize } else { usize::MAX };
    let broker = clock.iter().fold(Broker::builder(), |it, clock| it.clock(clock.clone())).build().unwrap();
    let exchange = broker.exchange("orders").declare(ExchangeKind::Direct).unwrap();
    let declare = |n| declare(broker.queue(format!("jobs.{n}")).capacity(capacity).bind(&exchange, "paid"));
    let width = if way == Way::Fanout { 8 } else { 1 };
    let queues = Vec::from_iter((0..width).map(|n| declare(n).declare().unwrap()));
    let mut consumers = Vec::from_iter(queues.iter().map(|queue| queue.subscribe().unwrap()));
    let (queue, mut listener) = (queues[0].clone(), queues[0].listen().unwrap());

    let (mut next, mut hoard) = (0, Vec::new());
    let mut run = move |way, bursts: u64, receives: bool| {
        let send = |n| match &dress {
            Some(dress) => _ = dress(queue.message(n), n).publish().unwrap(),
            None => _ = queue.send(n).unwrap(),
        };
        let publish = |n| match &dress {
            Some(dress) => _ = dress(exchange.message("paid", n), n).publish().unwrap(),
            None => _ = exchange.publish("paid", n).unwrap(),
        };
        let tick = || clock.iter().for_each(|clock| clock.advance(TICK));
        let ack = |consumer: &mut Consumer<u64>, count| {
            let mut left = count;
            while left > 0 {
                let Ok(delivery) = consumer.try_recv() else {
                    tick();
                    continue;
                };
                black_box(delivery.ack_into_body());
                left -= 1;
            }
        };
        let all = next..next + bursts * BURST;
        let each_burst = all.clone().step_by(BURST as usize).map(|start| start..start + BURST);
        next = all.end;
        match way {
            _ if !receives => all.for_each(publish),
            Way::Send => each_burst.for_each(|burst| {
                burst.for_each(&send);
                ack(&mut consumers[0], BURST);
            }),
            Way::OneByOne => all.for_each(|n| {
                send(n);
                ack(&mut consumers[0], 1);
            }),
            Way::Exchange | Way::Fanout => each_burst.for_each(|burst| {
                burst.for_each(&publish);
                consumers.iter_mut().for_each(|consumer| ack(consumer, BURST));
            }),
            Way::Async => block_on(async {
                for burst in each_burst {
                    for n in burst {
                        match &dress {
                            Some(dress) => _ = dress(queue.message(n), n).publish_async().await.unwrap(),
                            None => _ = queue.send_async(n).await.unwrap(),
                        }
                    }
                    for _ in 0..BURST {
                        black_box(consumers[0].recv_async().await.unwrap().ack_into_body());
                    }
                }
            }),
            Way::Listener => each_burst.for_each(|burst| {
                burst.for_each(&send);
                for _ in 0..BURST {
                    while black_box(listener.try_recv().map(|message| message.into_body())).is_err() {
                        tick();
                    }
                }
            }),
            Way::Hoarding => each_burst.for_each(|burst| {
                burst.for_each(&send);
                let mut left = BURST as usize;
                while left > 0 {
                    hoard.extend((0..left).map_while(|_| consumers[0].try_recv().ok()));
                    if hoard.is_empty() {
                        tick();
                    }
                    left -= hoard.len();
                    hoard.drain(..).for_each(|delivery| _ = black_box(delivery.ack_into_body()));
                }
            }),
            Way::Threads => thread::scope(|scope| {
                scope.spawn(|| all.for_each(&send));
                (0..bursts * BURST).for_each(|_| _ = black_box(consumers[0].recv().unwrap().ack_into_body()));
            }),
            Way::Batch => each_burst.for_each(|burst| {
                exchange.publish_batch(burst.map(|n| ("paid", n))).unwrap();
                let mut left = BURST as usize;
                while left > 0 {
                    let batch = consumers[0].recv_batch(left).unwrap();
                    left -= batch.len();
                    black_box(batch.bodies().sum::<u64>());
                    batch.ack();
                }
            }),
        }
    };
    run(way, pending.div_ceil(BURST), false);
    Some(Box::new(move |bursts| run(way, bursts, true)))
}
