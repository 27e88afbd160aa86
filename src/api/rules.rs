//! The rules in force, and questions about them.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::extract::{Json, Query};
use super::{Routes, whole};
use crate::gate::{Caller, Gate, Page, RulesApplied, RulesText};
use crate::model::{Action, Principal, Ref, Result};
use crate::rules::{Access, BackingPolicy, Cloud, Explanation};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_rules, apply_rules))
        .routes(routes!(explain))
        .routes(routes!(who))
        .routes(routes!(backing_policy))
}

/// Show the rules in force
#[utoipa::path(get, path = "/rules", responses((status = OK, body = RulesText)))]
async fn show_rules(State(gate): State<Gate>, caller: Caller) -> Result<Json<RulesText>> {
    gate.rules(&caller).await.map(Json)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyRules {
    /// The whole rules file.
    pub text: String,
    /// Check the change against the lake without making it.
    #[serde(default)]
    pub dry_run: bool,
}

/// Replace the rules
#[utoipa::path(put, path = "/rules", request_body = ApplyRules, responses((status = OK, body = RulesApplied)))]
async fn apply_rules(
    State(gate): State<Gate>,
    caller: Caller,
    Json(body): Json<ApplyRules>,
) -> Result<Json<RulesApplied>> {
    gate.apply_rules(&caller, &body.text, body.dry_run).await.map(Json)
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct ExplainQuery {
    #[param(value_type = String)]
    pub principal: Principal,
    #[param(inline)]
    pub action: Action,
    /// A key of the main bucket, or `s3://BUCKET/KEY`.
    pub key: String,
}

/// Explain one decision
#[utoipa::path(get, path = "/rules/explain", params(ExplainQuery), responses((status = OK, body = Explanation)))]
async fn explain(
    State(gate): State<Gate>,
    caller: Caller,
    Query(query): Query<ExplainQuery>,
) -> Result<Json<Explanation>> {
    gate.explain(&caller, &query.principal, query.action, &query.key).await.map(Json)
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct WhoQuery {
    #[serde(default)]
    pub prefix: String,
    /// Answer by the rules of this version, time or tag.
    #[param(value_type = Option<String>)]
    pub at: Option<Ref>,
}

/// List who may do what under a prefix
#[utoipa::path(get, path = "/rules/who", params(WhoQuery), responses((status = OK, body = Page<Access>)))]
async fn who(State(gate): State<Gate>, caller: Caller, Query(query): Query<WhoQuery>) -> Result<Json<Page<Access>>> {
    gate.who(&caller, &query.prefix, query.at.as_ref()).await.map(whole)
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct BackingQuery {
    #[serde(rename = "for")]
    #[param(inline)]
    pub cloud: Cloud,
}

/// Give the backing bucket's policy and lifecycle rules
#[utoipa::path(get, path = "/rules/backing", params(BackingQuery), responses((status = OK, body = BackingPolicy)))]
async fn backing_policy(
    State(gate): State<Gate>,
    caller: Caller,
    Query(query): Query<BackingQuery>,
) -> Result<Json<BackingPolicy>> {
    gate.backing_policy(&caller, query.cloud).await.map(Json)
}
