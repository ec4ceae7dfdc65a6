//! The calls that take names where the others take handles. Types are checked as they run.

use super::{Broker, MessageBuilder};
use crate::consume::{Consumer, Delivery};
use crate::error::{PublishError, Resource, Result};
use crate::options::DeleteIf;
use crate::publish::{Address, Publisher};
use crate::routing::Binding;
use crate::stats::Receipt;

impl Broker {
    /// [`Exchange::publish`](crate::Exchange::publish) by name. The exchange `""` sends to the queue
    /// that `key` names.
    ///
    /// # Errors
    ///
    /// As for `Exchange::publish`, and [`Error::NotFound`](crate::Error::NotFound) or
    /// [`Error::TypeMismatch`](crate::Error::TypeMismatch) if the name is wrong or carries another type.
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::Broker;
    /// let broker = Broker::new();
    /// broker.queue::<String>("hello").declare()?;
    /// broker.publish("", "hello", String::from("Hello, world"))?;
    ///
    /// let delivery = broker.subscribe::<String>("hello")?.recv()?;
    /// assert_eq!(delivery.body(), "Hello, world");
    /// broker.ack(delivery);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    #[inline]
    pub fn publish<T: Clone + Send + 'static>(
        &self,
        exchange: &str,
        key: &str,
        body: T,
    ) -> Result<Receipt, PublishError<T>> {
        self.publisher(exchange, key).publish(body, (), T::clone)
    }

    /// Like [`publish`](Self::publish), on any executor.
    ///
    /// # Errors
    ///
    /// Those of [`publish`](Self::publish).
    ///
    /// # Cancel safety
    ///
    /// As for [`Exchange::publish_async`](crate::Exchange::publish_async).
    #[inline]
    pub fn publish_async<'a, T: Clone + Send + 'static>(
        &'a self,
        exchange: &'a str,
        key: &'a str,
        body: T,
    ) -> impl Future<Output = Result<Receipt, PublishError<T>>> + Send {
        self.publisher(exchange, key).publish_async(body, (), T::clone)
    }

    /// [`Exchange::message`](crate::Exchange::message) by name.
    pub fn message<'a, T: Clone + Send + 'static>(
        &'a self,
        exchange: &'a str,
        key: &'a str,
        body: T,
    ) -> MessageBuilder<'a, T> {
        MessageBuilder::new(self.publisher(exchange, key), body)
    }

    #[inline]
    fn publisher<'a, T: Clone>(&'a self, exchange: &'a str, key: &'a str) -> Publisher<'a, T> {
        Publisher { hub: self.hub(), address: Address::Named(&self.0.directory, exchange, T::clone), key }
    }

    /// [`Queue::subscribe`](crate::Queue::subscribe) by name.
    ///
    /// # Errors
    ///
    /// Those of [`QueueBuilder::open`](crate::QueueBuilder::open) and of `Queue::subscribe`.
    pub fn subscribe<T: Send + 'static>(&self, queue: &str) -> Result<Consumer<T>> {
        self.queue(queue).open()?.subscribe()
    }

    /// The same as [`Delivery::ack`], for code that reads better this way.
    #[inline]
    pub fn ack<T: Send + 'static>(&self, delivery: Delivery<T>) {
        delivery.ack();
    }

    /// Binds a queue to an exchange. Once this returns, the binding holds for every later publish.
    ///
    /// # Errors
    ///
    /// If the queue or the exchange is missing, their types differ, the exchange is `""`, the key is over
    /// 255 bytes, or the broker is closed.
    pub fn bind(&self, queue: &str, exchange: &str, binding: impl Into<Binding>) -> Result<()> {
        let binding = binding.into();
        self.hub().change(|editor| editor.bind(exchange, &Resource::queue(queue), binding))
    }

    /// Undoes [`bind`](Self::bind). It is no error if the binding, the queue or the exchange is missing.
    ///
    /// # Errors
    ///
    /// If the exchange is `""`, or a name or the key is over 255 bytes.
    pub fn unbind(&self, queue: &str, exchange: &str, binding: impl Into<Binding>) -> Result<()> {
        let binding = binding.into();
        self.hub().change(|editor| editor.unbind(exchange, &Resource::queue(queue), &binding))
    }

    /// Binds one exchange to another, so that `destination` routes the matching messages of `source` again.
    ///
    /// # Errors
    ///
    /// Those of [`bind`](Self::bind).
    pub fn bind_exchange(&self, destination: &str, source: &str, binding: impl Into<Binding>) -> Result<()> {
        let binding = binding.into();
        self.hub().change(|editor| editor.bind(source, &Resource::exchange(destination), binding))
    }

    /// Undoes [`bind_exchange`](Self::bind_exchange).
    ///
    /// # Errors
    ///
    /// Those of [`unbind`](Self::unbind).
    pub fn unbind_exchange(
        &self,
        destination: &str,
        source: &str,
        binding: impl Into<Binding>,
    ) -> Result<()> {
        let binding = binding.into();
        self.hub().change(|editor| editor.unbind(source, &Resource::exchange(destination), &binding))
    }

    /// Deletes an exchange and the bindings to and from it. It is no error if no exchange has that name.
    ///
    /// # Errors
    ///
    /// [`Error::Reserved`](crate::Error::Reserved) for `""` and `amq.*`.
    pub fn delete_exchange(&self, name: &str) -> Result<()> {
        self.hub().change(|editor| editor.delete_exchange(name, false))
    }

    /// Like [`delete_exchange`](Self::delete_exchange), but only if nothing is bound to receive from the
    /// exchange.
    ///
    /// # Errors
    ///
    /// Those of `delete_exchange`, and [`Error::InUse`](crate::Error::InUse).
    pub fn delete_exchange_if_unused(&self, name: &str) -> Result<()> {
        self.hub().change(|editor| editor.delete_exchange(name, true))
    }

    /// Deletes a queue with its messages and bindings. Returns how many messages were ready, delayed or
    /// parked, or 0 if no queue has that name.
    ///
    /// The queue's consumers get [`RecvError::QueueDeleted`](crate::RecvError::QueueDeleted), and
    /// publishers that wait for its room route again. A stored queue is deleted too, whether or not this
    /// run has declared it.
    ///
    /// # Errors
    ///
    /// If the name is over 255 bytes, or the queue is durable and the broker has shut down.
    pub fn delete_queue(&self, name: &str) -> Result<usize> {
        self.hub().change(|editor| editor.delete_queue(name, None))
    }

    /// Like [`delete_queue`](Self::delete_queue), only if the condition holds.
    ///
    /// # Errors
    ///
    /// [`Error::InUse`](crate::Error::InUse) or [`Error::NotEmpty`](crate::Error::NotEmpty) if the
    /// condition does not hold.
    pub fn delete_queue_if(&self, name: &str, condition: DeleteIf) -> Result<usize> {
        self.hub().change(|editor| editor.delete_queue(name, Some(condition)))
    }
}
