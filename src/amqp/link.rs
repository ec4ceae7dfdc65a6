//! One direction of a bridge: its state, and the loop that keeps it connected.
//!
//! Each link has a connection of its own. While memory is short, RabbitMQ stops reading from any
//! connection that publishes. An import on such a connection could not send the acks that free memory.

use std::hash::{BuildHasher, RandomState};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt};
use lapin::Channel;
use parking_lot::Mutex;

use super::error::{Fault, Scope};
use super::server::{Events, Server, Session};
use crate::error::{BridgeError, BridgeErrorKind, Resource};
use crate::events::Event;
use crate::options::Backoff;
use crate::queue::Phase;
use crate::stats::{Direction, LinkInfo, LinkState, LinkStats};
use crate::sync::{ThreadGroup, contain};
use crate::timer::Caller;
use crate::topology::Hub;

/// The least time between two warnings about failed messages.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A connection that has lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(10);

/// For how long after a stop a link still connects again, to get its messages past those that the server refuses.
const FINISHING_TIME: Duration = Duration::from_secs(5);

/// How long to wait for lapin's event after a call has failed without a cause.
const CAUSE_WAIT: Duration = Duration::from_millis(100);

/// What the links of one bridge share. Call [`Hub::wake_followers`] after changing a flag or a count, to wake
/// the callers of [`Link::until`].
pub(super) struct BridgeState {
    pub hub: Arc<Hub>,
    pub server: Server,
    pub backoff: Backoff,
    pub threads: Arc<ThreadGroup>,
    /// No message moves until this is set, so a `connect` that fails has taken none.
    pub started: AtomicBool,
    /// How many links have never yet connected and made their declarations.
    pub unprepared: AtomicUsize,
    /// The first reason for which a link could not connect.
    pub first_error: Mutex<Option<BridgeError>>,
}

/// What a link does with its connection: an export or an import.
pub(super) trait LinkTask {
    /// Checks the remote end, and readies a new channel. No message is taken yet.
    async fn prepare(&mut self, channel: &Channel) -> Result<(), Fault>;

    /// Moves messages, and calls [`Link::set_connected`] once they can cross. `Ok` ends the link for
    /// good. The call must return soon after the bridge is told to stop.
    async fn transfer(&mut self, link: &Link, session: &mut Session) -> Result<(), Fault>;

    /// Whether a stop would lose messages that the task has yet to send.
    fn has_work_at_stop(&self, _link: &Link) -> bool {
        false
    }

    /// The connection has been lost.
    fn interrupted(&mut self, link: &Link, fault: &Fault);
}

pub(super) struct Link {
    pub bridge: Arc<BridgeState>,
    info: Arc<Mutex<LinkInfo>>,
    /// For a shared exchange: the server has the local bindings as of this generation of the topology.
    /// `u64::MAX` for any other link.
    pub bound_generation: AtomicU64,
    /// Whether a message that lapin cannot parse has ever ended a connection of this link.
    pub met_unreadable: AtomicBool,
    /// When a failed message was last logged, and how many have been left out since.
    warned: Mutex<(Option<Instant>, u64)>,
}

impl Link {
    pub fn new(bridge: &Arc<BridgeState>, direction: Direction, local: Resource, remote: Resource) -> Self {
        let (server, state) = (bridge.server.address(), LinkState::Connecting);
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
        bridge.hub.list_link(&info);
        bridge.unprepared.fetch_add(1, SeqCst);
        let (met_unreadable, warned) = Default::default();
        Self { bridge: Arc::clone(bridge), info, bound_generation: u64::MAX.into(), met_unreadable, warned }
    }

    pub fn info(&self) -> LinkInfo {
        self.info.lock().clone()
    }

    /// Whether the link is connected, with the bindings of `generation` in force on the server.
    pub fn is_ready(&self, generation: u64) -> bool {
        matches!(self.info.lock().state, LinkState::Connected | LinkState::Blocked)
            && self.bound_generation.load(SeqCst) >= generation
    }

    pub fn has_stopped(&self) -> bool {
        self.info.lock().state == LinkState::Stopped
    }

    pub fn is_stopping(&self) -> bool {
        self.bridge.threads.is_stopping()
    }

    pub fn has_started(&self) -> bool {
        self.bridge.started.load(SeqCst)
    }

    /// Whether an import may subscribe: not while another link could still make `connect` fail early.
    pub fn may_subscribe(&self) -> bool {
        self.has_started() || self.bridge.unprepared.load(SeqCst) == 0
    }

    pub fn is_broker_closed(&self) -> bool {
        self.bridge.hub.read(|topology| topology.phase() != Phase::Open)
    }

    pub fn is_broker_shut_down(&self) -> bool {
        self.bridge.hub.read(|topology| topology.phase() >= Phase::Stopped)
    }

    /// Waits for a condition on the bridge or on the broker's topology.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        if !holds() {
            self.bridge.hub.until(Caller::Task, Duration::MAX, holds).await;
        }
    }

    pub async fn stopping(&self) {
        self.until(|| self.is_stopping()).await;
    }

    pub fn update_stats(&self, change: impl FnOnce(&mut LinkStats)) {
        change(&mut self.info.lock().stats);
    }

    /// Counts a message that did not cross, and sends the event and the warning.
    pub fn report_failed_message(&self, error: &str) {
        let info = self.edit(|info| {
            info.stats.failed += 1;
            info.last_error = Some(error.into());
        });
        self.bridge.hub.services.feeds.emit(|| Event::LinkFailedMessage(Box::new(info.clone())));
        let mut warned = self.warned.lock();
        if warned.0.is_some_and(|last| last.elapsed() < WARNING_INTERVAL) {
            warned.1 += 1;
            return;
        }
        let (_, suppressed) = std::mem::replace(&mut *warned, (Some(Instant::now()), 0));
        drop(warned);
        contain(|| tracing::warn!(target: "leveret", link = %info, error, suppressed, "a message failed"));
    }

    /// Reports an error that does not change the link's state.
    pub fn report_error(&self, error: String) {
        let state = self.info.lock().state;
        self.set_state(state, Some(error));
    }

    pub fn set_connected(&self) {
        self.set_state(LinkState::Connected, None);
    }

    /// Says why no message can cross for now. A link that is still connecting stays so.
    pub fn set_blocked(&self, error: String) {
        let state = self.info.lock().state;
        self.set_state(if state == LinkState::Connected { LinkState::Blocked } else { state }, Some(error));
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

    /// Sends an event and logs, unless nothing has changed. A long outage is thus reported once.
    fn set_state(&self, state: LinkState, error: Option<String>) {
        let before = self.info();
        let info = self.edit(|info| {
            info.state = state;
            info.last_error = error.clone().or(info.last_error.take());
        });
        if info == before {
            return;
        }
        self.bridge.hub.services.feeds.emit(|| Event::LinkChanged(Box::new(info.clone())));
        self.bridge.hub.wake_followers();
        contain(|| match &error {
            Some(error) => tracing::warn!(target: "leveret", link = %info, error, "the link is {state}"),
            None => tracing::info!(target: "leveret", link = %info, "the link is {state}"),
        });
    }

    /// Waits out the backoff after this many failures in a row.
    pub async fn back_off(&self, failures: u32) {
        tokio::time::sleep(self.bridge.backoff.wait(failures, RandomState::new().hash_one(()))).await;
    }

    /// Connects, moves messages and reconnects, until the task is done or the bridge stops.
    pub async fn run(&self, task: impl LinkTask) {
        // A panic in a body's `Drop` must not end the other links.
        let outcome = AssertUnwindSafe(self.keep_connected(task)).catch_unwind().await;
        self.update_stats(|stats| stats.in_flight = 0);
        self.set_state(LinkState::Stopped, outcome.err().map(|_| "the link panicked".into()));
    }

    async fn keep_connected(&self, mut task: impl LinkTask) {
        let (mut failures, mut must_finish) = (0, false);
        let mut finishing = pin!(async {
            self.stopping().await;
            tokio::time::sleep(FINISHING_TIME).await;
        });
        loop {
            let (before, began) = (self.info().stats, Instant::now());
            let give_up =
                async { if must_finish { finishing.as_mut().await } else { self.stopping().await } };
            let Err(fault) = self.run_once(&mut task, give_up).await else { break };
            let had_connected = self.info().stats.connections > before.connections;
            must_finish = had_connected && fault.scope == Scope::Request && task.has_work_at_stop(self);
            let error = fault.about(self.info());
            // One message must not make `connect` fail. A program that was restarted again and again
            // would use up the delivery limit of the messages around it.
            if error.kind() == BridgeErrorKind::Unreadable {
                self.met_unreadable.store(true, SeqCst);
            } else {
                self.bridge.first_error.lock().get_or_insert_with(|| error.clone());
            }
            self.set_state(LinkState::Connecting, Some(error.to_string()));

            // A server that accepts the connection and then refuses the work must not be retried at full speed.
            let after = self.info().stats;
            let was_sound = after.transferred + after.failed > before.transferred + before.failed
                || had_connected && began.elapsed() > STABLE_AFTER;
            failures = if was_sound { 1 } else { u32::saturating_add(failures, 1) };
            tokio::select! {
                () = self.back_off(failures) => {}
                () = self.stopping() => if !must_finish { break },
            }
        }
    }

    /// Returns `Ok` if `give_up` ends before there is a connection.
    async fn run_once(
        &self,
        task: &mut impl LinkTask,
        give_up: impl Future<Output = ()>,
    ) -> Result<(), Fault> {
        let server = &self.bridge.server;
        let open = server.with_connect_timeout(async {
            let session = server.connect_and_declare(&format!("leveret: {}", self.info())).await?;
            task.prepare(&session.channel).await?;
            Ok(session)
        });
        let mut session = tokio::select! {
            biased;
            () = give_up => return Ok(()),
            opened = open => opened?,
        };
        if self.edit(|info| info.stats.connections += 1).stats.connections == 1 {
            self.bridge.unprepared.fetch_sub(1, SeqCst);
            self.bridge.hub.wake_followers();
        }
        let outcome = task.transfer(self, &mut session).await;
        match &outcome {
            Ok(()) => session.close().await,
            Err(fault) => task.interrupted(self, fault),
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
