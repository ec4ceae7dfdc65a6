//! How large each workload is.

pub const FEW_LISTENERS: u64 = 8;
pub const MANY_LISTENERS: u64 = 1000;
pub const BURST: u64 = 32;
pub const EVENT_QUEUES: usize = 3;
pub const ID_LEN: usize = 36;
pub const CONCURRENCY: usize = 64;
/// Publishing threads, and queues with a consuming thread each.
pub const CROWD: (u64, usize) = (32, 32);
pub const BLOCKED_TASKS: u64 = 1000;
pub const CANCELLED_SENDS: u64 = 50_000;
