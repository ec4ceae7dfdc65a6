//! The dashboard over HTTP. The ignored tests need `chromedriver` and Chromium on the `PATH`,
//! and one needs RabbitMQ: `.ci/with-rabbitmq cargo test --all-features --test dashboard -- --ignored`.
#![cfg(feature = "dashboard")]

mod browser;
mod controls;
mod failures;
mod page;
mod serving;
mod state;
mod troubles;

use leveret::dashboard::{Dashboard, Server};
use leveret::{Broker, ManualClock};
use serde_json::Value;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// An agent that hands back every status, and goes through no proxy.
fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into()
}

/// A broker on a manual clock, and its dashboard.
fn timed() -> Outcome<(Broker, ManualClock, Site)> {
    let clock = ManualClock::new();
    let broker = Broker::builder().clock(clock.clone()).build()?;
    let site = Site::new(Dashboard::new(&broker))?;
    Ok((broker, clock, site))
}

/// One field of each row.
fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().into_iter().flatten().map(|row| row[name].clone()).collect()
}

/// A served dashboard, with a client for it.
struct Site(Server);

impl Site {
    fn new(dashboard: Dashboard) -> Outcome<Self> {
        Ok(Self(dashboard.serve(0)?))
    }

    fn get(&self, path: &str, headers: &[(&str, &str)]) -> Outcome<(u16, String)> {
        let request = agent().get(self.0.url() + path);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut response = request.call()?;
        Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
    }

    fn state(&self, query: &str) -> Outcome<Value> {
        let (status, text) = self.get(&format!("api/state?{query}"), &[])?;
        assert_eq!(status, 200, "{text}");
        Ok(serde_json::from_str(&text)?)
    }

    fn post(&self, path: &str, token: &str, body: &Value) -> Outcome<(u16, Value)> {
        let request = agent().post(self.0.url() + path).header("authorization", format!("Bearer {token}"));
        let mut response = request.send_json(body)?;
        Ok((response.status().as_u16(), response.body_mut().read_json()?))
    }
}
