//! A live web page of a broker: its graph, rates and tables, and `explain` as a form.
//!
//! A program with no web server calls [`Dashboard::serve`]. One that has axum mounts
//! [`Dashboard::router`] behind its own authentication. The page needs nothing from the network.
//!
//! It never shows a message's body, and it changes nothing unless it is given [`Controls`].
//!
//! | Endpoint | Takes | Gives |
//! | --- | --- | --- |
//! | `GET api/state` | `filter`, a part of a name; `trouble`, such as `full` or `failing`; `queue_sort` and `exchange_sort`, such as `-ready`; `queue_page` and `exchange_page`, from 0; `queue` or `exchange`, for its details; `draw`, a JSON list of queues for the graph | Totals, rates, 50 rows of each table, their graph, and the links |
//! | `GET api/mermaid` | | [`Snapshot::mermaid`](crate::Snapshot::mermaid), as text |
//! | `POST api/explain` | `{"exchange", "key", "headers"}` | The [`Explanation`](crate::Explanation). Its `fates` list the queues by what each would do now: `blocks`, `drops`, `evicts`, `keeps` or `delivers` |
//! | `POST api/action` | The token, and `{"action": "purge", "replay" or "delete_queue", "queue"}`, `{"action": "delete_exchange", "exchange"}` or `{"action": "publish", "exchange", "key", "headers", "body"}` | `{"count"}`, the number of messages |
//!
//! The token goes in `X-Leveret-Token`, where a wrong token gets 403. A request without that header
//! may send `Authorization: Bearer TOKEN`, where a wrong token gets 401.
//!
//! A refusal is `{"error"}` with a status of 400 or more. A request may have up to 1 MiB.

mod api;
mod controls;
mod explain;
mod graph;
mod page;
mod progress;
mod refusal;
mod rows;
mod sampler;
mod serve;
mod state;
mod trouble;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;

pub use controls::Controls;
pub use serve::Server;

use crate::Broker;
use crate::error::Result;
use crate::topology::Hub;

/// The page of one broker, which it does not keep open.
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
#[must_use = "call `serve` or `router` to show it"]
pub struct Dashboard {
    hub: Arc<Hub>,
    controls: Option<Controls>,
    hosts: Vec<String>,
}

impl Dashboard {
    /// A dashboard that only looks.
    pub fn new(broker: &Broker) -> Self {
        Self { hub: Arc::clone(broker.hub()), controls: None, hosts: Vec::new() }
    }

    /// Lets those who have the token change things. Looking still needs no token.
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
    /// Mount it with `nest_service`, which unlike `nest` also answers with a slash after the prefix.
    /// Who may look, and under which host names, is for the service to decide.
    pub fn router(self) -> Router {
        page::secure(page::routes().merge(api::routes(self.hub, self.controls)))
    }

    /// Serves it at `127.0.0.1:port` from threads of its own. Port 0 takes any that is free.
    ///
    /// It refuses a request whose `Host` is not this machine, or whose `Origin` is another site, so
    /// other pages in a browser can neither read it nor use it.
    ///
    /// # Errors
    ///
    /// [`Error::Start`](crate::Error::Start) if the port is taken, or
    /// [`Error::Closed`](crate::Error::Closed) after a shutdown.
    pub fn serve(self, port: u16) -> Result<Server> {
        self.serve_on((Ipv4Addr::LOCALHOST, port))
    }

    /// Like [`serve`](Self::serve), at any address. It speaks plain HTTP, and whoever can reach that
    /// address can see every name and counter.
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
