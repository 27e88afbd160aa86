//! What audits leave in the ledger: verdicts, and the findings that somebody has explained.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Finding, FindingKind, Verdict};
use crate::model::{Hash, Principal, Result, Time, Version};
use crate::store::Tx;
use crate::store::catalog::{Row, Table};
use crate::store::ledger::Header;

/// By key, then by what was found there.
pub const ACKNOWLEDGED: Table<Acknowledged> = Table::new("acknowledged");
/// By version counted down from the largest.
pub const VERDICTS: Table<RecordedVerdict> = Table::new("verdict");

/// A verdict in the ledger names this many of its findings, which keeps it within the limit on a catalog value.
const FINDINGS_RECORDED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Acknowledged {
    #[serde(flatten)]
    pub finding: Finding,
    pub reason: String,
    pub principal: Principal,
    #[schema(value_type = String)]
    pub time: Time,
    pub version: Version,
}

/// A verdict on the whole lake, as the ledger keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub ok: bool,
    pub deep: bool,
    /// The version that was verified.
    pub through: Version,
    pub checked: u64,
    pub unchecked: u64,
    pub findings: u64,
    /// The kinds and keys of the first findings.
    #[schema(value_type = Vec<Vec<String>>)]
    pub first: Vec<(FindingKind, String)>,
}

impl From<&Verdict> for Summary {
    fn from(verdict: &Verdict) -> Self {
        let &Verdict { ok, deep, version: through, checked, unchecked, .. } = verdict;
        let first = verdict.findings.iter().take(FINDINGS_RECORDED).map(|it| (it.kind, it.key.clone())).collect();
        Self { ok, deep, through, checked, unchecked, findings: verdict.finding_count(), first }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RecordedVerdict {
    #[serde(flatten)]
    pub summary: Summary,
    pub principal: Principal,
    #[schema(value_type = String)]
    pub time: Time,
    pub version: Version,
}

impl Table<Acknowledged> {
    pub(super) fn about(&self, finding: &Finding) -> Row<Acknowledged> {
        let evidence = Hash::of(finding.evidence.as_deref().unwrap_or_default().as_bytes());
        self.row().name(&finding.key).number(finding.until.unwrap_or_default().0).bytes(evidence.0)
    }
}

impl Tx {
    pub(in crate::store) fn acknowledge(&mut self, header: &Header, finding: Finding, reason: String) -> Result<()> {
        let (principal, time, version) = (header.principal.clone(), header.time, header.version);
        ACKNOWLEDGED.about(&finding).put(self, &Acknowledged { finding, reason, principal, time, version })
    }

    pub(in crate::store) fn keep_verdict(&mut self, header: &Header, summary: Summary) -> Result<()> {
        let (principal, time, version) = (header.principal.clone(), header.time, header.version);
        VERDICTS.row().number(!version.0).put(self, &RecordedVerdict { summary, principal, time, version })
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (verdict, depth) = (if self.ok { "ok" } else { "failed" }, if self.deep { "deep" } else { "quick" });
        write!(f, "{verdict} ({depth}, through {}): files {}, findings {}", self.through, self.checked, self.findings)
    }
}
