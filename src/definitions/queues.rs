//! The file's queues: the type of each, and the settings from its arguments and policies.

use serde_json::Value;

use super::Place;
use super::file;
use super::queue_type::QueueType;
use super::report::Notes;
use super::settings::{Settings, Table, WhenFull};
use super::wanted::{RESERVED, Wanted};
use crate::error::{Resource, Result};
use crate::topology::is_reserved;

/// What RabbitMQ writes where no queue type is set.
pub(super) const NO_TYPE: &str = "undefined";

#[derive(PartialEq)]
pub(super) struct WantedQueue {
    pub settings: Settings,
    pub queue_type: QueueType,
    pub auto_delete: bool,
    pub durable: bool,
}

impl Wanted {
    /// `default_type` is the default queue type of the virtual host.
    pub fn add_queue(&mut self, place: Place, entry: file::Queue, default_type: Option<&str>) -> Result<()> {
        let resource = Resource::queue(&entry.name);
        if is_reserved(&entry.name) {
            self.skip(resource, RESERVED.into());
            return Ok(());
        }
        let notes = &mut self.notes;
        let (auto_delete, durable) = (entry.auto_delete.unwrap_or(false), entry.durable.unwrap_or(true));
        let is_exclusive = entry.rest.get("exclusive") == Some(&Value::Bool(true));
        let is_temporary = auto_delete || !durable;
        let mut table = Table { rest: entry.arguments, place: place.field("arguments"), prefix: "x-" };
        let argument = table.text("queue-type")?;
        let type_name = match argument.as_deref() {
            // Only a classic queue can be like this, so the default gives way.
            None if is_temporary || is_exclusive => None,
            None | Some(NO_TYPE) => default_type,
            named => named,
        };
        let queue_type = queue_type(&resource, type_name, notes);
        if entry
            .kind
            .is_some_and(|field| QueueType::named(&field).unwrap_or(QueueType::Classic) != queue_type)
        {
            let text = format!(
                "as in RabbitMQ, the field \"type\" is ignored, so it is a {queue_type}; set x-queue-type"
            );
            notes.not_applied(&resource, text);
        }
        if is_temporary && queue_type != QueueType::Classic {
            notes.beyond_rabbitmq(
                &resource,
                format_args!("a {queue_type} that is auto-delete or not durable"),
            );
        }
        for argument in table.rest.keys().filter(|argument| queue_type.lacks_argument(argument)) {
            notes.beyond_rabbitmq(&resource, format_args!("{argument} on a {queue_type}"));
        }

        let arguments = Settings::of_arguments(&mut table)?;
        let policy = self.policies.find(&resource, Some(queue_type), notes)?;
        let operator_policy = self.operator_policies.find(&resource, Some(queue_type), notes)?;
        let [policy, operator_policy] =
            [policy, operator_policy].map(|found| found.map(|it| it.settings.clone()).unwrap_or_default());
        let mut settings = arguments.with_policy(policy.with_operator_policy(operator_policy), queue_type);
        drop_idle_settings(&resource, queue_type, &mut settings, notes);
        notes.unused(&resource, "the argument", &table.rest);
        notes.unused(&resource, "the field", &entry.rest);
        self.queues.add(place, entry.name, WantedQueue { settings, queue_type, auto_delete, durable })
    }
}

fn queue_type(queue: &Resource, name: Option<&str>, notes: &mut Notes) -> QueueType {
    let name = name.unwrap_or("classic");
    let known = QueueType::named(name);
    match known {
        Some(QueueType::Classic) => {}
        Some(QueueType::Quorum) => notes.not_applied(queue, "a quorum queue is not replicated here"),
        Some(QueueType::Stream) => {
            notes.not_applied(queue, "a stream is a plain queue here: an ack removes the message");
        }
        None => {
            notes.not_applied(queue, format!("leveret has no queue type {name:?}, and makes a plain queue"))
        }
    }
    known.unwrap_or(QueueType::Classic)
}

/// Lists the settings that cannot take effect, and replaces each with what does.
fn drop_idle_settings(queue: &Resource, queue_type: QueueType, settings: &mut Settings, notes: &mut Notes) {
    match settings.when_full {
        Some(_) if settings.max_length.is_none() => {
            notes.not_applied(queue, "its overflow needs a max-length");
        }
        Some(WhenFull::RejectPublishDlx) if queue_type == QueueType::Quorum => {
            settings.when_full = Some(WhenFull::DropHead);
            let text = "as in RabbitMQ, reject-publish-dlx acts as drop-head on a quorum queue";
            notes.not_applied(queue, text);
        }
        Some(WhenFull::RejectPublishDlx) => {
            notes.not_applied(queue, "reject-publish-dlx acts as reject-publish: nothing is dead-lettered");
        }
        _ => {}
    }
    if settings.dead_letter.is_none() && settings.dead_letter_key.take().is_some() {
        notes.not_applied(queue, "its dead-letter-routing-key needs a dead-letter-exchange");
    }
}
