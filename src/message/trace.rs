//! The `tracing` span that travels with a message.
//!
//! A span keeps all its ancestors open. A handler that publishes to its own queue would so build an endless
//! chain of spans, and therefore a trace is cut after [`MAX_HOPS`] queues.

use std::cell::Cell;

use tracing::{Dispatch, Span, dispatcher, info_span};

use crate::sync::catch_panic;

const MAX_HOPS: u8 = 100;

thread_local! {
    /// The hops of the trace in which this thread's handler runs.
    static HOPS: Cell<u8> = const { Cell::new(0) };
}

pub(crate) struct Trace {
    pub span: Span,
    /// How many queues the trace has passed through.
    hops: u8,
}

impl Trace {
    /// `None` outside any span.
    pub fn current() -> Option<Self> {
        Some(Self { span: Span::current(), hops: HOPS.get() }).filter(|trace| !trace.span.is_disabled())
    }

    /// The trace in which to handle a message that was published in this one. `None` if the subscriber panics.
    pub fn for_handler(&self, queue: &str, attempt: u32) -> Option<Self> {
        let continued = (self.hops < MAX_HOPS).then_some(self);
        let make = |subscriber: &Dispatch| {
            let parent = continued.and_then(|trace| trace.span.id());
            // An id means something only to the span's own subscriber, which may not be this thread's.
            dispatcher::with_default(
                subscriber,
                || info_span!(target: "leveret", parent: parent, "handle", queue, attempt),
            )
        };
        let handler = || {
            let span = self.span.with_subscriber(|(_, subscriber)| make(subscriber))?;
            Some(match continued {
                // A filter that leaves out this crate's spans must not cut the trace.
                Some(_) if span.is_disabled() => Self { span: self.span.clone(), hops: self.hops + 1 },
                Some(_) => Self { span, hops: self.hops + 1 },
                None => {
                    span.follows_from(&self.span);
                    Self { span, hops: 1 }
                }
            })
        };
        catch_panic(handler).ok().flatten()
    }
}

/// Runs a handler, or one poll of a handler, in its trace. The error is the text of a panic.
#[inline]
pub(crate) fn run_in<R>(trace: Option<&Trace>, handler: impl FnOnce() -> R) -> Result<R, String> {
    let Some(trace) = trace else { return catch_panic(handler) };
    let outer = HOPS.replace(trace.hops);
    let outcome = catch_panic(|| trace.span.in_scope(handler));
    HOPS.set(outer);
    outcome
}
