//! Envelopes and bindings as the store keeps them.
//!
//! The types here mirror the public ones, so that those can change while the format does not.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cbor;
use super::layout::StoredMessage;
use crate::codec::CodecError;
use crate::error::Error;
use crate::message::{
    Death, DeathReason, Draft, Envelope, HeaderValue, Headers, MAX_NAME, Properties, Spans,
};
use crate::routing::{Binding, HeaderMatch, MatchMode};

/// How deep lists and tables may nest in a header. The CBOR reader allows three times as much.
const MAX_NESTING: usize = 64;

/// All of an envelope but its exchange, its routing key and its priority.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(String, Value)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_to: Option<Box<str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deaths: Vec<(String, Reason, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier_address: Option<(Box<str>, Box<str>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<Box<str>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Value {
    Void,
    Bool(bool),
    Int(i128),
    /// Its bits, since headers are compared by them.
    Float(u64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Table(Vec<(String, Value)>),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Reason(#[serde(with = "ReasonName")] pub DeathReason);

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeathReason")]
enum ReasonName {
    Rejected,
    MaxAttempts,
    Expired,
    Evicted,
}

/// The bytes for [`StoredMessage::details`].
pub(super) fn encode_details(envelope: &Envelope) -> Result<Vec<u8>, CodecError> {
    if envelope.is_bare() && envelope.spans() == Spans::NONE {
        return Ok(Vec::new());
    }
    // No `..`, so that a new property cannot be left out of the store.
    let Properties { headers, id, correlation_id, reply_to, upstream: _, due_date: _ } =
        envelope.properties();
    let (Spans { ttl, delay }, history) = (envelope.spans(), envelope.history());
    let death = |death: &Death| (death.queue.to_string(), Reason(death.reason), death.count);
    let details = Details {
        headers: encode_headers(headers, 0)?,
        ttl,
        delay,
        id: id.as_deref().map(Into::into),
        correlation_id: correlation_id.clone(),
        reply_to: reply_to.clone(),
        deaths: history.deaths.iter().map(death).collect(),
        earlier_address: history.earlier_address.clone(),
        last_error: history.last_error.clone(),
    };
    let mut bytes = Vec::new();
    if details != Details::default() {
        ciborium::into_writer(&details, &mut bytes)?;
    }
    Ok(bytes)
}

pub(super) fn decode(stored: &StoredMessage<'_>) -> Result<Envelope, CodecError> {
    let (exchange, key) = (str::from_utf8(stored.exchange)?, str::from_utf8(stored.key)?);
    Error::check_length("exchange name", exchange)?;
    Error::check_length("routing key", key)?;
    let mut draft = Draft::BLANK;
    draft.priority = stored.priority;
    if stored.details.is_empty() {
        return Ok(draft.seal(exchange, key));
    }
    let Details { headers, ttl, delay, id, correlation_id, reply_to, deaths, earlier_address, last_error } =
        cbor::read(&mut { stored.details })?;
    let properties = Properties {
        headers: decode_headers(headers).into(),
        id: id.map(|id| id.into_string().into()),
        correlation_id,
        reply_to,
        ..Properties::default()
    };
    draft.spans = Spans { ttl, delay };
    if properties != Properties::default() {
        *draft.properties_mut() = properties;
    }
    let mut envelope = draft.seal(exchange, key);
    if !deaths.is_empty() || last_error.is_some() {
        let death =
            |(queue, Reason(reason), count): (String, _, _)| Death { queue: queue.into(), reason, count };
        let history = envelope.history_mut();
        (history.deaths, history.last_error) = (deaths.into_iter().map(death).collect(), last_error);
        history.earlier_address =
            earlier_address.filter(|(exchange, key)| exchange.len().max(key.len()) <= MAX_NAME);
    }
    Ok(envelope)
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "MatchMode")]
enum ModeName {
    All,
    Any,
    AllWithX,
    AnyWithX,
}

#[derive(Serialize, Deserialize)]
struct HeaderRule(#[serde(with = "ModeName")] MatchMode, Vec<(String, Value)>);

pub(super) fn encode_binding(exchange: &str, binding: &Binding) -> Result<Vec<u8>, CodecError> {
    let rule = binding
        .headers()
        .map(|rule| encode_headers(rule.pairs(), 0).map(|pairs| HeaderRule(rule.mode(), pairs)));
    let mut bytes = Vec::new();
    ciborium::into_writer(&(exchange, binding.key(), rule.transpose()?), &mut bytes)?;
    Ok(bytes)
}

/// Returns the name of the exchange too.
pub(super) fn decode_binding(mut bytes: &[u8]) -> Result<(Arc<str>, Binding), CodecError> {
    let (exchange, key, rule): (String, String, Option<HeaderRule>) = cbor::read(&mut bytes)?;
    Error::check_length("binding key", &key)?;
    let mut binding = Binding::from(key);
    if let Some(HeaderRule(mode, pairs)) = rule {
        let add = |rule: HeaderMatch, (name, value): (String, _)| rule.with(name, decode_value(value));
        binding = binding.with_headers(pairs.into_iter().fold(HeaderMatch::new(mode), add));
    }
    Ok((exchange.into(), binding))
}

fn encode_headers(headers: &Headers, depth: usize) -> Result<Vec<(String, Value)>, CodecError> {
    headers.iter().map(|(name, value)| Ok((name.into(), encode_value(value, depth)?))).collect()
}

fn encode_value(value: &HeaderValue, depth: usize) -> Result<Value, CodecError> {
    if depth > MAX_NESTING {
        return Err(format!("a header nests more than {MAX_NESTING} deep; flatten it").into());
    }
    Ok(match value {
        HeaderValue::Void => Value::Void,
        HeaderValue::Bool(value) => Value::Bool(*value),
        HeaderValue::Int(value) => Value::Int(*value),
        HeaderValue::Float(value) => Value::Float(value.to_bits()),
        HeaderValue::Text(value) => Value::Text(value.clone()),
        HeaderValue::Bytes(value) => Value::Bytes(value.clone()),
        HeaderValue::List(values) => {
            Value::List(values.iter().map(|value| encode_value(value, depth + 1)).collect::<Result<_, _>>()?)
        }
        HeaderValue::Table(table) => Value::Table(encode_headers(table, depth + 1)?),
    })
}

fn decode_headers(headers: Vec<(String, Value)>) -> Headers {
    headers.into_iter().map(|(name, value)| (name, decode_value(value))).collect()
}

fn decode_value(value: Value) -> HeaderValue {
    match value {
        Value::Void => HeaderValue::Void,
        Value::Bool(value) => value.into(),
        Value::Int(value) => value.into(),
        Value::Float(bits) => f64::from_bits(bits).into(),
        Value::Text(value) => value.into(),
        Value::Bytes(value) => value.into(),
        Value::List(values) => HeaderValue::List(values.into_iter().map(decode_value).collect()),
        Value::Table(table) => decode_headers(table).into(),
    }
}
