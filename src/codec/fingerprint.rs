//! A hash of all that serde can see of a value, to compare values whose type has no `PartialEq`.
//!
//! The elements of a collection count in any order, because two equal hash maps or sets list theirs
//! differently. Every NaN counts as the same.

use std::hash::{BuildHasher, Hash};
use std::mem::discriminant;

use foldhash::quality::FixedState;
use serde::de::DeserializeOwned;
use serde::de::value::Error;
use serde::ser::{self, Serialize, Serializer};

use super::untagged::is_untagged;

/// The form in which a value is shown to serde. Some types, such as `IpAddr`, have two.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// Readable by people, and with no float that is not finite.
    Json,
    #[cfg_attr(not(feature = "durable"), expect(dead_code))]
    Binary,
}

/// Fails if `a` cannot be shown in this form.
pub(crate) fn is_same<T: Serialize + DeserializeOwned>(a: &T, b: &T, form: Form) -> Result<bool, Error> {
    // Serde shows two variants of an untagged enum alike if their fields are alike. Other enums, such
    // as `Cow`, may change their variant and stay equal.
    let is_other_variant = discriminant(a) != discriminant(b) && is_untagged::<T>();
    Ok(a.serialize(Fingerprinter(form))? == b.serialize(Fingerprinter(form))? && !is_other_variant)
}

#[inline]
fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// Sets the kinds of value apart, so that `1_u8` is not `1_u64`, nor `None` `()`.
#[derive(Hash)]
#[rustfmt::skip]
enum Kind {
    Bool, I8, I16, I32, I64, I128, U8, U16, U32, U64, U128, F32, F64, Char, Text, Bytes,
    None, Some, Unit, Variant, Sequence, Tuple, Map, Struct,
}

#[derive(Clone, Copy)]
struct Fingerprinter(Form);

impl Fingerprinter {
    #[inline]
    fn start(self, kind: impl Hash) -> Result<Parts, Error> {
        Ok(Parts { fingerprinter: self, sum: hash(kind), label: 0 })
    }

    fn float(self, kind: Kind, value: f64) -> Result<u64, Error> {
        if self.0 == Form::Json && !value.is_finite() {
            return Err(ser::Error::custom(format_args!(
                "JSON has no {value}; use `None`, or another codec"
            )));
        }
        Ok(hash((kind, (!value.is_nan()).then_some(value.to_bits()))))
    }
}

/// A value with parts. Those whose place matters bring it into their own hash.
struct Parts {
    fingerprinter: Fingerprinter,
    sum: u64,
    /// The place of the next part of a tuple, or the hash of the key that a map has just given.
    label: u64,
}

impl Parts {
    #[inline]
    fn add<T: Serialize + ?Sized>(&mut self, label: impl Hash, part: &T) -> Result<(), Error> {
        self.sum = self.sum.wrapping_add(hash((label, part.serialize(self.fingerprinter)?)));
        Ok(())
    }

    #[inline]
    fn add_next<T: Serialize + ?Sized>(&mut self, part: &T) -> Result<(), Error> {
        self.label += 1;
        self.add(self.label, part)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty) => $kind:ident,)+) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<u64, Error> {
            Ok(hash((Kind::$kind, value)))
        }
    )+};
}

impl Serializer for Fingerprinter {
    type Ok = u64;
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    scalars! {
        serialize_bool(bool) => Bool,
        serialize_i8(i8) => I8,
        serialize_i16(i16) => I16,
        serialize_i32(i32) => I32,
        serialize_i64(i64) => I64,
        serialize_i128(i128) => I128,
        serialize_u8(u8) => U8,
        serialize_u16(u16) => U16,
        serialize_u32(u32) => U32,
        serialize_u64(u64) => U64,
        serialize_u128(u128) => U128,
        serialize_char(char) => Char,
        serialize_str(&str) => Text,
        serialize_bytes(&[u8]) => Bytes,
        serialize_unit_struct(&'static str) => Unit,
    }

    fn serialize_f32(self, value: f32) -> Result<u64, Error> {
        self.float(Kind::F32, value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<u64, Error> {
        self.float(Kind::F64, value)
    }

    fn serialize_none(self) -> Result<u64, Error> {
        Ok(hash(Kind::None))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<u64, Error> {
        Ok(hash((Kind::Some, value.serialize(self)?)))
    }

    fn serialize_unit(self) -> Result<u64, Error> {
        Ok(hash(Kind::Unit))
    }

    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> Result<u64, Error> {
        Ok(hash((Kind::Variant, index)))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Result<u64, Error> {
        Ok(hash((Kind::Struct, name, value.serialize(self)?)))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        _: &str,
        value: &T,
    ) -> Result<u64, Error> {
        Ok(hash((Kind::Variant, index, value.serialize(self)?)))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts, Error> {
        self.start(Kind::Sequence)
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts, Error> {
        self.start(Kind::Tuple)
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Parts, Error> {
        self.start((Kind::Tuple, name))
    }

    fn serialize_tuple_variant(self, _: &str, index: u32, _: &str, _: usize) -> Result<Parts, Error> {
        self.start((Kind::Variant, index))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts, Error> {
        self.start(Kind::Map)
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Parts, Error> {
        self.start((Kind::Struct, name))
    }

    fn serialize_struct_variant(self, _: &str, index: u32, _: &str, _: usize) -> Result<Parts, Error> {
        self.start((Kind::Variant, index))
    }

    fn is_human_readable(&self) -> bool {
        self.0 == Form::Json
    }
}

macro_rules! parts {
    ($($trait:ident { $($method:item)+ })+) => {$(
        impl ser::$trait for Parts {
            type Ok = u64;
            type Error = Error;

            $($method)+

            fn end(self) -> Result<u64, Error> {
                Ok(self.sum)
            }
        }
    )+};
}

parts! {
    SerializeSeq {
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.add(Kind::Sequence, value)
        }
    }
    SerializeTuple {
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.add_next(value)
        }
    }
    SerializeTupleStruct {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.add_next(value)
        }
    }
    SerializeTupleVariant {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.add_next(value)
        }
    }
    SerializeMap {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
            key.serialize(self.fingerprinter).map(|key| self.label = key)
        }

        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.add(self.label, value)
        }
    }
    SerializeStruct {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<(), Error> {
            self.add(name, value)
        }
    }
    SerializeStructVariant {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<(), Error> {
            self.add(name, value)
        }
    }
}
