//! Checkpoints and proofs, for those who may have them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::check::{AnyCheckpoint, Checkpoint, Proof, consistency_proof, file_proof};
use crate::gate::typed::typed_key;
use crate::gate::{Gate, OwnCaller};
use crate::model::{Action, BucketId, Code, ObjectKey, Result};
use crate::rules::{Resource, Rules};
use crate::store::catalog::{View, merged_into};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProveFile {
    pub key: String,
    /// Without one, a new checkpoint is taken.
    pub checkpoint: Option<AnyCheckpoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProveConsistency {
    pub from: AnyCheckpoint,
    /// Without one, a new checkpoint is taken.
    pub to: Option<AnyCheckpoint>,
}

pub async fn checkpoint(gate: &Gate, caller: &OwnCaller) -> Result<Checkpoint> {
    let tx = gate.store.begin().await?;
    require_auditor(caller, &tx.policy().await?.rules)?;
    Checkpoint::take(tx, caller.commit()).await
}

pub async fn prove_file(gate: &Gate, caller: &OwnCaller, request: ProveFile) -> Result<Proof> {
    let (rules, key) = (&gate.store.policy().await?.rules, typed_key(gate, &request.key));
    let on = Resource::parse(&key);
    let require = |action| rules.require(&caller.principal, action, on);
    require(Action::Admin).or_else(|_| require(Action::Audit))?;
    if on.bucket.is_some() {
        return Err(Code::InvalidArgument.because("only a file of the main bucket has a proof; copy it there"));
    }
    let key = ObjectKey::new(on.key)?;
    let proof = async {
        // A mistyped key should leave no checkpoint in the ledger.
        let now = View::names_at(BucketId::MAIN, gate.store.head().await?.version);
        if request.checkpoint.is_none() && now.get(gate.store.rows(), &key).await?.is_none() {
            return Err(Code::NotFound.because(format!(
                "there is no file at {key}; check the key, or give a checkpoint from when there was one"
            )));
        }
        file_proof(&gate.store, &key, &given_or_new(gate, caller, request.checkpoint).await?).await
    };
    let absent = match proof.await {
        Err(absent) if absent.code == Code::NotFound => absent,
        proof => return proof,
    };
    let Some(merged) = merged_into(gate.store.rows(), &key).await?.pop() else { return Err(absent) };
    let merged =
        if rules.may_name(&caller.principal, Resource::main(&merged)) { merged.as_str() } else { "another file" };
    Err(Code::NotFound.because(format!(
        "a compaction merged {key} into {merged}; prove that file, or give a checkpoint from between the write and \
         the compaction"
    )))
}

pub async fn prove_consistency(gate: &Gate, caller: &OwnCaller, request: ProveConsistency) -> Result<Proof> {
    require_auditor(caller, &gate.store.policy().await?.rules)?;
    consistency_proof(&gate.store, &request.from, &given_or_new(gate, caller, request.to).await?).await
}

async fn given_or_new(gate: &Gate, caller: &OwnCaller, given: Option<AnyCheckpoint>) -> Result<AnyCheckpoint> {
    match given {
        Some(given) => Ok(given),
        None => Ok(AnyCheckpoint::Json(checkpoint(gate, caller).await?.into())),
    }
}

/// A checkpoint names no file, so whoever audits or administers any part of the lake may have one.
fn require_auditor(caller: &OwnCaller, rules: &Rules) -> Result<()> {
    if [Action::Audit, Action::Admin].iter().any(|action| rules.allows_somewhere(&caller.principal, *action)) {
        return Ok(());
    }
    caller.require_oversight(rules)
}
