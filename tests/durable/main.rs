//! Durable queues. `LEVERET_KILLS` sets how many times the kill test kills its child.
#![cfg(feature = "durable")]

#[path = "../corpus/mod.rs"]
mod corpus;

mod backlog;
mod bindings;
mod bodies;
mod child;
mod crash;
mod dead_letters;
mod declaring;
mod deduplication;
mod ending;
mod folder;
mod format;
mod in_flight;
mod kills;
mod memory;
mod publishing;
mod restart;
mod space;
mod support;

use support::Site;

#[test]
fn every_recorded_scenario_agrees_with_every_queue_durable() {
    let site = Site::new();
    let count = std::cell::Cell::new(0);
    let start = |clock| {
        let folder = site.path().join(count.replace(count.get() + 1).to_string());
        leveret::Broker::builder().clock(clock).storage(folder).build().unwrap()
    };
    for file in corpus::SCENARIO_FILES {
        corpus::play_file(file, start, |queue| queue.durable());
    }
}
