//! Compiles and runs the code in the README and the manual, as doctests.

macro_rules! pages {
    ($($(#[$condition:meta])* $name:ident = $path:literal,)+) => {$(
        $(#[$condition])*
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )+};
}

pages! {
    readme = "README.md",
    guide = "docs/guide.md",
    jobs = "docs/jobs.md",
    routing = "docs/routing.md",
    guarantees = "docs/guarantees.md",
    retries = "docs/retries.md",
    async_and_threads = "docs/async-and-threads.md",
    requests = "docs/requests.md",
    #[cfg(feature = "tokio")]
    testing = "docs/testing.md",
    from_rabbitmq = "docs/from-rabbitmq.md",
    #[cfg(feature = "durable")]
    durability = "docs/durability.md",
    #[cfg(all(feature = "dashboard", feature = "metrics"))]
    observing = "docs/observing.md",
    #[cfg(feature = "definitions")]
    definitions = "docs/definitions.md",
    #[cfg(all(feature = "amqp", feature = "durable"))]
    scaling_out = "docs/scaling-out.md",
}
