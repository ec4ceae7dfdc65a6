//! The alarms that are set on one clock. Setting and cancelling an alarm cost the same however many
//! there are.

use std::sync::Weak;
use std::task::Waker;

use slab::Slab;

use super::Time;
use crate::min_tree::{MinTree, NO_KEY};
use crate::sync::contain;

/// An empty set keeps memory for this many alarms.
const KEPT: usize = 1024;

pub(crate) trait Ring: Send + Sync {
    fn ring(&self);
}

pub(crate) enum Alarm {
    Wake(Waker),
    /// Weak, so that a pending alarm keeps nothing alive.
    Ring(Weak<dyn Ring>),
}

impl Alarm {
    pub(super) fn go_off(self) {
        contain(|| match self {
            Self::Wake(waker) => waker.wake(),
            Self::Ring(target) => target.upgrade().into_iter().for_each(|target| target.ring()),
        });
    }
}

#[derive(Clone, Copy)]
pub(crate) struct AlarmId {
    slot: usize,
    serial: u64,
}

#[derive(Default)]
pub(super) struct Alarms {
    /// Each with its time, and a serial number that orders the alarms of one time.
    pending: Slab<(Time, u64, Alarm)>,
    /// Most alarms are cancelled, and cancelling leaves this index alone.
    by_time: MinTree,
    serial: u64,
    /// How many of the pending alarms wake a caller that waits.
    pub waiters: usize,
}

impl Alarms {
    pub fn insert(&mut self, at: Time, alarm: Alarm) -> AlarmId {
        self.serial += 1;
        self.waiters += usize::from(matches!(alarm, Alarm::Wake(_)));
        let slot = self.pending.insert((at, self.serial, alarm));
        self.by_time.insert(slot as u32, (at.0, self.serial));
        AlarmId { slot, serial: self.serial }
    }

    pub fn remove(&mut self, id: AlarmId) -> Option<Alarm> {
        self.pending.get(id.slot).filter(|(_, serial, _)| *serial == id.serial)?;
        let (.., alarm) = self.pending.remove(id.slot);
        self.waiters -= usize::from(matches!(alarm, Alarm::Wake(_)));
        if self.pending.is_empty() && self.pending.capacity() > KEPT {
            (self.pending, self.by_time) = Default::default();
        }
        Some(alarm)
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// No alarm is set for before this time.
    pub fn first_time(&self) -> Time {
        Time(self.by_time.first_key().0)
    }

    /// Takes the earliest alarm, if it is set for `limit` or before. The alarm is `None` if it has been
    /// cancelled.
    pub fn take_due(&mut self, limit: Time) -> Option<(Time, Option<Alarm>)> {
        let ((at, serial), slot) = self.by_time.first().filter(|((at, _), _)| Time(*at) <= limit)?;
        let alarm = self.remove(AlarmId { slot: slot as usize, serial });
        let key_of = |slot| self.pending.get(slot as usize).map_or(NO_KEY, |(at, serial, _)| (at.0, *serial));
        self.by_time.update(slot, key_of);
        Some((Time(at), alarm))
    }
}
