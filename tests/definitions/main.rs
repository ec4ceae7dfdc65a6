//! Importing and exporting `definitions.json`. The ignored tests need `.ci/with-rabbitmq`.
#![cfg(feature = "definitions")]

mod export;
mod files;
mod import;
mod policies;
mod rabbitmq;
mod recorded;
mod types;

use leveret::definitions::Import;
use leveret::{Broker, QueueOptions};
use serde_json::Value;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The output of `rabbitmqctl export_definitions` from RabbitMQ 4.2.5, less a password hash.
const RECORDED: &str = include_str!("rabbitmqctl-4.2.json");

fn import(broker: &Broker, file: &Value) -> leveret::Result<Import> {
    broker.import_definitions(file.to_string().as_bytes(), None)
}

fn recorded() -> Outcome<(Broker, Import)> {
    let broker = Broker::new();
    let import = broker.import_definitions(RECORDED.as_bytes(), Some("/"))?;
    Ok((broker, import))
}

fn options(broker: &Broker, queue: &str) -> QueueOptions {
    broker.snapshot().queue(queue).expect("the queue exists").options.clone()
}

#[track_caller]
fn assert_noted(import: &Import, part: &str) {
    assert!(import.notes.iter().any(|note| note.to_string().contains(part)), "no {part:?} in: {import}");
}
