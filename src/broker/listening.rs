//! Listening to an exchange, with no queue to declare.

use super::Exchange;
use crate::consume::Listener;
use crate::error::{Error, Result};
use crate::options::{Overflow, QueueOptions};
use crate::publish::typed_queue;
use crate::queue::{Parts, can_share_log};
use crate::routing::Binding;

impl<T: Clone + Send + Sync + 'static> Exchange<T> {
    /// Receives the matching messages that are published from now on, with nothing to settle.
    ///
    /// The listener has a temporary queue, with the broker's default capacity and overflow. So a listener
    /// that stalls will hold publishers up. To prevent that, use [`listen_latest`](Self::listen_latest).
    ///
    /// Listeners with the same binding share one copy of each message, so a publish costs the same however
    /// many listen. Each listener clones the body as it reads, and so `T` must be `Sync`. For another type,
    /// bind a [`temporary_queue`](crate::Broker::temporary_queue) and listen to that queue. If the body's
    /// `Clone` panics, the listener counts that message as [`missed`](Listener::missed).
    ///
    /// # Errors
    ///
    /// Those of [`Queue::bind`](crate::Queue::bind).
    pub fn listen(&self, binding: impl Into<Binding>) -> Result<Listener<T>> {
        self.listen_with(binding.into(), self.broker.hub().defaults.queue.for_temporary_queue())
    }

    /// Like [`listen`](Self::listen), but keeps only the latest `capacity` messages, and so never slows a
    /// publisher. [`Listener::missed`] counts the messages that were not kept.
    ///
    /// # Errors
    ///
    /// Those of [`listen`](Self::listen), and [`Error::InvalidOption`] for a capacity of 0.
    pub fn listen_latest(&self, binding: impl Into<Binding>, capacity: usize) -> Result<Listener<T>> {
        if capacity == 0 {
            let (subject, problem) =
                ("`listen_latest`".into(), "0 would drop every message; keep at least 1");
            return Err(Error::InvalidOption { subject, option: "capacity", problem });
        }
        let options = self.broker.hub().defaults.queue.for_temporary_queue();
        self.listen_with(binding.into(), QueueOptions { capacity, overflow: Overflow::DropOldest, ..options })
    }

    fn listen_with(&self, binding: Binding, options: QueueOptions) -> Result<Listener<T>> {
        if !can_share_log(&options) {
            return self.broker.temporary_queue().bind(self, binding).declare()?.listen();
        }
        let (hub, exchange) = (self.broker.hub(), &self.router.exchange);
        let reader = hub.change(|editor| {
            editor.check_exchange(exchange)?;
            editor.join_log(exchange, binding, options, |topology, node| {
                typed_queue(hub, topology, node, &mut Parts::default())
            })
        })?;
        Ok(Listener::of_log(hub, reader))
    }
}
