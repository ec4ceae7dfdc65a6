use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::bridge::{Bridge, BridgeParts};
use super::error::Fault;
use super::export::{ExportConfig, Exporter, ShareConfig};
use super::import::Importer;
use super::link::BridgeState;
use super::local_publisher::ImportConfig;
use super::options::{Destination, Export, Import, ImportOptions, Share};
use super::server::{Declaration, Server};
use super::share::{IncomingQueue, OutgoingQueue};
use crate::broker::Broker;
use crate::codec::Codec;
use crate::error::{Error, Resource, Result};
use crate::message::{HeaderValue, Headers};
use crate::options::{Backoff, ExchangeKind};
use crate::routing::Binding;
use crate::stats::Direction;
use crate::sync::run_blocking;
use crate::timer::Caller;

impl Broker {
    /// Starts a bridge to the RabbitMQ at `url`, such as `amqp://user:password@host:5672/vhost`.
    ///
    /// The user and password default to `guest`, and the virtual host to `/`. `amqps://` needs the
    /// feature `amqp-tls`. The query may set `heartbeat`, in seconds.
    pub fn bridge(&self, url: impl AsRef<str>) -> BridgeBuilder {
        let backoff = Backoff::exponential(Duration::from_millis(100), Duration::from_secs(5));
        BridgeBuilder { broker: self.clone(), server: Server::at(url.as_ref()), backoff, links: Vec::new() }
    }
}

/// Sets up the local end of one export, import or shared exchange.
type AddLink = Box<dyn FnOnce(&mut BridgeParts) -> Result<()> + Send>;

/// A bridge that is being described, from [`Broker::bridge`].
///
/// # Examples
///
/// ```no_run
/// use leveret::amqp::{Export, Import};
/// use leveret::{Broker, ExchangeKind};
///
/// let broker = Broker::new();
/// let outbox = broker.queue::<u64>("outbox").declare()?;
/// let paid = broker.queue::<u64>("paid").declare()?;
///
/// let bridge = broker
///     .bridge("amqp://shop:secret@rabbit.internal/shop")
///     .declare_exchange("orders", ExchangeKind::Topic)
///     .declare_queue_with("shipping", [("x-queue-type", "quorum")])
///     .bind("shipping", "orders", "*.paid")
///     .export(Export::new(&outbox, "orders").key("eu.placed"))
///     .import(Import::to_queue("shipping", &paid))
///     .connect()?;
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "call `connect` or `start` to get the bridge"]
pub struct BridgeBuilder {
    broker: Broker,
    server: Result<Server, Fault>,
    backoff: Backoff,
    links: Vec<AddLink>,
}

impl BridgeBuilder {
    fn with(mut self, change: impl FnOnce(&mut Server)) -> Self {
        if let Ok(server) = &mut self.server {
            change(server);
        }
        self
    }

    fn declare(self, declaration: Declaration) -> Self {
        self.with(|server| server.declarations.push(declaration))
    }

    fn add_link(mut self, add_link: impl FnOnce(&mut BridgeParts) -> Result<()> + Send + 'static) -> Self {
        self.links.push(Box::new(add_link));
        self
    }

    /// Declares a durable exchange on the server. Declarations are made in order, on every connection.
    ///
    /// An exchange that exists already may have an alternate exchange, or be auto-deleted.
    pub fn declare_exchange(self, name: impl Into<String>, kind: ExchangeKind) -> Self {
        self.declare(Declaration::Exchange { name: name.into(), kind })
    }

    /// Declares a durable queue on the server.
    pub fn declare_queue(self, name: impl Into<String>) -> Self {
        self.declare_queue_with(name, Headers::new())
    }

    /// Declares a durable queue on the server with RabbitMQ's arguments, such as `x-queue-type`.
    pub fn declare_queue_with(
        self,
        name: impl Into<String>,
        arguments: impl IntoIterator<Item = (impl Into<String>, impl Into<HeaderValue>)>,
    ) -> Self {
        self.declare(Declaration::Queue { name: name.into(), arguments: arguments.into_iter().collect() })
    }

    /// Binds a queue on the server to an exchange there.
    pub fn bind(
        self,
        queue: impl Into<String>,
        exchange: impl Into<String>,
        binding: impl Into<Binding>,
    ) -> Self {
        self.declare(Declaration::Binding {
            queue: queue.into(),
            exchange: exchange.into(),
            binding: binding.into(),
        })
    }

    /// Sends a local queue's messages to an exchange on the server.
    pub fn export<T: Send + 'static>(self, export: Export<T, impl Codec<T>>) -> Self {
        self.add_link(|parts| {
            let Export { queue, exchange, key, codec } = export;
            parts.check(queue.broker(), queue.resource())?;
            let (consumer, codec) = (queue.subscribe()?, Arc::new(codec));
            parts.export(queue.resource(), ExportConfig { consumer, codec, exchange, key, share: None });
            Ok(())
        })
    }

    /// Brings the messages of a queue on the server to a local queue or exchange.
    pub fn import<T: Send + 'static>(self, import: Import<T, impl Codec<T>>) -> Self {
        self.add_link(|parts| {
            let Import { options, destination, codec } = import;
            parts.check(destination.broker(), destination.resource())?;
            Error::check_length("name of the queue to set aside in", &options.set_aside_in)?;
            if options.prefetch == 0 {
                let subject = format!("import of {:?}", options.queue);
                let problem = "0 would let the server fill this process's memory; use at least 1";
                return Err(Error::InvalidOption { subject, option: "prefetch", problem });
            }
            let remote = Resource::queue(&options.queue);
            parts.import(
                remote,
                ImportConfig { options, destination, codec: Arc::new(codec), incoming_queue: None },
            );
            Ok(())
        })
    }

    /// Makes a local exchange span every process that shares it. See [`Share`].
    pub fn share<T: Clone + Send + 'static, C: Codec<T>>(self, share: impl Into<Share<T, C>>) -> Self {
        let Share { exchange, backlog, linger, codec } = share.into();
        let spec = Arc::clone(exchange.spec());
        self.declare_exchange(&*spec.name, spec.options.kind).add_link(move |parts| {
            let (both_ends, codec) = (exchange.resource(), Arc::new(codec) as Arc<dyn Codec<T>>);
            parts.check(exchange.broker(), both_ends.clone())?;
            let (outgoing, queue) = OutgoingQueue::open::<T>(exchange.broker(), &spec, backlog)?;
            let (consumer, incoming_queue) = (queue.subscribe()?, IncomingQueue::new(spec, linger));
            parts.outgoing_queues.push(outgoing);

            let (name, origin) = (exchange.name().to_owned(), incoming_queue.origin.clone());
            let share = Some(ShareConfig { origin, backlog: Box::new(move || queue.stats().ready) });
            let config = ExportConfig {
                consumer,
                codec: Arc::clone(&codec),
                exchange: name.clone(),
                key: None,
                share,
            };
            parts.export(both_ends.clone(), config);

            // No other process ever reads this queue on the server, so a later ack would save no message.
            let set_aside_in = ImportOptions::new(name).set_aside_in;
            let options = ImportOptions {
                queue: incoming_queue.queue.clone(),
                prefetch: 1024,
                ack_on_arrival: true,
                set_aside_in,
            };
            parts.import(
                both_ends,
                ImportConfig {
                    options,
                    destination: Box::new(exchange),
                    codec,
                    incoming_queue: Some(incoming_queue),
                },
            );
            Ok(())
        })
    }

    /// How long a link waits before it connects again. The default doubles from 100 ms to 5 s.
    pub fn reconnect_backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// How long one attempt to connect and declare may take: 30 s by default.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        self.with(|server| server.connect_timeout = timeout)
    }

    /// Trusts these certificate authorities, in PEM, beside the system's.
    #[cfg(feature = "amqp-tls")]
    pub fn trust(self, pem: impl Into<String>) -> Self {
        self.with(|server| server.tls.cert_chain = Some(pem.into()))
    }

    /// Connects every link, makes the declarations, and only then lets messages move. After that, a link
    /// that loses its connection keeps trying to reconnect.
    ///
    /// # Errors
    ///
    /// [`Error::Bridge`] for the first link that cannot connect, and those of [`start`](Self::start).
    pub fn connect(self) -> Result<Bridge> {
        run_blocking(self.connect_as(Caller::Thread))
    }

    /// Like [`connect`](Self::connect), on any executor. Dropping the future stops the bridge.
    ///
    /// # Errors
    ///
    /// Those of [`connect`](Self::connect).
    pub async fn connect_async(self) -> Result<Bridge> {
        self.connect_as(Caller::Task).await
    }

    async fn connect_as(self, caller: Caller) -> Result<Bridge> {
        let bridge = self.launch()?;
        bridge.open_once_connected(caller).await
    }

    /// Returns at once and connects in the background, for a service that must start during an
    /// outage. Failures show in [`Bridge::links`], in the events and in the log.
    ///
    /// # Errors
    ///
    /// - [`Error::Bridge`] for a URL that cannot be read.
    /// - [`Error::InvalidOption`] if the bridge has no link, if an exchange is already shared, or if a
    ///   shared exchange is direct and retains.
    /// - [`Error::OtherBroker`], [`Error::Closed`], and those of [`Queue::subscribe`](crate::Queue::subscribe).
    pub fn start(self) -> Result<Bridge> {
        self.launch().inspect(Bridge::let_messages_move)
    }

    fn launch(self) -> Result<Bridge> {
        let server = self.server.map_err(|fault| fault.about("the URL of the bridge"))?;
        if self.links.is_empty() {
            let (subject, problem) =
                (format!("bridge to {}", server.address()), "are none; add an export, an import or a share");
            return Err(Error::InvalidOption { subject, option: "links", problem });
        }
        let (threads, started, unprepared, first_error) = Default::default();
        let hub = Arc::clone(self.broker.hub());
        let state = Arc::new(BridgeState {
            hub,
            server,
            backoff: self.backoff,
            threads,
            started,
            unprepared,
            first_error,
        });
        let mut parts = BridgeParts { state, links: Vec::new(), outgoing_queues: Vec::new() };
        self.links.into_iter().try_for_each(|add_link| add_link(&mut parts))?;
        parts.launch(self.broker)
    }
}

impl BridgeParts {
    fn check(&self, owner: &Broker, resource: Resource) -> Result<()> {
        if Arc::ptr_eq(owner.hub(), &self.state.hub) { Ok(()) } else { Err(Error::OtherBroker(resource)) }
    }

    fn export<T: Send + 'static>(&mut self, local: Resource, config: ExportConfig<T>) {
        let remote = Resource::exchange(&config.exchange);
        self.add(Direction::Export, local, remote, |link| {
            async move { link.run(Exporter::new(config)).await }.boxed_local()
        });
    }

    fn import<T: Send + 'static>(&mut self, remote: Resource, config: ImportConfig<T>) {
        let (local, is_shared) = (config.destination.resource(), config.incoming_queue.is_some());
        let link = self.add(Direction::Import, local, remote, |link| {
            async move { link.run(Importer::new(config)).await }.boxed_local()
        });
        if is_shared {
            IncomingQueue::mark_bindings_stale(link);
        }
    }
}

impl fmt::Debug for BridgeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BridgeBuilder")
            .field("server", &self.server.as_ref().map(Server::address).ok())
            .finish_non_exhaustive()
    }
}
