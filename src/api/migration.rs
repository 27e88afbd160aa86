//! Adopting the files that a bucket already has. Each request does a step of a few seconds; repeat it until done.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::extract::{Json, Query};
use crate::gate::{Adopted, Caller, Gate, HashQuery, Hashed, OffLayout, Page};
use crate::model::Result;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(adopt)).routes(routes!(hash_adopted)).routes(routes!(list_off_layout))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Adopt {
    #[serde(default)]
    pub prefix: String,
}

/// Record the next files that are in the bucket but not in the catalog
#[utoipa::path(post, path = "/adopt", request_body = Adopt, responses((status = OK, body = Adopted)))]
async fn adopt(State(gate): State<Gate>, caller: Caller, Json(body): Json<Adopt>) -> Result<Json<Adopted>> {
    gate.adopt(&caller, &body.prefix).await.map(Json)
}

/// Add the SHA-256 of the next files that have none
#[utoipa::path(post, path = "/adopt/hash", request_body = HashQuery, responses((status = OK, body = Hashed)))]
async fn hash_adopted(State(gate): State<Gate>, caller: Caller, Json(body): Json<HashQuery>) -> Result<Json<Hashed>> {
    gate.hash_adopted(&caller, &body).await.map(Json)
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct OffLayoutQuery {
    #[serde(default)]
    pub prefix: String,
    pub after: Option<String>,
}

/// List the recorded files whose keys do not fit the rules
#[utoipa::path(get, path = "/off-layout", params(OffLayoutQuery), responses((status = OK, body = Page<OffLayout>)))]
async fn list_off_layout(
    State(gate): State<Gate>,
    caller: Caller,
    Query(query): Query<OffLayoutQuery>,
) -> Result<Json<Page<OffLayout>>> {
    gate.off_layout(&caller, &query.prefix, query.after.as_deref()).await.map(Json)
}
