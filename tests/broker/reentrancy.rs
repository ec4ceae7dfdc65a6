//! No user code runs under a lock: whatever the broker calls may call it back, or panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use leveret::{Broker, Overflow, Queue};

use crate::support::*;

/// Takes every kind of lock that the broker has, and counts itself in the queue "log".
fn meddle(broker: &Broker) {
    let log = broker.queue::<()>("log").declare().unwrap();
    drop(fanout::<()>(broker, "meddling").listen("").unwrap());
    _ = (broker.queues(), broker.exchanges(), broker.events());
    log.message(()).ttl(secs(1 << 20)).publish().unwrap();
}

fn meddlings(broker: &Broker) -> usize {
    broker.queue::<()>("log").declare().unwrap().purge().unwrap()
}

#[derive(Clone)]
struct MeddlesOnDrop(Broker);

impl Drop for MeddlesOnDrop {
    fn drop(&mut self) {
        meddle(&self.0);
    }
}

#[test]
fn a_bodys_drop_may_use_the_broker_however_the_message_ends() -> Outcome {
    without_hanging(|| {
        let (broker, clock) = on_manual_clock();
        let small = |name, overflow| broker.queue(name).capacity(1).overflow(overflow).declare();
        let (jobs, newest) = (small("jobs", Overflow::DropOldest)?, small("newest", Overflow::DropNewest)?);
        let (news, body) = (fanout(&broker, "news"), || MeddlesOnDrop(broker.clone()));
        let once = |what: &str| assert_eq!(meddlings(&broker), 1, "{what}");

        news.publish("", body())?;
        once("unroutable");
        news.publish_batch([("", body()), ("", body())])?;
        assert_eq!(meddlings(&broker), 2);
        fill(&jobs, [body(), body()]);
        once("evicted");
        jobs.try_recv()?.ack();
        once("acked");
        jobs.send(body())?;
        jobs.try_recv()?.discard();
        once("discarded");
        jobs.message(body()).ttl(secs(1)).publish()?;
        clock.advance(secs(1));
        once("expired");
        fill(&newest, [body(), body()]);
        once("dropped");
        newest.purge()?;
        once("purged");
        jobs.send(body())?;
        broker.delete_queue("jobs")?;
        once("deleted");

        let mut listener = news.listen("")?;
        news.publish_batch([("", body()), ("", body())])?;
        let first = listener.try_recv()?;
        drop(listener);
        once("left behind");
        drop(first);
        Ok(())
    })
}

#[test]
fn a_bodys_clone_may_use_the_broker_and_its_unused_copies_are_dropped_unlocked() -> Outcome {
    struct Meddles(MeddlesOnDrop);
    impl Clone for Meddles {
        fn clone(&self) -> Self {
            meddle(&self.0.0);
            Self(self.0.clone())
        }
    }
    without_hanging(|| {
        let broker = Broker::builder().capacity(64).publish_timeout(secs(0)).build()?;
        let (news, body) = (fanout(&broker, "news"), || Meddles(MeddlesOnDrop(broker.clone())));
        let [a, b] = ["a", "b"].map(|name| broker.queue(name).capacity(4).bind(&news, "").declare().unwrap());
        news.publish("", body())?;
        news.message("", body()).id("m").publish()?;
        news.publish_batch([("", body()), ("", body())])?;
        assert_eq!(meddlings(&broker), 4);

        assert!(news.try_publish("", body()).is_err());
        assert!(news.publish_batch([("", body()), ("", body())]).is_err());
        assert_eq!((a.purge()?, b.purge()?), (4, 4));
        Ok(())
    })
}

#[test]
fn a_weigher_and_a_key_function_may_use_the_broker_and_run_once_per_message() -> Outcome {
    without_hanging(|| {
        let broker = Broker::new();
        let (weighing, keying) = (MeddlesOnDrop(broker.clone()), broker.clone());
        let weigh = move |_: &u8| {
            meddle(&weighing.0);
            1
        };
        let jobs =
            broker.queue("jobs").max_weight(9, weigh).ordered_by(move |_| meddle(&keying)).declare()?;
        jobs.send(1)?;
        jobs.try_recv()?.requeue();
        assert_eq!((drain(&jobs), meddlings(&broker)), (vec![1], 2));

        drop(jobs);
        broker.delete_queue("jobs")?;
        assert_eq!(meddlings(&broker), 1, "the weigher should have been dropped");
        Ok(())
    })
}

#[test]
fn a_waker_may_use_the_broker() -> Outcome {
    struct Meddles(Broker);
    impl Wake for Meddles {
        fn wake(self: Arc<Self>) {
            meddle(&self.0);
        }
    }
    fn wait(broker: &Broker, future: impl Future, wake: impl FnOnce()) {
        let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Meddles(broker.clone()))));
        assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        wake();
        assert!(meddlings(broker) > 0);
    }
    without_hanging(|| {
        let (broker, clock) = on_manual_clock();
        let news = fanout(&broker, "news");
        let jobs = broker.queue("jobs").capacity(2).bind(&news, "").declare()?;
        let (mut consumer, _other) = (jobs.subscribe()?.prefetch(1), news.listen("")?);

        let publishes: [&dyn Fn(); 4] = [
            &|| _ = jobs.send(1),
            &|| _ = news.publish("", 1),
            &|| _ = news.message("", 1).ttl(secs(99)).publish(),
            &|| _ = news.publish_batch([("", 1), ("", 2)]),
        ];
        for publish in publishes {
            jobs.purge()?;
            wait(&broker, consumer.recv_async(), publish);
        }
        wait(&broker, jobs.send_async(3), || jobs.try_recv().unwrap().ack());
        jobs.send(3)?;
        wait(&broker, jobs.send_async(4), || clock.advance(secs(30)));
        let held = consumer.try_recv()?;
        wait(&broker, consumer.recv_async(), || held.ack());
        wait(&broker, broker.wait_idle_async(PATIENCE), || _ = drain(&jobs));
        wait(&broker, consumer.recv_async(), || _ = broker.delete_queue("jobs"));
        Ok(())
    })
}

#[test]
fn a_body_may_publish_to_its_own_queue_as_it_is_dropped() -> Outcome {
    struct Phoenix(Option<Queue<Phoenix>>);
    impl Drop for Phoenix {
        fn drop(&mut self) {
            self.0.iter().for_each(|queue| _ = queue.try_send(Phoenix(None)));
        }
    }
    without_hanging(|| {
        let nest = queue_of([]);
        fill(&nest, [Phoenix(Some(nest.clone())), Phoenix(Some(nest.clone()))]);
        nest.try_recv()?.ack();
        assert_eq!((nest.purge()?, books(&nest)), (2, "1 ready, 1 acked, 2 purged".into()));
        Ok(())
    })
}

#[test]
fn a_panic_in_clone_publishes_nothing_and_leaves_the_exchange_working() -> Outcome {
    #[derive(Debug, PartialEq)]
    struct Fragile(u8);
    impl Clone for Fragile {
        fn clone(&self) -> Self {
            assert!(self.0 > 0, "cannot be cloned");
            Self(self.0)
        }
    }
    without_hanging(|| {
        let broker = Broker::new();
        let news = fanout(&broker, "news");
        let mut listeners = [(); 3].map(|()| listen_alone(&broker, &news));
        let publishes: [&dyn Fn(); 3] =
            [&|| _ = news.publish("", Fragile(0)), &|| _ = news.message("", Fragile(0)).publish(), &|| {
                _ = news.publish_batch([("", Fragile(0)), ("", Fragile(9))])
            }];
        for publish in publishes {
            assert!(catch_unwind(AssertUnwindSafe(publish)).is_err());
            news.publish("", Fragile(1))?;
            assert!(listeners.iter_mut().all(|listener| heard(listener) == [Fragile(1)]));
        }
        // The copies of the first are made before the second panics, and must not turn up later.
        _ = catch_unwind(AssertUnwindSafe(|| news.publish_batch([("", Fragile(9)), ("", Fragile(0))])));
        news.publish("", Fragile(1))?;
        let [a, b, c] = listeners.each_mut().map(heard);
        assert!(a.ends_with(&[Fragile(1)]) && a == b && b == c);
        Ok(())
    })
}

#[test]
fn a_panic_in_one_bodys_drop_harms_no_other_message() -> Outcome {
    struct Bomb(#[allow(dead_code)] Counted);
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("boom");
        }
    }
    let ((broker, clock), drops) = (on_manual_clock(), Tally::new());
    let bombs = |count| (0..count).map(|_| Bomb(Counted(drops.clone())));
    let jobs = broker.queue("jobs").ttl(secs(1)).capacity(3).overflow(Overflow::DropNewest).declare()?;
    fill(&jobs, bombs(4));
    clock.advance(secs(1));
    fill(&jobs, bombs(2));
    assert_eq!(jobs.purge()?, 2);

    let _workers = jobs.handle(1, |_| Outcome::Ok(()))?;
    fill(&jobs, bombs(2));
    until(|| drops.get() == 8);
    assert_eq!(books(&jobs), "2 acked, 3 expired, 1 dropped, 2 purged");
    Ok(())
}

#[test]
fn a_waker_that_panics_does_not_strand_the_others() -> Outcome {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("boom");
        }
    }
    let broker = Broker::new();
    let jobs = broker.queue::<u8>("jobs").declare()?;
    let (mut first, mut second) = (jobs.subscribe()?, jobs.subscribe()?);
    let mut hostile = pin!(first.recv_async());
    assert!(hostile.as_mut().poll(&mut Context::from_waker(&Arc::new(Panics).into())).is_pending());
    let innocent = Polled::pending(second.recv_async());
    broker.close();
    assert!(innocent.woken_with().is_err());
    Ok(())
}

/// A queue that deletes the queue `victim` while a message for it is between routing and admission.
fn saboteur(broker: &Broker, victim: &'static str) -> leveret::QueueBuilder<u8> {
    let theirs = broker.clone();
    broker.queue("saboteur").ordered_by(move |_| theirs.delete_queue(victim).is_ok())
}

#[test]
fn a_message_whose_queue_is_deleted_on_the_way_is_routed_again() -> Outcome {
    for as_dead_letter in [false, true] {
        without_hanging(move || {
            let broker = Broker::new();
            let news = fanout(&broker, "news");
            let victim = broker.queue("victim").bind(&news, "").declare()?;
            let survivor = saboteur(&broker, "victim").bind(&news, "").declare()?;
            if as_dead_letter {
                let jobs = broker.queue("jobs").dead_letter("news").declare()?;
                jobs.send(7_u8)?;
                jobs.try_recv()?.reject();
            } else {
                news.publish("", 7)?;
            }
            assert_eq!((drain(&survivor), books(&victim)), (vec![7], String::new()));
            assert_eq!(traffic(&broker, "news"), (1, 1, 0));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_dead_letter_that_comes_back_to_a_deleted_queue_is_counted_as_purged() -> Outcome {
    without_hanging(|| {
        let broker = Broker::new();
        saboteur(&broker, "jobs").capacity(1).declare()?.send(0)?;
        let jobs = broker.queue("jobs").dead_letter("").dead_letter_key("saboteur").declare()?;
        jobs.send(7_u8)?;
        jobs.try_recv()?.reject();
        assert_eq!(books(&jobs), "1 purged");
        Ok(())
    })
}

#[test]
fn a_dead_letter_on_its_way_is_still_on_the_books_of_its_queue() -> Outcome {
    without_hanging(|| {
        let (broker, clock) = on_manual_clock();
        let jobs = broker.queue::<u8>("jobs").max_weight(9, |_| 3).dead_letter("").dead_letter_key("failed");
        let (jobs, (tell, told)) = (jobs.declare()?, crossbeam_channel::unbounded());
        let source = jobs.clone();
        let look = move |_: &u8| tell.send((books(&source), source.stats().weight)).is_ok();
        let failed = broker.queue("failed").capacity(1).ordered_by(look).declare()?;
        fill(&jobs, [1, 2]);
        take::<_, 2>(&jobs).into_iter().for_each(|job| job.reject());
        failed.purge()?;
        clock.advance(secs(1));

        let expected =
            [("2 unsettled", 0), ("1 unsettled, 1 dead-lettered", 0), ("1 parked, 1 dead-lettered", 3)];
        assert_eq!(
            told.try_iter().collect::<Vec<_>>(),
            expected.map(|(books, weight)| (books.into(), weight))
        );
        Ok(())
    })
}

#[test]
fn deleting_a_queue_drops_every_body_even_if_one_drop_panics() -> Outcome {
    struct Bomb(bool, #[expect(dead_code, reason = "it counts drops")] Counted);
    impl Drop for Bomb {
        fn drop(&mut self) {
            assert!(!self.0, "boom");
        }
    }
    let (broker, drops) = (Broker::new(), Tally::new());
    fill(
        &broker.queue("jobs").declare()?,
        [false, true, false].map(|armed| Bomb(armed, Counted(drops.clone()))),
    );
    assert_eq!((broker.delete_queue("jobs")?, drops.get()), (3, 3));
    Ok(())
}

#[test]
fn bodies_that_go_together_are_all_dropped_though_every_drop_panics() -> Outcome {
    #[derive(Clone)]
    struct Fragile(#[expect(dead_code)] Counted);
    impl Drop for Fragile {
        fn drop(&mut self) {
            panic!("fragile");
        }
    }

    let (broker, drops) = (Broker::new(), Tally::new());
    let body = || Fragile(Counted(drops.clone()));
    let jobs = broker.queue("jobs").max_priority(1).declare()?;
    fill(&jobs, [body(), body(), body(), body()]);
    jobs.subscribe()?.recv_batch(2)?.ack();
    assert_eq!(drops.get(), 2);

    let values = broker.exchange("values").retain(2).declare(leveret::ExchangeKind::Direct)?;
    values.publish_batch([("a", body()), ("b", body())])?;
    drop((broker, jobs, values));
    assert_eq!(drops.get(), 8);
    Ok(())
}
