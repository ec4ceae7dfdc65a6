//! The steps that receive and settle.

use std::time::Duration;

use leveret::{Batch, Consumer, Delivery, Listener, Queue, RecvError};
use proptest::sample::Index;

use super::inputs::Slot;
use super::{World, see, see_all};
use crate::naive::{Id, Job, Outcome, Seen};

pub enum Reader {
    /// With its prefetch limit, or 0 for none.
    Consumer(Consumer<Job>, usize),
    Listener(Listener<Job>),
}

impl Reader {
    pub fn new(queue: &Queue<Job>, prefetch: Option<usize>) -> Self {
        match prefetch {
            Some(limit) => Self::Consumer(queue.subscribe().unwrap().prefetch(limit), limit),
            None => Self::Listener(queue.listen().unwrap()),
        }
    }
}

/// A message as the model lent it, with its place and attempt.
type Loan = (Seen, u64, u32);

/// Deliveries that have yet to be settled.
pub struct Held {
    queue: Id,
    counts_against_prefetch: bool,
    loans: Vec<Loan>,
    form: Form,
}

enum Form {
    One(Delivery<Job>),
    Many(Batch<Job>),
}

/// A delivery and a batch settle by the same names.
macro_rules! settle {
    ($held:expr, $outcome:expr) => {
        match $outcome {
            Outcome::Ack => $held.ack(),
            Outcome::Requeue => $held.requeue(),
            Outcome::Retry => $held.retry(),
            Outcome::RetryAfter(wait) => $held.retry_after(Duration::from_secs(wait)),
            Outcome::Postpone(wait) => $held.postpone(Duration::from_secs(wait)),
            Outcome::Reject => $held.reject(),
            Outcome::Discard => $held.discard(),
            Outcome::Drop => drop($held),
        }
    };
}
pub(crate) use settle;

impl World {
    pub fn receive(&mut self, slot: Slot, max: Option<usize>) {
        let (id, wanted) = (self.slots[slot].0, max.map_or(1, |max| max.max(1)));
        let may_be_short = self.hides_messages(slot);
        match &mut self.slots[slot].1 {
            Reader::Consumer(consumer, limit) => {
                let ours = self.held.iter().filter(|held| held.queue == id && held.counts_against_prefetch);
                let out: usize = ours.map(|held| held.loans.len()).sum();
                let wanted = if *limit == 0 { wanted } else { wanted.min(*limit - out) };
                let received = match max {
                    Some(max) => consumer.recv_batch_timeout(max, Duration::ZERO).map(Form::Many),
                    None => consumer.try_recv().map(Form::One),
                };
                self.hold(id, wanted, received, true);
            }
            Reader::Listener(listener) => {
                let received = match max {
                    Some(max) => listener.recv_batch_timeout(max, Duration::ZERO),
                    None => listener.try_recv().map(|message| vec![message]),
                };
                // A batch ends with what the listener had taken ahead.
                let wanted = received
                    .as_ref()
                    .ok()
                    .filter(|_| may_be_short)
                    .map_or(wanted, |got| got.len().min(wanted));
                if let Some((messages, loans)) = self.lend(id, wanted, received, true) {
                    assert_eq!(see_all(&messages), Vec::from_iter(loans.iter().map(|loan| loan.0.clone())));
                    self.settle_naively(id, &loans, Outcome::Ack);
                }
            }
        }
    }

    pub fn get(&mut self, slot: Slot) {
        let id = self.slots[slot].0;
        self.hold(id, 1, self.queues[id].try_recv().map(Form::One), false);
    }

    /// Takes up to `wanted` messages from the model, and checks the error if leveret gave none.
    fn lend<R>(
        &mut self,
        id: Id,
        wanted: usize,
        received: Result<R, RecvError>,
        acks_at_once: bool,
    ) -> Option<(R, Vec<Loan>)> {
        let naive = &mut self.naive.queues[id];
        let refills = naive.options.durable && !(acks_at_once && naive.options.ordered);
        let mut loans: Vec<_> = std::iter::from_fn(|| naive.lend()).take(wanted).collect();
        naive.admit_overdue();
        // A durable queue goes on filling a batch, with the messages that the batch has made room for.
        while let Some(loan) = (refills && loans.len() < wanted).then(|| naive.lend()).flatten() {
            loans.push(loan);
            loans.extend(std::iter::from_fn(|| naive.lend()).take(wanted - loans.len()));
            naive.admit_overdue();
        }
        if let Err(error) = &received {
            assert_eq!(loans, [], "got {error:?}");
            assert_eq!(*error == RecvError::Closed, naive.has_ended(), "got {error:?}");
        }
        Some((received.ok()?, loans))
    }

    fn hold(
        &mut self,
        queue: Id,
        wanted: usize,
        received: Result<Form, RecvError>,
        counts_against_prefetch: bool,
    ) {
        if let Some((form, loans)) = self.lend(queue, wanted, received, false) {
            self.keep(Held { queue, counts_against_prefetch, loans, form });
        }
    }

    fn keep(&mut self, held: Held) {
        let loans = held.loans.iter();
        match &held.form {
            Form::One(delivery) => {
                let expected: Vec<_> = loans.map(|(message, _, attempt)| (message, *attempt)).collect();
                assert_eq!(vec![(&see(delivery), delivery.attempt())], expected);
            }
            Form::Many(batch) => {
                let shown =
                    batch.messages().map(|it| (**it.body(), it.routing_key().to_owned(), it.attempt()));
                let expected =
                    loans.map(|(message, _, attempt)| (message.job, message.key.clone(), *attempt));
                assert_eq!(Vec::from_iter(shown), Vec::from_iter(expected));
            }
        }
        self.held.push(held);
    }

    fn pick(&mut self, index: Index) -> Option<Held> {
        (!self.held.is_empty()).then(|| self.held.remove(index.index(self.held.len())))
    }

    pub fn split(&mut self, index: Index) {
        match self.pick(index) {
            Some(Held { queue, counts_against_prefetch, loans, form: Form::Many(batch) }) => {
                for (delivery, loan) in batch.into_iter().zip(loans) {
                    self.keep(Held {
                        queue,
                        counts_against_prefetch,
                        loans: vec![loan],
                        form: Form::One(delivery),
                    });
                }
            }
            other => self.held.extend(other),
        }
    }

    pub fn settle(&mut self, index: Index, outcome: Outcome) {
        if let Some(held) = self.pick(index) {
            self.settle_held(held, outcome);
        }
    }

    pub fn settle_held(&mut self, held: Held, outcome: Outcome) {
        match held.form {
            Form::One(delivery) => settle!(delivery, outcome),
            Form::Many(batch) => settle!(batch, outcome),
        }
        self.settle_naively(held.queue, &held.loans, outcome);
    }

    pub fn settle_naively(&mut self, id: Id, loans: &[Loan], outcome: Outcome) {
        let naive = &mut self.naive.queues[id];
        loans.iter().for_each(|(_, place, _)| naive.settle(*place, outcome));
        naive.tidy();
        self.naive.carry_letters();
    }
}
