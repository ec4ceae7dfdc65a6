//! RabbitMQ's model inside one process: exchanges, bindings, bounded queues and acknowledgements,
//! carrying typed values between threads and tasks.
//!
//! ```
//! use leveret::{Broker, ExchangeKind};
//!
//! let broker = Broker::new();
//! let weather = broker.exchange::<String>("weather.exchange").declare(ExchangeKind::Fanout)?;
//! let mut baidu = broker.queue("baidu.queue").bind(&weather, "").declare()?.subscribe()?;
//! let mut sina = weather.listen("")?;
//!
//! weather.publish("", "Minus 10 degrees".into())?;
//!
//! let delivery = baidu.recv()?;
//! assert_eq!(delivery.body(), "Minus 10 degrees");
//! delivery.ack();
//! assert_eq!(sina.recv()?.body(), "Minus 10 degrees");
//! # Ok::<(), leveret::Error>(())
//! ```
//!
//! The manual is in the package's `docs` folder. Start with `guide.md`, which has a program for each
//! common task.
//!
//! | To | Start at |
//! | --- | --- |
//! | Declare things, list them, shut down | [`Broker`] |
//! | Publish by key, pattern or headers | [`Exchange`], [`MessageBuilder`] |
//! | Set bounds, retries, expiry, priorities and order | [`QueueBuilder`] |
//! | Receive and settle | [`Consumer`], [`Delivery`], [`Batch`] |
//! | Receive as from a channel | [`Listener`] |
//! | Give a queue its own type, or filter | [`QueueBuilder::bind_map`] |
//! | Follow the current value of each key | [`ExchangeBuilder::retain`], [`Exchange::watch`] |
//! | Run a callback on a pool of threads | [`Queue::handle`], [`Failure`] |
//! | Run an async handler on any executor | [`Queue::handle_async`] |
//! | Ask, and wait for the answer | [`Request`] |
//! | Test timing without sleeping | [`ManualClock`] |
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "amqp")]
pub mod amqp;
mod broker;
#[cfg(feature = "codec")]
pub mod codec;
mod consume;
#[cfg(feature = "dashboard")]
pub mod dashboard;
#[cfg(feature = "definitions")]
pub mod definitions;
#[cfg(feature = "durable")]
pub mod durable;
mod error;
mod events;
#[cfg(doctest)]
mod manual;
mod message;
#[cfg(feature = "metrics")]
pub mod metrics;
mod min_tree;
mod observe;
mod options;
mod publish;
mod queue;
mod request;
mod resource;
mod routing;
mod shrink;
mod stats;
mod sync;
mod timer;
mod topology;
mod validation;

pub use broker::{
    Broker, BrokerBuilder, Exchange, ExchangeBuilder, MessageBuilder, Queue, QueueBuilder, ShutdownReport,
};
pub use consume::{
    Batch, BatchIter, Consumer, Deliveries, Delivery, Failure, Handlers, Listener, Messages, Workers,
};
/// The version that [`Consumer::ready`] and [`Events`] are channels of, for its `select!`.
pub use crossbeam_channel;
pub use error::{
    BatchError, Error, FullDetails, PublishError, RecvError, RequestError, Result, StorageError,
};
pub use events::{Event, Events};
pub use message::{Death, DeathReason, HeaderValue, Headers, Message, Obstacle, Parking};
pub use observe::Snapshot;
pub use options::{Backoff, DeleteIf, ExchangeKind, ExchangeOptions, Overflow, QueueOptions};
pub use request::Request;
pub use resource::Resource;
pub use routing::{Binding, BindingInfo, HeaderMatch, MatchMode};
pub use stats::{
    BatchReceipt, Direction, ExchangeInfo, ExchangeStats, LinkInfo, LinkState, LinkStats, QueueInfo,
    QueueStats, Receipt,
};
pub use timer::ManualClock;
pub use topology::{Explanation, Hop};
