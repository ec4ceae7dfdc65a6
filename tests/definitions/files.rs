//! Files as people save them, and files that are wrong.

use std::io::{self, Read};

use leveret::definitions::MAX_FILE_SIZE;
use leveret::{Broker, Error, Headers};
use serde_json::{Value, json};

use crate::{Outcome, RECORDED, assert_noted, import, options, recorded};

#[test]
fn line_ends_byte_order_marks_and_key_order_change_nothing() -> Outcome {
    let (clean, expected) = recorded()?;
    let sorted_keys = format!("{:#}", serde_json::from_str::<Value>(RECORDED)?);
    let windows = format!("\u{feff}{}\r\n", sorted_keys.replace('\n', "\r\n"));
    let escaped = |c: char| if c.is_ascii() { c.to_string() } else { format!("\\u{:04x}", u32::from(c)) };
    let variants = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        RECORDED.chars().map(escaped).collect::<String>().into_bytes(),
        sorted_keys.replace("5000", "5e3").into_bytes(),
        windows.into_bytes(),
    ];
    for variant in variants {
        let broker = Broker::new();
        assert_eq!(broker.import_definitions(&*variant, Some("/"))?, expected);
        assert_eq!(broker.snapshot(), clean.snapshot());
    }
    Ok(())
}

#[test]
fn old_and_hand_written_files_may_leave_fields_out() -> Outcome {
    let broker = Broker::new();
    let file = json!({
        "policies": null,
        "exchanges": [{"name": "front", "arguments": []}, {"name": "back", "type": "fanout", "arguments": null}],
        "queues": [{"name": "jobs", "auto_delete": "true"}, {"name": "jobs", "auto_delete": true}],
        "bindings": [{"source": "front", "destination": "back"}, {"source": "back", "destination": "jobs"}],
    });
    let import = import(&broker, &file)?;

    assert_eq!(broker.explain("front", "", &Headers::new())?.queues, ["jobs"]);
    assert!(options(&broker, "jobs").auto_delete);
    assert_noted(&import, r#"assumed: exchange "front""#);
    Ok(())
}

#[test]
fn a_bad_file_gets_the_place_and_the_cause() {
    let cases: [(&[u8], &str, &str); 17] = [
        (b"", "the file", "EOF while parsing"),
        (b"[]", "the file", "expected an object"),
        (br#"{"name": "a package"}"#, "the file", "is it RabbitMQ's definitions.json?"),
        (br#"{"queues": []} {}"#, "the file", "trailing characters at line 1 column 16"),
        (b"{\"queues\": [\n{\"name\": \"caf\xe9\"}]}", "line 2", "is not UTF-8"),
        (b"{\"queues\": [\n{\"name\": \"a\"},\n]}", "queues", "trailing comma at line 3"),
        (br#"{"queues": [{"name": "a"}, {"vhost": "/"}]}"#, "queues[1]", "missing field `name`"),
        (br#"{"queues": [{"name": "a", "durable": "yes"}]}"#, "queues[0].durable", r#"true or false, not "yes""#),
        (br#"{"queues": [{"name": "a"}, {"name": "a", "durable": false}]}"#, "queues[1]", "is also queues[0]"),
        (br#"{"queues": [{"name": "a", "arguments": {"x-message-ttl": "9"}}]}"#, "queues[0].arguments.x-message-ttl", r#"without quotes, not "9""#),
        (br#"{"queues": [{"name": "a", "arguments": {"x-max-length": -1}}]}"#, "queues[0].arguments.x-max-length", "from 0"),
        (br#"{"queues": [{"name": "a", "arguments": {"x-max-priority": 256}}]}"#, "queues[0].arguments.x-max-priority", "0 to 255"),
        (br#"{"exchanges": [{"name": "a", "type": "topc"}]}"#, "exchanges[0].type", r#"not "topc""#),
        (br#"{"queues": [], "policies": [{"pattern": "("}]}"#, "policies[0].pattern", "not a regular expression"),
        (br#"{"bindings": [{"source": "a", "destination": "b", "arguments": {"x-match": "most"}}]}"#, "bindings[0].arguments.x-match", r#"not "most""#),
        (br#"{"bindings": [{"source": "amq.topic", "destination": "typo", "destination_type": "exchange"}]}"#, "bindings[0]", "is not listed"),
        (br#"{"queues": [{"name": "a"}], "exchanges": [{"name": "a"}], "bindings": [{"source": "a", "destination": "a"}]}"#, "bindings[0].destination_type", "both a queue and an exchange"),
    ];
    for (file, expected_place, cause) in cases {
        match Broker::new().import_definitions(file, None) {
            Err(Error::Definitions { place, problem, .. }) => {
                assert!(
                    place == expected_place && problem.contains(cause),
                    "{place}: {problem}; expected {cause}"
                );
            }
            other => panic!("{other:?}; expected {cause}"),
        }
    }
}

#[test]
fn a_whole_number_with_a_point_in_a_binding_is_pointed_out() -> Outcome {
    let file = RECORDED.replace(r#""severity": 1"#, r#""severity": 1.0"#);
    assert_noted(
        &Broker::new().import_definitions(file.as_bytes(), Some("/"))?,
        "1.0 does not match the integer 1",
    );
    Ok(())
}

#[test]
fn deep_nesting_is_an_error_and_no_overflow() {
    let file = format!(r#"{{"queues": [{{"name": "a", "arguments": {{"x": {}"#, "[".repeat(100_000));
    let error = Broker::new().import_definitions(file.as_bytes(), None).unwrap_err();
    assert!(error.to_string().contains("recursion limit"), "{error}");
}

#[test]
fn an_oversized_file_is_refused_without_reading_it_all() {
    let mut endless = io::repeat(b' ').take(u64::MAX);
    let error = Broker::new().import_definitions(&mut endless, None).unwrap_err();
    assert!(error.to_string().contains("is over 64 MiB"), "{error}");
    assert_eq!(u64::MAX - endless.limit(), MAX_FILE_SIZE as u64 + 1);
}
