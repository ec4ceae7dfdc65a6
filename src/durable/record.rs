//! The bytes of one stored message and of its standing. `docs/durability.md` describes the same
//! format in words, and `tests/durable/fixtures` holds stores that every release must still read.
//!
//! The types here mirror the public ones, so that those can change while the format does not.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::cbor;
use crate::codec::CodecError;
use crate::error::Error;
use crate::message::{
    Death, DeathReason, Draft, Envelope, HeaderValue, Headers, Obstacle, Properties, Spans,
};
use crate::queue::{RecordId, Stamp};
use crate::timer::{Time, Timer};

/// The most bytes of one message, as in RabbitMQ.
const MAX_RECORD: usize = 512 << 20;
/// How deep lists and tables may nest in a header. The CBOR reader allows three times as much.
const MAX_NESTING: usize = 64;

/// Nanoseconds since 1970.
pub(super) type Date = u64;

/// Turns a broker's time into dates and back.
pub(super) struct Calendar {
    timer: Arc<Timer>,
    started: AtomicU64,
}

impl Calendar {
    pub fn new(timer: &Arc<Timer>) -> Self {
        Self { timer: Arc::clone(timer), started: 0.into() }
    }

    /// It follows the system's date when that is set, but not the noise of reading two clocks, which
    /// would swap deadlines that are close together.
    pub fn started(&self) -> Date {
        let since_1970 = self.timer.started().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let fresh = Time(0).after(since_1970).0;
        let settle = |known: Date| if known.abs_diff(fresh) > 250_000_000 { fresh } else { known };
        settle(self.started.update(Relaxed, Relaxed, settle))
    }

    fn date(&self, time: Time) -> Date {
        self.started().saturating_add(time.0)
    }

    fn deadline(&self, time: Time) -> Option<Date> {
        (time != Time::NEVER).then(|| self.date(time))
    }
}

/// The time of `date` on a clock that `started` then. All that is earlier is at its zero.
pub(super) fn time_of(date: Date, started: Date) -> Time {
    if date == Date::MAX { Time::NEVER } else { Time(date.saturating_sub(started)) }
}

/// What precedes a body: the exchange, the routing key, and whatever else there is.
#[derive(Serialize, Deserialize)]
struct Head<'a>(Cow<'a, str>, Cow<'a, str>, Details<'a>);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details<'a> {
    /// Left out for CBOR.
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(String, Value)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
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
    last_error: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<Date>,
    #[serde(skip_serializing_if = "Option::is_none")]
    due: Option<Date>,
    /// Set on a dead letter whose source was stored when a run crashed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    crashed: bool,
}

#[derive(Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
struct Reason(#[serde(with = "ReasonForm")] DeathReason);

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeathReason")]
enum ReasonForm {
    Rejected,
    MaxAttempts,
    Expired,
    Evicted,
}

#[derive(Serialize, Deserialize)]
struct Parked(Reason, #[serde(with = "ObstacleForm")] Obstacle);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Obstacle")]
enum ObstacleForm {
    NoDeadLetterExchange,
    NoRoute,
    TargetFull,
    Cycle,
    TargetRefused,
    Panicked,
    /// Format 1 has no word for it.
    #[serde(rename(serialize = "TargetRefused"))]
    NeedsClone,
}

/// Attempts, whether one was abandoned, when it expires, when it is retried, why it is parked, and
/// its last error.
#[derive(Serialize, Deserialize)]
struct StandingForm<'a>(u32, bool, Option<Date>, Option<Date>, Option<Parked>, Option<Cow<'a, str>>);

/// A record taken apart.
pub(super) struct Unpacked<'a> {
    pub envelope: Envelope,
    pub content_type: Cow<'a, str>,
    pub expires: Option<Date>,
    pub due: Option<Date>,
    pub crashed: bool,
    pub body: &'a [u8],
}

pub(super) fn pack(
    envelope: &Envelope,
    stamp: &Stamp,
    content_type: &str,
    body: &[u8],
    calendar: &Calendar,
) -> Result<Vec<u8>, CodecError> {
    // No `..`, so that a new property cannot be left out of the store.
    let Properties { headers, id, correlation_id, reply_to, claim: _ } = envelope.properties();
    let Spans { ttl, delay } = envelope.spans();
    let history = envelope.history();
    let death = |death: &Death| (death.queue.to_string(), Reason(death.reason), death.count);
    let details = Details {
        content_type: (content_type != cbor::CONTENT_TYPE).then(|| content_type.into()),
        headers: pack_headers(headers, 0)?,
        priority: Some(envelope.priority()).filter(|priority| *priority > 0),
        ttl,
        delay,
        id: id.clone(),
        correlation_id: correlation_id.clone(),
        reply_to: reply_to.clone(),
        deaths: history.deaths.iter().map(death).collect(),
        last_error: history.last_error.clone(),
        expires: calendar.deadline(stamp.entry.expires),
        due: stamp.due.map(|due| calendar.date(due)),
        crashed: history.outlived_a_crash,
    };
    let (exchange, key) = (envelope.exchange(), envelope.key());
    let mut bytes = Vec::with_capacity(exchange.len() + key.len() + 8 + body.len());
    ciborium::into_writer(&Head(exchange.into(), key.into(), details), &mut bytes)?;
    let size = bytes.len() + body.len();
    if size > MAX_RECORD {
        return Err(format!(
            "it takes {size} bytes, and the limit is 512 MiB; store the data apart and send its name"
        )
        .into());
    }
    bytes.extend_from_slice(body);
    Ok(bytes)
}

pub(super) fn unpack(mut bytes: &[u8]) -> Result<Unpacked<'_>, CodecError> {
    let Head(exchange, key, details) = cbor::read(&mut bytes)?;
    Error::check_length("exchange name", &exchange)?;
    Error::check_length("routing key", &key)?;
    let Details {
        content_type,
        headers,
        priority,
        ttl,
        delay,
        id,
        correlation_id,
        reply_to,
        deaths,
        last_error,
        expires,
        due,
        crashed,
    } = details;
    let headers = unpack_headers(headers);
    let properties = Properties { headers, id, correlation_id, reply_to, claim: None };
    let mut draft = Draft::BLANK;
    (draft.priority, draft.spans) = (priority.unwrap_or(0), Spans { ttl, delay });
    if properties != Properties::default() {
        *draft.properties_mut() = properties;
    }
    let mut envelope = draft.seal(&exchange, &key);
    if !deaths.is_empty() || last_error.is_some() {
        let death =
            |(queue, Reason(reason), count): (String, _, _)| Death { queue: queue.into(), reason, count };
        let history = envelope.history_mut();
        (history.deaths, history.last_error) = (deaths.into_iter().map(death).collect(), last_error);
    }
    let content_type = content_type.unwrap_or(cbor::CONTENT_TYPE.into());
    Ok(Unpacked { envelope, content_type, expires, due, crashed, body: bytes })
}

pub(super) fn pack_standing(standing: &Standing, calendar: &Calendar) -> Vec<u8> {
    let Standing { attempts, abandoned, expires, retry_at, parked, last_error } = standing;
    let form = StandingForm(
        *attempts,
        *abandoned,
        calendar.deadline(*expires),
        retry_at.map(|at| calendar.date(at)),
        parked.map(|(reason, obstacle)| Parked(Reason(reason), obstacle)),
        last_error.as_deref().map(Cow::from),
    );
    let mut bytes = Vec::new();
    ciborium::into_writer(&form, &mut bytes).expect("plain data, written to memory");
    bytes
}

pub(super) fn unpack_standing(mut bytes: &[u8], started: Date) -> Result<Standing, CodecError> {
    let StandingForm(attempts, abandoned, expires, retry_at, parked, last_error) = cbor::read(&mut bytes)?;
    Ok(Standing {
        attempts,
        abandoned,
        expires: expires.map_or(Time::NEVER, |date| time_of(date, started)),
        retry_at: retry_at.map(|date| time_of(date, started)),
        parked: parked.map(|Parked(Reason(reason), obstacle)| (reason, obstacle)),
        last_error: last_error.map(Into::into),
    })
}

fn pack_headers(headers: &Headers, depth: usize) -> Result<Vec<(String, Value)>, CodecError> {
    headers.iter().map(|(name, value)| Ok((name.into(), pack_value(value, depth)?))).collect()
}

fn pack_value(value: &HeaderValue, depth: usize) -> Result<Value, CodecError> {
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
            Value::List(values.iter().map(|value| pack_value(value, depth + 1)).collect::<Result<_, _>>()?)
        }
        HeaderValue::Table(table) => Value::Table(pack_headers(table, depth + 1)?),
    })
}

fn unpack_headers(headers: Vec<(String, Value)>) -> Headers {
    headers.into_iter().map(|(name, value)| (name, unpack_value(value))).collect()
}

fn unpack_value(value: Value) -> HeaderValue {
    match value {
        Value::Void => HeaderValue::Void,
        Value::Bool(value) => value.into(),
        Value::Int(value) => value.into(),
        Value::Float(bits) => f64::from_bits(bits).into(),
        Value::Text(value) => value.into(),
        Value::Bytes(value) => value.into(),
        Value::List(values) => HeaderValue::List(values.into_iter().map(unpack_value).collect()),
        Value::Table(table) => unpack_headers(table).into(),
    }
}

/// Names one queue's copy of a message in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RecordKey {
    /// The queue's number. A queue that is deleted and declared again gets another.
    pub shelf: u64,
    pub id: RecordId,
}

/// What has become of a message since it came in.
pub(super) struct Standing {
    pub attempts: u32,
    pub abandoned: bool,
    pub expires: Time,
    pub retry_at: Option<Time>,
    pub parked: Option<(DeathReason, Obstacle)>,
    pub last_error: Option<Box<str>>,
}

pub(super) enum Edit {
    Stands(Standing),
    JoinsBack,
    Gone,
}
