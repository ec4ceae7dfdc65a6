//! Setting aside, in a queue on the server, the imported messages that have failed here.
//!
//! Rejecting one would destroy it unless its queue had a dead-letter exchange, requeuing it would
//! loop, and leaving it unacknowledged would use up the prefetch.

use std::rc::Rc;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::sync::mpsc::UnboundedReceiver;

use super::BridgeErrorKind;
use super::error::Fault;
use super::ledger::{Ledger, Verdict};
use super::link::Link;
use super::server::{Declaration, Session};
use super::wire::{PERSISTENT, short};
use crate::message::Headers;

/// Headers must fit in one frame, and a decoder's error may quote the whole body.
const MAX_REASON: usize = 1000;

/// Copies each delivery to `queue`, and only then has it acknowledged. It connects on first need.
pub(super) async fn keep(
    link: &Link,
    ledger: &Ledger,
    queue: &str,
    mut failed: UnboundedReceiver<(Rc<Delivery>, String)>,
) {
    let mut session = None;
    while let Some((delivery, mut reason)) = failed.recv().await {
        reason.truncate(reason.floor_char_boundary(MAX_REASON));
        let mut failures = 0;
        while let Err(fault) = copy(link, &mut session, queue, &delivery, &reason).await {
            link.report_trouble(
                fault.about(format_args!("cannot set a message aside in {queue:?}")).to_string(),
            );
            (session, failures) = (None, u32::saturating_add(failures, 1));
            link.back_off(failures).await;
        }
        ledger.decide(&delivery, Verdict::Ignored);
        link.report_failed(&format!("{reason}; it is kept in the server's queue {queue:?}"));
    }
}

async fn copy(
    link: &Link,
    session: &mut Option<Session>,
    queue: &str,
    delivery: &Delivery,
    reason: &str,
) -> Result<(), Fault> {
    let session = match session {
        Some(session) => session,
        None => session.insert(link.common.server.in_time(open(link, queue)).await?),
    };
    let (key, mandatory) =
        (short("queue name", queue)?, BasicPublishOptions { mandatory: true, immediate: false });
    let sent =
        session.channel.basic_publish("".into(), key, mandatory, &delivery.data, annotate(delivery, reason));
    match sent.await?.await? {
        lapin::Confirmation::Ack(None) => Ok(()),
        _ => Err(Fault::new(BridgeErrorKind::NotFound, "the queue is gone or full")),
    }
}

async fn open(link: &Link, queue: &str) -> Result<Session, Fault> {
    let (server, name) = (&link.common.server, format!("leveret: setting aside in {queue:?}"));
    let mut session = server.connect(&name).await?;
    // A queue that the operator has made may have any options.
    let exists = QueueDeclareOptions { passive: true, ..Default::default() };
    if session
        .channel
        .queue_declare(short("queue name", queue)?, exists, FieldTable::default())
        .await
        .is_err()
    {
        session = server.connect(&name).await?;
        Declaration::Queue { name: queue.into(), arguments: Headers::new() }.make(&session.channel).await?;
    }
    session.channel.confirm_select(Default::default()).await?;
    Ok(session)
}

/// The original properties, less those that would expire the copy (`expiration`), have it refused
/// (`user_id`) or route it further (`CC`).
fn annotate(delivery: &Delivery, reason: &str) -> BasicProperties {
    let original = &delivery.properties;
    let mut headers = original.headers().as_ref().map(|headers| headers.inner().clone()).unwrap_or_default();
    headers.remove("CC");
    for (name, text) in [
        ("x-leveret-error", reason),
        ("x-leveret-exchange", delivery.exchange.as_str()),
        ("x-leveret-key", delivery.routing_key.as_str()),
    ] {
        headers.insert(ShortString::from(name), AMQPValue::LongString(text.into()));
    }
    let mut copy = BasicProperties::default().with_headers(headers.into()).with_delivery_mode(PERSISTENT);
    macro_rules! carry_over {
        ($($get:ident $set:ident),+) => {$(
            if let Some(value) = original.$get() {
                copy = copy.$set(value.to_owned());
            }
        )+};
    }
    carry_over!(
        content_type with_content_type, content_encoding with_content_encoding, priority with_priority,
        correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id,
        timestamp with_timestamp, kind with_type, app_id with_app_id
    );
    copy
}
