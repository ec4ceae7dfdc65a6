use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use super::{Source, Time, Timer};

/// A clock that moves only when told to, for testing retries, delays and expiry without sleeping.
///
/// Clones share one time. Timeouts on calls that wait end when either this clock or the real one
/// has run that far, so a test that forgets to advance fails instead of hanging.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use leveret::{Broker, ManualClock};
/// let clock = ManualClock::new();
/// let broker = Broker::builder().clock(clock.clone()).build()?;
/// let reminders = broker.queue("reminders").declare()?;
/// reminders.message("water the plants").delay(Duration::from_secs(3600)).publish()?;
/// assert!(reminders.try_recv().is_err());
///
/// clock.advance(Duration::from_secs(3600));
/// assert_eq!(reminders.try_recv()?.ack_into_body(), "water the plants");
/// # Ok::<(), leveret::Error>(())
/// ```
#[derive(Clone)]
pub struct ManualClock {
    pub(crate) timer: Arc<Timer>,
}

impl ManualClock {
    /// Makes a clock that stands at zero.
    pub fn new() -> Self {
        let (now, horizon) = Default::default();
        Self { timer: Timer::new(Source::Manual { now, horizon, started: SystemTime::now().into() }) }
    }

    /// Moves time forward and, before returning, does on this thread all that falls due.
    ///
    /// Things happen in order and at their own moment: a message that expires into a second queue
    /// starts its time to live there when it arrives, not when the advance ends.
    pub fn advance(&self, by: Duration) {
        let Source::Manual { now, horizon, .. } = &self.timer.source else { return };
        let step = |from| Time(from).after(by).0.min(Time::NEVER.0 - 1);
        let end = step(horizon.update(Ordering::AcqRel, Ordering::Acquire, step));
        while let Some((at, alarm)) = self.timer.take_due(Time(end)) {
            now.fetch_max(at.0, Ordering::AcqRel);
            alarm.go_off();
        }
        now.fetch_max(end, Ordering::AcqRel);
        // Another thread may have set an alarm by the old time just before the line above.
        while let Some((_, alarm)) = self.timer.take_due(Time(end)) {
            alarm.go_off();
        }
    }

    /// How far the clock has been advanced.
    pub fn elapsed(&self) -> Duration {
        self.timer.now().since(Time(0))
    }

    /// The date on this clock: the real date when the clock was made, plus [`elapsed`](Self::elapsed).
    /// [`at`](crate::MessageBuilder::at) goes by this date.
    pub fn date(&self) -> SystemTime {
        self.timer.started() + self.elapsed()
    }

    /// Changes the date and lets no time pass, as when a system's clock is corrected.
    pub fn set_date(&self, date: SystemTime) {
        if let Source::Manual { started, .. } = &self.timer.source {
            *started.lock() = date.checked_sub(self.elapsed()).unwrap_or(SystemTime::UNIX_EPOCH);
        }
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualClock").field("elapsed", &self.elapsed()).finish()
    }
}
