//! The unsigned routes for supervisors and load balancers. Health says that the process serves, and so need not be
//! restarted; readiness says that it can take writes.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use serde_json::json;

use crate::gate::Gate;

pub const HEALTH: &str = "/_lakegate/health";
pub const READY: &str = "/_lakegate/ready";

pub fn router(gate: Gate) -> Router {
    Router::new().route(HEALTH, get(async || report(None))).route(READY, get(ready)).with_state(gate)
}

async fn ready(State(gate): State<Gate>) -> Response {
    report(gate.ready().await.err().as_ref().map(|error| error.message.as_str()))
}

/// 200, or 503 with the reason.
pub fn report(trouble: Option<&str>) -> Response {
    match trouble {
        None => Json(json!({ "status": "ok" })).into_response(),
        Some(reason) => {
            let body = json!({ "status": "unavailable", "reason": reason });
            (StatusCode::SERVICE_UNAVAILABLE, Json(body)).into_response()
        }
    }
}
