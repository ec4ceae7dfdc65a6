//! What goes in comes out equal, or is refused; what cannot be decoded is kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::CString;
use std::fmt::Debug;
use std::net::IpAddr;

use leveret::codec::{Codec, CodecError, Json, Raw};
use leveret::{DeleteIf, Error, Event, HeaderValue, Obstacle};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::{Site, drain, durable, send_all};

fn restarted<T: Serialize + DeserializeOwned + Send + 'static>(body: T) -> T {
    let site = Site::new();
    site.jobs().send(body).unwrap();
    drain(&site.jobs()).remove(0)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Dot,
    Circle(f32),
    Line(i8, i8),
    Label { text: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Paid { cents: u64, note: Option<String> },
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Small(u8),
    Large(u64),
    Huge(u128),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Change {
    Created { id: u64 },
    Deleted { id: u64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flattened {
    known: char,
    #[serde(flatten)]
    rest: BTreeMap<String, i32>,
}

#[test]
fn awkward_values_come_back_equal() {
    let body = (
        (u128::MAX, i128::MIN, u128::from(u64::MAX) + 1, i64::MIN, -1_i128),
        HashMap::<_, _>::from_iter((0..50).map(|n| ((n, n % 2 == 0), HashSet::<_>::from_iter(0..n)))),
        (Vec::from_iter(0..=255_u8), CString::new(vec![255; 9000]).unwrap(), "é\0".repeat(9000)),
        [Shape::Dot, Shape::Circle(0.1), Shape::Line(-1, 1), Shape::Label { text: String::new() }],
        [Tagged::Paid { cents: 1, note: None }, Tagged::Cancelled],
        [Untagged::Small(1), Untagged::Large(1 << 40), Untagged::Text("1".into())],
        Flattened { known: '🐇', rest: [("other".into(), -1)].into() },
        (Some(Some(0_u8)), None::<Option<u8>>, (), Ok::<(), ()>(()), std::net::Ipv6Addr::LOCALHOST),
        json!({"null": null, "list": [1, -1, 1.0, u64::MAX, "x", {}]}),
    );
    assert!(restarted(body.clone()) == body);
}

#[test]
fn a_variant_that_reads_back_as_itself_or_as_an_equal_value_is_stored() {
    assert_eq!(restarted(Change::Created { id: 1 }), Change::Created { id: 1 });
    assert_eq!(restarted(std::borrow::Cow::Borrowed("hare")), "hare");
}

#[test]
fn a_type_with_a_binary_form_is_stored_inside_a_tagged_enum_or_a_flattened_struct() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Login {
        Failed { from: IpAddr },
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Audit {
        server: IpAddr,
        #[serde(flatten)]
        login: Login,
    }
    let login = Login::Failed { from: IpAddr::from([192, 0, 2, 7]) };
    assert_eq!(restarted(login.clone()), login);
    let audit = Audit { server: std::net::Ipv6Addr::LOCALHOST.into(), login };
    assert_eq!(restarted(audit.clone()), audit);
}

#[test]
fn floats_come_back_bit_for_bit() {
    let doubles = [f64::NAN, -f64::NAN, f64::INFINITY, -0.0, f64::MIN_POSITIVE / 2.0, 0.1];
    let singles = doubles.map(|double| double as f32);
    let got = restarted((doubles, singles));
    assert_eq!(got.0.map(f64::to_bits), doubles.map(f64::to_bits));
    assert_eq!(got.1.map(f32::to_bits), singles.map(f32::to_bits));
}

#[test]
fn a_value_that_would_come_back_different_is_refused_and_handed_back() {
    fn refused<T: Serialize + DeserializeOwned + Clone + Debug + PartialEq + Send + 'static>(body: T) {
        let site = Site::new();
        let jobs = site.jobs();
        let (error, returned) = jobs.send(body.clone()).unwrap_err().into_parts();
        assert!(
            matches!(error, Error::Unstorable { .. }) && error.to_string().contains("durable_with"),
            "{error}"
        );
        assert_eq!((returned, jobs.stats().accepted), (body, 0));
    }
    refused(Some(None::<u8>));
    refused(vec![(1, Some(()))]);
    refused(Some(json!(null)));
    refused(Untagged::Large(1));
    refused(Change::Deleted { id: 1 });
    refused(Untagged::Huge(u128::MAX));
    refused((0..300).fold(json!(1), |inner, _| json!([inner])));
}

#[test]
fn a_header_may_nest_as_deep_as_the_limit_and_no_deeper() {
    let nested = |depth| {
        (0..depth).fold(HeaderValue::from(1), |inner, _| leveret::Headers::from_iter([("", inner)]).into())
    };
    let site = Site::new();
    let jobs = site.jobs::<u8>();
    let refused = jobs.message(1).header("deep", nested(65)).publish().unwrap_err();
    assert!(refused.to_string().contains("nests more than 64 deep"), "{refused}");
    jobs.message(1).header("deep", nested(64)).publish().unwrap();
    drop(jobs);
    assert_eq!(site.jobs::<u8>().try_recv().unwrap().header("deep"), Some(&nested(64)));
}

#[test]
fn a_dead_letter_that_its_target_cannot_store_is_parked() {
    let site = Site::new();
    let broker = site.start();
    durable::<Option<()>>(&broker, "review");
    let jobs = broker.queue("jobs").dead_letter("").dead_letter_key("review").declare().unwrap();
    jobs.send(Some(())).unwrap();
    jobs.try_recv().unwrap().reject();
    assert_eq!(jobs.take_parked()[0].parking().unwrap().obstacle, Obstacle::TargetRefused);
}

#[test]
fn a_type_may_gain_lose_and_reorder_fields() {
    #[derive(Serialize, Deserialize)]
    struct Old {
        width: u16,
        obsolete: bool,
        image: String,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        image: String,
        #[serde(default)]
        tags: Vec<String>,
        width: u64,
    }
    let site = Site::new();
    site.jobs().send(Old { width: 640, obsolete: true, image: "hare".into() }).unwrap();
    assert_eq!(drain(&site.jobs::<New>()), [New { image: "hare".into(), tags: Vec::new(), width: 640 }]);
}

#[test]
fn an_undecodable_message_is_kept_and_reported_and_holds_up_no_other() {
    let site = Site::new();
    send_all(&site.jobs::<u32>(), [1, 1000, 2]);

    let broker = site.start();
    let events = broker.events();
    let narrow = broker.queue::<u8>("jobs").durable().capacity(2).declare().unwrap();
    assert!(events.try_iter().any(|event| matches!(event, Event::Unreadable { count: 1, .. })));
    assert_eq!(drain(&narrow), [1, 2]);
    let [unreadable] = &narrow.unreadable()[..] else { panic!("one should be unreadable") };
    assert_eq!(unreadable.bytes(), [0x19, 0x03, 0xe8]);
    assert!(unreadable.cause().contains("expected u8"), "{unreadable:?}");
    assert_eq!(narrow.purge().unwrap(), 0);
    assert!(matches!(broker.delete_queue_if("jobs", DeleteIf::Empty), Err(Error::NotEmpty { held: 1, .. })));
    drop((broker, narrow));

    assert_eq!(drain(&site.jobs::<u32>()), [1000]);
}

#[test]
fn unreadable_messages_go_only_when_discarded() {
    let site = Site::new();
    send_all(&site.jobs::<u32>(), [1000, 1]);
    assert_eq!(site.jobs::<u8>().discard_unreadable(), 1);
    assert_eq!(drain(&site.jobs::<u32>()), [1]);
}

#[test]
fn a_codec_of_ones_own_needs_no_serde_and_its_panic_loses_nothing() {
    #[derive(Debug, PartialEq)]
    struct Plain(u8);
    struct OneByte {
        panics_on: u8,
    }
    impl Codec<Plain> for OneByte {
        fn content_type(&self) -> &str {
            "application/x-one-byte"
        }
        fn encode(&self, body: &Plain) -> Result<Vec<u8>, CodecError> {
            Ok(vec![body.0])
        }
        fn decode(&self, bytes: &[u8]) -> Result<Plain, CodecError> {
            assert_ne!(bytes, [self.panics_on]);
            Ok(Plain(bytes[0]))
        }
    }
    let site = Site::new();
    let start = |panics_on| site.start().queue("jobs").durable_with(OneByte { panics_on }).declare().unwrap();
    send_all(&start(0), [Plain(1), Plain(2)]);
    assert_eq!(drain(&start(1)), [Plain(2)]);
    assert_eq!(drain(&start(0)), [Plain(1)]);
}

#[test]
fn bytes_from_one_codec_are_never_read_by_another() {
    let site = Site::new();
    // In CBOR, the JSON for 1 is -18.
    site.start().queue::<i32>("jobs").durable_with(Json).declare().unwrap().send(1).unwrap();
    let jobs = site.jobs::<i32>();
    assert_eq!(jobs.stats().ready, 0);
    assert!(jobs.unreadable()[0].cause().contains("stored as application/json"));
}

#[test]
fn raw_bodies_may_be_empty_or_large() {
    let (site, bodies) = (Site::new(), [Vec::new(), vec![7; 3 << 20]]);
    let start = || site.start().queue::<Vec<u8>>("jobs").durable_with(Raw).declare().unwrap();
    send_all(&start(), bodies.clone());
    assert!(drain(&start()) == bodies);
}
