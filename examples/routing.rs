//! A direct exchange gives each message to the queues that are bound with exactly its key.

use leveret::{Broker, ExchangeKind};

fn main() -> leveret::Result<()> {
    let broker = Broker::new();
    let tickets = broker.exchange::<&str>("tickets").declare(ExchangeKind::Direct)?;
    let accounts = broker.queue("accounts").bind(&tickets, "invoice").bind(&tickets, "refund").declare()?;
    let manager = broker.queue("manager").bind(&tickets, "refund").declare()?;

    for (subject, text) in [("invoice", "Wrong address"), ("refund", "It came broken"), ("praise", "Thanks")]
    {
        let receipt = tickets.publish(subject, text)?;
        println!("{subject:?} matched {} of the queues", receipt.queued);
    }

    for queue in [accounts, manager] {
        while let Ok(ticket) = queue.try_recv() {
            println!("{} got {:?} about {}", queue.name(), ticket.body(), ticket.routing_key());
            ticket.ack();
        }
    }
    Ok(())
}
