//! Seeded definitions files and patterns. After any change here, record again.

use serde_json::{Map, Value, json};

/// Names on which regular expressions differ: by bytes, by case, and by line feeds.
#[rustfmt::skip]
pub const NAMES: [&str; 44] = [
    "a", "A", "b", "ab", "aab", "abab", "Ab", "a.b", "a-b", "a_b", "a b", "a1", "12", "a\n", "a\nb", "\n", "a\n\n",
    "a\tb", "a\r", "<a>", "a&b", "[a]", "a{2}", "a{,2}", "a\\b", "-", "~", "orders", "orders.eu", "ORDERS.EU",
    "tmp.orders", "é", "ê", "É", "aé", "êa", "à", "õ", "µ", "Å", "ª²", "订单", "订单.eu", "٣",
];

/// Patterns of the sort that people write.
#[rustfmt::skip]
pub const PATTERNS: [&str; 26] = [
    "", ".*", ".", "^a", "b$", "a$", "^orders\\.", "^(?!tmp\\.)", "^(?!amq\\.).*", "(?<!tmp\\.)orders", "(?i)^orders",
    "^[\\w-.]+$", "^\\w+$", "^[^.]+$", "^.$", "^.{2}$", "^.{3,6}$", "\\d", "^(a|订单)", "^[é订]", "\\ba\\b", "\\<a\\>",
    "^[[:alpha:]]+$", "^\\Qa.\\E", "[a&&b]", "^(\\w+\\.?)*$",
];

/// SplitMix64. A crate's generator may give other numbers in its next version.
struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ (mixed >> 31)) % end as u64) as usize
    }

    fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// An object that has each field with the given chance, set to one of the listed values.
    fn object(&mut self, fields: &[(usize, &str, Value)]) -> Map<String, Value> {
        let mut object = Map::new();
        for (chance, name, values) in fields {
            if self.percent(*chance) {
                object.insert((*name).into(), self.pick(values.as_array().expect("a list of values")));
            }
        }
        object
    }

    fn names(&mut self, count: usize) -> Vec<&'static str> {
        let mut left = NAMES.to_vec();
        (0..count).map(|_| left.swap_remove(self.below(left.len()))).collect()
    }
}

pub fn vhost(seed: u64) -> String {
    format!("seed-{seed}")
}

pub fn file(seed: u64) -> Value {
    let random = &mut Random(seed);
    let types = json!(["classic", "quorum", "quorum", "stream"]);
    let metadata = random.object(&[(35, "default_queue_type", types.clone())]);
    let default_type = metadata.get("default_queue_type").and_then(Value::as_str).unwrap_or("classic");
    let mut host = random.object(&[(15, "default_queue_type", types)]);
    let queues = random.names(6).into_iter().map(|name| queue(random, name, default_type)).collect();
    let exchanges = random.names(2).into_iter().map(|name| exchange(random, name)).collect();
    let policies = (0..random.below(7)).map(|_| policy(random)).collect();
    let parameters = (0..random.below(4)).map(|_| operator_policy(random)).collect();
    host.extend([("name".into(), vhost(seed).into()), ("metadata".into(), metadata.into())]);
    let in_vhost = |mut entries: Vec<Value>| {
        entries.iter_mut().for_each(|entry| entry["vhost"] = vhost(seed).into());
        entries
    };
    json!({
        "vhosts": [host], "queues": in_vhost(queues), "exchanges": in_vhost(exchanges),
        "policies": in_vhost(policies), "parameters": in_vhost(parameters),
    })
}

fn queue(random: &mut Random, name: &str, default_type: &str) -> Value {
    let types = json!(["classic", "classic", "quorum", "quorum", "quorum", "stream", "undefined"]);
    let mut arguments = random.object(&[(55, "x-queue-type", types)]);
    let named_type = arguments.get("x-queue-type").and_then(Value::as_str);
    let temporary = if named_type.is_none_or(|named| named == "classic") { 15 } else { 2 };
    let mut queue = random.object(&[
        (50, "durable", json!([true])),
        (temporary, "durable", json!([false])),
        (50, "auto_delete", json!([false])),
        (temporary, "auto_delete", json!([true])),
        (3, "exclusive", json!([true, false])),
        (20, "type", json!(["classic", "quorum", "stream"])),
    ]);
    // The type only keeps most files acceptable to the server. No expected value depends on the type.
    let likely_type = named_type.filter(|named| *named != "undefined").unwrap_or(default_type);
    let chance = |types: &[&str]| if types.contains(&likely_type) { 30 } else { 0 };
    let usual = chance(&["classic", "quorum"]);
    let (priority, limit) = (chance(&["classic"]), chance(&["quorum"]));
    arguments.extend(random.object(&[
        (usual, "x-max-length", json!([0, 5, 50, 500])),
        (usual, "x-overflow", overflows()),
        (usual, "x-message-ttl", json!([0, 1500, 60_000])),
        (usual, "x-dead-letter-exchange", json!(["own", ""])),
        (priority, "x-max-priority", json!([0, 1, 9])),
        (limit, "x-delivery-limit", json!([-1, 0, 4, 40])),
    ]));
    if arguments.contains_key("x-dead-letter-exchange") {
        arguments.extend(random.object(&[(40, "x-dead-letter-routing-key", json!(["own", ""]))]));
    }
    if random.below(200) == 0 {
        arguments
            .insert(random.pick(&["x-max-priority", "x-delivery-limit", "x-max-length"]).into(), 3.into());
    }
    if !arguments.is_empty() || random.percent(50) {
        queue.insert("arguments".into(), arguments.into());
    }
    queue.insert("name".into(), name.into());
    queue.into()
}

fn exchange(random: &mut Random, name: &str) -> Value {
    json!({"name": name, "type": "fanout", "arguments": random.object(&[(25, "alternate-exchange", json!(["own"]))])})
}

fn overflows() -> Value {
    json!(["drop-head", "reject-publish", "reject-publish-dlx"])
}

fn policy(random: &mut Random) -> Value {
    let definition = random.object(&[
        (35, "dead-letter-exchange", json!(["x", "y", ""])),
        (25, "dead-letter-routing-key", json!(["k", "l"])),
        (35, "alternate-exchange", json!(["x", "y", "z"])),
        (4, "dead-letter-strategy", json!(["at-most-once"])),
        (4, "queue-mode", json!(["lazy"])),
        (3, "max-age", json!(["1D"])),
        (3, "stream-max-segment-size-bytes", json!([1_000_000])),
        (3, "stream-filter-size-bytes", json!([32])),
        (3, "initial-cluster-size", json!([1])),
        (3, "queue-master-locator", json!(["client-local"])),
        (3, "queue-leader-locator", json!(["balanced"])),
        (3, "consumer-timeout", json!([600_000])),
    ]);
    let mut policy = policy_with(random, definition, 75);
    policy["name"] = policy_name(random).into();
    policy
}

fn operator_policy(random: &mut Random) -> Value {
    let mut value = policy_with(random, Map::new(), 99);
    if random.percent(85) && value.get("apply-to").is_none() {
        value["apply-to"] = "queues".into();
    }
    json!({"component": "operator_policy", "name": policy_name(random), "value": value})
}

/// Few enough that some repeat, and in another order once quoted or in one case.
fn policy_name(random: &mut Random) -> &'static str {
    random.pick(&["p", "p q", "p!", "P", "q", "Z", "é", "10", "9", "p\"", "limits", "ttl"])
}

/// Adds the fields and keys that both sorts of policy have.
fn policy_with(random: &mut Random, mut definition: Map<String, Value>, priority_chance: usize) -> Value {
    definition.extend(random.object(&[
        (55, "max-length", json!([1, 10, 20, 100, 1000])),
        (40, "overflow", overflows()),
        (40, "message-ttl", json!([1000, 2000, 90_000])),
        (25, "delivery-limit", json!([-1, 0, 2, 7, 70])),
        (4, "expires", json!([3_600_000])),
        (4, "max-length-bytes", json!([1_000_000])),
        (3, "max-in-memory-length", json!([100])),
        (3, "max-in-memory-bytes", json!([100])),
        (3, "target-group-size", json!([1])),
        (3, "queue-version", json!([2])),
    ]));
    if definition.is_empty() {
        definition.insert("max-length".into(), 7.into());
    }
    let scopes =
        json!(["all", "all", "queues", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"]);
    let priorities = json!([0, 0, 0, 1, 1, 1.0, 1.5, 2, -1]);
    let mut policy =
        Value::from(random.object(&[(60, "apply-to", scopes), (priority_chance, "priority", priorities)]));
    policy["pattern"] = if random.percent(40) { ".*" } else { random.pick(&PATTERNS) }.into();
    policy["definition"] = definition.into();
    policy
}

/// The first seeds give [`PATTERNS`]. The others give any mix of syntax, malformed or not.
pub fn pattern(seed: u64) -> String {
    match PATTERNS.get(seed as usize) {
        Some(pattern) => (*pattern).into(),
        None => sequence(&mut Random(seed), 2),
    }
}

#[rustfmt::skip]
fn sequence(random: &mut Random, depth: usize) -> String {
    let mut pattern = String::from(random.pick(&["", "", "", "^", "^", "(?i)"]));
    for _ in 0..=random.below(3) {
        pattern += &match random.below(20) {
            0..8 => random.pick(&[
                "a", "a", "b", "A", ".", ".", "é", "订", "-", " ", "\\.", "\\w", "\\W", "\\d", "\\D", "\\s", "\\S",
                "\\n", "\\t", "\\<", "\\xC3", "\\xe3", "\\x{61}", "\\Qa.\\E", "\\\\", "]", "}", "{",
            ]).into(),
            8..12 => class(random),
            12..15 if depth > 0 => {
                let open = random.pick(&["(", "(", "(?:", "(?i:", "(?-i:", "(?s:", "(?=", "(?!", "(?<=", "(?<!", "(?<n>"]);
                format!("{open}{})", sequence(random, depth - 1))
            }
            12..19 => {
                pattern += random.pick(&["|", "|", "^", "$", "\\b", "\\B", "\\A", "\\z", "\\Z", "(?i)", "(?s)"]);
                continue;
            }
            _ => random.pick(&[
                "(", ")", "[", "\\", "*", "\\1", "\\pL", "\\R", "\\h", "\\K", "\\E", "\\Q", "\\u0061", "(?x)", "(?m)", "(?>a)", "(?#a)",
                "(*UTF8)", "{,2}", "{2,1}", "{ 2}", "[:alpha:]",
            ]).into(),
        };
        if random.percent(35) {
            pattern += random.pick(&["*", "+", "+", "?", "{2}", "{1,}", "{0,2}", "*?", "++", "?+"]);
        }
    }
    pattern + random.pick(&["", "", "$"])
}

#[rustfmt::skip]
fn class(random: &mut Random) -> String {
    let members = [
        "a", "b", "A-Z", "a-z", "0-9", ".", "-", "-", "]", "[", "^", "&&", "~~", "é", "à-ê", "\\w", "\\W", "\\d", "\\s", "\\n",
        "\\]", "\\x80-\\xBF", "[:alpha:]", "[:^alpha:]", "[:upper:]", "[:^lower:]", "[:punct:]", "[:print:]", "[:graph:]",
        "[:cntrl:]", "[:alnum:]", "[:space:]",
    ];
    let members: String = (0..=random.below(3)).map(|_| random.pick(&members)).collect();
    format!("[{}{members}]", random.pick(&["", "", "^"]))
}
