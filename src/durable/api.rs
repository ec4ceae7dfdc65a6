//! What the feature adds to the public handles and builders.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::RecordKey;
use super::store::{self, Store};
use super::{Cbor, recovery};
use crate::broker::{Broker, BrokerBuilder, Queue, QueueBuilder};
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::publish::Reserved;
use crate::sync::run_blocking;
use crate::timer::Caller;

/// A queue that is in the storage folder, from [`Broker::undeclared_queues`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredQueue {
    /// Its name.
    pub name: String,
    /// How many messages wait in it.
    pub messages: usize,
}

/// A stored message that could not be decoded, from [`Queue::unreadable`].
#[derive(Clone)]
pub struct Unreadable {
    pub(super) key: RecordKey,
    pub(super) cause: String,
    pub(super) bytes: Vec<u8>,
}

impl Unreadable {
    /// Why it could not be decoded.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The body as its codec wrote it, for another type or codec to read.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Leaves the bytes out, as a [`Message`](crate::Message) does its body.
impl fmt::Debug for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unreadable").field("cause", &self.cause).finish_non_exhaustive()
    }
}

impl BrokerBuilder {
    /// Keeps the messages of [durable](QueueBuilder::durable) queues in this folder, which is made if
    /// it is missing. One broker at a time may use it.
    ///
    /// [`build`](Self::build) then checks and reads all that is stored, and starts one thread.
    pub fn storage(mut self, folder: impl Into<PathBuf>) -> Self {
        self.storage = Some((folder.into(), store::open));
        self
    }
}

impl<T: Send + 'static> QueueBuilder<T> {
    /// Keeps its messages on disk as well, as [`Cbor`], and takes back those that earlier runs left.
    ///
    /// A publish that reaches it returns once the message is on disk. Delivery is at least once: an
    /// ack is written about 20 ms later, and a crash before that brings the message back.
    ///
    /// # Examples
    ///
    /// ```
    /// # let folder = tempfile::tempdir().unwrap();
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Job {
    ///     image: String,
    /// }
    ///
    /// let broker = leveret::Broker::builder().storage(folder.path()).build()?;
    /// let jobs = broker.queue::<Job>("jobs").durable().declare()?;
    /// jobs.send(Job { image: "hare.png".into() })?;
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn durable(self) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        self.durable_with(Cbor)
    }

    /// Like [`durable`](Self::durable), with bodies written by `codec`.
    ///
    /// Messages that were stored under another content type are [unreadable](Queue::unreadable).
    pub fn durable_with(self, codec: impl Codec<T>) -> Self {
        self.recovering(Box::new(|hub, name, measures| recovery::read(hub, name, measures, codec)))
    }
}

impl Broker {
    /// The stored queues that this run has not declared, in order of name.
    ///
    /// They are kept until [`delete_queue`](Self::delete_queue) removes them.
    pub fn undeclared_queues(&self) -> Vec<StoredQueue> {
        self.hub()
            .services
            .storage
            .as_ref()
            .map(|storage| Store::of(storage).undeclared())
            .unwrap_or_default()
    }

    /// Waits until every ack, retry, purge and deletion so far is on disk. Publishes need no flush.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`] if they cannot be written, in which case the broker keeps trying, and
    /// [`Error::Closed`] after a shutdown.
    pub fn flush(&self) -> Result<()> {
        run_blocking(self.flush_as(Caller::Thread))
    }

    /// Like [`flush`](Self::flush), on any executor. Dropping the future changes nothing.
    ///
    /// # Errors
    ///
    /// Those of [`flush`](Self::flush).
    pub async fn flush_async(&self) -> Result<()> {
        self.flush_as(Caller::Task).await
    }

    async fn flush_as(&self, caller: Caller) -> Result<(), Error> {
        Reserved::<()>::default().commit(&self.hub().services, caller).await.map_err(|(error, _)| error)
    }
}

impl<T: Send + 'static> Queue<T> {
    /// The stored messages that could not be decoded when it was declared, oldest first.
    ///
    /// They take no room and hold up nothing. They stay on disk, and each start tries them again.
    pub fn unreadable(&self) -> Vec<Unreadable> {
        self.stored().map(|(store, shelf)| store.unreadable(self.name(), shelf)).unwrap_or_default()
    }

    /// Removes the [unreadable](Self::unreadable) messages from the disk, and returns how many there were.
    pub fn discard_unreadable(&self) -> usize {
        self.stored().map_or(0, |(store, shelf)| store.discard_unreadable(self.name(), shelf))
    }

    fn stored(&self) -> Option<(&Store, u64)> {
        let core = self.core();
        Some((Store::of(core.services.storage.as_ref()?), core.parts.store.as_ref()?.queue_id()))
    }
}
