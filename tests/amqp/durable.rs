//! Durable queues at the local end.

use std::path::Path;

use leveret::amqp::{Export, Import};
use leveret::{Broker, ExchangeKind, Queue};

use crate::import::with_jobs;
use crate::support::{Cable, Outcome, PATIENCE, Rabbit, eventually, stats};

fn open(folder: &Path, capacity: usize) -> leveret::Result<(Broker, Queue<u32>)> {
    let broker = Broker::builder().storage(folder).build()?;
    let queue = broker.queue("jobs").capacity(capacity).max_attempts(1).durable().declare()?;
    Ok((broker, queue))
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_outbox_rides_out_an_outage_and_a_restart() -> Outcome {
    let (rabbit, folder) = (Rabbit::new(), tempfile::tempdir()?);
    let cable = Cable::to(&rabbit);
    {
        let (broker, outbox) = open(folder.path(), 100)?;
        let bridge =
            broker.bridge(&cable.url).declare_queue("jobs").export(Export::new(&outbox, "")).connect()?;
        cable.swallow();
        (0..20).try_for_each(|number| outbox.send(number).map(drop))?;
        eventually("all are on their way", || stats(&bridge).in_flight == 20);
        cable.cut();
        assert_eq!(broker.shutdown(std::time::Duration::ZERO).total(), 20);
    }
    let (broker, outbox) = open(folder.path(), 100)?;
    let _bridge = broker.bridge(&cable.url).export(Export::new(&outbox, "")).start()?;
    cable.mend();
    assert!(broker.shutdown(PATIENCE).is_clean());
    assert!(rabbit.drain_numbers("jobs").into_iter().eq(0..20));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_on_disk_is_acknowledged_with_no_consumer() -> Outcome {
    let ((rabbit, _), folder) = (with_jobs(2000), tempfile::tempdir()?);
    {
        let (broker, jobs) = open(folder.path(), 1500)?;
        let bridge = broker.bridge(&rabbit.url).import(Import::to_queue("jobs", &jobs)).connect()?;
        eventually("the queue is full", || stats(&bridge).transferred == 1500);
    }
    let (_broker, jobs) = open(folder.path(), 1500)?;
    assert!(jobs.take_all().into_iter().map(|job| job.into_body()).eq(0..1500));
    assert!(rabbit.drain_numbers("jobs").into_iter().eq(1500..2000));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_copy_in_memory_must_still_be_settled_when_another_is_on_disk() -> Outcome {
    let ((rabbit, _), folder) = (with_jobs(3), tempfile::tempdir()?);
    let (broker, stored) = open(folder.path(), 100)?;
    let jobs = broker.exchange::<u32>("jobs").declare(ExchangeKind::Fanout)?;
    stored.bind(&jobs, "")?;
    let mut live = jobs.listen("")?;
    let bridge = broker.bridge(&rabbit.url).import(Import::to_exchange("jobs", &jobs)).connect()?;
    eventually("all are stored", || stored.stats().ready == 3);
    assert_eq!(live.recv()?.into_body(), 0);
    drop(bridge);
    assert_eq!(rabbit.drain_numbers("jobs"), [1, 2]);
    Ok(())
}
