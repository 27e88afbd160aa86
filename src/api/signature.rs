//! AWS Signature Version 4 by header. The command line signs with the same canonical request that the API checks.

use std::fmt::Write as _;
use std::time::Duration;

use hmac::{Hmac, KeyInit as _, Mac as _};
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use subtle::ConstantTimeEq as _;

use crate::model::{Code, Error, Hash, Result, Time};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const DATE: &str = "x-amz-date";
const DATE_FORMAT: &str = "%Y%m%dT%H%M%SZ";
const PAYLOAD_HASH: &str = "x-amz-content-sha256";
const UNSIGNED_PAYLOAD: &str = "UNSIGNED-PAYLOAD";
/// The region that our own clients sign for. The gateway takes any.
pub const REGION: &str = "us-east-1";
/// How far a request's date may be from the gateway's clock, as at AWS.
const CLOCK_SKEW: Duration = Duration::from_mins(15);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone)]
pub struct KeyPair {
    pub access_key: String,
    pub secret_key: String,
}

/// What a signature covers. The path and the query are as on the wire.
pub struct Message<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

/// What a request says of its own signature. Nothing in it is proven until `verify` passes.
pub struct Claim<'a> {
    pub access_key: &'a str,
    date: &'a str,
    scope: &'a str,
    signed_headers: &'a str,
    signature: &'a str,
}

impl<'a> Claim<'a> {
    pub fn read(headers: &'a HeaderMap, now: Time) -> Result<Self> {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let fields = text(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix(ALGORITHM)).ok_or_else(|| {
            Code::AccessDenied.because(
                "the request is not signed; use AWS Signature Version 4 with the service s3, \
                 such as curl --aws-sigv4 aws:amz:us-east-1:s3 --user ACCESS_KEY:SECRET_KEY",
            )
        })?;
        let field = |name: &str| {
            let value = fields.split(',').find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='));
            value.ok_or_else(|| malformed(&format!("the Authorization header has no {name}")))
        };
        let (access_key, scope) = field("Credential")?.split_once('/').unwrap_or_default();
        let (signed_headers, signature) = (field("SignedHeaders")?, field("Signature")?);

        let date = text(DATE).unwrap_or_default();
        let signed_at = jiff::civil::DateTime::strptime(DATE_FORMAT, date)
            .ok()
            .and_then(|civil| jiff::tz::Offset::UTC.to_timestamp(civil).ok())
            .ok_or_else(|| malformed("x-amz-date must be a UTC time such as 20260501T120000Z"))?;
        if !matches!(scope.split('/').collect::<Vec<_>>()[..], [day, _, "s3", "aws4_request"] if Some(day) == date.get(..8))
        {
            return Err(malformed("the credential must be ACCESS_KEY/DAY/REGION/s3/aws4_request, on x-amz-date's day"));
        }
        if !signed_headers.split(';').any(|name| name == HOST) {
            return Err(malformed("the host header must be signed"));
        }
        if now.duration_since(signed_at).unsigned_abs() > CLOCK_SKEW {
            return Err(Code::RequestTimeTooSkewed
                .because(format!("the request is dated {signed_at} and it is {now} here; set the client's clock")));
        }
        Ok(Self { access_key, date, scope, signed_headers, signature })
    }

    /// Passes if the message was signed with one of `secrets`.
    pub fn verify(&self, message: &Message, secrets: &[String]) -> Result<()> {
        let body_hash = Hash::of(message.body).to_string();
        let payload = match message.headers.get(PAYLOAD_HASH) {
            Some(declared) if declared == UNSIGNED_PAYLOAD => UNSIGNED_PAYLOAD,
            Some(declared) if *declared != body_hash => {
                return Err(Code::XAmzContentSHA256Mismatch.because("x-amz-content-sha256 is not the body's hash"));
            }
            _ => &body_hash,
        };
        // Before version 8.3, curl signs the query as it was typed. Either form fixes what the query means.
        let queries = [canonical_query(message.query), message.query.to_owned()];
        let mut expected =
            queries.iter().flat_map(|query| secrets.iter().map(|secret| self.compute(message, query, payload, secret)));
        if expected.any(|signature| signature.as_bytes().ct_eq(self.signature.as_bytes()).into()) {
            return Ok(());
        }
        Err(Code::SignatureDoesNotMatch
            .because("the signature is wrong; check the secret key, and that no proxy changes the Host header"))
    }

    fn compute(&self, message: &Message, query: &str, payload: &str, secret: &str) -> String {
        let mut request = format!("{}\n{}\n{query}\n", message.method, message.path);
        for name in self.signed_headers.split(';') {
            let values = message.headers.get_all(name).iter().map(|value| {
                String::from_utf8_lossy(value.as_bytes()).split_ascii_whitespace().collect::<Vec<_>>().join(" ")
            });
            let _ = writeln!(request, "{name}:{}", values.collect::<Vec<_>>().join(","));
        }
        let _ = write!(request, "\n{}\n{payload}", self.signed_headers);
        let text = format!("{ALGORITHM}\n{}\n{}\n{}", self.date, self.scope, Hash::of(request.as_bytes()));
        let key = self.scope.split('/').fold(format!("AWS4{secret}").into_bytes(), |key, step| hmac(&key, step));
        hex::encode(hmac(&key, &text))
    }
}

impl KeyPair {
    /// The headers that authenticate a request to `url`, whose path must already be encoded.
    pub fn sign(&self, method: &Method, url: &url::Url, body: &[u8], now: Time) -> Result<HeaderMap> {
        let value = |text: &str| {
            HeaderValue::from_str(text).map_err(|_| Code::InvalidArgument.because("the access key is not plain text"))
        };
        let date = now.strftime(DATE_FORMAT).to_string();
        let scope = format!("{}/{REGION}/s3/aws4_request", now.strftime("%Y%m%d"));
        let payload = Hash::of(body).to_string();
        let signed_headers = format!("{HOST};{PAYLOAD_HASH};{DATE}");
        let mut headers = HeaderMap::new();
        headers.insert(HOST, value(&url[url::Position::BeforeHost..url::Position::AfterPort])?);
        headers.insert(PAYLOAD_HASH, value(&payload)?);
        headers.insert(DATE, value(&date)?);

        let query = url.query().unwrap_or_default();
        let access_key = &self.access_key;
        let claim = Claim { access_key, date: &date, scope: &scope, signed_headers: &signed_headers, signature: "" };
        let message = Message { method, path: url.path(), query, headers: &headers, body };
        let signature = claim.compute(&message, &canonical_query(query), &payload, &self.secret_key);
        let fields = format!("Credential={access_key}/{scope}, SignedHeaders={signed_headers}, Signature={signature}");
        headers.insert(AUTHORIZATION, value(&format!("{ALGORITHM} {fields}"))?);
        Ok(headers)
    }
}

/// Percent-encodes one path segment, or one name or value of a query.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn canonical_query(query: &str) -> String {
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    let mut pairs: Vec<_> = pairs.map(|(name, value)| (encode(&name), encode(&value))).collect();
    pairs.sort();
    pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&")
}

fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

fn malformed(why: &str) -> Error {
    Code::SignatureDoesNotMatch.because(format!("the signature is malformed: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: &str = "2013-05-24T00:00:00Z";

    /// The example key of AWS's documentation.
    fn example_key() -> KeyPair {
        KeyPair {
            access_key: "AKIAIOSFODNN7EXAMPLE".into(),
            secret_key: "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into(),
        }
    }

    fn signed(url: &str, body: &[u8]) -> HeaderMap {
        example_key().sign(&Method::GET, &url.parse().unwrap(), body, NOW.parse().unwrap()).unwrap()
    }

    fn check(headers: &HeaderMap, method: Method, path: &str, query: &str, body: &[u8]) -> Result<(), Code> {
        let message = Message { method: &method, path, query, headers, body };
        let secrets = ["a newer secret".to_owned(), example_key().secret_key];
        let claim = Claim::read(headers, NOW.parse().unwrap());
        claim.and_then(|claim| claim.verify(&message, &secrets)).map_err(|error| error.code)
    }

    #[test]
    fn signing_matches_the_listing_example_of_aws() {
        let headers = signed("https://examplebucket.s3.amazonaws.com/?prefix=J&max-keys=2", b"");
        let signature = "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7";
        assert!(headers[AUTHORIZATION].to_str().unwrap().ends_with(signature));
    }

    #[test]
    fn a_signature_covers_method_path_query_host_and_body() {
        let mut headers = signed("http://lake:9000/a?prefix=x+y", b"{}");
        assert_eq!(check(&headers, Method::GET, "/a", "prefix=x%20y", b"{}"), Ok(()));
        let wrong = Err(Code::SignatureDoesNotMatch);
        assert_eq!(check(&headers, Method::PUT, "/a", "prefix=x+y", b"{}"), wrong);
        assert_eq!(check(&headers, Method::GET, "/b", "prefix=x+y", b"{}"), wrong);
        assert_eq!(check(&headers, Method::GET, "/a", "prefix=x%2By", b"{}"), wrong);
        assert_eq!(check(&headers, Method::GET, "/a", "prefix=x+y", b"[]"), Err(Code::XAmzContentSHA256Mismatch));
        headers.insert(HOST, HeaderValue::from_static("lake:9001"));
        assert_eq!(check(&headers, Method::GET, "/a", "prefix=x+y", b"{}"), wrong);
    }

    #[test]
    fn a_signature_holds_for_fifteen_minutes_either_way() {
        let headers = signed("http://lake/", b"");
        let code = |now: &str| Claim::read(&headers, now.parse().unwrap()).err().map(|error| error.code);
        assert_eq!(code("2013-05-24T00:15:00Z"), None);
        assert_eq!(code("2013-05-24T00:15:01Z"), Some(Code::RequestTimeTooSkewed));
        assert_eq!(code("2013-05-23T23:44:59Z"), Some(Code::RequestTimeTooSkewed));
    }

    #[test]
    fn no_shortened_authorization_header_passes() {
        let mut headers = signed("http://lake/", b"");
        let whole = headers[AUTHORIZATION].to_str().unwrap().to_owned();
        for length in 0..whole.len() {
            headers.insert(AUTHORIZATION, whole[..length].parse().unwrap());
            assert!(check(&headers, Method::GET, "/", "", b"").is_err(), "{length}");
        }
    }
}
