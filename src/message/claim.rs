//! A stake in what becomes of a message, held by whoever has a copy elsewhere: a bridge, or a store.
//!
//! Each queue's copy holds the claim, and the claimant is dropped when the last lets go. Settling a
//! message drops it, so an ack costs nothing more. Whatever keeps a message past that point, or
//! drops it unsettled, calls [`Message::disclaimed`] or [`Message::tell_claimant`] first.
#![cfg_attr(not(feature = "amqp"), allow(dead_code))]

use std::sync::Arc;

use super::{DeathReason, Envelope, Message};

/// How a copy ended, if not as its consumer or its queue's policy meant it to.
pub(crate) enum Fate {
    /// It was parked or dead-lettered, for this reason.
    Failed(String),
    /// Its queue was deleted.
    Orphaned,
}

impl Fate {
    pub fn failed(queue: &str, reason: DeathReason, error: Option<&str>) -> Self {
        let error = error.map(|error| format!(": {error}")).unwrap_or_default();
        Self::Failed(format!("queue {queue:?} gave up on it ({reason}){error}"))
    }
}

/// `note` and `Drop` may run under a queue's locks, so they must run no user code.
pub(crate) trait Claimant: Send + Sync {
    fn note(&self, fate: Fate);

    /// Whether the claim stays with a copy that is parked or dead-lettered. Such a claimant hears no fate.
    fn outlasts_failure(&self) -> bool {
        false
    }
}

#[derive(Clone)]
pub(crate) struct Claim(Arc<dyn Claimant>);

impl Claim {
    pub fn new(claimant: Arc<dyn Claimant>) -> Self {
        Self(claimant)
    }
}

impl PartialEq for Claim {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Envelope {
    #[inline]
    pub fn is_claimed(&self) -> bool {
        cfg!(any(feature = "amqp", feature = "durable")) && self.properties().claim.is_some()
    }
}

impl<T> Message<T> {
    /// For a copy that is as good as settled, and may be kept for any length of time.
    #[inline]
    pub(crate) fn disclaimed(mut self) -> Self {
        self.disclaim();
        self
    }

    #[inline]
    pub(crate) fn disclaim(&mut self) {
        if self.envelope.is_claimed() {
            self.envelope.properties_mut().claim = None;
        }
    }

    /// Gives up the claim, if there is one, and says why.
    pub(crate) fn tell_claimant(&mut self, fate: impl FnOnce(&Self) -> Fate) {
        if self.envelope.is_claimed()
            && self.envelope.properties().claim.as_ref().is_some_and(|claim| !claim.0.outlasts_failure())
            && let Some(Claim(claimant)) = self.envelope.properties_mut().claim.take()
        {
            claimant.note(fate(self));
        }
    }
}
