//! Every publish reaches the queues that the naive rules name, while bindings come and go.

mod inputs;

use leveret::{Binding, Broker, Error, ExchangeKind, Headers, Queue, Resource};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::check;
use crate::naive::{ExchangeOptions, Topology};

#[test]
fn topic_patterns_match_as_the_naive_matcher_does() {
    check(150, inputs::topics(), play);
}

#[test]
fn header_matches_match_as_the_naive_matcher_does() {
    check(100, inputs::headers(), play);
}

#[test]
fn graphs_of_exchanges_route_as_the_naive_walk_does() {
    check(150, inputs::graphs(), play);
}

/// Steps draw on a few messages, so that the same key meets the route cache before and after a change.
#[derive(Clone, Debug)]
struct Case {
    messages: Vec<(String, Headers)>,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Declare(String, ExchangeOptions),
    Bind(String, Resource, Binding),
    /// One of the bindings in force.
    Unbind(Index),
    /// A deleted queue is declared again at once.
    Delete(Resource),
    /// Publishes every message of the case.
    Publish(String),
}

const QUEUES: [&str; 6] = ["q0", "q1", "q2", "q3", "q4", "q5"];

struct World {
    broker: Broker,
    queues: Vec<Queue<usize>>,
    naive: Topology,
}

fn play(Case { messages, steps }: Case) {
    let broker = Broker::new();
    let queues = QUEUES.iter().map(|name| broker.queue(*name).declare().unwrap()).collect();
    let mut world = World { broker, queues, naive: Topology::default() };
    for step in steps {
        match step {
            Step::Declare(name, options) => world.declare(name, options),
            Step::Bind(source, destination, binding) => world.bind(&source, &destination, &binding),
            Step::Unbind(index) => world.unbind(index),
            Step::Delete(resource) => world.delete(&resource),
            Step::Publish(exchange) => {
                messages.iter().for_each(|(key, headers)| world.publish(&exchange, key, headers));
            }
        }
    }
    world.compare_listings();
}

impl World {
    fn declare(&mut self, name: String, options: ExchangeOptions) {
        let mut builder = self.broker.exchange::<usize>(&name);
        if let Some(alternate) = &options.alternate {
            builder = builder.alternate(alternate);
        }
        if options.auto_delete {
            builder = builder.auto_delete();
        }
        let outcome = builder.declare(options.kind);
        if *self.naive.exchanges.entry(name).or_insert_with(|| options.clone()) == options {
            outcome.unwrap();
        } else {
            assert!(matches!(outcome, Err(Error::Conflict { .. })), "{outcome:?}");
        }
    }

    fn bind(&mut self, source: &str, destination: &Resource, binding: &Binding) {
        let exists = |name: &str| self.naive.exchanges.contains_key(name);
        let (outcome, has_destination) = match destination {
            Resource::Exchange(name) => (self.broker.bind_exchange(name, source, binding), exists(name)),
            queue => (self.broker.bind(queue.name(), source, binding), true),
        };
        if exists(source) && has_destination {
            outcome.unwrap();
            self.naive.bind(source, destination, binding);
        } else {
            assert!(matches!(outcome, Err(Error::NotFound(_))), "{outcome:?}");
        }
    }

    fn unbind(&mut self, index: Index) {
        if self.naive.bindings.is_empty() {
            return;
        }
        let (source, destination, binding) = index.get(&self.naive.bindings).clone();
        match &destination {
            Resource::Exchange(name) => self.broker.unbind_exchange(name, &source, &binding).unwrap(),
            queue => self.broker.unbind(queue.name(), &source, &binding).unwrap(),
        }
        self.naive.unbind(&source, &destination, &binding);
    }

    fn delete(&mut self, resource: &Resource) {
        self.naive.delete(resource);
        let name = resource.name();
        match self.queues.iter_mut().find(|queue| queue.name() == name) {
            Some(queue) => {
                assert_eq!(self.broker.delete_queue(name).unwrap(), 0);
                *queue = self.broker.queue(name).declare().unwrap();
            }
            None => self.broker.delete_exchange(name).unwrap(),
        }
    }

    fn publish(&self, exchange: &str, key: &str, headers: &Headers) {
        let outcome = match headers.is_empty() {
            true => self.broker.publish(exchange, key, 0_usize),
            false => self.broker.message(exchange, key, 0_usize).headers(headers.clone()).publish(),
        };
        if !self.naive.exchanges.contains_key(exchange) {
            return assert!(matches!(outcome.unwrap_err().error(), Error::NotFound(_)));
        }
        let mut reached = Vec::new();
        for queue in &self.queues {
            for message in queue.take_all() {
                assert_eq!(
                    (message.exchange(), message.routing_key(), message.headers()),
                    (exchange, key, headers)
                );
                reached.push(queue.name());
            }
        }
        assert_eq!(reached, Vec::from_iter(self.naive.route(exchange, key, headers)), "{key:?} {headers:?}");
        assert_eq!(outcome.unwrap().queued, reached.len());
    }

    fn compare_listings(&self) {
        let mut exchanges: Vec<_> = self.broker.exchanges().into_iter().map(|listed| listed.name).collect();
        exchanges.retain(|name| !name.is_empty() && !name.starts_with("amq."));
        assert_eq!(exchanges, Vec::from_iter(self.naive.exchanges.keys().cloned()));

        let bindings = self.broker.bindings();
        assert_eq!(bindings.len(), self.naive.bindings.len());
        for listed in bindings {
            assert!(self.naive.bindings.contains(&(listed.source, listed.destination, listed.binding)));
        }
    }
}

/// Steps on one exchange of this kind.
fn on_one_exchange(
    kind: ExchangeKind,
    binding: impl Strategy<Value = Binding>,
) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        10 => (inputs::queue(), binding).prop_map(|(queue, binding)| Step::Bind("x".into(), queue, binding)),
        4 => any::<Index>().prop_map(Step::Unbind),
        1 => inputs::queue().prop_map(Step::Delete),
        5 => Just(Step::Publish("x".into())),
    ];
    let declare = Step::Declare("x".into(), ExchangeOptions { kind, alternate: None, auto_delete: false });
    prop::collection::vec(step, 1..40)
        .prop_map(move |steps| [declare.clone()].into_iter().chain(steps).collect())
}
