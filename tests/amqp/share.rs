//! Each broker here stands for a process. The weather example runs real ones.

use std::collections::BTreeSet;
use std::process::Command;
use std::thread;

use leveret::amqp::{Bridge, Share};
use leveret::{Broker, Error, Exchange, ExchangeKind, LinkState, Listener, Overflow, RecvError};
use serde_json::json;

use crate::support::{Cable, Outcome, PATIENCE, Process, Rabbit, await_state, eventually};

pub struct Peer {
    pub broker: Broker,
    pub news: Exchange<u32>,
    pub bridge: Bridge,
}

impl Peer {
    pub fn join(url: &str, kind: ExchangeKind) -> Self {
        Self::join_with(url, kind, Share::new)
    }

    fn join_with(url: &str, kind: ExchangeKind, share: impl Fn(&Exchange<u32>) -> Share<u32>) -> Self {
        let broker = Broker::new();
        let news = broker.exchange("news").declare(kind).unwrap();
        Self { bridge: broker.bridge(url).share(share(&news)).connect().unwrap(), broker, news }
    }

    fn listen(&self, key: &str) -> Listener<u32> {
        let listener = self.news.listen(key).unwrap();
        self.bridge.wait_ready(PATIENCE).unwrap();
        listener
    }
}

fn take(listener: &mut Listener<u32>, count: usize) -> Vec<u32> {
    (0..count).map(|_| listener.recv_timeout(PATIENCE).unwrap().into_body()).collect()
}

#[test]
#[ignore = "needs RabbitMQ"]
fn every_subscriber_gets_every_message_once() -> Outcome {
    let rabbit = Rabbit::new();
    let peers = [(); 3].map(|()| Peer::join(&rabbit.url, ExchangeKind::Fanout));
    let mut listeners = peers.each_ref().map(|peer| peer.listen(""));
    for number in 0..300 {
        peers[number as usize % 3].news.publish("", number)?;
    }
    for listener in &mut listeners {
        assert!(BTreeSet::from_iter(take(listener, 300)).into_iter().eq(0..300));
    }

    // Any echo would be on the server by now, and so ahead of this.
    eventually("all is confirmed", || peers.iter().all(|peer| peer.broker.wait_idle(PATIENCE).is_ok()));
    rabbit.publish("news", "", [999]);
    for (peer, listener) in peers.iter().zip(&mut listeners) {
        let last = listener.recv_timeout(PATIENCE)?;
        assert_eq!((*last.body(), peer.bridge.links()[0].stats.transferred), (999, 100));
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn only_keys_that_are_bound_here_come_over() -> Outcome {
    let rabbit = Rabbit::new();
    let [sender, receiver] = [(); 2].map(|()| Peer::join(&rabbit.url, ExchangeKind::Direct));
    let (mut end, mut sport, twin) =
        (receiver.listen("end"), receiver.listen("sport"), receiver.listen("sport"));
    let mut crossed = || -> anyhow::Result<u64> {
        receiver.bridge.wait_ready(PATIENCE)?;
        let seen =
            || receiver.broker.exchanges().iter().map(|exchange| exchange.stats.published).sum::<u64>();
        let before = seen();
        sender.news.publish_batch([("sport", 1), ("politics", 2), ("end", 3)])?;
        end.recv_timeout(PATIENCE)?;
        eventually("the last is counted", || receiver.bridge.links()[1].stats.in_flight == 0);
        Ok(seen() - before)
    };
    assert_eq!(crossed()?, 2);
    drop(twin);
    assert_eq!((crossed()?, take(&mut sport, 2)), (2, vec![1, 1]));
    drop(sport);
    assert_eq!(crossed()?, 1);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn it_follows_more_binds_at_once_than_a_feed_of_events_holds() -> Outcome {
    let rabbit = Rabbit::new();
    let peer = Peer::join(&rabbit.url, ExchangeKind::Direct);
    let queue = peer.broker.queue("all").declare()?;
    (0..1100).try_for_each(|key| queue.bind(&peer.news, key.to_string()))?;
    queue.unbind(&peer.news, "5")?;
    peer.bridge.wait_ready(PATIENCE)?;
    for key in [5, 0, 1099] {
        rabbit.publish("news", &key.to_string(), [key]);
    }
    assert_eq!(take(&mut queue.listen()?, 2), [0, 1099]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn two_shared_exchanges_bound_in_a_ring_make_no_second_copy() -> Outcome {
    let rabbit = Rabbit::new();
    let join = || -> leveret::Result<_> {
        let broker = Broker::new();
        let [a, b] =
            ["a", "b"].map(|name| broker.exchange::<u32>(name).declare(ExchangeKind::Fanout).unwrap());
        a.bind(&b, "").and(b.bind(&a, ""))?;
        Ok((b.listen("")?, broker.bridge(&rabbit.url).share(&a).share(&b).connect()?, a))
    };
    let ((mut near, sender, a), (mut far, receiver, _)) = (join()?, join()?);
    a.publish("", 7)?;
    assert_eq!((take(&mut near, 1), take(&mut far, 1)), (vec![7], vec![7]));
    let exported = |bridge: &Bridge| {
        [0, 2].map(|link| bridge.links()[link].stats).map(|sent| sent.transferred + sent.in_flight as u64)
    };
    eventually("it is confirmed", || exported(&sender) == [1, 0]);
    assert_eq!((exported(&receiver), far.try_recv().unwrap_err()), ([0, 0], RecvError::Empty));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn sharing_leaves_the_alternate_exchange_at_work() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let mut strays = broker.exchange::<u32>("strays").declare(ExchangeKind::Fanout)?.listen("")?;
    let news = broker.exchange::<u32>("news").alternate("strays").declare(ExchangeKind::Topic)?;
    let _bridge = broker.bridge(&rabbit.url).share(&news).connect()?;
    assert_eq!((news.publish("any", 7)?.queued, strays.try_recv()?.into_body()), (2, 7));
    Ok(())
}

/// The server's exchange is as a definitions file would make it.
#[test]
#[ignore = "needs RabbitMQ"]
fn an_exchange_is_shared_whatever_alternate_it_has_on_the_server() -> Outcome {
    for auto_delete in [false, true] {
        let (rabbit, arguments) = (Rabbit::new(), json!({"alternate-exchange": "strays"}));
        let exchange =
            json!({"type": "topic", "durable": true, "auto_delete": auto_delete, "arguments": arguments});
        rabbit.manage("exchanges", "/news", exchange);
        let [near, far] = [(); 2].map(|()| Peer::join(&rabbit.url, ExchangeKind::Topic));
        let mut listener = far.listen("#");
        near.news.publish("any", 7)?;
        assert_eq!(take(&mut listener, 1), [7]);

        let broker = Broker::new();
        let of_another_kind = broker.exchange::<u32>("news").declare(ExchangeKind::Fanout)?;
        let error = broker.bridge(&rabbit.url).share(&of_another_kind).connect().unwrap_err();
        assert!(error.to_string().contains("inequivalent arg 'type'"), "{error}");
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_exchange_that_retains_gets_every_key_with_nobody_bound() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let news = broker.exchange::<u32>("news").retain(10).declare(ExchangeKind::Topic)?;
    let _bridge = broker.bridge(&rabbit.url).share(&news).connect()?;
    rabbit.publish("news", "any.key", [7]);
    eventually("the value is retained", || broker.snapshot().exchange("news").unwrap().stats.retained == 1);
    assert_eq!(take(&mut news.watch(["any.*"])?, 1), [7]);

    let direct = broker.exchange::<u32>("direct").retain(10).declare(ExchangeKind::Direct)?;
    let refusal = broker.bridge(&rabbit.url).share(&direct).connect();
    assert!(matches!(refusal, Err(Error::InvalidOption { option: "retain", .. })));
    Ok(())
}

/// The permission stands in for RabbitMQ 4.3.5, which refuses a pattern with three `#`.
#[test]
#[ignore = "needs RabbitMQ"]
fn a_pattern_with_three_hashes_hears_exactly_its_keys() -> Outcome {
    let rabbit = Rabbit::new();
    let two_at_most = json!({"exchange": "news", "write": ".*", "read": "^([^#]*#){0,2}[^#]*$"});
    let [near, far] = [(); 2].map(|()| Peer::join(&rabbit.url, ExchangeKind::Topic));
    rabbit.manage("topic-permissions", "/guest", two_at_most);
    let mut listener = far.listen("a.#.b.#.c.#.d");
    near.news.publish_batch([("a.b.c.d", 1), ("a.b.x.d", 2), ("a.x.b.x.c.x.d", 3)])?;
    assert_eq!(take(&mut listener, 2), [1, 3]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_binding_that_the_server_refuses_stops_no_other() -> Outcome {
    let rabbit = Rabbit::new();
    let [near, far] = [(); 2].map(|()| Peer::join(&rabbit.url, ExchangeKind::Topic));
    rabbit.manage("topic-permissions", "/guest", json!({"exchange": "news", "write": ".*", "read": "^eu"}));
    let (_refused, mut allowed) = (far.listen("us.*"), far.listen("eu.*"));
    near.news.publish("eu.paid", 7)?;
    assert_eq!(take(&mut allowed, 1), [7]);
    assert!(far.bridge.links()[1].last_error.as_ref().unwrap().contains("access to topic 'us.*'"));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_outage_holds_local_publishers_up_only_once_the_backlog_is_full_and_leaves_no_gap() -> Outcome {
    let rabbit = Rabbit::new();
    let cable = Cable::to(&rabbit);
    let cut_off =
        Peer::join_with(&cable.url, ExchangeKind::Topic, |news| Share::new(news).backlog(3, Overflow::Block));
    let other = Peer::join(&rabbit.url, ExchangeKind::Topic);
    let (mut near, mut far, unbound) =
        (cut_off.listen("*.new"), other.listen("near.*"), cut_off.listen("*.old"));
    cable.cut();
    await_state(&cut_off.bridge, LinkState::Connecting);

    drop(unbound);
    cut_off.news.publish_batch((1..=3).map(|number| ("near.new", number)))?;
    assert_eq!(take(&mut near, 3), [1, 2, 3]);
    let refused = cut_off.news.try_publish("near.new", 4).unwrap_err();
    assert!(matches!(refused.error(), Error::Full { queue, .. } if queue == "amq.share.news"));
    other.news.publish("far.new", 5)?;
    other.broker.wait_idle(PATIENCE)?;

    cable.mend();
    assert_eq!((take(&mut far, 3), take(&mut near, 1)), (vec![1, 2, 3], vec![5]));
    cut_off.bridge.wait_ready(PATIENCE)?;
    other.news.publish_batch([("far.old", 6), ("far.new", 7)])?;
    assert_eq!(take(&mut near, 1), [7]);
    assert!(cut_off.broker.exchanges().iter().all(|exchange| exchange.stats.unroutable == 0), "6 came over");
    Ok(())
}

/// Each consumer publishes to the other process before it takes its next message.
#[test]
#[ignore = "needs RabbitMQ"]
fn two_full_processes_that_feed_each_other_do_not_deadlock() -> Outcome {
    const COUNT: u32 = 1500;
    let rabbit = Rabbit::new();
    let tight = |news: &_| Share::new(news).backlog(1, Overflow::Block);
    let peers = [(); 2].map(|()| Peer::join_with(&rabbit.url, ExchangeKind::Direct, tight));
    let mut listeners = Vec::new();
    for (peer, key) in peers.iter().zip(["0", "1"]) {
        listeners.push(peer.broker.queue("inbox").capacity(1).bind(&peer.news, key).declare()?.listen()?);
        peer.bridge.wait_ready(PATIENCE)?;
    }
    thread::scope(|scope| {
        for ((peer, mut inbox), other) in peers.iter().zip(listeners).zip(["1", "0"]) {
            scope.spawn(move || {
                peer.news.publish_batch((0..COUNT).map(|number| (other, number))).unwrap();
                for expected in 0..2 * COUNT {
                    assert_eq!(take(&mut inbox, 1), [expected]);
                    if expected < COUNT {
                        peer.news.publish(other, expected + COUNT).unwrap();
                    }
                }
            });
        }
    });
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn dropping_the_bridge_sends_the_backlog_and_leaves_nothing_behind() -> Outcome {
    let rabbit = Rabbit::new();
    let [leaving, staying] = [(); 2].map(|()| Peer::join(&rabbit.url, ExchangeKind::Fanout));
    let mut far = staying.listen("");
    leaving.news.publish_batch((0..5000).map(|number| ("", number)))?;
    drop(leaving.bridge);
    assert!(take(&mut far, 5000).into_iter().eq(0..5000));
    assert_eq!((leaving.broker.queues().len(), leaving.broker.bindings().len()), (0, 0));

    drop(staying.bridge);
    let returned = rabbit.on_channel(async |channel| {
        let mandatory = lapin::options::BasicPublishOptions { mandatory: true, immediate: false };
        channel.basic_publish("news".into(), "".into(), mandatory, b"1", Default::default()).await?.await
    });
    assert!(returned.take_message().is_some(), "a queue is still bound on the server");
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_weather_bureau_runs_as_three_processes() {
    let rabbit = Rabbit::new();
    // `cargo test` builds the examples beside the tests, unless it is told to build only one test.
    let example =
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/weather_processes");
    assert!(example.exists(), "run `cargo build --features amqp --example weather_processes` first");
    let mut process = Process::spawn(Command::new(example).env("AMQP_URL", &rabbit.url));
    let lines: Vec<_> = process.lines().collect();
    assert!(process.0.wait().unwrap().success());
    for portal in ["Baidu", "Sina"] {
        let heard: Vec<_> =
            lines.iter().filter_map(|line| line.strip_prefix(portal)?.split('"').nth(1)).collect();
        assert_eq!(
            heard,
            ["Minus 10 degrees", "Snow after midnight", "Clear by morning", "Gales in the north"]
        );
    }
}
