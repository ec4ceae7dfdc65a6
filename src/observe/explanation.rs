//! An [`Explanation`] as text.

use std::fmt;

use super::printable;
use crate::routing::BindingInfo;
use crate::topology::{Explanation, Hop};

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {:?} to exchange {:?} reaches ", self.key, self.exchange)?;
        let names: Vec<_> = self.queues.iter().map(|queue| format!("{queue:?}")).collect();
        match names.len() {
            0 => write!(f, "no queue")?,
            1 => write!(f, "1 queue: {}", names[0])?,
            count => write!(f, "{count} queues: {}", names.join(", "))?,
        }
        self.hops.iter().try_for_each(|hop| write_hop(f, hop))
    }
}

fn write_hop(f: &mut fmt::Formatter<'_>, hop: &Hop) -> fmt::Result {
    write!(f, "\n  exchange {:?} ({})", hop.exchange, hop.kind)?;
    for (verb, bindings) in [("matches", &hop.matched), ("misses", &hop.missed)] {
        for BindingInfo { binding, destination, .. } in bindings {
            let condition = printable(&binding.to_string());
            write!(f, "\n    {verb:<8} {} -> {destination}", super::or_quotes(&condition))?;
        }
    }
    match hop.missed_count - hop.missed.len() {
        0 if hop.matched.is_empty() && hop.missed.is_empty() => write!(f, "\n    has no bindings")?,
        0 => {}
        more => write!(f, "\n    misses   {more} more")?,
    }
    let Some(alternate) = &hop.alternate else { return Ok(()) };
    match hop.alternate_is_missing {
        true => write!(f, "\n    nothing matches, and its alternate {alternate:?} does not exist"),
        false => write!(f, "\n    nothing matches, so its alternate {alternate:?} is tried"),
    }
}
