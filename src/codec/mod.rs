//! Turning bodies into bytes and back, for when they leave the process.
//!
//! Durable queues, the bridge to RabbitMQ and the dashboard all take any [`Codec`].

mod nulls;
mod untagged;

use std::mem::discriminant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use nulls::count_some_nulls;
pub(crate) use untagged::is_untagged;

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
/// `encode` fails for a body that would be read back as another value:
///
/// - A body that holds NaN or an infinity, which JSON writes as `null`.
/// - A body that holds a `Some` that would be read as `None`, such as `Some(None)`.
/// - A body that is an untagged enum, if an earlier variant also fits its JSON.
///
/// Serde does not show the variant of an untagged enum inside another type. Such an enum is read as
/// the first variant that fits.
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
        let (some_nulls, bytes) = (count_some_nulls(body)?, serde_json::to_vec(body)?);
        // A type may read `null` as `Some(None)` by its own rule, so only reading it back can tell.
        if some_nulls > 0 && count_some_nulls(&serde_json::from_slice::<T>(&bytes)?)? != some_nulls {
            return Err("it holds a `Some` that JSON would turn into `None`, such as `Some(None)`; \
                change its type, or use another codec"
                .into());
        }
        let is_other_variant = |again: T| discriminant(&again) != discriminant(body);
        if is_untagged::<T>() && serde_json::from_slice(&bytes).is_ok_and(is_other_variant) {
            return Err("JSON would turn it into another variant of its untagged enum; \
                add a tag with `#[serde(tag)]`, or use another codec"
                .into());
        }
        Ok(bytes)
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
