//! How many open things of a kind each principal has.

use crate::model::{Code, Principal, Result, limits};
use crate::store::Tx;
use crate::store::catalog::{Row, Table};

/// By kind, then principal.
const OPEN: Table<u64> = Table::new("open");

pub struct Quota {
    kind: &'static str,
    limit: u64,
}

pub const TRANSACTIONS: Quota = Quota { kind: "transactions", limit: limits::TRANSACTIONS_PER_PRINCIPAL };
pub const UPLOADS: Quota = Quota { kind: "multipart uploads", limit: limits::UPLOADS_PER_PRINCIPAL };

impl Quota {
    pub async fn take(&self, tx: &mut Tx, who: &Principal) -> Result<()> {
        let (open, kind) = (self.row(who).get(tx).await?.unwrap_or(0), self.kind);
        if open >= self.limit {
            return Err(
                Code::LimitExceeded.because(format!("{who} has {open} open {kind}, the limit; finish or abort some"))
            );
        }
        self.row(who).put(tx, &(open + 1))
    }

    pub async fn give_back(&self, tx: &mut Tx, who: &Principal) -> Result<()> {
        self.row(who).update(tx, |open| *open = open.saturating_sub(1)).await
    }

    pub fn row(&self, who: &Principal) -> Row<u64> {
        OPEN.row().name(self.kind).bytes(who.as_str())
    }
}
