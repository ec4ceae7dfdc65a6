//! The forms that a message takes outside the lanes.

use std::collections::VecDeque;
use std::mem;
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

/// An entry on its way to the schedule, where it gets its `seq`.
pub(super) struct Arrival<T> {
    /// It is taken in the form in which it will be kept, which makes that one plain copy.
    pub entry: Option<Entry<T>>,
    pub due: Option<Time>,
}

/// An entry while a consumer has it. It is kept small, so that it moves quickly.
pub(crate) struct Loan<T> {
    pub message: Message<T>,
    pub seq: u64,
    pub slip: Slip,
}

/// A [`Meta`] in two words. Most differ from a plain one in a single field, and need no allocation.
pub(crate) enum Slip {
    Plain,
    Expires(Time),
    Key(NonZero<u64>),
    Weight(usize),
    Whole(Box<Meta>),
}

impl Slip {
    #[inline(always)]
    pub(super) fn new(meta: &Meta) -> Self {
        let Meta { expires, key, weight, .. } = *meta;
        let is_usual = *meta == Meta { expires, key, weight, ..Meta::PLAIN };
        match (expires, key, weight) {
            (Time::NEVER, None, 0) if is_usual => Self::Plain,
            (_, None, 0) if is_usual => Self::Expires(expires),
            (Time::NEVER, Some(key), 0) if is_usual => Self::Key(key),
            (Time::NEVER, None, _) if is_usual => Self::Weight(weight),
            _ => Self::Whole(Box::new(*meta)),
        }
    }

    /// Drops it without taking its address, which would make the caller keep a copy in memory.
    #[inline(always)]
    pub fn release(self) {
        if let Self::Whole(meta) = self {
            drop(meta);
        }
    }

    #[inline(always)]
    pub fn meta(&self) -> Meta {
        match *self {
            Self::Plain => Meta::PLAIN,
            Self::Expires(expires) => Meta { expires, ..Meta::PLAIN },
            Self::Key(key) => Meta { key: Some(key), ..Meta::PLAIN },
            Self::Weight(weight) => Meta { weight, ..Meta::PLAIN },
            Self::Whole(ref meta) => **meta,
        }
    }
}

impl<T> Loan<T> {
    /// Like `slot.take()`, for a loan that has just been written there. It reads the envelope a word
    /// at a time, where wider reads would stall.
    #[inline(always)]
    pub fn take(slot: &mut Option<Self>) -> Option<Self> {
        let Self { message: Message { body, mut envelope }, seq, slip } = slot.take()?;
        Some(Self { message: Message { body, envelope: envelope.share(true) }, seq, slip })
    }

    pub fn failures(&self) -> u32 {
        self.slip.meta().failures
    }

    /// Whether a run that crashed may have delivered it.
    pub fn outlived_a_crash(&self) -> bool {
        self.slip.meta().run == Run::Crashed
    }
}

impl<T> From<Entry<T>> for Loan<T> {
    #[inline(always)]
    fn from(Entry { message, seq, meta }: Entry<T>) -> Self {
        Self { slip: Slip::new(&meta), message, seq }
    }
}

impl<T> From<Loan<T>> for Entry<T> {
    #[inline(always)]
    fn from(Loan { message, seq, slip }: Loan<T>) -> Self {
        Self { message, seq, meta: slip.meta() }
    }
}

/// Like `*empty = value`. That would check for something to drop, and keep `value` on the stack meanwhile.
#[inline(always)]
pub(super) fn fill<V>(empty: &mut Option<V>, value: Option<V>) {
    debug_assert!(empty.is_none());
    mem::forget(mem::replace(empty, value));
}

/// Several loans: those from the schedule, then a stretch of a lane in its compact form.
pub(crate) struct Loans<T> {
    /// Every one is `Some`. Each was lent straight into its place, which saves a copy.
    pub(super) scheduled: VecDeque<Option<Loan<T>>>,
    pub lane: Lane<T>,
    /// Of the first in `lane`.
    pub next_seq: u64,
}

impl<T> Loans<T> {
    pub fn len(&self) -> usize {
        self.scheduled.len() + self.lane.len()
    }

    pub fn bodies(&self) -> impl Iterator<Item = &T> {
        self.scheduled().map(|loan| &loan.message.body).chain(self.lane.bodies())
    }

    pub fn scheduled(&self) -> impl Iterator<Item = &Loan<T>> {
        self.scheduled.iter().map(|loan| loan.as_ref().expect("each place was filled"))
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
        self.scheduled.pop_front().unwrap_or_else(|| {
            let message = self.lane.pop()?;
            self.next_seq += 1;
            Some(Loan { message, seq: self.next_seq - 1, slip: Slip::Plain })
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
