//! Principals' key pairs.

use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::extract::{Json, Path};
use super::{Routes, whole};
use crate::gate::{Caller, Gate, KeyInfo, NewKey, Page};
use crate::model::units::parse_duration;
use crate::model::{Principal, Result};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(create_key, list_keys)).routes(routes!(revoke_key))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateKey {
    pub principal: Principal,
    /// How long the key works, such as `90d`. Without it, until it is revoked.
    pub ttl: Option<String>,
}

/// Issue a key pair; its secret is shown only here
#[utoipa::path(post, path = "/keys", request_body = CreateKey, responses((status = CREATED, body = NewKey)))]
async fn create_key(
    State(gate): State<Gate>,
    caller: Caller,
    Json(body): Json<CreateKey>,
) -> Result<(StatusCode, Json<NewKey>)> {
    let ttl = body.ttl.as_deref().map(parse_duration).transpose()?;
    Ok((StatusCode::CREATED, Json(gate.create_key(&caller, &body.principal, ttl).await?)))
}

/// List the keys issued
#[utoipa::path(get, path = "/keys", responses((status = OK, body = Page<KeyInfo>)))]
async fn list_keys(State(gate): State<Gate>, caller: Caller) -> Result<Json<Page<KeyInfo>>> {
    gate.list_keys(&caller).await.map(whole)
}

/// Revoke a key
#[utoipa::path(delete, path = "/keys/{access_key}", responses((status = OK, body = KeyInfo)))]
async fn revoke_key(State(gate): State<Gate>, caller: Caller, Path(access_key): Path<String>) -> Result<Json<KeyInfo>> {
    gate.revoke_key(&caller, &access_key).await.map(Json)
}
