use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use leveret::{Broker, ManualClock, Queue};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tracing_subscriber::fmt::MakeWriter;

/// Long enough never to pass unless something is wrong.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A storage folder, and a clock that runs on from one broker to the next.
pub struct Site {
    folder: TempDir,
    pub clock: ManualClock,
}

impl Site {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), clock: ManualClock::new() }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn copy_of(folder: &Path) -> Self {
        let site = Self::new();
        copy_files(folder, site.path());
        site
    }

    /// The folder as a crash at this moment would leave it.
    pub fn copy(&self) -> Self {
        Self::copy_of(self.path())
    }

    /// The contents of each file, by name. An empty one counts as none.
    pub fn files(&self) -> BTreeMap<OsString, Vec<u8>> {
        let files = fs::read_dir(self.path()).unwrap().map(Result::unwrap);
        files
            .map(|file| (file.file_name(), fs::read(file.path()).unwrap()))
            .filter(|(_, bytes)| !bytes.is_empty())
            .collect()
    }

    /// The bytes of the files whose names end with `suffix`.
    pub fn size(&self, suffix: &str) -> u64 {
        let files = fs::read_dir(self.path()).unwrap().flatten();
        let files = files.filter(|file| file.file_name().to_string_lossy().ends_with(suffix));
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    pub fn try_start(&self) -> leveret::Result<Broker> {
        Broker::builder().storage(self.path()).clock(self.clock.clone()).build()
    }

    pub fn start(&self) -> Broker {
        self.try_start().unwrap()
    }

    /// Starts a broker that lasts as long as its one queue, "jobs".
    pub fn jobs<T: Serialize + DeserializeOwned + Send + 'static>(&self) -> Queue<T> {
        durable(&self.start(), "jobs")
    }
}

/// For what the store's threads do in real time.
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// How often `text` has been logged since the first call.
pub fn count_logged(text: &str) -> usize {
    static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    // Global, since a scoped subscriber can miss a call site that another test's thread reaches first.
    _ = tracing_subscriber::fmt().with_writer(|| LOG.make_writer()).try_init();
    String::from_utf8_lossy(&LOG.lock().unwrap()).matches(text).count()
}

pub fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::write(to.join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
}

pub fn durable<T: Serialize + DeserializeOwned + Send + 'static>(broker: &Broker, name: &str) -> Queue<T> {
    broker.queue(name).durable().declare().unwrap()
}

/// Acknowledges all that is ready, and returns the bodies.
pub fn drain<T: Send + 'static>(queue: &Queue<T>) -> Vec<T> {
    std::iter::from_fn(|| Some(queue.try_recv().ok()?.ack_into_body())).collect()
}

pub fn send_all<T: Send + 'static>(queue: &Queue<T>, bodies: impl IntoIterator<Item = T>) {
    bodies.into_iter().for_each(|body| _ = queue.send(body).unwrap());
}
