//! Listeners that share a log.
//!
//! Each listener is a queue node with a name and a binding, so that listings, events and deleting treat
//! it as any temporary queue. But the exchange's index has the log in place of all those queues. The log
//! is a queue node with no name, and a listener that joins or leaves changes no route.

use std::sync::{Arc, OnceLock};

use super::{Editor, ExchangeSpec, Hub, QueueNode, Role, Topology, TypeTag};
use crate::error::{Resource, Result};
use crate::events::Event;
use crate::options::QueueOptions;
use crate::queue::{AnyQueue, Queue, Reader};
use crate::routing::{Binding, Target};

impl Editor<'_> {
    /// Adds a listener to the log for this binding and these options. `make_queue` makes a log's queue.
    pub fn join_log<T: Clone + Send + Sync + 'static>(
        &mut self,
        exchange: &ExchangeSpec,
        binding: Binding,
        options: QueueOptions,
        make_queue: impl FnOnce(&Topology, &QueueNode) -> Result<Arc<Queue<T>>>,
    ) -> Result<Arc<Reader<T>>> {
        self.check_open()?;
        let source = exchange.id;
        let log = match self.find_log(source, &binding, &options, TypeTag::of::<T>()) {
            Some(log) => log,
            None => self.start_log(exchange, &binding, &options, make_queue)?,
        };
        let name = self.unused_queue_name();
        let spec = self.new_queue_spec(name.as_str().into(), options, false);
        let queue = self.queue_at(log).typed::<T>(|_| unreachable!("a log has its queue from the start"))?;
        let reader = Reader::join(&queue, Arc::clone(&spec), &mut self.deferred);
        let (target, mut node) =
            (Target::queue(spec.id), QueueNode::new(&spec, Role::Reader { log: Some(log) }));
        node.typed = OnceLock::from((TypeTag::of::<T>(), Arc::clone(&reader) as _));
        #[cfg(feature = "dashboard")]
        node.redriver.clone_from(&self.queue_at(log).redriver);
        node.sources.insert(source);
        self.queues.insert(node);
        self.queue_ids.insert(Arc::clone(&spec.name), spec.id);
        if let Role::Log { bound_readers } = &mut self.queues[log.id()].role {
            *bound_readers += 1;
        }
        self.services.feeds.emit(|| Event::Declared(Resource::queue(&spec.name)));
        self.services.feeds.emit(|| Event::Bound(self.binding_info(source, target, &binding)));
        self.exchanges[source].bindings.entry(target).or_default().insert(binding);
        Ok(reader)
    }

    fn find_log(
        &self,
        source: usize,
        binding: &Binding,
        options: &QueueOptions,
        tag: TypeTag,
    ) -> Option<Target> {
        let fits = |log: &Target| {
            let node = self.queue_at(*log);
            (node.spec.options.capacity, node.spec.options.overflow) == (options.capacity, options.overflow)
                && node.typed.get().is_some_and(|(carries, _)| carries.id == tag.id)
        };
        self.exchanges[source].logs.get(binding)?.iter().copied().find(fits)
    }

    fn start_log<T: Clone + Send + Sync + 'static>(
        &mut self,
        exchange: &ExchangeSpec,
        binding: &Binding,
        options: &QueueOptions,
        make_queue: impl FnOnce(&Topology, &QueueNode) -> Result<Arc<Queue<T>>>,
    ) -> Result<Target> {
        let name = self.unused_queue_name();
        self.vet_binding(&exchange.name, &Resource::queue(&name), binding)?;
        let spec = self.new_queue_spec(name.as_str().into(), options.clone(), true);
        let (log, node) = (Target::queue(spec.id), QueueNode::new(&spec, Role::Log { bound_readers: 0 }));
        make_queue(self, &node)?.start_log();
        self.queues.insert(node);
        self.exchanges[exchange.id].logs.entry(binding.clone()).or_default().push(log);
        self.add_to_index(exchange.id, binding, log);
        Ok(log)
    }

    /// Undoes a listener's binding, if the listener is bound through a log. Returns whether it was.
    pub(super) fn unbind_from_log(&mut self, source: usize, reader: Target, binding: &Binding) -> bool {
        let role = reader.is_queue().then(|| &mut self.queues[reader.id()].role);
        let Some(Role::Reader { log }) = role else { return false };
        let Some(log) = log.take() else { return false };
        let Role::Log { bound_readers } = &mut self.queues[log.id()].role else { return false };
        *bound_readers -= 1;
        if *bound_readers == 0 {
            let exchange = &mut self.exchanges[source];
            exchange.index.remove(binding, log);
            if exchange
                .logs
                .get_mut(binding)
                .is_some_and(|logs| (logs.retain(|other| *other != log), logs.is_empty()).1)
            {
                exchange.logs.remove(binding);
                super::shrink(&mut exchange.logs);
            }
            self.touch(source);
            let queue = self.queues.remove(log.id()).erased().cloned();
            self.cut_off(log);
            self.deferred
                .push(move |deferred| queue.iter().for_each(|queue| queue.alert_publishers(deferred)));
        }
        true
    }

    /// If a listener's queue of this name is a place in a log, splits the log. The name then means an
    /// ordinary queue.
    pub fn give_own_queue(&mut self, name: &str) {
        if let Some(reader) = self.reader_named(name).cloned() {
            self.split_log(&*reader);
        }
    }

    /// Gives each listener of a log a queue of its own. `log` is the log, or one of its readers.
    pub fn split_log(&mut self, log: &dyn AnyQueue) {
        for queue in log.split(&mut self.deferred) {
            let target = Target::queue(queue.spec().id);
            for source in self.queue_at(target).sources.clone() {
                for binding in self.exchanges[source].bindings[&target].clone() {
                    self.unbind_from_log(source, target, &binding);
                    self.add_to_index(source, &binding, target);
                }
            }
            let node = &mut self.topology.queues[target.id()];
            let (tag, reader) = node.typed.take().expect("a reader has its type from the start");
            (node.typed, node.role) = (OnceLock::from((tag, queue)), Role::Queue);
            self.deferred.drop_later(reader);
        }
    }
}

impl Topology {
    fn reader_named(&self, name: &str) -> Option<&Arc<dyn AnyQueue>> {
        let node = &self.queues[*self.queue_ids.get(name)?];
        node.erased().filter(|_| matches!(node.role, Role::Reader { .. }))
    }

    /// The listeners that a log stands for in an index.
    pub(super) fn readers_of(&self, log: Target) -> impl Iterator<Item = Target> {
        let readers =
            self.queues.iter().filter(move |(_, node)| node.role == Role::Reader { log: Some(log) });
        readers.map(|(id, _)| Target::queue(id))
    }
}

impl Hub {
    /// Like [`Editor::give_own_queue`]. The name of any other queue changes nothing, and holds up no one.
    pub fn give_own_queue(&self, name: &str) {
        if self.read(|topology| topology.reader_named(name).is_some()) {
            self.change(|editor| editor.give_own_queue(name));
        }
    }
}
