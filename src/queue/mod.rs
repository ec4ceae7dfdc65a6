//! One typed queue: its messages and the callers waiting on it. It knows no exchange; it hands its
//! dead letters back to whoever made them, or to its outlet.
//!
//! Publishers append to the `inbox` and consumers take from the `outbox`. When the outbox is empty
//! the two swap lanes, so the sides meet once per batch. A message that needs more than its turn (a
//! deadline, a priority, a key, a second delivery) lives in the outbox's [`Schedule`].
//!
//! Publishing takes only the inbox's lock, through a [`Door`]. Taking a message takes only the
//! outbox's, unless somebody has to be told. An ack takes none, or the outbox's if it frees a key.
//! Everything else is a [`Queue::update`], which takes both locks and restores every invariant
//! before it lets go.
//!
//! # Invariants
//!
//! - From oldest to newest: the schedule, the outbox's lane, the inbox's lane, and its arrivals or convoy.
//! - `ceiling - pushed` is the room left, after setting a place aside for each woken publisher.
//! - A consumer waits only while nothing is ready, and a publisher only while it does not fit.
//! - The queue has at most one alarm, set no later than the first thing that is due. While no consumer
//!   waits, the end of a delay or a backoff gets the timer's slack.
//!
//! The lock order is in the `topology` module.

mod admit;
mod alarm;
mod caution;
mod convoy;
mod ending;
mod entry;
mod intake;
mod journal;
mod lane;
mod lend;
mod manage;
mod report;
mod schedule;
mod settle;
mod tally;
mod update;
mod watch;

use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

pub(crate) use admit::{Door, Need, Verdict};
pub(crate) use convoy::Convoy;
pub(crate) use ending::Goal;
pub(crate) use entry::{Letter, Loan, Loans, Meta, Slip, Stamp};
#[cfg(feature = "durable")]
pub(crate) use journal::{Backlog, Change, Position, Recovered, Standing};
pub(crate) use journal::{Journal, Landing, Record, RecordIds, RecordKey, Recovery, Run, Storage};
pub(crate) use lane::Lane;
pub(crate) use lend::Source;
pub(crate) use manage::{AnyQueue, Cleanup};
pub(crate) use report::Concern;
pub(crate) use settle::Outcome;
pub(crate) use tally::Tally;
pub(crate) use watch::{Place, Watcher, Window};

use crate::events::Feeds;
use crate::options::{Overflow, QueueOptions};
use crate::stats::QueueStats;
use crate::sync::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Gamble, Lock, Padded, WaitList};
use crate::timer::{AlarmId, Clocks, Glance, Nanos, Time};
use convoy::Hitch;
use entry::Arrival;
use report::Throttle;
use schedule::Schedule;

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

/// A queue's declaration, which holds before its type is known.
pub(crate) struct Spec {
    pub name: Arc<str>,
    /// Its place in the order in which inboxes are locked.
    pub id: usize,
    /// Unlike its id, this is never given to another queue.
    pub serial: u64,
    pub options: QueueOptions,
}

pub(crate) type Measure<T, R> = Box<dyn Fn(&T) -> R + Send + Sync>;

/// The user's functions of a body. They run before any lock is taken.
pub(crate) struct Measures<T> {
    pub weight: Option<Measure<T, usize>>,
    pub key: Option<Measure<T, u64>>,
    /// A durable queue's codec, and where its records go.
    pub journal: Option<Box<Journal<T>>>,
}

impl<T> Measures<T> {
    /// Runs the weigher and the key function.
    #[inline]
    pub fn of(&self, body: &T) -> Meta {
        let weight = self.weight.as_ref().map_or(0, |weigh| weigh(body));
        let key = self.key.as_ref().map(|key| NonZero::new(key(body)).unwrap_or(NonZero::<u64>::MIN));
        Meta { weight, key, ..Meta::PLAIN }
    }
}

impl<T> Default for Measures<T> {
    fn default() -> Self {
        Self { weight: None, key: None, journal: None }
    }
}

/// Takes dead letters away, and concludes each with its source.
pub(crate) type Outlet<T> = Box<dyn Fn(Vec<Letter<T>>) + Send + Sync>;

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

pub(crate) struct Queue<T> {
    inbox: Padded<Lock<Inbox<T>>>,
    outbox: Padded<Lock<Outbox<T>>>,
    progress: Padded<Progress>,
    signals: Padded<Signals>,
    pub tally: Arc<Tally>,
    pub spec: Arc<Spec>,
    /// No option makes every message go through the schedule.
    plain: bool,
    ttl: Nanos,
    /// An ack has more to do than be counted: a key to release, or a record to remove.
    tracks_acks: bool,
    measures: Measures<T>,
    outlet: Outlet<T>,
    pub services: Arc<Services>,
    throttle: Throttle,
    /// How many times it has been declared or opened, less the handles since dropped.
    handles: std::sync::atomic::AtomicUsize,
    this: Weak<Self>,
}

/// What consumers write and others read without a lock.
struct Progress {
    /// How far `Inbox::pushed` may rise. Written only under the outbox's lock.
    ceiling: AtomicI64,
    /// How many of `Outbox::handed_over` the listener has received. It is the only writer.
    served: AtomicU64,
}

/// What publishers write, seldom, and consumers read without the inbox's lock.
struct Signals {
    /// Set when the inbox gains its first message or the queue ends. A hint for spinning consumers.
    stirred: AtomicBool,
    /// The highest priority among the inbox's arrivals. Written only under its lock.
    top_level: AtomicUsize,
}

struct Inbox<T> {
    lane: Lane<T>,
    /// How many messages have ever come in with no delay, counting those in `reserved`.
    pushed: i64,
    /// The same for messages with a delay.
    pushed_scheduled: u64,
    /// How many more messages with a delay fit.
    scheduled_room: i64,
    /// How many of `reserved` have a delay.
    reserved_scheduled: usize,
    /// It is durable and a shutdown is in its second half, so it admits all and hands out nothing.
    winding_down: bool,
    /// The count and weight of messages that are admitted, and will come in once they are on disk.
    reserved: (usize, u128),
    /// A copy of the ceiling that may lag behind it, but is never above it.
    limit: i64,
    /// Whether an ordinary message may go straight into `lane`.
    quick: bool,
    hitch: Option<Hitch<T>>,
    consumers: WaitList<Watcher>,
    /// Messages on their way to the schedule. While there is one, later messages follow it here.
    arrivals: Vec<Arrival<T>>,
    phase: Phase,
    /// Of all that counts against the capacity.
    weight: u128,
    /// A light message that would fit must still not overtake a heavy one that waits.
    /// Indexed by [`Need::line`], as are the outbox's `publishers` and `granted`.
    publishers_wait: [bool; 2],
    /// It holds only parked messages, some of them waiting for room elsewhere, so no consumer can make room.
    jammed: bool,
    /// Turned away by `DropNewest`.
    refused: u64,
    /// When the queue will next look at its schedule by itself.
    next_look: Time,
    /// A delay that ends before this needs an earlier look.
    next_waking: Time,
}

struct Outbox<T> {
    lane: Lane<T>,
    /// Messages are numbered as they leave the lanes, which is all that a requeue needs.
    next_seq: u64,
    /// Deliveries made, less those settled other than through the tally.
    lent: u64,
    /// Whether a consumer may take from `lane` and do nothing more.
    quick: bool,
    /// Whether a consumer may take from `schedule` and do nothing more.
    brisk: bool,
    glance: Glance,
    /// Whether to let a short lane fill before swapping it out.
    gathering: Gamble,
    schedule: Option<Box<Schedule<T>>>,
    /// Empty, and kept to swap for the inbox's.
    arrivals: Vec<Arrival<T>>,
    /// Whether to give back the memory of both, once the queue is empty.
    had_burst: bool,
    /// Each with the weight of its message.
    publishers: [WaitList<usize>; 2],
    /// The count and weight set aside for publishers that have been woken.
    granted: [(usize, u128); 2],
    /// Consumers at their prefetch limit, each with its window's id.
    stalled: WaitList<usize>,
    idlers: WaitList<Goal>,
    /// Set while the queue is closed and holds only unsettled messages.
    standstill: Option<Box<ending::Standstill>>,
    /// Of the latest retry.
    last_error: Option<Box<str>>,
    /// Whether the tally has been told that somebody waits for the queue to be idle.
    acks_watched: bool,
    /// Messages given to the private listener, a lane at a time.
    handed_over: u64,
    /// Dead letters on their way, not counting parked ones that are being tried again.
    moving: usize,
    /// The count and weight of those parked ones. They keep their room.
    moving_parked: (usize, u128),
    /// Every message that `DropOldest` has pushed out, wherever it went.
    evicted: u64,
    alarm: Option<AlarmId>,
    /// Only the terms that the fields above do not already give.
    books: QueueStats,
}

impl<T: Send + 'static> Queue<T> {
    pub fn new(
        spec: Arc<Spec>,
        phase: Phase,
        measures: Measures<T>,
        services: Arc<Services>,
        outlet: Outlet<T>,
    ) -> Arc<Self> {
        let options = &spec.options;
        let plain = options.ttl.is_none()
            && options.max_priority.is_none()
            && options.max_weight.is_none()
            && !options.ordered_by
            && !options.durable;
        let ttl = options.ttl.map_or(Nanos::FOREVER, Nanos::from);
        let limit = room(options.capacity, 0);
        let inbox = Inbox {
            lane: Lane::default(),
            pushed: 0,
            pushed_scheduled: 0,
            scheduled_room: room(options.max_scheduled(), 0),
            reserved_scheduled: 0,
            winding_down: false,
            reserved: (0, 0),
            limit,
            quick: plain && phase == Phase::Open,
            hitch: None,
            consumers: WaitList::default(),
            arrivals: Vec::new(),
            phase,
            weight: 0,
            publishers_wait: [false; 2],
            jammed: false,
            refused: 0,
            next_look: Time::NEVER,
            next_waking: Time::NEVER,
        };
        let outbox = Outbox {
            lane: Lane::default(),
            next_seq: 0,
            lent: 0,
            quick: plain && phase == Phase::Open,
            gathering: Gamble::default(),
            brisk: false,
            glance: Glance::default(),
            schedule: None,
            arrivals: Vec::new(),
            had_burst: false,
            publishers: Default::default(),
            granted: [(0, 0); 2],
            standstill: None,
            last_error: None,
            stalled: WaitList::default(),
            idlers: WaitList::default(),
            acks_watched: false,
            handed_over: 0,
            moving: 0,
            moving_parked: (0, 0),
            evicted: 0,
            alarm: None,
            books: QueueStats::empty(options),
        };
        let progress = Progress { ceiling: AtomicI64::new(limit), served: AtomicU64::new(0) };
        Arc::new_cyclic(|this| Self {
            inbox: Padded(Lock::new(inbox)),
            outbox: Padded(Lock::new(outbox)),
            progress: Padded(progress),
            signals: Padded(Signals { stirred: AtomicBool::new(false), top_level: AtomicUsize::new(0) }),
            tally: Tally::new(Weak::<Self>::clone(this), &spec.name),
            spec,
            plain,
            ttl,
            tracks_acks: measures.key.is_some() || measures.journal.is_some(),
            measures,
            outlet,
            services,
            throttle: Throttle::default(),
            handles: 0.into(),
            this: this.clone(),
        })
    }

    /// Whether its listener may take a whole lane, which is then hidden from capacity and purging.
    ///
    /// Nobody else consumes from such a queue. A small capacity was chosen to be felt, so stays exact.
    pub fn hands_over_lanes(&self) -> bool {
        let options = &self.spec.options;
        self.plain && options.temporary && options.overflow == Overflow::Block && options.capacity >= 64
    }
}

impl<T> Queue<T> {
    pub fn add_handle(&self) {
        self.handles.fetch_add(1, Relaxed);
    }

    pub fn has_handles(&self) -> bool {
        self.handles.load(Relaxed) > 0
    }

    /// Returns whether that was the last.
    pub fn remove_handle(&self) -> bool {
        self.handles.fetch_sub(1, Relaxed) == 1
    }
}

impl<T> Drop for Queue<T> {
    fn drop(&mut self) {
        let (outbox, inbox) = (self.outbox.lock(), self.inbox.lock());
        if let Some(alarm) = outbox.alarm {
            self.services.clocks.timer().cancel(alarm);
        }
        let lost = inbox.lane.len()
            + inbox.arrivals.len()
            + outbox.lane.len()
            + outbox.schedule.as_ref().map_or(0, |schedule| schedule.len());
        // A shutdown has reported what was left, and a durable queue's messages are on disk.
        let is_unreported = inbox.phase == Phase::Closed && !self.spec.options.durable;
        drop((outbox, inbox));
        self.tally.is_unreported.store(is_unreported, std::sync::atomic::Ordering::Release);
        if is_unreported && lost > 0 {
            report::warn_of_loss(&self.spec.name, lost);
        }
    }
}

/// Negative when a requeue or a wide publish has overshot. Clamped, so that sums cannot overflow.
fn room(capacity: usize, occupied: usize) -> i64 {
    (capacity as u64).min(1 << 62) as i64 - occupied as i64
}
