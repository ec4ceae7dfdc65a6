//! A thread that watches a broker, and ends when its handle is dropped or the broker shuts down.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::error::{Error, Result};
use crate::queue::Phase;
use crate::sync::{Crew, run_blocking};
use crate::timer::{Caller, Deadline};
use crate::topology::Hub;

pub(crate) struct Background {
    crew: Arc<Crew>,
    hub: Arc<Hub>,
    detached: bool,
}

impl Background {
    /// `work` must return soon after its crew is stopping; a stop unparks it.
    pub fn start(hub: &Arc<Hub>, name: &str, work: impl FnOnce(&Crew) + Send + 'static) -> Result<Self> {
        let crew = Arc::<Crew>::default();
        // Enlist before looking, so that a shutdown either finds this crew or is seen here.
        hub.enlist(&crew);
        if hub.read(|topology| topology.phase() >= Phase::Stopped) {
            return Err(Error::Closed);
        }
        crew.spawn(name, work).map_err(|cause| out_of_resources(name, cause))?;
        Ok(Self { crew, hub: Arc::clone(hub), detached: false })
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
        self.crew.stop();
        if !self.crew.includes_this_thread() {
            let mut forever = Deadline::new(&self.hub.services.clocks, Duration::MAX);
            run_blocking(forever.join(&self.crew, Caller::Thread));
        }
    }
}

impl fmt::Debug for Background {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Background").finish_non_exhaustive()
    }
}
