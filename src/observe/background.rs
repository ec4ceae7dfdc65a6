//! A thread that watches a broker, and ends when its handle is dropped or the broker shuts down.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::error::{Error, Result};
use crate::queue::Phase;
use crate::sync::{ThreadGroup, run_blocking};
use crate::timer::{Caller, Deadline};
use crate::topology::Hub;

pub(crate) struct Background {
    threads: Arc<ThreadGroup>,
    hub: Arc<Hub>,
    detached: bool,
}

impl Background {
    /// `work` must return soon after its thread group is told to stop. The stop unparks the thread.
    pub fn start(
        hub: &Arc<Hub>,
        name: &str,
        work: impl FnOnce(&ThreadGroup) + Send + 'static,
    ) -> Result<Self> {
        let threads = Arc::<ThreadGroup>::default();
        // Register before checking the phase. A shutdown then either finds the thread, or is seen by the check.
        hub.register_threads(&threads);
        if hub.read(|topology| topology.phase() >= Phase::Stopped) {
            return Err(Error::Closed);
        }
        threads.spawn(name, work).map_err(|cause| out_of_resources(name, cause))?;
        Ok(Self { threads, hub: Arc::clone(hub), detached: false })
    }

    pub fn detach(mut self) {
        self.detached = true;
    }
}

pub(crate) fn out_of_resources(thread: &str, cause: io::Error) -> Error {
    Error::Start {
        what: format!("the thread {thread}"),
        cause: Arc::new(cause),
        cure: "raise the system's limits",
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.detached {
            return;
        }
        self.threads.stop();
        if !self.threads.includes_this_thread() {
            let mut forever = Deadline::new(&self.hub.services.clocks, Duration::MAX);
            run_blocking(forever.join(&self.threads, Caller::Thread));
        }
    }
}

impl fmt::Debug for Background {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Background").finish_non_exhaustive()
    }
}
