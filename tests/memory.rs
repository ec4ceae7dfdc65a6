//! What the broker costs in memory, and that it gives it back.
//!
//! The allocator counts each thread's own allocations, so these tests can run side by side. Each
//! stays on one thread.

use std::time::Duration;

use allocation_counter::measure;
use futures_lite::future::{block_on, poll_once};
use leveret::{Broker, Exchange, ExchangeKind, HeaderMatch, ManualClock, MessageBuilder, Overflow, Queue};

const HOUR: Duration = Duration::from_secs(3600);

/// How many more bytes are in use after `work` than before.
fn growth(work: impl FnOnce()) -> i64 {
    measure(work).bytes_current
}

fn unbounded() -> (Broker, ManualClock) {
    let clock = ManualClock::new();
    (Broker::builder().capacity(usize::MAX).clock(clock.clone()).build().unwrap(), clock)
}

fn fan_out<T: Clone + Send + 'static>(width: usize) -> (Exchange<T>, Vec<Queue<T>>) {
    let (broker, _) = unbounded();
    let news = broker.exchange("news").declare(ExchangeKind::Fanout).unwrap();
    let declare = |index: usize| broker.queue(index.to_string()).bind(&news, "").declare().unwrap();
    let queues = (0..width).map(declare).collect();
    (news, queues)
}

fn drain<T: Send + 'static>(queue: &Queue<T>) -> usize {
    std::iter::from_fn(|| queue.try_recv().ok()).map(|delivery| delivery.ack()).count()
}

/// Checks that `round`, once warmed up, leaves next to nothing behind.
#[track_caller]
fn stays_flat(mut round: impl FnMut(u64)) {
    (0..1000).for_each(&mut round);
    let grown = growth(|| (1000..5000).for_each(round));
    assert!(grown < 8000, "4,000 rounds left {grown} bytes");
}

#[test]
fn an_idle_queue_costs_under_three_kib_whatever_its_capacity() {
    let (broker, _) = unbounded();
    let news = broker.exchange::<u64>("news").declare(ExchangeKind::Fanout).unwrap();
    let queue = |index| broker.queue(format!("queue.{index}"));
    let bare = growth(|| (0..1000).for_each(|index| _ = queue(index).declare().unwrap())) / 1000;
    let mut handles = Vec::with_capacity(1000);
    let open = |index| queue(index).bind(&news, "").open().unwrap();
    let extra = growth(|| handles.extend((0..1000).map(open))) / 1000;
    println!("an idle queue: {bare} bytes; a binding and a handle: {extra} more");
    assert!(bare < 3072 && extra < 1024, "{bare} bytes, and {extra} more");
}

#[test]
fn a_queued_u64_costs_under_thirteen_bytes_when_its_key_repeats() {
    let (broker, _) = unbounded();
    let news = broker.exchange("news").declare(ExchangeKind::Topic).unwrap();
    let _queue = broker.queue("queue").bind(&news, "#").declare().unwrap();
    let mut used = growth(|| (0..10_000).for_each(|body: u64| _ = news.publish("a.key", body)));
    // At every depth, so that no lucky moment between two growths is measured.
    for depth in (11_000..=200_000).step_by(1000) {
        used += growth(|| (0..1000).for_each(|body| _ = news.publish("a.key", body)));
        assert!(used < 13 * depth, "{used} bytes for {depth}");
    }
    println!("a queued u64: {:.1} bytes", used as f64 / 200_000.0);
}

#[test]
fn a_u64_with_a_deadline_or_a_delay_costs_under_300_bytes() {
    let (broker, _) = unbounded();
    let [timed, delayed] = ["timed", "delayed"].map(|name| broker.queue(name).declare().unwrap());
    let timed = growth(|| (0..100_000_u64).for_each(|n| _ = timed.message(n).ttl(HOUR).publish()));
    let delayed = growth(|| (0..100_000).for_each(|n| _ = delayed.message(n).delay(HOUR).publish()));
    let [timed, delayed] = [timed, delayed].map(|bytes| bytes / 100_000);
    println!("a u64 with a deadline: {timed} bytes; with a delay: {delayed}");
    assert!(timed.max(delayed) < 300, "{timed} and {delayed} bytes");
}

#[test]
fn steady_traffic_allocates_nothing() {
    let broker = Broker::new();
    let news = broker.exchange("news").declare(ExchangeKind::Topic).unwrap();
    let jobs = broker.queue("jobs").bind(&news, "eu.*").declare().unwrap();
    let (mut consumer, mut listener) =
        (jobs.subscribe().unwrap().prefetch(8), news.listen("*.paid").unwrap());
    let mut round = || {
        for body in 0..100_u64 {
            news.publish("eu.paid", body).unwrap();
            broker.publish("news", "eu.sent", body).unwrap();
            block_on(news.publish_async("us.paid", body)).unwrap();
            jobs.send(body).unwrap();
        }
        for _ in 0..100 {
            consumer.recv().unwrap().ack();
            block_on(consumer.recv_async()).unwrap().ack();
            jobs.try_recv().unwrap().ack();
            listener.recv().unwrap();
            listener.try_recv().unwrap();
        }
    };
    (0..10).for_each(|_| round());
    assert_eq!(measure(|| (0..20).for_each(|_| round())).count_total, 0);
}

#[test]
fn a_million_messages_drained_give_their_memory_back() {
    let (broker, _) = unbounded();
    let jobs = broker.queue("jobs").declare().unwrap();
    let full = growth(|| (0..1_000_000).for_each(|body: u64| _ = jobs.send(body)));
    let left = full + growth(|| assert_eq!(drain(&jobs), 1_000_000));
    assert!(full >= 8_000_000 && left < 64 << 10, "{left} of {full} bytes are left");
}

#[test]
fn a_burst_of_any_kind_gives_its_memory_back() {
    type Empty = fn(&Queue<u64>, &ManualClock);
    let ways: [Empty; 4] = [
        |queue, _| _ = drain(queue),
        |queue, _| queue.subscribe().unwrap().recv_batch(usize::MAX).unwrap().ack(),
        |queue, _| _ = queue.purge(),
        |queue, clock| (clock.advance(HOUR), drain(queue)).0,
    ];
    for empty in ways {
        let (broker, clock) = unbounded();
        let fancy = broker.queue("fancy").ttl(HOUR).max_priority(3).ordered_by(|body| *body);
        for queue in [fancy.overflow(Overflow::DropOldest), broker.queue("plain")] {
            let queue = queue.declare().unwrap();
            let left = growth(|| {
                (0..20_000).for_each(|body| _ = queue.message(body).priority(body as u8 % 2).publish());
                empty(&queue, &clock);
            });
            assert_eq!(queue.stats().held(), 0);
            assert!(left < 32 << 10, "{left} bytes are left in {queue:?}");
        }
    }
}

#[test]
fn a_burst_of_delays_gives_its_memory_back() {
    let (broker, clock) = unbounded();
    let jobs = broker.queue("jobs").declare().unwrap();
    let left = growth(|| {
        (0..20_000).for_each(|n| _ = jobs.message(n).delay(Duration::from_micros(n * n % 9973)).publish());
        clock.advance(HOUR);
        assert_eq!(drain(&jobs), 20_000);
    });
    assert!(left < 32 << 10, "{left} bytes are left");
}

#[test]
fn a_short_burst_of_large_bodies_gives_its_memory_back() {
    let jobs = Broker::new().queue("jobs").declare().unwrap();
    let left = growth(|| {
        (0..500).for_each(|_| _ = jobs.send([0_u8; 4000]));
        assert_eq!(drain(&jobs), 500);
    });
    assert!(left < 64 << 10, "{left} bytes are left");
}

#[test]
fn huge_sizes_allocate_nothing_up_front() {
    let usage = measure(|| {
        let news = unbounded().0.exchange("news").declare(ExchangeKind::Fanout).unwrap();
        let mut latest = news.listen_latest("", usize::MAX).unwrap();
        news.publish("", 1_u64).unwrap();
        assert_eq!(latest.recv_batch(usize::MAX).unwrap().len(), 1);
    });
    assert!(usage.bytes_max < 256 << 10, "{usage:?}");
}

#[test]
fn nothing_stays_in_the_timer_for_a_message_that_has_left() {
    let (broker, clock) = unbounded();
    let jobs = broker.queue("jobs").declare().unwrap();
    jobs.message(0).delay(HOUR / 2).ttl(HOUR / 2).publish().unwrap();
    stays_flat(|round| {
        // Deadlines that come ever later, and ones that come ever sooner.
        jobs.message(round).ttl(HOUR).publish().unwrap();
        jobs.message(round).ttl(HOUR / 4 - Duration::from_millis(2 * round)).publish().unwrap();
        jobs.try_recv().unwrap().retry_after(Duration::from_millis(1));
        clock.advance(Duration::from_millis(1));
        assert_eq!(drain(&jobs), 2);
    });
}

#[test]
fn deadlines_removed_from_between_two_that_stay_leave_nothing() {
    let (broker, _) = unbounded();
    let jobs = broker.queue("jobs").declare().unwrap();
    let send = |round| jobs.message(round).ttl(HOUR + Duration::from_secs(round)).publish().unwrap();
    jobs.message(0).delay(HOUR).ttl(HOUR).publish().unwrap();
    send(0);
    stays_flat(|round| {
        send(round + 1);
        // Only a message that has come back has its own deadline in an index.
        let [older, newer] = [(); 2].map(|()| jobs.try_recv().unwrap());
        older.requeue();
        newer.requeue();
        jobs.try_recv().unwrap().ack();
    });
}

#[test]
fn messages_that_expire_behind_one_that_stays_leave_nothing() {
    let (broker, clock) = unbounded();
    let (jobs, brief) = (broker.queue("jobs").declare().unwrap(), Duration::from_millis(1));
    jobs.message(0).ttl(HOUR).publish().unwrap();
    let retries = broker.queue("retries").declare().unwrap();
    retries.message(0).delay(HOUR).publish().unwrap();
    stays_flat(|round| {
        jobs.message(round).ttl(brief).publish().unwrap();
        retries.message(round).ttl(brief).publish().unwrap();
        retries.try_recv().unwrap().retry_after(HOUR);
        clock.advance(brief);
    });
    assert_eq!([jobs, retries].map(|queue| (queue.stats().expired, queue.stats().held())), [(5_000, 1); 2]);
}

#[test]
fn nothing_stays_in_the_timer_for_a_queue_or_a_wait_that_has_gone() {
    let (broker, _) = unbounded();
    let full = broker.queue("full").capacity(1).declare().unwrap();
    full.send(0).unwrap();
    stays_flat(|round| {
        broker.temporary_queue().declare().unwrap().message(round).delay(HOUR).publish().unwrap();
        assert!(block_on(poll_once(full.send_async(round))).is_none());
        assert!(block_on(poll_once(broker.wait_idle_async(HOUR))).is_none());
    });
}

#[test]
fn brokers_that_share_a_clock_leave_nothing_in_it() {
    let clock = ManualClock::new();
    stays_flat(|round| {
        let jobs = Broker::builder().clock(clock.clone()).build().unwrap().queue("jobs").declare().unwrap();
        jobs.message(round).delay(HOUR).publish().unwrap();
    });
}

#[test]
fn bindings_that_come_and_go_leave_nothing() {
    let broker = Broker::new();
    let [direct, topic, headers] =
        ["amq.direct", "amq.topic", "amq.headers"].map(|name| broker.exchange(name).open().unwrap());
    stays_flat(|round| {
        let word = format!("a-word-too-long-to-be-its-own-symbol-{round}");
        let rule = HeaderMatch::all().with(&word, round).present("z");
        let patterns = [format!("{word}.*.#.end"), format!("{round}.#")];
        let _by_pattern = patterns.map(|pattern| topic.listen(pattern).unwrap());
        let _others = [direct.listen(&word).unwrap(), headers.listen(rule).unwrap()];
        direct.publish(&word, round).unwrap();
    });
}

#[test]
fn ordering_keys_that_come_and_go_leave_nothing() {
    let jobs = Broker::new().queue("jobs").ordered_by(|key: &u64| *key).declare().unwrap();
    stays_flat(|key| {
        (0..3).for_each(|_| _ = jobs.send(key));
        assert_eq!(drain(&jobs), 3);
    });
}

#[test]
fn the_route_cache_is_bounded_however_many_keys_there_are() {
    let peak = |repeats| {
        let news = Broker::new().exchange("news").declare(ExchangeKind::Topic).unwrap();
        let keys = (0..60_000).flat_map(|user| std::iter::repeat_n(user, repeats));
        measure(|| keys.for_each(|user| _ = news.publish(&format!("user.{user}"), ()))).bytes_max
    };
    let (unique, repeated) = (peak(1), peak(3));
    assert!(unique < 256 << 10 && repeated < 2 << 20, "{unique} and {repeated} bytes");
}

#[test]
fn the_route_cache_is_bounded_however_wide_its_routes_are() {
    let broker = Broker::builder().capacity(1).build().unwrap();
    let news = broker.exchange("news").declare(ExchangeKind::Topic).unwrap();
    let declare = |name: &str, pattern: &str| broker.queue(name).bind(&news, pattern).declare().unwrap();
    // These are full, so that routes are all that a publish leaves behind.
    (0..300).for_each(|index| _ = declare(&format!("all {index}"), "#").send(()));
    let keys = Vec::from_iter((0..600).map(|key| key.to_string()));
    keys.iter().for_each(|key| _ = declare(key, key));
    let peak = measure(|| keys.iter().for_each(|key| assert!(news.try_publish(key, ()).is_err()))).bytes_max;
    assert!(peak < 1_500_000, "{peak} bytes");
}

#[test]
fn long_keys_that_repeat_are_routed_without_allocating() {
    // A few keys are kept at first sight, and more once they have come again.
    for (count, sightings) in [(8, 1), (1000, 2)] {
        let news = Broker::new().exchange("news").declare(ExchangeKind::Topic).unwrap();
        let mut listener = news.listen("even.*").unwrap();
        let key = |index: usize| format!("{}.{index:0100}", ["even", "odd"][index % 2]);
        let keys = Vec::from_iter((0..count).map(key));
        let mut round = || {
            for key in &keys {
                assert_eq!(news.publish(key, 0_u64).unwrap().queued, listener.try_recv().iter().len());
            }
        };
        (0..sightings).for_each(|_| round());
        assert_eq!(measure(round).count_total, 0, "with {count} keys");
    }
}

#[test]
fn a_burst_allocates_a_few_times_and_not_for_each_message() {
    let jobs = unbounded().0.queue("jobs").declare().unwrap();
    let count = measure(|| (0..20_000).for_each(|body: u64| _ = jobs.send(body))).count_total;
    assert!(count < 40, "{count} allocations");
}

#[test]
fn steady_fan_out_allocates_nothing() {
    let (news, queues) = fan_out(3);
    let round = |_| {
        (0..500).for_each(|body: u64| _ = news.publish("", body));
        assert!(queues.iter().all(|queue| drain(queue) == 500));
    };
    (0..4).for_each(round);
    assert_eq!(measure(|| (0..4).for_each(round)).count_total, 0);
}

#[test]
fn steady_traffic_with_a_deadline_delay_priority_key_or_weight_allocates_nothing() {
    type Dress = fn(MessageBuilder<'_, u64>) -> MessageBuilder<'_, u64>;
    let (broker, clock) = unbounded();
    let cases: [(_, Dress); 6] = [
        (broker.queue("stale").ttl(HOUR), |message| message),
        (broker.queue("the.longest.name.that.leaves.room.for.the.ttl"), |message| message.ttl(HOUR)),
        (broker.queue("delayed"), |message| message.delay(Duration::from_nanos(1))),
        (broker.queue("ranked").max_priority(3), |message| message.priority(2)),
        (broker.queue("keyed").ordered_by(|key: &u64| *key), |message| message),
        (broker.queue("weighed").max_weight(10_000, |_| 8), |message| message),
    ];
    for (queue, dress) in cases {
        let queue = queue.declare().unwrap();
        let round = |_| {
            (0..100).for_each(|body| _ = dress(queue.message(body)).publish().unwrap());
            clock.advance(Duration::from_nanos(1));
            assert_eq!(drain(&queue), 100);
        };
        (0..4).for_each(round);
        let count = measure(|| (0..20).for_each(round)).count_total;
        // Each round of delays sets one alarm.
        assert!(count <= 60, "{count} allocations for 2,000 messages in {queue:?}");
    }
}

#[test]
fn a_batch_allocates_a_few_times_and_not_for_each_message() {
    let keys = ["a", "b"].map(|letter| letter.repeat(100));
    for (width, run) in [(1, 1), (1, 250), (3, 1), (3, 250)] {
        let (news, queues) = fan_out(width);
        let round = || {
            let batch = (0..250).map(|body| (&keys[body / run % 2], body));
            let count = measure(|| _ = news.publish_batch(batch)).count_total;
            assert!(queues.iter().all(|queue| drain(queue) == 250));
            count
        };
        let [.., count] = [(); 4].map(|()| round());
        assert!(count < 20, "{count} allocations for {width} queues and runs of {run}");
    }
}

#[test]
fn a_batch_holds_a_key_that_repeats_once() {
    let (news, queues) = fan_out(1);
    let keys = vec!["a.key".to_owned(); 250];
    let round = || {
        let bytes = measure(|| _ = news.publish_batch(keys.iter().zip(0_u64..))).bytes_total;
        assert_eq!(drain(&queues[0]), 250);
        bytes
    };
    let [.., bytes] = [(); 4].map(|()| round());
    assert!(bytes < 250 * 10, "{bytes} bytes for 250 bodies of 8");
}

#[test]
fn a_wide_batch_of_large_bodies_is_copied_a_little_at_a_time() {
    for run in [1, 250] {
        let (news, _queues) = fan_out(10);
        let batch = (0..250).map(|index| (["a", "b"][index / run % 2], [0_u8; 4000]));
        let usage = measure(|| assert_eq!(news.publish_batch(batch).unwrap().queued, 2500));
        // Each queue takes 1 MB, and so does the batch itself.
        assert!(usage.bytes_max as i64 - usage.bytes_current < 3_000_000, "{usage:?}");
    }
}

#[test]
fn a_binding_with_a_key_of_its_own_costs_under_250_bytes() {
    let broker = Broker::new();
    let news = broker.exchange::<u64>("news").declare(ExchangeKind::Direct).unwrap();
    let jobs = broker.queue("jobs").declare().unwrap();
    let usage = measure(|| (0..1000).for_each(|key| jobs.bind(&news, key.to_string()).unwrap()));
    assert!(usage.bytes_current < 250_000, "{usage:?}");
}

#[test]
fn a_wider_batch_allocates_no_more_often() {
    let [narrow, wide] = [2, 12].map(|width| {
        let (news, queues) = fan_out(width);
        let [.., count] = [(); 4].map(|()| {
            let count = measure(|| _ = news.publish_batch([("", 0_u64); 250])).count_total;
            assert!(queues.iter().all(|queue| drain(queue) == 250));
            count
        });
        count
    });
    assert_eq!(narrow, wide);
}

#[test]
fn publishing_by_name_with_a_long_key_allocates_nothing() {
    let (broker, key) = (Broker::new(), "k".repeat(100));
    let jobs = broker.queue::<u64>("jobs").max_priority(3).declare().unwrap();
    let exchanges = ["amq.direct", "amq.topic"];
    exchanges.iter().for_each(|exchange| broker.bind("jobs", exchange, &key).unwrap());
    let round = |body: u64| {
        exchanges.iter().for_each(|exchange| _ = broker.publish(exchange, &key, body));
        assert_eq!(drain(&jobs), 2);
    };
    (0..4).for_each(round);
    assert_eq!(measure(|| (0..20).for_each(round)).count_total, 0);
}

#[test]
fn a_binding_costs_a_few_hundred_bytes() {
    const BINDINGS: i64 = 10_000;
    for kind in [ExchangeKind::Direct, ExchangeKind::Topic] {
        let broker = Broker::new();
        let exchange = broker.exchange::<u64>("sensors").declare(kind).unwrap();
        let queue = broker.queue("readings").declare().unwrap();
        let bind = |n| queue.bind(&exchange, format!("site.sensor{n}.wind")).unwrap();
        let each = growth(|| (0..BINDINGS).for_each(bind)) / BINDINGS;
        println!("a {kind} binding: {each} bytes");
        assert!(each < 512, "a {kind} binding costs {each} bytes");
    }
}
