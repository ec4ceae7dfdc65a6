//! A quorum queue drops a message after 20 redeliveries. No import may use them up.

use std::time::{Duration, Instant};

use lapin::options::{BasicGetOptions, BasicRejectOptions};
use leveret::amqp::{Bridge, Export, Import};
use leveret::{Backoff, Broker, HeaderValue, Queue};
use serde_json::json;

use crate::support::{Cable, Outcome, PATIENCE, Rabbit, eventually, header, run, stats};

/// A server whose quorum queue `jobs` holds the numbers below `count`, published with the key `eu.job`.
fn with_quorum_jobs(count: u32) -> Rabbit {
    let rabbit = Rabbit::new();
    rabbit.declare_as("jobs", "quorum");
    rabbit.on_channel(async |channel| {
        let (options, arguments) = Default::default();
        channel.queue_bind("jobs".into(), "amq.topic".into(), "#".into(), options, arguments).await
    });
    rabbit.publish("amq.topic", "eu.job", 0..count);
    rabbit
}

fn import(url: &str, capacity: usize) -> leveret::Result<(Queue<u32>, Bridge)> {
    let broker = Broker::new();
    let jobs = broker.queue("jobs").capacity(capacity).declare()?;
    let builder = broker.bridge(url).reconnect_backoff(Backoff::fixed(Duration::from_millis(5)));
    let bridge = builder.import(Import::to_queue("jobs", &jobs)).connect()?;
    Ok((jobs, bridge))
}

/// Has the only message in `jobs` redelivered this many times, as other consumers might.
fn redeliver(rabbit: &Rabbit, times: usize) {
    for _ in 0..times {
        eventually("the message is there", || {
            rabbit.on_channel(async |channel| {
                let Some(got) = channel.basic_get("jobs".into(), BasicGetOptions::default()).await? else {
                    return Ok(false);
                };
                got.reject(BasicRejectOptions { requeue: true }).await
            })
        });
    }
}

#[track_caller]
fn left_on_the_server(rabbit: &Rabbit, count: u32) -> Vec<u32> {
    eventually("the server has its messages back", || rabbit.depth("jobs") >= count);
    let mut left = rabbit.drain_numbers("jobs");
    left.sort_unstable();
    left
}

/// With a capacity of 1, most of the prefetched messages never reach the local queue.
#[test]
#[ignore = "needs RabbitMQ"]
fn restarts_cost_no_message_and_keep_its_key() -> Outcome {
    for capacity in [1, 100] {
        let (rabbit, mut all) = (with_quorum_jobs(100), Vec::new());
        for _ in 0..25 {
            let (jobs, _bridge) = import(&rabbit.url, capacity)?;
            let job = jobs.subscribe()?.recv_timeout(PATIENCE)?;
            assert_eq!(job.routing_key(), "eu.job");
            all.push(job.ack_into_body());
        }
        all.extend(left_on_the_server(&rabbit, 75));
        all.sort_unstable();
        // A stop waits only so long for a slow disk of the server, and may then repeat a message.
        all.dedup();
        assert_eq!(all, Vec::from_iter(0..100));
    }
    Ok(())
}

/// While the oldest job is unsettled, each later job needs an ack of its own. The stop follows those
/// acks at once, before the queue has written them to its log.
#[test]
#[ignore = "needs RabbitMQ"]
fn a_stop_just_after_many_acks_repeats_no_job() -> Outcome {
    for _ in 0..5 {
        let rabbit = with_quorum_jobs(200);
        let broker = Broker::new();
        let jobs = broker.queue::<u32>("jobs").declare()?;
        let bridge = broker.bridge(&rabbit.url).import(Import::to_queue("jobs", &jobs)).connect()?;
        eventually("all have come", || jobs.stats().ready == 200);
        let (oldest, later) = (jobs.try_recv()?, jobs.subscribe()?.recv_batch(199)?);
        broker.close();
        later.ack();
        // `eventually` sleeps, which would give the queue time to catch up.
        let start = Instant::now();
        while stats(&bridge).transferred < 199 && start.elapsed() < PATIENCE {
            std::thread::yield_now();
        }
        oldest.ack();
        drop(bridge);

        rabbit.publish("", "jobs", [200]);
        assert_eq!(left_on_the_server(&rabbit, 1), [200]);
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn stopping_at_once_costs_no_message() -> Outcome {
    let rabbit = with_quorum_jobs(30);
    (0..25).try_for_each(|_| import(&rabbit.url, 100).map(drop))?;
    let mut left = left_on_the_server(&rabbit, 30);
    left.dedup();
    assert_eq!(left, Vec::from_iter(0..30));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn lost_connections_cost_no_message() -> Outcome {
    let rabbit = with_quorum_jobs(5);
    let cable = Cable::to(&rabbit);
    let (jobs, bridge) = import(&cable.url, 1000)?;
    for round in 1..=25 {
        eventually("all have come again", || jobs.stats().ready >= 5 * round);
        cable.cut();
        cable.mend();
    }
    drop(bridge);
    // A cut may have come between a fresh copy and the ack of its original.
    let mut left = left_on_the_server(&rabbit, 5);
    left.dedup();
    assert_eq!(left, Vec::from_iter(0..5));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn consumer_timeouts_cost_no_message() -> Outcome {
    let check_every = |millis: u32| {
        run("AMQP_CTL", &["eval", &format!("application:set_env(rabbit, channel_tick_interval, {millis}).")]);
    };
    let rabbit = Rabbit::alone();
    rabbit.declare_as("jobs", "quorum");
    rabbit.manage("policies", "/hasty", json!({"pattern": "jobs", "definition": {"consumer-timeout": 100}}));
    rabbit.publish("", "jobs", 0..5);
    check_every(100);
    let (_jobs, bridge) = import(&rabbit.url, 1000)?;
    eventually("the server has closed the channel 25 times", || stats(&bridge).connections > 25);
    let error = bridge.links()[0].last_error.clone().unwrap();
    drop(bridge);
    check_every(60_000);

    assert!(error.contains("raise the server's `consumer_timeout`"), "{error}");
    let mut left = left_on_the_server(&rabbit, 5);
    left.dedup();
    assert_eq!(left, Vec::from_iter(0..5));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_connect_that_fails_has_been_sent_no_message() -> Outcome {
    let (rabbit, broker) = (with_quorum_jobs(10), Broker::new());
    let jobs = broker.queue::<u32>("jobs").declare()?;
    for _ in 0..11 {
        let sound = || broker.bridge(&rabbit.url).import(Import::to_queue("jobs", &jobs));
        assert!(sound().export(Export::new(&jobs, "misspelt")).connect().is_err());
        assert!(sound().import(Import::to_queue("misspelt", &jobs)).connect().is_err());
    }
    let left = rabbit.drain("jobs");
    assert_eq!(left.len(), 10);
    assert!(left.iter().all(|job| !job.redelivered && job.routing_key.as_str() == "eu.job"));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_renewed_message_keeps_its_properties() -> Outcome {
    let (rabbit, broker) = (with_quorum_jobs(0), Broker::new());
    let outbox = broker.queue("outbox").declare()?;
    let _export = broker.bridge(&rabbit.url).export(Export::new(&outbox, "amq.topic")).connect()?;
    outbox.message(7).id("m-1").priority(5).ttl(PATIENCE).header("tenant", "ann").publish()?;
    redeliver(&rabbit, 19);

    let (jobs, _bridge) = import(&rabbit.url, 1)?;
    let job = jobs.subscribe()?.recv_timeout(PATIENCE)?;
    assert_eq!(
        (job.routing_key(), job.id(), job.priority(), job.ttl()),
        ("outbox", Some("m-1"), 5, Some(PATIENCE))
    );
    assert_eq!(Vec::from_iter(job.headers().iter()), [("tenant", &HeaderValue::from("ann"))]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_cannot_be_renewed_is_imported_as_it_is() -> Outcome {
    let rabbit = with_quorum_jobs(1);
    redeliver(&rabbit, 10);
    rabbit.manage("permissions", "/guest", json!({"configure": "", "write": "", "read": ".*"}));
    let (jobs, bridge) = import(&rabbit.url, 1)?;
    assert_eq!(jobs.subscribe()?.recv_timeout(PATIENCE)?.ack_into_body(), 0);
    let error = bridge.links()[0].last_error.clone().unwrap();
    assert!(error.contains("cannot renew") && error.contains("amq.default"), "{error}");
    assert_eq!(stats(&bridge).connections, 1);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_cannot_be_renewed_is_set_aside_before_its_last_delivery() -> Outcome {
    let rabbit = with_quorum_jobs(0);
    rabbit.publish_with_pika("jobs", &[("7", "nul_in_id")]);
    redeliver(&rabbit, 18);
    let (_jobs, bridge) = import(&rabbit.url, 1)?;
    eventually("it is set aside", || stats(&bridge).failed == 1);
    let kept = rabbit.drain("jobs.parked");
    assert!(kept[0].data == b"7" && header(&kept[0], "x-leveret-error").contains("delivery limit"));
    Ok(())
}

/// The test runs itself again as a process that ignores the signal for a file that is too large.
#[cfg(all(feature = "durable", target_os = "linux"))]
#[test]
#[ignore = "needs RabbitMQ"]
fn a_full_disk_blocks_the_link_and_closes_no_channel() -> Outcome {
    use std::env;
    use std::process::{self, Command};

    use leveret::LinkState;

    use crate::support::await_state;

    const IMPORT_FROM: &str = "LEVERET_TEST_IMPORT_FROM";
    let body = |number: u32| format!("{number:<60000}");
    let Ok(url) = env::var(IMPORT_FROM) else {
        let rabbit = with_quorum_jobs(0);
        rabbit.publish("", "jobs", (0..20).map(|number| json!(body(number))));
        let this_test = "delivery_limit::a_full_disk_blocks_the_link_and_closes_no_channel";
        let mut child = Command::new("sh");
        child.args(["-c", r#"trap "" XFSZ; exec "$0" "$@""#]).arg(env::current_exe()?);
        let output =
            child.args(["--ignored", "--exact", this_test]).env(IMPORT_FROM, &rabbit.url).output()?;
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(said.contains("1 passed"), "{said}");
        assert_eq!(rabbit.depth("jobs"), 0);
        return Ok(());
    };
    let limit_files = |size: &str| {
        let arguments = [format!("--pid={}", process::id()), format!("--fsize={size}:")];
        assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    let folder = tempfile::tempdir()?;
    let broker = Broker::builder().storage(folder.path()).build()?;
    let jobs = broker.queue::<String>("jobs").durable().declare()?;
    limit_files("100000");
    let bridge = broker.bridge(url).import(Import::to_queue("jobs", &jobs)).connect()?;
    await_state(&bridge, LinkState::Blocked);
    assert!(bridge.links()[0].last_error.as_ref().unwrap().contains("too large"));

    limit_files("unlimited");
    eventually("all are stored", || stats(&bridge).transferred == 20);
    await_state(&bridge, LinkState::Connected);
    assert_eq!((stats(&bridge).connections, stats(&bridge).repeated), (1, 0));
    assert!(jobs.take_all().into_iter().map(|job| job.into_body()).eq((0..20).map(body)));
    Ok(())
}
