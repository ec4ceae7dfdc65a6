//! Why messages were parked: the causes for anyone, and the errors for the holder of the token.

use std::time::Duration;

use leveret::dashboard::{Controls, Dashboard};
use leveret::{Broker, ManualClock};
use serde_json::{Value, json};

use crate::{Outcome, Site};

const TOKEN: [(&str, &str); 1] = [("x-leveret-token", "sesame")];

fn failures(site: &Site, queue: &str) -> Outcome<Value> {
    Ok(serde_json::from_str(&site.get(&format!("api/failures?queue={queue}"), &TOKEN)?.1)?)
}

#[test]
fn anyone_sees_the_causes_and_only_the_token_shows_ids_and_errors() -> Outcome {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(clock.clone()).build()?;
    let site = Site::new(Dashboard::new(&broker).controls(Controls::new("sesame")?))?;
    let jobs = broker.queue("jobs").max_attempts(2).declare()?;
    jobs.message("private body").id("private id").publish()?;
    for _ in 0..2 {
        jobs.try_recv()?.with_error("private error").retry_after(Duration::ZERO);
    }
    clock.advance(Duration::from_secs(90));
    for _ in 0..2 {
        jobs.send("private body")?;
        jobs.try_recv()?.reject();
    }

    let (state, obstacle) = (site.state("queue=jobs")?, "the queue has no dead-letter exchange");
    assert_eq!(
        state["selected"]["causes"],
        json!([
            {"count": 2, "reason": "rejected by a consumer", "obstacle": obstacle},
            {"count": 1, "reason": "failed on every attempt", "obstacle": obstacle},
        ])
    );
    assert!(!state.to_string().contains("private"));
    assert_eq!(site.get("api/failures?queue=jobs", &[])?.0, 401);
    assert_eq!(site.get("api/failures?queue=jobs", &[("x-leveret-token", "wrong")])?.0, 403);
    assert_eq!(Site::new(Dashboard::new(&broker))?.get("api/failures?queue=jobs", &TOKEN)?.0, 403);

    let listed = failures(&site, "jobs")?;
    assert_eq!(listed["last_error"], "private error");
    assert_eq!(
        listed["parked"][0],
        json!({
            "key": "jobs", "id": "private id", "attempts": 2, "reason": "failed on every attempt",
            "last_error": "private error", "age": 90,
        })
    );
    assert!(!listed.to_string().contains("private body"));
    assert_eq!((jobs.stats().parked, site.get("api/failures?queue=gone", &TOKEN)?.0), (3, 404));
    Ok(())
}

#[test]
fn the_list_is_short_however_many_and_long_the_errors() -> Outcome {
    let broker = Broker::new();
    let site = Site::new(Dashboard::new(&broker).controls(Controls::new("sesame")?))?;
    let jobs = broker.queue("jobs").declare()?;
    for number in 0..200 {
        jobs.message(number).id(number.to_string()).publish()?;
        jobs.try_recv()?.with_error("错".repeat(10_000)).reject();
    }
    let listed = failures(&site, "jobs")?;
    assert_eq!(crate::column(&listed["parked"], "id"), Value::from_iter((0..50).map(|id| id.to_string())));
    assert!(listed.to_string().len() < 64 << 10);
    Ok(())
}
