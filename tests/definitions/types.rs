//! What is imported has no type until the first typed call.

use leveret::{Broker, Error, ExchangeKind, Overflow};
use serde_json::json;

use crate::{Outcome, import};

/// `front` feeds `back`, which feeds `jobs`.
fn chain() -> Outcome<Broker> {
    let broker = Broker::new();
    let file = json!({
        "exchanges": [{"name": "front", "type": "fanout"}, {"name": "back", "type": "fanout"}],
        "queues": [{"name": "jobs", "arguments": {"x-max-length": 5}}],
        "bindings": [{"source": "front", "destination": "back"}, {"source": "back", "destination": "jobs"}],
    });
    import(&broker, &file)?;
    Ok(broker)
}

#[track_caller]
fn assert_mismatch<T>(result: Result<T, impl Into<Error>>, name: &str) {
    let error = result.map(drop).map_err(Into::into).expect_err("a mismatch");
    assert!(
        matches!(&error, Error::TypeMismatch { resource, carries: "u8", given: "u16", .. } if resource.name() == name),
        "{error}"
    );
}

#[test]
fn a_message_published_before_the_queue_is_opened_waits_there() -> Outcome {
    let broker = chain()?;
    assert_eq!(broker.queues()[0].type_name, None);
    broker.publish("front", "", 7_u8)?;

    assert_mismatch(broker.queue::<u16>("jobs").open(), "jobs");
    assert_eq!(broker.queue::<u8>("jobs").open()?.try_recv()?.ack_into_body(), 7);
    Ok(())
}

#[test]
fn a_type_that_differs_from_a_bound_neighbours_is_refused_and_not_kept() -> Outcome {
    let broker = chain()?;
    broker.exchange::<u8>("back").open()?;

    assert_mismatch(broker.queue::<u16>("jobs").open(), "back");
    assert_mismatch(broker.publish("", "jobs", 7_u16), "back");
    assert_mismatch(broker.exchange::<u16>("front").open(), "back");
    assert_mismatch(broker.exchange::<u16>("front").declare(ExchangeKind::Fanout), "back");
    assert_mismatch(broker.publish("front", "", 7_u16), "back");

    assert_eq!(broker.publish("front", "", 7_u8)?.queued, 1);
    Ok(())
}

#[test]
fn types_that_differ_further_apart_fail_the_publish() -> Outcome {
    let broker = chain()?;
    broker.queue::<u8>("jobs").open()?;
    assert_mismatch(broker.exchange::<u16>("back").open(), "jobs");
    assert_mismatch(broker.exchange::<u16>("front").open()?.publish("", 7), "jobs");
    Ok(())
}

#[test]
fn declaring_an_imported_queue_needs_the_same_options() -> Outcome {
    let broker = chain()?;
    let error = broker.queue::<u16>("jobs").declare().expect_err("other options");
    assert!(
        matches!(error, Error::Conflict { option: "capacity", .. }) && error.to_string().contains("`open`")
    );

    let jobs = broker.queue::<u8>("jobs").capacity(5).overflow(Overflow::DropOldest).declare()?;
    broker.publish("front", "", 7_u8)?;
    assert_eq!(jobs.stats().ready, 1);
    Ok(())
}

#[cfg(feature = "durable")]
#[test]
fn a_queue_is_durable_unless_the_file_says_not_and_is_opened_with_its_codec() -> Outcome {
    let folder = tempfile::tempdir()?;
    let file = json!({
        "queues": [{"name": "jobs"}, {"name": "scratch", "durable": false}],
        "bindings": [{"source": "amq.fanout", "destination": "jobs"}],
    });
    let start = || -> Outcome<Broker> {
        let broker = Broker::builder().storage(folder.path()).build()?;
        assert!(!import(&broker, &file)?.to_string().contains("not durable"));
        Ok(broker)
    };

    let broker = start()?;
    assert!(matches!(broker.queue::<u8>("jobs").open(), Err(Error::NeedsCodec(_))));
    assert!(matches!(broker.publish("amq.fanout", "", 6_u8).map_err(Error::from), Err(Error::NeedsCodec(_))));
    broker.queue::<u8>("scratch").open()?;
    broker.queue::<u8>("jobs").durable().open()?;
    broker.publish("amq.fanout", "", 7_u8)?;
    broker.import_definitions(broker.export_definitions("/").json.as_bytes(), None)?;
    drop(broker);

    assert_eq!(start()?.queue::<u8>("jobs").durable().open()?.try_recv()?.ack_into_body(), 7);
    Ok(())
}
