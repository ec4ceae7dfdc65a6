//! Publishing and receiving many messages at once.

use leveret::{Batch, BatchReceipt, Broker, Error, ExchangeKind, Overflow, Queue, RecvError};

use crate::support::*;

fn sums(receipt: BatchReceipt) -> [usize; 4] {
    [receipt.published, receipt.unroutable, receipt.queued, receipt.dropped]
}

fn batch_of<T: Send + 'static>(queue: &Queue<T>, max: usize) -> Batch<T> {
    queue.subscribe().unwrap().recv_batch_timeout(max, std::time::Duration::ZERO).unwrap()
}

#[test]
fn a_batch_of_runs_and_lone_keys_arrives_in_order_each_with_its_own_key() -> Outcome {
    let broker = Broker::new();
    let news = broker.exchange("news").declare(ExchangeKind::Topic)?;
    let declare = |name: &str, pattern: &str| broker.queue(name).bind(&news, pattern).declare();
    let queues = [declare("one", "*.x")?, declare("two", "a.*")?, declare("three", "a.*")?];
    let runs = [
        ("a.x", 1),
        ("b.x", 3),
        ("lost", 2),
        ("a.x", 700),
        ("lost", 1),
        ("a.y", 2),
        ("b.x", 257),
        ("a.y", 1),
    ];
    let keys = runs.into_iter().flat_map(|(key, length)| vec![key.to_owned(); length]);
    let messages: Vec<_> = keys.zip(0..).collect();

    assert_eq!(sums(news.publish_batch(messages.clone())?), [967, 3, 961 + 2 * 704, 0]);
    assert_eq!(traffic(&broker, "news"), (967, 961 + 2 * 704, 3));
    for (queue, part) in queues.iter().zip([".x", "a.", "a."]) {
        let got = batch_of(queue, usize::MAX)
            .into_iter()
            .map(|each| (each.routing_key().to_owned(), each.ack_into_body()));
        assert!(got.eq(messages.iter().filter(|(key, _)| key.contains(part)).cloned()));
    }
    Ok(())
}

#[test]
fn an_empty_batch_publishes_nothing() -> Outcome {
    let news = fanout::<u8>(&Broker::new(), "news");
    assert_eq!(sums(news.publish_batch::<&str>([])?), [0; 4]);
    assert_eq!(sums(at_once(news.publish_batch_async::<&str>([]))?), [0; 4]);
    Ok(())
}

#[test]
fn a_batch_that_fails_hands_back_the_rest_and_no_queue_has_more_than_another() -> Outcome {
    for keys in [["a", "a"], ["a", "b"]] {
        let broker = Broker::builder().publish_timeout(std::time::Duration::ZERO).build()?;
        let news = fanout(&broker, "news");
        let declare =
            |(name, capacity)| broker.queue(name).capacity(capacity).bind(&news, "").declare().unwrap();
        let queues = [("a", 999), ("b", 300), ("c", 999)].map(declare);
        let messages: Vec<_> = (0..590).map(|body| (keys[body % 2].to_owned(), body)).collect();

        let stopped = news.publish_batch(messages.clone()).unwrap_err();
        assert!(matches!(stopped.error(), Error::Full { queue, .. } if queue == "b"));
        assert_eq!(stopped.published(), 300);
        assert!(queues.iter().all(|queue| drain(queue).into_iter().eq(0..300)));

        let rest = stopped.into_rest();
        assert_eq!(rest, messages[300..]);
        assert_eq!(sums(news.publish_batch(rest)?), [290, 0, 870, 0]);
        assert!(queues.iter().all(|queue| drain(queue).into_iter().eq(300..590)));
    }
    Ok(())
}

#[test]
fn a_batch_stops_at_a_bad_key() -> Outcome {
    let (news, long) = (fanout(&Broker::new(), "news"), "k".repeat(256));
    let mut listener = news.listen("")?;
    let stopped = news.publish_batch([("a", 1), (&*long, 2), (&*long, 3), ("a", 4)]).unwrap_err();
    assert!(matches!(stopped.error(), Error::TooLong { .. }));
    assert_eq!(stopped.into_rest(), [(long.clone(), 2), (long, 3), ("a".into(), 4)]);
    assert_eq!(heard(&mut listener), [1]);
    Ok(())
}

#[test]
fn a_cancelled_batch_leaves_a_prefix() -> Outcome {
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let small = broker.queue("small").capacity(3).bind(&news, "").declare()?;
    let large = broker.queue("large").bind(&news, "").declare()?;
    let mut publish = Polled::pending(news.publish_batch_async((0..10).map(|body| ("", body))));
    assert_eq!(drain(&small), [0, 1, 2]);
    publish.still_pending();
    drop(publish);
    assert_eq!((drain(&small), drain(&large)), (vec![3, 4, 5], vec![0, 1, 2, 3, 4, 5]));
    Ok(())
}

#[test]
fn a_batch_larger_than_its_queue_flows_through_it() -> Outcome {
    let news = fanout(&Broker::builder().capacity(7).build()?, "news");
    let mut listeners = [news.listen("")?, news.listen("")?];
    let publisher = background(move || news.publish_batch((0..1000).map(|body| ("", body))));
    for body in 0..1000 {
        for listener in &mut listeners {
            assert_eq!(listener.recv_timeout(PATIENCE)?.into_body(), body);
        }
    }
    assert_eq!(sums(publisher.finish()?), [1000, 0, 2000, 0]);
    Ok(())
}

#[test]
fn a_batch_obeys_each_queues_options() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let news = fanout(&broker, "news");
    let queue = |name| broker.queue(name).bind(&news, "");
    let first = queue("first").capacity(2).overflow(Overflow::DropNewest).declare()?;
    let last = queue("last").capacity(2).overflow(Overflow::DropOldest).declare()?;
    let brief = queue("brief").ttl(secs(1)).declare()?;
    assert_eq!(sums(news.publish_batch((1..=5).map(|body| ("", body)))?), [5, 0, 12, 3]);
    clock.advance(secs(1));
    assert_eq!((drain(&first), drain(&last), books(&brief)), (vec![1, 2], vec![4, 5], "5 expired".into()));
    Ok(())
}

#[test]
fn a_batch_reads_only_a_little_ahead_and_obeys_a_bind_made_meanwhile() -> Outcome {
    without_hanging(|| {
        let broker = Broker::new();
        let news = fanout(&broker, "news");
        let early = broker.queue("early").bind(&news, "").declare()?;
        let late = broker.queue("late").declare()?;
        news.publish_batch((0..2000).map(|body: usize| {
            assert!(body - early.stats().ready <= 257);
            if body == 1000 {
                late.bind(&news, "").unwrap();
            }
            ("", body)
        }))?;
        assert!(drain(&late).ends_with(&Vec::from_iter(1000..2000)));
        Ok(())
    })
}

#[test]
fn a_receive_takes_what_is_ready_up_to_its_limit() -> Outcome {
    let jobs = queue_of(0..10);
    let (mut consumer, mut listener) = (jobs.subscribe()?, jobs.listen()?);
    let batch = consumer.recv_batch(3)?;
    assert_eq!((batch.len(), batch.is_empty(), books(&jobs)), (3, false, "7 ready, 3 unsettled".into()));
    assert!(batch.bodies().copied().eq(0..3));
    batch.ack();

    fill(&jobs, 10..12);
    assert!(listener.recv_batch(0)?.into_iter().map(|job| job.into_body()).eq([3]));
    assert!(at_once(listener.recv_batch_async(7))?.into_iter().map(|job| job.into_body()).eq(4..11));
    assert!(consumer.recv_batch(usize::MAX)?.into_iter().map(|job| job.ack_into_body()).eq([11]));
    assert_eq!(books(&jobs), "12 acked");
    Ok(())
}

#[test]
fn batches_of_any_size_cut_runs_of_keys_in_the_right_places() -> Outcome {
    let news = fanout(&Broker::new(), "news");
    let keys = ["a", "a", "a", "b", "c", "c", "a", "a", "a", "a", "d", "d"];
    for size in 1..=13 {
        let mut listener = news.listen("")?;
        news.publish_batch(keys.map(|key| (key, key)))?;
        for expected in keys.chunks(size) {
            let batch = listener.recv_batch_timeout(size, PATIENCE)?;
            assert!(batch.iter().map(|message| message.routing_key()).eq(expected.iter().copied()));
            assert!(batch.iter().all(|message| message.routing_key() == *message.body()));
        }
    }
    Ok(())
}

#[test]
fn a_batch_settles_each_of_its_messages_as_a_delivery_would() -> Outcome {
    type Settle = fn(Batch<u8>);
    let ways: [(Settle, &str); 7] = [
        (Batch::ack, "1 ready, 3 acked"),
        (Batch::requeue, "4 ready"),
        (Batch::retry, "1 ready, 3 delayed"),
        (|batch| batch.retry_after(std::time::Duration::ZERO), "4 ready"),
        (Batch::reject, "1 ready, 3 parked"),
        (Batch::discard, "1 ready, 3 discarded"),
        (drop, "3 ready, 1 delayed"),
    ];
    for (settle, expected) in ways {
        let jobs = on_manual_clock().0.queue("jobs").declare()?;
        fill(&jobs, 0..4);
        drop(jobs.try_recv()?);
        settle(batch_of(&jobs, 3));
        assert_eq!(books(&jobs), expected);
    }
    Ok(())
}

#[test]
fn a_batch_waits_as_long_as_it_is_told_to() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    fill(&jobs, 0..2);
    batch_of(&jobs, 2).retry_after(secs(60));
    clock.advance(secs(59));
    assert_eq!(books(&jobs), "2 delayed");
    clock.advance(secs(1));
    assert_eq!(drain(&jobs), [0, 1]);
    Ok(())
}

#[test]
fn what_an_iterator_has_not_yielded_goes_back_in_order() -> Outcome {
    let jobs = queue_of(0..9);
    let early = jobs.try_recv()?;
    jobs.try_recv()?.requeue();
    let (mut batch, late) = (batch_of(&jobs, 5).into_iter(), batch_of(&jobs, 2));
    assert_eq!(batch.len(), 5);
    let (first, second, third) = (batch.next().unwrap(), batch.next().unwrap(), batch.next().unwrap());
    assert_eq!((first.attempt(), second.attempt(), batch.size_hint()), (2, 1, (2, Some(2))));

    late.requeue();
    drop(batch);
    second.ack();
    [third, first, early].into_iter().for_each(|delivery| delivery.requeue());
    assert_eq!(drain(&jobs), [0, 1, 3, 4, 5, 6, 7, 8]);
    Ok(())
}

#[test]
fn a_batch_fits_the_prefetch_limit_and_frees_it_when_settled() -> Outcome {
    let jobs = queue_of(0..20);
    let mut consumer = jobs.subscribe()?.prefetch(5);
    let _held = consumer.try_recv()?;
    for settle in [Batch::ack, Batch::discard, Batch::requeue] {
        let batch = consumer.recv_batch_timeout(100, PATIENCE)?;
        assert_eq!((batch.len(), consumer.try_recv().unwrap_err()), (4, RecvError::Empty));
        let receive = Polled::pending(consumer.recv_batch_async(2));
        settle(batch);
        receive.woken_with()?.ack();
    }
    Ok(())
}

#[test]
fn a_queue_with_nothing_ready_gives_no_empty_batch() -> Outcome {
    let broker = Broker::new();
    for queue in [broker.queue::<u8>("plain"), broker.queue("ranked").max_priority(3)] {
        let outcome = queue.declare()?.subscribe()?.recv_batch_timeout(9, secs(0));
        assert_eq!(outcome.unwrap_err(), RecvError::Timeout);
    }
    Ok(())
}

#[test]
fn every_message_of_a_run_keeps_a_long_key() -> Outcome {
    let (news, key) = (fanout(&Broker::new(), "news"), "k".repeat(200));
    let mut listener = news.listen("")?;
    news.publish_batch([(&key, ()); 3])?;
    for _ in 0..3 {
        assert_eq!(listener.try_recv()?.routing_key(), key);
    }
    Ok(())
}

#[test]
fn a_batch_with_deadlines_stops_at_a_full_queue_and_no_queue_has_more_than_another() -> Outcome {
    let broker = Broker::builder().publish_timeout(ms(0)).build()?;
    let news = fanout(&broker, "news");
    let declare = |name, capacity| broker.queue(name).bind(&news, "").capacity(capacity).ttl(secs(3600));
    let queues = [declare("wide", 1000).declare()?, declare("narrow", 700).declare()?];
    let refused = news.publish_batch((0..900).map(|body| (["a", "b"][body / 100 % 2], body))).unwrap_err();
    assert_eq!(refused.published(), 700);
    assert!(refused.into_rest().into_iter().map(|(_, body)| body).eq(700..900));
    assert!(queues.iter().all(|queue| drain(queue).into_iter().eq(0..700)));
    assert_eq!(traffic(&broker, "news"), (700, 1400, 0));
    Ok(())
}

#[test]
fn each_message_of_a_batch_expires_before_the_next_could_push_it_out() -> Outcome {
    let (broker, _) = on_manual_clock();
    let news = fanout(&broker, "news");
    let jobs = broker.queue("jobs").bind(&news, "").capacity(2).overflow(Overflow::DropOldest);
    let jobs = jobs.ttl(secs(0)).declare()?;
    news.publish_batch((0..100).map(|body| ("", body)))?;
    assert_eq!(books(&jobs), "100 expired");
    Ok(())
}

#[test]
fn a_batch_through_a_small_queue_weighs_each_message_a_few_times_at_most() -> Outcome {
    let (broker, calls) = (Broker::new(), Tally::new());
    let (news, weigher) = (fanout(&broker, "news"), std::sync::Arc::clone(&calls));
    let jobs = broker.queue("jobs").bind(&news, "").capacity(1).overflow(Overflow::DropNewest);
    let jobs = jobs.max_weight(10, move |_| weigher.add().min(1)).declare()?;
    assert_eq!(sums(news.publish_batch((0..1000).map(|body| ("", body)))?), [1000, 0, 1, 999]);
    assert!(calls.get() < 4000, "{} calls", calls.get());
    assert_eq!(drain(&jobs), [0]);
    Ok(())
}
