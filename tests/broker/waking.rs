//! No consumer that waits is forgotten, and none is woken for nothing.

use std::pin::{Pin, pin};
use std::sync::{Arc, Barrier, Mutex};
use std::task::{Context, Wake, Waker};

use futures_lite::{Stream, StreamExt};
use leveret::{Broker, Consumer, RecvError};

use crate::support::*;

#[test]
fn a_cancelled_receive_loses_no_message() -> Outcome {
    let jobs = queue_of([]);
    let mut consumer = jobs.subscribe()?;
    let receive = Polled::pending(consumer.recv_async());
    jobs.send("a")?;
    drop(receive);

    let delivery = consumer.try_recv()?;
    assert_eq!((*delivery.body(), delivery.redelivered(), delivery.attempt()), ("a", false, 1));
    Ok(())
}

#[test]
fn a_cancelled_receive_passes_its_wakeup_on() -> Outcome {
    let jobs = queue_of([]);
    let (mut first, mut second) = (jobs.subscribe()?, jobs.subscribe()?);
    let leaving = Polled::pending(first.recv_async());
    let staying = Polled::pending(second.recv_batch_async(5));
    jobs.send(7)?;
    assert_eq!((leaving.wakes(), staying.wakes()), (1, 0));

    drop(leaving);
    assert_eq!(staying.woken_with()?.bodies().collect::<Vec<_>>(), [&7]);
    Ok(())
}

#[test]
fn a_stream_that_is_no_longer_polled_does_not_swallow_the_wakeup() -> Outcome {
    let jobs = queue_of([]);
    let (mut forgotten, mut attentive) = (jobs.subscribe()?, jobs.subscribe()?);
    drop(Polled::pending(forgotten.next()));
    let receive = Polled::pending(attentive.recv_async());

    jobs.send(7)?;
    assert_eq!(receive.woken_with()?.ack_into_body(), 7);
    Ok(())
}

#[test]
fn each_message_wakes_one_consumer_in_the_order_that_they_came() -> Outcome {
    let ticks = fanout(&Broker::new(), "ticks");
    let mut listener = ticks.listen("")?;
    let receive = Polled::pending(listener.recv_async());
    ticks.publish("", 1)?;
    assert_eq!(receive.woken_with()?.into_body(), 1);

    let broker = Broker::new();
    let work = fanout(&broker, "work");
    let jobs = broker.queue("jobs").bind(&work, "").declare()?;
    let mut consumers = (0..5).map(|_| jobs.subscribe()).collect::<Result<Vec<_>, _>>()?;
    let receives: Vec<_> = consumers.iter_mut().map(|each| Polled::pending(each.recv_async())).collect();
    let wakes = || receives.iter().map(Polled::wakes).collect::<Vec<_>>();

    work.publish("", 1)?;
    assert_eq!(wakes(), [1, 0, 0, 0, 0]);
    work.publish_batch([("", 2), ("", 3)])?;
    assert_eq!(wakes(), [1, 1, 1, 0, 0]);
    Ok(())
}

#[test]
fn a_publish_returns_though_every_consumer_waits_again_when_woken() -> Outcome {
    struct Eager {
        consumer: Mutex<Consumer<u8>>,
        wakes: Tally,
    }
    impl Eager {
        fn wait(self: &Arc<Self>) {
            let waker = Waker::from(Arc::clone(self));
            let mut consumer = self.consumer.lock().unwrap();
            let mut poll = || Pin::new(&mut *consumer).poll_next(&mut Context::from_waker(&waker));
            while let std::task::Poll::Ready(Some(delivery)) = poll() {
                delivery.ack();
            }
        }
    }
    impl Wake for Eager {
        fn wake(self: Arc<Self>) {
            self.wakes.add();
            self.wait();
        }
    }
    without_hanging(|| {
        let jobs = queue_of([]);
        let eager = |_| Eager { consumer: jobs.subscribe().unwrap().into(), wakes: Tally::default() };
        let consumers: Vec<_> = (0..64).map(eager).map(Arc::new).collect();
        consumers.iter().for_each(Eager::wait);

        jobs.send(1)?;
        assert_eq!(consumers.iter().map(|consumer| consumer.wakes.get()).max(), Some(1));
        assert_eq!(books(&jobs), "1 acked");
        Ok(())
    })
}

#[test]
fn idle_consumers_are_never_woken() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let (quiet, busy) = (broker.queue::<u8>("quiet").ttl(ms(10)).declare()?, broker.queue("busy").declare()?);
    let mut consumers = (0..20).map(|_| quiet.subscribe()).collect::<Result<Vec<_>, _>>()?;
    let receives: Vec<_> = consumers.iter_mut().map(|each| Polled::pending(each.recv_async())).collect();

    busy.message(1).delay(ms(500)).publish()?;
    clock.advance(secs(1));
    assert_eq!(broker.queues().len(), 2);
    assert_eq!(receives.iter().map(Polled::wakes).sum::<usize>(), 0);
    Ok(())
}

#[test]
fn a_receive_that_keeps_losing_holds_one_waker_and_none_once_dropped() -> Outcome {
    let jobs = queue_of([]);
    let (mut loser, mut winner) = (jobs.subscribe()?, jobs.subscribe()?);
    let wakes = Tally::new();
    let waker = Waker::from(Arc::clone(&wakes));
    let kept_by_broker = || Arc::strong_count(&wakes) - 2;
    {
        let mut receive = pin!(loser.recv_async());
        for number in 0..100_000 {
            if number % 2 == 0 {
                jobs.send(number)?;
                winner.try_recv()?.ack();
            }
            assert!(receive.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        }
        assert_eq!(kept_by_broker(), 1);
    }
    assert_eq!(kept_by_broker(), 0);
    Ok(())
}

#[test]
fn a_dropped_stream_leaves_no_waker_behind() -> Outcome {
    let jobs = queue_of([1]);
    let wakes = Tally::new();
    let (mut stalled, mut waiting) = (jobs.subscribe()?.prefetch(1), jobs.subscribe()?);
    let _held = stalled.try_recv()?;
    for stream in [&mut stalled, &mut waiting] {
        let waker = Waker::from(Arc::clone(&wakes));
        assert!(Pin::new(stream).poll_next(&mut Context::from_waker(&waker)).is_pending());
    }
    assert_eq!(Arc::strong_count(&wakes), 3);
    drop((stalled, waiting));
    assert_eq!(Arc::strong_count(&wakes), 1);
    Ok(())
}

#[test]
fn only_the_latest_waker_of_a_receive_is_woken() -> Outcome {
    let jobs = queue_of([]);
    let mut consumer = jobs.subscribe()?;
    let mut receive = pin!(consumer.recv_async());
    let (old, new) = (Tally::new(), Tally::new());
    for wakes in [&old, &new] {
        let waker = Waker::from(Arc::clone(wakes));
        assert!(receive.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    }
    jobs.send(1)?;
    assert_eq!((old.get(), new.get()), (0, 1));
    Ok(())
}

#[test]
fn a_message_published_before_close_always_comes_before_closed() -> Outcome {
    without_hanging(|| {
        for _ in 0..300 {
            let broker = Broker::new();
            let jobs = broker.queue("jobs").declare()?;
            let (consumer, start) = (jobs.subscribe()?, Barrier::new(3));
            std::thread::scope(|scope| {
                let received = scope.spawn(|| {
                    start.wait();
                    consumer.into_iter().map(|job| job.ack_into_body()).collect::<Vec<_>>()
                });
                scope.spawn(|| {
                    start.wait();
                    broker.close();
                });
                start.wait();
                let published = jobs.send(7).map_or(vec![], |_| vec![7]);
                broker.close();
                assert_eq!(received.join().unwrap(), published);
            });
        }
        Ok(())
    })
}

#[test]
fn whatever_makes_a_message_ready_wakes_a_consumer() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").declare()?;
    let mut consumer = jobs.subscribe()?;

    let receive = Polled::pending(consumer.recv_async());
    jobs.message("a").delay(secs(1)).publish()?;
    clock.advance(secs(1));
    let delivery = receive.woken_with()?;

    let receive = Polled::pending(consumer.recv_async());
    delivery.requeue();
    let delivery = receive.woken_with()?;

    let receive = Polled::pending(consumer.recv_async());
    delivery.retry_after(secs(1));
    assert_eq!(receive.wakes(), 0);
    clock.advance(secs(1));
    receive.woken_with()?.reject();

    let receive = Polled::pending(consumer.recv_async());
    jobs.replay_parked();
    assert_eq!(receive.woken_with()?.ack_into_body(), "a");
    Ok(())
}

#[test]
fn deleting_a_queue_wakes_all_of_its_consumers() -> Outcome {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").declare()?;
    jobs.send(1)?;
    let (mut stalled, mut first, mut second) =
        (jobs.subscribe()?.prefetch(1), jobs.subscribe()?, jobs.subscribe()?);
    let _held = stalled.try_recv()?;
    let receives = [&mut stalled, &mut first, &mut second].map(|each| Polled::pending(each.recv_async()));

    broker.delete_queue("jobs")?;
    for receive in receives {
        assert_eq!(receive.woken_with().unwrap_err(), RecvError::QueueDeleted("jobs".into()));
    }
    Ok(())
}

#[test]
fn two_threads_can_take_turns_for_long_with_no_wakeup_lost() -> Outcome {
    let (pings, pongs) = (queue_of([]), queue_of([]));
    let (mut ping, mut pong) = (pings.listen()?, pongs.subscribe()?);
    let echo = background(move || (0..500).for_each(|_| _ = pongs.send(ping.recv().unwrap().into_body())));
    for number in 0..500 {
        pings.send(number)?;
        assert_eq!(pong.recv_timeout(PATIENCE)?.ack_into_body(), number);
    }
    echo.finish();
    Ok(())
}
