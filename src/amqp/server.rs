//! The server: where it is, what is declared on it, and one connection to it.
//!
//! lapin's own recovery stays off. It would revive a channel whose confirms and delivery tags are
//! void, and a link has to know of that anyway.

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

use super::BridgeErrorKind;
use super::error::Fault;
use super::wire::{self, short};
use crate::message::Headers;
use crate::options::ExchangeKind;
use crate::routing::Binding;

/// How long an ending link waits for each answer from the server.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// It holds the password, so it is neither `Debug` nor `Display`.
pub(super) struct Server {
    uri: AMQPUri,
    pub tls: OwnedTLSConfig,
    pub connect_timeout: Duration,
    pub declarations: Vec<Declaration>,
    /// Each of them holds a receiver.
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
        // By the letter a trailing slash names the virtual host "". Nobody means that.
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
        let connection =
            Connection::connector(self.uri.clone(), default_runtime()?, dial, properties).await?;
        let events = connection.events_listener().boxed();
        let channel = connection.create_channel().await?;
        Ok(Session { connection, channel, events })
    }

    /// Waits for the thread that lapin gives each connection. One that is still dialling would panic
    /// if the runtime ended first; one that waits for a silent server ends with the runtime.
    pub async fn wind_down(&self) {
        _ = timeout(GRACE / 2, self.io_threads.closed()).await;
    }

    /// Fails `work` if it takes longer than connecting may.
    pub async fn in_time<R>(&self, work: impl Future<Output = Result<R, Fault>>) -> Result<R, Fault> {
        let limit = self.connect_timeout;
        timeout(limit, work).await.unwrap_or_else(|_| {
            Err(Fault::new(BridgeErrorKind::Unreachable, format_args!("no answer within {limit:?}")))
        })
    }
}

/// One connection with one channel. An error on either ends both.
pub(super) struct Session {
    connection: Connection,
    pub channel: Channel,
    pub events: BoxStream<'static, lapin::Event>,
}

impl Session {
    /// The server answers only once it has dealt with every ack sent before.
    pub async fn close(self) {
        let close = async {
            _ = self.channel.close(200, "OK".into()).await;
            self.connection.close(200, "OK".into()).await
        };
        // A blocked connection would not even send the request.
        if !self.connection.status().blocked() {
            _ = timeout(GRACE, close).await;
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
    pub async fn make(&self, channel: &Channel) -> Result<(), Fault> {
        match self {
            Self::Exchange { name, kind } => {
                let kind = lapin::ExchangeKind::Custom(kind.to_string());
                let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
                channel
                    .exchange_declare(short("exchange name", name)?, kind, durable, FieldTable::default())
                    .await?;
            }
            Self::Queue { name, arguments } => {
                let durable = QueueDeclareOptions { durable: true, ..Default::default() };
                channel.queue_declare(short("queue name", name)?, durable, wire::table(arguments)?).await?;
            }
            Self::Binding { queue, exchange, binding } => {
                let (queue, exchange) = (short("queue name", queue)?, short("exchange name", exchange)?);
                let (key, arguments) = wire::binding(binding)?;
                channel.queue_bind(queue, exchange, key, Default::default(), arguments).await?;
            }
        }
        Ok(())
    }
}
