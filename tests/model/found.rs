//! The smallest forms of faults that a random sequence seldom or never meets.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use futures_lite::StreamExt;
use leveret::{Broker, ExchangeKind, ManualClock};

#[test]
fn a_delayed_message_joins_behind_those_published_meanwhile() {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(clock.clone()).build().unwrap();
    let queue = broker.queue("jobs").ordered_by(|_| "one key").declare().unwrap();
    queue.message("delayed").delay(Duration::from_secs(10)).publish().unwrap();
    queue.send("prompt").unwrap();

    clock.advance(Duration::from_secs(10));
    assert_eq!([(); 2].map(|()| queue.try_recv().unwrap().ack_into_body()), ["prompt", "delayed"]);
}

#[derive(Default)]
struct Task(AtomicBool);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl Task {
    fn poll<F: Future>(self: &Arc<Self>, future: Pin<&mut F>) -> Poll<F::Output> {
        self.0.store(false, SeqCst);
        future.poll(&mut Context::from_waker(&Waker::from(Arc::clone(self))))
    }

    fn is_woken(&self) -> bool {
        self.0.load(SeqCst)
    }
}

#[test]
fn a_finished_receive_takes_no_wakeup_while_it_waits_to_be_dropped() {
    let queue = Broker::new().queue("jobs").declare().unwrap();
    let [mut slow, mut quick] = [(); 2].map(|()| queue.subscribe().unwrap());
    let (mut slow, mut quick) = (pin!(slow.recv_async()), pin!(quick.recv_async()));
    let [slow_task, quick_task] = [(); 2].map(|()| Arc::<Task>::default());
    assert!(slow_task.poll(slow.as_mut()).is_pending() && quick_task.poll(quick.as_mut()).is_pending());

    queue.send(1).unwrap();
    assert!(quick_task.poll(quick.as_mut()).map(|job| job.unwrap().ack()).is_ready());
    assert!(slow_task.poll(slow.as_mut()).is_pending());

    queue.send(2).unwrap();
    assert!(slow_task.is_woken(), "a message is ready but its consumer still sleeps");
}

#[test]
fn a_stream_that_was_left_waiting_still_gives_what_its_listener_took_ahead() {
    let news = Broker::new().exchange("amq.fanout").open().unwrap();
    let (mut listener, task) = (news.listen("").unwrap(), Arc::<Task>::default());
    assert!(task.poll(pin!(listener.next())).is_pending());

    news.publish_batch([("", 1), ("", 2)]).unwrap();
    assert_eq!(listener.try_recv().unwrap().into_body(), 1);
    assert_eq!(task.poll(pin!(listener.next())).map(|next| next.unwrap().into_body()), Poll::Ready(2));
}

#[test]
fn a_refused_body_comes_back_even_if_dropping_its_copies_panics() {
    struct Touchy {
        is_copy: bool,
    }
    impl Clone for Touchy {
        fn clone(&self) -> Self {
            Self { is_copy: true }
        }
    }
    impl Drop for Touchy {
        fn drop(&mut self) {
            assert!(!self.is_copy || thread::panicking(), "on purpose");
        }
    }
    let broker = Broker::builder().capacity(1).publish_timeout(Duration::ZERO).build().unwrap();
    let exchange = broker.exchange("amq.fanout").open().unwrap();
    let [_, full] = ["free", "full"].map(|name| broker.queue(name).bind(&exchange, "").declare().unwrap());
    let original = || Touchy { is_copy: false };
    full.send(original()).unwrap();

    assert!(!exchange.publish("", original()).unwrap_err().into_body().is_copy);
    assert_eq!(
        exchange.publish_batch([("", original()), ("", original())]).unwrap_err().into_rest().len(),
        2
    );
}

/// RabbitMQ's usual retry loop: reject into a queue whose messages expire back into the first.
#[test]
fn a_retry_loop_that_has_filled_up_drains_once_its_consumer_recovers() {
    let (clock, second) = (ManualClock::new(), Duration::from_secs(1));
    let broker = Broker::builder().clock(clock.clone()).capacity(2).build().unwrap();
    let work = broker.queue("work").dead_letter("").dead_letter_key("wait").declare().unwrap();
    broker.queue::<u32>("wait").ttl(second).dead_letter("").dead_letter_key("work").declare().unwrap();
    for job in 0..4_u32 {
        work.try_send(job).unwrap();
        work.try_recv().unwrap().reject();
    }

    for _ in 0..10 {
        clock.advance(second);
        while let Ok(delivery) = work.try_recv() {
            delivery.ack();
        }
    }
    assert_eq!(work.stats().acked, 4, "{:#?}", broker.queues());
}

#[test]
fn a_fanout_has_expired_and_evicted_in_every_queue_before_any_dead_letter_moves() {
    for is_batch in [false, true] {
        let broker = Broker::builder().clock(ManualClock::new()).build().unwrap();
        let news = broker.exchange("news").declare(ExchangeKind::Fanout).unwrap();
        let queue = |name| broker.queue(name).bind(&news, "").ttl(Duration::ZERO);
        let source = queue("source").dead_letter("").dead_letter_key("target").declare().unwrap();
        let target = queue("target").capacity(1).declare().unwrap();

        if is_batch {
            news.publish_batch([("", ())]).unwrap();
        } else {
            news.publish("", ()).unwrap();
        }
        assert_eq!((source.stats().dead_lettered, target.stats().expired), (1, 2));
    }
}
