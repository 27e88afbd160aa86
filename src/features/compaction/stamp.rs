//! Finds what the ledger says of a file that a compaction wrote. Metadata that a client sent is never asked.

use percent_encoding::percent_decode_str;

use crate::model::{Address, Copied, Entry, MERGED_NAME, Metadata, ObjectKey, Result, Stamp, Version};
use crate::store::catalog::history_of;
use crate::store::kv::Source;
use crate::store::ledger::is_compaction;

/// Ledger format 1 has a stamp in the metadata of the compaction's own `put`, under these names.
const STAMP_METADATA: &str = "x-amz-meta-lakegate-";

/// A file of a copy stays one when a client writes over it, or its rows would be copied again.
pub async fn stamp_of(source: &dyn Source, key: &ObjectKey, live: &Entry) -> Result<Option<Stamp>> {
    if let Some(merged) = &live.object.merged {
        return Ok(Some(merged.stamp.clone()));
    }
    if !key.name().starts_with(MERGED_NAME) {
        return Ok(None);
    }
    // Each such name is made once, so its first entry is the compaction's.
    let first = history_of(&Address::main(key.clone())).first(source, 1).await?.pop();
    let first = first.as_ref().map_or(live, |found| &found.value.entry);
    let stamp = match &first.object.merged {
        Some(merged) => merged.stamp.clone(),
        None if is_compaction(source, first.version).await? => from_metadata(&first.object.metadata),
        None => return Ok(None),
    };
    let clustered_by = stamp.clustered_by.filter(|_| first.object.content == live.object.content);
    Ok(Some(Stamp { clustered_by, ..stamp }))
}

fn from_metadata(metadata: &Metadata) -> Stamp {
    let get = |name: &str| {
        Some(percent_decode_str(metadata.get(&format!("{STAMP_METADATA}{name}"))?).decode_utf8_lossy().into_owned())
    };
    let through = get("copy-through").and_then(|number| number.parse().ok()).map(Version);
    let copied = get("copy-of").zip(through).map(|(of, through)| Copied { of, by: get("copy-by"), through });
    Stamp { clustered_by: get("clustered-by"), copied }
}
