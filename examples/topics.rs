//! A topic exchange matches keys against patterns: `*` stands for one word, `#` for any number.

use leveret::{Broker, ExchangeKind};

fn main() -> leveret::Result<()> {
    let broker = Broker::new();
    let sensors = broker.exchange::<f32>("sensors").declare(ExchangeKind::Topic)?;

    let mut listeners = Vec::new();
    for pattern in ["barn.#", "*.*.temperature", "#.humidity"] {
        listeners.push((pattern, sensors.listen(pattern)?));
    }

    sensors.publish("barn.loft.temperature", 4.5)?;
    sensors.publish("barn.humidity", 81.0)?;
    sensors.publish("house.kitchen.temperature", 20.5)?;
    sensors.publish("house.temperature", 19.0)?;
    broker.close();

    for (pattern, listener) in listeners {
        println!("{pattern}");
        for reading in listener {
            println!("    {} = {}", reading.routing_key(), reading.body());
        }
    }
    Ok(())
}
