//! The one way in: prepare, lock every destination, ask each, push to all or to none, and unlock.
//! Admission itself never waits.

use std::iter;
use std::sync::Arc;

use super::offer::{Action, AnyOffer, Origin, Refusal};
use super::outgoing::Outgoing;
use super::plan::Plan;
use super::reserved::Reserved;
use super::route::{Destination, Route};
use crate::message::Envelope;
use crate::queue::Verdict;
use crate::stats::Receipt;
use crate::sync::Deferred;
use crate::topology::Hub;

/// One try at admitting one message.
pub(super) struct Admission<'a, T: Send + 'static> {
    pub hub: &'a Hub,
    pub route: &'a Arc<Route<T>>,
    pub envelope: &'a Envelope,
    pub origin: Origin<'a>,
    pub skips_tap: bool,
    /// Whether the publish fails unless a queue gets the message.
    pub is_mandatory: bool,
    /// Whether a full queue ends the publish, so that any clone would be made in vain.
    pub is_only_try: bool,
    /// Needed only for a route with several queues of the message's type.
    pub clone: Option<fn(&T) -> T>,
    /// Gets a publisher's message if the message must reach the disk first, or follows one that must.
    pub reserved: &'a mut Reserved<T>,
}

impl<T: Send + 'static> Admission<'_, T> {
    /// The caller must run `deferred`, and clear a message that was admitted.
    pub fn admit(mut self, message: &mut Outgoing<T>, deferred: &mut Deferred) -> Result<Receipt, Refusal> {
        let mut plan = Plan::default();
        if let Origin::Holder { published } = self.origin {
            plan.now = Some(published);
        }
        plan.prepare_queues(self.route, self.route.tap.filter(|_| self.skips_tap), self.envelope, message)?;
        self.split_logs(&plan)?;
        if self.is_only_try && self.route.destinations.len() > 1 {
            self.check_for_full_queue(&plan)?;
        }
        plan.prepare_foreign(self.route, self.envelope, message)?;
        if plan.queues > 1 {
            message.clone_for(plan.queues, self.clone.expect("whoever routes to several queues can clone"));
        }
        let (receipt, action) = plan.with_offers(self.route, message, deferred, |plan, offers| {
            let receipt = self.check(plan, offers)?;
            let action = self.involve_store(plan)?;
            plan.apply(action, offers, self.envelope);
            Ok::<_, Refusal>((receipt, action))
        })?;
        if action == Action::Reserve {
            self.reserved.push(self.route, self.envelope, message, plan);
        }
        Ok(receipt)
    }

    /// Splits a log that cannot hold the message. The route is then out of date.
    #[inline]
    fn split_logs(&self, plan: &Plan) -> Result<(), Refusal> {
        for step in &plan.steps {
            if let Destination::Queue(log) = &self.route.destinations[step.position]
                && log.must_split_for(&step.stamp, self.envelope)
            {
                self.hub.change(|editor| editor.split_log(&**log));
                return Err(Refusal::Stale);
            }
        }
        Ok(())
    }

    fn check_for_full_queue(&self, plan: &Plan) -> Result<(), Refusal> {
        for step in &plan.steps {
            if let Destination::Queue(queue) = &self.route.destinations[step.position]
                && queue.update(|guard| {
                    guard.would_block(step.stamp.need()) && guard.verdict_on_id(self.envelope).is_none()
                })
            {
                return Err(Refusal::Full(queue.erased(), step.stamp.need()));
            }
        }
        Ok(())
    }

    #[inline]
    fn check(&mut self, plan: &mut Plan, offers: &mut [AnyOffer<'_, T>]) -> Result<Receipt, Refusal> {
        let mut receipt = Receipt { filtered: plan.filtered, ..Receipt::default() };
        for (offer, step) in iter::zip(offers, &mut plan.steps) {
            step.verdict = offer.check(&step.stamp, self.envelope, &mut self.origin)?;
            match step.verdict {
                Verdict::Take => receipt.queued += offer.receivers(),
                Verdict::Duplicate => receipt.duplicates += 1,
                Verdict::Drop | Verdict::Wait => receipt.dropped += 1,
            }
        }
        let has_failed = match self.origin {
            Origin::DeadLetter { .. } => receipt.queued == 0,
            Origin::Holder { .. } => false,
            Origin::Publisher(_) => self.is_mandatory && !receipt.has_reached_a_queue(),
        };
        if has_failed {
            plan.steps.clear();
        }
        Ok(receipt)
    }

    #[inline]
    fn involve_store(&mut self, plan: &mut Plan) -> Result<Action, Refusal> {
        let has_records = plan.stored().next().is_some();
        match (&self.origin, &self.hub.services.storage) {
            (Origin::Publisher(_), _)
                if has_records || !self.reserved.is_empty() && !plan.steps.is_empty() =>
            {
                return Ok(Action::Reserve);
            }
            (Origin::Holder { .. }, Some(storage)) if has_records => {
                let mut ids = storage.transfer(plan.take_records().collect(), None)?;
                plan.set_record_ids(&mut ids);
            }
            // A letter that only queues in memory take keeps its record. See `KeptRecord`.
            (Origin::DeadLetter { stored_as }, Some(storage))
                if has_records
                    || stored_as.is_some() && !plan.steps.is_empty() && !self.envelope.has_upstream() =>
            {
                let mut ids = storage.transfer(plan.take_records().collect(), *stored_as)?;
                plan.set_record_ids(&mut ids);
            }
            _ => {}
        }
        Ok(Action::Push)
    }
}
