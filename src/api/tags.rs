//! Names for versions.

use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::extract::{Json, Path};
use super::{Routes, whole};
use crate::gate::{Caller, Gate, Page, TagInfo};
use crate::model::{Ref, Result};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(create_tag, list_tags)).routes(routes!(delete_tag))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateTag {
    pub name: String,
    /// A version, a time or another tag. Without it, the current version.
    #[schema(value_type = Option<String>)]
    pub at: Option<Ref>,
}

/// Name a version, and keep its files
#[utoipa::path(post, path = "/tags", request_body = CreateTag, responses((status = CREATED, body = TagInfo)))]
async fn create_tag(
    State(gate): State<Gate>,
    caller: Caller,
    Json(body): Json<CreateTag>,
) -> Result<(StatusCode, Json<TagInfo>)> {
    Ok((StatusCode::CREATED, Json(gate.create_tag(&caller, &body.name, body.at.as_ref()).await?)))
}

/// List the tags
#[utoipa::path(get, path = "/tags", responses((status = OK, body = Page<TagInfo>)))]
async fn list_tags(State(gate): State<Gate>, caller: Caller) -> Result<Json<Page<TagInfo>>> {
    gate.tags(&caller).await.map(whole)
}

/// Delete a tag
#[utoipa::path(delete, path = "/tags/{name}", responses((status = OK, body = TagInfo)))]
async fn delete_tag(State(gate): State<Gate>, caller: Caller, Path(name): Path<String>) -> Result<Json<TagInfo>> {
    gate.delete_tag(&caller, &name).await.map(Json)
}
