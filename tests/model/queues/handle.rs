//! The step that runs an async handler.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use leveret::Failure;

use super::inputs::Slot;
use super::{World, see};
use crate::naive::Outcome;

/// What a handler returns to bring `outcome` about, and the outcome that this really has.
fn result_for(outcome: Outcome) -> (Result<(), Failure>, Outcome) {
    let failure = match outcome {
        Outcome::Ack => return (Ok(()), outcome),
        Outcome::Drop => return (Err("any error".into()), Outcome::Retry),
        Outcome::Requeue => Failure::retry_after(Duration::ZERO, "failed"),
        Outcome::Retry => Failure::retry("failed"),
        Outcome::RetryAfter(wait) => Failure::retry_after(Duration::from_secs(wait), "failed"),
        Outcome::Postpone(wait) => Failure::postpone(Duration::from_secs(wait)),
        Outcome::Reject => Failure::reject("failed"),
        Outcome::Discard => Failure::discard("failed"),
    };
    (Err(failure), outcome)
}

impl World {
    pub fn handle(&mut self, slot: Slot, outcomes: &[Outcome]) {
        let id = self.slots[slot].0;
        // A temporary queue allows one consumer, and a restored queue may make a task wait for the disk.
        if self.naive.queues[id].options.temporary || self.naive.queues[id].is_restored {
            return;
        }
        let seen = RefCell::new(Vec::new());
        let handlers = self.queues[id].handle_async(2, async |message| {
            seen.borrow_mut().push((see(message), message.attempt()));
            result_for(outcomes[seen.borrow().len() - 1]).0
        });
        let enough =
            poll_fn(|_| if seen.borrow().len() == outcomes.len() { Poll::Ready(()) } else { Poll::Pending });
        block_on(poll_once(handlers.unwrap().run_until(enough)));

        let mut expected = Vec::new();
        for outcome in outcomes {
            let Some(loan) = self.naive.queues[id].lend() else { break };
            self.naive.queues[id].admit_overdue();
            expected.push((loan.0.clone(), loan.2));
            self.settle_naively(id, &[loan], result_for(*outcome).1);
        }
        if !self.naive.is_unsure {
            assert_eq!(seen.into_inner(), expected);
        }
    }
}
