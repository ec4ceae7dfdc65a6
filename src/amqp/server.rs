//! The server: where it is, what is declared on it, and one connection to it.
//!
//! lapin's own recovery stays off. A recovered channel has lost its confirms and delivery tags, so a
//! link would have to start afresh anyway.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::runtime::default_runtime;
use lapin::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use lapin::types::FieldTable;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ConnectionProperties};
use tokio::sync::watch;
use tokio::time::timeout;

use super::error::Fault;
use super::wire::{self, short_string};
use crate::error::BridgeErrorKind;
use crate::message::Headers;
use crate::options::ExchangeKind;
use crate::routing::Binding;

/// How long an ending link waits for each answer from the server.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// The URI holds the password, so this type is neither `Debug` nor `Display`.
pub(super) struct Server {
    uri: AMQPUri,
    pub tls: OwnedTLSConfig,
    pub connect_timeout: Duration,
    pub declarations: Vec<Declaration>,
    /// The thread that lapin gives each connection holds a receiver of this channel until it ends.
    io_threads: watch::Sender<()>,
}

impl Server {
    pub fn at(url: &str) -> Result<Self, Fault> {
        let invalid = |cause: &str| Fault::new(BridgeErrorKind::InvalidUrl, cause);
        // Such a URL can parse, with part of the password taken for the port or the virtual host.
        let credentials = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        if credentials.is_some_and(|(credentials, _)| credentials.contains(['/', '?', '#'])) {
            return Err(invalid("a `/`, `?` or `#` comes before an `@`"));
        }
        let mut uri: AMQPUri = url.parse().map_err(|cause: String| invalid(&cause))?;
        if uri.scheme == AMQPScheme::AMQPS && !cfg!(feature = "amqp-tls") {
            return Err(invalid("amqps:// needs leveret's feature `amqp-tls`"));
        }
        // By the specification a trailing slash names the virtual host "", but users mean the default.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let (tls, declarations, io_threads) = Default::default();
        Ok(Self { uri, tls, connect_timeout: Duration::from_secs(30), declarations, io_threads })
    }

    /// The URL without its credentials or its query.
    pub fn address(&self) -> String {
        let url = self.uri.to_string();
        let place = url.rsplit('@').next().and_then(|rest| rest.split('?').next());
        format!("{}://{}", self.uri.scheme, place.unwrap_or_default())
    }

    /// `name` is what the server's management page calls the connection.
    pub async fn connect(&self, name: &str) -> Result<Session, Fault> {
        let (tls, alive) = (self.tls.clone(), self.io_threads.subscribe());
        let dial = async move |uri: AMQPUri, runtime| {
            // lapin's thread owns this closure until it ends.
            let _ = &alive;
            Ok(uri.connect_with_config_async(tls.as_ref(), &runtime).await?)
        };
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let connection = Connection::connector(self.uri.clone(), default_runtime()?, dial, properties)
            .await
            .map_err(|error| match error.kind() {
                lapin::ErrorKind::ParsingError(_) => {
                    Fault::new(BridgeErrorKind::Unreachable, "the answer is not AMQP 0-9-1")
                }
                _ => error.into(),
            })?;
        let events = connection.events_listener().boxed();
        let channel = connection.create_channel().await?;
        Ok(Session { connection, channel, events })
    }

    /// Connects, and makes every declaration.
    pub async fn connect_and_declare(&self, name: &str) -> Result<Session, Fault> {
        let mut session = self.connect(name).await?;
        for declaration in &self.declarations {
            match declaration.make(&session.channel).await {
                // The refusal has closed the channel.
                Err(fault) if declaration.is_met_despite(&fault) => session = self.connect(name).await?,
                outcome => outcome?,
            }
        }
        Ok(session)
    }

    /// Waits briefly for lapin's threads. A thread that is still connecting would panic if the runtime
    /// ended first. A thread that waits for a silent server ends with the runtime.
    pub async fn until_io_threads_end(&self) {
        _ = timeout(STOP_TIMEOUT / 2, self.io_threads.closed()).await;
    }

    /// Fails `work` if it takes longer than connecting may.
    pub async fn with_connect_timeout<R>(
        &self,
        work: impl Future<Output = Result<R, Fault>>,
    ) -> Result<R, Fault> {
        let limit = self.connect_timeout;
        timeout(limit, work).await.unwrap_or_else(|_| Err(Fault::no_answer(limit)))
    }
}

pub(super) type Events = BoxStream<'static, lapin::Event>;

/// One connection with one channel. An error on either ends both.
pub(super) struct Session {
    connection: Connection,
    pub channel: Channel,
    pub events: Events,
}

impl Session {
    /// The size of the largest frame that may be sent.
    pub fn frame_max(&self) -> usize {
        match self.connection.configuration().frame_max() {
            0 => usize::MAX,
            limit => limit as usize,
        }
    }

    /// Closes the channel first, because the server answers that only after every earlier ack.
    pub async fn close(self) {
        let close = async {
            _ = self.channel.close(200, "OK".into()).await;
            self.connection.close(200, "OK".into()).await
        };
        // A blocked connection would not even send the request.
        if !self.connection.status().blocked() {
            _ = timeout(STOP_TIMEOUT, close).await;
        }
    }
}

/// Something that must exist on the server. Exchanges and queues are durable.
#[derive(Clone)]
pub(super) enum Declaration {
    Exchange { name: String, kind: ExchangeKind },
    Queue { name: String, arguments: Headers },
    Binding { queue: String, exchange: String, binding: Binding },
}

impl Declaration {
    /// Whether the server has this exchange already, with options that are the operator's to choose.
    /// The server compares the kind and the durability first, so those are as declared.
    fn is_met_despite(&self, fault: &Fault) -> bool {
        let differs_in = |option| fault.cause.contains(&format!("inequivalent arg '{option}'"));
        matches!(self, Self::Exchange { .. })
            && ["auto_delete", "alternate-exchange"].into_iter().any(differs_in)
    }

    pub async fn make(&self, channel: &Channel) -> Result<(), Fault> {
        match self {
            Self::Exchange { name, kind } => {
                let kind = lapin::ExchangeKind::Custom(kind.to_string());
                let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
                channel
                    .exchange_declare(
                        short_string("exchange name", name)?,
                        kind,
                        durable,
                        FieldTable::default(),
                    )
                    .await?;
            }
            Self::Queue { name, arguments } => {
                let durable = QueueDeclareOptions { durable: true, ..Default::default() };
                channel
                    .queue_declare(short_string("queue name", name)?, durable, wire::table(arguments)?)
                    .await?;
            }
            Self::Binding { queue, exchange, binding } => {
                let (queue, exchange) =
                    (short_string("queue name", queue)?, short_string("exchange name", exchange)?);
                let (key, arguments) = wire::binding(binding)?;
                channel.queue_bind(queue, exchange, key, Default::default(), arguments).await?;
            }
        }
        Ok(())
    }
}
