use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Broker, Owner};
use crate::error::Result;
use crate::message::{Headers, PublishHooks};
use crate::options::{Backoff, Overflow, QueueOptions};
use crate::publish::Directory;
use crate::queue::{Services, Storage};
use crate::timer::{Clocks, ManualClock};
use crate::topology::{Defaults, Hub};

/// Sets a broker's defaults, its clock and its hooks. A queue or message that sets its own value wins.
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
    clock: ClockChoice,
    hooks: Option<Box<PublishHooks>>,
    pub(crate) storage: Option<(PathBuf, OpenStorage)>,
    /// Introduces the store to the new broker.
    pub(crate) on_build: Option<fn(&Arc<Hub>)>,
}

#[derive(Clone, Debug)]
enum ClockChoice {
    System,
    Manual(ManualClock),
    #[cfg(feature = "tokio")]
    Tokio,
}

type OpenStorage = fn(&Path, &Clocks) -> Result<Arc<dyn Storage>>;

impl Default for BrokerBuilder {
    fn default() -> Self {
        let defaults = Defaults { queue: QueueOptions::standard(), publish_timeout: Duration::from_secs(30) };
        Self { defaults, clock: ClockChoice::System, hooks: None, storage: None, on_build: None }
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
        self.clock = ClockChoice::Manual(clock);
        self
    }

    /// Runs delays, backoff, expiry and timeouts on the clock of the Tokio runtime that
    /// [`build`](Self::build) is called in.
    ///
    /// Under `start_paused`, an hour's delay then passes at once. The paused clock does not jump ahead
    /// while a task waits for the store. The clock does not wait for the threads of
    /// [`handle`](crate::Queue::handle), so use [`handle_async`](crate::Queue::handle_async) instead.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> leveret::Result<()> {
    /// let broker = leveret::Broker::builder().tokio_time().build()?;
    /// let reminders = broker.queue("reminders").declare()?;
    /// reminders.message("renew").delay(Duration::from_secs(86_400)).publish_async().await?;
    ///
    /// assert_eq!(reminders.listen()?.recv_async().await?.into_body(), "renew");
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tokio")]
    pub fn tokio_time(mut self) -> Self {
        self.clock = ClockChoice::Tokio;
        self
    }

    /// Makes each publish note the current `tracing` span. [`Message::span`](crate::Message::span) returns
    /// that span, and handlers run in a child span named `handle`.
    ///
    /// The span stays open until the message is done with. After 100 handlers in a row, as when a job
    /// schedules itself again, a new trace starts that follows from the old one.
    ///
    /// A span does not cross a restart or the bridge, and a durable message that waits on disk loses its
    /// span. For those cases, add a header in [`on_publish`](Self::on_publish).
    pub fn trace(mut self) -> Self {
        self.hooks.get_or_insert_default().traces = true;
        self
    }

    /// Runs `hook` on the headers of each message that the program publishes, before the message is routed.
    ///
    /// Hooks run in the order in which they were added, on the publisher's thread, once for each message.
    /// Hooks do not run for dead letters, redrives, or imports from RabbitMQ. A hook that panics fails that
    /// publish with [`Error::Panicked`](crate::Error::Panicked).
    ///
    /// ```
    /// let broker = leveret::Broker::builder()
    ///     .on_publish(|headers| {
    ///         headers.insert("region", "eu-west");
    ///     })
    ///     .build()?;
    /// let jobs = broker.queue("jobs").declare()?;
    /// jobs.send("resize")?;
    /// assert_eq!(jobs.listen()?.recv()?.header("region"), Some(&"eu-west".into()));
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn on_publish(mut self, hook: impl Fn(&mut Headers) + Send + Sync + 'static) -> Self {
        self.hooks.get_or_insert_default().on_publish.push(Arc::new(hook));
        self
    }

    /// Makes the broker.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidOption`](crate::Error::InvalidOption) if no queue could work with these defaults, or
    /// if `tokio_time` finds no runtime with timers. [`Error::Storage`](crate::Error::Storage) if the
    /// storage folder cannot be opened.
    pub fn build(self) -> Result<Broker> {
        self.defaults.queue.validate(&"the broker's defaults")?;
        let clocks = Clocks::new(match self.clock {
            ClockChoice::System => None,
            ClockChoice::Manual(clock) => Some(clock.timer),
            #[cfg(feature = "tokio")]
            ClockChoice::Tokio => Some(crate::timer::Timer::on_tokio().map_err(|problem| {
                crate::Error::InvalidOption { subject: "the broker".into(), option: "tokio_time", problem }
            })?),
        });
        let storage = self.storage.map(|(folder, open)| open(&folder, &clocks)).transpose()?;
        let hub = Arc::new(Hub::new(self.defaults, self.hooks, Services::new(clocks, storage)));
        self.on_build.into_iter().for_each(|on_build| on_build(&hub));
        Ok(Broker(Arc::new(Owner { hub, directory: Directory::default() })))
    }
}
