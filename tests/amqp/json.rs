//! The default codec never changes a value silently.

use std::collections::BTreeMap;

use leveret::codec::{Codec, Json};
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Reading {
    Single(f32),
    Pair(u8, f64),
    Named { levels: BTreeMap<String, Vec<Option<f64>>> },
}

#[test]
fn a_float_that_is_not_finite_is_refused_wherever_it_is() {
    let readings = |number: f64| {
        let levels = BTreeMap::from([("river".into(), vec![None, Some(number)])]);
        [Reading::Single(number as f32), Reading::Pair(1, number), Reading::Named { levels }]
    };
    for number in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        assert!(Json.encode(&number).is_err());
        for reading in readings(number) {
            let error = Json.encode(&reading).unwrap_err().to_string();
            assert!(error.starts_with(&format!("JSON has no {number};")), "{error}");
        }
    }
    for reading in readings(0.1) {
        assert_eq!(Codec::<Reading>::decode(&Json, &Json.encode(&reading).unwrap()).unwrap(), reading);
    }
}

#[test]
fn a_number_too_large_for_its_float_is_not_read_as_infinity() {
    assert!(Codec::<f32>::decode(&Json, b"1e39").is_err());
    assert!(Codec::<f64>::decode(&Json, b"1e309").is_err());
}

#[test]
fn a_some_that_would_be_read_as_none_is_refused() {
    assert!(Json.encode(&Some(None::<u8>)).is_err());
    assert!(Json.encode(&vec![None, Some(())]).is_err());
    assert!(Json.encode(&Some(serde_json::Value::Null)).is_err());
    assert_eq!(Json.encode(&(None::<Option<u8>>, Some(Some(1)), Some([()]))).unwrap(), b"[null,1,[null]]");
}

#[test]
fn a_type_that_reads_null_as_some_keeps_its_meaning() {
    fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<u8>>, D::Error> {
        Deserialize::deserialize(field).map(Some)
    }

    #[derive(Serialize, Deserialize)]
    struct Patch {
        #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
        age: Option<Option<u8>>,
    }

    assert_eq!(Json.encode(&Patch { age: Some(None) }).unwrap(), br#"{"age":null}"#);
}

#[test]
fn a_variant_of_an_untagged_enum_that_would_be_read_as_another_is_refused() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Change {
        Created { id: u32 },
        Deleted { id: u32 },
        Renamed { name: String },
    }

    assert!(Json.encode(&Change::Created { id: 7 }).is_ok());
    assert!(Json.encode(&Change::Renamed { name: "new".into() }).is_ok());
    let error = Json.encode(&Change::Deleted { id: 7 }).unwrap_err().to_string();
    assert!(error.contains("another value"), "{error}");
    assert!(Json.encode(&serde_json::json!({"any": [1, -2, 0.5, null]})).is_ok());
}

#[test]
fn an_untagged_enum_inside_another_value_is_refused_if_it_would_lose_a_field_or_change_its_type() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Amount {
        Rough(f32),
        Exact(f64),
        Net { cents: u32 },
        Gross { cents: u32, tax: u32 },
    }

    let orders = |amount| BTreeMap::from([(7, vec![Some(amount)])]);
    assert_eq!(Json.encode(&orders(Amount::Net { cents: 5 })).unwrap(), br#"{"7":[{"cents":5}]}"#);
    assert_eq!(Json.encode(&orders(Amount::Rough(0.1))).unwrap(), br#"{"7":[0.1]}"#);
    assert!(Json.encode(&orders(Amount::Gross { cents: 5, tax: 1 })).is_err());
    assert!(Json.encode(&orders(Amount::Exact(0.1))).is_err());
}

#[test]
fn a_type_with_a_form_for_people_and_a_set_in_any_order_are_written() {
    let body = (std::net::IpAddr::from([192, 0, 2, 7]), std::collections::HashSet::<_>::from_iter(0..100));
    assert_eq!(Json.decode(&Json.encode(&body).unwrap()).ok(), Some(body));
}
