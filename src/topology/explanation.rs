//! Where a message would go, and why.

use crate::options::ExchangeKind;
use crate::routing::BindingInfo;

/// The way that a message would take, from [`Broker::explain`](crate::Broker::explain).
///
/// It tells of routing alone. Whether a queue has room, or carries the message's type, is in the
/// [`Snapshot`](crate::Snapshot). It prints as:
///
/// ```text
/// key "eu.fr.paid" to exchange "orders" reaches 1 queue: "strays"
///   exchange "orders" (topic)
///     misses   *.paid -> queue "billing"
///     nothing matches, so its alternate "unrouted" is tried
///   exchange "unrouted" (fanout)
///     matches  "" -> queue "strays"
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The exchange that it would be published to.
    pub exchange: String,
    /// Its routing key.
    pub key: String,
    /// The queues that would each get one copy, in order of name.
    pub queues: Vec<String>,
    /// Each exchange that it would pass, nearest first. The exchange `""` has no bindings, and no hop.
    pub hops: Vec<Hop>,
}

/// What one exchange would do with the message in an [`Explanation`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hop {
    /// The exchange's name.
    pub exchange: String,
    /// How it matches.
    pub kind: ExchangeKind,
    /// Every binding that matches.
    pub matched: Vec<BindingInfo>,
    /// The bindings that do not: at most 20, those whose keys start most like the message's.
    pub missed: Vec<BindingInfo>,
    /// How many do not match in all.
    pub missed_count: usize,
    /// Its alternate exchange, if it has one and no binding matches.
    pub alternate: Option<String>,
    /// Whether no exchange has that name, so that the message goes no further.
    pub alternate_is_missing: bool,
}

impl Hop {
    pub(crate) const MISSES_LISTED: usize = 20;
}
