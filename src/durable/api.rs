//! What the feature adds to the public handles and builders.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::{self, Store};
use super::{Cbor, StoredQueue, Unreadable, recovery};
use crate::broker::{Broker, BrokerBuilder, Queue, QueueBuilder};
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::publish::Reserved;
use crate::sync::run_blocking;
use crate::timer::Caller;

impl BrokerBuilder {
    /// Keeps the messages of [durable](QueueBuilder::durable) queues in this folder, which is made if
    /// it is missing. One broker at a time may use it.
    ///
    /// [`build`](Self::build) then checks all that is stored. It starts one thread that writes and
    /// one that gives disk space back. A third starts when a task first needs a message from the disk.
    pub fn storage(mut self, folder: impl Into<PathBuf>) -> Self {
        self.storage = Some((folder.into(), store::open));
        self.on_build = Some(store::on_build);
        self
    }
}

impl<T: Send + 'static> QueueBuilder<T> {
    /// Keeps its messages on disk, as [`Cbor`], and takes back those that earlier runs left. Only the
    /// messages at the front of a long backlog stay in memory too.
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
        self.recovering(Box::new(|hub, name, options, measures| {
            recovery::read(hub, name, options, measures, codec)
        }))
    }
}

impl Broker {
    /// The stored queues that this run has not declared, in order of name.
    ///
    /// They are kept until [`delete_queue`](Self::delete_queue) removes them.
    pub fn undeclared_queues(&self) -> Vec<StoredQueue> {
        let Some(store) = self.store() else { return Vec::new() };
        let with_held =
            |queue: StoredQueue| StoredQueue { held: store.bindings.held_for(&queue.name), ..queue };
        store.catalog.undeclared().into_iter().map(with_held).collect()
    }

    /// How many messages a remembered binding has matched that will never reach its queue.
    ///
    /// After a restart, a stored queue's bindings hold up to 10,000 messages until the queue is declared
    /// and bound again. A message is held in vain if there is no room for it, or if its binding is not
    /// made again. A warning names the queue and the cure.
    pub fn held_in_vain(&self) -> u64 {
        self.store().map_or(0, |store| store.bindings.held_in_vain())
    }

    fn store(&self) -> Option<&Store> {
        self.hub().services.storage.as_ref().map(Store::of)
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
    /// The stored messages that could not be decoded, oldest first. This reads them from the disk.
    ///
    /// Declaring the queue tries every stored message, so the list is complete from then on. A message
    /// that the disk damages later joins the list when its turn comes.
    ///
    /// They take no room and hold up nothing. They stay on disk, and each start tries them again.
    pub fn unreadable(&self) -> Vec<Unreadable> {
        self.stored().map(|(store, number)| store.unreadable(self.name(), number)).unwrap_or_default()
    }

    /// Removes the [unreadable](Self::unreadable) messages from the disk, and returns how many there were.
    pub fn discard_unreadable(&self) -> usize {
        self.stored().map_or(0, |(store, number)| store.discard_unreadable(self.name(), number))
    }

    fn stored(&self) -> Option<(&Store, u64)> {
        let core = self.core();
        Some((Store::of(core.services.storage.as_ref()?), core.parts.store.as_ref()?.queue_id()))
    }
}
