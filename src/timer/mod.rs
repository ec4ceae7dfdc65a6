//! The broker's time: a clock, the alarms set on it, and the thread that rings them.
//!
//! A timer's lock is a leaf, and alarms ring with nothing locked.

mod alarms;
mod coarse;
mod date;
mod deadline;
mod manual;
#[cfg(feature = "tokio")]
mod tokio_clock;
mod watcher;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::sync::ThreadGroup;

use alarms::Alarms;
pub(crate) use alarms::{Alarm, AlarmId, Ring};
pub(crate) use coarse::CoarseClock;
pub(crate) use date::Date;
#[cfg(feature = "durable")]
pub(crate) use deadline::block_until;
pub(crate) use deadline::{Caller, Deadline};
pub use manual::ManualClock;
#[cfg(feature = "tokio")]
pub(crate) use tokio_clock::Hold;

/// Only a Tokio clock can be held.
#[cfg(not(feature = "tokio"))]
pub(crate) enum Hold {}

#[cfg(not(feature = "tokio"))]
impl Hold {
    pub fn until_woken(self, _: &std::task::Waker) -> std::task::Waker {
        match self {}
    }
}

/// Nanoseconds since the clock started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub u64);

impl Time {
    /// Later than any clock reads. Sums that overflow end here.
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn after(self, span: impl Into<Nanos>) -> Self {
        Self(self.0.saturating_add(span.into().0))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A `Duration` in the unit of [`Time`]. One of over 584 years never ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nanos(pub u64);

impl Nanos {
    pub const ZERO: Self = Self(0);
    pub const FOREVER: Self = Self(u64::MAX);
}

impl From<Duration> for Nanos {
    #[inline]
    fn from(span: Duration) -> Self {
        Self(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX))
    }
}

enum Source {
    System {
        epoch: Instant,
        threads: Arc<ThreadGroup>,
    },
    Manual {
        now: AtomicU64,
        horizon: AtomicU64,
        started: Mutex<SystemTime>,
    },
    #[cfg(feature = "tokio")]
    Tokio(tokio_clock::TokioClock),
}

#[derive(Default)]
struct State {
    alarms: Alarms,
    thread: Option<std::thread::Thread>,
    /// Whether a thread or a task rings the alarms.
    is_watched: bool,
    /// When that thread or task will next look at the alarms by itself.
    next_look: Time,
}

pub(crate) struct Timer {
    source: Source,
    state: Mutex<State>,
}

impl Timer {
    fn new(source: Source) -> Arc<Self> {
        Arc::new(Self { source, state: Mutex::default() })
    }

    #[inline]
    pub fn now(&self) -> Time {
        match &self.source {
            Source::System { epoch, .. } => Time(0).after(epoch.elapsed()),
            Source::Manual { now, .. } => Time(now.load(Ordering::Acquire)),
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => clock.now(),
        }
    }

    /// The date at which this clock read zero, for deadlines that outlive the process. It moves when
    /// the system's date is set.
    pub fn started(&self) -> SystemTime {
        match &self.source {
            Source::System { epoch, .. } => SystemTime::now() - epoch.elapsed(),
            Source::Manual { started, .. } => *started.lock(),
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => SystemTime::now() - clock.real_epoch.elapsed(),
        }
    }

    /// How late a delay or a backoff may end while no consumer is waiting. One wake-up of the timer's
    /// thread then serves many.
    pub fn slack(&self) -> Duration {
        match &self.source {
            Source::System { .. } => Duration::from_millis(1),
            _ => Duration::ZERO,
        }
    }

    /// Where a manual advance will end. Periodic alarms skip to it, or a long advance would not end.
    pub fn horizon(&self) -> Time {
        match &self.source {
            Source::Manual { horizon, .. } => Time(horizon.load(Ordering::Acquire)),
            _ => Time(0),
        }
    }

    pub fn set(self: &Arc<Self>, at: Time, alarm: Alarm) -> AlarmId {
        let mut state = self.state.lock();
        let id = state.alarms.insert(at, alarm);
        self.alert_watcher(state, at);
        id
    }

    /// Hands the alarm back, so that a waker is dropped after unlocking.
    pub fn cancel(&self, id: AlarmId) -> Option<Alarm> {
        let mut state = self.state.lock();
        let alarm = state.alarms.remove(id);
        self.release_watcher(&state);
        alarm
    }

    fn take_due(&self, limit: Time) -> Option<(Time, Alarm)> {
        // One lock for each cancelled alarm, so that a great many of them keep nobody waiting.
        std::iter::from_fn(|| self.state.lock().alarms.take_due(limit))
            .find_map(|(at, alarm)| Some((at, alarm?)))
    }
}

/// The clocks of one broker. Dropping this ends the timer thread.
pub(crate) struct Clocks {
    system: Arc<Timer>,
    /// A manual clock or a Tokio clock, if the broker has one.
    custom: Option<Arc<Timer>>,
    threads: Arc<ThreadGroup>,
}

impl Clocks {
    pub fn new(custom: Option<Arc<Timer>>) -> Self {
        Self::starting_at(Instant::now(), custom)
    }

    fn starting_at(epoch: Instant, custom: Option<Arc<Timer>>) -> Self {
        // The thread drops what expires, and wakes tasks.
        let threads = ThreadGroup::for_callbacks();
        let system = Timer::new(Source::System { epoch, threads: Arc::clone(&threads) });
        Self { system, custom, threads }
    }

    /// The same clocks, for deadlines that must not depend on this timer thread.
    pub fn with_own_thread(&self) -> Self {
        let Source::System { epoch, .. } = self.system.source else { unreachable!("made in `new`") };
        Self::starting_at(epoch, self.custom.clone())
    }

    pub fn is_manual(&self) -> bool {
        matches!(self.timer().source, Source::Manual { .. })
    }

    /// For a task that is about to wait for a thread. `None` unless the broker's clock is a paused Tokio clock.
    pub fn hold(&self) -> Option<Hold> {
        match &self.timer().source {
            #[cfg(feature = "tokio")]
            Source::Tokio(clock) => clock.hold(),
            _ => None,
        }
    }

    /// Whether the broker has no clock but the system's.
    pub fn is_real(&self) -> bool {
        self.custom.is_none()
    }

    /// Real time, whether or not the broker has another clock.
    pub fn system(&self) -> &Arc<Timer> {
        &self.system
    }

    /// The clock that messages live by.
    #[inline]
    pub fn timer(&self) -> &Arc<Timer> {
        self.custom.as_ref().unwrap_or(&self.system)
    }

    pub fn thread_group(&self) -> &Arc<ThreadGroup> {
        &self.threads
    }
}

impl Drop for Clocks {
    fn drop(&mut self) {
        self.threads.stop();
    }
}
