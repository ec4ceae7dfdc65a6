//! Every way to end, crossed with every way to receive. The test in `limit` takes over 30 s.

#[path = "../broker/log.rs"]
mod log;
#[allow(dead_code)]
#[path = "../broker/support.rs"]
mod support;

mod limit;
mod receivers;
mod table;
