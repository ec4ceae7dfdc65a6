//! Deciding whether to try something that pays under some loads and only costs under others.

/// After each try that does not pay, twice as many chances are skipped, up to about a thousand.
#[derive(Default)]
pub(crate) struct AdaptiveSkip {
    skips_left: u16,
    last_skips: u16,
}

impl AdaptiveSkip {
    /// Whether to take this chance. If so, [`Self::record`] should follow.
    #[inline]
    pub fn is_on(&mut self) -> bool {
        let is_on = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        is_on
    }

    pub fn record(&mut self, paid: bool) {
        self.last_skips = if paid { 0 } else { (self.last_skips * 2 + 1).min(1023) };
        self.skips_left = self.last_skips;
    }
}
