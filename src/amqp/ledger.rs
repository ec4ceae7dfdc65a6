//! The deliveries that an import has not yet acknowledged, and what decides each.
//!
//! A [`Ticket`] stands for one delivery. Every local copy of the message that lives only in memory
//! holds it, and the last to let go sends the verdict.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::Channel;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicRejectOptions};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::error::Fault;
use super::link::Link;
use crate::message::{Claimant, Fate};

pub(super) enum Verdict {
    /// It is safe here, or done with.
    Transferred,
    /// It is safe in the server's queue of messages set aside, or is this process's own.
    Ignored,
    /// Nothing here has dealt with it, so another process may.
    Requeue,
    /// It has failed here for this reason, and the server must keep it.
    SetAside(String),
}

/// Verdicts on their way to the server.
///
/// Waking the bridge and the server for each would cost more than the message did. So they wait
/// for one another, until they stand for a quarter of the prefetch or a moment has passed.
struct Tray {
    verdicts: Mutex<Vec<(u64, Verdict)>>,
    enough: usize,
    bell: Notify,
}

impl Tray {
    const MOMENT: Duration = Duration::from_millis(1);

    fn put(&self, tag: u64, verdict: Verdict) {
        let mut verdicts = self.verdicts.lock();
        verdicts.push((tag, verdict));
        let is_news = verdicts.len() == 1 || verdicts.len() == self.enough;
        drop(verdicts);
        if is_news {
            self.bell.notify_one();
        }
    }

    async fn take(&self) -> Vec<(u64, Verdict)> {
        self.holds(1).await;
        _ = timeout(Self::MOMENT, self.holds(self.enough)).await;
        std::mem::take(&mut self.verdicts.lock())
    }

    async fn holds(&self, count: usize) {
        while self.verdicts.lock().len() < count {
            self.bell.notified().await;
        }
    }
}

pub(super) struct Ticket {
    tag: u64,
    tray: Arc<Tray>,
    story: Mutex<Story>,
}

#[derive(Default)]
struct Story {
    /// How many queues took it. `None` until the publish has succeeded, so one that is cancelled
    /// is never taken for settled.
    copies: Option<usize>,
    orphans: usize,
    failure: Option<String>,
}

impl Ticket {
    pub fn published(&self, copies: usize) {
        self.story.lock().copies = Some(copies);
    }
}

impl Claimant for Ticket {
    fn note(&self, fate: Fate) {
        let mut story = self.story.lock();
        match fate {
            Fate::Failed(reason) => story.failure = Some(reason),
            Fate::Orphaned => story.orphans += 1,
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let verdict = match std::mem::take(self.story.get_mut()) {
            Story { failure: Some(reason), .. } => Verdict::SetAside(reason),
            // One subscriber leaving is no reason to send the others a duplicate.
            Story { copies: Some(copies), orphans, .. } if orphans == 0 || orphans < copies => {
                Verdict::Transferred
            }
            _ => Verdict::Requeue,
        };
        // If the connection has gone, so has the tag, and the server delivers the message again.
        self.tray.put(self.tag, verdict);
    }
}

/// Good for one channel, as its tags are. The prefetch limit bounds it.
pub(super) struct Ledger {
    open: RefCell<BTreeMap<u64, Rc<Delivery>>>,
    tray: Arc<Tray>,
    emptied: Notify,
}

impl Ledger {
    pub fn new(prefetch: u16) -> Self {
        let tray = Tray { verdicts: Mutex::default(), enough: (prefetch / 4).into(), bell: Notify::new() };
        Self { open: RefCell::default(), tray: Arc::new(tray), emptied: Notify::new() }
    }

    /// Deliveries must be entered in the order in which they came.
    pub fn enter(&self, delivery: Delivery) -> Rc<Delivery> {
        let delivery = Rc::new(delivery);
        self.open.borrow_mut().insert(delivery.delivery_tag, Rc::clone(&delivery));
        delivery
    }

    pub fn ticket(&self, delivery: &Delivery) -> Arc<Ticket> {
        Arc::new(Ticket { tag: delivery.delivery_tag, tray: Arc::clone(&self.tray), story: Mutex::default() })
    }

    pub fn decide(&self, delivery: &Delivery, verdict: Verdict) {
        self.tray.put(delivery.delivery_tag, verdict);
    }

    pub fn len(&self) -> usize {
        self.open.borrow().len()
    }

    /// Waits until the server has been told of every delivery.
    pub async fn emptied(&self) {
        while self.len() > 0 {
            self.emptied.notified().await;
        }
    }

    /// Tells the server each verdict, for as long as the channel lasts.
    pub async fn settle(
        &self,
        link: &Link,
        channel: &Channel,
        set_aside: impl Fn(Rc<Delivery>, String),
    ) -> Result<(), Fault> {
        loop {
            let (mut acks, mut transferred) = (Vec::new(), 0);
            for (tag, verdict) in self.tray.take().await {
                match verdict {
                    Verdict::Transferred | Verdict::Ignored => {
                        transferred += u64::from(matches!(verdict, Verdict::Transferred));
                        acks.push(tag);
                    }
                    Verdict::Requeue => {
                        channel.basic_reject(tag, BasicRejectOptions { requeue: true }).await?
                    }
                    Verdict::SetAside(reason) => {
                        set_aside(Rc::clone(&self.open.borrow()[&tag]), reason);
                        continue;
                    }
                }
                self.open.borrow_mut().remove(&tag);
            }
            let oldest_open = self.open.borrow().keys().next().copied().unwrap_or(u64::MAX);
            acknowledge(channel, &acks, oldest_open).await?;
            link.count(|stats| {
                stats.transferred += transferred;
                stats.in_flight = self.len();
            });
            self.emptied.notify_waiters();
        }
    }
}

/// One frame covers all that is older than `oldest_open`. The rest cannot wait for that one, which
/// may take minutes, so each gets its own.
async fn acknowledge(channel: &Channel, tags: &[u64], oldest_open: u64) -> lapin::Result<()> {
    let run = tags.iter().filter(|tag| **tag < oldest_open).max().map(|tag| (*tag, true));
    let singles = tags.iter().filter(|tag| **tag > oldest_open).map(|tag| (*tag, false));
    let acks = run
        .into_iter()
        .chain(singles)
        .map(|(tag, multiple)| channel.basic_ack(tag, BasicAckOptions { multiple }));
    try_join_all(acks).await.map(drop)
}
