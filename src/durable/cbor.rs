//! The codec that durable queues use unless given another.

use std::cell::Cell;

use ciborium::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{Codec, CodecError, Form, is_same};

pub(super) const CONTENT_TYPE: &str = "application/cbor";

/// Tag 262 in IANA's registry of CBOR tags.
const EMBEDDED_JSON: [u8; 3] = [0xd9, 0x01, 0x06];

/// Each thread that decodes keeps up to this much scratch space, since fresh pages cost more than decoding.
const KEPT_SCRATCH: usize = 1 << 20;

/// CBOR (RFC 8949) through serde. It holds NaN, 128-bit integers, bytes and map keys of any type,
/// and names each field, so that a type can gain `#[serde(default)]` fields.
///
/// A few values do not come back from CBOR as they went in: `Some(None)` and `Some(())` read as
/// `None`, and an untagged enum may read as another variant. So `encode` reads back what it has
/// written, and fails if it finds any difference.
///
/// Serde cannot read some values from any binary format, such as an `IpAddr` inside a
/// `#[serde(tag)]` enum. Such a body is written as JSON, inside CBOR's tag for embedded JSON.
///
/// # Examples
///
/// ```
/// # use leveret::codec::Codec;
/// # use leveret::durable::Cbor;
/// let bytes = Cbor.encode(&(u128::MAX, f64::INFINITY))?;
/// assert_eq!(Codec::<(u128, f64)>::decode(&Cbor, &bytes)?, (u128::MAX, f64::INFINITY));
/// assert!(Cbor.encode(&Some(None::<u8>)).is_err());
/// # Ok::<(), leveret::codec::CodecError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Cbor;

impl<T: Serialize + DeserializeOwned> Codec<T> for Cbor {
    fn content_type(&self) -> &str {
        CONTENT_TYPE
    }

    fn encode(&self, body: &T) -> Result<Vec<u8>, CodecError> {
        let mut bytes = Vec::with_capacity(256);
        ciborium::into_writer(body, &mut bytes)?;
        let Err(fault) = check(body, &bytes) else { return Ok(bytes) };
        let cure = "change its type, or give the queue another codec with `durable_with`";
        let json = embed_json(body).filter(|json| check(body, json).is_ok());
        json.ok_or_else(|| format!("{fault}; {cure}").into())
    }

    fn decode(&self, mut bytes: &[u8]) -> Result<T, CodecError> {
        let value = match bytes.strip_prefix(&EMBEDDED_JSON) {
            None => read(&mut bytes)?,
            Some(tagged) => {
                bytes = tagged;
                let json = read::<Value>(&mut bytes)?;
                serde_json::from_slice(json.as_bytes().ok_or("its embedded JSON is not a byte string")?)?
            }
        };
        if bytes.is_empty() {
            Ok(value)
        } else {
            Err("there are bytes after the end of the CBOR value".into())
        }
    }
}

/// Fails unless `bytes` decode as `body`.
fn check<T: Serialize + DeserializeOwned>(body: &T, bytes: &[u8]) -> Result<(), CodecError> {
    let again: T = Cbor.decode(bytes).map_err(|error| format!("it could not be read back ({error})"))?;
    if is_same(body, &again, Form::Binary)? {
        return Ok(());
    }
    let examples = "as `Some(None)`, `Some(())` and some untagged enums do";
    Err(format!("it would come back from CBOR as another value, {examples}").into())
}

fn embed_json(body: &impl Serialize) -> Option<Vec<u8>> {
    let mut bytes = EMBEDDED_JSON.to_vec();
    ciborium::into_writer(&Value::Bytes(serde_json::to_vec(body).ok()?), &mut bytes).ok()?;
    Some(bytes)
}

/// Reads one value, and leaves in `bytes` what follows it.
pub(super) fn read<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, CodecError> {
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    // A type that asks to borrow a string gets an error unless the string fits in the scratch space.
    let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
    if scratch.len() < bytes.len() {
        scratch = vec![0; bytes.len()];
    }
    let value = ciborium::de::from_reader_with_buffer(bytes, &mut scratch);
    if scratch.len() <= KEPT_SCRATCH {
        _ = SCRATCH.try_with(|kept| kept.set(scratch));
    }
    value.map_err(|error| match error {
        ciborium::de::Error::Semantic(_, cause) => cause.into(),
        ciborium::de::Error::RecursionLimitExceeded => "it nests more than 256 deep".into(),
        ciborium::de::Error::Io(_) | ciborium::de::Error::Syntax(_) => "it is not well-formed CBOR".into(),
    })
}
