//! Workers share one queue. A free worker takes the next job, and the job of one that dies is not lost.

use std::thread;
use std::time::Duration;

use leveret::{Broker, Consumer};

struct Scan {
    pages: u32,
}

fn work(name: &str, scans: Consumer<Scan>) {
    for delivery in scans {
        let pages = delivery.body().pages;
        if pages == 13 && !delivery.redelivered() {
            // Leaving drops the delivery unsettled, which puts it back in its place.
            println!("{name} jams on the scan of {pages} pages, and stops");
            return;
        }
        thread::sleep(Duration::from_millis(2) * pages);
        println!("{name} has read {pages} pages (attempt {})", delivery.attempt());
        delivery.ack();
    }
}

fn main() -> leveret::Result<()> {
    let broker = Broker::new();
    let scans = broker.queue("scans").declare()?;
    for pages in [40, 2, 13, 5, 1, 8] {
        scans.send(Scan { pages })?;
    }

    thread::scope(|scope| {
        for name in ["Reader 1", "Reader 2", "Reader 3"] {
            let consumer = scans.subscribe()?;
            scope.spawn(move || work(name, consumer));
        }
        // This waits until every job is done, and then ends the workers' loops.
        println!("Shut down with {}", broker.shutdown(Duration::from_secs(10)));
        Ok(())
    })
}
