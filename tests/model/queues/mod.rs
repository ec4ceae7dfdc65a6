//! Queues with every mix of options give what the naive model gives, and keep the same books.

mod declare;
mod handle;
pub mod inputs;
mod publish;
mod receive;
#[cfg(feature = "durable")]
mod restart;

use std::time::Duration;

use leveret::{
    Binding, Broker, BrokerBuilder, Error, Exchange, ExchangeKind, ManualClock, Message, Queue, Resource,
};
use proptest::sample::Index;

use crate::check;
use crate::naive::{self, ExchangeOptions, Id, Job, Options, Seen};
pub use declare::with_options;
use inputs::{Case, EXCHANGES, Plan, Slot, Step};
pub(crate) use receive::settle;
use receive::{Held, Reader};

#[test]
fn every_mix_of_options_behaves_as_the_naive_model_does() {
    check(600, inputs::cases(), |case| play(case, Broker::builder()));
}

struct World {
    #[cfg(feature = "durable")]
    builder: BrokerBuilder,
    broker: Broker,
    clock: ManualClock,
    exchanges: [Exchange<Job>; 2],
    naive: naive::Broker,
    /// Every queue that there has been, by id.
    queues: Vec<Queue<Job>>,
    /// The queue in each slot, with its one reader.
    slots: Vec<(Id, Reader)>,
    held: Vec<Held>,
    jobs: usize,
}

fn play(case: Case, builder: BrokerBuilder) {
    let mut world = World::new(builder);
    for (slot, plan) in case.queues.iter().enumerate() {
        let declared = world.declare(slot, plan);
        world.slots.push(declared);
    }
    for step in case.steps {
        world.step(step);
        if world.naive.is_unsure || world.naive.queues.iter().any(naive::Queue::may_reroute) {
            return world.check_balance();
        }
        if case.audits_every_step {
            world.audit();
        }
    }
    world.audit();
    for (queue, naive) in world.queues.iter().zip(&mut world.naive.queues) {
        if !naive.options.temporary {
            assert_eq!(see_all(&queue.take_all()), naive.take(true));
        }
    }
}

impl World {
    fn new(builder: BrokerBuilder) -> Self {
        let (clock, mut naive) = (ManualClock::new(), naive::Broker::default());
        let builder = builder.clock(clock.clone()).publish_timeout(Duration::ZERO);
        let (broker, exchanges) = start(&builder);
        let options = ExchangeOptions { kind: ExchangeKind::Topic, alternate: None, auto_delete: false };
        naive.topology.exchanges.extend(EXCHANGES.map(|name| (name.into(), options.clone())));
        let (queues, slots, held) = Default::default();
        Self {
            #[cfg(feature = "durable")]
            builder,
            broker,
            clock,
            exchanges,
            naive,
            queues,
            slots,
            held,
            jobs: 0,
        }
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Declare(..) if self.naive.closed => {
                assert!(matches!(self.broker.queue::<Job>("late").declare(), Err(Error::Closed)));
            }
            Step::Declare(slot, plan) => {
                self.delete(slot);
                let declared = self.declare(slot, &plan);
                self.slots.insert(slot, declared);
            }
            Step::Bind(slot, binding) => self.bind(self.slots[slot].0, binding, None),
            Step::BindMap(slot, binding, group) => self.bind(self.slots[slot].0, binding, Some(group)),
            Step::Unbind(index) => self.unbind(index),
            Step::Publish(way, draft, properties) => self.publish(way, draft, properties),
            Step::PublishBatch(slot, drafts) => self.publish_batch(slot, &drafts),
            Step::Receive(slot, max) => self.receive(slot, max),
            Step::Settle(index, outcome) => self.settle(index, outcome),
            Step::Handle(slot, outcomes) => self.handle(slot, &outcomes),
            Step::Split(index) => self.split(index),
            Step::Get(slot) | Step::Purge(slot) | Step::TakeAll(slot) if self.hides_messages(slot) => {}
            Step::Get(slot) => self.get(slot),
            Step::Purge(slot) => self.compare(slot, |real| real.purge().unwrap(), |naive| naive.purge()),
            Step::Replay(slot) => self.compare(slot, Queue::replay_parked, |naive| naive.replay_parked()),
            Step::TakeParked(slot) => {
                self.compare(slot, |real| see_all(&real.take_parked()), |naive| naive.take(false));
            }
            Step::TakeAll(slot) => {
                self.compare(slot, |real| see_all(&real.take_all()), |naive| naive.take(true))
            }
            Step::Cancel(slot, id) => {
                // Nothing promises an order, and a message that is due may join the back meanwhile.
                let sorted =
                    |mut messages: Vec<Seen>| (messages.sort_by_key(|it| format!("{it:?}")), messages).1;
                self.compare(
                    slot,
                    |real| sorted(see_all(&real.cancel(id).unwrap())),
                    |naive| sorted(naive.cancel(id)),
                );
            }
            Step::Redrive(slot) => {
                let id = self.slots[slot].0;
                let (count, expected) = (self.queues[id].redrive(), self.naive.redrive(id));
                assert!(count == expected || self.naive.is_unsure, "{count} redriven, not {expected}");
            }
            Step::SetPaused(slot, paused) => {
                let real = if paused { Queue::pause } else { Queue::resume };
                self.compare(slot, real, |naive| naive.set_paused(paused));
            }
            Step::Tick => {
                // In two parts, so that dead letters that wait for room are tried between whole seconds.
                [950, 50].into_iter().for_each(|millis| self.clock.advance(Duration::from_millis(millis)));
                self.naive.tick();
            }
            Step::Close => {
                self.broker.close();
                self.naive.close();
            }
            #[cfg(feature = "durable")]
            Step::Restart => self.restart(),
        }
    }

    fn compare<R: PartialEq + std::fmt::Debug>(
        &mut self,
        slot: Slot,
        real: impl FnOnce(&Queue<Job>) -> R,
        naive: impl FnOnce(&mut naive::Queue) -> R,
    ) {
        let id = self.slots[slot].0;
        assert_eq!(real(&self.queues[id]), naive(&mut self.naive.queues[id]));
        self.naive.carry_letters();
    }

    /// The listener of a large temporary queue may take messages ahead, out of anyone else's reach.
    fn hides_messages(&self, slot: Slot) -> bool {
        let (id, reader) = &self.slots[slot];
        let options = &self.naive.queues[*id].options;
        options.temporary && options.capacity >= 64 && matches!(reader, Reader::Listener(_))
    }

    fn declare(&mut self, slot: Slot, Plan { options, prefetch, bindings }: &Plan) -> (Id, Reader) {
        let queue = self.declare_for_real(slot, options);
        let (id, reader) =
            (self.naive.declare(queue.name(), options.clone()), Reader::new(&queue, *prefetch));
        self.queues.push(queue);
        bindings.iter().for_each(|binding| self.bind(id, *binding, None));
        (id, reader)
    }

    fn declare_for_real(&self, slot: Slot, options: &Options) -> Queue<Job> {
        let builder = match options.temporary {
            true => self.broker.temporary_queue(),
            false => self.broker.queue(format!("q{slot}")),
        };
        let builder = with_options(builder, options, |job| *job);
        #[cfg(feature = "durable")]
        let builder = if options.durable { builder.durable() } else { builder };
        builder.declare().unwrap()
    }

    fn delete(&mut self, slot: Slot) {
        let (id, reader) = self.slots.remove(slot);
        let count = self.naive.delete(id);
        if !self.naive.queues[id].options.temporary {
            assert_eq!(self.broker.delete_queue(self.queues[id].name()).unwrap(), count);
        }
        // This is what deletes a temporary queue.
        drop(reader);
    }

    fn bind(&mut self, id: Id, (exchange, pattern): (usize, &str), mapping: Option<u8>) {
        let (queue, exchange) = (&self.queues[id], &self.exchanges[exchange]);
        assert_eq!(bind(queue, exchange, pattern.into(), mapping).is_err(), self.naive.closed);
        if !self.naive.closed {
            self.naive.bind(
                (exchange.name().into(), Resource::Queue(queue.name().into()), pattern.into()),
                mapping,
            );
        }
    }

    fn unbind(&mut self, index: Index) {
        let topology = &mut self.naive.topology;
        if !topology.bindings.is_empty() {
            let (source, queue, binding) = index.get(&topology.bindings).clone();
            self.broker.unbind(queue.name(), &source, &binding).unwrap();
            topology.unbind(&source, &queue, &binding);
        }
    }

    fn audit(&self) {
        self.check_balance();
        for (queue, naive) in self.queues.iter().zip(&self.naive.queues) {
            let mut expected = naive.stats();
            expected.consumers = usize::from(!naive.deleted);
            assert_eq!(queue.stats(), expected, "the books of {}", queue.name());
        }
        let is_idle = self.naive.queues.iter().all(|queue| queue.deleted || queue.is_idle());
        assert_eq!(self.broker.wait_idle(Duration::ZERO).is_ok(), is_idle);
    }

    fn check_balance(&self) {
        for stats in self.queues.iter().map(Queue::stats) {
            let lost = stats.discarded + stats.expired + stats.dropped + stats.purged;
            let lost = lost + stats.cancelled + stats.duplicates;
            let kept = stats.dead_lettered + stats.taken + stats.redriven + stats.held() as u64;
            assert_eq!(stats.accepted, stats.acked + lost + kept, "{stats:?}");
        }
    }
}

fn start(builder: &BrokerBuilder) -> (Broker, [Exchange<Job>; 2]) {
    let broker = builder.clone().build().unwrap();
    let exchanges = EXCHANGES.map(|name| broker.exchange(name).declare(ExchangeKind::Topic).unwrap());
    (broker, exchanges)
}

fn bind(
    queue: &Queue<Job>,
    exchange: &Exchange<Job>,
    binding: Binding,
    mapping: Option<u8>,
) -> leveret::Result<()> {
    match mapping {
        Some(group) => queue.bind_map(exchange, binding, move |job| naive::map(group, job)),
        None => queue.bind(exchange, binding),
    }
}

fn see(message: &Message<Job>) -> Seen {
    Seen {
        job: *message.body(),
        id: message.id().map(Into::into),
        exchange: message.exchange().into(),
        key: message.routing_key().into(),
        priority: message.priority(),
        ttl: message.ttl().map(|ttl| ttl.as_secs()),
        delay: message.delay().map(|delay| delay.as_secs()),
        deaths: message.deaths().iter().map(|it| (it.queue.to_string(), it.reason, it.count)).collect(),
        earlier_address: Default::default(),
        parking: message.parking().map(|parking| (parking.reason, parking.obstacle, parking.attempts)),
    }
}

fn see_all(messages: &[Message<Job>]) -> Vec<Seen> {
    messages.iter().map(see).collect()
}
