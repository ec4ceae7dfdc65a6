use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Broker, Owner};
use crate::error::Result;
use crate::options::{Backoff, Overflow, QueueOptions};
use crate::publish::Directory;
use crate::queue::{Services, Storage};
use crate::timer::{Clocks, ManualClock};
use crate::topology::{Defaults, Hub};

/// Sets a broker's defaults and its clock. A queue or message that sets its own value wins.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use leveret::Broker;
/// let broker = Broker::builder().capacity(500).publish_timeout(Duration::from_secs(2)).build()?;
/// assert_eq!(broker.queue::<u8>("jobs").declare()?.stats().capacity, 500);
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `build` to make the broker"]
pub struct BrokerBuilder {
    defaults: Defaults,
    clock: Option<ManualClock>,
    pub(crate) storage: Option<(PathBuf, OpenStorage)>,
}

type OpenStorage = fn(&Path, &Clocks) -> Result<Arc<dyn Storage>>;

impl Default for BrokerBuilder {
    fn default() -> Self {
        let defaults = Defaults { queue: QueueOptions::standard(), publish_timeout: Duration::from_secs(30) };
        Self { defaults, clock: None, storage: None }
    }
}

impl BrokerBuilder {
    /// The default for [`QueueBuilder::capacity`](crate::QueueBuilder::capacity), in place of 10,000.
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.defaults.queue.capacity = capacity;
        self
    }

    /// The default for [`QueueBuilder::overflow`](crate::QueueBuilder::overflow), in place of blocking.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.defaults.queue.overflow = overflow;
        self
    }

    /// The default for [`QueueBuilder::max_attempts`](crate::QueueBuilder::max_attempts), in place of 20.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.defaults.queue.max_attempts = attempts;
        self
    }

    /// The default for [`QueueBuilder::backoff`](crate::QueueBuilder::backoff).
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.defaults.queue.backoff = backoff;
        self
    }

    /// How long a publisher waits for room, in place of 30 s. `Duration::MAX` means for ever.
    pub fn publish_timeout(mut self, timeout: Duration) -> Self {
        self.defaults.publish_timeout = timeout;
        self
    }

    /// Runs delays, backoff and expiry on this clock, in place of the system's.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Makes the broker.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidOption`](crate::Error::InvalidOption) if no queue could work with these defaults,
    /// and [`Error::Storage`](crate::Error::Storage) if the storage folder cannot be opened.
    pub fn build(self) -> Result<Broker> {
        self.defaults.queue.validate(&"the broker's defaults")?;
        let clocks = Clocks::new(self.clock);
        let storage = self.storage.map(|(folder, open)| open(&folder, &clocks)).transpose()?;
        let hub = Arc::new(Hub::new(self.defaults, Services::new(clocks, storage)));
        Ok(Broker(Arc::new(Owner { hub, directory: Directory::default() })))
    }
}
