//! Applies a file's entries to the broker. Every check comes before the first change, and
//! the topology is locked throughout, so nobody sees half an import.

use foldhash::HashSet;

use super::bindings::subject;
use super::queue_type::QueueType;
use super::queues::WantedQueue;
use super::report::{Import, NoteKind, Notes};
use super::settings::WhenFull;
use super::wanted::{Wanted, WantedExchange};
use super::{Place, fault};
use crate::error::{Error, Resource, Result};
use crate::options::{ExchangeOptions, Overflow, QueueOptions};
use crate::topology::{Editor, Hub};

/// RabbitMQ 4 gives a quorum queue a delivery limit of 20 where nothing sets another.
const QUORUM_ATTEMPTS: u32 = 21;

pub(super) fn apply(hub: &Hub, topology: &mut Editor<'_>, wanted: Wanted) -> Result<Import> {
    topology.check_open()?;
    let Wanted { vhost, exchanges, unlisted, queues, bindings, may_omit, mut notes, .. } = wanted;

    let mut exchanges = exchanges.entries;
    for (place, name, exchange) in unlisted.entries {
        if topology.exchange(&name).is_err() {
            let text = format!(
                "it is bound but not listed, so it is taken to be internal and, by its bindings, {}; \
                 if that is wrong, list it or declare it first",
                exchange.kind
            );
            notes.add(NoteKind::Assumed, Resource::exchange(&name), text);
            exchanges.push((place, name, exchange));
        }
    }
    let (mut new_exchanges, mut new_queues, mut new_bindings) = (Vec::new(), Vec::new(), Vec::new());
    for (place, name, exchange) in exchanges {
        let options =
            exchange_options(exchange, topology.exchange(&name).ok().map(|node| &node.spec.options));
        topology.vet_exchange(&name, &options).map_err(at(place))?;
        new_exchanges.push((name, options));
    }
    for (place, name, mut queue) in queues.entries {
        let existing = topology.queue(&name).ok().map(|node| &node.spec.options);
        // The file does not ask for this limit, so a queue that was declared first may keep another.
        if queue.queue_type == QueueType::Quorum
            && existing.is_none_or(|it| it.max_attempts == QUORUM_ATTEMPTS)
        {
            queue.settings.max_attempts.get_or_insert(QUORUM_ATTEMPTS);
        }
        let durable = existing.map_or(queue.durable && hub.services.storage.is_some(), |it| it.durable);
        let base = QueueOptions { durable, ..existing.unwrap_or(&hub.defaults.queue).clone() };
        let options = queue_options(&Resource::queue(&name), queue, base, &mut notes);
        topology.vet_queue(&name, &options).map_err(at(place))?;
        new_queues.push((name, options));
    }

    let declared: HashSet<_> = (new_exchanges.iter().map(|(name, _)| Resource::exchange(name)))
        .chain(new_queues.iter().map(|(name, _)| Resource::queue(name)))
        .collect();
    for (place, info) in bindings {
        topology.vet_binding(&info.source, &info.destination, &info.binding).map_err(at(place))?;
        let source = Resource::exchange(&info.source);
        let is_missing = |end: &&Resource| !declared.contains(end) && !topology.has(end);
        let missing = [&source, &info.destination].into_iter().find(is_missing);
        match missing {
            // A server leaves out the exclusive queues of its clients.
            Some(Resource::Queue(_)) if may_omit => {
                notes.not_applied(subject(&info), "its queue is not listed")
            }
            Some(end) => {
                return Err(fault(place, format_args!("{end} is not listed; add it, or check the name")));
            }
            None => {
                topology.vet_types(&info.source, &info.destination)?;
                new_bindings.push(info);
            }
        }
    }

    let (exchanges, queues, bindings) = (new_exchanges.len(), new_queues.len(), new_bindings.len());
    new_exchanges.into_iter().try_for_each(|(name, options)| topology.declare_exchange(&name, options))?;
    new_queues
        .into_iter()
        .try_for_each(|(name, options)| topology.declare_queue(&name, options).map(drop))?;
    new_bindings
        .into_iter()
        .try_for_each(|info| topology.bind(&info.source, &info.destination, info.binding))?;
    Ok(Import { vhost, exchanges, queues, bindings, notes: notes.0 })
}

/// A conflict is as much the broker's doing as the file's, and stays an error that callers can match.
fn at(place: Place) -> impl Fn(Error) -> Error {
    move |error| if matches!(error, Error::Conflict { .. }) { error } else { fault(place, error) }
}

fn exchange_options(wanted: WantedExchange, existing: Option<&ExchangeOptions>) -> ExchangeOptions {
    let WantedExchange { kind, alternate, auto_delete, internal } = wanted;
    let internal = internal.unwrap_or(existing.is_some_and(|existing| existing.internal));
    ExchangeOptions {
        kind,
        alternate,
        auto_delete,
        internal,
        retain: existing.and_then(|existing| existing.retain),
    }
}

/// `base` gives the limits that the file does not set, and the options that it cannot.
fn queue_options(
    queue: &Resource,
    wanted: WantedQueue,
    base: QueueOptions,
    notes: &mut Notes,
) -> QueueOptions {
    let WantedQueue { settings, auto_delete, durable, .. } = wanted;
    let (capacity, overflow) = match (settings.max_length, settings.blocking_capacity) {
        (Some(length), _) => (length, settings.when_full.unwrap_or(WhenFull::DropHead).overflow()),
        (None, Some(capacity)) => (capacity, Overflow::Block),
        (None, None) => {
            let then = match base.overflow {
                Overflow::Block => "publishers wait",
                Overflow::DropOldest => "the oldest messages are dropped",
                Overflow::DropNewest => "new messages are dropped",
            };
            notes.add(
                NoteKind::Imposed,
                queue,
                format!("a capacity of {} messages, after which {then}", base.capacity),
            );
            (base.capacity, base.overflow)
        }
    };
    let max_attempts = settings.max_attempts.unwrap_or_else(|| {
        let text =
            format!("{} attempts, after which a message is dead-lettered or parked", base.max_attempts);
        notes.add(NoteKind::Imposed, queue, text);
        base.max_attempts
    });
    if durable && !base.durable {
        notes.not_applied(
            queue,
            "it is not durable here: the broker has no storage, or had the queue already",
        );
    }
    QueueOptions {
        capacity,
        overflow,
        max_attempts,
        auto_delete,
        ttl: settings.ttl,
        max_priority: settings.max_priority,
        dead_letter: settings.dead_letter,
        dead_letter_key: settings.dead_letter_key,
        ..base
    }
}
