use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Broker, Exchange};
use crate::error::{Error, Result};
use crate::options::{ExchangeKind, ExchangeOptions};
use crate::publish::Router;
use crate::topology::{Editor, ExchangeSpec, TypeTag};

/// An exchange that is being declared or opened, from [`Broker::exchange`].
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, ExchangeKind};
/// let broker = Broker::new();
/// let mut strays = broker.exchange::<u32>("strays").internal().declare(ExchangeKind::Fanout)?.listen("")?;
/// let orders = broker.exchange::<u32>("orders").alternate("strays").declare(ExchangeKind::Direct)?;
///
/// orders.publish("misspelt", 7)?;
/// assert_eq!(strays.recv()?.routing_key(), "misspelt");
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "call `declare` or `open` to get the exchange"]
pub struct ExchangeBuilder<T> {
    broker: Broker,
    name: String,
    /// Its kind is a placeholder until `declare`.
    pub(super) options: ExchangeOptions,
    /// Gives the exchange its table of current values, which takes more of `T` than `declare` asks for.
    pub(super) start_retaining: Option<fn(&mut Editor<'_>, &Arc<ExchangeSpec>)>,
    carries: PhantomData<fn(T)>,
}

impl<T: Clone + Send + 'static> ExchangeBuilder<T> {
    pub(super) fn new(broker: Broker, name: String) -> Self {
        broker.hub().learn_clone(T::clone);
        Self {
            broker,
            name,
            options: ExchangeOptions::new(ExchangeKind::Fanout),
            start_retaining: None,
            carries: PhantomData,
        }
    }

    /// Names the exchange that gets each message which matches no binding. The alternate is looked up by
    /// name each time, and need not exist yet.
    pub fn alternate(mut self, exchange: impl Into<String>) -> Self {
        self.options.alternate = Some(exchange.into());
        self
    }

    /// Deletes the exchange when its last binding is removed. An exchange that is never bound stays.
    pub fn auto_delete(mut self) -> Self {
        self.options.auto_delete = true;
        self
    }

    /// Refuses publishers. Bindings, alternates and dead letters still reach the exchange.
    pub fn internal(mut self) -> Self {
        self.options.internal = true;
        self
    }

    /// Makes the exchange. If the exchange exists with the same type and options, this returns that
    /// exchange.
    ///
    /// # Errors
    ///
    /// - [`Conflict`](crate::Error::Conflict) or [`TypeMismatch`](crate::Error::TypeMismatch) if the
    ///   exchange exists and differs, or its alternate carries another type.
    /// - [`Reserved`](crate::Error::Reserved), [`TooLong`](crate::Error::TooLong) or [`Closed`](crate::Error::Closed).
    pub fn declare(self, kind: ExchangeKind) -> Result<Exchange<T>> {
        let router = self.broker.hub().change(|editor| {
            editor.check_named_exchange(self.options.alternate.as_deref(), TypeTag::of::<T>())?;
            editor.declare_exchange(&self.name, ExchangeOptions { kind, ..self.options })?;
            let router = Router::of(editor, &self.name)?;
            self.start_retaining.inspect(|start| start(editor, &router.exchange));
            Ok::<_, Error>(router)
        })?;
        Ok(Exchange { broker: self.broker, router })
    }

    /// Returns the exchange that exists under this name, whatever its options. Options that are set here
    /// are ignored.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::Error::NotFound) or [`TypeMismatch`](crate::Error::TypeMismatch).
    pub fn open(self) -> Result<Exchange<T>> {
        let router = self.broker.hub().read(|topology| Router::of(topology, &self.name))?;
        Ok(Exchange { broker: self.broker, router })
    }
}

impl<T> fmt::Debug for ExchangeBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExchangeBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
