//! The threads that a broker starts, as the kernel lists them.
//!
//! The list is the whole process's, so this binary has one test, whose parts run in turn.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use leveret::{Broker, Error, ManualClock, RecvError};

const HOUR: Duration = Duration::from_secs(3600);

/// Reads one file of each thread whose name starts with `prefix`.
fn read_threads(prefix: &str, file: &str) -> Vec<String> {
    let read = |task: fs::DirEntry| {
        let read = |file| fs::read_to_string(task.path().join(file)).ok();
        read("comm")?.starts_with(prefix).then(|| read(file))?
    };
    fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(read).collect()
}

fn count(prefix: &str) -> usize {
    read_threads(prefix, "comm").len()
}

/// A thread names itself once it runs, and the kernel lists it for a moment after it is joined.
#[track_caller]
fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(20), "threads: {:?}", read_threads("", "comm"));
        thread::yield_now();
    }
}

#[test]
fn a_broker_starts_threads_only_when_needed_and_leaves_none() -> Result<()> {
    let parts: [fn() -> Result<()>; 4] = [
        no_thread_starts_until_a_timer_is_needed,
        idle_threads_never_wake,
        dropping_a_broker_ends_its_threads,
        shutdown_ends_every_wait_and_every_thread,
    ];
    let before = count("");
    for part in parts {
        part()?;
        until(|| count("") == before);
    }
    Ok(())
}

fn no_thread_starts_until_a_timer_is_needed() -> Result<()> {
    let before = count("");
    let manual = Broker::builder().clock(ManualClock::new()).build()?;
    manual.queue("jobs").declare()?.message(1).delay(HOUR).publish()?;
    let broker = Broker::new();
    let jobs = broker.queue("jobs").max_priority(3).declare()?;
    jobs.send(1)?;
    jobs.try_recv()?.requeue();
    jobs.try_recv()?.ack();
    assert!(jobs.subscribe()?.recv_timeout(Duration::from_millis(1)).is_err());
    assert_eq!(count(""), before);

    jobs.message(2).delay(HOUR).publish()?;
    broker.queue("other").ttl(HOUR).declare()?.send(3)?;
    assert_eq!(count(""), before + 1);
    until(|| count("leveret-timer") == 1);
    Ok(())
}

fn idle_threads_never_wake() -> Result<()> {
    let broker = Broker::new();
    let jobs = broker.queue("leveret-idle").declare()?;
    jobs.message(1).delay(HOUR).publish()?;
    let _workers = jobs.handle(20, |_| Ok::<_, Error>(()))?;
    let states = || -> Vec<String> {
        let all = read_threads("leveret-", "status").concat();
        all.lines()
            .filter(|line| line.contains("ctxt_switches") || line.starts_with("State"))
            .map(Into::into)
            .collect()
    };
    // They have settled once all 21 sleep through one pause. One that polls never will.
    until(|| {
        let earlier = states();
        thread::sleep(Duration::from_secs(1));
        earlier.iter().filter(|line| line.contains("sleeping")).count() == 21 && earlier == states()
    });
    Ok(())
}

fn dropping_a_broker_ends_its_threads() -> Result<()> {
    let broker = Broker::new();
    broker.queue("later").declare()?.message(1).delay(HOUR).publish()?;
    broker.queue::<u8>("jobs").declare()?.handle(2, |_| Ok::<_, Error>(()))?.detach();
    until(|| (count("leveret-timer"), count("jobs-")) == (1, 2));
    Ok(())
}

fn shutdown_ends_every_wait_and_every_thread() -> Result<()> {
    let (before, mut kept) = (count(""), Vec::new());
    for _ in 0..100 {
        let broker = Broker::new();
        let full = broker.queue("full").max_delayed(1).declare()?;
        full.message(1).delay(HOUR).publish()?;
        let mut consumer = full.subscribe()?;
        let workers = full.handle(2, |_| Ok::<_, Error>(()))?;

        thread::scope(|scope| {
            let (receive, publish) = (
                scope.spawn(|| consumer.recv().map(drop)),
                scope.spawn(|| full.message(2).delay(HOUR).publish()),
            );
            until(|| full.stats().blocked_publishers == 1);
            assert_eq!(broker.shutdown(Duration::ZERO).total(), 1);
            assert_eq!(receive.join().unwrap(), Err(RecvError::Closed));
            assert!(matches!(publish.join().unwrap().unwrap_err().into_parts(), (Error::Closed, 2)));
        });
        // So that it is the shutdown, and no drop, that ends the threads.
        kept.push((broker, workers));
    }
    until(|| count("") <= before);
    Ok(())
}
