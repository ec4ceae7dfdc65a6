//! What a message in the schedule is waiting for.

use crate::message::{DeathReason, Obstacle};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Status {
    /// The slot is empty, or its message is between two statuses.
    Free,
    /// The message waits for its turn, in the list of its priority.
    Ready,
    /// The message is ready out of turn: it has come back, or has just been given its key.
    Returned,
    /// The message waits for its ordering key.
    Behind,
    /// The publisher's delay has not ended.
    Scheduled,
    /// The publisher's delay has ended, and the message waits for room.
    Due,
    /// The message returns to its old place when its backoff ends.
    Retrying,
    /// The message returns to its old place when the consumer's wait ends.
    Postponed,
    /// The consumer's wait has ended, and the message waits for room. It has no ordering key.
    DueAgain,
    Parked(DeathReason, Obstacle),
}

impl Status {
    pub fn holds_key(self) -> bool {
        matches!(self, Self::Returned | Self::Retrying | Self::Postponed)
    }

    /// Whether the message is a dead letter that moves on as soon as its target has room.
    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Parked(_, Obstacle::TargetFull))
    }
}

/// How many messages have each status.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub total: usize,
    /// `Ready` and `Returned`. A ready message may still turn out to be behind its key.
    pub available: usize,
    pub behind: usize,
    pub scheduled: usize,
    pub due: usize,
    pub retrying: usize,
    pub postponed: usize,
    pub parked: usize,
}

impl Counts {
    #[inline]
    pub(super) fn add(&mut self, status: Status) {
        self.total += 1;
        *self.of(status) += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, status: Status) {
        self.total -= 1;
        *self.of(status) -= 1;
    }

    /// The messages that count against `max_delayed`.
    #[inline]
    pub fn all_scheduled(&self) -> usize {
        self.scheduled + self.due + self.postponed
    }

    #[inline]
    fn of(&mut self, status: Status) -> &mut usize {
        match status {
            Status::Free | Status::Ready | Status::Returned => &mut self.available,
            Status::Behind => &mut self.behind,
            Status::Scheduled => &mut self.scheduled,
            Status::Due | Status::DueAgain => &mut self.due,
            Status::Retrying => &mut self.retrying,
            Status::Postponed => &mut self.postponed,
            Status::Parked(..) => &mut self.parked,
        }
    }
}
