//! Verification: the ledger's chain, the catalog against the ledger, and the backing store against both.
//!
//! The ledger is replayed into a scratch catalog, the witness, by the same code that commits. Beside a gateway the
//! witness is compared with the real catalog; without one it stands in for it. Nothing here writes to the bucket, and
//! a difference is a finding only after a second look has shown that no write explains it.

mod chain;
mod checkpoint;
mod erasure;
mod examine;
mod records;
mod survey;
mod verdict;
mod witness;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use self::chain::{Anchor, Chain, Reader};
pub use self::checkpoint::Checkpoint;
pub use self::erasure::*;
use self::examine::{Examiner, Lag};
pub use self::records::*;
use self::survey::Survey;
pub use self::verdict::{Bookmark, Finding, FindingKind, Verdict, Verify, VerifyProgress};
use self::witness::Witness;
use super::Store;
use super::backing::Backing;
use super::ledger::{Owner, segment};
use crate::model::{Clock, Code, Result, limits};

/// How long a run waits for the settler before it starts. Keys that are still behind count as unchecked.
const SETTLE_WAIT: Duration = Duration::from_secs(10);
const SETTLE_POLL: Duration = Duration::from_millis(20);
/// The pauses before further looks at keys that were being written.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(100), Duration::from_millis(500)];
/// Without the catalog, a write shows only once its entry is shipped: mostly within a second, at worst at the limit.
const SHIPPING_PAUSES: [Duration; 2] = [Duration::from_secs(1), limits::SHIPPING_LAG];

impl Store {
    pub async fn verify(&self, request: &Verify, progress: &watch::Sender<VerifyProgress>) -> Result<Verdict> {
        let version = self.head().await?.version;
        // A ledger that cannot be shipped is just what an audit should be able to look into.
        if self.ship_through(version).await.is_ok() {
            let deadline = tokio::time::Instant::now() + SETTLE_WAIT;
            while !self.is_settled_through(version).await? && tokio::time::Instant::now() < deadline {
                tokio::time::sleep(SETTLE_POLL).await;
            }
        }
        let mut verdict = Verdict::begin(request, self.now());
        let chain = self.check_chain(progress).await?;
        let witness = Witness::open(self.backing.clone(), self.clock.clone()).await?;
        let differences = witness.compare(self, &request.prefix).await?;
        (verdict.version, verdict.segments) = (witness.head().await?.version, chain.length());
        let mut findings = chain.findings();
        findings.extend(differences);
        if let Some(checkpoint) = &request.checkpoint {
            findings.extend(checkpoint.check(&witness).await?);
        }
        verdict.admit(self.rows(), findings).await?;
        self.verify_files(request, progress, verdict).await
    }

    /// Checks only the backing store against the catalog: under a prefix or, if `exact`, at that one key.
    pub async fn verify_stored(&self, prefix: &str, exact: bool, deep: bool) -> Result<Verdict> {
        let request = Verify { prefix: prefix.to_owned(), exact, deep, ..Verify::default() };
        self.verify_files(&request, &watch::Sender::default(), Verdict::begin(&request, self.now())).await
    }

    /// Checks only the ledger's segments.
    pub async fn verify_segments(&self) -> Result<Verdict> {
        let mut verdict = Verdict::begin(&Verify::default(), self.now());
        verdict.admit(self.rows(), self.check_chain(&watch::Sender::default()).await?.findings()).await?;
        Ok(verdict)
    }

    async fn check_chain(&self, progress: &watch::Sender<VerifyProgress>) -> Result<Chain> {
        let head = self.head().await?;
        let anchor = Anchor { segment: head.segment, hash: head.segment_hash, keeper: "the catalog" };
        let mut chain = Chain::default();
        chain.advance(&*self.backing, Some(anchor), Reader::Compare(self), progress).await?;
        Ok(chain)
    }

    async fn verify_files(
        &self,
        request: &Verify,
        progress: &watch::Sender<VerifyProgress>,
        verdict: Verdict,
    ) -> Result<Verdict> {
        let examiner = Examiner::new(self, Lag::InSlots, request, progress).await?;
        let mut survey = Survey::new(request, verdict);
        survey.walk(&examiner).await?;
        for pause in PAUSES {
            if survey.has_suspects() {
                tokio::time::sleep(pause).await;
                survey.look_again(&examiner).await?;
            }
        }
        survey.conclude(self.rows()).await
    }
}

/// Verifies a lake by reading its bucket alone. A gateway may be writing to it meanwhile.
pub async fn verify_bucket(
    backing: Arc<dyn Backing>,
    clock: Arc<dyn Clock>,
    request: &Verify,
    progress: &watch::Sender<VerifyProgress>,
) -> Result<Verdict> {
    let witness = Witness::open(backing, clock).await?;
    let (mut chain, mut verdict) = (Chain::default(), Verdict::begin(request, witness.now()));
    let mut owner = follow_bucket(&witness, &mut chain, progress).await?;
    if chain.length() == 0 && request.checkpoint.is_none() {
        return Err(Code::NotFound.because(format!(
            "{} has no ledger under {}; give the --backing that the gateway was started with",
            witness.backing.describe(),
            segment::FOLDER
        )));
    }
    if let Some(checkpoint) = &request.checkpoint {
        verdict.admit(witness.rows(), checkpoint.check(&witness).await?).await?;
    }
    let mut survey = Survey::new(request, verdict);
    // Without the rules, which the first entry holds, the ledger says nothing that a file could be held to.
    if witness.policy().await.is_ok() {
        survey.walk(&Examiner::new(&witness, Lag::of(owner.as_ref()), request, progress).await?).await?;
        for pause in SHIPPING_PAUSES {
            if survey.has_suspects() {
                if owner.as_ref().is_some_and(|owner| owner.is_alive(witness.now())) {
                    tokio::time::sleep(pause).await;
                }
                owner = follow_bucket(&witness, &mut chain, progress).await?;
                survey.look_again(&Examiner::new(&witness, Lag::of(owner.as_ref()), request, progress).await?).await?;
            }
        }
    }
    (survey.verdict.version, survey.verdict.segments) = (witness.head().await?.version, chain.length());
    survey.verdict.admit(witness.rows(), chain.findings()).await?;
    survey.conclude(witness.rows()).await
}

/// Brings the witness up to the end of the bucket's ledger.
async fn follow_bucket(
    witness: &Witness,
    chain: &mut Chain,
    progress: &watch::Sender<VerifyProgress>,
) -> Result<Option<Owner>> {
    let owner = match Owner::read(&*witness.backing).await {
        Err(damage) if damage.code == Code::InternalError => {
            chain.note_stray(Owner::PATH, "is damaged, so a ledger that was cut off at its end would not show");
            None
        }
        owner => owner?,
    };
    let anchor = owner.as_ref().map(|it| Anchor { segment: it.segment, hash: it.segment_hash, keeper: Owner::PATH });
    chain.advance(&*witness.backing, anchor, Reader::Replay(witness), progress).await?;
    witness.presume_places().await?;
    Ok(owner)
}
