//! What a bridge needs to follow a broker from outside.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::Hub;
use crate::routing::Binding;
use crate::stats::LinkInfo;
use crate::sync::Ticket;
use crate::timer::{Caller, Deadline};

impl Hub {
    pub fn is_draining(&self) -> bool {
        self.drains.load(Relaxed) > 0
    }

    pub fn list_link(&self, link: &Arc<Mutex<LinkInfo>>) {
        let mut links = self.links.lock();
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(link));
    }

    /// Waits for a condition that only a change of topology, or something that is followed by
    /// [`Self::wake_followers`], can make true. Returns `false` if `timeout` passes first.
    pub async fn until(&self, caller: Caller, timeout: Duration, holds: impl Fn() -> bool) -> bool {
        struct Place<'a>(&'a Hub, Option<Ticket>);

        impl Drop for Place<'_> {
            fn drop(&mut self) {
                let _unused = self.1.and_then(|ticket| self.0.followers.lock().leave(ticket));
            }
        }

        let mut place = Place(self, None);
        let poll = |waker: &Waker| {
            let waker = waker.clone();
            let _unused = self.followers.lock().sleep(&mut place.1, waker, ());
            if holds() { Poll::Ready(()) } else { Poll::Pending }
        };
        Deadline::new(&self.services.clocks, timeout).wait(caller, poll).await.is_some()
    }

    pub fn has_bindings(&self, exchange: &str) -> bool {
        self.read(|topology| {
            topology.exchange(exchange).is_ok_and(|node| !node.bindings.is_empty() || node.retained.is_some())
        })
    }

    /// What `view`, which must run no user code, makes of each binding but the tap's. An exchange that
    /// retains counts as bound by `#`.
    pub fn bindings_from<V: Eq + Hash>(&self, exchange: &str, view: impl Fn(&Binding) -> V) -> HashSet<V> {
        self.read(|topology| {
            let Ok(node) = topology.exchange(exchange) else { return HashSet::default() };
            let local = node.bindings.iter().filter(|(target, _)| node.tap != Some(**target));
            let every_key = node.retained.map(|_| Binding::from("#"));
            local.flat_map(|(_, bindings)| bindings).chain(&every_key).map(view).collect()
        })
    }
}
