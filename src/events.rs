//! A bounded feed of what the broker does, for those who ask.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::RwLock;

use crate::error::Resource;
use crate::message::{DeathReason, Parking};
use crate::routing::BindingInfo;
use crate::stats::LinkInfo;

/// Something that the broker did. Healthy messages make no events.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// An exchange or queue came to exist.
    Declared(Resource),
    /// An exchange or queue was deleted, by a call or by itself.
    Deleted(Resource),
    /// A binding was added.
    Bound(BindingInfo),
    /// A binding was removed, by a call or because one of its ends was deleted.
    Unbound(BindingInfo),
    /// A message matched no queue.
    #[non_exhaustive]
    Unroutable {
        /// The exchange that the message was published to.
        exchange: String,
        /// The message's routing key.
        key: String,
    },
    /// A queue lost messages to its overflow policy. For a listener to an exchange, the event may come only
    /// when the listener next reads, or when its statistics are read.
    #[non_exhaustive]
    Dropped {
        /// The queue.
        queue: String,
        /// How many messages.
        count: u64,
    },
    /// A message moved through a dead-letter exchange.
    #[non_exhaustive]
    DeadLettered {
        /// The queue that the message left.
        queue: String,
        /// Why the message left.
        reason: DeathReason,
    },
    /// A durable queue was declared, and some of its stored messages could not be decoded.
    #[non_exhaustive]
    Unreadable {
        /// The queue that keeps the messages.
        queue: String,
        /// How many messages.
        count: usize,
    },
    /// A message was parked.
    #[non_exhaustive]
    Parked {
        /// The queue that keeps the message.
        queue: String,
        /// Why the message was parked.
        parking: Parking,
    },
    /// A link to RabbitMQ changed its state, or failed to connect for a new reason.
    LinkChanged(Box<LinkInfo>),
    /// A message could not cross a link, or was set aside on the server. `last_error` says why.
    LinkFailedMessage(Box<LinkInfo>),
}

/// One reader's feed of [`Event`]s, from [`Broker::events`](crate::Broker::events).
///
/// A feed dereferences to a crossbeam receiver, so `recv`, `try_iter` and `select!` all work. A feed holds
/// 1,024 events. While the feed is full, newer events are left out and counted. The feed ends when the
/// broker has shut down or is gone.
#[derive(Debug)]
pub struct Events {
    receiver: Receiver<Event>,
    missed: Arc<AtomicU64>,
}

impl Events {
    const CAPACITY: usize = 1024;

    /// How many events have been left out because this feed was full.
    pub fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }
}

impl Deref for Events {
    type Target = Receiver<Event>;

    fn deref(&self) -> &Receiver<Event> {
        &self.receiver
    }
}

struct Reader {
    sender: Sender<Event>,
    missed: Weak<AtomicU64>,
}

/// The sending side of every feed. Its lock is a leaf, and sending runs no user code.
#[derive(Default)]
pub(crate) struct Feeds {
    wanted: AtomicBool,
    ended: AtomicBool,
    readers: RwLock<Vec<Reader>>,
}

impl Feeds {
    pub fn open(&self) -> Events {
        let (sender, receiver) = crossbeam_channel::bounded(Events::CAPACITY);
        let missed = Arc::default();
        self.edit(|readers| readers.push(Reader { sender, missed: Arc::downgrade(&missed) }));
        Events { receiver, missed }
    }

    pub fn end(&self) {
        self.ended.store(true, Relaxed);
        self.edit(|_| {});
    }

    #[inline]
    pub fn emit(&self, event: impl Fn() -> Event) {
        if self.wanted.load(Relaxed) {
            self.send(&event);
        }
    }

    #[cold]
    fn send(&self, event: &dyn Fn() -> Event) {
        let mut some_left = false;
        for reader in self.readers.read().iter() {
            match reader.missed.upgrade() {
                Some(_) if !reader.sender.is_full() && reader.sender.try_send(event()).is_ok() => {}
                Some(missed) => _ = missed.fetch_add(1, Relaxed),
                None => some_left = true,
            }
        }
        if some_left {
            self.edit(|_| {});
        }
    }

    /// Also clears out the readers that are done.
    fn edit(&self, change: impl FnOnce(&mut Vec<Reader>)) {
        let mut readers = self.readers.write();
        change(&mut readers);
        readers.retain(|reader| reader.missed.strong_count() > 0 && !self.ended.load(Relaxed));
        self.wanted.store(!readers.is_empty(), Relaxed);
    }
}
