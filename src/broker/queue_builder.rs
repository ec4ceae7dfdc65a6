use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use super::{Broker, Exchange, Queue};
use crate::error::{Error, Resource, Result};
use crate::options::{Backoff, Overflow, QueueOptions};
use crate::publish::typed_queue;
use crate::queue::{Backlog, Measures, Parts};
use crate::routing::Binding;
use crate::topology::{Hub, Topology, TypeTag};

/// Reads what is stored under a queue's name. It runs user code, so it comes before the declaration,
/// which may yet fail.
type Recovery<T> = Box<
    dyn FnOnce(&Arc<Hub>, &str, &QueueOptions, &Measures<T>) -> Result<Box<dyn Backlog<T>>> + Send + Sync,
>;

/// A queue that is being declared or opened, from [`Broker::queue`] or [`Broker::temporary_queue`].
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, ExchangeKind};
/// let broker = Broker::new();
/// let failed = broker.exchange::<String>("failed").declare(ExchangeKind::Fanout)?;
/// let review = broker.queue("review").bind(&failed, "").declare()?;
/// let emails = broker.queue::<String>("emails").capacity(500).max_attempts(5).dead_letter("failed").declare()?;
///
/// emails.send("to nobody".into())?;
/// emails.try_recv()?.reject();
/// assert_eq!(review.stats().ready, 1);
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "call `declare` or `open` to get the queue"]
pub struct QueueBuilder<T> {
    broker: Broker,
    /// `None` for a temporary queue.
    name: Option<String>,
    options: QueueOptions,
    parts: Parts<T>,
    bindings: Vec<(Exchange<T>, Binding)>,
    recovery: Option<Recovery<T>>,
}

impl<T: Send + 'static> QueueBuilder<T> {
    pub(super) fn new(broker: Broker, name: Option<String>) -> Self {
        let temporary = name.is_none();
        let defaults = broker.hub().defaults.queue.clone();
        let options = QueueOptions { temporary, exclusive: temporary, auto_delete: temporary, ..defaults };
        Self { broker, name, options, parts: Parts::default(), bindings: Vec::new(), recovery: None }
    }

    /// Binds it to `exchange`, in the same step that declares or opens it. Call it once per binding.
    pub fn bind(mut self, exchange: &Exchange<T>, binding: impl Into<Binding>) -> Self {
        self.bindings.push((exchange.clone(), binding.into()));
        self
    }

    /// How many ready, retrying and parked messages it may hold: 10,000 by default, allocated as used.
    ///
    /// Unsettled deliveries do not count, and one that comes back is never refused, so a queue can
    /// go over for a while. It can also go over by one for each publisher that waits on several
    /// queues, and for a dead letter that returns round a cycle of queues which are all full.
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.options.capacity = capacity;
        self
    }

    /// How many scheduled messages, those published with a delay, it may hold: by default ten times
    /// the capacity. They take none of the capacity, so work for later never shuts out work for now.
    ///
    /// At this bound the [`overflow`](Self::overflow) policy applies among scheduled messages only.
    /// A message that falls due in a full queue waits for room, and evicts nothing.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let jobs = leveret::Broker::new().queue("jobs").capacity(1).max_delayed(500).declare()?;
    /// jobs.message("tomorrow").delay(Duration::from_secs(86_400)).publish()?;
    /// jobs.try_send("now")?;
    /// assert_eq!((jobs.stats().scheduled, jobs.stats().ready), (1, 1));
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn max_delayed(mut self, limit: usize) -> Self {
        self.options.max_delayed = Some(limit);
        self
    }

    /// What it does when full. By default the publisher waits.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.options.overflow = overflow;
        self
    }

    /// Deletes it, with all that it holds, when its last consumer leaves.
    pub fn auto_delete(mut self) -> Self {
        self.options.auto_delete = true;
        self
    }

    /// Allows one consumer at a time.
    pub fn exclusive(mut self) -> Self {
        self.options.exclusive = true;
        self
    }

    /// Expires each message this long after it arrives or its delay ends. The message is dead-lettered
    /// if the queue has a dead-letter exchange, and otherwise dropped and counted.
    ///
    /// A message does not expire while a consumer has it, nor once it is parked.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// Delivers higher priorities first, counting any above `max` as `max`. As in RabbitMQ, 0 acts as 1.
    pub fn max_priority(mut self, max: u8) -> Self {
        self.options.max_priority = Some(max);
        self
    }

    /// How many times it delivers a message before dead-lettering or parking it: 20 by default.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.options.max_attempts = attempts;
        self
    }

    /// How long it holds a message back before each retry.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.options.backoff = backoff;
        self
    }

    /// Sends what is rejected, expired, evicted or out of attempts to this exchange, which is looked
    /// up by name at the time. What cannot go is parked, unless it was evicted.
    pub fn dead_letter(mut self, exchange: impl Into<String>) -> Self {
        self.options.dead_letter = Some(exchange.into());
        self
    }

    /// Routes its dead letters by this key, in place of their own.
    pub fn dead_letter_key(mut self, key: impl Into<String>) -> Self {
        self.options.dead_letter_key = Some(key.into());
        self
    }

    /// Also counts it as full when its messages would weigh more than `limit`, in whatever unit
    /// `weigh` gives. A message that alone weighs more is refused at once.
    ///
    /// ```
    /// # let broker = leveret::Broker::new();
    /// let uploads = broker.queue("uploads").max_weight(64 << 20, |file: &Vec<u8>| file.len()).declare()?;
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn max_weight(mut self, limit: usize, weigh: impl Fn(&T) -> usize + Send + Sync + 'static) -> Self {
        self.options.max_weight = Some(limit);
        self.parts.measures.weight = Some(Box::new(weigh));
        self
    }

    /// Keeps order per key: a message waits while an earlier one with its key is ready, unsettled or
    /// waiting to retry, whatever their priorities. Other keys go ahead, to any number of consumers.
    ///
    /// ```
    /// # let broker = leveret::Broker::new();
    /// let edits = broker.queue("edits").ordered_by(|(page, _): &(u32, &str)| *page).declare()?;
    /// for edit in [(1, "insert"), (1, "delete"), (2, "insert")] {
    ///     edits.send(edit)?;
    /// }
    /// let (first, second) = (edits.try_recv()?, edits.try_recv()?);
    /// assert_eq!([first.ack_into_body(), second.ack_into_body()], [(1, "insert"), (2, "insert")]);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn ordered_by<K: Hash>(mut self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        let hasher = foldhash::quality::RandomState::default();
        self.options.ordered_by = true;
        self.parts.measures.key = Some(Box::new(move |body| hasher.hash_one(key(body))));
        self
    }

    #[cfg(feature = "durable")]
    pub(crate) fn recovering(mut self, recovery: Recovery<T>) -> Self {
        self.options.durable = true;
        self.recovery = Some(recovery);
        self
    }

    /// Makes the queue or, if it exists with the same type and options, returns it; then adds the
    /// bindings. If anything fails, nothing changes.
    ///
    /// Functions cannot be compared, so a queue that exists keeps its own weigher and ordering key.
    ///
    /// # Errors
    ///
    /// - [`Conflict`](crate::Error::Conflict) or [`TypeMismatch`](crate::Error::TypeMismatch) if it
    ///   exists and differs, or its dead-letter exchange carries another type.
    /// - [`InvalidOption`](crate::Error::InvalidOption), such as capacity 0 for a queue that blocks.
    /// - [`StoredAsDurable`](crate::Error::StoredAsDurable) if it is not durable and its name is stored.
    /// - [`Reserved`](crate::Error::Reserved), [`TooLong`](crate::Error::TooLong),
    ///   [`Closed`](crate::Error::Closed), and those of [`Queue::bind`].
    pub fn declare(self) -> Result<Queue<T>> {
        self.finish(|topology, name, options| {
            topology.check_named_exchange(options.dead_letter.as_deref(), TypeTag::of::<T>())?;
            topology.declare_queue(name, options.clone()).map(drop)
        })
    }

    /// Returns the queue that exists under this name, whatever its options, and adds the bindings.
    /// Other options set here are ignored, but for `durable`: the queue must then be durable, and
    /// gets its codec if it has none yet.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::Error::NotFound), [`TypeMismatch`](crate::Error::TypeMismatch), [`NeedsCodec`](crate::Error::NeedsCodec),
    /// and those of [`Queue::bind`].
    pub fn open(mut self) -> Result<Queue<T>> {
        let _ignored = std::mem::take(&mut self.parts.measures);
        self.finish(|topology, name, options| {
            if options.durable && !topology.queue(name)?.spec.options.durable {
                let problem =
                    "cannot be added to a queue that exists; declare it durable, or delete it first";
                return Err(Error::InvalidOption {
                    subject: Resource::queue(name).to_string(),
                    option: "durable",
                    problem,
                });
            }
            Ok(())
        })
    }

    fn finish(
        mut self,
        declare: impl FnOnce(&mut Topology, &str, &QueueOptions) -> Result<()>,
    ) -> Result<Queue<T>> {
        let hub = self.broker.hub();
        let recovery = self.recovery.take().zip(self.name.as_deref());
        let backlog = recovery.map(|(recover, name)| {
            let existing = hub.read(|topology| topology.queue(name).map(|node| Arc::clone(&node.spec)));
            recover(
                hub,
                name,
                existing.as_ref().map_or(&self.options, |spec| &spec.options),
                &self.parts.measures,
            )
        });
        let mut backlog = backlog.transpose()?;
        let queue = hub.change(|editor| -> Result<_> {
            let name = self.name.take().unwrap_or_else(|| editor.unused_queue_name());
            let destination = Resource::Queue(name);
            for (exchange, binding) in &self.bindings {
                exchange.check(&self.broker, editor)?;
                editor.vet_binding(exchange.name(), &destination, binding)?;
                editor.check_open()?;
            }
            declare(editor, destination.name(), &self.options)?;
            let node = editor.queue(destination.name())?;
            // A claim takes the backlog out of the store, so nothing after it may fail.
            editor.vet_queue_type(node, TypeTag::of::<T>())?;
            let backlog = backlog.as_mut().filter(|_| node.erased().is_none());
            let backlog = backlog.map(|backlog| (self.parts.store = Some(backlog.claim()), backlog).1);
            let queue = typed_queue(hub, editor, node, &mut self.parts)?;
            if let Some(backlog) = backlog {
                backlog.restore(&queue, &mut editor.deferred);
                editor.note_usable(queue.spec.id);
            }
            for (exchange, binding) in &self.bindings {
                editor.bind(exchange.name(), &destination, binding.clone())?;
            }
            queue.add_handle();
            Ok(queue)
        });
        Ok(Queue::new(self.broker, queue?))
    }
}

impl<T> fmt::Debug for QueueBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueBuilder")
            .field("name", &self.name)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
