//! Proves who sent a request. s3s checks the signature, the clock and a presigned URL's expiry; it sees only the head.

use http::{Extensions, HeaderMap, HeaderValue, Method, Uri};
use s3s::auth::SimpleAuth;
use s3s::route::S3Route;
use s3s::service::S3ServiceBuilder;
use s3s::validation::NameValidation;
use s3s::xml::Deserializer;
use s3s::{Body, S3, S3Error, S3ErrorCode, S3Request, S3Response, S3Result, dto, s3_error};

use super::chunked::Signer;
use super::conditions::parse_date;
use super::error::code_named;
use super::guard::Claim;
use super::head::Head;
use super::payload::Form;
use crate::gate::Gate;

/// A signature that held. Its key may still be revoked, or its transaction closed.
pub struct Signed {
    pub access_key: String,
    pub form: Form,
    /// Present when the body's chunks carry signatures of their own.
    pub signer: Option<Signer>,
}

pub async fn authenticate(gate: &Gate, head: &Head) -> S3Result<Signed> {
    let claim = Claim::of(head)?;
    let form = Form::of(head)?;
    let time = if claim.presigned { None } else { Some(signing_time(head)?) };
    for secret in gate.secrets(claim.access_key).await? {
        if verify(head, claim.access_key, &secret, time.as_ref()).await? {
            let time = time.as_ref().and_then(|time| time.to_str().ok()).unwrap_or_default();
            let signer = form.signs_chunks().then(|| Signer::new(&secret, time, claim.scope, claim.signature));
            return Ok(Signed { access_key: claim.access_key.to_owned(), form, signer });
        }
    }
    Err(s3_error!(
        SignatureDoesNotMatch,
        "the signature does not match; check the secret key, and that no proxy changes the Host or the path"
    ))
}

/// The time of a signature in a header. AWS takes it from `Date` when `x-amz-date` is absent.
fn signing_time(head: &Head) -> S3Result<HeaderValue> {
    const FORMAT: &str = "%Y%m%dT%H%M%SZ";
    let text = head.header("x-amz-date").or_else(|| head.header("date")).unwrap_or_default();
    let time = match jiff::civil::DateTime::strptime(FORMAT, text) {
        Ok(_) => HeaderValue::from_str(text).ok(),
        Err(_) => parse_date(text).and_then(|time| time.strftime(FORMAT).to_string().try_into().ok()),
    };
    time.ok_or_else(|| s3_error!(AccessDenied, "a signed request needs a valid x-amz-date or Date header"))
}

/// Whether `secret` made the signature. An error says that no secret could have.
async fn verify(head: &Head, access_key: &str, secret: &str, time: Option<&HeaderValue>) -> S3Result<bool> {
    let mut request = http::Request::new(Body::empty());
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = head.uri.clone();
    *request.headers_mut() = head.headers.clone();
    if let Some(time) = time {
        request.headers_mut().entry("x-amz-date").or_insert(time.clone());
    }

    // s3s asks for one secret per access key, and a key has several while the master key is being rotated.
    let mut verifier = S3ServiceBuilder::new(SignatureOnly);
    verifier.set_auth(SimpleAuth::from_single(access_key, secret));
    verifier.set_validation(SignatureOnly);
    verifier.set_route(SignatureOnly);
    let unverified = || s3_error!(InvalidRequest, "the request's signature cannot be read");
    let response = verifier.build().call(request).await.map_err(|_| unverified())?;
    if response.status().is_success() {
        return Ok(true);
    }

    let document = response.body().bytes().unwrap_or_default();
    let error: dto::Error = Deserializer::new(&document).named_element("Error", |d| d.content()).unwrap_or_default();
    match code_named(&error.code.ok_or_else(unverified)?) {
        S3ErrorCode::SignatureDoesNotMatch => Ok(false),
        code => Err(S3Error::with_message(code, error.message.unwrap_or_default())),
    }
}

/// Makes s3s answer 200 to any request whose signature holds.
struct SignatureOnly;

impl S3 for SignatureOnly {}

impl NameValidation for SignatureOnly {
    fn validate_bucket_name(&self, _: &str) -> bool {
        true
    }
}

#[async_trait::async_trait]
impl S3Route for SignatureOnly {
    fn is_match(&self, _: &Method, _: &Uri, _: &HeaderMap, _: &mut Extensions) -> bool {
        true
    }

    async fn check_access(&self, request: &mut S3Request<Body>) -> S3Result<()> {
        let unsigned = || s3_error!(AccessDenied, "the request must carry exactly one signature");
        request.credentials.as_ref().map(drop).ok_or_else(unsigned)
    }

    async fn call(&self, _: S3Request<Body>) -> S3Result<S3Response<Body>> {
        Ok(S3Response::new(Body::empty()))
    }
}
