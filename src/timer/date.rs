//! Dates, for delays that end at one.

use std::num::NonZero;
use std::time::{Duration, SystemTime};

use super::{Nanos, Time, Timer};

/// Nanoseconds since 1970. Earlier dates count as 1970, and dates after 2554 never come.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Date(pub NonZero<u64>);

impl From<SystemTime> for Date {
    fn from(date: SystemTime) -> Self {
        let nanos = Nanos::from(date.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        Self(NonZero::new(nanos.0).unwrap_or(NonZero::<u64>::MIN))
    }
}

impl Date {
    /// This date on a clock that read zero at `origin`.
    pub fn time_from(self, origin: Self) -> Time {
        if self.0 == NonZero::<u64>::MAX {
            Time::NEVER
        } else {
            Time(self.0.get().saturating_sub(origin.0.get()))
        }
    }

    pub fn distance_to(self, other: Self) -> Duration {
        Duration::from_nanos(self.0.get().abs_diff(other.0.get()))
    }
}

impl Timer {
    /// [`Self::started`] as a [`Date`].
    pub fn origin(&self) -> Date {
        self.started().into()
    }
}
