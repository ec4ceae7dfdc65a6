//! A line of `patterns.jsonl` has a pattern and the names that the pattern matched, or `null` if the
//! server refused the pattern. The names are a hexadecimal number, with bit 0 for the first name.

use leveret::{Broker, Error};
use serde_json::json;

use super::{answers, generate};
use crate::{Outcome, import};

#[test]
fn a_pattern_matches_the_names_that_it_matched_in_rabbitmq_or_is_an_error() -> Outcome {
    let (mut accepted_there, mut accepted_by_both) = (0, 0);
    for (seed, answer) in answers("patterns.jsonl")?.into_iter().enumerate() {
        let (pattern, there): (String, Option<String>) = serde_json::from_value(answer)?;
        accepted_there += usize::from(there.is_some());
        match (matches(&pattern), there) {
            (Ok(here), Some(there)) => {
                assert_eq!(format!("{here:X}"), there, "{pattern:?}");
                accepted_by_both += 1;
            }
            // PCRE also refuses a look-behind of varying length, and two groups of one name.
            (Ok(_), None) => assert!(pattern.contains("(?<"), "RabbitMQ refuses {pattern:?}"),
            (Err(error), Some(_)) => {
                assert!(error.to_string().contains("cannot be read as RabbitMQ reads it"), "{error}");
                assert!(seed >= generate::PATTERNS.len(), "an ordinary pattern: {error}");
            }
            (Err(error), None) => assert!(matches!(error, Error::Definitions { .. }), "{error}"),
        }
    }
    assert!(accepted_by_both > 1500, "only {accepted_by_both} of {accepted_there} patterns were read");
    Ok(())
}

/// One bit for each name that a policy with the pattern governs.
fn matches(pattern: &str) -> leveret::Result<u64> {
    let broker = Broker::new();
    let exchanges = generate::NAMES.map(|name| json!({"name": name, "type": "fanout"}));
    let policy = json!({"pattern": pattern, "definition": {"alternate-exchange": "matched"}});
    import(&broker, &json!({"exchanges": exchanges[..], "policies": [policy]}))?;
    let snapshot = broker.snapshot();
    let is_match = |name| snapshot.exchange(name).is_some_and(|it| it.options.alternate.is_some());
    Ok(generate::NAMES.into_iter().rfold(0, |bits, name| bits * 2 + u64::from(is_match(name))))
}
