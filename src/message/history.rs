//! What has gone wrong for a message so far.

use std::fmt;
use std::sync::Arc;

use crate::timer::Time;

#[derive(Clone, Default)]
pub(crate) struct History {
    /// Latest first, one per queue and reason.
    pub deaths: Vec<Death>,
    /// The exchange and the key that the message had until it last died. A redrive gives them back.
    pub earlier_address: Option<(Box<str>, Box<str>)>,
    pub last_error: Option<Box<str>>,
    /// Set only on a message that has been taken out of its queue.
    pub parking: Option<Parking>,
    pub parked_at: Option<Time>,
    /// Deliveries from the present queue that have ended without an ack.
    pub failures: u32,
    /// Whether one of those deliveries was dropped unsettled.
    pub was_abandoned: bool,
    /// Whether a run of the program crashed while the message was stored, and so may have delivered it.
    pub outlived_a_crash: bool,
}

impl History {
    pub const NONE: Self = Self {
        deaths: Vec::new(),
        earlier_address: None,
        last_error: None,
        parking: None,
        parked_at: None,
        failures: 0,
        was_abandoned: false,
        outlived_a_crash: false,
    };

    /// For a message that enters a queue, or is replayed, with no attempts spent.
    pub fn start_again(&mut self) {
        (self.failures, self.was_abandoned, self.parked_at) = (0, false, None);
    }

    pub fn has_left(&self, queue: &str) -> bool {
        self.deaths.iter().any(|death| &*death.queue == queue)
    }

    pub fn record_death(&mut self, queue: &Arc<str>, reason: DeathReason) {
        let earlier = self.deaths.iter().position(|death| death.reason == reason && death.queue == *queue);
        let count = earlier.map_or(0, |index| self.deaths.remove(index).count) + 1;
        self.deaths.insert(0, Death { queue: Arc::clone(queue), reason, count });
        self.start_again();
    }

    /// Whether entering `queue` would close a cycle in which no consumer takes part.
    pub fn would_loop_through(&self, queue: &str) -> bool {
        let by_itself = |death: &&Death| matches!(death.reason, DeathReason::Expired | DeathReason::Evicted);
        self.deaths.iter().take_while(by_itself).any(|death| &*death.queue == queue)
    }
}

/// The times that a message has been dead-lettered from one queue for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Death {
    /// The queue that the message left.
    pub queue: Arc<str>,
    /// Why the message left.
    pub reason: DeathReason,
    /// How many times the message has left for this reason.
    pub count: u64,
}

/// Why a queue gave up on a message. A reason displays as RabbitMQ's word for the same thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeathReason {
    /// A consumer rejected the message: `rejected`.
    Rejected,
    /// The message used up the queue's `max_attempts`: `delivery_limit`.
    MaxAttempts,
    /// The message's time to live ran out: `expired`.
    Expired,
    /// [`Overflow::DropOldest`](crate::Overflow::DropOldest) made room: `maxlen`.
    Evicted,
}

impl fmt::Display for DeathReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rejected => "rejected",
            Self::MaxAttempts => "delivery_limit",
            Self::Expired => "expired",
            Self::Evicted => "maxlen",
        })
    }
}

/// Why a message was parked: what failed, and what kept the message from being dead-lettered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parking {
    /// Why the queue gave up on the message.
    pub reason: DeathReason,
    /// Why the message could go nowhere else.
    pub obstacle: Obstacle,
    /// How many times the queue had delivered the message.
    pub attempts: u32,
}

impl Parking {
    /// Why the queue gave up, in words.
    pub(crate) fn failure(&self) -> String {
        match self.reason {
            DeathReason::Rejected => "a consumer rejected it".into(),
            DeathReason::MaxAttempts => format!("it failed on attempt {0} of {0}", self.attempts),
            DeathReason::Expired => "it expired".into(),
            DeathReason::Evicted => "it was evicted".into(),
        }
    }
}

impl fmt::Display for Parking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, and {}", self.failure(), self.obstacle)
    }
}

/// What kept a message from being dead-lettered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Obstacle {
    /// The queue has no dead-letter exchange.
    NoDeadLetterExchange,
    /// The dead-letter exchange does not exist, or routes the message to no queue.
    NoRoute,
    /// A target queue is full. The broker keeps trying by itself.
    TargetFull,
    /// The message would go round a cycle of queues in which no consumer takes part.
    Cycle,
    /// A target queue can never take the message. The type is wrong, the weight is too great, or the target
    /// is durable and cannot encode the body.
    TargetRefused,
    /// The body's `Clone` panicked, or a target's weigher, key function, mapping or codec did.
    Panicked,
    /// The message has several target queues, and the broker has not seen that its type is `Clone`. To mend
    /// that, open any exchange with that type, as in `broker.exchange::<T>(name).open()`.
    NeedsClone,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoDeadLetterExchange => "the queue has no dead-letter exchange",
            Self::NoRoute => "the dead-letter exchange is missing or routes it to no queue",
            Self::TargetFull => "a dead-letter queue is full",
            Self::Cycle => "dead-lettering it would loop with no consumer taking part",
            Self::TargetRefused => "a dead-letter queue cannot take its type or weight, or cannot store it",
            Self::Panicked => "copying, weighing, keying or encoding it for a dead-letter queue panicked",
            Self::NeedsClone => "it must be cloned for several dead-letter queues: open the dead-letter exchange with its type first, as in `broker.exchange::<T>(name).open()`",
        })
    }
}
