//! Whether options can work, and whether they agree with an earlier declaration.

use std::fmt::{self, Debug};

use crate::error::{Error, Result};
use crate::options::{ExchangeKind, ExchangeOptions, Overflow, QueueOptions};
use crate::resource::Resource;

/// Fails on the first listed field that differs, naming it.
macro_rules! compare {
    ($resource:expr, $existing:ident, $requested:ident: $($option:ident),+) => {{
        // No `..`, so that a new option cannot be left out of the comparison.
        let Self { $($option),+ } = $existing;
        $(same(|| $resource, stringify!($option), $option, &$requested.$option)?;)+
        Ok(())
    }};
}

fn same<V: PartialEq + Debug>(
    resource: impl FnOnce() -> Resource,
    option: &'static str,
    existing: &V,
    requested: &V,
) -> Result<()> {
    if existing == requested {
        return Ok(());
    }
    let (existing, requested) = (format!("{existing:?}"), format!("{requested:?}"));
    Err(Error::Conflict { resource: resource(), option, existing, requested })
}

impl ExchangeOptions {
    pub(crate) fn check_same(&self, name: &str, requested: &Self) -> Result<()> {
        compare!(Resource::exchange(name), self, requested: kind, alternate, auto_delete, internal, retain)
    }

    pub(crate) fn validate(&self, name: &str) -> Result<()> {
        let problem = match (self.retain, self.kind) {
            (Some(0), _) => "0 would keep nothing; give the most keys to keep",
            (Some(_), ExchangeKind::Fanout | ExchangeKind::Headers) => {
                "needs an exchange that routes by key; declare a direct or a topic exchange"
            }
            _ => return Ok(()),
        };
        Err(Error::InvalidOption { subject: Resource::exchange(name).to_string(), option: "retain", problem })
    }
}

impl QueueOptions {
    pub(crate) fn check_same(&self, name: &str, requested: &Self) -> Result<()> {
        let in_force =
            |options: &Self| Self { max_delayed: Some(options.max_scheduled()), ..options.clone() };
        let (existing, requested) = (&in_force(self), &in_force(requested));
        compare!(Resource::queue(name), existing, requested:
            capacity, overflow, auto_delete, exclusive, temporary, ttl, max_priority, max_attempts, backoff,
            dead_letter, dead_letter_key, max_weight, ordered_by, durable, max_delayed, deduplicate, latest_per_key)
    }

    pub(crate) fn validate(&self, subject: &dyn fmt::Display) -> Result<()> {
        let invalid =
            |option, problem| Err(Error::InvalidOption { subject: subject.to_string(), option, problem });
        if self.capacity == 0 && self.overflow == Overflow::Block {
            return invalid(
                "capacity",
                "0 would block every publisher; raise it, or choose an overflow that drops",
            );
        }
        if self.max_delayed == Some(0) && self.overflow == Overflow::Block {
            return invalid(
                "max_delayed",
                "0 would block every delayed publish; raise it, or choose an overflow that drops",
            );
        }
        if self.max_attempts == 0 {
            return invalid("max_attempts", "0 would deliver nothing; use 1 for no retries");
        }
        if self.durable && self.temporary {
            return invalid(
                "durable",
                "needs a name to find the queue by after a restart; use `Broker::queue`",
            );
        }
        if self.backoff.starts_above_max() {
            return invalid("backoff", "starts above its maximum; give the first wait, then the longest");
        }
        if self.dead_letter_key.is_some() && self.dead_letter.is_none() {
            return invalid("dead_letter_key", "needs a dead-letter exchange; name one with `dead_letter`");
        }
        Error::check_length("dead-letter exchange name", self.dead_letter.as_deref().unwrap_or_default())?;
        Error::check_length("dead-letter key", self.dead_letter_key.as_deref().unwrap_or_default())
    }
}
