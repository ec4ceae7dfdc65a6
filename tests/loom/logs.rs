//! Listeners that share a log each get every message once and in order, also across a split.

use std::time::Duration;

use leveret::{Broker, Exchange, Listener, RecvError};
use loom::future::block_on;

use crate::{FOREVER, Waiting, fanout, join, large_model, model, spawn, spawn_with, timed_broker};

fn next(listener: &mut Listener<u32>) -> u32 {
    block_on(listener.recv_async()).unwrap().into_body()
}

fn with_two_listeners(broker: &Broker) -> (Exchange<u32>, [Listener<u32>; 2]) {
    let news = fanout(broker, "news", &[]);
    let listeners = [(); 2].map(|()| news.listen("").unwrap());
    (news, listeners)
}

/// Every listener has been given `count` messages, and has taken them all.
fn assert_all_taken(broker: &Broker, count: u64) {
    for info in broker.queues() {
        assert_eq!((info.stats.accepted, info.stats.acked, info.stats.held()), (count, count, 0));
    }
}

#[test]
fn a_publish_wakes_both_readers() {
    large_model(|broker| {
        let (news, [mut ours, mut theirs]) = with_two_listeners(&broker);
        news.try_publish("", 1).unwrap();
        let reader = spawn(move || ([next(&mut theirs), next(&mut theirs)], theirs));
        let publisher = spawn_with(&news, |news| news.try_publish("", 2).unwrap());

        assert_eq!([next(&mut ours), next(&mut ours)], [1, 2]);
        let (heard, _theirs) = join(reader);
        assert_eq!((heard, join(publisher).queued), ([1, 2], 2));
        assert_all_taken(&broker, 2);
    });
}

#[test]
fn a_listener_that_joins_during_a_publish_gets_what_the_receipt_says() {
    model(|broker| {
        let news = fanout(&broker, "news", &[]);
        let mut early = news.listen("").unwrap();
        let publisher = spawn_with(&news, |news| news.try_publish("", 1).unwrap());
        let mut late = news.listen("").unwrap();

        assert_eq!(join(publisher).queued, 1 + usize::from(late.try_recv().is_ok()));
        assert_eq!(next(&mut early), 1);
    });
}

#[test]
fn a_reader_that_leaves_a_full_log_frees_a_blocked_publisher() {
    model(|_| {
        // The smallest capacity at which listeners that block share a log.
        let broker = Broker::builder().capacity(64).publish_timeout(FOREVER).build().unwrap();
        let (news, [mut staying, leaving]) = with_two_listeners(&broker);
        news.publish_batch((0..64).map(|number| ("", number))).unwrap();
        assert_eq!(block_on(staying.recv_batch_async(64)).unwrap().len(), 64);

        let publisher = spawn_with(&news, |news| block_on(news.publish_async("", 64)).unwrap());
        drop(leaving);
        assert_eq!((next(&mut staying), join(publisher).queued), (64, 1));
    });
}

#[test]
fn the_last_reader_to_leave_a_full_log_frees_a_blocked_publisher() {
    model(|_| {
        let broker = Broker::builder().capacity(64).publish_timeout(FOREVER).build().unwrap();
        let news = fanout(&broker, "news", &[]);
        let leaving = news.listen("").unwrap();
        news.publish_batch((0..64).map(|number| ("", number))).unwrap();

        let publisher = spawn_with(&news, |news| block_on(news.publish_async("", 64)).unwrap());
        drop(leaving);
        assert!(join(publisher).is_unroutable());
    });
}

#[test]
fn a_reader_that_is_overtaken_gets_or_misses_each_message() {
    model(|broker| {
        let news = fanout(&broker, "news", &[]);
        let [mut ours, _idle] = [(); 2].map(|()| news.listen_latest("", 1).unwrap());
        news.try_publish("", 1).unwrap();
        let publisher = spawn_with(&news, |news| (2..=3).for_each(|job| _ = news.try_publish("", job)));

        let mut heard = vec![next(&mut ours)];
        join(publisher);
        heard.extend(ours.try_recv().map(|message| message.into_body()));
        assert!(heard.is_sorted() && heard.last() == Some(&3), "{heard:?}");
        assert_eq!(heard.len() as u64 + ours.missed(), 3);
    });
}

#[test]
fn a_split_keeps_the_order_for_a_publish_and_a_receive() {
    large_model(|broker| {
        let (news, [mut ours, mut theirs]) = with_two_listeners(&broker);
        news.try_publish("", 1).unwrap();
        let name = theirs.queue().to_owned();
        let splitter = spawn_with(&broker, |broker| broker.queue::<u32>(name).open().unwrap());
        let publisher = spawn_with(&news, |news| news.try_publish("", 2).unwrap());

        assert_eq!([next(&mut ours), next(&mut ours)], [1, 2]);
        let _queue = join(splitter);
        assert_eq!((join(publisher).queued, [next(&mut theirs), next(&mut theirs)]), (2, [1, 2]));
        assert_all_taken(&broker, 2);
    });
}

#[test]
fn a_publish_that_splits_the_log_wakes_a_reader_while_another_leaves() {
    model(|_| {
        let (broker, _clock) = timed_broker();
        let (news, [mut staying, leaving]) = with_two_listeners(&broker);
        let waiting = Waiting::new(staying.recv_async());
        let publisher =
            spawn_with(&news, |news| news.message("", 1).ttl(Duration::from_secs(1)).publish().unwrap());

        drop(leaving);
        join(publisher);
        assert_eq!(waiting.finish().unwrap().into_body(), 1);
        assert_eq!(broker.queues().len(), 1);
    });
}

#[test]
fn a_close_that_races_a_split_ends_a_reader_after_its_messages() {
    model(|broker| {
        let (news, [mut ours, theirs]) = with_two_listeners(&broker);
        news.try_publish("", 1).unwrap();
        let name = theirs.queue().to_owned();
        let splitter = spawn_with(&broker, |broker| broker.queue::<u32>(name).open().ok());

        broker.close();
        assert_eq!(next(&mut ours), 1);
        assert_eq!(block_on(ours.recv_async()).unwrap_err(), RecvError::Closed);
        join(splitter);
    });
}

#[test]
fn a_reader_wakes_wait_idle() {
    model(|broker| {
        let news = fanout(&broker, "news", &[]);
        let mut listener = news.listen("").unwrap();
        (1..=2).for_each(|job| _ = news.try_publish("", job).unwrap());
        // Dropping the listener would wake the waiter too, so the listener outlives the wait.
        let reader = spawn(move || ([next(&mut listener), next(&mut listener)], listener));

        block_on(broker.wait_idle_async(FOREVER)).unwrap();
        assert_all_taken(&broker, 2);
        assert_eq!(join(reader).0, [1, 2]);
    });
}
