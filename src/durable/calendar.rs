//! Turning a broker's time into dates, which mean the same in the next run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use crate::timer::{self, Clocks, Time, Timer};

/// Nanoseconds since 1970.
pub(super) type Date = u64;

/// A smaller change in the date of the clock's zero is the noise of reading two clocks.
const NOISE: u64 = 250_000_000;

pub(super) struct Calendar {
    timer: Arc<Timer>,
    is_manual: bool,
    zero: AtomicU64,
}

/// The date at which a broker's clock read zero.
#[derive(Clone, Copy)]
pub(super) struct Epoch(pub Date);

impl Calendar {
    pub fn new(clocks: &Clocks) -> Self {
        Self { timer: Arc::clone(clocks.timer()), is_manual: clocks.is_manual(), zero: 0.into() }
    }

    /// The epoch follows the system's date when that is set. It ignores noise, which would swap
    /// deadlines that are close together.
    pub fn epoch(&self) -> Epoch {
        let (fresh, known) = (self.timer.origin().0.get(), self.zero.load(Relaxed));
        if known.abs_diff(fresh) <= NOISE {
            return Epoch(known);
        }
        self.zero.store(fresh, Relaxed);
        Epoch(fresh)
    }

    pub fn now(&self) -> Date {
        if self.is_manual {
            self.date(self.timer.now())
        } else {
            timer::Date::from(SystemTime::now()).0.get()
        }
    }

    pub fn date(&self, time: Time) -> Date {
        self.epoch().0.saturating_add(time.0)
    }

    pub fn deadline(&self, time: Time) -> Option<Date> {
        (time != Time::NEVER).then(|| self.date(time))
    }
}

impl Epoch {
    /// Every date before the epoch is at the clock's zero.
    pub fn time_of(self, date: Date) -> Time {
        if date == Date::MAX { Time::NEVER } else { Time(date.saturating_sub(self.0)) }
    }
}
