//! One typed queue: its messages and the callers waiting on it. A queue knows no exchange, and hands
//! its dead letters to a [`DeadLetterSink`].
//!
//! One lock guards all of the queue's [`State`]. Every rule is a method of the [`QueueGuard`] that
//! holds this lock, and unlocking restores the invariants below. A plain message waits in the
//! [buffers](buffer) as a bare body, and any other message in the [schedule].
//!
//! Two shortcuts let plain messages skip those rules. Neither holds a rule of its own: the state grants
//! each an allowance, and making a guard takes the allowance back.
//!
//! - The [outbox] is a stretch of ready messages that consumers may take.
//! - The [plain room](inbox) is a number of messages that publishers may push, directly or through a
//!   [`FanoutBuffer`] that several queues share.
//!
//! # Invariants
//!
//! - Within a priority, messages are delivered in the order of their sequence numbers, wherever they wait.
//! - A consumer sleeps only while every ready message has another consumer on its way.
//! - A publisher sleeps only while its message does not fit, or an earlier publisher sleeps.
//! - The queue's alarm is set no later than the first thing that is due. While no consumer waits, the
//!   end of a delay gets the timer's slack.
//! - No call does more than one [`SLICE`] of work before unlocking.
//!
//! # Adding an option
//!
//! The compiler does not point to the three tests that let a message skip the rules:
//!
//! - `is_plain`, in [`Queue::new`], must be false if a publish or a take must look at the option.
//! - `locks_for_acks`, in [`settle`], must be true if an ack must.
//! - [`can_share_log`] must be false if a broker's defaults can give the option to a listener.
//!
//! The lock order is in the `topology` module.

mod acks;
mod admin;
mod alarm;
mod buffer;
mod capacity;
mod dates;
mod dead_letter;
mod dedup;
mod dedup_table;
mod ending;
mod entry;
mod erased;
mod fanout;
mod identity;
mod inbox;
mod latest;
mod log;
mod outbox;
#[cfg(feature = "durable")]
mod read_ahead;
mod redrive;
mod report;
mod requests;
#[cfg(feature = "durable")]
mod restore;
mod schedule;
mod settle;
mod state;
mod store;
mod take;
mod waiters;

use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

pub(crate) use acks::AckCounter;
pub(crate) use buffer::MessageBuffer;
pub(crate) use capacity::{Need, Verdict};
pub(crate) use dead_letter::{DeadLetter, DeadLetterSink, Undelivered};
#[cfg(feature = "durable")]
pub(crate) use dedup_table::IdHash;
pub(crate) use ending::Goal;
pub(crate) use entry::{Entry, OrderingKey, RecordId, Removed, Stamp, Unacked, UnackedBatch};
pub(crate) use erased::AnyQueue;
pub(crate) use fanout::FanoutBuffer;
pub(crate) use identity::Identity;
pub(crate) use inbox::InboxGuard;
pub(crate) use log::{Reader, can_share_log};
pub(crate) use report::Concern;
#[cfg(feature = "durable")]
pub(crate) use restore::Restored;
#[cfg(feature = "durable")]
pub(crate) use schedule::{Placement, Status};
pub(crate) use settle::Outcome;
pub(crate) use state::QueueGuard;
#[cfg(feature = "durable")]
pub(crate) use store::NotCommitted;
pub(crate) use store::{Backlog, Change, QueueStore, Record, RecordIds, Reservation, Storage};
pub(crate) use take::{Miss, Sink, Taker};
pub(crate) use waiters::{Interest, Place, Window};

use crate::events::Feeds;
use crate::options::QueueOptions;
use crate::sync::{AtomicBool, Lock};
use crate::timer::{Clocks, Nanos};
use alarm::AlarmIds;
use log::LogMarks;
use outbox::Outbox;
use report::Throttle;
use state::State;

/// How many messages or waiters one hold of the lock deals with. That takes well under a millisecond.
const SLICE: usize = 512;

/// What every queue of one broker shares.
pub(crate) struct Services {
    pub clocks: Clocks,
    pub feeds: Feeds,
    pub storage: Option<Arc<dyn Storage>>,
    /// How many shutdowns are in their second half. Whoever changes it refreshes the durable queues.
    pub winding_down: std::sync::atomic::AtomicUsize,
}

impl Services {
    pub fn new(clocks: Clocks, storage: Option<Arc<dyn Storage>>) -> Self {
        Self { clocks, storage, feeds: Feeds::default(), winding_down: 0.into() }
    }
}

/// A queue's declaration, which holds before the queue's type is known.
pub(crate) struct QueueSpec {
    pub name: Arc<str>,
    /// The queue's place in the order in which queues are locked. A deleted queue's id is used again.
    pub id: usize,
    /// Unlike the id, this is never given to another queue.
    pub serial: u64,
    pub options: QueueOptions,
    /// Whether the queue is a [log](log) that listeners share.
    pub is_log: bool,
}

pub(crate) type Measure<T, R> = Box<dyn Fn(&T) -> R + Send + Sync>;

/// The user's functions of a body. They run before any lock is taken.
pub(crate) struct Measures<T> {
    pub weight: Option<Measure<T, usize>>,
    pub key: Option<Measure<T, u64>>,
}

impl<T> Measures<T> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.weight.is_none() && self.key.is_none()
    }

    /// Runs the weigher and the key function.
    #[inline]
    pub fn of(&self, body: &T) -> Entry {
        let weight = self.weight.as_ref().map_or(0, |weigh| weigh(body));
        let key = self.key.as_ref().map(|key| NonZero::new(key(body)).unwrap_or(NonZero::<u64>::MIN));
        Entry { weight, key, ..Entry::plain(0) }
    }
}

impl<T> Default for Measures<T> {
    fn default() -> Self {
        Self { weight: None, key: None }
    }
}

/// The parts of a queue that depend on its type.
pub(crate) struct Parts<T> {
    pub measures: Measures<T>,
    pub store: Option<Box<dyn QueueStore<T>>>,
}

impl<T> Default for Parts<T> {
    fn default() -> Self {
        Self { measures: Measures::default(), store: None }
    }
}

/// A queue only ever moves down this list.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Open,
    /// Publishes fail. Time still runs and dead letters still move.
    Closed,
    /// Time has stopped too.
    Stopped,
    Deleted,
}

/// What consumers read without a lock.
struct Hints {
    /// Whether the state may have a message to give, or the queue has ended.
    maybe_ready: AtomicBool,
    log: LogMarks,
}

pub(crate) struct Queue<T> {
    state: CachePadded<Lock<State<T>>>,
    outbox: CachePadded<Outbox<T>>,
    hints: CachePadded<Hints>,
    /// Whether pushing a plain message is worth a try: the queue is plain, and no publisher waits.
    takes_plain: AtomicBool,
    /// No option of the queue gives a message any bookkeeping, so a message with no TTL or delay is plain.
    is_plain: bool,
    ttl: Option<Nanos>,
    max_level: u8,
    max_scheduled: usize,
    pub spec: Arc<QueueSpec>,
    pub acks: Arc<AckCounter>,
    pub parts: Parts<T>,
    pub services: Arc<Services>,
    dead_letters: DeadLetterSink<T>,
    alarms: AlarmIds,
    throttle: Throttle,
    /// How many times the queue has been declared or opened, less the handles since dropped.
    handles: std::sync::atomic::AtomicUsize,
    this: Weak<Self>,
}

impl<T: Send + 'static> Queue<T> {
    pub fn new(
        spec: Arc<QueueSpec>,
        phase: Phase,
        parts: Parts<T>,
        services: Arc<Services>,
        dead_letters: DeadLetterSink<T>,
    ) -> Arc<Self> {
        let options = &spec.options;
        let is_plain = options.ttl.is_none()
            && options.max_priority.is_none()
            && options.max_weight.is_none()
            && !options.ordered_by
            && !options.durable
            && !options.latest_per_key
            && options.deduplicate.is_none();
        Arc::new_cyclic(|this| Self {
            state: CachePadded::new(Lock::new(State::new(&spec.options, phase))),
            outbox: CachePadded::default(),
            hints: CachePadded::new(Hints {
                maybe_ready: AtomicBool::new(phase != Phase::Open),
                log: LogMarks::default(),
            }),
            takes_plain: AtomicBool::new(is_plain),
            is_plain,
            ttl: spec.options.ttl.map(Nanos::from),
            max_level: spec.options.max_level(),
            max_scheduled: spec.options.max_scheduled(),
            acks: AckCounter::new(Weak::<Self>::clone(this), &spec.name),
            spec,
            parts,
            services,
            dead_letters,
            alarms: AlarmIds::default(),
            throttle: Throttle::default(),
            handles: 0.into(),
            this: this.clone(),
        })
    }
}

impl<T> Queue<T> {
    pub fn add_handle(&self) {
        self.handles.fetch_add(1, Relaxed);
    }

    pub fn has_handles(&self) -> bool {
        self.handles.load(Relaxed) > 0
    }

    /// Returns whether that handle was the last.
    pub fn remove_handle(&self) -> bool {
        self.handles.fetch_sub(1, Relaxed) == 1
    }
}

impl<T> Drop for Queue<T> {
    fn drop(&mut self) {
        self.alarms.cancel(&self.services.clocks);
        let mut state = self.state.lock();
        state.stop_fanout();
        let (lost, phase) = (state.len() + self.outbox.len(), state.phase);
        drop(state);
        // A shutdown has reported what was left, and a durable queue's messages are on disk.
        if phase == Phase::Closed && !self.spec.options.durable {
            self.acks.report_later_losses();
            if lost > 0 {
                report::warn_of_loss(&self.spec.name, lost);
            }
        }
    }
}
