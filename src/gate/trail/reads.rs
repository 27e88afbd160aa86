//! Gives out the permits to read. Nothing else does, so every read is in the access log, once for each request or job.

use super::access::AccessRecord;
use super::request::Request;
use crate::gate::Gate;
use crate::gate::identity::{Caller, OwnCaller, Read};
use crate::gate::site::Site;
use crate::model::{ObjectKey, Result, folder_of};
use crate::rules::{Authority, ReadPermit, Rules};
use crate::store::catalog::{ERASURES, Erasure};

/// The permit for one key of the bucket that the caller named.
pub fn permit_file(
    caller: &Caller,
    site: &Site,
    bucket: &str,
    key: &ObjectKey,
    is_own_scratch: bool,
) -> Result<ReadPermit> {
    let permit = site.policy.rules.admit_read(&caller.principal, site.view.bucket, site.on(key), is_own_scratch)?;
    *caller.read.lock() = Some(Read::File { bucket: bucket.to_owned(), key: key.clone() });
    Ok(permit)
}

/// Logs which file was refused, since the line of a copy names another.
pub fn note_denied(caller: &Caller, bucket: &str, key: &ObjectKey) {
    *caller.read.lock() = Some(Read::Denied { bucket: bucket.to_owned(), key: key.clone() });
}

/// The permit for whatever the caller may read under a prefix of the main bucket. A request that takes several is
/// logged with the folder that holds them all.
pub fn permit_under(gate: &Gate, rules: &Rules, caller: &OwnCaller, prefix: &str) -> Result<ReadPermit> {
    let permit = rules.admit_read_under(&caller.authority(), prefix, None, gate.store.now())?;
    let (mut read, mut shared) = (caller.read.lock(), prefix);
    while matches!(&*read, Some(Read::Under(earlier)) if !earlier.starts_with(shared)) {
        shared = folder_of(shared.strip_suffix('/').unwrap_or(shared));
    }
    *read = Some(Read::Under(shared.to_owned()));
    Ok(permit)
}

/// Logs that a request hashes the files under a prefix. It needs no permit, since it shows nothing from inside them.
pub fn note_hashing(caller: &OwnCaller, prefix: &str) {
    *caller.read.lock() = Some(Read::Under(prefix.to_owned()));
}

/// The permit for the gateway's own work, which is logged at once as `action`.
pub async fn permit_job(gate: &Gate, by: &Authority, action: &str, prefix: &str) -> Result<ReadPermit> {
    let erasure = if let Authority::Erasure(id) = by { ERASURES.of(*id).get(gate.store.rows()).await? } else { None };
    let (approval, time) = (erasure.as_ref().and_then(Erasure::approval), gate.store.now());
    let permit = gate.store.policy().await?.rules.admit_read_under(by, prefix, approval, time)?;
    let request = Request {
        bucket: gate.bucket().to_owned(),
        key: prefix.to_owned(),
        ..Request::by(by.principal(), action, time)
    };
    gate.access.push(AccessRecord { read_under: true, ..AccessRecord::of(request, "OK".to_owned()) });
    Ok(permit)
}
