//! A large body goes by value on a thread's default stack, as it does through a channel.
//!
//! An unoptimised build copies a value at almost every move, so there the body is smaller.

use std::thread;

use futures_lite::future::block_on;
use leveret::{Broker, ExchangeKind, Queue};

const STACK: usize = 2 << 20;
const SIZE: usize = if cfg!(debug_assertions) { 16 * 1024 } else { 256 * 1024 };

type Large = [u8; SIZE];

/// Each step has a thread of its own, so that the steps' frames do not add up.
fn on_small_stack(step: impl FnOnce() + Send) {
    thread::scope(|scope| _ = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, step).unwrap());
}

fn receive(jobs: &Queue<Large>) {
    on_small_stack(|| jobs.subscribe().unwrap().recv().unwrap().requeue());
    on_small_stack(|| {
        let job = jobs.try_recv().unwrap();
        assert_eq!((job.body()[SIZE - 1], job.attempt()), (7, 2));
        job.ack();
    });
}

#[test]
fn a_large_body_is_sent_and_received_by_value() {
    let jobs = Broker::new().queue::<Large>("jobs").declare().unwrap();
    on_small_stack(|| assert!(jobs.send([7; SIZE]).is_ok()));
    receive(&jobs);
    on_small_stack(|| assert!(block_on(jobs.send_async([7; SIZE])).is_ok()));
    receive(&jobs);
    on_small_stack(|| {
        assert!(jobs.message([7; SIZE]).ttl(std::time::Duration::from_secs(60)).publish().is_ok())
    });
    receive(&jobs);
}

#[test]
fn a_large_body_is_published_to_several_by_value() {
    let broker = Broker::new();
    let news = broker.exchange::<Large>("news").declare(ExchangeKind::Fanout).unwrap();
    let jobs = broker.queue("jobs").bind(&news, "").declare().unwrap();
    let mut listeners = [news.listen("").unwrap(), news.listen("").unwrap()];
    on_small_stack(|| assert!(news.publish("", [7; SIZE]).is_ok()));
    receive(&jobs);
    for listener in &mut listeners {
        on_small_stack(|| assert_eq!(listener.recv().unwrap().body()[SIZE - 1], 7));
    }
}
