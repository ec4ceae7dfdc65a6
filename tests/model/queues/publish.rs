//! The steps that publish.

use std::time::Duration;

use leveret::{Error, Overflow};

use super::World;
use super::inputs::{Draft, Properties, Slot, Way};
use crate::naive::{Job, Refusal, Seen};

impl World {
    fn compose(&mut self, way: Way, draft: Draft, properties: Properties) -> Seen {
        self.jobs += 1;
        let (exchange, key) = match way {
            Way::Straight(slot) => ("", self.queues[self.slots[slot].0].name()),
            Way::Handle | Way::Name => (self.exchanges[0].name(), draft.key),
        };
        Seen {
            job: Job { id: self.jobs, group: draft.group, weight: draft.weight },
            id: properties.id.map(Into::into),
            exchange: exchange.into(),
            key: key.into(),
            priority: properties.priority,
            ttl: properties.ttl,
            delay: properties.delay,
            deaths: Vec::new(),
            earlier_address: Default::default(),
            parking: None,
        }
    }

    pub fn publish(&mut self, way: Way, draft: Draft, properties: Option<Properties>) {
        let message = self.compose(way, draft, properties.unwrap_or_default());
        let (exchange, key, job) = (&self.exchanges[0], draft.key, message.job);
        let queue = |slot: usize| &self.queues[self.slots[slot].0];
        let outcome = match (way, properties) {
            (Way::Handle, None) => exchange.publish(key, job),
            (Way::Name, None) => self.broker.publish(exchange.name(), key, job),
            (Way::Straight(slot), None) => queue(slot).send(job),
            (_, Some(properties)) => {
                let mut builder = match way {
                    Way::Handle => exchange.message(key, job),
                    Way::Name => self.broker.message(exchange.name(), key, job),
                    Way::Straight(slot) => queue(slot).message(job),
                };
                if let Some(ttl) = properties.ttl {
                    builder = builder.ttl(Duration::from_secs(ttl));
                }
                if let Some(delay) = properties.delay {
                    builder = builder.delay(Duration::from_secs(delay));
                }
                if let Some(id) = properties.id {
                    builder = builder.id(id);
                }
                if properties.mandatory {
                    builder = builder.mandatory();
                }
                builder.priority(properties.priority).publish()
            }
        };
        match (outcome, self.naive.publish(&message, properties.is_some_and(|it| it.mandatory))) {
            (Ok(receipt), Ok(expected)) => assert_eq!(receipt, expected),
            (Err(refused), Err(reasons)) => {
                check_reason(refused.error(), &reasons);
                assert_eq!(refused.into_body(), job);
            }
            (outcome, expected) => panic!("got {outcome:?}, expected {expected:?}"),
        }
    }

    pub fn publish_batch(&mut self, slot: Option<Slot>, drafts: &[Draft]) {
        // A batch that waits for the disk comes in whole, ahead of the dead letters that it causes.
        let live = || self.naive.queues.iter().filter(|queue| !queue.deleted).map(|queue| &queue.options);
        let evicts = live().any(|it| it.overflow == Overflow::DropOldest && it.dead_letter.is_some());
        let most = if evicts && live().any(|it| it.durable) { 1 } else { usize::MAX };
        let drafts = &drafts[..drafts.len().min(most)];

        let compose = |draft: &Draft| {
            self.compose(slot.map_or(Way::Handle, Way::Straight), *draft, Properties::default())
        };
        let messages: Vec<_> = drafts.iter().map(compose).collect();
        let pairs: Vec<_> = messages.iter().map(|message| (message.key.clone(), message.job)).collect();
        let outcome = match slot {
            Some(slot) => self.queues[self.slots[slot].0].send_batch(pairs.iter().map(|(_, job)| *job)),
            None => self.exchanges[0].publish_batch(pairs.clone()),
        };

        let (mut queued, mut dropped, mut unroutable) = (0, 0, 0);
        for (index, message) in messages.iter().enumerate() {
            match self.naive.publish(message, false) {
                _ if self.naive.is_unsure => return,
                Ok(receipt) if receipt.is_unroutable() => unroutable += 1,
                Ok(receipt) => (queued, dropped) = (queued + receipt.queued, dropped + receipt.dropped),
                Err(reasons) => {
                    let stopped = outcome.unwrap_err();
                    check_reason(stopped.error(), &reasons);
                    return assert_eq!(
                        (stopped.published(), stopped.into_rest()),
                        (index, pairs[index..].into())
                    );
                }
            }
        }
        let receipt = outcome.unwrap();
        assert_eq!(
            (receipt.published, receipt.queued, receipt.dropped, receipt.unroutable),
            (drafts.len(), queued, dropped, unroutable)
        );
    }
}

fn check_reason(error: &Error, reasons: &[Refusal]) {
    let reason = match error {
        Error::Full { queue, .. } => Refusal::Full(queue.clone()),
        Error::TooHeavy { queue, .. } => Refusal::TooHeavy(queue.clone()),
        Error::Unroutable { .. } => Refusal::Unroutable,
        Error::Closed => Refusal::Closed,
        other => panic!("got {other:?}, expected one of {reasons:?}"),
    };
    assert!(reasons.contains(&reason), "got {reason:?}, expected one of {reasons:?}");
}
