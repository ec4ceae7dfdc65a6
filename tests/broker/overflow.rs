//! Queues that drop instead of blocking, and subscribers that fall behind or leave.

use futures_lite::StreamExt;
use leveret::{Broker, Consumer, Overflow};

use crate::support::*;

#[test]
fn a_stalled_latest_listener_holds_nobody_up() -> Outcome {
    let broker = Broker::new();
    let ticks = fanout(&broker, "ticks");
    let mut stalled = ticks.listen_latest("", 4)?;
    let live = broker.queue("live").bind(&ticks, "").declare()?;
    for tick in 0..1000 {
        assert_eq!(copies(ticks.try_publish("", tick)?), (2, 0));
    }
    assert!(drain(&live).into_iter().eq(0..1000));
    assert_eq!((heard(&mut stalled), stalled.missed()), (vec![996, 997, 998, 999], 996));
    Ok(())
}

#[test]
fn drop_oldest_keeps_the_latest_and_tells_how_many_were_missed() -> Outcome {
    let ways: [fn(&mut Consumer<u32>) -> u32; 3] = [
        |consumer| consumer.recv_timeout(PATIENCE).unwrap().ack_into_body(),
        |consumer| at_once(consumer.recv_async()).unwrap().ack_into_body(),
        |consumer| at_once(consumer.next()).unwrap().ack_into_body(),
    ];
    for receive in ways {
        let latest = Broker::new().queue("latest").capacity(3).overflow(Overflow::DropOldest).declare()?;
        let mut consumer = latest.subscribe()?;
        fill(&latest, 1..=10);
        assert_eq!([(); 3].map(|()| receive(&mut consumer)), [8, 9, 10]);
        assert_eq!((consumer.missed(), books(&latest)), (7, "3 acked, 7 dropped".into()));
    }
    Ok(())
}

#[test]
fn a_large_latest_listener_still_keeps_exactly_the_latest() -> Outcome {
    let ticks = fanout(&Broker::new(), "ticks");
    let mut latest = ticks.listen_latest("", 100)?;
    ticks.publish_batch((0..100).map(|tick| ("", tick)))?;
    assert_eq!(latest.try_recv()?.into_body(), 0);
    ticks.publish_batch((100..250).map(|tick| ("", tick)))?;
    assert!(heard(&mut latest).into_iter().eq(150..250));
    assert_eq!(latest.missed(), 149);
    Ok(())
}

#[test]
fn drop_newest_drops_only_its_own_copy_and_the_receipt_says_so() -> Outcome {
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let lossy =
        |name| broker.queue(name).capacity(2).overflow(Overflow::DropNewest).bind(&news, "").declare();
    let (first, whole, last) = (lossy("a")?, broker.queue("b").bind(&news, "").declare()?, lossy("c")?);

    let receipts = [1, 2, 3, 4].map(|body| copies(news.try_publish("", body).unwrap()));
    assert_eq!(receipts, [(3, 0), (3, 0), (1, 2), (1, 2)]);
    assert_eq!([drain(&first), drain(&whole), drain(&last)], [vec![1, 2], vec![1, 2, 3, 4], vec![1, 2]]);
    assert_eq!((books(&first), first.subscribe()?.missed()), ("2 acked, 2 dropped".into(), 2));
    assert_eq!(traffic(&broker, "news"), (4, 12, 0));
    Ok(())
}

#[test]
fn a_dropped_message_is_not_unroutable_even_if_mandatory() -> Outcome {
    let sink = Broker::new().queue("sink").capacity(0).overflow(Overflow::DropNewest).declare()?;
    let receipt = sink.message(1).mandatory().publish()?;
    assert_eq!((copies(receipt), receipt.is_unroutable()), ((0, 1), false));
    Ok(())
}

#[test]
fn a_refused_publish_counts_no_drop() -> Outcome {
    let broker = Broker::new();
    let news = fanout(&broker, "news");
    let small = |name, overflow| broker.queue(name).capacity(1).overflow(overflow).bind(&news, "").declare();
    let queues =
        [small("a", Overflow::DropNewest)?, small("b", Overflow::DropOldest)?, small("c", Overflow::Block)?];
    news.publish("", 1)?;
    assert!(news.try_publish("", 2).is_err());
    assert_eq!(queues.each_ref().map(books), ["1 ready"; 3]);
    assert_eq!(queues.each_ref().map(drain), [[1]; 3]);
    Ok(())
}

#[test]
fn a_dropped_body_is_freed_at_once() -> Outcome {
    for overflow in [Overflow::DropOldest, Overflow::DropNewest] {
        let drops = Tally::new();
        let sink = Broker::new().queue("sink").capacity(0).overflow(overflow).declare()?;
        sink.send(Counted(drops.clone()))?;
        assert_eq!((drops.get(), books(&sink)), (1, "1 dropped".into()));
    }
    Ok(())
}

#[test]
fn drop_oldest_evicts_the_parked_first_then_the_oldest_of_the_lowest_priority() -> Outcome {
    let jobs =
        Broker::new().queue("jobs").capacity(4).overflow(Overflow::DropOldest).max_priority(9).declare()?;
    let send = |body, priority| jobs.message(body).priority(priority).try_publish();
    send("middling", 5)?;
    send("low, old", 1)?;
    send("low, new", 1)?;
    send("parked", 9)?;
    jobs.try_recv()?.reject();

    send("high", 7)?;
    assert_eq!(books(&jobs), "4 ready, 1 dropped");
    send("higher", 8)?;
    send("lowest", 0)?;
    assert_eq!(drain(&jobs), ["higher", "high", "middling", "low, new"]);
    Ok(())
}

#[test]
fn drop_oldest_evicts_retrying_and_requeued_messages_by_their_age() -> Outcome {
    let (broker, clock) = on_manual_clock();
    let jobs = broker.queue("jobs").capacity(2).overflow(Overflow::DropOldest).declare()?;
    jobs.send(1)?;
    jobs.try_recv()?.retry_after(secs(1));
    fill(&jobs, [2, 3]);
    assert_eq!(books(&jobs), "2 ready, 1 dropped");

    let oldest = jobs.try_recv()?;
    jobs.send(4)?;
    oldest.requeue();
    clock.advance(secs(1));
    assert_eq!(drain(&jobs), [3, 4]);
    Ok(())
}

#[test]
fn a_publish_after_the_only_subscriber_has_left_is_unrouted() -> Outcome {
    let news = fanout(&Broker::builder().capacity(1).build()?, "news");
    let first = news.listen("")?;
    news.publish("", 1)?;
    let blocked = Polled::pending(news.publish_async("", 2));
    drop(first);
    assert!(blocked.woken_with()?.is_unroutable());
    assert!(news.try_publish("", 3)?.is_unroutable());

    let mut second = news.listen("")?;
    news.publish("", 4)?;
    assert_eq!(heard(&mut second), [4]);
    Ok(())
}

#[test]
fn dropping_the_only_listener_drops_its_messages_at_once() -> Outcome {
    for received in [0, 3] {
        let (news, drops) = (fanout(&Broker::new(), "news"), Tally::new());
        let mut listener = news.listen("")?;
        news.publish_batch((0..10).map(|_| ("", Counted(drops.clone()))))?;
        (0..received).try_for_each(|_| listener.try_recv().map(drop))?;
        assert_eq!(drops.get(), received);
        drop(listener);
        assert_eq!(drops.get(), 10);
    }
    Ok(())
}
