//! Signed requests to S3 for what `object_store` has no call: it supplies the credentials.
//!
//! Reads come this way too, because it would derive a signing key for each.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::stream::{self, StreamExt};
use http::{HeaderMap, HeaderName, Method, StatusCode};
use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredentialProvider};
use reqwest::{Request, RequestBuilder, Response};
use url::{Position, Url};

use super::connect::{CONNECT_TIMEOUT, RETRIES, RETRY_PAUSE, RETRY_WINDOW, SILENCE, is_true};
use super::list::{Element, parse_time};
use super::{fault_in, portable, quoted, unquoted};
use crate::model::sigv4::{self, Credential, UNSIGNED_PAYLOAD};
use crate::model::{ByteStream, Metadata, Time};
use crate::store::backing::{Fault, Mode, Outcome, Stat};

/// Shorter than S3 keeps an idle connection, because a streamed body cannot be sent twice.
const IDLE_CONNECTION: Duration = Duration::from_secs(4);
const ENCRYPTION: [(&str, &str); 3] = [
    ("aws_server_side_encryption", "x-amz-server-side-encryption"),
    ("aws_sse_kms_key_id", "x-amz-server-side-encryption-aws-kms-key-id"),
    ("aws_sse_bucket_key_enabled", "x-amz-server-side-encryption-bucket-key-enabled"),
];

pub struct S3 {
    client: reqwest::Client,
    name: String,
    endpoint: Url,
    region: String,
    credentials: AwsCredentialProvider,
    requester_pays: bool,
    encryption: Vec<(&'static str, String)>,
}

/// One request about one key, or about the bucket if the key is empty.
pub struct Call<'a> {
    method: Method,
    key: &'a str,
    query: Vec<(&'a str, String)>,
    headers: Vec<(&'a str, String)>,
    body: Bytes,
    patience: Duration,
}

impl<'a> Call<'a> {
    pub fn new(method: Method, key: &'a str) -> Self {
        Self { method, key, query: Vec::new(), headers: Vec::new(), body: Bytes::new(), patience: SILENCE }
    }

    pub fn query(mut self, name: &'a str, value: &str) -> Self {
        self.query.push((name, value.to_owned()));
        self
    }

    pub fn header(mut self, name: &'a str, value: Option<impl ToString>) -> Self {
        self.headers.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub fn only_if(self, mode: &Mode) -> Self {
        match mode {
            Mode::Create => self.header("if-none-match", Some("*")),
            Mode::Replace(etag) => self.header("if-match", Some(quoted(etag))),
            Mode::Any => self,
        }
    }

    pub fn body(self, body: Bytes) -> Self {
        Self { body, ..self }.header("content-type", Some("application/xml"))
    }

    /// Allows for the time that the store needs to copy or join this many bytes, at 10 MB a second.
    pub fn moving(self, bytes: u64) -> Self {
        Self { patience: 3 * SILENCE + Duration::from_micros(bytes / 10), ..self }
    }
}

/// A reply read to its end.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn read(response: Response) -> reqwest::Result<Self> {
        Ok(Self { status: response.status(), headers: response.headers().clone(), text: response.text().await? })
    }

    /// A copy or a completion can fail after it has answered 200.
    pub fn is_success(&self) -> bool {
        self.status.is_success() && !self.text.contains("<Error>")
    }

    pub fn fault(&self) -> Fault {
        fault_in(&self.text).unwrap_or_else(|| match self.status {
            StatusCode::NOT_FOUND if !self.text.contains("NoSuchUpload") => Fault::Missing,
            StatusCode::PRECONDITION_FAILED => Fault::Changed,
            _ => Fault::unavailable(format!("the store answered {}", self.reason())),
        })
    }

    /// The status, code and message. The rest of an error document may repeat credentials.
    pub fn reason(&self) -> String {
        let error = Element::parse(self.text.as_bytes()).unwrap_or_default();
        let field = |name| error.field(&[name]).unwrap_or_default();
        format!("{} {}: {}", self.status.as_u16(), field("Code"), field("Message"))
    }

    pub fn success(self) -> Outcome<Self> {
        if self.is_success() { Ok(self) } else { Err(self.fault()) }
    }

    /// As `success`, for a call made `only_if(mode)`.
    pub fn written(self, mode: &Mode) -> Outcome<Self> {
        self.success().map_err(|fault| match (fault, mode) {
            (Fault::Changed, Mode::Create) => Fault::Exists,
            (Fault::Missing, Mode::Replace(_)) => Fault::Changed,
            (fault, _) => fault,
        })
    }

    pub fn xml(self) -> Outcome<Element> {
        Element::parse(self.success()?.text.as_bytes())
    }
}

impl S3 {
    /// None for the kinds of bucket whose requests only `object_store` knows how to sign.
    pub fn new(
        builder: &AmazonS3Builder,
        name: &str,
        credentials: AwsCredentialProvider,
    ) -> Result<Option<Self>, Box<dyn std::error::Error + Send + Sync>> {
        let value = |key| builder.get_config_value(&key);
        let is_on = |key| value(key).is_some_and(|value| is_true(&value));
        let region = value(Key::Region).unwrap_or_else(|| "us-east-1".to_owned());
        let endpoint = match (value(Key::S3Endpoint).or(value(Key::Endpoint)), is_on(Key::VirtualHostedStyleRequest)) {
            (Some(endpoint), true) => endpoint.trim_end_matches('/').to_owned(),
            (Some(endpoint), false) => format!("{}/{name}", endpoint.trim_end_matches('/')),
            (None, true) => format!("https://{name}.s3.{region}.amazonaws.com"),
            (None, false) => format!("https://s3.{region}.amazonaws.com/{name}"),
        };
        let endpoint = Url::parse(&endpoint).ok().filter(|url| ["https", "http"].contains(&url.scheme()));
        let endpoint = endpoint.ok_or("AWS_ENDPOINT_URL must start with https:// or http://")?;
        if endpoint.scheme() == "http" && !is_on(Key::Client(ClientConfigKey::AllowHttp)) {
            return Err("the endpoint is not encrypted; set AWS_ALLOW_HTTP=true to accept that".into());
        }
        let setting = |(key, header): (&str, &'static str)| Some((header, value(key.parse().ok()?)?));
        let encryption: Vec<_> = ENCRYPTION.into_iter().filter_map(setting).collect();
        if is_on(Key::S3Express) || is_on(Key::SkipSignature) || encryption.iter().any(|(_, kind)| kind == "sse-c") {
            return Ok(None);
        }
        let mut client = reqwest::Client::builder()
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_CONNECTION)
            .redirect(reqwest::redirect::Policy::none())
            .tls_danger_accept_invalid_certs(is_on(Key::Client(ClientConfigKey::AllowInvalidCertificates)));
        if let Some(proxy) = value(Key::Client(ClientConfigKey::ProxyUrl)) {
            let except = value(Key::Client(ClientConfigKey::ProxyExcludes)).unwrap_or_default();
            client = client.proxy(reqwest::Proxy::all(proxy)?.no_proxy(reqwest::NoProxy::from_string(&except)));
            if let Some(pem) = value(Key::Client(ClientConfigKey::ProxyCaCertificate)) {
                client = client.tls_certs_merge([reqwest::Certificate::from_pem(pem.as_bytes())?]);
            }
        }
        let (client, name, requester_pays) = (client.build()?, name.to_owned(), is_on(Key::RequestPayer));
        Ok(Some(Self { client, name, endpoint, region, credentials, requester_pays, encryption }))
    }

    /// A call that makes an object, with its metadata and the configured encryption.
    pub fn creating<'a>(&self, method: Method, key: &'a str, metadata: &'a Metadata) -> Call<'a> {
        let is_kept =
            |name: &str| name.starts_with("x-amz-meta-") || name.starts_with("content-") || name == "cache-control";
        let mut call = Call::new(method, key);
        call.headers
            .extend(portable(metadata).filter(|(name, _)| is_kept(name)).map(|(name, value)| (name, value.into())));
        call.headers.extend(self.encryption.iter().cloned());
        call
    }

    pub fn copy_source(&self, key: &str) -> String {
        format!("/{}/{}", self.name, sigv4::encode_path(key))
    }

    /// The request without its body.
    pub async fn sign(&self, call: &Call<'_>) -> Outcome<RequestBuilder> {
        // A URL parser would resolve these segments, and so address another object, or the bucket itself.
        if call.key.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(Fault::Unholdable);
        }
        let credential = self.credentials.get_credential().await.map_err(Fault::unavailable)?;
        let path = [self.endpoint.path().trim_end_matches('/'), "/", &sigv4::encode_path(call.key)].concat();
        let query = sigv4::encode_query(call.query.iter().map(|(name, value)| (*name, value.as_str())));
        let mut request = Request::new(call.method.clone(), self.endpoint.clone());
        request.url_mut().set_path(&path);
        request.url_mut().set_query(Some(&*query).filter(|query| !query.is_empty()));

        let always = [
            ("host", Some(&self.endpoint[Position::BeforeHost..Position::AfterPort])),
            ("x-amz-security-token", credential.token.as_deref()),
            ("x-amz-request-payer", self.requester_pays.then_some("requester")),
        ];
        let own = call.headers.iter().map(|(name, value)| (*name, value.as_str()));
        let signer =
            Credential { access_key: &credential.key_id, secret_key: &credential.secret_key, region: &self.region };
        let mut signed = || {
            for (name, value) in always.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(own.clone())
            {
                request.headers_mut().append(HeaderName::try_from(name)?, value.try_into()?);
            }
            signer.sign((&call.method, &path, &query), request.headers_mut(), UNSIGNED_PAYLOAD, Time::now())
        };
        signed().map_err(Fault::unavailable)?;
        Ok(RequestBuilder::from_parts(self.client.clone(), request))
    }

    pub async fn send(&self, call: Call<'_>) -> Outcome<Reply> {
        let mut retries = Retries::new();
        loop {
            let mut request = self.sign(&call).await?.timeout(call.patience);
            if matches!(call.method, Method::PUT | Method::POST) {
                request = request.header("content-length", call.body.len()).body(call.body.clone());
            }
            let reply = async { Reply::read(request.send().await?).await }.await;
            if reply.as_ref().is_ok_and(|reply| !is_passing(reply.status)) || !retries.pause().await {
                return reply.map_err(Fault::unavailable);
            }
        }
    }

    pub async fn stat(&self, key: &str) -> Outcome<Stat> {
        let reply = self.send(Call::new(Method::HEAD, key)).await.map_err(unreachable_is_missing)?;
        // A reply to HEAD has no body to say that the store refuses the name.
        if reply.status == StatusCode::BAD_REQUEST && !key.ends_with('/') && !super::super::is_plain(key) {
            return Err(Fault::Missing);
        }
        stat_in(&reply.success()?.headers)
    }

    pub async fn read(
        self: &Arc<Self>,
        key: String,
        range: Option<Range<u64>>,
        etag: Option<&str>,
    ) -> Outcome<(Stat, ByteStream)> {
        let (stat, response) = self.get(&key, range.clone(), etag).await?;
        let (left, etag) = (stat.select(range, etag)?, stat.etag.clone());
        let download = Download { s3: self.clone(), key, etag, response, left, has_progressed: true };
        let body = stream::try_unfold(download, |mut download| async move {
            Ok(download.next().await?.map(|chunk| (chunk, download)))
        });
        Ok((stat, body.boxed()))
    }

    async fn get(&self, key: &str, range: Option<Range<u64>>, etag: Option<&str>) -> Outcome<(Stat, Response)> {
        let call = Call::new(Method::GET, key).header("if-match", etag.map(quoted));
        let (call, mut retries) = (call.header("range", range.as_ref().map(range_header)), Retries::new());
        let response = loop {
            let response = promptly(self.sign(&call).await.map_err(unreachable_is_missing)?.send()).await;
            if response.as_ref().is_ok_and(|response| !is_passing(response.status())) || !retries.pause().await {
                break response?;
            }
        };
        if !response.status().is_success() {
            return Err(unreachable_is_missing(promptly(Reply::read(response)).await?.fault()));
        }
        let stat = stat_in(response.headers())?;
        // Not every compatible store honours If-Match, or Range.
        let wanted = stat.select(range, etag)?;
        let from = header(response.headers(), "content-range").and_then(|text| text.split([' ', '-']).nth(1));
        if from.map_or(Some(0), |from| from.parse().ok()) != Some(wanted.start)
            || response.content_length().is_some_and(|length| length != wanted.end - wanted.start)
        {
            return Err(Fault::unavailable("the store sent other bytes than those that were asked for"));
        }
        Ok((stat, response))
    }

    pub async fn delete(&self, key: &str) -> Outcome<()> {
        self.send(Call::new(Method::DELETE, key)).await?.success().map(drop)
    }
}

/// A body on its way. One that breaks off is taken up again where it stopped, as long as each try brings something.
struct Download {
    s3: Arc<S3>,
    key: String,
    etag: String,
    response: Response,
    left: Range<u64>,
    has_progressed: bool,
}

impl Download {
    async fn next(&mut self) -> Outcome<Option<Bytes>> {
        loop {
            match tokio::time::timeout(SILENCE, self.response.chunk()).await.map_err(Fault::unavailable)? {
                Ok(chunk) => {
                    self.left.start += chunk.as_ref().map_or(0, Bytes::len) as u64;
                    self.has_progressed = true;
                    return Ok(chunk);
                }
                Err(_) if std::mem::take(&mut self.has_progressed) && !self.left.is_empty() => {
                    self.response = self.s3.get(&self.key, Some(self.left.clone()), Some(&self.etag)).await?.1;
                }
                Err(error) => return Err(Fault::unavailable(error)),
            }
        }
    }
}

struct Retries {
    began: Instant,
    left: usize,
}

impl Retries {
    fn new() -> Self {
        Self { began: Instant::now(), left: RETRIES }
    }

    /// Waits for the next try, and says whether there is one.
    async fn pause(&mut self) -> bool {
        if self.left == 0 || self.began.elapsed() > RETRY_WINDOW {
            return false;
        }
        self.left -= 1;
        tokio::time::sleep(RETRY_PAUSE).await;
        true
    }
}

/// Whether the same request may fare better in a moment.
fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
}

fn unreachable_is_missing(fault: Fault) -> Fault {
    if matches!(fault, Fault::Unholdable) { Fault::Missing } else { fault }
}

async fn promptly<T>(step: impl Future<Output = reqwest::Result<T>>) -> Outcome<T> {
    tokio::time::timeout(SILENCE, step).await.map_err(Fault::unavailable)?.map_err(Fault::unavailable)
}

pub fn range_header(range: &Range<u64>) -> String {
    format!("bytes={}-{}", range.start, range.end - 1)
}

pub fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

fn stat_in(headers: &HeaderMap) -> Outcome<Stat> {
    let total = header(headers, "content-range").and_then(|range| range.rsplit('/').next());
    let size = total.or(header(headers, "content-length")).and_then(|size| size.parse().ok());
    let facts = size.zip(header(headers, "last-modified").and_then(parse_time));
    let (size, modified) = facts.ok_or_else(|| Fault::unavailable("the store sent no size or time"))?;
    Ok(Stat { size, etag: unquoted(header(headers, "etag"))?, modified })
}
