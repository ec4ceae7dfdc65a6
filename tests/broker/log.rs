//! What the broker has logged through `tracing`.

use std::io;
use std::sync::{Mutex, Once};

use leveret::{Broker, ManualClock};

use crate::support::on_manual_clock;

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().push(String::from_utf8_lossy(line).trim().to_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Callbacks log from their own threads, so the subscriber is global and each test has its own names.
pub fn logging() -> (Broker, ManualClock) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .without_time()
            .with_ansi(false)
            .with_writer(|| Log)
            .init();
    });
    on_manual_clock()
}

/// Takes the lines about this queue out of the log.
pub fn logged(queue: &str) -> Vec<String> {
    let field = format!(" queue={queue:?}");
    LOG.lock()
        .unwrap()
        .extract_if(.., |line| line.contains(&field))
        .map(|line| line.replace(&field, ""))
        .collect()
}
