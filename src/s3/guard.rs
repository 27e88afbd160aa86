//! What is refused whatever the operation: weak or partial signatures, and headers whose promise cannot be kept.
//!
//! Past the guard, every `x-amz-*` header is covered by a version 4 signature, and none is dropped in silence.

use std::time::Duration;

use http::Method;

use super::error::{S3Error, S3Result, s3_error};
use super::head::Head;
use super::limits;
use crate::model::Encryption;
use crate::model::sigv4::ALGORITHM;

/// What a request says about its signature. `auth` finds out whether it is true.
pub struct Claim<'a> {
    pub access_key: &'a str,
    /// `DATE/REGION/s3/aws4_request`.
    pub scope: &'a str,
    pub signature: &'a str,
    /// How long a presigned URL lasts; none for a signature in a header.
    pub lifetime: Option<Duration>,
    signed_headers: &'a str,
}

impl<'a> Claim<'a> {
    pub fn of(head: &'a Head) -> S3Result<Self> {
        let is_form = |kind: &str| kind.to_ascii_lowercase().starts_with("multipart/form-data");
        if head.method == Method::POST && head.header("content-type").is_some_and(is_form) {
            return Err(s3_error!(NotImplemented, "uploads by form POST are not supported; use a presigned PUT"));
        }
        if head.raw_param("Signature").is_some() {
            return Err(needs_version_4());
        }
        let claim = match (head.header("authorization"), head.raw_param("X-Amz-Signature")) {
            (Some(header), None) => Self::in_header(header)?,
            (None, Some(signature)) => Self::in_query(head, signature)?,
            (Some(_), Some(_)) => {
                return Err(s3_error!(InvalidArgument, "sign with either the Authorization header or the query"));
            }
            (None, None) => return Err(s3_error!(AccessDenied, "the request is not signed, and nothing is public")),
        };
        claim.check_coverage(head)?;
        Ok(claim)
    }

    fn in_header(header: &'a str) -> S3Result<Self> {
        let Some((ALGORITHM, fields)) = header.split_once(' ') else { return Err(needs_version_4()) };
        let mut fields = fields.split(',').map(str::trim);
        let mut field = |name: &str| fields.next()?.strip_prefix(name);
        let mut parse = || Self::new(field("Credential=")?, field("SignedHeaders=")?, field("Signature=")?, None);
        parse().ok_or_else(|| {
            s3_error!(
                AuthorizationHeaderMalformed,
                "the Authorization header must read {ALGORITHM} Credential=KEY/DATE/REGION/s3/aws4_request, \
                 SignedHeaders=..., Signature=..."
            )
        })
    }

    fn in_query(head: &'a Head, signature: &'a str) -> S3Result<Self> {
        let limit = limits::PRESIGNED_SECONDS;
        let seconds = head.param("X-Amz-Expires").and_then(|text| text.parse::<u32>().ok());
        let Some(seconds) = seconds.filter(|seconds| *seconds <= limit) else {
            return Err(s3_error!(
                AuthorizationQueryParametersError,
                "X-Amz-Expires must be a number of seconds up to {limit}, which is seven days"
            ));
        };
        let lifetime = Some(Duration::from_secs(seconds.into()));
        let parse = || {
            head.param("X-Amz-Algorithm").filter(|name| *name == ALGORITHM).and(head.param("X-Amz-Date"))?;
            Self::new(head.param("X-Amz-Credential")?, head.param("X-Amz-SignedHeaders")?, signature, lifetime)
        };
        parse().ok_or_else(|| {
            s3_error!(
                AuthorizationQueryParametersError,
                "a presigned URL needs X-Amz-Algorithm={ALGORITHM}, X-Amz-Credential=KEY/DATE/REGION/s3/aws4_request, \
                 X-Amz-Date and X-Amz-SignedHeaders"
            )
        })
    }

    fn new(
        credential: &'a str,
        signed_headers: &'a str,
        signature: &'a str,
        lifetime: Option<Duration>,
    ) -> Option<Self> {
        let (access_key, scope) = credential.split_once('/')?;
        let for_s3 = scope.split('/').skip(2).eq(["s3", "aws4_request"]);
        for_s3.then_some(Self { access_key, scope, signature, lifetime, signed_headers })
    }

    /// In the order that is signed, whichever they were listed in.
    pub fn signed_headers(&self) -> String {
        let mut names: Vec<_> = self.signed_headers.split(';').collect();
        names.sort_unstable();
        names.join(";")
    }

    /// An unsigned `x-amz-copy-source` would turn a presigned PUT into a copy of anything its signer may read.
    fn check_coverage(&self, head: &Head) -> S3Result<()> {
        for (name, value) in &head.headers {
            let name = name.as_str();
            let is_signed = self.signed_headers.split(';').any(|signed| signed == name);
            // The payload's hash has a line of its own in what is signed.
            let must_be_signed = name == "host" || (name.starts_with("x-amz-") && name != "x-amz-content-sha256");
            if must_be_signed && !is_signed {
                return Err(s3_error!(AccessDenied, "the header {name} is not signed; sign it or leave it out"));
            }
            // Values are signed and read as text, so two that are not UTF-8 could pass for each other.
            let matters = is_signed || ["x-amz-", "if-", "content-"].iter().any(|start| name.starts_with(start));
            if matters && str::from_utf8(value.as_bytes()).is_err() {
                return Err(s3_error!(InvalidArgument, "the header {name} must be ASCII or UTF-8"));
            }
        }
        Ok(())
    }
}

fn needs_version_4() -> S3Error {
    s3_error!(
        InvalidRequest,
        "The authorization mechanism you have provided is not supported. Please use {ALGORITHM}: \
         in boto3, Config(signature_version=\"s3v4\")."
    )
}

/// Refuses a request that asks for a feature which the gateway lacks, rather than serving it without.
pub fn check_features(head: &Head) -> S3Result<()> {
    for (name, value) in &head.headers {
        let Some(feature) = name.as_str().strip_prefix("x-amz-") else { continue };
        let value = String::from_utf8_lossy(value.as_bytes());
        return Err(match (feature, &*value) {
            (_, "") | ("acl", "private" | "bucket-owner-full-control") => continue,
            _ if feature.ends_with("-enabled") && value.eq_ignore_ascii_case("false") => continue,
            _ if feature == "acl" || feature.starts_with("grant-") => s3_error!(
                AccessControlListNotSupported,
                "{name} asks for an ACL; access is granted in the lake's rules instead"
            ),
            _ if feature.contains("server-side-encryption") && head.method.is_safe() => {
                s3_error!(InvalidRequest, "{name} does not apply to a read, which needs no key; leave it out")
            }
            _ if Encryption::HEADERS.contains(&name.as_str()) => continue,
            _ if feature.contains("server-side-encryption") => s3_error!(
                NotImplemented,
                "{name} is not supported: the gateway reads and moves files by itself, so it cannot use a key that \
                 only the client has. Leave it out; the backing store's own encryption, if it has one, then applies"
            ),
            _ if feature.contains("object-lock") => {
                s3_error!(NotImplemented, "{name} asks for Object Lock; use an immutable zone or a hold instead")
            }
            ("website-redirect-location" | "write-offset-bytes" | "rename-source", _) => {
                s3_error!(NotImplemented, "{name} is not supported")
            }
            _ => continue,
        });
    }
    check_version(head.raw_param("versionId"))
}

/// To S3 clients every bucket is unversioned, and there an object's one version is called `null`.
pub fn check_version(version: Option<&str>) -> S3Result<()> {
    match version {
        None | Some("null") => Ok(()),
        Some(other) => Err(s3_error!(
            InvalidArgument,
            "{other:?} is not a version id: the only one is null. To read the past, use a bucket such as BUCKET--v42"
        )),
    }
}
