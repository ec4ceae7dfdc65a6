//! Every subscriber gets its own copy, through a temporary queue that lasts as long as it listens.

use leveret::{Broker, ExchangeKind};

fn main() -> leveret::Result<()> {
    let broker = Broker::new();
    let scores = broker.exchange::<&str>("scores").declare(ExchangeKind::Fanout)?;

    let radio = scores.listen("")?;
    scores.publish("", "Kick-off")?;

    let phone = scores.listen("")?;
    scores.publish("", "1-0 after twelve minutes")?;
    scores.publish("", "Half time")?;

    // Listeners get what is already in their queues, and then their loops end.
    broker.close();
    for (name, listener) in [("The radio", radio), ("The phone, switched on late,", phone)] {
        let heard: Vec<_> = listener.into_iter().map(|message| message.into_body()).collect();
        println!("{name} heard {heard:?}");
    }
    println!("Queues left: {}", broker.queues().len());
    Ok(())
}
