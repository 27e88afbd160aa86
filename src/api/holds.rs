//! Legal holds.

use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::extract::{Json, Path};
use super::{Routes, whole};
use crate::gate::{Caller, Gate, HoldInfo, Page};
use crate::model::{Id, Result};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(add_hold, list_holds)).routes(routes!(release_hold))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AddHold {
    pub prefix: String,
    pub reason: String,
}

/// Keep every file under a prefix as it is
#[utoipa::path(post, path = "/holds", request_body = AddHold, responses((status = CREATED, body = HoldInfo)))]
async fn add_hold(
    State(gate): State<Gate>,
    caller: Caller,
    Json(body): Json<AddHold>,
) -> Result<(StatusCode, Json<HoldInfo>)> {
    Ok((StatusCode::CREATED, Json(gate.add_hold(&caller, &body.prefix, &body.reason).await?)))
}

/// List the holds in force
#[utoipa::path(get, path = "/holds", responses((status = OK, body = Page<HoldInfo>)))]
async fn list_holds(State(gate): State<Gate>, caller: Caller) -> Result<Json<Page<HoldInfo>>> {
    gate.holds(&caller).await.map(whole)
}

/// Release a hold
#[utoipa::path(delete, path = "/holds/{id}", responses((status = OK, body = HoldInfo)))]
async fn release_hold(State(gate): State<Gate>, caller: Caller, Path(id): Path<Id>) -> Result<Json<HoldInfo>> {
    gate.release_hold(&caller, id).await.map(Json)
}
