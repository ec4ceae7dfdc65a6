//! A stock update fans out to a cache and a database, each with its own queue and pool of workers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use leveret::{Broker, ExchangeKind};

#[derive(Clone)]
struct StockUpdate {
    product: &'static str,
    count: u32,
}

/// Stands in for a server that takes a while to write.
struct Store {
    latency: Duration,
    counts: Mutex<BTreeMap<&'static str, u32>>,
}

impl Store {
    fn new(latency: Duration) -> Arc<Self> {
        Arc::new(Self { latency, counts: Mutex::default() })
    }

    fn write(&self, update: &StockUpdate) -> Result<(), &'static str> {
        thread::sleep(self.latency);
        self.counts.lock().map_err(|_| "the store is broken")?.insert(update.product, update.count);
        Ok(())
    }
}

fn main() -> leveret::Result<()> {
    let broker = Broker::new();
    let stock = broker.exchange::<StockUpdate>("stock").declare(ExchangeKind::Fanout)?;

    let (cache, database) = (Store::new(Duration::ZERO), Store::new(Duration::from_millis(10)));
    for (name, store, workers) in [("cache", Arc::clone(&cache), 2), ("database", Arc::clone(&database), 4)] {
        // Products are written in parallel, but an old count never overwrites a newer one.
        let queue = broker.queue(name).bind(&stock, "").ordered_by(|update| update.product).declare()?;
        queue.handle(workers, move |update| store.write(update.body()))?.detach();
    }

    for sold in 1..=5 {
        for (product, start) in [("kettle", 12), ("lamp", 40), ("rug", 5)] {
            stock.publish("", StockUpdate { product, count: start - sold })?;
        }
    }

    println!("Shut down with {}", broker.shutdown(Duration::from_secs(10)));
    println!("Cache:    {:?}", cache.counts.lock().unwrap());
    println!("Database: {:?}", database.counts.lock().unwrap());
    Ok(())
}
