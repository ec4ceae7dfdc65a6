//! The smallest program: one queue, one message, and every call by name.

use leveret::Broker;

fn main() -> leveret::Result<()> {
    let broker = Broker::new();
    broker.queue::<String>("hello").declare()?;

    // The exchange "" sends a message to the queue that its key names.
    broker.publish("", "hello", String::from("Hello from the other side"))?;

    let delivery = broker.subscribe::<String>("hello")?.recv()?;
    println!("Received {:?}", delivery.body());
    delivery.ack();
    Ok(())
}
