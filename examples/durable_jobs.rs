//! A job queue that picks up where it left off. Each run does four jobs and stops; Ctrl-C or
//! `kill -9` loses none either. The first argument is the storage folder.
//!
//! ```text
//! cargo run --example durable_jobs --features durable
//! ```

use std::path::PathBuf;
use std::time::Duration;

use leveret::Broker;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Job {
    image: String,
    width: u32,
}

fn main() -> leveret::Result<()> {
    let folder = std::env::args_os().nth(1).map_or_else(|| "target/durable_jobs".into(), PathBuf::from);
    let broker = Broker::builder().storage(&folder).build()?;
    let jobs = broker.queue::<Job>("jobs").durable().declare()?;

    match jobs.stats().ready {
        0 => {
            for number in 1..=10 {
                jobs.send(Job { image: format!("hare-{number}.png"), width: 640 })?;
            }
            println!("stored 10 new jobs in {}", folder.display());
        }
        left => println!("picking up from {}, with {left} to do", folder.display()),
    }

    for job in std::iter::from_fn(|| jobs.try_recv().ok()).take(4) {
        let Job { image, width } = job.body();
        let note = if job.redelivered() { " (perhaps not for the first time)" } else { "" };
        println!("resizing {image} to {width} pixels{note}");
        std::thread::sleep(Duration::from_millis(200));
        job.ack();
    }

    println!("jobs left for the next run: {}", broker.shutdown(Duration::ZERO).total());
    Ok(())
}
