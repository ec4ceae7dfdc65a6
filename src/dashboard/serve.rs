//! A server for programs that have none.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::map_request_with_state;
use tokio::runtime::{Builder, Runtime};

use super::refusal::{Answer, Refusal};
use crate::error::{Error, Result};
use crate::observe::background::{Background, out_of_resources};
use crate::topology::Hub;

const THREAD: &str = "leveret-dashboard";

/// A dashboard that is being served. Dropping this guard, or shutting the broker down, frees the
/// port and ends the server's threads.
#[derive(Debug)]
#[must_use = "dropping this stops the server; keep it, or call `detach`"]
pub struct Server {
    address: SocketAddr,
    thread: Background,
}

impl Server {
    pub(super) fn start(
        hub: &Arc<Hub>,
        address: SocketAddr,
        names: Vec<String>,
        router: Router,
    ) -> Result<Self> {
        let refused = |cause| Error::Start {
            what: format!("the dashboard at {address}"),
            cause: Arc::new(cause),
            cure: "choose another port, or 0 for any free port",
        };
        let listener = TcpListener::bind(address).map_err(refused)?;
        let address = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(refused)?;
        let hosts = Arc::new(Hosts { bound: address.ip(), names });
        let router = router.layer(map_request_with_state(hosts, admit));

        // The runtime is made and dropped on the new thread, since the caller's may be inside another.
        let (report, started) = crossbeam_channel::bounded(1);
        let thread = Background::start(hub, THREAD, move |threads| {
            let runtime = run(listener, router);
            let runtime = runtime.map_err(|cause| _ = report.send(cause));
            drop(report);
            while runtime.is_ok() && !threads.is_stopping() {
                thread::park();
            }
        })?;
        match started.recv() {
            Ok(cause) => Err(out_of_resources(THREAD, cause)),
            Err(_) => Ok(Self { address, thread }),
        }
    }

    /// Where the server listens, with the port filled in.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The page's address, for a browser on this machine.
    pub fn url(&self) -> String {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        format!("http://{}/", SocketAddr::new(ip, self.address.port()))
    }

    /// Lets the server run until the broker shuts down or the program ends.
    pub fn detach(self) {
        self.thread.detach();
    }
}

/// Serves until the runtime is dropped.
fn run(listener: TcpListener, router: Router) -> std::io::Result<Runtime> {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .max_blocking_threads(2)
        .thread_name(THREAD)
        .enable_all()
        .build()?;
    let _context = runtime.enter();
    runtime.spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, router).into_future());
    Ok(runtime)
}

struct Hosts {
    bound: IpAddr,
    names: Vec<String>,
}

impl Hosts {
    /// Any port will do, since a tunnel or a container may map it.
    fn contains(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        let is_ours = |ip: IpAddr| ip.is_loopback() || ip == self.bound || self.bound.is_unspecified();
        name.trim_matches(['[', ']']).parse().is_ok_and(is_ours)
            || name.eq_ignore_ascii_case("localhost")
            || self.is_named(host)
    }

    /// Whether `site`, on any port, was given to `allow_host`.
    fn is_named(&self, site: &str) -> bool {
        let Ok(authority) = site.parse::<Authority>() else { return false };
        self.names.iter().any(|name| name.eq_ignore_ascii_case(authority.host()))
    }
}

/// Another site can point its own name at this address, which shows in `Host`. It can also have a browser
/// post here, which shows in `Origin`.
async fn admit(State(hosts): State<Arc<Hosts>>, request: Request) -> Answer<Request> {
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(host) = text(header::HOST).filter(|host| hosts.contains(host)) else {
        let why = "this Host is not allowed; use localhost, or pass the host name to `Dashboard::allow_host`";
        return Err(Refusal(StatusCode::FORBIDDEN, why.into()));
    };
    // Behind a proxy that rewrites `Host`, the name that the browser used shows only in `Origin`.
    let is_own = |site: &str| site.eq_ignore_ascii_case(host) || hosts.is_named(site);
    if !text(header::ORIGIN)
        .is_none_or(|origin| origin.split_once("://").is_some_and(|(_, site)| is_own(site)))
    {
        let why =
            "this Origin is not allowed; if it is your proxy, pass its host name to `Dashboard::allow_host`";
        return Err(Refusal(StatusCode::FORBIDDEN, why.into()));
    }
    Ok(request)
}
