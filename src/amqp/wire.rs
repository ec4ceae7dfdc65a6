//! Properties, headers and bindings as AMQP has them, in both directions.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::protocol::basic::gen_properties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::error::Fault;
use crate::message::{Draft, HeaderValue, Headers, Message, Properties};
use crate::routing::Binding;

/// The header by which a process knows its own messages when a shared exchange sends them back.
const ORIGIN: &str = "x-leveret-origin";

/// The header of a renewed message that lists the exchange and the key of the original.
pub(super) const RENEWED: &str = "x-leveret-renewed";

/// The header in which a quorum queue counts a message's redeliveries.
pub(super) const DELIVERY_COUNT: &str = "x-delivery-count";

/// The header that lists more routing keys. The server obeys it each time the message is published.
pub(super) const CC: &str = "CC";

/// The delivery mode that makes RabbitMQ write a message to disk before it confirms.
pub(super) const PERSISTENT: u8 = 2;

/// Ten years. RabbitMQ closes the channel on a longer expiration.
const MAX_TTL_MS: u128 = 315_360_000_000;

/// `ShortString::from` would panic on a text over 255 bytes.
pub(super) fn short_string(what: &str, text: &str) -> Result<ShortString, Fault> {
    ShortString::try_new(text)
        .map_err(|_| Fault::unsendable(format_args!("the {what} has {} bytes, over AMQP's 255", text.len())))
}

pub(super) fn outgoing<T>(
    message: &Message<T>,
    content_type: &str,
    origin: Option<&str>,
) -> Result<BasicProperties, Fault> {
    let mut properties = BasicProperties::default()
        .with_content_type(short_string("content type", content_type)?)
        .with_delivery_mode(PERSISTENT);
    let mut headers = table(message.headers())?;
    if let Some(origin) = origin {
        headers.insert(ORIGIN.into(), AMQPValue::LongString(origin.into()));
    }
    if !headers.inner().is_empty() {
        properties = properties.with_headers(headers);
    }
    if message.priority() > 0 {
        properties = properties.with_priority(message.priority());
    }
    if let Some(ttl) = message.ttl() {
        let millis = ttl.as_nanos().div_ceil(1_000_000).min(MAX_TTL_MS);
        properties = properties.with_expiration(millis.to_string().into());
    }
    if let Some(id) = message.id() {
        properties = properties.with_message_id(short_string("id", id)?);
    }
    if let Some(id) = message.correlation_id() {
        properties = properties.with_correlation_id(short_string("correlation id", id)?);
    }
    if let Some(queue) = message.reply_to() {
        properties = properties.with_reply_to(short_string("reply_to", queue)?);
    }
    Ok(properties)
}

pub(super) fn incoming(properties: &BasicProperties) -> Draft {
    let text = |field: &Option<ShortString>| field.as_ref().map(|text| text.as_str().into());
    let mut headers = properties.headers().as_ref().map(headers).unwrap_or_default();
    for name in [ORIGIN, RENEWED, CC] {
        headers.remove(name);
    }
    let millis = properties.expiration().as_ref().and_then(|millis| millis.as_str().parse().ok());
    let mut draft = Draft::BLANK;
    draft.priority = properties.priority().unwrap_or(0);
    draft.spans.ttl = millis.map(Duration::from_millis);
    *draft.properties_mut() = Properties {
        headers: headers.into(),
        id: properties.message_id().as_ref().map(|id| id.as_str().into()),
        correlation_id: text(properties.correlation_id()),
        reply_to: text(properties.reply_to()),
        ..Properties::default()
    };
    draft
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

fn as_text(field: &AMQPValue) -> Option<&str> {
    str::from_utf8(field.as_long_string()?.as_bytes()).ok()
}

pub(super) fn is_from(properties: &BasicProperties, origin: &str) -> bool {
    header(properties, ORIGIN).and_then(as_text) == Some(origin)
}

/// How often a quorum queue has taken the message back. On a first delivery the header can only be
/// the publisher's own.
pub(super) fn redeliveries(delivery: &Delivery) -> i64 {
    let count = header(&delivery.properties, DELIVERY_COUNT).filter(|_| delivery.redelivered);
    count.and_then(|count| value(count).as_i64()).unwrap_or(0)
}

/// Where the message was published to, before any renewal.
pub(super) fn exchange_and_key(delivery: &Delivery) -> (&str, &str) {
    if delivery.exchange.as_str().is_empty()
        && let Some(AMQPValue::FieldArray(original)) = header(&delivery.properties, RENEWED)
        && let [exchange, key] = original.as_slice()
        && let Some(original) = as_text(exchange).zip(as_text(key))
        && original.0.len().max(original.1.len()) <= u8::MAX.into()
    {
        return original;
    }
    (delivery.exchange.as_str(), delivery.routing_key.as_str())
}

/// The size of the one frame that must hold all of a message's properties.
pub(super) fn frame_size(properties: &BasicProperties) -> Result<usize, Fault> {
    /// The frame's own header and end, then the class, the weight and the size of the body.
    const OVERHEAD: usize = 8 + 12;
    let written = gen_properties(properties)(Vec::new().into()).map_err(Fault::does_not_fit)?;
    Ok(written.write.len() + OVERHEAD)
}

/// lapin ends the connection over properties that are too large.
pub(super) fn check_size(properties: &BasicProperties, frame_max: usize) -> Result<(), Fault> {
    match frame_size(properties)? {
        size if size <= frame_max => Ok(()),
        size => Err(Fault::does_not_fit(format_args!("its properties take {size} bytes, over {frame_max}"))),
    }
}

/// The routing key and the arguments of a binding.
pub(super) fn binding(binding: &Binding) -> Result<(ShortString, FieldTable), Fault> {
    let mut arguments = FieldTable::default();
    if let Some(wanted) = binding.headers() {
        arguments = table(wanted.pairs())?;
        arguments.insert("x-match".into(), AMQPValue::LongString(wanted.mode().to_string().into()));
    }
    Ok((short_string("binding key", binding.key())?, arguments))
}

pub(super) fn table(headers: &Headers) -> Result<FieldTable, Fault> {
    let mut table = FieldTable::default();
    for (name, value) in headers.iter() {
        table.insert(short_string("header name", name)?, field(name, value)?);
    }
    Ok(table)
}

fn field(name: &str, value: &HeaderValue) -> Result<AMQPValue, Fault> {
    let out_of_range =
        || Fault::unsendable(format_args!("header {name:?} is {value}, which AMQP cannot carry"));
    Ok(match value {
        HeaderValue::Void => AMQPValue::Void,
        HeaderValue::Bool(value) => AMQPValue::Boolean(*value),
        HeaderValue::Int(_) => AMQPValue::LongLongInt(value.as_i64().ok_or_else(out_of_range)?),
        // Erlang has no NaN or infinity.
        HeaderValue::Float(number) if !number.is_finite() => return Err(out_of_range()),
        HeaderValue::Float(number) => AMQPValue::Double(*number),
        HeaderValue::Text(text) => AMQPValue::LongString(text.as_str().into()),
        HeaderValue::Bytes(bytes) => AMQPValue::ByteArray(bytes.clone().into()),
        HeaderValue::List(values) => {
            let fields: Result<Vec<_>, _> = values.iter().map(|value| field(name, value)).collect();
            AMQPValue::FieldArray(fields?.into())
        }
        HeaderValue::Table(headers) => AMQPValue::FieldTable(table(headers)?),
    })
}

fn headers(table: &FieldTable) -> Headers {
    table.inner().iter().map(|(name, field)| (name.as_str(), value(field))).collect()
}

fn value(field: &AMQPValue) -> HeaderValue {
    match field {
        AMQPValue::Void => HeaderValue::Void,
        AMQPValue::Boolean(value) => (*value).into(),
        AMQPValue::ShortShortInt(number) => (*number).into(),
        AMQPValue::ShortShortUInt(number) => (*number).into(),
        AMQPValue::ShortInt(number) => (*number).into(),
        AMQPValue::ShortUInt(number) => (*number).into(),
        AMQPValue::LongInt(number) => (*number).into(),
        AMQPValue::LongUInt(number) => (*number).into(),
        AMQPValue::LongLongInt(number) => (*number).into(),
        AMQPValue::Timestamp(seconds) => (*seconds).into(),
        AMQPValue::Float(number) => (*number).into(),
        AMQPValue::Double(number) => (*number).into(),
        // Other clients write the digits as a signed number.
        AMQPValue::DecimalValue(decimal) => {
            (f64::from(decimal.value.cast_signed()) / 10f64.powi(decimal.scale.into())).into()
        }
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::LongString(text) => {
            str::from_utf8(text.as_bytes()).map_or_else(|_| text.as_bytes().into(), HeaderValue::from)
        }
        AMQPValue::ByteArray(bytes) => bytes.as_slice().into(),
        AMQPValue::FieldArray(fields) => HeaderValue::List(fields.as_slice().iter().map(value).collect()),
        AMQPValue::FieldTable(table) => headers(table).into(),
    }
}
