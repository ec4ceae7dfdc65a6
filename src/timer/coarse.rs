//! Telling that a distant time has not come, for a tenth of what it costs to read the clock.

use std::time::Duration;

use super::{Source, Time, Timer};

/// Far longer than a tick of the system's coarse clock, which takes 1 to 16 ms.
const MARGIN: Duration = Duration::from_millis(100);

/// What the clock said when it was last read.
#[derive(Default)]
pub(crate) struct CoarseClock {
    tick: Option<coarsetime::Instant>,
    /// The clock stays before this time until the coarse clock has ticked.
    bound: Time,
}

impl Timer {
    /// Whether `at` has certainly not come. If the answer is `false`, only the exact clock can tell.
    #[inline]
    pub fn is_far(&self, at: Time, coarse: &mut CoarseClock) -> bool {
        if at <= coarse.bound || !matches!(self.source, Source::System { .. }) {
            return false;
        }
        let tick = Some(coarsetime::Instant::now_without_cache_update());
        if tick != coarse.tick {
            *coarse = CoarseClock { tick, bound: self.now().after(MARGIN) };
        }
        at > coarse.bound
    }
}
