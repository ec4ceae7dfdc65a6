use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use super::exchange::check_exchange;
use super::{Broker, Exchange, Queue};
use crate::error::{Error, Resource, Result};
use crate::options::{Backoff, Overflow, QueueOptions};
use crate::publish::typed_queue;
use crate::queue::{self, Backlog, Measures, Parts};
use crate::routing::Binding;
use crate::topology::{Editor, ExchangeSpec, ForeignObject, Hub, TypeTag};

/// Reads what is stored under a queue's name. It runs user code, so it comes before the declaration,
/// which may yet fail.
type Recovery<T> = Box<
    dyn FnOnce(&Arc<Hub>, &str, &QueueOptions, &Measures<T>) -> Result<Box<dyn Backlog<T>>> + Send + Sync,
>;

/// Makes the object of a mapped binding, once the queue exists.
type MakeMapping<T> = Box<dyn FnOnce(Arc<queue::Queue<T>>) -> ForeignObject + Send + Sync>;

/// A binding that is made with the declaration.
pub(super) struct PendingBinding<T> {
    pub owner: Broker,
    pub exchange: Arc<ExchangeSpec>,
    pub binding: Binding,
    pub mapping: Option<MakeMapping<T>>,
}

impl<T> PendingBinding<T> {
    pub fn new<S>(exchange: &Exchange<S>, binding: Binding) -> Self {
        Self {
            owner: exchange.broker.clone(),
            exchange: Arc::clone(&exchange.router.exchange),
            binding,
            mapping: None,
        }
    }
}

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
    pub(super) bindings: Vec<PendingBinding<T>>,
    /// The queue that `dead_letter_to` has named.
    dead_letter_queue: Option<Queue<T>>,
    recovery: Option<Recovery<T>>,
}

impl<T: Send + 'static> QueueBuilder<T> {
    pub(super) fn new(broker: Broker, name: Option<String>) -> Self {
        let defaults = &broker.hub().defaults.queue;
        let options = if name.is_some() { defaults.clone() } else { defaults.for_temporary_queue() };
        Self {
            broker,
            name,
            options,
            parts: Parts::default(),
            bindings: Vec::new(),
            dead_letter_queue: None,
            recovery: None,
        }
    }

    /// Binds the queue to `exchange`, in the same step that declares or opens the queue. Call this once for
    /// each binding.
    pub fn bind(mut self, exchange: &Exchange<T>, binding: impl Into<Binding>) -> Self {
        self.bindings.push(PendingBinding::new(exchange, binding.into()));
        self
    }

    /// How many ready, retrying and parked messages the queue may hold: 10,000 by default. Memory is
    /// allocated as the queue fills.
    ///
    /// Unsettled deliveries do not count. A delivery that comes back is never refused, so a queue can
    /// exceed its capacity for a while. Each publisher that waits on several queues can add one more
    /// message. So can a dead letter that comes round a cycle of full queues.
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.options.capacity = capacity;
        self
    }

    /// How many scheduled messages the queue may hold: by default ten times the capacity.
    ///
    /// A message is scheduled if it was published with a delay or a date, or was postponed. Scheduled
    /// messages take none of the capacity, so work for later never shuts out work for now.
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

    /// What the queue does when it is full. By default the publisher waits.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.options.overflow = overflow;
        self
    }

    /// Deletes the queue and its messages when its last consumer leaves. In a closed broker, a durable queue
    /// that holds messages stays for the next run.
    pub fn auto_delete(mut self) -> Self {
        self.options.auto_delete = true;
        self
    }

    /// Allows one consumer at a time.
    pub fn exclusive(mut self) -> Self {
        self.options.exclusive = true;
        self
    }

    /// Expires each message this long after it arrives or its delay ends. An expired message is
    /// dead-lettered if the queue has a dead-letter exchange, and otherwise dropped and counted.
    ///
    /// A message does not expire while a consumer has it, nor once it is parked.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// Delivers higher priorities first. A priority above `max` counts as `max`. As in RabbitMQ, a `max` of
    /// 0 acts as 1.
    pub fn max_priority(mut self, max: u8) -> Self {
        self.options.max_priority = Some(max);
        self
    }

    /// How many times the queue delivers a message before the message is dead-lettered or parked: 20 by
    /// default.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.options.max_attempts = attempts;
        self
    }

    /// How long the queue holds a message back before each retry.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.options.backoff = backoff;
        self
    }

    /// Sends the queue's dead letters to this exchange. A dead letter is a message that is rejected,
    /// expired, evicted or out of attempts.
    ///
    /// The exchange is looked up by name each time. A dead letter that cannot go is parked, unless it was
    /// evicted.
    pub fn dead_letter(mut self, exchange: impl Into<String>) -> Self {
        if self.dead_letter_queue.take().is_some() {
            self.options.dead_letter_key = None;
        }
        self.options.dead_letter = Some(exchange.into());
        self
    }

    /// Sends the dead letters straight to `queue`, with no exchange to declare. [`Queue::redrive`] sends
    /// the letters back.
    ///
    /// This is `dead_letter("")` with the queue's name as the [`dead_letter_key`](Self::dead_letter_key).
    ///
    /// ```
    /// # let broker = leveret::Broker::new();
    /// let failed = broker.queue::<u32>("failed").declare()?;
    /// let jobs = broker.queue("jobs").dead_letter_to(&failed).declare()?;
    ///
    /// jobs.send(7)?;
    /// jobs.try_recv()?.reject();
    /// assert_eq!(failed.redrive(), 1);
    /// assert_eq!(jobs.try_recv()?.ack_into_body(), 7);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn dead_letter_to(self, queue: &Queue<T>) -> Self {
        Self { dead_letter_queue: Some(queue.clone()), ..self.dead_letter("").dead_letter_key(queue.name()) }
    }

    /// Routes the dead letters by this key, in place of their own.
    pub fn dead_letter_key(mut self, key: impl Into<String>) -> Self {
        self.options.dead_letter_key = Some(key.into());
        self
    }

    /// Also bounds the total weight of the queue's messages. `weigh` gives a body's weight in any unit,
    /// such as bytes. A message that alone weighs more than `limit` is refused at once.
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

    /// Hands out messages with the same key one at a time, in order. Messages with other keys go ahead, to
    /// any number of consumers.
    ///
    /// A message waits while an earlier message with its key is ready, unsettled, retrying or postponed.
    /// Priorities do not change that.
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

    /// Like [`ordered_by`](Self::ordered_by), for a key that is borrowed from the body.
    ///
    /// ```
    /// # let broker = leveret::Broker::new();
    /// struct Order {
    ///     customer: String,
    /// }
    /// let orders = broker.queue("orders").ordered_by_ref(|order: &Order| &order.customer).declare()?;
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn ordered_by_ref<K: Hash + ?Sized>(self, key: impl Fn(&T) -> &K + Send + Sync + 'static) -> Self {
        let hasher = foldhash::quality::RandomState::default();
        self.ordered_by(move |body| hasher.hash_one(key(body)))
    }

    /// Leaves out a publish whose [`id`](crate::MessageBuilder::id) this queue still holds, or has
    /// accepted within `window`. A message with no id always comes in.
    ///
    /// - A duplicate needs no room, and satisfies `mandatory`. [`Receipt::duplicates`](crate::Receipt::duplicates)
    ///   counts it.
    /// - An id is remembered only if its whole publish succeeds. A durable queue stores the id with the message.
    /// - Only publishes are checked. Dead letters, redrives and replays always come in.
    /// - [`cancel`](Queue::cancel) and [`purge`](Queue::purge) forget the ids of the messages that they
    ///   remove.
    ///
    /// A remembered id takes under 48 bytes, whatever its length.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let broker = leveret::Broker::new();
    /// let webhooks = broker.queue("webhooks").deduplicate(Duration::from_secs(3600)).declare()?;
    /// assert_eq!(webhooks.message("paid").id("evt_1042").publish()?.queued, 1);
    /// assert_eq!(webhooks.message("paid").id("evt_1042").publish()?.duplicates, 1);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn deduplicate(mut self, window: Duration) -> Self {
        self.options.deduplicate = Some(window);
        self
    }

    #[cfg(feature = "durable")]
    pub(crate) fn recovering(mut self, recovery: Recovery<T>) -> Self {
        self.options.durable = true;
        self.recovery = Some(recovery);
        self
    }

    /// Makes the queue, and adds the bindings. If the queue exists with the same type and options, this
    /// returns that queue. If anything fails, nothing changes.
    ///
    /// Functions cannot be compared, so a queue that exists keeps its own weigher and ordering key.
    ///
    /// # Errors
    ///
    /// - [`Conflict`](crate::Error::Conflict) or [`TypeMismatch`](crate::Error::TypeMismatch) if the queue
    ///   exists and differs, or its dead-letter exchange carries another type.
    /// - [`InvalidOption`](crate::Error::InvalidOption), such as capacity 0 for a queue that blocks.
    /// - [`StoredAsDurable`](crate::Error::StoredAsDurable) if the queue is not durable, but a stored queue
    ///   has its name.
    /// - [`Reserved`](crate::Error::Reserved), [`TooLong`](crate::Error::TooLong),
    ///   [`Closed`](crate::Error::Closed), and those of [`Queue::bind`].
    pub fn declare(self) -> Result<Queue<T>> {
        let (broker, dead_letter_queue) = (self.broker.clone(), self.dead_letter_queue.clone());
        self.finish(|editor, name, options| {
            if let Some(target) = &dead_letter_queue {
                if !Arc::ptr_eq(target.broker().hub(), broker.hub()) {
                    return Err(Error::OtherBroker(Resource::queue(target.name())));
                }
                editor.check_queue(&target.core().spec)?;
            }
            editor.check_named_exchange(options.dead_letter.as_deref(), TypeTag::of::<T>())?;
            editor.declare_queue(name, options.clone())?;
            if let Some((queue, target)) = editor.find_queue_named_as_exchange(name, options) {
                editor.deferred.push(move |_| warn_of_queue_as_exchange(&queue, &target));
            }
            Ok(())
        })
    }

    /// Returns the queue that exists under this name, whatever its options, and adds the bindings.
    ///
    /// Options that are set here are ignored, except `durable`. With `durable`, the queue must be durable
    /// already, and gets its codec if it has none yet.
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
        declare: impl FnOnce(&mut Editor<'_>, &str, &QueueOptions) -> Result<()>,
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
            let name = self.name.take().unwrap_or_else(|| editor.unused_queue_name().to_string());
            editor.give_own_queue(&name);
            let destination = Resource::Queue(name);
            for PendingBinding { owner, exchange, binding, .. } in &self.bindings {
                check_exchange(owner, exchange, &self.broker, editor)?;
                editor.vet_binding(&exchange.name, &destination, binding)?;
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
                editor.tell_store_of_bindings(queue.spec.id);
            }
            for PendingBinding { exchange, binding, mapping, .. } in &mut self.bindings {
                match mapping.take().map(|make| make(Arc::clone(&queue))) {
                    None => editor.bind(&exchange.name, &destination, binding.clone())?,
                    mut object => {
                        editor.bind_mapped(&exchange.name, &destination, binding.clone(), &mut object)?
                    }
                }
            }
            queue.add_handle();
            Ok(queue)
        });
        Ok(Queue::new(self.broker, queue?))
    }
}

fn warn_of_queue_as_exchange(queue: &str, target: &str) {
    tracing::warn!(
        target: "leveret", queue,
        "`dead_letter` takes an exchange, but {target:?} is a queue and no exchange has that name, so dead \
         letters will be parked; to send them to that queue, use `dead_letter_to`"
    );
}

impl<T> fmt::Debug for QueueBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueBuilder")
            .field("name", &self.name)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
