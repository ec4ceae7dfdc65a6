//! Request and reply, as with RabbitMQ: a request names a reply queue, and an id pairs the two.
//!
//! Within one process a request can simply carry a one-shot sender instead, as `Queue`'s docs show.

use std::time::Duration;

use anyhow::{Context, Result};
use leveret::{Broker, Error};

fn main() -> Result<()> {
    let broker = Broker::new();
    let requests = broker.queue::<u64>("factorise").declare()?;

    let server = broker.clone();
    let _workers = requests.handle(2, move |request| -> Result<()> {
        let reply_to = request.reply_to().context("the request names no reply queue")?;
        let id = request.correlation_id().context("the request has no id")?;
        match server.message("", reply_to, factors(*request.body())).correlation_id(id).publish() {
            // A client that has left takes its reply queue with it, and a retry would not help.
            Err(refused) if !matches!(refused.error(), Error::NotFound(_)) => Err(refused.into()),
            _ => Ok(()),
        }
    })?;

    let mut replies = broker.temporary_queue::<Vec<u64>>().declare()?.listen()?;
    let numbers = [600_851_475_143, 360, 1001];
    for (id, number) in numbers.iter().enumerate() {
        requests.message(*number).reply_to(replies.queue()).correlation_id(id.to_string()).publish()?;
    }
    // With two workers, replies may come in any order.
    for _ in numbers {
        let reply = replies.recv_timeout(Duration::from_secs(10))?;
        let id: usize = reply.correlation_id().context("the reply has no id")?.parse()?;
        println!("{} has the factors {:?}", numbers[id], reply.body());
    }
    Ok(())
}

fn factors(mut number: u64) -> Vec<u64> {
    let mut found = Vec::new();
    while number > 1 {
        let factor = (2..=number.isqrt()).find(|trial| number.is_multiple_of(*trial)).unwrap_or(number);
        found.push(factor);
        number /= factor;
    }
    found
}
