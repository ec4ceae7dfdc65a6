//! Threads and tasks publish, consume and change the topology at once, on queues with every mix of
//! options. After each round, what they saw is checked against the promises and the broker's books.
//!
//! The soak is the same for longer, with panics in `Clone`, `Drop`, weighers and consumers:
//!
//! ```text
//! LEVERET_SOAK_SECONDS=600 cargo test --release --test stress -- --ignored --nocapture
//! ```

mod audit;
mod churn;
mod consumers;
mod job;
mod publishers;
mod rig;
mod services;
mod station;

use std::alloc::System;
use std::env;
use std::time::{Duration, Instant};

use rig::Rig;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

/// Resident memory would also count what the allocator's arenas keep free, which drifts by megabytes.
#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Only a fault makes anything wait this long.
const STUCK: Duration = Duration::from_secs(60);

#[test]
fn order_and_books_hold_under_load_and_churn() {
    let (start, mut rig) = (Instant::now(), Rig::new(false));
    // A busy machine gets through fewer rounds, each with a few new queues.
    (0..).take_while(|round| *round < 6 || start.elapsed().as_secs() < 2).for_each(|_| rig.round());
    rig.finish();
}

#[test]
#[ignore = "runs for ten minutes, or for LEVERET_SOAK_SECONDS"]
fn soak() {
    let seconds = env::var("LEVERET_SOAK_SECONDS").map_or(600, |text| text.parse().expect("whole seconds"));
    let (start, length) = (Instant::now(), Duration::from_secs(seconds));
    let (mut rig, mut in_use) = (Rig::new(true), Vec::new());
    while start.elapsed() < length || in_use.len() < 8 {
        rig.round();
        in_use.push(allocated_kib());
    }
    let (rounds, published) = (in_use.len(), rig.finish());

    // The first quarter lets buffers and caches reach their working size. A leak raises even the lowest reading.
    let lowest = |quarter: usize| *in_use[rounds * quarter / 4..][..rounds / 4].iter().min().unwrap();
    let (early, late) = (lowest(1), lowest(3));
    println!("{rounds} rounds, {published} messages; {early} KiB in use early on and {late} KiB at the end");
    assert!(late <= early + 1024, "memory grew from {early} KiB to {late} KiB");
}

fn allocated_kib() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated) / 1024
}
