//! Streams of publishes to several queues share locks and memory. It never shows.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use leveret::{Broker, Error, Exchange, ExchangeKind, Queue};

use crate::support::*;

fn bound<T: Clone + Send + 'static>(broker: &Broker, capacities: &[usize]) -> (Exchange<T>, Vec<Queue<T>>) {
    let news = fanout(broker, "news");
    let declare = |(index, capacity): (usize, &usize)| {
        broker.queue(index.to_string()).capacity(*capacity).bind(&news, "").declare().unwrap()
    };
    let queues = capacities.iter().enumerate().map(declare).collect();
    (news, queues)
}

#[test]
fn a_stream_stops_exactly_when_its_smallest_queue_is_full() {
    for smallest in [1, 4, 5, 6, 100, 1024, 1025, 2500] {
        let (news, queues) = bound(&Broker::new(), &[9999, smallest, smallest + 1]);
        for _ in 0..3 {
            assert_eq!((0..9999).take_while(|body| news.try_publish("", *body).is_ok()).count(), smallest);
            assert!(queues.iter().all(|queue| drain(queue).into_iter().eq(0..smallest)));
        }
    }
}

#[test]
fn a_consumer_that_starts_to_wait_in_mid_stream_is_woken() -> Outcome {
    let (news, queues) = bound(&Broker::new(), &[99, 99]);
    let mut consumer = queues[1].subscribe()?;
    (0..20).try_for_each(|body| news.publish("", body).map(drop))?;
    consumer.recv_batch(20)?.ack();
    for body in 20..25 {
        let receive = Polled::pending(consumer.recv_async());
        news.publish("", body)?;
        assert_eq!(receive.woken_with()?.ack_into_body(), body);
    }
    Ok(())
}

#[test]
fn a_stream_reaches_the_consumers_that_one_message_did_not_wake() -> Outcome {
    let (news, queues) = bound(&Broker::new(), &[99, 99]);
    let mut consumers = (0..3).map(|_| queues[0].subscribe()).collect::<Result<Vec<_>, _>>()?;
    let receives: Vec<_> = consumers.iter_mut().map(|each| Polled::pending(each.recv_async())).collect();
    (0..3).try_for_each(|body| news.publish("", body).map(drop))?;
    assert_eq!(receives.iter().map(Polled::wakes).collect::<Vec<_>>(), [1, 1, 1]);
    Ok(())
}

#[test]
fn deleting_or_closing_in_mid_stream_loses_and_keeps_nothing() -> Outcome {
    let (broker, drops) = (Broker::new(), Tally::new());
    let (news, queues) = bound(&broker, &[99, 99, 99]);
    let publish = || news.publish("", Counted(drops.clone()));
    (0..20).try_for_each(|_| publish().map(drop))?;
    assert_eq!((broker.delete_queue("1")?, drops.get()), (20, 20));
    (0..20).try_for_each(|_| publish().map(drop))?;

    broker.close();
    assert!(matches!(publish().unwrap_err().error(), Error::Closed));
    assert_eq!(queues.iter().map(books).collect::<Vec<_>>(), ["40 ready", "20 purged", "40 ready"]);
    Ok(())
}

#[test]
fn binding_or_unbinding_in_mid_stream_holds_from_the_next_message() -> Outcome {
    let broker = Broker::new();
    let (news, queues) = bound(&broker, &[99, 99]);
    let late = broker.queue("late").declare()?;
    let publish = |mut bodies: Range<u8>| bodies.try_for_each(|body| news.publish("", body).map(drop));
    publish(0..20)?;
    late.bind(&news, "")?;
    publish(20..40)?;
    queues[0].unbind(&news, "")?;
    publish(40..60)?;
    assert_eq!([&queues[0], &queues[1], &late].map(drain), [0..40, 0..60, 20..60].map(Vec::from_iter));
    Ok(())
}

#[test]
fn the_copies_made_before_a_clone_panics_reach_no_queue() -> Outcome {
    /// It can be cloned only once if it has a tally.
    struct Fragile(Option<Arc<Tally>>);
    impl Clone for Fragile {
        fn clone(&self) -> Self {
            assert!(self.0.as_ref().is_none_or(|clones| clones.add() < 2));
            Self(self.0.clone())
        }
    }
    let (news, queues) = bound(&Broker::new(), &[9, 9, 9]);
    let plain = |body| news.publish("", body);
    let timed = |body| news.message("", body).ttl(secs(3600)).publish();
    for publish in [&plain as &(dyn Fn(_) -> _ + std::panic::RefUnwindSafe), &timed] {
        let clones = Tally::new();
        assert!(catch_unwind(|| publish(Fragile(Some(Arc::clone(&clones)))).is_ok()).is_err());
        assert_eq!(Arc::strong_count(&clones), 1, "a copy was kept");
        publish(Fragile(None))?;
        assert!(queues.iter().all(|queue| matches!(drain(queue)[..], [Fragile(None)])));
    }
    Ok(())
}

#[test]
fn a_publish_gathers_room_from_one_full_queue_after_another() -> Outcome {
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2]] {
        let (news, queues) = bound(&Broker::new(), &[1; 4]);
        news.publish("", 1)?;
        let mut publish = Polled::new(news.publish_async("", 2));
        for index in order {
            publish.still_pending();
            assert_eq!(drain(&queues[index]), [1]);
        }
        publish.woken_with()?;
        assert!(queues.iter().all(|queue| drain(queue) == [2]));
    }
    Ok(())
}

#[test]
fn very_large_bodies_fan_out_too() -> Outcome {
    let publish = || -> Outcome {
        let (news, queues) = bound::<[u8; 300_000]>(&Broker::new(), &[9, 9]);
        (0..3).try_for_each(|byte| news.publish("", [byte; 300_000]).map(drop))?;
        news.publish_batch((3..6).map(|byte| ("", [byte; 300_000])))?;
        assert!(queues.iter().all(|queue| drain(queue).iter().map(|body| body[299_999]).eq(0..6)));
        Ok(())
    };
    // A debug build copies a body at every call.
    std::thread::Builder::new().stack_size(256 << 20).spawn(publish)?.join().unwrap()
}

/// A queue beside a list of what it should hold. It is bound to the keys that contain its letter.
struct Mirror {
    letter: char,
    capacity: usize,
    queue: Queue<u32>,
    expected: VecDeque<(String, u32)>,
}

/// Admits a message to every mirror that its key names, if all have room.
fn admit(mirrors: &mut [Mirror], key: &str, body: u32) -> bool {
    let named = |mirror: &&mut Mirror| key.contains(mirror.letter);
    let fits = mirrors.iter_mut().filter(named).all(|mirror| mirror.expected.len() < mirror.capacity);
    for mirror in mirrors.iter_mut().filter(named).filter(|_| fits) {
        mirror.expected.push_back((key.into(), body));
    }
    fits
}

#[test]
fn streams_and_batches_over_overlapping_routes_agree_with_plain_lists() -> Outcome {
    let keys = ["abcd", "dcba", "ab", "bc", "cd", "a", "d", "none"];
    let broker = Broker::builder().publish_timeout(Duration::ZERO).build()?;
    let news = broker.exchange("news").declare(ExchangeKind::Direct)?;
    let mut mirrors = [('a', 40), ('b', 700), ('c', 300), ('d', 90)].map(|(letter, capacity)| {
        let queue = broker.queue(letter).capacity(capacity).declare().unwrap();
        keys.iter().filter(|key| key.contains(letter)).for_each(|key| queue.bind(&news, *key).unwrap());
        Mirror { letter, capacity, queue, expected: VecDeque::new() }
    });
    let (mut random, mut bodies) = (fastrand::Rng::with_seed(12), 0..);
    for _ in 0..600 {
        let mut messages = Vec::new();
        for _ in 0..1 << random.usize(..7) {
            let (key, length) = (keys[random.usize(..keys.len())], 1 << random.usize(..5));
            messages.extend(bodies.by_ref().take(length).map(|body| (key.to_owned(), body)));
        }
        if random.bool() {
            let fitting = messages.iter().take_while(|(key, body)| admit(&mut mirrors, key, *body)).count();
            let rest = news.publish_batch(messages.clone()).err().map(|stopped| stopped.into_rest());
            assert_eq!(rest.unwrap_or_default(), messages[fitting..]);
        } else {
            for (key, body) in messages {
                assert_eq!(news.try_publish(&key, body).is_ok(), admit(&mut mirrors, &key, body));
            }
        }
        for Mirror { queue, expected, .. } in &mut mirrors {
            let (mut listener, count) = (random.bool().then(|| queue.listen().unwrap()), random.usize(..300));
            let Some(listener) = &mut listener else { continue };
            for expected in expected.drain(..count.min(expected.len())) {
                let message = listener.try_recv()?;
                assert_eq!((message.routing_key().to_owned(), message.into_body()), expected);
            }
            assert_eq!(queue.stats().ready, expected.len());
        }
    }
    Ok(())
}
