//! A live web page of a broker: its graph, rates and tables, and `explain` as a form.
//!
//! A program with no web server calls [`Dashboard::serve`]. A program that has axum mounts
//! [`Dashboard::router`] behind its own authentication. The page needs nothing from the network.
//!
//! The page never shows a message's body. The dashboard changes nothing unless it is given [`Controls`].
//!
//! | Endpoint | Takes | Gives |
//! | --- | --- | --- |
//! | `GET api/state` | `filter`, a part of a name; `trouble`, such as `full` or `failing`; `queue_sort` and `exchange_sort`, such as `-ready`; `queue_page` and `exchange_page`, from 0; `queue` or `exchange`, for its details; `draw`, a JSON list of queues for the graph | Totals, rates, 50 rows of each table, their graph, the links, and what is wrong with the store |
//! | `GET api/failures` | The token, and `queue` | `{"last_error", "parked"}`: the error of the latest retry, and the 50 oldest parked messages. Each has `key`, `id`, `attempts`, `reason`, `last_error`, and `age` in seconds since it was parked |
//! | `GET api/mermaid` | | [`Snapshot::mermaid`](crate::Snapshot::mermaid), as text |
//! | `POST api/explain` | `{"exchange", "key", "headers"}` | The [`Explanation`](crate::Explanation). Its `fates` list the queues by what each would do now: `blocks`, `drops`, `evicts`, `holds` (while paused), `keeps` or `delivers` |
//! | `POST api/action` | The token, and `{"action": "pause", "resume", "replay", "redrive", "purge" or "delete_queue", "queue"}`, `{"action": "delete_exchange", "exchange"}` or `{"action": "publish", "exchange", "key", "headers", "body"}` | `{"count"}`, the number of messages |
//!
//! Send the token in the header `X-Leveret-Token`. A wrong token there gets 403. A request without that
//! header may send `Authorization: Bearer TOKEN` instead. A wrong token there gets 401.
//!
//! A refusal is `{"error"}` with a status of 400 or more. A request may have up to 1 MiB.

mod api;
mod controls;
mod explain;
mod failures;
mod graph;
mod page;
mod progress;
mod refusal;
mod rows;
mod sampler;
mod serve;
mod state;
mod storage;
mod trouble;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;

pub use controls::Controls;
pub use serve::Server;

use self::storage::StoredNames;
use crate::Broker;
use crate::error::Result;
use crate::topology::Hub;

/// The web page of one broker. A dashboard does not keep its broker open.
///
/// # Examples
///
/// ```
/// use leveret::dashboard::Dashboard;
///
/// let broker = leveret::Broker::new();
/// let server = Dashboard::new(&broker).serve(0)?;
/// println!("see {}", server.url());
///
/// // Or inside a service:
/// let app: axum::Router = axum::Router::new().nest_service("/admin/broker", Dashboard::new(&broker).router());
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "call `serve` or `router` to show the page"]
pub struct Dashboard {
    hub: Arc<Hub>,
    stored: StoredNames,
    controls: Option<Controls>,
    hosts: Vec<String>,
}

impl Dashboard {
    /// A read-only dashboard.
    pub fn new(broker: &Broker) -> Self {
        Self {
            hub: Arc::clone(broker.hub()),
            stored: StoredNames::of(broker),
            controls: None,
            hosts: Vec::new(),
        }
    }

    /// Lets the holder of the token make changes and read errors. Viewing the page still needs no token.
    pub fn controls(mut self, controls: Controls) -> Self {
        self.controls = Some(controls);
        self
    }

    /// Lets [`serve`](Self::serve) and [`serve_on`](Self::serve_on) answer to this host name too,
    /// such as `"broker.internal"`, on any port. Behind a proxy, give the name that browsers use.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// The page and its endpoints, to be mounted under any prefix.
    ///
    /// Mount the router with `nest_service`, which unlike `nest` also answers with a slash after the prefix.
    /// The router checks no visitor and no host name. That is left to the service.
    pub fn router(self) -> Router {
        page::secure(page::routes().merge(api::routes(self.hub, self.stored, self.controls)))
    }

    /// Serves the page at `127.0.0.1:port`, from threads of its own. Port 0 takes any free port.
    ///
    /// The server refuses a request whose `Host` is not this machine, or whose `Origin` is another site.
    /// So other pages in a browser can neither read nor use the dashboard.
    ///
    /// # Errors
    ///
    /// [`Error::Start`](crate::Error::Start) if the port is taken, or
    /// [`Error::Closed`](crate::Error::Closed) after a shutdown.
    pub fn serve(self, port: u16) -> Result<Server> {
        self.serve_on((Ipv4Addr::LOCALHOST, port))
    }

    /// Like [`serve`](Self::serve), at any address. The server speaks plain HTTP. Whoever can reach
    /// the address can see every name and counter.
    ///
    /// # Errors
    ///
    /// Those of [`serve`](Self::serve).
    pub fn serve_on(mut self, address: impl Into<SocketAddr>) -> Result<Server> {
        let (hub, hosts) = (Arc::clone(&self.hub), std::mem::take(&mut self.hosts));
        Server::start(&hub, address.into(), hosts, self.router())
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard")
            .field("controls", &self.controls)
            .field("hosts", &self.hosts)
            .finish_non_exhaustive()
    }
}
