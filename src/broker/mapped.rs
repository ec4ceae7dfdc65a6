//! Typed subscriptions: binding a queue to an exchange of another type, through a mapping.

use std::sync::Arc;

use super::queue_builder::PendingBinding;
use super::{Exchange, Queue, QueueBuilder};
use crate::error::{Resource, Result};
use crate::publish::mapping;
use crate::routing::Binding;

impl<T: Send + 'static> QueueBuilder<T> {
    /// Binds the queue to an exchange of any type. The queue gets what `map` makes of each matching
    /// message, with that message's key and properties. `None` leaves the queue out, so `map` is a
    /// filter too.
    ///
    /// - The publish is still all or nothing, and the queue may have any option.
    /// - A queue gets one copy. If several of its mappings match, they are tried in the order of binding,
    ///   and the first `Some` is the copy. If a plain binding matches too, no mapping runs.
    /// - `None` counts as a match, so no alternate exchange gets the message. But a `mandatory` publish
    ///   fails, and a dead letter is parked, if no queue takes the message.
    /// - `map` runs on the publisher's thread, with no lock held. If `map` panics, the publish fails with
    ///   [`Error::Panicked`](crate::Error::Panicked) and no queue changes.
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::{Broker, ExchangeKind};
    /// #[derive(Clone)]
    /// enum Event {
    ///     Placed,
    ///     Paid { cents: u64 },
    /// }
    ///
    /// let broker = Broker::new();
    /// let events = broker.exchange::<Event>("events").declare(ExchangeKind::Topic)?;
    /// let cents = |event: &Event| if let Event::Paid { cents } = event { Some(*cents) } else { None };
    /// let billing = broker.queue::<u64>("billing").bind_map(&events, "order.#", cents).declare()?;
    ///
    /// events.publish("order.placed", Event::Placed)?;
    /// events.publish("order.paid", Event::Paid { cents: 1250 })?;
    /// assert_eq!(billing.try_recv()?.ack_into_body(), 1250);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn bind_map<S: 'static>(
        mut self,
        exchange: &Exchange<S>,
        binding: impl Into<Binding>,
        map: impl Fn(&S) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.bindings.push(PendingBinding {
            mapping: Some(Box::new(|queue| mapping(queue, map))),
            ..PendingBinding::new(exchange, binding.into())
        });
        self
    }
}

impl<T: Send + 'static> Queue<T> {
    /// Adds a mapped binding to a live queue, as [`QueueBuilder::bind_map`] does. The binding replaces any
    /// earlier binding to this exchange with the same key, mapped or not. [`unbind`](Self::unbind) removes
    /// the binding.
    ///
    /// # Errors
    ///
    /// Those of [`bind`](Self::bind).
    pub fn bind_map<S: 'static>(
        &self,
        exchange: &Exchange<S>,
        binding: impl Into<Binding>,
        map: impl Fn(&S) -> Option<T> + Send + Sync + 'static,
    ) -> Result<()> {
        let (binding, mut object) = (binding.into(), Some(mapping(Arc::clone(self.core()), map)));
        self.broker().hub().change(|editor| {
            exchange.check(self.broker(), editor).and_then(|()| editor.check_queue(&self.core().spec))?;
            editor.bind_mapped(exchange.name(), &Resource::queue(self.name()), binding, &mut object)
        })
    }
}
