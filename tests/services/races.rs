//! Rare orders of events, each brought about by hand.

use leveret::{Broker, ExchangeKind};

use crate::support::*;

/// Panics when it is dropped, unless it is a clone.
struct Fragile {
    is_original: bool,
}

impl Clone for Fragile {
    fn clone(&self) -> Self {
        Self { is_original: false }
    }
}

impl Drop for Fragile {
    fn drop(&mut self) {
        assert!(!self.is_original, "fragile");
    }
}

#[test]
fn bodies_that_panic_when_dropped_do_not_stop_the_split_of_a_log() -> Outcome {
    without_hanging(|| {
        let broker = Broker::new();
        let news = fanout(&broker, "news");
        let (mut behind, mut ahead) = (news.listen("")?, news.listen("")?);
        (0..2).for_each(|_| _ = news.publish("", Fragile { is_original: true }));
        assert_eq!(heard(&mut ahead).len(), 2);

        news.message("", Fragile { is_original: false }).ttl(secs(3600)).publish()?;
        assert_eq!((heard(&mut behind).len(), heard(&mut ahead).len()), (3, 1));
        Ok(())
    })
}

#[test]
fn a_change_is_kept_while_the_earlier_value_of_its_key_is_unsettled() -> Outcome {
    let broker = Broker::new();
    let prices = broker.exchange::<u32>("prices").retain(10).declare(ExchangeKind::Topic)?;
    let mut watcher = prices.watch(["#"])?;
    prices.publish("gold", 1)?;
    let earlier = broker.queue::<u32>(watcher.queue()).open()?.try_recv()?;

    prices.publish("gold", 2)?;
    earlier.ack();
    assert_eq!(heard(&mut watcher), [2]);
    Ok(())
}

#[cfg(feature = "durable")]
#[test]
fn wait_idle_does_not_wait_for_a_listener_that_has_left_during_a_commit() -> Outcome {
    let folder = tempfile::tempdir()?;
    let broker = Broker::builder().storage(folder.path()).build()?;
    let news = fanout::<u32>(&broker, "news");
    let (mut staying, leaving) = (news.listen("")?, news.listen("")?);
    let stored = broker.queue("stored").durable().bind(&news, "").declare()?;
    news.publish("", 0)?;
    assert_eq!((heard(&mut staying), drain(&stored)), (vec![0], vec![0]));
    let mut idle = Polled::pending(broker.wait_idle_async(PATIENCE));

    // The batch has room set aside for its first messages while it asks for more.
    let mut leaving = Some(leaving);
    news.publish_batch((0..300).map(|number| {
        if number == 299 {
            leaving = None;
            idle.still_pending();
        }
        ("", number)
    }))?;
    assert_eq!((heard(&mut staying).len(), drain(&stored).len()), (300, 300));
    idle.woken_with()?;
    Ok(())
}

#[test]
fn a_watcher_that_joins_while_a_publish_waits_for_room_gets_the_message_once() -> Outcome {
    let broker = Broker::new();
    let prices = broker.exchange::<u32>("prices").retain(10).declare(ExchangeKind::Topic)?;
    let full = broker.queue("full").capacity(1).bind(&prices, "#").declare()?;
    full.send(0)?;
    let publish = Polled::pending(prices.publish_async("gold", 1));
    let watcher = prices.watch(["#"])?;

    full.try_recv()?.ack();
    publish.woken_with()?;
    let info = broker.queues().into_iter().find(|info| info.name == watcher.queue()).unwrap();
    assert_eq!((info.stats.accepted, info.stats.ready), (1, 1));
    Ok(())
}

/// Runs a closure when it is dropped.
struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl OnDrop {
    fn new(run: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(run)))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|run| run());
    }
}

#[test]
fn a_drop_that_parks_its_thread_does_not_use_up_the_wakeup_of_a_receive() -> Outcome {
    without_hanging(|| {
        let (broker, clock) = on_manual_clock();
        let (first, second) = (broker.queue("first").declare()?, broker.queue("second").declare()?);
        let (mut consumer, paused) = (second.subscribe()?, second.clone());

        // The first queue's alarm receives from the second queue before that queue's own alarm rings.
        first.message(OnDrop::new(move || consumer.recv().unwrap().ack())).ttl(secs(1)).publish()?;
        let wake_and_park = OnDrop::new(move || {
            paused.resume();
            std::thread::park_timeout(ms(0));
        });
        second.message(wake_and_park).ttl(secs(1)).publish()?;
        second.send(OnDrop(None))?;
        // With the queue paused, the first look at it is the one that puts the consumer to sleep.
        second.pause();

        clock.advance(secs(1));
        assert_eq!((second.stats().expired, second.stats().acked), (1, 1));
        Ok(())
    })
}
