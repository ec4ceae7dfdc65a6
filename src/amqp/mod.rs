//! A bridge to a real RabbitMQ, for when one process is no longer enough.
//!
//! Publishers and consumers stay as they are. A [`Bridge`] carries their messages in three ways:
//!
//! | | From | To | Acknowledged when |
//! | --- | --- | --- | --- |
//! | [`Export`] | a local queue | a remote exchange | RabbitMQ has confirmed the message |
//! | [`Import`] | a remote queue | a local exchange or queue | the message is on disk, or local consumers have settled it |
//! | [`Share`] | a local exchange | the same exchange in other processes | those processes' queues have the message |
//!
//! Delivery is at least once. `docs/scaling-out.md` says when a duplicate or a gap can occur.
//!
//! # Examples
//!
//! ```no_run
//! use leveret::{Broker, ExchangeKind};
//!
//! let broker = Broker::new();
//! let weather = broker.exchange::<String>("weather").declare(ExchangeKind::Topic)?;
//! let mut north = weather.listen("north.*")?;
//! let _bridge = broker.bridge("amqp://guest:guest@localhost").share(&weather).connect()?;
//!
//! // The listener gets what any process publishes, this process included.
//! println!("{}", north.recv()?.body());
//! # Ok::<(), leveret::Error>(())
//! ```

mod ack_handle;
mod bridge;
mod builder;
mod copy;
mod delivery_table;
mod error;
mod export;
mod import;
mod link;
mod local_publisher;
mod options;
mod republish;
mod server;
mod share;
mod subscription;
mod wire;

pub use crate::error::{BridgeError, BridgeErrorKind};
pub use bridge::Bridge;
pub use builder::BridgeBuilder;
pub use options::{Export, Import, Share};
