//! Finds the values that JSON writes as `null` although they are not nothing.
//!
//! serde_json writes NaN and the infinities as `null`. It also writes `Some(x)` as `x`, so that
//! `Some(None)` and `Some(())` are `null` too. [`count_some_nulls`] walks a value, and writes nothing.

use serde::Serialize;
use serde::ser::{self, Error as _};
use serde_json::Error;

/// Counts each `Some` in `value` that JSON writes as `null`. Fails at a float that is not finite.
pub(super) fn count_some_nulls(value: &impl Serialize) -> Result<usize, Error> {
    let mut counter = Counter(0);
    value.serialize(&mut counter)?;
    Ok(counter.0)
}

struct Counter(usize);

/// What JSON writes for one value.
#[derive(PartialEq)]
enum Written {
    Null,
    Other,
}

macro_rules! plain_values {
    ($($method:ident($($argument:ty),*) => $written:ident),+ $(,)?) => {$(
        fn $method(self, $(_: $argument),*) -> Result<Written, Error> {
            Ok(Written::$written)
        }
    )+};
}

macro_rules! starts_of_containers {
    ($($method:ident($($argument:ty),*)),+ $(,)?) => {$(
        fn $method(self, $(_: $argument),*) -> Result<Self, Error> {
            Ok(self)
        }
    )+};
}

impl ser::Serializer for &mut Counter {
    type Ok = Written;
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    plain_values! {
        serialize_none() => Null, serialize_unit() => Null, serialize_unit_struct(&'static str) => Null,
        serialize_bool(bool) => Other, serialize_char(char) => Other,
        serialize_str(&str) => Other, serialize_bytes(&[u8]) => Other,
        serialize_i8(i8) => Other, serialize_i16(i16) => Other, serialize_i32(i32) => Other,
        serialize_i64(i64) => Other, serialize_i128(i128) => Other,
        serialize_u8(u8) => Other, serialize_u16(u16) => Other, serialize_u32(u32) => Other,
        serialize_u64(u64) => Other, serialize_u128(u128) => Other,
        serialize_unit_variant(&'static str, u32, &'static str) => Other,
    }

    starts_of_containers! {
        serialize_seq(Option<usize>), serialize_map(Option<usize>), serialize_tuple(usize),
        serialize_struct(&'static str, usize), serialize_tuple_struct(&'static str, usize),
        serialize_struct_variant(&'static str, u32, &'static str, usize),
        serialize_tuple_variant(&'static str, u32, &'static str, usize),
    }

    fn serialize_f32(self, number: f32) -> Result<Written, Error> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<Written, Error> {
        match number.is_finite() {
            true => Ok(Written::Other),
            false => Err(Error::custom(format_args!("JSON has no {number}; use `None`, or another codec"))),
        }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Written, Error> {
        let written = value.serialize(&mut *self)?;
        self.0 += usize::from(written == Written::Null);
        Ok(written)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<Written, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Result<Written, Error> {
        value.serialize(self).map(|_| Written::Other)
    }

    fn collect_str<T: std::fmt::Display + ?Sized>(self, _: &T) -> Result<Written, Error> {
        Ok(Written::Other)
    }
}

macro_rules! containers {
    ($($container:ident { $($method:ident($($name:ty)?)),+ }),+ $(,)?) => {$(
        impl ser::$container for &mut Counter {
            type Ok = Written;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result<(), Error> {
                value.serialize(&mut **self).map(drop)
            })+

            fn end(self) -> Result<Written, Error> {
                Ok(Written::Other)
            }
        }
    )+};
}

containers! {
    SerializeSeq { serialize_element() },
    SerializeTuple { serialize_element() },
    SerializeTupleStruct { serialize_field() },
    SerializeTupleVariant { serialize_field() },
    SerializeMap { serialize_key(), serialize_value() },
    SerializeStruct { serialize_field(&'static str) },
    SerializeStructVariant { serialize_field(&'static str) },
}
