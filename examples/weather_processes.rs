//! The weather bureau and its two portals as three processes, joined by a RabbitMQ.
//!
//! ```text
//! .ci/with-rabbitmq cargo run --features amqp --example weather_processes
//! ```
//!
//! It is `weather_bureau` with two changes: `Forecast` can be serialised, and the exchange is shared.
//! With no argument it is the bureau, and starts the portals. `AMQP_URL` names the server.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{env, thread};

use leveret::{Broker, ExchangeKind};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Forecast(String);

const FORECASTS: [&str; 4] =
    ["Minus 10 degrees", "Snow after midnight", "Clear by morning", "Gales in the north"];

fn main() -> anyhow::Result<()> {
    let broker = Broker::new();
    let weather = broker.exchange::<Forecast>("weather.exchange").declare(ExchangeKind::Fanout)?;
    let bridge = broker.bridge(env::var("AMQP_URL").unwrap_or("amqp://localhost".into())).share(&weather);

    if let Some(portal) = env::args().nth(1) {
        let queue = format!("{}.queue", portal.to_lowercase());
        let consumer = broker.queue(queue).bind(&weather, "").declare()?.subscribe()?.prefetch(1);
        let _bridge = bridge.connect()?;
        println!("{portal} is listening");
        for delivery in consumer.into_iter().take(FORECASTS.len()) {
            println!("{portal} received {:?} from {}", delivery.body().0, delivery.queue());
            delivery.ack();
        }
        return Ok(());
    }

    let _bridge = bridge.connect()?;
    let portals = [start("Baidu")?, start("Sina")?];
    for forecast in FORECASTS {
        println!("The bureau publishes {forecast:?} to {}", weather.name());
        weather.publish("", Forecast(forecast.into()))?;
    }
    for portal in portals {
        anyhow::ensure!(portal.join().is_ok_and(|succeeded| succeeded), "a portal failed");
    }
    Ok(())
}

/// Runs this program again as a portal, waits until that is listening, and passes on what it prints.
fn start(portal: &str) -> anyhow::Result<thread::JoinHandle<bool>> {
    let mut process = Command::new(env::current_exe()?).arg(portal).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(process.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
    lines.next().inspect(|listening| println!("{listening}"));
    Ok(thread::spawn(move || {
        lines.for_each(|line| println!("{line}"));
        process.wait().is_ok_and(|status| status.success())
    }))
}
