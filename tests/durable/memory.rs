//! What a waiting message costs in memory.

use leveret::{Queue, QueueBuilder};

use crate::support::{Site, seconds};

type Options = fn(QueueBuilder<u32>) -> QueueBuilder<u32>;

/// The bytes that reopening takes for each further message, once the front of the queue is in memory.
fn bytes_for_each(options: Options, add: fn(&Queue<u32>, std::ops::Range<u32>)) -> i64 {
    let site = Site::new();
    let start = || options(site.start().queue("jobs").durable().capacity(usize::MAX)).declare().unwrap();
    let [few, many] = [0..9000, 9000..25_384].map(|jobs| {
        add(&start(), jobs);
        let mut reopened = None;
        allocation_counter::measure(|| reopened = Some(start())).bytes_current
    });
    (many - few) / 16_384
}

fn send(queue: &Queue<u32>, jobs: std::ops::Range<u32>) {
    queue.send_batch(jobs).unwrap();
}

#[test]
fn a_ready_message_costs_at_most_64_bytes() {
    let kinds: [Options; 5] = [
        |queue| queue,
        |queue| queue.max_priority(9).ttl(seconds(60)),
        |queue| queue.ordered_by(|job: &u32| *job),
        |queue| queue.max_priority(9).ordered_by(|job: &u32| job % 100),
        |queue| queue.max_priority(9).ordered_by(|job: &u32| *job),
    ];
    let bytes = kinds.map(|options| bytes_for_each(options, send));
    assert!(bytes.iter().all(|bytes| *bytes <= 64), "{bytes:?}");
}

#[test]
fn a_delayed_or_parked_message_costs_at_most_64_bytes() {
    let delayed = bytes_for_each(
        |queue| queue,
        |queue, jobs| {
            let publishes = jobs.map(|job| queue.message(job).delay(seconds(60)).publish_async());
            futures_lite::future::block_on(futures_util::future::try_join_all(publishes)).unwrap();
        },
    );
    let parked = bytes_for_each(
        |queue| queue,
        |queue, jobs| {
            send(queue, jobs);
            queue.subscribe().unwrap().recv_batch(usize::MAX).unwrap().reject();
        },
    );
    assert!(delayed <= 64 && parked <= 64, "{delayed} and {parked}");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "writes 200 MB"]
fn a_backlog_of_three_times_the_memory_is_stored_reopened_and_drained() {
    use crate::child::{self, Child, say};
    let body = |job: u32| format!("{job:<1024}");
    if let Some(folder) = child::folder() {
        let builder = leveret::Broker::builder().storage(folder).capacity(usize::MAX);
        let start = || crate::support::durable::<String>(&builder.clone().build().unwrap(), "jobs");
        start().send_batch((0..200_000).map(body)).unwrap();
        let jobs = start();
        let is_whole = (0..200_000).all(|job| jobs.try_recv().unwrap().ack_into_body() == body(job));
        return say(format_args!("{is_whole}"));
    }
    let site = Site::new();
    assert_eq!(Child::spawn_with_limit(site.path(), "-d 65536").next().unwrap(), "true");
}
