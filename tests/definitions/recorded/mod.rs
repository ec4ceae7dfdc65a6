//! What RabbitMQ 4.2.5, on Erlang 27, made of generated files and patterns. `record.rs` makes the
//! recordings, and `settings.rs` and `patterns.rs` replay them with no server. A recording has one
//! line for each seed, from 0.

mod generate;
mod patterns;
mod record;
mod settings;

use serde_json::Value;

use crate::Outcome;

const FILES: u64 = 400;
const PATTERNS: u64 = 2000;

fn path(recording: &str) -> String {
    format!("{}/tests/definitions/recorded/{recording}", env!("CARGO_MANIFEST_DIR"))
}

fn answers(recording: &str) -> Outcome<Vec<Value>> {
    Ok(std::fs::read_to_string(path(recording))?
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?)
}
