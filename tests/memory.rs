//! What the broker costs in memory, and that it gives it back.
//!
//! The allocator counts each thread's own allocations, so these tests can run side by side. Each
//! stays on one thread.

use std::time::Duration;

use allocation_counter::measure;
use futures_lite::future::{block_on, poll_once};
use leveret::{Broker, ExchangeKind, HeaderMatch, ManualClock, Overflow, Queue};

const HOUR: Duration = Duration::from_secs(3600);

/// How many more bytes are in use after `work` than before.
fn growth(work: impl FnOnce()) -> i64 {
    measure(work).bytes_current
}

fn unbounded() -> (Broker, ManualClock) {
    let clock = ManualClock::new();
    (Broker::builder().capacity(usize::MAX).clock(clock.clone()).build().unwrap(), clock)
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
fn an_idle_queue_costs_under_two_kib_whatever_its_capacity() {
    let (broker, _) = unbounded();
    let news = broker.exchange::<u64>("news").declare(ExchangeKind::Fanout).unwrap();
    let queue = |index| broker.queue(format!("queue.{index}"));
    let bare = growth(|| (0..1000).for_each(|index| _ = queue(index).declare().unwrap())) / 1000;
    let mut handles = Vec::with_capacity(1000);
    let open = |index| queue(index).bind(&news, "").open().unwrap();
    let extra = growth(|| handles.extend((0..1000).map(open))) / 1000;
    println!("an idle queue: {bare} bytes; a binding and a handle: {extra} more");
    assert!(bare < 2048 && extra < 1024, "{bare} bytes, and {extra} more");
}

#[test]
fn a_queued_u64_costs_under_sixteen_bytes_when_its_key_repeats() {
    let (broker, _) = unbounded();
    let news = broker.exchange("news").declare(ExchangeKind::Topic).unwrap();
    let _queue = broker.queue("queue").bind(&news, "#").declare().unwrap();
    let mut used = growth(|| (0..10_000).for_each(|body: u64| _ = news.publish("a.key", body)));
    // At every depth, so that no lucky moment between two growths is measured.
    for depth in (11_000..=200_000).step_by(1000) {
        used += growth(|| (0..1000).for_each(|body| _ = news.publish("a.key", body)));
        assert!(used < 16 * depth, "{used} bytes for {depth}");
    }
    println!("a queued u64: {:.1} bytes", used as f64 / 200_000.0);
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
        jobs.try_recv().unwrap().ack();
    });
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
