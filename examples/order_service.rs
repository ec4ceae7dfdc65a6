//! An order service on Tokio: events of two types, a flaky webhook that is called in each customer's
//! order, a live view that never slows a publisher, and a graceful stop.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use leveret::{Backoff, Broker, Delivery, ExchangeKind};
use tokio::task::JoinSet;
use tokio::time::sleep;

#[derive(Clone, Debug)]
struct Order {
    id: u32,
    customer: &'static str,
}

struct Invoice {
    order: u32,
}

/// Stands in for a partner's server, which always fails for order 4 and at first for order 1.
async fn call_webhook(order: &Order, attempt: u32) -> Result<()> {
    sleep(Duration::from_millis(5)).await;
    ensure!(order.id != 4, "500 Internal Server Error");
    ensure!(order.id != 1 || attempt > 1, "503 Service Unavailable");
    Ok(())
}

async fn notify(delivery: Delivery<Order>) {
    let (event, order) = (delivery.routing_key(), delivery.body());
    match call_webhook(order, delivery.attempt()).await {
        Ok(()) => {
            println!("webhook: {event} {} for {}", order.id, order.customer);
            delivery.ack();
        }
        Err(error) => {
            println!("webhook: {event} {} failed on attempt {}: {error}", order.id, delivery.attempt());
            delivery.with_error(error).retry();
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let broker = Broker::new();
    let orders = broker.exchange::<Order>("orders").declare(ExchangeKind::Topic)?;
    let mut tasks = JoinSet::<Result<()>>::new();

    // Up to eight calls at once, but one at a time for each customer, even through retries.
    let webhooks = broker.queue("webhooks").bind(&orders, "order.*").ordered_by(|order| order.customer);
    let backoff = Backoff::exponential(Duration::from_millis(10), Duration::from_secs(1));
    let webhooks = webhooks.backoff(backoff).max_attempts(3).declare()?;
    let calls = webhooks.subscribe()?;
    tasks.spawn(async move {
        calls.for_each_concurrent(8, notify).await;
        Ok(())
    });

    // Billing publishes before it acknowledges, so a shutdown cannot miss an order between the two.
    let invoices = broker.queue::<Invoice>("invoices").declare()?;
    let _mailer = invoices.handle(1, |invoice| -> Result<()> {
        println!("mailer: invoice for order {}", invoice.body().order);
        Ok(())
    })?;
    let mut paid = broker.queue("billing").bind(&orders, "order.paid").declare()?.subscribe()?;
    tasks.spawn(async move {
        while let Some(delivery) = paid.next().await {
            invoices.send_async(Invoice { order: delivery.body().id }).await?;
            delivery.ack();
        }
        Ok(())
    });

    // A slow screen sees only the latest events.
    let mut view = orders.listen_latest("#", 2)?;
    tasks.spawn(async move {
        while let Some(event) = view.next().await {
            println!("view: {} {} ({} missed)", event.routing_key(), event.body().id, view.missed());
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    });

    for (id, customer) in [(1, "north"), (2, "south"), (3, "north")] {
        orders.publish_async("order.placed", Order { id, customer }).await?;
        orders.publish_async("order.paid", Order { id, customer }).await?;
    }
    orders.publish_async("order.placed", Order { id: 4, customer: "west" }).await?;

    let report = broker.shutdown_async(Duration::from_secs(10)).await;
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    println!("Shut down with {report}");
    for message in webhooks.take_parked() {
        println!("Gave up on {:?}: {}", message.body(), message.last_error().unwrap_or_default());
    }
    Ok(())
}
