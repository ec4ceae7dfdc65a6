//! Durable queues behave as the others do, and a restart changes nothing in them but their books.

use std::time::Duration;

use leveret::Broker;

use super::inputs::{self, Plan, SLOTS};
use super::receive::Reader;
use super::{World, bind, play, start};
use crate::check;
use crate::naive::Outcome;

#[test]
fn durable_queues_behave_as_the_naive_model_does_across_restarts() {
    check(16, inputs::durable_cases(), |case| {
        let folder = tempfile::tempdir().unwrap();
        play(case, Broker::builder().storage(folder.path()));
    });
}

impl World {
    pub fn restart(&mut self) {
        while let Some(held) = self.held.pop() {
            self.settle_held(held, Outcome::Drop);
        }
        if self.naive.is_unsure {
            return;
        }
        let plans: Vec<_> = (self.slots.iter())
            .map(|(id, reader)| {
                let prefetch = if let Reader::Consumer(_, limit) = reader { Some(*limit) } else { None };
                Plan { options: self.naive.queues[*id].options.clone(), prefetch, bindings: vec![(0, "#")] }
            })
            .collect();
        (0..SLOTS).rev().filter(|slot| !plans[*slot].options.durable).for_each(|slot| self.delete(slot));
        self.broker.shutdown(Duration::ZERO);

        (self.broker, self.exchanges) = start(&self.builder);
        self.naive.closed = false;
        for (slot, plan) in plans.iter().enumerate() {
            if plan.options.durable {
                let (id, queue) = (self.slots[slot].0, self.declare_for_real(slot, &plan.options));
                (self.slots[slot].1, self.queues[id]) = (Reader::new(&queue, plan.prefetch), queue);
                self.naive.queues[id].restart();
                // A closed queue evicts nothing, and nothing promises where its excess goes once it is restored.
                self.naive.is_unsure |= self.naive.queues[id].has_excess();
            } else {
                let declared = self.declare(slot, plan);
                self.slots.insert(slot, declared);
            }
        }
        for ((exchange, queue, binding), mapping) in self.naive.links() {
            let (id, _) = self.slots.iter().find(|(id, _)| self.queues[*id].name() == queue.name()).unwrap();
            let exchange = self.exchanges.iter().find(|handle| handle.name() == exchange).unwrap();
            bind(&self.queues[*id], exchange, binding, mapping).unwrap();
        }
    }
}
