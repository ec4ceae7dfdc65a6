//! A line of `settings.jsonl` has the reason why the server `refused` the file. Or else the line has
//! the `alternates` of the exchanges, and the settings of the `queues` in the order of [`Settings`].

use leveret::definitions::Import;
use leveret::{Broker, Overflow};
use serde::Deserialize;
use serde_json::Value;

use super::{FILES, answers, generate};
use crate::{Outcome, assert_noted, import, options};

/// A queue's settings, in RabbitMQ's terms.
#[derive(Debug, Deserialize, PartialEq)]
struct Settings {
    durable: bool,
    auto_delete: bool,
    queue_type: String,
    max_length: Option<usize>,
    overflow: Option<String>,
    ttl_ms: Option<u128>,
    dead_letter: Option<String>,
    dead_letter_key: Option<String>,
    delivery_limit: Option<u32>,
    max_priority: Option<u8>,
}

impl Settings {
    /// Leaves out what the server holds and never uses.
    fn recorded(answer: &Value) -> Outcome<Self> {
        let mut settings = Self::deserialize(answer)?;
        settings.overflow.take_if(|_| settings.max_length.is_none());
        settings.dead_letter_key.take_if(|_| settings.dead_letter.is_none());
        Ok(settings)
    }
}

struct Imported(Broker, Import);

impl Imported {
    fn new(file: &Value) -> Outcome<Self> {
        let broker = Broker::new();
        let import = import(&broker, file)?;
        Ok(Self(broker, import))
    }

    fn is_noted(&self, kind: &str, name: &str, part: &str) -> bool {
        let subject = format!("{kind} {name:?}");
        self.1.notes.iter().any(|note| note.subject == subject && note.text.contains(part))
    }

    /// The broker has no storage and no queue types, so some of the settings show only in the notes.
    fn settings(&self, queue: &str) -> Settings {
        let (options, is_noted) = (options(&self.0, queue), |part| self.is_noted("queue", queue, part));
        let types = [("is not replicated", "quorum"), ("a stream is a plain queue", "stream")];
        let overflow = match options.overflow {
            Overflow::Block => None,
            Overflow::DropOldest => Some("drop-head"),
            Overflow::DropNewest if is_noted("nothing is dead-lettered") => Some("reject-publish-dlx"),
            Overflow::DropNewest => Some("reject-publish"),
            other => panic!("no file can ask for {other:?}"),
        };
        let has_limit = options.max_attempts < u32::MAX && !is_noted("attempts, after which");
        Settings {
            durable: is_noted("it is not durable here"),
            auto_delete: options.auto_delete,
            queue_type: types.iter().find(|(note, _)| is_noted(note)).map_or("classic", |it| it.1).into(),
            max_length: overflow.map(|_| options.capacity),
            overflow: overflow.map(String::from),
            ttl_ms: options.ttl.map(|ttl| ttl.as_millis()),
            dead_letter: options.dead_letter,
            dead_letter_key: options.dead_letter_key,
            delivery_limit: has_limit.then(|| options.max_attempts - 1),
            // To both brokers, a highest priority of 0 means 1.
            max_priority: options.max_priority.map(|max| max.max(1)),
        }
    }

    fn alternate(&self, exchange: &str) -> Value {
        self.0.snapshot().exchange(exchange).expect("the exchange exists").options.alternate.clone().into()
    }
}

const TIE: &str = "of equal priority";

pub fn has_tie(seed: u64) -> bool {
    Imported::new(&generate::file(seed)).is_ok_and(|imported| imported.1.to_string().contains(TIE))
}

/// The file, once for each way in which one policy and one operator policy can win their ties.
fn tie_breaks(file: &Value) -> Outcome<Vec<Imported>> {
    // The generated priorities are at least 0.5 apart.
    let raise =
        |policy: &mut Value| policy["priority"] = (policy["priority"].as_f64().unwrap_or(0.0) + 0.25).into();
    let count = |section| file[section].as_array().map_or(0, Vec::len).max(1);
    let mut imports = Vec::new();
    for policy in 0..count("policies") {
        for operator_policy in 0..count("parameters") {
            let mut file = file.clone();
            if let Some(policy) = file["policies"].get_mut(policy) {
                raise(policy);
            }
            if let Some(parameter) = file["parameters"].get_mut(operator_policy) {
                raise(&mut parameter["value"]);
            }
            imports.push(Imported::new(&file)?);
        }
    }
    Ok(imports)
}

/// The server breaks a tie by the order of a hash table. So where the import tells of a tie, the
/// server's answer must be the answer of some tie-break.
#[test]
fn each_queue_and_exchange_gets_the_settings_that_rabbitmq_gave_it() -> Outcome {
    let answers = answers("settings.jsonl")?;
    assert_eq!(answers.len() as u64, FILES);
    for (seed, answer) in (0..).zip(answers) {
        let file = generate::file(seed);
        let here = Imported::new(&file)?;
        if answer.get("refused").is_some() {
            assert_noted(&here.1, "RabbitMQ refuses");
            continue;
        }
        let tie_breaks = if has_tie(seed) { tie_breaks(&file)? } else { Vec::new() };
        let candidates = |kind, name| {
            if here.is_noted(kind, name, TIE) { &tie_breaks[..] } else { std::slice::from_ref(&here) }
        };
        let names =
            |section| file[section].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str());

        for name in names("queues") {
            // The server leaves out a queue that it cannot declare, and reports no error.
            let recorded = answer["queues"].get(name);
            let is_refused = here.is_noted("queue", name, "RabbitMQ refuses");
            assert_eq!(is_refused, recorded.is_none(), "seed {seed}, queue {name:?}: {file}");
            let Some(there) = recorded.map(Settings::recorded).transpose()? else { continue };
            let ours: Vec<_> = candidates("queue", name).iter().map(|it| it.settings(name)).collect();
            assert!(ours.contains(&there), "seed {seed}, queue {name:?}: {there:?}, not {ours:?}: {file}");
        }
        for name in names("exchanges") {
            let there = &answer["alternates"][name];
            let ours: Vec<_> = candidates("exchange", name).iter().map(|it| it.alternate(name)).collect();
            assert!(ours.contains(there), "seed {seed}, exchange {name:?}: {there}, not {ours:?}: {file}");
        }
    }
    Ok(())
}
