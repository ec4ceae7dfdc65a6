//! The deliveries that an import has not acknowledged yet, and how far each has come.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::try_join_all;
use lapin::Channel;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicRejectOptions};
use tokio::sync::Notify;

use super::ack_handle::{AckHandle, Verdict, VerdictBuffer};
use super::copy;
use super::error::Fault;
use super::link::Link;

/// The table of the connection that an unparsable message ended. `None` once that message is gone.
pub(super) type LostTable = RefCell<Option<Rc<DeliveryTable>>>;

enum Stage {
    /// The message is in no local queue yet.
    Waiting,
    /// A fresh copy is on its way to the server.
    Renewing,
    /// A verdict will come, once the local copies are settled.
    Published,
    /// The verdict has come, and the server has not been told.
    Decided(Verdict),
}

struct Entry {
    delivery: Rc<Delivery>,
    stage: Stage,
}

/// A table belongs to one channel, as delivery tags do. The prefetch bounds its size.
pub(super) struct DeliveryTable {
    entries: RefCell<BTreeMap<u64, Entry>>,
    /// The waiting deliveries that nobody has tried to publish yet, oldest first.
    untried: RefCell<VecDeque<Rc<Delivery>>>,
    buffer: Arc<VerdictBuffer>,
    /// Notified when `untried` grows.
    arrived: Notify,
    /// Notified when entries are removed, or a renewal is given up.
    progressed: Notify,
    has_sent_acks: Cell<bool>,
}

impl DeliveryTable {
    pub fn new(prefetch: u16) -> Self {
        let (entries, untried, arrived, progressed, has_sent_acks) = Default::default();
        let buffer = Arc::new(VerdictBuffer::new(prefetch));
        Self { entries, untried, buffer, arrived, progressed, has_sent_acks }
    }

    /// Deliveries must be added in the order of their tags, since one ack may cover all older tags.
    fn add(&self, delivery: &Rc<Delivery>, stage: Stage) {
        let entry = Entry { delivery: Rc::clone(delivery), stage };
        self.entries.borrow_mut().insert(delivery.delivery_tag, entry);
    }

    pub fn add_waiting(&self, delivery: Rc<Delivery>) {
        self.add(&delivery, Stage::Waiting);
        self.untried.borrow_mut().push_back(delivery);
        self.arrived.notify_one();
    }

    pub fn add_renewing(&self, delivery: &Rc<Delivery>) {
        self.add(delivery, Stage::Renewing);
    }

    /// Has a delivery published like any other, after all.
    pub fn give_up_renewing(&self, delivery: Rc<Delivery>) {
        self.add_waiting(delivery);
        self.progressed.notify_waiters();
    }

    pub fn next_waiting(&self) -> Option<Rc<Delivery>> {
        self.untried.borrow_mut().pop_front()
    }

    /// Makes [`next_waiting`](Self::next_waiting) start again from the oldest waiting delivery.
    pub fn rewind(&self) {
        let entries = self.entries.borrow();
        let waiting = entries.values().filter(|entry| matches!(entry.stage, Stage::Waiting));
        self.untried.replace(waiting.map(|entry| Rc::clone(&entry.delivery)).collect());
    }

    pub fn ack_handle(&self, delivery: &Delivery) -> Arc<AckHandle> {
        AckHandle::new(delivery.delivery_tag, &self.buffer)
    }

    /// Records that `copies` local queues have the handle's message.
    pub fn published(&self, ack_handle: &AckHandle, copies: usize) {
        ack_handle.set_copies(copies);
        self.set_stage(ack_handle.tag, Stage::Published);
    }

    /// Gives the verdict for a delivery that has no local copy.
    pub fn decide(&self, delivery: &Delivery, verdict: Verdict) {
        self.set_stage(delivery.delivery_tag, Stage::Decided(verdict.clone()));
        self.buffer.put(delivery.delivery_tag, verdict);
    }

    fn set_stage(&self, tag: u64, stage: Stage) {
        if let Some(entry) = self.entries.borrow_mut().get_mut(&tag) {
            entry.stage = stage;
        }
    }

    /// How many deliveries the import has started on and not finished.
    pub fn in_flight(&self) -> usize {
        self.entries.borrow().len() - self.untried.borrow().len()
    }

    pub fn has_sent_acks(&self) -> bool {
        self.has_sent_acks.get()
    }

    pub async fn until_any_waits(&self) {
        while self.untried.borrow().is_empty() {
            self.arrived.notified().await;
        }
    }

    pub async fn until_empty(&self) {
        self.until_none_is(|_| true).await;
    }

    /// Waits until each renewal has failed, or has had its original acknowledged.
    pub async fn until_renewed(&self) {
        self.until_none_is(|stage| matches!(stage, Stage::Renewing | Stage::Decided(Verdict::Ignored))).await;
    }

    /// Waits until the server has been told of every delivery but those that are waiting.
    pub async fn until_settled(&self) {
        self.until_none_is(|stage| !matches!(stage, Stage::Waiting)).await;
    }

    async fn until_none_is(&self, is_awaited: impl Fn(&Stage) -> bool) {
        while self.entries.borrow().values().any(|entry| is_awaited(&entry.stage)) {
            self.progressed.notified().await;
        }
    }

    /// Waits for verdicts, and records them.
    async fn receive_verdicts(&self) -> Vec<(u64, Verdict)> {
        let verdicts = self.buffer.take().await;
        verdicts.iter().for_each(|(tag, verdict)| self.set_stage(*tag, Stage::Decided(verdict.clone())));
        verdicts
    }

    /// Tells the server each verdict, for as long as the channel lasts.
    pub async fn settle(
        &self,
        link: &Link,
        channel: &Channel,
        set_aside: impl Fn(Rc<Delivery>, String),
    ) -> Result<(), Fault> {
        loop {
            let verdicts = self.receive_verdicts().await;
            // An entry that stays is known never to have been acknowledged.
            if !channel.status().connected() {
                return Err(Fault::connection_ended());
            }
            let (mut acks, mut transferred) = (Vec::new(), 0);
            for (tag, verdict) in verdicts {
                match verdict {
                    Verdict::Transferred | Verdict::Ignored => {
                        transferred += u64::from(matches!(verdict, Verdict::Transferred));
                        acks.push(tag);
                    }
                    Verdict::Requeue => {
                        channel.basic_reject(tag, BasicRejectOptions { requeue: true }).await?;
                        self.entries.borrow_mut().remove(&tag);
                    }
                    Verdict::SetAside(reason) => {
                        set_aside(Rc::clone(&self.entries.borrow()[&tag].delivery), reason);
                    }
                }
            }
            acks.iter().for_each(|tag| drop(self.entries.borrow_mut().remove(tag)));
            link.update_stats(|stats| {
                stats.transferred += transferred;
                stats.in_flight = self.in_flight();
            });
            let oldest_unsettled = self.entries.borrow().keys().next().copied().unwrap_or(u64::MAX);
            self.has_sent_acks.set(self.has_sent_acks() || !acks.is_empty());
            acknowledge(channel, &acks, oldest_unsettled).await?;
            self.progressed.notify_waiters();
        }
    }

    /// For the table of a lost connection: if that connection has already brought the message of
    /// `redelivery`, waits for the verdict on that first delivery. Each verdict is given out once.
    pub async fn take_verdict_for(&self, redelivery: &Delivery) -> Option<Verdict> {
        let is_first_delivery = |entry: &&Entry| {
            matches!(entry.stage, Stage::Published | Stage::Decided(_))
                && copy::is_same_message(&entry.delivery, redelivery)
        };
        let tag = self.entries.borrow().values().find(is_first_delivery)?.delivery.delivery_tag;
        while matches!(self.entries.borrow()[&tag].stage, Stage::Published) {
            self.receive_verdicts().await;
        }
        match self.entries.borrow_mut().remove(&tag)?.stage {
            Stage::Decided(verdict) if !matches!(verdict, Verdict::Requeue) => Some(verdict),
            _ => None,
        }
    }
}

/// One frame acknowledges all the tags before `oldest_unsettled`. Each later tag gets its own frame,
/// because the oldest message may stay unsettled for minutes.
async fn acknowledge(channel: &Channel, tags: &[u64], oldest_unsettled: u64) -> lapin::Result<()> {
    let older = tags.iter().filter(|tag| **tag < oldest_unsettled).max().map(|tag| (*tag, true));
    let newer = tags.iter().filter(|tag| **tag > oldest_unsettled).map(|tag| (*tag, false));
    let acks = older
        .into_iter()
        .chain(newer)
        .map(|(tag, multiple)| channel.basic_ack(tag, BasicAckOptions { multiple }));
    try_join_all(acks).await.map(drop)
}
