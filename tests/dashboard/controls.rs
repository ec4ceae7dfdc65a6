use leveret::dashboard::{Controls, Dashboard};
use leveret::{Broker, Error, Exchange, ExchangeKind, Queue};
use serde_json::{Value, json};

use crate::{Outcome, Site, agent};

/// A queue of capacity 4 with two ready messages and a parked one.
fn network() -> Outcome<(Broker, Exchange<u32>, Queue<u32>)> {
    let broker = Broker::new();
    let orders = broker.exchange("orders").declare(ExchangeKind::Direct)?;
    let jobs = broker.queue("jobs").capacity(4).bind(&orders, "new").declare()?;
    orders.publish_batch([("new", 1), ("new", 2), ("new", 3)])?;
    jobs.try_recv()?.reject();
    Ok((broker, orders, jobs))
}

fn every_action() -> [Value; 8] {
    [
        json!({"action": "replay", "queue": "jobs"}),
        json!({"action": "purge", "queue": "jobs"}),
        json!({"action": "publish", "exchange": "orders", "key": "new", "body": "4"}),
        json!({"action": "pause", "queue": "jobs"}),
        json!({"action": "resume", "queue": "jobs"}),
        json!({"action": "redrive", "queue": "jobs"}),
        json!({"action": "delete_queue", "queue": "jobs"}),
        json!({"action": "delete_exchange", "exchange": "orders"}),
    ]
}

#[test]
fn nothing_changes_without_controls_the_token_and_that_action() -> Outcome {
    let (broker, orders, _) = network()?;
    let before = broker.snapshot();
    let all = Controls::new("sesame")?.pause().redrive().purge().replay().delete().publish(&orders);
    assert!(!format!("{all:?}").contains("sesame"));
    let read_only = Site::new(Dashboard::new(&broker))?;
    let nothing_named = Site::new(Dashboard::new(&broker).controls(Controls::new("sesame")?))?;
    let open = Site::new(Dashboard::new(&broker).controls(all))?;

    for action in every_action() {
        assert_eq!(read_only.post("api/action", "", &action)?.0, 403);
        assert_eq!(nothing_named.post("api/action", "sesame", &action)?.0, 403);
        for token in ["", "sesam", "sesame1", "SESAME"] {
            assert_eq!(open.post("api/action", token, &action)?.0, 401);
        }
    }
    let elsewhere = json!({"action": "publish", "exchange": "", "key": "jobs", "body": "4"});
    assert_eq!(open.post("api/action", "sesame", &elsewhere)?.0, 403);
    assert_eq!(broker.snapshot(), before);
    assert!(!open.state("")?.to_string().contains("sesame"));
    Ok(())
}

#[test]
fn the_token_has_a_header_of_its_own_beside_the_hosts_authorization() -> Outcome {
    let (broker, _, jobs) = network()?;
    let site = Site::new(Dashboard::new(&broker).controls(Controls::new("sesame")?.purge()))?;
    for (token, status, ready) in [("", 403, 2), ("wrong", 403, 2), ("sesame", 200, 0)] {
        let request = agent().post(site.0.url() + "api/action").header("authorization", "Bearer the-hosts");
        let answer = request.header("x-leveret-token", token).send_json(&every_action()[1])?;
        assert_eq!((answer.status().as_u16(), jobs.stats().ready), (status, ready), "{token}");
    }
    Ok(())
}

#[test]
fn each_action_does_its_work() -> Outcome {
    let (broker, orders, jobs) = network()?;
    let controls = Controls::new("sesame")?.pause().redrive().purge().replay().delete().publish(&orders);
    let site = Site::new(Dashboard::new(&broker).controls(controls))?;

    let outcomes = [(1, 3), (3, 0), (1, 1), (1, 1), (1, 1), (0, 1), (1, 0), (0, 0)];
    for (action, (count, ready)) in every_action().iter().zip(outcomes) {
        assert_eq!(site.post("api/action", "sesame", action)?, (200, json!({"count": count})), "{action}");
        assert_eq!(
            (jobs.stats().ready, jobs.stats().paused),
            (ready, action["action"] == "pause"),
            "{action}"
        );
    }
    assert!(broker.queues().is_empty() && broker.snapshot().exchange("orders").is_none());
    assert_eq!(site.post("api/action", "sesame", &every_action()[1])?.0, 404);
    Ok(())
}

#[test]
fn a_pause_that_can_have_no_effect_is_refused() -> Outcome {
    let (broker, _, jobs) = network()?;
    let site = Site::new(Dashboard::new(&broker).controls(Controls::new("sesame")?.pause()))?;
    broker.close();
    assert_eq!(site.post("api/action", "sesame", &json!({"action": "pause", "queue": "jobs"}))?.0, 409);
    assert!(!jobs.stats().paused);
    Ok(())
}

#[test]
fn a_test_message_is_typed_and_never_waits() -> Outcome {
    let (broker, orders, jobs) = network()?;
    let site = Site::new(Dashboard::new(&broker).controls(Controls::new("sesame")?.publish(&orders)))?;
    let publish = |body| {
        let action = json!({"action": "publish", "exchange": "orders", "key": "new", "headers": {"n": 1}, "body": body});
        site.post("api/action", "sesame", &action)
    };

    let (status, refusal) = publish("\"four\"")?;
    assert!(status == 400 && refusal.to_string().contains("the body is not a valid `u32`"), "{refusal}");
    assert_eq!([publish("4")?.0, publish("5")?.0], [200, 409]);
    let last = jobs.take_all().pop().ok_or("nothing arrived")?;
    assert_eq!((*last.body(), last.header("n")), (4, Some(&1.into())));
    Ok(())
}

#[test]
fn a_token_that_could_never_be_given_is_refused() {
    for token in ["", "from a file\n", "密码"] {
        assert!(matches!(Controls::new(token), Err(Error::InvalidOption { option: "token", .. })));
    }
}

#[cfg(all(feature = "definitions", feature = "durable"))]
#[test]
fn a_durable_queue_that_is_not_open_is_not_reported_as_purged() -> Outcome {
    let folder = tempfile::tempdir()?;
    let broker = Broker::builder().storage(folder.path()).build()?;
    broker.import_definitions(
        &br#"{"queues": [{"name": "jobs", "durable": true}, {"name": "plain", "durable": false}]}"#[..],
        None,
    )?;
    let site = Site::new(Dashboard::new(&broker).controls(Controls::new("sesame")?.purge()))?;
    let purge = |queue| site.post("api/action", "sesame", &json!({"action": "purge", "queue": queue}));

    assert_eq!(purge("jobs")?.0, 400);
    assert_eq!(purge("plain")?, (200, json!({"count": 0})));
    Ok(())
}
