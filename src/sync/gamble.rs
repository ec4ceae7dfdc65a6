//! Deciding whether to try something that pays under some loads and only costs under others.

/// After each try that does not pay it lets twice as many chances go by, up to about a thousand.
#[derive(Default)]
pub(crate) struct Gamble {
    skips_left: u16,
    last_skips: u16,
}

impl Gamble {
    /// Whether to take this chance. If so, [`Self::settle`] should follow.
    #[inline]
    pub fn is_on(&mut self) -> bool {
        let is_on = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        is_on
    }

    pub fn settle(&mut self, paid: bool) {
        self.last_skips = if paid { 0 } else { (self.last_skips * 2 + 1).min(1023) };
        self.skips_left = self.last_skips;
    }
}
