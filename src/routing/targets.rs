//! Where bindings lead.

use std::collections::BTreeMap;

use smallvec::SmallVec;

/// A queue or an exchange, by its id. Queues sort first, in the order in which they are locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target(u32);

impl Target {
    const EXCHANGE: u32 = 1 << 31;
    const FOREIGN: u32 = 1 << 30;

    pub fn queue(id: usize) -> Self {
        Self(id as u32)
    }

    pub fn exchange(id: usize) -> Self {
        Self(id as u32 | Self::EXCHANGE)
    }

    /// A target that is neither an exchange nor a queue. It sorts between the two.
    pub fn foreign(id: usize) -> Self {
        Self(id as u32 | Self::FOREIGN)
    }

    #[inline]
    pub fn is_queue(self) -> bool {
        self.0 < Self::FOREIGN
    }

    #[inline]
    pub fn is_foreign(self) -> bool {
        self.0 & Self::FOREIGN != 0
    }

    #[inline]
    pub fn is_exchange(self) -> bool {
        self.0 & Self::EXCHANGE != 0
    }

    #[inline]
    pub fn id(self) -> usize {
        (self.0 & !(Self::EXCHANGE | Self::FOREIGN)) as usize
    }
}

/// A multiset: a target stays until it has been removed as often as it was added.
pub(crate) enum Targets {
    Few(SmallVec<[Target; 4]>),
    Many(BTreeMap<Target, u32>),
}

impl Default for Targets {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl Targets {
    const FEW: usize = 32;

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Few(few) => few.is_empty(),
            Self::Many(many) => many.is_empty(),
        }
    }

    pub fn add(&mut self, target: Target) {
        match self {
            Self::Few(few) if few.len() < Self::FEW => few.push(target),
            Self::Few(few) => {
                let few = std::mem::take(few);
                *self = Self::Many(BTreeMap::new());
                few.into_iter().chain([target]).for_each(|target| self.add(target));
            }
            Self::Many(many) => *many.entry(target).or_default() += 1,
        }
    }

    pub fn remove(&mut self, target: Target) {
        match self {
            Self::Few(few) => {
                _ = few.iter().position(|other| *other == target).map(|index| few.remove(index))
            }
            Self::Many(many) => match many.get_mut(&target) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = many.remove(&target),
            },
        }
    }

    #[inline]
    pub fn append_to(&self, found: &mut Vec<Target>) {
        match self {
            // Most lists have one target or none, for which a loop beats a call to `memcpy`.
            Self::Few(few) => few.iter().for_each(|target| found.push(*target)),
            Self::Many(many) => found.extend(many.keys()),
        }
    }
}
