//! Current values: an exchange that keeps the last message of each key, and listeners that watch keys.

use std::any::Any;
use std::sync::Arc;

use super::{Exchange, ExchangeBuilder};
use crate::consume::Listener;
use crate::error::{Error, Resource, Result};
use crate::message::Message;
use crate::options::{Overflow, QueueOptions};
use crate::publish::{Foreign, Retained, RetainedTarget, typed_queue};
use crate::queue::Parts;
use crate::routing::{Binding, Index, Target};
use crate::topology::{Editor, ExchangeSpec, Topology};

/// A watcher gets a new key just before it hears which key was forgotten to make room. Without spare room
/// for each publish in that state, the watcher's queue would evict a value that is still current.
const SPARE_ROOM: usize = 4096;

impl<T: Clone + Send + Sync + 'static> ExchangeBuilder<T> {
    /// Keeps the last message of each key, so that [`Exchange::watch`] can start from the current
    /// values. The exchange must be a direct or a topic exchange.
    ///
    /// Beyond `max_keys` keys, the key that was published longest ago is forgotten, and counted in
    /// [`ExchangeStats::forgotten`](crate::ExchangeStats::forgotten). The values are kept in memory only.
    /// Keeping a value is no match: a publish that reaches no queue is still unroutable.
    pub fn retain(mut self, max_keys: usize) -> Self {
        self.options.retain = Some(max_keys);
        self.start_retaining = Some(start_retaining::<T>);
        self
    }
}

fn start_retaining<T: Clone + Send + Sync + 'static>(editor: &mut Editor<'_>, exchange: &Arc<ExchangeSpec>) {
    if editor.retained_by(exchange).is_none() {
        let serial = editor.take_serial();
        let retained = Retained::<T>::new(exchange, editor.services(), serial);
        editor.retain(exchange, retained.target());
    }
}

impl<T: Clone + Send + Sync + 'static> Exchange<T> {
    /// Listens to the current message of each matching key, and then to every change, with no gap
    /// between the two. The exchange must [`retain`](ExchangeBuilder::retain).
    ///
    /// A slow watcher slows no publisher. It skips to the latest message of each key that has changed.
    /// A key that is forgotten before the watcher has seen its message counts in [`Listener::missed`].
    /// A message's delay and time to live hold for watchers too.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidOption`] if the exchange does not retain, and those of [`listen`](Self::listen).
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::{Broker, ExchangeKind};
    /// let prices = Broker::new().exchange::<f64>("prices").retain(10_000).declare(ExchangeKind::Topic)?;
    /// prices.publish("fx.eur", 1.08)?;
    /// prices.publish("fx.eur", 1.09)?;
    ///
    /// let mut screen = prices.watch(["fx.*", "metal.gold"])?;
    /// assert_eq!(screen.try_recv()?.into_body(), 1.09);
    /// prices.publish("metal.gold", 2650.0)?;
    /// assert_eq!(screen.try_recv()?.routing_key(), "metal.gold");
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn watch(&self, bindings: impl IntoIterator<Item = impl Into<Binding>>) -> Result<Listener<T>> {
        let (hub, exchange) = (self.broker.hub(), &self.router.exchange);
        let bindings: Vec<Binding> = bindings.into_iter().map(Into::into).collect();
        let mut patterns = Index::new(exchange.options.kind);
        let capacity = exchange.options.retain.unwrap_or_default().saturating_add(SPARE_ROOM);
        let options = QueueOptions {
            capacity,
            max_delayed: Some(capacity),
            overflow: Overflow::DropOldest,
            latest_per_key: true,
            ..hub.defaults.queue.for_temporary_queue()
        };
        let (queue, retained, (watcher, end)) = hub.change(|editor| -> Result<_> {
            let (retained, name) = (self.retained(editor)?, Resource::queue(&editor.unused_queue_name()));
            bindings.iter().try_for_each(|binding| editor.vet_binding(self.name(), &name, binding))?;
            editor.declare_queue(name.name(), options)?;
            let queue = typed_queue(hub, editor, editor.queue(name.name())?, &mut Parts::default())?;
            for binding in bindings {
                patterns.add(&binding, Target::queue(0));
                editor.bind(self.name(), &name, binding)?;
            }
            let watcher = retained.add_watcher(&queue, patterns);
            editor.retain(exchange, retained.target());
            Ok((queue, retained, watcher))
        })?;
        let listener = Listener::new(hub, &queue)?;
        retained.fill(&watcher, end)?;
        Ok(listener)
    }

    /// A copy of one key's current message. The exchange must [`retain`](ExchangeBuilder::retain).
    ///
    /// The result is `None` if the key has no value, or if its last message has expired or is not yet due.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidOption`] if the exchange does not retain, [`Error::Deleted`], or
    /// [`Error::Panicked`] if the body's `Clone` panics.
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::{Broker, ExchangeKind};
    /// let prices = Broker::new().exchange::<u32>("prices").retain(100).declare(ExchangeKind::Direct)?;
    /// prices.publish("tea", 400)?;
    /// assert_eq!(prices.current("tea")?.map(|price| price.into_body()), Some(400));
    /// assert!(prices.current("coffee")?.is_none());
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn current(&self, key: &str) -> Result<Option<Message<T>>> {
        let retained = self.broker.hub().read(|topology| self.retained(topology))?;
        retained.current(key)
    }

    /// Removes a key's current value. Returns whether the key had one.
    ///
    /// A watcher that has yet to receive the value counts the key as [`missed`](Listener::missed).
    pub fn forget(&self, key: &str) -> bool {
        self.broker.hub().read(|topology| self.retained(topology)).is_ok_and(|retained| retained.forget(key))
    }

    fn retained(&self, topology: &Topology) -> Result<Arc<Retained<T>>> {
        self.check(&self.broker, topology)?;
        let target = topology.retained_by(&self.router.exchange).ok_or_else(|| Error::InvalidOption {
            subject: Resource::exchange(self.name()).to_string(),
            option: "retain",
            problem: "is not set, so there are no values to watch; declare the exchange with `retain`, or use `listen`",
        })?;
        let object: &dyn Any = &**topology.foreign_object::<T, Arc<dyn Foreign<T>>>(target)?;
        let target = object.downcast_ref::<RetainedTarget<T>>().expect("an exchange retains in this form");
        Ok(Arc::clone(&target.retained))
    }
}
