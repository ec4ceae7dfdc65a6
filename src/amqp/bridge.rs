//! A running bridge: one thread, with a runtime of its own, that drives every link.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use super::error::Fault;
use super::link::{BridgeState, Link};
use super::share::OutgoingQueue;
use crate::broker::Broker;
use crate::error::{BridgeErrorKind, Error, Resource, Result};
use crate::stats::{Direction, LinkInfo};
use crate::sync::run_blocking;
use crate::timer::{Caller, Deadline};

/// Makes a link's future, which stays on the bridge's thread.
type MakeLinkFuture = Box<dyn FnOnce(Arc<Link>) -> LocalBoxFuture<'static, ()> + Send>;

/// A bridge whose local ends are set up, and whose thread has not started.
pub(super) struct BridgeParts {
    pub state: Arc<BridgeState>,
    pub links: Vec<(Arc<Link>, MakeLinkFuture)>,
    pub outgoing_queues: Vec<OutgoingQueue>,
}

impl BridgeParts {
    pub fn add(
        &mut self,
        direction: Direction,
        local: Resource,
        remote: Resource,
        make_future: impl FnOnce(Arc<Link>) -> LocalBoxFuture<'static, ()> + Send + 'static,
    ) -> &Link {
        let link = Arc::new(Link::new(&self.state, direction, local, remote));
        &self.links.push_mut((link, Box::new(make_future))).0
    }

    pub fn launch(self, broker: Broker) -> Result<Bridge> {
        let Self { state, links: unstarted, outgoing_queues } = self;
        let links = unstarted.iter().map(|(link, _)| Arc::clone(link)).collect();
        let bridge = Bridge { state, links, _outgoing_queues: outgoing_queues, _broker: broker };
        let BridgeState { hub, threads, server, .. } = &*bridge.state;
        // Register the thread before checking the broker. A shutdown then either finds the thread, or
        // is seen by the check.
        hub.register_threads(threads);
        hub.read(|topology| topology.check_open())?;

        let cannot_start = |cause| Fault::new(BridgeErrorKind::Local, cause).about(server.address());
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
        let runtime = DetachedRuntime(Some(runtime));
        let state = Arc::clone(&bridge.state);
        let work = move |_: &_| {
            runtime.block_on(async {
                unstarted
                    .into_iter()
                    .map(|(link, make_future)| make_future(link))
                    .collect::<FuturesUnordered<_>>()
                    .count()
                    .await;
                state.server.until_io_threads_end().await;
            });
        };
        threads.spawn("leveret-amqp", work).map_err(cannot_start)?;
        Ok(bridge)
    }
}

/// A runtime whose drop waits for nothing. Tokio's own drop waits for a name lookup, and panics
/// inside another runtime.
struct DetachedRuntime(Option<tokio::runtime::Runtime>);

impl DetachedRuntime {
    fn block_on(self, work: impl Future) {
        if let Some(runtime) = &self.0 {
            runtime.block_on(work);
        }
    }
}

impl Drop for DetachedRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// A set of links to one RabbitMQ, from [`BridgeBuilder::connect`](super::BridgeBuilder::connect).
///
/// A bridge runs on a thread of its own, so it works with any async runtime or with none. A bridge
/// keeps its broker open.
///
/// Dropping the bridge stops it, and so does [`Broker::shutdown`]:
///
/// - An export waits for the confirms of the messages that it has sent. Unsent messages stay in its queue.
/// - An import sends its pending acknowledgements. The server takes the other messages back.
/// - On a drop, a shared exchange first sends its outgoing messages.
///
/// A server that does not answer delays the stop by a few seconds at most.
#[must_use = "dropping a bridge stops it"]
pub struct Bridge {
    state: Arc<BridgeState>,
    links: Vec<Arc<Link>>,
    /// These queues outlive the bridge's thread, so that a shutdown's report lists their unsent messages.
    _outgoing_queues: Vec<OutgoingQueue>,
    _broker: Broker,
}

impl Bridge {
    /// The bridge's links with their states and counters, in the order in which they were added.
    pub fn links(&self) -> Vec<LinkInfo> {
        self.links.iter().map(|link| link.info()).collect()
    }

    /// Waits until every link is connected, and the server knows of every bind and unbind made so far
    /// on a shared exchange. Later publishes in other processes obey those bindings.
    ///
    /// # Errors
    ///
    /// [`Error::Bridge`], naming a link and its last error, if `timeout` passes first.
    pub fn wait_ready(&self, timeout: Duration) -> Result<()> {
        run_blocking(self.ready(timeout, Caller::Thread))
    }

    /// Like [`wait_ready`](Self::wait_ready), on any executor. Dropping the future changes nothing.
    ///
    /// # Errors
    ///
    /// Those of [`wait_ready`](Self::wait_ready).
    pub async fn wait_ready_async(&self, timeout: Duration) -> Result<()> {
        self.ready(timeout, Caller::Task).await
    }

    /// Stops the bridge and waits for its thread, as dropping does, without blocking the executor.
    pub async fn stop_async(self) {
        self.stop(Caller::Task).await;
    }

    async fn ready(&self, timeout: Duration, caller: Caller) -> Result<()> {
        let generation = self.state.hub.generation();
        if self.state.hub.until(caller, timeout, || self.first_unready(generation).is_none()).await {
            return Ok(());
        }
        let Some(link) = self.first_unready(generation).map(Link::info) else { return Ok(()) };
        let last_error = link.last_error.as_deref().unwrap_or("none");
        let cause = format!("{} and not ready after {timeout:?} (last error: {last_error})", link.state);
        Err(Fault::new(BridgeErrorKind::Unreachable, cause).about(link).into())
    }

    fn first_unready(&self, generation: u64) -> Option<&Link> {
        self.links.iter().map(|link| &**link).find(|link| !link.is_ready(generation))
    }

    pub(super) async fn open_once_connected(self, caller: Caller) -> Result<Self> {
        let (BridgeState { hub, first_error, .. }, generation) = (&*self.state, self.state.hub.generation());
        let error = || {
            let ended = self.links.iter().any(|link| link.has_stopped()).then_some(Error::Closed);
            first_error.lock().clone().map(Error::from).or(ended)
        };
        let has_connected = |link: &Arc<Link>| link.is_ready(generation) || link.met_unreadable.load(SeqCst);
        hub.until(caller, Duration::MAX, || error().is_some() || self.links.iter().all(has_connected)).await;
        if let Some(error) = error() {
            self.stop(caller).await;
            return Err(error);
        }
        self.let_messages_move();
        Ok(self)
    }

    pub(super) fn let_messages_move(&self) {
        self.state.started.store(true, SeqCst);
        self.state.hub.wake_followers();
    }

    async fn stop(&self, caller: Caller) {
        let BridgeState { hub, threads, .. } = &*self.state;
        threads.stop();
        hub.wake_followers();
        if !threads.includes_this_thread() {
            Deadline::new(&hub.services.clocks, Duration::MAX)
                .wait(caller, |waker| threads.poll_joined(waker))
                .await;
        }
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        run_blocking(self.stop(Caller::Thread));
    }
}

impl fmt::Debug for Bridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bridge").field("links", &self.links()).finish()
    }
}
