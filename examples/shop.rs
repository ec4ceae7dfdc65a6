//! A shop on axum and Tokio: typed events, async handlers, durable emails, a reminder that is cancelled,
//! a request between modules, server-sent prices, one trace across the queues, and a graceful stop.
//!
//! With no arguments it plays a customer and ends. Given a folder for its emails, it serves until Ctrl-C:
//!
//! ```text
//! cargo run --example shop --features durable,tokio -- shop-data
//! ```

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, sse};
use axum::routing::{get, post};
use futures_util::{FutureExt, StreamExt};
use leveret::{Broker, Exchange, ExchangeKind, Failure, Message, Queue, Request};
use serde::{Deserialize, Serialize};
use tracing::{Instrument, info, info_span};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
enum Event {
    Placed { order: u32 },
    Paid { order: u32 },
}

#[derive(Serialize, Deserialize)]
struct Email(String);

#[derive(Clone)]
struct Shop {
    broker: Broker,
    events: Exchange<Event>,
    emails: Queue<Email>,
    /// Asks the warehouse to set so many items aside.
    stock: Queue<Request<u32, bool>>,
    prices: Exchange<u32>,
}

impl Shop {
    /// Declares the queues and spawns their handlers, which end with the broker.
    fn open(folder: &std::path::Path) -> leveret::Result<Self> {
        let broker = Broker::builder().storage(folder).tokio_time().trace().build()?;
        let events = broker.exchange("events").declare(ExchangeKind::Topic)?;
        let prices = broker.exchange("prices").retain(100).declare(ExchangeKind::Topic)?;
        prices.publish("tea", 400)?;

        // Receipts survive a restart, and a repeated payment webhook sends no second one.
        let receipt = |event: &Event| match event {
            Event::Paid { order } => Some(Email(format!("Thank you for order {order}"))),
            Event::Placed { .. } => None,
        };
        let emails = broker.queue("emails").bind_map(&events, "order.*", receipt);
        let emails = emails.durable().deduplicate(DAY).declare()?;
        tokio::spawn(emails.handle_async(8, send_email)?.timeout(SECOND).run());

        // An order's events are handled one at a time, so a payment cannot overtake its reminder.
        let order_of = |(Event::Placed { order } | Event::Paid { order }): &Event| *order;
        let reminders = broker.queue("reminders").bind(&events, "order.*").ordered_by(order_of).declare()?;
        let outbox = emails.clone();
        tokio::spawn(
            reminders.handle_async(8, async move |event| remind(&outbox, event.body()).await)?.run(),
        );

        let (stock, feed) = (broker.queue::<Request<u32, bool>>("stock").declare()?, prices.clone());
        let in_stock = AtomicU32::new(10);
        let warehouse = stock.handle_async(1, async move |request| {
            let taken =
                in_stock.try_update(Relaxed, Relaxed, |left| left.checked_sub(*request.body().question()));
            request.body().reply(taken.is_ok());
            feed.publish_async("tea", 500 - 10 * in_stock.load(Relaxed))
                .await
                .map(drop)
                .map_err(Failure::discard)
        })?;
        tokio::spawn(warehouse.run());
        Ok(Self { broker, events, emails, stock, prices })
    }
}

/// Stands in for a mail server, which hangs at the first attempt.
async fn send_email(email: &Message<Email>) -> Result<(), Failure> {
    tokio::time::sleep(if email.attempt() == 1 { DAY } else { SECOND / 100 }).await;
    info!("sent {:?}", email.body().0);
    Ok(())
}

async fn remind(emails: &Queue<Email>, event: &Event) -> leveret::Result<()> {
    match event {
        Event::Placed { order } => {
            let reminder = emails.message(Email(format!("Order {order} is still unpaid")));
            reminder.id(format!("reminder {order}")).delay(DAY).publish_async().await?;
        }
        Event::Paid { order } => {
            let cancelled = emails.cancel(&format!("reminder {order}"))?;
            info!("cancelled {} reminders", cancelled.len());
        }
    }
    Ok(())
}

type Response<T> = Result<T, (StatusCode, String)>;

fn unavailable(error: impl ToString) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

async fn place(State(shop): State<Shop>, Path((order, items)): Path<(u32, u32)>) -> Response<StatusCode> {
    let span = info_span!("place", order);
    if !shop.stock.request_async(items, 10 * SECOND).instrument(span.clone()).await.map_err(unavailable)? {
        return Ok(StatusCode::CONFLICT);
    }
    let placed = shop.events.publish_async("order.placed", Event::Placed { order });
    placed.instrument(span).await.map(|_| StatusCode::CREATED).map_err(unavailable)
}

async fn pay(State(shop): State<Shop>, Path(order): Path<u32>) -> Response<StatusCode> {
    let paid = shop.events.message("order.paid", Event::Paid { order }).id(format!("payment {order}"));
    paid.publish_async()
        .instrument(info_span!("pay", order))
        .await
        .map(|_| StatusCode::OK)
        .map_err(unavailable)
}

async fn prices(State(shop): State<Shop>) -> Response<impl IntoResponse> {
    let event =
        |price: Message<u32>| sse::Event::default().event(price.routing_key()).json_data(price.body());
    Ok(sse::Sse::new(shop.prices.watch(["#"]).map_err(unavailable)?.map(event)))
}

fn play_customer(url: &str) -> anyhow::Result<()> {
    let client = ureq::Agent::new_with_config(ureq::config::Config::builder().proxy(None).build());
    for path in ["orders/1/2", "orders/2/3", "payments/1", "payments/1"] {
        info!("POST /{path}: {}", client.post(format!("{url}/{path}")).send_empty()?.status());
    }
    let feed = BufReader::new(client.get(format!("{url}/prices")).call()?.into_body().into_reader());
    info!("GET /prices: {:?}", feed.lines().take(2).collect::<Result<Vec<_>, _>>()?);
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_target(false).without_time().init();
    let (folder, scratch) = (std::env::args_os().nth(1).map(PathBuf::from), tempfile::tempdir()?);
    let shop = Shop::open(folder.as_deref().unwrap_or(scratch.path()))?;
    let app = axum::Router::new()
        .route("/orders/{order}/{items}", post(place))
        .route("/payments/{order}", post(pay))
        .route("/prices", get(prices));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    info!("serving on {url}");

    let (stop, stopping) = tokio::sync::oneshot::channel::<()>();
    let server =
        axum::serve(listener, app.with_state(shop.clone())).with_graceful_shutdown(stopping.map(drop));
    let server = tokio::spawn(server.into_future());
    if folder.is_some() {
        tokio::signal::ctrl_c().await?;
    } else {
        tokio::task::spawn_blocking(move || play_customer(&url)).await??;
        // The first receipt's retry would otherwise stay on disk, for a next run.
        while shop.emails.stats().acked == 0 {
            tokio::time::sleep(SECOND / 10).await;
        }
    }
    // The server takes no more connections, and the shutdown ends the price streams that keep it running.
    drop(stop);
    info!("shut down with {}", shop.broker.shutdown_async(10 * SECOND).await);
    Ok(server.await??)
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    async fn order(shop: &Shop, order: u32, items: u32) -> StatusCode {
        place(State(shop.clone()), Path((order, items))).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_paid_order_gets_one_receipt_and_no_reminder() -> anyhow::Result<()> {
        let folder = tempfile::tempdir()?;
        let shop = Shop::open(folder.path())?;
        order(&shop, 1, 2).await;
        for _ in 0..2 {
            pay(State(shop.clone()), Path(1)).await.unwrap();
        }
        sleep(2 * DAY).await;
        let stats = shop.emails.stats();
        assert_eq!((stats.acked, stats.retried, stats.duplicates, stats.cancelled), (1, 1, 1, 1));
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn an_unpaid_order_is_reminded_after_a_day_and_a_restart() -> anyhow::Result<()> {
        let folder = tempfile::tempdir()?;
        let shop = Shop::open(folder.path())?;
        order(&shop, 1, 2).await;
        assert_eq!(shop.broker.shutdown_async(10 * SECOND).await.stored(), 1);

        let shop = Shop::open(folder.path())?;
        sleep(DAY - 60 * SECOND).await;
        assert_eq!(shop.emails.stats().scheduled, 1);
        sleep(120 * SECOND).await;
        assert_eq!(shop.emails.stats().acked, 1);
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn the_warehouse_sells_no_more_than_it_has_and_a_late_screen_sees_the_price() -> anyhow::Result<()>
    {
        let folder = tempfile::tempdir()?;
        let shop = Shop::open(folder.path())?;
        assert_eq!(
            [order(&shop, 1, 8).await, order(&shop, 2, 3).await],
            [StatusCode::CREATED, StatusCode::CONFLICT]
        );
        assert_eq!(shop.prices.watch(["tea"])?.recv_async().await?.into_body(), 480);
        Ok(())
    }
}
