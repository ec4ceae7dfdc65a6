use std::time::Duration;

use leveret::{Broker, Overflow};
use serde_json::json;

use crate::{Outcome, assert_noted, import, options};

#[test]
fn only_the_matching_policy_of_the_highest_priority_applies() -> Outcome {
    let broker = Broker::new();
    let file = json!({
        "queues": [{"name": "a.high"}, {"name": "b"}, {"name": "tmp.c"}],
        "exchanges": [{"name": "a.high", "type": "fanout"}],
        "policies": [
            {"name": "most", "pattern": "^(?!tmp\\.)", "definition": {"message-ttl": 9, "alternate-exchange": "ae", "ha-mode": "all"}},
            {"name": "high", "pattern": "high", "apply-to": "queues", "priority": 2, "definition": {"max-length": 3}},
            {"name": "idle", "pattern": "", "apply-to": "streams", "priority": 9, "definition": {"max-length": 1}},
        ],
    });
    let import = import(&broker, &file)?;

    let limits = |queue| (options(&broker, queue).capacity, options(&broker, queue).ttl);
    assert_eq!(
        ["a.high", "b", "tmp.c"].map(limits),
        [(3, None), (10_000, Some(Duration::from_millis(9))), (10_000, None)]
    );
    assert_eq!(
        broker.snapshot().exchange("a.high").ok_or("missing")?.options.alternate.as_deref(),
        Some("ae")
    );
    assert_noted(&import, r#"policy "most": the key "ha-mode""#);
    assert_noted(&import, r#"policy "idle": it governs nothing"#);
    Ok(())
}

#[test]
fn the_lower_limit_holds_and_otherwise_the_argument_wins() -> Outcome {
    let broker = Broker::new();
    let arguments = json!({"x-max-length": 5, "x-message-ttl": 900, "x-dead-letter-exchange": "own", "x-overflow": "drop-head"});
    let definition = json!({
        "max-length": 50, "message-ttl": 90, "dead-letter-exchange": "shared", "dead-letter-routing-key": "k",
        "overflow": "reject-publish", "delivery-limit": 2,
    });
    let cap = json!({"pattern": "^capped", "definition": {"max-length": 4}});
    let file = json!({
        "vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}}],
        "queues": [
            {"name": "classic", "type": "classic", "arguments": arguments},
            {"name": "quorum", "arguments": arguments},
            {"name": "capped", "arguments": {"x-delivery-limit": -1}},
        ],
        "policies": [{"name": "all", "pattern": ".*", "definition": definition}],
        "parameters": [{"component": "operator_policy", "name": "cap", "value": cap}],
    });
    import(&broker, &file)?;

    let [classic, quorum, capped] = ["classic", "quorum", "capped"].map(|queue| options(&broker, queue));
    assert_eq!((classic.capacity, classic.ttl), (5, Some(Duration::from_millis(90))));
    assert_eq!(
        (classic.dead_letter.as_deref(), classic.dead_letter_key.as_deref()),
        (Some("own"), Some("k"))
    );
    assert_eq!((classic.overflow, classic.max_attempts), (Overflow::DropOldest, 20));
    assert_eq!((quorum.overflow, quorum.max_attempts), (Overflow::DropNewest, 3));
    assert_eq!((capped.capacity, capped.max_attempts), (4, 3));
    Ok(())
}

#[test]
fn a_tie_and_a_policy_on_a_built_in_exchange_are_listed() -> Outcome {
    let broker = Broker::new();
    let file = json!({
        "queues": [{"name": "q"}],
        "bindings": [{"source": "amq.topic", "destination": "q"}],
        "policies": [
            {"name": "b", "pattern": "q$", "definition": {"max-length": 2}},
            {"name": "a", "pattern": "", "definition": {"max-length": 1, "alternate-exchange": "ae"}},
        ],
    });
    let import = import(&broker, &file)?;
    assert_eq!(options(&broker, "q").capacity, 1);
    assert_noted(&import, r#"assumed: queue "q": policy "a" applies, not policy "b""#);
    assert_noted(&import, r#"not applied: exchange "amq.topic""#);
    Ok(())
}
