//! Buckets, and the probes that tools send before their first write. Every bucket answers as a private, unversioned
//! one in one region.

use http::header::LOCATION;
use s3s::{dto, s3_error};

use super::call::Call;
use super::reply::{Reply, Response, no_content, set};
use super::{checksum, xml};
use crate::model::{Principal, limits};

/// Signatures may name any region, so this is only for tools that ask.
const REGION: &str = "us-east-1";

pub async fn list(call: &Call) -> Reply {
    let head = &call.head;
    let max = head.param_number("max-buckets")?.unwrap_or(usize::MAX);
    if max != usize::MAX && !(1..=limits::BUCKETS).contains(&max) {
        return Err(s3_error!(InvalidArgument, "max-buckets must be from 1 to {}", limits::BUCKETS));
    }
    let (prefix, after) = (head.param("prefix"), head.param("continuation-token").unwrap_or_default());
    let in_region = head.param("bucket-region").is_none_or(|region| region == REGION);
    let mut buckets = call.gate.list_buckets(call.caller()).await?;
    buckets.retain(|bucket| in_region && bucket.name.starts_with(prefix.unwrap_or_default()) && *bucket.name > *after);
    buckets.sort_by(|a, b| a.name.cmp(&b.name));
    let truncated = buckets.len() > max;
    buckets.truncate(max);
    xml::document("ListAllMyBucketsResult", |x| {
        xml::principal(x, "Owner", &call.caller().principal)?;
        x.element("Buckets", |x| {
            buckets.iter().try_for_each(|bucket| {
                x.element("Bucket", |x| {
                    x.content("Name", bucket.name.as_str())?;
                    xml::time(x, "CreationDate", bucket.created)?;
                    x.content("BucketRegion", REGION)
                })
            })
        })?;
        xml::optional(x, "ContinuationToken", buckets.last().filter(|_| truncated).map(|bucket| &bucket.name))?;
        xml::optional(x, "Prefix", prefix)
    })
}

pub async fn head(call: &Call) -> Reply {
    call.probe_bucket().await?;
    let mut response = Response::default();
    set(&mut response, "x-amz-bucket-region", REGION);
    Ok(response)
}

pub async fn create(call: &Call) -> Reply {
    let body = call.body().document(checksum::in_header(&call.head)?).await?;
    if !body.is_empty() {
        let configuration: dto::CreateBucketConfiguration = xml::parse(&body)?;
        if configuration.bucket.is_some() || configuration.location.is_some() {
            return Err(s3_error!(NotImplemented, "directory buckets are not supported; create a general one"));
        }
    }
    call.gate.create_bucket(call.caller(), call.bucket()).await?;
    let mut response = Response::default();
    set(&mut response, LOCATION, format!("/{}", call.bucket()));
    Ok(response)
}

pub async fn delete(call: &Call) -> Reply {
    call.gate.delete_bucket(call.caller(), call.bucket()).await?;
    no_content()
}

/// An empty constraint means `REGION`.
pub async fn location(call: &Call) -> Reply {
    call.probe_bucket().await?;
    xml::document("LocationConstraint", |_| Ok(()))
}

pub async fn versioning(call: &Call) -> Reply {
    call.probe_bucket().await?;
    xml::document("VersioningConfiguration", |_| Ok(()))
}

pub async fn object_lock(call: &Call) -> Reply {
    call.probe_bucket().await?;
    Err(s3_error!(ObjectLockConfigurationNotFoundError, "Object Lock configuration does not exist for this bucket"))
}

pub async fn acl(call: &Call) -> Reply {
    call.probe_bucket().await?;
    private_acl(&Principal::root())
}

pub async fn object_acl(call: &Call) -> Reply {
    private_acl(&call.find().await?.entry.principal)
}

fn private_acl(owner: &Principal) -> Reply {
    const USER: [(&str, &str); 2] =
        [("xmlns:xsi", "http://www.w3.org/2001/XMLSchema-instance"), ("xsi:type", "CanonicalUser")];
    xml::document("AccessControlPolicy", |x| {
        xml::principal(x, "Owner", owner)?;
        x.element("AccessControlList", |x| {
            x.element("Grant", |x| {
                x.element_with_attrs("Grantee", &USER, |x| xml::principal_fields(x, owner))?;
                x.content("Permission", "FULL_CONTROL")
            })
        })
    })
}
