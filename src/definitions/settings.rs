//! The arguments and policy keys that have a meaning here.

use std::time::Duration;

use serde_json::Value;

use super::fault;
use super::file::Fields;
use super::queue_type::QueueType;
use crate::error::Result;
use crate::options::Overflow;

/// Arguments or a policy's definition. Reading a key takes it out, so what is left was not applied.
pub(super) struct Table {
    pub rest: Fields,
    pub place: String,
    /// A queue's arguments spell a policy's keys with `x-` in front.
    pub prefix: &'static str,
}

impl Table {
    fn take<V>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&Value) -> Option<V>,
    ) -> Result<Option<V>> {
        let key = format!("{}{key}", self.prefix);
        let Some(value) = self.rest.remove(&key) else { return Ok(None) };
        let wrong =
            || fault(format_args!("{}.{key}", self.place), format_args!("expected {expected}, not {value}"));
        read(&value).ok_or_else(wrong).map(Some)
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key, "text in quotes", |value| value.as_str().map(String::from))
    }

    fn count<N: TryFrom<i64>>(&mut self, key: &str) -> Result<Option<N>> {
        self.take(key, "a whole number from 0, without quotes", |value| whole(value)?.try_into().ok())
    }
}

/// Some JSON writers spell 1000 as `1000.0` or `1e3`.
fn whole(value: &Value) -> Option<i64> {
    value
        .as_i64()
        .or_else(|| value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhenFull {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

impl WhenFull {
    pub fn overflow(self) -> Overflow {
        if self == Self::DropHead { Overflow::DropOldest } else { Overflow::DropNewest }
    }
}

/// What the file says of one queue. `None` means that the file does not set the field.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Settings {
    pub max_length: Option<usize>,
    pub when_full: Option<WhenFull>,
    pub ttl: Option<Duration>,
    pub dead_letter: Option<String>,
    pub dead_letter_key: Option<String>,
    pub max_attempts: Option<u32>,
    /// No policy sets these two.
    pub max_priority: Option<u8>,
    pub blocking_capacity: Option<usize>,
}

impl Settings {
    pub fn of_policy(table: &mut Table) -> Result<Self> {
        let when_full = |value: &Value| match value.as_str()? {
            "drop-head" => Some(WhenFull::DropHead),
            "reject-publish" => Some(WhenFull::RejectPublish),
            "reject-publish-dlx" => Some(WhenFull::RejectPublishDlx),
            _ => None,
        };
        // The limit counts the deliveries after the first, and a negative one means none.
        let attempts =
            |value: &Value| Some(u32::try_from(whole(value)?).map_or(u32::MAX, |n| n.saturating_add(1)));
        Ok(Self {
            max_length: table.count("max-length")?,
            when_full: table.take(
                "overflow",
                "drop-head, reject-publish or reject-publish-dlx",
                when_full,
            )?,
            ttl: table.count("message-ttl")?.map(Duration::from_millis),
            dead_letter: table.text("dead-letter-exchange")?,
            dead_letter_key: table.text("dead-letter-routing-key")?,
            max_attempts: table.take("delivery-limit", "a whole number, without quotes", attempts)?,
            ..Self::default()
        })
    }

    pub fn of_arguments(table: &mut Table) -> Result<Self> {
        let shared = Self::of_policy(table)?;
        let priority = |value: &Value| whole(value)?.try_into().ok();
        Ok(Self {
            max_priority: table.take("max-priority", "a whole number from 0 to 255", priority)?,
            blocking_capacity: table.count("leveret-capacity")?,
            max_attempts: lower(shared.max_attempts, table.count("leveret-max-attempts")?),
            ..shared
        })
    }

    /// Merges a policy with an operator policy. The operator's overflow wins.
    pub fn with_operator_policy(self, operator: Self) -> Self {
        Self { when_full: operator.when_full.or(self.when_full), ..self.merge(operator) }
    }

    /// Merges a queue's arguments with its policies. The argument's overflow wins, except on a quorum queue.
    pub fn with_policy(self, policy: Self, queue: QueueType) -> Self {
        let winning_overflow = policy.when_full.filter(|_| queue == QueueType::Quorum);
        let merged = self.merge(policy);
        Self { when_full: winning_overflow.or(merged.when_full), ..merged }
    }

    /// The lower of two limits holds. For any other setting, `self` wins.
    fn merge(self, other: Self) -> Self {
        Self {
            max_length: lower(self.max_length, other.max_length),
            when_full: self.when_full.or(other.when_full),
            ttl: lower(self.ttl, other.ttl),
            dead_letter: self.dead_letter.or(other.dead_letter),
            dead_letter_key: self.dead_letter_key.or(other.dead_letter_key),
            max_attempts: lower(self.max_attempts, other.max_attempts),
            ..self
        }
    }
}

fn lower<N: Ord>(a: Option<N>, b: Option<N>) -> Option<N> {
    a.into_iter().chain(b).min()
}
