use std::path::Path;
use std::time::Duration;

use leveret::{Broker, ManualClock, Queue};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

/// Long enough never to pass unless something is wrong.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A storage folder, and a clock that runs on from one broker to the next.
pub struct Site {
    folder: TempDir,
    pub clock: ManualClock,
}

impl Site {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), clock: ManualClock::new() }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn try_start(&self) -> leveret::Result<Broker> {
        Broker::builder().storage(self.path()).clock(self.clock.clone()).build()
    }

    pub fn start(&self) -> Broker {
        self.try_start().unwrap()
    }

    /// Starts a broker that lasts as long as its one queue, "jobs".
    pub fn jobs<T: Serialize + DeserializeOwned + Send + 'static>(&self) -> Queue<T> {
        durable(&self.start(), "jobs")
    }
}

pub fn durable<T: Serialize + DeserializeOwned + Send + 'static>(broker: &Broker, name: &str) -> Queue<T> {
    broker.queue(name).durable().declare().unwrap()
}

/// Acknowledges all that is ready, and returns the bodies.
pub fn drain<T: Send + 'static>(queue: &Queue<T>) -> Vec<T> {
    std::iter::from_fn(|| Some(queue.try_recv().ok()?.ack_into_body())).collect()
}

pub fn send_all<T: Send + 'static>(queue: &Queue<T>, bodies: impl IntoIterator<Item = T>) {
    bodies.into_iter().for_each(|body| _ = queue.send(body).unwrap());
}
