//! The forms that a message takes outside the lanes.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Arc;

use super::{Lane, Queue, Run};
use crate::message::{DeathReason, Message, Obstacle};
use crate::timer::Time;

/// What one queue knows about its copy of a message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Meta {
    pub expires: Time,
    pub weight: usize,
    /// The hash of its ordering key. A collision only makes two keys take turns.
    pub key: Option<NonZero<u64>>,
    /// Deliveries that have ended without an ack.
    pub failures: u32,
    /// Whether one of them was dropped unsettled.
    pub abandoned: bool,
    /// Its id in the store, if the queue is durable.
    pub record: Option<NonZero<u64>>,
    pub run: Run,
    /// Whether the store has already been told of its next delivery.
    pub attempt_stored: bool,
}

impl Meta {
    pub const PLAIN: Self = Self {
        expires: Time::NEVER,
        weight: 0,
        key: None,
        failures: 0,
        abandoned: false,
        record: None,
        run: Run::This,
        attempt_stored: false,
    };
}

/// What a publisher works out for one queue before locking it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    pub meta: Meta,
    /// When its delay ends.
    pub due: Option<Time>,
}

impl Stamp {
    pub const PLAIN: Self = Self { meta: Meta::PLAIN, due: None };
}

pub(crate) struct Entry<T> {
    pub message: Message<T>,
    /// Its place in the queue's order.
    pub seq: u64,
    pub meta: Meta,
}

/// An entry while a consumer has it. The rare part is boxed, so that the common one moves quickly.
pub(crate) struct Loan<T> {
    pub message: Message<T>,
    pub seq: u64,
    pub meta: Option<Box<Meta>>,
}

impl<T> Loan<T> {
    pub fn failures(&self) -> u32 {
        self.meta.as_ref().map_or(0, |meta| meta.failures)
    }

    /// Whether a run that crashed may have delivered it.
    pub fn outlived_a_crash(&self) -> bool {
        self.meta.as_ref().is_some_and(|meta| meta.run == Run::Crashed)
    }
}

impl<T> From<Entry<T>> for Loan<T> {
    #[inline(always)]
    fn from(Entry { message, seq, meta }: Entry<T>) -> Self {
        Self { message, seq, meta: (meta != Meta::PLAIN).then(|| Box::new(meta)) }
    }
}

impl<T> From<Loan<T>> for Entry<T> {
    #[inline(always)]
    fn from(Loan { message, seq, meta }: Loan<T>) -> Self {
        Self { message, seq, meta: meta.map_or(Meta::PLAIN, |meta| *meta) }
    }
}

/// Several loans: those from the schedule, then a stretch of a lane in its compact form.
pub(crate) struct Loans<T> {
    pub scheduled: VecDeque<Loan<T>>,
    pub lane: Lane<T>,
    /// Of the first in `lane`.
    pub next_seq: u64,
}

impl<T> Loans<T> {
    pub fn len(&self) -> usize {
        self.scheduled.len() + self.lane.len()
    }

    pub fn bodies(&self) -> impl Iterator<Item = &T> {
        self.scheduled.iter().map(|loan| &loan.message.body).chain(self.lane.bodies())
    }
}

impl<T> Default for Loans<T> {
    fn default() -> Self {
        Self { scheduled: VecDeque::new(), lane: Lane::default(), next_seq: 0 }
    }
}

impl<T> Iterator for Loans<T> {
    type Item = Loan<T>;

    fn next(&mut self) -> Option<Loan<T>> {
        self.scheduled.pop_front().or_else(|| {
            let message = self.lane.pop()?;
            self.next_seq += 1;
            Some(Loan { message, seq: self.next_seq - 1, meta: None })
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}

/// A dead letter on its way. Its source answers for it until told how the move went.
pub(crate) struct Letter<T> {
    pub source: Arc<Queue<T>>,
    pub entry: Entry<T>,
    pub reason: DeathReason,
    /// What it was parked behind, if this is another try.
    pub parked_behind: Option<Obstacle>,
}
