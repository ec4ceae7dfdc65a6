//! Starting, failing to start, and stopping.

use std::net::TcpListener;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leveret::amqp::{Bridge, BridgeBuilder, BridgeErrorKind, Export, Import};
use leveret::{Broker, Error, Event, ExchangeKind, LinkState};
use tracing_subscriber::fmt::MakeWriter;

use crate::support::{Cable, Outcome, PATIENCE, Rabbit, await_state, eventually, stats};

const PASSWORD: &str = "hunter2";

fn exporting(url: &str) -> BridgeBuilder {
    let broker = Broker::new();
    broker.bridge(url).export(Export::new(&broker.queue::<u32>("outbox").declare().unwrap(), "amq.topic"))
}

#[track_caller]
fn refusal(outcome: leveret::Result<Bridge>) -> (BridgeErrorKind, String) {
    let Err(Error::Bridge(error)) = outcome else { panic!("expected a bridge error, got {outcome:?}") };
    assert!(!format!("{error} {error:?}").contains(PASSWORD), "{error:?}");
    (error.kind(), error.to_string())
}

/// A port that takes connections and never answers.
fn silent_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("amqp://ann:{PASSWORD}@{}", listener.local_addr().unwrap());
    (listener, url)
}

#[test]
fn a_bad_url_is_refused_without_quoting_the_password() {
    for url in [
        "",
        "ann:hunter2",
        "http://ann:hunter2@127.0.0.1",
        "amqp://ann:hunter2@127.0.0.1:port",
        "amqp://127.0.0.1:1/hunter2@127.0.0.1",
    ] {
        assert_eq!(refusal(exporting(url).start()).0, BridgeErrorKind::InvalidUrl, "{url}");
    }
}

#[test]
fn a_server_that_never_answers_is_an_error_and_takes_no_message() -> Outcome {
    let ((_listener, url), broker) = (silent_server(), Broker::new());
    let outbox = broker.queue("outbox").declare()?;
    outbox.send(7)?;
    let builder =
        broker.bridge(url).connect_timeout(Duration::from_millis(50)).export(Export::new(&outbox, "orders"));
    assert!(!format!("{builder:?}").contains(PASSWORD));

    let (kind, text) = refusal(builder.connect());
    assert_eq!(kind, BridgeErrorKind::Unreachable);
    assert!(
        text.starts_with(r#"export of queue "outbox" to exchange "orders" at amqp://127.0.0.1:"#),
        "{text}"
    );
    assert_eq!((outbox.stats().consumers, outbox.try_recv()?.attempt()), (0, 1));
    assert_eq!(broker.links(), []);
    Ok(())
}

#[test]
fn a_shutdown_ends_a_bridge_that_never_connected_and_reports_its_backlog() -> Outcome {
    let ((_listener, url), broker) = (silent_server(), Broker::new());
    let news = broker.exchange::<u32>("news").declare(ExchangeKind::Direct)?;
    let mut local = news.listen("sport")?;
    let bridge = broker.bridge(url).share(&news).start()?;
    news.publish("sport", 7)?;
    assert_eq!(local.try_recv()?.into_body(), 7);
    assert!(!format!("{bridge:?} {:?}", broker.links()).contains(PASSWORD));
    assert!(bridge.wait_ready(Duration::ZERO).unwrap_err().to_string().contains("connecting"));

    let report = broker.shutdown(Duration::ZERO);
    assert_eq!((report.total(), report.left[0].name.as_str()), (1, "amq.share.news"));
    assert!(broker.links().iter().map(|link| link.state).eq([LinkState::Stopped; 2]));
    Ok(())
}

/// lapin's thread panics if its runtime ends while it dials. A panic there fails no test by itself.
#[test]
fn stopping_at_once_makes_no_thread_panic() -> Outcome {
    static PANICKED: AtomicBool = AtomicBool::new(false);
    let earlier = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        PANICKED.fetch_or(std::thread::current().name() == Some("lapin-io-loop"), Ordering::SeqCst);
        earlier(info);
    }));
    let (_listener, url) = silent_server();
    for _ in 0..20 {
        drop(exporting(&url).start()?);
    }
    assert!(!PANICKED.load(Ordering::SeqCst));
    Ok(())
}

#[test]
fn mistakes_on_the_local_side_are_refused_before_connecting() -> Outcome {
    let ((_listener, url), broker) = (silent_server(), Broker::new());
    let (jobs, foreign) =
        (broker.queue::<u32>("jobs").declare()?, Broker::new().queue::<u32>("jobs").declare()?);
    let news = broker.exchange::<u32>("news").declare(ExchangeKind::Fanout)?;
    let bridge = || broker.bridge(&url);

    assert!(matches!(bridge().start(), Err(Error::InvalidOption { option: "links", .. })));
    assert!(matches!(bridge().export(Export::new(&foreign, "")).start(), Err(Error::OtherBroker(_))));
    let unbounded = Import::to_queue("jobs", &jobs).prefetch(0);
    assert!(matches!(
        bridge().import(unbounded).start(),
        Err(Error::InvalidOption { option: "prefetch", .. })
    ));
    assert!(matches!(
        bridge().share(&news).share(&news).start(),
        Err(Error::InvalidOption { option: "share", .. })
    ));
    assert!(news.publish("", 1)?.is_unroutable(), "the failed share has left its queue behind");
    broker.close();
    assert!(matches!(bridge().export(Export::new(&jobs, "")).start(), Err(Error::Closed)));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn each_refusal_by_the_server_is_told_apart() -> Outcome {
    let rabbit = Rabbit::new();
    let wrong_password = rabbit.url.replace("guest:guest", &format!("guest:{PASSWORD}"));
    assert_eq!(refusal(exporting(&wrong_password).connect()).0, BridgeErrorKind::AccessRefused);

    let (kind, text) = refusal(exporting(&format!("{}-missing", rabbit.url)).connect());
    assert!(kind == BridgeErrorKind::VirtualHost && text.contains("-missing"), "{text}");

    let clash = exporting(&rabbit.url)
        .declare_exchange("x", ExchangeKind::Topic)
        .declare_exchange("x", ExchangeKind::Fanout);
    let (kind, text) = refusal(clash.connect());
    assert!(kind == BridgeErrorKind::Conflict && text.contains("inequivalent arg 'type'"), "{text}");

    assert_eq!(
        refusal(exporting(&rabbit.url).declare_queue("q".repeat(256)).connect()).0,
        BridgeErrorKind::Unsendable
    );

    // The export is sound, and still must not have sent anything.
    let broker = Broker::new();
    let jobs = broker.queue("jobs").declare()?;
    jobs.send(1)?;
    let half_sound = broker.bridge(&rabbit.url).declare_queue("jobs").export(Export::new(&jobs, ""));
    let (kind, text) = refusal(half_sound.import(Import::to_queue("absent", &jobs)).connect());
    assert!(kind == BridgeErrorKind::NotFound && text.contains("no queue 'absent'"), "{text}");
    assert_eq!((jobs.stats().ready, rabbit.depth("jobs")), (1, 0));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn no_log_line_at_any_level_has_the_password() {
    static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

    // The subscriber has to be global to hear lapin's thread, so it listens only during this test.
    let rabbit = Rabbit::alone();
    let builder =
        tracing_subscriber::fmt().with_writer(|| LOG.make_writer()).with_max_level(tracing::Level::TRACE);
    let (switch, handle) = tracing_subscriber::reload::Layer::new(tracing::level_filters::LevelFilter::TRACE);
    tracing::subscriber::set_global_default(tracing_subscriber::layer::SubscriberExt::with(
        builder.finish(),
        switch,
    ))
    .unwrap();
    refusal(exporting(&rabbit.url.replace("guest:guest", &format!("guest:{PASSWORD}"))).connect());
    handle.reload(tracing::level_filters::LevelFilter::OFF).unwrap();

    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    let as_numbers = format!("{:?}", PASSWORD.as_bytes());
    assert!(log.contains("ACCESS_REFUSED") && log.contains("TRACE"), "{log}");
    assert!(!log.contains(PASSWORD) && !log.contains(as_numbers.trim_matches(['[', ']'])), "{log}");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn it_starts_during_an_outage_declares_again_after_one_and_tells_of_each() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let (cable, outbox, events) = (Cable::to(&rabbit), broker.queue("outbox").declare()?, broker.events());
    let next_state = || {
        let changed = |event| if let Event::LinkChanged(link) = event { Some(link.state) } else { None };
        std::iter::from_fn(|| events.recv_timeout(PATIENCE).ok()).find_map(changed)
    };
    cable.cut();
    let bridge =
        broker.bridge(&cable.url).declare_queue("outbox").export(Export::new(&outbox, "")).start()?;
    assert_eq!(next_state(), Some(LinkState::Connecting));
    cable.mend();
    while next_state().unwrap() != LinkState::Connected {}

    cable.cut();
    assert_eq!(next_state(), Some(LinkState::Connecting));
    rabbit.on_channel(async |channel| channel.queue_delete("outbox".into(), Default::default()).await);
    outbox.send(7)?;
    cable.mend();
    broker.wait_idle(PATIENCE)?;
    assert_eq!((rabbit.drain_numbers("outbox"), stats(&bridge).connections), (vec![7], 2));

    broker.close();
    await_state(&bridge, LinkState::Stopped);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn it_works_from_a_single_threaded_tokio_runtime() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let (there, back) = (broker.queue("there").declare()?, broker.queue::<u32>("back").declare()?);
    let builder = broker
        .bridge(&rabbit.url)
        .declare_queue("there")
        .export(Export::new(&there, ""))
        .import(Import::to_queue("there", &back));
    let task = async move {
        let bridge = builder.connect_async().await?;
        bridge.wait_ready_async(PATIENCE).await?;
        there.send_async(7).await?;
        let body = back.subscribe()?.recv_async().await?.ack_into_body();
        bridge.stop_async().await;
        anyhow::Ok(body)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    assert_eq!(runtime.block_on(runtime.spawn(task))??, 7);
    assert_eq!(rabbit.depth("there"), 0);
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs RabbitMQ"]
fn no_thread_outlives_a_shutdown_even_if_the_server_has_fallen_silent() -> Outcome {
    let (rabbit, broker) = (Rabbit::alone(), Broker::new());
    let threads = || {
        let name =
            |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).unwrap_or_default();
        let names = std::fs::read_dir("/proc/self/task").unwrap().flatten().map(name);
        names.filter(|name| name.starts_with("leveret-amqp") || name.starts_with("lapin")).count()
    };
    let (cable, news) = (Cable::to(&rabbit), broker.exchange::<u32>("news").declare(ExchangeKind::Fanout)?);
    let _bridge = broker.bridge(&cable.url).share(&news).connect()?;
    assert!(threads() >= 3);
    cable.swallow();
    news.publish("", 1)?;
    assert_eq!(broker.shutdown(Duration::from_millis(50)).total(), 1);
    eventually("the threads have ended", || threads() == 0);
    Ok(())
}

#[cfg(feature = "amqp-tls")]
#[test]
#[ignore = "needs RabbitMQ"]
fn tls_carries_messages_only_to_a_server_that_is_trusted() -> Outcome {
    use crate::support::setting;

    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    let url = rabbit.url.replace(&setting("AMQP_URL"), &setting("AMQPS_URL"));
    let (kind, text) = refusal(exporting(&url).connect());
    assert!(kind == BridgeErrorKind::Unreachable && text.contains("UnknownIssuer"), "{text}");

    let (outbox, authority) =
        (broker.queue("outbox").declare()?, std::fs::read_to_string(setting("AMQPS_CA_FILE"))?);
    let _bridge = broker
        .bridge(url)
        .trust(authority)
        .declare_queue("outbox")
        .export(Export::new(&outbox, ""))
        .connect()?;
    outbox.send(7)?;
    broker.wait_idle(PATIENCE)?;
    assert_eq!(rabbit.drain_numbers("outbox"), [7]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_limit_on_the_server_is_named() {
    for (limit, named) in [("/max-connections", "connection limit"), ("/max-queues", "queue limit")] {
        let rabbit = Rabbit::new();
        rabbit.manage("vhost-limits", limit, serde_json::json!({"value": 0}));
        let (kind, text) = refusal(exporting(&rabbit.url).declare_queue("jobs").connect());
        assert!(kind == BridgeErrorKind::LimitReached && text.contains(named), "{text}");
        assert!(!text.contains("create the virtual host"), "{text}");
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_stream_is_refused_as_a_stream() -> Outcome {
    let (rabbit, broker) = (Rabbit::new(), Broker::new());
    rabbit.declare_as("log", "stream");
    let import = Import::to_queue("log", &broker.queue::<u32>("log").declare()?);
    let (kind, text) = refusal(broker.bridge(&rabbit.url).import(import).connect());
    assert!(kind == BridgeErrorKind::Stream && text.contains("the queue is a stream"), "{text}");
    Ok(())
}
