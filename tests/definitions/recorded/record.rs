//! Asks a real server. By default these tests check a few files, and every pattern, against the
//! recordings. To write the recordings again, which takes about two minutes:
//!
//! ```text
//! LEVERET_RECORD=1 .ci/with-rabbitmq cargo test --features definitions --test definitions record:: -- --ignored
//! ```

use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use super::settings::has_tie;
use super::{FILES, PATTERNS, answers, generate};
use crate::Outcome;
use crate::rabbitmq::{GUEST, api};

#[test]
#[ignore = "needs RabbitMQ"]
fn rabbitmq_gives_the_recorded_settings() -> Outcome {
    let seeds: Vec<_> = if is_recording() {
        (0..FILES).collect()
    } else {
        // Another server may break a tie in another way.
        (0..FILES).filter(|seed| !has_tie(*seed)).take(8).collect()
    };
    let batches = seeds.chunks(25).map(load).collect::<Outcome<Vec<_>>>()?;
    check_or_record("settings.jsonl", seeds, &batches.concat())
}

#[test]
#[ignore = "needs RabbitMQ"]
fn rabbitmq_gives_the_recorded_matches() -> Outcome {
    // The calls with which rabbit_policy validates a pattern and matches a name.
    let program = "[Patterns, Names] = Input,
        Bit = fun(Name, P) -> case re:run(Name, P, [{capture, none}]) of match -> 1; nomatch -> 0 end end,
        [case rabbit_parameter_validation:regex(<<>>, P) of
             ok -> [P, integer_to_binary(lists:foldr(fun(N, Bits) -> Bits * 2 + Bit(N, P) end, 0, Names), 16)];
             _ -> [P, null]
         end || P <- Patterns]";
    let patterns: Vec<_> = (0..PATTERNS).map(generate::pattern).collect();
    check_or_record(
        "patterns.jsonl",
        (0..PATTERNS).collect(),
        &evaluate(program, &json!([patterns, generate::NAMES[..]]))?,
    )
}

fn is_recording() -> bool {
    env::var_os("LEVERET_RECORD").is_some()
}

fn check_or_record(recording: &str, seeds: Vec<u64>, live: &[Value]) -> Outcome {
    if is_recording() {
        let lines: String = live.iter().map(|answer| format!("{answer}\n")).collect();
        return Ok(fs::write(super::path(recording), lines)?);
    }
    let recorded = answers(recording)?;
    for (index, seed) in seeds.into_iter().enumerate() {
        assert_eq!(live[index], recorded[seed as usize], "seed {seed}");
    }
    Ok(())
}

/// Imports each seed's file, reads what the server made of the file, and deletes the virtual host.
fn load(seeds: &[u64]) -> Outcome<Vec<Value>> {
    let (api, mut refusals) = (api()?, Vec::new());
    for seed in seeds {
        let request = ureq::post(format!("{api}/definitions")).header("authorization", GUEST);
        let mut response =
            request.config().http_status_as_error(false).build().send_json(generate::file(*seed))?;
        refusals.push(match response.status().as_u16() {
            200..300 => None,
            400 => Some(json!({"refused": response.body_mut().read_json::<Value>()?["reason"]})),
            // The server fails to word its refusal of a queue whose name is beyond Latin-1.
            500 => Some(json!({"refused": "status 500"})),
            status => return Err(format!("seed {seed}: status {status}").into()),
        });
    }
    let vhosts: Vec<_> = seeds.iter().copied().map(generate::vhost).collect();
    let settings = evaluate(include_str!("settings.erl"), &json!(vhosts))?;
    for vhost in vhosts {
        ureq::delete(format!("{api}/vhosts/{vhost}")).header("authorization", GUEST).call()?;
    }
    Ok(refusals.into_iter().zip(settings).map(|(refusal, settings)| refusal.unwrap_or(settings)).collect())
}

/// Runs Erlang expressions in the server, with `input` as the variable `Input`.
fn evaluate(program: &str, input: &Value) -> Outcome<Vec<Value>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, input.to_string())?;
    let path = file.path();
    let wrapped = format!(
        "{{ok, Json}} = file:read_file({path:?}), Input = rabbit_json:decode(Json),
         ok = file:write_file({path:?}, rabbit_json:encode(begin {program} end))."
    );
    let output = Command::new(env::var("AMQP_CTL")?).args(["eval", &wrapped]).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}
