//! RabbitMQ's `definitions.json`, so that one topology serves both brokers.
//!
//! [`Broker::import_definitions`] reads such a file and [`Broker::export_definitions`] writes one.
//! Both calls list each difference between the file and the broker as a [`Note`].
//!
//! | In the file, as an `x-` argument or in a policy | Here |
//! | --- | --- |
//! | `max-length` | [`capacity`](crate::QueueBuilder::capacity) |
//! | `overflow`: `drop-head` (the default), `reject-publish` | [`DropOldest`](crate::Overflow::DropOldest), [`DropNewest`](crate::Overflow::DropNewest) |
//! | `message-ttl` | [`ttl`](crate::QueueBuilder::ttl) |
//! | `max-priority` | [`max_priority`](crate::QueueBuilder::max_priority) |
//! | `dead-letter-exchange`, `dead-letter-routing-key` | [`dead_letter`](crate::QueueBuilder::dead_letter), [`dead_letter_key`](crate::QueueBuilder::dead_letter_key) |
//! | `delivery-limit`, which counts redeliveries | [`max_attempts`](crate::QueueBuilder::max_attempts), plus one |
//! | `alternate-exchange`, with no `x-` | [`alternate`](crate::ExchangeBuilder::alternate) |
//! | `x-leveret-capacity`, `x-leveret-max-attempts`, which RabbitMQ ignores | `capacity` of a queue that blocks, `max_attempts` |

mod apply;
mod bindings;
mod export;
mod file;
mod pattern;
mod policy;
mod queue_type;
mod queues;
mod report;
mod settings;
mod wanted;

use std::io::Read;

pub use report::{Export, Import, Note, NoteKind};

use crate::Broker;
use crate::error::{Error, Result};

/// The size of the largest file that is imported: 64 MiB.
pub const MAX_FILE_SIZE: usize = 64 << 20;

impl Broker {
    /// Declares the exchanges, queues and bindings of one virtual host in a RabbitMQ definitions
    /// file. On any error, nothing is declared. Pass `None` if the file uses only one virtual host.
    ///
    /// An imported queue or exchange has no type until the first typed call, such as
    /// [`open`](crate::QueueBuilder::open) or a publish. Both ends of a binding must get the same type.
    ///
    /// On a broker with storage, a queue is durable unless the file says `"durable": false`. A durable
    /// queue refuses messages until `.durable().open()` has given it a codec.
    ///
    /// A queue or exchange that exists already must agree with the file, but keeps the options that
    /// no file can express. So importing twice changes nothing, and a queue that needs a weigher or an
    /// ordering key can be declared first.
    ///
    /// # Errors
    ///
    /// - [`Error::Definitions`] with the place and the cause, if the file cannot be read, is over
    ///   [`MAX_FILE_SIZE`], is malformed, or lacks the virtual host.
    /// - [`Error::Conflict`] or [`Error::TypeMismatch`] if the file disagrees with the broker.
    /// - [`Error::Closed`].
    ///
    /// # Examples
    ///
    /// ```
    /// let file = r#"{
    ///     "exchanges": [{"name": "orders", "type": "topic"}],
    ///     "queues": [{"name": "billing", "arguments": {"x-max-length": 500, "x-expires": 60000}}],
    ///     "bindings": [{"source": "orders", "destination": "billing", "routing_key": "*.paid"}]
    /// }"#;
    /// let broker = leveret::Broker::new();
    /// let import = broker.import_definitions(file.as_bytes(), None)?;
    /// assert!(import.notes.iter().any(|note| note.text.contains("x-expires")));
    ///
    /// let billing = broker.queue::<u64>("billing").open()?;
    /// broker.publish("orders", "eu.paid", 1042_u64)?;
    /// assert_eq!(billing.try_recv()?.ack_into_body(), 1042);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn import_definitions(&self, file: impl Read, vhost: Option<&str>) -> Result<Import> {
        let wanted = wanted::Wanted::from_file(file::File::read(file)?, vhost)?;
        self.hub().change(|editor| apply::apply(self.hub(), editor, wanted))
    }

    /// Writes the topology as a definitions file for RabbitMQ's virtual host `vhost`, usually `"/"`.
    ///
    /// Everything in the file is durable, as in RabbitMQ's own exports. Temporary queues are left out.
    ///
    /// # Examples
    ///
    /// ```
    /// # use leveret::Broker;
    /// let (here, there) = (Broker::new(), Broker::new());
    /// here.queue::<u64>("billing").capacity(500).declare()?;
    ///
    /// let export = here.export_definitions("/");
    /// there.import_definitions(export.json.as_bytes(), None)?;
    /// assert_eq!(there.queues()[0].options.capacity, 500);
    /// # Ok::<(), leveret::Error>(())
    /// ```
    pub fn export_definitions(&self, vhost: &str) -> Export {
        export::export(&self.snapshot(), vhost)
    }
}

fn fault(place: impl ToString, problem: impl ToString) -> Error {
    Error::Definitions { place: place.to_string(), problem: problem.to_string() }
}

/// An entry of the file, such as `queues[3]`.
#[derive(Clone, Copy)]
struct Place(&'static str, usize);

impl Place {
    fn field(self, name: &str) -> String {
        format!("{self}.{name}")
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}[{}]", self.0, self.1)
    }
}
