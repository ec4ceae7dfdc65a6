//! The JSON endpoints.

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, FromRequest, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::controls::Controls;
use super::sampler::Sampler;
use super::state::{self, View, binding_json};
use crate::error::Error;
use crate::message::Headers;
use crate::observe::Snapshot;
use crate::observe::json::header_value;
use crate::topology::{Hop, Hub};

const MAX_REQUEST: usize = 1 << 20;

struct Shared {
    hub: Arc<Hub>,
    controls: Option<Controls>,
    sampler: Mutex<Sampler>,
}

pub(super) fn routes(hub: Arc<Hub>, controls: Option<Controls>) -> Router {
    Router::new()
        .route("/api/state", get(state))
        .route("/api/mermaid", get(mermaid))
        .route("/api/explain", post(explain))
        .route("/api/action", post(action))
        .layer(DefaultBodyLimit::max(MAX_REQUEST))
        .with_state(Arc::new(Shared { hub, controls, sampler: Mutex::default() }))
}

pub(super) type Answer<T = Json<Value>> = Result<T, Refusal>;

async fn state(State(shared): State<Arc<Shared>>, view: Result<Query<View>, QueryRejection>) -> Answer {
    let Query(view) = view.map_err(|rejection| Refusal(rejection.status(), rejection.body_text()))?;
    off_the_executor(move || {
        let sample = Sampler::sample(&shared.sampler, &shared.hub);
        let mut state = state::describe(&shared.hub, &sample, &view)?;
        state["controls"] = shared.controls.as_ref().map(Controls::describe).into();
        Ok(Json(state))
    })
    .await
}

async fn mermaid(State(shared): State<Arc<Shared>>) -> Answer<String> {
    off_the_executor(move || Ok(Snapshot::of(&shared.hub).mermaid())).await
}

/// A message's address, as the forms send it.
#[derive(Deserialize)]
pub(super) struct Address {
    pub exchange: String,
    #[serde(default)]
    pub key: String,
    #[serde(default)]
    headers: Map<String, Value>,
}

impl Address {
    pub fn headers(&self) -> Headers {
        self.headers.iter().map(|(name, value)| (name, header_value(value.clone()))).collect()
    }
}

async fn explain(State(shared): State<Arc<Shared>>, address: Result<Json<Address>, JsonRejection>) -> Answer {
    let Json(address) = address?;
    off_the_executor(move || {
        let headers = address.headers();
        let way = shared.hub.read(|topology| topology.explain(&address.exchange, &address.key, &headers))?;
        let hop = |hop: &Hop| {
            json!({
                "exchange": hop.exchange, "kind": hop.kind.to_string(),
                "matched": Value::from_iter(hop.matched.iter().map(binding_json)),
                "missed": Value::from_iter(hop.missed.iter().map(binding_json)), "missed_count": hop.missed_count,
                "alternate": hop.alternate, "alternate_is_missing": hop.alternate_is_missing,
            })
        };
        Ok(Json(json!({"queues": way.queues, "hops": Value::from_iter(way.hops.iter().map(hop))})))
    })
    .await
}

/// The token is checked before the body is read.
async fn action(State(shared): State<Arc<Shared>>, request: Request) -> Answer {
    let read_only = || {
        Refusal(StatusCode::FORBIDDEN, "this dashboard is read-only; its owner can give it `Controls`".into())
    };
    shared
        .controls
        .as_ref()
        .ok_or_else(read_only)?
        .check_token(request.headers().get(header::AUTHORIZATION))?;
    let Json(action) = Json::from_request(request, &()).await?;
    off_the_executor(move || {
        let count = shared.controls.as_ref().ok_or_else(read_only)?.perform(&shared.hub, action)?;
        Ok(Json(json!({"count": count})))
    })
    .await
}

/// Listing thousands of queues takes milliseconds, and an action runs the user's code or waits for a disk.
async fn off_the_executor<T: Send + 'static>(work: impl FnOnce() -> Answer<T> + Send + 'static) -> Answer<T> {
    // A panic's text may quote a message, so it is left to the panic hook.
    let failed =
        |_| Refusal(StatusCode::INTERNAL_SERVER_ERROR, "the request failed; see the program's log".into());
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

pub(super) struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(json!({"error": self.1}))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NotFound(_) | Error::Deleted(_) => StatusCode::NOT_FOUND,
            Error::Full { .. } | Error::Closed => StatusCode::CONFLICT,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, error.to_string())
    }
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Self(status, "the request is over 1 MiB; send less".into())
            }
            status => Self(status, rejection.body_text()),
        }
    }
}
