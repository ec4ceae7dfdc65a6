use std::time::Duration;

use leveret::{Broker, Overflow};
use serde_json::{Value, json};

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
    assert_noted(&import, r#"policy "idle": the policy applies to nothing"#);
    Ok(())
}

#[test]
fn the_lower_limit_holds_and_otherwise_the_argument_wins() -> Outcome {
    let broker = Broker::new();
    let arguments = json!({"x-max-length": 5, "x-message-ttl": 900, "x-dead-letter-exchange": "own", "x-overflow": "drop-head"});
    let definition = json!({
        "max-length": 50, "message-ttl": 90, "dead-letter-exchange": "shared", "dead-letter-routing-key": "k",
        "overflow": "reject-publish",
    });
    let limits = json!({"max-length": 4, "delivery-limit": 2});
    let cap = json!({"pattern": "^capped", "apply-to": "queues", "priority": 0, "definition": limits});
    let file = json!({
        "vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}}],
        "queues": [
            {"name": "classic", "durable": false, "arguments": arguments},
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
    assert_eq!((quorum.overflow, quorum.max_attempts), (Overflow::DropNewest, 21));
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

#[test]
fn a_policy_with_a_key_that_the_queues_type_lacks_is_skipped_whole() -> Outcome {
    let broker = Broker::new();
    let limits = json!({"delivery-limit": 5, "message-ttl": 1000, "max-length": 10});
    let file = json!({
        "queues": [{"name": "classic"}, {"name": "quorum", "arguments": {"x-queue-type": "quorum"}}],
        "policies": [
            {"name": "mirrors", "pattern": "quorum", "priority": 2, "definition": {"ha-mode": "all", "max-length": 1}},
            {"name": "limits", "pattern": ".*", "priority": 1, "definition": limits},
            {"name": "dead", "pattern": ".*", "priority": 0, "definition": {"dead-letter-exchange": "dlx"}},
        ],
    });
    let import = import(&broker, &file)?;

    let [classic, quorum] = ["classic", "quorum"].map(|queue| options(&broker, queue));
    assert_eq!((classic.capacity, classic.ttl, classic.dead_letter.as_deref()), (10_000, None, Some("dlx")));
    assert_eq!((quorum.capacity, quorum.max_attempts, quorum.dead_letter), (10, 6, None));
    assert_noted(&import, r#"all of policy "limits" is skipped: a classic queue has no delivery-limit"#);
    Ok(())
}

#[test]
fn an_operators_overflow_beats_the_policys() -> Outcome {
    let broker = Broker::new();
    let operator = json!({"pattern": "", "apply-to": "all", "priority": 0, "definition": {"overflow": "reject-publish"}});
    let file = json!({
        "queues": [{"name": "q"}],
        "policies": [{"name": "p", "pattern": "", "definition": {"max-length": 1, "overflow": "drop-head"}}],
        "parameters": [{"component": "operator_policy", "name": "o", "value": operator}],
    });
    import(&broker, &file)?;
    assert_eq!(options(&broker, "q").overflow, Overflow::DropNewest);
    Ok(())
}

#[test]
fn a_quorum_queue_declared_first_keeps_its_attempts_where_the_file_sets_none() -> Outcome {
    let broker = Broker::new();
    broker.queue::<u8>("q").max_attempts(3).declare()?;
    let file = json!({"queues": [{"name": "q", "arguments": {"x-queue-type": "quorum"}}]});
    assert_noted(&import(&broker, &file)?, r#"imposed: queue "q": 3 attempts"#);
    Ok(())
}

fn file_with(pattern: &str, queue: &str) -> Value {
    let policy = json!({"name": "p", "pattern": pattern, "priority": 1.5, "definition": {"max-length": 1}});
    json!({"queues": [{"name": queue}], "policies": [policy]})
}

#[test]
fn a_pattern_is_pcre_on_latin_1_bytes() -> Outcome {
    let long_name = "a".repeat(200) + "!";
    for (pattern, queue, is_match) in [
        (r"^[\w-.]+$", "orders-eu.1", true),
        (r"^\w+$", "订单", false),
        (r"^\w+$", "ê", true),
        (r"^.{6}$", "订单", true),
        (r"^(\w+\.?)*$", &long_name, false),
    ] {
        let broker = Broker::new();
        import(&broker, &file_with(pattern, queue))?;
        assert_eq!(options(&broker, queue).capacity == 1, is_match, "{pattern} on {queue}");
    }
    Ok(())
}

#[test]
fn a_pattern_that_cannot_be_read_as_rabbitmq_reads_it_is_an_error() {
    let (deep, long) = ("(".repeat(9000) + &")".repeat(9000), "a".repeat(70_000));
    for (pattern, cause) in [
        (r"(a)\1", r"because of `\1`"),
        (r"\p{L}", r"because of `\p`"),
        ("(*UTF8)a", "because of `(*`"),
        (r"^\S+\h$", r"because of `\h`"),
        ("(?x)a", "because of `(?x`"),
        ("a{,2}", "because of `{,2}`"),
        ("*.orders", "`.*` is any text"),
        (&deep, "too complex"),
        (&long, "is over 64 KiB"),
    ] {
        let error = import(&Broker::new(), &file_with(pattern, "q")).unwrap_err().to_string();
        assert!(error.contains("policies[0].pattern") && error.contains(cause), "{error}");
    }
}
