//! Steps and queue options. Limits are tiny and times short, so that every rule comes into play.

use leveret::Overflow;
use proptest::collection::vec;
use proptest::option::weighted as sometimes;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::naive::{Options, Outcome};

pub const SLOTS: usize = 3;
pub const EXCHANGES: [&str; 2] = ["work", "failed"];
/// The last is too long to be stored beside its message.
const KEYS: [&str; 3] = ["a", "b", "a.key.that.goes.on.and.on.and.on.and.on.and.on.and.on.and.on"];

const IDS: [&str; 3] = ["x", "y", "z"];

/// One of the places for a queue. Declaring there deletes the queue that had it.
pub type Slot = usize;

#[derive(Clone, Debug)]
pub struct Case {
    pub queues: Vec<Plan>,
    pub steps: Vec<Step>,
    /// Reading the books brings a queue up to date, which could hide a fault. So some cases do not.
    pub audits_every_step: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub options: Options,
    /// The prefetch limit of its consumer, or `None` for a listener.
    pub prefetch: Option<usize>,
    pub bindings: Vec<(usize, &'static str)>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Declare(Slot, Plan),
    Bind(Slot, (usize, &'static str)),
    /// With the mapping of this group.
    BindMap(Slot, (usize, &'static str), u8),
    Unbind(Index),
    Publish(Way, Draft, Option<Properties>),
    /// To the exchange, or straight to a queue.
    PublishBatch(Option<Slot>, Vec<Draft>),
    /// One message, or a batch of up to so many.
    Receive(Slot, Option<usize>),
    /// Without being a consumer.
    Get(Slot),
    Settle(Index, Outcome),
    /// An async handler takes one message for each outcome, as far as there are messages.
    Handle(Slot, Vec<Outcome>),
    /// Turns a batch into single deliveries.
    Split(Index),
    Purge(Slot),
    Replay(Slot),
    TakeParked(Slot),
    TakeAll(Slot),
    Cancel(Slot, &'static str),
    Redrive(Slot),
    SetPaused(Slot, bool),
    Tick,
    Close,
    /// A shutdown, and a new broker on the same folder.
    #[cfg(feature = "durable")]
    Restart,
}

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Handle,
    Name,
    Straight(Slot),
}

#[derive(Clone, Copy, Debug)]
pub struct Draft {
    pub key: &'static str,
    pub group: u8,
    pub weight: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Properties {
    pub priority: u8,
    pub ttl: Option<u64>,
    pub delay: Option<u64>,
    pub mandatory: bool,
    pub id: Option<&'static str>,
}

pub fn cases() -> impl Strategy<Value = Case> {
    (vec(plan(), SLOTS), vec(step(), 1..120), any::<bool>())
        .prop_map(|(queues, steps, audits_every_step)| Case { queues, steps, audits_every_step })
}

/// Most named queues are durable, and the broker is restarted now and then.
#[cfg(feature = "durable")]
pub fn durable_cases() -> impl Strategy<Value = Case> {
    (cases(), vec(any::<Index>(), 1..4), 0..2 * SLOTS).prop_map(|(mut case, restarts, in_memory)| {
        let later = case.steps.iter_mut().filter_map(|step| match step {
            Step::Declare(slot, plan) => Some((*slot, plan)),
            _ => None,
        });
        for (slot, Plan { options, .. }) in case.queues.iter_mut().enumerate().chain(later) {
            options.durable = !options.temporary && slot != in_memory;
        }
        restarts.iter().for_each(|at| case.steps.insert(at.index(case.steps.len()), Step::Restart));
        case
    })
}

fn binding() -> impl Strategy<Value = (usize, &'static str)> {
    (0..EXCHANGES.len(), select(&["#", "#", "a", "b", "a.#"][..]))
}

pub fn options() -> impl Strategy<Value = Options> {
    let overflow = select(&[Overflow::Block, Overflow::DropOldest, Overflow::DropNewest][..]);
    let room = (
        select(&[0, 1, 2, 3, 5, 8, 8, usize::MAX][..]),
        overflow,
        sometimes(0.2, 2..9_usize),
        sometimes(0.5, 1..4_usize),
    );
    let order = (sometimes(0.3, 0..4_u8), prop::bool::weighted(0.3));
    let exchange = select(&["failed", "failed", "failed", "work", "missing"][..]);
    let dead_letter = sometimes(0.4, (exchange, sometimes(0.3, select(&KEYS[..]))));
    let failure = (1..6_u32, 0..3_u64, dead_letter, sometimes(0.25, 1..4_u64));
    let rest = (prop::bool::weighted(0.15), sometimes(0.3, 1..4_u64));
    (room, order, failure, rest).prop_map(|(room, order, failure, (temporary, deduplicate))| {
        let ((capacity, overflow, max_weight, max_delayed), (max_priority, ordered)) = (room, order);
        let (max_attempts, backoff, dead_letter, ttl) = failure;
        let capacity = capacity.max(usize::from(overflow == Overflow::Block));
        Options {
            capacity,
            max_delayed,
            overflow,
            temporary,
            durable: false,
            ttl,
            max_priority,
            max_attempts,
            backoff,
            dead_letter,
            max_weight,
            ordered,
            deduplicate,
        }
    })
}

fn plan() -> impl Strategy<Value = Plan> {
    let ordinary = (options(), sometimes(0.8, 0..4_usize));
    // What `Exchange::listen` makes, which has a way of its own to receive.
    let private = options().prop_map(|options| {
        let (ttl, max_priority, max_weight, overflow) = (None, None, None, Overflow::Block);
        let plain =
            Options { ttl, max_priority, max_weight, overflow, ordered: false, deduplicate: None, ..options };
        (Options { capacity: 10_000, temporary: true, ..plain }, None)
    });
    (prop_oneof![9 => ordinary, 1 => private], vec(binding(), 1..3))
        .prop_map(|((options, prefetch), bindings)| Plan { options, prefetch, bindings })
}

pub fn outcome() -> impl Strategy<Value = Outcome> {
    prop_oneof![
        12 => select(vec![Outcome::Ack, Outcome::Requeue, Outcome::Retry, Outcome::Reject, Outcome::Drop]),
        2 => Just(Outcome::Discard),
        2 => (0..3_u64).prop_map(Outcome::RetryAfter),
        3 => (0..4_u64).prop_map(Outcome::Postpone),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let slot = || 0..SLOTS;
    let draft = || {
        (select(&KEYS[..]), 0..3_u8, 0..4_usize).prop_map(|(key, group, weight)| Draft { key, group, weight })
    };
    let way = prop_oneof![Just(Way::Handle), Just(Way::Name), slot().prop_map(Way::Straight)];
    let properties = (
        0..5_u8,
        sometimes(0.3, 0..4_u64),
        sometimes(0.4, 0..4_u64),
        any::<bool>(),
        sometimes(0.6, select(&IDS[..])),
    )
        .prop_map(|(priority, ttl, delay, mandatory, id)| Properties {
            priority,
            ttl,
            delay,
            mandatory,
            id,
        });
    prop_oneof![
        2 => (slot(), plan()).prop_map(|(slot, plan)| Step::Declare(slot, plan)),
        4 => (slot(), binding()).prop_map(|(slot, binding)| Step::Bind(slot, binding)),
        5 => (slot(), binding(), 0..3_u8).prop_map(|(slot, binding, group)| Step::BindMap(slot, binding, group)),
        3 => any::<Index>().prop_map(Step::Unbind),
        60 => (way, draft(), sometimes(0.5, properties)).prop_map(|(a, b, c)| Step::Publish(a, b, c)),
        8 => (sometimes(0.4, slot()), vec(draft(), 0..6)).prop_map(|(slot, drafts)| Step::PublishBatch(slot, drafts)),
        45 => (slot(), sometimes(0.3, 0..5_usize)).prop_map(|(slot, max)| Step::Receive(slot, max)),
        10 => slot().prop_map(Step::Get),
        45 => (any::<Index>(), outcome()).prop_map(|(index, outcome)| Step::Settle(index, outcome)),
        8 => (slot(), vec(outcome(), 1..4)).prop_map(|(slot, outcomes)| Step::Handle(slot, outcomes)),
        4 => any::<Index>().prop_map(Step::Split),
        4 => (slot(), select(&IDS[..])).prop_map(|(slot, id)| Step::Cancel(slot, id)),
        6 => slot().prop_map(Step::Redrive),
        6 => (slot(), prop::bool::weighted(0.25)).prop_map(|(slot, paused)| Step::SetPaused(slot, paused)),
        8 => (slot(), select(&[Step::Purge, Step::Replay, Step::Replay, Step::TakeParked, Step::TakeAll][..]))
            .prop_map(|(slot, step)| step(slot)),
        25 => prop::bool::weighted(0.02).prop_map(|ends| if ends { Step::Close } else { Step::Tick }),
    ]
}
