//! Bringing exchanges and queues into being. Declaring again, the same way, changes nothing.

use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use arrayvec::ArrayString;

use super::{ExchangeNode, ExchangeSpec, QueueNode, Role, Topology, TypeTag, is_reserved};
use crate::error::{Error, Resource, Result};
use crate::events::Event;
use crate::options::{ExchangeOptions, QueueOptions};
use crate::queue::QueueSpec;
use crate::routing::Index;
use crate::sync::{AtomicBool, AtomicU64};

impl Topology {
    /// Returns whether the exchange exists already, or why it could not be declared.
    pub fn vet_exchange(&self, name: &str, options: &ExchangeOptions) -> Result<bool> {
        self.check_open()?;
        Error::check_length("exchange name", name)?;
        Error::check_length("alternate exchange name", options.alternate.as_deref().unwrap_or_default())?;
        options.validate(name)?;
        match self.exchange(name) {
            Ok(existing) if !name.is_empty() => {
                existing.spec.options.check_same(name, options).map(|()| true)
            }
            _ if is_reserved(name) => Err(Error::Reserved(Resource::exchange(name))),
            _ => Ok(false),
        }
    }

    pub fn declare_exchange(&mut self, name: &str, options: ExchangeOptions) -> Result<()> {
        if !self.vet_exchange(name, &options)? {
            self.insert_exchange(name, options);
            self.services.feeds.emit(|| Event::Declared(Resource::exchange(name)));
        }
        Ok(())
    }

    pub(super) fn insert_exchange(&mut self, name: &str, options: ExchangeOptions) {
        let id = self.exchanges.vacant_key();
        let (index, remembered) = (Index::new(options.kind), self.index_remembered(name, options.kind));
        let spec = Arc::new(ExchangeSpec {
            name: name.into(),
            id,
            carries: OnceLock::new(),
            generation: AtomicU64::new(0),
            forwarded: 0.into(),
            retained: 0.into(),
            forgotten: 0.into(),
            deleted: AtomicBool::new(false),
            options,
        });
        spec.options
            .alternate
            .iter()
            .for_each(|name| _ = self.alternate_users.entry(name.clone()).or_default().insert(id));
        self.missing_dead_letter_exchanges.remove(name);
        self.exchange_ids.insert(Arc::clone(&spec.name), id);
        let (mappings, logs, bindings, sources, routers) = Default::default();
        self.exchanges.insert(ExchangeNode {
            spec,
            index,
            tap: None,
            retained: None,
            remembered,
            mappings,
            logs,
            bindings,
            sources,
            routers,
        });
        self.touch(id);
    }

    /// Returns whether the queue exists already, or why it could not be declared.
    pub fn vet_queue(&self, name: &str, options: &QueueOptions) -> Result<bool> {
        self.check_open()?;
        Error::check_length("queue name", name)?;
        if is_reserved(name) && !options.temporary {
            return Err(Error::Reserved(Resource::queue(name)));
        }
        options.validate(&Resource::queue(name))?;
        match self.queue_ids.get(name) {
            Some(id) => self.queues[*id].spec.options.check_same(name, options).map(|()| true),
            None => self.vet_storage(name, options).map(|()| false),
        }
    }

    /// Fails unless a new queue with these options agrees with the store, or with there being no store.
    fn vet_storage(&self, name: &str, options: &QueueOptions) -> Result<()> {
        match &self.services.storage {
            None if options.durable => Err(Error::no_storage(name)),
            Some(storage) if !options.durable && storage.count_unclaimed(name).is_some() => {
                Err(Error::StoredAsDurable(Resource::queue(name)))
            }
            _ => Ok(()),
        }
    }

    pub fn declare_queue(&mut self, name: &str, options: QueueOptions) -> Result<&QueueNode> {
        if !self.vet_queue(name, &options)? {
            let spec = self.new_queue_spec(name.into(), options, false);
            let node = QueueNode::new(&spec, Role::Queue);
            self.queue_ids.insert(Arc::clone(&spec.name), self.queues.insert(node));
            self.note_usable(spec.id);
            self.services.feeds.emit(|| Event::Declared(Resource::queue(name)));
        }
        self.queue(name)
    }

    /// For a queue that is being declared. Returns a queue whose dead-letter exchange does not exist,
    /// and the queue that has the name of that exchange, if this queue is either of the two.
    pub fn find_queue_named_as_exchange(
        &mut self,
        name: &str,
        options: &QueueOptions,
    ) -> Option<(String, String)> {
        let missing = options
            .dead_letter
            .as_ref()
            .filter(|exchange| !self.exchange_ids.contains_key(exchange.as_str()));
        match missing {
            Some(exchange) if self.queue_ids.contains_key(exchange.as_str()) => {
                return Some((name.into(), exchange.clone()));
            }
            Some(exchange) => _ = self.missing_dead_letter_exchanges.insert(exchange.clone(), name.into()),
            None => {}
        }
        Some((self.missing_dead_letter_exchanges.remove(name)?.to_string(), name.into()))
    }

    /// For the next queue node that is inserted.
    pub(super) fn new_queue_spec(
        &mut self,
        name: Arc<str>,
        options: QueueOptions,
        is_log: bool,
    ) -> Arc<QueueSpec> {
        Arc::new(QueueSpec {
            name,
            id: self.queues.vacant_key(),
            serial: self.take_serial(),
            options,
            is_log,
        })
    }

    /// A name for a temporary queue.
    pub fn unused_queue_name(&self) -> ArrayString<48> {
        let mut name = ArrayString::new();
        name.push_str(&self.temporary_prefix);
        _ = write!(name, "{:x}", self.generation);
        name
    }

    /// Fails if an exchange of this name exists and carries another type. For alternate and
    /// dead-letter exchanges, which need not exist yet.
    pub fn check_named_exchange(&self, name: Option<&str>, given: TypeTag) -> Result<()> {
        let Some(exchange) = name.and_then(|name| self.exchange(name).ok()) else { return Ok(()) };
        let carries = exchange.spec.carries.get();
        carries.map_or(Ok(()), |carries| carries.admit(given, || Resource::exchange(&exchange.spec.name)))
    }
}
