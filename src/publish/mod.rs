//! Publishing: find the route, admit the message to all of its destinations or to none, and wait if
//! need be.
//!
//! [`admit`] is the one way in. It serves every message, every kind of destination and every overflow
//! policy, for publishers and for dead letters. The shortcuts beside it hold no rule, and leave to
//! admission whatever a queue does not simply take:
//!
//! - [`plain`] pushes plain messages where the queues have granted room for them.
//! - [`single`] asks one queue in memory directly, with no plan, about one message or a run of a batch.
//! - [`reserved_run`] sets room aside in one durable queue for a run of a batch.

mod admit;
mod attempt;
mod batch;
mod dead_letter;
mod directory;
mod future;
#[cfg(feature = "durable")]
mod holder;
#[cfg(feature = "durable")]
mod holding;
mod kept_record;
mod mapping;
mod offer;
mod outgoing;
mod plain;
mod plan;
mod publisher;
mod repeat_filter;
mod reserved;
mod reserved_run;
mod resolve;
mod retained;
mod route;
mod route_cache;
mod router;
mod single;
mod wait;

pub(crate) use batch::publish_batch;
pub(crate) use dead_letter::redrive;
pub(crate) use directory::Directory;
#[cfg(feature = "durable")]
pub(crate) use holder::Holder;
pub(crate) use mapping::mapping;
#[cfg(feature = "amqp")]
pub(crate) use outgoing::Outgoing;
pub(crate) use outgoing::PublishOptions;
pub(crate) use publisher::{Address, Publisher};
#[cfg(any(feature = "amqp", feature = "durable"))]
pub(crate) use reserved::Reserved;
pub(crate) use resolve::typed_queue;
pub(crate) use retained::{Retained, RetainedTarget};
pub(crate) use route::Foreign;
pub(crate) use router::{DirectRoute, Router};
