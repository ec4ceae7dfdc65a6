//! Confirmed publishes per second, on one disk, for leveret and its rivals; and the cost of a backlog.
//!
//! ```text
//! .ci/with-rabbitmq cargo run --release --manifest-path benches/durable/Cargo.toml [-- WORD]
//! ```
//!
//! `WORD` picks the sections whose title has it. Files go under `TMPDIR`, as do those of the server
//! that the script starts, so that must be on the disk to be measured. Without `AMQP_URL`, RabbitMQ
//! is left out. Nobody consumes unless the title says so.
//!
//! | Contender | Encodes a job as | Syncs |
//! | --- | --- | --- |
//! | leveret | CBOR, which it reads back to check | Each publish or batch. Acks go with the next sync |
//! | leveret, unchecked | CBOR, through a codec that does not read back | The same |
//! | SQLite, in WAL mode with `synchronous=FULL` | CBOR | Each transaction, and at checkpoints |
//! | apalis-sqlite, as it sets itself up | JSON | Nothing: it sets `synchronous=OFF` |
//! | apalis-sqlite, put back to `synchronous=FULL` | JSON | Each push or batch, and at checkpoints |
//! | The bare logs | CBOR and a checksum | Each batch |

mod apalis;
mod bare;
mod leveret;
mod rabbitmq;
mod sqlite;
mod timing;

use ::leveret::durable::Cbor;
use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::leveret::UncheckedCbor;
use crate::timing::{RABBITMQ, compare, is_wanted};

#[derive(Clone, Serialize, Deserialize)]
struct Job {
    id: u64,
    text: String,
}

impl Job {
    fn write_cbor(&self, bytes: &mut Vec<u8>) {
        ciborium::into_writer(self, bytes).expect("plain data, written to memory");
    }

    fn to_cbor(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.text.len() + 32);
        self.write_cbor(&mut bytes);
        bytes
    }
}

/// What one call stores.
#[derive(Clone, Copy)]
struct Load {
    jobs: usize,
    /// The bytes of text in each job.
    bytes: usize,
}

impl Load {
    const ONE: Self = Self { jobs: 1, bytes: 100 };

    fn job(self) -> Job {
        Job { id: 1 << 40, text: "x".repeat(self.bytes) }
    }

    fn batch(self) -> impl Iterator<Item = Job> {
        (0..self.jobs).map(move |_| self.job())
    }
}

fn main() -> Result<()> {
    let small = [1, 10, 100, 1000].map(|jobs| Load { jobs, bytes: 100 });
    let large = [(1, 4000), (100, 4000), (1, 1_000_000)].map(|(jobs, bytes)| Load { jobs, bytes });
    for load in small.into_iter().chain(large) {
        compare(
            &format!("publishing {} of {} bytes", load.jobs, load.bytes),
            &[
                ("leveret", &|folder| leveret::publish(folder, load, Cbor)),
                ("leveret, unchecked CBOR", &|folder| leveret::publish(folder, load, UncheckedCbor)),
                ("SQLite", &|folder| sqlite::publish(folder, load)),
                ("apalis-sqlite, synced", &|folder| apalis::publish(folder, load, "FULL")),
                ("apalis-sqlite, not synced", &|folder| apalis::publish(folder, load, "OFF")),
                ("appending to a log", &|folder| bare::append(folder, load)),
                ("overwriting a preallocated log", &|folder| bare::overwrite(folder, load)),
                (RABBITMQ, &|_| rabbitmq::publish(1, load)),
            ],
        )?;
    }
    compare(
        "64 in flight",
        &[
            ("leveret, 64 tasks", &|folder| leveret::tasks(folder, 64)),
            ("leveret, 64 threads", &|folder| leveret::threads(folder, 64)),
            ("leveret, one task", &|folder| leveret::tasks(folder, 1)),
            ("SQLite, 64 threads", &|folder| sqlite::threads(folder, 64)),
            (RABBITMQ, &|_| rabbitmq::publish(64, Load::ONE)),
        ],
    )?;
    for load in small {
        compare(
            &format!("cycle: {} in, then out and acked", load.jobs),
            &[
                ("leveret", &|folder| leveret::cycle(folder, load, Cbor)),
                ("leveret, unchecked CBOR", &|folder| leveret::cycle(folder, load, UncheckedCbor)),
                ("SQLite, two transactions", &|folder| sqlite::cycle(folder, load, true)),
                ("SQLite, deleting with the next insert", &|folder| sqlite::cycle(folder, load, false)),
            ],
        )?;
    }
    for (title, count, bytes) in [("small backlog", 1_000_000, 100), ("large backlog", 2_000_000, 1024)] {
        if is_wanted(title) {
            println!("\n{title}: {count} jobs of {bytes} bytes, with the files in the page cache");
            leveret::backlog(Load { jobs: count, bytes })?;
        }
    }
    Ok(())
}
