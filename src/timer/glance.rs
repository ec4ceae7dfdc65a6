//! Telling that a distant time has not come, for a tenth of what it costs to read the clock.

use std::time::Duration;

use super::{Source, Time, Timer};

/// Far longer than a tick of the system's coarse clock, which takes 1 to 16 ms.
const MARGIN: Duration = Duration::from_millis(100);

/// What the clock said when it was last read.
#[derive(Default)]
pub(crate) struct Glance {
    tick: Option<coarsetime::Instant>,
    /// The clock stays before this until the coarse one has ticked.
    bound: Time,
}

impl Timer {
    /// Like `self.now() < at`.
    #[inline(always)]
    pub fn is_before(&self, at: Time, last: &mut Glance) -> bool {
        if at <= last.bound || matches!(self.source, Source::Manual { .. }) {
            return self.now() < at;
        }
        let tick = Some(coarsetime::Instant::now_without_cache_update());
        if tick == last.tick {
            return true;
        }
        let now = self.now();
        *last = Glance { tick, bound: now.after(MARGIN) };
        now < at
    }
}
