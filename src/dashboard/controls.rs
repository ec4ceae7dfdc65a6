//! What the holder of the token may do.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use super::explain::Address;
use super::refusal::{Answer, Refusal};
use crate::Exchange;
use crate::codec::{Codec, Json};
use crate::error::{Error, Resource, Result};
use crate::queue::AnyQueue;
use crate::topology::{Hub, Redriver};

/// Where the page sends the token. `Authorization` may belong to the service that hosts the page.
const TOKEN_HEADER: &str = "x-leveret-token";

/// Decodes a body and publishes it, and returns how many queues took it.
type Publish = Box<dyn Fn(&Address, &str) -> Answer<usize> + Send + Sync>;

struct Publisher {
    publish: Publish,
    /// Lets the page check a JSON body before it asks for the token.
    content_type: String,
}

/// The changes that a [`Dashboard`](super::Dashboard) allows, and the token that they need.
///
/// Each change is off until its method is called. The token alone lets an operator list a queue's
/// parked messages and read their errors.
///
/// # Examples
///
/// ```
/// # use leveret::{Broker, ExchangeKind};
/// use leveret::dashboard::{Controls, Dashboard};
///
/// let broker = Broker::new();
/// let orders = broker.exchange::<u64>("orders").declare(ExchangeKind::Topic)?;
/// # let token = "long-and-random";
/// let controls = Controls::new(token)?.replay().publish(&orders);
/// let server = Dashboard::new(&broker).controls(controls).serve(0)?;
/// # Ok::<(), leveret::Error>(())
/// ```
#[must_use = "give it to `Dashboard::controls`"]
pub struct Controls {
    token: String,
    purge: bool,
    replay: bool,
    redrive: bool,
    pause: bool,
    delete: bool,
    publishers: BTreeMap<String, Publisher>,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(super) enum Action {
    Purge {
        queue: String,
    },
    Replay {
        queue: String,
    },
    Redrive {
        queue: String,
    },
    Pause {
        queue: String,
    },
    Resume {
        queue: String,
    },
    DeleteQueue {
        queue: String,
    },
    DeleteExchange {
        exchange: String,
    },
    Publish {
        #[serde(flatten)]
        address: Address,
        /// As text, so that the codec sees just what was typed.
        body: String,
    },
}

impl Controls {
    /// Allows no change yet. Choose a long, random token: guesses are not slowed down.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidOption`] if the token is empty, or has a character that a header cannot carry.
    pub fn new(token: impl Into<String>) -> Result<Self> {
        let token = token.into();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let problem =
                "must be ASCII letters, digits or punctuation; check that it is set and has no line end";
            return Err(Error::InvalidOption { subject: "the dashboard".into(), option: "token", problem });
        }
        let (purge, replay, redrive, pause, delete, publishers) = Default::default();
        Ok(Self { token, purge, replay, redrive, pause, delete, publishers })
    }

    /// Allows purging any queue.
    pub fn purge(self) -> Self {
        Self { purge: true, ..self }
    }

    /// Allows replaying the parked messages of any queue.
    pub fn replay(self) -> Self {
        Self { replay: true, ..self }
    }

    /// Allows sending the dead letters in any queue back, as [`Queue::redrive`](crate::Queue::redrive) does.
    pub fn redrive(self) -> Self {
        Self { redrive: true, ..self }
    }

    /// Allows [pausing](crate::Queue::pause) and resuming any queue.
    pub fn pause(self) -> Self {
        Self { pause: true, ..self }
    }

    /// Allows deleting any queue or exchange.
    pub fn delete(self) -> Self {
        Self { delete: true, ..self }
    }

    /// Allows publishing test messages, typed as JSON, to this exchange. A test message never waits for
    /// room.
    ///
    /// The dashboard then holds a handle to the exchange, so the broker no longer closes by itself.
    pub fn publish<T: Clone + Send + 'static>(self, exchange: &Exchange<T>) -> Self
    where
        Json: Codec<T>,
    {
        self.publish_with(exchange, Json)
    }

    /// Like [`publish`](Self::publish), with another codec to read the text that is typed.
    pub fn publish_with<T: Clone + Send + 'static>(
        mut self,
        exchange: &Exchange<T>,
        codec: impl Codec<T>,
    ) -> Self {
        let (name, exchange) = (exchange.name().to_owned(), exchange.clone());
        let content_type = codec.content_type().to_owned();
        let publish = move |address: &Address, text: &str| {
            let body = codec.decode(text.as_bytes()).map_err(|cause| {
                Refusal(
                    StatusCode::BAD_REQUEST,
                    format!("the body is not a valid `{}`: {cause}", std::any::type_name::<T>()),
                )
            })?;
            let message = exchange.message(&address.key, body).headers(address.headers());
            Ok(message.try_publish().map_err(Error::from)?.queued)
        };
        self.publishers.insert(name, Publisher { publish: Box::new(publish), content_type });
        self
    }

    pub(super) fn describe(&self) -> Value {
        let exchanges: Vec<_> = self.publishers.keys().collect();
        let content_types =
            Value::from_iter(self.publishers.iter().map(|(name, it)| (name, &*it.content_type)));
        json!({
            "purge": self.purge, "replay": self.replay, "redrive": self.redrive, "pause": self.pause,
            "delete": self.delete, "publish": exchanges, "content_types": content_types,
        })
    }

    pub(super) fn check_token(&self, headers: &HeaderMap) -> Answer<()> {
        let bearer = || headers.get(header::AUTHORIZATION)?.as_bytes().strip_prefix(b"Bearer ");
        // On a 401, a browser forgets the password that the hosting service asked for.
        let (given, status) = match headers.get(TOKEN_HEADER) {
            Some(token) => (token.as_bytes(), StatusCode::FORBIDDEN),
            None => (bearer().unwrap_or_default(), StatusCode::UNAUTHORIZED),
        };
        let wrong = || Refusal(status, "the token is missing or wrong".into());
        bool::from(given.ct_eq(self.token.as_bytes())).then_some(()).ok_or_else(wrong)
    }

    /// Returns how many messages the action touched.
    pub(super) fn perform(&self, hub: &Arc<Hub>, action: Action) -> Answer<usize> {
        let forbidden =
            || Refusal(StatusCode::FORBIDDEN, "the dashboard's `Controls` do not allow this action".into());
        let (what, name, count) = match &action {
            Action::Purge { queue } if self.purge => {
                ("purge", queue, find_typed(hub, queue)?.map_or(Ok(0), |(queue, _)| queue.purge())?)
            }
            Action::Replay { queue } if self.replay => {
                ("replay", queue, find_typed(hub, queue)?.map_or(0, |(queue, _)| queue.replay_parked()))
            }
            Action::Redrive { queue } if self.redrive => {
                ("redrive", queue, find_typed(hub, queue)?.map_or(0, |(queue, redrive)| redrive(hub, queue)))
            }
            Action::Pause { queue } if self.pause => ("pause", queue, set_paused(hub, queue, true)?),
            Action::Resume { queue } if self.pause => ("resume", queue, set_paused(hub, queue, false)?),
            Action::DeleteQueue { queue } if self.delete => {
                ("delete queue", queue, hub.change(|editor| editor.delete_queue(queue, None))?)
            }
            Action::DeleteExchange { exchange } if self.delete => {
                hub.change(|editor| editor.delete_exchange(exchange, false))?;
                ("delete exchange", exchange, 0)
            }
            Action::Publish { address, body } => {
                let Publisher { publish, .. } =
                    self.publishers.get(&address.exchange).ok_or_else(forbidden)?;
                ("publish", &address.exchange, publish(address, body)?)
            }
            _ => return Err(forbidden()),
        };
        tracing::info!(target: "leveret", action = what, name, count, "the dashboard made a change");
        Ok(count)
    }
}

/// `None` for a queue in memory that has no type yet, and is therefore empty. A durable queue with no
/// type is an error, because its messages wait on disk, unread.
fn find_typed(hub: &Hub, name: &str) -> Result<Option<(Arc<dyn AnyQueue>, Redriver)>> {
    hub.give_own_queue(name);
    hub.read(|topology| match topology.queue(name)? {
        node if node.spec.options.durable && node.erased().is_none() => {
            Err(Error::NeedsCodec(Resource::queue(name)))
        }
        node => Ok(node.erased().cloned().zip(node.redriver.get().copied())),
    })
}

/// Returns how many messages are ready.
fn set_paused(hub: &Hub, name: &str, is_paused: bool) -> Answer<usize> {
    let Some((queue, _)) = find_typed(hub, name)? else {
        let why = format!("the program has not opened queue {name:?} yet; try again once it has");
        return Err(Refusal(StatusCode::CONFLICT, why));
    };
    let ready = queue.stats().ready;
    queue.set_paused(is_paused);
    // A queue in memory cannot be paused once the broker has closed.
    if is_paused && !queue.stats().paused {
        return Err(Error::Closed.into());
    }
    Ok(ready)
}

/// Leaves the token out.
impl fmt::Debug for Controls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Controls"))
            .field("purge", &self.purge)
            .field("replay", &self.replay)
            .field("redrive", &self.redrive)
            .field("pause", &self.pause)
            .field("delete", &self.delete)
            .field("publish", &self.publishers.keys())
            .finish_non_exhaustive()
    }
}
