//! One direction of a bridge: its state, and the loop that keeps it connected.
//!
//! Each link has a connection of its own. RabbitMQ stops reading from a connection that publishes
//! while memory is short, and an import that shared it could not send the acks that free the memory.

use std::hash::{BuildHasher, RandomState};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use lapin::Channel;
use parking_lot::Mutex;

use super::error::Fault;
use super::server::{Events, Server, Session};
use crate::error::{BridgeError, BridgeErrorKind, Resource};
use crate::events::Event;
use crate::options::Backoff;
use crate::queue::Phase;
use crate::stats::{Direction, LinkInfo, LinkState, LinkStats};
use crate::sync::{Crew, contain};
use crate::timer::Caller;
use crate::topology::Hub;

/// The least time between two warnings about messages, and the age at which a connection counts as sound.
const QUIET: Duration = Duration::from_secs(10);

/// How long to wait for lapin's event after a call has failed without a cause.
const CAUSE_WAIT: Duration = Duration::from_millis(100);

/// What the links of one bridge have in common. Whoever changes any of it calls [`Hub::stir`].
pub(super) struct Common {
    pub hub: Arc<Hub>,
    pub server: Server,
    pub backoff: Backoff,
    pub crew: Arc<Crew>,
    /// No message moves until this is set, so a `connect` that fails has taken none.
    pub started: AtomicBool,
    /// How many links have never yet connected and made their declarations.
    pub unprepared: AtomicUsize,
    /// The first reason for which a link could not connect.
    pub first_error: Mutex<Option<BridgeError>>,
}

/// What a link does with its connection.
pub(super) trait Carrier {
    /// Checks the remote end, and readies a new channel. It takes no message.
    async fn prepare(&mut self, channel: &Channel) -> Result<(), Fault>;

    /// Moves messages, and returns `Ok` when there is no more to do, ever. It must return soon after
    /// the link is told to stop. It calls [`Link::set_connected`] once messages can cross.
    async fn carry(&mut self, link: &Link, session: &mut Session) -> Result<(), Fault>;

    /// The connection has been lost.
    fn interrupted(&mut self, link: &Link, fault: &Fault);
}

pub(super) struct Link {
    pub common: Arc<Common>,
    info: Arc<Mutex<LinkInfo>>,
    /// The generation of the local topology up to which the server has its bindings.
    pub mirrored: AtomicU64,
    /// Whether a message that lapin cannot parse has ever ended its connection.
    pub met_unreadable: AtomicBool,
    /// When a failed message was last logged, and how many have been left out since.
    warned: Mutex<(Option<Instant>, u64)>,
}

impl Link {
    pub fn new(common: &Arc<Common>, direction: Direction, local: Resource, remote: Resource) -> Self {
        let (server, state) = (common.server.address(), LinkState::Connecting);
        let info = LinkInfo {
            server,
            direction,
            local,
            remote,
            state,
            last_error: None,
            stats: LinkStats::default(),
        };
        let info = Arc::new(Mutex::new(info));
        common.hub.list_link(&info);
        common.unprepared.fetch_add(1, SeqCst);
        let (met_unreadable, warned) = Default::default();
        Self { common: Arc::clone(common), info, mirrored: u64::MAX.into(), met_unreadable, warned }
    }

    pub fn info(&self) -> LinkInfo {
        self.info.lock().clone()
    }

    /// Whether it is connected, with the bindings of `generation` in force on the server.
    pub fn is_ready(&self, generation: u64) -> bool {
        matches!(self.info.lock().state, LinkState::Connected | LinkState::Blocked)
            && self.mirrored.load(SeqCst) >= generation
    }

    pub fn has_stopped(&self) -> bool {
        self.info.lock().state == LinkState::Stopped
    }

    pub fn is_stopping(&self) -> bool {
        self.common.crew.is_stopping()
    }

    pub fn has_started(&self) -> bool {
        self.common.started.load(SeqCst)
    }

    /// Whether an import may subscribe: not while another link could still make `connect` fail early.
    pub fn may_subscribe(&self) -> bool {
        self.has_started() || self.common.unprepared.load(SeqCst) == 0
    }

    pub fn is_broker_closed(&self) -> bool {
        self.common.hub.read(|topology| topology.phase() != Phase::Open)
    }

    pub fn is_broker_shut_down(&self) -> bool {
        self.common.hub.read(|topology| topology.phase() >= Phase::Stopped)
    }

    /// Waits for a condition on the bridge or on the broker's topology.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        if !holds() {
            self.common.hub.until(Caller::Task, Duration::MAX, holds).await;
        }
    }

    pub async fn stopping(&self) {
        self.until(|| self.is_stopping()).await;
    }

    pub fn count(&self, change: impl FnOnce(&mut LinkStats)) {
        change(&mut self.info.lock().stats);
    }

    /// Tells of a message that did not cross.
    pub fn report_failed(&self, error: &str) {
        let info = self.edit(|info| {
            info.stats.failed += 1;
            info.last_error = Some(error.into());
        });
        self.common.hub.services.feeds.emit(|| Event::LinkFailedMessage(Box::new(info.clone())));
        let mut warned = self.warned.lock();
        if warned.0.is_some_and(|last| last.elapsed() < QUIET) {
            warned.1 += 1;
            return;
        }
        let (_, suppressed) = std::mem::replace(&mut *warned, (Some(Instant::now()), 0));
        drop(warned);
        contain(|| tracing::warn!(target: "leveret", link = %info, error, suppressed, "a message failed"));
    }

    /// Tells of something wrong that leaves its state as it is.
    pub fn report_trouble(&self, error: String) {
        let state = self.info.lock().state;
        self.enter(state, Some(error));
    }

    pub fn set_connected(&self) {
        self.enter(LinkState::Connected, None);
    }

    /// Says why no message can cross for now. A link that is still connecting stays so.
    pub fn set_blocked(&self, error: String) {
        let state = self.info.lock().state;
        self.enter(if state == LinkState::Connected { LinkState::Blocked } else { state }, Some(error));
    }

    pub fn set_unblocked(&self) {
        if self.info().state == LinkState::Blocked {
            self.set_connected();
        }
    }

    fn edit(&self, change: impl FnOnce(&mut LinkInfo)) -> LinkInfo {
        let mut info = self.info.lock();
        change(&mut info);
        info.clone()
    }

    /// Says nothing if it is no news, as when a reconnection fails like the one before.
    fn enter(&self, state: LinkState, error: Option<String>) {
        let before = self.info();
        let info = self.edit(|info| {
            info.state = state;
            info.last_error = error.clone().or(info.last_error.take());
        });
        if info == before {
            return;
        }
        self.common.hub.services.feeds.emit(|| Event::LinkChanged(Box::new(info.clone())));
        self.common.hub.stir();
        contain(|| match &error {
            Some(error) => tracing::warn!(target: "leveret", link = %info, error, "the link is {state}"),
            None => tracing::info!(target: "leveret", link = %info, "the link is {state}"),
        });
    }

    /// Waits out the backoff after this many failures in a row.
    pub async fn back_off(&self, failures: u32) {
        tokio::time::sleep(self.common.backoff.wait(failures, RandomState::new().hash_one(()))).await;
    }

    /// Connects, carries and connects again, until the carrier is done or the bridge stops.
    pub async fn run(&self, carrier: impl Carrier) {
        // A panic in a body's `Drop` must not take the other links with it.
        let outcome = AssertUnwindSafe(self.keep_connected(carrier)).catch_unwind().await;
        self.count(|stats| stats.in_flight = 0);
        self.enter(LinkState::Stopped, outcome.err().map(|_| "the link panicked".into()));
    }

    async fn keep_connected(&self, mut carrier: impl Carrier) {
        let mut failures = 0;
        loop {
            let (before, began) = (self.info().stats, Instant::now());
            let Err(fault) = self.run_once(&mut carrier).await else { break };
            let error = fault.about(self.info());
            // One message must not make `connect` fail. A program that was restarted again and again
            // would use up the delivery limit of the messages around it.
            if error.kind() == BridgeErrorKind::Unreadable {
                self.met_unreadable.store(true, SeqCst);
            } else {
                self.common.first_error.lock().get_or_insert_with(|| error.clone());
            }
            self.enter(LinkState::Connecting, Some(error.to_string()));

            // A server that accepts the connection and then refuses the work must not be hammered.
            let after = self.info().stats;
            let was_sound = after.transferred + after.failed > before.transferred + before.failed
                || after.connections > before.connections && began.elapsed() > QUIET;
            failures = if was_sound { 1 } else { u32::saturating_add(failures, 1) };
            tokio::select! {
                () = self.back_off(failures) => {}
                () = self.stopping() => break,
            }
        }
    }

    async fn run_once(&self, carrier: &mut impl Carrier) -> Result<(), Fault> {
        let server = &self.common.server;
        let open = server.in_time(async {
            let session = server.connect_and_declare(&format!("leveret: {}", self.info())).await?;
            carrier.prepare(&session.channel).await?;
            Ok(session)
        });
        let mut session = tokio::select! {
            opened = open => opened?,
            () = self.stopping() => return Ok(()),
        };
        if self.edit(|info| info.stats.connections += 1).stats.connections == 1 {
            self.common.unprepared.fetch_sub(1, SeqCst);
            self.common.hub.stir();
        }
        let outcome = carrier.carry(self, &mut session).await;
        match &outcome {
            Ok(()) => session.close().await,
            Err(fault) => carrier.interrupted(self, fault),
        }
        outcome
    }

    /// Runs `work`, and drops it if the channel or the connection fails first.
    pub async fn while_connected(
        &self,
        events: &mut Events,
        work: impl Future<Output = Result<(), Fault>>,
    ) -> Result<(), Fault> {
        // An event has the cause, where a failed call may only say "closed".
        let outcome = tokio::select! {
            biased;
            fault = self.watch(events) => return Err(fault),
            outcome = work => outcome,
        };
        match outcome {
            Err(fault) if fault.kind == BridgeErrorKind::Unreachable => {
                Err(tokio::time::timeout(CAUSE_WAIT, self.watch(events)).await.unwrap_or(fault))
            }
            outcome => outcome,
        }
    }

    async fn watch(&self, events: &mut Events) -> Fault {
        while let Some(event) = events.next().await {
            match event {
                lapin::Event::Error(error) => return error.into(),
                lapin::Event::ConnectionBlocked(reason) => {
                    self.set_blocked(format!("the server blocks publishers: {reason}"));
                }
                lapin::Event::ConnectionUnblocked => self.set_unblocked(),
                _ => {}
            }
        }
        Fault::connection_ended()
    }
}
