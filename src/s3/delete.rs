//! DeleteObject and DeleteObjects. A delete that was refused is never reported as done.

use s3s::xml::SerResult;
use s3s::{S3Result, dto, s3_error};

use super::call::Call;
use super::reply::{Reply, no_content};
use super::xml::{self, Xml};
use super::{checksum, conditions, error, guard, limits};
use crate::model::{Conditions, ObjectKey};

pub async fn object(call: &Call) -> Reply {
    let target = (call.key()?, conditions::on_delete(&call.head)?);
    for outcome in call.gate.delete(&call.caller, call.bucket(), vec![target]).await? {
        outcome?;
    }
    no_content()
}

pub async fn objects(call: &Call) -> Reply {
    let head = &call.head;
    let has_checksum = checksum::in_header(head)?.is_some() || checksum::in_trailer(head)?.is_some();
    if !has_checksum && checksum::content_md5(head)?.is_none() {
        return Err(s3_error!(InvalidRequest, "a bulk delete needs Content-MD5 or an x-amz-checksum- header"));
    }
    let request: dto::Delete = call.document().await?;
    if request.objects.len() > limits::DELETE_KEYS {
        return Err(s3_error!(MalformedXML, "one request deletes up to {} keys", limits::DELETE_KEYS));
    }

    // An entry that cannot be parsed fails alone.
    let mut targets = Vec::new();
    let parsed: Vec<_> = request.objects.iter().map(|entry| target(entry).map(|found| targets.push(found))).collect();
    let mut decided = call.gate.delete(&call.caller, call.bucket(), targets).await?.into_iter();
    let undecided = || s3_error!(InternalError, "the delete was not decided; repeat it");
    let mut outcome_of = |entry: &dto::ObjectIdentifier| {
        let outcome = decided.next().ok_or_else(undecided)?;
        Ok(outcome.inspect_err(|error| call.observe("DeleteObject", call.bucket(), &entry.key, Some(error)))?)
    };
    xml::document("DeleteResult", |x| {
        request.objects.iter().zip(parsed).try_for_each(|(entry, parsed)| {
            match parsed.and_then(|()| outcome_of(entry)) {
                Ok(()) if request.quiet == Some(true) => Ok(()),
                Ok(()) => x.element("Deleted", |x| write_name(x, entry)),
                Err(failure) => {
                    x.element("Error", |x| write_name(x, entry).and_then(|()| error::write_fields(x, &failure)))
                }
            }
        })
    })
}

fn target(entry: &dto::ObjectIdentifier) -> S3Result<(ObjectKey, Conditions)> {
    guard::check_version(entry.version_id.as_deref().filter(|id| !id.is_empty()))?;
    let invalid = || s3_error!(InvalidArgument, "Size or LastModifiedTime is out of range");
    let time = |time: &dto::Timestamp| {
        let mut text = Vec::new();
        time.format(dto::TimestampFormat::DateTime, &mut text).map_err(|_| invalid())?;
        String::from_utf8_lossy(&text).parse().map_err(|_| invalid())
    };
    let conditions = Conditions {
        if_match: entry.e_tag.as_ref().map(|etag| etag.value().to_owned()),
        if_none_match: None,
        if_size: entry.size.map(u64::try_from).transpose().map_err(|_| invalid())?,
        if_modified_at: entry.last_modified_time.as_ref().map(time).transpose()?,
    };
    Ok((ObjectKey::new(entry.key.as_str())?, conditions))
}

fn write_name(x: &mut Xml, entry: &dto::ObjectIdentifier) -> SerResult {
    x.content("Key", &entry.key)?;
    xml::optional(x, "VersionId", entry.version_id.as_ref())
}
