//! Following bindings from an exchange to the queues that get a message.

use std::borrow::Borrow;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;

use super::{DEFAULT_EXCHANGE, ExchangeSpec, Topology};
use crate::error::Result;
use crate::message::Headers;
use crate::options::ExchangeKind;
use crate::routing::Target;

/// The answer of [`Topology::route`], kept so that its memory is reused.
#[derive(Default)]
pub(crate) struct Found {
    /// Each queue once, in the order in which queues are locked, then each foreign target, and then each exchange passed on the way.
    pub targets: Vec<Target>,
    /// Whether another key might have gone elsewhere.
    pub by_key: bool,
    /// Whether other headers might have.
    pub by_headers: bool,
    /// The queue that is among the targets as the tap of an exchange.
    pub tap: Option<Target>,
}

impl Found {
    pub fn queues(&self) -> impl Iterator<Item = Target> {
        self.targets.iter().copied().filter(|target| target.is_queue())
    }
}

impl Topology {
    /// The exchange must not be deleted. Fails only if it is `""` and the key names no queue.
    #[inline]
    pub fn route(
        &self,
        exchange: &ExchangeSpec,
        key: &str,
        headers: &dyn Borrow<Headers>,
        found: &mut Found,
    ) -> Result<()> {
        self.route_watched(exchange, key, headers, found, |_, _| {})
    }

    /// Also tells `watch` the id of each exchange on the way, and the targets that its bindings match.
    #[inline]
    pub(super) fn route_watched(
        &self,
        exchange: &ExchangeSpec,
        key: &str,
        headers: &dyn Borrow<Headers>,
        found: &mut Found,
        mut watch: impl FnMut(usize, &[Target]),
    ) -> Result<()> {
        found.targets.clear();
        (found.by_key, found.by_headers, found.tap) = (false, false, None);
        if exchange.id == DEFAULT_EXCHANGE {
            found.by_key = true;
            let id = self.queue_id(key)?;
            self.queues[id].is_routed_by_name.store(true, Relaxed);
            found.targets.push(Target::queue(id));
            return Ok(());
        }
        self.step(exchange.id, key, headers, found, &mut watch);
        if found.targets.iter().any(|target| target.is_exchange()) {
            self.follow_exchanges(exchange.id, key, headers, found, &mut watch);
        }
        if found.targets.len() > 1 {
            found.targets.sort_unstable();
            found.targets.dedup();
        }
        Ok(())
    }

    /// Appends what one exchange's bindings match or, if none does, its alternate.
    #[inline]
    fn step(
        &self,
        id: usize,
        key: &str,
        headers: &dyn Borrow<Headers>,
        found: &mut Found,
        watch: &mut impl FnMut(usize, &[Target]),
    ) {
        let exchange = &self.exchanges[id];
        let options = &exchange.spec.options;
        found.by_key |= matches!(options.kind, ExchangeKind::Direct | ExchangeKind::Topic);
        found.by_headers |= options.kind == ExchangeKind::Headers;
        let before = found.targets.len();
        exchange.index.find(key, headers, &mut found.targets);
        watch(id, &found.targets[before..]);
        if found.targets.len() == before {
            found.targets.extend(self.alternate_of(&exchange.spec));
        }
        found.targets.extend(exchange.retained);
        exchange.remembered.iter().for_each(|remembered| remembered.find(key, headers, &mut found.targets));
        // The other processes route it onward themselves, so a second tap would be a second copy.
        if let Some(tap) = exchange.tap.filter(|_| found.tap.is_none()) {
            found.targets.push(tap);
            found.tap = Some(tap);
        }
    }

    /// Says in words why a dead letter reached no queue.
    pub fn why_no_route(&self, exchange: &str, key: &str) -> String {
        if exchange.is_empty() {
            format!("the dead-letter queue {key:?} does not exist")
        } else if self.exchange(exchange).is_err() {
            format!("the dead-letter exchange {exchange:?} does not exist")
        } else {
            format!("the dead-letter exchange {exchange:?} routes key {key:?} to no queue")
        }
    }

    /// As an alternate, `""` is an exchange with no bindings, which is how RabbitMQ treats it.
    pub(super) fn alternate_of(&self, exchange: &ExchangeSpec) -> Option<Target> {
        self.exchange_ids.get(exchange.options.alternate.as_deref()?).copied().map(Target::exchange)
    }

    /// Adds what each exchange among the targets leads to, visiting none twice.
    fn follow_exchanges(
        &self,
        origin: usize,
        key: &str,
        headers: &dyn Borrow<Headers>,
        found: &mut Found,
        watch: &mut impl FnMut(usize, &[Target]),
    ) {
        let mut visited = HashSet::from_iter([origin]);
        let mut next = 0;
        while let Some(&target) = found.targets.get(next) {
            if target.is_exchange() && visited.insert(target.id()) {
                self.step(target.id(), key, headers, found, watch);
            }
            next += 1;
        }
        found.targets.retain(|target| *target != Target::exchange(origin));
    }
}
