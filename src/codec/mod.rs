//! Turning bodies into bytes and back, for when they leave the process.
//!
//! Durable queues, the bridge to RabbitMQ and the dashboard all take any [`Codec`].

mod fingerprint;
mod untagged;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use fingerprint::{Form, is_same};

/// Why a body could not be encoded or decoded.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// A way to write bodies of type `T` as bytes, and to read them again.
///
/// # Examples
///
/// ```
/// use leveret::codec::{Codec, CodecError};
///
/// struct BigEndian;
///
/// impl Codec<u32> for BigEndian {
///     fn content_type(&self) -> &str {
///         "application/octet-stream"
///     }
///
///     fn encode(&self, body: &u32) -> Result<Vec<u8>, CodecError> {
///         Ok(body.to_be_bytes().into())
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<u32, CodecError> {
///         Ok(u32::from_be_bytes(bytes.try_into()?))
///     }
/// }
///
/// assert_eq!(BigEndian.decode(&BigEndian.encode(&7)?)?, 7);
/// # Ok::<(), CodecError>(())
/// ```
pub trait Codec<T>: Send + Sync + 'static {
    /// The MIME type of the bytes.
    fn content_type(&self) -> &str;

    /// Writes one body.
    ///
    /// # Errors
    ///
    /// If the format cannot hold this value.
    fn encode(&self, body: &T) -> Result<Vec<u8>, CodecError>;

    /// Reads one body.
    ///
    /// # Errors
    ///
    /// If the bytes are not a `T` in this format.
    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError>;
}

/// JSON, which programs in any language can read. The keys of its maps are text.
///
/// `encode` reads back what it has written, and fails if the body would come back as another value. That
/// is so if any part of the body is one of these:
///
/// - NaN or an infinity, which JSON writes as `null`.
/// - A `Some` that would be read as `None`, such as `Some(None)`.
/// - A variant of an untagged enum, if an earlier variant also fits its JSON.
///
/// The check sees only what the body's `Serialize` shows. That leaves out a `#[serde(skip)]` field. Inside
/// another type, it also leaves out the difference between untagged variants with the very same fields. A body
/// that its own type cannot read at all is still written, since it may be meant for another program.
///
/// # Examples
///
/// ```
/// # use leveret::codec::{Codec, Json};
/// assert_eq!(Json.encode(&Some(1.5))?, b"1.5");
/// assert!(Json.encode(&Some(f64::INFINITY)).is_err());
/// # Ok::<(), leveret::codec::CodecError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn content_type(&self) -> &str {
        "application/json"
    }

    fn encode(&self, body: &T) -> Result<Vec<u8>, CodecError> {
        let bytes = serde_json::to_vec(body)?;
        // A type that cannot read its own JSON may still be meant for another program, and fails no reader silently.
        let again = serde_json::from_slice(&bytes).ok();
        if is_same(body, again.as_ref().unwrap_or(body), Form::Json)? {
            return Ok(bytes);
        }
        Err("it would come back from JSON as another value, as `Some(None)` and some untagged enums do; \
            change its type, or use another codec"
            .into())
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError> {
        // .NET's `Encoding.UTF8` writers start with a byte-order mark.
        Ok(serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))?)
    }
}

/// The bytes themselves, for bodies such as `Vec<u8>` and `Arc<[u8]>`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl<T: AsRef<[u8]> + From<Vec<u8>>> Codec<T> for Raw {
    fn content_type(&self) -> &str {
        "application/octet-stream"
    }

    fn encode(&self, body: &T) -> Result<Vec<u8>, CodecError> {
        Ok(body.as_ref().to_vec())
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError> {
        Ok(bytes.to_vec().into())
    }
}
