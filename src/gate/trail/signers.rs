//! Who may have signed a batch of the access log.

use super::batch::{Batch, FOLDER, minute_of};
use crate::model::{Id, Result, Version};
use crate::store::catalog::LAKE;
use crate::store::kv::Source;
use crate::store::ledger::{self, signing};

/// What is said of a batch that they do not accept.
pub const UNSIGNED: &str = "is not signed by the lake's key";

pub struct Signers {
    lake: Id,
    keys: Vec<String>,
    /// Batches before this path were written when the lake had no key.
    unsigned_before: String,
}

impl Signers {
    /// None if the ledger has not even its first entry.
    pub async fn of(source: &dyn Source) -> Result<Option<Self>> {
        let Some(lake) = LAKE.row().get(source).await? else { return Ok(None) };
        let keys = signing::announced_keys(source).await?;
        let unsigned_before = match keys.first().map(|key| key.version) {
            Some(Version(1)) => String::new(),
            Some(version) => minute_of(ledger::stamp(source, version).await?.header()?.time) + "~",
            None => format!("{FOLDER}~"),
        };
        Ok(Some(Self { lake: lake.id, keys: keys.into_iter().map(|key| key.public_key).collect(), unsigned_before }))
    }

    pub fn accept(&self, path: &str, batch: &Batch) -> bool {
        match &batch.first.public_key {
            Some(key) => self.keys.contains(key) && batch.is_signed(self.lake, path),
            None => *path < *self.unsigned_before,
        }
    }
}
