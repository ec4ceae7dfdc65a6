//! Disk space comes back.

use leveret::codec::Raw;
use leveret::{Broker, Queue};

use crate::support::{Site, wait_until};

/// What an idle store may take.
const IDLE: u64 = 4 << 20;

type Jobs = Queue<Vec<u8>>;

fn declare(broker: &Broker, name: &str) -> Jobs {
    broker.queue(name).durable_with(Raw).declare().unwrap()
}

fn send_megabytes(broker: &Broker, count: usize) {
    let jobs = std::iter::repeat_n(("jobs", vec![1_u8; 1 << 16]), count * 16);
    broker.exchange("").open().unwrap().publish_batch(jobs).unwrap();
}

#[test]
fn acks_a_purge_and_a_deletion_each_give_the_disk_back() {
    let ways: [fn(&Broker, &Jobs); 3] = [
        |_, jobs| std::iter::from_fn(|| jobs.try_recv().ok()).for_each(|job| job.ack()),
        |_, jobs| _ = jobs.purge().unwrap(),
        |broker, _| _ = broker.delete_queue("jobs").unwrap(),
    ];
    let sites = ways.map(|empty| {
        let site = Site::new();
        let broker = site.start();
        let jobs = declare(&broker, "jobs");
        send_megabytes(&broker, 20);
        assert!(site.size("") > 20 << 20);
        empty(&broker, &jobs);
        (site, broker)
    });
    wait_until(|| sites.iter().all(|(site, _)| site.size("") < IDLE));
}

#[test]
fn parked_messages_do_not_pin_what_was_written_around_them() {
    let site = Site::new();
    let broker = site.start();
    let jobs = declare(&broker, "jobs");
    for round in 0..40 {
        jobs.send(vec![round]).unwrap();
        jobs.try_recv().unwrap().reject();
        send_megabytes(&broker, 1);
        jobs.subscribe().unwrap().recv_batch(16).unwrap().ack();
    }
    wait_until(|| site.size("") < IDLE);
    drop((broker, jobs));

    let parked = declare(&site.start(), "jobs").take_parked();
    assert!(parked.into_iter().map(|job| job.into_body()[0]).eq(0..40));
}

#[cfg(unix)]
#[test]
fn a_limit_on_the_size_of_a_file_does_not_limit_the_backlog() {
    use crate::child::{self, Child, say};
    if let Some(folder) = child::folder() {
        let broker = Broker::builder().storage(folder).build().unwrap();
        let jobs = declare(&broker, "jobs");
        send_megabytes(&broker, 12);
        std::iter::from_fn(|| jobs.try_recv().ok()).for_each(|job| job.ack());
        broker.flush().unwrap();
        return say(format_args!("{}", jobs.stats().acked));
    }
    let site = Site::new();
    assert_eq!(Child::spawn_with_limit(site.path(), "-f 20480").next().unwrap(), "192");
    (0..2).for_each(|_| assert_eq!(site.start().undeclared_queues()[0].messages, 0));
}
