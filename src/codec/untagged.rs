//! Recognises the enums whose bytes may not say which variant was written.

use serde::de::value::Error;
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};

/// An untagged enum asks a deserializer for any value, and then picks a variant that fits the value.
pub(super) fn is_untagged<T: DeserializeOwned>() -> bool {
    let mut has_asked_for_any = false;
    _ = T::deserialize(Probe(&mut has_asked_for_any));
    has_asked_for_any
}

/// A deserializer with no data, which notes whether it is asked for any value or for a certain type.
struct Probe<'a>(&'a mut bool);

macro_rules! refuse {
    ($($method:ident($($parameter:ty),*))+) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $parameter,)* _: V) -> Result<V::Value, Error> {
            Err(de::Error::custom("there is no data"))
        }
    )+};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        *self.0 = true;
        self.deserialize_unit(visitor)
    }

    refuse! {
        deserialize_bool() deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_f32()
        deserialize_f64() deserialize_char() deserialize_str() deserialize_string() deserialize_bytes()
        deserialize_byte_buf() deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_ignored_any() deserialize_tuple(usize)
        deserialize_unit_struct(&str) deserialize_newtype_struct(&str) deserialize_tuple_struct(&str, usize)
        deserialize_struct(&str, &[&str]) deserialize_enum(&str, &[&str])
    }
}
