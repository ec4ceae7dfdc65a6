//! Why a queue's messages have failed.
//!
//! Anyone may see the causes, which are this crate's own words. An error, a key or an id may quote a
//! body, so those need the token.

use std::cmp::Reverse;

use serde_json::{Value, json};

use crate::error::Result;
use crate::message::DeathReason;
use crate::queue::AnyQueue;
use crate::topology::Hub;

const MAX_LISTED: usize = 50;

/// The most bytes that are shown of an error or an id.
const MAX_TEXT: usize = 1000;

/// How many messages are parked for each cause, the commonest cause first.
pub(super) fn causes(queue: &dyn AnyQueue) -> Value {
    let mut causes: Vec<_> = (queue.parked_causes().into_iter())
        .map(|((reason, obstacle), count)| (Reverse(count), reason_in_words(reason), obstacle.to_string()))
        .collect();
    causes.sort_unstable();
    let to_json =
        |(Reverse(count), reason, obstacle)| json!({"count": count, "reason": reason, "obstacle": obstacle});
    causes.into_iter().map(to_json).collect()
}

/// The error of the queue's latest retry, and its oldest parked messages.
pub(super) fn describe(hub: &Hub, name: &str) -> Result<Value> {
    let Some(queue) = hub.read(|topology| topology.queue(name).map(|node| node.erased().cloned()))? else {
        return Ok(json!({"last_error": null, "parked": []}));
    };
    let parked = queue.peek_parked(MAX_LISTED).into_iter().map(|(message, age)| {
        json!({
            "key": message.routing_key(),
            "id": message.id().map(shortened),
            "attempts": message.parking().map(|parking| parking.attempts),
            "reason": message.parking().map(|parking| reason_in_words(parking.reason)),
            "last_error": message.last_error().map(shortened),
            "age": age.map(|age| age.as_secs()),
        })
    });
    Ok(
        json!({"last_error": queue.last_error().as_deref().map(shortened), "parked": Value::from_iter(parked)}),
    )
}

fn reason_in_words(reason: DeathReason) -> &'static str {
    match reason {
        DeathReason::Rejected => "rejected by a consumer",
        DeathReason::MaxAttempts => "failed on every attempt",
        DeathReason::Expired => "expired",
        DeathReason::Evicted => "evicted",
    }
}

fn shortened(text: &str) -> String {
    match text.len() {
        ..=MAX_TEXT => text.into(),
        _ => format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT)]),
    }
}
