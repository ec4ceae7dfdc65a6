//! Giving back the memory of a slab that has mostly emptied.

use slab::Slab;

/// A slab can shrink only to its highest key, and finding out takes a pass over the slab. So this counts
/// removals until the upper half could be empty.
#[derive(Default)]
pub(crate) struct SlabShrinker {
    removals_to_wait: usize,
}

impl SlabShrinker {
    /// A slab this small keeps its memory.
    const KEPT: usize = 1024;

    pub fn after_removal<V>(&mut self, slab: &mut Slab<V>) {
        self.removals_to_wait = self.removals_to_wait.saturating_sub(1);
        if self.removals_to_wait == 0 && slab.capacity() > Self::KEPT && slab.len() < slab.capacity() / 4 {
            slab.shrink_to_fit();
            let in_upper_half = slab.iter().filter(|(key, _)| *key >= slab.capacity() / 2).count();
            self.removals_to_wait = in_upper_half.max(slab.capacity() / 64);
        }
    }
}
