//! The properties of the copies that an import publishes back to the server.

use std::collections::BTreeMap;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, ShortString};

use super::error::Fault;
use super::wire::{self, CC, DELIVERY_COUNT, PERSISTENT, RENEWED};

/// The most bytes of text that a copy gains in one header. A decoder's error may quote a whole body.
pub(super) const MAX_NOTE: usize = 1000;

type Table = BTreeMap<ShortString, AMQPValue>;

/// For a fresh copy in the same queue. Fails if the copy would lack something that the original has.
pub(super) fn renewed(delivery: &Delivery, frame_max: usize) -> Result<BasicProperties, Fault> {
    let (mut properties, left_out) = sendable_properties(&delivery.properties);
    if let Some(name) = left_out.first() {
        return Err(Fault::unsendable(format_args!("its {name} has a NUL")));
    }
    if let Some(expiration) = delivery.properties.expiration() {
        properties = properties.with_expiration(expiration.clone());
    }
    let (mut headers, (exchange, key)) = (own_headers(delivery), wire::exchange_and_key(delivery));
    headers.insert(RENEWED.into(), AMQPValue::FieldArray(vec![text(exchange), text(key)].into()));
    let properties = properties.with_headers(headers.into());
    wire::check_size(&properties, frame_max)?;
    Ok(properties)
}

/// For a copy that is set aside, which never expires. Whatever cannot be sent is left out, and the
/// header `x-leveret-omitted` names it.
pub(super) fn set_aside(delivery: &Delivery, reason: &str, frame_max: usize) -> BasicProperties {
    let (properties, mut left_out) = sendable_properties(&delivery.properties);
    let (mut original, (exchange, key)) = (own_headers(delivery), wire::exchange_and_key(delivery));
    let notes = [("x-leveret-error", reason), ("x-leveret-exchange", exchange), ("x-leveret-key", key)];
    let mut headers = Table::from_iter(notes.map(|(name, note)| (name.into(), text(note))));
    original.retain(|name, _| !headers.contains_key(name));

    // The smallest headers go in first, so that as few as possible are left out.
    let size = |properties: BasicProperties| wire::frame_size(&properties).unwrap_or(usize::MAX);
    let size_of = |headers: Table| size(BasicProperties::default().with_headers(headers.into()));
    let empty = size_of(Table::new());
    let mut by_size: Vec<_> =
        original.into_iter().map(|header| (size_of([header.clone()].into()) - empty, header)).collect();
    by_size.sort_by_key(|(size, _)| *size);
    let taken = size(properties.clone().with_headers(headers.clone().into()));
    let mut room = frame_max.saturating_sub(taken).saturating_sub(2 * MAX_NOTE);
    for (size, (name, value)) in by_size {
        if size <= room {
            room -= size;
            headers.insert(name, value);
        } else {
            left_out.push(format!("header {:?}", name.as_str()));
        }
    }
    if !left_out.is_empty() {
        let names = left_out.join(", ");
        headers.insert("x-leveret-omitted".into(), text(&names[..names.floor_char_boundary(MAX_NOTE)]));
    }
    properties.with_headers(headers.into())
}

/// Whether two deliveries are alike in all but what the server changes when it redelivers.
pub(super) fn is_same_message(a: &Delivery, b: &Delivery) -> bool {
    let properties =
        |delivery: &Delivery| delivery.properties.clone().with_headers(own_headers(delivery).into());
    a.data == b.data
        && wire::exchange_and_key(a) == wire::exchange_and_key(b)
        && properties(a) == properties(b)
}

/// The headers, less those about the way that the original took.
fn own_headers(delivery: &Delivery) -> Table {
    let headers = delivery.properties.headers().as_ref();
    let mut headers = headers.map(|headers| headers.inner().clone()).unwrap_or_default();
    for name in [CC, DELIVERY_COUNT, "x-acquired-count", RENEWED] {
        headers.remove(name);
    }
    headers
}

/// The properties that every copy keeps, and the names of those left out because lapin sends no NUL.
/// No copy has a `user_id`, which the server refuses from another user.
fn sendable_properties(original: &BasicProperties) -> (BasicProperties, Vec<String>) {
    let (mut copy, mut left_out) = (BasicProperties::default().with_delivery_mode(PERSISTENT), Vec::new());
    macro_rules! keep {
        ($($get:ident $set:ident),+) => {$(
            match original.$get() {
                Some(value) if value.to_string().contains('\0') => left_out.push(stringify!($set).replace("with_", "")),
                Some(value) => copy = copy.$set(value.to_owned()),
                None => {}
            }
        )+};
    }
    keep!(
        content_type with_content_type, content_encoding with_content_encoding, priority with_priority,
        correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id,
        timestamp with_timestamp, kind with_type, app_id with_app_id
    );
    (copy, left_out)
}

fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}
