//! The JSON endpoints.

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, FromRequest, Query, Request, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::json;

use super::controls::Controls;
use super::explain::{self, Address};
use super::refusal::{Answer, Refusal};
use super::sampler::Sampler;
use super::state::{self, View};
use crate::observe::Snapshot;
use crate::topology::Hub;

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
    let read_only = || {
        Refusal(StatusCode::FORBIDDEN, "this dashboard is read-only; its owner can give it `Controls`".into())
    };
    shared.controls.as_ref().ok_or_else(read_only)?.check_token(request.headers())?;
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
