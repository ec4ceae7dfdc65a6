//! What services build on: typed subscriptions, current values, jobs, shared listeners and crowds.

mod crowds;
mod current_values;
mod deduplication;
mod jobs;
#[path = "../broker/log.rs"]
mod log;
mod mapped;
mod memory;
mod races;
mod shared_listeners;
#[expect(dead_code, reason = "it serves the tests of the whole broker too")]
#[path = "../broker/support.rs"]
mod support;
