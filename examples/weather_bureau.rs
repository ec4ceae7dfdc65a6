//! A weather bureau broadcasts forecasts, and two portals each receive and acknowledge every one.

use std::thread;

use leveret::{Broker, ExchangeKind};

#[derive(Clone)]
struct Forecast(&'static str);

fn main() -> leveret::Result<()> {
    let broker = Broker::new();
    let weather = broker.exchange::<Forecast>("weather.exchange").declare(ExchangeKind::Fanout)?;

    thread::scope(|scope| -> leveret::Result<()> {
        for (portal, queue) in [("Baidu", "baidu.queue"), ("Sina", "sina.queue")] {
            let consumer = broker.queue(queue).bind(&weather, "").declare()?.subscribe()?.prefetch(1);
            scope.spawn(move || {
                for delivery in consumer {
                    println!("{portal} received {:?} from {}", delivery.body().0, delivery.queue());
                    delivery.ack();
                }
            });
        }

        for forecast in ["Minus 10 degrees", "Snow after midnight", "Clear by morning", "Gales in the north"]
        {
            println!("The bureau publishes {forecast:?} to {}", weather.name());
            weather.publish("", Forecast(forecast))?;
        }
        // The portals get what is already in their queues, and then their loops end.
        broker.close();
        Ok(())
    })?;

    for queue in broker.queues() {
        println!("{}: {} accepted, {} acknowledged", queue.name, queue.stats.accepted, queue.stats.acked);
    }
    Ok(())
}
