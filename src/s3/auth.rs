//! Proves who sent a request, from its head alone: the signature, the clock and a presigned URL's expiry.

use super::chunked::Signer;
use super::conditions::parse_date;
use super::error::{S3Result, s3_error};
use super::guard::Claim;
use super::head::{Head, decode};
use super::payload::Form;
use crate::gate::{Gate, Pass};
use crate::model::sigv4::{self, Canonical, DATE, PAYLOAD_HASH, SigningKey, UNSIGNED_PAYLOAD};
use crate::model::{Clock as _, SystemClock, Time};

/// A signature that held. Its key may still be revoked, or its transaction closed.
pub struct Signed {
    pub access_key: String,
    /// Present when the key is one that came with an Iceberg table.
    pub pass: Option<Pass>,
    pub form: Form,
    /// Present when the body's chunks carry signatures of their own.
    pub signer: Option<Signer>,
}

pub async fn authenticate(gate: &Gate, head: &Head) -> S3Result<Signed> {
    let claim = Claim::of(head)?;
    let form = Form::of(head)?;
    let signed_at = signing_time(head, &claim)?;
    let pass = Pass::of(claim.access_key);
    let secrets = match &pass {
        Some(pass) => gate.pass_secrets(claim.access_key, pass).await?,
        None => gate.secrets(claim.access_key).await?,
    };
    require_current(&claim, signed_at, SystemClock.now())?;
    let payload = match (claim.lifetime, form) {
        (Some(_), Form::Chunked { .. }) => {
            return Err(s3_error!(NotImplemented, "a presigned URL takes a plain body, not an aws-chunked one"));
        }
        (Some(_), Form::Plain(_)) => UNSIGNED_PAYLOAD,
        (None, _) => head.header(PAYLOAD_HASH).ok_or_else(|| {
            s3_error!(InvalidRequest, "send {PAYLOAD_HASH}, with the body's SHA-256 or {UNSIGNED_PAYLOAD}")
        })?,
    };
    if payload.ends_with("-TRAILER") && head.header("x-amz-trailer").is_none() {
        return Err(s3_error!(InvalidRequest, "{payload} needs x-amz-trailer, with the name of the checksum"));
    }

    let date = sigv4::show_date(signed_at);
    if !sigv4::is_scope_of("s3", claim.scope, &date) {
        return Err(s3_error!(SignatureDoesNotMatch, "the credential names another day than the request's date"));
    }
    let pairs = head.query.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let query = &sigv4::encode_query(pairs.filter(|(name, _)| claim.lifetime.is_none() || *name != "X-Amz-Signature"));
    let (method, headers, signed_headers) = (&head.method, &head.headers, &claim.signed_headers());
    // Some clients sign the path as they send it, with `=` and the like left bare.
    let paths = [&sigv4::encode_path(&decode(head.uri.path())?), head.uri.path()];
    for secret in secrets {
        let key = SigningKey::new(&secret, &date, claim.scope);
        let signature = |path| key.sign(Canonical { method, path, query, headers, signed_headers, payload });
        if paths.into_iter().any(|path| sigv4::is_signature(claim.signature, signature(path))) {
            let signer = form.signs_chunks().then(|| Signer::new(key, claim.signature));
            return Ok(Signed { access_key: claim.access_key.to_owned(), pass, form, signer });
        }
    }
    Err(s3_error!(
        SignatureDoesNotMatch,
        "the signature does not match; check the secret key, and that no proxy changes the Host or the path"
    ))
}

/// For a signature in a header, AWS takes the time from `Date` when `x-amz-date` is absent.
fn signing_time(head: &Head, claim: &Claim) -> S3Result<Time> {
    if claim.lifetime.is_some() {
        return head.param("X-Amz-Date").and_then(sigv4::parse_date).ok_or_else(|| {
            s3_error!(AuthorizationQueryParametersError, "X-Amz-Date must be a UTC time such as 20260501T120000Z")
        });
    }
    let text = head.header(DATE).or_else(|| head.header("date")).unwrap_or_default();
    let time = sigv4::parse_date(text).or_else(|| parse_date(text));
    time.ok_or_else(|| s3_error!(AccessDenied, "a signed request needs a valid x-amz-date or Date header"))
}

fn require_current(claim: &Claim, signed_at: Time, now: Time) -> S3Result<()> {
    match claim.lifetime.filter(|_| signed_at <= now) {
        Some(lifetime) if now.duration_since(signed_at).unsigned_abs() > lifetime => {
            Err(s3_error!(AccessDenied, "Request has expired"))
        }
        Some(_) => Ok(()),
        None => Ok(sigv4::require_timely(signed_at, now)?),
    }
}
