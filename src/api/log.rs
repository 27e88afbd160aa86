//! The record of what was changed, what was refused and what was read.

use axum::extract::State;
use utoipa_axum::routes;

use super::Routes;
use super::extract::{Json, Query};
use crate::gate::{AccessRecord, Caller, Gate, LogLine, LogQuery, Page, Refusal};
use crate::model::Result;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_changes)).routes(routes!(list_refusals)).routes(routes!(list_reads))
}

/// List recorded changes
#[utoipa::path(get, path = "/log", params(LogQuery), responses((status = OK, body = Page<LogLine>)))]
async fn list_changes(
    State(gate): State<Gate>,
    caller: Caller,
    Query(query): Query<LogQuery>,
) -> Result<Json<Page<LogLine>>> {
    gate.log(&caller, &query).await.map(Json)
}

/// List refused requests
#[utoipa::path(get, path = "/refusals", params(LogQuery), responses((status = OK, body = Page<Refusal>)))]
async fn list_refusals(
    State(gate): State<Gate>,
    caller: Caller,
    Query(query): Query<LogQuery>,
) -> Result<Json<Page<Refusal>>> {
    gate.refusals(&caller, &query).await.map(Json)
}

/// List reads from the access log, or the requests of any one operation, or of `all`
#[utoipa::path(get, path = "/reads", params(LogQuery), responses((status = OK, body = Page<AccessRecord>)))]
async fn list_reads(
    State(gate): State<Gate>,
    caller: Caller,
    Query(query): Query<LogQuery>,
) -> Result<Json<Page<AccessRecord>>> {
    gate.reads(&caller, &query).await.map(Json)
}
