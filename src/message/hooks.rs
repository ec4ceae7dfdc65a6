//! What a broker adds to every message that the program publishes.

use std::fmt;
use std::sync::Arc;

use super::{Draft, Headers, Trace};
use crate::sync::catch_panic;

type Hook = Arc<dyn Fn(&mut Headers) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct PublishHooks {
    /// Whether a message notes the `tracing` span that it is published in.
    pub traces: bool,
    pub on_publish: Vec<Hook>,
}

impl PublishHooks {
    /// Runs user code. The error is the text of its panic.
    pub fn run(&self, draft: &mut Draft) -> Result<(), String> {
        catch_panic(|| {
            if let Some(trace) = self.traces.then(Trace::current).flatten() {
                draft.set_trace(trace);
            }
            self.on_publish.iter().for_each(|hook| hook(&mut draft.properties_mut().headers));
        })
    }
}

impl fmt::Debug for PublishHooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PublishHooks")
            .field("traces", &self.traces)
            .field("on_publish", &self.on_publish.len())
            .finish()
    }
}
