//! The JSON endpoints.

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, FromRequest, Query, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::controls::Controls;
use super::explain::{self, Address};
use super::failures;
use super::refusal::{Answer, Refusal};
use super::sampler::Sampler;
use super::state::{self, View};
use super::storage::StoredNames;
use crate::observe::Snapshot;
use crate::topology::Hub;

const MAX_REQUEST: usize = 1 << 20;

struct Shared {
    hub: Arc<Hub>,
    stored: StoredNames,
    controls: Option<Controls>,
    sampler: Mutex<Sampler>,
}

impl Shared {
    fn controls(&self) -> Answer<&Controls> {
        let why = "this dashboard is read-only; the program can give it `Controls`";
        self.controls.as_ref().ok_or_else(|| Refusal(StatusCode::FORBIDDEN, why.into()))
    }
}

#[derive(Deserialize)]
struct QueueName {
    queue: String,
}

pub(super) fn routes(hub: Arc<Hub>, stored: StoredNames, controls: Option<Controls>) -> Router {
    Router::new()
        .route("/api/state", get(state))
        .route("/api/failures", get(failures))
        .route("/api/mermaid", get(mermaid))
        .route("/api/explain", post(explain))
        .route("/api/action", post(action))
        .layer(DefaultBodyLimit::max(MAX_REQUEST))
        .with_state(Arc::new(Shared { hub, stored, controls, sampler: Mutex::default() }))
}

async fn state(State(shared): State<Arc<Shared>>, view: Result<Query<View>, QueryRejection>) -> Answer {
    let Query(view) = view?;
    off_the_executor(move || {
        let sample = Sampler::sample(&shared.sampler, &shared.hub);
        let storage = shared.stored.report(&shared.hub, &sample);
        let mut state = state::describe(&shared.hub, &sample, &storage, &view)?;
        state["controls"] = shared.controls.as_ref().map(Controls::describe).into();
        Ok(Json(state))
    })
    .await
}

async fn failures(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    name: Result<Query<QueueName>, QueryRejection>,
) -> Answer {
    shared.controls()?.check_token(&headers)?;
    let Query(QueueName { queue }) = name?;
    off_the_executor(move || Ok(Json(failures::describe(&shared.hub, &queue)?))).await
}

async fn mermaid(State(shared): State<Arc<Shared>>) -> Answer<String> {
    off_the_executor(move || Ok(Snapshot::of(&shared.hub).mermaid())).await
}

async fn explain(State(shared): State<Arc<Shared>>, address: Result<Json<Address>, JsonRejection>) -> Answer {
    let Json(address) = address?;
    off_the_executor(move || {
        let sample = Sampler::sample(&shared.sampler, &shared.hub);
        Ok(Json(explain::describe(&shared.hub, &sample, &address)?))
    })
    .await
}

/// The token is checked before the body is read.
async fn action(State(shared): State<Arc<Shared>>, request: Request) -> Answer {
    shared.controls()?.check_token(request.headers())?;
    let Json(action) = Json::from_request(request, &()).await?;
    off_the_executor(move || {
        let count = shared.controls()?.perform(&shared.hub, action)?;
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
