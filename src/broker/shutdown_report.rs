//! What a shutdown left undone.

use std::fmt;

use crate::stats::{QueueInfo, QueueStats};

/// What [`Broker::shutdown`](crate::Broker::shutdown) left undone. It prints as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Each queue that still holds a message, in order of name. Parked and unreadable messages count too.
    pub left: Vec<QueueInfo>,
    /// The names of the threads that did not end in time, such as a worker whose callback is stuck.
    pub threads_left: Vec<String>,
    /// Why the store's last write failed. Messages that were acknowledged may then come back.
    pub storage_error: Option<String>,
}

impl ShutdownReport {
    /// Whether every queue is empty, every thread has ended and the store is up to date.
    pub fn is_clean(&self) -> bool {
        self.left.is_empty() && self.threads_left.is_empty() && self.storage_error.is_none()
    }

    /// How many messages are left in all: [`lost`](Self::lost) plus [`stored`](Self::stored).
    pub fn total(&self) -> usize {
        self.lost() + self.stored()
    }

    /// How many messages are left only in memory. Those messages end with the process, unless
    /// [`Queue::take_all`](crate::Queue::take_all) or a consumer takes them first.
    pub fn lost(&self) -> usize {
        self.held_by(|queue| !queue.options.durable)
    }

    /// How many messages are left in durable queues, for the next run to take up.
    pub fn stored(&self) -> usize {
        self.held_by(|queue| queue.options.durable)
    }

    /// How many more messages are in durable queues, and could not be decoded.
    pub fn unreadable(&self) -> usize {
        self.left.iter().map(|queue| queue.stats.unreadable).sum()
    }

    fn held_by(&self, is_counted: fn(&QueueInfo) -> bool) -> usize {
        self.left.iter().filter(|queue| is_counted(queue)).map(|queue| queue.stats.held()).sum()
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_clean() {
            return f.write_str("nothing left");
        }
        write!(f, "{} left", self.total())?;
        if self.stored() > 0 {
            write!(f, " ({} lost, {} stored)", self.lost(), self.stored())?;
        }
        for QueueInfo { name, stats, .. } in &self.left {
            let QueueStats { ready, delayed, parked, unsettled, unreadable, .. } = *stats;
            write!(
                f,
                "; queue {name:?}: {ready} ready, {delayed} delayed, {parked} parked, {unsettled} unsettled"
            )?;
            if unreadable > 0 {
                write!(f, ", {unreadable} unreadable")?;
            }
        }
        for thread in &self.threads_left {
            write!(f, "; thread {thread:?} is still running")?;
        }
        self.storage_error.iter().try_for_each(|error| write!(f, "; the store could not be written: {error}"))
    }
}
