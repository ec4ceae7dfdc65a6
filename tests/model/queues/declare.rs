//! Giving a real queue the model's options.

use std::time::Duration;

use leveret::{Backoff, QueueBuilder};

use crate::naive::{Job, Options};

/// Sets every option but `temporary` and `durable`. `job_of` finds the job in a body.
pub fn with_options<T: Send + 'static>(
    mut builder: QueueBuilder<T>,
    options: &Options,
    job_of: fn(&T) -> Job,
) -> QueueBuilder<T> {
    let seconds = Duration::from_secs;
    let backoff = Backoff::exponential(seconds(options.backoff), seconds(Options::MAX_BACKOFF));
    builder = builder.capacity(options.capacity).overflow(options.overflow);
    builder = builder.max_attempts(options.max_attempts).backoff(backoff.jitter(false));
    if let Some(max) = options.max_delayed {
        builder = builder.max_delayed(max);
    }
    if let Some(ttl) = options.ttl {
        builder = builder.ttl(seconds(ttl));
    }
    if let Some(max) = options.max_priority {
        builder = builder.max_priority(max);
    }
    if let Some((exchange, key)) = options.dead_letter {
        builder = key.into_iter().fold(builder.dead_letter(exchange), QueueBuilder::dead_letter_key);
    }
    if let Some(max) = options.max_weight {
        builder = builder.max_weight(max, move |body| job_of(body).weight);
    }
    if options.ordered {
        builder = builder.ordered_by(move |body| job_of(body).group);
    }
    if let Some(window) = options.deduplicate {
        builder = builder.deduplicate(seconds(window));
    }
    builder
}
