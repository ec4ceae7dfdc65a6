//! The bridge to RabbitMQ. The ignored tests need the real server:
//!
//! ```text
//! .ci/with-rabbitmq cargo test --features amqp-tls,durable -- --ignored
//! ```
#![cfg(feature = "amqp")]

mod bad_messages;
mod chaos;
mod connecting;
mod delivery_limit;
mod differential;
#[cfg(feature = "durable")]
mod durable;
mod export;
mod import;
mod interop;
mod json;
mod share;
mod support;
