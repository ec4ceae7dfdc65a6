//! Handlers, requests, batches and the calls for hosts, each shown through the public API.

mod batches;
mod failures;
mod handlers;
mod hooks;
mod requests;
#[expect(dead_code, reason = "it serves the tests of the whole broker too")]
#[path = "../broker/support.rs"]
mod support;
#[cfg(feature = "tokio")]
mod tokio_time;
mod tracing_spans;
